"""Decide when an attempt's ranks are ended, and what the attempt's outcome is on this node."""

import signal
from collections.abc import Callable

from jupysweep.spec.values import Json, duration_text
from jupysweep.trial.node import deaths, memory, process_events
from jupysweep.trial.node.command import Command
from jupysweep.trial.node.events import EventLoop
from jupysweep.trial.node.rank import Rank, pids_of, send_signal
from jupysweep.trial.node.reports import Mistake
from jupysweep.trial.protocol import Order, Outcome, Result

TERM_GRACE_S = 3.0  # From SIGTERM to SIGKILL.
UNWIND_GRACE_S = 5.0  # For a trial whose report raised to run its `finally` blocks.
EXIT_GRACE_S = 60.0  # For a trial that has returned to run its exit handlers.
SETTLE_S = 0.5  # How long to listen for the real cause of a death: the job's end, or another rank.


class Ending:
    """The results and failures of an attempt's ranks, and the timers that end those ranks.

    Args:
        oom_kills: What `deaths.oom_kills` gave before the attempt began.
        drop_loading: Closes the templates that are still loading the objective, and have no trial to signal.

    Attributes:
        has_begun: The ranks are being ended. Results that come from now on do not count.
    """

    def __init__(
        self,
        order: Order,
        ranks: list[Rank],
        loop: EventLoop,
        command: Command | None,
        oom_kills: int,
        drop_loading: Callable[[], None],
    ) -> None:
        self._timeout_s = order["timeout_s"]
        self._memory_bytes = order["gang"]["memory"]
        self._is_alone = order["gang"]["ranks"] * order["gang"]["nodes"] == 1
        self._ranks = ranks
        self._loop = loop
        self._command = command
        self._oom_kills = oom_kills
        self._drop_loading = drop_loading
        self._failures: list[Outcome] = []
        self._crowded_out: Outcome | None = None
        self._is_evicted = False
        self.has_begun = False

    @property
    def is_over(self) -> bool:
        """Whether every rank has exited, and no news of the cause is still awaited."""
        return all(rank.exited for rank in self._ranks) and not self._loop.is_set("settle")

    @property
    def has_mistake(self) -> bool:
        return any("mistake" in failure for failure in self._failures)

    # Limits

    def arm_timeout(self) -> None:
        """Start the trial's time limit, or start it again."""
        if (limit_s := self._timeout_s) and not self.has_begun:
            error = f"The trial timed out after {duration_text(limit_s)}. If it needs longer, raise trial_timeout."
            self._loop.after("timeout", limit_s, lambda: self.fail({"state": "failed", "error": error}))

    def watch_memory(self) -> None:
        """Kill the trial if it holds more than its part of the job's memory, now or later."""
        if self._memory_bytes and not self.has_begun:
            if failure := memory.excess(pids_of(self._ranks), self._memory_bytes):
                self.fail(failure)
                send_signal(self._ranks, signal.SIGKILL)
            self._loop.after("memory", memory.CHECK_S, self.watch_memory)

    # How ranks end

    def reaped(self, code: int, peak: int) -> None:
        """Note whether the kernel killed a rank for memory although it was within its part."""
        limit = self._memory_bytes
        if limit and peak <= limit and deaths.is_oom_kill(code, self._oom_kills):
            self._crowded_out = None if self.has_begun else memory.crowded_out(peak, limit)

    def exited(self, rank: Rank, code: int) -> None:
        """Give a rank that has exited the result that its exit code implies, unless it has one."""
        rank.exited = True
        if self._command and (error := process_events.mistake(rank.address)):
            self.result(rank, {"op": "result", "outcome": Mistake(error).outcome})
        elif self._command and code == 0:
            complete: Outcome = {"state": "complete", "result": {}}
            self.result(rank, {"op": "result", "outcome": complete, "catches_term": True})
        elif rank.outcome is None and not self.has_begun:
            if abs(code) % 128 in (signal.SIGTERM, signal.SIGKILL):
                self._loop.after("settle", SETTLE_S)
            death = deaths.describe(code, rank.log.tail(), self._oom_kills)
            self.result(rank, {"op": "result", "outcome": death})

    def result(self, rank: Rank, result: Result) -> None:
        """Take a rank's first result, and set the time at which the ranks are ended."""
        if rank.outcome is not None or self.has_begun:
            return
        outcome = result["outcome"]
        rank.catches_term = result.get("catches_term", False)
        if outcome["state"] == "complete" and (error := self._cut_short(rank, "returned" in result)):
            outcome = {"state": "failed", "error": error}
            self._loop.after("settle", SETTLE_S)
        rank.outcome = outcome
        if outcome["state"] == "failed":
            prefix = "" if self._is_alone else f"Rank {rank.number} failed first.\n"
            self._failures.append(outcome | {"error": prefix + outcome["error"]})
        self._schedule_end(rank)

    def _schedule_end(self, rank: Rank) -> None:
        if rank.is_complete and rank.catches_term and not self._loop.is_set("settle"):
            self._loop.after("settle", 0.05)
        if rank.is_complete or self._is_alone:
            if all(each.outcome for each in self._ranks):
                self._loop.cancel("timeout")
                self._loop.after("term", EXIT_GRACE_S if rank.is_complete else UNWIND_GRACE_S, self.terminate)
        elif not self._loop.is_set("gang"):
            self._loop.after("gang", SETTLE_S, self.terminate)

    def _cut_short(self, rank: Rank, returned: bool) -> str | None:
        """The error for a rank that only seems to have completed."""
        hidden = self._command.hidden_death(rank.address) if self._command else None
        if error := process_events.cut_short(rank.address, returned):
            return error
        return f"{hidden} Its output ends:\n{rank.log.tail()}" if hidden else None

    # Ending them

    def fail(self, failure: Outcome) -> None:
        self._failures.append(failure)
        self.terminate()

    def evict(self) -> None:
        """End every rank, because the node is going away."""
        self._is_evicted = True
        self.terminate()

    def terminate(self, grace_s: float = 0) -> None:
        """End every rank: after the grace with SIGTERM, and soon after that with SIGKILL."""
        self.has_begun = True
        self._loop.cancel("timeout")
        self._drop_loading()
        if grace_s:
            self._loop.after("term", grace_s, self.terminate)
        elif not self._loop.is_set("kill"):
            send_signal(self._ranks, signal.SIGTERM)
            self._loop.after("kill", TERM_GRACE_S, lambda: send_signal(self._ranks, signal.SIGKILL))

    def outcome(self, completed: Callable[[Json], Outcome]) -> Outcome:
        """The attempt's outcome. If every rank is complete, `completed` makes it from the first rank's result."""
        states = {rank.outcome["state"] if rank.outcome else "terminated" for rank in self._ranks}
        if self._is_evicted and (states != {"complete"} or any(rank.catches_term for rank in self._ranks)):
            return {"state": "evicted"}
        if self._crowded_out:
            return self._crowded_out
        if self._failures:
            first = deaths.first_cause(self._failures)
            return first | {"error": self._command.redacted(first["error"])} if self._command else first
        if states != {"complete"} or not self._ranks[0].outcome:
            return {"state": "pruned" if "pruned" in states else "terminated"}
        return completed(self._ranks[0].outcome["result"])
