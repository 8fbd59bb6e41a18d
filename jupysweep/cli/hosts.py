"""Do one thing on each SSH host at once."""

import asyncio
import os
import shlex
import sys

from jupysweep.clusters.ssh.host import MARK_VARIABLE, Host, HostError
from jupysweep.clusters.ssh.sync import listing, sync
from jupysweep.errors import SweepError
from jupysweep.spec.code.project import root_of
from jupysweep.spec.places import SSH
from jupysweep.spec.values import plural

_STATS = (
    'echo "$(nproc) cores, load $(cut -d" " -f1 /proc/loadavg),"'
    """ "$(awk '/^MemAvailable/ {printf "%.0f", $2 / 1048576}' /proc/meminfo) GB free"; """
    "if command -v nvidia-smi >/dev/null; then nvidia-smi --format=csv,noheader "
    "--query-gpu=index,name,utilization.gpu,memory.used,memory.total | sed 's/^/GPU /'; else echo no GPUs; fi"
)
_KILL = (
    "pids=$(grep -lszxF {mark} /proc/[0-9]*/environ | cut -d/ -f3); "
    '[ -z "$pids" ] || kill -KILL $pids 2>/dev/null; echo "ended $(echo $pids | wc -w) processes"'
)


def on_hosts(place: SSH, action: str, command: list[str]) -> None:
    width = max(map(len, place.hosts))
    files = listing(root_of(os.getcwd())) if action == "sync" else {}

    async def act(host: Host) -> None:
        if action == "sync":
            folder, sent = await sync(host, root_of(os.getcwd()), files)
            print(f"{host.name:{width}} | {plural(sent, 'file')} sent to {folder}")
            return
        # One word is a line for the shell, as with ssh. Several are arguments, and stay as they are.
        line = command[0] if len(command) == 1 else shlex.join(command)
        script = {
            "stats": _STATS,
            "kill": _KILL.format(mark=f"{MARK_VARIABLE}={host.workdir}"),
            "exec": f"mkdir -p -m 700 {host.workdir} && cd {host.workdir} || exit; {line}",
        }[action]
        process = await host.start(script, marked=action == "exec")
        process.stdin.write_eof()
        while said := await process.stdout.readline():
            print(f"{host.name:{width}} | {said.rstrip()}", flush=True)
        if (status := (await process.wait()).returncode) != 0:
            raise host.error("the connection closed." if status is None else f"exit status {status}.")

    async def succeeds(host: Host) -> bool:
        try:
            async with host.connected():
                await act(host)
        except HostError as error:
            print(error, file=sys.stderr)
            return False
        return True

    async def everywhere() -> list[bool]:
        return await asyncio.gather(
            *(succeeds(Host(name, place, root_of(os.getcwd()))) for name in place.hosts)
        )

    failed = [name for name, worked in zip(place.hosts, asyncio.run(everywhere()), strict=True) if not worked]
    if failed:
        raise SweepError(f"{action} failed on {', '.join(failed)}.")
