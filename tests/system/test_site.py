"""A site's accounts and limits, as a user who is not root meets them."""

import itertools
import json

import pytest
from rigs.site import SiteLab
from support import until

pytestmark = pytest.mark.site
PLACES = (["--slurm", "--detach"], ["--slurm-array"])
names = (f"s{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def site():
    with SiteLab() as lab:
        (lab.home / "model.py").write_text("import os\ndef train(x):\n    return os.getuid() + x\n")
        yield lab


def start(site, *options):
    name = next(names)
    return name, site.jupysweep("run", "model:train", "x=1,2,3,4,5,6", "--name", name, *options)


def status(site, name):
    return json.loads(site.jupysweep("status", name, "--json").stdout)


def assert_says(site, options, *words):
    for place in PLACES:
        name, done = start(site, *place, "--max-jobs=2", *options)
        said = (
            done.stderr
            if done.returncode
            else until(lambda name=name: "".join(status(site, name)["problems"]), 60)
        )
        site.jupysweep("stop", name)
        assert all(word in said for word in words), said
    until(lambda: not site.admin("squeue", "--noheader"))


def test_a_sweep_works_within_the_sites_limits_and_says_what_is_in_its_way(site):
    for place in PLACES:  # The queue takes four jobs, and two run.
        name, _ = start(site, *place, "--account=proj", "--gpus=1", "--max-jobs=4")
        until(lambda name=name: status(site, name)["status"] == "finished")
        found = status(site, name)
        assert [trial["metrics"]["value"] - trial["params"]["x"] for trial in found["trials"]] == [65534] * 6
        assert found["problems"] == []
        until(lambda: not site.admin("squeue", "--noheader"))
    assert_says(site, [], "You must specify an account", "account=")
    assert_says(site, ["--account=spent"], "AssocGrpCPUMinutesLimit", "account=")
    assert_says(site, ["--account=proj", "--gpus=3"], "QOSMaxGRESPerUser", "Lower Resources()")

    site.admin("scontrol", "update", "PartitionName=gpu", "State=DOWN")
    assert_says(site, ["--account=proj"], "the partition is down", "partition=")
    site.admin("scontrol", "update", "PartitionName=gpu", "State=UP")

    site.admin("scontrol", "update", "NodeName=n[1-2]", "State=DRAIN", "Reason=test")
    assert_says(site, ["--account=proj"], "down, drained", "partition=")
    site.admin("scontrol", "update", "NodeName=n[1-2]", "State=RESUME")

    reservation = ["StartTime=now+20minutes", "Duration=60", "Users=root", "Flags=maint", "Nodes=ALL"]
    site.admin("scontrol", "create", "reservation", *reservation)
    assert_says(site, ["--account=proj", "--walltime=50"], "maintenance", "Lower walltime=")
