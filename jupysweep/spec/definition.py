"""Everything that defines a sweep, checked, and its form as JSON."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, NewerFormat, SweepError, brief
from jupysweep.spec import groups
from jupysweep.spec.distributions import param_from_json
from jupysweep.spec.objective import Objective
from jupysweep.spec.params import Choice, Constant
from jupysweep.spec.policies import PBT
from jupysweep.spec.repeats import combinations
from jupysweep.spec.resources import Resources, Size, names_gpu
from jupysweep.spec.space import Leaves, Space
from jupysweep.spec.values import Json, canonical, finite, seconds, whole

SAMPLERS = ("auto", "tpe", "gp", "random", "qmc", "grid", "cmaes")
PRUNERS = ("auto", "asha", "hyperband", "median")

SCORES = ("last", "best", "last-5")  # Any other count may stand for the 5.
MAX_WINDOW = 10_000
ON_EDIT = ("auto", "ask", "rerun")
SMALL_SPACE = (
    10  # So many points are simply run in order: Optuna's TPE draws as many at random before it learns.
)
MAX_IGNORED = 1000
MAX_NOTE = 10_000
USER_PREFIX = "jupysweep:user:"  # Of a study's user attributes, which are kept among its system attributes.
LITERALS = "literals of "  # A trial's note of the choices that it has suggested by their `repr`.
MAX_COUNT = 10**12
MAX_OBJECTIVES = 32

_GPU_LIBRARIES = {
    "torch", "torchvision", "lightning", "pytorch_lightning", "transformers", "sentence_transformers", "diffusers",
    "accelerate", "timm", "fastai", "skorch", "stable_baselines3", "ultralytics", "jax", "flax", "tensorflow",
    "keras", "cupy", "cudf", "cuml", "paddle",
}  # fmt: skip


def _hours(value: Any, what: str) -> float:
    if (hours := finite(value, what)) <= 0:
        raise BadInput(f"{what} is a number of hours above 0, not {brief(value)}.")
    return hours


_NUMBERS: dict[str, Callable[[Any, str], float]] = {
    "trials": lambda value, what: whole(value, what, 1, MAX_COUNT),
    "concurrency": lambda value, what: whole(value, what, 1, MAX_COUNT),
    "patience": lambda value, what: whole(value, what, 1, MAX_COUNT),
    "retries": lambda value, what: whole(value, what, 0, MAX_COUNT),
    "seed": whole,
    "timeout": seconds,
    "trial_timeout": seconds,
    "target": finite,
    "gpu_hours": _hours,
    "cpu_hours": _hours,
}


class Label(str):
    """A name that any number of sweeps may have, as a sweep file's is. Those after the first are numbered."""


