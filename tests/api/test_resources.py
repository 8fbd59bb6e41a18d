"""Resources that depend on a trial's parameters, and on how often it has run out of memory."""

import json
import os

import pytest
from objectives import where
from support import cli, overlapping, states, write

import jupysweep as js
from jupysweep.views.panel.sweep_panel import panel_of

MIXED = {"x": [1, 2, 3, 4, 5, 6, 7, 8]}


def by_x(params):
    return js.Resources(gpus={3: 2, 6: 2, 7: 3}.get(params["x"], 1))


def check_mixed(trials):
    ran = [trial for trial in trials if trial.params["x"] != 7]
    assert [trial.state for trial in ran] == ["complete"] * 7
    for trial in ran:
        assert len(trial.metrics["devices"].split(",")) == trial.resources.gpus == by_x(trial.params).gpus
    for one, other in overlapping(ran):
        assert not set(one.metrics["devices"].split(",")) & set(other.metrics["devices"].split(","))


def test_sizes_share_this_machines_gpus():
    sweep = js.Sweep(where, MIXED | {"together": 2}, resources=by_x).run(js.Local(gpu_ids="0,1"))
    check_mixed(sweep.trials)
    assert overlapping([trial for trial in sweep.trials if trial.attempts])
    assert "asks for 3 GPUs, which no node can hold" in sweep.trials[6].error
    assert list(sweep.to_dataframe()["resources"][1:3]) == ["1 GPU", "2 GPUs"]
    assert sweep.usage.gpu_hours_used <= sweep.usage.gpu_hours_allocated
    assert [job["gpus"] for job in sweep.jobs] == [2]
    assert sweep.trials[2].rerun().run().best.resources.gpus == 2
    sweep.update(resources=lambda params: js.Resources(gpus=1))
    sweep.retry_failed()
    assert states(sweep.run()) == ["complete"] * 8


def test_sizes_keep_within_the_slots_between_them():
    sweep = js.Sweep(
        where, {"x": [1, 2, 3, 4]}, resources=lambda params: js.Resources(cpus=1 + params["x"] % 2)
    )
    trials = sweep.run(js.Local(slots=1)).trials
    assert ([each.metrics["threads"] for each in trials], overlapping(trials)) == (["2", "1", "2", "1"], [])


def test_agents_take_what_they_can_hold():
    sweep = js.Sweep(where, MIXED, name="s", resources=by_x)
    assert "leaves 3 trials for an agent with 2 GPUs" in cli("agent", "s", "--gpu-ids=0").stderr
    assert states(sweep).count("complete") == 5
    cli("agent", "s", "--gpu-ids=0,1")
    check_mixed(sweep.trials)
    assert sweep.trials[6].state == "waiting"


def test_a_trial_that_runs_out_of_memory_resumes_with_more():
    def train(needs):
        for step in range((js.restore() or 0) + 1, 4):
            if step == 2 and js.current().attempt < needs:
                raise MemoryError
            js.report(value=step, checkpoint=step)

    def resources(params, ooms):
        return js.Resources(memory=f"{100 * 2 ** min(ooms, 2)}MB")

    sweep = js.Sweep(train, {"needs": [0, 2, 3]}, trials=3, sampler="grid", resources=resources).run()
    easy, grown, lost = sweep.trials
    assert [each.resources.memory for each in (easy, grown, lost)] == ["100MB", "400MB", "400MB"]
    assert ([row["step"] for row in grown.history], grown.attempts) == ([1, 2, 3], 3)
    assert grown.endings[0] == "it ran out of memory with 1 CPU, 100 MB, and gets 1 CPU, 200 MB"
    assert (lost.state, lost.out_of_memory, grown.out_of_memory) == ("failed", True, False)
    assert panel_of(sweep).html().count("· out of memory") == 1
    assert "failed, out of memory" in cli("status", sweep.name).stdout


def test_memory_stops_growing_at_what_the_machine_has():
    def train():
        js.report(value=1)
        raise MemoryError

    sweep = js.Sweep(train, resources=lambda params, ooms: js.Resources(memory=f"{1 + 10**6 * ooms}GB"))
    with pytest.raises(js.SweepError, match=r"ran out of memory, and then asked for .* This machine has"):
        sweep.run()
    assert sweep.trials[0].out_of_memory


@pytest.mark.parametrize(
    ("error", "gpus"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.", 1),
        (
            "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate",
            1,
        ),
        ("ResourceExhaustedError: OOM when allocating tensor with shape[8] on /device:GPU:0", 1),
        ("MemoryError", 0.5),
    ],
)
def test_a_script_that_fills_a_shared_gpu_gets_a_whole_one(error, gpus):
    write("t.py", f"import sys\nsys.exit({error!r})\n")
    sweep = js.Sweep("python t.py", resources=js.Resources(gpus=0.5))
    with pytest.raises(js.SweepError, match="Every trial failed"):
        sweep.run(js.Local(gpu_ids="0"))
    (trial,) = sweep.trials
    assert (trial.resources.gpus, trial.attempts, trial.out_of_memory) == (gpus, 2 * gpus, True)


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        (lambda params: {"gpus": 1}, "Return a js.Resources"),
        (lambda params: js.Resources(gpus=params["sise"]), "KeyError: 'sise'"),
        (lambda: js.Resources(), r"takes \(params\) or \(params, ooms\)"),
        (lambda params: js.Resources(memory=int(2**30 * (1 + params["x"]))), "more than 16 different sizes"),
        (js.Resources, "or a function that returns one"),
    ],
)
def test_a_function_that_cannot_work_is_refused_before_anything_runs(resources, words):
    with pytest.raises(js.SweepError, match=words):
        js.Sweep(where, {"x": js.uniform(0, 1)}, resources=resources)
    assert not os.path.exists("sweeps")


def test_a_job_array_refuses_several_sizes():
    with pytest.raises(js.SweepError, match="all have one size"):
        js.Sweep(where, MIXED, resources=by_x).start(js.SlurmArray())


def test_the_command_line_and_the_builder_give_a_size_for_each_value():
    write("m.py", "def f(size):\n    if size == '7b':\n        raise MemoryError\n    return 1\n")
    line = "run", "m:f", "size=1b,7b", "--memory=100MB", "--max-memory=300MB", "--name=s"
    assert "size=8b" in cli(*line, "--resources-for", "size=8b cpus=2", status=2).stderr
    cli(*line, "--resources-for", "size=7b: cpus=2, memory=200MB")
    trials = json.loads(cli("status", "s", "--json").stdout)["trials"]
    found = [(each["attempts"], each["resources"]["cpus"], each["resources"]["memory"]) for each in trials]
    assert found == [(1, None, "100MB"), (2, 2, "300MB")]

    def train(size="1b"):
        return len(size)

    builder = js.Builder(train)
    typed = {"size: kind": "choice", "size: values": "1b, 7b", "Memory": "1GB", "Grow memory to": "3GB"}
    for label, text in (typed | {"Other resources for": "size=7b cpus=2"}).items():
        builder.act("type", [next(each.id for each in builder.fields() if each.label == label), text])
    function = eval("lambda params" + builder.code.partition("lambda params")[2].partition(",\n)")[0])
    assert function({"size": "7b"}, 2) == js.Resources(cpus=2, memory="3072MB")
    builder.act("start", "")
    assert {t.params["size"]: t.resources for t in builder.sweep.wait().trials} == {
        size: function({"size": size}, 0) for size in ("1b", "7b")
    }
