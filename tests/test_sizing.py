"""How many jobs to hold, and who gets which GPU."""

import collections

from hypothesis import given
from hypothesis import strategies as st

from jupysweep.clusters.sizing import Held, plan_jobs
from jupysweep.trial.node.devices import Devices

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


@given(st.sampled_from([0.2, 0.5, 1, 2]), st.lists(st.integers(-5, 5), max_size=40))
def test_no_gpu_is_overfilled(gpus, moves):
    devices, taken = Devices(), []
    for move in moves:
        if move < 0 and taken:
            devices.give_back("h", taken.pop(move % len(taken)), gpus)
        elif (found := devices.take("h", "0123", gpus)) is not None:
            taken.append(found)
        else:
            assert round(len(taken) * gpus, 6) == 4
        users = collections.Counter(device for each in taken for device in each)
        assert max(users.values(), default=0) * min(1, gpus) <= 1
