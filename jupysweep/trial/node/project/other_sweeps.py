"""The record of which sweep last wrote each of a project's files. It lies beside the sweeps of one root."""

import contextlib
import hashlib
import os

_FOLDER = ".written"


def last_writer(sweep: str, path: str, own_id: str) -> str | None:
    """Put this sweep on record as the file's writer. Returns the id of another that was on record before."""
    record = os.path.join(os.path.dirname(sweep), _FOLDER, hashlib.sha256(os.fsencode(path)).hexdigest()[:20])
    before = None
    with contextlib.suppress(OSError), open(record) as file:
        before = file.read()
    if before != own_id:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(record), exist_ok=True)
            with open(record, "w") as file:
                file.write(own_id)
    return before if before and before != own_id else None
