"""An attempt's project on its node: choose the folder that it runs in, and tell the driver what it does there."""

import os
from pathlib import Path

from jupysweep.spec.paths import is_among
from jupysweep.trial.node.files import Files
from jupysweep.trial.node.project import host_copy
from jupysweep.trial.node.project.dependencies import Dependencies
from jupysweep.trial.node.project.file_uses import FileUses
from jupysweep.trial.node.project.node_project import node_project
from jupysweep.trial.node.project.notes import Notes
from jupysweep.trial.node.project.observations import Observations
from jupysweep.trial.node.project.own_folder import OwnFolder
from jupysweep.trial.node.project.review import Review
from jupysweep.trial.node.project.scan import stamp_of
from jupysweep.trial.node.project.unseen import UnseenChanges
from jupysweep.trial.protocol import Code, FileUse, Order, Outcome, ToDriver, Used
from jupysweep.trial.startup.links import STAND_IN_TIME
from jupysweep.trial.startup.workplace import is_hidden


class AttemptProject:
    """The project as one attempt uses it. Call `enter` before the trial's processes start, and `close` after.

    Attributes:
        own: The trial's own folder, unless it runs in the project.
    """

    def __init__(self, order: Order, code: Code, files: Files) -> None:
        self._order = order
        self._code = code
        self._rules = order["files"]
        self._files = files
        self._named = order["script"]["named"] if order["script"] else []
        self._project = node_project(code["root"], code["snapshot"], files.root)
        self._manifest = self._project.manifest
        self.own: OwnFolder | None = None
        self._notes = Notes(self._is_own_file)
        self._unseen = UnseenChanges(code["root"], self._project.scanner, self._project.growth, self._rules)
        self._sent: dict[str, FileUse] = {}

    def frozen(self, path: Path) -> bytes | None:
        """The frozen bytes of a file, if it is frozen."""
        real = str(path.parent.resolve() / path.name)
        return self._manifest.read(real) if self._manifest.is_frozen(real) else None

    # Starting

    def enter(self, left: OwnFolder) -> None:
        """Choose where the attempt runs. `left` is its own folder, from which what was left has been recovered."""
        self._unseen.begin()
        lifted = host_copy.lifted(self._code["root"]) if self._code["home"] else set()
        edited = self._edited_before() if self._rules["folder"] == "project" else []
        if edited:
            self._rules = self._rules | {"folder": "own", "is_as_frozen": True}
        if self._rules["folder"] != "project":
            self._move_into(left)
        self._note_named_files()
        seen = Observations(
            self._code, self._rules, self._files.root, self._project, self.own, self._notes, self._unseen
        )
        sweep_id = self._order["run_id"].rpartition("-")[0]
        self._uses = FileUses(seen, sweep_id, self._named, self._files.shared)
        self._uses.note_edited(edited[:3])
        self._dependencies = Dependencies(seen)
        self._review = Review(seen, lifted)

    def _edited_before(self) -> list[str]:
        """Edits that no trial would be seen to meet: a config is gone, or the command names a file that is edited."""
        made = {*self._rules["made"], *self._rules["shared"], *self._code["shared"]}
        missing = (key for key in self._project.configs if key not in self._unseen.at_start)
        gone = [
            key for key in missing if not is_hidden(key) and not os.path.lexists(self._manifest.path(key))
        ]
        edited = [key for key in self._named if self._project.is_edited(key) and not os.path.isabs(key)]
        return [key for key in (*gone, *edited) if not is_among(key, made)]

    def _move_into(self, own: OwnFolder) -> None:
        self.own = own
        if self._order["gang"]["node"] and self._files.shared:
            own.join()
        else:
            own.build(self._manifest, self._rules)
        self._unseen.only_through_links(own)

    def _note_named_files(self) -> None:
        """Count the files that the command names as read."""
        for key in self._named:
            path = self._manifest.path(key)
            stamp = stamp_of(path)
            if stamp and (stamp.size, stamp.modified) == (0, STAND_IN_TIME * 10**9):
                self._notes.stand_ins.add(key)
            self._notes.named(key, stamp, self._manifest.is_frozen(path))

    def in_own(self, word: str) -> str:
        """A word of the command. If it is the absolute path of a frozen file, that is the one in the own folder."""
        key = self._manifest.key(word)
        if self.own and key != word and self._manifest.is_frozen(word):
            return self.own.path(key)
        return word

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
        """The uses of files that are new since the last call. With an `outcome`, the trial's processes have ended."""
        has_ended = outcome is not None
        self.take_notes(addresses)
        if has_ended:
            for address in addresses:
                self._notes.remove(address)
        self._unseen.look(has_ended, self._notes.folders_in_use())
        self._notes.share_changed_databases(lambda key: stamp_of(self._manifest.path(key)))
        if self.own:
            self.own.keep_shared()
        uses = self._uses.so_far(outcome)
        files = {key: use for key, use in uses.items() if _is_news(self._sent.get(key, {}), use, has_ended)}
        self._sent |= files
        loaded = self._dependencies.new_hashes(uses, has_ended)
        used = Used(op="used", files=files, loaded=loaded, packages=self._notes.packages)
        if self._notes.unfit:
            used["unfit"] = self._notes.unfit
        self._notes.packages, self._notes.unfit = {}, {}
        return [used] if files or loaded or used["packages"] or "unfit" in used else []

    # Ending

    def must_start_again(self) -> bool:
        """Whether the attempt has read a stand-in. The stand-in is removed."""
        return self._review.lift_stand_ins()

    def reviewed(self, outcome: Outcome) -> Outcome:
        """The attempt's outcome, unless its files show that it cannot be trusted."""
        return self._review.of(outcome)

    def close(self) -> None:
        if self.own is None:
            return
        if self._files.shared:
            self.own.close(self._order["gang"]["node"], self._order["gang"]["nodes"])
        else:
            self.own.close(0, 1)


def _is_news(sent: FileUse, use: FileUse, has_ended: bool) -> bool:
    """While a trial runs, a file that merely goes on changing is news only as the count of that doubles."""
    if has_ended or sent.keys() != use.keys() or "unseen" not in use:
        return sent != use
    return use.get("replaced", 0) >= max(2 * sent.get("replaced", 0), 1)
