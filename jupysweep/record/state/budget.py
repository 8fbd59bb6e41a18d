"""How many trials a sweep has left, and how many may run now. Everything that counts trials asks here."""

import math
from typing import Any

from jupysweep.errors import see
from jupysweep.record.state import candidates, stakes
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL

MAX_FRUITLESS = 5
MAX_TOO_LARGE = 30  # Points of an endless space that run out of memory before any trial has worked.
MAX_MISTAKES = 2  # Failures that point at the sweep's definition, and not at their parameters.

FIX_AND_RETRY = (
    "Fix the cause. Then call retry_failed(), or `jupysweep retry`, and run the sweep again under its name. "
    f"{see('troubleshooting')}"
)


def points(state: State) -> int | None:
    """How many distinct points there are to try, if that is known and finite."""
    space = state.definition.space
    return (state.definition.allowed or space.size) if space.params and not state.search.suggests else None


def new_trials(state: State) -> float:
    """How many more candidates `trials` allows, in all groups."""
    if state.definition.only_runs_its_queue:
        return 0
    if state.definition.each:
        return sum(map(new_trials, state.groups))
    return max(0, (state.definition.trials or math.inf) - len(state.trials.current) + state.trials.repeated)


def planned(state: State) -> int | None:
    """How many trials there will be in all, where that is known."""
    if state.definition.each:
        each = [len(group.trials.current) if _is_at_rest(group) else planned(group) for group in state.groups]
        return None if None in each else sum(filter(None, each))
    if state.definition.only_runs_its_queue:
        count = len(state.trials.current) - state.trials.repeated
        return max(count * len(state.definition.repeat_points), len(state.trials.current))
    limit, pbt = points(state), state.definition.pbt
    if pbt:
        limit = pbt.population * math.ceil(pbt.steps / pbt.interval)
    known = [each for each in (state.definition.trials, limit) if each is not None]
    return max(min(known) * len(state.definition.repeat_points), len(state.trials.current)) if known else None


def hours(state: State) -> dict[str, tuple[float, float]]:
    """The hours that are spent and those that are allowed, for "GPU" and "CPU" where each has a budget."""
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
    """The most trials that can ever run side by side from now on."""
    left = sum(map(_left, state.groups))
    return 0 if is_out_of_hours(state) else min(left, state.definition.concurrency or math.inf)


def _left(state: State) -> float:
    """How many trials of one group have yet to end; under PBT, no more than can run at once."""
    definition = state.definition
    untried = (points(state) or math.inf) - len(state.search.drawn)
    unfinished = len(state.trials.current) - sum(state.trials.counts[name] for name in FINAL)
    unclaimed = 0
    if definition.repeats:
        unclaimed = sum(not state.trials[number].repeats for number in state.trials.waiting)
    new = max(0, min(new_trials(state), math.inf if definition.pbt else untried))
    left = (new + unclaimed) * len(definition.repeat_points) - unclaimed + unfinished
    return min(left, definition.pbt.population) if definition.pbt else left


def is_spent(state: State) -> bool:
    return not most_at_once(state) and not state.trials.running


def is_satisfied(state: State) -> bool:
    """Whether the hours are spent, or every group is over."""
    return is_out_of_hours(state) or all(map(is_over, state.groups))


def is_over(group: State) -> bool:
    """Whether a group starts no more trials, whatever its budget has left.

    That is so once it has reached the target, run out of patience or been given up, or a trial has stopped its study.
    """
    definition, results = group.definition, group.results
    if (
        group.key in group.run.halted
        or results.stale >= (definition.patience or math.inf)
        or is_given_up(group)
    ):
        return True
    if definition.target is None or results.best is None:
        return False
    return candidates.rank(group, results.best) <= (False, definition.signs[0] * definition.target)


def _is_at_rest(group: State) -> bool:
    return is_over(group) and not group.trials.running


