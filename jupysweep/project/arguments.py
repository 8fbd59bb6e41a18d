"""Turn the arguments of `Sweep` into a `Definition` as JSON, with the pickles that it names."""

from __future__ import annotations

import ast
import dataclasses
import json
import math
import os
import sys
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean, require, see, warn
from jupysweep.project import inspection
from jupysweep.project.fingerprint import Fingerprint
from jupysweep.project.objective import read_objective
from jupysweep.project.objects import object_table
from jupysweep.project.pickles import pickled, pickled_policy
from jupysweep.project.resources import read_resources
from jupysweep.project.source_hash import tree_text
from jupysweep.spec import groups, where
from jupysweep.spec.definition import (
    MAX_IGNORED,
    ON_EDIT,
    PRUNERS,
    SAMPLERS,
    SMALL_SPACE,
    Definition,
    read_metric_names,
    read_note,
    read_score,
    read_settings,
)
from jupysweep.spec.formats import command
from jupysweep.spec.objective import Objective
from jupysweep.spec.paths import is_among
from jupysweep.spec.policies import PBT, Rungs
from jupysweep.spec.repeats import read_repeats
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, flag, path_text, pickle_name

_NEEDS = {"gp": ("torch",)}
_DERIVED = (
    "objective",
    "objects",
    "entropy",
    "unsized",
    "names_value",
    "allowed",
    "warm",
    "origin",
    "unranked",
    "returned",
    "sizer",
)
_DEFAULTS: Json = dict.fromkeys(
    each.name for each in dataclasses.fields(Definition) if each.name not in _DERIVED
)
_DEFAULTS |= {"retries": 0, "snapshot": True, "score": "last", "on_edit": "auto"}


def read_definition(objective: Any, **given: Any) -> tuple[Json, dict[str, bytes]]:
    """Check the arguments of `Sweep`, less its name and root. Returns them as JSON, and the pickles that it names.

    The order of `minimize` and `maximize` in `given` is the order in which the user wrote them. `warm` is a
    function of the definition and the pickles.
    """
    settings = {name: given.get(name, default) for name, default in _DEFAULTS.items()}
    fixed, each = groups.read_each(settings.pop("each"))
    settings["space"] = space = Space.of(settings["space"], fixed)
    pickles: dict[str, bytes] = {}
    if isinstance(objective, Objective):
        described = objective
    else:
        described, pickles = read_objective(objective, space)
    described = dataclasses.replace(described, live=not flag(settings.pop("snapshot"), "snapshot"))
    goals = {verb: read_metric_names(settings.pop(verb), verb) for verb in ("minimize", "maximize")}
    is_multiple = sum(map(len, goals.values())) > 1
    if described.file and is_multiple:
        written = [name for verb in given if verb in goals for name in goals[verb]]
        described = dataclasses.replace(
            described, returns=_tuple_order(objective, written, goals["minimize"])
        )
    is_optuna = "trial" in described.special(space)
    condition, sampler = settings.pop("where"), settings.pop("sampler")
    table = object_table(space, described.command is not None, pickles)
    data = {
        "objective": dataclasses.asdict(described),
        "minimize": goals["minimize"] if any(goals.values()) else ["value"],
        "maximize": goals["maximize"],
        "names_value": "value" in goals["minimize"] + goals["maximize"],
        "sampler": _policy("auto" if sampler is None else sampler, "sampler", SAMPLERS, pickles),
        "pruner": _pruner(settings.pop("pruner"), is_optuna and not is_multiple, pickles),
        "objects": table,
        **read_resources(settings.pop("resources"), space, table, _unpickled(table, space).get, pickles),
        "score": read_score(settings.pop("score")),
        "on_edit": _on_edit(settings.pop("on_edit")),
        "ignore": _ignored(settings.pop("ignore")),
        "repeats": read_repeats(settings.pop("repeats")),
        "where": _where(condition, pickles),
        "note": read_note(settings.pop("note")),
        "notify": _notify(settings.pop("notify"), pickles),
        **_paths(settings.pop("outputs"), settings.pop("shared"), described),
        **read_settings(settings, each),
        "each": each,
    }
    data |= _for_runs(data, space, is_optuna, is_named=any(goals.values()))
    data |= _settled(data, is_optuna or (space.size or 2) < 2)
    if given.get("warm"):
        data["warm"] = given["warm"](Definition.from_json(data), pickles)
    definition = Definition.from_json(data)
    definition.check()
    definition.space.point(lambda _, param: param.at(0.5))  # Drawing may need a package that is missing.
    described.check_names([name for name in definition.repeats if name != "seed"], definition.full_space)
    if each and definition.where:
        for group in each["groups"]:
            group["allowed"] = _count_allowed_in(group, definition, space, condition)
    data["allowed"] = None if each else _where_of(definition, space, condition).count(space, where.MAX_TRIES)
    if described.command:
        _check_passed(described, definition.full_space)
    elif described.file and is_optuna and not definition.pruner:
        _say_default_pruner(objective)
    if sampler is None:
        data["sampler"] = data["sampler"] | {"is_default": True}  # `create.with_sampler` takes this out.
    return data, pickles


