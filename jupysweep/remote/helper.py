"""The far end of a `Connection`. It answers requests on its standard input and output, and opens no port.

A request and its reply are each a line of JSON. An empty line only shows that the helper lives. An SSH host runs this
module itself, for its files. A login node runs `operations.login_node`, which adds requests about sweeps.
"""

import contextlib
import json
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from jupysweep.errors import BadInput, SweepError, explain
from jupysweep.remote import sync
from jupysweep.spec.values import Json
from jupysweep.trial import trees
from jupysweep.trial.protocol import FileInfo
from jupysweep.trial.startup.writes import COPY_MANIFEST
from jupysweep.version import SIGNATURE

GREETING = b"jupysweep-helper "  # What comes before it is the shell's.
BEAT_S = 3.0
IDLE_S = 600.0  # Then the helper ends. A connection that was cut may never say so.


class FileService:
    """Answers the requests of `sync` about one folder."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def list(self, name: str) -> Json:
        return {"files": trees.tree(str(self._root), name)}

    def fetch(self, batch: Any) -> Json:
        return {"contents": sync.read_batch(self._root, batch, may_grow=True)}

    def lacks(self, files: dict[str, FileInfo]) -> Json:
        there = {}
        for name in files:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                there[name] = trees.info_of(self._root / name)
        return {"names": [*sync.lacking(files, there)]}

    def put(self, batch: Any, contents: Any, writer: str) -> Json:
        for name, *_ in batch:
            if parent := self._in_place_of_a_folder(name):
                parent.unlink()
        return {"changed": sync.write_batch(self._root, batch, contents, writer)}

    def prepare(self, files: dict[str, FileInfo]) -> Json:
        """Make room for these files in a folder that the user works in too. Only what was once sent is removed."""
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        manifest, before = self._root / COPY_MANIFEST, {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            before = json.loads(manifest.read_bytes())
        for name in before.keys() - files.keys():
            with contextlib.suppress(
                OSError, SweepError
            ):  # Also ends at a folder that still holds something.
                sync.inside(self._root, name).unlink(missing_ok=True)
                for folder in PurePosixPath(name).parents[:-1]:
                    (self._root / folder).rmdir()
        for name in files:
            path = self._root / name
            obstacle = path if path.is_dir() and not path.is_symlink() else self._in_place_of_a_folder(name)
            if obstacle:
                raise SweepError(
                    f"{obstacle} was made there, and is in the way of the project's {name}. Remove it there, or have "
                    "git ignore that path."
                )
        manifest.write_text(json.dumps(files))
        return {"path": str(self._root.resolve())}

    def left(self) -> Json:
        """What trials have left in a sweep's folder on a host: by each name at home, its name here and its info."""
        from jupysweep.trial.node.remote_node import left_in

        found = left_in(str(self._root)).items()
        return {
            "files": {name: [os.path.relpath(path, self._root), trees.info_of(path)] for name, path in found}
        }

    def _in_place_of_a_folder(self, name: str) -> Path | None:
        """The file or the link that stands where this name needs a folder."""
        parents = (self._root / each for each in reversed(PurePosixPath(name).parents[:-1]))
        return next((each for each in parents if each.is_symlink() or each.is_file()), None)


def serve(answer: Callable[..., Json]) -> None:
    """Reply to requests until the other end hangs up. `answer` takes a request's fields as keywords."""
    replies, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)

    def say(line: bytes) -> None:
        with lock:
            replies.write(line + b"\n")
            replies.flush()

    def beat() -> None:
        while True:
            time.sleep(BEAT_S)
            say(b"")

    say(b"\n" + GREETING + SIGNATURE.encode())
    threading.Thread(target=beat, daemon=True).start()
    while select.select([sys.stdin], [], [], IDLE_S)[0]:
        line = sys.stdin.buffer.readline()
        if not line.endswith(b"\n"):
            break
        say(json.dumps(_reply(answer, json.loads(line))).encode())
    os._exit(0)


def _reply(answer: Callable[..., Json], request: Json) -> Json:
    try:
        return answer(**request)
    except OSError as error:
        return {"error": f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."}
    except Exception as error:
        return {"error": explain(error), "is_input": isinstance(error, BadInput)}


def _answer(op: str, root: str, **request: Any) -> Json:
    return dict(getattr(FileService(Path.home() / root), op)(**request))


if __name__ == "__main__":
    serve(_answer)
