"""How each of the user's modules stood on disk when it was imported. That tells an edit from a changed setting."""

import os
import sys

stamps: dict[str, tuple[int, int]] = {}  # A file's time and size, by its absolute path.


class _Observer:
    """It is asked first about each import, and finds nothing."""

    @staticmethod
    def find_spec(name: str, path: list[str] | None = None, target: object = None) -> None:
        for folder in sys.path if path is None else path:
            if isinstance(folder, str) and not folder.startswith(
                (sys.prefix + "/lib", sys.base_prefix + "/lib")
            ):
                try:
                    about = os.stat(
                        file := os.path.abspath(os.path.join(folder, name.rpartition(".")[2] + ".py"))
                    )
                except OSError:
                    continue
                stamps[file] = about.st_mtime_ns, about.st_size


def observe() -> None:
    sys.meta_path.insert(0, _Observer)  # type: ignore[arg-type]
