"""The builder and the panel, clicked through in JupyterLab, with each effect checked in the sweep's folder."""

import json
import re

import pytest
from rigs.sweep_notebook import SWEEP, Notebook
from support import is_gone, states

pytestmark = pytest.mark.browser


def test_from_a_signature_to_the_best_trial_while_another_cell_runs():
    busy = "while not os.path.exists('enough'): time.sleep(0.05)"
    with Notebook("%sweep train", busy, "print(sweep.best.number, sweep.status)") as lab:
        lab.run(1)
        lab.type("trials", "6")
        lab.shows('minimize="loss", trials=6, pruner="auto"')
        lab.click("Start sweep")
        lab.shows("0 of 6 done")
        lab.start(2)
        lab.open_gate()
        lab.shows("6 of 6 done")
        lab.wait_for(".js-live img[alt='The history plot']")
        sweep = lab.sweep("train-1")
        lab.until(lambda: lab.column(0)[:1] == [str(sweep.best.number)] and len(lab.column(0)) == 6)
        lab.wait_for(".js-live .js-finished")
        (lab.root / "enough").touch()
        assert lab.finish(2) == ""
        assert lab.run(3).split() == [str(sweep.best.number), "finished"]
        assert lab.page_errors == []


def test_the_builder_checks_as_one_types_and_remembers():
    with Notebook("%sweep train --as s", "print(s.best.params['epochs'])", gate=999) as lab:
        lab.run(1)
        start = lab.cell(1).get_by_role("button", name="Start sweep")
        lab.type("low", "0")
        lab.wait_for(".js-param.js-invalid:has-text('must be above zero')")
        lab.until(lambda: start.is_disabled())
        lab.type("low", "1e-4")
        lab.cell(1).get_by_role("button", name="if", exact=True).first.click()
        lab.type("when", "kind=sgd")
        lab.shows('js.loguniform(0.0001, 0.1).when(kind="sgd")')
        lab.cell(1).get_by_role("button", name="✕").nth(3).click()
        lab.until(lambda: '"epochs"' not in lab.text(1))
        lab.click("+ Add parameter")
        lab.shows("Give it a name")
        lab.choose("kind", "fixed", 3)
        lab.type("values", "2", 3)
        lab.type("name", "epoch", 3)
        lab.wait_for(".js-param.js-invalid:has-text(\"Did you mean 'epochs'\")")
        lab.type("name", "epochs", 3)
        lab.type("gpus", "1.5")
        lab.shows("“GPUs a trial” must be a whole number")
        lab.type("gpus", "")
        lab.choose("sampler", "random")
        lab.choose("pruner", "none")
        lab.type("trials", "4")
        lab.shows('trials=4, sampler="random",\n')
        code = lab.cell(1).locator(".js-code").inner_text()
        lab.restart()
        lab.run(0)
        lab.run(1)
        lab.shows(code)
        start.click()
        lab.shows("4 of 4 done")
        assert all(("lr" in t.params) == (t.params["kind"] == "sgd") for t in lab.sweep("train-1").trials)
        assert lab.run(2).strip() == "2"


@pytest.mark.slurm
def test_the_builder_knows_the_partitions_and_the_panel_the_jobs(cluster):
    with Notebook("%sweep train --trials 3 --gpus 2 --pruner none --name s") as lab:
        lab.run(1)
        lab.choose("place", "Slurm")
        lab.choose("partition", "scavenge")
        lab.type("walltime", "5h")
        lab.shows("more time than it can get. Partition scavenge allows 4:00:00 a job")
        lab.type("walltime", "1h")
        lab.shows('js.Slurm(partition="scavenge", walltime="1:00:00")')
        cluster.submit("sleep 999", "--nodes=2", "--gres=gpu:2")
        lab.click("Start sweep")
        lab.click("Cluster")
        lab.shows("2 running · 1 job pending (")
        lab.wait_for(".js-live tr:has-text('pending')")
        lab.shows("GPU hours")
        lab.wait_for("img[alt='The timeline plot']")
        lab.click("Stop")
        lab.until(lambda: len(cluster.jobs()) == 1)


def test_every_tab_and_the_table():
    both = SWEEP.replace("--minimize loss", "--minimize loss --maximize acc --trials 12")
    with Notebook(both, gate=999) as lab:
        (lab.root / "fail-3").touch()
        lab.run(1)
        lab.wait_for(".js-live .js-finished")
        tabs = {"Curves": "curves", "Parallel": "parallel", "Parameters": "slices", "Pareto": "pareto"}
        for tab, kind in (
            tabs | {"Importances": "importances", "Cluster": "timeline", "History": "history"}
        ).items():
            lab.click(tab)
            lab.wait_for(f".js-live img[alt='The {kind} plot']")
        of_loss = lab.picture()
        lab.choose("plotted", "acc")
        lab.until(lambda: lab.picture() != of_loss)
        lab.click("trial")
        lab.until(lambda: lab.column(0) == list("01234567"))
        lab.click("Show trial 3")
        lab.shows("epoch 3 <i>of</i> 3")
        assert 'raise ValueError("<b>bad</b> luck")' in lab.wait_for(".js-detail .js-problem").inner_text()
        assert lab.cell(1).locator(".js-detail :is(b, i):has-text('bad')").count() == 0
        lab.wait_for(".js-detail img")
        lab.click("Next ›")
        lab.until(lambda: lab.column(0) == ["8", "9", "10", "11"])
        lab.click("trial ▴")
        lab.until(lambda: lab.column(0)[:2] == ["11", "10"])


