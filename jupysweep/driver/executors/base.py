"""What the driver needs of whatever runs its trials."""

import traceback
from typing import Protocol

from jupysweep.driver.machine.decisions import disk_full
from jupysweep.driver.machine.events import Failed, Post
from jupysweep.errors import SweepError, is_full_disk
from jupysweep.places.events import Demand
from jupysweep.trial.protocol import ToRunner


class Executor(Protocol):
    """An executor offers slots. From any thread, it posts each `SlotEvent` and `ClusterEvent`, or that it `Failed`."""

    def start(self, post: Post) -> None: ...

    def want(self, demand: Demand) -> None: ...

    def send(self, slot: str, message: ToRunner) -> None: ...

    def close(self) -> None:
        """Return once every trial process is gone and every job is given back."""


def failure(error: Exception) -> Failed:
    if is_full_disk(error):
        return Failed(disk_full(error))
    if isinstance(error, SweepError):
        return Failed(str(error))
    return Failed(f"The driver failed.\n{''.join(traceback.format_exception(error))}")
