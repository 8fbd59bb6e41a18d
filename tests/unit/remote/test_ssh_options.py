"""What `ssh` is asked to do, and what is made of its errors."""

import tempfile

import pytest
from support import cli

import jupysweep as js
from jupysweep.places.ssh.host import RemoteHost
from jupysweep.remote.ssh import Target
from jupysweep.spec.places import place_from_json


def settings_of(host, stand_in, **options):
    """What the real ssh would connect with."""
    stand_in("ssh", 'exec /usr/bin/ssh -G -F /dev/null "$@"')
    target = Target(host, js.SSH(host, **options).ssh_arguments())
    with tempfile.TemporaryFile() as errors, target.start("true", errors) as process:
        lines = process.stdout.read().decode().splitlines()
    return dict(line.split(" ", 1) for line in lines)


@pytest.mark.ssh
@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        (
            "me@gpu1:2200",
            {"port": 7, "username": "other"},
            {"user": "me", "hostname": "gpu1", "port": "2200"},
        ),
        ("[::1]:2200", {}, {"hostname": "::1", "port": "2200"}),
        ("::1", {"port": 7, "username": "me"}, {"hostname": "::1", "port": "7", "user": "me"}),
        ("gpu1", {"connect_timeout": "2m"}, {"connecttimeout": "120", "stricthostkeychecking": "ask"}),
        ("gpu1", {"known_hosts": None}, {"stricthostkeychecking": "false"}),
        (
            "gpu1",
            {"options": ["-J", "gate", "-o ServerAliveInterval=9"]},
            {"proxyjump": "gate", "serveraliveinterval": "9"},
        ),
        (
            "gpu1",
            {"options": ["Compression yes", "BatchMode=no"]},
            {"compression": "yes", "batchmode": "yes"},
        ),
    ],
)
def test_options(stand_in, host, options, expected):
    assert settings_of(host, stand_in, **options).items() >= expected.items()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"password": "secret"}, "takes no password.*ControlMaster"),
        ({"tunnel": "gate"}, "ProxyJump"),
        ({"usrname": "me"}, "username"),
        ({"options": ["gate"]}, "flags or settings of ssh"),
        ({"options": ["-J"]}, "needs a value"),
    ],
)
def test_an_option_that_ssh_cannot_take_is_refused(options, words):
    with pytest.raises(js.SweepError, match=words) as caught:
        js.SSH("gpu1", **options)
    assert "secret" not in str(caught.value)


def test_options_are_private_and_a_place_of_an_earlier_release_still_loads():
    assert repr(js.SSH("h1", options=["ProxyCommand=gate --token 1"])) == "SSH(hosts=['h1'], options=…)"
    recorded = {
        "kind": "SSH",
        "arguments": {"hosts": ["h1"], "port": 7, "keepalive_interval": 9, "tunnel": "gate"},
    }
    assert place_from_json(recorded) == js.SSH("h1", port=7, options=["ProxyJump=gate"])


def test_advice_names_the_port_and_the_user_and_no_other_option():
    place = js.SSH("h1", port=2222, username="me", options=["ProxyCommand=gate --token 1"])
    assert Target("h1", place.ssh_arguments()).by_hand == "ssh -p 2222 -l me h1"


def test_a_host_that_hangs_is_given_up(stand_in, monkeypatch):
    stand_in("ssh", "exec sleep 1000")
    monkeypatch.setattr("jupysweep.places.ssh.host.ANSWER_S", 0.1)
    with pytest.raises(js.SweepError, match="h1: it has not answered"):
        RemoteHost("h1", js.SSH("h1"), "/project").find_python([])


def test_the_variables_of_hosts_exec_are_on_no_command_line(stand_in, workdir):
    stand_in("ssh", f'echo "$@" > arguments; for last; do :; done; HOME={workdir} exec sh -c "$last"')
    said = cli("hosts", "exec", "--ssh", "h1", "--env", "TOKEN=hunter 2", "--", "printenv", "TOKEN").stdout
    assert said == "h1 | hunter 2\n" and "hunter" not in (workdir / "arguments").read_text()
