"""What a function's source shows that it keeps between calls, and which argument is its Optuna trial."""

import pytest

from jupysweep.project.inspection import trial_argument
from jupysweep.project.statements import kept_between_calls


def test_enclosed_variables_that_gather_results_are_found():
    calls, scores, cache, config = 0, {}, {}, {"lr": 1}

    def train(x):
        nonlocal calls
        calls += 1
        scores[x] = cache[x] = config["lr"] = x
        own = []
        own.append(x)

    assert kept_between_calls(train) == ["calls", "scores"]


def test_an_objects_best_so_far_is_found_but_not_what_it_fills_once():
    class Objective:
        best, size = 9, 0

        def __call__(self, x):
            self.best = min(self.best, x)
            if self.size is None:
                self.size = 1

    assert kept_between_calls(Objective()) == ["self.best"]


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (lambda trial: 0, [], "trial"),
        (lambda trial: 0, ["trial"], None),
        (lambda t, x: t.suggest_int("n", 0, 1), ["x"], "t"),
        (lambda t, x: t.suggest_int("n", 0, 1), [], None),
        (lambda t: 0, [], None),
        (lambda config: config.suggest_int("n", 0, 1), [], None),
        (lambda trial=None: trial.suggest_int("n", 0, 1), [], "trial"),
        (lambda x, trial=None: trial.suggest_int("n", 0, 1), ["x"], None),
    ],
)
def test_the_argument_that_is_an_optuna_trial(function, given, expected):
    assert trial_argument(function, given) == expected
