"""The policy that a sweep's definition names."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jupysweep.record.state.sweep import State
from jupysweep.search.policy import Policy, Seed
from jupysweep.search.samplers.blind import DrawPolicy
from jupysweep.search.samplers.draws import unit
from jupysweep.search.samplers.pbt import PBTPolicy
from jupysweep.spec.where import Where

if TYPE_CHECKING:
    from jupysweep.search.study import Study


def policy_for(
    state: State, sweep_id: str, load: Callable[[str], Any], shard: tuple[int, int] = (0, 1)
) -> Policy:
    """Make the sweep's policy. `load` unpickles a user's sampler or pruner, by its file's name."""
    definition, policy = state.definition, _chosen(state, sweep_id, load, shard)
    policy.where = Where(definition.where, definition.space, definition.objects, load)
    return policy


def _chosen(state: State, sweep_id: str, load: Callable[[str], Any], shard: tuple[int, int]) -> Policy:
    definition = state.definition
    name, seed = definition.sampler["name"], (definition.seeded_by(sweep_id), state.search.epoch)
    if definition.pbt:
        return PBTPolicy(state, seed, definition.pbt)
    takes_trial = "trial" in definition.objective.special(definition.space)
    # A grid of what trials suggest as they run is Optuna's to find.
    draws = name in ("random", "qmc") or (name == "grid" and bool(definition.space.params or not takes_trial))
    warm = load(definition.warm["file"]) if definition.warm else []
    needs_optuna = takes_trial or (definition.pruner or {}).get("name", "auto") != "auto"
    study = _study(state, seed, load) if needs_optuna or not (draws or name == "auto") else None
    if draws:
        return DrawPolicy(state, seed, study, shard)
    if name == "auto":
        from jupysweep.search.samplers.auto import AutoPolicy

        return AutoPolicy(state, seed, study, warm)
    from jupysweep.search.samplers.from_optuna import OptunaPolicy

    assert study is not None
    return OptunaPolicy(state, seed, study, warm)


def _study(state: State, seed: Seed, load: Callable[[str], Any]) -> "Study":
    from jupysweep.search.study import Study  # Optuna takes long to import.

    definition = state.definition
    own = int(unit(seed) * 2**32) if definition.seed is None or state.search.epoch > 1 else definition.seed
    return Study(state, own % 2**32, load)
