"""Agents under srun. Where the tasks are the ranks of one trial, the first leads and the others lend their nodes.

The leader is the only driver. It leaves its address and a secret in the folder, and the first task of each other
node calls in and runs that node's ranks. The remaining tasks only hold their share of the step until it ends.
"""

from __future__ import annotations

import contextlib
import hmac
import itertools
import json
import os
import secrets
import select
import signal
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jupysweep.driver.machine.events import Heard, Post, Slot, SlotLost, SlotOffered, Stop
from jupysweep.errors import BadInput, SweepError
from jupysweep.places.addresses import own_addresses, write_private
from jupysweep.places.sizing import Capacity, fit
from jupysweep.record.folder import Folder
from jupysweep.spec.resources import Resources, Size
from jupysweep.spec.values import Json
from jupysweep.trial.node.room import Room
from jupysweep.trial.protocol import ToDriver, ToRunner
from jupysweep.trial.startup.wire import Wire

MEET_S = 120.0

_Wire = Wire[Json, Json]


@dataclass(frozen=True)
class Layout:
    step: str
    nodes: int
    node: int
    first_on_node: bool

    @property
    def leads(self) -> bool:
        return self.node == 0 and self.first_on_node

    def card(self, folder: Folder) -> Path:
        return folder.drivers / f"step-{self.step}.private" / "leader.json"


def layout(environ: Mapping[str, str], resources: Resources) -> Layout | None:
    """The place of this task in a gang; None if it is an agent of its own."""
    tasks, nodes = (int(environ.get(f"SLURM_STEP_NUM_{what}", 1)) for what in ("TASKS", "NODES"))
    if resources.nodes == 1 and tasks == nodes and (tasks != resources.world_size or tasks == 1):
        return None
    if nodes == resources.nodes and tasks in (nodes, resources.world_size):
        step = ".".join(environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID"))
        return Layout(step, nodes, int(environ["SLURM_NODEID"]), environ["SLURM_LOCALID"] == "0")
    line = f"srun --nodes={resources.nodes} --ntasks-per-node={resources.ranks} jupysweep agent NAME"
    if resources.world_size == 1:
        line = f"srun --nodes={nodes} --ntasks-per-node=1 jupysweep agent NAME"
    raise BadInput(
        f"this is {tasks} task(s) on {nodes} node(s), and each trial has {resources.ranks} rank(s) on "
        f"{resources.nodes} node(s). Use: {line}"
    )


def node_fit(resources: Resources, gpu_ids: Sequence[str] | None) -> Capacity:
    """Fit a gang's first task on a node. It starts all of the node's ranks, so it needs all their cores and GPUs."""
    if hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):  # A cgroup narrows this to what the step was given.
            os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
    try:
        return fit(resources, 1, gpu_ids)
    except BadInput as error:
        raise BadInput(f"{error} Under srun, ask with --gres=gpu:N and not --gpus-per-task.") from None


