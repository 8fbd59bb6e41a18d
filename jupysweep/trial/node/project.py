"""An attempt's project on its node: the folder that it runs in, and what it does with the files there."""

import contextlib
import functools
import os
import socket
import threading
from pathlib import Path

from jupysweep.project import digests
from jupysweep.spec.paths import is_among
from jupysweep.trial.node import host_copy, other_sweeps
from jupysweep.trial.node.files import Files
from jupysweep.trial.node.inputs import Future, Hasher
from jupysweep.trial.node.notes import Notes
from jupysweep.trial.node.own_folder import OwnFolder
from jupysweep.trial.node.scan import Growth, Scanner, Stamp, stamp_of
from jupysweep.trial.node.unseen import UnseenChanges
from jupysweep.trial.protocol import Code, FileUse, Order, Outcome, ToDriver, Used
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.links import STAND_IN_TIME
from jupysweep.trial.startup.workplace import is_hidden, is_temporary
from jupysweep.trial.startup.writes import original_of

LARGE_BYTES = 50 << 20  # The user is told if every trial builds the same file of this size.

_MAX_CLASH_CHECKS = 20


class _Project:
    """What the attempts on one node share."""

    def __init__(self, root: str, snapshot: str | None, sweep: str) -> None:
        self.manifest = Manifest(root, snapshot)
        self.scanner = Scanner(root, self.manifest.folders, sweep)
        self.growth, self.hasher = Growth(root), Hasher(self.manifest)
        keys = map(self.manifest.key, self.manifest.files())
        self.configs = [key for key in keys if not key.endswith(".py") and not os.path.isabs(key)]
        self.is_edited = functools.lru_cache(1024)(
            lambda key, _: self.manifest.is_edited(self.manifest.path(key))
        )


_project = functools.lru_cache(4)(_Project)
_lock = threading.Lock()


