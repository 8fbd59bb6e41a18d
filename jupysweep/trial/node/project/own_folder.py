"""A trial's own folder: a real directory that looks like the project, and whose new files end up in `trial.dir`."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from jupysweep.spec.paths import is_among
from jupysweep.trial import trees
from jupysweep.trial.node.project import own_plan, project_tree, scan
from jupysweep.trial.node.project.project_tree import Item
from jupysweep.trial.protocol import Code, FileRules
from jupysweep.trial.startup import links
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.workplace import LEVELS


class OwnFolder:
    """A trial's own folder, from when it is built until its new files are moved to `trial_dir`.

    It lies at `top`, which mirrors the second folder above the project. Beside it is a list of what was put there.

    Attributes:
        root: Where the project's root is in it.
        names: For each file or folder that the trial has made there, by its key, its name in `trial_dir`.
    """

    def __init__(self, top: str, trial_dir: str, code: Code, sweep: str, attempt: int) -> None:
        self._top = top
        self._trial_dir = trial_dir
        self._code = code
        self._sweep = sweep
        self._attempt = attempt
        above = [each or "root" for each in f"/{code['root']}".split("/")[-LEVELS:]]
        self.root = os.path.join(top, *above)
        self.cwd = self.path(os.path.relpath(code["cwd"], code["root"]))
        # For each key: a copy's size and time, a link's target, or None for a folder.
        self._placed: dict[str, list[int] | str | None] = {}
        self.names: dict[str, str] = {}
        self.is_open = False

    def path(self, key: str) -> str:
        return os.path.normpath(f"{self.root}/{key}")

    def recover(self) -> None:
        """Bring home what an attempt that was killed has left."""
        with contextlib.suppress(FileNotFoundError, ValueError), open(f"{self._top}.json", "rb") as file:
            left = json.load(file)
            root, self.root, self._placed = self.root, os.path.join(self._top, left["root"]), left["placed"]
            self._bring_home()
            self.root = root

    def build(self, manifest: Manifest, rules: FileRules) -> None:
        """Make the folder. What earlier attempts of the trial made is put back first."""
        if os.path.lexists(self._top):
            shutil.rmtree(self._top)
        os.makedirs(self.root)
        self.is_open = True
        self.names = rules["made_before"] | self.names if rules["resumes"] else {}
        for key, name in self.names.items():
            if os.path.lexists(saved := f"{self._trial_dir}/{name}"):
                os.makedirs(os.path.dirname(self.path(key)), exist_ok=True)
                shutil.move(saved, self.path(key))
        self._placed = {}
        for key in self._code["shared"]:
            if is_among(key, rules["outputs"]):  # The trial makes the folder around it only in its own.
                os.makedirs(os.path.dirname(manifest.path(key)), exist_ok=True)
        try:
            for key, item in project_tree.with_folders(
                own_plan.plan_for(self._code, self._sweep, manifest, rules)
            ):
                self._place(key, item, manifest)
        finally:
            about = {
                "attempt": self._attempt,
                "root": os.path.relpath(self.root, self._top),
                "placed": self._placed,
                "outputs": [*rules["outputs"], *rules["hidden"]],
            }
            with open(f"{self._top}.json", "w") as file:
                file.write(json.dumps(about))

    def join(self) -> None:
        """Use the folder that another node of the trial has built, on a disk that this one shares."""
        with open(f"{self._top}.json", "rb") as file:
            self._placed = json.load(file)["placed"]

    def _place(self, key: str, item: Item, manifest: Manifest) -> None:
        path = self.path(key)
        try:
            project_tree.place(item, path, manifest)
        except FileExistsError:  # It is the trial's own.
            if item.kind == "folder":
                self._placed[key] = None
            return
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            # It has gone, or is not ours to read.
            if item.kind == "copy":
                trees.remove(Path(path))
            return
        if item.kind == "folder":
            self._placed[key] = None
        elif item.kind == "symlink":
            self._placed[key] = item.source
        elif item.kind != "link":
            self._placed[key] = _mark(os.stat(path))

    def is_as_placed(self, key: str) -> bool:
        """Whether a path still has the copy that was put there."""
        with contextlib.suppress(OSError):
            return self._placed.get(key) == _mark(os.lstat(self.path(key)))
        return False

    def was_as_placed(self, key: str, stamp: scan.Stamp | None) -> bool:
        return stamp is not None and self._placed.get(key) == [stamp.size, stamp.modified]

    def is_changed(self, key: str) -> bool:
        """Whether the trial has replaced or changed the copy, or the user's link, that was put at a path."""
        path = self.path(key)
        if os.path.islink(path):
            return not links.is_ours(path) and os.readlink(path) != self._placed.get(key)
        return os.path.isfile(path) and not self.is_as_placed(key)

    def is_private(self, key: str) -> bool:
        """Whether a path leads to something in this folder, and not through a link."""
        return f"{os.path.realpath(self.path(key))}/".startswith(f"{self._top}/")

    def made(self) -> Iterator[str]:
        """The keys of the files, links and empty folders that the trial has made or changed."""
        pending = [("/".join([".."] * LEVELS), self._top)]
        while pending:
            folder, path = pending.pop()
            entries = [each for each in scan.entries_of(path, None) or [] if each.name != "__pycache__"]
            if (
                not entries
                and folder not in self._placed
                and not os.path.isdir(f"{self._code['root']}/{folder}")
            ):
                yield folder
            for entry in entries:
                is_way_down = f"{self.root}/".startswith(f"{entry.path}/")
                key = os.path.relpath(entry.path, self.root) if is_way_down else f"{folder}/{entry.name}"
                key = key.removeprefix("./")
                if entry.is_dir(follow_symlinks=False):
                    pending.append((key, entry.path))
                elif self._is_made(key, entry):
                    yield key

    def _is_made(self, key: str, entry: os.DirEntry[str]) -> bool:
        try:
            if entry.is_symlink():
                return not links.is_ours(entry.path) and self._placed.get(key) != os.readlink(entry.path)
            return self._placed.get(key) != _mark(entry.stat())
        except OSError:  # A running trial has just removed it.
            return False

    def name_of(self, key: str) -> str:
        """A made file's path in `trial_dir`. What lies outside the working directory goes under outside/."""
        path = self.path(key)
        base = os.path.commonpath([os.path.dirname(path), self.cwd])
        first, _, rest = os.path.relpath(path, base).partition("/")
        top = os.path.relpath(f"{base}/{first}", self.root)
        if top not in self.names:
            wanted = first if base == self.cwd else f"outside/{first}"
            names = itertools.chain([wanted], (f"project{'-' * n}/{wanted}" for n in itertools.count()))
            taken = set(self.names.values())
            is_free = (n for n in names if n not in taken and not os.path.lexists(f"{self._trial_dir}/{n}"))
            self.names[top] = next(is_free)
        return os.path.join(self.names[top], rest).rstrip("/")

    def give_to_project(self, keys: list[str]) -> list[str]:
        """Move these made files to the project. Returns their keys."""
        for key in keys:
            target = os.path.normpath(f"{self._code['root']}/{key}")
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if not os.path.isdir(target):
                shutil.move(self.path(key), draft := f"{os.path.dirname(target)}/{trees.DRAFT}-{os.getpid()}")
                os.replace(draft, target)
        return keys

    def keep_shared(self) -> None:
        """A shared file that the trial has put in place of its link, as an atomic save does, goes to the project."""
        for key in self._code["shared"]:
            path = self.path(key)
            if not os.path.isabs(key) and os.path.isfile(path) and not os.path.islink(path):
                self.give_to_project([key])
                with contextlib.suppress(FileExistsError):
                    links.link(*os.path.split(os.path.normpath(f"{self._code['root']}/{key}")), path)

    def close(self, node: int, nodes: int) -> None:
        """Move what the trial has made to `trial_dir`, and remove the rest. Of several nodes, the last does that."""
        self.is_open = False
        try:
            with open(f"{self._top}.json", "rb") as file:
                if json.load(file)["attempt"] != self._attempt:  # A later attempt has taken over.
                    return
        except FileNotFoundError:
            return
        if nodes > 1:
            os.makedirs(f"{self._top}.done-{self._attempt}/{node}", exist_ok=True)
            if len(os.listdir(f"{self._top}.done-{self._attempt}")) < nodes:
                return
            try:
                os.rename(f"{self._top}.done-{self._attempt}", f"{self._top}.closing")
            except OSError:  # Another node has ended at the same moment.
                return
            shutil.rmtree(f"{self._top}.closing")
        self.give_to_project([key for key in self.made() if is_among(key, self._code["shared"])])
        self._bring_home()

    def _bring_home(self) -> None:
        made = [(key, self.name_of(key)) for key in self.made()]
        for key, name in made:
            os.makedirs(os.path.dirname(target := f"{self._trial_dir}/{name}"), exist_ok=True)
            if not os.path.isdir(target):
                shutil.move(self.path(key), target)
        shutil.rmtree(self._top, ignore_errors=True)
        if made and not os.path.lexists(self.cwd):
            # A path that the trial has reported still leads to its file.
            parent = os.path.dirname(self.cwd)
            os.makedirs(parent, exist_ok=True)
            os.symlink(os.path.relpath(os.path.realpath(self._trial_dir), parent), self.cwd)
        os.unlink(f"{self._top}.json")


def _mark(about: os.stat_result) -> list[int]:
    return [about.st_size, about.st_mtime_ns]
