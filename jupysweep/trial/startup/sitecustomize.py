"""Runs at the start of each Python process that a trial starts, which has this folder on its PYTHONPATH."""

import importlib
import os
import sys
import types


def _install() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info >= (3, 8) and "JUPYSWEEP_RUNNER" in os.environ:
        # This interpreter may lack jupysweep, so the hooks load as a package of their own. It has
        # jupysweep's folder, and does not run the __init__.py there, which needs a newer Python.
        package = sys.modules["_jupysweep_trial"] = types.ModuleType("_jupysweep_trial")
        package.__path__ = [os.path.dirname(os.path.dirname(here))]
        importlib.import_module("_jupysweep_trial.trial.startup.hooks").install_for_new_process()

    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")  # The user's own, which this file would otherwise hide.
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


_install()
