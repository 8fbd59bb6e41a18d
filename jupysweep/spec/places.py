"""Where a sweep can run, as plain descriptions. `jupysweep.clusters` brings them to life."""

from __future__ import annotations

import dataclasses
import inspect
import math
import os
import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from jupysweep.errors import BadInput, NewerFormat, brief, did_you_mean
from jupysweep.spec.resources import MAX_COUNT, Resources
from jupysweep.spec.values import Json, clock_s, path_text, plain, seconds, whole

# What SLURMCluster takes and jupysweep passes on.
_PASSED_ON: dict[str, Any] = dict.fromkeys(
    ("config_name", "interface", "job_mem", "job_name", "local_directory", "log_directory", "python"), str
)
_PASSED_ON |= dict.fromkeys(("job_directives_skip", "job_extra_directives", "job_script_prologue"), list)
_PASSED_ON |= {"shared_temp_directory": str, "shebang": str, "scheduler_options": dict}
_PASSED_ON |= {"death_timeout": int | float, "job_cpu": int}
_FREE_TEXT = ("prologue", "job_script_prologue", "proxy_command", "env", "client_keys", "client_certs")
_SAID_ELSEWHERE = {
    "cores": "Resources(cpus=)", "cpus": "Resources(cpus=)", "gpus": "Resources(gpus=)",
    "memory": "Resources(memory=)", "nodes": "Resources(nodes=)", "processes": "Slurm(slots=)",
    "n_workers": "Slurm(max_jobs=)", "time": "Slurm(walltime=)", "project": "Slurm(account=)",
}  # fmt: skip


@dataclass(frozen=True)
class Option:
    """An option of a place, as the command line, the magic and the builder offer it.

    Attributes:
        metavar: What the help shows for its value. "N" is a whole number.
        many: Whether it is a list, and is repeated on a command line.
        form: Its field in the builder, if it has one: a caption, a placeholder and a width.
    """

    name: str
    metavar: str | None
    help: str
    many: bool = False
    form: tuple[str, str, int] | None = None


_SLOTS = Option(
    "slots", "N", "Trials at once: on this machine, or in each job or host.", form=("Slots", "automatic", 90)
)
_GPU_IDS = Option("gpu_ids", "IDS", "The GPUs to use, such as 0,1.")
_PYTHON = Option("python", "PATH", "The interpreter on the nodes or hosts.")


_ENV = Option("env", "NAME=VALUE", "A variable for the trials on SSH hosts. Repeat it for more.", many=True)
_INCLUDE = Option(
    "include",
    "PATH",
    "An ignored path to send too, such as data.",
    many=True,
    form=("Also send", "data", 130),
)
_WORKDIR = Option("workdir", "FOLDER", "Where the project's copy lies on the other machine.")


@dataclass
class Place:
    """Each kind declares the `flag` that chooses it, its `label` in the builder, and its `offered` options.

    A flag with a value gives the first argument.
    """

    flag: ClassVar[Option]
    label: ClassVar[str | None] = None
    offered: ClassVar[tuple[Option, ...]] = ()
    waits: ClassVar[bool] = True  # Whether `jupysweep run` stays until the sweep ends.

    def check(self, resources: Resources, detach: bool) -> None:
        """Refuse what the description alone shows cannot work."""

    def parts(self, resources: Resources) -> list[Place]:
        """The places to try one by one, since a sweep would go on without any that fails."""
        return [self]

    def to_json(self) -> Json:
        return {"kind": type(self).__name__, "arguments": self.arguments()}

    def arguments(self) -> Json:
        """The keyword arguments that make this place again, less those at their defaults."""
        fields = dataclasses.fields(self)
        given = {f.name: getattr(self, f.name) for f in fields if getattr(self, f.name) != f.default}
        options: Json = given.pop("options", {})
        return {name: value for name, value in given.items() if value != [] or name == "gpu_ids"} | options

    def on_record(self) -> Json:
        """What the folder may keep of it."""
        return self.to_json()

    def public(self) -> Json:
        """What others may read of that: free text, where people put tokens, is left out."""
        recorded = self.on_record()
        shown = {
            name: value for name, value in recorded["arguments"].items() if not _may_be_secret(name, value)
        }
        return recorded | {"arguments": shown}

    def __repr__(self) -> str:
        shown = self.public()["arguments"]  # A notebook keeps what it shows.
        said = (f"{name}={shown[name]!r}" if name in shown else f"{name}=…" for name in self.arguments())
        return f"{type(self).__name__}({', '.join(said)})"


