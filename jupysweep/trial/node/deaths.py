"""Say why a trial's process died."""

import re
import signal

from jupysweep.errors import see
from jupysweep.trial.protocol import Outcome

MORE_MEMORY = f"Raise Resources(memory=), or run fewer trials at once. {see('resources')}"

_PEER_GONE = re.compile(
    r"Connection (reset|closed) by peer|Broken pipe|remote process exited|ncclRemoteError|Failed to recv"
)
# What Python, C++, torch, JAX, TensorFlow, CuPy and jupysweep itself say.
_OUT_OF_MEMORY = re.compile(
    r"(?i:out of (?:\w+ )?memory)|MemoryError|bad_alloc|RESOURCE_EXHAUSTED|ResourceExhaustedError|OOM when allocating"
    r"|_STATUS_ALLOC_FAILED|can't allocate memory|Cannot allocate memory|cudaErrorMemoryAllocation"
)
_ON_A_GPU = re.compile(r"(?i)cuda|cupy|\bhip|gpu|_STATUS_ALLOC_FAILED|RESOURCE_?EXHAUSTED")


def is_out_of_memory(error: str) -> bool:
    """Whether a failure's text says that memory ran out. Lines of source in its traceback do not count."""
    return any(_OUT_OF_MEMORY.search(line) for line in error.splitlines() if not line.startswith("    "))


def is_out_of_gpu_memory(error: str) -> bool:
    lines = (line for line in error.splitlines() if not line.startswith("    "))
    return any(_OUT_OF_MEMORY.search(line) and _ON_A_GPU.search(line) for line in lines)


def oom_kills() -> int:
    """How many processes Linux has killed for memory since it booted; 0 elsewhere."""
    try:
        with open("/proc/vmstat", "rb") as counters:
            return int(counters.read().partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)
    except OSError:
        return 0


def is_oom_kill(code: int, oom_kills_before: int) -> bool:
    return code in (-signal.SIGKILL, 128 + signal.SIGKILL) and oom_kills() > oom_kills_before


def describe(code: int, last: str, oom_kills_before: int) -> Outcome:
    """The failure of a process that ended with this code and these last lines, and gave no result."""
    if is_oom_kill(code, oom_kills_before):
        cause = f"The trial ran out of memory, and the kernel killed it. {MORE_MEMORY}"
    elif code < 0:
        cause = f"The trial was killed by signal {-code} ({signal.strsignal(-code)})."
    else:
        cause = f"The trial exited with status {code}{'' if code else ' before it returned'}."
    return {"state": "failed", "error": f"{cause} Its output ends:\n{last}" if last else cause}


def with_advice(error: str) -> str:
    if "environment variable RANK expected" in error:
        return f"{error.rstrip()}\nThe trial is one process. Ask for more with Resources(ranks=), or --ranks."
    return error


def first_cause(failures: list[Outcome]) -> Outcome:
    """The first of the ranks' failures, in order of arrival, that is not merely the echo of another."""
    return min(failures, key=lambda failure: bool(_PEER_GONE.search(failure["error"][-2000:])))
