"""A W&B sweep file, as the arguments of a Sweep."""

import contextlib
import math
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, did_you_mean, warn
from jupysweep.spec import params
from jupysweep.spec.definition import Label
from jupysweep.spec.distributions import WandbDistribution
from jupysweep.spec.formats.command import check_command
from jupysweep.spec.formats.yaml_text import Located, load_yaml
from jupysweep.spec.params import Choice, Constant, Integer, Param, Uniform
from jupysweep.spec.policies import Rungs
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, finite, flag, whole

_METHODS = {"grid": "grid", "random": "random", "bayes": "tpe"}
_TOP = ("method", "program", "command", "parameters", "metric", "early_terminate", "run_cap", "name")
_IGNORED = ("project", "entity", "description", "controller", "apiVersion", "kind")
_HARMLESS = ("description", "desc", "help", "comment", "note", "notes", "impute", "imputewhilerunning")
# What people write at the top of a file for something that W&B calls otherwise, or keeps elsewhere.
_MEANT = dict.fromkeys(
    ("count", "trials", "n_trials", "max_trials", "max_runs", "num_samples", "runs"), "run_cap:"
)
_MEANT |= dict.fromkeys(("early_stopping", "early_stop", "pruner"), "early_terminate:")
_MEANT |= {key: f"metric: {{name: …, {key}: …}}" for key in ("goal", "target")}
_MEANT |= dict.fromkeys(("direction", "mode"), "metric: {name: …, goal: …}")
_GOALS = {"min": "minimize", "max": "maximize", "minimum": "minimize", "maximum": "maximize"}
_KEYS = ("distribution", "value", "values", "probabilities", "min", "max", "q", "mu", "sigma", "a", "b")
_DISTRIBUTIONS = (
    "constant", "categorical", "categorical_w_probabilities", "int_uniform", "uniform", "q_uniform",
    "log_uniform_values", "q_log_uniform_values", "inv_log_uniform_values", "log_uniform", "q_log_uniform",
    "inv_log_uniform", "normal", "q_normal", "log_normal", "q_log_normal", "beta", "q_beta",
)  # fmt: skip
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]


def read_sweep_file(path: Path, program: str | None = None, method: str | None = None) -> Json:
    """The arguments of a Sweep that a file gives. `program` and `method` override the file's own."""
    return _Reader(path).read(program, method)


