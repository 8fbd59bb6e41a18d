"""What a driver asks of its executor, and what it says of the GPUs that it waits for."""

from collections import Counter
from collections.abc import Iterable

from jupysweep.driver.machine.attempts import RunningAttempt
from jupysweep.driver.machine.instructions import Outbox, SetDemand
from jupysweep.driver.machine.slots import Slots
from jupysweep.places.events import Demand

FORGET_S = 5.0  # A slot that waits says so again within this time.


class Demands:
    """The demand that the executor was last told, and the hosts whose GPUs are awaited.

    Attributes:
        last: What the executor was last told.
        waits: What keeps each host's slots, and when that was last said.
    """

    def __init__(self, out: Outbox, slots: Slots) -> None:
        self._out, self._slots = out, slots
        self.last = Demand()
        self.waits: dict[str, tuple[str, float]] = {}

    def want(self, wanted: Demand, attempts: Iterable[RunningAttempt]) -> None:
        """Tell the executor of the trials that are `wanted`, and of those that run."""
        slots = self._slots
        running = dict(Counter(each.gang[0].size for each in dict.fromkeys(attempts)))
        aside = tuple((slot.job, slot.host) for slot in slots.aside.values())
        demand = Demand(
            wanted.waiting, running, wanted.probes, wanted.is_mixed, dict(slots.busy), slots.closed, aside
        )
        if demand != self.last:
            self.last = demand
            self._out.add(SetDemand(demand))

    def say_waits(self, startable: int, now: float) -> None:
        for host, (words, since) in list(self.waits.items()):
            text = f"Waiting for a GPU on {host}: {words}."
            if not startable or now > since + FORGET_S:
                del self.waits[host]
                text = ""  # This withdraws the problem.
            self._out.note({"op": "problem", "key": f"gpus of {host}", "text": text, "time": 0})
