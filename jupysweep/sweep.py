"""The user's handle on a sweep. It starts drivers, and otherwise only reads the folder and adds steering."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from jupysweep import waiting
from jupysweep.clusters.slurm import arrays
from jupysweep.driver import launch
from jupysweep.errors import BadInput, SweepError, did_you_mean
from jupysweep.record import presence, steering
from jupysweep.record.defining import define, notice_edits
from jupysweep.record.folder import Folder, default_root, is_sweep, sweeps_in
from jupysweep.record.places import record_place, recorded_place
from jupysweep.record.state import State, TrialRecord
from jupysweep.record.store import Store
from jupysweep.spec.definition import read_definition
from jupysweep.spec.places import Place
from jupysweep.spec.resources import Resources
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, flag, path_text
from jupysweep.views import summary, tables, usage
from jupysweep.views.trial import Trial
from jupysweep.views.usage import Usage

if TYPE_CHECKING:
    import optuna
    import pandas
    from matplotlib.figure import Figure

_KEEP: Any = object()
_Init = TypeVar("_Init", bound=Callable[..., None])


def in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def _noting_goals(init: _Init) -> _Init:
    """A function cannot see in which order its named arguments were written."""

    @functools.wraps(init)
    def wrapper(self: Sweep, *args: Any, **kwargs: Any) -> None:
        self._goals = sorted(("minimize", "maximize"), key=[*kwargs, "minimize", "maximize"].index)
        init(self, *args, **kwargs)

    return cast(_Init, wrapper)


class Sweep:
    """A search for good parameters. It creates the folder `root/name`, or reopens it.

    Reopening applies only the arguments that changed since the last call, so it does not undo steering.

    Args:
        objective: A function, which gets the parameters as keyword arguments; or a command.
        space: Parameters by name. A list is a choice, a dict a nested space, a scalar a constant.
        name: By default the objective's, numbered.
        root: By default `$JUPYSWEEP_HOME`, else `./sweeps`.
        minimize: A metric's name, or a list; so is `maximize`. With neither, the returned number is minimized.
        trials: The total, in any state.
        timeout: No trial starts later than this after each start. In seconds, or text such as "2h".
        target: No trial starts once a complete one is this good.
        sampler: "tpe", "gp", "random", "qmc", "grid", "cmaes", a `PBT`, or an Optuna sampler.
        pruner: "asha", "hyperband", "median", "none", or an Optuna pruner.
        concurrency: The most trials at once.
        retries: More tries for a trial that fails.
        trial_timeout: An attempt that takes longer fails.
    """

    _goals: list[str]  # In the order in which they were written, which is that of a returned tuple.

    @_noting_goals
    def __init__(
        self,
        objective: Callable[..., Any] | str | list[str],
        space: Mapping[str, Any] | Space | None = None,
        *,
        name: str | None = None,
        root: str | os.PathLike[str] | None = None,
        minimize: str | list[str] | None = None,
        maximize: str | list[str] | None = None,
        trials: int | None = None,
        timeout: float | str | None = None,
        target: float | None = None,
        sampler: Any = "tpe",
        pruner: Any = None,
        seed: int | None = None,
        resources: Resources | None = None,
        concurrency: int | None = None,
        retries: int = 0,
        trial_timeout: float | str | None = None,
    ) -> None:
        if "JUPYSWEEP_LOADING" in os.environ:
            raise BadInput(
                "the objective's module makes a Sweep as it is imported. Put that in another file."
            )
        given, pickles = read_definition(
            objective,
            space=space,
            **{verb: minimize if verb == "minimize" else maximize for verb in self._goals},
            trials=trials,
            timeout=timeout,
            target=target,
            sampler=sampler,
            pruner=pruner,
            seed=seed,
            resources=resources,
            concurrency=concurrency,
            retries=retries,
            trial_timeout=trial_timeout,
        )
        self._attach(define(default_root(root), name, given, pickles))

    def _attach(self, store: Store) -> None:
        self._store = store
        self._arrays = arrays.Watch(store)
        self._last_on: Any = None

    # Running

    def start(self, on: Any = None, *, detach: bool = False) -> Self:
        """Start running, or attach to the driver that is. Returns at once; in a notebook, shows the panel.

        Args:
            on: `Local()` by default, another place, or a Dask client or cluster, which is never scaled or closed.
            detach: Keep running after this process ends.
        """
        self._launch(on, flag(detach, "detach"))
        if in_notebook():
            from jupysweep.notebook.showing import show

            show(self)
        return self

    def _launch(self, on: Any, detach: bool) -> None:
        with self._store.lock:
            notice_edits(self._store)
            launch.start(self._store, on, detach)
            self._arrays.forget()
        self._last_on = on

    def wait(self, timeout: float | str | None = None) -> Self:
        """Wait until the sweep is finished or stopped.

        Raises:
            TimeoutError: It is still going after `timeout`.
            SweepError: It cannot go on.
        """
        return self._wait(timeout, None)

    def run(self, on: Any = None) -> Self:
        """Start, then wait, with a progress bar in a terminal."""
        return self.start(on)._follow(lines=False)

    def __await__(self) -> Generator[Any, None, Self]:
        for pause_s in waiting.pauses(self, None, None, in_notebook()):
            yield from asyncio.sleep(pause_s).__await__()
        return self

    def _follow(self, lines: bool) -> Self:
        if in_notebook() or not (lines or sys.stderr.isatty()):
            return self.wait()
        from jupysweep.views.terminal import Progress

        with contextlib.closing(Progress(self.name, lines)) as progress:
            return self._wait(None, progress)

    def _wait(self, timeout: float | str | None, progress: Any) -> Self:
        notebook = in_notebook()
        with contextlib.ExitStack() as stack:
            if notebook:
                from jupysweep.notebook.showing import while_waiting

                stack.enter_context(while_waiting(self))
            for pause_s in waiting.pauses(self, timeout, progress, notebook):
                time.sleep(pause_s)
        return self

    # Steering

    def pause(self) -> None:
        """Start no more trials. Running ones finish, and idle jobs are given back."""
        self._steer(lambda state: [{"op": "pause"}])

    def resume(self) -> None:
        self._steer(lambda state: [{"op": "resume"}])
        arrays.resubmit(self._store, self._arrays)

    def stop(self) -> None:
        """End the running trials and free every job. The trials wait, and go on at the next start."""
        self._ask_to_stop()
        deadline = time.monotonic() + 45
        while self._summary().status in ("running", "paused"):
            if time.monotonic() > deadline:
                words = f"sweep {self.name!r} has not stopped yet: a driver does not answer. It stops when it does."
                warnings.warn(words, stacklevel=2)
                return
            time.sleep(0.05)

    def _ask_to_stop(self) -> None:
        self._steer(lambda state: [{"op": "stop"}])
        self._arrays.cancel()

    def stop_trial(self, number: int) -> None:
        """End a trial for good."""
        self._steer(lambda state: steering.stop_trial(state, number))

    def enqueue(self, params: Mapping[str, Any], tags: Iterable[str] | str = ()) -> int:
        """Try these parameters next; the sampler fills in any that are left out. Returns the trial's number."""
        with self._store.lock:
            self._steer_with_code(lambda state, pickles: steering.enqueue(state, params, tags, pickles))
            return len(self._store.state.trials) - 1

    def retry_failed(self) -> None:
        """Make the failed trials wait again, under their own numbers."""
        self._steer(steering.retry_failed)

    def update(
        self, *, space: Any = _KEEP, trials: int | None = _KEEP, concurrency: int | None = _KEEP
    ) -> None:
        """Change the sweep and keep its history. None lifts a limit."""
        given = {"space": space, "trials": trials, "concurrency": concurrency}
        given = {name: value for name, value in given.items() if value is not _KEEP}
        self._steer_with_code(lambda state, pickles: steering.update(state, given, pickles))

    def stack(self, number: int) -> str:
        """Where a running trial's Python threads are now."""
        with self._reading() as state:
            before, trial = len(state.stacks), steering.find_trial(state, number)
            self._steer(lambda state: steering.ask_stack(state, number))
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline and trial.state == "running":
            time.sleep(0.05)
            with self._reading() as state:
                texts = {
                    each["node"]: each["text"] for each in state.stacks[before:] if each["trial"] == number
                }
                if len(texts) == len(trial.attempts[-1].claim["hosts"]):
                    return "\n".join(texts[node] for node in sorted(texts))
        raise SweepError(f"trial {number} gave no stack: it has ended, or its node does not answer.")

    def _steer(self, decide: Callable[[State], list[Json]]) -> None:
        with self._reading():
            self._store.publish(decide)

    def _steer_with_code(self, decide: Callable[[State, dict[str, bytes]], list[Json]]) -> None:
        def entries(state: State) -> list[Json]:
            pickles: dict[str, bytes] = {}
            found = decide(state, pickles)
            self._store.folder.keep_code(pickles)
            return found

        self._steer(entries)

    # Results

    @property
    def name(self) -> str:
        return self._store.folder.name

    @property
    def path(self) -> Path:
        return self._store.folder.path

    @property
    def status(self) -> str:
        """One of "idle", "running", "paused", "finished" and "failed"."""
        return self._summary().status

    @property
    def problems(self) -> list[str]:
        """What is wrong now, in plain words."""
        return self._summary().problems

    @property
    def trials(self) -> list[Trial]:
        with self._reading() as state:
            return self._views(state.trials)

    @property
    def best(self) -> Trial | None:
        """The best complete trial; with several objectives, by the first."""
        with self._reading() as state:
            return self._views([state.best])[0] if state.best else None

    @property
    def pareto(self) -> list[Trial]:
        """The complete trials that no other beats in every objective."""
        with self._reading() as state:
            return self._views(summary.pareto_front(state))

    @property
    def jobs(self) -> list[Json]:
        """Each job that the sweep has held, with its `id`, its `state` and Slurm's `reason`."""
        with self._reading() as state:
            known = usage.jobs(state, self._summary().live)
            working = {job["id"] for job in known if job["state"] != "ended"}
            return known + [job for job in self._arrays.queued() if job["id"] not in working]

    @property
    def usage(self) -> Usage:
        with self._reading() as state:
            return usage.usage(state, self._summary().live, time.time())

    @property
    def study(self) -> optuna.Study:
        """A copy of the sweep as an Optuna study."""
        from jupysweep.views.study import to_study

        with self._reading() as state:
            return to_study(state, self.name)

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each trial, and a column for each metric and parameter."""
        with self._reading() as state:
            return tables.to_dataframe(state, self._summary().live)  # type: ignore[no-any-return]

    def plot(self, kind: str = "history", metric: str | None = None) -> Figure:
        """One of history, curves, parallel, slices, importances, pareto, timeline and lineage, of any metric."""
        from jupysweep.views.plots import draw

        with self._reading() as state:
            return draw(kind, state, self._summary().live, metric)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[State]:
        with self._store.lock:
            yield self._store.refresh()

    def _summary(self) -> summary.Summary:
        queued = self._arrays.queued()
        with self._reading() as state:
            found = summary.Summary(self._store.folder, state, queued)
            if len(found.live) < len(state.present):
                # A driver may have left in good order since the state was read.
                found = summary.Summary(self._store.folder, self._store.refresh(), queued)
            return found

    def _last_place(self) -> Any:
        """The folder knows where it last ran. Only a handle knows a password, or a user's own cluster."""
        place, own = self._store.state.place, self._last_on
        folder = self._store.folder
        own_record = record_place(folder, own) if isinstance(own, Place) else None
        return own if own is not None and own_record == place else place and recorded_place(folder, place)

    def _views(self, records: list[TrialRecord]) -> list[Trial]:
        folder, state = self._store.folder, self._store.state
        live = presence.live_drivers(folder, state)
        return [Trial(folder, state, record, live) for record in records]

    def __repr__(self) -> str:
        return f"<Sweep {self.name!r}: {self._summary().line}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return open, (self.path,)

    def _ipython_display_(self) -> None:
        from jupysweep.notebook.showing import show

        show(self) if in_notebook() else print(repr(self))


def open(name_or_path: str | os.PathLike[str]) -> Sweep:
    """A handle on an existing sweep. It needs neither the objective's code nor its imports."""
    root, name_or_path = default_root(), path_text(name_or_path, "a sweep's name")
    for path in (root / name_or_path, Path(os.path.expanduser(name_or_path))):
        if is_sweep(path):
            store = Store(Folder(Path(os.path.abspath(path))))
            if not store.state.given:
                raise SweepError(f"{path} was cut short while it was being created. Create the sweep again.")
            sweep = Sweep.__new__(Sweep)
            sweep._attach(store)
            return sweep
    hint = did_you_mean(name_or_path, [path.name for path in sweeps_in(root)])
    raise BadInput(
        f"there is no sweep {str(name_or_path)!r} in {root}.{hint or ' Give the path of its folder.'}"
    )
