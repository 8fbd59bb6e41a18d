"""When a process that has loaded the objective may be forked, and what each fork must set right."""

import contextlib
import os
import random
import sys
from typing import Any

from jupysweep.trial.process import call


class Preloaded:
    """An objective, loaded once for many trials."""

    def __init__(self, file: str, imports: list[str], threads: int) -> None:
        self._threads = threads
        self._openblas = os.environ.get("OPENBLAS_NUM_THREADS", str(threads))
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Else importing NumPy starts threads.
        seeds: list[Any] = []
        seed = random.seed

        def watched(*args: Any, **kwargs: Any) -> None:
            seeds.append(args)
            seed(*args, **kwargs)

        random.seed = watched
        try:
            self.objective = call.load(file)
            for module in imports:
                with contextlib.suppress(ImportError):
                    __import__(module)
        finally:
            random.seed = seed
            os.environ["OPENBLAS_NUM_THREADS"] = self._openblas
        self._random_state = random.getstate() if seeds else None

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

    def after_fork(self) -> None:
        """Give this trial what a new process would have: its own random numbers, unless seeded on purpose."""
        if self._random_state:
            random.setstate(self._random_state)
        numpy_random, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
        if numpy_random and numpy_random.get_bit_generator().seed_seq is not None:  # seed() clears it.
            numpy_random.seed()
        if torch and torch.initial_seed() >= 2**32:  # Torch seeds itself with 64 bits; people use fewer.
            torch.default_generator.seed()
        if self._threads > 1 and "numpy" in sys.modules:
            import threadpoolctl

            blas = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
            blas.limit(limits=self._threads)