class _Placed(BadInput):
    """An error that already names its line."""


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._line = 1

    @contextlib.contextmanager
    def _at(self, mapping: Located, key: Any, prefix: str = "") -> Iterator[Any]:
        """Give a key's value, and have the errors and warnings inside the block name that key's line."""
        outer, self._line = self._line, mapping.lines.get(key, self._line)
        try:
            yield mapping.get(key)
        except _Placed:
            raise
        except BadInput as error:
            raise _Placed(f"{self._path}, line {self._line}: {prefix}{error}") from None
        finally:
            self._line = outer

    def _warn(self, words: str) -> None:
        warn(f"{self._path}, line {self._line}: {words}")

    def _mapping(self, value: Any, what: str, known: tuple[str, ...] | None = None) -> Located:
        if not isinstance(value, Located):
            raise BadInput(f"{what} must be a mapping of `key: value` lines, not {str(value)[:40]!r}.")
        if not known:
            return value
        for key in value:
            if key not in (*known, *_HARMLESS):
                missing = [each for each in known if each not in value]
                with self._at(value, key) as inner:
                    self._unknown(key, inner, missing, at_top=known == _TOP + _IGNORED)
        return value

    def _unknown(self, key: Any, value: Any, missing: list[str], at_top: bool) -> None:
        """Refuse an unknown key that was meant to change the search. Warn of any other, which W&B ignores too."""
        hint = did_you_mean(str(key).lower(), missing, 0.7)
        if (
            at_top
            and isinstance(value, Located)
            and value.keys() & {"value", "values", "min", "distribution"}
        ):
            hint = " Indent it under `parameters:`."
        elif at_top and key in _MEANT:
            hint = f" Write `{_MEANT[key]}`."
        elif at_top and (not hint or any(repr(each) in hint for each in (*_IGNORED, "name"))):
            return self._warn(f"{key!r} is not a known key, and is ignored.{hint}")
        raise BadInput(
            f"{key!r} is not a known key.{hint or ' Remove it, or use one of ' + ', '.join(missing) + '.'}"
        )

    def read(self, program: str | None, sampler: str | None) -> Json:
        loaded = load_yaml(self._path)
        with self._at(Located(), None):
            if loaded is None:
                raise BadInput("the file is empty. It needs `program:`, `method:` and `parameters:`.")
            top = self._mapping(loaded, "a sweep file", _TOP + _IGNORED)
        with self._at(top, "method") as method:
            if sampler is None and str(method).lower() not in _METHODS:
                raise BadInput(
                    f"method must be grid, random or bayes, not {method!r}."
                    + (did_you_mean(method, _METHODS) or " For another, add --sampler to the command.")
                )
            sampler = sampler or _METHODS[method.lower()]
        with self._at(top, "parameters") as group:
            if not group:
                raise BadInput("there are no parameters. Add a `parameters:` section.")
            space = Space(dict(self._leaves(group, (), sampler == "grid")))
        arguments: Json = {"space": space, "sampler": sampler}
        with self._at(top, "command") as command:
            arguments["objective"] = self._command(command, program or top.get("program"))
            check_command([item for item in arguments["objective"] if "${config:" not in item], space, ".")
        return arguments | self._optional_arguments(top)

    def _optional_arguments(self, top: Located) -> Json:
        """The metric, the score, the pruner, the number of trials and the name, as far as the file gives them."""
        arguments: Json = {}
        with self._at(top, "metric") as metric:
            if metric is not None:
                arguments |= self._metric(metric)
        if str(top.get("method")).lower() == "bayes":
            arguments["score"] = "best"
        with self._at(top, "early_terminate") as early:
            if early is not None:
                arguments["pruner"] = self._rungs(early)
        with self._at(top, "run_cap") as cap:
            if cap is not None:
                arguments["trials"] = _count(cap, "run_cap")
        if name := re.sub(r"[/\\\s]+", " ", str(top.get("name") or "")).strip(" ."):
            arguments["name"] = Label(name.encode(errors="replace")[:180].decode(errors="ignore")[:100])
        return arguments

    def _command(self, command: Any, program: Any) -> list[str]:
        if isinstance(command, str):
            with contextlib.suppress(ValueError):
                command = shlex.split(command)
        if command is not None and (
            not isinstance(command, list) or any(isinstance(i, list | dict) for i in command)
        ):
            raise BadInput(
                "command must be a list with one argument on each line. Quote any that has a colon."
            )
        items = [str(item) for item in command or _DEFAULT_COMMAND]
        if not program and any("${program}" in item for item in items):
            raise BadInput("the file names no program. Add `program: train.py`, or give --program.")
        return [item.replace("${program}", str(program)) for item in items]

    def _metric(self, metric: Any) -> Json:
        metric = self._mapping(metric, "metric", ("name", "goal", "target"))
        if not metric.get("name"):
            raise BadInput("metric needs a name, such as `name: val_loss`.")
        with self._at(metric, "goal") as goal:
            verb = str(goal or "minimize").lower().replace("ise", "ize")
            verb = _GOALS.get(verb, verb)
            if verb not in _GOALS.values():
                near = "max" in verb or "min" in verb
                fix = did_you_mean(verb, _GOALS.values()) if near else ""
                raise BadInput(
                    f"the goal {goal!r} is not known.{fix} Write `goal: minimize` or `goal: maximize`."
                )
        with self._at(metric, "target") as target:
            found = {} if target is None else {"target": _number(target, "target")}
        return found | {"maximize" if verb == "maximize" else "minimize": str(metric["name"])}

    def _rungs(self, early: Any) -> Rungs:
        early = self._mapping(
            early, "early_terminate", ("type", "eta", "min_iter", "max_iter", "s", "strict")
        )
        if early.get("type", "hyperband") != "hyperband":
            raise BadInput(f"early_terminate's type must be hyperband, not {early['type']!r}.")
        eta = _number(early.get("eta", 3), "eta")
        if not 1 < eta <= 1000:
            raise BadInput(f"eta must be above 1 and at most 1000, not {eta}.")
        if "max_iter" in early and "s" in early:
            top, count = _count(early["max_iter"], "max_iter"), min(_count(early["s"], "s"), 64)
            rungs = [int(top / eta**power) for power in range(1, count + 1)]
        elif "min_iter" in early:
            rungs = [
                int(min(_count(early["min_iter"], "min_iter"), 10**9) * eta**power) for power in range(64)
            ]
        else:
            raise BadInput("early_terminate needs min_iter, or max_iter with s.")
        return Rungs(
            sorted({rung for rung in rungs if 1 <= rung <= 10**9}),
            eta,
            flag(early.get("strict", True), "strict"),
        )

    def _leaves(
        self, group: Any, path: tuple[str, ...], grid: bool
    ) -> Iterator[tuple[tuple[str, ...], Param]]:
        for key in self._mapping(group, "parameters"):
            here = (*path, str(key))
            with self._at(group, key, f"parameter {'.'.join(here)!r}: ") as spec:
                if not isinstance(spec, Located):
                    word = "values" if isinstance(spec, list) else "value"
                    raise BadInput(
                        f"it needs a key. Write `{word}: {'…' if spec is None else spec}` under it, indented."
                    )
                if "parameters" in spec:
                    self._mapping(spec, "a group", ("parameters",))
                    yield from self._leaves(spec["parameters"], here, grid)
                    continue
                param = _param(self._mapping(spec, "it", _KEYS), grid)
                if grid and (param.size is None or isinstance(param, WandbDistribution)):
                    raise BadInput(
                        "a grid cannot cover it. List its values, or use q_uniform or `method: random`."
                    )
                yield here, param


