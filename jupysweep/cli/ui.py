"""`jupysweep ui`: the workspace in a browser. Voila serves it, with Jupyter's own authentication."""

import getpass
import json
import logging
import os
import secrets
import socket
import tempfile
from pathlib import Path

from traitlets.config import Config
from voila.app import Voila

from jupysweep.errors import BadInput

FIRST_PORT = 8866

# The page fetches nothing from elsewhere. Voila's template would ask a CDN for its icons.
_POLICY = "style-src 'self' 'unsafe-inline' blob:; font-src 'self' data:; img-src 'self' data:; frame-ancestors 'none'"


class _Server(Voila):  # type: ignore[misc]
    config_file_paths: list[str] = []  # noqa: RUF012  A user's voila.json could open it to others.

    def launch_browser(self) -> None:
        """Voila calls this once it listens."""
        port = self.port
        print(f"The workspace is at http://127.0.0.1:{port}/?token={self.token}")
        print("From another machine, first run this there:")
        print(f"    ssh -N -L {port}:127.0.0.1:{port} {getpass.getuser()}@{socket.gethostname()}")
        print("Ctrl-C ends the page. Sweeps that you start from it keep running.", flush=True)

    def exit(self, exit_status: object = 0) -> None:
        raise BadInput(f"port {self.port} cannot be used. Choose another with --port.")


def _notebook(root: Path) -> str:
    source = (
        f"import os, pathlib, jupysweep.workspace\nos.chdir({os.getcwd()!r})\n"
        f"jupysweep.workspace.Sweeps(pathlib.Path({str(root)!r}), '*', detaches=True)"
    )
    cell: dict[str, object] = {
        "id": "0",
        "cell_type": "code",
        "source": source,
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    about = {
        "title": "jupysweep",
        "kernelspec": {"name": "python3", "display_name": "Python", "language": "python"},
    }
    return json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": about, "cells": [cell]})


def serve(root: Path, port: int | None, is_dark: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="jupysweep-ui-") as folder:
        notebook = Path(folder, "jupysweep.ipynb")
        notebook.write_text(_notebook(root))
        settings = {
            "Voila": {
                "ip": "127.0.0.1",
                "port": port or FIRST_PORT,
                "port_retries": 0 if port else 50,
                "token": secrets.token_hex(24),
                "log_level": logging.ERROR,
                "tornado_settings": {
                    "headers": {"Content-Security-Policy": _POLICY},
                    "ws_ping_timeout": 30_000,
                },
            },
            "VoilaConfiguration": {"theme": "dark" if is_dark else "light", "show_tracebacks": True},
            "KernelSpecManager": {"kernel_dirs": []},  # The kernel is then this Python.
            "KernelManager": {"transport": "ipc"},  # Other users of a login node could listen on a port.
            "MappingKernelManager": {"cull_idle_timeout": 600},  # That of a page which is gone.
        }
        server = _Server(config=Config(settings))
        server.initialize([str(notebook)])
        server.start()
