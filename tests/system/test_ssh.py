"""Plain machines that share no disk with the driver, and that only port 22 reaches."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cryptography import x509
from rigs.hosts import NAMES, make_key
from support import cli, driver_pid, reported, running, states, steps, until, write

import jupysweep as js
from jupysweep.places.dask.keys import Keys
from jupysweep.project.listing import listing

SPACE = {"x": js.uniform(0, 1)}


def waiting_for_go():
    """An objective that waits at step 3 for the file ~/go on its host. It travels by value."""

    def train(x=0):
        start = js.restore() or 0
        for step in range(start + 1, 6):
            while step == 4 and not Path("~/go").expanduser().exists():
                time.sleep(0.02)
            print("step", step)
            js.report(value=x, start=start, on=os.uname().nodename, checkpoint=None if step == 3 else step)

    return train


def let_go(hosts, *names):
    for name in names or NAMES:
        (hosts.folder(name) / "home/go").touch()


@pytest.mark.ssh
def test_one_search_over_three_hosts_leaves_everything_here(hosts):
    write("sibling.py", "def loss(x): return (x - 0.3) ** 2")
    sys.path.insert(0, os.getcwd())
    import sibling

    gate = waiting_for_go()

    def train(x):
        gate()
        (js.current().dir / "weights.bin").write_bytes(bytes(3 << 20))
        js.report(value=sibling.loss(x), checkpoint={"x": x})

    sweep = js.Sweep(train, SPACE, trials=14).start(js.SSH(["h1", "root@h2:22", "behind"], slots=1))
    until(lambda: all("step 3" in trial.log for trial in reported(sweep, 3)))
    let_go(hosts)
    trials = sweep.wait().trials
    assert {trial.metrics["on"] for trial in trials} == set(NAMES)
    for trial in trials:
        assert trial.metrics["value"] == sibling.loss(trial.params["x"])
        assert trial.log == "".join(f"step {step}\n" for step in range(1, 6))
        assert trial.restore() == trial.params
        assert (trial.dir / "weights.bin").stat().st_size == 3 << 20
    until(hosts.are_clean, 30)


@pytest.mark.ssh
def test_a_host_that_is_cut_off_loses_its_trial_and_is_used_again(hosts):
    sweep = js.Sweep(waiting_for_go(), SPACE, trials=1).start(js.SSH(["h1", "h2"], slots=1))
    until(lambda: len(reported(sweep, 1)[0].history) == 3 and len(sweep.jobs) == 2)
    first = sweep.trials[0].host
    with hosts.cut_off(first):
        let_go(hosts, first)  # Its attempt goes on, unheard.
        until(lambda: sweep.trials[0].attempts == 2 and len(sweep.trials[0].history) == 3)
        until(lambda: any(problem.startswith(first) for problem in sweep.problems))
    sweep.update(trials=2)
    until(lambda: states(sweep) == ["running", "complete"] and not sweep.problems)
    let_go(hosts)
    moved, later = sweep.wait().trials
    assert (moved.metrics["start"], steps(moved), moved.restore()) == (2, [1, 2, 3, 4, 5], 5)
    assert [row["on"] == first for row in moved.history] == [True, True, False, False, False]
    assert later.host == first


@pytest.mark.ssh
def test_a_host_that_is_down_is_reported_and_kill_9_leaves_the_rest_clean(hosts):
    sweep = js.Sweep(waiting_for_go(), SPACE, trials=4).start(
        js.SSH(["h1", "h2:2222"], slots=2, python=f"true && A=1 {sys.executable}")
    )
    reported(sweep, 2)
    assert "h2:2222 cannot be reached" in until(lambda: sweep.problems)[0]
    os.kill(driver_pid(sweep), signal.SIGKILL)
    until(hosts.are_clean, 30)


@pytest.mark.ssh
@pytest.mark.torch
def test_one_trial_trains_on_two_hosts(hosts):
    def train():
        import torch

        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), 0.2)
        for _ in range(40):
            optimizer.zero_grad()
            (model(torch.ones(1)) - 2 * js.current().rank).square().backward()
            optimizer.step()
        names = [None, None]
        torch.distributed.all_gather_object(names, os.uname().nodename)
        return {"value": model.module.weight.item(), "hosts": sorted(names)}

    sweep = js.Sweep(train, trials=1, resources=js.Resources(nodes=2)).run(js.SSH("h1,h2", slots=1))
    assert sweep.trials[0].metrics == {"value": pytest.approx(1), "hosts": ["h1", "h2"]}


@pytest.mark.ssh
def test_pbt_and_commands_work_across_hosts(hosts):
    write(
        "count.py",
        """
        import jupysweep as js
        x, total = js.current().params["x"], js.restore() or 0
        while True:
            total += 1
            js.report(total=total, checkpoint=total)
        """,
    )
    sweep = js.Sweep("count.py", SPACE, maximize="total", sampler=js.PBT(3, 2, 20)).run(
        js.SSH("h1,h2", slots=1)
    )
    assert all(trial.metrics["total"] == steps(trial)[-1] for trial in sweep.trials)
    assert sweep.best.restore() == 20


@pytest.mark.ssh
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("key", "h1 wants a password, a code or another key.*ssh-add"),
        ("host key", "the key of h1 is unknown.*Run `ssh h1`"),
        ("config", "ssh refuses an option for h1.*nonsense"),
        ("python", "h1: it has no Python to run.*python="),
        (
            "packages",
            r"do not match.*pip wheel .* ssh h1 '.* -S -m pip install jupysweep-\S+whl .*pytest==",
        ),
        ("gpus", "h1: .*1 GPU"),
    ],
)
def test_what_is_wrong_with_a_host_is_one_message_with_the_fix(hosts, fault, words):
    if fault == "key":
        (hosts.folder("h1") / "authorized_keys").write_text(make_key("other"))
    if fault == "host key":
        (hosts.home / ".ssh/known_hosts").write_text(f"elsewhere {make_key('other')}")
    if fault == "config":
        with (hosts.home / ".ssh/config").open("a") as config:
            config.write(" Nonsense yes\n")
    python = {"python": "/no/python", "packages": f"{sys.executable} -S"}.get(fault)
    sweep = js.Sweep(lambda: pytest.approx(1), trials=1, resources=js.Resources(gpus=int(fault == "gpus")))
    with pytest.raises(js.SweepError, match=words):
        sweep.run(js.SSH("h1", python=python))
    assert sweep.trials == []


@pytest.mark.ssh
def test_a_key_in_the_agent_is_used(hosts, monkeypatch):
    socket = hosts.home / "agent"
    with running("ssh-agent", "-D", "-a", socket, stdout=subprocess.DEVNULL):
        until(socket.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        subprocess.run(["ssh-add", "-q", hosts.home / ".ssh/lab_key"], check=True)
        (hosts.home / ".ssh/config").write_text("")
        assert "cores" in cli("hosts", "stats", "--ssh", "10.77.0.1").stdout


@pytest.mark.ssh
def test_the_hosts_commands(hosts):
    assert "/.cache/jupysweep/" in cli("hosts", "exec", "--ssh", "h1", "--", "pwd").stdout
    for name in ("a.py", "sub dir/$(b).py", "data.bin"):
        write(name, name)
    write(".gitignore", "*.bin")
    assert cli("hosts", "sync", "--ssh", "h1,h2").stdout.count("3 files sent") == 2
    (copy,) = hosts.folder("h1").glob("home/.cache/jupysweep/*")
    (copy / "theirs.txt").touch()
    write("a.py", "new")
    shutil.rmtree("sub dir")
    Path("sub dir").symlink_to("/no/data")
    assert "2 files sent" in cli("hosts", "sync", "--ssh", "h1,h2").stdout
    assert sorted(path.name for path in copy.rglob("[!.]*.*")) == ["a.py", "theirs.txt"]
    assert (copy / "sub dir").readlink() == Path("/no/data")

    said = cli("hosts", "exec", "--ssh", "h1,h2", "--", "cat", "a.py").stdout
    assert sorted(said.splitlines()) == ["h1 | new", "h2 | new"]
    failed = cli("hosts", "exec", "--ssh", "h1,h2", "--", "test $(hostname) = h1", status=1).stderr
    assert "exec failed on h2." in failed

    cli("hosts", "exec", "--ssh", "h1", "--", "sleep 1001 >/dev/null 2>&1 &")
    cli("hosts", "exec", "--ssh", "h1", "--", "env -i sleep 1002 >/dev/null 2>&1 &")

    def sleepers():
        return sorted(each.cmdline()[1] for each in hosts.processes("h1") if each.name() == "sleep")

    until(lambda: sleepers() == ["1001", "1002"])
    cli("hosts", "kill", "--ssh", "h1")
    until(lambda: sleepers() == ["1002"])


def test_what_is_copied_follows_git():
    for name in ("a.py", "a.log", "keep.log", "data/x", "src/data", "src/b.tmp", "src/c.log", "b.tmp"):
        write(name, "")
    Path(".gitignore").write_bytes(b"\xef\xbb\xbf*.log\r\n!keep.log\r\ndata/\r\n")
    write("src/.gitignore", "*.tmp\n!c.log")
    write("src/d.log", "")
    Path("src/lib").mkdir()
    Path("src/lib/data").symlink_to("../../data")
    subprocess.run(["git", "init", "-q"], check=True)
    tracked = subprocess.run(["git", "ls-files", "-o", "--exclude-standard"], capture_output=True, text=True)
    js.Sweep(lambda: 0)
    write("env/pyvenv.cfg", "")
    write("conda/conda-meta/history", "")
    assert sorted(listing(os.getcwd())) == sorted(tracked.stdout.split())
    assert sorted(listing(os.path.abspath("src"))) == [".gitignore", "c.log", "data", "lib/data"]


@pytest.mark.ssh
def test_a_config_for_interactive_logins_does_no_harm(hosts):
    with (hosts.home / ".ssh/config").open("a") as config:
        config.write(" RemoteCommand tmux attach\n RequestTTY force\n")
    write("a.txt", "a")
    assert "1 file sent" in cli("hosts", "sync", "--ssh", "h1").stdout


def test_a_host_whose_clock_is_behind_accepts_the_certificate():
    certificate = x509.load_pem_x509_certificate(Keys().pem.encode())
    assert certificate.not_valid_before_utc.timestamp() < time.time() - 86400


def test_a_shell_that_prints_a_greeting_does_no_harm(hosts):
    (hosts.folder("h1") / "home/.bashrc").write_text("printf 'Welcome\\nto the lab'")
    assert js.Sweep(lambda: 1, trials=1).run(js.SSH("h1")).best.metrics == {"value": 1}


def test_a_host_that_wants_a_second_factor_is_used_through_the_users_own_login(hosts):
    with running("ssh", "-MN", "h1", stdin=subprocess.DEVNULL):
        until(lambda: not subprocess.run(["ssh", "-Ocheck", "h1"], capture_output=True).returncode)
        (hosts.folder("h1") / "authorized_keys").write_text("")  # So no other login works.
        assert js.Sweep(lambda: 1, trials=2).run(js.SSH("h1")).best.host == "h1"
        until(hosts.are_clean)


def test_the_options_of_a_connection_reach_ssh(hosts):
    (hosts.home / ".ssh/config").write_text("")
    known = (hosts.home / ".ssh/known_hosts").rename("known hosts")
    keys = {"client_keys": [hosts.home / ".ssh/lab_key"], "known_hosts": known.absolute()}
    place = js.SSH(
        "lab", port=22, username="root", connect_timeout=30, options=["HostName=10.77.0.2"], **keys
    )
    assert (
        js.Sweep(lambda: {"value": 1, "on": os.uname().nodename}, trials=1).run(place).best.metrics["on"]
        == "h2"
    )


def test_what_the_user_has_made_on_a_host_is_not_replaced(hosts):
    cli("hosts", "exec", "--ssh", "h1", "--", "mkdir data && touch data/rows")
    Path("data").symlink_to("/no/data")
    assert "in the way of the project's data" in cli("hosts", "sync", "--ssh", "h1", status=1).stderr
    assert list(hosts.folder("h1").glob("home/.cache/jupysweep/*/data/rows"))


@pytest.mark.ssh
def test_check_tries_every_host(hosts):
    done = cli("check", "--ssh", "h1,127.0.0.1:1,h2", status=1)
    assert done.stdout.count("OK: a trial ran") == 2 and "127.0.0.1:1" in done.stderr


@pytest.mark.ssh
def test_a_trial_ends_although_its_second_host_is_slower_than_its_first(hosts):
    def train():
        import time

        time.sleep(4 * js.current().rank)
        return 1

    sweep = js.Sweep(train, trials=1, resources=js.Resources(nodes=2)).run(js.SSH("h1,h2", slots=1))
    assert (sweep.best.metrics, sweep.best.attempts) == ({"value": 1}, 1)
