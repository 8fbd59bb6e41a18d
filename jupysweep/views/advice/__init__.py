"""What an expert would say on seeing a sweep. False advice is worse than none, so each kind needs strong evidence."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from jupysweep.record.state.sweep import State
from jupysweep.views.advice import curves, pruning, resources, space
from jupysweep.views.advice.finding import Finding
from jupysweep.views.summary import group_name

MAX_OF_GROUPS = 3


@dataclass(frozen=True)
class Advice:
    """A piece of advice on a sweep.

    Attributes:
        kind: "edge", "unconverged", "overfit", "noise", "failures", "pruning", "idle" or "memory".
        text: What it is, with the evidence.
        apply: Fixes the problem, where one step can; else None. `fix` says what that does.
    """

    kind: str
    text: str
    fix: str | None = None
    apply: Callable[[], object] | None = None

    def __repr__(self) -> str:
        return f"Advice({self.kind!r}, {self.text!r})"


def _of_search(state: State, is_finished: bool) -> list[Finding]:
    found = [*space.edges(state), *space.failures(state), *curves.courses(state)]
    return [*found, *curves.noise(state)] if is_finished else found


def on(
    state: State, is_finished: bool, update: Callable[..., object], confirm: Callable[[], object]
) -> list[Advice]:
    if state.definition.each:  # A fix for one group would give it more tuning than the others.
        each = ((group, finding) for group in state.groups for finding in _of_search(group, is_finished))
        found = [
            Finding(finding.kind, f"In the group {group_name(group)}: {finding.text}")
            for group, finding in itertools.islice(each, MAX_OF_GROUPS)
        ]
    else:
        found = _of_search(state, is_finished)
        found += pruning.savings(state) if is_finished else ()
    if not state.definition.sizer:  # Their fixes would replace the function.
        found += [*resources.idle(state), *resources.memory(state)]
    advice = []
    for kind, text, fix, changes in found:
        apply: Callable[[], object] | None = None
        if changes:
            apply = functools.partial(update, **changes)
        elif fix:
            apply = confirm
        advice.append(Advice(kind, text, fix, apply))
    return advice
