"""The system's `ssh`: the command that reaches a machine, and what its errors mean."""

import itertools
import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from typing import IO

from jupysweep.errors import SweepError, see
from jupysweep.record.presence import LAPSE_S
from jupysweep.spec.values import printable

FAILED = 255  # The exit status of ssh's own failures.

# Never a prompt, a terminal or a port. A master connection that the user has opened is used.
_REQUIRED = ("BatchMode=yes", "ControlMaster=no", "ClearAllForwardings=yes", "RemoteCommand=none")
# ssh takes the first value of each option, so the user's come before these.
_DEFAULTS = ("ConnectTimeout=15", "ServerAliveInterval=5", f"ServerAliveCountMax={int(LAPSE_S / 5) + 2}")


class Offline(SweepError):
    """A machine cannot be used now. The message names it, and says what to do."""


@dataclass(frozen=True)
class Target:
    """A machine as the user names it: an alias, or user@host:port. `options` are more arguments for ssh."""

    name: str
    options: tuple[str, ...] = ()

    def _address(self) -> tuple[list[str], str]:
        """The arguments for its port, and its user@host."""
        match = re.fullmatch(r"(.*@)?(?:\[(.+)\](?::(\d+))?|([^:]+):(\d+))", self.name)
        if not match:
            return [], self.name
        port = match[3] or match[5]
        return ["-p", port] if port else [], (match[1] or "") + (match[2] or match[4])

    @property
    def by_hand(self) -> str:
        """The command with which the user can log in."""
        port, host = self._address()
        # Other options may hold a secret, and messages go on record.
        pairs = (pair for pair in itertools.pairwise(self.options) if pair[0] in ("-p", "-l", "-J"))
        return shlex.join(["ssh", *port, *itertools.chain(*pairs), host])

    def start(self, command: str, errors: IO[bytes], compress: bool = False) -> subprocess.Popen[bytes]:
        """Run a command in the user's shell there, with unbuffered pipes to its standard input and output."""
        port, host = self._address()
        user, _, host = host.rpartition("@")
        arguments = ["ssh", "-TxC" if compress else "-Tx", *port, *(["-l", user] if user else [])]
        arguments += [
            *(f"-o{each}" for each in _REQUIRED),
            *self.options,
            *(f"-o{each}" for each in _DEFAULTS),
        ]
        try:
            return subprocess.Popen(
                [*arguments, "--", host, command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ
                | {"SSH_ASKPASS_REQUIRE": "never"},  # A jump host's ssh does not get the options.
                start_new_session=True,
            )
        except FileNotFoundError:
            raise Offline(
                f"{self.name} needs the program ssh, which is not on PATH. Install OpenSSH."
            ) from None

    def explain(self, said: str) -> str:
        """Say why ssh failed, given its standard error."""
        if "Permission denied (" in said or "authentication failures" in said:
            return (
                f"{self.name} wants a password, a code or another key. Load your key with `ssh-add`. Or run "
                f"`{self.by_hand}` in a terminal, and leave it open: for that, ~/.ssh/config must give the host "
                "`ControlMaster auto` and `ControlPath ~/.ssh/%C`. "
                f"{see('slurm')}"
            )
        if "Host key verification failed" in said:
            fix = f"Run `{self.by_hand}` in a terminal, and check it."
            return f"the key of {self.name} is unknown, or has changed. {fix}"
        if re.search(r"Bad configuration option|unknown option|command-line line 0", said):
            return f"ssh refuses an option for {self.name}: {printable(said.splitlines()[0])[:200]}"
        return f"{self.name} cannot be reached ({last_cause(said)}). Check that `{self.by_hand}` works."


def last_cause(said: str) -> str:
    """The last line of ssh's standard error that says anything."""
    lines = said.strip().splitlines() or ["it does not answer"]
    causes = (line for line in reversed(lines) if "UNKNOWN" not in line and "kex_exchange" not in line)
    return printable(next(causes, lines[-1]))[:200].rstrip(".")


def read_errors(errors: IO[bytes]) -> str:
    """The end of what ssh has written to this file."""
    errors.seek(0)
    return errors.read()[-4000:].decode(errors="replace").strip()
