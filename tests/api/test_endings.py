"""How a trial ended, and so whether its number is a result."""

import math
import os
import signal
import threading
import time
from pathlib import Path

import pytest
from support import cli, failed_trial, states, steps, until, write

import jupysweep as js
from jupysweep.views.summary import last_line

pytestmark = pytest.mark.slow

CAUGHT = """
    import os, signal, sys, time
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    print("value: 1")
    try:
        os.kill(os.getpid(), signal.{name})
        time.sleep(1000)
    except KeyboardInterrupt:
        print("Exiting from training early")
"""


@pytest.mark.parametrize(
    ("name", "command", "words"),
    [
        ("SIGINT", "python train.py", "was sent SIGINT"),
        ("SIGUSR1", "python train.py", "was sent SIGUSR1"),
        ("SIGINT", "bash -c 'python train.py; true'", "was sent SIGINT"),
        ("SIGKILL", "bash -c 'python train.py | cat'", "train.py` in it crashed or was killed"),
        ("NO_SUCH", "bash -c 'python train.py | cat'", "AttributeError"),
    ],
)
def test_a_script_that_was_cut_short_and_exits_0_is_not_complete(name, command, words):
    write("train.py", CAUGHT.format(name=name))
    assert words in failed_trial(js.Sweep(command, trials=1)).error


def test_a_script_may_signal_its_own_children():
    child = "import signal, time; signal.signal(15, lambda *_: exit()); print(flush=True); time.sleep(99)"
    write(
        "train.py",
        f"import subprocess, sys\nchild = subprocess.Popen([sys.executable, '-c', {child!r}], stdout=-1)\n"
        "child.stdout.readline(); child.terminate(); child.wait(); print('value: 1')",
    )
    assert states(js.Sweep("bash -c 'python train.py | cat'", trials=1).run()) == ["complete"]


def test_a_function_that_returns_early_on_a_signal_fails_alone():
    def train(x):
        signal.signal(signal.SIGTERM, lambda *_: None)
        if x == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return x

    assert states(js.Sweep(train, {"x": [1, 2]}, sampler="grid").run(js.Local(1))) == ["failed", "complete"]


def test_a_last_step_is_not_pruned_however_long_a_trial_is():
    def train(x, epochs):
        for _ in range(epochs):
            js.report(value=x)

    sweep = js.Sweep(train, {"x": js.uniform(0, 9), "epochs": [1, 4]}, pruner="asha", trials=3)
    for x, epochs in ((1, 4), (2, 1), (3, 4)):
        sweep.enqueue({"x": x, "epochs": epochs})
    trials = sweep.run(js.Local(1)).trials
    assert [(t.state, len(t.history)) for t in trials] == [("complete", 4), ("complete", 1), ("pruned", 2)]


def test_a_poor_trial_that_keeps_in_step_with_the_first_good_one_is_pruned():
    def train(x):
        for step in range(1, 10):
            until(Path(f"turn-{step}-{x}").exists)
            js.report(value=x)
            os.mkdir(f"turn-{step}-2" if x == 1 else f"turn-{step + 1}-1")

    os.mkdir("turn-1-1")
    sweep = js.Sweep(train, {"x": [1, 2]}, sampler="grid", pruner="asha").start(js.Local(2))
    until(lambda: {"pruned", "complete"} & set(states(sweep)))
    assert (states(sweep), steps(sweep.trials[1])) == (["running", "pruned"], [1, 2])


def test_a_script_that_ends_before_its_verdict_arrives_is_complete():
    write("train.py", "import sys, jupysweep\nfor n in (1, 2, 3): print('value:', int(sys.argv[1]) / n)")
    sweep = js.Sweep("python train.py ${x}", {"x": [3, 6]}, sampler="grid", pruner="asha").run(js.Local(1))
    assert [(t.state, steps(t), t.metrics["value"]) for t in sweep.trials] == [
        ("complete", [1, 2, 3], value) for value in (1, 2)
    ]


