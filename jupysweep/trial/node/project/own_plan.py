"""Work out what a trial's own folder holds: which paths are copies, which are links, and which are left out."""

import os
from collections.abc import Iterator

from jupysweep.project.select import KINDS
from jupysweep.spec.paths import is_among, way_to
from jupysweep.trial.node.project import host_copy, project_tree, scan
from jupysweep.trial.node.project.project_tree import Item, Plan
from jupysweep.trial.protocol import Code, FileRules
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.writes import original_of

# In the folders above the project, the nearest first. Others are linked on first use.
_MAX_NEIGHBOURS = (1000, 200)


def plan_for(code: Code, sweep: str, manifest: Manifest, rules: FileRules) -> Plan:
    """The plan for an own folder: the project as it was before the sweep, less its outputs, plus its caches."""
    shared = {*code["shared"], *rules["shared"]}
    left_out = {*rules["outputs"], *rules["hidden"]}
    needed = _real_folders(code, manifest, rules, left_out, shared)
    with_code = [manifest.key(each) for each in manifest.folders]
    plan = project_tree.like(code["root"], with_code, needed, sweep, copies_small_files=False)
    plan |= _neighbours(code["root"], needed)
    plan = _with_safe_links(plan, manifest, rules)
    plan |= project_tree.frozen_files(manifest)
    if left_out or shared:
        plan = project_tree.without(plan, left_out | shared)
        plan |= dict.fromkeys(_output_folders(manifest, rules), Item("folder"))
    plan |= dict(_originals(code, sweep, manifest, rules))
    plan |= {key: _copied_item(key, manifest, rules) for key in rules["copied"]}
    for key in rules["made"]:  # A folder that trials made is there only for what it holds.
        if plan.get(key) == Item("folder") and not _holds_a_file(plan, key):
            plan = project_tree.without(plan, [key])
    return plan | {key: Item("link", manifest.path(key)) for key in shared if not os.path.isabs(key)}


def _real_folders(
    code: Code, manifest: Manifest, rules: FileRules, left_out: set[str], shared: set[str]
) -> set[str]:
    """The keys of the folders that must be real ones, whatever their size."""
    special = (*left_out, *rules["copied"], *shared)
    parents = {each for key in special for each in way_to(os.path.dirname(key))}
    needed = {key for key in parents if not is_among(key, left_out | shared)}
    needed.update(way_to(os.path.relpath(code["cwd"], code["root"])))
    needed.update(manifest.key(folder) for folder, names in manifest.folders.items() if _has_python(names))
    return needed


def _neighbours(root: str, needed: set[str]) -> Plan:
    """The plan for what lies beside the project, and beside its parent, so that paths such as ../data work."""
    plan: Plan = {}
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


def _with_safe_links(plan: Plan, manifest: Manifest, rules: FileRules) -> Plan:
    """The plan less its links to code that is not frozen, and with copies of the small files that need them."""
    safe: Plan = {}
    for key, item in plan.items():
        if item.kind != "link":
            safe[key] = item
        elif rules["is_as_frozen"] and _is_new(manifest, key, rules):
            continue
        elif (key.endswith(".py") or key in rules["made"]) and project_tree.is_small(item.source):
            # A script must find itself here, and C code must not write through to another trial's file.
            safe[key] = Item("copy", item.source)
        else:
            safe[key] = item
    return safe


def _output_folders(manifest: Manifest, rules: FileRules) -> set[str]:
    """The outputs that were folders before any trial ran. They start empty."""
    return {key for key in rules["outputs"] if os.path.isdir(manifest.path(key))} - set(rules["made"])


def _originals(code: Code, sweep: str, manifest: Manifest, rules: FileRules) -> Iterator[tuple[str, Item]]:
    """The files that trials have replaced in the project, as they were before."""
    for key, was_read in rules["originals"].items():
        sources = [original_of(sweep, key), *host_copy.sources_of(code, key)]
        source = next(filter(os.path.isfile, sources), None)
        if manifest.is_frozen(manifest.path(key)):
            yield key, Item("frozen", manifest.path(key))
        elif source and (was_read or project_tree.is_small(source)):
            yield key, Item("copy", source)


def _copied_item(key: str, manifest: Manifest, rules: FileRules) -> Item:
    path = manifest.path(key)
    if key in rules["suspects"] and manifest.is_frozen(path):
        return Item("frozen", path)
    if _is_folder_link(path):
        return Item("symlink", os.readlink(path))
    return Item("copy", path)


def _has_python(names: dict[str, object]) -> bool:
    return any(name.endswith(".py") for name in names)


def _is_folder_link(path: str) -> bool:
    return os.path.islink(path) and os.path.isdir(path)


def _holds_a_file(plan: Plan, folder: str) -> bool:
    return any(key.startswith(f"{folder}/") and item.kind != "folder" for key, item in plan.items())


def _is_new(manifest: Manifest, key: str, rules: FileRules) -> bool:
    """Whether a file is code or a config that the project has gained since it was frozen, and no trial made."""
    path = manifest.path(key)
    is_unknown = os.path.dirname(path) in manifest.whole and manifest.entry(path) is None
    return is_unknown and key.endswith(KINDS) and os.path.basename(key)[0] != "." and key not in rules["made"]
