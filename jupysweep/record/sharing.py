"""Files that several trials use, and whose results that spoils."""

import math
import os
import re
from dataclasses import dataclass, field

from jupysweep.record.trials import TrialRecord

AttemptKey = tuple[int, int]


@dataclass
class SharedFile:
    """A trial "wrote" it, "read" what it had not written, or "reread" it. A shell script "rewrote" and read it.

    A trial that read it and wrote others of its series has "mixed" them.

    Attributes:
        writers: Each with digests of what it wrote.
        readers: Each with whether it read what it had not written.
        is_changed: Whether a trial has written it, or "changed" it in another way. It is then no part of a version.
    """

    writers: dict[AttemptKey, frozenset[str]] = field(default_factory=dict)
    readers: dict[AttemptKey, bool] = field(default_factory=dict)
    mixers: set[int] = field(default_factory=set)
    by_shell: bool = False
    is_changed: bool = False

    def add(self, attempt: AttemptKey, kind: str, digest: str) -> None:
        if kind in ("wrote", "rewrote"):
            self.writers[attempt] = frozenset(sorted({digest, *self.writers.get(attempt, ())})[:4])
        if kind in ("read", "reread", "rewrote"):
            self.readers[attempt] = kind == "read" or self.readers.get(attempt, False)
        self.mixers.update(attempt[:1] * (kind == "mixed"))
        self.by_shell = self.by_shell or kind == "rewrote"
        self.is_changed = self.is_changed or kind in ("wrote", "rewrote", "changed")

    def spoiled(self, trials: list[TrialRecord]) -> list[int] | None:
        """The trials that may have read what another wrote. None if the file can stay shared."""

        def span(key: AttemptKey) -> tuple[float, float]:
            """Where it lies in the ledger. An attempt that was lost may not have said what it wrote."""
            attempts = trials[key[0]].attempts
            first = min(key[1], trials[key[0]].fresh_from)
            return attempts[first].began, attempts[key[1]].ended or math.inf

        known = [
            key for key in self.writers if key[0] < len(trials) and key[1] < len(trials[key[0]].attempts)
        ]
        writers = [(key[0], *span(key)) for key in known]
        if len({number for number, _, _ in writers} | self.mixers) < 2 or not writers:
            return None
        at_once = max(began for _, began, _ in writers) < min(ended for _, _, ended in writers)
        # A cache, which they raced to fill.
        if at_once and not self.mixers and len(set(self.writers.values())) == 1:
            return None
        found = set()
        for (number, attempt), foreign in self.readers.items():
            if number < len(trials) and trials[number].fresh_from <= attempt < len(trials[number].attempts):
                began, ended = span((number, attempt))
                if any(n != number and b < ended and (foreign or e > began) for n, b, e in writers):
                    found.add(number)
        return sorted(found) if found or not self.by_shell else None


def output_for(path: str, file: SharedFile) -> str:
    """What each trial must have to itself: the file, or the folder of its series."""
    if match := re.match(r"(.+?)/[^/]*[-_=]\d+/", path if path[0] != "/" else ""):
        return match[1]
    return os.path.dirname(path) if file.mixers else path
