"""Run one attempt on one node: start its ranks, carry its messages, and see that it ends."""

from __future__ import annotations

import contextlib
import functools
import itertools
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from jupysweep.spec.values import duration_text
from jupysweep.trial.node import deaths, environment, limits, memory, process_events, usage
from jupysweep.trial.node.command import Command
from jupysweep.trial.node.events import EventLoop
from jupysweep.trial.node.files import Files, Interrupted, code_files, damaged_code
from jupysweep.trial.node.launcher import Launcher, Launchers
from jupysweep.trial.node.log import Log
from jupysweep.trial.node.mailbox import Mailbox
from jupysweep.trial.node.own_folder import OwnFolder
from jupysweep.trial.node.project import AttemptProject
from jupysweep.trial.node.reports import Mistake, Reports
from jupysweep.trial.process import checkpoints
from jupysweep.trial.protocol import (
    Answer,
    Context,
    Fork,
    FromTrial,
    Gather,
    Order,
    Outcome,
    Reply,
    Result,
    ToDriver,
)
from jupysweep.trial.startup.hooks import STACK_SIGNAL
from jupysweep.trial.startup.seeds import SEED_VARIABLE
from jupysweep.trial.startup.wire import Wire
from jupysweep.trial.startup.workplace import OWN_VARIABLE

TERM_GRACE_S = 3.0  # From SIGTERM to SIGKILL.
UNWIND_GRACE_S = 5.0  # For a trial whose report raised to run its `finally` blocks.
EXIT_GRACE_S = 60.0  # For a trial that has returned to run its exit handlers.
FOLLOW_S = 10.0  # How long another rank waits for rank 0 to make the same report.
SETTLE_S = 0.5  # How long to listen for the real cause of a death: the job's end, or another rank.

Send = Callable[[list[ToDriver]], None]
TrialWire = Wire[Answer, FromTrial]


def run_attempt(
    order: Order, devices: list[str], launchers: Launchers, files: Files, mailbox: Mailbox, send: Send
) -> Outcome:
    """Carry out an order, and return how it ended. No process of the attempt outlives the call."""
    runner = _Runner(order, devices, launchers, files, mailbox, send)
    try:
        with contextlib.closing(runner):
            return runner.run() | {"usage": runner.meter.read()}
    except Interrupted:
        return {"state": "terminated"}
    except Exception:
        error = f"The trial could not be run here:\n{traceback.format_exc()}"
        return runner.explained({"state": "failed", "error": error}, is_runners=True)


@dataclass(eq=False)
class _Rank:
    number: int
    log: Log
    variables: dict[str, str]
    launcher: Launcher | None = None
    address: str = ""  # Its launcher's.
    wires: list[TrialWire] = field(default_factory=list)
    outcome: Outcome | None = None
    catches_term: bool = False
    exited: bool = False


