"""Run benchmarks, all of them by default, and write their tables into docs/benchmarks.md. It needs root.

Usage: python -m benchmarks [NAME ...]
"""

import contextlib
import importlib
import os
import subprocess
import sys
import tempfile

from benchmarks import REPOSITORY
from benchmarks.overhead import PEERS_ENV

NAMES = (
    "overhead",
    "costs",
    "freezing",
    "watching",
    "data",
    "digits",
    "epochs",
    "search",
    "advice",
    "scale",
    "groups",
    "workspace",
    "reports",
    "tpe",
    "slots",
    "panel",
    "utilisation",
    "login",
    "nfs",
    "chaos",
)
PEERS = (
    "ray[tune]",
    "optuna",
    "optuna-integration",
    "distributed",
    "scikit-learn",
    "syne-tune",
    "huggingface-hub",
)


def main():
    from rigs import network

    names = sys.argv[1:] or NAMES
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from {', '.join(NAMES)}.")
    if {"overhead", "digits", "epochs", "search"} & set(names) and not PEERS_ENV.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS_ENV], check=True)
        subprocess.run([PEERS_ENV / "bin/pip", "install", "--quiet", *PEERS], check=True)
    if not network.isolate():
        sys.exit("The benchmarks run in a network of their own, which needs root on Linux.")
    os.environ["PATH"] = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each new process would time the compiler.
    page = REPOSITORY / "docs/benchmarks.md"
    for name in names:
        with tempfile.TemporaryDirectory(prefix="") as scratch, contextlib.chdir(scratch):
            found = importlib.import_module(f"benchmarks.{name}").run()
        print(f"{name}\n{found}\n", flush=True)
        before, start, rest = page.read_text().partition(f"<!-- {name} -->")
        page.write_text(f"{before}{start}\n\n{found}\n\n{rest[rest.index('<!-- end -->') :]}")


main()