def _may_be_secret(name: str, value: Any) -> bool:
    if name in ("directives", "job_extra_directives"):
        return any(re.match("--(export|comment|wrap)", str(line)) for line in value or ())
    if name == "by_host":
        return any(_may_be_secret(*option) for options in value.values() for option in options.items())
    if name == "python":
        return not re.fullmatch(r"[\w~./-]*", str(value))
    return name in _FREE_TEXT


@dataclass(repr=False)
class Local(Place):
    """A Dask cluster on this machine, sized from the cores and GPUs that this process may use.

    Args:
        slots: Trials at once.
        gpu_ids: The GPUs to use, in place of `CUDA_VISIBLE_DEVICES`.
    """

    slots: int | None = None
    gpu_ids: Sequence[int | str] | str | None = None

    flag = Option("local", None, "Run on this machine, as a new sweep does by default.")
    label, offered = "this machine", (_SLOTS, _GPU_IDS)

    def check(self, resources: Resources, detach: bool) -> None:
        if resources.nodes > 1:
            raise BadInput(
                f"each trial asks for {resources.nodes} nodes; this is one. Use js.Slurm or js.SSH."
            )

    def __post_init__(self) -> None:
        self.slots = None if self.slots is None else whole(self.slots, "slots", 1, MAX_COUNT)
        self.gpu_ids = read_gpu_ids(self.gpu_ids)


