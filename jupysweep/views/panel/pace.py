"""Keep the panel from taking the kernel's time."""

import contextlib
import math
import time
from collections.abc import Iterator


class Pace:
    """Lets a job take no more than a share of one core, beyond a first second or so."""

    def __init__(self, share: float) -> None:
        self._share, self._free_at = share, -math.inf

    def is_due(self) -> bool:
        return time.monotonic() >= self._free_at

    @contextlib.contextmanager
    def charge(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        now = time.monotonic()
        self._free_at = max(self._free_at, now - 1) + min((time.thread_time() - began) / self._share, 60)
