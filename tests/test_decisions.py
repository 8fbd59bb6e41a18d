"""The pure decisions (pool size, placement, recovery), driven through arbitrary faults."""

import collections
import dataclasses
import itertools

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import jupysweep as js
from jupysweep.clusters.sizing import Held, plan_jobs
from jupysweep.driver import decisions
from jupysweep.driver.decisions import Slot
from jupysweep.driver.recovery import death_entries
from jupysweep.driver.slots import Slots
from jupysweep.record.state import FINAL, State
from jupysweep.spec.definition import read_definition
from jupysweep.trial.node.devices import Devices

TRIALS, STEPS = 7, 3
UNSET = (
    "space",
    "minimize",
    "maximize",
    "timeout",
    "target",
    "pruner",
    "seed",
    "concurrency",
    "trial_timeout",
)

anyone = st.integers(0, 99)


def one_of(items, pick):
    items = list(items)
    return items[pick % len(items)]


@dataclasses.dataclass
class Flight:
    attempt: int
    gang: list
    step: int


class Cluster(RuleBasedStateMachine):
    """A driver made of the real decisions and the real fold, over a Slurm and trials that are only data."""

    @initialize(
        max_jobs=st.integers(1, 3),
        slots=st.integers(1, 3),
        nodes=st.integers(1, 2),
        gpus=st.sampled_from([0.5, 1, 2]),
    )
    def define(self, max_jobs, slots, nodes, gpus):
        self.max_jobs, self.per_job, self.resources = max_jobs, slots, js.Resources(gpus=gpus, nodes=nodes)
        given = dict.fromkeys(UNSET) | {"sampler": "random", "trials": TRIALS, "retries": 0}
        data, _ = read_definition(["true"], resources=self.resources, **given)
        self.state, self.names, self.now = State(), map(str, itertools.count()), 0
        self.state.apply({"op": "define", "given": data, "set": data})
        self.zombies, self.crashed = [], set()
        self.join()

    def join(self):
        self.driver, self.jobs, self.flights, self.devices = next(self.names), {}, {}, Devices()
        self.slots = Slots(lambda name: self.release(self.offered[name]), lambda: self.now)
        self.offered = {}
        self.state.apply(
            {"op": "join", "driver": self.driver, "kind": "dask", "starts": True, "host": "login"}
        )

    def release(self, slot):
        self.devices.give_back(slot.node, self.offered.pop(slot.name).devices, self.resources.gpus)

    def waiting(self):
        return min(decisions.room(self.state), len(self.state.waiting) + decisions.budget_left(self.state))

    def end(self, number, outcome, told=None):
        flight, trial = self.flights.pop(number), self.state.trials[number]
        fields = decisions.ending(self.state, trial, told, outcome)
        self.state.apply({"op": "end", "trial": number, "attempt": flight.attempt, "time": 0, **fields})
        self.slots.give_back(flight.gang[0].job)
        for slot in flight.gang:
            self.release(slot)

    def report(self, number, flight, saves):
        flight.step += 1
        fact = {
            "op": "report",
            "trial": number,
            "attempt": flight.attempt,
            "row": {"step": flight.step, "value": 0},
        }
        self.state.apply(fact | ({"checkpoint": flight.step} if saves else {}))

    @rule()
    def resize(self):
        held = [
            Held(job, phase, self.slots.busy[job], job in self.slots.closed)
            for job, phase in self.jobs.items()
        ]
        wanted, surplus = plan_jobs(held, len(self.flights) + self.waiting(), self.per_job, self.max_jobs)
        assert not any(self.slots.busy[job] for job in surplus)
        kept = [job for job in held if job.name not in surplus]
        if any(self.jobs[job] == "ready" and job not in self.slots.closed for job in surplus):
            assert not any(job.phase == "pending" for job in kept)
        for job in surplus:
            self.slots.close(job)
            self.jobs[job] = "ending"
        self.jobs |= {next(self.names): "pending" for _ in range(wanted)}

    @precondition(lambda self: self.jobs)
    @rule(pick=anyone, walltime_s=st.sampled_from([60, 6000]))
    def slurm_moves_a_job_on(self, pick, walltime_s):
        job = one_of(self.jobs, pick)
        if self.jobs[job] == "ending":
            del self.jobs[job]
        elif self.jobs[job] == "pending":
            self.jobs[job], self.slots.deadlines[job] = "ready", self.now + walltime_s

    @rule()
    def fill(self):
        for job, node in itertools.product(self.jobs, range(self.resources.nodes)):
            node = f"{job}/{node}"
            visible = list(map(str, range(self.resources.gpus_for(self.per_job))))
            while self.jobs[job] == "ready" and job not in self.slots.closed:
                if sum(slot.node == node for slot in self.offered.values()) == self.per_job:
                    break
                slot = Slot(
                    next(self.names),
                    job,
                    node,
                    node,
                    "",
                    self.devices.take(node, visible, self.resources.gpus),
                )
                self.offered[slot.name] = slot
                self.slots.offer(slot)
        while self.waiting() and (gang := self.slots.pick(self.resources.nodes)):
            number = min(self.state.waiting, default=len(self.state.trials))
            old = self.state.trials[number : number + 1]
            attempt, (kept, checkpoint) = (len(old[0].attempts), old[0].restart) if old else (0, (0, None))
            assert number not in self.flights
            claim = {"trial": number, "attempt": attempt, "kept": kept, "checkpoint": checkpoint}
            self.state.apply({"op": "claim", "driver": self.driver, "time": 0, "code": "", **claim})
            self.slots.take(gang)
            self.flights[number] = Flight(attempt, gang, checkpoint or 0)

    @rule(pick=anyone)
    def a_quiet_while(self, pick):
        self.resize()
        for n in range(len(self.jobs)):
            self.slurm_moves_a_job_on(n % len(self.jobs), 6000)
            if not self.jobs:
                break
        self.fill()
        if self.flights:
            self.a_trial_goes_on(pick, saves=pick % 2)

    @precondition(lambda self: self.flights)
    @rule(pick=anyone, saves=st.booleans())
    def a_trial_goes_on(self, pick, saves):
        number, flight = one_of(self.flights.items(), pick)
        if flight.step < STEPS:
            self.report(number, flight, saves)
        else:
            self.slots.learn(20)
            self.end(number, {"state": "complete", "result": {}})

    @precondition(lambda self: self.flights and len(self.crashed) < 3)
    @rule(pick=anyone)
    def a_trial_crashes(self, pick):
        number = one_of(self.flights, pick)
        self.crashed.add(number)
        self.end(number, {"state": "failed", "error": "crash"})

    @precondition(lambda self: self.jobs)
    @rule(pick=anyone, cause=st.sampled_from(["lost", "walltime", "preempted", "cancelled"]))
    def a_job_goes(self, pick, cause):
        job = one_of(self.jobs, pick)
        for number, flight in list(self.flights.items()):
            if flight.gang[0].job == job:
                self.zombies.append((number, flight))
                self.end(number, {"state": "gone", "cause": cause})
        self.slots.close(job)
        del self.jobs[job]
        if cause == "preempted":
            self.slots.reopen(job)
            self.jobs[job] = "pending"

    @rule()
    def the_driver_dies(self):
        self.zombies += self.flights.items()
        for entry in death_entries(self.state, self.driver):
            self.state.apply(entry | {"time": 0})
        self.join()

    @precondition(lambda self: self.zombies)
    @rule(pick=anyone)
    def an_ended_attempt_is_heard_late(self, pick):
        number, flight = one_of(self.zombies, pick)
        if self.state.trials[number].attempts[-1].claim["attempt"] > flight.attempt:
            self.report(number, flight, saves=True)

    @rule(
        change=st.sampled_from(
            [
                {"op": "pause"},
                {"op": "resume"},
                *({"op": "update", "set": {"concurrency": n}} for n in (1, None)),
            ]
        )
    )
    def the_user_steers(self, change):
        self.state.apply(change)

    @rule()
    def time_passes(self):
        self.now += 45

    @invariant()
    def the_pool_is_within_its_limit(self):
        assert len(self.jobs) <= self.max_jobs

    @invariant()
    def each_running_trial_has_one_attempt_on_a_whole_gang(self):
        assert self.flights.keys() == self.state.running
        assert all(attempt.end for trial in self.state.trials for attempt in trial.attempts[:-1])
        for flight in self.flights.values():
            assert len({slot.node for slot in flight.gang}) == self.resources.nodes
            assert len({slot.job for slot in flight.gang}) == 1

    @invariant()
    def no_device_is_shared(self):
        slots = [slot for flight in self.flights.values() for slot in flight.gang]
        users = collections.Counter((slot.node, device) for slot in slots for device in slot.devices)
        assert all(len(slot.devices) == max(1, self.resources.gpus) for slot in slots)
        assert max(users.values(), default=0) * min(1, self.resources.gpus) <= 1

    @invariant()
    def no_step_is_missing_or_doubled(self):
        for trial in self.state.trials:
            assert [row["step"] for row in trial.history] == list(range(1, len(trial.history) + 1))

    def teardown(self):
        """Once the faults stop, every trial ends, and only those that had cause to have failed."""
        if not hasattr(self, "state"):
            return
        self.state.apply({"op": "resume"})
        for turn in range(80):
            self.a_quiet_while(turn)
        assert [trial.state in FINAL for trial in self.state.trials] == [True] * TRIALS
        assert not self.jobs
        for trial in self.state.trials:
            doomed = trial.number in self.crashed or trial.losses >= decisions.MAX_LOSSES
            assert (
                (trial.state == "failed")
                if doomed
                else (trial.state, len(trial.history)) == ("complete", STEPS)
            )


TestCluster = Cluster.TestCase
TestCluster.settings = settings(max_examples=120, stateful_step_count=60)
