"""What a rank prints. It comes through a pipe, so neither a full disk nor the cap on its file costs a metric."""

from collections.abc import Callable

from jupysweep.errors import exception_in, is_full_disk

MAX_BYTES = 100 << 20
_END_BYTES = 1 << 20
_GAP = b"\n[jupysweep: some output is left out here]\n"


class Log:
    """A rank's log, capped in size. `write` puts bytes at an offset, and ends the file there."""

    def __init__(self, write: Callable[[int, bytes], None]) -> None:
        self._write, self._size = write, 0
        self._end, self._unwritten = bytearray(), bytearray()

    def add(self, data: bytes, is_urgent: bool) -> None:
        self._end += data
        del self._end[:-_END_BYTES]
        self._unwritten += data
        if is_urgent or len(self._unwritten) >= _END_BYTES:
            self.flush()

    def flush(self, touch: bool = False) -> None:
        if self._size + len(self._unwritten) > MAX_BYTES:
            self._size, self._unwritten = MAX_BYTES // 2, bytearray(_GAP + self._end)
        try:
            if self._unwritten or touch:
                self._write(self._size, bytes(self._unwritten))
        except OSError as error:
            if not is_full_disk(error):
                raise
            if len(self._unwritten) > _END_BYTES // 2:
                self._unwritten[: -_END_BYTES // 8] = _GAP
        else:
            self._size, self._unwritten = self._size + len(self._unwritten), bytearray()

    def tail(self) -> str:
        """The log's last lines, after the exception of any traceback that a long message has pushed out of them."""
        last = self._end[-8192:].decode(errors="replace").rstrip().splitlines()[-20:]
        recent = self._end[-1 << 16 :].decode(errors="replace").rstrip().splitlines()[-200:]
        at, hidden = exception_in("\n".join(recent)), len(recent) - len(last)
        if at is not None:
            frame = max(n for n in range(at) if 'File "' in recent[n] or "Traceback" in recent[n])
            if frame < hidden:
                shown = [line[:1000] for line in recent[frame : min(at + 3, hidden)]]
                if at + 3 < hidden:
                    shown.append("…")
                last = shown + last
        return "\n".join(last)
