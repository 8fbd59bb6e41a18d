"""The cores, memory and slots of a node, which trials of several sizes share."""

import threading

from jupysweep.spec.resources import SLACK

Shares = tuple[float, ...]  # The fraction of each of those that one trial takes.
_Claim = tuple[object, Shares]  # With what stands for its size.


class Room:
    """What the slots of one driver hold on a node. Their GPUs are also locked against others: see `GpuLocks`.

    Attributes:
        gpus: The name and the share of each GPU that a slot holds.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken: list[_Claim] = []
        self._asked: set[object] = set()
        self.gpus: list[tuple[str, float]] = []

    @property
    def is_shared(self) -> bool:
        """Whether slots of more than one size have asked."""
        return len(self._asked) > 1

    def take(self, size: object, shares: Shares) -> bool:
        """Take a trial's shares if they are free. Among trials of one size, the number of slots is the only limit."""
        with self._lock:
            self._asked.add(size)
            if self.is_shared and any(other is not size for other, _ in self._taken):
                used = map(sum, zip(*(each for _, each in self._taken), strict=True))
                if any(own and own + others > 1 + SLACK for own, others in zip(shares, used, strict=True)):
                    return False
            self._taken.append((size, shares))
            return True

    def give_back(self, size: object, shares: Shares) -> None:
        with self._lock:
            self._taken.remove((size, shares))