def _param(spec: Located, grid: bool) -> Param:
    kind = _distribution_of(spec)
    if kind == "constant":
        return params.constant(_needed(spec, "value", kind))
    if kind.startswith("categorical"):
        values = _needed(spec, "values", kind)
        probabilities = _needed(spec, "probabilities", kind) if "_w_" in kind else spec.get("probabilities")
        return _categorical(values, probabilities)
    q = _number(spec.get("q", 1.0), "q") if kind.startswith("q_") else None
    kind = kind.removeprefix("q_")
    if kind == "beta":
        return WandbDistribution(kind, _number(spec.get("a", 1), "a"), _number(spec.get("b", 1), "b"), q)
    if kind.endswith("normal"):
        mu, sigma = _number(spec.get("mu", 0), "mu"), _number(spec.get("sigma", 1), "sigma")
        return WandbDistribution(kind.replace("_", ""), mu, sigma, q)
    return _range(spec, kind, q, grid)


def _distribution_of(spec: Located) -> str:
    """The name of a parameter's distribution. Refuses keys that do nothing in it."""
    kind: str = spec.get("distribution") or _inferred(spec)
    if kind not in _DISTRIBUTIONS:
        raise BadInput(f"{kind!r} is not a distribution.{did_you_mean(kind, _DISTRIBUTIONS)}")
    if unused := [key for key in spec if key in _KEYS and key not in _keys_of(kind)]:
        fix = "Remove one of them"
        if unused == ["q"]:
            fix = f"Write `distribution: q_{kind.removeprefix('int_')}`"
        raise BadInput(f"`{unused[0]}:` does nothing in a {kind} distribution. {fix}.")
    return kind


def _needed(spec: Located, key: str, kind: str) -> Any:
    if key not in spec:
        raise BadInput(f"{kind} needs `{key}:`.")
    return spec[key]