def is_given_up(group: State) -> bool:
    """Whether the trials of a group of `each` keep failing before their first report."""
    counts = group.trials.counts
    if not group.key or counts["failed"] < MAX_FRUITLESS or counts["complete"] or counts["pruned"]:
        return False
    ends = [trial.end for trial in group.trials.current if trial.state == "failed" and trial.end]
    broken = sum(not end.get("out_of_memory") for end in ends)
    return broken >= MAX_FRUITLESS and not any(end.get("reports") for end in ends)


def room(state: State) -> float:
    """How many more trials may start now, beside those that run."""
    if state.run.paused or why_hopeless(state) or is_satisfied(state) or stakes.unanswered(state):
        return 0
    return max(0, (state.definition.concurrency or math.inf) - len(state.trials.running))


def all_failed(state: State) -> bool:
    """Whether every current trial has failed, apart from the repeats that were held for one of those."""
    held = 0
    if state.trials.counts["stopped"] and state.trials.repeated:
        held = sum(trial.is_held for trial in state.trials.current)
    return 0 < state.trials.counts["failed"] >= len(state.trials.current) - held


def why_hopeless(state: State, at_rest: bool = False) -> str | None:
    """Why nothing more should be spent: failures that look like a mistake, and not like bad parameters."""
    if state.definition.gpu_hours and _never_spends_gpu_hours(state):
        return "No trial gets a GPU here, so gpu_hours is never spent. Give Resources(gpus=1), or cpu_hours."
    if at_rest and all_failed(state):
        last = next(trial for trial in reversed(state.trials.current) if trial.state == "failed")
        return f"Every trial failed. {FIX_AND_RETRY} Trial {last.number}:\n{last.error}"
    if not state.run.failed:
        return None
    for trial in state.run.failed[-100:]:
        if trial.cause == "unused" and trial.error:
            return f"Trial {trial.number}: {trial.error}"
    if state.definition.objective.version not in state.results.working_code:
        return _why_mistaken(state) or _why_never_working(state)
    return None if state.trials.counts["complete"] else _why_mistaken(state)


def _never_spends_gpu_hours(state: State) -> bool:
    """Whether trials get no GPU, while no number of trials ends the sweep either."""
    current = state.trials.current
    if not current or not current[-1].attempts:
        return False
    claim = current[-1].attempts[-1].claim
    return not (claim["gpus"] or state.definition.asks_for_gpus or state.definition.trials)


def _why_mistaken(state: State) -> str | None:
    """The reason to give up, if drawn trials keep failing on the definition, or without reporting the objective."""
    drawn = [trial for trial in state.run.failed if trial.first.is_drawn]
    mistaken = [trial for trial in drawn if trial.end and trial.end.get("mistake")]
    silent = [trial for trial in drawn if trial.cause == "no metric"]
    unheard = not all(name in state.results.metric_names for name in state.definition.metrics)
    if len(mistaken) >= MAX_MISTAKES or (unheard and len(silent) >= MAX_FRUITLESS):
        last = (mistaken or silent)[-1]
        return f"No trial has given a result. Trial {last.number}: {last.error}"
    return None


def _why_never_working(state: State) -> str | None:
    """The reason to give up on code that has never given a report or a result, once enough trials have failed."""
    failed = state.run.failed
    # Running out of memory is a property of the point, and says nothing of the code.
    broken = [trial for trial in failed if trial.end and not trial.end.get("out_of_memory")]
    if len(broken) >= MAX_FRUITLESS:
        said = f"{len(broken)} trials failed, and none has given a report or a result."
        return f"{said} {FIX_AND_RETRY} Trial {broken[-1].number}:\n{broken[-1].error}"
    too_large = len(failed) - len(broken)
    if too_large >= MAX_TOO_LARGE and points(state) is None:
        return (
            f"{too_large} trials ran out of memory or fit on no node, and none has given a report or a result. "
            f"Ask for more memory, or narrow the space. Trial {failed[-1].number}:\n{failed[-1].error}"
        )
    return None
