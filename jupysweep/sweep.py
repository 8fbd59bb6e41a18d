"""The user's handle on a sweep. It starts drivers, and otherwise only reads the folder and adds steering."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from jupysweep.errors import BadInput, OpenQuestion, brief
from jupysweep.operations import wait
from jupysweep.operations.create import define, open_store
from jupysweep.operations.steer import Control
from jupysweep.operations.wait import in_notebook
from jupysweep.project.arguments import read_definition
from jupysweep.record import inputs
from jupysweep.record.folder import default_root, is_sweep, sweeps_in
from jupysweep.record.inputs import Link
from jupysweep.record.steering import find_trial
from jupysweep.search import foreign, warm_start
from jupysweep.spec.names import named
from jupysweep.spec.resources import Resources
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, path_text
from jupysweep.views.group import Group, Results
from jupysweep.views.usage import Usage

if TYPE_CHECKING:
    from jupysweep.views.comparison import Comparison
    from jupysweep.views.panel.gallery import Gallery
    from jupysweep.views.panel.page import Page

_Init = TypeVar("_Init", bound=Callable[..., None])


def _noting_goals(init: _Init) -> _Init:
    """A function cannot see in which order its named arguments were written."""

    @functools.wraps(init)
    def wrapper(self: Sweep, *args: Any, **kwargs: Any) -> None:
        self._goals = sorted(("minimize", "maximize"), key=[*kwargs, "minimize", "maximize"].index)
        init(self, *args, **kwargs)

    return cast(_Init, wrapper)


class Displayed:
    """Something that a notebook shows as a live page."""

    def _page(self) -> Page:
        raise NotImplementedError

    def _show(self) -> None:
        if in_notebook():
            from jupysweep.notebook.showing import show

            show(self._page())

    def _ipython_display_(self) -> None:
        if in_notebook():
            self._show()
        else:
            print(repr(self))

    def _display_(self) -> object:
        """What marimo shows."""
        from jupysweep.notebook.showing import new_widget

        return new_widget(self._page())


class Pictures(Displayed):
    """The best trials' pictures. Display it in a notebook.

    Attributes:
        media: For each of those trials' numbers, the best first, its pictures at each step.
    """

    def __init__(self, gallery: Gallery) -> None:
        self._gallery, self.media = gallery, gallery.media

    def _page(self) -> Page:
        return self._gallery

    def __repr__(self) -> str:
        return repr(self._gallery)


class Sweep(Control, Results, Displayed):
    """A set of trials: a search, a grid or a list of runs. It creates the folder `root/name`, or reopens it.

    Reopening applies only the arguments that changed since the last call, so it does not undo `update`.

    Args:
        objective: A function, which gets the parameters as keyword arguments. Or a command, such as "python train.py
            ${args}".
        space: The parameters by name. A list is a choice, a dict is a nested space, and a single value is a constant.
            A trial of another sweep gives its checkpoint.
            To list runs explicitly, pass a list of dicts.
        each: A dict of lists, or a list of dicts for values that go together. Every combination is a group: a search
            of its own, with its own `trials`, sampler, pruner, target and best.
        name: The name of the sweep's folder. Give the same name again to resume. The default is the objective's name
            with a number.
        root: The folder that holds sweeps. The default is `$JUPYSWEEP_HOME`, or else `./sweeps`.
        minimize: The name of the metric to minimize, or a list of names. By default, the returned number is
            minimized. A grid, a list of runs and a single run need no metric.
        maximize: The name of the metric to maximize, or a list of names.
        trials: How many trials to run in all, including failed and pruned ones. With `repeats` it counts candidates,
            and with `each` it applies to each group.
        timeout: No trial starts later than this after each start. In seconds, or text such as "2h".
        target: No trial starts once a complete one is this good.
        patience: No trial starts after this many results with no improvement.
        sampler: How to choose parameters: "auto", "tpe", "gp", "random", "qmc", "grid", "cmaes", a `PBT`, or an
            Optuna sampler. A new sweep has "auto".
        pruner: How to stop poor trials early: "auto", "asha", "hyperband", "median", "none", or an Optuna pruner. By
            default no trial is pruned.
        seed: Seeds the sampler, and the global random generators of each trial.
        resources: What each trial needs, as a `Resources`. Or a function that gets the dict of parameters and returns
            one.
        concurrency: The most trials that run at once.
        retries: How many more times to run a trial that fails.
        trial_timeout: An attempt that takes longer than this fails. Give seconds, or text such as "2h".
        outputs: Files or folders that each trial has to itself. Trials then run in folders of their own.
        shared: Files or folders that trials are meant to share, such as a record of results or a cache.
        on_edit: After an edit, "ask" before spending the budget again, or "rerun". "auto" asks if the results at
            stake took more than five minutes.
        ignore: Variables or paths that do not affect results, so that a change in them is no edit.
        snapshot: Whether trials run the project's code and configs as they are now, whatever is edited later.
        score: Whether a trial's result is its "last" report, its "best", or the mean of the last few, as "last-5".
        repeats: Values to run each point with, as in `{"fold": range(5)}`. A number is that many seeds.
        where: A function of the dict of parameters, or an expression. A point that it refuses is never tried.
        warm_start: What to learn from: a sweep or its name, an Optuna study or its storage's URL, a DataFrame or a
            CSV file; or a list of those. What is needed of them is copied.
        gpu_hours: No trial starts once this many GPU-hours have been allocated, over all starts.
        cpu_hours: The same limit for CPU-hours.
        note: Free text, shown in lists.
        notify: A command to run once when the sweep finishes or fails. It gets a summary on standard input.
    """

    _goals: list[str]  # In the order in which they were written, which is that of a returned tuple.

    @_noting_goals
    def __init__(
        self,
        objective: Callable[..., Any] | str | list[str],
        space: Mapping[str, Any] | list[Json] | Space | None = None,
        *,
        each: Mapping[str, Any] | list[Json] | None = None,
        name: str | None = None,
        root: str | os.PathLike[str] | None = None,
        minimize: str | list[str] | None = None,
        maximize: str | list[str] | None = None,
        trials: int | None = None,
        timeout: float | str | None = None,
        target: float | None = None,
        patience: int | None = None,
        sampler: Any = None,
        pruner: Any = None,
        seed: int | None = None,
        resources: Resources | Callable[..., Resources] | None = None,
        concurrency: int | None = None,
        retries: int = 0,
        trial_timeout: float | str | None = None,
        outputs: Sequence[str | os.PathLike[str]] | str | None = None,
        shared: Sequence[str | os.PathLike[str]] | str | None = None,
        on_edit: str = "auto",
        ignore: Sequence[str | os.PathLike[str]] | str | None = None,
        snapshot: bool = True,
        score: str = "last",
        repeats: int | Mapping[str, Sequence[Any]] | None = None,
        where: Callable[[Json], Any] | str | None = None,
        warm_start: Any = None,
        gpu_hours: float | None = None,
        cpu_hours: float | None = None,
        note: str | None = None,
        notify: str | Sequence[str] | None = None,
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
            each=each,
            patience=patience,
            sampler=sampler,
            pruner=pruner,
            seed=seed,
            resources=resources,
            concurrency=concurrency,
            retries=retries,
            trial_timeout=trial_timeout,
            outputs=outputs,
            shared=shared,
            on_edit=on_edit,
            ignore=ignore,
            snapshot=snapshot,
            score=score,
            repeats=repeats,
            where=where,
            gpu_hours=gpu_hours,
            cpu_hours=cpu_hours,
            note=note,
            notify=notify,
            warm=read_warm(warm_start, root),
        )
        super().__init__(define(default_root(root), name, given, pickles), objective)

    # Running

    def start(self, on: Any = None, *, detach: bool = False) -> Self:
        """Start running, or attach to the driver that is. Returns at once; in a notebook, shows the panel.

        Args:
            on: A place, or a Dask client or cluster, which is never scaled or closed. By default where it last
                ran; at first, `Local()`.
            detach: Keep running after this process ends.
        """
        try:
            self.launch(on, detach=detach)
        except OpenQuestion:
            self._show()
            raise
        self._show()
        return self

    def _page(self) -> Page:
        from jupysweep.views.panel.sweep_panel import panel_of

        return panel_of(self)

    def wait(self, timeout: float | str | None = None) -> Self:
        """Wait until the sweep is finished or stopped.

        Args:
            timeout: How long to wait, in seconds or as text such as "2h". The sweep keeps running after that.

        Raises:
            TimeoutError: It is still going after `timeout`.
            SweepError: The sweep has failed, or nothing runs it.
        """
        return self._wait(timeout, None)

    def run(self, on: Any = None) -> Self:
        """Run the sweep, and wait until it ends. This is `start` and then `wait`. Returns the sweep.

        Args:
            on: Where trials run: `Local`, `Slurm`, `SlurmArray`, `SSH`, or a Dask client. By default it runs where it
                last ran, and at first on this machine.
        """
        return self.start(on).follow(lines=False)

    def __await__(self) -> Generator[Any, None, Self]:
        for pause_s in wait.pauses(self.view, None, None, in_notebook()):
            yield from asyncio.sleep(pause_s).__await__()
        return self

    def follow(self, lines: bool) -> Self:
        """Wait, with a progress bar in a terminal. Elsewhere, if `lines`, print a line now and then."""
        if in_notebook() or not (lines or sys.stderr.isatty()):
            return self.wait()
        from jupysweep.views.terminal import Progress

        with contextlib.closing(Progress(self.name, lines)) as progress:
            return self._wait(None, progress)

    def _wait(self, timeout: float | str | None, progress: Any) -> Self:
        notebook = in_notebook()
        with contextlib.ExitStack() as stack:
            if notebook:
                from jupysweep.notebook.showing import is_wait_deferred, while_waiting

                if timeout is None and is_wait_deferred(self, self.wait):
                    return self
                stack.enter_context(while_waiting(self))
            for pause_s in wait.pauses(self.view, timeout, progress, notebook):
                time.sleep(pause_s)
        return self

    # Results

    @property
    def problems(self) -> list[str]:
        """What is wrong now, in plain words."""
        return self.view.summary().problems

    @property
    def groups(self) -> list[Group]:
        """A group for each combination of the values of `each`. Without `each`, the whole sweep is the only one."""
        with self.view.reading() as state:
            return [Group(self.view, group.key, group.params) for group in state.groups]

    def group(self, **values: Any) -> Group:
        """The group with these values. A name may be left out if the others leave only one group.

        Args:
            **values: Values from `each`, as in `method="ours"`.
        """
        wanted = {name: named(value, "a group's value")[0] for name, value in values.items()}
        names, groups = self.view.definition.group_names, self.groups
        if unknown := [name for name in wanted if name not in names]:
            raise BadInput(f"{unknown[0]!r} is not in each, which has {names or 'nothing'}.")
        found = [each for each in groups if all(each.params[name] == value for name, value in wanted.items())]
        if len(found) != 1:
            example = ", ".join(f"{name}={value!r}" for name, value in (found or groups)[0].params.items())
            raise BadInput(f"{len(found)} groups have {brief(wanted)}. Name one, as in group({example}).")
        return found[0]

    def gallery(self, name: str | None = None, top: int = 12, by: str | None = None) -> Pictures:
        """The best trials' pictures side by side, with their parameters and a slider for the step.

        Args:
            name: What the pictures were reported as. The default is the first name.
            top: How many trials to show.
            by: A parameter. Each of its values then has its own best trials, as each group has by default.
        """
        from jupysweep.views.panel.gallery import Gallery

        if not all(isinstance(each, str | None) for each in (name, by)):
            raise BadInput(
                f'gallery() takes names, as in gallery("samples", by="optimizer"); not {brief([name, by])}.'
            )
        gallery = Gallery(self.view, name, top, by)
        gallery.check()
        return Pictures(gallery)

    @property
    def inputs(self) -> list[Link]:
        """The trials of other sweeps that are values in this one, each with its `sweep`'s name and `trial` number."""
        with self.view.reading() as state:
            return inputs.sources(state.definition.objects)

    @property
    def used_by(self) -> list[Link]:
        """The sweeps that have a trial of this one as a value, each with its name as `sweep`, and that `trial`."""
        return inputs.users(self.view.folder)

    @property
    def jobs(self) -> list[Json]:
        """The jobs that the sweep has held, each with its `id`, its `state` and Slurm's `reason`."""
        return self.view.jobs()

    @property
    def usage(self) -> Usage:
        """The hours so far: `gpu_hours_allocated`, `gpu_hours_used`, and the same for CPUs."""
        return self.view.usage()

    def debug(self, number: int) -> Any:
        """Run a trial in this process. See `Trial.debug`.

        Args:
            number: The trial's number.
        """
        from jupysweep.operations.debug import debug

        with self.view.reading() as state:
            trial = find_trial(state, number)
        return debug(self.view.folder, state, trial)

    def __repr__(self) -> str:
        return f"<Sweep {self.name!r}: {self.view.summary().line}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return open, (self.path,)


