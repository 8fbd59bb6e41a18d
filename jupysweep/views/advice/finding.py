"""What each kind of advice returns."""

from typing import NamedTuple

from jupysweep.spec.values import Json

LATEST = 1000  # Trials that advice goes by.


class Finding(NamedTuple):
    """A fault in a sweep, with its fix if there is one.

    Attributes:
        changes: Arguments of `Sweep.update`. A `fix` with none confirms the best candidates.
    """

    kind: str
    text: str
    fix: str | None = None
    changes: Json | None = None
