"""Serve the folder's files to a runner that does not see them, and take in those that it sends."""

import contextlib
import os
import re
from pathlib import Path

from jupysweep.permissions import make_private
from jupysweep.project.listing import listing, unsent_of
from jupysweep.record.folder import Folder
from jupysweep.spec.formats.command import variables_of
from jupysweep.spec.objective import Objective
from jupysweep.trial import trees
from jupysweep.trial.node.files import Files, checkpoint_folders, code_files
from jupysweep.trial.process.checkpoints import measure
from jupysweep.trial.protocol import PROJECT, FileAnswer, FileInfo, FileRequest, Order


def host_folder(folder: Folder, host: str) -> Path:
    """The folder for what trials have written on a host, outside their own folders."""
    return folder.hosts / re.sub(r"[^\w.@-]|^\.", "_", host)


class FileServer:
    """Answers file requests. An attempt reaches only the paths in its order, and what may be sent of the project."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._project: dict[str, FileInfo] = {}

    def answer(self, order: Order, request: FileRequest, objective: Objective) -> FileAnswer:
        try:
            if request["path"].partition("/")[0] == PROJECT:
                return self._of_project(objective, request)
            return self._of_folder(order, request)
        except OSError as error:
            return {"op": "file", "errno": error.errno, "error": f"{error.strerror}: {request['path']}"}

    def _of_project(self, objective: Objective, request: FileRequest) -> FileAnswer:
        root, name = objective.top, request["path"].partition("/")[2]
        if request["op"] == "which":
            return {
                "op": "file",
                "names": [key for key in request["names"] if os.path.exists(f"{root}/{key}")],
            }
        if request["op"] == "unsent":
            return {
                "op": "file",
                "names": unsent_of(objective, self._folder.code, dict.fromkeys(request["names"])),
            }
        if request["op"] == "list":
            self._project = listing(root)
            return {"op": "file", "files": self._project}
        if request["op"] != "read" or not isinstance(self._project.get(name), list):
            raise PermissionError(13, "It is not among the files to send")
        return _read(Path(root, name), request["offset"])

    def _of_folder(self, order: Order, request: FileRequest) -> FileAnswer:
        root, op, gang = str(self._folder.path), request["op"], order["gang"]
        relative = os.path.normpath(request["path"])
        path = self._checked(order, relative, op in ("list", "read"))
        is_secret = order["script"] and variables_of(order["script"]["command"])
        if op == "prepare":
            Files(order, root).prepare()
            self._folder.hosts.mkdir(exist_ok=True)
            if is_secret:
                make_private(path)
        match op:
            case "prepare" | "list":
                files = trees.tree(root, relative)
                return {
                    "op": "file",
                    "files": {k: v for k, v in files.items() if "/.before-attempt-" not in k},
                }
            case "read":
                return _read(path, request["offset"])
            case "write":
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as log:
                    log.truncate(log.seek(request["offset"]))
                    if is_secret:
                        make_private(log.fileno())
                    log.write(request["data"])
            # Of a checkpoint's files, the first node's count.
            case "put" if not (
                gang["node"] and relative.startswith(order["paths"]["checkpoints"]) and path.exists()
            ):
                chunk = request.get("offset", 0), request.get("data", b""), request.get("last", True)
                trees.put(path, request["entry"], f"{order['trial']}-{gang['node']}", *chunk)
            case "remove":
                with contextlib.suppress(OSError):  # A folder may still hold what another node has sent.
                    if path.is_dir() and not path.is_symlink():
                        path.rmdir()
                    else:
                        path.unlink()
            case "commit":
                named = path.parent.rename(f"{path.parent}{measure(path)}")
                return {"op": "file", "path": self._folder.relative(named / path.name)}
        return {"op": "file"}

    def _checked(self, order: Order, relative: str, is_read: bool) -> Path:
        paths, root = order["paths"], self._folder.path
        if relative.startswith("hosts/"):
            own = host_folder(self._folder, order["gang"]["hosts"][order["gang"]["node"]])
            relative = self._folder.relative(own / relative.partition("/")[2])
        allowed = [paths["dir"], paths["checkpoints"], *paths["outputs"], "hosts"]
        if is_read:
            allowed += [*code_files(order), *checkpoint_folders(order)]
        path = root / relative
        real = path.resolve() if is_read else path.parent.resolve() / path.name  # It may have sent a link.
        if not any(
            path.is_relative_to(root / each) and real.is_relative_to((root / each).resolve())
            for each in allowed
        ):
            raise PermissionError(13, "It is not this trial's")
        return path


def _read(path: Path, offset: int) -> FileAnswer:
    with path.open("rb") as source:
        source.seek(offset)
        return {"op": "file", "data": source.read(trees.CHUNK_BYTES)}
