"""Work that must not hold up the driver's loop."""

import concurrent.futures
import functools
import importlib.metadata
import platform
import subprocess
from collections.abc import Callable
from typing import Any

from jupysweep.driver.executors.base import Post
from jupysweep.spec.values import Json

_PACKAGES = ("jupysweep", "optuna", "distributed", "numpy", "scikit-learn", "torch", "lightning", "jax")


class BackgroundThread:
    """Runs functions in order on a thread of its own; each one's sequel then runs on the driver's."""

    def __init__(self, post: Post, name: str) -> None:
        self._post = post
        self._thread = concurrent.futures.ThreadPoolExecutor(1, f"jupysweep-{name}")
        self.inline = False  # For work that takes less time than a hand-over would.
        self.pending = 0

    def run(
        self, work: Callable[[], Any], then: Callable[[Callable[[], Any]], object] = lambda get: get()
    ) -> None:
        """`then` is given a function that returns the result, or raises what the work raised."""
        if self.inline:
            then(work)
            return

        def sequel(future: concurrent.futures.Future[Any]) -> None:
            self.pending -= 1
            then(future.result)

        self.pending += 1
        future = self._thread.submit(work)
        future.add_done_callback(
            lambda _: self._post({"op": "call", "call": functools.partial(sequel, future)})
        )

    def close(self, wait: bool) -> None:
        self._thread.shutdown(wait, cancel_futures=not wait)


def package_versions() -> Json:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def git_state(directory: str) -> Json | None:
    """The commit of the repository around a directory, and whether its tracked files have changed."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, cwd=directory, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = done.stdout.decode(errors="replace").splitlines()
    return {"commit": lines[0].split()[-1], "dirty": any(not line.startswith("#") for line in lines)}