@dataclass(frozen=True)
class Definition:
    """The settings of a sweep.

    `sampler` and `pruner` hold a `name`; for a user's own object, also its pickle's `file` and `version`.
    """

    objective: Objective
    space: Space
    minimize: list[str]
    maximize: list[str]
    sampler: Json
    pruner: Json | None
    resources: Resources
    trials: int | None
    concurrency: int | None
    retries: int
    seed: int | None
    timeout: float | None
    trial_timeout: float | None
    target: float | None
    objects: Json = dataclasses.field(default_factory=dict)  # See `spec.objects`.
    # Paths from the working directory, here and in `shared`.
    outputs: list[str] = dataclasses.field(default_factory=list)
    shared: list[str] = dataclasses.field(default_factory=list)
    on_edit: str = "auto"
    ignore: list[str] = dataclasses.field(default_factory=list)  # Variables, or paths as in `outputs`.
    entropy: int | None = None  # From the generators of whoever first made it, if they were seeded.
    unsized: bool = False  # No `resources` were given.
    names_value: bool = False  # The objective "value" was asked for, and is not just the default.
    score: str = "last"
    repeats: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    where: Json | None = None  # See `spec.where`.
    allowed: int | None = None  # How many points that allows, if they have been counted.
    note: str | None = None
    gpu_hours: float | None = None
    cpu_hours: float | None = None
    notify: Json | None = None  # The `file` with its command, which may hold a secret.
    warm: Json | None = None  # The `file` of results from other sweeps. See `search.warm_start`.
    origin: Json | None = None  # Of one that was made from another. See `operations.derive`.
    each: groups.Each | None = None  # `space` has its parameters too.
    patience: int | None = None
    # If `resources` was a function: its pickle, and whether any size `has_gpus`. `resources` is then its smallest size.
    sizer: Json | None = None
    unranked: bool = False  # No metric was named, and the sweep needs none.
    returned: list[str] | None = None  # What the objective's returned numbers are, once the goal has changed.

    @classmethod
    def from_json(cls, data: Json) -> Definition:
        """Read a definition. A missing setting has the meaning that it had in format 1, which is its default here."""
        for kind, part in ((cls, data), (Objective, data["objective"]), (Resources, data["resources"])):
            if unknown := part.keys() - {each.name for each in dataclasses.fields(kind)}:
                raise NewerFormat(f"the setting {min(unknown)!r}")
        parts: Json = {
            "objective": Objective(**data["objective"]),
            "space": Space.from_json([*(data.get("each") or {}).get("params", ()), *data["space"]]),
            "resources": Resources(**data["resources"]),
        }
        return cls(**data | parts)

    @property
    def group_names(self) -> list[str]:
        return list(self.each["groups"][0]["params"]) if self.each else []

    @property
    def group_leaves(self) -> Leaves:
        leaves = self.each["params"] if self.each else ()
        return {tuple(leaf["path"]): param_from_json(leaf["param"]) for leaf in leaves}

    def of_group(self, group: groups.Group) -> Definition:
        """The definition of a sweep that is only this group."""
        space = groups.space_of(self.space, group)
        return dataclasses.replace(self, space=space, each=None, allowed=group.get("allowed"))

    @property
    def window(self) -> int:
        """How many of a trial's last reports its score is the mean of."""
        return int(self.score.partition("-")[2] or 1)

    @property
    def only_runs_its_queue(self) -> bool:
        """Whether it was made to run certain points again, and draws no others."""
        return (self.origin or {}).get("how") in ("confirm", "ablate", "rerun", "check")

    def keys_of(self, paths: list[str]) -> list[str]:
        """Turn paths from the working directory into keys, which start at the project's root or are absolute."""
        cwd, top = self.objective.cwd, self.objective.top
        return [each if os.path.isabs(each) else os.path.relpath(f"{cwd}/{each}", top) for each in paths]

    @functools.cached_property
    def ignored_keys(self) -> set[str]:
        return {*self.keys_of(self.ignore), *map(self.objective.key, self.ignore)}

    def ignores(self, part: str) -> bool:
        """Whether `ignore` names a part of the code, such as `START`, `settings.START`, `args.seed` or `$JOB`."""
        return any(f".{each.removeprefix('$')}." in f".{part.removeprefix('$')}." for each in self.ignore)

    @functools.cached_property
    def constants(self) -> dict[str, str | None]:
        """For each parameter: its value as text if it is a constant, with the version of an object; else None."""
        found: dict[str, str | None] = dict.fromkeys(self.space.params)
        for label, param in self.space.params.items():
            if isinstance(param, Constant):
                stored = self.objects.get(label, {}).get(text := canonical(param.value), {})
                found[label] = f"{text} ({stored['version']})" if "version" in stored else text
        return found

    @property
    def metrics(self) -> list[str]:
        """The objectives' names, the minimized ones first."""
        return self.minimize + self.maximize

    @property
    def signs(self) -> list[int]:
        """For each objective, the factor that makes lower better."""
        return [1] * len(self.minimize) + [-1] * len(self.maximize)

    @property
    def wants_gpu(self) -> bool:
        """Whether a trial takes a GPU where a host has one to spare, without having asked."""
        if not self.unsized:
            return False
        return (
            self.objective.names_gpu
            or self._space_names_gpu
            or not _GPU_LIBRARIES.isdisjoint(self.objective.libraries)
        )

    @functools.cached_property
    def size(self) -> Size:
        return Size(self.resources, self.wants_gpu)

    @property
    def asks_for_gpus(self) -> bool:
        return bool(self.sizer["has_gpus"] if self.sizer else self.resources.gpus)

    @functools.cached_property
    def _space_names_gpu(self) -> bool:
        params = self.space.params.values()
        values = (
            value for param in params if param.size for value in getattr(param, "values", [param.nth(0)])
        )
        return any(isinstance(value, str) and names_gpu(value) for value in values)

    @functools.cached_property
    def repeat_points(self) -> list[Json]:
        """What each of a candidate's trials has beside its point. With no repeats, that is one empty dict."""
        return combinations(self.repeats)

    @functools.cached_property
    def full_space(self) -> Space:
        """What the objective is given: the space, and the repeats."""
        repeated = {(name,): Choice(values) for name, values in self.repeats.items()}
        return self.space.with_leaves(self.space.leaves | repeated) if repeated else self.space

    def seeded_by(self, sweep_id: str) -> object:
        return next(
            each
            for each in (self.seed, self.entropy, (self.origin or {}).get("id"), sweep_id)
            if each is not None
        )

    @property
    def pbt(self) -> PBT | None:
        given = self.sampler
        return PBT(given["population"], given["interval"], given["steps"]) if given["name"] == "pbt" else None

    @property
    def needs_metric(self) -> bool:
        """Whether trials must give a metric. A grid, a list or a single run need not; nor a command's random search."""
        if self.unranked:
            return False
        blind = self.sampler["name"] in ("grid", "random", "qmc") and not self.pruner
        return not (self.objective.command and blind and self.metrics == ["value"] and not self.names_value)

    @property
    def is_limited(self) -> bool:
        limits = self.trials, self.timeout, self.gpu_hours, self.cpu_hours, self.patience
        return any(limits) or self.target is not None

    @property
    def goal(self) -> str:
        parts = (("minimize", self.minimize), ("maximize", self.maximize))
        return " and ".join(f"{verb} {', '.join(names)}" for verb, names in parts if names)

    def check(self) -> None:
        """Refuse parts that are each valid but do not go together."""
        self._check_call()
        self._check_score_and_repeats()
        self._check_where_and_warm_start()
        if len(set(self.metrics)) < len(self.metrics):
            raise BadInput(f"a metric is named twice in: {self.goal}. Name each once.")
        self._check_spending()
        if len(self.metrics) > 1:
            self._check_several_objectives()
        self._check_sampler_fits_space()

    def _check_call(self) -> None:
        """Refuse a space and repeats that the objective cannot be called with."""
        if twice := self.repeats.keys() & {*self.space.names, *self.space.params}:
            name = min(twice)
            where = "each" if name in self.group_names else "the space"
            raise BadInput(f"{name!r} is both in {where} and among the repeats. Take it out of {where}.")
        self.objective.check(self.full_space if self.objective.takes("seed") else self._without_seed())

    def _check_score_and_repeats(self) -> None:
        if self.sampler["name"] == "pbt" and (self.score == "best" or self.repeats):
            name = 'score="best"' if self.score == "best" else "repeats"
            raise BadInput(
                f"PBT resumes from each member's latest state, so it cannot have {name}. Remove one of the two."
            )
        if self.score != "last" and len(self.metrics) > 1:
            raise BadInput(f'score="{self.score}" needs one objective, not several ({self.goal}).')

    def _check_where_and_warm_start(self) -> None:
        sampler = self.sampler["name"]
        if self.where and (not self.space.params or sampler in ("GridSampler", "BruteForceSampler")):
            raise BadInput(
                'where needs a declared space, and a sampler that can skip a point, such as "grid".'
            )
        if self.warm and sampler in ("random", "qmc", "grid", "pbt"):
            raise BadInput(f'sampler "{sampler}" learns nothing from warm_start. Use sampler="auto".')

    def _check_spending(self) -> None:
        """Refuse a sweep that would hold idle GPUs, or never reach a limit."""
        if self.asks_for_gpus and (words := self.objective.why_no_gpu()):
            raise SweepError(words)
        if self.gpu_hours and not (self.asks_for_gpus or self.wants_gpu):
            raise BadInput(
                "the trials ask for no GPU, so gpu_hours would never be spent. Give Resources(gpus=1), or cpu_hours."
            )

    def _check_several_objectives(self) -> None:
        if self.pruner or self.target is not None or self.patience:
            part = "a pruner" if self.pruner else "patience" if self.patience else "a target"
            raise BadInput(f"{part} needs one objective, not several ({self.goal}). Remove one of the two.")
        if (sampler := self.sampler["name"]) in ("cmaes", "pbt"):
            raise BadInput(f'sampler "{sampler}" takes one objective. For several, use "tpe".')

    def _check_sampler_fits_space(self) -> None:
        sampler = self.sampler["name"]
        if sampler == "pbt" and (self.pruner or "trial" in self.objective.special(self.space)):
            raise BadInput("PBT needs a declared space, and stops trials itself. Drop the pruner or `trial`.")
        if self.space.points is not None and sampler != "grid":
            raise BadInput(
                f'a list of runs is run in order, so it cannot have the sampler "{sampler}". Leave that out.'
            )
        if self.space.size is None and sampler == "grid":
            label = next(label for label, param in self.space.params.items() if param.size is None)
            raise BadInput(
                f"a grid cannot cover {label!r}, which is continuous. List its values, give it a step, "
                'or use sampler="qmc".'
            )

    def _without_seed(self) -> Space:
        """The full space less the repeats' seed, which only seeds the generators of an objective that takes none."""
        space = self.full_space
        kept = (label for label in space.params if label != "seed" or label in self.space.params)
        return space.with_leaves({space.paths[label]: space.params[label] for label in kept})


