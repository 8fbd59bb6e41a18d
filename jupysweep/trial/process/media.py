"""Pictures, tables and files that a trial reports. They are saved in its folder, and are not metrics."""

from __future__ import annotations

import math
import os
import shutil
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, brief
from jupysweep.spec.values import path_text, size_text
from jupysweep.trial.startup.logged import MAX_LISTED, draft_path

MAX_BYTES = 200 << 20
MAX_PIXELS = 50_000_000
_CHANNELS = (1, 3, 4)


class Image:
    """A picture to report, as in `js.report(samples=js.Image(batch))`.

    Args:
        data: A NumPy array or a tensor: grey, RGB or RGBA, with channels first or last. A batch becomes a grid.
            Bytes, and floats from 0 to 1, are shown as they are. Any other range is stretched to fill that.
            A path, a PIL image or a matplotlib Figure also works.
    """

    def __init__(self, data: Any) -> None:
        if data is None or isinstance(data, int | float | Mapping):
            raise BadInput(f"js.Image takes an array, a tensor, a figure or a path; not {brief(data)}.")
        self.data = data


class File:
    """A file to report, as in `js.report(audio=js.File("out.wav"))`. It is copied into the trial's folder.

    Args:
        path: The file, which must exist when it is reported.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path_text(path, "js.File's path")


def _is_a(value: Any, module: str, name: str) -> bool:
    """Whether a value is of a library's class. No library is imported for this."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_media(value: Any) -> bool:
    kinds = (
        ("PIL.Image", "Image"),
        ("matplotlib.figure", "Figure"),
        ("matplotlib.axes", "Axes"),
        ("pandas", "DataFrame"),
    )
    return isinstance(value, Image | File) or any(_is_a(value, *each) for each in kinds)


def split(given: Mapping[Any, Any], prefix: str = "") -> tuple[Mapping[Any, Any], dict[str, Any]]:
    """The metrics among some values, and the media by name. A list of pictures is numbered."""
    metrics, media = dict(given), {}
    for key, value in given.items():
        if type(value) in (float, int):
            continue
        if _is_media(value):
            media[f"{prefix}{key}"] = metrics.pop(key)
        elif isinstance(value, list | tuple) and value and all(map(_is_media, value)):
            if len(value) > MAX_LISTED:
                raise BadInput(f"{key!r} lists more than {MAX_LISTED} pictures. Report fewer, or one batch.")
            media |= {f"{prefix}{key}.{n}": each for n, each in enumerate(metrics.pop(key))}
        elif isinstance(value, Mapping) and prefix.count(".") < 4:
            rest, inner = split(value, f"{prefix}{key}.")
            if inner:
                media, metrics[key] = media | inner, rest
    return metrics, media


def drafts(media: Mapping[str, Any], folder: str) -> dict[str, str]:
    """Write each item into the trial's folder, under a name that the runner replaces. Returns those names."""
    found = {}
    for name, value in media.items():
        if not 0 < len(name.encode(errors="replace")) <= 80:
            raise BadInput(f"the name of a picture or a file has 1 to 80 bytes, not {brief(name)}.")
        path = Path(_write(name, value, folder))
        if path.stat().st_size > MAX_BYTES:
            path.unlink()
            raise _too_large(name)
        found[name] = path.name
    return found


def _too_large(name: str) -> BadInput:
    return BadInput(
        f"{name!r} is too large to report: the limit is {size_text(MAX_BYTES)}, and {MAX_PIXELS:,} pixels. "
        "Write it under js.current().dir yourself."
    )


def _write(name: str, value: Any, folder: str) -> str:
    is_image = isinstance(value, Image)
    value = value.data if is_image else value.path if isinstance(value, File) else value
    if isinstance(value, str | os.PathLike):
        if not os.path.isfile(value):
            raise BadInput(
                f"{name!r} is the file {value}, which does not exist. Write it before you report it."
            )
        if os.path.getsize(value) > MAX_BYTES:
            raise _too_large(name)
        return str(shutil.copyfile(value, draft_path(folder, Path(value).suffix[:20])))
    if _is_a(value, "pandas", "DataFrame") and not is_image:
        value.to_csv(path := draft_path(folder, ".csv"), index=not _is_a(value.index, "pandas", "RangeIndex"))
    elif _is_a(value, "matplotlib.figure", "Figure") or _is_a(value, "matplotlib.axes", "Axes"):
        value.figure.savefig(path := draft_path(folder, ".png"), bbox_inches="tight")
    else:
        is_plain = _is_a(value, "PIL.Image", "Image") and value.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        (value if is_plain else _picture_of(name, value)).save(
            path := draft_path(folder, ".png"), compress_type=zlib.Z_RLE
        )
    return path


def _picture_of(name: str, data: Any) -> Any:
    import numpy
    import PIL.Image

    if isinstance(data, PIL.Image.Image) and len(data.getbands()) > 1:
        return data.convert("RGB")
    if is_torch := _is_a(data, "torch", "Tensor"):
        data = data.detach().cpu()
        data = data.float() if data.is_floating_point() else data
    try:
        array = numpy.asarray(data)
    except ValueError:  # A list of arrays that differ in size.
        array = numpy.empty(0)
    if array.dtype.kind not in "buif" or not 2 <= array.ndim <= 4 or not array.size:
        raise BadInput(
            f"{name!r} is {brief(data)}, which is not a picture. Give an array of numbers with the shape "
            f"(height, width), "
            "with channels before or after those, a batch of those, or a figure such as plt.gcf()."
        )
    batch = _as_batch(name, array, is_torch)
    if math.prod(batch.shape[:3]) > MAX_PIXELS:
        raise _too_large(name)
    pixels = _tiled(_as_bytes(batch))
    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _as_batch(name: str, array: Any, is_torch: bool) -> Any:
    """An array in the shape (pictures, height, width, channels). Where both orders fit, torch's has channels first."""
    if array.ndim == 2:
        return array[None, ..., None]
    batch = array[None] if array.ndim == 3 else array
    is_first, is_last = batch.shape[1] in _CHANNELS, batch.shape[3] in _CHANNELS
    if is_first and (is_torch or not is_last):
        return batch.transpose(0, 2, 3, 1)
    if is_last:
        return batch
    if array.ndim == 3:
        return array[..., None]
    raise BadInput(f"{name!r} has the shape {array.shape}, in which no axis has 1, 3 or 4 channels.")


def _as_bytes(batch: Any) -> Any:
    import numpy

    if batch.dtype == numpy.uint8:
        return batch
    values = batch.astype(numpy.float32)
    if not (is_finite := numpy.isfinite(values)).all():
        values[~is_finite] = values[is_finite].min() if is_finite.any() else 0
    low, high = float(values.min()), float(values.max())
    if low < 0 or high > 1:
        values = (values - low) / (high - low or 1)
    return (values * 255 + 0.5).astype(numpy.uint8)


def _tiled(batch: Any) -> Any:
    import numpy

    if len(batch) == 1:
        return batch[0]
    across = math.ceil(math.sqrt(len(batch)))
    down = math.ceil(len(batch) / across)
    padded = numpy.pad(batch, [(0, across * down - len(batch)), (0, 1), (0, 1), (0, 0)])
    _, height, width, channels = padded.shape
    grid = padded.reshape(down, across, height, width, channels).swapaxes(1, 2)
    return grid.reshape(down * height, across * width, channels)[:-1, :-1]
