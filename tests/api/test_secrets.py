"""Other users of a shared disk can read results, and nothing that may be a secret."""

import os
import tempfile
from pathlib import Path

import pytest
from support import cli, failed_trial, python, write

import jupysweep as js

pytestmark = pytest.mark.slow

SECRET = "made-up-token"


@pytest.fixture(autouse=True)
def usual_umask(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    before = os.umask(0o022)
    yield
    os.umask(before)


def holders(folder, others=0o004):
    """The files that hold the secret, and have one of these permissions."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [
        path.name
        for path in files
        if SECRET.encode() in path.read_bytes()
        and all(each.stat().st_mode & others for each in (path, *path.parents) if each.is_relative_to(folder))
    ]


@pytest.mark.parametrize("given", ["os.environ", "os.environ.copy()", "{**os.environ, 'MORE': '1'}"])
def test_the_environment_is_never_pickled_and_is_the_trials_own(given):
    program = f"""
        import os, jupysweep as js
        env = {given}
        def train(): js.report(value=int(env.get("MORE", 1)), gpu=env["CUDA_VISIBLE_DEVICES"], checkpoint=os.environ)
        js.Sweep(train, name="s", trials=1, resources=js.Resources(gpus=1)).run(js.Local(gpu_ids=[5]))
    """
    python(write("tune.py", program), env=os.environ | {"CUDA_VISIBLE_DEVICES": "0,5"})
    assert js.open("s").best.metrics == {"value": 1, "gpu": "5"}
    assert holders("sweeps", 0o777) == []


@pytest.mark.parametrize(("umask", "group_reads"), [(0o022, False), (0o002, True)])
def test_pickles_are_private_unless_the_group_may_write(umask, group_reads):
    os.umask(umask)
    token = SECRET
    sweep = js.Sweep(lambda x: js.report(value=1, checkpoint=token), {"x": js.constant(lambda: token)}).run()
    assert holders(sweep.path) == []
    assert len(holders(sweep.path, 0o040)) == 3 * group_reads


def test_a_variable_in_a_command_stays_out_of_the_record_though_the_script_prints_it():
    write(
        "train.py", "import sys; open(sys.argv[2] + '/args', 'w').write(sys.argv[1]); sys.exit(sys.argv[1])"
    )
    sweep = js.Sweep("python train.py --key=${envvar:TOKEN} ${trial_dir}", name="s", trials=1)
    assert failed_trial(sweep).error.endswith("--key=${envvar:TOKEN}")
    assert SECRET in sweep.trials[0].log
    assert holders(sweep.path) == [] and SECRET not in cli("status", "s", "--json").stdout


@pytest.mark.slurm
@pytest.mark.parametrize("kind", [js.Slurm, js.SlurmArray])
def test_a_prologue_is_private_and_still_used_by_the_next_start(cluster, kind):
    place = kind(prologue=["set -x", f"export KEY={SECRET}"], max_jobs=1)
    write("model.py", "import os\ndef train(x): return len(os.environ['KEY'])")
    cli("create", "model:train", "x=1,2", "--name", "s", "--trials", 1)
    sweep = js.open("s").run(place)
    sweep.update(trials=2)
    cli("start", "s")
    assert [trial.metrics["value"] for trial in sweep.wait().trials] == [len(SECRET)] * 2
    assert holders(sweep.path) == [] and SECRET not in repr(place)


@pytest.mark.root
def test_a_colleague_reads_the_results():
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        sweep = js.Sweep(lambda x: print("hello") or x, {"x": [1, 2]}, root=root).run()
        look = "s = js.open(sys.argv[1]); print(s.status, s.best.params, s.best.log.strip())"
        program = (
            f"import os, sys, jupysweep as js; {look}; os.setgroups([]); os.setgid(9); os.setuid(9); {look}"
        )
        assert python("-c", program, sweep.path).stdout == "finished {'x': 1} hello\n" * 2


@pytest.mark.torch
@pytest.mark.parametrize("command", ["python train.py", "torchrun --nproc-per-node=2 train.py"])
def test_ranks_on_one_node_listen_on_loopback_only(command):
    write(
        "train.py",
        """
        import os, psutil, torch
        torch.distributed.init_process_group("gloo")
        own = [psutil.Process(), *[psutil.Process().parent()] * ("TORCHELASTIC_ERROR_FILE" in os.environ)]
        open(f"ports-{os.environ['RANK']}", "w").write(" ".join(
            each.laddr.ip for process in own for each in process.net_connections() if each.status == "LISTEN"
        ))
        torch.distributed.barrier()
        os.write(1, b"\\nvalue: 0\\n")
        """,
    )
    js.Sweep(command, trials=1, resources=js.Resources(ranks=1 if "torchrun" in command else 2)).run()
    assert set(Path("ports-0").read_text().split()) == {"127.0.0.1"}
