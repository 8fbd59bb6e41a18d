"""How many jobs to hold, and how many trials fit on a node."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

import jupysweep as js
from jupysweep.places import allowance
from jupysweep.places.sizing import Held, fit, plan_jobs

held = st.one_of(
    st.tuples(st.sampled_from(["pending", "starting", "ending"]), st.just(0), st.just(False)),
    st.tuples(st.just("ready"), st.integers(0, 2), st.booleans()),
)


@given(st.lists(held, max_size=6), st.integers(0, 9), st.integers(1, 6))
def test_the_pool_keeps_busy_jobs_and_meets_the_demand_within_its_limit(given, waiting, max_jobs):
    jobs = [Held(str(n), *each) for n, each in enumerate(given)]
    trials = waiting + sum(job.busy for job in jobs)
    wanted, surplus = plan_jobs(jobs, trials, 2, max_jobs)
    kept = [job for job in jobs if job.name not in surplus and job.phase != "ending"]
    room = 2 * wanted + sum(job.busy if job.closed else 2 for job in kept)
    assert all(job in kept for job in jobs if job.busy)
    assert len(jobs) + wanted <= max(max_jobs, len(jobs))
    assert room >= trials or len(jobs) + wanted >= max_jobs
    assert room < trials + 2 or all(job.busy for job in kept)
    if any(job.phase == "ready" and not job.closed for job in jobs if job.name in surplus):
        assert all(job.phase == "ready" for job in kept)


@pytest.mark.parametrize(
    ("variables", "files", "slots"),
    [
        ({"CPUS_ON_NODE": "6"}, {}, 6),
        ({"CPUS_ON_NODE": "6", "MEM_PER_CPU": "512"}, {}, 3),
        ({"CPUS_ON_NODE": "6", "MEM_PER_NODE": "2100"}, {}, 2),
        ({"CPUS_ON_NODE": "6"}, {"cpu.max": "350000 100000", "memory.max": "max"}, 4),
        ({"CPUS_ON_NODE": "6"}, {"cpu.max": "max 100000", "memory.max": str(5 << 30)}, 5),
    ],
)
def test_slots_keep_within_the_job_and_the_cgroup(monkeypatch, workdir, variables, files, slots):
    for name, value in (variables | {"JOB_ID": "7"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    for name, text in files.items():
        write(name, text)
    monkeypatch.setattr(allowance, "_CGROUPS", workdir)
    monkeypatch.setattr(allowance, "_OWN", write("own", "0::/user.slice/session"))
    assert fit(js.Resources(memory="1GB"), None, None).slots == slots