def _for_runs(data: Json, space: Space, is_optuna: bool, is_named: bool) -> Json:
    """The settings of a sweep that is no search: a list, a grid or a single run. It needs no objective."""
    found: Json = {}
    definition = Definition.from_json(data)
    if space.points is not None and data["sampler"]["name"] in ("tpe", "auto"):
        found["sampler"] = {"name": "grid"}
    if not (
        space.params
        or is_optuna
        or definition.is_limited
        or definition.pbt
        or data["sampler"]["name"] == "grid"
    ):
        found["trials"] = 1
    spaces = (
        [definition.of_group(group).space for group in data["each"]["groups"]] if data["each"] else [space]
    )
    size = max(each.size or math.inf for each in spaces)
    is_whole = size == 1 or (size <= SMALL_SPACE and size <= (definition.trials or size))
    is_blind = (data | found)["sampler"]["name"] == "grid" or is_whole
    is_judged = is_named or is_optuna or data["pruner"] or definition.pbt or data["score"] != "last"
    found["unranked"] = is_blind and not (is_judged or definition.patience or definition.target is not None)
    return found


def _count_allowed_in(
    group: groups.Group, definition: Definition, space: Space, condition: Any
) -> int | None:
    assert definition.each is not None
    try:
        most = where.MAX_TRIES // len(definition.each["groups"])
        return _where_of(definition, space, condition).count(definition.of_group(group).space, most)
    except BadInput as error:
        raise BadInput(
            f"in the group {group['params']}, {error} To leave a group out, give each as a list."
        ) from None


def _unpickled(table: Json, space: Space) -> Json:
    """The caller's own objects, by the names of their pickles."""
    return {
        entry.get("file"): space.params[label].objects[name]
        for label, entries in table.items()
        for name, entry in entries.items()
    }


def _where_of(definition: Definition, space: Space, condition: Any) -> where.Where:
    """The condition, with the caller's objects and not their pickles."""
    own = _unpickled(definition.objects, space)
    return where.Where(
        definition.where, definition.space, definition.objects, lambda file: own.get(file, condition)
    )


def _settled(data: Json, has_no_axes: bool) -> Json:
    """What "auto" stands for, by its `method`. A later release that does better gives that another name."""
    is_multiple = len(data["minimize"] + data["maximize"]) > 1
    found: Json = {}
    if data["sampler"]["name"] == "auto":
        is_tpe = is_multiple or has_no_axes
        found["sampler"] = (
            {"name": "tpe", "method": "tpe"} if is_tpe else {"name": "auto", "method": "rank-gp"}
        )
    if (data["pruner"] or {}).get("name") == "auto":
        found["pruner"] = None if is_multiple else {"name": "auto", "method": "earned-halving"}
    return found


def _on_edit(given: Any) -> str:
    if not isinstance(given, str) or given not in ON_EDIT:
        raise BadInput(f'on_edit is "auto", "ask" or "rerun", not {brief(given)}.')
    return given


def _as_list(given: Any, collections: tuple[type, ...] = (list, tuple, set)) -> list[Any]:
    """The items of an argument that may be None, one item, or one of these `collections`."""
    if given is None:
        return []
    items: Any = given if isinstance(given, collections) else [given]
    return list(items)


def _ignored(given: Any) -> list[str]:
    listed = _as_list(given)
    if len(listed) > MAX_IGNORED or not all(isinstance(each, str | os.PathLike) and each for each in listed):
        raise BadInput(
            f'ignore takes up to {MAX_IGNORED:,} names of variables or paths, such as ["START", "logs"]; '
            f"not {brief(given)}."
        )
    return sorted({os.path.normpath(os.path.expanduser(path_text(each, "ignore"))) for each in listed})


def _notify(given: Any, files: dict[str, bytes]) -> Json | None:
    if given is None:
        return None
    words = ["sh", "-c", given] if isinstance(given, str) and given.strip() else given
    if not (
        isinstance(words, list | tuple) and words and all(isinstance(w, str | os.PathLike) for w in words)
    ):
        raise BadInput(f'notify is a command, such as "mail -s done me@example.com"; not {brief(given)}.')
    data = json.dumps(list(map(os.fspath, words))).encode()
    name = pickle_name(data).replace(".pickle", ".json")
    files[name] = data
    return {"file": name}


