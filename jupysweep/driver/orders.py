"""The order that tells a node how to run a trial's last attempt."""

from dataclasses import dataclass

from jupysweep.driver.events import Slot
from jupysweep.record import layout
from jupysweep.record.trials import TrialRecord
from jupysweep.spec import command, objects
from jupysweep.spec.definition import Definition
from jupysweep.trial.node.steps import position_of
from jupysweep.trial.protocol import Call, Code, History, Order, Script


@dataclass(frozen=True)
class Home:
    """The sweep's folder as the driver sees it, and the sweep's id."""

    root: str
    id: str


def orders_for(
    home: Home, definition: Definition, trial: TrialRecord, gang: list[Slot], judged: bool
) -> list[Order]:
    """One for each slot. If `judged`, the trial waits for the verdict on each report."""
    claim, resources = trial.attempts[-1].claim, definition.resources
    number, attempt = trial.number, claim["attempt"]
    code, call, script = _code(definition), _call(definition, trial, judged), _script(definition, trial)
    return [
        {
            "trial": number,
            "attempt": attempt,
            "run_id": layout.run_id(home.id, number),
            "timeout_s": definition.trial_timeout,
            "code": code,
            "call": call,
            "script": script,
            "history": _history(trial),
            "paths": {
                "root": home.root,
                "marker": layout.facts(claim["driver"]),
                "dir": layout.trial_dir(number),
                "checkpoints": layout.checkpoints(number),
                "outputs": [
                    layout.output(number, attempt, node * resources.ranks + n) for n in range(resources.ranks)
                ],
                "restore": claim.get("checkpoint"),
            },
            "gang": {
                "cpus": resources.cores,
                "ranks": resources.ranks,
                "nodes": resources.nodes,
                "node": node,
                "address": slot.address if resources.nodes > 1 else "127.0.0.1",
            },
        }
        for node, slot in enumerate(gang)
    ]


def _code(definition: Definition) -> Code:
    objective = definition.objective
    takes_trial = "trial" in objective.special(definition.space)
    return {
        "file": objective.file and layout.code(objective.file),
        "version": objective.version,
        "cwd": objective.cwd,
        "import_path": objective.import_path,
        "imports": objective.imports + ["jupysweep.trial.process.optuna_trial"] * takes_trial,
    }


def _call(definition: Definition, trial: TrialRecord, judged: bool) -> Call:
    objective, space, params = definition.objective, definition.space, trial.params
    special, asks = objective.special(space), []
    if "trial" in special and "config" not in special and objective.accepts is not None:
        asks = [k for k in space.flatten(trial.given) if space.paths.get(k, [k])[0] not in objective.accepts]
    made = objects.of_trial(definition.objects, space, params)
    return {
        "params": params,
        "objects": [
            (at, how | {"file": layout.code(how["file"])} if "file" in how else how) for at, how in made
        ],
        "special": special,
        "asks": asks,
        "metrics": definition.metrics,
        "signs": definition.signs,
        "returns": objective.returns,
        "pruning": judged,
    }


def _script(definition: Definition, trial: TrialRecord) -> Script | None:
    items, space = definition.objective.command, definition.space
    if items is None:
        return None
    fixed = space.params.keys() - command.varying(space)
    return {
        "command": items,
        "optional": sorted(space.conditional),
        "unpassed": command.unpassed(
            items, [label for label in space.flatten(trial.given) if label not in fixed]
        ),
        "needs_metric": definition.needs_metric,
    }


def _history(trial: TrialRecord) -> History:
    claim = trial.attempts[-1].claim
    earlier = (
        []
        if claim.get("checkpoint")
        else [(row["step"], position_of(row) | at) for row, at in trial.positions]
    )
    return {"last": trial.restart_step, "kept": claim.get("kept", 0), "earlier": earlier}
