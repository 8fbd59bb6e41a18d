"""A Slurm cluster that is reached over ssh, and shares no disk with the client."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel
from rigs.login import LoginNode
from rigs.sweep_notebook import Notebook
from support import cli, driver_pid, reported, running, states, steps, until, write

import jupysweep as js
from jupysweep.operations import login_node
from jupysweep.record.folder import Folder
from jupysweep.record.store import Store
from jupysweep.remote import connection, sync
from jupysweep.remote.mirror import Mirror


@pytest.fixture
def hpc(workdir):
    with LoginNode(workdir) as node:
        yield node
        node.link.restore()
        for path in Path("sweeps").glob("*/mirror.json"):
            with contextlib.suppress(js.SweepError):
                js.open(path.parent).stop()


@contextlib.contextmanager
def kernel():
    manager, client = start_new_kernel(cwd=os.getcwd())

    def run(code):
        reply = client.execute_interactive(code, timeout=120, output_hook=lambda _: None)["content"]
        assert reply["status"] == "ok", reply.get("evalue")

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)  # SIGKILL.


CELL = """
import os, time, jupysweep as js
import helper

def train(x):
    start = js.restore() or (0, None)
    for step in range(start[0] + 1, 4):
        while step == 2 and not os.path.exists("gates/go"):
            time.sleep(0.05)
        print("step", step)
        js.report(value=helper.loss(x) / step, job=os.environ["SLURM_JOB_ID"], checkpoint=(step, x))
    (js.current().dir / "note.txt").write_text(os.environ["MY_TOKEN"])

