"""Damage and a host's limits are named, and nothing is written over or taken for data."""

import errno
import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from objectives import square
from support import REPOSITORY, cli, main_program, reported, running, states, until, values, write

import jupysweep as js
from jupysweep import disk
from jupysweep.record import presence
from jupysweep.record.folder import publish
from jupysweep.trial.node import log

ANY = {"x": js.uniform(0, 1)}


def failing_once(monkeypatch, owner, name, after=False):
    original, left = getattr(owner, name), [1]

    def flaky(*args, **kwargs):
        result = original(*args, **kwargs) if after or not left else None
        if left and left.pop():
            raise OSError(errno.ESTALE, "Stale file handle")
        return result

    monkeypatch.setattr(owner, name, flaky)


@pytest.mark.parametrize(("name", "after"), [("link", False), ("link", True), ("fsync", False)])
def test_a_passing_error_publishes_once(monkeypatch, name, after):
    failing_once(monkeypatch, os, name, after)
    assert (publish("./entry", b"one"), publish("./entry", b"two"), os.listdir()) == (True, False, ["entry"])


def test_an_error_that_does_not_pass_is_raised(monkeypatch):
    monkeypatch.setattr(disk, "PATIENCE_S", 0.05)

    def stale():
        raise OSError(errno.ESTALE, "Stale file handle")

    with pytest.raises(OSError, match="Stale"):
        disk.patient(stale)()


@pytest.mark.slow
def test_an_outage_that_stalls_everyone_kills_nobody():
    write("model.py", "import objectives\ndef train(x): return objectives.gated()")
    more = {"env": os.environ | {"JUPYSWEEP_LAPSE_S": "6", "PYTHONPATH": str(REPOSITORY / "tests")}}
    cli("create", "model:train", "x=1,2", "--name=s", **more)
    command = ["jupysweep", "agent", "s", "--slots=1"]
    with running(*command, **more) as first, running(*command, **more) as second:
        reported(js.open("s"), 2)
        first.send_signal(signal.SIGSTOP), second.send_signal(signal.SIGSTOP), time.sleep(7)
        first.send_signal(signal.SIGCONT), time.sleep(2), second.send_signal(signal.SIGCONT)
        Path("go").touch()
        assert (first.wait(), second.wait()) == (0, 0)
    assert [(trial.state, trial.attempts) for trial in js.open("s").trials] == [("complete", 1)] * 2


def test_a_process_that_hidepid_hides_is_not_dead(monkeypatch):
    def refused(*args):
        raise PermissionError

    sweep = js.Sweep(lambda: time.sleep(99), trials=1).start()
    (driver,) = sweep.view.summary().live.values()
    driver.join["pid"], real = 2**22 + 1, driver.join["pid"]
    assert not presence.is_alive(sweep.view.folder, driver)
    with monkeypatch.context() as patch:
        patch.setattr(os, "kill", refused)
        assert presence.is_alive(sweep.view.folder, driver)
    driver.join["pid"] = real


@pytest.fixture
def finished():
    def train(x):
        js.report(value=x, checkpoint=x)

    return js.Sweep(train, ANY, name="s", trials=3, sampler="random").run(js.Local(1))


@pytest.mark.filterwarnings("ignore:.*results are intact")
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 50)])
def test_a_short_or_missing_log_is_named_and_the_results_stand(finished, harm):
    harm(file := next(finished.path.glob("drivers/*.jsonl")))
    with pytest.warns(UserWarning, match=file.name):
        sweep = js.open("s")
    assert file.name in sweep.problems[0] and sweep.best.metrics == finished.best.metrics


@pytest.mark.parametrize("name", ["ledger/0.json", "ledger/2.json", "sweep.json"])
def test_a_missing_file_is_named_and_not_written_over(finished, name):
    (finished.path / name).unlink()
    js.Sweep(square, ANY, name="whole")
    for again in (lambda: js.open("s"), lambda: js.Sweep(square, ANY, name="s")):
        with pytest.raises(js.SweepError, match=f"{name} is missing"):
            again()
    assert not (finished.path / name).exists()
    assert [row["status"] for row in json.loads(cli("list", "--json").stdout)] == ["unreadable", "idle"]


