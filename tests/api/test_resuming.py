"""An interrupted trial ends as a whole one does."""

import warnings

import pytest
from support import until, write

import jupysweep as js

pytestmark = pytest.mark.slow

HEAD = """
import os, random, time
import numpy
import jupysweep as js

def hold(epoch):
    while epoch == 2 and not os.path.exists(os.path.expanduser("~/.go")):
        time.sleep(0.02)
"""
SHAPES = {
    "restores first": """
def train(x):
    done = js.restore() or 0
    split = random.random() + numpy.random.rand()
    for epoch in range(done + 1, 5):
        js.report(value=random.random() + numpy.random.rand(), split=split, checkpoint=epoch)
        hold(epoch)
""",
    "splits first": """
def train(x):
    split = random.random() + numpy.random.rand()
    epoch = js.restore() or 0
    while epoch < 4:
        epoch += 1
        js.report(value=random.random() + numpy.random.rand(), split=split, checkpoint=epoch)
        hold(epoch)
""",
    "trains in a generator": """
def epochs(done):
    split = random.random()
    for epoch in range(done + 1, 5):
        yield epoch, split, random.random()

def train(x):
    for epoch, split, loss in epochs(js.restore() or 0):
        js.report(value=loss, split=split, checkpoint=epoch)
        hold(epoch)
""",
    "reports at the last batch": """
def train(x):
    for epoch in range((js.restore() or 0) + 1, 5):
        for position, batch in enumerate(numpy.random.rand(3)):
            if position == 2:
                js.report(value=batch, checkpoint=epoch)
        hold(epoch)
""",
    "draws its folds in the loop's head": """
def train(x):
    done = js.restore() or 0
    for fold, rows in enumerate(numpy.random.rand(4), 1):
        if fold > done:
            js.report(value=rows + random.random(), checkpoint=fold)
            hold(fold)
""",
    "reports in a helper": """
def save(epoch, **metrics):
    js.report(metrics, checkpoint=epoch)

def fit(done, split):
    for epoch in range(done + 1, 5):
        save(epoch, value=sum(numpy.random.permutation(99)[:5]), split=split)
        hold(epoch)

def train(x):
    fit(js.restore() or 0, random.random())
""",
}


def straight_and_resumed(shape, workdir, monkeypatch, on=None, home=None):
    write("training.py", HEAD + shape)
    home = home or workdir / ".home"
    home.mkdir(exist_ok=True)
    if on is None:
        monkeypatch.setenv("HOME", str(home))
    monkeypatch.syspath_prepend(workdir)
    from training import train

    resumed, straight = (
        js.Sweep(train, {"x": 1}, name=name, seed=5, ignore=[str(home)]) for name in ("resumed", "straight")
    )
    resumed.start(on)
    until(lambda: resumed.trials and len(resumed.trials[0].history) == 2)
    resumed.stop()
    (home / ".go").touch()
    return straight.run(on).best, resumed.run(on).best


@pytest.mark.parametrize("shape", SHAPES)
def test_it_splits_its_data_as_before_and_continues_its_shuffles(shape, workdir, monkeypatch):
    straight, resumed = straight_and_resumed(SHAPES[shape], workdir, monkeypatch)
    assert resumed.attempts == 2 and resumed.history == straight.history
    assert len({row["value"] for row in resumed.history}) == 4


def test_the_generators_follow_a_checkpoint_to_an_ssh_host(hosts, workdir, monkeypatch):
    straight, resumed = straight_and_resumed(
        SHAPES["restores first"], workdir, monkeypatch, js.SSH(["h1"]), hosts.folder("h1") / "home"
    )
    assert resumed.attempts == 2 and resumed.history == straight.history


@pytest.mark.parametrize("gives_steps", [True, False])
def test_a_trial_that_restores_its_model_and_not_its_step_trains_no_longer_than_others(gives_steps):
    def train(x):
        trained = js.restore() or 0
        for step in range(1, 4):
            js.report(value=trained + step, step=step if gives_steps else None, checkpoint=trained + step)
            assert (x, js.current().attempt) != (3, 0)

    sweep = js.Sweep(train, {"x": [1, 2, 3]}, sampler="grid", retries=1).run(js.Local(1))
    assert [(trial.metrics["value"], trial.attempts) for trial in sweep.trials] == [(3, 1), (3, 1), (3, 3)]
    assert "ran all its steps once more" in sweep.problems[0]


def test_a_checkpoint_from_before_the_score_says_so():
    def train(every):
        for epoch in range(1, 7):
            js.report(value=-epoch, checkpoint=None if epoch % every else epoch)

    current, outdated = js.Sweep(train, {"every": [3, 4]}).run().trials
    with pytest.warns(UserWarning, match="checkpoint is from step 4, and its 'value' is from step 6"):
        assert outdated.restore() == 4
    with warnings.catch_warnings(action="error"):
        assert current.restore() == 6
