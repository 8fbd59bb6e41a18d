"""A sweep on machines that share no disk gives what it gives here."""

import glob
import os
import pickle
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import PIL.Image
import psutil
import pytest
from rigs.hosts import NAMES
from support import (
    REPOSITORY,
    cli,
    commit,
    driver_pid,
    failed_trial,
    git,
    reported,
    running,
    until,
    values,
    write,
)

import jupysweep as js
from jupysweep.project.listing import listing
from jupysweep.trial import trees

TRAIN = """
    import os, sys, time
    from pathlib import Path
    import lightning, matplotlib.figure, torch, yaml
    from jupysweep.lightning import Report
    from tiny.model import Model

    lr = float(sys.argv[1].partition("=")[2])
    config = yaml.safe_load(open("conf/base.yaml")) | yaml.safe_load(open("conf/local.yaml"))
    rows = [float(line) for line in open("data/rows.csv")]
    rows = torch.tensor(rows[: int(len(rows) * float(os.environ.get("TRAIN_FRACTION", 1)))])

    class Gate(lightning.Callback):
        def on_train_epoch_start(self, trainer, module):
            while trainer.current_epoch in (2, 4) and not Path(f"~/go-{trainer.current_epoch}").expanduser().exists():
                time.sleep(0.05)

    best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="loss", save_last="link")
    callbacks = [Report(), best, Gate()]
    trainer = lightning.Trainer(max_epochs=config["epochs"], callbacks=callbacks, logger=False)
    trainer.fit(Model(lr, config["scale"]), torch.utils.data.DataLoader(rows, len(rows)))
    import jupysweep
    path = best.best_model_path
    jupysweep.report(best=best.best_model_score, kept=torch.load(path)["epoch"], path=path)
    figure = matplotlib.figure.Figure()
    figure.subplots().plot(rows * lr)
    os.makedirs("outputs", exist_ok=True)
    figure.savefig("outputs/fig.png")
"""
MODEL = """
    import lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self, lr, scale):
            super().__init__()
            self.lr, self.scale, self.weight = lr, scale, torch.nn.Parameter(torch.zeros(1))

        def training_step(self, rows):
            loss = (self.weight - self.scale * rows.mean()).square().sum()
            self.log("loss", loss + self.current_epoch**3, on_epoch=True, on_step=False)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)
"""


def on_hosts(hosts, name, text=""):
    for host in NAMES:
        write(hosts.folder(host) / "home" / name, text)


@pytest.mark.torch
def test_a_real_project_gives_the_same_metrics_and_files_through_a_stop_and_a_cut_link(hosts, monkeypatch):
    files = {
        "train.py": TRAIN,
        "src/tiny/model.py": MODEL,
        "src/tiny/__init__.py": "",
        ".env": "TOKEN=made-up",
    }
    files |= {
        "conf/base.yaml": "{epochs: 6, scale: 1}",
        "conf/local.yaml": "scale: 2",
        "data/rows.csv": "1\n2\n9\n9\n",
    }
    for name, text in (files | {".gitignore": "data\nlocal.yaml\noutputs"}).items():
        write(name, text)
    commit()
    on_hosts(hosts, "old/tiny/__init__.py", "raise ImportError('an old clone')")
    monkeypatch.setenv("TRAIN_FRACTION", "0.5")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["src", os.environ.get("PYTHONPATH", "")]).strip(":"))
    sys.path.append(os.path.abspath("src"))
    here, there = (
        js.Sweep(
            "train.py",
            {"lr": [0.1, 0.2, 0.3]},
            name=name,
            minimize="loss",
            sampler="grid",
            outputs=["outputs"],
        )
        for name in ("here", "there")
    )
    write(hosts.home / "go-2", ""), write(hosts.home / "go-4", "")
    here.run()

    place = js.SSH(list(NAMES), slots=1, include="data", env={"PYTHONPATH": "/run/host/home/old"})
    there.start(place)
    until(lambda: [len(trial.history) for trial in there.trials] == [2] * 3)
    there.stop()
    on_hosts(hosts, "go-2")
    there.start()
    until(lambda: [len(trial.history) for trial in there.trials] == [4] * 3)
    with hosts.cut_off(there.trials[0].host):
        on_hosts(hosts, "go-4")
        there.wait()
    assert [trial.attempts for trial in there.trials] == [3, 2, 2]
    for ours, theirs in zip(here.trials, there.trials, strict=True):
        assert os.path.relpath(Path(theirs.metrics.pop("path")).resolve(), theirs.dir) == os.path.relpath(
            Path(ours.metrics.pop("path")).resolve(), ours.dir
        )
        assert (theirs.metrics, theirs.history[:-1]) == (ours.metrics, ours.history[:-1])
        names = [
            {k: v if isinstance(v, str) else bool(v) for k, v in trees.tree(str(t.dir)).items()}
            for t in (ours, theirs)
        ]
        assert names[0] == names[1] and "outputs/fig.png" in names[0]
        assert (theirs.dir / "outputs/fig.png").read_bytes() == (ours.dir / "outputs/fig.png").read_bytes()
    assert not [path for name in NAMES for path in hosts.files(name) if path.name == ".env"]


