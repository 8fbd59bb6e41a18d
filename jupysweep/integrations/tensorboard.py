"""TensorBoard: take a script's metrics and images from what it gives to a `SummaryWriter` of torch or tensorboardX.

Patches the writer's `__init__`, `add_scalar` and `add_scalars`, and `FileWriter.add_summary`. All are public.
Tested with torch 2.13 and tensorboardX 2.6.
"""

from __future__ import annotations

import functools
import os
from typing import Any, NoReturn

from ..trial.startup.channel import Channel, TrialEnded, channel
from ..trial.startup.logged import Row, log, log_picture
from ..trial.startup.patching import after, when_imported


def install_for_script() -> None:
    writers = _Writers()
    for name in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
        when_imported(name, writers.hear)


class _Writers:
    """TensorBoard tells series with the same tag apart by their folders, such as train/ and val/."""

    def __init__(self) -> None:
        self._folders: dict[str, list[str]] = {}  # By tag, in the order of their first use.

    def hear(self, module: Any) -> None:
        after(module.SummaryWriter, "__init__", lambda *args, **kwargs: channel())
        after(module.SummaryWriter, "add_scalar", self._one)
        after(module.SummaryWriter, "add_scalars", self._many)
        after(module.FileWriter, "add_summary", _log_images)

    def _one(
        self, writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        log("tensorboard", {self._name(writer, str(tag)): scalar_value}, global_step)

    def _many(
        self, writer: Any, main_tag: str, tag_scalar_dict: Row, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        row = {self._name(writer, f"{main_tag}/{tag}"): value for tag, value in tag_scalar_dict.items()}
        log("tensorboard", row, global_step)

    def _name(self, writer: Any, tag: str) -> str:
        """The metric's name: the tag, with its folder's name before it where that is needed."""
        line = channel()
        objectives = line.context["metrics"] if line else []
        folder = os.path.normpath(getattr(writer, "logdir", None) or writer.log_dir)
        folders = self._folders.setdefault(tag, [])
        if folder not in folders:
            folders.append(folder)
        own = _in_folder(folder, tag)
        if line and tag in objectives and folder != folders[-1] and not folders[-1].startswith(f"{folder}/"):
            _refuse(line, tag, own, _in_folder(folders[-1], tag))
        if own in objectives or (folder != folders[0] and tag not in objectives):
            return own
        return tag


def _log_images(writer: Any, summary: Any, global_step: Any = None, *_: Any, **__: Any) -> None:
    """Hear `add_image`, `add_figure` and their like, once the library has encoded the picture."""
    for value in summary.value:
        if value.HasField("image"):
            data = value.image.encoded_image_string
            suffix = ".gif" if data.startswith(b"GIF") else ".png"
            log_picture(value.tag, suffix, functools.partial(_write, data), global_step)


def _write(data: bytes, path: str) -> None:
    with open(path, "wb") as file:
        file.write(data)


def _in_folder(folder: str, tag: str) -> str:
    return f"{os.path.basename(folder)}/{tag}"


def _refuse(line: Channel, tag: str, one: str, other: str) -> NoReturn:
    error = (
        f"The script logs {tag!r} to TensorBoard in two folders by turns. Name {one!r} or {other!r} "
        "to minimize or maximize."
    )
    line.tell(
        {
            "op": "result",
            "outcome": {"state": "failed", "error": error, "cause": "no metric", "mistake": True},
        }
    )
    raise TrialEnded
