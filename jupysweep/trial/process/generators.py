"""Save the global random generators with a checkpoint, and set them again in a resumed trial.

A resumed trial runs its setup again, and must draw the same data split as before. It may call `js.restore()` before or
after that setup. So the generators are set only when it is back in the loop that made the checkpoint.
"""

import ast
import base64
import functools
import inspect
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

Loop = ast.For | ast.While
Lines = tuple[int, int]  # Where a loop begins, and where the generators are set.
Function = tuple[str, str]  # A function's file name, without its folder, and its qualified name.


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


def _resume_lines() -> dict[Function, Lines]:
    """The user's innermost loop around the report; with no loop, the line after each of the user's calls.

    What the head of an outermost loop draws is setup, such as folds. The head of an inner loop draws anew each time,
    as a shuffle does. Lines count from their function's first, so that an edit elsewhere does not move them.
    """
    after_calls: dict[Function, Lines] = {}
    loops: list[tuple[CodeType, Loop]] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if _is_users(code):
            loops += [(code, loop) for loop in _loops_around(code.co_filename, code.co_firstlineno, line)]
            after_calls.setdefault(_function_of(code), (line + 1 - code.co_firstlineno,) * 2)
    if not loops:
        return after_calls
    code, loop = loops[0]
    target = loop.lineno if len(loops) > 1 else loop.body[0].lineno
    return {_function_of(code): (loop.lineno - code.co_firstlineno, target - code.co_firstlineno)}


@functools.cache
def _loops_around(file: str, first_line: int, line: int) -> list[Loop]:
    """The loops around `line`, within the function that starts at `first_line`. The innermost comes first."""
    loops = (node for node in ast.walk(_parsed(file)) if isinstance(node, ast.For | ast.While))
    around = [
        loop
        for loop in loops
        if first_line <= loop.lineno and loop.body[0].lineno <= line <= (loop.body[-1].end_lineno or 0)
    ]
    return sorted(around, key=lambda loop: -loop.lineno)


def _yielding_loop(code: CodeType) -> Loop | None:
    """The outermost loop around a generator's first `yield`."""
    last_line = max(line or 0 for _, _, line in code.co_lines())
    yields = (node for node in ast.walk(_parsed(code.co_filename)) if isinstance(node, ast.Yield))
    first = min(
        (node.lineno for node in yields if code.co_firstlineno <= node.lineno <= last_line), default=0
    )
    loops = _loops_around(code.co_filename, code.co_firstlineno, first)
    return loops[-1] if loops else None


def _parsed(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return ast.parse("")


def _is_users(code: CodeType) -> bool:
    return not (is_installed(code.co_filename) or code.co_filename.startswith("<frozen"))


def _function_of(code: CodeType) -> Function:
    # A notebook names a cell's file by its kernel's process, but the trial runs the same pickle on every attempt.
    return os.path.basename(code.co_filename), code.co_qualname


class Continuation:
    """Traces the thread that has restored a checkpoint, and sets the generators when it reaches the saved line."""

    def __init__(self, saved: bytes) -> None:
        self._states, self._lines = pickle.loads(saved)
        self._names = {name for _, name in self._lines}
        self._is_done = self._is_at_loop = False
        if sys.gettrace() is None:  # A debugger keeps its own.
            for frame, line in traceback.walk_stack(sys._getframe()):
                if lines := self._lines.get(_function_of(frame.f_code)):
                    frame.f_trace = self._on_line
                    self._is_at_loop |= line - frame.f_code.co_firstlineno >= lines[0]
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
        # A generator of the user's that feeds the loop may do the training itself.
        is_feeding = self._is_at_loop and code.co_flags & inspect.CO_GENERATOR and _is_users(code)
        if is_feeding and (loop := _yielding_loop(code)):
            self._lines[_function_of(code)] = (loop.body[0].lineno - code.co_firstlineno,) * 2
            return self._on_line
        return (
            self._on_line if code.co_qualname in self._names and _function_of(code) in self._lines else None
        )

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        if event != "line":
            return self._on_line
        line = frame.f_lineno - frame.f_code.co_firstlineno
        head, target = self._lines[_function_of(frame.f_code)]
        self._is_at_loop |= line >= head
        if line < target:
            return self._on_line
        self.finish()
        return None
