"""What has happened to a sweep, in sentences."""

from jupysweep.record.entries import End, Entry, Redo
from jupysweep.record.state.hardware import device_text
from jupysweep.spec.definition import essence
from jupysweep.spec.values import Json, plural
from jupysweep.views.summary import last_line, number_text

_CAUSES = {
    "complete": "it completed",
    "stretch": "its interval was over",
    "pruned": "it was pruned",
    "stopped": "it was stopped by hand",
    "interrupted": "its driver was stopped",
    "moved": "it stopped at a checkpoint, since its job was near its walltime",
    "redone": "it used a file that trials cannot share, or that was edited",
}
_OF_JOBS = {"preempted": "it was preempted", "walltime": "its job reached its walltime"}
_STEERING = {
    "enqueue": "Parameters were enqueued.",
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
    if end["cause"] in _OF_JOBS:
        return _OF_JOBS[end["cause"]] + (f" ({words})" if words else "")
    return words or _CAUSES.get(end["cause"], end["cause"])


def _of_end(end: End) -> str:
    if end["state"] == "failed":
        return f"Trial {end['trial']} failed: {last_line(end.get('error'))}"
    verb = "was interrupted, and will resume" if end["state"] == "waiting" else "ended"
    return f"Trial {end['trial']} {verb}: {why_ended(end)}"


def _of_settings(settings: Json, before: Json) -> str:
    """What has changed, with the old and the new value of each number or word."""
    if not before:
        return "Defined."
    parts = []
    for name, value in settings.items():
        if name in ("allowed", "unsized", "unranked", "names_value", "returned") or essence(value) == essence(
            before.get(name)
        ):
            continue
        if name != "note" and isinstance(value, int | float | str | None):
            old, new = (
                "none" if each is None else number_text(each, 6) for each in (before.get(name), value)
            )
            parts.append(f"{name}: {old} to {new}")
        else:
            parts.append({"objective": "the code", "sizer": "the function for resources"}.get(name, name))
    return f"Changed {', '.join(parts)}." if parts else ""


def _of_redo(redo: Redo) -> str:
    if "forgotten" in redo:
        return f"{redo['forgotten'][0]}, which earlier trials made, is gone."
    if not redo["trials"]:
        return "Trials run in folders of their own."
    return f"{plural(len(redo['trials']), 'trial')} to run again."


def sentences(entries: list[Entry]) -> list[tuple[float, str]]:
    """The time and the words of each entry that users are shown."""
    found = []
    settings: Json = {}
    for entry in entries:
        if entry["op"] == "define" or entry["op"] == "update":
            words = _of_settings(entry["set"], settings)
            settings = settings | entry["set"]
        else:
            words = sentence(entry)
        if words:
            found.append((entry["time"], words))
    return found


def sentence(entry: Entry) -> str:
    """An entry that changes no setting, in words; empty for one that users are not shown."""
    match entry["op"]:
        case "end":
            return _of_end(entry)
        case "join":
            kind = {"dask": "A driver", "agent": "An agent", "merge": "A merge"}[entry["kind"]]
            return f"{kind} started on {entry['host']}."
        case "leave":
            why = "it died" if entry.get("died") else last_line(entry.get("error")) or entry.get("why")
            return f"A driver left: {why or entry.get('outcome', 'it had nothing more to do')}"
        case "array":
            return f"Job array {entry['id']} was submitted."
        case "stop_trial":
            return f"Trial {entry['trial']} was told to stop."
        case "discard_trial":
            return f"Trial {entry['trial']} " + (
                f"was discarded: {entry['reason']}" if entry["reason"] else "counts again."
            )
        case "refuse":
            return f"Trial {entry['trial']} failed: {last_line(entry['error'])}"
        case "redo":
            return _of_redo(entry)
        case "retry":
            return f"{plural(len(entry['trials']), 'trial')} to run again."
        case "set_aside":
            return f"{device_text(entry['devices'][0])} was set aside."
    return _STEERING.get(entry["op"], "")
