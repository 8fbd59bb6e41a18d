"""Where things lie, as paths within a sweep's folder."""

MIRROR = "mirror.json"  # Only in a mirror.
PACK = 1000  # Ledger files to a pack: a copy of them in one file, since each open is slow on a shared disk.


def entries(number: int) -> str:
    return f"ledger/{number}.json"


def pack(first: int) -> str:
    return f"ledger/{first}-{first + PACK - 1}.jsonl"


def run_id(sweep_id: str, trial: int) -> str:
    return f"{sweep_id}-{trial}"


def trial_dir(trial: int) -> str:
    return f"trials/{trial}"


def own_folder(trial: int) -> str:
    return f"work/{trial}"


def replaced(trial: int, attempt: int, driver: str) -> str:
    """An empty file that tells a lost attempt, if it starts late, that its successor has the trial's files."""
    return f"replaced/{trial}.{attempt}.{driver}"


def checkpoints(trial: int) -> str:
    return f"checkpoints/{trial}"


def output(trial: int, attempt: int, rank: int) -> str:
    return f"output/{trial}.{attempt}.{rank}.log"


def facts(driver: str) -> str:
    return f"drivers/{driver}.jsonl"


def code(file: str) -> str:
    return f"code/{file}"
