"""What a sweep would try, without making one."""

import io
import itertools
import secrets
import sys
from collections.abc import Iterator

from jupysweep.project.arguments import read_definition
from jupysweep.project.pickles import load_code
from jupysweep.search.samplers.draws import Draws
from jupysweep.spec.definition import Definition
from jupysweep.spec.formats.command import expand
from jupysweep.spec.objects import of_trial, replaced
from jupysweep.spec.values import Json
from jupysweep.spec.where import Where


def samples(arguments: Json, count: int | None) -> Iterator[Json]:
    """The parameters and command of each trial. A model-based sampler has no results here, so it draws at random."""
    given, pickles = read_definition(**arguments)
    definition = Definition.from_json(given)
    where = Where(
        definition.where,
        definition.space,
        definition.objects,
        lambda name: load_code(io.BytesIO(pickles[name])),
    )
    groups = map(definition.of_group, definition.each["groups"]) if definition.each else [definition]
    trials = (params for group in groups for params in _trials_of(group, where, count))
    for number, params in enumerate(trials):
        yield {"params": params, "command": _command(definition, number, params)}


def _trials_of(definition: Definition, where: Where, count: int | None) -> Iterator[Json]:
    space, kind = definition.space, definition.sampler["name"]
    size = space.size if space.params or kind == "grid" else None
    draws = Draws(kind, space, (secrets.token_hex() if definition.seed is None else definition.seed, 1))
    default_count = definition.trials if kind == "grid" else min(definition.trials or 10, 10)
    numbers = range(size) if size else itertools.count()
    points = (draws.point(number, size is not None) for number in numbers)
    allowed = itertools.islice(filter(where.allows, points), count or default_count)
    return (space.nest(point) | each for point in allowed for each in definition.repeat_points)


def _command(definition: Definition, number: int, params: Json) -> list[str] | None:
    """The command that a trial would run; None for a function."""
    objective = definition.objective
    if not objective.command:
        return None
    folder = f"trials/{number}"
    passed = params
    for path, entry in of_trial(definition.objects, definition.space, params):
        passed = replaced(passed, path, entry["plain"])
    return expand(
        objective.command,
        passed,
        optional=definition.space.conditional,
        run_id=f"sample-{number}",
        trial_dir=folder,
        interpreter=sys.executable,
        cwd=objective.cwd,
        write=lambda name, text: f"{folder}/.jupysweep/{name}",
    )
