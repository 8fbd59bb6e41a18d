"""Find the checkpoints that are no longer needed. Their folders are named ATTEMPT-STEP-SERIAL_FILES_BYTES."""

import os
import shutil
from pathlib import Path

from jupysweep.record.folder import Folder


def superseded(folder: Folder, number: int, attempt: int, keep: list[str], ended: bool) -> list[Path]:
    """A trial's checkpoints and drafts up to this attempt's, less those in `keep`, whose first is the newest.

    While the attempt runs, it may be writing drafts and newer ones, so those stay too.
    """
    parent = folder.checkpoints(number)
    kept = [(folder.path / each).parent for each in keep]
    try:
        names = os.listdir(parent)
    except FileNotFoundError:
        return []
    found = []
    for name in names:
        parts = name.split("-")
        if parent / name in kept or len(parts) != 3 or not parts[0].isdigit() or int(parts[0]) > attempt:
            continue
        older = int(parts[0]) < attempt
        if older or ended or (parts[1] != "draft" and _serial(name) < _serial(kept[0].name)):
            found.append(parent / name)
    return found


def remove(paths: list[Path]) -> None:
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)


def _serial(name: str) -> int:
    return int(name.rpartition("-")[2].partition("_")[0])
