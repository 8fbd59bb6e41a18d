"""What a driver asks of its executor, and what it says of the GPUs that it waits for."""

from collections import Counter
from collections.abc import Iterable

from jupysweep.driver.machine.attempts import RunningAttempt
from jupysweep.driver.machine.instructions import Outbox, SetDemand
from jupysweep.driver.machine.slots import Slots
from jupysweep.places.events import Demand
from jupysweep.record.state.sweep import State

FORGET_S = 5.0  # A slot that waits says so again within this time.


class Demands:
    """The demand that the executor was last told, and the hosts whose GPUs are awaited.

    Attributes:
        sizing: Of the resources that the driver began with.
        waits: What keeps each host's slots, and when that was last said.
    """

    def __init__(self, state: State, out: Outbox, slots: Slots) -> None:
        self._state, self._out, self._slots = state, out, slots
        self._last, self.sizing = Demand(), state.run.sizing
        self.waits: dict[str, tuple[str, float]] = {}

    def want(self, startable: int, attempts: Iterable[RunningAttempt]) -> None:
        slots, sizing = self._slots, self._state.run.sizing
        old = {each for each in attempts if each.gang[0].sizing != sizing} if sizing != self.sizing else ()
        aside = tuple((slot.job, slot.host) for slot in slots.aside.values())
        outdated = dict(Counter(each.job for each in old))
        demand = Demand(
            slots.busy.total() + startable, dict(slots.busy), slots.closed, aside, sizing, outdated
        )
        if demand != self._last:
            self._last = demand
            self._out.add(SetDemand(demand))

    def say_waits(self, startable: int, now: float) -> None:
        for host, (words, since) in list(self.waits.items()):
            text = f"Waiting for a GPU on {host}: {words}."
            if not startable or now > since + FORGET_S:
                del self.waits[host]
                text = ""  # This withdraws the problem.
            self._out.note({"op": "problem", "key": f"gpus of {host}", "text": text, "time": 0})
