"""The files that one sweep's trials have left in the project, which the next sweep's trials must not start from."""

import contextlib
import json
import shutil
from pathlib import Path

from jupysweep.errors import SweepError, warn
from jupysweep.record import layout
from jupysweep.record.entries import Entry
from jupysweep.record.folder import Folder, sweeps_in
from jupysweep.record.store import Store
from jupysweep.spec.values import Json
from jupysweep.trial.startup.writes import ORIGINALS, original_of

_PROGRAM = ("name", "cwd", "command")


def inherit(folder: Folder, source: Store) -> list[Entry]:
    """The entry that starts a new sweep's trials in their own folders, if the source's wrote in the project."""
    if (source.folder.path / ORIGINALS).is_dir():
        shutil.copytree(source.folder.path / ORIGINALS, folder.path / ORIGINALS, dirs_exist_ok=True)
    inherited = source.state.files.left_in_project()
    return [{"op": "redo", "trials": [], "outputs": [], "inherited": inherited}] if inherited else []


def of_same_program(folder: Folder, objective: Json) -> list[Entry]:
    """What a new sweep inherits from the latest one of the same program whose trials could not share the project."""
    moved = [path for path in sweeps_in(folder.path.parent) if (path / "work").is_dir()]
    for path in sorted(moved, key=lambda each: -(each / "work").stat().st_mtime):
        with contextlib.suppress(OSError, ValueError, LookupError, SweepError):
            theirs = json.loads((path / layout.entries(0)).read_bytes())[0]["set"]["objective"]
            if all(theirs[name] == objective[name] for name in _PROGRAM):
                source = Store(Folder(path))
                has_clashed = source.state.files.outputs or source.state.files.inherited
                return inherit(folder, source) if has_clashed else []
    return []


def save_originals(store: Store) -> None:
    """Before a sweep is deleted, put the user's own files that its trials replaced beside it."""
    path, saved = store.folder.path, []
    target = path.with_name(f"{path.name}.originals-{store.folder.id}")
    for key, file in store.state.files.items():
        if file.was_there and (kept := Path(original_of(str(path), key))).exists():
            (new := target / key.replace("../", "outside/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(kept, new)
            saved.append(key)
    if saved:
        warn(
            f"trials had replaced {', '.join(saved[:3])}. The files from before the sweep are now in {target}."
        )