class Leader:
    def __init__(self, folder: Folder, layout: Layout) -> None:
        self._card, self._nodes = layout.card(folder), layout.nodes
        self._secret = secrets.token_hex(16)
        self._wires: list[_Wire] = []
        self._wire_of: dict[str, _Wire] = {}
        self._closing = False
        self.address = "127.0.0.1"
        self._listener = socket.create_server(("127.0.0.1" if layout.nodes == 1 else "", 0))
        self._listener.settimeout(MEET_S)
        addresses = ["127.0.0.1"] if layout.nodes == 1 else own_addresses()
        card = {"addresses": addresses, "port": self._listener.getsockname()[1], "secret": self._secret}
        write_private(self._card, json.dumps(card))
        self._lenders: list[tuple[_Wire, Json]] = []
        tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
        try:
            while len(self._wires) < tasks - 1:
                self._admit()
        except TimeoutError:
            raise SweepError(
                f"only {len(self._wires) + 1} of {tasks} tasks connected. Can the nodes reach each other?"
            ) from None
        finally:
            self._listener.close()
            self._card.unlink()
            self._card.parent.rmdir()

    def _admit(self) -> None:
        sock, _ = self._listener.accept()
        sock.settimeout(5)
        wire = _Wire(sock)
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            hello = wire.receive()
            if hello and hmac.compare_digest(hello["proof"], _proof(self._secret, "follower")):
                wire.send({"proof": _proof(self._secret, "leader")})
                sock.settimeout(None)
                self._wires.append(wire)
                if hello["lends"]:
                    self.address = sock.getsockname()[0]
                    self._lenders.append((wire, hello | {"address": sock.getpeername()[0]}))
                return
        sock.close()

    def start(self, post: Post, job: str, size: Size) -> None:
        for wire, hello in self._lenders:
            threading.Thread(target=self._listen, args=(wire, hello, post, job, size), daemon=True).start()

    def send(self, slot: str, message: ToRunner) -> bool:
        if slot not in self._wire_of:
            return False
        with contextlib.suppress(OSError):
            self._wire_of[slot].send({"slot": slot, "message": message})
        return True

    def close(self) -> None:
        self._closing = True
        for wire in self._wires:
            with contextlib.suppress(OSError):
                wire.socket.shutdown(socket.SHUT_RDWR)

    def _listen(self, wire: _Wire, hello: Json, post: Post, job: str, size: Size) -> None:
        slot = ""
        while frame := wire.receive():
            if frame["messages"][0]["op"] == "ready":
                self._wire_of.pop(slot, None)
                slot = frame["slot"]
                self._wire_of[slot] = wire
                about = {key: hello[key] for key in ("node", "host", "address")}
                post(
                    SlotOffered(Slot(slot, job, devices=frame["messages"][0]["devices"], size=size, **about))
                )
            else:
                for message in frame["messages"]:
                    post(Heard(frame["slot"], message))
        if not self._closing:
            words = f"the srun task on {hello['host']} ended"
            post(SlotLost(slot, "lost", words))
            post(Stop({"why": words}))


def _proof(secret: str, role: str) -> str:
    return hmac.new(secret.encode(), role.encode(), "sha256").hexdigest()


def follow(folder: Folder, layout: Layout, fitted: Capacity) -> None:
    """Serve the leader until it hangs up."""
    host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    wire = _call_in(
        layout.card(folder),
        {"lends": layout.first_on_node, "node": str(layout.node), "host": host},
    )
    lock, over = threading.Lock(), threading.Event()

    def send(slot: str, messages: list[ToDriver]) -> None:
        with lock, contextlib.suppress(OSError):
            wire.send({"slot": slot, "messages": messages})

    def serve() -> None:
        for turn in itertools.count():
            if over.wait(0 if node_slots.serve(f"node{layout.node}-{turn}") else 0.5):
                return

    node_slots = fitted.node_slots(send, Room())
    signal.signal(signal.SIGTERM, lambda *_: None)  # The leader hears it too, and says when to go.
    if layout.first_on_node:
        threading.Thread(target=serve, daemon=True).start()
    while frame := wire.receive():
        node_slots.deliver(frame["slot"], frame["message"])
    over.set()
    node_slots.close(driver_is_gone=True)


def _call_in(card_path: Path, hello: Json) -> _Wire:
    deadline = time.monotonic() + MEET_S
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError):  # Not there yet, or half written.
            os.listdir(card_path.parents[1])  # NFS would remember that it was missing.
            card = json.loads(card_path.read_bytes())
            for address in card["addresses"]:
                with contextlib.suppress(OSError):
                    wire = _Wire(socket.create_connection((address, card["port"]), timeout=3))
                    wire.send(hello | {"proof": _proof(card["secret"], "follower")})
                    wire.socket.settimeout(None)
                    answered = select.select([wire], [], [], 30)[0] and wire.receive()
                    if answered and answered.get("proof") == _proof(card["secret"], "leader"):
                        return wire
        time.sleep(0.1)
    raise SweepError("the step's first task did not answer. Do all the nodes see the sweep's folder?")
