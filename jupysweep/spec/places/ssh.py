"""Plain machines over SSH."""

from __future__ import annotations

import dataclasses
import inspect
import os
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
from jupysweep.spec.values import Json, path_text, plain, whole


class Host:
    """One of `SSH`'s hosts, with options that override those for all. `env` adds to theirs."""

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
        connect_options: Passed on to `asyncssh.connect`.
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
    label, offered = "SSH hosts", (SLOTS, GPU_IDS, PYTHON, ENV, INCLUDE, WORKDIR)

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
        for name in connect_options:
            if name not in (known := _connect_options()):
                hint = did_you_mean(name, [*known, *vars(self)])
                raise BadInput(f"neither SSH() nor asyncssh.connect takes {name}=.{hint}")
        self.options = plain(connect_options, "an option of SSH()")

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

    def parts(self, resources: Resources) -> list[Place]:
        options = self.arguments()
        hosts = options.pop("hosts")
        return [SSH([host], **options) for host in hosts] if resources.nodes == 1 else [self]

    def on_record(self) -> Json:
        arguments = {
            key: value for key, value in self.arguments().items() if key not in ("password", "passphrase")
        }
        return self.to_json() | {"arguments": arguments}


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


def _connect_options() -> list[str]:
    import asyncssh

    takers = asyncssh.connect, asyncssh.SSHClientConnectionOptions.prepare
    return [name for each in takers for name in inspect.signature(each).parameters]
