"""Asynchronous population based training. Each stretch of a member's training is a trial."""

import itertools
import random
from collections.abc import Callable
from typing import Any

from jupysweep.errors import see
from jupysweep.record.entries import Lineage, Start
from jupysweep.record.facts import Verdict
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.policy import Policy, Seed, Written
from jupysweep.search.samplers.draws import Draws
from jupysweep.search.tried import Tried
from jupysweep.spec.distributions import Distribution
from jupysweep.spec.params import Choice, Integer, Param, Uniform
from jupysweep.spec.policies import PBT
from jupysweep.spec.values import Json

SHARE = 0.25  # The worst quarter copy from the best quarter.
RESAMPLE = 0.25  # The chance that a copied parameter is drawn anew rather than nudged.
MAX_FAILURES = 3  # In a row, before a member is given up.


class PBTPolicy(Policy):
    learns = frees = True

    def __init__(self, state: State, seed: Seed, written: Written, pbt: PBT) -> None:
        super().__init__(state, seed, written, None)
        self._size, self._interval, self._steps = pbt.population, pbt.interval, pbt.steps
        self._draws, self._tried = Draws("random", self._space, seed), Tried(state)
        self._members: dict[int, list[TrialRecord]] = {}
        self._unplaced: list[TrialRecord] = []
        self._counted = 0
        self._spared: set[tuple[int, int]] = set()  # Each with its count of attempts, which a retry raises.
        self._once_best: list[TrialRecord] = []
        self._steps_reached: dict[tuple[int, int], int] = {}  # By trial and count of attempts.
        self.available()  # An older release's ends lack their last step, which is then read from the logs, once.

    def available(self) -> int:
        """How many stretches could start now."""
        self._catch_up()
        return self._vacancies() + len(self._ready())

    def propose(self, count: int) -> Callable[[], list[Start]]:
        start = self._next()
        if "params" not in start:
            draw = self._tried.next_draw()
            start.update(
                {"params": self._space.nest(self._allowed(self._draws.point(draw, False))), "draw": draw}
            )
        return lambda: [start]

    def complete(self, enqueued: TrialRecord) -> Callable[[], list[Start]]:
        (start,) = super().complete(enqueued)()
        return lambda: [start | {"lineage": self._founding(enqueued.number)}]

    @property
    def judges(self) -> bool:
        return True

    def judge(self, trial: TrialRecord, row: Json, saved: bool) -> Verdict | None:
        last = row["step"] >= self._steps and self._state.definition.metrics[0] in row
        is_over = trial.lineage and row["step"] >= trial.lineage["until"] and (saved or last)
        return "stretch" if is_over else None

    def fault(self, trial: TrialRecord) -> str | None:
        if (
            trial.state != "complete"
            or trial.is_left_out
            or trial.restart[1]
            or not trial.lineage
            or trial.lineage["parent"]
        ):
            return None
        return (
            f"PBT copies checkpoints, and trial {trial.number} wrote none. "
            "Pass checkpoint= to js.report(), and resume with js.restore(). "
            f"{see('pbt')}"
        )

    def _allowed(self, point: Json) -> Json:
        return point if self.where.allows(point) else self._nearby(point, len(self._state.trials), {}, set())

    def _founding(self, number: int) -> Lineage:
        """The lineage of a trial that starts a member from scratch."""
        return {"member": number, "parent": None, "start": 0, "until": self._until(0)}

    def _next(self) -> Start:
        """The start of the next stretch. Without `params` it starts from scratch, and needs a draw."""
        self._catch_up()
        number = self._state.trials.next_number
        if self._vacancies():
            return {"lineage": self._founding(number)}
        member = min(self._ready(), key=lambda each: (len(self._members[each]), each))
        rng = random.Random(repr((self._seed, number)))
        parent = self._parent(member, rng)
        if parent is None:
            return {"lineage": self._founding(member)}
        params = parent.given
        if parent is not self._members[member][-1]:
            space = self._state.definition.space
            old = space.flatten(params)
            params = space.nest(old | space.point(lambda label, param: _explore(param, old, label, rng)))
            inactive = space.params.keys() - space.point(lambda k, _: space.flatten(params).get(k)).keys()
            params = space.nest({k: v for k, v in space.flatten(params).items() if k not in inactive})
            params = params if self.where.allows(space.flatten(params)) else parent.given
        start = _reached(parent)
        lineage: Lineage = {
            "member": member,
            "parent": parent.number,
            "start": start,
            "until": self._until(start),
        }
        return {"params": params, "checkpoint": parent.restart[1], "lineage": lineage}

    def freed(self) -> list[int]:
        """Stretches whose checkpoints no stretch can need any more, the best trial's aside."""
        self._catch_up()
        state = self._state
        needed = {
            line["parent"]
            for n in state.trials.running | state.trials.waiting
            if (line := state.trials[n].lineage)
        }
        needed |= {t.number for m in self._members for t in self._usable(m)}
        failed = (t for stretches in self._members.values() for t in stretches if t.state == "failed")
        for trial in failed:  # They may be retried.
            needed |= {trial.number, _lineage(trial)["parent"]}
        best = [state.results.best] if state.results.best else []
        needed |= state.trials.running | state.trials.waiting | {trial.number for trial in best}
        recent = [*self._once_best, *(t for stretches in self._members.values() for t in stretches[-8:])]
        self._once_best = best
        new = {(t.number, len(t.attempts)) for t in recent if t.number not in needed} - self._spared
        self._spared |= new
        return [number for number, _ in new]

    def _until(self, start: int) -> int:
        return int(min(start + self._interval, self._steps))

    def _catch_up(self) -> None:
        self._unplaced += self._state.trials.current[self._counted :]
        self._counted = len(self._state.trials.current)
        for trial in self._unplaced:
            if trial.lineage:
                self._members.setdefault(trial.lineage["member"], []).append(trial)
        self._unplaced = [t for t in self._unplaced if not t.first_claim and t.state == "waiting"]

    def _vacancies(self) -> int:
        return int(max(0, self._size - len(self._members) - len(self._unplaced)))

    def _ready(self) -> list[int]:
        def goes_on(stretches: list[TrialRecord]) -> bool:
            last = stretches[-1]
            if last.state == "complete":
                return _paused(last) and self._reached_once(last) < self._steps
            failures = sum(each.state == "failed" for each in stretches[-MAX_FAILURES:])
            return last.state in ("failed", "stopped", "pruned") and failures < MAX_FAILURES

        return [member for member, stretches in self._members.items() if goes_on(stretches)]

    def _reached_once(self, stretch: TrialRecord) -> int:
        key = stretch.number, len(stretch.attempts)
        if key not in self._steps_reached:
            self._steps_reached[key] = _reached(stretch)
        return self._steps_reached[key]

    def _usable(self, member: int) -> list[TrialRecord]:
        """A member's last two whole stretches. Only these keep their checkpoints."""
        recent = reversed(self._members[member][-2 - 2 * MAX_FAILURES :])
        whole = (each for each in recent if each.state == "complete" and each.restart[1])
        return list(itertools.islice(whole, 2))[::-1]

    def _parent(self, member: int, rng: random.Random) -> TrialRecord | None:
        own = self._members[member][-1]
        alive = own.state == "complete"
        step = _reached(own) if alive else _lineage(own)["start"]
        rivals = []
        for other in self._members:
            # Compare like with like: a member that is ahead is judged by its stretch nearest to this one.
            usable = [each for each in self._usable(other) if _paused(each) and _reached(each) < self._steps]
            if usable and (other != member or not alive):
                rivals.append(next((each for each in usable if _reached(each) >= step), usable[-1]))
        ranked = sorted(
            [*rivals, *([own] if alive else [])],
            key=lambda each: (self._state.score(each), _lineage(each)["member"]),
        )
        few = max(1, int(len(ranked) * SHARE))
        if alive and (not rivals or all(own is not each for each in ranked[-few:])):
            return own
        return rng.choice(ranked[:few]) if ranked else None