def test_every_steering_control():
    with Notebook(SWEEP + " --trials 5") as lab:
        (lab.root / "fail-1").touch()
        lab.run(1)
        sweep = lab.sweep()
        lab.shows("2 running")
        lab.click("Pause")
        lab.until(lambda: sweep.status == "paused")
        lab.click("Show trial 0")
        lab.shows("epoch 1 <i>of</i> 0")
        lab.click("Show stack")
        lab.shows("in train")
        lab.click("Stop trial")
        lab.until(lambda: states(sweep) == ["stopped", "running"])
        lab.open_gate(2)
        lab.shows("Trial 1 failed: ValueError: <b>bad</b> luck")
        lab.click("Resume")
        lab.until(lambda: states(sweep)[2:] == ["running"] * 2)
        lab.click("Stop")
        lab.until(lambda: (sweep.status, states(sweep)[2:]) == ("idle", ["waiting"] * 2))
        lab.open_gate()
        lab.click("Start")
        lab.wait_for(".js-live .js-finished")
        (lab.root / "fail-1").unlink()
        lab.click("Retry 1 failed")
        lab.until(lambda: (sweep.status, states(sweep)) == ("finished", ["stopped"] + ["complete"] * 4))

        lab.click("Steer")
        lab.type("exact", "lr=fast")
        lab.click("Try these")
        lab.shows("must be a number")
        lab.type("exact", "lr=0.5 width=7")
        lab.click("Try these")
        lab.until(lambda: (sweep.status, sweep.trials[-1].params) == ("finished", {"lr": 0.5, "width": 7}))
        lab.type("values", "1, 2", 1)
        lab.click("Apply space")
        lab.shows("New trials draw from this space")
        lab.until(lambda: sweep.status == "finished")
        lab.type("trials", "9")
        lab.type("at-once", "1")
        lab.click("Set limits")
        lab.shows("9 of 9 done")
        assert {trial.params["width"] for trial in sweep.trials[6:]} <= {1, 2}
        assert sweep.view.definition.concurrency == 1


def test_it_is_a_good_guest():
    own_plots = """
import io, matplotlib
from matplotlib.figure import Figure
before = dict(matplotlib.rcParams)
for _ in range(8):
    figure = Figure()
    figure.subplots().loglog([1, 10, 100], label="$x^2$")
    figure.savefig(io.BytesIO())
print(dict(matplotlib.rcParams) == before)
"""
    with Notebook(SWEEP + " --trials 40", "sweep.wait()", own_plots) as lab:
        lab.run(1)
        sweep = lab.sweep()
        lab.shows("2 running")
        lab.interrupt()
        lab.run(1)
        lab.shows("2 running")
        assert len(sweep.view.summary().live) == 1

        lab.start(2)
        lab.click("Stop waiting", 2)
        consent = lab.page.get_by_role("button", name="Run Once")
        consent.or_(lab.cell(2).get_by_text("keeps running")).wait_for()
        if consent.is_visible():  # Newer JupyterLabs ask first, in an unsigned notebook.
            consent.click()
        assert "Sweep 's' keeps running" in lab.finish(2)
        assert "Traceback" not in lab.text(2)

        lab.click("Curves")
        lab.open_gate(30)
        assert lab.run(3).strip() == "True"
        lab.save()
        lab.reload()
        lab.open_gate()
        lab.shows("40 of 40 done")
        assert [trial.attempts for trial in sweep.trials] == [1] * 40


def test_a_restart_ends_the_sweep_and_a_saved_notebook_shows_the_last_picture():
    with Notebook(SWEEP + " --trials 5", gate=3) as lab:
        lab.run(1)
        sweep = lab.sweep()
        lab.until(lambda: re.search("<img.*(<tr>.*){4}", json.dumps(lab.outputs(1)[1])))
        assert not lab.cell(1).locator(".js-snapshot").is_visible()
        lab.until(lambda: all(trial.history for trial in sweep.trials) and len(sweep.trials) == 5)
        lab.save()
        lab.restart()
        lab.until(lambda: sweep.status == "idle" and is_gone(sweep.trials[4].metrics["pid"]))
        lab.reload()
        lab.wait_for(".js-snapshot img")
        assert "a saved copy" in lab.text(1) and "running" not in lab.text(1)
        assert "model not found" not in lab.text(1)
