"""A running attempt: the driver's side of its conversation."""

import collections
from typing import Any

from jupysweep.driver.machine import decisions
from jupysweep.driver.machine.attempt_files import AttemptFiles
from jupysweep.driver.machine.events import Heard, Judged, Slot, Suggested
from jupysweep.driver.machine.instructions import (
    DeleteCheckpoints,
    Judge,
    Launch,
    Outbox,
    Send,
    ServeFile,
    ServeStudy,
    Suggest,
)
from jupysweep.driver.machine.slots import Slots
from jupysweep.record import facts
from jupysweep.record.entries import MAX_NAMES, End, Entry, StopReason
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.policy import PolicyView
from jupysweep.spec.resources import Size
from jupysweep.trial import protocol
from jupysweep.trial.node.usage import noted, of_nodes
from jupysweep.trial.protocol import Answer, Order, Outcome, ToRunner


class RunningAttempt:
    """An attempt, from the orders to its slots until its end is in the ledger.

    Attributes:
        told: Why the driver has ended it, if it has. See `decisions.ending`.
        unsynced: What to answer once its latest checkpoints' reports are on disk.
    """

    def __init__(
        self,
        state: State,
        out: Outbox,
        slots: Slots,
        trial: TrialRecord,
        gang: list[Slot],
        orders: list[Order],
        now: float,
    ) -> None:
        self._state, self._out, self._slots = state, out, slots
        self.trial, self.gang, self.job = trial, gang, gang[0].job
        self._orders = {slot.name: order for slot, order in zip(gang, orders, strict=True)}
        self._record = trial.attempts[-1]
        self._about = facts.About(trial=trial.number, attempt=len(trial.attempts) - 1)
        self._began_fresh = slots.is_fresh(self.job, now)
        self._began_alone = slots.limit == 1
        self._began_at = self._saved_at = now
        self._checkpoint_gap_s = 0.0
        self.told: StopReason | None = None
        self.unsynced: list[tuple[str, int | None, Answer]] = []
        self._outcomes: dict[str, Outcome] = {}
        self._answers: collections.deque[Answer] = collections.deque(maxlen=1000)
        self._reports = 0
        self._followers: list[tuple[str, protocol.Follow]] = []
        self._suggesting: dict[str, list[tuple[str, int]]] = {}
        self._late_rows: list[facts.Report] = []  # What a script printed after its verdict.
        self._halts = False
        self._committing: protocol.FileRequest | None = None
        self._gathering: set[str] = set()  # The nodes whose part of it has yet to come.
        self._objective = state.definition.objective
        self.files = AttemptFiles(state, out, self._about, orders[0]["files"], now)
        out.add(Launch(trial.number, self._orders))

    @property
    def number(self) -> int:
        return self._about["attempt"]

    @property
    def is_ours(self) -> bool:
        """Whether the attempt is still this driver's. Another may have taken the driver for dead, and ended it."""
        return self._record.end is None

    @property
    def is_over(self) -> bool:
        return len(self._outcomes) == len(self.gang)

    @property
    def ended_at(self) -> float:
        """The wall-clock time of the attempt's end, once that is in the ledger."""
        return self._record.end["time"] if self._record.end else 0

    @property
    def has_reports(self) -> bool:
        return bool(self._record.reports)

    def terminate(self, why: StopReason | None, gently: bool = False) -> None:
        self.told = self.told or why
        self.tell_all({"op": "terminate", "gently": gently})

    def tell_all(self, message: ToRunner) -> None:
        for slot in self.gang:
            if slot.name not in self._outcomes:
                self._out.add(Send(slot.name, message))

    def exited(self, slot: str, outcome: Outcome) -> None:
        self._outcomes.setdefault(slot, outcome)
        if outcome["state"] != "complete":
            self.terminate(None)
        elif slot == self.gang[0].name and len(self.gang) > 1:
            self.tell_all({"op": "dismiss"})
        self._commit()

    def hear(self, heard: Heard, policy: PolicyView, now: float) -> None:
        slot, message = heard.slot, heard.message
        match message["op"]:
            case "report":
                self._report(heard, message, policy, now)
            case "judge" if self.told:
                self._answer(slot, message["id"], {"stop": True})
            case "judge":  # An Optuna objective asks, and raises TrialPruned itself.
                self._out.add(Judge(self.trial.number, heard))
            case "follow":
                self._followers.append((slot, message))
                self._answer_followers()
            case "suggest":
                self._suggest(slot, message)
            case "study":
                self._out.add(ServeStudy(slot, message["id"], self.trial.group))
            case "halt":
                self._halts = True
            case "meet":
                self.tell_all(message)
            case "note" | "study_attr" | "stack":
                self._log(self._as_fact(slot, message))
            case _:
                self._hear_of_files(slot, message)

    def _as_fact(self, slot: str, message: protocol.Note | protocol.StudyAttr | protocol.Stack) -> facts.Fact:
        if message["op"] == "stack":
            node = list(self._orders).index(slot)
            return {"op": "stack", **self._about, "node": node, "text": message["text"]}
        key, value = message["key"], message["value"]
        if message["op"] == "note":
            return {"op": "note", **self._about, "kind": message["kind"], "key": key, "value": value}
        return {"op": "study_attr", "key": key, "value": value}

    def _hear_of_files(self, slot: str, message: protocol.ToDriver) -> None:
        match message["op"]:
            case "used":
                self._used(slot, message)
            case "left":
                self._left(slot, message)
            case "gathered":
                self._gathering.discard(slot)
                self._commit()
            case "prepare" | "list" | "read" | "write" | "put" | "remove" | "commit" | "which" | "unsent":
                self._serve(slot, message)

    # Reports

    def _report(self, heard: Heard, report: protocol.Report, policy: PolicyView, now: float) -> None:
        # The keys come in this order, for `record.reports.KEY`.
        fact: Any = {"op": "report", **self._about, "row": report["row"]}
        for key in ("checkpoint", "kept", "at"):
            if key in report:
                fact[key] = report[key]
        if self.told not in (None, "interrupted"):  # A trial may save its work when it is told to stop.
            if "printed" in report:
                self._late_rows.append(fact)
            self._answer(heard.slot, report.get("id"), {"stop": True}, "logged" not in report)
            return
        self._log(fact)
        if policy.judges and self.trial.first is self.trial and not self.told and "advisory" not in report:
            self._out.add(Judge(self.trial.number, heard))
        else:
            self.judged(Judged(heard, None), now)

    def judged(self, judged: Judged, now: float) -> None:
        slot, message = judged.heard.slot, judged.heard.message
        if message["op"] == "judge":
            self._answer(slot, message["id"], {"prune": judged.verdict is not None})
        if message["op"] != "report":
            return
        if judged.verdict:
            self.told = judged.verdict
            self._log({"op": "verdict", **self._about, "verdict": judged.verdict})
        if "checkpoint" not in message:
            self._answer(
                slot, message.get("id"), {"stop": True} if self.told else {}, "logged" not in message
            )
            return
        self._checkpoint_gap_s, self._saved_at = max(self._checkpoint_gap_s, now - self._saved_at), now
        if not self.told and decisions.must_move(self._slots.left_s(self.job, now), self._checkpoint_gap_s):
            self.told = "moved"
            self._slots.close(self.job)
        self.unsynced.append(
            (slot, message.get("id"), {"stop": bool(self.told), "checkpoint": message["checkpoint"]})
        )

    def synced(self) -> None:
        """Answer the reports whose checkpoints are now on record.

        The order is fixed: sync, read again, delete the checkpoint before, and only then reply.
        """
        if self.is_ours:
            order, still_read = self._orders[self.gang[0].name], []
            restore = order["paths"]["restore"]
            if restore and order["gang"]["ranks"] * order["gang"]["nodes"] > 1:
                still_read.append(restore)  # A slower rank may not have restored it yet.
            self._out.add(DeleteCheckpoints(self.trial.number, self.number, still_read, ended=False))
        unsynced, self.unsynced = self.unsynced, []
        for slot, id_, answer in unsynced:
            self._answer(slot, id_, answer)

    def _answer(self, slot: str, id_: int | None, answer: Answer, is_followed: bool = True) -> None:
        if is_followed:
            self._reports += 1
            self._answers.append({"stop": answer.get("stop", False), "prune": answer.get("prune", False)})
        if id_ is not None:
            self.reply(slot, id_, answer)
        if self._followers:
            self._answer_followers()
        if answer.get("stop") and self.told != "interrupted":
            self.terminate(None, gently=True)

    def _answer_followers(self) -> None:
        """Give each other rank's Nth report the verdict on rank 0's Nth."""
        waiting, self._followers = self._followers, []
        for slot, message in waiting:
            back = self._reports - message["count"]
            if back >= 0:
                self.reply(slot, message["id"], self._answers[-1 - back] if back < len(self._answers) else {})
            elif self.told:
                self.reply(slot, message["id"], {"stop": True})
            else:
                self._followers.append((slot, message))

    def reply(self, slot: str, id_: int, answer: Answer) -> None:
        self._out.add(Send(slot, {"op": "reply", "id": id_, **answer}))

    # Files

    def _serve(self, slot: str, request: protocol.FileRequest) -> None:
        if not self.is_ours:
            self._out.add(Send(slot, {"op": "driver_gone"}))
        elif request["op"] == "commit":
            self._committing, self._gathering = request, self._orders.keys() - {slot}
            for other in sorted(self._gathering):
                self._out.add(
                    Send(other, {"op": "gather", "source": request["source"], "into": request["path"]})
                )
            self._commit()
        else:
            self._out.add(ServeFile(slot, self._orders[slot], request))

    def _commit(self) -> None:
        """Commit the checkpoint once no node's part is still to come, and never without one.

        A node that has ended well sent no part because it sees the folder.
        """
        first, request = self.gang[0].name, self._committing
        gone = {slot: self._outcomes[slot]["state"] for slot in self._gathering if slot in self._outcomes}
        if request and gone.keys() == self._gathering:
            self._committing, is_whole = None, set(gone.values()) <= {"complete"}
            self._out.add(
                ServeFile(first, self._orders[first], request)
                if is_whole
                else Send(first, {"op": "driver_gone"})
            )

    def _left(self, slot: str, request: protocol.FileRequest) -> None:
        host, names = next(each.host for each in self.gang if each.name == slot), request["names"]
        listed = ", ".join(names[:3])
        if len(names) > 3:
            listed += " and more"
        text = f"Trials wrote {listed} on {host}, outside their own folders. "
        if request["path"]:
            text += "Those files are under hosts/ in the sweep's folder."
        else:
            text += "`jupysweep hosts fetch NAME` downloads those files."
        if self._state.notices.get(key := f"left on {host}") != text:
            self._out.log({"op": "notice", "key": key, "text": text})
        self._out.add(Send(slot, {"op": "file"}))

    def _used(self, slot: str, message: protocol.Used) -> None:
        state, host = self._state, next(each.host for each in self.gang if each.name == slot)
        packages = message["packages"]
        if packages and packages != state.drivers[self._record.claim["driver"]].versions.get(host):
            self._out.log({"op": "versions", "host": host, "versions": packages})
        for module, error in message.get("unfit", {}).items():
            library = module.partition(".")[0]
            text = (
                f"jupysweep's hook for {module} does not fit the installed {library} ({error}). Trials run without it, "
                f"so it may miss their metrics, arguments or files. Upgrade jupysweep, or install another {library}."
            )
            if (key := f"hook for {module}") not in state.notices:
                self._out.log({"op": "notice", "key": key, "text": text})
        if self.is_ours:
            self.files.heard(message)

    def new_version(self) -> list[Entry]:
        """The entry that makes what the attempt has run the current code, if it has run an edit."""
        code, current, claimed = self.files.version(), self._state.definition.objective, self._objective
        if code == current.version or (current.version, current.snapshot) != (
            claimed.version,
            claimed.snapshot,
        ):
            return []
        objective = self._state.settings["objective"] | {"version": code, "sources": {}}
        changed = self.files.changed_inputs()[:MAX_NAMES]
        return [{"op": "update", "set": {"objective": objective}, "changed": changed, "is_met": True}]

    def obstacle(self, now: float) -> str | None:
        """Why no trial can run for now, if the attempt's end shows that."""
        outcome = self.outcome(now)
        if outcome["state"] == "full":
            return decisions.disk_full(outcome["error"])
        again = [each for each in self._state.run.edits_met if each in self.files.changed_inputs()]
        if again and self.new_version():
            return (
                f"{again[0]} keeps changing while trials run. If they write it, name it in outputs=. If it does not "
                f'affect results, give ignore=["{again[0]}"]. If each host has a copy, make those the same.'
            )
        if outcome["state"] == "limited" and self._began_alone:
            return f"Not even one trial can run. {outcome['error']}"
        is_news = outcome["state"] == "blocked" and self._objective == self._state.definition.objective
        return outcome["error"] if is_news else None

    # Suggestions

    def _suggest(self, slot: str, message: protocol.Suggest) -> None:
        name, distribution = message["name"], message["distribution"]
        askers = self._suggesting.setdefault(name, [])
        askers.append((slot, message["id"]))
        if len(askers) == 1:  # Else another rank has asked the same.
            self._out.consult(Suggest(self.trial.number, self.number, name, distribution))

    def suggested(self, event: Suggested) -> None:
        is_new = (
            event.name not in self._state.definition.full_space.params
            and event.name not in self.trial.notes("suggested")
        )
        if event.error is None and is_new:
            value = {"value": event.value, "distribution": event.distribution}
            self._log({"op": "note", **self._about, "kind": "suggested", "key": event.name, "value": value})
        for slot, id_ in self._suggesting.pop(event.name):
            self.reply(slot, id_, {"value": event.value} if event.error is None else {"error": event.error})

    # Ending

    def outcome(self, now: float) -> Outcome:
        outcome = decisions.combine(list(self._outcomes.values()))
        if outcome["state"] in ("terminated", "evicted") and self._slots.left_s(self.job, now) <= 1:
            return outcome | {"cause": "walltime", "words": f"job {self.job} reached its time limit"}
        return outcome

    def log_late_rows(self) -> None:
        """Record what a script printed after its verdict. Call it if the script ran to its end all the same."""
        self._out.log(*self._late_rows)
        self._late_rows = []

    def end(self, now: float, began_anew: bool, larger: Size | None) -> End:
        outcome = self.outcome(now)
        end = decisions.ending(
            self._state, self.trial, self.told, outcome, self._began_fresh, began_anew, larger
        )
        usages = [each["usage"] for each in self._outcomes.values() if "usage" in each]
        end["usage"] = of_nodes(usages or noted(self._record.notes.get("run", {}))) | {
            "seconds": round(now - self._began_at, 3)
        }
        self.files.add_to(end)
        if (code := self.files.version()) != self._objective.version:
            end["code"] = code
            if self._record.claim.get("checkpoint"):  # That is the other version's.
                end.update({"state": "waiting", "cause": "redone", "afresh": True})
        return end | {"halts": True} if self._halts else end

    def ended(self, now: float) -> None:
        """Tidy up, now that the attempt's end is in the ledger."""
        if self._checkpoint_gap_s or self.trial.state == "complete":
            self._slots.learn(self._checkpoint_gap_s or now - self._began_at)
        has_copies = any("checkpoint" in how for _, how in self._orders[self.gang[0].name]["call"]["objects"])
        if self.number or self._checkpoint_gap_s or has_copies or self.trial.state != "complete":
            self._out.add(DeleteCheckpoints(self.trial.number, self.number, [], ended=True))

    def _log(self, fact: facts.Fact) -> None:
        if self.is_ours:
            self._out.log(fact)
