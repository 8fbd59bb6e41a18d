"""The driver's own process. Its settings are one line of standard input, whose closing ends it."""

import json
import logging
import os
import resource
import select
import signal
import sys
import threading
import warnings
from pathlib import Path

from jupysweep.driver.launch import PARENT_ENDED, DaskDrivers
from jupysweep.places.dask import servers
from jupysweep.record.folder import Folder
from jupysweep.spec.places import place_from_json


def _watch_parent(parent: int, drivers: DaskDrivers) -> None:
    # A fork of the parent may hold the pipe open after the parent itself is gone.
    while os.getppid() == parent and not select.select([sys.stdin], [], [], 1)[0]:
        pass
    drivers.stop(PARENT_ENDED)


def main() -> None:
    line = sys.stdin.readline()
    if not line:
        return
    settings = json.loads(line)
    logging.disable(logging.INFO)
    logging.getLogger("distributed.scheduler").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "Couldn't detect a suitable IP address")
    sys.setswitchinterval(0.001)  # So that a sampler's thread cannot keep a report waiting.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    servers.configure()
    drivers = DaskDrivers(
        Folder(Path(settings["path"])), settings["name"], place_from_json(settings["place"])
    )
    sys.path += drivers.state.definition.objective.import_path  # For a user's own sampler or pruner.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: drivers.stop({"outcome": "stopped", "why": "a signal"}))
    if not settings["detach"]:
        threading.Thread(target=_watch_parent, args=(settings["parent"], drivers), daemon=True).start()
    drivers.run()
    os._exit(0)  # Dask's own exit handlers would wait for servers that hold nothing.


if __name__ == "__main__":
    main()
