"""Load an objective; when a process that has may be forked; and what each fork must set right."""

import contextlib
import gc
import os
import random
import sys
from collections.abc import Iterator
from typing import Any

from jupysweep.trial.process import call, relocation, settings
from jupysweep.trial.protocol import Setup
from jupysweep.trial.startup.installed import is_installed
from jupysweep.trial.startup.patching import after, around, caller_outside, when_imported
from jupysweep.trial.startup.seeds import SEED_VARIABLE, Seeds


class _Generators:
    """Random numbers are alike in all trials while modules are imported, and then each trial's own.

    If a module sets a random seed at import, every trial uses that seed.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._seeds = seed, Seeds(seed)
        self._is_loading = True
        self._on_purpose: set[str] = set()
        self._unseeded: list[Any] = []
        self._entropies: list[int] = []

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        before = random.seed, random.Random.seed
        after(random.Random, "seed", self._made)
        for name in ("random", "numpy.random"):
            when_imported(name, self._watch)
        yield
        self._is_loading = False
        random.seed, random.Random.seed = before  # type: ignore[method-assign]
        self._state = random.getstate()
        if "torch" in sys.modules and sys.modules["torch"].initial_seed() != self._seed:
            self._on_purpose.add("torch")
        if self._entropies:
            kind = sys.modules["numpy.random"].BitGenerator
            bits = (each for each in gc.get_objects() if issubclass(type(each), kind))
            drawn = [each for each in bits if getattr(each.seed_seq, "entropy", None) in self._entropies]
            self._unseeded += sorted(drawn, key=lambda each: self._entropies.index(each.seed_seq.entropy))

    def for_trial(self, seed: int) -> None:
        self._seeds.again(seed, self._on_purpose)
        if "random" in self._on_purpose:
            random.setstate(self._state)  # A fork has reseeded it.
        for number, each in enumerate(self._unseeded, 1):
            if isinstance(each, random.Random):
                each.seed(seed + (number << 32))
            else:
                each.state = type(each)([seed, number]).state

    def _watch(self, module: Any) -> None:
        def draw(original: Any, bits: int) -> int:
            entropy: int = original(bits)
            # A generator that is being unpickled is about to get its own state back.
            if caller_outside(__name__).f_globals.get("__name__") != "numpy.random._pickle":
                self._entropies.append(entropy)
            return entropy

        def seeded(*args: Any, **kwargs: Any) -> None:
            if args or kwargs:
                self._on_purpose.add(module.__name__)

        if self._is_loading:
            after(module, "seed", seeded)
            if module is not random:
                around(module.bit_generator, "randbits", draw)

    def _made(self, generator: random.Random, a: Any = None, *args: Any, **kwargs: Any) -> None:
        self._unseeded = [each for each in self._unseeded if each is not generator]
        if a is None and not is_installed(caller_outside(__name__, "random").f_code.co_filename):
            self._unseeded.append(generator)


def _import(libraries: list[str]) -> None:
    for module in libraries:
        with contextlib.suppress(ImportError):
            __import__(module)


class Preloaded:
    """An objective, loaded for any number of trials; with its slow libraries, if there are to be `many`.

    A trial in its own folder must import the project's modules there, so then only the libraries are loaded ahead.
    """

    def __init__(self, setup: Setup, many: bool) -> None:
        self._setup, self._threads = setup, setup["threads"] if many else 1
        self._objective: call.Loaded | None = None
        openblas = os.environ.get("OPENBLAS_NUM_THREADS", str(setup["threads"]))
        os.environ["OPENBLAS_NUM_THREADS"] = "1" if many else openblas  # Else importing NumPy starts threads.
        try:
            if many and setup["is_for_own"] and setup["has_modules"]:
                _import([*setup["packages"], *setup["imports"]])
            else:
                self._load(setup["imports"] if many else [])
        finally:
            os.environ["OPENBLAS_NUM_THREADS"] = openblas

    def _load(self, libraries: list[str]) -> None:
        setup = self._setup
        self._generators = _Generators(setup["seed"])
        with self._generators.loading():
            if setup["settings"]:
                settings.apply(setup["settings"])
            self._objective = call.load(setup["file"] or "", relocation.to_copy(setup["home"], setup["root"]))
            _import(libraries)

    @staticmethod
    def can_fork(control: int) -> bool:
        """A fork hangs on another thread's locks, cannot use an open GPU, and shares what else is open.

        That is files' offsets, connections, and the helper processes that an import started.
        """
        if len(os.listdir("/proc/self/task")) > 1:
            return False
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            return False
        for descriptor in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                target = os.readlink(f"/proc/self/fd/{descriptor}")
                on_gpu = target.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/dxg"))
                shared = target.startswith("socket:") or os.path.isfile(target)
                if int(descriptor) not in (0, 1, 2, control) and (on_gpu or shared):
                    return False
        return True

    def for_trial(self) -> call.Loaded:
        if self._objective is None:
            self._load([])
        assert self._objective is not None
        self._generators.for_trial(int(os.environ[SEED_VARIABLE]))
        return self._objective

    def after_fork(self) -> None:
        if self._threads > 1 and "numpy" in sys.modules:
            import threadpoolctl

            blas = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
            blas.limit(limits=self._threads)