def _tuple_order(function: Any, written: list[str], minimized: list[str]) -> list[str]:
    """What a returned tuple holds. The names in `return a, b` settle it; else its two likely orders must agree."""
    returned = inspection.returned_names(function)
    if sorted(returned) == sorted(written):
        return returned
    crossed = any(name in written and written.index(name) != n for n, name in enumerate(returned))
    return written if written[: len(minimized)] == minimized and not crossed else []


def _check_passed(objective: Objective, space: Space) -> None:
    """Refuse a command that plainly does not get its parameters. In unclear cases the first trial checks."""
    assert objective.command is not None
    missing = command.unpassed(objective.command, command.varying(space))
    if missing and objective.sources and not any(map(inspection.may_read_params, objective.sources)):
        raise BadInput(command.not_passed(objective.command, missing))


def _say_default_pruner(function: Any) -> None:
    if any(name == "should_prune" or "Pruning" in name for name in inspection.names_used(function)):
        warn(
            "the objective asks whether to prune, and no pruner is given. jupysweep uses the median "
            "pruner, as Optuna does. "
            'Name one with pruner=, or give pruner="none".'
        )


def _paths(outputs: Any, shared: Any, objective: Objective) -> Json:
    found = {
        "outputs": _named_paths("outputs", outputs, objective),
        "shared": _named_paths("shared", shared, objective),
    }
    for path in found["outputs"]:
        if os.path.isabs(path):
            raise BadInput(
                f"outputs takes paths in the project, or beside it such as ../models, and not {path!r}. Have the trial "
                "write that under js.current().dir, which is ${trial_dir} in a command. "
                f"{see('files')}"
            )
        for other in found["shared"]:
            if is_among(path, [other]):
                raise BadInput(
                    f"{path!r} is in outputs, and {other!r} in shared. Remove it from one of the two."
                )
    return found


def _named_paths(argument: str, given: Any, objective: Objective) -> list[str]:
    """The paths in an argument, from the working directory. An absolute one outside the project stays as it is."""
    listed = _as_list(given)[:1001]
    paths = []
    for text in (os.path.expanduser(path_text(each, f"each of {argument}")) for each in listed):
        whole = os.path.normpath(os.path.join(objective.cwd, text))
        is_far = os.path.relpath(whole, objective.top).startswith("../../../")
        is_outside = is_far or (os.path.isabs(text) and objective.key(whole) == whole)
        if f"{objective.cwd}/".startswith(f"{whole.rstrip('/')}/") or len(listed) > 1000 or "*" in text:
            raise BadInput(
                f'{argument} takes up to 1,000 files or folders, such as ["model.pt", "checkpoints"], with no wildcard '
                f"and without the working directory itself; not {text!r}."
            )
        paths.append(whole if is_outside else os.path.relpath(whole, objective.cwd))
    return sorted(set(paths))


def _pruner(given: Any, asked: bool, pickles: dict[str, bytes]) -> Json | None:
    """The pruner as JSON. An objective that may have `asked` `should_prune` gets Optuna's default, unless "none"."""
    if isinstance(given, str) and given.lower() == "none":
        return {"name": "none"} if asked else None
    return None if given is None else _policy(given, "pruner", PRUNERS, pickles)


def _policy(given: Any, what: str, names: tuple[str, ...], pickles: dict[str, bytes]) -> Json:
    if isinstance(given, str) and given.lower() in names:
        require(f'sampler "{given}"', *_NEEDS.get(given.lower(), ()))
        return {"name": given.lower()}
    if isinstance(given, PBT if what == "sampler" else Rungs):
        fields = {k: v for k, v in dataclasses.asdict(given).items() if (k, v) != ("strict", True)}
        return {"name": type(given).__name__.lower(), **fields}
    module = sys.modules.get(f"optuna.{what}s")
    if module is None or not isinstance(given, getattr(module, f"Base{what.title()}")):
        raise BadInput(
            f"unknown {what} {brief(given)}.{did_you_mean(given, names)} "
            f"Use one of {', '.join(names)}, or an instance of an Optuna {what}."
        )
    data = pickled_policy(given, what)
    pickles[pickle_name(data)] = data
    version = Fingerprint((type(given), vars(given))).version
    return {"name": type(given).__name__, "file": pickle_name(data), "version": version}


def _where(given: Any, pickles: dict[str, bytes]) -> Json | None:
    if given is None:
        return None
    if isinstance(given, str):
        try:
            return {
                "text": given,
                "version": tree_text(ast.parse(given[: where.MAX_TRIES].strip(), mode="eval")),
            }
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise BadInput(f'where is an expression, such as "width % heads == 0": {error}.') from None
    if not callable(given):
        raise BadInput(
            f'where takes a function, as in lambda p: p["width"] % p["heads"] == 0; not {brief(given)}.'
        )
    fingerprint = Fingerprint(given)
    data = pickled(given, "where", fingerprint)
    pickles[pickle_name(data)] = data
    return {"file": pickle_name(data), "version": fingerprint.version}