def test_a_copy_made_while_it_ran_gives_no_trial_anothers_rows_or_files():
    def train(x):
        (js.current().dir / str(x)).touch()
        js.report(value=x, files=len(list(js.current().dir.glob("[!.]*"))), checkpoint=x)
        print(x)

    sweep = js.Sweep(train, ANY, name="s", trials=1, sampler="random").run()
    for file in sweep.path.glob("ledger/[1-9].json"):
        file.unlink() if file.name != "1.json" else None
    (trial,) = js.Sweep(train, ANY, name="s", trials=1, sampler="random", seed=1).run().trials
    x = trial.params["x"]
    assert (trial.history, trial.log, trial.restore()) == ([{"step": 1, "value": x, "files": 1}], f"{x}\n", x)


def test_empty_folders_that_a_copy_dropped_are_made_again():
    sweep = js.Sweep(lambda x: js.report(value=x, checkpoint=x), {"x": [1]})
    subprocess.run(["find", sweep.path, "-type", "d", "-empty", "-delete"], check=True)
    assert js.open(sweep.path).run().best.restore() == 1


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 1)])
def test_damaged_code_spends_no_trial_and_defining_it_again_mends_it(harm):
    write("train.py", "import sys; sys.argv[1]; print('value: 1')")
    sweep = js.Sweep("train.py", {"x": [1, 2]}, name="s")
    harm(next(sweep.path.glob("code/*.pack")))
    with pytest.raises(js.SweepError, match=r"\.pack in the sweep's folder is missing or damaged"):
        sweep.run()
    assert "failed" not in states(sweep)
    assert values(js.Sweep("train.py", {"x": [1, 2]}, name="s").run()) == [1, 1]


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 0)])
def test_a_trial_with_a_damaged_checkpoint_starts_again_and_says_so(harm):
    def train():
        saved, own = js.restore(), js.current().dir / "model"
        own.mkdir(exist_ok=True)
        for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 1, 4):
            (own / "epoch").write_text(str(epoch)), (own / "weights").write_text("many")
            js.report(value=epoch, checkpoint=own)
            time.sleep(99 * (epoch == 2 and not js.current().attempt))

    sweep = js.Sweep(train, trials=1).start()
    until(lambda: sweep.trials and len(sweep.trials[0].history) == 2)
    sweep.stop()
    harm(sweep.trials[0].checkpoint / "weights")
    with pytest.raises(js.SweepError, match="is damaged"):
        sweep.trials[0].restore()
    assert sweep.run().best.history == [{"step": n, "value": n} for n in (1, 2, 3)]
    assert "Trial 0 started again: its checkpoint checkpoints/0/" in sweep.problems[0]


def test_a_sparse_checkpoint_stays_sparse():
    def train():
        with open(path := js.current().dir / "table", "wb") as file:
            file.write(b"a"), file.truncate(2**28)
        js.report(value=0, checkpoint=path)

    about = js.Sweep(train, trials=1).run().best.checkpoint.stat()
    assert about.st_size == 2**28 and about.st_blocks < 1000


def test_a_log_keeps_its_start_and_its_end(monkeypatch):
    monkeypatch.setattr(log, "MAX_BYTES", 4 << 20)
    file = bytearray()
    kept = log.Log(lambda offset, data: file.__setitem__(slice(offset, None), data))
    for n in range(20_000):
        kept.add(b"%d %b\n" % (n, bytes(1000)), is_urgent=True)
    assert len(file) <= 4 << 20 and file.startswith(b"0 ") and b"\n19999 " in file and b"left out" in file


LOST_LINE = """
print('loss: 9'); time.sleep(1)
with contextlib.suppress(OSError): shutil.copy('big', 'disk/hog')
print(' ' * 9999, '\\nloss: 1'); time.sleep(0.3); os.remove('disk/hog')
"""
TORCH_SAVE = (
    "import torch\nwith tempfile.TemporaryDirectory(dir='disk') as d: torch.save(torch.ones(2**22), d + '/m')"
)


