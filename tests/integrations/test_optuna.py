"""An Optuna objective, sampler or pruner does here what it does in Optuna."""

import time
from pathlib import Path

import optuna
import optuna.integration
import pytest
from optuna.artifacts import FileSystemArtifactStore, get_all_artifact_meta, upload_artifact
from support import states

import jupysweep as js
from jupysweep.search.policy import Written
from jupysweep.search.storage import FoldStorage

pytestmark = pytest.mark.slow


def test_an_optuna_objective_runs_unchanged():
    def objective(trial):
        x = trial.suggest_float("x", -1, 1)
        kind = trial.suggest_categorical("kind", ["plain", "deep"])
        if kind == "deep":
            trial.suggest_int("layers", 1, 3)
        trial.set_user_attr("note", kind)
        for step in range(5):
            trial.report(x * x, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x * x

    pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
    sweep = js.Sweep(objective, trials=20, pruner=pruner, seed=0).run(js.Local(1))
    assert set(states(sweep)) == {"complete", "pruned"}
    assert all(("layers" in t.params) == (t.user_attrs["note"] == "deep") for t in sweep.trials)
    assert sweep.study.best_params == sweep.best.params


def test_a_pruner_is_asked_when_the_objective_asks():
    def objective(trial):
        for step in range(1, 21):
            trial.report(trial.number, step)
            if step % 10 == 0 and trial.should_prune():
                raise optuna.TrialPruned
        return trial.number

    plain = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(1, 3))
    plain.optimize(objective, n_trials=4)
    sweep = js.Sweep(objective, trials=4, pruner="asha").run(js.Local(1))
    expected = [(trial.state.name.lower(), trial.last_step) for trial in plain.trials]
    assert [(trial.state, len(trial.history)) for trial in sweep.trials] == expected
    assert ("pruned", 10) in expected


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_no_trial_starts_while_the_sampler_finds_that_it_has_tried_everything():
    class Pensive(optuna.samplers.BruteForceSampler):
        def after_trial(self, *args):
            time.sleep(0.3)
            super().after_trial(*args)

    sweep = js.Sweep(lambda trial: trial.suggest_int("x", 0, 2), sampler=Pensive()).run(js.Local(1))
    assert sorted(trial.params["x"] for trial in sweep.trials) == [0, 1, 2]


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_the_best_trial_meets_its_constraints():
    def objective(trial):
        x = trial.suggest_int("x", 0, 3)
        trial.set_constraint("large enough", 2 - x)
        return x

    sweep = js.Sweep(objective, sampler="grid", name="s").run(js.Local(1))
    for handle in (sweep, js.open("s")):
        assert handle.best.params == handle.study.best_params == {"x": 2}
        assert handle.pareto == [handle.best]


def test_a_failure_between_suggestions_does_not_shrink_what_is_modelled():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        assert trial.number not in (0, 2)
        y = trial.suggest_float("y", 0, 1)
        assert trial.number != 3
        return x + y

    sweep = js.Sweep(objective, trials=5, sampler="cmaes").run(js.Local(1))
    shown = shown_to_the_sampler(sweep)
    assert optuna.search_space.intersection_search_space(shown).keys() == {"x", "y"}
    assert shown[3].value == float("inf")


def test_a_parameter_that_is_added_later_is_modelled():
    sweep = js.Sweep(lambda x, y=0: x + y, {"x": js.uniform(0, 1)}, trials=2, sampler="cmaes").run()
    sweep.update(space={"x": js.uniform(0, 1), "y": js.uniform(0, 1)}, trials=4)
    shown = shown_to_the_sampler(sweep.run())
    assert optuna.search_space.intersection_search_space(shown).keys() == {"x", "y"}


def shown_to_the_sampler(sweep):
    mirror = FoldStorage(sweep._store.refresh(), Written(), is_tpe=False)
    mirror.sync()
    return mirror.trials


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_an_odd_enqueued_value_costs_only_its_own_trial():
    def objective(trial):
        return sum(trial.suggest_categorical("shape", [(1, 1), (2, 2)])) * trial.suggest_float("x", 0, 1)

    sweep = js.Sweep(objective, trials=15)
    for params in ({"shape": "round"}, {"shape": (2, 2), "x": 0.5}, {"shape": (1, 1), "x": 7}):
        sweep.enqueue(params)
    bad, exact, outside, *_ = sweep.run(js.Local(1)).trials
    assert states(sweep) == ["failed"] + ["complete"] * 14
    assert "'round', which is not among" in bad.error
    assert (exact.metrics["value"], outside.metrics["value"]) == (2, 14)
    assert sweep.study.trials[2].params["x"] == 7


@pytest.mark.parametrize("sampler", ["grid", optuna.samplers.GridSampler({"a": [0, 1], "b": [0, 1]})])
def test_an_enqueued_trial_takes_no_point_from_a_grid(sampler):
    sweep = js.Sweep(
        lambda trial: trial.suggest_int("a", 0, 1) + trial.suggest_int("b", 0, 1), sampler=sampler
    )
    sweep.enqueue({"a": 1})
    trials = sweep.run(js.Local(1)).trials
    assert set(states(sweep)) == {"complete"}
    assert trials[0].params["a"] == 1
    assert len({(trial.params["a"], trial.params["b"]) for trial in trials}) == 4