def _lineage(stretch: TrialRecord) -> Lineage:
    assert stretch.lineage is not None
    return stretch.lineage


def _paused(trial: TrialRecord) -> bool:
    """Whether a stretch stopped at its interval, and not because the objective came to its own end."""
    return trial.cause == "stretch"


def _reached(trial: TrialRecord) -> int:
    step = trial.attempts[-1].last_step()
    return _lineage(trial)["until"] if step is None else step


def _explore(param: Param, old: Json, label: str, rng: random.Random) -> Any:
    """A value near the old one. Steps are shares of the range, not factors, which could never leave zero."""
    if label not in old or not param.contains(old[label]) or rng.random() < RESAMPLE:
        return param.at(rng.random())
    value, direction = old[label], rng.choice((-1, 1))
    if isinstance(param, Choice) and all(isinstance(each, int | float) for each in param.values):
        ordered = sorted(param.values)
        return ordered[min(max(ordered.index(value) + direction, 0), param.size - 1)]
    if not isinstance(param, Uniform | Integer | Distribution):
        return value
    if not isinstance(param, Distribution) and param.log:
        return param.snap(value * 1.25**direction)
    if isinstance(param, Distribution):
        return param.at(abs(1 - abs(1 - abs(param.quantile(value) + 0.1 * direction))))
    stride = max(0.1 * (param.high - param.low), param.step or 0)
    moved = param.snap(value + direction * stride)
    return moved if moved != value else param.snap(value - direction * stride)
