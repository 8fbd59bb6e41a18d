"""Tell the contents of files and folders apart, at a cost that stays small however large they are.

A digest is `COUNT:HASH`. A "~" follows if the hash covers only a sample. `@PLACE-TIME` may follow that: where the
thing lies and when it last changed. The digest of a pattern begins with "names-" or "files-".
"""

import glob
import os
import re
import zipfile
import zlib
from collections.abc import Callable

from jupysweep.project.source_hash import source_hash

NAMES, FILES = "names-", "files-"
CONTENTS = " (contents)"  # After a pattern, in the key of the files that match it. Without it, only their names count.

_BLOCK, _BLOCKS = 1 << 20, 64
_MAX_READ_FILES, _MAX_TIMED_FILES = 2000, 100_000  # Of one pattern.


def is_digest(text: str) -> bool:
    """Whether a hash is a digest from this module. In a version, that tells data from code."""
    return ":" in text


def is_pattern(digest: str) -> bool:
    return digest.startswith((NAMES, FILES))


def count_of(digest: str) -> int:
    """How many names a pattern had."""
    return int(digest.partition(":")[0].rpartition("-")[2])


def differ(one: str, other: str) -> bool:
    """Whether two hashes show a change. A time counts only against an earlier time of the same place."""
    if one and other and (is_digest(one), is_pattern(one)) != (is_digest(other), is_pattern(other)):
        return False  # They were made in different ways, and say nothing about each other.
    head, _, stamp = one.partition("@")
    other_head, _, other_stamp = other.partition("@")
    if head.rstrip("~") != other_head.rstrip("~"):
        return True
    is_same_place = bool(stamp) and stamp.partition("-")[0] == other_stamp.partition("-")[0]
    return head.endswith("~") and is_same_place and stamp != other_stamp


def of_key(root: str, key: str, before: str, is_left_out: Callable[[str], bool]) -> str:
    """The digest that a version's file or pattern has now, of the kind that it had `before`. Empty if it is gone."""
    if is_pattern(before):
        return of_pattern(root, key, is_left_out, before)
    path = os.path.join(root, key)
    folder, name = os.path.split(path)
    if name.startswith("*.") and os.path.isdir(folder):  # How format 2 holds a listing.
        names = sorted(each for each in os.listdir(folder) if each.endswith(name[1:]) and each[0] != ".")
        return _of_parts(names)
    return of_data(path, before)


def of_data(path: str, before: str = "") -> str:
    """A file's digest; empty if it cannot be read. A large file that has not changed since `before` is not read."""
    try:
        about = os.stat(path)
        place = os.stat(os.path.dirname(os.path.realpath(path))).st_ino
        if about.st_size <= _BLOCK:
            return _of_contents(path)
        stamp = f"@{place:x}-{about.st_mtime_ns:x}.{about.st_size:x}"
        if before.endswith(stamp):
            return before
        return _of_contents(path) + ("~" if about.st_size > _BLOCK * _BLOCKS else "") + stamp
    except OSError:
        return ""


def of_rewritten(path: str) -> str:
    """The hash of a file that trials write back. A small one counts by its meaning: its layout may change."""
    try:
        if os.stat(path).st_size > _BLOCK:
            return of_data(path)
        with open(open_unnoticed(path), "rb") as file:
            return source_hash(path, file.read())
    except OSError:
        return ""


def of_pattern(root: str, key: str, is_left_out: Callable[[str], bool], before: str = "") -> str:
    """The digest of the names that match a glob; or, if the key ends in `CONTENTS`, of those files."""
    pattern = key.removesuffix(CONTENTS)
    top = os.path.join(root, os.path.dirname(re.split(r"[*?[]", pattern)[0]))
    if not os.path.isdir(top):
        return ""
    found = glob.iglob(pattern, root_dir=root, recursive=True)
    names = sorted(name for name in found if "__pycache__" not in name and not is_left_out(name.rstrip("/")))
    if pattern == key:
        return NAMES + _of_parts(names)
    sizes, times = [], []
    for name in names[:: len(names) // _MAX_TIMED_FILES + 1]:
        try:
            about = os.stat(os.path.join(root, name))
        except OSError:
            continue
        sizes.append(about.st_size)
        times.append(about.st_mtime_ns)
    listed = [*names, *map(str, sizes)]
    stamp = f"@{os.stat(top).st_ino:x}-{_crc([*listed, *map(str, times)]):x}"
    if before.endswith(stamp):
        return before
    if len(names) > _MAX_READ_FILES or sum(sizes) > _BLOCK * _BLOCKS:
        return f"{FILES}{len(names)}:{_crc(listed):x}~{stamp}"
    contents = [_of_bytes(os.path.join(root, name)) for name in names]
    return f"{FILES}{len(names)}:{_crc([*listed, *contents]):x}{stamp}"


def _of_contents(path: str) -> str:
    """The digest of a file's contents, without the time at which an archive was made."""
    if path.endswith((".zip", ".xlsx")) and zipfile.is_zipfile(path):
        try:
            with zipfile.ZipFile(path) as archive:
                members = [each for each in archive.infolist() if "docProps/" not in each.filename]
            return _of_parts([f"{each.filename} {each.CRC}" for each in members])
        except zipfile.BadZipFile:
            return _of_bytes(path)
    return _of_bytes(path, 8 if path.endswith(".gz") else 0)


def _of_bytes(path: str, start: int = 0) -> str:
    try:
        descriptor = open_unnoticed(path)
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


def open_unnoticed(path: str) -> int:
    """Open a file to read, and where possible leave its access time alone: that shows whether a trial has read it."""
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # Only its owner may ask for that.
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def _of_parts(parts: list[str]) -> str:
    return f"{len(parts)}:{_crc(parts):x}"


def _crc(parts: list[str]) -> int:
    return zlib.crc32(os.fsencode("/".join(parts)))