def test_files_come_home_while_a_trial_runs_and_follow_it_to_another_host(hosts):
    def train():
        own = js.current().dir
        if js.current().attempt:
            seen = [(own / "best/weights").read_text(), os.readlink(own / "best"), (own / "ckpt-4").exists()]
            return {"value": 0, "seen": seen, "same": (own / "path").read_text() == str(own)}
        for name in ("ckpt-4", "ckpt-5"):
            (own / name).mkdir()
            (own / name / "weights").write_text(name)
            js.report(value=1, checkpoint=name)
        subprocess.run(f"cd {own}; rm -r ckpt-4; ln -s {own}/ckpt-5 best", shell=True, check=True)
        (own / "path").write_text(str(own))
        return time.sleep(1000)

    sweep = js.Sweep(train, trials=1).start(js.SSH("h1,h2", slots=1))
    (trial,) = reported(sweep, 1)
    until(lambda: sorted(os.listdir(trial.dir)) == ["best", "ckpt-5", "path"] and len(sweep.jobs) == 2)
    with hosts.cut_off(trial.host):
        assert sweep.wait().best.metrics == {"value": 0, "seen": ["ckpt-5", "ckpt-5", False], "same": True}
    assert Path((trial.dir / "path").read_text(), "best/weights").read_text() == "ckpt-5"


