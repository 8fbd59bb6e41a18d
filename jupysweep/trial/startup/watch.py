"""Watch what a trial's process does with files, through Python's audit events. No file function is replaced."""

from __future__ import annotations

import _thread
import contextlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from . import event_files, links
from .patching import caller_outside, when_imported
from .reads import Reads
from .workplace import Workplace
from .writes import Writes

_WRITING = os.O_WRONLY | os.O_RDWR
_MAX_WORDS = 200  # Of one command line.


class Watch:
    def __init__(self, workplace: Workplace) -> None:
        self.workplace, self.reads, self.writes = workplace, Reads(workplace), Writes(workplace)
        self._busy: set[int] = set()  # Threads that are making a note, which itself opens files.
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "os.rename": self._rename,
            "os.remove": lambda path, folder: self._change(_at(folder, path), "remove"),
            "os.truncate": lambda path, _: self._change(path, "update"),
            "os.link": lambda _, path, __, folder: self._change(_at(folder, path), "remove"),
            "os.symlink": lambda _, path, folder: self._change(_at(folder, path), "remove"),
            "os.mkdir": lambda path, _, folder: self.writes.folder(_at(folder, path)),
            "shutil.rmtree": lambda path, *_: self.writes.tree(os.fsdecode(path)),
            "sqlite3.connect": self._connect,
            "tempfile.mkstemp": self._temporary,
            "tempfile.mkdtemp": self._temporary,
            "os.chdir": lambda _: self.reads.forget(),
            "os.listdir": self._list,
            "os.scandir": self._list,
            "glob.glob/2": self._glob,
            "glob.glob": self._old_glob,
            "pathlib.Path.glob": self._path_glob,
            "pathlib.Path.rglob": lambda top, pattern: self._path_glob(top, f"**/{pattern}"),
            "pathlib.Path.walk": lambda top, _, follows: self._walk(top, follows),
            "os.walk": lambda top, _, __, follows: self._walk(top, follows),
            "os.fwalk": lambda top, _, __, follows, ___: self._walk(top, follows),
            "subprocess.Popen": lambda _, words, cwd, __: self._run(words, cwd),
            "os.system": lambda line: self._run([line], None),
        }

    def install(self) -> None:
        handlers, handle, ignored = self._handlers, self._handle, self.workplace.ignored
        seen, covered, configs = self.reads.seen, self.reads.covered, self.reads.configs

        def hook(event: str, args: Any) -> None:
            """Python calls this for every event, so the common cases return at once."""
            if event not in handlers:
                return
            if event == "open" and not args[2] & _WRITING and type(path := args[0]) is str:
                if path in seen or path.startswith(ignored):
                    return
                if covered and path.endswith(covered.get(path.rpartition("/")[0], "\0")):
                    return
                if path in configs and _stamp(path) == configs[path]:
                    return
            handle(event, args)

        sys.addaudithook(hook)
        when_imported("copy", _spare_deepcopy)

    def begin_trial(self) -> None:
        """Start afresh in a process that was forked from a template, and is now a trial."""
        self.workplace.enter()
        self.reads.forget()
        self.writes.forget()

    def saw(self, path: Any, flags: int) -> None:
        """A library is about to open a file in C, where there are no audit events."""
        self._handle("open", (path, None, flags))

    @contextlib.contextmanager
    def unwatched(self) -> Any:
        thread = _thread.get_ident()
        is_outermost = thread not in self._busy
        self._busy.add(thread)
        try:
            yield
        finally:
            if is_outermost:
                self._busy.discard(thread)

    def _handle(self, event: str, args: Any) -> None:
        thread = _thread.get_ident()
        if thread in self._busy:
            return
        self._busy.add(thread)
        try:
            self._handlers[event](*args)
        except (OSError, ValueError, TypeError) as error:
            # A path that cannot be looked at is the trial's own call's to complain of.
            if isinstance(error, PermissionError) and "jupysweep" in (error.strerror or ""):
                raise
        finally:
            self._busy.discard(thread)

    def _open(self, path: Any, mode: str | None, flags: int) -> None:
        if flags & _WRITING and mode is not None:  # With no mode, it is `os.open`, which buffers nothing.
            self.writes.has_written = True
        if isinstance(path, int) or flags & os.O_DIRECTORY:
            return
        path = os.fsdecode(path)
        is_new = flags & (os.O_TRUNC | os.O_EXCL)
        if not flags & os.O_WRONLY and not is_new:
            self.reads.file(path)
        if not flags & _WRITING:
            return
        if is_new:
            self._change(path, "replace")
        elif flags & os.O_APPEND:
            self._change(path, "append")
        else:
            self._change(path, "update")

    def _change(self, path: Any, how: str) -> None:
        path = os.fsdecode(path)
        self.writes.file(path, how, was_read=path in self.reads.seen or path in self.reads.configs)

    def _rename(self, source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        source, target = _at(source_folder, source), _at(target_folder, target)
        if links.is_ours(source) and os.path.isfile(source):  # The file must outlast the links.
            links.detach(source, keep_contents=True)
        self._change(source, "remove")
        self._change(target, "remove" if links.is_ours(target) else "replace")

    def _connect(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name and ":memory:" not in name:
            path = name[len("file:") :].partition("?")[0] if name.startswith("file:") else name
            self.reads.file(path)
            self._change(path, "database")

    def _temporary(self, path: Any) -> None:
        self.writes.temporary = (*self.writes.temporary[-50:], os.path.abspath(os.fsdecode(path)))

    def _list(self, path: Any) -> None:
        if not isinstance(path, int):
            self.reads.folder(os.fsdecode(path or "."), caller_outside(__name__))

    def _glob(self, pattern: Any, is_recursive: bool, top: Any, folder: int | None) -> None:
        pattern = os.path.join(os.fsdecode(top or ""), os.fsdecode(pattern))
        self.reads.pattern(_at(folder, pattern if is_recursive else pattern.replace("**", "*")))

    def _old_glob(self, pattern: Any, is_recursive: bool) -> None:
        """Note a glob on a Python that has no "glob.glob/2" event."""
        if sys.version_info < (3, 10):
            self.reads.pattern(pattern)

    def _path_glob(self, top: Any, pattern: Any) -> None:
        whole = os.path.join(top, pattern)
        self.reads.pattern(whole)
        if "**" in whole:
            self._walk(os.path.dirname(re.split(r"[*?[]", whole)[0]) or ".", follows=False)

    def _walk(self, top: Any, follows: bool) -> None:
        """A walk does not enter links, so large folders that are linked whole become real ones first."""
        workplace = self.workplace
        place = workplace.locate(os.fsdecode(top))
        if follows or not place or not (place.is_in_own or (workplace.home and not os.path.isabs(place.key))):
            return
        for path in links.folder_links(place.path):
            holds_sweep = f"{workplace.folder}/".startswith(f"{os.path.realpath(path)}/")
            if not holds_sweep and not os.path.exists(f"{path}/pyvenv.cfg") and not links.expand(path):
                event_files.note_use(workplace.address, "walked", os.path.basename(path), None)

    def _run(self, words: Any, cwd: Any) -> None:
        """A program that is not Python is taken to read the files that its command line names."""
        line = " ".join(map(os.fsdecode, [words] if isinstance(words, (str, bytes, os.PathLike)) else words))
        for word in re.split(r"""[\s=;&|<>'"]+""", line)[:_MAX_WORDS]:
            path = os.path.join(os.fsdecode(cwd or ""), word)
            if not word.endswith(".py") and os.path.isfile(path):
                self.reads.named(path)


def _at(folder: int | None, path: Any) -> str:
    """A path that is relative to an open folder, as `dir_fd` makes it."""
    name = os.fsdecode(path)
    if folder is None or folder < 0:
        return name
    return os.path.join(os.readlink(f"/proc/self/fd/{folder}"), name)


def _stamp(path: str) -> tuple[int, int]:
    try:
        about = os.stat(path)
    except OSError:
        return -1, -1
    return about.st_size, about.st_mtime_ns


def _spare_deepcopy(copy: Any) -> None:
    """Give `copy` an `id` that raises no audit event. With any hook installed, those double the time of `deepcopy`.

    It is CPython's own function from an address to a number, as a method of `object`.
    """
    with contextlib.suppress(ImportError):
        import ctypes

        function = ctypes.cast(ctypes.pythonapi.PyLong_FromVoidPtr, ctypes.c_void_p)
        fields = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p
        layout = type("PyMethodDef", (ctypes.Structure,), {"_fields_": list(zip("abcd", fields))})
        definition = layout(b"id", function, 4, None)  # 4 is METH_NOARGS.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # The method points to it for ever.
        new_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)
        copy.id = new_method(("PyDescr_NewMethod", ctypes.pythonapi))(object, ctypes.addressof(definition))
