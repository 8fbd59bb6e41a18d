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

from jupysweep.driver.launch import PARENT_ENDED, dask_driver
from jupysweep.driver.machine.events import Post, Stop
from jupysweep.places.dask import servers
from jupysweep.record.folder import Folder
from jupysweep.record.store import Store
from jupysweep.spec.places import place_from_json


def _watch_parent(parent: int, post: Post) -> None:
    # A fork of the parent may hold the pipe open after the parent itself is gone.
    while os.getppid() == parent and not select.select([sys.stdin], [], [], 1)[0]:
        pass
    post(Stop(PARENT_ENDED))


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
    store = Store(Folder(Path(settings["path"])))
    sys.path += store.state.definition.objective.import_path  # For a user's own sampler or pruner.
    driver = dask_driver(store, settings["name"], place_from_json(settings["place"]))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: driver.post(Stop({"outcome": "stopped", "why": "a signal"})))
    if not settings["detach"]:
        threading.Thread(target=_watch_parent, args=(settings["parent"], driver.post), daemon=True).start()
    driver.run()
    os._exit(0)  # Dask's own exit handlers would wait for servers that hold nothing.


if __name__ == "__main__":
    main()
