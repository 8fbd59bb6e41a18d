"""A local copy of a sweep that lives on a cluster, where the driver and the only writable ledger are.

Ledger files never change and logs only grow, so they are pulled by number and by offset. A trial's own files come
when they are asked for. `mirror.json` says where the sweep is, and how it stood when it was last heard of.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import json
import math
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, SweepError, brief, see
from jupysweep.project.ignored import matching_rules
from jupysweep.project.listing import listing, named_by, unsent_of
from jupysweep.record import layout
from jupysweep.remote import sync
from jupysweep.remote.connection import to_login_node
from jupysweep.spec.definition import Definition
from jupysweep.spec.places import Slurm, place_from_json
from jupysweep.spec.values import Json
from jupysweep.trial import trees
from jupysweep.trial.protocol import FileInfo

FRESH_S, FRESH_AT_REST_S = 0.5, 5.0  # How old what a reader sees may be.
PATIENCE_S = 3.0  # How long a reader waits for news, before it makes do with what there is.

_LOG_BYTES = 32 << 20  # A trial's log that is smaller is far below its cap, so it has only grown.
_FETCHED = re.compile(r"(checkpoints|trials)/\w+(/.+)?|output/[\d.]+log|jobs")


class Mirror:
    """Keeps a local folder up to date with a sweep on a cluster, and passes on what is written to it.

    Attributes:
        there: The sweep's path on the cluster, and its id.
        standing: What only the cluster knows: which drivers are `live`, what is `queued`, and more.
        trouble: Why the last pull failed, if it did.
    """

    def __init__(self, path: Path, about: Json) -> None:
        self._path, self.there, self.standing = path, about["there"], about["standing"]
        self._next = 0
        self._puller: threading.Thread | None = None
        self._pulling = threading.Lock()
        self._began_at = -math.inf
        self._code: set[str] = set()  # The files that the cluster is known to have.
        self.trouble = ""
        self.move_to(place_from_json(about["place"]))

    @classmethod
    def of(cls, path: Path) -> Mirror | None:
        try:
            return cls(path, json.loads((path / layout.MIRROR).read_bytes()))
        except FileNotFoundError:
            return None

    def move_to(self, place: Any) -> None:
        self.place: Slurm = place
        self._connection = to_login_node(place.login, place.options.get("python"))

    def save(self) -> None:
        about = {"place": self.place.to_json(), "there": self.there, "standing": self.standing}
        draft = self._path / f".{layout.MIRROR}-{os.getpid()}-{threading.get_ident()}"
        with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump(about, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path / layout.MIRROR)

    def ask(self, op: str, insist: bool = True, **request: Any) -> Json:
        return self._connection.ask(op, insist, sweep=self.there, **request)

    # Reading

    def catch_up(self, first: int) -> None:
        """Pull what is new from this ledger file on, unless that was just done. Only the first pull is waited out."""
        self._next, is_first = first, self._puller is None
        fresh_s = FRESH_S if self.standing["live"] or self.standing["queued"] else FRESH_AT_REST_S
        if not (self._puller and self._puller.is_alive()) and time.monotonic() > self._began_at + fresh_s:
            self._began_at, self._puller = time.monotonic(), threading.Thread(target=self._try, daemon=True)
            self._puller.start()
        if self._puller and not self.trouble:
            self._puller.join(None if is_first else max(0, self._began_at + PATIENCE_S - time.monotonic()))

    @property
    def as_of(self) -> str:
        """When it was last up to date; nothing if it is now."""
        is_late = self._puller and self._puller.is_alive() and time.monotonic() > self._began_at + PATIENCE_S
        then = time.localtime(self.standing["time"])
        form = "%H:%M" if then[:3] == time.localtime()[:3] else "%a %d %b, %H:%M"
        return f"as of {time.strftime(form, then)}" if self.trouble or is_late else ""

    def problems(self) -> list[str]:
        """What the user should know of the connection, and of files that stay on the cluster."""
        found, login = [], self.place.login
        if as_of := self.as_of:
            found.append(
                f"This is {as_of}, and cannot be controlled from here: {self.trouble or f'{login} does not answer.'}"
            )
        if left := self.standing.get("left"):
            names = ", ".join(left[:3]) + (" and more" if len(left) > 3 else "")
            found.append(
                f"Trials wrote {names} on {login}, outside their own folders. That is not fetched, and is deleted "
                "with the sweep. Files under js.current().dir are fetched."
            )
        return found

    def _try(self) -> None:
        try:
            self.pull(insist=False)
        except (SweepError, OSError) as error:
            self.trouble = str(error)

    def pull(self, insist: bool = True) -> None:
        """The logs are written first, so that an end is never seen before its reports."""
        with self._pulling:
            reply: Json = {"more": True}
            while reply["more"]:
                logs = {each.stem: each.stat().st_size for each in self._path.glob("drivers/*.jsonl")}
                reply = self.ask("read", insist, first=self._first_missing(), logs=logs)
                for driver, data in reply["logs"].items():
                    self._grow(layout.facts(_checked(driver, r"\w+")), logs.get(driver, 0), data)
                for name, data in reply["ledger"].items():
                    file = self._path / "ledger" / _checked(name, r"\d+\.json|\d+-\d+\.jsonl")
                    if not file.exists():
                        trees.put(
                            file,
                            [0, time.time_ns(), 0o666],
                            f"{os.getpid()}-{id(self)}",
                            0,
                            sync.decoded(data),
                        )
            before, self.standing = self.standing, reply["standing"] | {"time": time.time()}
            self.trouble, self._began_at = "", time.monotonic()
            if (
                reply["ledger"]
                or before["time"] // 30 != self.standing["time"] // 30
                or before["live"] != self.standing["live"]
            ):
                self.save()

    def _first_missing(self) -> int:
        number = self._next
        while True:
            if number % layout.PACK == 0 and (self._path / layout.pack(number)).exists():
                number += layout.PACK
            elif (self._path / layout.entries(number)).exists():
                number += 1
            else:
                return number

    def _grow(self, name: str, offset: int, data: str) -> None:
        """Another process may be writing the same bytes to the same place."""
        path = sync.inside(self._path, name)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as file:
            file.seek(offset)
            file.write(sync.decoded(data))

    def fetch(self, name: str, stamp: object = None) -> None:
        """Bring a file or a folder here. With a `stamp` of what will not change again, that is done only once."""
        done = self._path / ".fetched" / hashlib.sha256(repr((name, stamp)).encode()).hexdigest()[:24]
        if stamp is not None and done.exists() and os.path.lexists(self._path / name):
            return
        sync.inside(self._path, _checked(name, _FETCHED))
        with self._transferring():
            for _ in range(3):
                if not self._bring(name):
                    break
            else:
                raise SweepError(
                    f"{name} keeps changing on {self.place.login}. Try again once its trial has ended."
                )
        if stamp is not None:
            done.parent.mkdir(exist_ok=True)
            done.touch()

    def _bring(self, name: str) -> list[str]:
        """Fetch what is new of a file or a folder, and return the names of the files that changed on the way."""
        listed, here = self.ask("list", False, name=name)["files"], trees.tree(str(self._path), name)
        for each in listed:
            _checked(each, re.escape(name) + r"(?s:/.+)?")
        old, new = here.get(name), listed.get(name)
        if (
            name.startswith("output/")
            and isinstance(old, list)
            and isinstance(new, list)
            and old[0] <= new[0] < _LOG_BYTES
        ):
            for offset in range(old[0], new[0], sync.MAX_BYTES):
                piece = name, new, offset, min(sync.MAX_BYTES, new[0] - offset)
                if (data := self.ask("fetch", batch=[piece])["contents"][0]) is None:
                    return [name]
                self._grow(name, offset, data)
            return []
        return sync.fetch(self.ask, self._path, sync.lacking(listed, here))

    # Writing

    def append(self, number: int, data: bytes, definition: Definition | None) -> bool:
        """Add entries to the cluster's ledger, unless another has steered since. `definition` has their new code."""
        try:
            self.send_code()
            if definition:
                self.send_project(definition)
            is_won: bool = self.ask("publish", number=number, data=sync.encoded(data))["is_won"]
        except SweepError as error:
            raise SweepError(f"the cluster has not confirmed the change. {error}") from None
        self._next = number
        self.pull()
        return is_won

    def send_code(self) -> None:
        files = trees.tree(str(self._path), "code")
        if not files.keys() <= self._code:
            self.send("folder", self._path, {k: v for k, v in files.items() if k != "code/key"})
            self._code = set(files)

    def send_project(self, definition: Definition) -> None:
        objective, shared = definition.objective, definition.keys_of(definition.shared)
        top, include = objective.top, self.place.include
        files = listing(top, include, objective.cwd)
        self.send("project", Path(top), files)
        named = [str(path.relative_to(top)) for path in named_by(top, objective.cwd, include)]
        snapshot = objective.snapshot and layout.code(objective.snapshot)
        about = {"files": files, "snapshot": snapshot, "included": named, "shared": shared}
        _refuse_mixed_data(top, self.ask("compare", sent=about)["folders"], self.place.login)
        unsent = unsent_of(objective, self._path / "code", files)
        self.ask("copy", sent=about, unsent=unsent, cwd=objective.key(objective.cwd))

    def send(self, to: str, root: Path, files: dict[str, FileInfo]) -> None:
        with self._transferring():
            sync.send(functools.partial(self.ask, to=to), root, files, self.there["id"])

    @contextlib.contextmanager
    def _transferring(self) -> Iterator[None]:
        with (self._path / ".transfer").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _checked(name: Any, form: str | re.Pattern[str]) -> str:
    if not (isinstance(name, str) and re.fullmatch(form, name)):
        raise SweepError(
            f"the cluster named {brief(name)}, which is not part of a sweep. Nothing was written there."
        )
    return name


def _refuse_mixed_data(root: str, folders: dict[str, dict[str, list[str]]], login: str | None) -> None:
    """Refuse a folder that has files which only this machine has, and others which only the cluster has."""
    for folder, sides in folders.items():
        ignored = set(matching_rules(root, sides["there"]))
        suffixes = {os.path.splitext(name)[1] for name in sides["here"] if not name.endswith("/")}
        theirs = [
            name
            for name in sides["there"]
            if name not in ignored or os.path.splitext(name)[1] in suffixes - {""}
        ]
        if theirs:
            raise BadInput(
                f"the folder {folder} has {sides['here'][0]} only here, and {theirs[0]} only on {login}, so trials "
                f'would read a mixture. For this machine\'s, give include=["{folder}"] or --include {folder}. For the '
                f"cluster's, add {folder} to .gitignore, and have git no longer track what is in it. "
                f"{see('slurm')}"
            )
