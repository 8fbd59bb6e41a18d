"""A trial's own folder: a real directory that looks like the project, and whose new files end up in `trial.dir`."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from jupysweep.project.select import KINDS
from jupysweep.spec.paths import is_among, way_to
from jupysweep.trial.node import host_copy, project_tree, scan, trees
from jupysweep.trial.node.project_tree import Item, Plan
from jupysweep.trial.protocol import Code, FileRules
from jupysweep.trial.startup import links
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.workplace import LEVELS
from jupysweep.trial.startup.writes import original_of

_MAX_NEIGHBOURS = (
    1000,
    200,
)  # In the folders above the project, the nearest first. Others are linked on first use.


class OwnFolder:
    """It lies at `top`, which mirrors the second folder above the project. Beside it is a list of what was put there.

    Attributes:
        root: Where the project's root is in it.
        names: For each file or folder that the trial has made there, by its key, its name in `trial_dir`.
    """

    def __init__(self, top: str, trial_dir: str, code: Code, sweep: str, attempt: int) -> None:
        self._top, self._trial_dir, self._code, self._sweep, self._attempt = (
            top,
            trial_dir,
            code,
            sweep,
            attempt,
        )
        above = [each or "root" for each in f"/{code['root']}".split("/")[-LEVELS:]]
        self.root = os.path.join(top, *above)
        self._cwd_key = os.path.relpath(code["cwd"], code["root"])
        self.cwd = self.path(self._cwd_key)
        self._placed: dict[
            str, list[int] | str | None
        ] = {}  # A copy's size and time, a link's target, or a folder.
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
        """What earlier attempts of the trial made is put back first."""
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
        for key in (each for each in self._code["shared"] if is_among(each, rules["outputs"])):
            os.makedirs(os.path.dirname(manifest.path(key)), exist_ok=True)  # The trial makes only its own.
        try:
            for key, item in project_tree.with_folders(self._plan(manifest, rules)):
                self._place(key, item, manifest)
        finally:
            with open(f"{self._top}.json", "w") as file:
                about = {"attempt": self._attempt, "root": os.path.relpath(self.root, self._top)}
                file.write(
                    json.dumps(
                        about | {"placed": self._placed, "outputs": [*rules["outputs"], *rules["hidden"]]}
                    )
                )

    def join(self) -> None:
        """Another node of the trial has built it, on a disk that this one shares."""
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
        except (
            FileNotFoundError,
            NotADirectoryError,
            PermissionError,
        ):  # It has gone, or is not ours to read.
            if item.kind == "copy":
                trees.remove(Path(path))
            return
        if item.kind == "folder":
            self._placed[key] = None
        elif item.kind == "symlink":
            self._placed[key] = item.source
        elif item.kind != "link":
            self._placed[key] = _mark(os.stat(path))

    def _plan(self, manifest: Manifest, rules: FileRules) -> Plan:
        root, shared = self._code["root"], {*self._code["shared"], *rules["shared"]}
        left_out = {*rules["outputs"], *rules["hidden"]}
        needed = {
            each for key in (*left_out, *rules["copied"], *shared) for each in way_to(os.path.dirname(key))
        }
        needed = {key for key in needed if not is_among(key, left_out | shared)} | set(way_to(self._cwd_key))
        needed |= {manifest.key(folder) for folder, names in manifest.folders.items() if _has_python(names)}
        with_code = [manifest.key(each) for each in manifest.folders]
        plan = project_tree.like(root, with_code, needed, self._sweep, copies_small_files=False)
        plan |= self._neighbours(needed)
        for key, item in list(plan.items()):
            if item.kind == "link" and rules["is_as_frozen"] and _is_new(manifest, key, rules):
                del plan[key]
            elif item.kind == "link" and (key.endswith(".py") or key in rules["made"]):
                # A script must find itself here, and C code must not write through to another trial's file.
                plan[key] = Item("copy", item.source) if project_tree.is_small(item.source) else item
        plan |= project_tree.frozen_files(manifest)
        if left_out or shared:
            was_folder = {key for key in rules["outputs"] if os.path.isdir(manifest.path(key))} - set(
                rules["made"]
            )
            plan = {k: v for k, v in plan.items() if not (is_among(k, left_out) or is_among(k, shared))}
            plan |= dict.fromkeys(was_folder, Item("folder"))
        plan |= dict(self._originals(manifest, rules))
        for key in rules["copied"]:
            path = manifest.path(key)
            if key in rules["suspects"] and manifest.is_frozen(path):
                plan[key] = Item("frozen", path)
            else:
                plan[key] = (
                    Item("symlink", os.readlink(path)) if _is_folder_link(path) else Item("copy", path)
                )
        for key in rules["made"]:  # A folder that trials made is there only for what it holds.
            if plan.get(key) == Item("folder") and not _holds_a_file(plan, key):
                plan = {k: v for k, v in plan.items() if not is_among(k, [key])}
        return plan | {key: Item("link", manifest.path(key)) for key in shared if not os.path.isabs(key)}

    def _neighbours(self, needed: set[str]) -> Plan:
        """What lies beside the project, and beside its parent, so that paths such as ../data work."""
        plan: Plan = {}
        root = self._code["root"]
        for level, limit in enumerate(_MAX_NEIGHBOURS, 1):
            way_down = os.path.normpath(root + "/.." * (level - 1))
            for entry in scan.entries_of(os.path.dirname(way_down), limit) or []:
                if entry.path != way_down:
                    plan["../" * level + entry.name] = Item("link", entry.path)
        for key in sorted(each for each in needed if each.startswith("../")):
            plan[key] = Item("folder")
            for entry in scan.entries_of(os.path.normpath(f"{root}/{key}"), None) or []:
                plan.setdefault(f"{key}/{entry.name}", Item("link", entry.path))
        return plan

    def _originals(self, manifest: Manifest, rules: FileRules) -> Iterator[tuple[str, Item]]:
        """Files that trials have replaced in the project start as they were before."""
        for key, was_read in rules["originals"].items():
            sources = [original_of(self._sweep, key), *host_copy.sources_of(self._code, key)]
            source = next(filter(os.path.isfile, sources), None)
            if manifest.is_frozen(manifest.path(key)):
                yield key, Item("frozen", manifest.path(key))
            elif source and (was_read or project_tree.is_small(source)):
                yield key, Item("copy", source)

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
        if made and not os.path.lexists(
            self.cwd
        ):  # A path that the trial has reported still leads to its file.
            os.makedirs(os.path.dirname(self.cwd), exist_ok=True)
            os.symlink(
                os.path.relpath(os.path.realpath(self._trial_dir), os.path.dirname(self.cwd)), self.cwd
            )
        os.unlink(f"{self._top}.json")


def _mark(about: os.stat_result) -> list[int]:
    return [about.st_size, about.st_mtime_ns]


def _has_python(names: dict[str, object]) -> bool:
    return any(name.endswith(".py") for name in names)


def _is_folder_link(path: str) -> bool:
    return os.path.islink(path) and os.path.isdir(path)


def _holds_a_file(plan: Plan, folder: str) -> bool:
    return any(key.startswith(f"{folder}/") and item.kind != "folder" for key, item in plan.items())


def _is_new(manifest: Manifest, key: str, rules: FileRules) -> bool:
    """Whether it is code or a config that the project has gained since it was frozen, and that no trial made."""
    path = manifest.path(key)
    is_unknown = os.path.dirname(path) in manifest.whole and manifest.entry(path) is None
    return is_unknown and key.endswith(KINDS) and os.path.basename(key)[0] != "." and key not in rules["made"]
