"""A command objective on its node: its arguments and files, its W&B settings, and the metrics that it prints."""

import functools
import json
import math
import os
import re
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jupysweep.permissions import make_private
from jupysweep.spec.formats.command import as_passed, carriers, expand, not_passed, variables_of
from jupysweep.spec.formats.yaml_text import dump_yaml
from jupysweep.spec.objects import replaced
from jupysweep.spec.values import Json
from jupysweep.trial.node import process_events, unused
from jupysweep.trial.node.printed.scraper import Ambiguous, Row, Scraper
from jupysweep.trial.protocol import Order, Script
from jupysweep.trial.startup.parsers import PASSED_VARIABLE

_READ_BYTES = 1 << 20


class Command:
    """The command of one attempt. Metrics that its script reports or logs outrank those that it prints."""

    def __init__(
        self,
        order: Order,
        script: Script,
        objects: list[tuple[list[str], Json]],
        folder: Path,
        cwd: str,
        outputs: list[str],
        frozen: Callable[[Path], bytes | None],
    ) -> None:
        own = folder / ".jupysweep"
        params = order["call"]["params"]
        for path, entry in objects:
            params = replaced(params, path, entry["plain"])
        self._order, self._script, self._cwd = order, script, cwd
        self._passed = as_passed(script["command"], params, script["varying"])
        # A launcher may hand a parameter on in a variable. These only happen to have a parameter's value.
        texts = set(map(str, self._passed["varying"].values()))
        self._passed["inherited"] = [name for name, value in os.environ.items() if value in texts]
        self._secrets = {name: os.environ.get(name, "") for name in variables_of(script["command"])}
        if self._secrets:  # Scripts print their arguments, and W&B and Hydra save them.
            for output in outputs:
                Path(output).touch()
                make_private(output)
            make_private(folder)

        def write(name: str, text: str | bytes) -> str:
            own.mkdir(exist_ok=True)
            draft = own / f"{name}.{order['gang']['node']}"  # Each node of a gang writes the same files.
            draft.write_bytes(text.encode() if isinstance(text, str) else text)
            return str(draft.replace(own / name))

        def locate(config: Path) -> Path:
            data = frozen(config)
            return config if data is None else Path(write(f"frozen-{config.name}", data))

        expanded = functools.partial(
            expand,
            optional=script["optional"],
            run_id=order["run_id"],
            trial_dir=str(folder),
            interpreter=sys.executable,
            cwd=cwd,
            write=write,
            locate=locate,
        )
        self.argv = expanded(script["command"], params)
        self.recorded = shlex.join(expanded(script["command"], params, secret=True))
        paths_only = functools.partial(expanded, write=lambda name, _: str(own / name))
        self._carriers = carriers(script["command"], params, script["varying"], paths_only)
        sweep_params = {"wandb_version": 1, **{name: {"value": value} for name, value in params.items()}}
        self.variables = {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]),
            PASSED_VARIABLE: write("passed.json", json.dumps(self._passed)),
            "WANDB_MODE": "offline",
            "WANDB_SWEEP_ID": order["run_id"].rpartition("-")[0],
            "WANDB_RUN_ID": order["run_id"],
            "WANDB_SWEEP_PARAM_PATH": write("wandb-params.yaml", dump_yaml(sweep_params)),
            "WANDB_DIR": str(folder),
            "WANDB_ERROR_REPORTING": "false",
        }
        self._unread = bytearray()
        self._scraper = Scraper(order["call"]["metrics"], order["call"]["score"] == "best", self._settings)
        self.address = ""  # Of rank 0's runner socket, beside which its processes leave their event files.
        self._held: list[Row] = []
        self._doubt: Ambiguous | None = None
        self._scored_at = math.inf  # When the objective first came.
        self._expected = self._promised = self._heard = False
        self.rest: Json = {}  # The pairs that were printed after the last row.

    @property
    def is_scraped(self) -> bool:
        return not self._heard

    @property
    def printed_rows(self) -> int:
        return self._scraper.count

    def expect_reports(self, is_promised: bool) -> None:
        """Note that the script may report for itself, so that its printed metrics may not count.

        An ambiguous one is then not raised until the end. If `is_promised`, its printed rows are held back too.
        """
        self._expected, self._promised = True, self._promised or is_promised

    def heard_report(self) -> None:
        self._heard, self._held = True, []
        self._scored_at = min(self._scored_at, time.monotonic())

    def printed(self, data: bytes) -> bool:
        """Take in some of its output. Returns whether that is enough to read at once."""
        if not (self._heard or self._doubt):
            self._unread += data
        return len(self._unread) >= _READ_BYTES

    def read_output(self, ended: bool = False, well: bool = False) -> list[Row]:
        """New rows from the output.

        Raises:
            Ambiguous: What it prints is all that there is to go by, and could mean two things.
        """
        if self._heard:
            return []
        data, self._unread = bytes(self._unread), bytearray()
        try:
            if data:
                self._hold(self._scraper.feed(data))
            if well and not self._doubt:
                rows, self.rest = self._scraper.finish()
                self._hold(rows)
        except Ambiguous as error:
            self._doubt = error
        if self._doubt and self._script["needs_metric"] and (well or not (ended or self._expected)):
            raise self._doubt
        if self._promised and not ended:
            return []
        rows, self._held = self._held, []
        return rows

    @property
    def printed_names(self) -> list[str]:
        return list(self._scraper.names)

    @property
    def in_rows(self) -> set[str]:
        """The names that its printed rows have had."""
        return self._scraper.in_rows

    def misread(self, address: str) -> str | None:
        """What to say if the script is not running with the parameters that are on record."""
        dropped, unpassed = process_events.unread(address, self._script["unpassed"])
        if dropped:
            return (
                f"The script does not know {', '.join(map(repr, dropped))}: its parser dropped that argument. "
                "Use the script's own name for the parameter, or take it out of the space."
            )
        if unpassed:
            return f"The trial did not get its parameters: {not_passed(self._script['command'], unpassed)}"
        return None

    def why_unused(self, address: str) -> str | None:
        return unused.why_unused(address, self._carriers, self.argv, self._cwd) if self._carriers else None

    def _settings(self) -> set[tuple[str, float]]:
        """The numbers that the script was given or has parsed, by the last part of their names."""
        parsed = [each for event, each in process_events.events(self.address) if event == "parsed"]
        return {
            (name.rpartition(".")[2], value)
            for each in [self._passed["values"], *parsed]
            for name, value in each.items()
        }

    def returned(self) -> Json:
        """What a Hydra application's `main` has returned, by the objectives' names."""
        call = self._order["call"]
        value: Any = next(
            (each for event, each in reversed(process_events.events(self.address)) if event == "returned"), {}
        )
        if isinstance(value, dict):
            return value
        is_in_order = len(value) == len(call["metrics"]) and len(set(call["signs"])) == 1
        return dict(zip(call["metrics"], value, strict=True)) if is_in_order else {}

    def hidden_death(self, address: str) -> str | None:
        values = [str(value) for value in self._order["call"]["params"].values()]
        marks = [*values, self._order["run_id"], "/.jupysweep/"] if values else [""]
        _, text, _ = unused.shell_script(self.argv, self._cwd)
        guarded = " ".join(
            line for line in text.splitlines() if re.search(r"\|\||^\s*(?:if|until|while)\b", line)
        )
        return process_events.hidden_death(address, marks, self._scored_at, guarded)

    def redacted(self, text: str) -> str:
        for name, value in self._secrets.items():
            if len(value) > 3:
                text = text.replace(value, f"${{envvar:{name}}}")
        return text

    def _hold(self, rows: list[Row]) -> None:
        while rows and not rows[0].follows and self._held and self._held[-1].count >= rows[0].count:
            self._held.pop()
        self._held += rows
        if rows:
            self._scored_at = min(self._scored_at, time.monotonic())
