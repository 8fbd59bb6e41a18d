"""Work that must not hold up the driver's loop."""

import concurrent.futures
from collections.abc import Callable

from jupysweep.driver.executors.base import failure
from jupysweep.driver.machine.events import Event, Post


class BackgroundThread:
    """Does work in order, and posts the event that each piece returns. Once closed, it works on the caller's thread."""

    def __init__(self, post: Post, name: str) -> None:
        self._post = post
        self._thread: concurrent.futures.Executor | None = concurrent.futures.ThreadPoolExecutor(
            1, f"jupysweep-{name}"
        )

    def run(self, work: Callable[[], Event | None]) -> Event | None:
        if self._thread is None:
            return work()
        self._thread.submit(self._do, work)
        return None

    def close(self, wait: bool) -> None:
        if self._thread:
            self._thread.shutdown(wait, cancel_futures=not wait)
        self._thread = None

    def _do(self, work: Callable[[], Event | None]) -> None:
        try:
            event = work()
        except Exception as error:
            event = failure(error)
        if event:
            self._post(event)
