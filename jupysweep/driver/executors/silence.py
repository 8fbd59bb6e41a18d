"""Tell a worker that has gone silent from an outage of the driver's own network."""

from collections.abc import Collection

from jupysweep.record.presence import LAPSE_S

PING_S = 2.0


class Silence:
    """All times are by the driver's monotonic clock.

    Args:
        limit_s: How long one worker may be silent while others answer.
    """

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._outage_began: float | None = None
        self._recovered_by = 0.0

    def cutoff(self, pinged_at: float, heard_at: Collection[float]) -> float:
        """A worker that was last heard before this time is lost. Call it before each ping.

        Args:
            pinged_at: The time of the last ping. A silence up to then cannot be a stall of this process.
            heard_at: When each worker was last heard.
        """
        latest = max(heard_at, default=pinged_at)
        if pinged_at - latest > 2 * PING_S:
            self._outage_began = latest
            return pinged_at - max(self._limit_s, LAPSE_S)
        if self._outage_began is not None:
            # TCP doubles its pauses, so each direction of each connection may take as long again to recover.
            self._recovered_by = 2 * pinged_at - self._outage_began
            self._outage_began = None
        if pinged_at < self._recovered_by + self._limit_s:
            return -float("inf")
        return pinged_at - self._limit_s