def read_note(given: Any) -> str | None:
    if given is not None and (not isinstance(given, str) or len(given) > MAX_NOTE):
        raise BadInput(f"a note is text of up to {MAX_NOTE:,} characters, not {brief(given)}.")
    return given or None


def read_score(given: Any) -> str:
    count = re.fullmatch(r"last-([1-9][0-9]{0,4})", given) if isinstance(given, str) else None
    if count and int(count[1]) <= MAX_WINDOW:
        return "last" if count[1] == "1" else str(given)
    if not isinstance(given, str) or given not in SCORES:
        raise BadInput(
            f'score is "last", "best", or the mean of the last 2 to {MAX_WINDOW:,} reports, as in "last-5"; '
            f"not {brief(given)}."
        )
    return given


def read_metric_names(given: Any, verb: str) -> list[str]:
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if len(names) > MAX_OBJECTIVES or not all(
        isinstance(n, str) and 0 < len(n) < 1000 and n != "step" for n in names
    ):
        raise BadInput(
            f"{verb} takes a metric's name, other than step, or a list of up to {MAX_OBJECTIVES}, "
            f'as in {verb}="loss"; not {brief(given)}.'
        )
    return names


def read_settings(settings: Json, each: groups.Each | None = None) -> Json:
    """The space and the numbers among a sweep's settings, checked and as JSON."""
    data: Json = {}
    for name, value in settings.items():
        if name == "space":
            data[name] = groups.own_json(Space.of(value), each)
        elif value is None and name != "retries":
            data[name] = None
        else:
            data[name] = _NUMBERS[name](value, name)
    return data


def essence(value: Any) -> Any:
    """A setting as it is compared: code by its version, since its pickle differs after each restart."""
    if not isinstance(value, dict):
        return value
    return value["version"] if "version" in value else {key: essence(item) for key, item in value.items()}
