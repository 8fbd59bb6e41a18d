"""What the Slurm pool makes of squeue's answers, and of a worker that goes away. No Slurm runs."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest

import jupysweep as js
from jupysweep.places.events import Demand, JobClosed, JobDeadline, JobRequeued, Noted
from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm import pool as pools
from jupysweep.places.slurm.losses import Loss
from jupysweep.spec.resources import Size

SIZE = Size(js.Resources())
HELLO = {"job": "job-7", "worker": "w", "host": "n1", "slots": 1, "held": (0, 1)}


class Rig:
    """A pool that has submitted job 7, and the events that it posts."""

    def __init__(self, path, monkeypatch, place):
        self.events, self.listed = [], {}
        monkeypatch.setattr(slurm, "queue", lambda name: self.listed)
        monkeypatch.setattr(slurm, "cancel", lambda ids: None)
        folder = SimpleNamespace(name="s", jobs=path, drivers=path)
        definition = SimpleNamespace(size=SIZE)
        self.pool = pools.SlurmPool(place, folder, "d", definition, self.events.append)
        self.pool._cluster = mock.AsyncMock()
        self.kind = self.pool._new_kind(SIZE, 1)
        self.job = self.submitted("7")

    def submitted(self, number):
        job = self.pool._jobs[f"job-{number}"] = pools._Entry(f"job-{number}", number, self.kind)
        return job

    async def poll(self, state, reason="None", left_s=None, job="7"):
        self.listed = {job: slurm.Queued(job, state, reason, left_s, "n1")}
        await self.pool._poll()

    def sees(self, *args, **kwargs):
        asyncio.run(self.poll(*args, **kwargs))

    def facts(self, op):
        return [each.fact for each in self.events if isinstance(each, Noted) and each.fact["op"] == op]

    @property
    def states(self):
        return [(each["id"], each["state"]) for each in self.facts("job") if "state" in each]


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return Rig(tmp_path, monkeypatch, js.Slurm())


def test_each_change_of_a_job_is_noted_once(rig):
    for state in (
        "PENDING",
        "PENDING",
        "RUNNING",
        "RUNNING",
        "SUSPENDED",
        "RUNNING",
        "COMPLETING",
        "CANCELLED",
    ):
        rig.sees(state)
    assert [state for _, state in rig.states] == ["pending", "running", "suspended", "running", "ended"]
    assert rig.pool._jobs == {}


def test_a_requeued_job_starts_a_new_run_with_no_deadline(rig):
    rig.sees("RUNNING", left_s=60)
    assert rig.job.phase == "starting" and JobDeadline("job-7", rig.job.ends_at) in rig.events
    rig.sees("PENDING")
    assert rig.states == [("7", "running"), ("7", "ended"), ("7 (run 2)", "pending")]
    assert (rig.job.phase, rig.job.ends_at) == ("pending", None) and JobRequeued("job-7") in rig.events


def test_a_job_that_can_never_start_ends_the_sweep(rig):
    with pytest.raises(js.SweepError, match="Slurm will never start job 7"):
        rig.sees("PENDING", "PartitionTimeLimit")


def test_the_second_job_that_dies_before_its_worker_ends_the_sweep(rig, tmp_path):
    (tmp_path / "7.log").write_text("python: not found\n")
    rig.sees("FAILED")
    (problem,) = [each["text"] for each in rig.facts("problem") if each["key"] == "start"]
    assert "python: not found" in problem and "with prologue= or python=." in problem
    rig.submitted("8")
    with pytest.raises(js.SweepError, match="Job 8 ended as FAILED before its worker started"):
        rig.sees("FAILED", job="8")


def test_a_node_is_excluded_after_two_bad_starts(rig):
    rig.pool.joined(HELLO)
    rig.sees("COMPLETED")
    exclusions = []
    for number in "89":
        rig.submitted(number)
        rig.sees("FAILED", job=number)
        exclusions.append(rig.pool._exclusion)
    assert exclusions == [[], ["--exclude=n1"]]


@pytest.mark.parametrize(("directives", "is_closed"), [([], True), (["--exclude=n9"], False)])
def test_a_job_with_a_bad_gpu_is_kept_if_its_node_cannot_be_excluded(
    tmp_path, monkeypatch, directives, is_closed
):
    rig = Rig(tmp_path, monkeypatch, js.Slurm(directives=directives))
    rig.pool._submit = mock.AsyncMock()
    rig.pool.joined(HELLO)
    rig.pool.want(Demand({SIZE: 1}, aside=(("job-7", "n1"),)))
    asyncio.run(rig.pool._resize())
    assert (JobClosed("job-7") in rig.events) == is_closed
    assert rig.pool._submit.called != is_closed


@pytest.mark.parametrize(
    ("state", "explained"),
    [
        ("TIMEOUT", ("walltime", "job 7 on n1 ended as TIMEOUT")),
        ("PENDING", ("preempted", "job 7 on n1 was requeued")),
    ],
)
def test_a_loss_waits_for_the_next_poll(rig, state, explained):
    async def lose():
        return await asyncio.gather(rig.pool.explain_loss(HELLO), rig.poll(state))

    rig.pool.joined(HELLO)
    assert asyncio.run(lose())[0] == explained
    assert rig.job.losses == 0 and rig.job.phase != "ending"


def test_a_job_that_lives_on_with_no_worker_is_given_up(rig):
    rig.pool.joined(HELLO)
    rig.sees("RUNNING")
    rig.pool._wait_for_news = mock.AsyncMock()
    cause, words = asyncio.run(rig.pool.explain_loss(HELLO))
    assert (cause, rig.job.phase) == ("lost", "ending") and "lost its worker (RUNNING)" in words


@pytest.mark.parametrize(
    ("state", "log", "known", "cause"),
    [
        ("CANCELLED", "", {}, "cancelled"),
        ("CANCELLED", "Exceeded job memory limit", {}, "memory"),
        ("TIMEOUT", "Detected 1 oom_kill event", {}, "walltime"),
        ("FAILED", "Detected 1 oom_kill event", {}, "memory"),
        ("OUT_OF_MEMORY", "", {"is_shared": True}, "lost"),
        ("PENDING", "", {"was_requeued": True}, "preempted"),
        ("PENDING", "DUE TO NODE FAILURE", {"was_requeued": True}, "lost"),
        ("", "", {"is_past_deadline": True}, "walltime"),
        ("", "", {}, "lost"),
    ],
)
def test_the_cause_of_a_loss(state, log, known, cause):
    assert Loss("job 7", state, log, **known).explain()[0] == cause
