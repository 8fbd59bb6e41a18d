"""GPU time used over GPU time allocated, as Slurm's own log of jobs gives it."""

import datetime
import random
import re
import time

from rigs.slurm import SlurmLab

import jupysweep as js
from benchmarks import table

GPUS = 8
DURATIONS = [random.Random(number).uniform(5, 30) for number in range(64)]
NEEDS = random.Random(0).sample([2] * 16 + [1] * 48, 64)


def ours(**options):
    space, gpu = {"duration_s": DURATIONS}, js.Resources(gpus=1)
    js.Sweep(lambda duration_s: time.sleep(duration_s) or 0, space, sampler="grid", resources=gpu).run(
        js.Slurm(max_jobs=GPUS, **options)
    )


def mixed(resources):
    """A quarter of the trials need two GPUs."""
    runs = [
        {"duration_s": duration_s, "gpus": gpus} for duration_s, gpus in zip(DURATIONS, NEEDS, strict=True)
    ]
    sweep = js.Sweep(lambda duration_s, gpus: time.sleep(duration_s) or 0, runs, resources=resources)
    sweep.run(js.Slurm(max_jobs=GPUS))
    return {job["id"]: job.get("gpus", 0) for job in sweep.jobs}


def plain(adaptive):
    from dask_jobqueue import SLURMCluster
    from distributed import Client

    options = {
        "job_extra_directives": ["--gres=gpu:1"],
        "scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    }
    with SLURMCluster(cores=1, memory="1GB", **options) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=GPUS) if adaptive else cluster.scale(GPUS)
        client.gather(client.map(time.sleep, DURATIONS))


def measure(way, gpus_a_job=1, needs=(1,) * 64):
    with SlurmLab() as lab:
        began = time.monotonic()
        sizes = way() or {}
        wall_s = time.monotonic() - began
        while lab.jobs():
            time.sleep(0.2)
        spans = re.findall(
            r"JobId=(\d+) .*StartTime=(\S+) EndTime=(\S+) NodeList=n", (lab.dir / "log/jobs.txt").read_text()
        )
    read = datetime.datetime.fromisoformat
    allocated_s = sum(
        sizes.get(job, gpus_a_job) * (read(end) - read(start)).total_seconds() for job, start, end in spans
    )
    used_s = sum(gpus * duration_s for gpus, duration_s in zip(needs, DURATIONS, strict=True))
    return f"{used_s / allocated_s:.1%}", f"{wall_s:.0f}"


def run():
    ways = {
        "`js.Slurm(max_jobs=8)`": (ours,),
        "The same with `--exclusive`: whole nodes of two GPUs": (lambda: ours(directives=["--exclusive"]), 2),
        "A static allocation, `SLURMCluster.scale(8)`": (lambda: plain(adaptive=False),),
        "`SLURMCluster.adapt(minimum=0, maximum=8)`": (lambda: plain(adaptive=True),),
        "A quarter need two GPUs, and `resources` is a function": (
            lambda: mixed(lambda params: js.Resources(gpus=params["gpus"])),
            1,
            NEEDS,
        ),
        "The same trials, with two GPUs for every one": (lambda: mixed(js.Resources(gpus=2)), 2, NEEDS),
    }
    return table(
        ("", "GPU time used", "wall seconds"), *((name, *measure(*way)) for name, way in ways.items())
    )
