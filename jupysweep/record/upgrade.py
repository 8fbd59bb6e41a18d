"""Turn the entries and facts of older formats into today's, as they are read."""

from typing import Any

_DROPPED_FROM_OBJECTIVE = ("guarded", "rewritten")


def upgraded(entry: Any) -> Any:
    if entry["op"] in ("define", "update"):
        for settings in (entry["set"], entry.get("given", {})):
            for name in _DROPPED_FROM_OBJECTIVE:
                settings.get("objective", {}).pop(name, None)
    elif entry["op"] == "end" and "used" in entry:
        entry["files"] = written_in_format_2(entry.pop("used"))
    return entry


def written_in_format_2(used: list[list[str]]) -> dict[str, Any]:
    """The files that trials changed stay out of versions. Its `redo` entries have judged the rest."""
    return {path: {"many": True} for kind, path, _ in used if kind in ("wrote", "rewrote", "changed")}