def test_odd_points_fail_only_themselves():
    results = [
        {"val_los": 0},
        {},
        10**400,
        -math.inf,
        "text",
        [1, 2],
        {"val_loss": math.inf},
        {"val_loss": 1},
    ]
    sweep = js.Sweep(
        lambda n: js.report(ok=1) or results[n], {"n": range(8)}, minimize="val_loss", sampler="grid"
    )
    assert states(sweep.run(js.Local(1))) == ["failed"] * 6 + ["complete"] * 2


def test_a_sweep_in_which_every_trial_failed_has_failed():
    write("model.py", "def train(x): raise KeyError(x)")
    assert "Every trial failed" in cli("run", "model:train", "x=1,2", "--name", "s", status=1).stderr
    assert js.open("s").status == "failed"
    with pytest.raises(js.SweepError, match="KeyError"):
        js.open("s").run()


def test_a_thread_keeps_no_failed_trial_alive():
    def train():
        threading.Thread(target=time.sleep, args=(1000,)).start()
        raise ValueError("early")

    assert "early" in failed_trial(js.Sweep(train, trials=1)).error


def test_a_restored_folder_is_a_copy():
    def train():
        folder = js.restore() or js.current().dir / "model"
        if js.current().attempt == 0:
            write(folder / "weights", "saved")
            js.report(value=1, checkpoint=folder)
        seen = (folder / "weights").read_text()
        write(folder / "weights", "spoilt")
        assert js.current().attempt == 2
        return {"value": 0, "seen": seen}

    best = js.Sweep(train, trials=1, retries=2).run().best
    assert best.metrics["seen"] == (best.restore() / "weights").read_text() == "saved"
    assert list(best.checkpoint.parent.parent.iterdir()) == [best.checkpoint.parent]


def test_a_failed_stretch_can_be_retried_from_its_parents_checkpoint():
    def train(x):
        assert js.current().number != 3 or Path("mended").exists()
        for step in range((js.restore() or 0) + 1, 100):
            js.report(value=x, step=step, checkpoint=step)

    sweep = js.Sweep(train, {"x": js.uniform(0, 1)}, sampler=js.PBT(2, 1, 8)).run(js.Local(1))
    Path("mended").touch()
    sweep.retry_failed()
    assert (sweep.run().trials[3].state, steps(sweep.trials[3])) == ("complete", [2])


def test_what_an_import_opens_is_not_shared_between_trials():
    write(
        "model.py",
        """
        import socket, subprocess
        ours, theirs = socket.socketpair()
        helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        def train(x):
            ours.send(b"x")
            return len(theirs.recv(9, socket.MSG_PEEK)) + (helper.poll() is not None)
        """,
    )
    cli("run", "model:train", "x=1,2,3", "--name", "s", "--slots", 1)
    assert [trial.metrics["value"] for trial in js.open("s").trials] == [1, 1, 1]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        (
            "usage: a\n╭─ \x1b[31mError\x1b[0m ─╮\n│ No such option: │\n│ --rate │\n╰───╯",
            "No such option: --rate",
        ),
        (
            "Key 'lr' is not in struct\n\nSet the environment variable HYDRA_FULL_ERROR=1 for more.",
            "not in struct",
        ),
        (
            'Traceback (most recent call last):\n  File "a"\nImportError: \n=====\nneeds torch\n=====',
            "needs torch",
        ),
        ("no such dataset\n-----------", "no such dataset"),
    ],
)
def test_an_error_is_summed_up_by_its_words(output, words):
    assert last_line(f"The trial exited with status 1. Its output ends:\n{output}").endswith(words)


