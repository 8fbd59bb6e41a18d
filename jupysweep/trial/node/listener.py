"""Carry what a trial's processes send and print to the driver, and the driver's replies back."""

import contextlib
import functools
import itertools

from jupysweep.spec.values import Json
from jupysweep.trial.node.command import Command
from jupysweep.trial.node.ending import Ending
from jupysweep.trial.node.events import EventLoop
from jupysweep.trial.node.files import Files
from jupysweep.trial.node.launcher import Launcher
from jupysweep.trial.node.message_queue import MessageQueue
from jupysweep.trial.node.project.attempt_project import AttemptProject
from jupysweep.trial.node.rank import Rank, TrialWire, addresses_of
from jupysweep.trial.node.reports import Mistake, Reports
from jupysweep.trial.protocol import Context, FromTrial, Metrics, Order, Outcome, Reply

FOLLOW_S = 10.0  # How long another rank waits for rank 0 to make the same report.


class Listener:
    """The messages and the output of an attempt's ranks on this node.

    Attributes:
        is_heard: The trial has sent metrics since the runner last cleared this. A later attempt starts as heard.
    """

    def __init__(
        self,
        order: Order,
        context: Context,
        command: Command | None,
        *,
        ranks: list[Rank],
        loop: EventLoop,
        outbox: MessageQueue,
        files: Files,
        project: AttemptProject,
        ending: Ending,
    ) -> None:
        self._is_first_node = order["gang"]["node"] == 0
        self._context = context
        self._command = command
        self._ranks = ranks
        self._loop = loop
        self._outbox = outbox
        self._files = files
        self._project = project
        self._ending = ending
        self._reports = Reports(order, files, command)
        self._asking: dict[int, TrialWire] = {}  # Who waits for each reply, by its id.
        self._ids = itertools.count()
        self.is_heard = order["attempt"] > 0

    def drain(self, rank: Rank) -> None:
        """Take in all that a rank has sent and printed before it exited."""
        while rank.launcher and (self.accept(rank, rank.launcher) or self.hear_output(rank, rank.launcher)):
            pass
        for wire in list(rank.wires):
            wire.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while self._hear_trial(rank, wire):
                    pass

    def completed(self, returned: Json) -> Outcome:
        """The outcome of a trial that has ended well and returned these values."""
        return self._reports.completed(self._files.with_lasting_paths(returned))

    # Output

    def hear_output(self, rank: Rank, launcher: Launcher) -> bool:
        """Read some of what a rank has printed. Returns whether there was any."""
        # Until its first metric, what a script writes is put in order with what it prints.
        awaits_metric = self._command is not None and not self._project.has_reported
        if awaits_metric:
            self._project.take_notes(addresses_of(self._ranks))
        data = launcher.output.read(1 << 16)
        if data:
            rank.log.add(data, is_urgent=self._files.shared)
            if self._command and not rank.number and (self._command.printed(data) or awaits_metric):
                self.report_printed(ended=False)
        return bool(data)

    def report_printed(self, ended: bool) -> None:
        """Send the metrics that a command has printed since the last call."""
        if not self._command or not self._is_first_node or self._ending.has_mistake:
            return
        well = ended and all(rank.is_complete for rank in self._ranks)
        count = self._command.printed_rows
        try:
            self._outbox.add_all(self._reports.printed(self._ranks[0].address, ended, well))
        except Mistake as mistake:
            self._ending.fail(mistake.outcome)
        if self._command.printed_rows > count:
            self._project.reported()

    # Messages

    def accept(self, rank: Rank, launcher: Launcher) -> bool:
        """Accept a connection from one of a rank's processes. Returns whether one was waiting."""
        try:
            sock, _ = launcher.listener.accept()
        except BlockingIOError:
            return False
        sock.setblocking(True)
        rank.wires.append(wire := TrialWire(sock))
        self._loop.watch(wire, self._hear_trial, rank, wire)
        return True

    def _hear_trial(self, rank: Rank, wire: TrialWire) -> bool:
        """Handle the messages that have come on a wire. Returns whether the wire is still open."""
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
            self._handle(rank, message)
        return True

    def _handle(self, rank: Rank, message: FromTrial) -> None:
        match message["op"]:
            case "hello":
                if self._command:
                    self._command.expect_reports("promises" in message)
                self.reply({"op": "reply", "id": message["id"], "value": self._context})
            case "result":
                self._ending.result(rank, message)
            case "summary":
                self._reports.summarized(message["row"])
            case "media":
                self._reports.keep_media(message["media"], message["step"])
            case "metrics":
                self._report(message)
            case "follow":
                go_on = functools.partial(self.reply, Reply(op="reply", id=message["id"]))
                self._loop.after(message["id"], FOLLOW_S, go_on)
                self._outbox.add(message)
            case _:
                self._outbox.add(message)

    def _report(self, message: Metrics) -> None:
        self.is_heard = True
        message["row"] = self._files.with_lasting_paths(message["row"])
        if "logged" not in message or self._context["metrics"][0] in message["row"]:
            if not self._project.has_reported:
                self._project.take_notes(addresses_of(self._ranks))
            self._project.reported()
        try:
            if report := self._reports.reported(message, self._ranks[0].address):
                self._outbox.add_all(self._files.new_names())
                self._outbox.add(report)
            elif "id" in message:
                self.reply({"op": "reply", "id": message["id"]})
        except Mistake as mistake:
            self._ending.fail(mistake.outcome)

    def reply(self, message: Reply) -> None:
        """Give a reply to the process that waits for it."""
        self._loop.cancel(message["id"])
        if "checkpoint" in message:
            self._files.committed(message["checkpoint"])
            message["checkpoint"] = self._files.path(message["checkpoint"])
        if wire := self._asking.pop(message["id"], None):
            with contextlib.suppress(OSError):  # The trial died while it waited.
                wire.send(message)
