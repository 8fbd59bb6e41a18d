"""What the driver needs of whatever runs its trials."""

from collections.abc import Callable
from typing import Protocol

from jupysweep.clusters.pool import Demand
from jupysweep.spec.values import Json

Post = Callable[[Json], None]


class Executor(Protocol):
    """An executor offers slots. It tells the driver what happens by posting events, from any thread:

    - ready: a `slot` on a `node` of a `job` holds `devices`, and waits for an order or its dismissal.
    - said: a slot's `messages`; the last of all is "done", with the attempt's outcome.
    - withdrawn: a slot is lost. gone follows, with the `cause` and `words`, once they are known.
    - job, problem: facts for the log. fatal: the sweep cannot go on, with the `error`.
    - deadline: a `job` ends `at` a monotonic time. retire, reopen: start no more trials on a job, or again.
    """

    def start(self, post: Post) -> None: ...

    def want(self, demand: Demand) -> None: ...

    def send(self, slot: str, message: Json) -> None: ...

    def close(self) -> None:
        """Return once every trial process is gone and every job is given back."""
