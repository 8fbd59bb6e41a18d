"""Run one attempt on one node: start its ranks, carry its messages, and see that it ends."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import selectors
import signal
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from jupysweep.errors import is_full_disk, tail
from jupysweep.spec.values import Json, duration_text
from jupysweep.trial.node import deaths, environment, evidence
from jupysweep.trial.node.command import Command
from jupysweep.trial.node.files import Files, Interrupted
from jupysweep.trial.node.launcher import Launcher, Launchers
from jupysweep.trial.node.mailbox import Mailbox
from jupysweep.trial.node.printed.scraper import Ambiguous
from jupysweep.trial.node.steps import Steps
from jupysweep.trial.site.hooks import STACK_SIGNAL
from jupysweep.trial.site.wire import Wire

TERM_GRACE_S = 3.0  # From SIGTERM to SIGKILL.
UNWIND_GRACE_S = 5.0  # For a trial whose report raised to run its `finally` blocks.
EXIT_GRACE_S = 60.0  # For a trial that has returned to run its exit handlers.
FOLLOW_S = 10.0  # How long another rank waits for rank 0 to make the same report.
SETTLE_S = 0.5  # How long to listen for the real cause of a death: the job's end, or another rank.

Send = Callable[[list[Json]], None]


def run_attempt(
    order: Json, devices: list[str], launchers: Launchers, files: Files, mailbox: Mailbox, send: Send
) -> Json:
    """Carry out an order, and return how it ended. No process of the attempt outlives the call.

    The outcome's `state` is "complete", "pruned", "failed", "ended" (as the driver told it to), "terminated"
    (the node is going away) or "full" (the disk is).
    """
    supervisor = _Supervisor(order, devices, launchers, files, mailbox, send)
    try:
        with contextlib.closing(supervisor):
            return supervisor.run()
    except Interrupted:
        return {"state": "ended"}
    except Exception as error:
        if is_full_disk(error):
            return {"state": "full", "error": str(error)}
        return {"state": "failed", "error": f"The trial could not be run here:\n{traceback.format_exc()}"}


@dataclass(eq=False)
class _Rank:
    number: int
    output: str
    variables: dict[str, str]
    launcher: Launcher | None = None
    wires: list[Wire] = field(default_factory=list)
    outcome: Json | None = None
    exited: bool = False


class _Supervisor:
    def __init__(
        self,
        order: Json,
        devices: list[str],
        launchers: Launchers,
        files: Files,
        mailbox: Mailbox,
        send: Send,
    ) -> None:
        self._order, self._launchers, self._files = order, launchers, files
        self._mailbox, self._send = mailbox, send
        first = order["node"] * order["ranks"]
        self._ranks = [
            _Rank(first + n, files.path(output), environment.for_slot(order, devices, n))
            for n, output in enumerate(order["outputs"])
        ]
        self._selector = selectors.PollSelector()
        self._timers: dict[object, tuple[float, Callable[[], object]]] = {}
        self._outbox: list[Json] = []
        self._asking: dict[int, Wire] = {}
        self._ids = itertools.count()
        self._steps = Steps(order["step"], order["kept"], order["earlier"])
        self._checked = False
        self._failures: list[Json] = []
        self._summary: Json = {}
        self._ending = self._terminated = False
        self._command: Command | None = None
        self._oom_kills = deaths.oom_kills()
        self._touched = 0.0

    def run(self) -> Json:
        order, files = self._order, self._files
        files.prepare(order)
        self._context = {
            **{key: order[key] for key in ("trial", "attempt", "run_id", "params", "metrics", "signs")},
            **{key: order[key] for key in ("special", "pruning", "returns", "asks")},
            "objects": [
                (p, e | {"file": files.path(e["file"])} if "file" in e else e) for p, e in order["objects"]
            ],
            **{
                key: order[key] and files.path(order[key])
                for key in ("dir", "checkpoints", "restore", "file")
            },
        }
        self._setup = {
            key: order[key] for key in ("cwd", "import_path", "imports", "version")
        } | files.relocated(order)
        self._setup |= {"file": self._context["file"], "threads": environment.threads(order)}
        self._variables = environment.for_attempt(order, self._context["dir"], self._meet())
        if order["command"]:
            self._command = Command(order, self._context, self._setup["cwd"], [r.output for r in self._ranks])
            self._variables |= self._command.variables
            self._note("command", self._command.recorded)
        self._selector.register(self._mailbox, selectors.EVENT_READ, self._hear_driver)
        for rank in self._ranks:
            self._launch(rank)
        self._arm_timeout()
        self._tick()
        while not all(rank.exited for rank in self._ranks) or "settle" in self._timers:
            self._turn()
        if self._command:
            self._scrape(ended=True)
        self._flush()
        files.finish(order)
        return self._outcome()

    def close(self) -> None:
        for rank in self._ranks:
            for wire in rank.wires:
                wire.socket.close()
            if rank.launcher and rank.exited and rank.launcher.ready and not self._terminated:
                self._launchers.give_back(rank.launcher)
            elif rank.launcher:
                rank.launcher.close()
        self._files.close()

    def _meet(self) -> tuple[str, int]:
        """Where the ranks meet: the first node picks a port, and the driver tells the others."""
        if self._order["node"] > 0:
            message = self._mailbox.wait_for("meet", "end")
            if message["op"] == "end":
                raise Interrupted
            return message["address"], message["port"]
        address, port = self._order["address"], environment.free_port()
        if self._order["nodes"] > 1:
            self._send([{"op": "meet", "address": address, "port": port}])
        return address, port

    def _turn(self) -> None:
        self._flush()
        soonest = min((when for when, _ in self._timers.values()), default=math.inf)
        for key, _ in self._selector.select(min(max(soonest - time.monotonic(), 0), 60)):
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        for name in [name for name, (when, _) in self._timers.items() if when <= time.monotonic()]:
            if name in self._timers:
                self._timers.pop(name)[1]()

    def _flush(self) -> None:
        if self._outbox:
            outbox, self._outbox = self._outbox, []
            self._send(outbox)

    def _after(self, name: object, delay_s: float, action: Callable[[], object]) -> None:
        self._timers[name] = (time.monotonic() + delay_s, action)

    def _watch(self, source: object, action: Callable[..., object], *args: object) -> None:
        self._selector.register(source, selectors.EVENT_READ, functools.partial(action, *args))  # type: ignore[arg-type]

    def _tick(self) -> None:
        """Look at what the trial has printed, where that matters."""
        if self._command or not self._files.shared:
            behind = self._scrape(ended=False) if self._command else False
            self._files.send_outputs(self._order)
            self._after("tick", 0 if behind else 0.02 if self._command else 0.5, self._tick)

    # The templates

    def _launch(self, rank: _Rank) -> None:
        rank.launcher = launcher = self._launchers.take(self._setup, rank.variables, rank.output)
        self._watch(launcher.control, self._hear_template, rank)
        self._watch(launcher.listener, self._accept, rank)
        if launcher.ready:
            self._start(rank, launcher)

    def _start(self, rank: _Rank, launcher: Launcher) -> None:
        launcher.ready = True
        evidence.clear(launcher.address)
        argv = self._command and self._command.argv
        launcher.start(
            {"context": self._context, "environment": self._variables, "output": rank.output, "command": argv}
        )
        self._arm_timeout()  # Loading the objective once for many trials is not this trial's time.

    def _drop_launcher(self, rank: _Rank) -> int:
        launcher, rank.launcher = rank.launcher, None
        assert launcher is not None
        self._selector.unregister(launcher.control)
        self._selector.unregister(launcher.listener)
        return launcher.close()

    def _hear_template(self, rank: _Rank) -> None:
        launcher = rank.launcher
        assert launcher is not None
        messages = launcher.control.available()
        if messages is None:
            self._exited(rank, self._drop_launcher(rank) or -signal.SIGKILL)
        for message in messages or ():
            match message["op"]:
                case "ready":
                    self._start(rank, launcher)
                case "unsafe":
                    self._launchers.mark_unsafe(self._setup["file"])
                    self._drop_launcher(rank)
                    self._launch(rank)
                case "started":
                    launcher.trial_pid = message["pid"]
                case "terminated":
                    self._terminated = True
                    self._end(0)
                case "exited":
                    launcher.trial_pid = 0
                    self._exited(rank, message["code"])

    def _exited(self, rank: _Rank, code: int) -> None:
        if rank.exited:
            return
        while rank.launcher and self._accept(rank):
            pass
        for wire in list(rank.wires):
            wire.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while self._hear_trial(rank, wire):
                    pass
        rank.exited = True
        if self._command and code == 0:
            self._result(rank, {"state": "complete", "result": {}, "catches_term": True})
        elif rank.outcome is None and not self._ending:
            if abs(code) % 128 in (signal.SIGTERM, signal.SIGKILL):
                self._after("settle", SETTLE_S, lambda: None)
            self._result(rank, deaths.describe(code, rank.output, self._oom_kills))

    # The trial

    def _accept(self, rank: _Rank) -> bool:
        assert rank.launcher is not None
        try:
            sock, _ = rank.launcher.listener.accept()
        except BlockingIOError:
            return False
        sock.setblocking(True)
        rank.wires.append(wire := Wire(sock))
        self._watch(wire, self._hear_trial, rank, wire)
        return True

    def _hear_trial(self, rank: _Rank, wire: Wire) -> bool:
        messages = wire.available()
        if messages is None:
            self._selector.unregister(wire)
            rank.wires.remove(wire)
            wire.socket.close()
            return False
        for message in messages:
            op = message["op"]
            if op == "hello":
                if self._command:
                    self._command.expect_reports()
                self._answer(wire, self._context)
            elif op == "result":
                self._result(rank, message)
            elif op == "summary":
                self._summary |= message["row"]
            else:
                if message.pop("wait", False):
                    message["id"] = number = next(self._ids)
                    self._asking[number] = wire
                    if op == "follow":
                        self._after(number, FOLLOW_S, functools.partial(self._reply, {"id": number}))
                if op == "report":
                    self._report(message)
                else:
                    self._outbox.append(message)
        return True

    def _report(self, message: Json) -> None:
        row = message["row"]
        judged = self._order["metrics"][0] in row
        # What a script logs counts as a step only when it has the objective, as in W&B.
        counts = not message.pop("counted", False) or judged
        if judged and not self._got_its_params():
            return
        message |= self._steps.reported(row, message.pop("step"), message.pop("at", {}), counts)
        if "draft" in message:
            message["checkpoint"] = self._files.commit(
                message.pop("draft"), self._order, message["row"]["step"]
            )
        if self._command and judged:
            self._command.heard_report()
        if self._summary:
            self._summary = {name: value for name, value in self._summary.items() if name not in row}
        self._outbox.append(message)
        if self._files.shared and time.monotonic() > self._touched + 1:
            self._touched = time.monotonic()
            with contextlib.suppress(OSError):  # The log's age says how long the trial has been silent.
                os.utime(self._ranks[0].output)

    def _scrape(self, ended: bool) -> bool:
        assert self._command is not None
        if self._order["node"] > 0 or self._failures:
            return False
        well = ended and all(rank.outcome and rank.outcome["state"] == "complete" for rank in self._ranks)
        try:
            rows, behind = self._command.read_output(ended, well)
        except Ambiguous as error:
            self._fail({"error": str(error), "cause": "no metric", "mistake": True})
            return False
        if (rows or well) and self._got_its_params(again=well):
            for row in rows:
                fields = self._steps.printed(row.values, row.count, row.position)
                self._outbox.append({"op": "report", "printed": True, **fields})
        return behind

    def _got_its_params(self, again: bool = False) -> bool:
        """A script has read its arguments by the time that it has a metric."""
        if self._command and (again or not self._checked) and (launcher := self._ranks[0].launcher):
            self._checked = True
            if error := self._command.misread(launcher.address):
                self._fail({"error": error, "mistake": True})
        return not any(each.get("mistake") for each in self._failures)

    def _fail(self, failure: Json) -> None:
        self._failures.append({"state": "failed", **failure})
        self._end(0)

    def _result(self, rank: _Rank, outcome: Json) -> None:
        if rank.outcome is not None or self._ending:
            return
        if outcome["state"] == "complete" and rank.launcher:
            address = rank.launcher.address
            error = evidence.cut_short(address, outcome.get("returned", False))
            if not error and self._command and (error := self._command.hidden_death(address)):
                error += f" Its output ends:\n{tail(rank.output)}"
            if error:
                outcome = {"state": "failed", "error": error}
                self._after("settle", SETTLE_S, lambda: None)
        rank.outcome = outcome
        alone = self._order["ranks"] * self._order["nodes"] == 1
        if outcome["state"] in ("failed", "full"):
            prefix = "" if alone else f"Rank {rank.number} failed first.\n"
            self._failures.append(outcome | {"error": prefix + outcome["error"]})
        if outcome["state"] == "complete" or alone:
            if outcome.get("catches_term") and "settle" not in self._timers:
                self._after("settle", 0.05, lambda: None)
            if all(each.outcome for each in self._ranks):
                self._timers.pop("timeout", None)
                grace_s = EXIT_GRACE_S if outcome["state"] == "complete" else UNWIND_GRACE_S
                self._after("term", grace_s, lambda: self._end(0))
        elif "gang" not in self._timers:
            self._after("gang", SETTLE_S, lambda: self._end(0))

    # The driver

    def _hear_driver(self) -> None:
        for message in self._mailbox.take_all():
            match message["op"]:
                case "reply":
                    self._reply(message)
                case "end":
                    # A report has raised in the trial, or is about to. One that only prints is never told.
                    warned = message.get("gently") and not (self._command and self._command.is_scraped)
                    self._end(UNWIND_GRACE_S if warned else 0)
                case "stack":
                    self._signal(STACK_SIGNAL)
                    self._after("stack", 0.3, self._send_stacks)

    def _reply(self, message: Json) -> None:
        self._timers.pop(message["id"], None)
        if message.get("checkpoint"):
            self._files.committed(message["checkpoint"], self._order)
            message["checkpoint"] = self._files.path(message["checkpoint"])
        if wire := self._asking.pop(message["id"], None):
            self._answer(wire, message)

    def _answer(self, wire: Wire, message: Json) -> None:
        with contextlib.suppress(OSError):  # The trial died while it waited.
            wire.send(message)

    def _note(self, key: str, value: object) -> None:
        self._outbox.append({"op": "note", "kind": "run", "key": key, "value": value})

    def _send_stacks(self) -> None:
        parts = []
        for rank in self._ranks:
            text = ""
            if rank.launcher and (file := Path(rank.launcher.address + ".stack")).exists():
                text = file.read_text(errors="replace")
                file.write_bytes(b"")
            parts.append(
                f"Rank {rank.number}:\n{text or 'No Python stack: it is starting, or is not Python.'}"
            )
        self._outbox.append({"op": "stack", "text": "\n".join(parts)})

    # Ending

    def _arm_timeout(self) -> None:
        def expire() -> None:
            error = f"The trial timed out after {duration_text(limit_s)}. If it needs longer, raise trial_timeout."
            self._fail({"error": error})

        if (limit_s := self._order["timeout_s"]) and not self._ending:
            self._after("timeout", limit_s, expire)

    def _end(self, grace_s: float) -> None:
        """End every rank: after the grace with SIGTERM, and soon after that with SIGKILL."""
        self._ending = True
        self._timers.pop("timeout", None)
        for rank in self._ranks:
            if rank.launcher and not rank.launcher.ready:
                self._exited(rank, self._drop_launcher(rank))
        if grace_s:
            self._after("term", grace_s, lambda: self._end(0))
        elif "kill" not in self._timers:
            self._signal(signal.SIGTERM)
            self._after("kill", TERM_GRACE_S, lambda: self._signal(signal.SIGKILL))

    def _signal(self, number: int) -> None:
        for rank in self._ranks:
            if rank.launcher and rank.launcher.ready and not rank.exited:
                rank.launcher.signal(number)

    def _outcome(self) -> Json:
        outcomes = [rank.outcome or {"state": "ended"} for rank in self._ranks]
        states = {outcome["state"] for outcome in outcomes}
        if self._terminated and (states != {"complete"} or any(each["catches_term"] for each in outcomes)):
            return {"state": "terminated"}
        if self._failures:
            first = deaths.first_cause(self._failures)
            error = self._command.redacted(first["error"]) if self._command else first["error"]
            return {key: first[key] for key in ("state", "cause", "mistake") if key in first} | {
                "error": error
            }
        if states != {"complete"}:
            return {"state": "pruned" if "pruned" in states else "ended"}
        result = (self._command.rest if self._command else {}) | self._summary | outcomes[0]["result"]
        printed = (
            {"printed": self._command.printed_names} if self._command and self._command.is_scraped else {}
        )
        return {"state": "complete", "result": result, **printed}