class AttemptProject:
    """
    Attributes:
        own: The trial's own folder, unless it runs in the project.
    """

    def __init__(self, order: Order, code: Code, files: Files) -> None:
        self._order, self._code, self._rules, self._files = order, code, order["files"], files
        with _lock:
            self._project = _project(code["root"], code["snapshot"], files.root)
        self._manifest = self._project.manifest
        self.own: OwnFolder | None = None
        self._notes = Notes(self._is_own_file)
        self._unseen = UnseenChanges(code["root"], self._project.scanner, self._project.growth, self._rules)
        self._extra: dict[str, FileUse] = {}
        self._sent: dict[str, FileUse] = {}
        self._hashing: dict[str, Future] = {}
        self._hashed: set[str] = set()
        self._checked: set[str] = set()
        self._named_at_start: dict[str, Stamp | None] = {}
        self._lifted_at_start: set[str] = set()

    def frozen(self, path: Path) -> bytes | None:
        real = str(path.parent.resolve() / path.name)
        return self._manifest.read(real) if self._manifest.is_frozen(real) else None

    # Starting

    def enter(self, left: OwnFolder) -> None:
        """Choose where the attempt runs. `left` is its own folder, from which what was left has been recovered."""
        self._unseen.begin()
        rules, is_builder = self._rules, not (self._order["gang"]["node"] and self._files.shared)
        self._lifted_at_start = host_copy.lifted(self._code["root"]) if self._code["home"] else set()
        if rules["folder"] == "project" and (edited := self._edited_before()):
            self._extra |= {key: {"edited": True, "own": True} for key in edited[:3]}
            rules = self._rules = rules | {"folder": "own", "is_as_frozen": True}
        if rules["folder"] != "project":
            self.own = left
            left.build(self._manifest, rules) if is_builder else left.join()
            self._unseen.only_through_links(left)
        for key in self._order["script"]["named"] if self._order["script"] else ():
            self._named_at_start[key] = stamp = stamp_of(self._manifest.path(key))
            if stamp and (stamp.size, stamp.modified) == (0, STAND_IN_TIME * 10**9):
                self._notes.stand_ins.add(key)
            self._notes.named(key, stamp, self._manifest.is_frozen(self._manifest.path(key)))

    def _edited_before(self) -> list[str]:
        """Edits that no trial would be seen to meet: a config is gone, or the command names a file that is edited."""
        made = {*self._rules["made"], *self._rules["shared"], *self._code["shared"]}
        missing = (key for key in self._project.configs if key not in self._unseen.at_start)
        gone = [
            key for key in missing if not is_hidden(key) and not os.path.lexists(self._manifest.path(key))
        ]
        named = self._order["script"]["named"] if self._order["script"] else []
        edited = [key for key in named if self._is_edited(key) and not os.path.isabs(key)]
        return [key for key in (*gone, *edited) if not is_among(key, made)]

    def _is_edited(self, key: str) -> bool:
        stamp = stamp_of(path := self._manifest.path(key))
        return self._manifest.is_frozen(path) and self._project.is_edited(key, stamp and stamp[:4])

    def in_own(self, word: str) -> str:
        """A word of the command. If it is the absolute path of a frozen file, that is the one in the own folder."""
        key = self._manifest.key(word)
        return self.own.path(key) if self.own and key != word and self._manifest.is_frozen(word) else word

    def _is_own_file(self, key: str) -> bool:
        """Whether a path in the trial's own folder leads to something that the trial has made or changed."""
        if self.own is None:
            return False
        if not self.own.is_private(key):
            return os.path.islink(self.own.path(key)) and self.own.is_changed(key)
        return not self.own.is_as_placed(key) or key in self._rules["originals"]

    # Running

    def take_notes(self, addresses: list[str]) -> None:
        for address in addresses:
            self._notes.take(address)

    @property
    def has_reported(self) -> bool:
        return self._notes.is_late

    def reported(self) -> None:
        """The trial has made a report. What it writes from its first one on is no cache."""
        self._notes.is_late = True
        self._unseen.reported()

    def news(self, addresses: list[str], outcome: Outcome | None = None) -> list[ToDriver]:
        """What is new since the last call. With an `outcome`, the trial's processes have ended."""
        has_ended = outcome is not None
        self.take_notes(addresses)
        for address in addresses if has_ended else ():
            self._notes.remove(address)
        self._unseen.look(has_ended, self._notes.folders_in_use())
        self._notes.share_changed_databases(lambda key: stamp_of(self._manifest.path(key)))
        if self.own:
            self.own.keep_shared()
            self._note_own_writes(outcome)
        uses = self._uses(outcome)
        files = {key: use for key, use in uses.items() if _is_news(self._sent.get(key, {}), use, has_ended)}
        self._sent |= files
        used = Used(
            op="used", files=files, loaded=self._loaded(uses, has_ended), packages=self._notes.packages
        )
        if self._notes.unfit:
            used["unfit"] = self._notes.unfit
        self._notes.packages, self._notes.unfit = {}, {}
        return [used] if files or used["loaded"] or used["packages"] or "unfit" in used else []

    def _uses(self, outcome: Outcome | None) -> dict[str, FileUse]:
        notes, unseen = self._notes, self._unseen
        uses: dict[str, FileUse] = {}
        for key in {
            *notes.writes,
            *notes.reads,
            *notes.folders,
            *notes.shared,
            *unseen.changes,
            *self._extra,
        }:
            use = self._use(key, outcome)
            if use:
                uses[key] = use
        uses |= {key: {"many": True} for key in notes.many}
        uses |= {key: {"flag": True} for key in unseen.flags if key not in uses}
        return uses

    def _use(self, key: str, outcome: Outcome | None) -> FileUse:
        notes, unseen, path = self._notes, self._unseen, self._manifest.path(key)
        use = self._written(key, outcome)
        is_changed = "wrote" in use or "unseen" in use or key in notes.shared
        if is_among(key, self._code["shared"]) or (key in notes.shared and "wrote" not in use):
            if key in notes.appended and key in notes.reads and not is_among(key, self._code["shared"]):
                return {"shared": True, "read": "own"}
            return {"shared": True} if is_changed and key not in self._rules["shared"] else {}
        if read := notes.reads.get(key):
            is_as_at_start = (
                read.stamp is None or key not in unseen.changes or unseen.was_at_start(key, read.stamp)
            )
            is_written = (
                read.is_named and is_changed and not (unseen.was_read(key) and key in unseen.at_start)
            )
            use["read"] = "first" if read.is_first and is_as_at_start and not is_written else "own"
            if outcome and "unseen" in use and read.stamp and read.stamp[:2] != (stamp_of(path) or ())[:2]:
                use["torn"] = True
        elif is_changed and unseen.was_read(key):
            use["read"] = "first" if key in unseen.at_start else "own"
        if outcome and use.get("read") == "first" and is_changed and not use.get("new"):
            use |= self._digests_of_rewritten(key)
        if self._has_met_edit(key, outcome is not None) and not is_among(key, self._rules["shared"]):
            use["edited"] = True
        if (
            use
            and self.own
            and (use.get("edited") or ("wrote" in use and is_among(key, self._rules["outputs"])))
        ):
            use["escaped"] = True
        if use and os.path.isabs(key) and (is_temporary(key) or not self._files.shared):
            use["host"] = socket.gethostname()
        return use | self._extra.get(key, {})

    def _digests_of_rewritten(self, key: str) -> FileUse:
        """They let the next definition tell the user's edit from what trials have done."""
        path, use = self._manifest.path(key), FileUse()
        before = [original_of(self._files.root, key), *host_copy.sources_of(self._code, key)]
        if self._manifest.is_frozen(path):
            use["found"] = self._project.hasher.of_frozen(key)
        elif original := next(filter(os.path.isfile, before), None):
            use["found"] = digests.of_rewritten(original)
        if not (self.own or self._code["home"]) and not os.path.isabs(key):
            use["left"] = digests.of_rewritten(path)
        return use

    def _written(self, key: str, outcome: Outcome | None) -> FileUse:
        notes, path = self._notes, self._manifest.path(key)
        if folder := notes.folders.get(key):
            return _made_folder(key, folder.was_there, folder.is_late, outcome)
        write = notes.writes.get(key)
        if write is None:
            unseen = {} if key in notes.shared else self._unseen.use(key)
            has_original = self._code["home"] or self._manifest.is_frozen(path)
            return unseen | FileUse(keeps=True) if unseen and has_original else unseen
        now = stamp_of(path)
        is_unchanged = write.stamp is not None and now is not None and [*now[:2]] == write.stamp
        if is_unchanged:  # It was only opened.
            return {}
        if now and now.size == 0 and key not in notes.reads:
            return {} if write.was_there else {"flag": True}
        use = FileUse(wrote=write.count)
        if write.is_late:
            use["late"] = True
        if not write.was_there and key not in self._unseen.at_start:
            use["new"] = True
        if outcome and now is None:
            use["gone"] = True
        if self._clashes(key, use, is_last=outcome is not None):
            self._extra.setdefault(key, {})["clash"] = True
        return use

    def _clashes(self, key: str, use: FileUse, is_last: bool) -> bool:
        """Whether another sweep wrote the file before this trial did, or has written it since."""
        is_first = key not in self._checked
        if os.path.isabs(key) or self._code["home"] or not (is_first or is_last):
            return False
        if is_first and len(self._checked) >= _MAX_CLASH_CHECKS:
            return False
        self._checked.add(key)
        sweep_id = self._order["run_id"].rpartition("-")[0]
        other = other_sweeps.last_writer(self._files.root, self._manifest.path(key), sweep_id)
        return other is not None and not (is_first and use.get("new"))

    def _has_met_edit(self, key: str, has_ended: bool) -> bool:
        if key in self._notes.edited:
            return True
        if key in self._named_at_start and not self.own and key not in self._notes.writes:
            # A shell reads its script as it goes, so an edit at any moment may have reached it.
            return has_ended and key in self._unseen.changes and self._is_edited(key)
        imported = self._notes.imported.get(key)
        return bool(imported and self._unseen.had_changed(key, imported) and self._is_edited(key))

    def _note_own_writes(self, outcome: Outcome | None) -> None:
        """Note which of the project's files the trial would have replaced, had it run there."""
        own, rules = self.own, self._rules
        assert own is not None
        wrote = FileUse(wrote=1, own=True)
        for key in rules["suspects"]:
            if own.is_changed(key):
                # Unless it is frozen, the copy that the trial started with may be another trial's.
                was_read = own.was_as_placed(key, self._notes.own_reads.get(key))
                is_doubtful = was_read and not self._manifest.is_frozen(self._manifest.path(key))
                self._extra[key] = wrote | FileUse(read="first") if is_doubtful else wrote
        if outcome is None:
            return
        made = [key for key in own.made() if not is_hidden(key) and not is_among(key, self._code["shared"])]
        clashing = [key for key in made if os.path.isfile(self._manifest.path(key)) or key in rules["hidden"]]
        clashing = [key for key in clashing if not is_among(key, rules["outputs"]) and _size(own.path(key))]
        for key in clashing[:50]:
            was_read = own.was_as_placed(key, self._notes.own_reads.get(key))
            self._extra[key] = self._extra.get(key, {}) | wrote
            if was_read:
                self._extra[key] |= self._digests_of_rewritten(key)
        if rules["folder"] == "probe" and outcome["state"] == "complete" and not (clashing or self._extra):
            for key in own.give_to_project(
                [each for each in made if not os.path.lexists(self._manifest.path(each))]
            ):
                self._extra[key] = {"wrote": 1, "new": True, "late": self.has_reported}
        elif rules["compares_files"]:
            for key in [each for each in made if _size(own.path(each)) >= LARGE_BYTES][:3]:
                built = digests.of_data(own.path(key)).partition("@")[0]
                self._extra[key] = self._extra.get(key, {}) | FileUse(built=built)

    def _loaded(self, uses: dict[str, FileUse], has_ended: bool) -> dict[str, str]:
        """The hashes that are ready, of what the attempt depends on. At its end, all of them."""
        notes, hasher, found = self._notes, self._project.hasher, {}
        made = {
            key for key, use in uses.items() if use.keys() & {"wrote", "shared", "many", "folder", "flag"}
        }
        made.update(self._rules["made"], self._rules["shared"], self._rules["outputs"])
        for key, stamp in notes.inputs(has_ended):
            if key in self._hashed or key in notes.writes or key in notes.shared:
                continue
            self._hashed.add(key)
            if self._manifest.is_frozen(self._manifest.path(key)):
                found[key] = hasher.of_frozen(key)
            elif stamp is None:
                found[key] = ""
            elif not is_among(key, made):
                self._hashing[key] = hasher.of_file(key, self._stamp_in_project(key, stamp))
        made.update(key for key, use in uses.items() if use.get("new"))
        made.add(self._manifest.key(os.path.dirname(self._files.root)))
        for key in [each for each in notes.patterns if each not in self._hashed]:
            self._hashed.add(key)
            is_own = self.own and self._rules["is_as_frozen"] and not key.endswith(digests.CONTENTS)
            root = self.own.root if self.own and is_own else self._code["root"]
            self._hashing[key] = hasher.of_pattern(root, key, functools.partial(is_among, keys=made))
        for key in [key for key, future in self._hashing.items() if has_ended or future.done()]:
            if digest := self._hashing.pop(key).result():
                found[key] = digest
        return found

    def _stamp_in_project(self, key: str, as_read: Stamp) -> Stamp:
        """A copy in an own folder has the size and the time of the project's file."""
        return (
            as_read._replace(changed=self._unseen.at_start.get(key, as_read).changed) if self.own else as_read
        )

    # Ending

    def must_start_again(self) -> bool:
        """Whether it has read a stand-in, or one has gone from under it. The stand-in is removed."""
        if not self._code["home"]:
            return False
        for key in self._notes.stand_ins:
            if host_copy.is_disputed(self._code["root"], key):
                self._notes.obstacles.append(("disputed", key))
            else:
                host_copy.lift(self._code["root"], key)
        return bool(self._notes.stand_ins)

    def reviewed(self, outcome: Outcome) -> Outcome:
        """The attempt's outcome, unless its files show that it cannot be trusted."""
        must_start_again = self.must_start_again()
        if error := self._obstacle():
            return {"state": "blocked", "error": error, "spoiled": True}
        if not self._code["home"]:
            return outcome
        lifted = host_copy.lifted(self._code["root"])
        if must_start_again or (lifted != self._lifted_at_start and outcome["state"] == "failed"):
            return {"state": "terminated", "spoiled": True, "words": "it read a file that was not sent"}
        if outcome["state"] not in ("complete", "failed"):
            return outcome
        where = self.own.path if self.own else self._manifest.path
        if lacked := sorted(
            key for key in lifted if not os.path.lexists(where(key)) and not self._is_made(key)
        ):
            return lacking(outcome, lacked)
        climbed = [key for key in self._notes.absent if key.startswith("../")]
        return outcome | {"missed": climbed[:20]} if climbed else outcome

    def _is_made(self, key: str) -> bool:
        return is_among(key, {*self._rules["made"], *self._rules["outputs"]})

    def _obstacle(self) -> str | None:
        notes, home = self._notes, self._code["home"]
        for kind, key in notes.obstacles:
            return _OBSTACLES[kind].format(key)
        for key in notes.absent:
            if home and f"{key}/".startswith(f"{home}/") and not is_hidden(key):
                return _OBSTACLES["absolute"].format(key)
        for key in self._unseen.changes if home else ():
            source = host_copy.source_of(Path(self._code["root"]), key)
            is_through = (
                key in self._unseen.at_start and source and _is_same_file(source, self._manifest.path(key))
            )
            if is_through and not is_among(key, self._code["shared"]) and not self._is_made(key):
                return _OBSTACLES["changed"].format(key)
        return None

    def close(self) -> None:
        gang = self._order["gang"]
        if self.own:
            self.own.close(*((gang["node"], gang["nodes"]) if self._files.shared else (0, 1)))


