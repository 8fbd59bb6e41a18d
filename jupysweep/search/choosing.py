"""The policy that a sweep's definition names."""

from collections.abc import Callable
from typing import Any

from jupysweep.record.state import State
from jupysweep.search.draw_policy import DrawPolicy
from jupysweep.search.draws import unit
from jupysweep.search.pbt import PBTPolicy
from jupysweep.search.policy import Policy
from jupysweep.spec.where import Where


def policy_for(
    state: State, sweep_id: str, load: Callable[[str], Any], shard: tuple[int, int] = (0, 1)
) -> Policy:
    """`load` unpickles a user's sampler or pruner, by its file's name."""
    definition, policy = state.definition, _chosen(state, sweep_id, load, shard)
    policy.where = Where(definition.where, definition.space, definition.objects, load)
    return policy


def _chosen(state: State, sweep_id: str, load: Callable[[str], Any], shard: tuple[int, int]) -> Policy:
    definition = state.definition
    name, seed = definition.sampler["name"], (definition.seeded_by(sweep_id), state.epoch)
    if definition.pbt:
        return PBTPolicy(state, seed, definition.pbt)
    takes_trial = "trial" in definition.objective.special(definition.space)
    # A grid of what trials suggest as they run is Optuna's to find.
    draws = name in ("random", "qmc") or (name == "grid" and bool(definition.space.params or not takes_trial))
    if draws and not (definition.pruner or takes_trial):
        return DrawPolicy(state, seed, None, shard)
    from jupysweep.search.optuna_policy import OptunaPolicy  # Optuna takes long to import.
    from jupysweep.search.study import Study

    own = int(unit(seed) * 2**32) if definition.seed is None or state.epoch > 1 else definition.seed
    study, warm = Study(state, own % 2**32, load), load(definition.warm["file"]) if definition.warm else []
    return DrawPolicy(state, seed, study, shard) if draws else OptunaPolicy(state, seed, study, warm)
