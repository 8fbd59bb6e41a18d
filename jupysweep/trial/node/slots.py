"""A node's side of one driver: it offers slots, and runs the attempts that the driver sends to them."""

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from jupysweep.trial.node.files import Files, Interrupted, TransferredFiles
from jupysweep.trial.node.launcher import Launchers
from jupysweep.trial.node.mailbox import Mailbox
from jupysweep.trial.node.runner import run_attempt
from jupysweep.trial.protocol import FileAnswer, FileRequest, Order, Outcome, ToDriver, ToRunner


class NodeSlots:
    """
    Args:
        send: Takes a slot's name and messages from it to the driver. Called from each slot's thread.
        workdir: This node's copy of the driver's working directory. A node with one never uses the folder.
    """

    def __init__(self, send: Callable[[str, list[ToDriver]], None], workdir: str | None = None) -> None:
        self._send, self._workdir = send, workdir
        self._launchers = Launchers()
        self._mailboxes: dict[str, Mailbox] = {}
        self._changed = threading.Condition()
        self._closing = self._sees_folder = False
        self._scratch: str | None = None

    def serve(self, slot: str) -> None:
        """Offer a slot, and run the one attempt that it is given, unless it is dismissed. Blocks."""
        with contextlib.closing(Mailbox()) as mailbox:
            with self._changed:
                if self._closing:
                    return
                self._mailboxes[slot] = mailbox
            outcome: Outcome = {"state": "terminated"}
            try:
                self._send(slot, [{"op": "ready"}])
                message = mailbox.wait_for("run", "dismiss", "terminate")
                if message["op"] == "run":
                    order = message["order"]
                    files = self._files(slot, order, mailbox)
                    outcome = run_attempt(
                        order,
                        message["devices"],
                        self._launchers,
                        files,
                        mailbox,
                        lambda m: self._send(slot, m),
                    )
            finally:
                if self._closing and outcome["state"] == "terminated":
                    outcome = {"state": "evicted"}
                self._send(slot, [{"op": "exited", "outcome": outcome}])
                with self._changed:
                    del self._mailboxes[slot]
                    self._changed.notify_all()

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
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _files(self, slot: str, order: Order, mailbox: Mailbox) -> Files:
        root = order["paths"]["root"]
        if self._workdir is None and (self._sees_folder or Path(root, order["paths"]["marker"]).exists()):
            self._sees_folder = True
            return Files(order, root)

        def ask(request: FileRequest) -> FileAnswer:
            self._send(slot, [request])
            answer = mailbox.wait_for("file", "driver_gone")
            if answer["op"] != "file":
                mailbox.put(answer)  # For the next request too.
                raise Interrupted
            if "error" in answer:
                raise OSError(answer["errno"], answer["error"])
            return answer

        with self._changed:
            self._scratch = self._scratch or tempfile.mkdtemp(prefix="jupysweep-")
        return TransferredFiles(order, self._scratch, self._workdir, ask)
