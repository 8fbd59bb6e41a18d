"""Tell the contents of files apart, at a cost that stays small however large they are."""

from __future__ import annotations

import os
import zlib

_BLOCK, _BLOCKS = 1 << 20, 64


def of_file(path: str) -> str:
    """Empty for one that cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    try:
        size, crc = os.fstat(descriptor).st_size, 0
        for offset in range(0, size, max(_BLOCK, size // _BLOCKS)):
            crc = zlib.crc32(os.pread(descriptor, _BLOCK, offset), crc)
        return f"{size}:{crc:x}"
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def is_digest(text: str) -> bool:
    """Whether it came from `of_file`. In a version, that tells a data file from code."""
    return ":" in text
