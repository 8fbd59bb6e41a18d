"""Files that several trials use, and whose results that spoils."""

import math
from dataclasses import dataclass, field

from jupysweep.record.trials import TrialRecord

AttemptKey = tuple[int, int]


@dataclass
class SharedFile:
    """A trial "wrote" it, "read" what it had not written, or "reread" it. A shell script "rewrote" and read it.

    One that a trial has "changed" in any way is no part of a version.

    Attributes:
        writers: Each with a digest of what it wrote.
        readers: Each with whether it read what it had not written.
    """

    writers: dict[AttemptKey, str] = field(default_factory=dict)
    readers: dict[AttemptKey, bool] = field(default_factory=dict)
    by_shell: bool = False

    def add(self, attempt: AttemptKey, kind: str, digest: str) -> None:
        if kind in ("wrote", "rewrote"):
            self.writers[attempt] = self.writers.get(attempt, "")[-64:] + digest
        if kind in ("read", "reread", "rewrote"):
            self.readers[attempt] = kind == "read" or self.readers.get(attempt, False)
        self.by_shell = self.by_shell or kind == "rewrote"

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
        if len({number for number, _, _ in writers}) < 2:
            return None
        at_once = max(began for _, began, _ in writers) < min(ended for _, _, ended in writers)
        if at_once and len(set(self.writers.values())) == 1:  # A cache, which they raced to fill.
            return None
        found = set()
        for (number, attempt), foreign in self.readers.items():
            if number < len(trials) and trials[number].fresh_from <= attempt < len(trials[number].attempts):
                began, ended = span((number, attempt))
                if any(n != number and b < ended and (foreign or e > began) for n, b, e in writers):
                    found.add(number)
        return sorted(found) if found or not self.by_shell else None
