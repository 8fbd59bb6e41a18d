"""Turn the entries and facts of older formats into today's, as they are read."""

from typing import Any

_DROPPED_FROM_OBJECTIVE = ("guarded", "rewritten")


class Upgrader:
    """Converts one ledger's entries, which it must be given in order.

    Format 1 has no hashes of the code. Such an objective gets empty `parts`, and all its versions are joined.
    """

    def __init__(self) -> None:
        self._unhashed: list[str] = []  # The versions so far, while the objective is of format 1.

    def upgraded(self, entry: Any) -> Any:
        if entry["op"] in ("define", "update"):
            self._upgrade_definition(entry)
        elif entry["op"] == "claim" and self._unhashed and not entry.get("foreign"):
            self._join(entry, entry["code"])
        elif entry["op"] == "end" and "used" in entry:
            entry["files"] = written_in_format_2(entry.pop("used"))
        return entry

    def _upgrade_definition(self, entry: Any) -> None:
        for settings in (entry["set"], entry.get("given", {})):
            if objective := settings.get("objective"):
                for name in _DROPPED_FROM_OBJECTIVE:
                    objective.pop(name, None)
                objective["parts"] = objective.get("parts") or {}
        if objective := entry["set"].get("objective"):
            if objective["parts"]:
                self._unhashed = []
            else:
                self._join(entry, objective["version"])

    def _join(self, entry: Any, version: str) -> None:
        if version not in self._unhashed:
            self._unhashed.append(version)
            entry["joins"] = list(self._unhashed)


def written_in_format_2(used: list[list[str]]) -> dict[str, Any]:
    """Keep the files that an attempt changed out of versions. The `redo` entries have judged the rest."""
    return {path: {"many": True} for kind, path, _ in used if kind in ("wrote", "rewrote", "changed")}
