"""Where things lie, as paths within a sweep's folder."""


def run_id(sweep_id: str, trial: int) -> str:
    return f"{sweep_id}-{trial}"


def trial_dir(trial: int) -> str:
    return f"trials/{trial}"


def checkpoints(trial: int) -> str:
    return f"checkpoints/{trial}"


def output(trial: int, attempt: int, rank: int) -> str:
    return f"output/{trial}.{attempt}.{rank}.log"


def facts(driver: str) -> str:
    return f"drivers/{driver}.jsonl"


def code(file: str) -> str:
    return f"code/{file}"