@pytest.mark.root
@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "right"),
    [
        pytest.param(LOST_LINE, [1, "waiting"], id="a lost line"),  # The driver may find the disk full too.
        pytest.param("shutil.copy('big', 'other/hog')", ["failed"], id="another disk"),
        pytest.param(TORCH_SAVE, ["waiting"], marks=pytest.mark.torch, id="torch.save"),
    ],
)
def test_full_disks(body, right):
    write("train.py", f"import contextlib, os, shutil, tempfile, time\n{body}")
    Path("big").write_bytes(os.urandom(9 << 20)), os.mkdir("disk"), os.mkdir("other")
    script = "mount -t tmpfs -o size=8m tmpfs disk && mount -t tmpfs -o size=1m tmpfs other && "
    script += (
        "jupysweep run train.py x=1 --minimize loss --root disk --name s >&2; jupysweep status disk/s --json"
    )
    (trial,) = json.loads(subprocess.check_output(["unshare", "--mount", "sh", "-c", script]))["trials"]
    assert (trial["metrics"]["loss"] if trial["state"] == "complete" else trial["state"]) in right


@pytest.mark.slow
@pytest.mark.parametrize("event", ["os.link", "os.rename"])
def test_a_merge_that_was_cut_short_leaves_no_files_to_another_trial(event):
    def train(x):
        saved = js.current().dir / "model"
        saved.exists() or saved.write_text(str(x))
        return float(saved.read_text())

    js.Sweep(train, ANY, name="source", trials=1).run()
    target = js.Sweep(train, ANY, name="target", trials=2)
    hook = f"import os, sys; sys.addaudithook(lambda event, _: event == {event!r} and os._exit(0))"
    main_program(f"{hook}\nfrom jupysweep.cli.commands import cli\ncli(['merge', 'target', 'source'])")
    target.run()
    cli("merge", "target", "source")
    assert len(target.trials) in (2, 3)
    assert all(
        t.metrics["value"] == t.params["x"] == float((t.dir / "model").read_text()) for t in target.trials
    )


@pytest.mark.slow
def test_few_descriptors_mean_fewer_trials_at_once():
    write("model.py", "def train(x): return x")
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))}
    said = cli("run", "model:train", "x=1,2,3,4,5,6,7,8", "--name=s", "--slots=8", **few).stderr
    assert "40 open files (ulimit -n)" in said and states(js.open("s")) == ["complete"] * 8


@pytest.mark.slow
def test_too_little_address_space_for_any_trial_spends_none():
    write("model.py", "def train(x): return len(bytearray(3 << 30))")
    cli("create", "model:train", "x=1,2,3", "--name=s", "--sampler=grid")
    little = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))}
    assert "(ulimit -v)" in cli("agent", "s", "--slots=2", status=1, **little).stderr
    assert set(states(js.open("s"))) == {"waiting"}


@pytest.mark.root
@pytest.mark.slow
def test_too_many_threads_mean_fewer_trials_at_once(workdir):
    write(
        "model.py",
        """
        import os, resource, threading, time
        def train(x):
            os.setuid(54321)
            resource.setrlimit(resource.RLIMIT_NPROC, (30, 30))
            for _ in range(20): threading.Thread(target=time.sleep, args=[1], daemon=True).start()
            time.sleep(1)
            return x
        """,
    )
    main_program(
        """
        import os, resource, model
        from jupysweep.cli.commands import cli
        js.Sweep(model.train, {"x": [1, 2, 3]}, name="s", sampler="grid")
        resource.setrlimit(resource.RLIMIT_NPROC, (20_000, 20_000))
        os.geteuid = lambda: 54321  # Only the trials give up root, which has no such limit.
        cli(["agent", "s", "--slots=3"])
        """
    )
    sweep = js.open("s")
    assert values(sweep) == [1, 2, 3] and max(trial.attempts for trial in sweep.trials) > 1
