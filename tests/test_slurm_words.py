"""What is said to Slurm, and what is made of its answers, in cases that the test cluster cannot give."""

import pytest

import jupysweep as js
from jupysweep.clusters.slurm import commands as slurm

POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("QOSMaxWallDurationPerJobLimit", "walltime="),
        ("QOSMaxGRESPerUser", "--qos"),
        ("QOSMaxSubmitJobPerUserLimit", "max_jobs="),
        ("AssocGrpBillingMinutes", "account="),
    ],
)
def test_a_refusal_by_a_limit_gets_that_limits_advice(limit, words):
    assert words in slurm.advice(
        f"sbatch: error: {limit}\nsbatch: error: Batch job submission failed: {POLICY}"
    )


@pytest.mark.parametrize(
    ("reason", "hopeless", "obstacle"),
    [
        ("Priority", False, ""),
        ("QOSUsageThreshold", False, ""),
        ("JobHoldMaxRequeue", False, "scontrol release 7"),
        ("launch failed requeued held", False, "scontrol release 7"),
        ("PartitionNodeLimit", False, "may never start"),
        ("InvalidAccount", False, "account="),
        ("PartitionTimeLimit", True, "walltime="),
        ("Job's QOS not permitted to use this partition (gpu allows long not normal)", True, "--qos"),
    ],
)
def test_what_a_pending_reason_means(reason, hopeless, obstacle):
    job = slurm.Queued("7", "PENDING", reason, None, "")
    assert (job.is_hopeless("gpu"), job.is_hopeless("gpu,long")) == (hopeless, False)
    assert obstacle in job.obstacle
    assert bool(obstacle) == bool(job.obstacle)


@pytest.mark.parametrize("order", [1, -1])
def test_a_federated_job_is_where_it_runs(monkeypatch, order):
    lines = ["CLUSTER: a", "67108871|REVOKED|INVALID||None", "67108871|RUNNING|1-00:00:05|n1|None"]
    monkeypatch.setattr(slurm, "_run", lambda *_, **__: "\n".join(lines[::order]))
    assert [(job.state, job.left_s) for job in slurm.queue().values()] == [("RUNNING", 86405)]


def test_directives_do_not_undo_the_resources():
    place = js.Slurm(directives=["--gres=scratch:50", "--mem-per-cpu=2G"])
    lines = place.script(js.Resources(gpus=2, memory="4GB")).splitlines()
    assert [line for line in lines if "--gres" in line or "--mem" in line] == [
        "#SBATCH --gres=gpu:2,scratch:50",
        "#SBATCH --mem-per-cpu=2G",
    ]
