"""Serve the folder's files to a runner that does not see them, and take in those that it sends."""

import os

from jupysweep.disk import write_sparsely
from jupysweep.permissions import make_private
from jupysweep.record.folder import Folder
from jupysweep.spec.command import variables_of
from jupysweep.trial.node.files import CHUNK_BYTES, code_files
from jupysweep.trial.process.checkpoints import PICKLED
from jupysweep.trial.protocol import FileAnswer, FileRequest, Order


def answer(folder: Folder, order: Order, request: FileRequest) -> FileAnswer:
    """Carry out a "list", "read" or "write", within the paths that the attempt's order names."""
    paths, script = order["paths"], order["script"]
    allowed = [paths["dir"], paths["checkpoints"], *paths["outputs"]]
    if request["op"] != "write":
        allowed += filter(None, [*code_files(order), paths["restore"]])
    relative = os.path.normpath(request["path"])
    path = folder.path / relative
    try:
        if not any(f"{relative}/".startswith(f"{each}/") for each in allowed):
            raise PermissionError(13, f"{relative} is not this trial's")
        if request["op"] == "list":
            files = [each for each in (path, *path.rglob("*")) if each.is_file()]
            return {"op": "file", "files": [str(each.relative_to(folder.path)) for each in files]}
        if request["op"] == "read":
            with path.open("rb") as source:
                source.seek(request["offset"])
                return {"op": "file", "data": source.read(CHUNK_BYTES)}
        (path if "data" not in request else path.parent).mkdir(parents=True, exist_ok=True)
        if "data" in request:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as target:
                target.truncate(target.seek(request["offset"]))
                if path.name == PICKLED or (script and variables_of(script["command"])):
                    make_private(target.fileno())
                write_sparsely(target, request["data"])
                if request["last"] and relative.startswith(paths["checkpoints"]):
                    target.flush()
                    os.fsync(target.fileno())
    except OSError as error:
        return {"op": "file", "errno": error.errno, "error": f"{error.strerror}: {path}"}
    return {"op": "file"}