def open(name_or_path: str | os.PathLike[str]) -> Sweep:
    """Open an existing sweep. This needs neither the objective's code nor its imports.

    Args:
        name_or_path: The sweep's name in the default root, or the path of its folder.
    """
    return Sweep._of(open_store(name_or_path))


def read_warm(given: Any, root: Any) -> Callable[..., Json] | None:
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    if len(listed) > warm_start.MAX_SWEEPS or not all(
        isinstance(each, Sweep | str | os.PathLike) or foreign.is_foreign(each) for each in listed
    ):
        raise BadInput(
            f"warm_start takes up to {warm_start.MAX_SWEEPS} sweeps, Optuna studies, DataFrames or CSV files; "
            f"not {brief(given)}."
        )

    def source(each: Any) -> Any:
        if isinstance(each, Sweep):
            return open_store(each.path)
        if isinstance(each, str | os.PathLike) and is_sweep(
            beside := default_root(root) / path_text(each, "it")
        ):
            return open_store(beside)
        return each if foreign.is_foreign(each) else open_store(each)

    try:
        return functools.partial(warm_start.copied, list(map(source, listed))) if listed else None
    except BadInput as error:
        raise BadInput(
            f"warm_start: {error} There is no such file either. If it is deleted, leave it out; or resume with "
            "js.open(), which needs only the copy."
        ) from None


