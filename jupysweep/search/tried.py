"""The points of the space that have been tried, and the numbers of the draws that have been made."""

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord


class Tried:
    """What has been tried. It follows the state at a cost that does not grow with it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._points: set[str] = set()
        self._unstarted: list[TrialRecord] = []
        self._counted = self._draw = 0

    def points(self) -> set[str]:
        """The points that have been tried, each as `Space.key` gives it."""
        state = self._state
        if self._unstarted or self._counted < len(state.trials.current):
            trials = self._unstarted + state.trials.current[self._counted :]
            self._counted = len(state.trials.current)
            self._unstarted = [
                trial for trial in trials if not trial.first_claim and trial.state == "waiting"
            ]
            self._points.update(
                filter(None, (state.definition.space.key(t.given) for t in trials if t.first_claim))
            )
        return self._points

    def next_draw(self) -> int:
        while self._draw in self._state.search.drawn:
            self._draw += 1
        return self._draw
