"""How many trials a sweep has left, and how many may run now. Everything that counts trials asks here."""

import math
from typing import Any

from jupysweep.record.state import candidates, stakes
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL

MAX_FRUITLESS = 5
MAX_TOO_LARGE = 30  # Points of an endless space that run out of memory before any trial has worked.
MAX_MISTAKES = 2  # Failures that point at the sweep's definition, and not at their parameters.


def points(state: State) -> int | None:
    """How many distinct points there are to try, if that is known and finite."""
    space = state.definition.space
    return (state.definition.allowed or space.size) if space.params and not state.search.suggests else None


def new_trials(state: State) -> float:
    """How many more candidates `trials` allows."""
    return max(0, (state.definition.trials or math.inf) - len(state.trials.current) + state.trials.repeated)


def planned(state: State) -> int | None:
    """How many trials there will be in all, where that is known."""
    limit, pbt = points(state), state.definition.pbt
    if pbt:
        limit = pbt.population * math.ceil(pbt.steps / pbt.interval)
    known = [each for each in (state.definition.trials, limit) if each is not None]
    return max(min(known) * len(state.definition.repeat_points), len(state.trials.current)) if known else None


def hours(state: State) -> dict[str, tuple[float, float]]:
    """For "GPU" and "CPU", where there is a budget of them: the hours that are spent, and those that are allowed."""
    found = {}
    for name, allowed in (("GPU", state.definition.gpu_hours), ("CPU", state.definition.cpu_hours)):
        if allowed:
            running: dict[str, list[Any]] = {}
            for claim in (state.trials[number].attempts[-1].claim for number in state.trials.running):
                running.setdefault(claim["driver"], []).append(claim)
            each = (
                own.allocated_s(f"{name.lower()}s", running.get(key, ()))
                for key, own in state.drivers.items()
            )
            found[name] = sum(each) / 3600, allowed
    return found


def is_out_of_hours(state: State) -> bool:
    return any(spent >= allowed for spent, allowed in hours(state).values())


def most_at_once(state: State) -> float:
    """No more trials than this can ever run side by side from now on."""
    definition = state.definition
    untried = (points(state) or math.inf) - len(state.search.drawn)
    unfinished = len(state.trials.current) - sum(state.trials.counts[name] for name in FINAL)
    unclaimed = (
        sum(not state.trials[number].repeats for number in state.trials.waiting) if definition.repeats else 0
    )
    new = max(0, min(new_trials(state), math.inf if definition.pbt else untried))
    left = (new + unclaimed) * len(definition.repeat_points) - unclaimed + unfinished
    left = min(left, definition.pbt.population) if definition.pbt else left
    return 0 if is_out_of_hours(state) else min(left, definition.concurrency or math.inf)


def is_spent(state: State) -> bool:
    return not most_at_once(state) and not state.trials.running


def is_satisfied(state: State) -> bool:
    """Whether a trial has reached the target or has stopped its study, or the hours are spent."""
    if is_out_of_hours(state):
        return True
    target = state.definition.target
    if target is None or state.results.best is None:
        return state.run.halted
    return state.run.halted or candidates.rank(state, state.results.best) <= (
        False,
        state.definition.signs[0] * target,
    )


def room(state: State) -> float:
    """How many more trials may start now, beside those that run."""
    if state.run.paused or why_hopeless(state) or is_satisfied(state) or stakes.unanswered(state):
        return 0
    return max(0, (state.definition.concurrency or math.inf) - len(state.trials.running))


def all_failed(state: State) -> bool:
    """A repeat that was held for one that failed is stopped."""
    held = (
        sum(trial.is_held for trial in state.trials.current)
        if state.trials.counts["stopped"] and state.trials.repeated
        else 0
    )
    return 0 < state.trials.counts["failed"] >= len(state.trials.current) - held


def why_hopeless(state: State, at_rest: bool = False) -> str | None:
    """Why nothing more should be spent: failures that look like a mistake, and not like bad parameters."""
    failed, works = state.run.failed, state.definition.objective.version in state.results.working_code
    if state.definition.gpu_hours and state.trials.current and state.trials.current[-1].attempts:
        claim = state.trials.current[-1].attempts[-1].claim
        if not (claim["gpus"] or state.definition.resources.gpus or state.definition.trials):
            return (
                "No trial gets a GPU here, so gpu_hours is never spent. Give Resources(gpus=1), or cpu_hours."
            )
    mend = "Mend the cause. Then call retry_failed(), or `jupysweep retry`, and run the sweep again under its name."
    if at_rest and all_failed(state):
        last = next(trial for trial in reversed(state.trials.current) if trial.state == "failed")
        return f"Every trial failed. {mend} Trial {last.number}:\n{last.error}"
    if unused := next((trial for trial in failed[-100:] if trial.cause == "unused" and trial.error), None):
        return f"Trial {unused.number}: {unused.error}"
    if not failed or (works and state.trials.counts["complete"]):
        return None
    mistaken = [trial for trial in failed if trial.first.is_drawn and trial.end and trial.end.get("mistake")]
    silent = [trial for trial in failed if trial.first.is_drawn and trial.cause == "no metric"]
    unheard = not all(name in state.results.metric_names for name in state.definition.metrics)
    if len(mistaken) >= MAX_MISTAKES or (unheard and len(silent) >= MAX_FRUITLESS):
        last = (mistaken or silent)[-1]
        return f"No trial has given a result. Trial {last.number}: {last.error}"
    if works:
        return None
    # Running out of memory is a property of the point, and says nothing of the code.
    broken = [trial for trial in failed if trial.end and not trial.end.get("out_of_memory")]
    if len(broken) >= MAX_FRUITLESS:
        said = f"{len(broken)} trials failed, and none has given a report or a result."
        return f"{said} {mend} Trial {broken[-1].number}:\n{broken[-1].error}"
    if len(failed) - len(broken) >= MAX_TOO_LARGE and points(state) is None:
        said = (
            f"{len(failed) - len(broken)} trials ran out of memory, and none has given a report or a result."
        )
        return (
            f"{said} Ask for more memory, or narrow the space. Trial {failed[-1].number}:\n{failed[-1].error}"
        )
    return None