@pytest.mark.torch
def test_a_sharded_checkpoint_comes_home_whole(hosts):
    def train():
        import torch.distributed.checkpoint as dcp
        from torch import distributed, tensor

        distributed.init_process_group("gloo")
        dcp.save({f"w{js.current().rank}": tensor(js.current().rank + 5)}, checkpoint_id="sharded")
        if js.current().rank == 0:
            time.sleep(1)  # The other node's process has ended by now.
            js.report(value=0, checkpoint=Path("sharded"))

    trial = js.Sweep(train, trials=1, resources=js.Resources(nodes=2)).run(js.SSH("h1,h2", slots=1)).best
    program = (
        "import sys, torch, torch.distributed.checkpoint as dcp; state = {n: torch.tensor(0) for n in ('w0', 'w1')}; "
        "dcp.load(state, checkpoint_id=sys.argv[1]); print(*map(int, state.values()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, trial.restore()], text=True) == "5 6\n"


def test_each_sweep_has_its_own_copy_and_what_is_left_there_is_named_and_fetched(hosts, workdir):
    def train(x):
        cache = Path("cache.pkl")
        if not cache.exists():
            cache.write_bytes(pickle.dumps(x * float((workdir / "rows.csv").read_text())))
        return pickle.loads(cache.read_bytes())

    write("rows.csv", "10")
    place = js.SSH([js.Host("h1", workdir="/tmp/scratch space")], slots=1)
    assert values(js.Sweep(train, {"x": [1]}, name="a").run(place)) == [10]
    next(hosts.folder("h1").glob("tmp/scratch space/*/rows.csv")).unlink()
    sweep = js.Sweep(train, {"x": [2]}, name="b").run(place)
    assert values(sweep) == [20]
    assert "wrote cache.pkl on h1" in sweep.problems[0] and "`jupysweep hosts fetch b`" in sweep.problems[0]
    assert "1 file fetched" in cli("hosts", "fetch", "b").stdout
    assert pickle.loads((sweep.path / "hosts/h1/cache.pkl").read_bytes()) == 20


def test_a_trial_that_reads_what_was_not_sent_gives_no_result(hosts):
    def train():
        return sum(len(each.read_text()) for each in Path("data").glob("*.csv"))

    write(".gitignore", "*.pt\n*.csv")
    write("pretrained.pt", "1"), write("data/.gitkeep", ""), write("data/rows.csv", "12")
    sweep = js.Sweep(train, trials=1)
    with pytest.raises(js.SweepError, match=r"looked for data/rows.csv.*include="):
        sweep.run(js.SSH("h1"))
    assert values(sweep.run(js.SSH("h1", include=["*.pt", "data"]))) == [2]
    reads = js.Sweep(lambda: len(Path("pretrained.pt").read_text()), trials=1)
    assert "include=" in failed_trial(reads, js.SSH("h2")).error


@pytest.mark.parametrize("pattern", ["../shards/*", "../**/*.csv", "../../outside/*"])
def test_a_listing_has_the_names_that_it_has_at_home(hosts, pattern):
    for name in ("p/shards/a.csv", "p/shards/b.npy", "p/extra/c.csv", "p/exp/notes.txt", "outside/d.txt"):
        write(name, "")
    write("p/.gitignore", "*.npy\nextra")
    os.chdir("p"), commit(), os.chdir("exp")
    sweep = js.Sweep(lambda: len(glob.glob(pattern, recursive=True)), trials=1)
    if "outside" in pattern:
        with pytest.raises(js.SweepError, match=r"looked for .*outside.*include="):
            sweep.run(js.SSH("h1"))
    else:
        assert values(sweep.run(js.SSH("h1"))) == [len(glob.glob(pattern, recursive=True))] == [2]


def test_hosts_differ_and_another_version_of_a_library_is_said(hosts, monkeypatch):
    home = hosts.folder("h2") / "home"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "env"], check=True)
    packages = next(home.glob("env/lib/*/site-packages"))
    write(packages / "rest.pth", f"{sysconfig.get_path('purelib')}\n{REPOSITORY}\n")
    write(packages / "iniconfig-0.1.dist-info/METADATA", "Name: iniconfig\nVersion: 0.1\n")
    on_hosts(hosts, ".bashrc", "export SIZE=host")
    monkeypatch.setenv("SIZE", "large")
    write(
        "notebooks/train.py",
        """
        import iniconfig, os, sys, time, jupysweep as js
        sys.path.append("../src")
        import helper
        seen = [os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "A", "B")]
        js.report(value=0, seen=seen, size=os.environ["SIZE"])
        time.sleep(1000)
        """,
    )
    write("src/helper.py", "")
    commit()
    os.chdir("notebooks")
    h2 = js.Host("h2", python="~/env/bin/python", gpu_ids=[4, 5], env={"B": "a secret"})
    place = js.SSH(["h1", h2], gpu_ids=[1], env={"A": 1, "B": "all"})
    sweep, other = (
        js.Sweep("train.py", trials=n, name=f"s{n}", resources=js.Resources(gpus=n // 3)) for n in (3, 1)
    )
    try:
        seen = sorted([trial.host, *trial.metrics["seen"]] for trial in reported(sweep.start(place), 3))
        assert seen == [["h1", "1", "1", "all"], ["h2", "4", "1", "a secret"], ["h2", "5", "1", "a secret"]]
        assert {trial.metrics["size"] for trial in sweep.trials} == {"large"}
        assert "h2 has iniconfig 0.1 (here " in sweep.problems[0]
        until(lambda: "0.1" in {trial.provenance["versions"].get("iniconfig") for trial in sweep.trials})
        assert not [path for path in sweep.path.glob("ledger/*") if "a secret" in path.read_text()]
        assert "home/env/bin/python" in cli("hosts", "exec", "--ssh", "h2", "--", "command -v python").stdout

        reported(other.start(place), 1)
        sweep.pause()
        cli("hosts", "kill", "s3")
        until(lambda: {trial.state for trial in sweep.trials} == {"waiting"})
        assert [(trial.state, trial.attempts) for trial in other.trials] == [("running", 1)]
    finally:
        sweep.stop(), other.stop()


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_a_driver_that_is_silent_for_a_while_costs_no_trial(hosts, fault):
    def train():
        js.report(value=0)
        while not Path("~/go").expanduser().exists():
            time.sleep(0.05)

    sweep = js.Sweep(train, trials=2).start(js.SSH("h1,h2", slots=1))
    reported(sweep, 2)
    if fault == "frozen":
        (driver := psutil.Process(driver_pid(sweep))).suspend()
        time.sleep(27)
        driver.resume()
    else:
        with hosts.cut_off("h1"), hosts.cut_off("h2"):
            time.sleep(27)
    on_hosts(hosts, "go")
    assert [(trial.state, trial.attempts) for trial in sweep.wait().trials] == [("complete", 1)] * 2


def test_what_is_sent(workdir):
    sent = [
        ".gitignore",
        "a.py",
        "pkg/data/loader.csv",
        "tokenizer/special_tokens_map.json",
        "train_tokens.npy",
    ]
    private = [
        ".env",
        ".env.local",
        ".netrc",
        ".aws/credentials",
        "keys.json",
        "hf_token.txt",
        "mine.txt",
        "data/x",
    ]
    for name in sent + private:
        write(name, "")
    write("conf.yaml", "api_key: 0123456789abcdef")
    write(".gitignore", "data")
    git("init -q", "add -f pkg .netrc")
    write(".git/info/exclude", "mine.txt")
    Path("data/imagenet").symlink_to("/datasets/imagenet")
    Path("notes.txt").symlink_to(".env")
    found = listing(str(workdir))
    assert (sorted(found), found["data/imagenet"]) == (sorted([*sent, "data/imagenet"]), "/datasets/imagenet")
    assert listing(str(workdir), [".env", "data"]).keys() - found.keys() == {".env", "data/x"}
    with pytest.raises(js.SweepError, match="include names 'dta'"):
        listing(str(workdir), ["dta"])


def test_options_by_host_need_a_host():
    with pytest.raises(js.SweepError, match=r'js.Host\("h1", gpu_ids'):
        js.SSH(["h1", "h2"], gpu_ids={"h1": [1], "h2": [0, 1]})


@pytest.mark.root
def test_a_dask_cluster_with_no_shared_disk_follows_the_same_rules(workdir, tmp_path_factory):
    from distributed import Client, LocalCluster

    def train():
        (js.current().dir / "best").symlink_to("nowhere")
        Path("fig.png").write_text("drawn")
        return int(Path("rows.csv").read_text())

    write("project/rows.csv", "7")
    os.chdir("project")
    with (
        LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0", host="127.0.0.1") as cluster,
        Client(cluster) as client,
    ):
        line = f"mount -t tmpfs tmpfs {workdir}; exec dask worker {cluster.scheduler_address} --no-nanny"
        with running("unshare", "--mount", "sh", "-ec", line, cwd=tmp_path_factory.mktemp("worker")):
            sweep = js.Sweep(train, trials=1).run(client)
    assert sweep.best.metrics["value"] == 7
    assert os.readlink(sweep.best.dir / "best") == "nowhere"
    assert [path.read_text() for path in sweep.path.glob("hosts/*/fig.png")] == ["drawn"]


def test_an_ignored_file_or_a_variable_goes_only_if_the_objectives_own_code_uses_it(hosts):
    files = {".gitignore": "local_*.py", "local_used.py": "N = 2", "local_settings.py": "KEY = 'hunter2'"}
    files |= {"deploy.sh": "echo $PROD_DB_PASSWORD"}
    files |= {
        "train.py": "import os, local_used\nprint('value:', local_used.N + sum('PROD' in k for k in os.environ))"
    }
    for name, text in files.items():
        write(name, text)
    cli(
        "run",
        "train.py",
        "--trials=1",
        "--name=s",
        "--ssh=h1",
        env=os.environ | {"PROD_DB_PASSWORD": "hunter3"},
    )
    sweep = js.open("s")
    until(hosts.are_clean)
    sent = [each.read_bytes() for each in (*hosts.files("h1"), *sweep.path.rglob("*")) if each.is_file()]
    assert values(sweep) == [2] and not any(b"hunter" in each for each in sent)


def test_pictures_come_home(hosts):
    def train():
        for shade in (0, 1):
            js.report(value=0, scan=js.Image([[shade]]))

    media = js.Sweep(train, trials=1).run(js.SSH("h1", slots=1)).best.media
    assert [PIL.Image.open(each.path).getpixel((0, 0)) for each in media] == [0, 255]
