"""A shared disk stalls, forgets its handles and fills up. Every retry of a passing error is here."""

import contextlib
import errno
import functools
import os
import time
from collections.abc import Callable
from typing import IO, ParamSpec, TypeVar

PATIENCE_S = 600.0
written_to: set[str] = set()  # Folders in which this process has shown that it may write.

# From NFS and Lustre; and for want of a descriptor, which another thread is about to give back.
_PASSING = {errno.ESTALE, errno.EIO, errno.ETIMEDOUT, errno.ENOTCONN, errno.ESHUTDOWN, errno.EHOSTDOWN}
_PASSING |= {errno.EHOSTUNREACH, errno.EMFILE, errno.ENFILE}

_P = ParamSpec("_P")
_T = TypeVar("_T")


def patient(work: Callable[_P, _T]) -> Callable[_P, _T]:
    """Do it again, less and less often, while it fails in a way that may pass. Doing it twice must do no harm."""

    @functools.wraps(work)
    def again(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        waited_s = 0.0
        while True:
            try:
                return work(*args, **kwargs)
            except OSError as error:
                if not _may_pass(error) or waited_s > (5 if error.errno == errno.EMFILE else PATIENCE_S):
                    raise
            time.sleep(pause_s := min(0.02 + waited_s / 2, 10))
            waited_s += pause_s

    return again


def _may_pass(error: OSError) -> bool:
    """A server that is loading its exports, or a ticket that is being renewed, refuses what it allowed before."""
    is_ours = error.filename is None or str(error.filename).startswith(tuple(written_to))
    return error.errno in _PASSING or (error.strerror in ("Permission denied", "Key has expired") and is_ours)


def is_on_disk_of(folder: str, path: str | None) -> bool:
    """Whether a write that found no room was to a folder's disk. With no `path`, that is so if it is nearly full."""
    if path is None:
        about = os.statvfs(folder)
        return about.f_bavail * about.f_frsize < min(2**34, max(2**28, about.f_blocks * about.f_frsize // 50))
    while not os.path.exists(path):
        path = os.path.dirname(path) or "."
    return os.stat(path).st_dev == os.stat(folder).st_dev


def write_sparsely(file: IO[bytes], block: bytes) -> None:
    """Zeros become a hole."""
    if block.strip(b"\0"):
        file.write(block)
    else:
        file.truncate(file.seek(len(block), os.SEEK_CUR))


def size_of(path: os.PathLike[str]) -> int:
    """The bytes of its files, less their holes."""
    total = 0
    inner = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for each in inner:
        with contextlib.suppress(FileNotFoundError):
            about = os.lstat(each)
            total += min(about.st_size, max(about.st_blocks * 512, 4096))
    return total