def test_the_trial_may_have_any_name_and_be_handed_on():
    def inner(trial, scale):
        assert optuna.integration  # A module of a class of its own.
        return scale * trial.suggest_int("x", 1, 1)

    def optional(trial=None):
        return trial.suggest_int("x", 2, 2) if trial else 0

    class Callable:
        def __call__(self, t):
            return t.suggest_int("x", 2, 2)

    for objective in (lambda t: inner(t, 2), optional, Callable()):
        assert js.Sweep(objective, trials=1).run().best.metrics == {"value": 2}


def test_the_study_in_a_trial_is_the_whole_one():
    def objective(trial):
        x, study = trial.suggest_int("x", 0, 99), trial.study
        if trial.number == 0:
            study.enqueue_trial({"x": 100})
            study.set_user_attr("data", "digits")
            Path("model").touch()
            upload_artifact(
                artifact_store=FileSystemArtifactStore("."), file_path="model", study_or_trial=trial
            )
        else:
            trial.set_user_attr("seen", [study.best_value, len(study.trials), study.user_attrs["data"]])
            study.stop()
        return x

    sweep = js.Sweep(objective, sampler="random").run(js.Local(1))
    first, second = sweep.trials
    assert (second.params, second.user_attrs["seen"]) == ({"x": 100}, [first.params["x"], 2, "digits"])
    study = js.open(sweep.path).study
    assert (sweep.status, study.user_attrs) == ("finished", {"data": "digits"})
    assert [each.filename for each in get_all_artifact_meta(study.trials[0], storage=study._storage)] == [
        "model"
    ]


def test_with_no_pruner_should_prune_is_optunas_default():
    def objective(trial):
        trial.report(trial.number, 0)
        if trial.should_prune():
            raise optuna.TrialPruned
        return None if trial.number == 1 else trial.number

    plain = optuna.create_study()
    plain.optimize(objective, n_trials=8)
    with pytest.warns(UserWarning, match="median pruner"):
        study = js.Sweep(objective, trials=8).run(js.Local(1)).study
    assert [(t.state, t.value) for t in study.trials] == [(t.state, t.value) for t in plain.trials]
    assert "pruned" not in states(js.Sweep(objective, trials=8, pruner="none").run(js.Local(1)))


def test_a_grid_goes_on_when_it_is_reopened():
    def sweep(**more):
        return js.Sweep(lambda trial: trial.suggest_int("x", 0, 9), name="s", **more).run(js.Local(1))

    sweep(sampler="random", trials=3)
    for trials in (5, 20):
        found = sweep(sampler=optuna.samplers.GridSampler({"x": [0, 1, 2, 3]}), trials=trials).trials
    assert sorted(trial.params["x"] for trial in found[3:]) == [0, 1, 2, 3]


def test_a_parameter_that_is_never_asked_for_ends_the_sweep_early():
    sweep = js.Sweep(lambda trial: trial.suggest_float("rate", 0, 1), {"lr": js.uniform(0, 1)}, trials=50)
    with pytest.raises(js.SweepError, match="never asked for 'lr'"):
        sweep.run(js.Local(1))
    assert states(sweep) == ["failed"] * 2


def test_an_objective_that_enqueues_keeps_within_the_budget():
    def objective(trial):
        trial.study.enqueue_trial({"x": 3})
        return trial.suggest_int("x", 0, 9)

    assert states(js.Sweep(objective, trials=3).run(js.Local(1))) == ["complete"] * 3


@pytest.mark.parametrize(
    "pruner", ["asha", "hyperband", "auto", optuna.pruners.SuccessiveHalvingPruner(2, 2)]
)
def test_a_trial_that_is_better_at_every_step_is_not_pruned_for_reporting_more_often(pruner):
    def train(every, offset):
        for step in range(every, 82, every):
            js.report(value=offset + 50 / step, step=step)

    sweep = js.Sweep(train, {"every": [2, 27], "offset": js.uniform(0, 9)}, pruner=pruner, trials=9)
    for offset in range(8, 0, -1):
        sweep.enqueue({"every": 27, "offset": offset / 10})
    sweep.enqueue({"every": 2, "offset": 0})
    assert sweep.run(js.Local(1)).trials[-1].state == "complete"


def test_an_ablation_into_a_branch_that_never_ran_takes_the_middle_of_its_range():
    def objective(trial):
        width = trial.suggest_float("width", 0, 1)
        if trial.suggest_categorical("kind", ["plain", "deep"]) == "deep":
            return width + trial.suggest_int("layers", 1, 9)
        return width

    sweep = js.Sweep(objective, trials=1)
    sweep.enqueue({"kind": "plain"})
    best, changed = sweep.run().ablate(kind="deep").run().trials
    assert changed.params == best.params | {"kind": "deep", "layers": 5}


def test_the_study_has_a_choice_of_tuples_as_tuples():
    sweep = js.Sweep(lambda trial: sum(trial.suggest_categorical("sizes", [(3, 1)])), trials=1)
    assert sweep.run().study.best_params == {"sizes": (3, 1)}
