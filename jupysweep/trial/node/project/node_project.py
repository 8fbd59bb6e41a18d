"""What the attempts on one node share of a project: its manifest, its scans and its hashes."""

import functools
import os
import threading

from jupysweep.trial.node.project.inputs import Hasher
from jupysweep.trial.node.project.scan import Growth, Scanner, stamp_of
from jupysweep.trial.startup.frozen import Manifest


class NodeProject:
    """A version of a project, as this node sees it.

    Attributes:
        configs: The keys of the frozen files in the project that are not Python.
    """

    def __init__(self, root: str, snapshot: str | None, sweep: str) -> None:
        self.manifest = Manifest(root, snapshot)
        self.scanner = Scanner(root, self.manifest.folders, sweep)
        self.growth = Growth(root)
        self.hasher = Hasher(self.manifest)
        keys = map(self.manifest.key, self.manifest.files())
        self.configs = [key for key in keys if not key.endswith(".py") and not os.path.isabs(key)]
        # The second argument is the file's stamp, so that a file is compared again only after it has changed.
        self._differs = functools.lru_cache(1024)(lambda path, _: self.manifest.is_edited(path))

    def is_edited(self, key: str) -> bool:
        """Whether a file is frozen, and the live one differs from it or is gone."""
        path = self.manifest.path(key)
        stamp = stamp_of(path)
        return self.manifest.is_frozen(path) and self._differs(path, stamp and stamp[:4])


_recent = functools.lru_cache(4)(NodeProject)
_lock = threading.Lock()


def node_project(root: str, snapshot: str | None, sweep: str) -> NodeProject:
    """The one `NodeProject` that all of this process's slots use for a version."""
    with _lock:
        return _recent(root, snapshot, sweep)
