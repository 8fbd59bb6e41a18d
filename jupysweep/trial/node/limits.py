"""Tell a trial's own failure from a full disk, and from a limit that its host sets."""

import os
import re
import resource

from jupysweep.disk import is_on_disk_of
from jupysweep.trial.protocol import Outcome

_FULL = re.compile(
    r"(?m)^.*?(?:\[Errno (?:28|122)\]|No space left on device|Disk quota exceeded).*?(?:: '(.*)')?$"
)
_LIMITS = {
    "-u": (
        resource.RLIMIT_NPROC,
        r"(?i)start new thread|temporarily unavailable|pthread_create|thread creation",
    ),
    "-n": (resource.RLIMIT_NOFILE, r"Too many open files"),
    "-v": (
        resource.RLIMIT_AS,
        r"MemoryError|allocat(?:e|ion)|start new thread|failed to map segment|bad_alloc",
    ),
}
_COUNTS = {"-u": "processes and threads", "-n": "open files", "-v": "KB of address space"}


def said(flag: str) -> str:
    """A sentence that gives this host's limit for one of ulimit's flags."""
    limit = resource.getrlimit(_LIMITS[flag][0])[0]
    if flag == "-v":
        limit >>= 10
    return f"This host allows {limit:,} {_COUNTS[flag]} (ulimit {flag})."


def explained(outcome: Outcome, folder: str, has_worked: bool, is_runners: bool = False) -> Outcome:
    """A failure, with the state that its words call for. Each process has its own files and address space."""
    if outcome["state"] != "failed" or outcome.get("mistake"):
        return outcome
    error = outcome["error"]
    lines = "\n".join(line for line in error.splitlines() if not line.startswith("  "))
    if (full := _FULL.search(lines)) and (is_runners or "quota" in full[0] or is_on_disk_of(folder, full[1])):
        return {"state": "full", "error": full[0]}
    for flag, (kind, words) in _LIMITS.items():
        is_set = resource.getrlimit(kind)[0] != resource.RLIM_INFINITY and (flag != "-u" or os.geteuid())
        if is_set and re.search(words, "\n".join(lines.splitlines()[-5:])):
            named = f"{said(flag)} Raise that, or run on the compute nodes."
            if is_runners or flag == "-u" or (flag == "-v" and not has_worked):
                return {"state": "limited", "error": named}
            return outcome | {"error": f"{error}\n{named}"}
    return outcome
