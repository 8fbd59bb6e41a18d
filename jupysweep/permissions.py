"""Keep what can hold a secret from other users of a shared disk."""

import contextlib
import os
import stat


def make_private(path: str | os.PathLike[str] | int) -> None:
    """Leave a file or folder to its owner; and to its group, if the umask or an ACL lets the group write."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    private = mode & ~stat.S_IRWXO & ~(0 if mode & stat.S_IWGRP else stat.S_IRWXG)
    if private != mode:
        with contextlib.suppress(PermissionError):  # It is a colleague's, who has shared it.
            os.chmod(path, private)
