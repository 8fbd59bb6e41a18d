"""The command line, and what it exports."""

import csv
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from distributed import LocalCluster
from playwright.sync_api import sync_playwright
from support import cli, opened, reported, running, states, until, write

import jupysweep as js
from jupysweep.cli import options

pytestmark = pytest.mark.slow

TRAIN = """
    import os, time, jupysweep as js
    def train(x, text="", gate=False):
        print("x is", x)
        js.report(loss=x, checkpoint=1)
        while gate and not os.path.exists("go"): time.sleep(0.02)
"""
RUN = ("model:train", "--minimize", "loss", "--name", "s")
HOSTILE = ["=1+1", " @SUM(A1)", "</td><script>document.title='hacked'</script>", 'é, "q"\n']


@pytest.fixture(autouse=True)
def model(workdir):
    write("model.py", TRAIN)


@pytest.fixture
def finished():
    def train(x, text):
        js.report(loss=x + 1)
        js.report(loss=x)

    return js.Sweep(train, {"x": [-1, 2], "text": HOSTILE}, name="s", minimize="loss").run()


def test_create_start_and_look():
    assert cli("create", *RUN, "x=3,1,2").stdout.strip() == str(Path("sweeps/s").absolute())
    done = cli("start", "s", "--slots", 1)
    assert "x=1" in done.stdout
    assert "\x1b" not in done.stderr + done.stdout
    assert "3 of 3 done" in done.stderr
    assert cli("list").stdout.split()[:2] == ["s", "finished"]
    assert "complete" in cli("status", "s").stdout
    status = json.loads(cli("status", "s", "--json").stdout)
    assert (status["status"], status["best"]["params"], len(status["trials"])) == ("finished", {"x": 1}, 3)
    assert cli("logs", "s", status["best"]["number"]).stdout == "x is 1\n"


def test_ctrl_c_stops_cleanly_and_says_how_to_go_on():
    with running("jupysweep", "run", *RUN, "x=1,2", "gate=true", stderr=subprocess.PIPE, text=True) as run:
        reported(opened("s"), 1)
        assert cli("pause", "s").stdout == "s: paused\n"
        assert cli("resume", "s").stdout == "s: running\n"
        run.send_signal(signal.SIGINT)
        said = run.communicate()[1]
    assert (run.returncode, js.open("s").status) == (130, "idle")
    assert "Traceback" not in said
    Path("go").touch()
    cli(*said.rpartition("To resume: jupysweep ")[2].split())
    assert states(js.open("s")) == ["complete"] * 2


def test_a_terminal_gets_a_live_table_and_a_bar():
    ours, theirs = pty.openpty()
    terminal = os.environ | {"TERM": "xterm-256color", "COLUMNS": "100"}
    with running("jupysweep", "run", *RUN, "x=1,2", stdout=theirs, stderr=theirs, env=terminal) as run:
        os.close(theirs)
        shown = b""
        while b"Results are in" not in shown:
            shown += os.read(ours, 1 << 16)
        assert run.wait() == 0
    os.close(ours)
    assert all(words in shown.decode() for words in ("━", "complete", "2 of 2 done"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "trian.py", "x=1"], "no script trian.py"),
        (["run", "model:trian", "x=1"], "Did you mean 'train'"),
        (["run", "missing.yaml"], "cannot read missing.yaml"),
        (["run", *RUN, "x=uniform(2,1)"], "Swap them"),
        (["run", *RUN, "x=1", "--gpus", "64"], "64 GPUs"),
        (["run", *RUN, "x=1", "--slurm", "--ssh", "a"], "different places"),
        (["status", "nothing"], "no sweep 'nothing'"),
    ],
)
def test_bad_input_is_one_message_and_status_2(arguments, words):
    said = cli(*arguments, status=2).stderr
    assert (words in said, said.count("\n")) == (True, 1), said
    assert not Path("sweeps").exists()


