"""Why a Slurm job lost its worker, from its state and its log."""

import re
from dataclasses import dataclass

from jupysweep.trial.protocol import LossCause

_CAUSES: dict[str, LossCause] = {
    "TIMEOUT": "walltime",
    "DEADLINE": "walltime",
    "PREEMPTED": "preempted",
    "CANCELLED": "cancelled",
}
_OVER_MEMORY = re.compile(r"exceeded (job )?memory limit", re.IGNORECASE)  # Slurm then cancels the job.
# Slurm counts these over a job's life, and says so however it ends: the kill may have been an earlier trial's.
_OOM_KILL = re.compile(r"oom[-_]kill|Out Of Memory", re.IGNORECASE)


@dataclass(frozen=True)
class Loss:
    """What is known of a job whose worker went away.

    Attributes:
        where: The job and its host, in words.
        state: What squeue last said of the job; empty if nothing.
        log: The end of the job's log.
        is_shared: Whether several trials ran in the job, so that any of them may have used up its memory.
        is_past_deadline: Whether the job's walltime was over when the worker went.
    """

    where: str
    state: str
    log: str
    was_requeued: bool = False
    is_shared: bool = False
    is_past_deadline: bool = False

    def explain(self) -> tuple[LossCause, str]:
        """The cause and the words that `Pool.explain_loss` returns."""
        where, state, log = self.where, self.state, self.log
        if state in _CAUSES and not (state == "CANCELLED" and _OVER_MEMORY.search(log)):
            return _CAUSES[state], f"{where} ended as {state}"
        if self.was_requeued and "NODE FAILURE" not in log:
            return "preempted", f"{where} was requeued"
        if state == "OUT_OF_MEMORY" or _OVER_MEMORY.search(log) or _OOM_KILL.search(log):
            return "lost" if self.is_shared else "memory", f"{where} ran out of memory:\n{log}"
        if self.is_past_deadline:
            return "walltime", f"{where} reached its time limit"
        return "lost", f"{where} lost its worker ({state or 'no word from Slurm'}). Its log ends:\n{log}"
