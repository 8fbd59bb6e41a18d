"""What Slurm's reasons for a pending or refused job mean to a user. The names are those of `job_reason_string`."""

import re
from dataclasses import dataclass
from typing import Literal

_SMALLER = "Lower Resources() or slots="
_OTHER_QOS = 'choose another QOS with directives=["--qos=…"]'


@dataclass(frozen=True)
class Reason:
    """Why a job does not start, and what to do about it.

    Attributes:
        lasts: "for ever"; until someone "acts"; or a "while", for a limit that running jobs count towards.
    """

    lasts: Literal["for ever", "acts", "while"]
    cause: str
    fix: str


# The first that matches counts. A job with any other reason only waits its turn.
_REASONS = {
    r"[Hh]eld|JobHold": Reason("acts", "it is held", "Release it: scontrol release JOB"),
    r"Submit|MaxJobCount": Reason(
        "while", "the queue takes no more of your jobs", "Lower max_jobs=, or wait."
    ),
    r"PartitionTimeLimit|Max\w*(Wall|Minutes)\w*PerJob|time limit": Reason(
        "for ever",
        "it asks for more time than a job may have",
        "Lower walltime=, or choose another partition.",
    ),
    r"Grp(?!\w*Run)\w*(Minutes|Wall)|(Association|QOS)TimeLimit": Reason(
        "acts",
        "the account has too little time left for it",
        "Set account= to one with time left, or lower walltime=.",
    ),
    r"Max\w*Per(Job|Node)|MaxMemPerLimit": Reason(
        "for ever", "it asks for more than one job may have", f"{_SMALLER}, or {_OTHER_QOS}."
    ),
    r"QOSMin": Reason(
        "for ever", "it asks for less than its QOS requires", f"Raise slots=, or {_OTHER_QOS}."
    ),
    r"MaxJobs|GrpJobs|(Association|QOS)JobLimit": Reason(
        "while",
        "you or your account run as many jobs as are allowed",
        f"Wait for those to end, or {_OTHER_QOS}.",
    ),
    r"Grp|Max\w*Per(User|Account)|(Association|QOS)ResourceLimit|AccountingPolicy": Reason(
        "while",
        "it would take you or your account past a cap",
        f"Unless other jobs are using that up, it asks for more than the cap. {_SMALLER}, or {_OTHER_QOS}.",
    ),
    r"AccountNotAllowed|account not (permitted|known)": Reason(
        "for ever", "its account may not use this partition", "Change account= or partition=."
    ),
    r"InvalidAccount|(?i:account)": Reason(
        "acts", "its account is not accepted", "Set account= to one of yours."
    ),
    r"InvalidQOS|QOSNotAllowed|QOS not (permitted|known)|Invalid qos": Reason(
        "for ever", "its QOS is not accepted here", f"Change partition=, or {_OTHER_QOS}."
    ),
    r"PartitionConfig": Reason(
        "for ever", "it asks for more than the partition allows", "Lower walltime=, Resources() or slots=."
    ),
    r"Partition(Down|Inactive)|partition not available": Reason(
        "acts", "the partition is down", "Wait for it, or change partition=."
    ),
    r"(?i:invalid partition|No partition)": Reason(
        "for ever", "there is no such partition", "Set partition= to one that sinfo lists."
    ),
    r"maintenance": Reason(
        "acts",
        "maintenance begins before its walltime would end",
        "Lower walltime= so that it ends before that.",
    ),
    r"ReqNodeNotAvail|DRAINED|NodeDown|FrontEndDown": Reason(
        "while",
        "the nodes that it needs are down, drained or reserved",
        "See `sinfo -R`. Wait for them, lower walltime=, or change partition= or gpu_type=.",
    ),
    r"PartitionNodeLimit": Reason(
        "acts", "the partition has too few working nodes", "Lower Resources(nodes=), or change partition=."
    ),
    r"^Reservation": Reason("acts", "its reservation is not open", "Wait for it, or take --reservation out."),
    r"DependencyNeverSatisfied": Reason(
        "for ever", "a job that it depends on failed", "Take --dependency out."
    ),
    r"BadConstraints|(?i:gres|generic resource|node configuration|Node count|Memory|CPU count|processors)": Reason(
        "for ever", "no node has what it asks for", f"{_SMALLER}, or check gpu_type=."
    ),
}
# Every refusal by a limit ends in this sentence, whose words would match the wrong reason.
_STOCK = re.compile(r"Job violates accounting/QOS policy \(.*?\)")


def reason_for(words: str) -> Reason | None:
    words = _STOCK.sub("", words)
    return next((reason for pattern, reason in _REASONS.items() if re.search(pattern, words)), None)


def advice(refusal: str) -> str:
    """The fix for sbatch's refusal. Later lines count first, since a site's banner may say anything."""
    reason = next(filter(None, map(reason_for, reversed(refusal.splitlines()))), None)
    if reason:
        return reason.fix
    return "Change the options of the place; `jupysweep check --script` prints the job script."


def asks_too_much(words: str) -> bool:
    """Whether a refusal, with its fix, says that a smaller job would do."""
    return "Resources(" in words
