"""A short summary of each sweep in a root. That of a sweep at rest is cached in `.summaries/`."""

import contextlib
import fnmatch
import json
import os
import secrets
import time
from collections import Counter
from pathlib import Path

from jupysweep.disk import size_of
from jupysweep.record import inputs, layout
from jupysweep.record.folder import Folder, hide_from_git, sweeps_in
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL
from jupysweep.record.store import Store
from jupysweep.spec.values import Json
from jupysweep.version import __version__
from jupysweep.views.statistics import estimate
from jupysweep.views.summary import Summary
from jupysweep.views.view import SweepView

SIZE_EVERY_S = 60  # A running sweep's folder is walked no more often.
_UNREADABLE: Json = {
    "status": "unreadable",
    "word": "unreadable",
    "best": "",
    "date": "",
    "size": 0,
    "created": 0,
}
_UNREADABLE |= dict.fromkeys(("note", "made_from", "made_by", "result", "done", "total", "usage", "code"))


def _best_json(group: State) -> Json | None:
    """A group's best trial. With repeats, `value` is the mean of its candidate."""
    if (best := group.results.best) is None:
        return None
    found = estimate(list(candidates.evidence(group, best, group.goal.name).values()))
    about = {"metric": group.goal.name, "value": found.mean, "std": found.std, "n": found.n}
    return {"number": best.number, **about, "params": best.params, "metrics": best.metrics}


def _counts_json(state: State, summary: Summary) -> Json:
    seen = Counter(trial.seen_state(summary.live) for trial in state.trials.current)
    return {name: seen[name] for name in ("waiting", "running", *FINAL)}


def summary_json(view: SweepView) -> Json:
    """How a sweep stands, with no list of its trials."""
    with view.reading() as state:
        summary, groups = view.summary(), state.groups if state.definition.each else []
        return {
            "name": view.folder.name,
            "path": str(view.folder.path),
            "status": summary.status,
            "done": summary.done,
            "total": summary.total,
            "counts": _counts_json(state, summary),
            "best": _best_json(state.groups[0]) if len(state.groups) == 1 else None,
            "groups": [
                {"params": g.params, "counts": _counts_json(g, summary), "best": _best_json(g)}
                for g in groups
            ],
            "problems": summary.problems,
            "note": state.definition.note,
            "usage": dict(view.usage()),
            "inputs": [each._asdict() for each in inputs.sources(state.definition.objects)],
            "used_by": [each._asdict() for each in inputs.users(view.folder)],
        }


class Catalog:
    """The sweeps in a root. It keeps the running ones open, so that asking again reads only what is new."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._views: dict[Path, SweepView] = {}
        self._sizes: dict[Path, tuple[int, float]] = {}

    def rows(self, pattern: str = "*") -> list[Json]:
        """A row for each sweep whose name matches, in the natural order of their names."""
        every = {path.name: self._row(path) for path in sweeps_in(self.root)}
        rows = [row | {"superseded_by": _superseder(row, every)} for row in every.values()]
        return [_public(row) for row in rows if fnmatch.fnmatchcase(str(row["name"]), pattern)]

    def _row(self, path: Path) -> Json:
        cache, about = self.root / ".summaries" / f"{path.name}.json", {"name": path.name, "path": str(path)}
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            cached = json.loads(cache.read_bytes())
            if cached["stamp"] == _stamp(path, cached["length"]):
                return about | dict(cached["row"])
        try:
            view = self._views.pop(path, None) or SweepView(Store(Folder(path)))
            with view.reading() as state:
                stamp, length = _stamp(path, view._store.length), view._store.length
                summary = view.summary()
                is_at_rest = not (state.drivers.present or view.folder.mirror or summary.status == "running")
                row = self._read(view, state, summary, is_at_rest)
        except Exception as error:  # Whatever has happened to one, the others are listed.
            return about | _UNREADABLE | {"progress": str(error)}
        if is_at_rest:
            _save(cache, {"stamp": stamp, "length": length, "row": row})
        else:
            self._views[path] = view
        return about | row

    def _read(self, view: SweepView, state: State, summary: Summary, is_at_rest: bool) -> Json:
        path, origin, numbers = view.folder.path, state.definition.origin or {}, summary_json(view)
        if is_at_rest or time.monotonic() > self._sizes.get(path, (0, -SIZE_EVERY_S))[1] + SIZE_EVERY_S:
            self._sizes[path] = size_of(path), time.monotonic()
        return {
            **{key: getattr(summary, key) for key in ("status", "word", "progress", "best")},
            **{key: numbers[key] for key in ("note", "done", "total", "counts", "groups", "usage")},
            "result": numbers["best"],
            "created": state.created,
            "size": self._sizes[path][0],
            "made_from": origin.get("sweep"),
            "made_by": origin.get("how"),
            "code": state.definition.objective.version,
            "replaced": sorted(state.versions.keys() - state.family),
        }


def _stamp(path: Path, length: int) -> list[object]:
    """What changes when a sweep's ledger grows past this length, when it is cleaned, or when another takes its name."""

    def time_of(part: str) -> int | None:
        try:
            return os.stat(f"{path}/{part}").st_mtime_ns
        except FileNotFoundError:
            return None

    # An NFS client then forgets that the next entry was missing.
    os.close(os.open(path / "ledger", os.O_RDONLY))
    is_longer = time_of(layout.entries(length)) or time_of(layout.MIRROR)
    parts = "sweep.json", layout.entries(length - 1), "trials", "checkpoints"
    return [__version__, is_longer and secrets.token_hex(4), *map(time_of, parts)]


def _save(cache: Path, content: Json) -> None:
    with contextlib.suppress(OSError):  # The root may be another user's.
        cache.parent.mkdir(exist_ok=True)
        hide_from_git(cache.parent)
        draft = cache.with_name(f".{secrets.token_hex(4)}")
        draft.write_text(json.dumps(content))
        draft.replace(cache)


def _public(row: Json) -> Json:
    date = time.strftime("%Y-%m-%d %H:%M", time.localtime(row["created"])) if row["created"] else ""
    return {key: value for key, value in row.items() if key != "replaced"} | {"date": date}


def _superseder(row: Json, every: dict[str, Json]) -> str | None:
    """The sweep that this one was made from, at any remove, if that has since discarded the results of its code."""
    seen, name = {row["name"]}, row["made_from"]
    while name in every and name not in seen:
        if row["code"] in every[name].get("replaced", ()):
            return str(name)
        seen.add(name)
        name = every[name]["made_from"]
    return None
