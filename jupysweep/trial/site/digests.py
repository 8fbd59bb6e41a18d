"""Tell the contents of files apart, at a cost that stays small however large they are."""

from __future__ import annotations

import os
import zlib

_BLOCK, _BLOCKS = 1 << 20, 64


def of_file(path: str, start: int = 0) -> str:
    """Empty for one that cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    try:
        size, crc = os.fstat(descriptor).st_size, 0
        for offset in range(start, size, max(_BLOCK, size // _BLOCKS)):
            crc = zlib.crc32(os.pread(descriptor, _BLOCK, offset), crc)
        return f"{size}:{crc:x}"
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def of_data(path: str) -> str:
    """It leaves out when an archive was made. Of `folder/*.suffix`, it covers the names that there are."""
    import zipfile  # It is slow to import, and every Python of a trial imports this module.

    folder, name = os.path.split(path)
    try:
        if name.startswith("*."):
            parts = sorted(each for each in os.listdir(folder) if each.endswith(name[1:]) and each[0] != ".")
        elif name.endswith((".zip", ".xlsx")):
            with zipfile.ZipFile(path) as archive:
                members = archive.infolist()
            parts = [f"{each.filename} {each.CRC}" for each in members if "docProps/" not in each.filename]
        else:
            return of_file(path, 8 if name.endswith(".gz") else 0)
    except (OSError, zipfile.BadZipFile):
        return ""
    return f"{len(parts)}:{zlib.crc32(os.fsencode('/'.join(parts))):x}"


def is_digest(text: str) -> bool:
    """Whether it came from here. In a version, that tells a data file from code."""
    return ":" in text
