"""The policy that a sweep's definition names."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jupysweep.record.state.sweep import State
from jupysweep.search import warm_start
from jupysweep.search.grouped import GroupedPolicy
from jupysweep.search.policy import Policy, Seed, Written
from jupysweep.search.samplers.blind import DrawPolicy
from jupysweep.search.samplers.draws import unit
from jupysweep.search.samplers.pbt import PBTPolicy
from jupysweep.search.warm_start import Result
from jupysweep.spec.where import Where

if TYPE_CHECKING:
    from jupysweep.search.study import Study


def policy_for(
    state: State, sweep_id: str, load: Callable[[str], Any], shard: tuple[int, int] = (0, 1)
) -> Policy:
    """Make the sweep's policy. `load` unpickles a user's sampler or pruner, by its file's name."""
    definition = state.definition
    where = Where(definition.where, definition.space, definition.objects, load)
    warm: list[Result] = load(definition.warm["file"]) if definition.warm else []
    written = Written()

    def policy_of(group: State) -> Policy:
        seed = definition.seeded_by(sweep_id), group.search.epoch
        policy = _chosen(group, seed, written, load, shard, warm_start.for_group(warm, group))
        policy.where = where
        return policy

    return GroupedPolicy(state, (sweep_id, 0), written, policy_of) if definition.each else policy_of(state)


def _chosen(
    state: State,
    seed: Seed,
    written: Written,
    load: Callable[[str], Any],
    shard: tuple[int, int],
    warm: list[Result],
) -> Policy:
    definition = state.definition
    name = definition.sampler["name"]
    if definition.pbt:
        return PBTPolicy(state, seed, written, definition.pbt)
    takes_trial = "trial" in definition.objective.special(definition.space)
    # A grid of what trials suggest as they run is Optuna's to find.
    draws = name in ("random", "qmc") or (name == "grid" and bool(definition.space.params or not takes_trial))
    draws |= (
        bool(state.key) and definition.space.size == 1 and not takes_trial
    )  # A group with nothing to tune.
    needs_optuna = takes_trial or (definition.pruner or {}).get("name", "auto") != "auto"
    study = _study(state, seed, load, written) if needs_optuna or not (draws or name == "auto") else None
    if draws:
        return DrawPolicy(state, seed, written, study, shard)
    if name == "auto":
        from jupysweep.search.samplers.auto import AutoPolicy

        return AutoPolicy(state, seed, written, study, warm)
    from jupysweep.search.samplers.from_optuna import OptunaPolicy

    assert study is not None
    return OptunaPolicy(state, seed, written, study, warm)


def _study(state: State, seed: Seed, load: Callable[[str], Any], written: Written) -> "Study":
    from jupysweep.search.study import Study  # Optuna takes long to import.

    definition = state.definition
    own = int(unit(seed) * 2**32) if definition.seed is None or state.search.epoch > 1 else definition.seed
    return Study(state, own % 2**32, load, written)
