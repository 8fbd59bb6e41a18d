"""A small process that outlives its driver just long enough to cancel its jobs and remove its keys.

Usage: python -m jupysweep.places.slurm.cleanup JOB_NAME PRIVATE_FOLDER. It acts when its standard input closes.
"""

import shutil
import signal
import sys
import time

from jupysweep.places.slurm import commands as slurm


def main() -> None:
    name, private = sys.argv[1:]
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    tidy = sys.stdin.read() == "tidy"
    shutil.rmtree(private, ignore_errors=True)  # From now on, a job that starts exits at once.
    clean_rounds = 2 if tidy else 0
    for delay_s in (0, 3, 5, 10, 20, *[60] * 30):
        if clean_rounds == 2:  # The second catches a job whose sbatch was under way.
            return
        time.sleep(delay_s)
        try:
            slurm.cancel_named(name)
            clean_rounds += 1
        except slurm.SlurmError as error:
            print(f"jupysweep: cannot cancel the jobs yet: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
