"""On a real GPU."""

import os
import subprocess
import sys
import time

import pytest
from support import python, running, until, write

import jupysweep as js
from jupysweep.trial.node.devices import _in_cuda_order

pytestmark = pytest.mark.gpu

GPU = js.Resources(gpus=1)


def test_each_trial_is_pinned_to_its_own_gpu():
    def train():
        import torch

        return {"value": torch.cuda.device_count(), "uuid": str(torch.cuda.get_device_properties(0).uuid)}

    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True).stdout
    trials = js.Sweep(train, trials=4, resources=GPU).run().trials
    assert all(trial.metrics["value"] == 1 and trial.metrics["uuid"] in listed for trial in trials)
    pairs = {(trial.provenance["devices"][0][0], trial.metrics["uuid"]) for trial in trials}
    assert len(pairs) == len(dict(pairs)) == len({uuid for _, uuid in pairs})


def test_a_trial_that_asks_for_no_gpu_sees_none():
    def train():
        import torch

        return torch.cuda.device_count()

    assert js.Sweep(train, trials=1, resources=js.Resources()).run().best.metrics == {"value": 0}


def test_memory_is_freed_between_trials():
    def train():
        import torch

        free, _ = torch.cuda.mem_get_info()
        torch.hoard = torch.empty(int(0.7 * free), dtype=torch.uint8, device="cuda")
        return free

    trials = js.Sweep(train, trials=3, resources=GPU).run(js.Local(slots=1)).trials
    free = [trial.metrics["value"] for trial in trials]
    assert min(free) > 0.9 * max(free)


def test_a_module_may_touch_cuda_as_it_is_imported():
    write("eager.py", "import torch\nones = torch.ones(3, device='cuda')\ndef train(): return ones.sum()")
    sys.path.insert(0, os.getcwd())
    from eager import train

    trials = js.Sweep(train, trials=2, resources=GPU).run(js.Local(slots=1)).trials
    assert [trial.metrics for trial in trials] == [{"value": 3}] * 2


def test_an_objective_that_imports_torch_gets_a_gpu_unasked():
    write(
        "train.py",
        "import os, torch\nos.environ['CUDA_VISIBLE_DEVICES'] = '5'\nprint('value:', torch.cuda.device_count())",
    )
    assert js.Sweep("train.py", {"x": [1]}).run().best.metrics == {"value": 1}


def test_a_gpu_that_another_program_fills_is_waited_for():
    hog = "import torch; x = torch.empty(torch.cuda.mem_get_info()[0] // 8, device='cuda'); print(); input()"
    with running(sys.executable, "-uc", hog, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        sweep = js.Sweep(lambda: 0, trials=1, resources=GPU).start(js.Local(gpu_ids=[0]))
        assert "in use by another program" in until(lambda: sweep.problems)[0]
        assert sweep.trials == []
    assert sweep.wait().best


def test_a_trial_meets_its_ranks_over_nccl():
    def train():
        import torch

        torch.distributed.init_process_group("nccl", "env://", rank=0, world_size=1)
        torch.distributed.all_reduce(total := torch.ones(1, device="cuda"))
        return total

    assert js.Sweep(train, trials=2, resources=GPU).run().best.metrics == {"value": 1}


def test_cudas_numbers_lead_to_the_uuids_that_torch_gives():
    code = "import torch; print(torch.cuda.get_device_properties(0).uuid)"
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    assert _in_cuda_order()[0] == f"GPU-{python('-c', code, env=environment).stdout.strip()}"


def test_whether_a_trial_has_used_its_gpu_is_known():
    def train(device):
        import torch

        held = torch.ones(1, device=device)
        time.sleep(3)
        return held.sum()

    sweep = js.Sweep(train, {"device": ["cpu", "cuda"]}, resources=GPU).run(js.Local(slots=1))
    with sweep.view.reading() as state:
        assert [trial.end["usage"]["gpu_used"] for trial in state.trials] == [0, 1]
