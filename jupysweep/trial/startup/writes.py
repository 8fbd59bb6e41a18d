"""Note the files that a trial's process is about to change, and see that no file of the user's is lost by that."""

from __future__ import annotations

import collections
import contextlib
import errno
import fcntl
import os
import stat
import struct
import termios
import time
import zlib

from . import event_files, links
from .channel import REPORTED_VARIABLE
from .workplace import Location, Workplace, is_hidden

ORIGINALS = "originals"  # In the sweep's folder: files as they were before a trial first replaced them.
COPY_MANIFEST = ".jupysweep-manifest"  # In a host's copy of the project. It is as old as the copy.

_MAX_ALIKE, _MAX_NOTED, _MAX_KEPT = 50, 2000, 100
_MAX_KEPT_BYTES = 256 << 20  # Of a file that the trial has not read.


def original_of(folder: str, key: str) -> str:
    return f"{folder}/{ORIGINALS}/{zlib.crc32(os.fsencode(key)):08x}-{os.path.basename(key)[-100:]}"


class Writes:
    """The changes that one process makes to files.

    A file is changed in one of these ways: "replace", "update" in place, "append", as a "database", or "remove".

    Attributes:
        has_written: Whether the process may have a file open for writing.
    """

    def __init__(self, workplace: Workplace) -> None:
        self._workplace = workplace
        self.has_written = False
        self.temporary: tuple[str, ...] = ()  # What `tempfile` has made.
        self._times: collections.Counter[tuple[str, str]] = collections.Counter()
        self._alike: collections.Counter[str] = collections.Counter()
        self._kept = 0

    def forget(self) -> None:
        self._times.clear()
        self._alike.clear()

    def file(self, given: str, how: str, was_read: bool) -> None:
        workplace = self._workplace
        place = workplace.locate(given)
        if place is None or place.path.startswith(self.temporary):
            return
        if not workplace.is_shared(place.key):
            self._keep_off_links(place, how)
        if how == "append" and place.is_in_own and not os.path.lexists(place.path):
            self._share_new_log(place)
        if is_hidden(place.key) or self._is_private(place, how) or not self._is_news(place.key, how):
            return
        was_there = os.path.lexists(place.path)
        if was_there and how in ("replace", "update", "remove") and self._times[place.key, how] == 1:
            self._keep_original(place, was_read)
        self._note(how, place, was_there)

    def folder(self, given: str) -> None:
        """Note a folder that the trial is about to make."""
        place = self._workplace.locate(given)
        if place is None or is_hidden(place.key) or place.path.startswith(self.temporary):
            return
        if links.is_ours(place.path) and not os.path.exists(place.path):
            os.unlink(place.path)  # A shared path that the project does not have yet.
        is_empty = place.is_in_own and os.path.isdir(place.path) and not os.listdir(place.path)
        if is_empty and self._workplace.is_output(place.key) and self._is_news(place.key, "made anew"):
            os.rmdir(place.path)  # An output folder starts empty for a trial that does not make it.
        if not self._is_private(place, "remove") and self._is_news(place.key, "mkdir"):
            self._note("mkdir", place, os.path.lexists(place.path))

    def tree(self, given: str) -> None:
        """Replace our link to a folder that the trial is about to remove, since `shutil.rmtree` refuses links."""
        place = self._workplace.locate(given)
        if place and links.is_ours(place.path) and not self._workplace.is_shared(place.key):
            os.unlink(place.path)
            os.mkdir(place.path)

    def _share_new_log(self, place: Location) -> None:
        """A file that trials only append to is the project's, also if the first to do so has its own folder."""
        folder, name = os.path.split(self._workplace.manifest.path(place.key))
        if os.path.isdir(folder) and not is_hidden(place.key) and not self._workplace.is_output(place.key):
            links.link(folder, name, place.path)

    def _is_private(self, place: Location, how: str) -> bool:
        if not place.is_in_own:
            return False
        # Removing a link leaves its target alone.
        real = os.path.realpath(os.path.dirname(place.path) if how == "remove" else place.path)
        return f"{real}/".startswith(f"{self._workplace.own_top}/")

    def _keep_off_links(self, place: Location, how: str) -> None:
        """Give the trial a file of its own in place of a link. On a host's copy, no older file changes through one."""
        workplace, path = self._workplace, place.path
        is_in_copy = bool(workplace.home) and not place.key.startswith(("/", ".."))
        if not (place.is_in_own or is_in_copy) or not os.path.isfile(path):
            return
        top = workplace.own_top if place.is_in_own else workplace.root
        if f"{os.path.realpath(os.path.dirname(path))}/".startswith(f"{top}/"):
            is_for_all = how in ("append", "database") or is_hidden(place.key)
            is_hosts_own = is_in_copy and self._is_hosts_own(path)
            if how != "remove" and (is_hosts_own or (links.is_ours(path) and not is_for_all)):
                links.detach(path, keep_contents=how != "replace")
        elif is_in_copy and self._is_hosts_own(path):
            event_files.note_use(workplace.address, "refused", place.key, None)
            raise PermissionError(
                errno.EACCES, "jupysweep keeps trials from changing this host's own file", path
            )

    def _is_hosts_own(self, path: str) -> bool:
        """Whether a path in a host's copy leads to a file that others have too, and that is older than the copy."""
        root, about = self._workplace.root, os.stat(path)
        if os.path.realpath(path).startswith((f"{root}/", f"{self._workplace.own_top or root}/")):
            return about.st_nlink > 1
        return about.st_ctime_ns <= os.stat(f"{root}/{COPY_MANIFEST}").st_mtime_ns

    def _is_news(self, key: str, how: str) -> bool:
        """A file's first writes say all that matters. Of a series, the first files do."""
        if (key, how) not in self._times:
            alike = os.path.join(os.path.dirname(key), "*" + os.path.splitext(key)[1])
            self._alike[alike] += 1
            if self._alike[alike] == _MAX_ALIKE:
                event_files.note_use(self._workplace.address, "wrote many", alike, None)
            if self._alike[alike] >= _MAX_ALIKE or len(self._times) >= _MAX_NOTED:
                return False
        self._times[key, how] += 1
        return self._times[key, how] <= (2 if how == "replace" else 1)

    def _keep_original(self, place: Location, was_read: bool) -> None:
        """Copy a file before any trial first changes it. A host still has what its copy was made from."""
        workplace = self._workplace
        kept = original_of(workplace.folder, place.key)
        if (
            workplace.home
            or os.path.isabs(place.key)
            or workplace.is_shared(place.key)
            or os.path.exists(kept)
        ):
            return
        import shutil

        draft = f"{kept}.{os.urandom(6).hex()}"
        with contextlib.suppress(OSError):
            about = os.stat(place.path)
            is_affordable = about.st_size <= _MAX_KEPT_BYTES and self._kept < _MAX_KEPT
            if stat.S_ISREG(about.st_mode) and about.st_size and (was_read or is_affordable):
                self._kept += 1
                os.makedirs(os.path.dirname(kept), exist_ok=True)
                shutil.copy2(place.path, draft)
                os.link(draft, kept)  # The first copy stands.
        with contextlib.suppress(OSError):
            os.unlink(draft)

    def _note(self, how: str, place: Location, was_there: bool) -> None:
        is_late = REPORTED_VARIABLE in os.environ
        if not is_late:
            _wait_until_output_is_read()
        detail = {"there": was_there, "late": is_late, "own": place.is_in_own, "stamp": None}
        if how == "update" and was_there:
            about = os.stat(place.path)
            detail["stamp"] = [about.st_size, about.st_mtime_ns]  # type: ignore[assignment]
        event_files.note_use(self._workplace.address, how, place.key, detail)


def _wait_until_output_is_read() -> None:
    """The runner then knows whether the trial printed its first metric before this write, or after it."""
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(os.fstat(1).st_mode):
            for _ in range(100):
                if not struct.unpack("i", fcntl.ioctl(1, termios.FIONREAD, b"\0\0\0\0"))[0]:
                    return
                time.sleep(0.001)
