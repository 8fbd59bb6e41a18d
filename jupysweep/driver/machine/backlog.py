"""Where trials differ in size: which of those that wait may start, and when to draw another.

A trial's size is known only once it is drawn. Every trial that is drawn runs, so the search does not drift towards a
size that happens to be free. One number, the `window`, bounds both how many trials wait, and how many may start ahead
of the one that has waited longest.
"""

from collections import Counter
from dataclasses import dataclass

from jupysweep.driver.machine.sizes import TrialSizes, is_settled
from jupysweep.driver.machine.slots import Slots
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.resources import Size

MIN_WINDOW = 4
TAKE_OVER_S = 1.0  # For which a trial of another size may take the room that it was drawn for.
STUCK_S = 10.0  # With nothing running. Two gangs may each hold a part of what the other needs.


@dataclass(frozen=True)
class Reach:
    """How far ahead of its slots a place needs to know the trials, since it gets machines for them.

    Attributes:
        at_once: Trials are drawn until so many run or wait.
        ahead: Trials are drawn until so many wait.
    """

    at_once: int = 0
    ahead: int = 0


class Backlog:
    """The trials that have been drawn and wait.

    Attributes:
        refused: The sizes that the place cannot hold, each with the reason.
    """

    def __init__(self, sizes: TrialSizes, slots: Slots, reach: Reach) -> None:
        self._sizes, self._slots, self._reach = sizes, slots, reach
        self.refused: dict[Size, str] = {}
        self._most_running = 0
        self._oldest, self._overtaken, self._moved_at = -1, 0, 0.0
        self._latest, self._drawn_at = -1, 0.0

    @property
    def window(self) -> int:
        return max(MIN_WINDOW, self._reach.at_once, self._most_running)

    def holdable(self, waiting: list[TrialRecord]) -> dict[TrialRecord, Size]:
        sized = ((trial, self._sizes.of(trial)) for trial in waiting if is_settled(trial))
        return {trial: size for trial, size in sized if size and size not in self.refused}

    def is_full(self, waiting: list[TrialRecord]) -> bool:
        return sum(map(is_settled, waiting)) >= self.window

    def next_up(self, waiting: list[TrialRecord], room: float, now: float) -> dict[TrialRecord, Size]:
        """The trials that may start, the oldest first. Once that has waited long enough, only those of its size may."""
        sized = list(self.holdable(waiting).items())[: int(room)]
        if sized and sized[0][0].number != self._oldest:
            self._oldest, self._overtaken, self._moved_at = sized[0][0].number, 0, now
        if sized and self._is_due(now):
            return {trial: size for trial, size in sized if size == sized[0][1]}
        return dict(sized)

    def _is_due(self, now: float) -> bool:
        is_stuck = not (self._reach.at_once or self._slots.busy) and now > self._moved_at + STUCK_S
        return self._overtaken >= self.window or is_stuck

    def may_draw(self, waiting: list[TrialRecord], room: float, now: float) -> bool:
        sized = self.next_up(waiting, room, now)
        if self.is_full(waiting) or len(sized) >= room or (sized and self._is_due(now)):
            return False
        latest = next((size for trial, size in sized.items() if trial.number == self._latest), None)
        is_taking_over = (
            latest and list(sized.values()).count(latest) == 1 and now < self._drawn_at + TAKE_OVER_S
        )
        return self._reach != Reach() or not is_taking_over

    def needs_draw(self, waiting: list[TrialRecord], now: float) -> bool:
        """Whether the place must know of another trial, or a free slot has none of its size."""
        counts, running = Counter(self.holdable(waiting).values()), self._slots.busy.total()
        if counts.total() < max(self._reach.ahead, self._reach.at_once - running, not running):
            return True
        free = Counter(slot.size for slot in self._slots.free.values())
        return any(
            count // size.resources.nodes > counts[size] and self._slots.pick(size, now)
            for size, count in free.items()
            if size in self._sizes.first_sizes
        )

    def probes(self) -> tuple[Size, ...]:
        """The sizes whose free slots lead to a draw. On a user's cluster, those would hold up other work."""
        if self._reach.ahead:
            return ()
        return tuple(size for size in self._sizes.first_sizes if size not in self.refused)

    def drawn(self, number: int, now: float) -> None:
        self._latest, self._drawn_at = number, now

    def started(self, number: int, now: float) -> None:
        self._overtaken += number > self._oldest
        self._most_running, self._moved_at = max(self._most_running, self._slots.busy.total()), now