os.environ["MY_TOKEN"] = "2retnuh"[::-1]
sweep = js.Sweep(train, {"x": [1, 2, 3]}, name="fine", sampler="grid", shared=["gates"])
"""


def test_a_sweep_outlives_its_kernel_and_its_link(hpc):
    write("helper.py", "def loss(x): return x * int(open('data/scale').read())")
    for name, text in {"data/scale": "6", "gates/.keep": "", "helper.py": "the user's own"}.items():
        write(hpc.workdir / name, text)
    with kernel() as run:
        run(f"{CELL}sweep.start(on=js.Slurm(max_jobs=2, **{hpc.options!r}))")
    sweep = js.open("fine")
    reported(sweep, 2)
    hpc.link.cut()
    until(lambda: "as of" in repr(sweep))
    assert "running · 0 of 3 done · 2 running · as of " in cli("status", "fine").stdout
    assert "cannot be reached" in cli("pause", "fine", status=1).stderr
    (hpc.workdir / "gates/go").touch()
    hpc.link.restore()
    with kernel() as run:
        run("import jupysweep as js; sweep = js.open('fine'); sweep.wait(); sweep.update(trials=4)")
        run("import os; os.environ['MY_TOKEN'] = 'hunter2'; assert sweep.enqueue({'x': 0.5}) == 3")
        run("assert sweep.run().best.restore() == (3, 0.5)")
    until(lambda: len(states(sweep)) == 4 and not sweep.problems and sweep.status == "finished")
    assert [(each.metrics["value"], steps(each)) for each in sweep.trials] == [
        (v, [1, 2, 3]) for v in (2, 4, 6, 1)
    ]
    assert not list(sweep.path.glob("trials/*")) and cli("fetch", "fine", "--top=2")
    assert sorted(each.name for each in sweep.path.glob("trials/*")) == ["0", "3"]
    hpc.link.cut()
    best = js.open("fine").best
    assert (best.restore(), best.log.split()[-1], (best.dir / "note.txt").read_text()) == (
        (3, 0.5),
        "3",
        "hunter2",
    )
    assert (hpc.workdir / "helper.py").read_text() == "the user's own"
    there = [
        each for part in ("ledger", "code", "drivers") for each in hpc.workdir.glob(f"sweeps/fine/{part}/*")
    ]
    assert there and not any(b"hunter2" in each.read_bytes() for each in there if each.is_file())
    until(lambda: not hpc.jobs())


SCRIPT = "import sys, json; print('loss:', json.load(open('config.json'))['k'] * float(sys.argv[1]) + {})"


def test_a_script_its_second_version_and_a_confirmation_go_as_an_array(hpc):
    write("config.json", '{"k": 2}')
    write("train.py", SCRIPT.format(0))
    command = [
        f"python {os.getcwd()}/train.py ${{x}} ${{seed}}",
        "x=1,2",
        "--repeats=1",
        "--name=s",
        "--minimize=loss",
    ]
    cli(
        "run",
        *command,
        "--slurm-array",
        *(f"--{k}={v}" for k, v in (hpc.options | {"login": "behind"}).items()),
    )
    sweep = js.open("s")
    assert sweep.wait().best.metrics["loss"] == 2
    write("train.py", SCRIPT.format(10))
    cli("run", *command)
    assert js.open("s").wait().best.metrics["loss"] == 12
    confirmed = js.open("s").confirm(top=1, repeats=2).run()
    assert [each.metrics["loss"] for each in confirmed.trials] == [12, 12]
    assert "lives on behind" in cli("agent", "s", status=2).stderr
    assert "lives on behind" in cli("start", "s", "--local", status=2).stderr
    until(lambda: not hpc.jobs() and not confirmed.view.array.queued())
    confirmed.delete()
    assert [each.name for each in hpc.workdir.glob("sweeps/*")] == ["s"]


def test_a_cut_at_any_point_of_a_transfer_costs_nothing(hpc):
    Path("data.bin").write_bytes(data := os.urandom(9 << 20))

    def train():
        js.report(value=1, checkpoint=Path("data.bin"))

    sweep, place = js.Sweep(train, trials=1), js.Slurm(**hpc.options)

    def in_spite_of_cuts(work):
        for count in range(99):
            hpc.link.allowance = 500 * 3**count
            with contextlib.suppress(js.SweepError):
                connection.to_login_node("hpc", sys.executable)._failed_at = 0
                found = work()
                hpc.link.restore()
                assert count > 5
                return found
        raise AssertionError

    in_spite_of_cuts(lambda: sweep.start(place))
    (trial,) = sweep.wait().trials
    assert trial.attempts == 1 and in_spite_of_cuts(trial.restore).read_bytes() == data


def test_a_silent_link_a_killed_driver_and_steering_a_busy_sweep(hpc, monkeypatch):
    monkeypatch.setattr(connection, "SILENCE_S", 5)
    sweep = js.Sweep(lambda x: x, {"x": js.uniform(0, 1)}, sampler="random").start(
        js.Slurm(max_jobs=1, **hpc.options)
    )
    until(lambda: sweep.best)
    hpc.link.delay_s = 0.05
    number = sweep.enqueue({"x": -1})
    sweep.pause()
    until(lambda: "running" not in states(sweep))
    assert (sweep.status, sweep.trials[number].params) == ("paused", {"x": -1})
    assert hpc.link.connections == 1
    hpc.link.flowing.clear()
    until(lambda: "as of" in repr(sweep))
    hpc.link.restore()
    sweep.resume()
    os.kill(driver_pid(sweep), signal.SIGKILL)
    until(lambda: sweep.status == "idle")
    assert "died. Start the sweep again" in sweep.problems[0]
    count = len(sweep.trials)
    sweep.update(trials=count + 2)
    assert states(sweep.run()) == ["complete"] * (count + 2)


def test_what_is_wrong_is_one_line_before_any_job(hpc):
    def said(**changed):
        lines = cli(
            "check", *(f"--{k}={v}" for k, v in (hpc.options | changed).items()), status=status
        ).stderr
        assert len(lines.splitlines()) == 1
        return lines

    status = 1
    assert "nowhere cannot be reached" in said(login="nowhere")
    assert "run `ssh two-factor`" in said(login="two-factor")
    assert "cannot run /no/python" in said(python="/no/python")
    assert "lacks jupysweep" in said(python=f"{sys.executable} -I -S")
    status = 2
    assert "/no/such is not a folder" in said(workdir="/no/such/folder")
    (
        write(".site/site-packages/only_here.py", ""),
        write(".site/site-packages/only_here-1.dist-info/RECORD", ""),
    )
    sys.path.append(os.path.abspath(".site/site-packages"))
    module = __import__("only_here")
    with pytest.raises(js.SweepError, match="lacks only_here"):
        js.Sweep(lambda: module.__name__, trials=1).start(js.Slurm(**hpc.options))
    assert not hpc.jobs("all")
    with running("ssh", "-N", "-i", hpc.dir / "key", "two-factor", stdin=subprocess.DEVNULL):
        until((hpc.dir / "master").exists)
        options = [f"--{k}={v}" for k, v in (hpc.options | {"login": "two-factor"}).items()]
        assert "OK: a trial ran on n" in cli("check", *options).stdout
        assert "#SBATCH" in cli("check", *options, "--script").stdout
    assert not list(hpc.workdir.glob("sweeps/*"))


def test_a_file_that_was_not_sent_stops_the_sweep(hpc):
    write(".gitignore", "weights.bin")
    write("weights.bin", "1")
    sweep = js.Sweep(
        lambda: int(Path("weights.bin").read_text()) if os.path.exists("weights.bin") else 0, trials=1
    )
    with pytest.raises(js.SweepError, match=r"looked for weights\.bin"):
        sweep.run(js.Slurm(**hpc.options))
    assert sweep.run(js.Slurm(**hpc.options, include="weights.bin")).best.metrics == {"value": 1}


@pytest.mark.filterwarnings("error::UserWarning")
def test_data_that_the_cluster_has_is_read_whole_and_is_what_a_version_goes_by(hpc):
    def train():
        Path("note.txt").write_text(" ".join(os.listdir()))
        walked = sum(name.endswith(".jpg") for _, _, names in os.walk("data") for name in names)
        scale = int(Path("data/scale.csv").read_text()) + int(Path("site.yaml").read_text())
        return {"value": scale, "images": walked + len(list(Path().rglob("*.jpg")))}

    def run():
        return js.Sweep(train, name="s", trials=1).run(js.Slurm(**hpc.options))

    for name, text in {"data/.gitkeep": "", "data/scale.csv": "1"}.items():
        write(name, text)
    for name, text in {
        "data/scale.csv": "20",
        "site.yaml": "3",
        "data/cats/1.jpg": "",
        "dogs/2.jpg": "",
    }.items():
        write(hpc.workdir / name, text)
    with pytest.raises(js.SweepError, match=r"data/scale\.csv differs from the cluster's.* include="):
        run()
    write(".gitignore", "*.csv")
    assert run().best.metrics == {"value": 23, "images": 3}
    sweep = run()
    assert len(sweep.trials) == 1
    until(lambda: "note.txt on hpc, outside their own folders" in " ".join(sweep.problems))
    write(hpc.workdir / "data/scale.csv", "40")
    write(hpc.workdir / "site.yaml", "5")
    with pytest.warns(UserWarning, match="changed data in data/scale.csv, site.yaml"):
        assert run().best.metrics["value"] == 45
    write("data/sample.npy", "")
    write(hpc.workdir / "data/shard.npy", "")
    with pytest.raises(js.SweepError, match=r"data/sample.npy only here.*mixture.*include="):
        sweep.again().run()
    shutil.rmtree(hpc.workdir / "sweeps")
    js.open("s").delete()
    assert not sweep.path.exists()


def test_a_sweep_that_runs_on_after_its_mirror_is_gone_is_named(hpc):
    def start():
        return js.Sweep(lambda: time.sleep(999), name="s", trials=1).start(js.Slurm(**hpc.options))

    start().path.rename("sweeps/moved")
    with pytest.warns(UserWarning, match="another sweep of this name is still running on hpc"):
        start()


@pytest.mark.browser
def test_the_builder_lists_that_clusters_partitions_and_the_panel_follows(hpc):
    options = " ".join(f"--{k} {v}" for k, v in hpc.options.items() if k != "login")
    with Notebook(f"%sweep train --login nowhere {options} --trials 2 --name s", gate=9) as lab:
        lab.run(1)
        lab.shows("nowhere cannot be reached")
        lab.type("login", "hpc")
        lab.page.keyboard.press("Enter")
        lab.shows("Partition gpu allows 4:00:00")
        lab.choose("partition", "scavenge")
        lab.shows('partition="scavenge"')
        lab.screenshot("builder.png", 1)
        lab.click("Start sweep")
        lab.shows("2 of 2 done")
        hpc.link.cut()
        lab.shows("cannot be controlled")
        lab.screenshot("offline.png", 1)


@pytest.mark.browser
def test_a_panel_whose_link_is_cut_stands_still_and_says_that_the_sweep_runs(hpc):
    options = " ".join(f"--{k} {v}" for k, v in hpc.options.items())
    with Notebook(f"%sweep train lr=0.1,0.2 --minimize loss {options} --trials 1 --name s") as lab:
        lab.run(1)
        lab.shows("1 running")
        lab.click("Cluster")
        lab.shows("CPU hours")
        hpc.link.cut()
        lab.wait_for(".js-now:has-text('running as of')")
        lab.click("Stop")
        lab.shows("still runs on the cluster")
        view = js.open(lab.root / "sweeps/s").view
        assert view.usage() == view.usage()
        hpc.link.restore()
        lab.wait_for(".js-now.js-running")
        lab.until(lambda: "still runs" not in lab.text(1))
        lab.click("Stop")
        lab.wait_for(".js-now:text-is('stopped')")


@pytest.mark.parametrize(
    "reply",
    [
        {"logs": {"../../escaped": "eA=="}},
        {"ledger": {"../../escaped": "eA=="}},
        {"files": {"trials/0/../../../escaped": [1, 0, 0o644]}},
        {"files": {"/tmp/escaped": [1, 0, 0o644]}},
        {"files": {"mirror.json": [1, 0, 0o644]}},
        {"files": {"trials/0/link": "../../..", "trials/0/link/escaped": [1, 0, 0o644]}},
        {"files": {"trials/0/link": "../../../..", "trials/0/link/escaped": [1, 0, 0o644]}},
    ],
)
def test_a_path_in_a_reply_cannot_lead_out_of_the_mirror(reply, workdir):
    path = js.Sweep(lambda: 0).path
    about = {"place": js.Slurm(login="hpc").to_json(), "there": {}, "standing": {}}
    mirror = Mirror(path, json.loads(json.dumps(about)))
    mirror.ask = lambda op, *_, batch=(), **__: (
        {"logs": {}, "contents": [sync.encoded(b"x")] * len(batch)} | reply
    )
    with pytest.raises(js.SweepError, match="Nothing was written there"):
        mirror.fetch("trials/0") if "files" in reply else mirror.pull()
    assert not [name for _, _, names in os.walk(workdir) for name in names if name == "escaped"]


def test_a_mirror_catches_up_across_packs_of_the_ledger(monkeypatch):
    for module in ("layout", "store"):
        monkeypatch.setattr(f"jupysweep.record.{module}.PACK", 4)
    sweep = js.Sweep(lambda x: x, {"x": js.uniform(0, 1)}, name="there")
    path = shutil.copytree(sweep.path, sweep.path.with_name("here"))
    for count in range(1, 15):
        sweep.update(trials=count)
    monkeypatch.setattr(sync, "MAX_BYTES", 1)
    helper, firsts = login_node._Sweep(str(sweep.path), "", ""), []

    def ask(op, insist, first, logs):
        assert first not in firsts
        firsts.append(first)
        return helper.read(first, logs)

    standing = {"time": 0, "live": []}
    mirror = Mirror(path, {"place": js.Slurm(login="hpc").to_json(), "there": {}, "standing": standing})
    mirror.ask = ask
    mirror.pull()
    (path / "mirror.json").unlink()
    assert firsts == [1, 2, 3, 4, 8, 12, 13, 14] and Store(Folder(path)).state.definition.trials == 14


def test_trials_do_not_overwrite_the_clusters_own_model(hpc):
    def train(x):
        before = Path("model.pt").read_text()
        Path("model.pt").write_text(str(x))
        return len(before)

    write(hpc.workdir / "model.pt", "x" * 2**21)
    sweep = js.Sweep(train, {"x": [1, 2]}).run(js.Slurm(max_jobs=1, **hpc.options))
    assert [each.metrics["value"] for each in sweep.trials] == [2**21] * 2
    assert (hpc.workdir / "model.pt").stat().st_size == 2**21


def test_pictures_are_listed_from_afar_and_fetched_on_demand(hpc):
    def train():
        js.report(value=0, scan=js.Image([[0, 1]]))

    sweep = js.Sweep(train, trials=1).run(js.Slurm(max_jobs=1, **hpc.options))
    (item,) = sweep.best.media
    assert (item.name, item.step) == ("scan", 1) and not list(sweep.path.rglob("*.png"))
    assert item.path.read_bytes().startswith(b"\x89PNG") and item.path.is_relative_to(sweep.path)
