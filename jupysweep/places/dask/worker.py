"""The program that a Slurm job or an SSH host runs: its Dask workers, which end when their driver does.

Usage: python -m jupysweep.places.dask.worker SETTINGS_FILE JOB_NAME
On an SSH host the file is "-": a line of standard input. The standard streams are then the tunnel to the driver.
"""

import asyncio
import json
import logging
import os
import signal
import socket
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

from distributed.comm import connect

from jupysweep.errors import BadInput, see
from jupysweep.places.dask import servers
from jupysweep.places.dask.keys import Keys
from jupysweep.places.dask.node import NodeWorkers
from jupysweep.places.dask.uplink import Uplink
from jupysweep.places.software import versions
from jupysweep.remote.tunnel import Tunnel
from jupysweep.spec.resources import Size
from jupysweep.spec.values import Json

CONNECT_S = 8


def _fail(message: str) -> NoReturn:
    print(f"jupysweep: {message}", file=sys.stderr, flush=True)
    os._exit(1)


async def _reach(addresses: list[str], keys: Keys) -> tuple[str, str]:
    """The first of the driver's addresses that answers with the sweep's certificate, and ours towards it."""

    async def attempt(rank: int, address: str) -> tuple[str, str]:
        await asyncio.sleep(min(0.05 * rank, 1))  # Of several that work, prefer the earlier.
        comm = await connect(f"tls://{address}", CONNECT_S, **keys.security.get_connection_args("worker"))
        own = comm.local_address.removeprefix("tls://").rpartition(":")[0]
        await comm.close()
        return f"tls://{address}", own

    attempts = [asyncio.create_task(attempt(*each)) for each in enumerate(addresses)]
    for finished in asyncio.as_completed(attempts):
        try:
            found = await finished
        except Exception:
            continue
        for other in attempts:
            other.cancel()
        return found
    _fail(
        f"{socket.gethostname()} cannot reach the driver at any of {', '.join(addresses)}. "
        'If a firewall allows only some ports, name one: Slurm(scheduler_options={"port": N}). '
        f"Otherwise use js.SlurmArray, which needs no network. {see('arrays')}"
    )


def _check_versions(theirs: Json) -> None:
    for name, ours in versions().items():
        if ours != theirs[name]:
            fix = (
                f"use Python {theirs[name]}"
                if name == "Python"
                else f"install {name}=={theirs[name].split()[0]}"
            )
            _fail(
                f"{sys.executable} on {socket.gethostname()} has {name} {ours}, and the driver has "
                f"{theirs[name]}. There, {fix}; or name the driver's environment with python=."
            )


async def _watch(link: Uplink, silence_s: float) -> None:
    """Return when the driver has been silent for long: its host is gone, and nothing will close the link."""
    turns = 0  # Counted, and not timed, so that the time for which its job is suspended is left out.
    while turns < silence_s:
        heard_at = link.heard_at
        await asyncio.sleep(1)
        turns = turns + 1 if link.heard_at == heard_at else 0
    print(f"jupysweep: no message from the driver for {silence_s:g} s; leaving.", file=sys.stderr)


async def _work(settings: Json, job: str, tunnel: Tunnel | None) -> None:
    _check_versions(settings["versions"])
    os.environ.update(settings.get("env", {}))
    keys, limits = Keys(settings["pem"]), {"gpu_ids": None, "where": socket.gethostname()} | settings["fit"]
    try:
        size, known = Size.from_key(settings["size"]), {"job": job, **settings.get("known", {})}
        node = NodeWorkers(settings["driver"], size, limits, known)
    except BadInput as error:
        _fail(str(error))
    addresses = [f"127.0.0.1:{tunnel.listen()}"] if tunnel else settings["addresses"]
    scheduler, own = await _reach(addresses, keys)
    local_directory = settings.get("local_directory") and os.path.expandvars(settings["local_directory"])
    await node.start(scheduler, own, keys.security, local_directory)
    link = node.first
    told = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, told.set)
    endings: list[asyncio.Future[Any]] = [
        asyncio.ensure_future(each) for each in (told.wait(), _watch(link, settings["silence_s"]))
    ]
    await asyncio.wait([*endings, link.closed], return_when=asyncio.FIRST_COMPLETED)
    await node.close(driver_is_gone=not told.is_set())
    if tunnel:
        tunnel.flush()
    os._exit(0)


def main() -> None:
    file, job = sys.argv[1:]
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    servers.configure()
    try:
        settings = json.loads(sys.stdin.readline() if file == "-" else Path(file).read_bytes())
    except FileNotFoundError:
        _fail(
            f"{file} is not there. Either the driver has ended, or this node does not see the sweep's folder: "
            "then put it on a shared disk with root=. "
            f"{see('slurm')}"
        )
    asyncio.run(_work(settings, job, Tunnel.on_standard_streams() if file == "-" else None))


if __name__ == "__main__":
    main()
