"""What the notebook says after a restart, an edit or a mistake, in a real browser."""

import pytest
from rigs.sweep_notebook import SWEEP, Notebook
from support import states

pytestmark = pytest.mark.browser


def test_a_dead_panel_and_a_saved_copy_say_what_they_are():
    with Notebook(SWEEP + " --trials 5", gate=3) as lab:
        lab.run(1)
        lab.shows("3 of 5 done · 2 running")
        lab.until(lambda: "results up to" in str(lab.outputs(1)[1]) and len(lab.column(0)) == 5)
        before = lab.column(2)
        lab.save()
        lab.restart()
        lab.shows("disconnected: running as of")
        assert not lab.cell(1).locator(".js-now").is_visible()
        assert lab.column(2) == before
        lab.reload()
        lab.shows("a saved copy")
        assert "running" not in lab.text(1)
        lab.run(0)
        lab.run(1)
        lab.open_gate()
        lab.shows("5 of 5 done")


def test_a_click_while_a_cell_is_busy_opens_the_trial_that_was_clicked():
    busy = "open('busy', 'w')\nwhile not os.path.exists('enough'): time.sleep(0.05)"
    with Notebook(SWEEP + " --trials 12", busy) as lab:
        lab.run(1)
        lab.until(lambda: len(lab.column(0)) == 2)
        lab.start(2)
        lab.until((lab.root / "busy").exists)
        top = lab.column(0)[0]
        lab.click(f"Show trial {top}")
        (lab.root / f"fail-{top}").touch()
        lab.open_gate()
        lab.until(lambda: lab.column(0)[0] != top)
        (lab.root / "enough").touch()
        lab.wait_for(f".js-detail .js-name:text-is('Trial {top}')")


def test_stopped_trials_are_counted_and_retried():
    with Notebook(SWEEP + " --trials 2") as lab:
        lab.run(1)
        lab.click("Show trial 0")
        lab.click("Stop trial")
        lab.shows("1 stopped")
        lab.click("Stop")
        lab.wait_for(".js-now:text-is('stopped')")
        lab.open_gate()
        lab.click("Retry 1 stopped")
        lab.click("Start")
        lab.until(lambda: states(lab.sweep()) == ["complete"] * 2)


@pytest.mark.slurm
def test_a_cancelled_job_is_an_event_and_pending_tasks_are_counted(cluster):
    array = (
        "js.Sweep(train, {'lr': list(range(6))}, name='a', minimize='loss', resources=js.Resources(gpus=2))"
    )
    array += ".start(js.SlurmArray(max_jobs=6))"
    with Notebook(SWEEP.replace("--slots 2", "--slurm --trials 1"), array) as lab:
        lab.run(1)
        sweep = lab.sweep()
        lab.until(lambda: sweep.trials and sweep.trials[0].history)
        cluster.run("scancel", str(sweep.jobs[0]["id"]))
        lab.click("Events")
        lab.shows("Trial 0 was interrupted, and will resume: ")
        lab.click("Show trial 0")
        lab.shows("Attempt 1 ended: ")
        assert "cancel" in sweep.trials[0].endings[0].lower()
        lab.click("Stop")
        lab.until(lambda: not cluster.jobs())
        cluster.submit("sleep 999", "--nodes=2", "--gres=gpu:2")
        lab.run(2)
        waiting = lambda: sum(job["state"] == "pending" for job in lab.sweep("a").jobs)  # noqa: E731
        lab.until(lambda: waiting() >= 4 and f"{waiting()} jobs pending" in lab.text(2))
        lab.click("Stop", 2)
        lab.until(lambda: len(cluster.jobs()) == 1)


def test_running_all_again_pays_for_nothing_twice():
    cells = [f"%%sweep x=1,2 --slots 1\nx * {factor}" for factor in (2, 3)]
    with Notebook(*cells) as lab:
        for _ in range(2):
            for index in (1, 2):
                lab.run(index)
                lab.shows("2 of 2 done", index)
            lab.restart()
            lab.run(0)
        assert sorted(each.name for each in lab.root.glob("sweeps/cell*")) == ["cell-1", "cell-2"]
        assert [trial.attempts for trial in lab.sweep("cell-1").trials] == [1, 1]
        lab.run(1)
        lab.click("Run again")
        lab.shows("cell-3 is below")


def test_the_builder_keeps_what_was_typed_and_takes_the_mended_function():
    with Notebook("%sweep train --trials 2 --pruner none --slots 1", gate=999) as lab:
        lab.edit(0, "number = js.current().number", "number = js.current().numbr")
        lab.run(0)
        lab.run(1)
        lab.shows("This makes a new sweep")
        lab.type("low", "0.0002")
        lab.shows("js.loguniform(0.0002")
        lab.click("Start sweep")
        lab.shows("Retry 2 failed")
        lab.edit(0, "numbr", "number")
        lab.edit(0, "width=64", "width=16")
        lab.run(0)
        lab.click("Retry 2 failed")
        lab.until(lambda: states(lab.sweep("train-1"))[-2:] == ["complete"] * 2)
        lab.click("Edit settings")
        lab.shows("js.loguniform(0.0002")
        lab.shows("js.choice(8, 16, 32)")


def test_mistakes_are_named_beside_their_fields():
    with Notebook("%sweep train", "%sweep --help") as lab:
        lab.run(1)
        start = lab.cell(1).get_by_role("button", name="Start sweep")
        for typed in ("0,1, 0,25", "32, 64, 12B"):
            lab.type("values", typed, 1)
            lab.wait_for(".js-param.js-invalid")
            lab.until(start.is_disabled)
            lab.type("values", "[32, 128]", 1)
            lab.shows("js.choice(32, 128)")
        lab.type("values", "32 64 256", 1)
        lab.shows("js.choice(32, 64, 256)")
        lab.type("metric", "los")
        lab.shows("'loss'")
        lab.until(start.is_disabled)
        assert "--trials" in lab.run(2)
        assert not list(lab.root.glob("sweeps/train*"))
