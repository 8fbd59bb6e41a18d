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
    """A model-based sampler has no results to go on here, so its draws are random ones."""
    given, pickles = read_definition(**arguments)
    definition = Definition.from_json(given)
    where = Where(
        definition.where,
        definition.space,
        definition.objects,
        lambda name: load_code(io.BytesIO(pickles[name])),
    )
    space, kind, objective = definition.space, definition.sampler["name"], definition.objective
    size = space.size if space.params or kind == "grid" else None
    draws = Draws(kind, space, (secrets.token_hex() if definition.seed is None else definition.seed, 1))
    wanted = count or definition.trials if kind == "grid" else count or min(definition.trials or 10, 10)
    points = (
        draws.point(number, size is not None) for number in (range(size) if size else itertools.count())
    )
    allowed = itertools.islice(filter(where.allows, points), wanted)
    for number, params in enumerate(
        space.nest(point) | each for point in allowed for each in definition.repeat_points
    ):
        folder = f"trials/{number}"
        passed = params
        for path, entry in of_trial(definition.objects, space, params) if objective.command else ():
            passed = replaced(passed, path, entry["plain"])
        command = objective.command and expand(
            objective.command,
            passed,
            optional=space.conditional,
            run_id=f"sample-{number}",
            trial_dir=folder,
            interpreter=sys.executable,
            cwd=objective.cwd,
            write=lambda name, text, folder=folder: f"{folder}/.jupysweep/{name}",  # type: ignore[misc]
        )
        yield {"params": params, "command": command}
