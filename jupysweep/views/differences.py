"""Show a version's code: how it differs from another's, or all of it in a folder."""

import contextlib
import difflib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from jupysweep.errors import BadInput
from jupysweep.project.digests import CONTENTS, is_digest, is_pattern
from jupysweep.record.folder import Folder
from jupysweep.record.state.versions import Version, differing
from jupysweep.spec.objective import Objective
from jupysweep.trial.startup.frozen import Manifest

FUNCTIONS = "jupysweep_functions.py"  # In a checkout: those that a notebook or a script defined.


def changed_names(old: Version, new: Version) -> list[str]:
    """The names of what differs between two versions. Formats before 3 did not record them."""
    if new.changed or not (old.objective and new.objective):
        return new.changed
    return differing(old.objective.parts, new.objective.parts) + differing(old.files, new.files)


def diff(folder: Folder, old: Version, new: Version) -> list[str]:
    """The lines of a unified diff of the code, and a line for each other change."""
    if not (old.objective and new.objective):
        return []
    lines: list[str] = []
    shown: set[str] = set()
    if old.objective.source:
        before, after = _functions(folder, old.objective), _functions(folder, new.objective)
        for name in before | after:
            if not name.endswith("()") and name not in new.changed:  # A variable that is ignored.
                continue
            if found := _unified(name, before.get(name, ""), after.get(name, "")):
                lines += found
                shown.add(name.removesuffix("()").rpartition(">.")[2].partition(".")[0].strip("<>"))
                shown.add(name)
    for name in changed_names(old, new):
        if name not in shown and name.removesuffix("()") not in shown:
            lines += _of_one(folder, name, old, new)
    return lines


def between(one: Folder, old: Version, other: Folder, new: Version) -> list[str]:
    """The lines of a unified diff from one sweep's code to another's, and a line for each other difference."""
    if not (old.objective and new.objective):
        return []
    before, after = _functions(one, old.objective), _functions(other, new.objective)
    lines = [line for k in before | after for line in _unified(k, before.get(k, ""), after.get(k, ""))]
    for key in sorted({*old.files, *new.files, *old.objective.sources, *new.objective.sources}):
        is_data = is_digest(old.files.get(key, "")) or is_digest(new.files.get(key, ""))
        if not is_data:
            lines += _unified(
                key, _frozen_text(one, old.objective, key), _frozen_text(other, new.objective, key)
            )
        elif old.files.get(key) != new.files.get(key):
            lines.append(f"{key.removesuffix(CONTENTS)} differs")
    return lines or [f"{name} differs" for name in differing(old.objective.parts, new.objective.parts)]


def _of_one(folder: Folder, name: str, old: Version, new: Version) -> list[str]:
    assert old.objective and new.objective
    label, digest = name.removeprefix("the constant "), old.files.get(name, "")
    if label != name:
        return [f"{name}: {old.constants.get(label, 'none')} → {new.constants.get(label, 'none')}"]
    if name == "the command":
        return _unified(name, " ".join(old.objective.command or ()), " ".join(new.objective.command or ()))
    if is_pattern(digest):
        what = "files" if name.endswith(CONTENTS) else "names"
        return [f"the {what} that match {name.removesuffix(CONTENTS)} have changed"]
    texts = [_frozen_text(folder, each, name) for each in (old.objective, new.objective)]
    if not is_digest(digest) and (found := _unified(name, *texts)):
        return found
    return [name if " → " in name else f"{name} has changed"]


def _unified(name: str, old: str, new: str) -> list[str]:
    return list(difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, n=2, lineterm=""))[1:]


def _functions(folder: Folder, objective: Objective) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads((folder.code / (objective.source or "")).read_bytes()))
    return {}


def _manifest(folder: Folder, objective: Objective) -> Manifest:
    return Manifest(objective.top, objective.snapshot and str(folder.code / objective.snapshot))


def _frozen_text(folder: Folder, objective: Objective, key: str) -> str:
    with contextlib.suppress(OSError, EOFError, ValueError):
        manifest = _manifest(folder, objective)
        if manifest.is_frozen(manifest.path(key)):
            return manifest.read(manifest.path(key)).decode(errors="replace")
    return ""


def checkout(folder: Folder, objective: Objective | None, target: Path) -> int:
    """Write a version's frozen files into a new or empty folder. Returns how many there are."""
    try:
        if target.exists() and any(target.iterdir()):
            raise BadInput(f"{target} is not empty. Name a new folder.")
        files = dict(_files(folder, objective)) if objective else {}
        if not files:
            raise BadInput("the sweep's folder has no frozen code for that version.")
        for name, data in files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            mode = 0o777 if data.startswith(b"#!") else 0o666
            with open(os.open(target / name, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(data)
    except OSError as error:
        raise BadInput(f"cannot write the code to {target}: {error.strerror}: {error.filename}.") from None
    return len(files)


def _files(folder: Folder, objective: Objective) -> Iterator[tuple[str, bytes]]:
    manifest = _manifest(folder, objective)
    for path in map(os.path.normpath, manifest.files()):
        key = manifest.key(path)
        yield f"outside{key}" if os.path.isabs(key) else key, manifest.read(path)
    if functions := _functions(folder, objective):
        texts = (f"# {name}\n{text}" if name.endswith("()") else text for name, text in functions.items())
        yield FUNCTIONS, "\n\n".join(texts).encode(errors="replace")
