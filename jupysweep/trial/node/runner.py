"""Run one attempt on one node: prepare its files, start its ranks, and turn the loop until they have ended.

`relay` carries the trial's messages, and `ending` decides when and how it ends.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import time
import traceback
from pathlib import Path

from jupysweep.trial.node import deaths, environment, limits, process_events, usage
from jupysweep.trial.node.command import Command
from jupysweep.trial.node.ending import UNWIND_GRACE_S, Ending
from jupysweep.trial.node.events import EventLoop
from jupysweep.trial.node.files import Files, Interrupted, code_files, damaged_code
from jupysweep.trial.node.launcher import Launcher, Launchers
from jupysweep.trial.node.listener import Listener
from jupysweep.trial.node.log import Log
from jupysweep.trial.node.mailbox import Mailbox
from jupysweep.trial.node.message_queue import MessageQueue, Send
from jupysweep.trial.node.project.attempt_project import AttemptProject
from jupysweep.trial.node.project.own_folder import OwnFolder
from jupysweep.trial.node.rank import Rank, addresses_of, pids_of, send_signal
from jupysweep.trial.process import checkpoints
from jupysweep.trial.protocol import Context, Fork, Gather, Order, Outcome
from jupysweep.trial.startup.hooks import STACK_SIGNAL
from jupysweep.trial.startup.seeds import SEED_VARIABLE
from jupysweep.trial.startup.workplace import OWN_VARIABLE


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
        self._order, self._gang = order, order["gang"]
        self._launchers = launchers
        self._files = files
        self._mailbox = mailbox
        self._send = send
        first = self._gang["node"] * self._gang["ranks"]
        self._ranks = [
            Rank(
                first + n,
                Log(functools.partial(files.write_log, output)),
                environment.for_slot(self._gang, devices, n),
            )
            for n, output in enumerate(order["paths"]["outputs"])
        ]
        self._loop = EventLoop()
        self._outbox = MessageQueue(send)
        self._keeps_templates = True
        self._is_dismissed = False
        self._command: Command | None = None
        self._code = files.code()
        self._has_gpu = bool(devices)
        self._began_at = time.monotonic()
        self._oom_kills = deaths.oom_kills()
        self.meter = usage.Meter(devices, self._gang["shares_gpu"])

    def run(self) -> Outcome:
        order, files = self._order, self._files
        if self._has_gpu and (error := self._code["why_no_gpu"]):
            return {"state": "blocked", "error": error}
        if files.is_replaced:
            raise Interrupted
        own = files.own_folder(self._code)
        files.prepare()
        restore = order["paths"]["restore"]
        if restore and (words := checkpoints.damage(Path(files.path(restore)))):
            return {"state": "damaged", "words": words.replace(f"{files.root}/", "")}
        self._project = AttemptProject(order, self._code, files)
        try:
            master = self._enter_project(own)
            self._set_up(master)
            self._run_ranks()
            self._serve_last_checkpoint()
            outcome = self._outcome()
        finally:
            self._project.close()
        self._outbox.add_all(files.new_names())
        self._outbox.flush()
        files.finish()
        return self.explained(self._project.reviewed(outcome))

    def explained(self, outcome: Outcome, is_runners: bool = False) -> Outcome:
        """An outcome, with a failure put down to damaged code, a full disk or a host's limit if one of those fits."""
        if outcome["state"] == "failed":
            paths = map(self._files.path, code_files(self._order))
            if error := damaged_code(paths):
                return {"state": "blocked", "error": error}
        return limits.explained(outcome, self._files.root, self._order["has_worked"], is_runners)

    def close(self) -> None:
        for rank in self._ranks:
            for wire in rank.wires:
                wire.socket.close()
            if rank.launcher and rank.exited and rank.launcher.ready and self._keeps_templates:
                self._launchers.give_back(rank.launcher)
            elif rank.launcher:
                rank.launcher.close()
        self._files.close()

    # The stages of an attempt

    def _enter_project(self, own: OwnFolder) -> tuple[str, int]:
        """Enter the folder that the trial runs in. Returns the address and the port at which its ranks meet."""
        if self._gang["node"]:  # The first node has built the folder by the time that it says where to meet.
            master = self._meet()
            self._project.enter(own)
        else:
            self._project.enter(own)
            master = self._meet()
        self._files.own = self._project.own
        self._code["is_for_own"] = self._files.own is not None
        return master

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

    def _set_up(self, master: tuple[str, int]) -> None:
        order, files = self._order, self._files
        self._context = self._make_context()
        self._variables = environment.for_attempt(order, self._context["dir"], master)
        self._variables[OWN_VARIABLE] = files.own.root if files.own else ""
        if script := order["script"]:
            outputs = [files.path(each) for each in order["paths"]["outputs"]]
            self._command = Command(
                order,
                script,
                self._context["objects"],
                Path(self._context["dir"]),
                self._code["cwd"],
                outputs,
                self._project.frozen,
            )
            self._variables |= self._command.variables
            self._outbox.note("command", self._command.recorded)
        self._ending = Ending(
            order, self._ranks, self._loop, self._command, self._oom_kills, self._drop_loading
        )
        self._listener = Listener(
            order,
            self._context,
            self._command,
            ranks=self._ranks,
            loop=self._loop,
            outbox=self._outbox,
            files=files,
            project=self._project,
            ending=self._ending,
        )

    def _make_context(self) -> Context:
        order, paths, path = self._order, self._order["paths"], self._files.path
        objects = checkpoints.for_attempt(
            order["call"]["objects"], path, path(paths["checkpoints"]), order["attempt"]
        )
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

    def _run_ranks(self) -> None:
        self._loop.watch(self._mailbox, self._hear_driver)
        for rank in self._ranks:
            self._launch(rank)
        self._ending.arm_timeout()
        self._tick()
        self._ending.watch_memory()
        self._loop.after("uses", 0.1, self._send_uses)
        self._loop.after("keep up", 0.2, self._keep_up)
        self._loop.after("measure", 0.3, self._measure)
        while not self._ending.is_over:
            self._outbox.flush()
            self._loop.turn()
        self._listener.report_printed(ended=True)
        self._outbox.add_all(self._project.news(addresses_of(self._ranks), self._outcome()))
        self._outbox.flush()
        for rank in self._ranks:
            rank.log.flush()

    def _serve_last_checkpoint(self) -> None:
        """Keep a later node with a disk of its own waiting: the first node's checkpoint may need its files."""
        if self._files.shared or not self._gang["node"] or self._ending.has_begun or self._is_dismissed:
            return
        while self._outcome()["state"] == "complete":
            message = self._mailbox.wait_for("gather", "dismiss", "terminate")
            if message["op"] != "gather":
                break
            self._gather(message)

    def _outcome(self) -> Outcome:
        return self._ending.outcome(self._listener.completed)

    # Timers

    def _tick(self) -> None:
        """Look at what a command has printed."""
        if self._command:
            self._listener.report_printed(ended=False)
            self._loop.after("tick", 0.02, self._tick)

    def _measure(self) -> None:
        self.meter.sample(pids_of(self._ranks))
        if self.meter.is_note_due():
            self._outbox.note(f"{usage.NOTE}{self._gang['node']}", self.meter.read())
        self._loop.after("measure", 1, self._measure)

    def _send_uses(self) -> None:
        """Send the new uses of files. That is done often at first, when a clash between trials is most likely."""
        self._outbox.add_all(self._project.news(addresses_of(self._ranks)))
        if self._project.must_start_again():
            self._ending.terminate()
        self._loop.after("uses", min(max(0.1, (time.monotonic() - self._began_at) / 10), 5), self._send_uses)

    def _keep_up(self) -> None:
        for rank in self._ranks:  # A log's age says how long its trial has been silent.
            rank.log.flush(touch=self._listener.is_heard and rank is self._ranks[0])
        self._files.keep_up()
        self._outbox.add_all(self._files.new_names())
        self._listener.is_heard = False
        self._loop.after("keep up", 1, self._keep_up)

    # The templates

    def _launch(self, rank: Rank) -> None:
        launcher = self._launchers.take(
            self._code, environment.threads(self._gang), rank.variables, self._files.root
        )
        rank.launcher, rank.address = launcher, launcher.address
        if self._command and rank is self._ranks[0]:
            self._command.address = rank.address
        self._loop.watch(launcher.control, self._hear_template, rank, launcher)
        self._loop.watch(launcher.output, self._listener.hear_output, rank, launcher)
        self._loop.watch(launcher.listener, self._listener.accept, rank, launcher)
        if launcher.ready:
            self._start(rank, launcher)

    def _start(self, rank: Rank, launcher: Launcher) -> None:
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
        self._ending.arm_timeout()  # Loading the objective once for many trials is not this trial's time.

    def _drop_launcher(self, rank: Rank, launcher: Launcher) -> int:
        while self._listener.hear_output(rank, launcher):
            pass
        rank.launcher = None
        self._loop.unwatch(launcher.output)
        self._loop.unwatch(launcher.control)
        self._loop.unwatch(launcher.listener)
        return launcher.close()

    def _drop_loading(self) -> None:
        for rank in self._ranks:
            if rank.launcher and not rank.launcher.ready:
                self._exited(rank, self._drop_launcher(rank, rank.launcher))

    def _hear_template(self, rank: Rank, launcher: Launcher) -> None:
        messages = launcher.control.available()
        if messages is None:
            self._exited(rank, self._drop_launcher(rank, launcher) or -signal.SIGKILL)
            return
        for message in messages:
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
                    self._keeps_templates = False
                    self._ending.evict()
                case "reaped":
                    launcher.trial_pid = 0
                    self.meter.reaped(message["cpu_s"], message["peak"])
                    self._ending.reaped(message["number"], message["peak"])
                    self._exited(rank, message["number"])

    def _exited(self, rank: Rank, code: int) -> None:
        if not rank.exited:
            self._listener.drain(rank)
            self._ending.exited(rank, code)

    # The driver

    def _hear_driver(self) -> None:
        for message in self._mailbox.take_all():
            match message["op"]:
                case "reply":
                    self._listener.reply(message)
                case "terminate":
                    # A report has raised in the trial, or is about to. One that only prints is never told.
                    warned = message["gently"] and not (self._command and self._command.is_scraped)
                    self._ending.terminate(UNWIND_GRACE_S if warned else 0)
                case "gather":
                    self._gather(message)
                case "dismiss":  # The first node has ended before this one.
                    self._is_dismissed = True
                case "ask_stack":
                    send_signal(self._ranks, STACK_SIGNAL)
                    self._loop.after("stack", 0.3, self._send_stacks)

    def _gather(self, message: Gather) -> None:
        self._files.gather(message["source"], message["into"])
        self._send([{"op": "gathered"}])

    def _send_stacks(self) -> None:
        parts = (f"Rank {rank.number}:\n{process_events.take_stack(rank.address)}" for rank in self._ranks)
        self._outbox.add({"op": "stack", "text": "\n".join(parts)})
