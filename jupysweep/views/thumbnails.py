"""A trial's picture or table as a piece of HTML. Nothing in it is run: an SVG is only an `img`."""

import base64
import csv
import functools
import io
import itertools

from jupysweep.errors import SweepError
from jupysweep.spec.values import size_text
from jupysweep.views import markup
from jupysweep.views.media import Media

MAX_BYTES, MAX_SVG_BYTES = 50 << 20, 2 << 20
MAX_ROWS = MAX_COLUMNS = 12


def thumbnail(item: Media, side: int) -> str:
    """An item at most `side` pixels wide and high; or words that say why it is not shown."""
    if item.kind == "file" or item.size > MAX_BYTES:
        return markup.faint(f"A file of {size_text(item.size)}")
    try:
        return _made(item, side, item._folder.id)
    except (SweepError, OSError, ValueError, csv.Error) as error:
        return markup.faint(f"It cannot be shown: {error}")


@functools.lru_cache(512)
def _made(item: Media, side: int, sweep_id: str) -> str:
    from PIL import Image

    if item.kind == "table":
        with item.path.open(newline="", encoding="utf-8", errors="replace") as file:
            head, *rows = [row[:MAX_COLUMNS] for row in itertools.islice(csv.reader(file), MAX_ROWS + 2)] or [
                []
            ]
        rest = markup.faint(f"The first {MAX_ROWS} rows.") if len(rows) > MAX_ROWS else ""
        return (
            markup.table(head, ([each and markup.cell(each) for each in row] for row in rows[:MAX_ROWS]))
            + rest
        )
    if item.path.suffix.lower() == ".svg":
        if item.size > MAX_SVG_BYTES:
            raise ValueError(f"the SVG is larger than {size_text(MAX_SVG_BYTES)}")
        return _img(item.name, "svg+xml", item.path.read_bytes(), False)
    try:
        with Image.open(item.path, formats=["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"]) as whole:
            is_tiny = max(whole.size) <= 128
            whole.draft("RGB", (side, side))
            small = whole.convert("RGBA")
    except Image.DecompressionBombError:
        raise ValueError("it has too many pixels") from None
    small.thumbnail((side, side))
    small.save(stream := io.BytesIO(), "WEBP", quality=88, lossless=is_tiny, method=1)
    return _img(item.name, "webp", stream.getvalue(), is_tiny)


def _img(name: str, form: str, data: bytes, is_tiny: bool) -> str:
    source = f"data:image/{form};base64,{base64.b64encode(data).decode()}"
    return f'<img class="js-media{" js-pixels" if is_tiny else ""}" alt="{markup.text(name)}" src="{source}">'


def captioned(content: str, caption: str) -> str:
    """A tile of a gallery. Both parts are HTML already."""
    return f'<figure class="js-tile"><div class="js-frame">{content}</div><figcaption>{caption}</figcaption></figure>'


def step_text(item: Media) -> str:
    return "" if item.step is None else f"step {item.step:,}"
