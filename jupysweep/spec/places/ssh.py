"""Plain machines over SSH."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.spec.places.base import (
    ENV,
    GPU_IDS,
    INCLUDE,
    PYTHON,
    SLOTS,
    WORKDIR,
    Option,
    Place,
    may_be_secret,
    read_gpu_ids,
    read_host,
    read_include,
    read_lines,
)
from jupysweep.spec.resources import MAX_COUNT, Resources
from jupysweep.spec.values import Json, path_text, plain, seconds, whole

_CONNECT_OPTIONS = ("port", "username", "client_keys", "known_hosts", "connect_timeout", "options")
_TAKES_VALUE = r"-[46AaCfGgKkMNnqsTtVvXxYy]*[BbcDEeFIiJLlmOoPpQRSWw]"  # As in the manual of ssh.
_OPTIONS = Option(
    "options",
    "OPTION",
    "A setting for ssh to the hosts, such as ProxyJump=gateway. Repeat it for more.",
    many=True,
    form=("ssh options", "ProxyJump=gateway", 170),
)


class Host:
    """One host of `SSH`, with options that override those for all hosts.

    Args:
        name: An alias from `~/.ssh/config`, or `user@host:port`.
        python: Shell text that runs Python on this host.
        slots: How many trials run at once here.
        gpu_ids: The GPUs that trials may use here.
        env: Environment variables for trials. They add to those of `SSH`.
        workdir: The folder for copies of the project.
    """

    def __init__(
        self,
        name: str,
        *,
        python: str | None = None,
        slots: int | None = None,
        gpu_ids: Sequence[int | str] | str | None = None,
        env: Mapping[str, Any] | Sequence[str] | None = None,
        workdir: str | None = None,
    ) -> None:
        if isinstance(gpu_ids, Mapping):
            raise BadInput(
                'gpu_ids is one list. Where hosts differ, give js.Host("h1", gpu_ids=[1]) as a host.'
            )
        self.name = read_host(name)
        given = {
            "python": None if python is None else path_text(python, "python"),
            "slots": None if slots is None else whole(slots, "slots", 1, MAX_COUNT),
            "gpu_ids": read_gpu_ids(gpu_ids),
            "env": None if env is None else _variables(env) or None,
            "workdir": None if workdir is None else path_text(workdir, "workdir"),
        }
        self.options: Json = {key: value for key, value in given.items() if value is not None}

    def __repr__(self) -> str:
        said = (f", {k}={'…' if may_be_secret(k, v) else repr(v)}" for k, v in self.options.items())
        return f"Host({self.name!r}{''.join(said)})"


@dataclass(repr=False, init=False)
class SSH(Place):
    """Dask workers on plain machines, with nothing but SSH between them and here.

    Args:
        hosts: Names as `ssh` takes them: aliases from ~/.ssh/config, or user@host:port; or `Host`s.
        python: The interpreter on the hosts. By default, the one at this one's path, else python3.
        slots: Trials at once on each host. By default, what its cores and GPUs hold.
        gpu_ids: The GPUs to use on each host.
        env: Variables for the trials.
        include: Paths or patterns in the project to send although git ignores them, or they may hold a secret.
        workdir: Where the copies of the project lie on each host. By default ~/.cache/jupysweep.
        connect_options: `port`, `username`, `client_keys`, `known_hosts` and `connect_timeout`; and `options`, a list
            of anything else for `ssh`, such as ["-J", "gateway"] or ["Compression=yes"].
    """

    hosts: list[str]
    python: str | None = None
    slots: int | None = None
    gpu_ids: list[str] | None = None
    env: dict[str, str] | None = None
    include: Sequence[str] = ()
    workdir: str | None = None
    by_host: Json | None = None
    options: Json = dataclasses.field(default_factory=dict)

    flag = Option(
        "ssh", "HOSTS", "Run on these SSH hosts, separated by commas.", form=("Hosts", "gpu1, gpu2", 260)
    )
    label, offered = "SSH hosts", (SLOTS, GPU_IDS, PYTHON, ENV, INCLUDE, WORKDIR, _OPTIONS)

    def __init__(
        self,
        hosts: Sequence[str | Host] | str | Host,
        *,
        python: str | None = None,
        slots: int | None = None,
        gpu_ids: Sequence[int | str] | str | None = None,
        env: Mapping[str, Any] | Sequence[str] | None = None,
        include: Sequence[str] | str = (),
        workdir: str | None = None,
        **connect_options: Any,
    ) -> None:
        listed = filter(str.strip, hosts.split(",")) if isinstance(hosts, str) else hosts
        given = list(listed) if isinstance(listed, list | tuple | filter) else [listed]
        each = [host if isinstance(host, Host) else Host(host) for host in given[: MAX_COUNT + 1]]  # type: ignore[arg-type]
        self.hosts = list(dict.fromkeys(host.name for host in each))
        if not 0 < len(self.hosts) <= MAX_COUNT:
            raise BadInput(
                f'SSH() needs at least one host, and at most {MAX_COUNT:,}, as in js.SSH(["gpu1", "gpu2"]).'
            )
        self.by_host = (
            connect_options.pop("by_host", {}) | {h.name: h.options for h in each if h.options} or None
        )
        common = Host("all", python=python, slots=slots, gpu_ids=gpu_ids, env=env, workdir=workdir).options
        for name in ("python", "slots", "gpu_ids", "env", "workdir"):
            setattr(self, name, common.get(name))
        self.include = read_include(include)
        for name in connect_options.keys() - _CONNECT_OPTIONS:
            raise BadInput(_not_an_option(name, [*_CONNECT_OPTIONS, *vars(self)]))
        self.options = plain(connect_options, "an option of SSH()")
        self.ssh_arguments()

    @classmethod
    def from_record(cls, arguments: Json) -> SSH:
        """The place that a folder has on record. Of the options that only earlier releases took, jump hosts stay."""
        known = {*_CONNECT_OPTIONS, *(field.name for field in dataclasses.fields(cls))}
        kept = {name: value for name, value in arguments.items() if name in known}
        for old, new in (("tunnel", "ProxyJump"), ("proxy_command", "ProxyCommand")):
            if isinstance(arguments.get(old), str):
                kept["options"] = [f"{new}={arguments[old]}"]
        return cls(**kept)

    def ssh_arguments(self) -> tuple[str, ...]:
        """The options of its connections, as arguments for `ssh`."""
        given, words = self.options, []
        if given.get("port") is not None:
            words += ["-p", str(whole(given["port"], "port", 1, 65535))]
        if given.get("username") is not None:
            words += ["-l", path_text(given["username"], "username")]
        if given.get("connect_timeout") is not None:
            words.append(
                f"-oConnectTimeout={math.ceil(seconds(given['connect_timeout'], 'connect_timeout'))}"
            )
        for key in _paths(given.get("client_keys"), "client_keys"):
            words += ["-i", key]
        if files := _paths(given.get("known_hosts"), "known_hosts"):
            words.append("-oUserKnownHostsFile=" + " ".join(f'"{each}"' for each in files))
        elif given.get("known_hosts", ()) is None:  # The user has turned the check off.
            words += ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        return (*words, *_more_arguments(given.get("options") or []))

    def check(self, resources: Resources, detach: bool) -> None:
        if resources.nodes > len(self.hosts):
            raise BadInput(
                f"each trial asks for {resources.nodes} nodes, and there are fewer hosts. Add some."
            )

    def of_host(self, name: str) -> Json:
        """The options that a `Host` can have, as they hold for this one."""
        own = (self.by_host or {}).get(name, {})
        found = {key: own.get(key, getattr(self, key)) for key in ("python", "slots", "gpu_ids", "workdir")}
        return found | {"env": (self.env or {}) | own.get("env", {})}

    def one_by_one(self, resources: Resources) -> list[Place]:
        options = self.arguments()
        hosts = options.pop("hosts")
        return [SSH([host], **options) for host in hosts] if resources.nodes == 1 else [self]


def _variables(given: Any) -> dict[str, str]:
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else (each.partition("=")[::2] for each in read_lines(given, "env"))
    )
    found = {}
    for name, value in pairs:
        if not (
            isinstance(name, str)
            and name.isidentifier()
            and isinstance(value, str | int | float | os.PathLike)
        ):
            raise BadInput(
                f'env maps names to text or numbers, as in {{"DATA": "/data"}}. It cannot have {brief(name)}.'
            )
        found[name] = str(plain(value, name))
    return found


def _paths(given: Any, what: str) -> list[str]:
    listed = given if isinstance(given, list) else [given]
    return [os.path.expanduser(path_text(each, what)) for each in listed if each is not None]


def _more_arguments(options: Any) -> list[str]:
    """Read `options`. Each is a flag of ssh, a flag's value, a flag with its value, or a line of ssh_config."""
    words: list[str] = []
    for item in read_lines(options, "options"):
        if words and re.fullmatch(_TAKES_VALUE, words[-1]):
            words.append(item)
        elif item.startswith("-") and item != "--":
            flag, _, value = item.partition(" ")
            words += [flag, value.strip()] if value.strip() else [flag]
        elif re.match(r"\w+[= ]", item):
            words.append(f"-o{item}")
        else:
            raise BadInput(
                f'options has {brief(item)}. Give flags or settings of ssh, as in ["-4", "Compression=yes"].'
            )
    if words and re.fullmatch(_TAKES_VALUE, words[-1]):
        raise BadInput(f"options ends with {words[-1]}, which needs a value.")
    return words


def _not_an_option(name: str, known: list[str]) -> str:
    if name in ("password", "passphrase"):
        return (
            f"SSH() takes no {name}. Load your key with `ssh-add`. Or log in with `ssh` and leave it open, with "
            "`ControlMaster auto` and `ControlPath ~/.ssh/%C` in ~/.ssh/config."
        )
    hint = did_you_mean(name, known) or ' Pass other settings to ssh as in options=["ProxyJump=gateway"].'
    return f"SSH() takes no {name}=.{hint}"