class _Runner:
    def __init__(
        self,
        order: Order,
        devices: list[str],
        launchers: Launchers,
        files: Files,
        mailbox: Mailbox,
        send: Send,
    ) -> None:
        self._order, self._gang, self._launchers, self._files = order, order["gang"], launchers, files
        self._mailbox, self._send = mailbox, send
        first = self._gang["node"] * self._gang["ranks"]
        self._ranks = [
            _Rank(
                first + n,
                Log(functools.partial(files.write_log, output)),
                environment.for_slot(self._gang, devices, n),
            )
            for n, output in enumerate(order["paths"]["outputs"])
        ]
        self._loop = EventLoop()
        self._outbox: list[ToDriver] = []
        self._asking: dict[int, TrialWire] = {}
        self._ids = itertools.count()
        self._failures: list[Outcome] = []
        self._ending = self._evicted = self._is_dismissed = False
        self._is_heard = order["attempt"] > 0
        self._command: Command | None = None
        self._code = files.code()
        self._has_gpu = bool(devices)
        self._began_at = time.monotonic()
        self._oom_kills = deaths.oom_kills()
        self._crowded_out: Outcome | None = None
        self.meter = usage.Meter(devices, self._gang["shares_gpu"])

    def run(self) -> Outcome:
        order, files = self._order, self._files
        if self._has_gpu and (error := self._code["why_no_gpu"]):
            return {"state": "blocked", "error": error}
        own = files.own_folder(self._code)
        files.prepare()
        if (restore := order["paths"]["restore"]) and (
            words := checkpoints.damage(Path(files.path(restore)))
        ):
            return {"state": "damaged", "words": words.replace(f"{files.root}/", "")}
        self._project = AttemptProject(order, self._code, files)
        try:
            outcome = self._run_in_project(own)
        finally:
            self._project.close()
        self._outbox += files.new_names()
        self._flush()
        files.finish()
        return self.explained(self._project.reviewed(outcome))

    def _run_in_project(self, own: OwnFolder) -> Outcome:
        order, files = self._order, self._files
        if self._gang["node"]:  # The first node has built the folder by the time that it says where to meet.
            master = self._meet()
            self._project.enter(own)
        else:
            self._project.enter(own)
            master = self._meet()
        files.own = self._project.own
        self._code["is_for_own"] = files.own is not None
        self._context = self._make_context()
        self._variables = environment.for_attempt(order, self._context["dir"], master)
        self._variables[OWN_VARIABLE] = files.own.root if files.own else ""
        if script := order["script"]:
            outputs = [files.path(each) for each in order["paths"]["outputs"]]
            self._command = Command(
                order, script, Path(self._context["dir"]), self._code["cwd"], outputs, self._project.frozen
            )
            self._variables |= self._command.variables
            self._outbox.append(
                {"op": "note", "kind": "run", "key": "command", "value": self._command.recorded}
            )
        self._reports = Reports(order, files, self._command)
        self._loop.watch(self._mailbox, self._hear_driver)
        for rank in self._ranks:
            self._launch(rank)
        self._arm_timeout()
        self._tick()
        self._watch_memory()
        self._loop.after("uses", 0.1, self._send_uses)
        self._loop.after("keep up", 0.2, self._keep_up)
        self._loop.after("measure", 0.3, self._measure)
        while not all(rank.exited for rank in self._ranks) or self._loop.is_set("settle"):
            self._flush()
            self._loop.turn()
        self._read_output(ended=True)
        self._outbox += self._project.news(self._addresses(), self._outcome())
        self._flush()
        for rank in self._ranks:
            rank.log.flush()
        # The first node's last checkpoint may yet need what this one has.
        while (
            not files.shared
            and self._gang["node"]
            and not (self._ending or self._is_dismissed)
            and self._outcome()["state"] == "complete"
        ):
            if (message := self._mailbox.wait_for("gather", "dismiss", "terminate"))["op"] != "gather":
                break
            self._gather(message)
        return self._outcome()

    def explained(self, outcome: Outcome, is_runners: bool = False) -> Outcome:
        if outcome["state"] == "failed" and (
            error := damaged_code(map(self._files.path, code_files(self._order)))
        ):
            return {"state": "blocked", "error": error}
        return limits.explained(outcome, self._files.root, self._order["has_worked"], is_runners)

    def close(self) -> None:
        for rank in self._ranks:
            for wire in rank.wires:
                wire.socket.close()
            if rank.launcher and rank.exited and rank.launcher.ready and not self._evicted:
                self._launchers.give_back(rank.launcher)
            elif rank.launcher:
                rank.launcher.close()
        self._files.close()

    def _make_context(self) -> Context:
        order, paths, path = self._order, self._order["paths"], self._files.path
        objects = [
            (at, how | {"file": path(how["file"])} if "file" in how else how)
            for at, how in order["call"]["objects"]
        ]
        return {
            **order["call"],
            "objects": objects,
            "trial": order["trial"],
            "attempt": order["attempt"],
            "run_id": order["run_id"],
            "dir": self._files.dir,
            "checkpoints": path(paths["checkpoints"]),
            "restore": paths["restore"] and path(paths["restore"]),
            "params_read": False,
            "reported": {},
        }

    def _meet(self) -> tuple[str, int]:
        if self._gang["node"] > 0:
            message = self._mailbox.wait_for("meet", "terminate")
            if message["op"] != "meet":
                raise Interrupted
            return message["address"], message["port"]
        address, port = self._gang["address"], environment.free_port()
        if self._gang["nodes"] > 1:
            self._send([{"op": "meet", "address": address, "port": port}])
        return address, port

    def _flush(self) -> None:
        if self._outbox:
            outbox, self._outbox = self._outbox, []
            self._send(outbox)

    def _tick(self) -> None:
        """Look at what a command has printed."""
        if self._command:
            self._read_output(ended=False)
            self._loop.after("tick", 0.02, self._tick)

    def _pids(self) -> list[int]:
        return [rank.launcher.trial_pid for rank in self._ranks if rank.launcher and rank.launcher.trial_pid]

    def _measure(self) -> None:
        self.meter.sample(self._pids())
        if self.meter.is_note_due():
            key = f"{usage.NOTE}{self._gang['node']}"
            self._outbox.append({"op": "note", "kind": "run", "key": key, "value": self.meter.read()})
        self._loop.after("measure", 1, self._measure)

    def _watch_memory(self) -> None:
        if (limit := self._gang["memory"]) and not self._ending:
            if failure := memory.excess(self._pids(), limit):
                self._fail(failure)
                self._signal(signal.SIGKILL)
            self._loop.after("memory", memory.CHECK_S, self._watch_memory)

    def _hear_output(self, rank: _Rank, launcher: Launcher) -> bool:
        # Until its first metric, what a script writes is put in order with what it prints.
        awaits_metric = self._command is not None and not self._project.has_reported
        if awaits_metric:
            self._project.take_notes(self._addresses())
        data = launcher.output.read(1 << 16)
        if data:
            rank.log.add(data, is_urgent=self._files.shared)
            if self._command and not rank.number and (self._command.printed(data) or awaits_metric):
                self._read_output(ended=False)
        return bool(data)

    def _addresses(self) -> list[str]:
        return [rank.address for rank in self._ranks]

    def _send_uses(self) -> None:
        """Often at first, when a clash between trials is most likely to show."""
        self._outbox += self._project.news(self._addresses())
        if self._project.must_start_again():
            self._terminate(0)
        self._loop.after("uses", min(max(0.1, (time.monotonic() - self._began_at) / 10), 5), self._send_uses)

    def _keep_up(self) -> None:
        for rank in self._ranks:  # A log's age says how long its trial has been silent.
            rank.log.flush(touch=self._is_heard and rank is self._ranks[0])
        self._files.keep_up()
        self._outbox += self._files.new_names()
        self._is_heard = False
        self._loop.after("keep up", 1, self._keep_up)

    def _read_output(self, ended: bool) -> None:
        if not self._command or self._gang["node"] > 0 or any("mistake" in each for each in self._failures):
            return
        well = ended and all(rank.outcome and rank.outcome["state"] == "complete" for rank in self._ranks)
        count = self._command.printed_rows
        try:
            self._outbox += self._reports.printed(self._ranks[0].address, ended, well)
        except Mistake as mistake:
            self._fail(mistake.outcome)
        if self._command.printed_rows > count:
            self._project.reported()

    # The templates

    def _launch(self, rank: _Rank) -> None:
        launcher = self._launchers.take(
            self._code, environment.threads(self._gang), rank.variables, self._files.root
        )
        rank.launcher, rank.address = launcher, launcher.address
        if self._command and rank is self._ranks[0]:
            self._command.address = rank.address
        self._loop.watch(launcher.control, self._hear_template, rank, launcher)
        self._loop.watch(launcher.output, self._hear_output, rank, launcher)
        self._loop.watch(launcher.listener, self._accept, rank, launcher)
        if launcher.ready:
            self._start(rank, launcher)

    def _start(self, rank: _Rank, launcher: Launcher) -> None:
        launcher.ready = True
        process_events.clear(launcher.address)
        argv = list(map(self._project.in_own, self._command.argv)) if self._command else None
        seed = (self._order["seed"] + (0 if self._code["is_seeded"] else rank.number)) % 2**32
        launcher.start(
            Fork(
                op="fork",
                context=self._context,
                environment=self._variables | {SEED_VARIABLE: str(seed)},
                command=argv,
                cwd=self._files.own.cwd if self._files.own else None,
            )
        )
        self._arm_timeout()  # Loading the objective once for many trials is not this trial's time.

    def _drop_launcher(self, rank: _Rank, launcher: Launcher) -> int:
        while self._hear_output(rank, launcher):
            pass
        rank.launcher = None
        self._loop.unwatch(launcher.output)
        self._loop.unwatch(launcher.control)
        self._loop.unwatch(launcher.listener)
        return launcher.close()

    def _hear_template(self, rank: _Rank, launcher: Launcher) -> None:
        messages = launcher.control.available()
        if messages is None:
            self._exited(rank, self._drop_launcher(rank, launcher) or -signal.SIGKILL)
        for message in messages or ():
            match message["op"]:
                case "loaded":
                    self._start(rank, launcher)
                case "unsafe":
                    self._launchers.mark_unsafe(self._code["file"])
                    self._drop_launcher(rank, launcher)
                    self._launch(rank)
                case "forked":
                    launcher.trial_pid = message["number"]
                case "evicted":
                    self._evicted = True
                    self._terminate(0)
                case "reaped":
                    launcher.trial_pid = 0
                    self.meter.reaped(message["cpu_s"], message["peak"])
                    limit, peak = self._gang["memory"], message["peak"]
                    if limit and peak <= limit and deaths.is_oom_kill(message["number"], self._oom_kills):
                        self._crowded_out = None if self._ending else memory.crowded_out(peak, limit)
                    self._exited(rank, message["number"])

    def _exited(self, rank: _Rank, code: int) -> None:
        if rank.exited:
            return
        while rank.launcher and (self._accept(rank, rank.launcher) or self._hear_output(rank, rank.launcher)):
            pass
        for wire in list(rank.wires):
            wire.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while self._hear_trial(rank, wire):
                    pass
        rank.exited = True
        if self._command and (error := process_events.mistake(rank.address)):
            self._result(rank, {"op": "result", "outcome": Mistake(error).outcome})
        elif self._command and code == 0:
            self._result(
                rank, {"op": "result", "outcome": {"state": "complete", "result": {}}, "catches_term": True}
            )
        elif rank.outcome is None and not self._ending:
            if abs(code) % 128 in (signal.SIGTERM, signal.SIGKILL):
                self._loop.after("settle", SETTLE_S)
            self._result(
                rank, {"op": "result", "outcome": deaths.describe(code, rank.log.tail(), self._oom_kills)}
            )

    # The trial

    def _accept(self, rank: _Rank, launcher: Launcher) -> bool:
        try:
            sock, _ = launcher.listener.accept()
        except BlockingIOError:
            return False
        sock.setblocking(True)
        rank.wires.append(wire := TrialWire(sock))
        self._loop.watch(wire, self._hear_trial, rank, wire)
        return True

    def _hear_trial(self, rank: _Rank, wire: TrialWire) -> bool:
        messages = wire.available()
        if messages is None:
            self._loop.unwatch(wire)
            rank.wires.remove(wire)
            wire.socket.close()
            return False
        for message in messages:
            if "id" in message:
                message["id"] = next(self._ids)
                self._asking[message["id"]] = wire
            match message["op"]:
                case "hello":
                    if self._command:
                        self._command.expect_reports("promises" in message)
                    self._reply({"op": "reply", "id": message["id"], "value": self._context})
                case "result":
                    self._result(rank, message)
                case "summary":
                    self._reports.summarized(message["row"])
                case "metrics":
                    self._is_heard = True
                    message["row"] = self._files.with_lasting_paths(message["row"])
                    if "logged" not in message or self._context["metrics"][0] in message["row"]:
                        if not self._project.has_reported:
                            self._project.take_notes(self._addresses())
                        self._project.reported()
                    try:
                        if report := self._reports.reported(message, self._ranks[0].address):
                            self._outbox += self._files.new_names()
                            self._outbox.append(report)
                        elif "id" in message:
                            self._reply({"op": "reply", "id": message["id"]})
                    except Mistake as mistake:
                        self._fail(mistake.outcome)
                case "follow":
                    go_on = functools.partial(self._reply, Reply(op="reply", id=message["id"]))
                    self._loop.after(message["id"], FOLLOW_S, go_on)
                    self._outbox.append(message)
                case _:
                    self._outbox.append(message)
        return True

    def _result(self, rank: _Rank, result: Result) -> None:
        if rank.outcome is not None or self._ending:
            return
        outcome, rank.catches_term = result["outcome"], result.get("catches_term", False)
        if outcome["state"] == "complete" and (error := self._cut_short(rank, "returned" in result)):
            outcome = {"state": "failed", "error": error}
            self._loop.after("settle", SETTLE_S)
        rank.outcome = outcome
        alone = self._gang["ranks"] * self._gang["nodes"] == 1
        if outcome["state"] == "failed":
            prefix = "" if alone else f"Rank {rank.number} failed first.\n"
            self._failures.append(outcome | {"error": prefix + outcome["error"]})
        if outcome["state"] == "complete" or alone:
            if outcome["state"] == "complete" and rank.catches_term and not self._loop.is_set("settle"):
                self._loop.after("settle", 0.05)
            if all(each.outcome for each in self._ranks):
                self._loop.cancel("timeout")
                grace_s = EXIT_GRACE_S if outcome["state"] == "complete" else UNWIND_GRACE_S
                self._loop.after("term", grace_s, lambda: self._terminate(0))
        elif not self._loop.is_set("gang"):
            self._loop.after("gang", SETTLE_S, lambda: self._terminate(0))

    def _cut_short(self, rank: _Rank, returned: bool) -> str | None:
        hidden = self._command and self._command.hidden_death(rank.address)
        return process_events.cut_short(rank.address, returned) or (
            f"{hidden} Its output ends:\n{rank.log.tail()}" if hidden else None
        )

    # The driver

    def _hear_driver(self) -> None:
        for message in self._mailbox.take_all():
            match message["op"]:
                case "reply":
                    self._reply(message)
                case "terminate":
                    # A report has raised in the trial, or is about to. One that only prints is never told.
                    warned = message["gently"] and not (self._command and self._command.is_scraped)
                    self._terminate(UNWIND_GRACE_S if warned else 0)
                case "gather":
                    self._gather(message)
                case "dismiss":  # The first node has ended before this one.
                    self._is_dismissed = True
                case "ask_stack":
                    self._signal(STACK_SIGNAL)
                    self._loop.after("stack", 0.3, self._send_stacks)

    def _gather(self, message: Gather) -> None:
        self._files.gather(message["source"], message["into"])
        self._send([{"op": "gathered"}])

    def _reply(self, message: Reply) -> None:
        self._loop.cancel(message["id"])
        if "checkpoint" in message:
            self._files.committed(message["checkpoint"])
            message["checkpoint"] = self._files.path(message["checkpoint"])
        if wire := self._asking.pop(message["id"], None):
            with contextlib.suppress(OSError):  # The trial died while it waited.
                wire.send(message)

    def _send_stacks(self) -> None:
        parts = (f"Rank {rank.number}:\n{process_events.take_stack(rank.address)}" for rank in self._ranks)
        self._outbox.append({"op": "stack", "text": "\n".join(parts)})

    # Ending

    def _arm_timeout(self) -> None:
        if (limit_s := self._order["timeout_s"]) and not self._ending:
            error = f"The trial timed out after {duration_text(limit_s)}. If it needs longer, raise trial_timeout."
            self._loop.after("timeout", limit_s, lambda: self._fail({"state": "failed", "error": error}))

    def _fail(self, failure: Outcome) -> None:
        self._failures.append(failure)
        self._terminate(0)

    def _terminate(self, grace_s: float) -> None:
        """End every rank: after the grace with SIGTERM, and soon after that with SIGKILL."""
        self._ending = True
        self._loop.cancel("timeout")
        for rank in self._ranks:
            if rank.launcher and not rank.launcher.ready:
                self._exited(rank, self._drop_launcher(rank, rank.launcher))
        if grace_s:
            self._loop.after("term", grace_s, lambda: self._terminate(0))
        elif not self._loop.is_set("kill"):
            self._signal(signal.SIGTERM)
            self._loop.after("kill", TERM_GRACE_S, lambda: self._signal(signal.SIGKILL))

    def _signal(self, number: int) -> None:
        for rank in self._ranks:
            if rank.launcher and rank.launcher.ready and not rank.exited:
                rank.launcher.signal(number)

    def _outcome(self) -> Outcome:
        states = {rank.outcome["state"] if rank.outcome else "terminated" for rank in self._ranks}
        if self._evicted and (states != {"complete"} or any(rank.catches_term for rank in self._ranks)):
            return {"state": "evicted"}
        if self._crowded_out:
            return self._crowded_out
        if self._failures:
            first = deaths.first_cause(self._failures)
            return first | {"error": self._command.redacted(first["error"])} if self._command else first
        if states != {"complete"} or not self._ranks[0].outcome:
            return {"state": "pruned" if "pruned" in states else "terminated"}
        return self._reports.completed(self._files.with_lasting_paths(self._ranks[0].outcome["result"]))
