"""The errors that jupysweep raises on purpose."""

import contextlib
import difflib
import errno
import os
import re
import reprlib
import sys
import warnings
from collections.abc import Iterable, Iterator


class SweepError(Exception):
    """The base of every error that jupysweep raises on purpose."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook. The message names the cause and the fix; our frames would only bury it.
        return [f"\x1b[31mSweepError\x1b[0m: {self}"]


class BadInput(SweepError, ValueError):
    """What the user gave cannot be used. Nothing was created or submitted."""


class TooLarge(BadInput):
    """A trial asks for more than a node has."""


class OpenQuestion(SweepError):
    """An edit has put costly results at stake, and the user has yet to say what it means."""


class NewerFormat(SweepError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the sweep has {what}, which is from a newer jupysweep. Upgrade jupysweep.")


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, 100, 100

    def repr_int(self, x: int, level: int) -> str:
        return (
            repr(x) if x.bit_length() < 128 else f"a number of about {x.bit_length() * 0.30103:,.0f} digits"
        )


brief = _Brief().repr  # What a user gave, for a message: short, whatever its size.


def did_you_mean(word: object, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence, with a leading space, that offers the nearest known word; or nothing."""
    near = difflib.get_close_matches(word[:200], list(known), 1, likeness) if isinstance(word, str) else []
    return f" Did you mean {near[0]!r}?" if near else ""


def see(page: str) -> str:
    """A sentence that ends a message, and names the manual's page about it."""
    return f"See docs/{page}.md in jupysweep's manual."


def warn(words: str) -> None:
    """Give a warning that points at the user's own line, which Python quotes."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("jupysweep", "IPython", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(words, stacklevel=level)


def require(what: str, *modules: str) -> None:
    """Refuse, in one line, what needs a package that is an extra and is not installed."""
    import importlib.util

    if missing := [
        name.replace("sklearn", "scikit-learn") for name in modules if not importlib.util.find_spec(name)
    ]:
        raise BadInput(f"{what} needs {' and '.join(missing)}: pip install {' '.join(missing)}")


def is_full_disk(error: BaseException | None) -> bool:
    """Whether an error, or one that led to it, is a full disk or a spent quota."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__context__
    return False


def explain(error: Exception) -> str:
    """Our own error is its message. Any other is a bug, and needs its traceback."""
    import traceback  # Every trial imports this module.

    return str(error) if isinstance(error, SweepError) else "".join(traceback.format_exception(error))


RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?")


def exception_in(output: str) -> int | None:
    """The number of the line that names the exception of the last traceback, even if the traceback's start is cut off.

    torchrun ends with a traceback of its own that only says that a rank failed. The rank's comes first.
    """
    found, in_frames = None, False
    for number, line in enumerate(output.splitlines()):
        line = RANK_PREFIX.sub("", line)
        if line.startswith(('  File "', "Traceback (most")):
            in_frames = True
        elif in_frames and line[:1].strip():
            in_frames = False
            if found is None or "ChildFailedError" not in line:
                found = number
    return found


def tail(path: str | os.PathLike[str], lines: int = 20) -> str:
    """The last lines of a log, to quote in an error; nothing if there is none."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 8192))
            return "\n".join(file.read().decode(errors="replace").rstrip().splitlines()[-lines:])
    except OSError:
        return ""


@contextlib.contextmanager
def importing(module: str, package: str) -> Iterator[None]:
    """Say in one line that a module of ours lacks the library that it is for."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0].removeprefix("pytorch_") != module.rpartition(".")[2]:
            raise
        raise ImportError(f"{module} needs {package}: pip install {package}") from None


def require_version(module: str, version: str, oldest: str) -> None:
    """Refuse a library that is older than the oldest which the module of ours with its name is tested on."""
    library = module.rpartition(".")[2]
    has, needs = ([int(number) for number in re.findall(r"\d+", each)[:2]] for each in (version, oldest))
    if has < needs:
        raise ImportError(
            f"{module} needs {library} {oldest} or later, not {version}: pip install -U {library}"
        )
