"""An attempt in flight: its order, and the driver's side of its conversation."""

from __future__ import annotations

import base64
import collections
import pickle
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jupysweep.driver import decisions, file_transfer
from jupysweep.driver.decisions import Slot
from jupysweep.errors import SweepError
from jupysweep.record import steering
from jupysweep.record.state import TrialRecord
from jupysweep.spec import command, objects
from jupysweep.spec.values import Json
from jupysweep.trial.node.steps import position_of

if TYPE_CHECKING:
    from jupysweep.driver.loop import Driver


class Flight:
    def __init__(self, driver: Driver, trial: TrialRecord, slots: list[Slot], began_fresh: bool) -> None:
        self._driver, self.trial, self.slots, self.began_fresh = driver, trial, slots, began_fresh
        self.attempt = len(trial.attempts) - 1
        self.job = slots[0].job
        self.told: str | None = None
        self.outcomes: dict[str, Json] = {}
        self.began_at = self._safe_at = time.monotonic()
        self.checkpoint_gap_s = 0.0
        self._about = {"trial": trial.number, "attempt": self.attempt}
        self._orders = {slot.name: self._order(node) for node, slot in enumerate(slots)}
        self._verdicts: collections.deque[Json] = collections.deque(maxlen=1000)
        self._reports = 0
        self.halts = False
        self._prune_next = False
        self._late_rows: list[Json] = []  # What a script printed after its verdict.
        self._followers: list[tuple[str, Json]] = []
        self._suggesting: dict[str, list[tuple[str, int]]] = {}

    def launch(self) -> None:
        for slot in self.slots:
            self._send(slot.name, {"op": "run", "order": self._orders[slot.name], "devices": slot.devices})

    @property
    def is_over(self) -> bool:
        return len(self.outcomes) == len(self.slots)

    @property
    def still_restoring(self) -> str | None:
        """The checkpoint that a slower rank may yet read."""
        order = self._orders[self.slots[0].name]
        return order["restore"] if order["ranks"] * order["nodes"] > 1 else None

    def end(self, why: str | None, gently: bool = False) -> None:
        self.told = self.told or why
        self.tell_all({"op": "end", "gently": gently})

    def tell_all(self, message: Json) -> None:
        for slot in self.slots:
            if slot.name not in self.outcomes:
                self._send(slot.name, message)

    def landed(self, slot: str, outcome: Json) -> None:
        self.outcomes.setdefault(slot, outcome)
        if outcome["state"] != "complete":
            self.end(None)

    def note(self, op: str, **fields: Any) -> None:
        if self.trial.attempts[self.attempt].end is None:
            self._driver.store.note({"op": op, **self._about, **fields})

    def hear(self, slot: str, message: Json) -> None:
        match message["op"]:
            case "report":
                self._report(slot, message)
            case "judge":  # An Optuna objective asks, and raises TrialPruned itself.
                verdict = {"end": True} if self.told else {"prune": self._driver.should_prune(self.trial)}
                self._pronounce(slot, message, verdict)
            case "follow":
                self._followers.append((slot, message))
                self._answer_followers()
            case "suggest":
                self._suggest(slot, message)
            case "note":
                self.note("note", kind=message["kind"], key=message["key"], value=message["value"])
            case "study_attr":
                self._driver.store.note(
                    {"op": "study_attr", "key": message["key"], "value": message["value"]}
                )
            case "study":
                from jupysweep.views.study import to_study

                study = to_study(self._driver.store.refresh(), self._driver.store.folder.name)
                text = base64.b64encode(pickle.dumps(study)).decode()
                self._send(slot, {"op": "reply", "id": message["id"], "study": text})
            case "enqueue":
                self._enqueue(slot, message)
            case "halt":
                self.halts = True
            case "stack":
                self.note("stack", text=message["text"], node=[each.name for each in self.slots].index(slot))
            case "meet":
                self.tell_all(message)
            case "list" | "read" | "write":
                ours = self.trial.attempts[self.attempt].end is None
                folder = self._driver.store.folder
                self._send(
                    slot,
                    file_transfer.answer(folder, self._orders[slot], message) if ours else {"op": "gone"},
                )
            case "done":
                self.landed(slot, message)

    def admit_late_rows(self) -> None:
        rows, self._late_rows = self._late_rows, []
        for fields in rows:
            self.note("report", **fields)

    def _enqueue(self, slot: str, message: Json) -> None:
        reply = {}
        try:
            self._driver.store.publish(lambda state: steering.enqueue(state, message["params"], (), {}))
        except SweepError as error:
            reply = {"error": str(error)}
        self._send(slot, {"op": "reply", "id": message["id"], **reply})

    def _send(self, slot: str, message: Json) -> None:
        self._driver.executor.send(slot, message)

    def _order(self, node: int) -> Json:
        store, trial = self._driver.store, self.trial
        folder, definition = store.folder, store.state.definition
        objective, resources = definition.objective, definition.resources
        claim = trial.attempts[-1].claim
        ranks = range(node * resources.ranks, (node + 1) * resources.ranks)
        special = objective.special(definition.space)
        kept, space = claim.get("kept", 0), definition.space
        earlier = [] if claim.get("checkpoint") else trial.positions
        labels = list(space.flatten(trial.given)) if objective.command or "trial" in special else []
        fixed = space.params.keys() - command.varying(space) if objective.command else ()
        named = objective.accepts is None or "config" in special or "trial" not in special
        made = objects.of_trial(definition.objects, space, trial.params)
        return {
            **self._about,
            "run_id": folder.run_id(trial.number),
            "params": trial.params,
            "metrics": definition.metrics,
            "signs": definition.signs,
            "special": special,
            "returns": objective.returns,
            "needs_metric": definition.needs_metric,
            "objects": [(p, e | {"file": f"code/{e['file']}"} if "file" in e else e) for p, e in made],
            "asks": []
            if named
            else [k for k in labels if space.paths.get(k, [k])[0] not in (objective.accepts or ())],
            "unpassed": command.unpassed(objective.command or [], [k for k in labels if k not in fixed]),
            "kept": kept,
            "earlier": [(row["step"], position_of(row) | at) for row, at in earlier],
            "pruning": bool(definition.pruner or trial.lineage),
            "step": trial.history[kept - 1]["step"] if kept else trial.lineage.get("start", 0),
            "timeout_s": definition.trial_timeout,
            "root": str(folder.path),
            "marker": folder.relative(folder.facts(self._driver.name)),
            "dir": folder.relative(folder.trial_dir(trial.number)),
            "checkpoints": folder.relative(folder.checkpoints(trial.number)),
            "outputs": [folder.relative(folder.output(trial.number, self.attempt, rank)) for rank in ranks],
            "restore": claim.get("checkpoint"),
            "file": objective.file and folder.relative(folder.code / objective.file),
            "version": objective.version,
            "command": objective.command,
            "optional": sorted(definition.space.conditional) if objective.command else [],
            "cwd": objective.cwd,
            "import_path": objective.import_path,
            "imports": objective.imports
            + (["jupysweep.trial.process.optuna_trial"] if "trial" in special else []),
            "cpus": resources.cores,
            "ranks": resources.ranks,
            "nodes": resources.nodes,
            "node": node,
            "address": self.slots[node].address if resources.nodes > 1 else "127.0.0.1",
        }

    def _report(self, slot: str, message: Json) -> None:
        checkpoint = message.get("checkpoint")
        verdict: Json = {"end": True}
        fields: Json = {key: message[key] for key in ("row", "kept", "at", "checkpoint") if key in message}
        if self.told in (None, "interrupted"):  # A trial may save its work when it is told to stop.
            self.note("report", **fields)
            verdict = {"end": True} if self.told else self._judge(message)
        else:
            checkpoint = None
            self._late_rows += [fields] * bool(message.get("printed"))
        self._pronounce(slot, message, verdict, checkpoint)

    def _pronounce(self, slot: str, message: Json, verdict: Json, checkpoint: str | None = None) -> None:
        self._reports += 1
        self._verdicts.append(verdict)

        def reply() -> None:
            if "id" in message:
                self._send(slot, {"op": "reply", "id": message["id"], "checkpoint": checkpoint, **verdict})
            self._answer_followers()
            if verdict.get("end") and self.told != "interrupted":
                self.end(None, gently=True)

        if checkpoint:
            self._driver.flights.commit_checkpoint(self, reply)
        else:
            reply()

    def _judge(self, message: Json) -> Json:
        driver, row = self._driver, message["row"]
        definition = driver.store.state.definition
        saved = "checkpoint" in message
        if saved:
            now = time.monotonic()
            self.checkpoint_gap_s, self._safe_at = max(self.checkpoint_gap_s, now - self._safe_at), now
        judged = definition.pruner and definition.metrics[0] in row and not message.get("advisory")
        doomed = judged and (self._prune_next or driver.should_prune(self.trial))
        if doomed:  # Where this may be its last step, the next report shows that it was not.
            self._prune_next = decisions.may_be_last(driver.store.state, self.trial, row["step"])
            self.told = None if self._prune_next else "pruned"
        elif (until := self.trial.lineage.get("until")) and row["step"] >= until:
            last = row["step"] >= definition.sampler.get("steps", 0) and definition.metrics[0] in row
            self.told = "stretch" if saved or last else None
        if self.told:
            self.note("verdict", verdict=self.told)
        elif saved and decisions.must_move(driver.slots.left_s(self.job), self.checkpoint_gap_s):
            self.told = "moved"
            driver.slots.close(self.job)
        return {"end": True} if self.told else {}

    def _answer_followers(self) -> None:
        """Each other rank's Nth report gets the verdict on rank 0's Nth."""
        if not self._followers:
            return
        waiting, self._followers = self._followers, []
        for slot, message in waiting:
            back = self._reports - message["count"]
            if back < 0 and not self.told:
                self._followers.append((slot, message))
                continue
            verdict = (
                {"end": True} if back < 0 else self._verdicts[-1 - back] if back < len(self._verdicts) else {}
            )
            self._send(slot, {"op": "reply", "id": message["id"], **verdict})

    def _suggest(self, slot: str, message: Json) -> None:
        name = message["name"]
        askers = self._suggesting.setdefault(name, [])
        askers.append((slot, message["id"]))
        if len(askers) > 1:  # Another rank has asked the same.
            return

        def answer(get: Callable[[], Any]) -> None:
            try:
                reply = {"value": get()}
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            else:
                space = self._driver.store.state.definition.space
                if name not in space.params and name not in self.trial.notes("suggested"):
                    value = reply | {"distribution": message["distribution"]}
                    self.note("note", kind="suggested", key=name, value=value)
            for asker, id_ in self._suggesting.pop(name):
                self._send(asker, {"op": "reply", "id": id_, **reply})

        self._driver.sampler.run(
            self._driver.search.suggest(self.trial, name, message["distribution"]), answer
        )
