"""A user's own Dask cluster, which is never scaled or closed."""

from typing import Any

from distributed import Client

from jupysweep.errors import BadInput, TooLarge, brief
from jupysweep.places.dask.uplink import gpus_of
from jupysweep.places.pool import Pool
from jupysweep.spec.places import DaskCluster
from jupysweep.spec.resources import SLACK, Resources
from jupysweep.spec.values import Json


class UserClusterPool(Pool):
    owned = False

    def __init__(self, place: DaskCluster, *args: Any) -> None:
        super().__init__(*args)
        self._place = place

    @staticmethod
    def reach(place: Any) -> tuple[int, int]:
        return 0, 2

    async def open(self) -> tuple[str, Any]:
        return _address(self._place.given), getattr(self._place.given, "security", None)


def annotation(resources: Resources, declared: list[Json]) -> Json:
    """A trial's needs in the workers' own words. A task that names a resource which none has would never run."""
    needs = {"GPU": resources.gpus, "CPU": resources.cores, "MEMORY": resources.memory_bytes}
    best = max(declared, key=lambda each: [name in map(str.upper, each) for name in needs], default={})
    asked: Json = {name: needs[name.upper()] for name in best if needs.get(name.upper())}
    if not any(
        all(each.get(name, 0) >= amount for name, amount in asked.items()) for each in declared or [{}]
    ):
        name = next(
            (n for n in asked if all(each.get(n, 0) < asked[n] for each in declared)), next(iter(asked))
        )
        largest = max(each.get(name, 0) for each in declared)
        if name.upper() == "GPU":
            raise resources.too_many_gpus("the largest worker", int(largest))
        raise TooLarge(
            f"each trial asks for {name}={asked[name]:g}; the largest worker declares {largest:g}. "
            "Lower Resources."
        )
    # Dask subtracts floats, and would find no room for the last of nine ninths.
    return {name: amount * (1 - SLACK) if amount % 1 else amount for name, amount in asked.items()}


def _address(on: Any) -> str:
    address = on if isinstance(on, str) else getattr(on, "scheduler_address", None)
    if isinstance(on, Client):
        if on.status != "running" or on.scheduler is None:
            raise BadInput(f"the Dask client is {on.status}. Create a new one.")
        address = on.scheduler.address
    if not isinstance(address, str):
        raise BadInput(
            f"on= takes a place such as js.Local() or js.Slurm(), or a Dask client or cluster: not {brief(on)}."
        )
    return address


def check(place: DaskCluster, resources: Resources) -> None:
    """Refuse a cluster that does not answer, or on whose workers no trial fits."""
    address, security = _address(place.given), getattr(place.given, "security", None)
    try:
        client = Client(address, security=security, set_as_default=False, timeout=10, asynchronous=False)
    except (OSError, ValueError) as error:
        raise BadInput(f"no Dask scheduler answers at {address}: {error}. Check the address.") from None
    with client:
        workers = client.scheduler_info(n_workers=-1)["workers"]
        asked = annotation(resources, [dict(worker["resources"]) for worker in workers.values()])
        if workers and resources.gpus and "GPU" not in map(str.upper, asked):
            seen = client.run(gpus_of, on_error="ignore")
            if seen and (most := max(map(len, seen.values()))) < resources.gpus:
                raise resources.too_many_gpus("the largest worker", most)