def test_a_sweep_that_fails_has_status_1_and_can_be_retried():
    write("train.py", "import sys; sys.argv[1]; print('loss:', open('data').read())")
    assert (
        "No such file"
        in cli("run", "train.py", "x=1,2", "--minimize", "loss", "--name", "s", status=1).stderr
    )
    write("data", "1")
    cli("retry", "s")
    cli("start", "s")
    assert states(js.open("s")) == ["complete"] * 2


def test_a_spreadsheet_takes_no_cell_for_a_formula(finished):
    cli("export", "s", "--csv", "out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["text"] for row in rows} == {"'=1+1", "' @SUM(A1)", *HOSTILE[2:]}
    assert {row["loss"] for row in rows} == {"-1", "2"}
    assert "Choose another path" in cli("export", "s", "--csv", "no/out.csv", status=2).stderr


@pytest.mark.browser
def test_the_html_report_stands_alone(finished):
    cli("export", "s", "--html", "out.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.goto(Path("out.html").absolute().as_uri())
        assert page.title() == "s"
        assert page.locator("script, link").count() == 0
        assert page.locator("td:has-text('</td><script>')").count() == 2
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 6


def test_optuna_dashboard_opens_the_export(finished):
    cli("export", "s", "--optuna", "sqlite:///out.db")
    assert "already" in cli("export", "s", "--optuna", "sqlite:///out.db", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch():
        try:
            return json.load(direct.open(f"http://127.0.0.1:{port}/api/studies/1"))
        except urllib.error.URLError:
            return None

    with running("optuna-dashboard", "sqlite:///out.db", "--host", "127.0.0.1", "--port", port):
        study = until(fetch)
    assert len(study["trials"]) == 8
    assert study["best_trials"][0]["values"] == [-1]
    assert study["has_intermediate_values"]


def test_start_amends_the_last_place_and_never_guesses_one():
    last = js.Slurm("gpu", slots=2)
    assert options.place({"slots": 4}, last) == js.Slurm("gpu", slots=4)
    assert options.place({"local": True, "slots": 4}, last) == js.Local(4)
    with LocalCluster(1, processes=False, dashboard_address=None) as cluster:
        sweep = js.Sweep(lambda x: x, {"x": [1, 2]}, name="s", trials=1).run(cluster)
    sweep.update(trials=2)
    assert "Name it again, with on= or --scheduler" in cli("start", "s", status=2).stderr
    cli("start", "s", "--local")
    assert states(sweep) == ["complete"] * 2


@pytest.mark.parametrize(
    ("flag", "metric", "target"), [("--maximize", "acc", 0.99), ("--minimize", "loss", None)]
)
def test_a_files_target_goes_with_its_metric(flag, metric, target):
    goal = "metric: {name: acc, goal: maximize, target: 0.99}"
    write("s.yaml", f"program: model.py\nmethod: random\n{goal}\nparameters: {{x: {{values: [1, 2]}}}}")
    cli("create", "s.yaml", "--name", "s", flag, metric)
    assert js.open("s").view.definition.target == target


def test_a_command_may_end_in_a_script_and_lose_a_conditional_flag():
    done = cli("sample", "env python model.py --m=${m} --x ${x} model.py", "x=1,2", "m=constant(9).when(x=2)")
    commands = sorted(json.loads(line)["command"][3:-1] for line in done.stdout.splitlines())
    assert commands == [["--m=9", "--x", "2"], ["--x", "1"]]


def test_a_dash_exports_to_standard_output():
    js.Sweep(lambda x: x, {"x": [1, 2]}, name="s").run()
    cli("export", "s", "--csv", "s.csv")
    assert cli("export", "s", "--csv", "-").stdout == Path("s.csv").read_text()
    assert "</table>" in cli("export", "s", "--html", "-").stdout and not Path("-").exists()


def test_help_lists_every_command_once_under_a_task():
    from jupysweep.cli.main import cli as group

    listed = re.findall(r"(?m)^  ([a-z-]+)  +[A-Z]", cli("--help").stdout.partition("Run a sweep:")[2])
    assert sorted(listed) == sorted(group.commands)
