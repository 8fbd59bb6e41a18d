"""The pictures, tables and files in a trial's folder."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from jupysweep.errors import SweepError
from jupysweep.record import layout
from jupysweep.record.folder import Folder
from jupysweep.trial.node.files import MEDIA

MAX_FILES = 20_000  # That are looked at in one trial's folder.
# W&B keeps its own copy of each picture that it logs, and the trial has reported those already.
_WANDB_COPY = re.compile(r"(^|/)\.?wandb/[^/]+/files/media/")
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".svg", ".tif", ".tiff")


@dataclass(frozen=True)
class Media:
    """A picture, a table or a file of a trial.

    Attributes:
        name: As it was reported. For a file that the trial saved, its path, with `#` for the step.
        step: The report's step; for a saved file, the last number in its name, or None.
        kind: "image", "table" or "file".
    """

    name: str
    step: int | None
    kind: str
    _folder: Folder = field(repr=False, compare=False)
    _relative: str = field(repr=False)
    _stamp: tuple[int, int] = field(repr=False)  # Its size and its time.

    @property
    def path(self) -> Path:
        """The file. Behind a login node, asking for this fetches it."""
        return self._folder.fetch(self._relative, self._stamp)

    @property
    def size(self) -> int:
        return self._stamp[0]


def files_of(folder: Folder, number: int) -> dict[str, tuple[int, int]]:
    """The size and the time of each plain file in a trial's folder that is not hidden. A mirror fetches none."""
    top = layout.trial_dir(number)
    if folder.mirror:
        with contextlib.suppress(SweepError):  # What has been fetched can still be shown.
            listed = folder.mirror.ask("list", False, name=top)["files"].items()
            there = ((k, info) for k, info in listed if isinstance(info, list) and "/." not in k)
            return {
                k.removeprefix(f"{top}/"): (info[0], info[1])
                for k, info in itertools.islice(there, MAX_FILES)
            }
    return dict(itertools.islice(_walk(str(folder.path / top), ""), MAX_FILES))


def _walk(path: str, prefix: str) -> Iterator[tuple[str, tuple[int, int]]]:
    with contextlib.suppress(OSError), os.scandir(path) as listed:
        for entry in sorted(listed, key=lambda each: (each.name != MEDIA, each.name)):
            if entry.name.startswith(".") or entry.is_symlink():
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                about = entry.stat()
                yield prefix + entry.name, (about.st_size, about.st_mtime_ns)


def media_of(folder: Folder, number: int, files: dict[str, tuple[int, int]] | None = None) -> list[Media]:
    """What a trial has reported, and the image files that it has saved; by name, and then by step."""
    found = []
    for path, stamp in (files_of(folder, number) if files is None else files).items():
        stem, suffix = os.path.splitext(path)
        kind = "image" if suffix.lower() in _IMAGES else "table" if suffix == ".csv" else "file"
        if reported := re.fullmatch(rf"{MEDIA}/([^/]+)/([0-9]{{1,19}})(-[0-9]+)?", stem):
            name, step = unquote(reported[1]), int(reported[2])
        elif kind != "image" or _WANDB_COPY.search(path):
            continue
        elif numbered := re.fullmatch(r"(?s)(.*?)([0-9]{1,18})([^0-9/]*)", stem):
            name, step = f"{numbered[1]}#{numbered[3]}{suffix}", int(numbered[2])
        else:
            name, step = path, None
        found.append(Media(name, step, kind, folder, f"{layout.trial_dir(number)}/{path}", stamp))
    return sorted(found, key=lambda each: (each.name, each.step or 0, len(each._relative), each._relative))


def latest(items: list[Media], step: float = float("inf")) -> dict[str, Media]:
    """For each name, its last item up to a step."""
    return {each.name: each for each in items if (each.step or 0) <= step}