_OBSTACLES = {
    "disputed": (
        "The project's {0} differs from the cluster's, and trials could read either. For the project's, name it in "
        "include= or --include. For the cluster's, have git ignore it and no longer track it."
    ),
    "refused": (
        "The trial tried to change {0}, which is this host's own file, in a large folder. It was not changed. If each "
        'trial should have its own, add it to outputs=. If trials may change it, give shared=["{0}"].'
    ),
    "changed": (
        "{0} changed while a trial ran, and it is a large file that the project's copy on this host only links to. "
        "Check that file. If each trial should have its own, add it to outputs=. If trials may change it, give "
        'shared=["{0}"].'
    ),
    "walked": (
        "The trial walks a folder that holds {0}, which has too many files to mirror, so the walk would skip it. "
        "Walk {0} by its own name, or follow links, as os.walk(…, followlinks=True) and glob.glob do."
    ),
    "climbed": (
        "The trial runs in a folder of its own, and {0} leads more than two folders above the project. Use an absolute "
        "path, or a link in the project."
    ),
    "absolute": (
        "The trial uses {0}, which is a path on your own machine. On this host the project is in another place. Use a "
        "path that is relative to the working directory, or to __file__."
    ),
}


def lacking(outcome: Outcome, unsent: list[str]) -> Outcome:
    """The outcome of an attempt that looked in vain for these paths, which the user's own machine has."""
    words = (
        f"The trial looked for {', '.join(unsent[:3])}, which is here, but was not sent to its host: git ignores it, "
        "it is outside the project, or it may hold a secret. Name it in include= or --include; or put one on each host."
    )
    if unsent and outcome["state"] == "complete":
        return {"state": "blocked", "error": words, "spoiled": True}
    return outcome | {"error": f"{outcome['error']}\n{words}"} if unsent and "error" in outcome else outcome


def _made_folder(key: str, was_there: bool, is_late: bool, outcome: Outcome | None) -> FileUse:
    if not was_there:
        return {"folder": True, "late": True} if is_late else {"folder": True}
    last_line = outcome.get("error", "").strip().rpartition("\n")[2] if outcome else ""
    if last_line.startswith("FileExistsError") and last_line.rstrip("'/").endswith(os.path.basename(key)):
        return {"wrote": 1, "read": "first"}  # It wanted the folder to itself.
    return {}


def _is_news(sent: FileUse, use: FileUse, has_ended: bool) -> bool:
    """While a trial runs, a file that merely goes on changing is news only as the count of that doubles."""
    if has_ended or sent.keys() != use.keys() or "unseen" not in use:
        return sent != use
    return use.get("replaced", 0) >= max(2 * sent.get("replaced", 0), 1)


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _is_same_file(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False
