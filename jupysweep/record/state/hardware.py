"""GPUs and nodes on which trials keep failing while they work elsewhere."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from jupysweep.record.entries import Claim, End, SetAside

Device = tuple[str, str]  # A host, and a GPU there; or no GPU, for the host itself.

MIN_STREAK = 3
MAX_CHANCE = 0.01  # Of such a streak, at the rate at which trials fail elsewhere.
_BROKEN = re.compile(
    r"ECC error|fallen off the bus|GPU is lost|busy or unavailable|CUDA unknown error|CUDA driver initialization failed"
    r"|No CUDA GPUs are available|no CUDA-capable device|uncorrectable NVLink"
)


def devices_of(hosts: Iterable[str], devices: Iterable[Iterable[str]]) -> list[Device]:
    return [(host, each) for host, ids in zip(hosts, devices, strict=True) for each in ids or [""]]


def device_text(device: Device) -> str:
    return f"GPU {device[1]} of {device[0]}" if device[1] else f"The node {device[0]}"


@dataclass
class Aside:
    entry: SetAside
    is_confirmed: bool = False  # One of its trials has since worked elsewhere.


class Hardware:
    """What the attempts of one start show of the devices. One is used again if its trials fail elsewhere too."""

    def __init__(self) -> None:
        self.aside: dict[Device, Aside] = {}
        self._streaks: dict[Device, list[End]] = {}
        self._worked: Counter[Device] = Counter()
        self._failed: Counter[Device] = Counter()
        self._moved: set[int] = set()  # Trials that have had their free try.

    def ended(self, claim: Claim, end: End) -> None:
        worked = end["state"] in ("complete", "pruned")
        if not (worked or (end["cause"] in ("failed", "lost") and "error" in end)):
            return
        used = devices_of(claim["hosts"], claim["devices"])
        for device in used:
            if worked:
                self._worked[device] += 1
                self._streaks.pop(device, None)
            else:
                self._failed[device] += 1
                if end["trial"] not in self._moved:
                    self._streaks.setdefault(device, []).append(end)
        for device, aside in list(self.aside.items()):
            if end["trial"] in aside.entry["trials"] and device not in used:
                aside.is_confirmed |= worked
                if not aside.is_confirmed:
                    del self.aside[device]

    def set_aside(self, entry: SetAside) -> None:
        self._moved.update(entry["trials"])
        for host, gpu in entry["devices"]:
            aside = self.aside.setdefault((host, gpu), Aside(entry | {"trials": []}))
            aside.entry["trials"] += entry["trials"]
            self._streaks.pop((host, gpu), None)

    def suspect(self, reporting: Iterable[Claim], has_other_job: Callable[[], bool]) -> SetAside | None:
        """The entry that sets a failing device aside, if any.

        Args:
            reporting: The running attempts that have made a report.
            has_other_job: Whether another job could take the trials, though it may not have started yet.
        """
        if late := self._streaks.keys() & self.aside.keys():  # These had started before it was set aside.
            device = next(iter(late))
            old = self.aside[device].entry
            trials = [end["trial"] for end in self._streaks[device]]
            return {"op": "set_aside", "devices": old["devices"], "trials": trials, "error": old["error"]}
        streaks = {
            device: ends
            for device, ends in self._streaks.items()
            if len(ends) >= MIN_STREAK or _names_broken_gpu(ends[-1])
        }
        if not streaks:
            return None
        worked = self._worked + Counter(
            d for each in reporting for d in devices_of(each["hosts"], each["devices"])
        )
        if all(each in streaks or each in self.aside for each in worked):
            # Nothing shows yet that trials work elsewhere. A broken GPU could fail them all before anything does.
            if self._moved or not has_other_job():
                return None
            streaks = {device: ends for device, ends in streaks.items() if _names_broken_gpu(ends[-1])}
        for ends in streaks.values():
            alike = [each for each in streaks if streaks[each] == ends]  # The devices of one trial.
            is_unlikely = self._failure_rate(worked, apart_from=alike) ** len(ends) < MAX_CHANCE
            if is_unlikely or _names_broken_gpu(ends[-1]):
                trials = sorted({end["trial"] for end in ends})
                return {"op": "set_aside", "devices": alike, "trials": trials, "error": ends[-1]["error"]}
        return None

    def _failure_rate(self, worked: Counter[Device], apart_from: list[Device]) -> float:
        """The share of attempts that fail on the other devices in use, by Laplace's rule."""
        left_out = {*apart_from, *self.aside}
        good = sum(count for device, count in worked.items() if device not in left_out)
        bad = sum(count for device, count in self._failed.items() if device not in left_out)
        return (bad + 1) / (good + bad + 2)


def _names_broken_gpu(end: End) -> bool:
    return bool(_BROKEN.search(end["error"][-2000:]))
