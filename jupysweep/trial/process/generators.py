"""Save the global random generators with a checkpoint, and set them again in a resumed trial.

A resumed trial runs its setup again, and must draw the same data split as before. It may call `js.restore()` before or
after that setup. So the generators are set only when it is back in the loop that made the checkpoint.
"""

import ast
import base64
import functools
import linecache
import os
import pickle
import random
import sys
import traceback
import zlib
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from jupysweep.trial.startup.installed import is_installed

Place = tuple[str, str]  # A function's file name, without its folder, and its qualified name.


def random_states() -> str:
    """The states of Python's, NumPy's and torch's generators. As text, torch loads them even with `weights_only`."""
    numpy_random, torch = sys.modules.get("numpy.random"), _torch()
    states: list[Any] = [random.getstate(), numpy_random.get_state() if numpy_random else None]
    if torch:
        states.append(torch.get_rng_state().numpy())
        if torch.cuda.is_initialized():
            states.append(torch.cuda.get_rng_state().numpy())
    return base64.b64encode(pickle.dumps(states)).decode()


def set_random_states(text: str) -> None:
    own, numpys, *torchs = pickle.loads(base64.b64decode(text))
    random.setstate(own)
    if numpys is not None:
        import numpy

        numpy.random.set_state(numpys)
    if torch := _torch():
        for setter, state in zip((torch.set_rng_state, torch.cuda.set_rng_state), torchs, strict=False):
            setter(torch.from_numpy(state))


def _reseed(text: str) -> None:
    """For several ranks, of which only the first has saved. Ranks that drew alike still do, and others still differ."""
    salt = zlib.crc32(text.encode())
    random.seed(random.getrandbits(32) ^ salt)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(int(numpy_random.randint(2**31)) ^ salt)
    if torch := _torch():
        torch.manual_seed(int(torch.randint(2**31, ())) ^ salt)


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "get_rng_state") else None


def snapshot() -> bytes:
    """The states, and where a resumed trial should take them on. Call it within the report."""
    return pickle.dumps((random_states(), _resume_lines()))


def _resume_lines() -> dict[Place, int]:
    """The body of the user's innermost loop around the report; with no loop, the line after each of the user's calls.

    Lines count from their function's first, so that an edit elsewhere in the file does not move them.
    """
    after_calls: dict[Place, int] = {}
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if is_installed(code.co_filename) or code.co_filename.startswith("<frozen"):
            continue
        if (body := _loop_body(code.co_filename, code.co_firstlineno, line)) is not None:
            return {_place(code): body - code.co_firstlineno}
        after_calls.setdefault(_place(code), line + 1 - code.co_firstlineno)
    return after_calls


@functools.cache
def _loop_body(file: str, first_line: int, line: int) -> int | None:
    """The first line in the innermost loop around `line`, within the function that starts at `first_line`."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return None
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While))
    around = (
        loop.body[0].lineno
        for loop in loops
        if first_line <= loop.lineno and loop.body[0].lineno <= line <= (loop.body[-1].end_lineno or 0)
    )
    return max(around, default=None)


def _place(code: CodeType) -> Place:
    # A notebook names a cell's file by its kernel's process, but the trial runs the same pickle on every attempt.
    return os.path.basename(code.co_filename), code.co_qualname


class Continuation:
    """Traces the thread that has restored a checkpoint, and sets the generators when it reaches the saved line."""

    def __init__(self, saved: bytes) -> None:
        self._states, self._lines = pickle.loads(saved)
        self._names = {name for _, name in self._lines}
        self._is_done = False
        if sys.gettrace() is None:  # A debugger keeps its own.
            for frame, _ in traceback.walk_stack(sys._getframe()):
                frame.f_trace = self._on_call(frame, "call", None)
            sys.settrace(self._on_call)

    def finish(self) -> None:
        """Set the generators now, unless that is done. The trial's next checkpoint calls it at the latest."""
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
        if self._is_done:
            return
        self._is_done = True
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            _reseed(self._states)
        else:
            set_random_states(self._states)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        return self._on_line if code.co_qualname in self._names and _place(code) in self._lines else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        if event == "line" and frame.f_lineno - code.co_firstlineno >= self._lines[_place(code)]:
            self.finish()
            return None
        return self._on_line
