"""Import the frozen project's modules, and run its script, under their live paths."""

from __future__ import annotations

import contextlib
import importlib.util
import marshal
import os
import sys
import zlib
from importlib import machinery
from typing import Any

from . import event_files
from .patching import when_imported
from .watch import Watch

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)


def install(watch: Watch) -> None:
    manifest = watch.workplace.manifest

    def find_folder(path: str) -> Any:
        if path.startswith(watch.workplace.ignored) or os.path.realpath(path) not in manifest.folders:
            raise ImportError
        return _FrozenFinder(watch, path)

    sys.path_hooks.insert(0, find_folder)
    for path in [each for each in sys.path_importer_cache if not each.startswith(watch.workplace.ignored)]:
        del sys.path_importer_cache[path]
    if manifest.modules:
        sys.meta_path.insert(sys.meta_path.index(machinery.PathFinder), _AheadOfInstalled(watch))


class _AheadOfInstalled:
    """Finds the top modules that were frozen from an editable install, which may be absent or elsewhere here."""

    def __init__(self, watch: Watch) -> None:
        self._workplace = watch.workplace

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        folder = self._workplace.manifest.modules.get(name)
        if folder is None:
            return None
        return machinery.PathFinder.find_spec(name, [*sys.path[:1], self._workplace.in_own(folder)])


class _FrozenFinder(machinery.FileFinder):
    """Finds a folder's frozen modules first, and then those that it has gained since, such as generated ones."""

    def __init__(self, watch: Watch, path: str) -> None:
        super().__init__(path, *_LOADERS)
        self._watch = watch

    def find_spec(self, fullname: str, target: Any = None) -> Any:
        live = super().find_spec(fullname, target)
        if live and isinstance(live.loader, machinery.ExtensionFileLoader):
            return live
        manifest, stem = self._watch.workplace.manifest, os.path.join(self.path, fullname.rpartition(".")[2])
        for path, folders in ((f"{stem}/__init__.py", [stem]), (f"{stem}.py", None)):
            if manifest.is_frozen(_real(path)):
                loader = _FrozenLoader(fullname, path, self._watch)
                return importlib.util.spec_from_file_location(
                    fullname, path, loader=loader, submodule_search_locations=folders
                )
        if live is None and os.path.realpath(stem) in manifest.folders:
            live = machinery.ModuleSpec(fullname, None, is_package=True)
            live.submodule_search_locations = [stem]
        return live


class _FrozenLoader(machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, watch: Watch) -> None:
        super().__init__(name, path)
        self._watch, self._real = watch, _real(path)

    def __reduce__(self) -> Any:
        return machinery.SourceFileLoader, (self.name, self.path)

    def get_data(self, path: str) -> bytes:
        if path == self.path:
            return self._watch.workplace.manifest.read(self._real)
        return super().get_data(path)

    def get_code(self, fullname: str | None = None) -> Any:
        with self._watch.unwatched():
            self.note_loaded()
            return self._compiled()

    def note_loaded(self) -> None:
        """The note says when the live file last changed: a trial may have generated it anew, and want that."""
        workplace, changed = self._watch.workplace, 0
        with contextlib.suppress(OSError):
            changed = os.stat(self._real).st_ctime_ns
        self._watch.reads.loaded.add(self._real)
        event_files.note_use(workplace.address, "imported", workplace.manifest.key(self._real), changed)
        when_imported("linecache", self._quote)

    def _quote(self, linecache: Any) -> None:
        """Tracebacks and warnings quote the lines that ran. An entry with no time is never read again."""
        with contextlib.suppress(SyntaxError, UnicodeError):
            lines = importlib.util.decode_source(self.get_data(self.path)).split("\n")
            linecache.cache[self.path] = 0, None, [f"{line}\n" for line in lines], self.path

    def _compiled(self) -> Any:
        """The module's code, cached beside the runner's socket. In __pycache__, the user's next run would take it."""
        workplace = self._watch.workplace
        mark = f"{workplace.manifest.entry(self._real)[0]}.{zlib.crc32(os.fsencode(self.path)):x}"
        cache = f"{workplace.address}.{mark}.{sys.implementation.cache_tag}.{sys.flags.optimize}"
        with contextlib.suppress(OSError, EOFError, ValueError), open(cache, "rb") as file:
            return marshal.loads(file.read())
        code = self.source_to_code(self.get_data(self.path), self.path)
        with contextlib.suppress(OSError), open(cache, "wb") as target:
            target.write(marshal.dumps(code))
        return code


def _real(path: str) -> str:
    return f"{os.path.realpath(os.path.dirname(path))}/{os.path.basename(path)}"


def serve_script(watch: Watch) -> None:
    """Run the frozen script in place of one that has been edited. Python runs an unchanged one itself."""
    given = sys.argv[0] if getattr(sys, "argv", None) else ""
    loader = _FrozenLoader("__main__", os.path.join(os.getcwd(), given), watch)
    manifest = watch.workplace.manifest
    with watch.unwatched():
        if not manifest.is_frozen(_real(loader.path)):
            return
        if manifest.is_edited(_real(loader.path)):
            sys.path_hooks.insert(0, _EditedScript(loader))
        else:
            loader.note_loaded()


class _EditedScript:
    """Python opens its script in C, unless a path hook takes that for a package. It then imports `__main__` there."""

    def __init__(self, loader: _FrozenLoader) -> None:
        self._loader = loader

    def __call__(self, path: str) -> _EditedScript:
        if os.path.join(os.getcwd(), path) != self._loader.path:
            raise ImportError
        return self

    def find_spec(self, name: str, target: Any = None) -> Any:
        return machinery.ModuleSpec(name, self) if name == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, name: str) -> Any:
        return compile("__loader__.run(globals())", "<jupysweep>", "exec")

    def run(self, names: dict[str, Any]) -> None:
        script = self._loader.path
        sys.path_hooks.remove(self)
        sys.path_importer_cache.pop(sys.path.pop(0), None)
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        names.update(__file__=script, __spec__=None, __package__=None, __loader__=self._loader)
        if sys.excepthook is sys.__excepthook__:  # Python's own would quote the live file.
            import traceback

            sys.excepthook = traceback.print_exception
        exec(self._loader.get_code(), names)
