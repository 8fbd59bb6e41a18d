"""A copy of the project on a cluster has links to what only the cluster has. To a trial, those are no links."""

from __future__ import annotations

import os

_readlink, _islink = os.readlink, os.path.islink


def link_target(folder: str, name: str) -> str:
    """The dot tells it from a link of the user's own."""
    return f"{folder}/./{name}"


def is_borrowed(path: str | os.PathLike[str]) -> bool:
    try:
        return "/./" in os.fsdecode(_readlink(path))
    except (OSError, ValueError):
        return False


def is_link(path: str | os.PathLike[str]) -> bool:
    """In the place of `os.path.islink`, by which a walk decides where not to go."""
    return _islink(_readlink(path) if is_borrowed(path) else path)
