"""Learning from another tool's results, as people export them."""

import json
from pathlib import Path

import optuna
import pandas
import pytest

import jupysweep as js
from jupysweep.project.arguments import read_definition
from jupysweep.sweep import read_warm

SPACE = {
    "lr": js.loguniform(1e-4, 1),
    "net": {"depth": js.integer(1, 8)},
    "opt": ["adam", "sgd"],
    "aug": [True, False],
}
BEST = {"lr": 0.01, "net.depth": 4, "opt": "sgd", "aug": True}
WORSE = {"lr": 0.5, "net.depth": 2, "opt": "adam", "aug": False}
EXPECTED = [(BEST, [-0.9]), (WORSE, [-0.25])]


def learnt(source, space=SPACE, **more):
    given, files = read_definition(
        ["t", "${args}"], space=space, maximize="acc", warm=read_warm(source, None), **more
    )
    return [(each["point"], each.get("scores")) for each in json.loads(files[given["warm"]["file"]])]


@pytest.mark.parametrize(
    "text",
    [
        "lr,net.depth,opt,aug,acc\n0.5,2,adam,False,0.25\n0.01,4,sgd,True,0.9\n",
        '"Name","State","lr","net.depth","opt","aug","acc"\n"a","finished","0.5","2","adam","false","0.25"\n'
        '"b","finished","0.01","4","sgd","true","0.9"\n"c","running","0.1","1","sgd","true","0.99"\n'
        '"d","finished","0.1","1","sgd","true",""\n',
        "\ufeffsep=;\r\nMy runs;;\r\n\r\nlr;net.depth;opt;aug;acc\r\n"
        "0,5;2;adam;FALSE;0,25\r\n;;;;\r\n1,00E-02;4;sgd;TRUE;0,9\r\n",
        "LR\tnet.depth\topt\taug\tAcc \n0.5\t2.0\t adam\tFalse\t0.25\n0.01\t4.0\tsgd\tTrue\t0.9",
        ",number,value,params_lr,params_net.depth,params_opt,params_aug,state\n0,0,0.25,0.5,2,adam,False,COMPLETE\n"
        "1,1,0.9,0.01,4,sgd,True,COMPLETE\n",
        "acc,config/lr,config/net/depth,config/opt,config/aug\n0.25,0.5,2,adam,False\n0.9,0.01,4,sgd,True\n",
        "status,metrics.acc,params.lr,params.net.depth,params.opt,params.aug\nFINISHED,0.25,0.5,2,adam,False\n"
        "FINISHED,0.9,0.01,4,sgd,True\n",
    ],
    ids=["plain", "wandb", "spreadsheet", "tabs", "optuna", "ray", "mlflow"],
)
def test_a_csv_file(text):
    Path("runs.csv").write_bytes(text.encode())
    assert learnt("runs.csv") == EXPECTED


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"lr,accuracy\n0.1,1\n", "no column for the objective 'acc'"),
        (b"rate,acc\n0.1,1\n", "no finished run with any of the parameters"),
        (b"lr,acc\n0.1,90%\n", "row 1 of runs.csv: '90%' is not a number"),
        (b"lr,acc\n0,1,0,9\n", "more cells than its header"),
        (b"lr,lr,acc\n0.1,0.2,1\n", "could each be 'lr'"),
        ("lr,acc\n0.1,1\n".encode("utf-16"), "not UTF-8"),
        (b"", "no column for the objective"),
    ],
)
def test_a_file_that_is_unclear_is_refused(data, words):
    Path("runs.csv").write_bytes(data)
    with pytest.raises(js.SweepError, match=words):
        learnt("runs.csv")


def test_a_study_its_url_and_its_dataframe():
    study = optuna.create_study(study_name="old", storage="sqlite:///old.db", direction="maximize")
    for point in (WORSE, BEST, WORSE | {"lr": 0.3}):
        study.enqueue_trial(point)

    def objective(trial):
        trial.suggest_int("net.depth", 1, 8), trial.suggest_categorical("opt", ["adam", "sgd"])
        trial.suggest_categorical("aug", [True, False])
        return {0.01: 0.9, 0.5: 0.25}[trial.suggest_float("lr", 1e-4, 1)]

    study.optimize(objective, n_trials=3, catch=KeyError)
    expected = [*EXPECTED, (WORSE | {"lr": 0.3}, None)]
    assert learnt(study) == learnt("sqlite:///old.db") == learnt(study.trials_dataframe()) == expected
    optuna.create_study(study_name="other", storage="sqlite:///old.db")
    assert learnt("sqlite:///old.db#old") == expected
    for url, words in {"sqlite:///old.db": "Name one", "sqlite:///typo.db": "no file typo.db"}.items():
        with pytest.raises(js.SweepError, match=words):
            learnt(url)
    assert not Path("typo.db").exists()


def test_each_group_starts_from_the_best_run_that_has_its_values():
    frame = pandas.DataFrame({"data": ["a", "a", "b", "b"], "x": [0.1, 0.2, 0.7, 0.8], "acc": [9, 8, 1, 2]})
    sweep = js.Sweep(
        lambda data, x: {"acc": len(data) * x},
        {"x": js.uniform(0, 1)},
        each={"data": ["a", "b"]},
        maximize="acc",
        trials=1,
        sampler="auto",
        warm_start=frame,
    ).run()
    assert [each.best.params["x"] for each in sweep.groups] == [0.1, 0.8]
    sweep.to_dataframe().to_csv("own.csv")
    assert [point["x"] for point, _ in learnt("own.csv", {"x": js.uniform(0, 1)})] == [0.8, 0.1]
