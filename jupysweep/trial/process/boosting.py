"""The rounds of a fit of XGBoost or LightGBM.

A resumed fit runs its loop from the first round, so that early stopping and other callbacks see them all. The rounds
that the checkpoint has are skipped, and only their scores are given again.
"""

import math
import time
from typing import Any

from jupysweep.spec.values import Json
from jupysweep.trial.process import checkpoints
from jupysweep.trial.process.fits import Fit

SAVE_EVERY_S = 1.0  # At most; and saving takes no more than a twentieth of the time.
RETRAIN_S = 60.0


class Rounds:
    """A round is reported once the next one begins, or the fit ends: only then is it known which is the last.

    Attributes:
        restored: The checkpoint's booster.
        scores: Each round's, as the library gave them.
        done: How many rounds earlier attempts have reported.
    """

    def __init__(self, fit: Fit, kind: type, saves: bool) -> None:
        self._fit, self._saves = fit, saves and fit.saves
        found = checkpoints.load(fit.saved) if saves and fit.saved else None
        self.restored: Any = found if isinstance(found, kind) and hasattr(found, "sweep_rounds") else None
        self._before: Json = vars(self.restored).pop("sweep_rounds") if self.restored is not None else {}
        self.scores: list[Any] = self._before.get("scores", [])
        self.done = len(self.scores)
        self._began = time.monotonic() - self._before.get("seconds", 0)
        self._save_at = time.monotonic() + SAVE_EVERY_S
        self._held: Json | None = None
        self._best = self._before.get("best", math.inf)

    def skips(self, is_random: bool) -> bool:
        """Neither library saves its random state. Where that matters, a short fit is done again, which is exact."""
        is_short = self._before.get("seconds", 0) < RETRAIN_S
        is_same = self._before.get("params") == self._fit.context["params"]
        return self.restored is not None and not (is_random and is_short and is_same)

    def hold(self, index: int, scores: Any, row: Json) -> None:
        if index == len(self.scores):
            self.scores.append(scores)
            self._held = row

    def release(self, booster: Any, is_last: bool) -> None:
        row, self._held, step = self._held, None, len(self.scores)
        if row is None:
            return
        context = self._fit.context
        value = context["signs"][0] * row.get(context["metrics"][0], math.nan)
        is_best = value < self._best and context["score"] == "best"
        self._best = min(self._best, value)
        ends_stretch = step >= (context["until"] or math.inf)
        if not (self._saves and (is_last or is_best or ends_stretch or time.monotonic() > self._save_at)):
            self._fit.report(row, step)
            return
        began = time.monotonic()
        about = {"seconds": began - self._began, "params": context["params"], "best": self._best}
        booster.sweep_rounds = about | {"scores": self.scores, "fit": self._fit.number}
        try:
            self._fit.report(row, step, booster)
        finally:
            del booster.sweep_rounds
        self._save_at = time.monotonic() + max(SAVE_EVERY_S, 20 * (time.monotonic() - began))
