"""Make Python's own functions for files go by `Paths`, and note which shared files a trial writes and reads."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import stat
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from .borrowed import is_borrowed, is_link
from .digests import of_file
from .paths import Paths

# The mode of each path that a function takes.
_MODES = dict.fromkeys(("lstat", "rmdir", "chmod", "utime", "chdir", "readlink", "statvfs"), ("pass",))
_MODES.update(
    stat=("look",),
    access=("look",),
    mkdir=("make",),
    remove=("change",),
    unlink=("change",),
    truncate=("change",),
)
_LINKS = {"symlink": ("target", "make"), "link": ("pass", "make")}

left_open: weakref.WeakSet[Any] = weakref.WeakSet()


class _Hook:
    """Like the built-in function that it wraps, it is no method when a class holds it, and pickles by name."""

    def __init__(self, original: Any, instead: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.__module__ = "io" if original.__name__.startswith("open") and original is not os.open else "os"
        self._call = functools.partial(instead, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__  # type: ignore[attr-defined, no-any-return]


def install(paths: Paths) -> None:
    hooks: dict[str, Any] = {
        name: functools.partial(_with_paths, modes) for name, modes in {**_MODES, **_LINKS}.items()
    }
    hooks.update(open=_os_open, rename=_rename, replace=_rename, listdir=_listdir, scandir=_scandir)
    for name, instead in hooks.items():
        original = getattr(os, name)
        setattr(os, name, _Hook(original, functools.partial(instead, paths)))
        for able in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            able.update([getattr(os, name)] * (original in able))
    if paths.is_copy:
        os.path.islink = is_link  # type: ignore[assignment]
    original = io.open
    builtins.open = io.open = _Hook(original, functools.partial(_open, paths))
    io.open_code = _Hook(io.open_code, lambda _, path: _open(paths, original, path, "rb"))
    if "tokenize" in sys.modules:  # Tracebacks quote their lines through it.
        sys.modules["tokenize"]._builtin_open = io.open  # type: ignore[attr-defined]


def _with_paths(modes: tuple[str, ...], paths: Paths, original: Any, *args: Any, **kwargs: Any) -> Any:
    if not args and "path" in kwargs:
        args = (kwargs.pop("path"),)
    if kwargs.get("dir_fd") is None and kwargs.get("dst_dir_fd") is None:
        # A link's relative target starts at the link, and not at the working directory.
        found = (
            a if m == "target" and not os.path.isabs(a) else paths.locate(a, m)[0]
            for a, m in zip(args, modes)
        )
        args = (*found, *args[len(modes) :])
    return original(*args, **kwargs)


def _open(paths: Paths, original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    how = "change" if "a" in mode else "read" if "r" in mode and "+" not in mode else "write"
    has_opener = kwargs.get("opener") is not None or len(args) > 5  # That goes through os.open.
    actual, shared = (file, None) if has_opener else paths.locate(file, how)
    if actual is not file:  # It keeps the name that it was asked for.
        kwargs["opener"] = lambda _, flags: os.open(actual, flags, 0o666)
    if shared and "r" in mode:
        paths.note("read", shared)
    opened = original(file, mode, *args, **kwargs)
    if shared and "r" in mode and "+" in mode and not paths.has_written(shared):
        # That is how NumPy maps a dataset, which may never be written.
        paths.note("updating", shared, str(os.fstat(opened.fileno()).st_mtime_ns))
        shared = None
    real = (
        os.path.realpath(file) if how == "change" and actual is file and not isinstance(file, int) else None
    )
    # What it will hold cannot be followed.
    if (shared and "+" in mode) or (real and paths.has_written(real)):
        paths.note("wrote", shared or real or "", os.urandom(4).hex())
        if shared:
            paths.note("read", shared)
    if how != "read":
        left_open.add(opened)
    if shared and how == "write":
        buffered = getattr(opened, "buffer", opened)
        _watch(paths, getattr(buffered, "raw", buffered), shared)
    return opened


def _watch(paths: Paths, file: Any, shared: str) -> None:
    """Note what is written as it passes: by the time that the file is closed, it may hold another trial's."""
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return
    held, seen, fileio = weakref.ref(file), [0, 0], type(file)

    def write(data: Any) -> Any:
        count = fileio.write(held(), data)
        seen[:] = (
            seen[0] + (count or 0),
            zlib.crc32(memoryview(data).cast("B")[:count] if count else b"", seen[1]),
        )
        return count

    def close() -> None:
        raw: Any = held()
        with contextlib.suppress(Exception):  # The interpreter may be shutting down.
            if not raw.closed:
                size = raw.tell()
                digest = f"{size}:{seen[1]:x}" if size == seen[0] else paths.unhooked(of_file, shared)
                paths.note("wrote", shared, digest)
        fileio.close(raw)

    if fileio is io.FileIO and type(file.name) is not int:
        file.write, file.close = write, close


def _os_open(paths: Paths, original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dir_fd") is None:
        writes = flags & (os.O_WRONLY | os.O_RDWR)
        mode = "read" if not writes else "write" if flags & os.O_TRUNC and flags & os.O_WRONLY else "change"
        path, shared = paths.locate(path, mode)
        if shared:
            paths.note("wrote" if writes else "read", shared, os.urandom(4).hex())
    return original(path, flags, *args, **kwargs)


def _rename(paths: Paths, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
    if any(kwargs.values()):
        return original(src, dst, **kwargs)  # type: ignore[no-any-return]
    (source, draft), (target, shared) = paths.locate(src, "write"), paths.locate(dst, "write")
    digest = shared and paths.unhooked(of_file, source)
    if draft and not shared:  # A draft that trials share would spoil the file that each has to itself.
        paths.note("read", draft)
    try:
        original(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV or (source is src and target is dst):
            raise
        paths.unhooked(__import__("shutil").move, os.fspath(source), os.fspath(target))
    if shared and digest:
        paths.note("wrote", shared, digest)
    return None


def _listdir(paths: Paths, original: Any, path: Any = ".") -> list[str]:
    actual = paths.locate(path, "look")[0]
    paths.is_listed(actual)
    return paths.listing(path, original(actual))


def _scandir(paths: Paths, original: Any, path: Any = ".") -> Any:
    actual = paths.locate(path, "look")[0]
    paths.is_listed(actual)
    if isinstance(path, bytes) or (actual is path and not paths.may_differ(path)):
        return original(actual)
    with original(actual) as entries:
        real = {entry.name: entry for entry in entries}
    names = paths.listing(path, list(real))
    plain = {n: each for n, each in real.items() if not (each.is_symlink() and is_borrowed(each))}
    return _Entries(
        plain[n] if n in plain and actual is path else _Entry(os.path.join(path, n)) for n in names
    )


class _Entries(contextlib.nullcontext):  # type: ignore[type-arg]
    def __init__(self, entries: Iterator[Any]) -> None:
        super().__init__(self)
        self._entries = entries

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def close(self) -> None:
        """Nothing is open."""


class _Entry(os.PathLike):  # type: ignore[type-arg]
    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        self.is_symlink, self.is_junction = functools.partial(os.path.islink, path), bool

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)