@dataclass(repr=False, init=False)
class Slurm(Place):
    """A `dask_jobqueue.SLURMCluster` that grows from zero jobs with demand, and shrinks back.

    A job's size is `slots` times the sweep's `Resources`. What is unset here and in `jobqueue.yaml`
    is left to Slurm.

    Args:
        walltime: Each job's time limit: in Slurm's format, as text such as "2h", or in seconds.
        max_jobs: The most jobs in the queue at once, pending and running together.
        slots: Trials at once in each job.
        gpu_type: The type in `--gres=gpu:TYPE:N`.
        prologue: Shell lines to run first in each job, such as "module load cuda".
        directives: More `#SBATCH` options, such as "--qos=long".
        login: The login node, as `ssh` takes it. The sweep is sent there and runs there, always detached.
        workdir: With `login`, a folder there that the nodes see. By default ~/jupysweep.
        include: With `login`, paths to send although git ignores them, as for `SSH`.
        slurm_cluster_kwargs: Passed on to `SLURMCluster`. With `login`, `python` is the interpreter there.
    """

    partition: str | None = None
    walltime: str | None = None
    account: str | None = None
    max_jobs: int = 8
    slots: int = 1
    gpu_type: str | None = None
    prologue: Sequence[str] = ()
    directives: Sequence[str] = ()
    login: str | None = None
    workdir: str | None = None
    include: Sequence[str] = ()
    options: Json = dataclasses.field(default_factory=dict)

    flag = Option("slurm", None, "Run on Slurm, with jobs that come and go with demand.")
    label = "Slurm"
    offered = (
        Option("partition", "NAME", "Slurm's partition.", form=("Partition", "", 130)),
        Option(
            "walltime",
            "TIME",
            "Each job's time limit, such as 2:00:00 or 2h.",
            form=("Walltime", "default", 90),
        ),
        Option("account", "NAME", "Slurm's account.", form=("Account", "default", 100)),
        Option(
            "max_jobs", "N", "The most jobs in the queue at once. [default: 8]", form=("Most jobs", "8", 80)
        ),
        dataclasses.replace(_SLOTS, form=("Slots", "1 a job", 90)),
        Option("gpu_type", "NAME", "The type in --gres=gpu:TYPE:N."),
        Option("prologue", "LINE", "A shell line to run first in each job. Repeat it for more.", many=True),
        Option("directives", "OPTION", "Another sbatch option, as --directives=--qos=long.", many=True),
        Option(
            "login",
            "HOST",
            "Send the sweep to this login node, over ssh.",
            form=("Login node", "this one", 150),
        ),
        dataclasses.replace(_WORKDIR, form=("Folder there", "~/jupysweep", 170)),
        dataclasses.replace(_PYTHON, form=("Python there", "python3", 170)),
        _INCLUDE,
    )

    def __init__(
        self,
        partition: str | None = None,
        walltime: str | float | None = None,
        account: str | None = None,
        max_jobs: int = 8,
        slots: int = 1,
        gpu_type: str | None = None,
        prologue: Sequence[str] = (),
        directives: Sequence[str] = (),
        *,
        login: str | None = None,
        workdir: str | None = None,
        include: Sequence[str] | str = (),
        **slurm_cluster_kwargs: Any,
    ) -> None:
        self.partition = _word(
            slurm_cluster_kwargs.pop("queue", None) if partition is None else partition, "partition"
        )
        self.walltime = None if walltime is None else _walltime(walltime)
        self.account = _word(account, "account")
        self.max_jobs = whole(max_jobs, "max_jobs", 1, MAX_COUNT)
        self.slots = whole(slots, "slots", 1, MAX_COUNT)
        self.gpu_type = _word(gpu_type, "gpu_type")
        self.prologue = _lines(prologue, "prologue")
        self.login = None if login is None else _host_name(login)
        self.workdir, self.include = (
            None if workdir is None else path_text(workdir, "workdir"),
            read_include(include),
        )
        if not self.login and (self.workdir or self.include):
            raise BadInput(
                "workdir and include are for a cluster that is reached over ssh. Add login=, or --login."
            )
        self.directives = [line.removeprefix("#SBATCH").strip() for line in _lines(directives, "directives")]
        for line in self.directives:
            if not line.startswith("-") or "\n" in line:
                raise BadInput(f'a directive is one sbatch option, such as "--qos=long", not {line!r}.')
            if re.match(r"-M|--clusters?[= ]", line):
                raise BadInput(
                    f"with {line}, only sbatch would know of that cluster. Set the variable SLURM_CLUSTERS instead."
                )
        for name in slurm_cluster_kwargs:
            if name in _SAID_ELSEWHERE:
                raise BadInput(f"Slurm() does not take {name}=. Say it with {_SAID_ELSEWHERE[name]}.")
            if name not in _PASSED_ON:
                hint = did_you_mean(name, [*_PASSED_ON, *vars(self)])
                raise BadInput(f'Slurm() does not take {name}=.{hint} For sbatch: directives=["--{name}=…"].')
        self.options = plain(
            {k: v for k, v in slurm_cluster_kwargs.items() if v is not None}, "an option of Slurm()"
        )
        for name, value in self.options.items():
            if not isinstance(value, _PASSED_ON[name]):
                raise BadInput(
                    f"Slurm() cannot use {name}={brief(value)}. See SLURMCluster for what it takes."
                )
            if isinstance(value, list):
                _lines(value, name)

    def script(self, resources: Resources | None = None) -> str:
        """The job script that a sweep with these resources would submit. Nothing is submitted."""
        from jupysweep.clusters.slurm.script import JobScript  # Only this method needs Dask.

        if not isinstance(resources, Resources | None):
            raise BadInput(f"script() takes a js.Resources(gpus=…, cpus=…), not {brief(resources)}.")
        if self.login:
            return str(
                pkgutil.resolve_name("jupysweep.clusters.slurm.login:ask")(
                    self, "script", resources or Resources()
                )["script"]
            )
        return JobScript(self, resources or Resources()).preview(array=not self.waits)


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
        self.name = _host_name(name)
        given = {
            "python": None if python is None else path_text(python, "python"),
            "slots": None if slots is None else whole(slots, "slots", 1, MAX_COUNT),
            "gpu_ids": read_gpu_ids(gpu_ids),
            "env": None if env is None else _variables(env) or None,
            "workdir": None if workdir is None else path_text(workdir, "workdir"),
        }
        self.options: Json = {key: value for key, value in given.items() if value is not None}

    def __repr__(self) -> str:
        said = (f", {k}={'…' if _may_be_secret(k, v) else repr(v)}" for k, v in self.options.items())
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
    label, offered = "SSH hosts", (_SLOTS, _GPU_IDS, _PYTHON, _ENV, _INCLUDE, _WORKDIR)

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


