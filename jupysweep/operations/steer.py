"""Start and steer a sweep, and make others from it. This is all of a `Sweep` that the panel uses."""

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from jupysweep.disk import size_of
from jupysweep.driver import launch
from jupysweep.driver.machine.orders import seed_of
from jupysweep.errors import BadInput, SweepError, brief, warn
from jupysweep.operations import check_edit, cleanup, derive, edits, goal, leftovers
from jupysweep.places.slurm import arrays, login
from jupysweep.project.resources import read_resources
from jupysweep.record import inputs, steering
from jupysweep.record.entries import Entry, Update
from jupysweep.record.places import record_place
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.store import Store
from jupysweep.spec.definition import Definition, read_metric_names, read_note
from jupysweep.spec.places import Place, read_place
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import flag, whole
from jupysweep.spec.where import Where
from jupysweep.views import advice, question
from jupysweep.views.advice import Advice
from jupysweep.views.summary import pareto_front
from jupysweep.views.versions import Version, versions
from jupysweep.views.view import SweepView

_KEEP: Any = object()


class Control:
    """A handle that starts and steers a sweep.

    Attributes:
        view: The same sweep, to read.
        detaches: Whether the panel's Start outlives this process.
        started_on: The place that this handle last started it on. Only a handle knows a user's own Dask client.
    """

    def __init__(self, store: Store, objective: Any = None) -> None:
        self._store, self._objective = store, objective
        self.view = SweepView(store)
        self.started_on: Place | None = None
        self.detaches = False

    @property
    def name(self) -> str:
        """The name of the sweep's folder."""
        return self._store.folder.name

    @property
    def path(self) -> Path:
        """The sweep's folder."""
        return self._store.folder.path

    @property
    def status(self) -> str:
        """The sweep's status: "idle", "running", "paused", "finished" or "failed"."""
        return self.view.summary().status

    def launch(self, on: Any = None, *, detach: bool = False) -> None:
        """What `start` does, without showing anything."""
        with self.view.reading() as state:
            place = self.last_place() if on is None else read_place(on)
            included = getattr(place, "include", None) or []
            edits.check_before_start(self._store, state.definition.keys_of(list(included)))
            edits.warn_of_redefined(self._store, self._objective)
            launch.start(self._store, place, flag(detach, "detach"))
            self.view.array.forget()
        self.started_on = place

    def learn_from(self, other: "Control") -> None:
        """Take over what only a newer handle on the same sweep knows."""
        self.started_on, self._objective = (
            other.started_on or self.started_on,
            other._objective or self._objective,
        )

    def launch_or_vanish(self, on: Any, detach: bool) -> None:
        """`launch`. If that is refused, a sweep that has never been started leaves no folder."""
        try:
            self.launch(on, detach=detach)
        except SweepError:
            with self.view.reading() as state:
                is_new = not (state.drivers or state.trials) and time.time() < state.created + 60
            if is_new and not self._store.folder.mirror:
                cleanup.delete(self._store.folder)
            raise

    def last_place(self) -> Place | None:
        own = None if self._store.folder.mirror else self.started_on
        return (
            own
            if own and record_place(self._store.folder, own) == self._store.state.run.place
            else self.view.last_place()
        )

    def pause(self) -> None:
        """Start no more trials. Running ones finish, and idle jobs are given back."""
        self._steer(lambda state: [{"op": "pause"}])

    def resume(self) -> None:
        """Undo `pause`. To resume a sweep that has stopped, call `start` or `run`."""
        if self._store.folder.find_mirror():
            self._on_cluster("resume")
            return
        self._steer(lambda state: [{"op": "resume"}])
        arrays.resubmit(self._store, self.view.array)

    def stop(self, *, wait: bool = True) -> None:
        """Interrupt the running trials and free every job. The next start resumes them from their checkpoints.

        Args:
            wait: Return only once the sweep has stopped.
        """
        if self._store.folder.find_mirror():
            try:
                self._on_cluster("stop")
            except SweepError as error:
                raise SweepError(
                    f"The stop was not confirmed, so sweep {self.name!r} still runs on the cluster. {error}"
                ) from None
        else:
            self._steer(lambda state: [{"op": "stop"}])
            self.view.array.cancel()
        deadline = time.monotonic() + 45
        while wait and self.status in ("running", "paused"):
            if time.monotonic() > deadline:
                words = f"sweep {self.name!r} has not stopped yet: a driver does not answer. It stops when it does."
                warn(words)
                return
            time.sleep(0.05)

    def stop_trial(self, number: int) -> None:
        """End one trial. It does not resume unless you call `retry_stopped`.

        Args:
            number: The trial's number.
        """
        self._steer(lambda state: steering.stop_trial(state, number))

    def discard_trial(self, number: int, reason: str | None) -> None:
        """See `Trial.discard`. With no reason, the trial counts again."""
        self._steer(lambda state: steering.discard_trial(state, number, reason))
        users = [sweep for sweep, trial in inputs.users(self._store.folder) if trial == number]
        if users and reason is not None:
            warn(
                f"{brief(users)} started from trial {number}, and their results still count. Check them too."
            )

    def enqueue(self, params: Mapping[str, Any], tags: Iterable[str] | str = ()) -> int:
        """Try these parameters next; the sampler fills in any that are left out. Returns the trial's number.

        With `each`, every group that the parameters fit gets a trial, and the number is the last one's.

        Args:
            params: Values for some or all of the parameters.
            tags: Labels for the trial. `jupysweep agent --tag` selects by them.
        """

        def entries(state: State, pickles: dict[str, bytes]) -> list[Entry]:
            found, definition = steering.enqueue(state, params, tags, pickles), state.definition
            point = definition.space.flatten(found[-1]["params"]) if found[-1]["op"] == "enqueue" else {}
            is_whole = definition.space.point(lambda k, p: point.get(k, p.at(0.5))).keys() <= point.keys()
            where = Where(
                definition.where, definition.space, definition.objects, self._store.folder.load_code
            )
            if is_whole and not where.allows(point):
                raise BadInput(f"the sweep's `where` refuses {brief(params)}. Change either.")
            outside[:] = [
                f"{label}={brief(value)} is outside {param!r}"
                for label, value in point.items()
                if (param := definition.space.params.get(label))
                and param.size != 1
                and not param.contains(value)
            ]
            return found

        outside: list[str] = []
        with self._store.lock:
            self._steer_with_code(entries)
            if outside:
                warn(f"{', '.join(outside)}. The trial runs with that anyway.")
            return self._store.state.trials.last_enqueued

    def retry_failed(self) -> None:
        """Queue the failed trials again, with your current code. Then call `run`.

        They keep their numbers. The other results are kept, since fixing a crash does not change them.
        """
        self._retry(steering.has_failed)

    def retry_stopped(self) -> None:
        """The same as `retry_failed`, for the trials that `stop_trial` has ended."""
        self._retry(steering.is_stopped_by_hand)

    def _retry(self, which: Callable[[TrialRecord], bool]) -> None:
        with self.view.reading() as state:
            if any(map(which, state.trials)):
                edits.take_edits(self._store, self._objective)
                self._steer(lambda state: steering.retry(state, which))

    def keep_results(self, code: str | None = None, *, check: bool = False) -> None:
        """Say that the last edit does not change results, so that the trials before it count again.

        Args:
            code: The one edit to keep, as the question names it; that is safe to leave in a cell. Or another
                version to count, as its trials have it.
            check: First run the best trial again, and the best for each value of each text or boolean choice.

        Raises:
            SweepError: The check gave another result.
        """
        with self.view.reading() as state:
            entries = question.keep_results(state, code)
        for entry in entries:
            assert entry["op"] == "keep"
            if flag(check, "check"):
                earlier = next(each for each in entry["versions"] if each not in state.family)
                check_edit.check(self._store, earlier, self._of, self.last_place())
            self._steer(lambda state: entries)

    def discard_results(self) -> None:
        """Say that the last edit changes results, so that the budget starts again. It also undoes a keep."""
        self._steer(question.discard_results)

    @property
    def versions(self) -> list[Version]:
        """The versions of the code that have trials, and the current one, with their dates and changes."""
        with self.view.reading() as state:
            return versions(state)

    def update(
        self,
        *,
        space: Any = _KEEP,
        trials: int | None = _KEEP,
        concurrency: int | None = _KEEP,
        gpu_hours: float | None = _KEEP,
        cpu_hours: float | None = _KEEP,
        resources: Resources | Callable[..., Resources] | None = _KEEP,
        patience: int | None = _KEEP,
        minimize: str | list[str] | None = None,
        maximize: str | list[str] | None = None,
    ) -> None:
        """Change the sweep and keep its trials. An argument that you leave out stays as it is. `None` lifts a limit.

        Args:
            space: A new space for the trials to come.
            trials: A new total number of trials.
            concurrency: The most trials that run at once.
            gpu_hours: A new limit of GPU-hours.
            cpu_hours: A new limit of CPU-hours.
            resources: What each trial needs from now on.
            patience: Stop after this many results with no improvement.
            minimize: Rank by this metric, which trials have already reported. No trial runs again.
            maximize: The same, for a metric where higher is better.
        """
        given = {"space": space, "trials": trials, "concurrency": concurrency}
        given |= {"gpu_hours": gpu_hours, "cpu_hours": cpu_hours, "patience": patience}
        given = {name: value for name, value in given.items() if value is not _KEEP}

        def entries(state: State, pickles: dict[str, bytes]) -> list[Entry]:
            changes = steering.update(state, given, pickles)
            if resources is not _KEEP:
                self._store.folder.keep_code(pickles)
                new, load = Definition.from_json(state.settings | changes), self._store.folder.load_code
                changes |= read_resources(resources, new.space, new.objects, load, pickles)
                Definition.from_json(state.settings | changes).check()
            rescored = None
            if minimize is not None or maximize is not None:
                names = read_metric_names(minimize, "minimize"), read_metric_names(maximize, "maximize")
                more, rescored = goal.changes_for(state, *names)
                changes |= more
                Definition.from_json(state.settings | changes).check()
            entry = (
                edits.with_version(self._store, changes)
                if "space" in changes
                else Update(op="update", set=changes)
            )
            if "returned" in changes and rescored is not None:
                entry["rescored"] = rescored
            return [entry] if changes else []

        self._steer_with_code(entries)

    @property
    def advice(self) -> list[Advice]:
        """What an expert would say on seeing this sweep."""
        with self.view.reading() as state:
            return advice.on(
                state, self.view.summary().status == "finished", self.update, lambda: self.confirm(repeats=10)
            )

    @property
    def note(self) -> str | None:
        """Free text, shown in lists. It can be set."""
        with self.view.reading() as state:
            return state.definition.note

    @note.setter
    def note(self, text: str | None) -> None:
        self._steer(lambda state: [{"op": "update", "set": {"note": read_note(text)}}])

    @property
    def size(self) -> int:
        """The sweep's bytes on disk."""
        return size_of(self.path)

    def clean(self, keep_top: int = 3, files: bool = False) -> int:
        """Delete the checkpoints of finished trials other than the best. Returns the number of bytes freed.

        Args:
            keep_top: How many of each group's best candidates keep theirs.
            files: Also delete those trials' own folders, with their pictures.
        """
        with self.view.reading() as state:
            keep_top, files = whole(keep_top, "keep_top", 0), flag(files, "files")
            if (
                keep_top
                and not state.definition.needs_metric
                and not state.bests
                and state.trials.counts["complete"]
            ):
                raise BadInput(
                    "the sweep has no objective, so no trial is among the best. Give it one with update(minimize=…), "
                    "or drop every checkpoint with keep_top=0."
                )
            there = (
                self._on_cluster("clean", keep_top=keep_top, files=files) if self._store.folder.mirror else 0
            )
            front = pareto_front(state) if len(state.definition.metrics) > 1 else []
            return int(there) + cleanup.clean(self._store.folder, state, keep_top, front, files)

    def delete(self) -> None:
        """Remove its folder; and if that is a mirror, the sweep on the cluster."""
        summary = self.view.summary()
        if summary.live or summary.status == "running" or self.view.array.queued():
            raise SweepError(f"sweep {self.name!r} is running. Stop it first.")
        if users := inputs.users(self._store.folder):
            names = ", ".join(dict.fromkeys(repr(each.sweep) for each in users))
            raise SweepError(
                f"trial {users[0].trial} of sweep {self.name!r} is an input of {names}. Delete that first."
            )
        if mirror := self._store.folder.mirror:
            mirror.ask("delete")
        leftovers.save_originals(self._store)
        cleanup.delete(self._store.folder)

    def fetch(self, top: int = 3) -> None:
        """Download the best trials' checkpoints, files and logs from a cluster's login node.

        Args:
            top: How many of the best candidates to download.
        """
        trials = [trial for each in self.view.candidates(whole(top, "top", 1)) for trial in each.trials]
        if self._store.folder.mirror:
            for trial in trials:
                trial.fetch()

    def stack(self, number: int) -> str:
        """Return the Python stack of each thread of a running trial. Use it when a trial seems stuck.

        Args:
            number: The trial's number.
        """
        with self.view.reading() as state:
            before, trial = len(state.run.stacks), steering.find_trial(state, number)
            self._steer(lambda state: steering.ask_stack(state, number))
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline and trial.state == "running":
            time.sleep(0.05)
            with self.view.reading() as state:
                texts = {
                    each["node"]: each["text"]
                    for each in state.run.stacks[before:]
                    if each["trial"] == number
                }
                if len(texts) == len(trial.attempts[-1].claim["hosts"]):
                    return "\n".join(texts[node] for node in sorted(texts))
        raise SweepError(f"trial {number} gave no stack: it has ended, or its node does not answer.")

    # From a best trial to a result. Each new sweep has the same frozen code, and runs by default where this one did.

    def refine(
        self, top: int = 5, trials: int = 20, *, by: str | None = None, name: str | None = None
    ) -> Self:
        """Return a new sweep that searches near the best candidates, and learns from this one. Call `run` on it.

        Args:
            top: How many of the best candidates the new ranges must include.
            trials: How many trials the new sweep has.
            by: Include the best `top` for each value of this parameter.
            name: The new sweep's name. By default it is this sweep's name with a suffix.
        """
        with self.view.reading():
            return self._of(derive.refine(self._store, top, trials, by, name))

    def confirm(
        self, top: int = 3, repeats: Any = 5, by: str | None = None, *, name: str | None = None
    ) -> Self:
        """Return a new sweep that runs the best candidates on fresh seeds, with no pruner. Call `run` on it.

        Args:
            top: How many candidates of each group to run.
            repeats: How many fresh seeds to use. Or a dict, as `Sweep` takes.
            by: Take the best `top` for each value of this parameter.
            name: The new sweep's name. By default it is this sweep's name with a suffix.
        """
        with self.view.reading():
            return self._of(derive.confirm(self._store, top, repeats, by, name))

    def ablate(self, repeats: Any = None, **changes: Any) -> Self:
        """Return a new sweep that runs the best parameters, and those with one change at a time. Call `run` on it.

        Args:
            repeats: How many fresh seeds to run each on. By default it has this sweep's repeats.
            **changes: Each parameter's other value, as in `dropout=0`. A list gives several runs.
        """
        with self.view.reading():
            return self._of(derive.ablate(self._store, repeats, changes, None))

    def again(self) -> Self:
        """A new sweep, not started, of the same search."""
        with self.view.reading():
            return self._of(derive.again(self._store))

    def rerun(
        self,
        number: int,
        params: Mapping[str, Any] | None = None,
        *,
        resume: bool = False,
        name: str | None = None,
    ) -> Self:
        """See `Trial.rerun`."""
        with self.view.reading() as state:
            trial = steering.find_trial(state, number)
            seed = seed_of(state, self.view.folder.id, trial)
            return self._of(
                derive.rerun(self._store, trial.number, params, flag(resume, "resume"), seed, name)
            )

    @classmethod
    def _of(cls, store: Store) -> Self:
        """A handle on a sweep that has been defined."""
        handle = cls.__new__(cls)
        Control.__init__(handle, store)
        return handle

    def _on_cluster(self, action: str, **arguments: Any) -> Any:
        with self._store.lock:
            return login.call(self._store, action, **arguments)

    def _steer(self, decide: Callable[[State], list[Entry]]) -> None:
        with self.view.reading():
            self._store.publish(decide)

    def _steer_with_code(self, decide: Callable[[State, dict[str, bytes]], list[Entry]]) -> None:
        def entries(state: State) -> list[Entry]:
            pickles: dict[str, bytes] = {}
            found = decide(state, pickles)
            self._store.folder.keep_code(pickles)
            for entry in found:
                if entry["op"] == "update":
                    inputs.take(self._store.folder, entry["set"].get("objects", {}))
            return found

        self._steer(entries)
