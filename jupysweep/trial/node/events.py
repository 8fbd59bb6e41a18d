"""Wait for sockets and timers on one thread."""

import functools
import math
import selectors
import time
from collections.abc import Callable
from typing import Any


class EventLoop:
    def __init__(self) -> None:
        self._selector = selectors.PollSelector()
        self._timers: dict[object, tuple[float, Callable[[], object]]] = {}

    def watch(self, source: Any, action: Callable[..., object], *args: object) -> None:
        self._selector.register(source, selectors.EVENT_READ, functools.partial(action, *args))

    def unwatch(self, source: Any) -> None:
        self._selector.unregister(source)

    def after(self, name: object, delay_s: float, action: Callable[[], object] = lambda: None) -> None:
        """Set the timer of this name, in place of any that is set."""
        self._timers[name] = (time.monotonic() + delay_s, action)

    def cancel(self, name: object) -> None:
        self._timers.pop(name, None)

    def is_set(self, name: object) -> bool:
        return name in self._timers

    def turn(self) -> None:
        soonest = min((when for when, _ in self._timers.values()), default=math.inf)
        wait_s, began = min(max(soonest - time.monotonic(), 0), 60), time.monotonic()
        ready = self._selector.select(wait_s)
        # If its job was suspended, so was its trial.
        if (frozen_s := time.monotonic() - began - wait_s) > 2:
            self._timers = {name: (when + frozen_s, action) for name, (when, action) in self._timers.items()}
        for key, _ in ready:
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        for name in [name for name, (when, _) in self._timers.items() if when <= time.monotonic()]:
            if name in self._timers:
                self._timers.pop(name)[1]()
