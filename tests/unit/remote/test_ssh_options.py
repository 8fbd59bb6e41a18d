"""What `ssh` is asked to do, and what is made of its errors."""

import tempfile

import pytest

import jupysweep as js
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
    recorded = {"kind": "SSH", "arguments": {"hosts": ["h1"], "port": 7, "keepalive_interval": 9}}
    assert place_from_json(recorded) == js.SSH("h1", port=7)
