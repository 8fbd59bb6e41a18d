"""Copy the project to a host: only what has changed, and only into jupysweep's own folder."""

import asyncio
import contextlib
import json
import os
import posixpath
from pathlib import PurePosixPath

import asyncssh

from jupysweep.places.ssh.host import Connection
from jupysweep.spec.values import Json

_AT_ONCE = 16


async def sync(host: Connection, root: str, wanted: Json) -> tuple[str, int]:
    """Returns the copy's absolute path, and how many files were sent. Only what was once sent is ever removed."""
    try:
        async with host.connection.start_sftp_client(path_errors="surrogateescape") as sftp:
            await sftp.makedirs(host.workdir, asyncssh.SFTPAttrs(permissions=0o700), exist_ok=True)
            base = str(await sftp.realpath(host.workdir))
            return base, await _update(sftp, root, base, wanted)
    except asyncssh.SFTPBadMessage:
        raise host.error(
            "its shell prints something as it starts, which breaks SFTP. "
            "Have ~/.bashrc, or its like, print only in an interactive shell."
        ) from None
    except (asyncssh.SFTPError, asyncssh.ChannelOpenError) as error:
        raise host.error(
            f"cannot copy the project to {host.workdir} ({error}). It needs SFTP, and room there; workdir= moves it."
        ) from None


async def _update(sftp: asyncssh.SFTPClient, root: str, base: str, wanted: Json) -> int:
    manifest, before = f"{base}/.jupysweep-manifest", {}
    with contextlib.suppress(asyncssh.SFTPNoSuchFile, ValueError):
        async with sftp.open(manifest) as file:
            before = json.loads(await file.read())
    there = await _sizes(sftp, base, {posixpath.dirname(name) for name in before})
    for name in before:
        if name not in wanted or (isinstance(before[name], str) and before[name] != wanted[name]):
            with contextlib.suppress(asyncssh.SFTPNoSuchFile):
                await sftp.remove(f"{base}/{name}")
    emptied = {
        str(each) for name in before.keys() - wanted.keys() for each in PurePosixPath(name).parents[:-1]
    }
    for folder in sorted(emptied, reverse=True):
        with contextlib.suppress(asyncssh.SFTPError):  # It still holds something.
            await sftp.rmdir(f"{base}/{folder}")
    changed = [
        name
        for name, about in wanted.items()
        if before.get(name) != about
        or name not in there
        or (isinstance(about, list) and there[name] != (about[0], about[1] // 10**9))
    ]
    for folder in sorted({posixpath.dirname(name) for name in changed} - {""}):
        await sftp.makedirs(f"{base}/{folder}", exist_ok=True)
    queue = iter(changed)

    async def send() -> None:
        # A running trial may be reading the old file, so the new one takes its place whole.
        draft = f"{base}/.jupysweep-draft-{os.urandom(6).hex()}"
        for name in queue:
            if isinstance(wanted[name], str):
                await sftp.symlink(wanted[name], draft)
            elif not os.path.isfile(os.path.join(root, name)):  # It has gone since it was listed.
                continue
            else:
                await sftp.put(os.path.join(root, name), draft, preserve=True, follow_symlinks=True)
            try:
                await sftp.posix_rename(draft, f"{base}/{name}")
            except asyncssh.SFTPFailure:
                await sftp.remove(draft)
                raise asyncssh.SFTPFailure(f"a folder is in the way of {name}: remove it there") from None

    await asyncio.gather(*(send() for _ in range(_AT_ONCE)))
    async with sftp.open(manifest, "w") as file:
        await file.write(json.dumps(wanted))
    return len(changed)


async def _sizes(sftp: asyncssh.SFTPClient, base: str, folders: set[str]) -> dict[str, object]:
    """The size and time of what is in these folders now. Someone may have removed or changed a file there."""
    found: dict[str, object] = {}
    queue = iter(folders)

    async def look() -> None:
        for folder in queue:
            with contextlib.suppress(asyncssh.SFTPError):
                for each in await sftp.readdir(f"{base}/{folder}"):
                    found[posixpath.join(folder, str(each.filename))] = each.attrs.size, each.attrs.mtime

    await asyncio.gather(*(look() for _ in range(_AT_ONCE)))
    return found
