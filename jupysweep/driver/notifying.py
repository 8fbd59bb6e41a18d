"""Run a sweep's `notify` command, once for all its drivers."""

import shlex
import subprocess

from jupysweep.record.entries import Departure
from jupysweep.record.facts import Notice
from jupysweep.record.state.stakes import WAITING
from jupysweep.record.store import Store
from jupysweep.views.summary import Summary, group_line, group_name, number_text

LIMIT_S = 60
MAX_GROUPS = 100


def notify(store: Store, departure: Departure) -> Notice | None:
    """Call it just before a driver leaves. Returns what to say of the command, if it was run."""
    command, error = store.state.definition.notify, departure.get("error")
    word = "waiting" if departure.get("why") == WAITING else departure.get("outcome")
    if not command or word not in ("finished", "failed", "waiting"):
        return None
    store.refresh()
    if not store.publish(
        lambda state: (
            [{"op": "notify", "error": error}] if state.run.is_news(state.trials.claims, error) else []
        )
    ):
        return None
    state, folder = store.state, store.folder
    summary = Summary(folder, state, [])
    lines = [f"{folder.name}: {word} · {summary.progress}", error, *summary.problems]
    if len(state.groups) > 1:
        lines[1:1] = [f"{group_name(group)}: {group_line(group)}" for group in state.groups[:MAX_GROUPS]]
    elif best := state.groups[0].results.best:
        params = ", ".join(f"{name}={number_text(value)}" for name, value in best.params.items())
        lines.insert(1, f"Best trial {best.number}: {summary.best}\n  {params}")
    text = "\n".join([*filter(None, lines), f"Results are in {folder.path}\n"]).encode(
        errors="backslashreplace"
    )
    trouble = None
    try:
        with (folder.jobs / "notify.log").open("wb") as log:
            cwd = state.definition.objective.cwd
            subprocess.run(
                folder.load_code(command["file"]),
                input=text,
                stdout=log,
                stderr=log,
                cwd=cwd,
                timeout=LIMIT_S,
                check=True,
            )
    except subprocess.CalledProcessError as failure:
        trouble = f"exited with status {failure.returncode}"
    except subprocess.TimeoutExpired:
        trouble = f"did not end in {LIMIT_S} s"
    except OSError as failure:
        trouble = f"could not be run ({failure.strerror})"
    words = f"The notify command {trouble}. Its output is in {shlex.quote(str(folder.jobs / 'notify.log'))}."
    return {"op": "notice", "key": "notify", "text": words if trouble else ""}