def compare(
    *sweeps: Sweep | str | os.PathLike[str],
    by: Sequence[str] | str | None = None,
    metrics: Sequence[str] | Mapping[str, str] | str | None = None,
    rows: Sequence[str] | str | None = None,
    columns: Sequence[str] | str | None = None,
) -> Comparison:
    """The best candidate of each sweep, group or value of a parameter, as a table and a figure.

    It refuses to put results in one cell that differ in a constant or a group which the table does not show, or that
    come from superseded code. A parameter named `seed` is averaged over.

    Args:
        sweeps: Sweeps or their names. With none, all in the root that have a result.
        by: A parameter, or a list of them, with a row for each value. For the sweep that `ablate` makes, "change"
            gives a row for each change.
        metrics: What to show of those candidates; by default the objective. As a dict, it says which way is
            better: `{"test_acc": "max", "seconds": "min"}`.
        rows: As `by`, and the best of each column is in bold.
        columns: A parameter, or a list of them, with a column for each value.
    """
    from jupysweep.views.comparison import Comparison

    given = (
        sweeps[0]
        if len(sweeps) == 1 and isinstance(sweeps[0], Sequence) and not isinstance(sweeps[0], str)
        else sweeps
    )
    opened = [each if isinstance(each, Sweep) else open(each) for each in given]
    opened = opened or [each for each in map(open, sweeps_in(default_root())) if _has_result(each)]
    return Comparison([each.view for each in opened], by, metrics, rows, columns)


def _has_result(sweep: Sweep) -> bool:
    with sweep.view.reading(refresh=False) as state:
        return bool(state.bests)
