"""What happens to a page over hours: a busy browser, a reload, a kernel that is gone, and a cluster's interruptions."""

import json
import os
import signal

import pytest
from rigs.other_hosts import Marimo, Voila
from rigs.sweep_notebook import SETUP, SWEEP, Notebook
from support import states

import jupysweep as js

pytestmark = pytest.mark.browser

# Holds the page's thread for longer than anywidget waits, between the making of its model and the loading of its code.
STALL = """() => {
    const make = URL.createObjectURL;
    URL.createObjectURL = (blob) => {
        const url = make(blob);
        for (const until = Date.now() + 3000; blob.type == "text/javascript" && Date.now() < until; );
        return url;
    };
}"""


def test_a_panel_is_whole_on_a_busy_browser():
    with Notebook(SWEEP + " --trials 4", gate=2) as lab:
        lab.page.evaluate(STALL)
        lab.throttle(6)
        lab.run(1)
        lab.shows("2 of 4 done")
        lab.click("Curves")
        lab.wait_for("img[alt='The curves plot']")
        lab.open_gate()
        lab.shows("4 of 4 done")
        lab.until(lambda: len(lab.column(0)) == 4)
        assert any("Failed to initialize model" in each for each in lab.page_errors)  # So the stall was met.


@pytest.mark.slurm
def test_a_panel_whose_kernel_is_silent_or_shut_down_says_so(cluster):
    with Notebook(SWEEP.replace("--slots 2", "--slurm-array --trials 1"), "print(os.getpid())") as lab:
        kernel = int(lab.run(2))
        lab.run(1)
        lab.shows("1 running")
        os.kill(kernel, signal.SIGSTOP)
        try:
            lab.click("Pause")
            lab.shows("The kernel has not answered yet")
            lab.shows("disconnected: running as of")
        finally:
            os.kill(kernel, signal.SIGCONT)
        lab.wait_for(".js-now:text-is('paused')")
        assert "disconnected" not in lab.text(1) and "not answered" not in lab.text(1)
        lab.shut_down()
        lab.shows("The sweep may still be running")
        lab.screenshot("gone.png", 1)
        assert not lab.cell(1).locator(".js-now").is_visible() and cluster.jobs()
        lab.sweep().stop()


@pytest.mark.parametrize("app", ["jupyterlab", "notebook"])
def test_a_copy_that_is_saved_after_a_reload_is_current(app):
    def saved():
        return json.dumps(json.loads(lab.save().read_bytes())["cells"][1]["outputs"][1])

    with Notebook(SWEEP + " --trials 8", app=app) as lab:
        lab.run(1)
        lab.shows("2 running")
        assert "a saved copy" in saved() and "running" not in saved().partition("</style>")[2]
        lab.reload()
        lab.shows("2 running")
        lab.open_gate()
        lab.shows("8 of 8 done")
        lab.until(lambda: "8 of 8 done" in saved())


def test_no_library_is_first_imported_on_the_panels_thread():
    """A cell that ran meanwhile would find the library half imported."""
    watch = """
import sys, threading
late = set()
sys.addaudithook(lambda event, args: event == "import" and threading.current_thread().name == "jupysweep-panel"
    and args[0].partition(".")[0] not in {*sys.modules, *sys.stdlib_module_names} and late.add(args[0]))
"""
    second = SWEEP.replace("--name s", "--name t") + " --trials 5 --repeats 2"
    with Notebook(SWEEP + " --trials 9", second, watch, "print(sorted(late))", gate=999) as lab:
        lab.run(3), lab.start(1), lab.run(2)
        lab.shows("9 of 9 done"), lab.shows("10 of 10 done", 2)
        lab.click("Candidates", 2)
        lab.wait_for(".js-listing td:has-text('±')")
        lab.plot("Importances", "importances")
        assert lab.run(4).strip() == "[]"


@pytest.mark.slurm
def test_a_preemption_and_a_walltime_are_named(cluster):
    with Notebook(SWEEP.replace("--slots 2", "--slurm --partition scavenge --gpus 1 --trials 1")) as lab:
        lab.run(1)
        sweep = lab.sweep()
        lab.until(lambda: sweep.trials and sweep.trials[0].history)
        lab.click("Show trial 0"), lab.click("Show stack")
        lab.shows("in train")
        lab.click("Events")
        owner = cluster.submit("sleep 999", "--nodes=4", "--gres=gpu:2", "--cpus-per-task=4")
        lab.shows("will resume: it was preempted")
        cluster.run("scancel", owner)
        lab.shows("attempt 2")
        assert "in train" not in lab.text(1)
        (job,) = cluster.jobs("RUNNING")
        lab.until(lambda: sweep.trials[0].silent_s is not None and len(sweep.trials[0].log_files) == 2)
        cluster.run("scontrol", "update", f"JobId={job}", "EndTime=now+2")
        lab.wait_for(".js-listing td:has-text('walltime')")
        assert " left" not in lab.cell(1).locator(".js-standing").inner_text()
        lab.click("Stop") if sweep.status == "running" else None


def test_the_panel_and_the_builder_work_under_voila():
    run = "js.Sweep(train, {'lr': [0.1, 0.2]}, name='s', minimize='loss').run()"
    inside = "print('also', js.Sweep(train, {'lr': [0.1]}, name='t', minimize='loss').run().status)"
    cells = [SETUP, f"s = {run}", "print('then', s.status)", inside]
    with Voila([*cells, "%sweep train --trials 3"], files={".gate": "x" * 99}) as page:
        page.shows("2 of 2 done")
        assert {"then finished", "also finished"} <= set(page.page.locator("body").inner_text().splitlines())
        page.click("Curves")
        page.wait_for("img[alt='The curves plot']")
        page.click("Start sweep")
        page.shows("3 of 3 done")
        page.screenshot("voila.png")
        assert page.page.locator(".js-snapshot:visible").count() == 0


def test_under_voila_a_cell_that_waits_shows_its_panel():
    run = "js.Sweep(train, {'lr': [0.1, 0.2]}, name='s', minimize='loss').run(js.Local(2));"
    with Voila([SETUP, run], files={".gate": ""}) as page:
        page.shows("2 running")
        os.truncate(page.root / ".gate", 99)
        page.shows("2 of 2 done")


def test_the_panel_and_the_builder_work_in_marimo():

    cells = [
        SETUP.replace("%load_ext jupysweep", ""),
        "js.Sweep(train, {'lr': [0.1, 0.2]}, name='s', minimize='loss').start(js.Local(2))",
        "js.Builder(train)",
    ]
    with Marimo(cells, files={".gate": ""}, viewport=(1280, 1800)) as page:
        page.shows("2 running")
        page.click("Show trial 1"), page.click("Stop trial")
        page.shows("1 stopped")
        os.truncate(page.root / ".gate", 99)
        page.wait_for("img[alt='The history plot']")
        page.shows("2 of 2 done")
        assert states(js.open(page.root / "sweeps/s")) == ["complete", "stopped"]
        page.shows("In marimo, Start binds no variable")
        page.page.locator(".js-builder .js-in-trials input").fill("3")
        page.shows("trials=3")
        page.click("Start sweep")
        page.shows("3 of 3 done")
        page.screenshot("marimo.png")
