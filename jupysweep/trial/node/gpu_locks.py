"""Take GPUs for a trial, so that no other sweep or agent of this user on this host has them.

A share of a GPU is a range of bytes in one file. The kernel drops its lock when the holder ends, however that is.
"""

import contextlib
import fcntl
import hashlib
import math
import os
import struct
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from jupysweep.errors import SweepError
from jupysweep.spec.resources import SLACK
from jupysweep.trial.node import devices

_WHOLE = 1 << 30
_LEEWAY = 0.1  # The part of a GPU that others may hold, beyond what a trial leaves.


@dataclass
class Taken:
    ids: list[str]
    descriptor: int | None = None


def _open() -> int:
    path = f"/tmp/jupysweep-gpus-{os.getuid()}.lock"  # TMPDIR differs between one user's sessions.
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        if os.fstat(descriptor).st_uid == os.getuid():
            os.utime(descriptor)  # So that it is not cleaned away.
            return descriptor
        os.close(descriptor)
    raise SweepError(
        f"GPUs are locked through {path}, which must be a file of yours. Ask its owner to remove it."
    )


def _lock(descriptor: int, start: int, length: int, kind: int = fcntl.F_WRLCK) -> bool:
    try:
        fcntl.fcntl(
            descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        )
    except BlockingIOError:
        return False
    return True


class GpuLocks:
    """The locks on a host's GPUs, named by `ids`, of which each trial takes `gpus`.

    Args:
        held: What the same driver's trials hold here, whatever their size. See `Room.gpus`.

    Attributes:
        why_not: What stood in the way of the last `take`, unless that was only the driver's own trials.
    """

    def __init__(
        self, ids: Sequence[str] = (), gpus: float = 0, held: list[tuple[str, float]] | None = None
    ) -> None:
        self._ids, self._share, self._count = list(ids), min(gpus, 1), math.ceil(gpus)
        self._mutex = threading.Lock()
        self._held = [] if held is None else held
        self.why_not = ""
        self._filled: dict[str, str] = {}
        self._asked_at = -math.inf
        known = devices.cards() if gpus else []
        self._is_watched = bool(known) and "SLURM_JOB_ID" not in os.environ
        self._starts = {name: self._start(name, known) for name in self._ids}

    @staticmethod
    def _start(name: str, known: list[devices.Card]) -> int:
        """The offset of a GPU's range of bytes in the lock file.

        Each Slurm job, and each container that shares this /tmp, may number its GPUs from 0.
        """
        uuid = next((card.uuid for card in known if card.is_named(name)), "")
        scope = [os.environ.get(each) for each in ("SLURM_JOB_ID", "SLURMD_NODENAME")]
        key = (scope, os.readlink("/proc/self/ns/net"), uuid or name)
        return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4]) * _WHOLE

    def take(self) -> Taken | None:
        """Whole free GPUs, or a share of the least loaded one. None if there is no room now."""
        if not self._count:
            return Taken([])
        seats = int((1 + SLACK) / self._share)
        with self._mutex:
            descriptor, found, reasons = _open(), [], {}
            for seat, name in ((seat, name) for seat in range(seats) for name in self._ids):
                where = self._starts[name] + seat * (_WHOLE // seats), _WHOLE // seats
                if not _lock(descriptor, *where):
                    reasons[name] = "is held by another of your sweeps or agents"
                elif not self._own(name) and (words := self._is_filled(name)):
                    _lock(descriptor, *where, fcntl.F_UNLCK)
                    reasons[name] = words
                else:
                    found.append(name)
                if len(found) == self._count:
                    self._held += [(each, self._share) for each in found]
                    return Taken(found, descriptor)
            os.close(descriptor)
            said = [
                f"GPU {name} {words}"
                for name, words in reasons.items()
                if self._own(name) + self._share <= 1 + SLACK
            ]
            self.why_not = "; ".join(said[:8])
            return None

    def _own(self, name: str) -> float:
        return sum(share for each, share in list(self._held) if each == name)

    def give_back(self, taken: Taken) -> None:
        if taken.descriptor is not None:
            with self._mutex:
                os.close(taken.descriptor)
                for name in taken.ids:
                    self._held.remove((name, self._share))

    def _is_filled(self, name: str) -> str | None:
        if self._is_watched and time.monotonic() > self._asked_at + 2:
            self._filled = {
                each: f"has over {math.floor(10 * size / card.total)}0% of its memory in use by another program"
                for card, size in devices.filled_by_others().items()
                for each in self._ids
                if card.is_named(each) and size > (1 - self._share + _LEEWAY) * card.total > 0
            }
            self._asked_at = time.monotonic()
        return self._filled.get(name)
