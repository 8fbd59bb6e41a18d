"""What is said to Slurm, and what is made of its answers, in cases that the test cluster cannot give."""

import os
import time
from pathlib import Path

import pytest
from objectives import gated
from support import cli, python, running, until

import jupysweep as js
from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm.reasons import advice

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
    assert words in advice(f"sbatch: error: {limit}\nsbatch: error: Batch job submission failed: {POLICY}")


@pytest.mark.parametrize(
    ("reason", "hopeless", "obstacle"),
    [
        ("Priority", False, ""),
        ("QOSUsageThreshold", False, ""),
        ("JobHoldMaxRequeue", False, "scontrol release 7"),
        ("launch failed requeued held", False, "scontrol release 7"),
        ("PartitionNodeLimit", False, "nodes="),
        ("JobArrayTaskLimit", False, ""),
        ("AssocGrpGRESMinutes", False, "too little time left"),
        ("AssocGrpGRESRunMinutes", False, "past a cap"),
        ("MaxGRESPerAccount", False, "past a cap"),
        ("QOSMaxJobsPerUserLimit", False, "as many jobs"),
        ("AssocMaxGRESMinutesPerJob", True, "walltime="),
        ("QOSMaxMemoryPerNode", True, "Resources()"),
        ("ReqNodeNotAvail, UnavailableNodes:n[1-2]", False, "drained"),
        ("InvalidAccount", False, "account="),
        ("PartitionTimeLimit", True, "walltime="),
        ("Job's QOS not permitted to use this partition (gpu allows long not normal)", True, "--qos"),
    ],
)
def test_what_a_pending_reason_means(reason, hopeless, obstacle):
    job = slurm.Queued("7", "PENDING", reason, None, "")
    assert (job.is_hopeless("gpu"), job.is_hopeless("gpu,long")) == (hopeless, False)
    assert obstacle in job.obstacle(False)
    assert bool(obstacle) == bool(job.obstacle(False))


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


def test_a_cap_is_no_problem_while_the_sweeps_own_jobs_fill_it():
    jobs = [
        slurm.Queued("7", "PENDING", "QOSMaxGRESPerUser", None, ""),
        slurm.Queued("6", "RUNNING", "None", 9, "n"),
    ]
    assert ("cap" in slurm.first_obstacle(jobs[:1]), slurm.first_obstacle(jobs)) == (True, "")


def test_a_site_may_forbid_gres():
    assert "--gres" not in js.Slurm(job_directives_skip=["--gres"]).script(js.Resources(gpus=1))


def test_making_a_job_script_leaves_ctrl_c_alone():
    program = "import signal, jupysweep as js; signal.signal(2, signal.default_int_handler); "
    program += "js.Slurm().script(); print(signal.getsignal(signal.SIGINT))"
    assert "default_int_handler" in python("-c", program).stdout


TASK = {"SLURM_JOB_ID": "8", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1"}


def test_a_stop_holds_for_a_task_that_starts_later(stand_in):
    stand_in("sbatch", "echo 7")
    for name in ("squeue", "scancel"):
        stand_in(name, "echo 'Unable to contact slurm controller' >&2; exit 1")
    sweep = js.Sweep(gated, name="s", trials=1).start(js.SlurmArray())
    assert sweep.status == "running"
    cli("stop", "s", status=1)
    assert "ran 0 trials (stopped)" in cli("agent", "s", env=os.environ | TASK).stderr


def test_a_task_requeues_though_slurm_did_not_answer_at_first(stand_in):
    once = "[ -e $0.asked ] || { touch $0.asked; echo 'Socket timed out' >&2; exit 1; }"
    stand_in("squeue", f"{once}; touch answered; echo '7_1|RUNNING|0:01|n1|None'")
    stand_in("scontrol", f'{once}; echo "$@" > said')
    sweep = js.Sweep(gated, name="s", trials=1)
    with running("jupysweep", "agent", "s", "--requeue", env=os.environ | TASK) as agent:
        until(lambda: sweep.trials and Path("answered").exists())
        time.sleep(3)
        agent.terminate()
        agent.wait()
    assert Path("said").read_text() == "requeue 7_1\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("OverSubscribe=EXCLUSIVE", True),
        ("OverSubscribe=NO Exclusive=NODE", True),
        ("OverSubscribe=NO Exclusive=USER", False),
        ("OverSubscribe=NO ExclusiveUser=YES", False),
    ],
)
def test_a_partition_of_whole_nodes_is_known_in_old_and_new_slurm(stand_in, words, expected):
    stand_in(
        "scontrol",
        f"echo PartitionName=a Default=NO OverSubscribe=NO; echo PartitionName=b Default=YES {words}",
    )
    assert [slurm.gives_whole_nodes(name) for name in (None, "b", "a,b")] == [expected, expected, False]
