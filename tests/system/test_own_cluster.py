"""A user's own Dask client or cluster."""

import pytest
from distributed import Client, LocalCluster
from objectives import gated, where
from support import overlapping, python, reported, states, steps, until, write

import jupysweep as js

pytestmark = pytest.mark.slow


@pytest.fixture
def client():
    options = {"resources": {"GPU": 2}, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, threads_per_worker=4, **options) as own, Client(own) as client:
        yield client


def test_a_script_keeps_its_client():
    write(
        "tune.py",
        """
        import distributed, jupysweep as js
        with distributed.Client(processes=False, dashboard_address="127.0.0.1:0") as client:
            sweep = js.Sweep(lambda x: x * x, {"x": [3, 2, 4]}).run(on=client)
            print(sweep.best.params, client.submit(pow, 2, 5).result(), distributed.get_client() is client)
        """,
    )
    assert python("tune.py").stdout == "{'x': 2} 32 True\n"


def test_each_trial_is_a_future_with_its_resources(client, workdir):
    sweep = js.Sweep(gated, {"x": [1, 2]}, resources=js.Resources(gpus=1)).start(client)
    reported(sweep, 2)
    tasks = [task for task in client.cluster.scheduler.tasks.values() if task.state == "processing"]
    assert [task.resource_restrictions for task in tasks] == [{"GPU": 1}] * 2
    (workdir / "go").touch()
    assert states(sweep.wait()) == ["complete"] * 2
    until(lambda: not client.cluster.scheduler.tasks)


def test_two_sweeps_on_one_cluster_share_no_gpu(client):
    space, gpu = {"x": js.uniform(0, 1)}, js.Resources(gpus=1)
    sweeps = [js.Sweep(where, space, name=name, trials=6, resources=gpu).start(client) for name in "ab"]
    pairs = overlapping([trial for sweep in sweeps for trial in sweep.wait().trials])
    assert pairs
    assert all(a.metrics["devices"] != b.metrics["devices"] for a, b in pairs)


def test_nine_ninths_of_a_gpu_fit(workdir):
    options = {"resources": {"GPU": 1}, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, threads_per_worker=10, **options) as own:
        sweep = js.Sweep(gated, {"x": [*range(10)]}, resources=js.Resources(gpus=1 / 9)).start(own)
        reported(sweep, 9)
        assert states(sweep) == ["running"] * 9
        (workdir / "go").touch()
        assert states(sweep.wait()) == ["complete"] * 10


def test_a_restarted_worker_costs_no_trial(client, workdir):
    sweep = js.Sweep(gated, trials=1).start(client)
    until(lambda: len(reported(sweep, 1)[0].history) == 3)
    client.restart_workers(list(client.nthreads()))
    (workdir / "go").touch()
    (trial,) = sweep.wait().trials
    assert (trial.state, trial.metrics["start"], steps(trial)) == ("complete", 2, [1, 2, 3, 4, 5])


def test_what_can_never_fit_is_refused(client):
    with pytest.raises(js.SweepError, match="4 GPUs"):
        js.Sweep(where, resources=js.Resources(gpus=4)).start(client)
    with pytest.raises(js.SweepError, match="detach"):
        js.Sweep(where).start(client, detach=True)


@pytest.mark.slurm
def test_an_adaptive_slurm_cluster_starts_from_no_workers(cluster):
    write(
        "tune.py",
        """
        import distributed, dask_jobqueue, jupysweep as js
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with dask_jobqueue.SLURMCluster(cores=1, memory="1GB", scheduler_options=options) as cluster:
            cluster.adapt(minimum=0, maximum=2)
            with distributed.Client(cluster) as client:
                assert not client.nthreads()
                sweep = js.Sweep(lambda x: x * x, {"x": [3, 2, 4, 5]}).run(on=cluster)
                print(sweep.best.params, sweep.best.host[0], client.submit(pow, 2, 5).result())
        """,
    )
    assert python("tune.py").stdout == "{'x': 2} n 32\n"
