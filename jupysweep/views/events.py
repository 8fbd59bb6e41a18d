"""What has happened to a sweep, in sentences."""

from jupysweep.record.entries import End, Entry, Redo
from jupysweep.record.state.hardware import device_text
from jupysweep.spec.values import Json, plural
from jupysweep.views.summary import last_line

_CAUSES = {
    "complete": "it completed",
    "stretch": "its interval was over",
    "pruned": "it was pruned",
    "stopped": "it was stopped by hand",
    "interrupted": "its driver was stopped",
    "moved": "it left at a checkpoint, since its job was near its walltime",
    "redone": "it used a file that trials cannot share, or that was edited",
}
_STEERING = {
    "pause": "Paused.",
    "resume": "Resumed.",
    "stop": "Stopped.",
    "discard": "Earlier results were discarded.",
    "keep": "Earlier results were kept.",
}


def why_ended(end: End) -> str:
    if "error" in end:
        return f"it failed: {last_line(end['error'])}"
    words = end.get("words", "").partition("\n")[0].removesuffix(" Its log ends:")
    return words or _CAUSES.get(end["cause"], end["cause"])


def _of_end(end: End) -> str:
    if end["state"] == "failed":
        return f"Trial {end['trial']} failed: {last_line(end.get('error'))}"
    verb = "was interrupted, and goes on" if end["state"] == "waiting" else "ended"
    return f"Trial {end['trial']} {verb}: {why_ended(end)}"


def _of_settings(settings: Json) -> str:
    if "minimize" in settings and "seed" in settings:
        return "Defined."
    changed = ", ".join(name.replace("objective", "the code") for name in settings if name != "allowed")
    return f"Changed: {changed}."


def _of_redo(redo: Redo) -> str:
    if "forgotten" in redo:
        return f"{redo['forgotten'][0]}, which earlier trials made, is gone."
    if not redo["trials"]:
        return "Trials run in folders of their own."
    return f"{plural(len(redo['trials']), 'trial')} to run again."


def sentence(entry: Entry) -> str:
    """An entry of the ledger in words; empty for one that users are not shown."""
    match entry["op"]:
        case "end":
            return _of_end(entry)
        case "define" | "update":
            return _of_settings(entry["set"])
        case "join":
            kind = {"dask": "A driver", "agent": "An agent", "merge": "A merge"}[entry["kind"]]
            return f"{kind} started on {entry['host']}."
        case "leave":
            why = "it died" if entry.get("died") else last_line(entry.get("error")) or entry.get("why")
            return f"A driver left: {why or entry.get('outcome', 'it had nothing more to do')}"
        case "array":
            return f"Job array {entry['id']} was submitted."
        case "enqueue":
            return "Parameters were enqueued."
        case "stop_trial":
            return f"Trial {entry['trial']} was told to stop."
        case "redo":
            return _of_redo(entry)
        case "retry":
            return f"{plural(len(entry['trials']), 'trial')} to run again."
        case "set_aside":
            return f"{device_text(entry['devices'][0])} was set aside."
    return _STEERING.get(entry["op"], "")