def _range(spec: Located, kind: str, q: float | None, grid: bool) -> Param:
    """A parameter with `min` and `max`. `kind` is its distribution's name, less any "q_"."""
    low = _number(_needed(spec, "min", kind), "min")
    high = _number(_needed(spec, "max", kind), "max")
    if low > high:
        raise BadInput(f"min ({low}) is above max ({high}). Swap them.")
    if kind == "int_uniform":
        return params.integer(low, high)  # type: ignore[arg-type]
    if kind.endswith("log_uniform"):
        low, high = _exponents(spec["distribution"], low, high)
    if q is None:
        return Constant(float(low)) if low == high else Uniform(low, high, log="log" in kind)
    if low == high:
        return Constant(q * round(low / q) if q > 0 else low)
    if grid and kind == "uniform":
        return _stepped(low, high, q)
    return WandbDistribution("qloguniform" if "log" in kind else "quniform", low, high, q)


def _keys_of(kind: str) -> list[str]:
    own = {
        "constant": ["value"],
        "categorical": ["values", "probabilities"],
        "normal": ["mu", "sigma"],
        "beta": ["a", "b"],
    }
    keys = next((keys for word, keys in own.items() if word in kind), ["min", "max"])
    if kind.startswith("q_"):
        keys = [*keys, "q"]
    return ["distribution", *keys]


def _exponents(kind: str, low: float, high: float) -> tuple[float, float]:
    advice = f"Write `distribution: {kind}_values`."
    if max(abs(low), abs(high)) > 700:
        raise BadInput(
            f"{kind} takes exponents, and e^{max(low, high, key=abs)} is too large or too small for a float. {advice}"
        )
    bounds = (math.exp(-high), math.exp(-low)) if "inv" in kind else (math.exp(low), math.exp(high))
    if low >= 0 and (high <= 1 or high > 20 or 0 < low <= 0.5):
        raise BadInput(
            f"{kind} takes exponents, so this would draw from {bounds[0]:.6g} to {bounds[1]:.6g}. {advice}"
        )
    return bounds


def _inferred(spec: Json) -> str:
    if "value" in spec or "values" in spec:
        return "constant" if "value" in spec else "categorical"
    if "min" in spec and "max" in spec:
        bounds = (_number(spec[key], key) for key in ("min", "max"))
        return "int_uniform" if all(isinstance(bound, int) for bound in bounds) else "uniform"
    raise BadInput("it needs `value`, `values`, `min` and `max`, or a `distribution`.")


def _number(value: Any, what: str) -> float:
    if isinstance(value, str):  # People quote 1e-4 to get it past other YAML readers.
        with contextlib.suppress(ValueError):
            value = int(value) if value.lstrip("+-").isdigit() else float(value)
    return finite(value, what)


def _count(value: Any, what: str) -> int:
    return whole(_number(value, what), what, 1)


def _categorical(values: Any, probabilities: Any) -> Choice:
    if not isinstance(values, list):
        raise BadInput(f"values must be a list, such as [{values}].")
    if probabilities is None:
        return Choice.of(values)
    if not isinstance(probabilities, list) or len(probabilities) != len(values):
        raise BadInput(f"probabilities must be a list of {len(values)} numbers, one for each value.")
    weights = [_number(each, "a probability") for each in probabilities]
    if min(weights, default=0) < 0 or not math.isclose(sum(weights), 1, abs_tol=0.02):
        raise BadInput(f"probabilities must be at least 0 and add up to 1; these add up to {sum(weights):g}.")
    return Choice.of(values, weights)


def _stepped(low: float, high: float, q: float) -> Param:
    """The values of q_uniform on a grid: min, min + q and so on, with max left out."""
    if q <= 0:
        raise BadInput(f"q must be above 0, not {q}.")
    if high - low <= q * (1 + 1e-9):
        return Constant(low)
    every: Uniform | Integer = Uniform(low, high, q)
    if isinstance(low, int) and isinstance(q, int):
        every = Integer(low, math.floor(high), q)
    size = every.size or 1
    last = every.nth(size - 1)
    if last == high:
        last = every.nth(size - 2)
    return type(every)(every.low, last, every.step)  # type: ignore[arg-type]