@pytest.mark.parametrize(
    ("ending", "line", "status"),
    [
        ("sys.exit(3)", 'python train.py "$@"; echo done', 3),
        ("raise SystemExit('no data')", 'python -u train.py "$@" 2>&1 | cat', 1),
        ("os._exit(4)", 'python -u train.py "$@" | cat; python -c pass', 4),
    ],
)
def test_a_shell_does_not_hide_its_scripts_exit_status(ending, line, status):
    write("train.py", f"import os, sys\nprint('value:', sys.argv[1])\n{ending}")
    write("go.sh", line)
    assert f"in it exited with status {status}" in failed_trial(js.Sweep("sh go.sh ${x}", {"x": [71]})).error


@pytest.mark.parametrize(
    "line",
    [
        'python train.py "$@" || python train.py "$@"',
        'touch failed; python -c "raise SystemExit(1)" || python train.py "$@"',
    ],
)
def test_a_failure_that_the_shell_script_handles_fails_no_trial(line):
    write(
        "train.py",
        """
        import os, sys
        if not os.path.exists("failed"):
            open("failed", "w").close()
            sys.exit(1)
        os.fork() or sys.exit(5)
        os.wait()
        print("value:", sys.argv[1])
        """,
    )
    write("go.sh", line)
    assert js.Sweep("sh go.sh ${x}", {"x": [71]}).run().best.metrics == {"value": 71}


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: while allocating 2 GB")])
def test_points_that_run_out_of_memory_do_not_stop_a_grid(error):
    def train(size):
        if size > 1:
            raise error
        return size

    sweep = js.Sweep(train, {"size": range(7, 0, -1)}, sampler="grid").run(js.Local(1))
    assert states(sweep) == ["failed"] * 6 + ["complete"]


def test_a_second_script_that_gives_the_objective_and_crashes_fails_the_trial():
    write("train.py", "import sys\nsys.argv[1]")
    write("evaluate.py", "print('value: 1', flush=True)\n1 / 0")
    write("go.sh", 'python train.py "$@"\npython evaluate.py 2>&1 | cat')  # One pipe keeps the lines whole.
    assert "`python evaluate.py` in it crashed" in failed_trial(js.Sweep("sh go.sh ${x}", {"x": [71]})).error


def test_a_traceback_that_only_quotes_a_memory_error_is_no_lack_of_memory():
    def train(size):
        raise KeyError(size)  # Not out of memory.

    sweep = js.Sweep(train, {"size": range(9)}, sampler="grid")
    with pytest.raises(js.SweepError, match="5 trials failed"):
        sweep.run(js.Local(1))


def test_an_exception_with_a_long_message_is_summed_up_by_its_first_line():
    write("train.py", "raise OSError('no such model' + '\\nTry another.' * 40)")
    assert last_line(failed_trial(js.Sweep("train.py", trials=1)).error) == "OSError: no such model"


def test_a_rank_is_summed_up_by_its_own_exception_and_not_by_torchruns():
    rank = '[rank1]: Traceback (most recent call last):\n[rank1]:   File "a"\n[rank1]: KeyError: 3\n'
    launcher = 'Traceback (most recent call last):\n  File "b"\ntorch.ChildFailedError: \n====\na.py FAILED'
    assert last_line(f"The trial exited with status 1. Its output ends:\n{rank}{launcher}") == "KeyError: 3"


def test_output_that_is_sent_to_a_file_gets_a_hint():
    sweep = js.Sweep("sh -c 'echo loss: 1 > log.txt'", minimize="loss", trials=1)
    assert "sent to a file" in failed_trial(sweep).error


def test_a_grid_that_names_value_needs_it():
    assert (
        "no metric 'value'"
        in failed_trial(js.Sweep("echo ${x}", {"x": [1]}, sampler="grid", minimize="value")).error
    )
    assert states(js.Sweep("echo ${x}", {"x": [1]}, sampler="grid").run()) == ["complete"]


def test_a_notebook_is_no_command():
    write("fit.ipynb", "{}")
    with pytest.raises(js.SweepError, match=r"is a notebook.*nbconvert"):
        js.Sweep("python fit.ipynb ${args}", {"x": [1]})
