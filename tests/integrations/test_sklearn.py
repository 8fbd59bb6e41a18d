"""`SweepSearchCV`, beside the `RandomizedSearchCV` whose place it takes."""

import pickle
import shutil

import numpy
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GroupKFold, RandomizedSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from support import until

import jupysweep as js
from jupysweep.sklearn import SweepSearchCV

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

X, Y = load_iris(return_X_y=True, as_frame=True)
PIPELINE = Pipeline([("scale", StandardScaler()), ("model", SVC())])
SPACES = [
    {
        "scale": [StandardScaler(), MinMaxScaler(), "passthrough"],
        "model": [SVC()],
        "model__C": stats.loguniform(0.01, 10),
    },
    {
        "model": [LogisticRegression()],
        "model__C": numpy.logspace(-2, 1, 4),
        "model__class_weight": [None, {0: 2}],
    },
    {
        "model": [KNeighborsClassifier(), KNeighborsClassifier(p=1)],
        "model__n_neighbors": stats.randint(1, 30),
    },
]


def two_scores(model, x, y):
    return {"acc": accuracy_score(y, model.predict(x)), "size": len(y)}


CASES = {
    "spaces": (PIPELINE, SPACES, {"n_iter": 9, "cv": 3}, {}),
    "scorers": (
        SVC(),
        {"C": stats.expon()},
        {
            "scoring": ["f1_macro", "accuracy"],
            "refit": "accuracy",
            "cv": GroupKFold(3),
            "return_train_score": True,
        },
        {"groups": numpy.arange(150) % 7, "sample_weight": numpy.linspace(1, 2, 150)},
    ),
    "failures": (SVC(), {"C": [-1, -2, -3, 1], "kernel": ["rbf"]}, {"random_state": 3}, {}),
    "callable": (
        SVC(),
        {"C": [0.1, 1, -1]},
        {"scoring": two_scores, "refit": "acc", "cv": 2, "error_score": 0},
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_gives_what_randomized_search_gives(case):
    estimator, spaces, options, fit = CASES[case]
    options = {"n_iter": 4, "random_state": 0} | options
    ours = clone(SweepSearchCV(estimator, spaces, **options)).fit(X, Y, **fit)
    theirs = RandomizedSearchCV(estimator, spaces, **options).fit(X, Y, **fit)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for name, column in theirs.cv_results_.items():
        if name == "params":
            assert repr(ours.cv_results_[name]) == repr(column)
        elif not name.endswith("_time") and not name.startswith("param_"):
            numpy.testing.assert_array_equal(ours.cv_results_[name], column, name)
    assert (ours.best_index_, ours.best_score_) == (theirs.best_index_, theirs.best_score_)
    assert ours.sweep_.candidates[0].mean == pytest.approx(ours.best_score_)
    saved = pickle.dumps(ours)
    shutil.rmtree("sweeps")
    assert (pickle.loads(saved).predict(X) == theirs.predict(X)).all()


def test_it_learns_with_another_sampler_and_nests():
    search = SweepSearchCV(PIPELINE, SPACES, n_iter=7, cv=2, sampler="auto", random_state=0, on=js.Local(2))
    assert min(cross_val_score(search, X, Y, cv=2)) > 0.8
    assert len(search.fit(X, Y).cv_results_["params"]) == 7


def test_an_interrupted_search_goes_on(monkeypatch):
    def stop_early(sweep, on):
        sweep.start(js.Local(1))
        until(lambda: sweep.best)
        raise KeyboardInterrupt

    search = SweepSearchCV(SVC(), {"C": stats.expon()}, n_iter=30, cv=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(js.Sweep, "run", stop_early)
        search.fit(X, Y)
    first = search.sweep_
    assert search.fit(X, Y).sweep_.path == first.path
    assert (len(first.trials), len(search.cv_results_["params"])) == (60, 30)


def test_errors_are_scikit_learns_own():
    with pytest.raises(ValueError, match="'C' parameter of SVC"):
        SweepSearchCV(SVC(), {"C": [-1, 1]}, cv=2, error_score="raise").fit(X, Y)
    with pytest.raises(ValueError, match="All the 2 fits failed"):
        SweepSearchCV(SVC(), {"C": [-1]}, cv=2).fit(X, Y)
    with pytest.raises(ValueError, match="Invalid parameter 'c'"):
        SweepSearchCV(SVC(), {"c": [1]}, cv=2).fit(X, Y)
