"""Advice on the best trials: how their curves end, and whether the lead is real."""

import itertools
import math
import statistics
from collections.abc import Iterator

from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import canonical
from jupysweep.views.advice.finding import Finding
from jupysweep.views.statistics import difference
from jupysweep.views.summary import number_text

TOP = 3  # The best candidates, which must all agree.
STILL_GAINING = 0.08  # Of the whole gain, in the last quarter.
TURNED = 0.1  # Of the whole gain, lost again.


def _trend(state: State, trial: TrialRecord) -> list[float]:
    """A trial's curve of the objective, signed so that lower is better; empty unless every point is finite."""
    trend = trial.end.get("trend", []) if trial.end else []
    return [state.goal.sign * each for each in trend] if all(map(math.isfinite, trend)) else []


def _jitter(trend: list[float]) -> float:
    """The deviation of a point from a smooth curve."""
    bends = [abs(a - 2 * b + c) for a, b, c in zip(trend, trend[1:], trend[2:], strict=False)]
    return statistics.median(bends[len(bends) // 4 :]) / 1.65


def _late_gain(trend: list[float]) -> float:
    """The share of a curve's gain that came in its last quarter; 0 if that may be noise."""
    count = max(2, round((len(trend) - 1) / 4) + 1)
    slope = statistics.linear_regression(range(count), trend[-count:]).slope
    error = _jitter(trend) * math.sqrt(12 / (count**3 - count))
    whole = trend[0] - min(trend)
    return -slope * (len(trend) - 1) / 4 / whole if whole > 0 and -slope > 2.5 * error else 0


def _loss(trend: list[float]) -> float:
    """How much worse a curve's end is than its best stretch; 0 if that is little, or may be noise."""
    width = max(1, len(trend) // 8)
    means = [statistics.fmean(trend[n : n + width]) for n in range(len(trend) - width + 1)]
    lost = means[-1] - min(means)
    is_early = means.index(min(means)) < 0.8 * len(means)
    if is_early and lost > max(TURNED * (trend[0] - min(means)), 5 * _jitter(trend) / width**0.5):
        return lost
    return 0


def courses(state: State) -> Iterator[Finding]:
    best = [candidates.median(state, each) for each in candidates.ranked(state)[:TOP]]
    trends, name = [_trend(state, trial) for trial in best], state.goal.name
    if len(best) < TOP or not all(trends) or state.definition.pbt:
        return
    which = f"The best {TOP} (trials {', '.join(str(each.number) for each in best)})"
    if (gain := min(map(_late_gain, trends))) > STILL_GAINING:
        yield Finding(
            "unconverged",
            f"{which} were still improving: {min(gain, 1):.0%} or more of their gain in {name} came in their last "
            "quarter. Train for longer, since the ranking may change.",
        )
    # A trial that is scored by its best, or that returned it, has lost nothing.
    is_last = all(
        abs(state.score(t) - own[-1]) < abs(state.score(t) - min(own))
        for t, own in zip(best, trends, strict=True)
    )
    if is_last and all(map(_loss, trends)):
        turn, end = (number_text(state.goal.sign * each) for each in (min(trends[0]), trends[0][-1]))
        yield Finding(
            "overfit",
            f"{which} got worse towards the end: the best one's {name} reached {turn}, and ended at "
            f"{end}. In a new sweep, give "
            'score="best", or train for less long.',
        )


def noise(state: State) -> Iterator[Finding]:
    """Advice when the best candidate's lead is within the noise, which only repeats can show."""
    whole = (each for each in candidates.ranked(state) if candidates.is_whole(state, each))
    pair, name = list(itertools.islice(whole, 2)), state.goal.name
    if len(pair) < 2 or len(state.definition.repeat_points) < 2 or len(state.definition.metrics) > 1:
        return
    values = (
        {canonical(t.repeat): t.metrics[name] for t in candidates.results(state, each)} for each in pair
    )
    gap, low, high, _ = difference(*values)
    if low < 0 < high:
        yield Finding(
            "noise",
            f"The lead of candidate {pair[0].number} over {pair[1].number} is within the noise: {name} differs by "
            f"{number_text(gap, 3)}, with a 95% interval from {number_text(low, 3)} to {number_text(high, 3)}.",
            "Confirm the best three on ten fresh seeds",
        )
