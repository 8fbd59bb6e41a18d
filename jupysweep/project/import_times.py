"""How each of the user's modules stood on disk when it was imported. That tells an edit from a changed setting."""

import os
import sys

stamps: dict[str, tuple[int, int]] = {}  # A file's time and size, by its absolute path.


class _Observer:
    """A finder that is asked first about each import. It notes the file's stamp, and finds nothing."""

    @staticmethod
    def find_spec(name: str, path: list[str] | None = None, target: object = None) -> None:
        libraries = (sys.prefix + "/lib", sys.base_prefix + "/lib")
        for folder in sys.path if path is None else path:
            if not isinstance(folder, str) or folder.startswith(libraries):
                continue
            try:
                file = os.path.abspath(os.path.join(folder, name.rpartition(".")[2] + ".py"))
                about = os.stat(file)
            except OSError:
                continue
            stamps[file] = about.st_mtime_ns, about.st_size


def observe() -> None:
    sys.meta_path.insert(0, _Observer)  # type: ignore[arg-type]
