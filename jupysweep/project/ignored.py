"""What git ignores. Outside a repository, a .gitignore still counts."""

import functools
from pathlib import Path

from pathspec import GitIgnoreSpec

from jupysweep.project.walk import git
from jupysweep.spec.paths import is_among, way_to

Rules = list[tuple[Path, GitIgnoreSpec]]  # The nearest first.


def rules_of(folder: Path) -> Rules:
    if not (folder / ".gitignore").is_file():
        return []
    text = (folder / ".gitignore").read_text(encoding="utf-8-sig", errors="surrogateescape")
    return [(folder, GitIgnoreSpec.from_lines(text.splitlines()))]


def outer_rules(root: Path) -> Rules:
    """The rules of the repository around `root`; none if they ignore `root` itself, which is wanted."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    rules = [rule for parent in root.parents if parent.is_relative_to(top) for rule in rules_of(parent)]
    return [] if is_ignored_by(root, True, rules) else rules


def is_ignored_by(path: Path, is_folder: bool, rules: Rules) -> bool:
    slash = "/" if is_folder else ""
    for base, spec in rules:
        verdict = spec.check_file(f"{path.relative_to(base)}{slash}").include
        if verdict is not None:
            return verdict
    return False


def ignored_by_git(root: str) -> list[str] | None:
    """The files and folders that a repository has and ignores. None where there is no repository."""
    return git(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_among(root: str, paths: list[str]) -> set[str]:
    """The files among these existing `paths` that git ignores."""
    keys = {path[len(root) + 1 :]: path for path in paths if path.startswith(f"{root}/")}
    names = ignored_by_git(root)
    if names is None:
        return {keys[key] for key in matching_rules(root, list(keys))}
    ignored = {name.rstrip("/") for name in names}
    return {path for key, path in keys.items() if is_among(key, ignored)}


def matching_rules(root: str, keys: list[str]) -> list[str]:
    """The keys that a .gitignore covers, whether or not they exist. A folder's key ends in a slash."""

    @functools.cache
    def rules_in(folder: Path) -> Rules:
        return rules_of(folder) + (outer_rules(folder) if folder == Path(root) else rules_in(folder.parent))

    def is_covered(key: str) -> bool:
        paths = ((Path(root, each), each != key) for each in way_to(key.rstrip("/")))
        return any(is_ignored_by(path, is_folder, rules_in(path.parent)) for path, is_folder in paths)

    return [key for key in keys if is_covered(key)]
