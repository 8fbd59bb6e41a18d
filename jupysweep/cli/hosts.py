"""Do one thing on each SSH host at once."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import sys
from pathlib import Path

import jupysweep as js
from jupysweep.driver.file_transfer import host_folder
from jupysweep.errors import BadInput, SweepError
from jupysweep.places.ssh.host import Connection, HostError
from jupysweep.places.ssh.sync import sync
from jupysweep.project.select import listing
from jupysweep.project.walk import root_of
from jupysweep.record.folder import Folder, default_root, sweeps_in
from jupysweep.spec.places import SSH
from jupysweep.spec.values import Json, plural

_STATS = (
    'echo "$(nproc) cores, load $(cut -d" " -f1 /proc/loadavg),"'
    """ "$(awk '/^MemAvailable/ {printf "%.0f", $2 / 1048576}' /proc/meminfo) GB free"; """
    "if command -v nvidia-smi >/dev/null; then nvidia-smi --format=csv,noheader "
    "--query-gpu=index,name,utilization.gpu,memory.used,memory.total | sed 's/^/GPU /'; else echo no GPUs; fi"
)
_BIN = "import os, sys; print(os.path.dirname(sys.executable))"


def _place(sweeps: list[Path], given: Json) -> SSH:
    """As the first of these sweeps that ran on any of the hosts had it, with the options given on top."""
    hosts = SSH(given.pop("ssh")).hosts if "ssh" in given else None
    for path in sweeps:
        with contextlib.suppress(SweepError):
            last = js.open(path).last_place()
            if isinstance(last, SSH) and (not hosts or set(hosts) & set(last.hosts)):
                given = last.arguments() | given
                return SSH(hosts or last.hosts, **{k: v for k, v in given.items() if k != "hosts"})
    if not hosts:
        raise BadInput("say which hosts, as in --ssh gpu1,gpu2.")
    return SSH(hosts, **given)


async def _execute(host: Connection, script: str, label: str, mark: str | None) -> None:
    process = await host.start(script, mark)
    process.stdin.write_eof()
    while said := await process.stdout.readline():
        print(f"{label} | {said.rstrip()}", flush=True)
    if (status := (await process.wait()).returncode) != 0:
        raise host.error("the connection closed." if status is None else f"exit status {status}.")


def _in_the_copy(host: Connection, command: list[str]) -> str:
    # One word is a line for the shell, as with ssh. Several are arguments, and stay as they are.
    line = command[0] if len(command) == 1 else shlex.join(command)
    folder, find = shlex.quote(host.workdir), " || ".join(f"{each} -c '{_BIN}'" for each in host.pythons)
    exports = "".join(f"export {name}={shlex.quote(value)}; " for name, value in host.options["env"].items())
    path = f"bin=$( ({find}) 2>/dev/null </dev/null | tail -n 1); PATH=${{bin:+$bin:}}$PATH; "
    return f"{exports}{path}mkdir -p -m 700 {folder} && cd {folder} || exit; {line}"


async def _fetch(host: Connection, folder: Folder) -> str:
    python, _, _ = await host.find_python([])
    base = shlex.quote(f"{host.workdir}.sweeps/{folder.id}")
    said = (
        await (await host.start(f"{python} -P -m jupysweep.trial.node.remote_node {base}")).communicate()
    )[0]
    if not (match := re.search(r"^jupysweep-left (.*)$", said, re.MULTILINE)):
        raise host.error(f"cannot list what trials left: {said.strip()[-300:]}")
    left, home = json.loads(match[1]), host_folder(folder, host.name)
    async with host.connection.start_sftp_client(path_errors="surrogateescape") as sftp:
        for name, path in left.items():
            if not (target := Path(os.path.normpath(home / name))).is_relative_to(home):
                raise host.error(f"it names a file outside its folder: {name!r}.")
            target.parent.mkdir(parents=True, exist_ok=True)
            await sftp.get(path, target, preserve=True, follow_symlinks=True)
    return f"{plural(len(left), 'file')} fetched to {home}"


def on_hosts(action: str, words: list[str], given: Json) -> None:
    if not words and action in ("exec", "fetch"):
        raise BadInput(
            "exec takes a command, as in `hosts exec --ssh h1,h2 -- nvidia-smi`; fetch, a sweep's name."
        )
    if len(words) > 1 and action != "exec":
        raise BadInput(f"only exec takes a command. {action} takes a sweep's name.")
    sweep = js.open(words[0]) if words and action != "exec" else None
    latest = sorted(sweeps_in(default_root()), key=lambda path: -(path / "ledger").stat().st_mtime)[:20]
    place = _place([sweep.path] if sweep else latest, given)
    root = sweep.view.definition.objective.top if sweep else root_of(os.getcwd())
    width = max(map(len, place.hosts))
    files = listing(root, place.include, os.getcwd()) if action == "sync" else {}

    async def act(host: Connection) -> None:
        label = f"{host.name:{width}}"
        if action == "sync":
            folder, sent = await sync(host, root, files)
            print(f"{label} | {plural(sent, 'file')} sent to {folder}")
        elif action == "kill":
            print(f"{label} | {await host.kill(sweep.view.folder.id if sweep else '')}")
        elif action == "fetch" and sweep:
            print(f"{label} | {await _fetch(host, sweep.view.folder)}")
        elif action == "exec":
            await _execute(host, _in_the_copy(host, words), label, "exec")
        else:
            await _execute(host, _STATS, label, None)

    async def succeeds(host: Connection) -> bool:
        try:
            async with host.connected():
                await act(host)
        except HostError as error:
            print(error, file=sys.stderr)
            return False
        return True

    async def everywhere() -> list[bool]:
        return await asyncio.gather(*(succeeds(Connection(name, place, root)) for name in place.hosts))

    failed = [name for name, worked in zip(place.hosts, asyncio.run(everywhere()), strict=True) if not worked]
    if failed:
        raise SweepError(f"{action} failed on {', '.join(failed)}.")
