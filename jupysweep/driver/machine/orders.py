"""The order that tells a node how to run a trial's last attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

from jupysweep.driver.machine.events import Slot
from jupysweep.driver.machine.file_rules import rules_for
from jupysweep.project import variables
from jupysweep.record import layout
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.samplers.draws import unit
from jupysweep.spec import objects
from jupysweep.spec.definition import Definition
from jupysweep.spec.formats import command
from jupysweep.trial.node.remote_node import in_copy
from jupysweep.trial.protocol import Call, Code, History, LossCause, Order, Script


@dataclass(frozen=True)
class Home:
    """The sweep's folder as the driver sees it, the sweep's id, and the driver's environment.

    A sweep that came through a login node `has_copy` of its project.
    """

    root: str
    id: str
    environ: Mapping[str, str] = field(default_factory=dict)
    has_copy: bool = False


def orders_for(home: Home, state: State, trial: TrialRecord, gang: list[Slot], judged: bool) -> list[Order]:
    """The order for each slot. If `judged`, the trial waits for the verdict on each report.

    The history is left blank, since it may have to be read from the logs. See `instructions.Launch`.
    """
    definition = state.definition
    claim, resources = trial.attempts[-1].claim, gang[0].size.resources
    number, attempt = trial.number, claim["attempt"]
    lost = [each.claim for each in trial.attempts if each.end and each.end["cause"] in get_args(LossCause)]
    rules = rules_for(state, trial)
    code, call, script = _code(state, home), call_of(definition, trial, judged), _script(definition, trial)
    if home.has_copy:  # Paths on the user's own machine lead to the copy.
        code["home"] = state.settings["objective"]["root"]
        code, call, script = in_copy(code, call, script)
    return [
        {
            "trial": number,
            "attempt": attempt,
            "run_id": layout.run_id(home.id, number),
            "timeout_s": definition.trial_timeout,
            "seed": seed_of(state, home.id, trial),
            "has_worked": code["version"] in state.results.working_code,
            "code": code,
            "call": call,
            "script": script,
            "files": rules,
            "history": History(last=0, kept=0, earlier=[]),
            "paths": {
                "root": home.root,
                "marker": layout.facts(claim["driver"]),
                "dir": layout.trial_dir(number),
                "own": layout.own_folder(number),
                "checkpoints": layout.checkpoints(number),
                "outputs": [
                    layout.output(number, attempt, node * resources.ranks + n) for n in range(resources.ranks)
                ],
                "restore": claim.get("checkpoint"),
                "afresh": claim.get("afresh", False),
                "replaces": [layout.replaced(number, each["attempt"], each["driver"]) for each in lost],
                "replaced": layout.replaced(number, attempt, claim["driver"]),
            },
            "gang": {
                "cpus": resources.cores,
                "shares_gpu": 0 < resources.gpus < 1,
                "ranks": resources.ranks,
                "nodes": resources.nodes,
                "node": node,
                "address": slot.address if resources.nodes > 1 else "127.0.0.1",
                "hosts": [each.host for each in gang],
                "memory": resources.memory_bytes,
            },
        }
        for node, slot in enumerate(gang)
    ]


def seed_of(state: State, sweep_id: str, trial: TrialRecord) -> int:
    """The seed of the global generators in a trial's last attempt.

    An attempt that resumes has the seed that its training began with, so that it draws the same data split. A derived
    sweep salts its seeds, so that it does not repeat its parent's draws.
    """
    definition = state.definition
    while trial.lineage and trial.lineage["parent"] is not None:
        trial = state.trials[trial.lineage["parent"]]
    failures = trial.failures  # Less those since the training began.
    for attempt in reversed(trial.attempts):
        if attempt.end and attempt.end["cause"] == "failed":
            failures -= 1
        if not attempt.claim.get("checkpoint"):
            break
    origin = definition.origin or {}
    apart: list[object] = []
    if failures > 0:
        apart.append(failures)
    if origin.get("salt"):
        apart.append(origin["salt"])
    return int(origin.get("trial_seed", _seed(_seed(definition.seeded_by(sweep_id)), trial.number, *apart)))


def _seed(*key: object) -> int:
    return int(unit(*key) * 2**32)


def _code(state: State, home: Home) -> Code:
    definition, objective = state.definition, state.definition.objective
    imports = list(objective.imports)
    if "trial" in objective.special(definition.space):
        imports.append("jupysweep.trial.process.optuna_trial")
    return {
        "file": objective.file and layout.code(objective.file),
        "settings": objective.settings and layout.code(objective.settings),
        "snapshot": objective.snapshot and layout.code(objective.snapshot),
        "packs": [layout.code(each) for each in objective.packs],
        "live": objective.live,
        "version": objective.version,
        "root": objective.top,
        "cwd": objective.cwd,
        "import_path": objective.import_path,
        "imports": imports,
        "variables": variables.for_trials(objective.variables, home.environ, is_set=True),
        "defaults": variables.for_trials(objective.variables, home.environ, is_set=False),
        "home": None,
        "aliases": [],
        "shared": definition.keys_of(definition.shared),
        "packages": objective.packages,
        "has_modules": bool(objective.sources),
        "is_for_own": False,
        "why_no_gpu": objective.why_no_gpu(),
        "seed": _seed(definition.seeded_by(home.id)),
        "is_seeded": definition.seed is not None or definition.entropy is not None,
    }


def call_of(definition: Definition, trial: TrialRecord, judged: bool) -> Call:
    objective, space, params = definition.objective, definition.full_space, trial.params
    special, asks = objective.special(space), []
    if "trial" in special and "config" not in special and objective.accepts is not None:
        given = trial.given | {name: value for name, value in trial.repeat.items() if name != "seed"}
        asks = [k for k in space.flatten(given) if space.paths.get(k, [k])[0] not in objective.accepts]
    if "seed" in trial.repeat and not objective.takes("seed") and not special:
        del params["seed"]
    made = objects.of_trial(definition.objects, space, params)
    return {
        "params": params,
        "objects": [(at, objects.with_paths(how, layout.code)) for at, how in made],
        "special": special,
        "asks": asks,
        "metrics": definition.metrics,
        "signs": definition.signs,
        "returns": None if definition.returned else objective.returns,
        "returned": definition.returned or definition.metrics,
        "pruning": judged,
        "score": definition.score,
        "until": trial.lineage["until"] if trial.lineage else None,
    }


def _script(definition: Definition, trial: TrialRecord) -> Script | None:
    items, space = definition.objective.command, definition.full_space
    if items is None:
        return None
    fixed = space.params.keys() - command.varying(space)
    varying = [label for label in space.flatten(trial.given | trial.repeat) if label not in fixed]
    return {
        "command": items,
        "optional": sorted(space.conditional),
        "unpassed": command.unpassed(items, varying),
        # A repeat whose script ignores its seed still differs by its global generators.
        "varying": [label for label in varying if label != "seed" or label not in trial.repeat],
        "needs_metric": definition.needs_metric,
        "named": definition.objective.named,
    }
