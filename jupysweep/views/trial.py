"""A trial as users see it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
from collections.abc import Container, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import jupysweep
from jupysweep.errors import BadInput, SweepError, warn
from jupysweep.record import inputs, layout
from jupysweep.record.folder import Folder
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord, read_spans
from jupysweep.spec.names import TrialInput
from jupysweep.spec.values import Json
from jupysweep.trial.process import checkpoints
from jupysweep.views.events import why_ended
from jupysweep.views.media import Media, media_of
from jupysweep.views.usage import TrialUsage, trial_usage


class Trial(TrialInput):
    """A trial as it was when it was read. Its history, log, checkpoint and usage are read when they are asked for.

    Attributes:
        number: Its number in the sweep, from 0.
        params: Its parameters.
        error: Why it failed, with the traceback of an exception. Otherwise None.
        state: "waiting", "running", "complete", "pruned", "stopped", "failed" or "discarded".
        discarded: The reason, if it is discarded.
        metrics: The last value of each; or, if it has a `best_step`, the values then.
        user_attrs: The attributes that an Optuna objective has set.
        candidate: The number of its candidate's first trial.
        history: A dict for each report, with its `step`.
        attempts: How many times it has been started.
        endings: Why each of those ended.
        code: The version of the code that it belongs to; None until it starts.
        earlier: Whether that is not the sweep's current code, so that its result does not count.
        resources: What its last attempt had; None until it starts.
        out_of_memory: Whether it failed because it ran out of memory.
        parent: Under PBT, the number of the trial whose checkpoint it started from.
    """

    def __init__(self, folder: Folder, state: State, record: TrialRecord, live: Container[str]) -> None:
        self._folder, self._record, self._objective = folder, record, state.goal.name
        self._claim: Mapping[str, Any] = record.attempts[-1].claim if record.attempts else {}
        self._driver = state.drivers.get(self._claim.get("driver", ""))
        self._spans = record.spans()
        self.number = record.number
        self.state = record.seen_state(live)
        self.params: Json = copy.deepcopy(record.params)
        self.metrics: Json = dict(record.metrics)
        self.attempts = len(record.attempts)
        self.error, self.out_of_memory = record.error, record.is_out_of_memory
        self.resources = record.resources
        self.code = record.code if record.attempts else None
        self.earlier, self.discarded = record.is_earlier, record.discarded
        self._code = state.versions[record.code].objective if record.code in state.versions else None
        self.host: str | None = self._claim.get("hosts", [None])[0]
        self.parent: int | None = record.lineage["parent"] if record.lineage else None
        self.tags, self.candidate = list(record.tags), record.first.number
        self.endings = [why_ended(each.end) for each in record.attempts if each.end]
        self._best = record.best()
        self.best_step = self._best[0] if self._best else None
        self.user_attrs = record.notes("user")

    @cached_property
    def history(self) -> list[Json]:
        return [dict(report["row"]) for report in read_spans(self._spans)]

    @property
    def defaults(self) -> Json:
        """The function's other arguments, which kept their defaults. Those that are not JSON are left out."""
        if self._code is None:
            return {}
        found = dict(self._code.defaults)
        with contextlib.suppress(OSError):  # Only its owner can read it.
            found |= self._folder.load_code(self._code.other_defaults) if self._code.other_defaults else {}
        names = self._code.accepts or found
        return {name: found[name] for name in names if name in found and name not in self.params}

    @property
    def usage(self) -> TrialUsage:
        """Its `seconds`, `cpu_seconds`, `gpu_utilisation`, and `peak_memory` and `peak_gpu_memory` in bytes."""
        return trial_usage(self._record)

    @property
    def run_id(self) -> str:
        """An id that is the same on every attempt and rank, for a logger's run."""
        return self._folder.run_id(self.number)

    @property
    def dir(self) -> Path:
        """The folder for the trial's own files."""
        return self._folder.fetch(layout.trial_dir(self.number), self._stamp)

    @property
    def media(self) -> list[Media]:
        """Its pictures, tables and files, each with `name`, `step`, `kind` and `path`."""
        return media_of(self._folder, self.number)

    @property
    def _stamp(self) -> int | None:
        return None if self.state == "running" else self.attempts

    @property
    def provenance(self) -> Json:
        """What ran its last attempt: command, hosts, devices, code, git commit and package versions."""
        versions = self._driver.versions if self._driver else {}
        return {
            "command": self._record.notes("run").get("command"),
            **{key: self._claim.get(key) for key in ("hosts", "devices", "git")},
            "code": self.code,
            "versions": versions.get(self.host) or versions.get(None, {}),
        }

    @property
    def _saved(self) -> str | None:
        return self._best[1] if self._best else self._record.restart[1]

    @property
    def checkpoint(self) -> Path | None:
        """The path of its checkpoint. It warns if that is from an earlier step than the trial's score."""
        path = self._folder.fetch(self._saved, stamp=True) if self._saved else None
        if not (path and path.exists()):
            return None
        if self.state in ("complete", "pruned") and (steps := self._steps_if_outdated()):
            warn(
                f"trial {self.number}'s checkpoint is from step {steps[0]}, and its {self._objective!r} is from step "
                f"{steps[1]}. The checkpoint is not the model that got that score. Pass checkpoint= with the last "
                "report too."
            )
        return path

    def fetch(self) -> None:
        """Bring its checkpoint, files and logs from behind a login node. They also come when they are asked for."""
        if self._saved:
            self._folder.fetch(self._saved, stamp=True)
        _ = self.dir, self.log_files

    def _steps_if_outdated(self) -> tuple[int, int] | None:
        """The steps of its checkpoint and of its score, if it trained on between them."""
        kept = 0 if self._best else self._record.restart[0]
        if not kept:
            return None
        rows = self._record.rows(kept - 1)
        saved = next(rows, None)
        if saved is None:
            return None
        later = [row["step"] for row in rows if self._objective in row and row["step"] != saved["step"]]
        # A trial may save first, and give that model's score in its next report.
        saves_first = self._objective not in saved and self._objective not in next(self._record.rows())
        return (saved["step"], later[-1]) if len(later) > saves_first else None

    def restore(self) -> Any:
        """The checkpoint of its last or best step: the object, or a `Path`; None if it has none. This unpickles it."""
        relative, path = self._saved, self.checkpoint
        if self._best and not relative:
            raise SweepError(
                f"trial {self.number} saved no checkpoint at its best step, {self.best_step}. Pass checkpoint= with "
                "each report of the objective; rerun() runs it again."
            )
        if relative and not self._record.lineage and not (self._folder.path / relative).parents[1].exists():
            raise SweepError(
                f"trial {self.number}'s checkpoint has been removed, as clean() does. rerun() makes it again."
            )
        is_dropped = self._record.lineage and not path  # PBT keeps only those that it may need.
        return checkpoints.load(self._folder.path / relative) if relative and not is_dropped else None

    def rerun(
        self, params: Mapping[str, Any] | None = None, *, resume: bool = False, name: str | None = None
    ) -> jupysweep.Sweep:
        """Return a new sweep that runs this trial again with the same seed. Call `run` on it.

        Args:
            params: Parameters to change.
            resume: Start from this trial's last checkpoint.
            name: The new sweep's name. By default it is this sweep's name with a suffix.
        """
        return self._sweep().rerun(self.number, params, resume=resume, name=name)

    def discard(self, reason: str) -> None:
        """Keep the trial on record, but count it neither as a result nor in the budget.

        Args:
            reason: Why. It is shown with the trial.
        """
        self._sweep().discard_trial(self.number, "" if reason is None else reason)

    def undiscard(self) -> None:
        """Count a discarded trial again."""
        self._sweep().discard_trial(self.number, None)

    @property
    def input_name(self) -> str:
        return f"{self._folder.name}#{self.number}"

    def as_input(self) -> Json:
        if self.state in ("running", "waiting"):
            raise BadInput(
                f"trial {self.input_name} is still {self.state}, so its checkpoint may change. Wait for it."
            )
        if self.discarded is not None:
            raise BadInput(f"trial {self.input_name} is discarded. Choose another, or call its undiscard().")
        if (item := self.checkpoint) is None:
            raise BadInput(
                f"trial {self.input_name} has no checkpoint to give to another sweep. Pass checkpoint= to js.report(), "
                "and call rerun() if it was cleaned away."
            )
        return inputs.entry_for(self._folder, self.number, item)

    def debug(self) -> Any:
        """Run it in this process, where `breakpoint()` and `%debug` work, and record nothing. Returns its result."""
        return self._sweep().debug(self.number)

    def _sweep(self) -> jupysweep.Sweep:
        return jupysweep.open(self._folder.path)

    @property
    def log_files(self) -> list[Path]:
        """The files of the trial's output, one for each attempt and rank."""
        files = []
        for attempt in range(self.attempts):
            for rank in range(self._record.attempts[attempt].claim["ranks"]):
                path = self._folder.fetch(layout.output(self.number, attempt, rank), self._stamp)
                if path.exists():
                    files.append(path)
        return files

    @property
    def log(self) -> str:
        """The trial's output as text. Where there are several attempts or ranks, a heading marks each."""
        files = [path for path in self.log_files if os.access(path, os.R_OK)]
        texts = ((log_heading(path) if len(files) > 1 else "", path.read_bytes()) for path in files)
        return "".join(heading + data.decode(errors="replace") for heading, data in texts if data)

    @property
    def silent_s(self) -> float | None:
        """Seconds since a running trial last reported or printed."""
        if self.state != "running":
            return None
        return self._folder.silent_s(self.number, self.attempts - 1)

    def to_json(self) -> Json:
        names = ("number", "state", "params", "metrics", "history", "attempts", "error", "host", "parent")
        saved = self._folder.path / self._saved if self._saved else None  # A mirror fetches nothing for this.
        paths = {
            "dir": str(self._folder.trial_dir(self.number)),
            "checkpoint": str(saved) if saved and saved.exists() else None,
        }
        more = {
            name: getattr(self, name)
            for name in (
                "run_id",
                "tags",
                "code",
                "earlier",
                "discarded",
                "candidate",
                "best_step",
                "endings",
                "provenance",
                "silent_s",
                "out_of_memory",
            )
        }
        more["resources"] = self.resources and dataclasses.asdict(self.resources)
        return {name: getattr(self, name) for name in names} | paths | more | {"usage": dict(self.usage)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and self.run_id == other.run_id

    def __hash__(self) -> int:
        return hash(self.run_id)

    def __repr__(self) -> str:
        return f"Trial({self.number}, {self.state}, params={self.params}, metrics={self.metrics})"


def log_heading(path: Path) -> str:
    _, attempt, rank = path.stem.split(".")
    return f"--- attempt {int(attempt) + 1}, rank {rank} ---\n"