class SlurmArray(Slurm):
    """Slurm with no master: a job array of agents, `max_jobs` at once, that talk only through the folder."""

    flag = Option("slurm_array", None, "Submit a job array of agents, and leave nothing running here.")
    label, waits = "Slurm job array", False


@dataclass(repr=False)
class DaskCluster(Place):
    """A user's own client or cluster, or its scheduler's address. The folder keeps nothing of it."""

    given: Any

    flag = Option("scheduler", "ADDRESS", "Run on the Dask cluster with this scheduler.")

    def __post_init__(self) -> None:
        if isinstance(self.given, str) and not re.fullmatch(
            r"[\w+./:@\[\]-]{1,300}:[\w./-]{1,100}", self.given
        ):
            raise BadInput(
                f"{brief(self.given)} is not a scheduler's address. A place is js.Local(), js.Slurm() or js.SSH([…])."
            )

    def check(self, resources: Resources, detach: bool) -> None:
        if detach:
            raise BadInput(
                "detach=True cannot outlive a Dask client of this process. Use js.Local() or js.Slurm()."
            )

    def on_record(self) -> Json:
        return {}

    def __repr__(self) -> str:
        return "a Dask cluster of yours"


PLACES: tuple[type[Place], ...] = (Local, Slurm, SlurmArray, SSH, DaskCluster)


def read_place(on: Any) -> Place:
    """What a user passes as `on`."""
    if isinstance(on, type) and issubclass(on, Place):
        raise BadInput(f"on= needs js.{on.__name__}(), with its parentheses.")
    return Local() if on is None else on if isinstance(on, Place) else DaskCluster(on)


def place_from_json(data: Json) -> Place:
    for kind in PLACES:
        if kind.__name__ == data["kind"]:
            return kind(**data["arguments"])
    raise NewerFormat(f"a place of the kind {data['kind']!r}")


def _host_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^\s,-][^\s,]{0,300}", name.strip()):
        raise BadInput(
            f'a host is one name as ssh takes it, such as "gpu1" or "me@gpu1:22"; not {brief(name)}.'
        )
    return name.strip()


def read_gpu_ids(given: Any) -> list[str] | None:
    if given is None:
        return None
    items = (
        given.split(",")
        if isinstance(given, str)
        else given[: MAX_COUNT + 1]
        if isinstance(given, range)
        else given
    )
    items = plain(list(items) if isinstance(items, range | set) else items, "gpu_ids")
    ids = [str(item).strip() for item in (items if isinstance(items, list) else [items]) if str(item).strip()]
    if len(ids) > MAX_COUNT or not all(
        re.fullmatch(r"\d{1,5}|(GPU|MIG)-[\w/-]{1,100}", each) for each in ids
    ):
        raise BadInput(f"gpu_ids must list GPUs by number or UUID, such as [0, 1]; not {brief(given)}.")
    if len(set(ids)) < len(ids):
        raise BadInput(f"gpu_ids {brief(given)} names a GPU twice. To share one, use Resources(gpus=0.5).")
    return ids


def read_include(given: Any) -> list[str]:
    listed = (
        given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    )
    return [text for each in listed[:MAX_COUNT] if (text := path_text(each, "each of include").strip())]


def _variables(given: Any) -> dict[str, str]:
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else (each.partition("=")[::2] for each in _lines(given, "env"))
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


def _word(value: Any, what: str) -> str | None:
    if value is not None and not (
        isinstance(value, str | int) and re.fullmatch(r"[\w.,:@+=/-]{1,1000}", str(plain(value, what)))
    ):
        raise BadInput(f"{what} must be one name as Slurm lists it, not {brief(value)}.")
    return None if value is None else str(value)


def _lines(value: Any, what: str) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    if (
        not isinstance(lines, list | tuple)
        or len(lines) > MAX_COUNT
        or not all(isinstance(line, str) for line in lines)
    ):
        raise BadInput(f"{what} must be a list of lines of text, not {brief(value)}.")
    return list(lines)


def _walltime(value: str | float) -> str:
    if isinstance(value, str) and (clock_s(value) is not None or value.upper() in ("INFINITE", "UNLIMITED")):
        return value
    minutes, rest_s = divmod(math.ceil(seconds(value, "walltime")), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest_s:02}"
