"""Hash what an attempt has read and listed, for its version. The work is done beside the runner's loop."""

import concurrent.futures
import functools
import os
import threading
import time
from collections.abc import Callable

from jupysweep.project import digests
from jupysweep.project.select import CONFIGS
from jupysweep.project.source_hash import source_hash
from jupysweep.trial.node.project.scan import SHARE_OF_TIME, Stamp, stamp_of
from jupysweep.trial.startup.frozen import Manifest

_MAX_PARSED_BYTES = 1 << 20

Future = concurrent.futures.Future[str]


class Hasher:
    """A node's hashes of one project's files. An unchanged file is read once."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._threads = concurrent.futures.ThreadPoolExecutor(2, "jupysweep-hasher")
        self._lock = threading.Lock()
        # Each pattern's hash, with the time until which it is used again.
        self._patterns: dict[str, tuple[float, Future]] = {}
        self.of_frozen = functools.lru_cache(None)(self._of_frozen)
        self._of_file = functools.lru_cache(4096)(self._submit_file)

    def _of_frozen(self, key: str) -> str:
        return source_hash(key, self._manifest.read(self._manifest.path(key)))

    def of_file(self, key: str, as_read: Stamp) -> Future:
        return self._of_file(key, *as_read[:2], as_read.changed)

    def _submit_file(self, key: str, size: int, modified: int, changed: int) -> Future:
        return self._threads.submit(self._hash, key, size, modified)

    def _hash(self, key: str, size: int, modified: int) -> str:
        """A file's hash. One that has changed since the trial read it gets a hash that no other has."""
        path = self._manifest.path(key)
        is_config = key.endswith(CONFIGS) and (self._manifest.live or self._manifest.entry(path))
        is_code = (key.endswith(".py") or is_config) and size <= _MAX_PARSED_BYTES
        try:
            if is_code:
                with open(digests.open_unnoticed(path), "rb") as file:
                    found = source_hash(key, file.read())
            else:
                found = digests.of_data(path)
        except OSError:
            found = ""
        now = stamp_of(path)
        if now and (now[:2] == (size, modified) or now.size == size == 0):
            return found
        return f"{modified:x}" if is_code else f"{size}:{modified:x}"

    def of_pattern(self, root: str, key: str, is_left_out: Callable[[str], bool]) -> Future:
        with self._lock:
            until, future = self._patterns.get(key, (0.0, None))
            if future is None or (future.done() and time.monotonic() > until):
                before = future.result() if future else ""
                future = self._threads.submit(self._match, root, key, is_left_out, before)
                self._patterns[key] = 0.0, future
            return future

    def _match(self, root: str, key: str, is_left_out: Callable[[str], bool], before: str) -> str:
        began = time.monotonic()
        found = digests.of_pattern(root, key, is_left_out, before) if os.path.isdir(root) else ""
        with self._lock:
            self._patterns[key] = began + (time.monotonic() - began) / SHARE_OF_TIME, self._patterns[key][1]
        return found

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
