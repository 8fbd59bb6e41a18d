"""Sets of a project's paths, by their keys."""

import os
from collections.abc import Container, Iterator


def way_to(key: str) -> Iterator[str]:
    """A path, and then each folder that it is in."""
    while key not in ("", "/") and not key.endswith(".."):
        yield key
        key = key.rpartition("/")[0]


def alike(key: str) -> str:
    """The pattern for the files in a file's folder that have its suffix."""
    return os.path.join(os.path.dirname(key), "*" + os.path.splitext(key)[1])


def is_among(key: str, keys: Container[str]) -> bool:
    """Whether `keys` has the path, a folder that it is in, or the pattern for the files like it."""
    return any(each in keys for each in way_to(key)) or alike(key) in keys
