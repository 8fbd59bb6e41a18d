"""A node's side of one driver: it offers slots, and runs the attempts that the driver sends to them."""

import contextlib
import functools
import itertools
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from jupysweep.trial.node.files import Files, Interrupted
from jupysweep.trial.node.gpu_locks import GpuLocks, Taken
from jupysweep.trial.node.launcher import Launchers
from jupysweep.trial.node.mailbox import Mailbox
from jupysweep.trial.node.remote_node import Remote
from jupysweep.trial.node.room import Room, Shares
from jupysweep.trial.node.runner import run_attempt
from jupysweep.trial.protocol import FileAnswer, FileRequest, Order, Outcome, ToDriver, ToRunner

POLL_S = 0.2


class NodeSlots:
    """The slots that one node offers to one driver, for trials of one size. Each is served on a thread of its own.

    Args:
        send: Takes a slot's name and messages from it to the driver. Called from each slot's thread.
        remote: Given for a node that is not to use the sweep's folder, even if it sees that. The caller closes it.
        room: What the driver's slots of all sizes hold on the node. Each of these takes `shares` of it.
        shares_job: Whether its trials share the memory of one Slurm job, so that each must be kept to its own.
    """

    def __init__(
        self,
        send: Callable[[str, list[ToDriver]], None],
        gpus: GpuLocks,
        remote: Remote | None = None,
        shares_job: bool = False,
        room: Room | None = None,
        shares: Shares = (),
    ) -> None:
        self._room, self._shares, self._owns_remote = room or Room(), shares, remote is None
        self._send, self._gpus, self._remote, self._shares_job = send, gpus, remote, shares_job
        self._launchers = Launchers()
        self._mailboxes: dict[str, Mailbox] = {}
        self._changed = threading.Condition()
        self._closing = self._sees_folder = False

    def serve(self, slot: str) -> bool:
        """Offer a slot once it has its GPUs, and run the one attempt that it is given. False if it got none."""
        with contextlib.closing(Mailbox()) as mailbox:
            with self._changed:
                if self._closing:
                    return False
                self._mailboxes[slot] = mailbox
            outcome: Outcome = {"state": "terminated"}
            taken = order = None
            try:
                if taken := self._wait_for_gpus(slot, mailbox):
                    self._send(slot, [{"op": "ready", "devices": taken.ids}])
                    message = mailbox.wait_for("run", "dismiss", "terminate")
                    if message["op"] == "run":
                        order = message["order"]
                        outcome = self._run(slot, order, taken.ids, mailbox)
            finally:
                if taken:
                    self._gpus.give_back(taken)
                    self._room.give_back(self, self._shares)
                if self._closing and outcome["state"] == "terminated":
                    outcome = {"state": "evicted"}
                self._send(slot, [{"op": "exited", "outcome": outcome}])
                with self._changed:
                    del self._mailboxes[slot]
                    self._changed.notify_all()
                    if (
                        taken and (taken.ids or self._room.is_shared) and not order
                    ):  # Whoever waits for them gets a turn.
                        self._changed.wait_for(lambda: self._closing, 2 * POLL_S)
        return order is not None

    def _wait_for_gpus(self, slot: str, mailbox: Mailbox) -> Taken | None:
        turns = itertools.count(1)
        while not (taken := self._take()) and not mailbox.has_mail(POLL_S):
            if next(turns) % 10 == 0 and self._gpus.why_not:
                self._send(slot, [{"op": "waiting", "words": self._gpus.why_not}])
        return taken

    def _take(self) -> Taken | None:
        if not self._room.take(self, self._shares):
            return None
        if not (taken := self._gpus.take()):
            self._room.give_back(self, self._shares)
        return taken

    def _run(self, slot: str, order: Order, devices: list[str], mailbox: Mailbox) -> Outcome:
        if not self._shares_job:
            order = order | {"gang": order["gang"] | {"memory": None}}
        ask, paths = functools.partial(self._ask, slot, mailbox), order["paths"]
        with self._changed:
            if not (self._remote or self._sees_folder):
                self._sees_folder = Path(paths["root"], paths["marker"]).exists()
                self._remote = None if self._sees_folder else Remote(tempfile.mkdtemp(prefix="jupysweep-"))
        try:
            if self._remote:
                order, files = self._remote.files_for(order, ask)
            else:
                files = Files(order, paths["root"])
        except Interrupted:
            return {"state": "terminated"}
        except OSError as error:
            return {
                "state": "blocked",
                "error": f"The project cannot be copied to {socket.gethostname()}: {error}",
            }
        outcome = run_attempt(order, devices, self._launchers, files, mailbox, lambda m: self._send(slot, m))
        try:
            return self._remote.reviewed(outcome, ask) if self._remote else outcome
        except (Interrupted, OSError):
            return outcome

    def deliver(self, slot: str, message: ToRunner) -> None:
        if mailbox := self._mailboxes.get(slot):
            mailbox.put(message)

    def close(self, driver_is_gone: bool) -> None:
        """End every attempt, and wait until their processes are gone."""
        with self._changed:
            self._closing = True
            for mailbox in self._mailboxes.values():
                mailbox.put({"op": "terminate", "gently": False})
                if driver_is_gone:
                    mailbox.put({"op": "driver_gone"})
            self._changed.wait_for(lambda: not self._mailboxes, 10)
        self._launchers.close()
        if self._remote and self._owns_remote:
            with contextlib.suppress(OSError):
                self._remote.close()

    def _ask(self, slot: str, mailbox: Mailbox, request: FileRequest) -> FileAnswer:
        self._send(slot, [request])
        answer = mailbox.wait_for("file", "driver_gone")
        if answer["op"] != "file":
            mailbox.put(answer)  # For the next request too.
            raise Interrupted
        if "error" in answer:
            raise OSError(answer["errno"], answer["error"])
        return answer
