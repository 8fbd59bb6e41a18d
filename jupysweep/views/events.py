"""What has happened to a sweep, in sentences."""

from jupysweep.record.entries import End, Entry
from jupysweep.record.state.hardware import device_text
from jupysweep.spec.values import plural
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
    return end.get("words", "").partition("\n")[0].removesuffix(" Its log ends:") or _CAUSES.get(
        end["cause"], end["cause"]
    )


def sentence(entry: Entry) -> str:
    match entry["op"]:
        case "end" if entry["state"] == "failed":
            return f"Trial {entry['trial']} failed: {last_line(entry.get('error'))}"
        case "end":
            verb = "was interrupted, and goes on" if entry["state"] == "waiting" else "ended"
            return f"Trial {entry['trial']} {verb}: {why_ended(entry)}"
        case "define" | "update":
            changed = ", ".join(
                name.replace("objective", "the code") for name in entry["set"] if name != "allowed"
            )
            return (
                "Defined."
                if "minimize" in entry["set"] and "seed" in entry["set"]
                else f"Changed: {changed}."
            )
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
        case "redo" if "forgotten" in entry:
            return f"{entry['forgotten'][0]}, which earlier trials made, is gone."
        case "redo" if not entry["trials"]:
            return "Trials run in folders of their own."
        case "retry" | "redo":
            return f"{plural(len(entry['trials']), 'trial')} to run again."
        case "set_aside":
            return f"{device_text(entry['devices'][0])} was set aside."
    return _STEERING.get(entry["op"], "")
