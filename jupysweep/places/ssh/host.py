"""Run commands on an SSH host, find its Python, and move the project's files."""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import json
import posixpath
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from jupysweep.errors import SweepError, see
from jupysweep.places.software import own_source, versions
from jupysweep.remote import ssh, sync, tunnel
from jupysweep.remote.connection import Connection
from jupysweep.remote.ssh import Offline
from jupysweep.spec.places import SSH
from jupysweep.spec.values import Json
from jupysweep.trial.protocol import FileInfo
from jupysweep.version import __version__

MARK_VARIABLE = "JUPYSWEEP_STARTED_IN"  # Every process that jupysweep starts on a host inherits it.

ANSWER_S = 120.0  # For a short command. A host's home folder or shell may hang.
_AT_ONCE = 8  # A jump host's sshd drops connections while more than ten are logging in.
_KILL = (
    "marked() {{ grep -lsz ^{mark} /proc/[0-9]*/environ | cut -d/ -f3; }}; pids=$(marked); "
    'for signal in TERM 0 0 0 0 KILL; do now=$(marked); [ -z "$now" ] || {{ kill -$signal $now; sleep 1; }}; done; '
    'echo "ended $(echo $pids | wc -w) processes"'
)
_PROBE = """
import importlib.metadata as m, importlib.util as u, json, os, sys
found = {d: m.version(d) for d in ("jupysweep", "distributed") if list(m.distributions(name=d))}
found.update(Python="%d.%d" % sys.version_info[:2], missing=[p for p in sys.argv[1:] if not u.find_spec(p)])
found["all"] = {d.name: d.version for d in reversed(list(m.distributions()))}
print("\\njupysweep-probe", json.dumps(dict(found, connection=os.environ.get("SSH_CONNECTION", ""))))
"""


class RemoteHost:
    """A host of an `SSH` place. Its methods block, and raise `Offline` if it cannot be used.

    Attributes:
        workdir: Where the project is sent to, from the home folder. Each sweep's own copy lies beside it.
    """

    def __init__(self, name: str, place: SSH, root: str) -> None:
        self.name, self.options = name, place.of_host(name)
        self._target, self._root = ssh.Target(name, place.ssh_arguments()), Path(root)
        self._turn = max(0, place.hosts.index(name) - _AT_ONCE + 1)
        # Hosts may share a home folder.
        digest = hashlib.sha256(repr((root, name)).encode()).hexdigest()[:12]
        parent = re.sub(r"^~(/|$)", "", self.options["workdir"] or ".cache/jupysweep")
        self.mark = f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(root).name)[:40]}-{digest}"
        self.workdir = posixpath.join(parent, self.mark)
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._is_closed = False

    def error(self, words: str) -> Offline:
        return Offline(f"{self.name}: {words}")

    def wait_its_turn(self) -> None:
        """Call this before the first command, when many hosts start at once."""
        time.sleep(0.1 * self._turn)

    def hang_up_in(self, delay_s: float) -> threading.Timer:
        """End the command that is running now, if it still runs after this time."""
        timer = threading.Timer(delay_s, self._process.kill if self._process else lambda: None)
        timer.daemon = True
        timer.start()
        return timer

    def close(self) -> None:
        """End what is running, and refuse all else. Any thread may call this."""
        self._is_closed = True
        if process := self._process:
            process.kill()
        if connection := self._connection:
            connection.give_up()

    def _check_open(self) -> None:
        if self._is_closed:
            raise self.error("the connection was closed.")

    def run(
        self,
        script: str,
        given: bytes = b"",
        mark: str | None = None,
        show: Callable[[str], object] | None = None,
    ) -> tuple[int, str]:
        """Run shell text, and return its exit status and its output.

        With `show`, that gets each line instead, and there is no time limit.
        """
        lines: list[str] = []
        with tempfile.TemporaryFile() as errors:
            with self._started(f"exec 2>&1; {script}", mark, errors, given) as (process, output):
                assert process.stdin
                process.stdin.close()
                limit = None if show else self.hang_up_in(ANSWER_S)
                for line in output:
                    (show or lines.append)(line.decode(errors="replace"))
                status = process.wait()
                if limit:
                    limit.cancel()
            self._check_open()
            if limit and status < 0:
                raise self.error(
                    f"it has not answered in {ANSWER_S:g} s. Check that `{self._target.by_hand} true` ends."
                )
            if status == ssh.FAILED and (said := ssh.read_errors(errors)):
                raise Offline(self._target.explain(said))
        return status, "".join(lines)

    def run_worker(self, script: str, mark: str, settings: Json, port: int, log: Path) -> None:
        """Run a worker until it ends, with its connections carried to this port. What it prints goes to the log."""
        log.write_bytes(b"")
        given = json.dumps(settings).encode() + b"\n"
        with (
            log.open("ab", buffering=0) as errors,
            self._started(script, mark, errors, given) as (process, output),
        ):
            assert process.stdin
            for line in output:
                if line == tunnel.GREETING:
                    tunnel.Tunnel(output, process.stdin).carry(port)
                    break
                errors.write(line)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)  # Its last words may still be on their way.

    @contextlib.contextmanager
    def _started(
        self, script: str, mark: str | None, errors: IO[bytes], given: bytes
    ) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes]]]:
        """Start shell text, whatever the user's login shell is, and write `given` to it."""
        self._check_open()
        marking = "" if mark is None else f"export {MARK_VARIABLE}={self.mark}/{mark}; "
        with self._target.start(f"exec sh -c {shlex.quote(marking + script)}", errors) as process:
            assert process.stdin and isinstance(process.stdout, io.RawIOBase)
            self._process = process
            try:
                self._check_open()
                with contextlib.suppress(BrokenPipeError):
                    while given:
                        given = given[process.stdin.write(given) :]
                yield process, io.BufferedReader(process.stdout)
            finally:
                process.kill()

    def kill(self, mark: str = "") -> str:
        """End the processes of the sweep with this id; with none, all that were started from this project."""
        _, said = self.run(_KILL.format(mark=f"{MARK_VARIABLE}={self.mark}/{mark}"))
        return said.strip().rpartition("\n")[2]

    def send_project(self, python: str, files: Mapping[str, FileInfo], writer: str) -> tuple[str, int]:
        """Bring the host's copy up to date. Returns its absolute path, and how many files were sent."""
        with self._helper(python, self.workdir) as ask:
            return ask("prepare", files=files)["path"], sync.send(ask, self._root, files, writer)

    def fetch_left(self, python: str, sweep_id: str, into: Path) -> int:
        """Fetch what a sweep's trials have left on the host, and return how many files that is."""
        with self._helper(python, f"{self.workdir}.sweeps/{sweep_id}") as ask:
            left = ask("left")["files"]
            into.mkdir(parents=True, exist_ok=True)
            files = {name: info for name, (_, info) in left.items()}
            if changed := sync.fetch(ask, into, files, {name: there for name, (there, _) in left.items()}):
                raise SweepError(
                    f"{changed[0]} changed while it was fetched. Try again once its trial has ended."
                )
        return len(left)

    @contextlib.contextmanager
    def _helper(self, python: str, root: str) -> Iterator[sync.Ask]:
        with contextlib.closing(Connection(self._target, python)) as connection:
            self._connection = connection
            self._check_open()
            try:
                yield functools.partial(connection.ask, root=root)
            except Offline:
                raise
            except SweepError as error:
                raise self.error(str(error).removeprefix(f"{self.name}: ")) from None

    @property
    def pythons(self) -> list[str]:
        """Shell text for each Python to try."""
        return (
            [self.options["python"]] if self.options["python"] else [shlex.quote(sys.executable), "python3"]
        )

    def find_python(self, packages: Sequence[str]) -> tuple[str, str, Json]:
        """Shell text that runs a Python which matches this one; the host's address; and that Python's packages."""
        said = ""
        for python in self.pythons:
            _, said = self.run(f"{python} - {shlex.join(packages)}", _PROBE.encode())
            if match := re.search(r"^jupysweep-probe (.*)$", said, re.MULTILINE):
                found = json.loads(match[1])
                self._check(python, found)
                return python, "".join(found["connection"].split()[2:3]), found["all"]
        raise self.error(
            f"it has no Python to run ({said.strip()[-300:]}). "
            f"Install Python {versions()['Python']} and jupysweep there, and name the interpreter with python=. "
            f"{see('ssh')}"
        )

    def _check(self, python: str, found: Json) -> None:
        ours = versions() | {"jupysweep": __version__}  # The worker compares the protocol as it starts.
        if found["Python"] != ours["Python"]:
            raise self.error(
                f"{python} is Python {found['Python']}, and the driver's is {ours['Python']}. "
                f"There, run `python{ours['Python']} -m venv ~/sweep-env`, "
                "and then give python='~/sweep-env/bin/python'."
            )
        wanted = [f"{name}=={version}" for name, version in ours.items() if found.get(name) != version]
        if found["missing"]:
            providers = importlib.metadata.packages_distributions()
            names = dict.fromkeys(name for each in found["missing"] for name in providers.get(each, [])[:1])
            wanted += [f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in names]
        if wanted:
            raise self.error(
                f"its packages do not match the driver's. Fix that with: {self._install_command(python, wanted)}"
            )

    def _install_command(self, python: str, wanted: list[str]) -> str:
        """The command that installs these. A jupysweep that came from no index is sent from here."""
        version = __version__
        if f"jupysweep=={version}" not in wanted or not (source := own_source()):
            return f"{self._target.by_hand} {shlex.quote(' '.join([python, '-m pip install', *wanted]))}"
        wheel = f"jupysweep-{version}-py3-none-any.whl"
        others = " ".join(each for each in wanted if each != f"jupysweep=={version}")
        there = shlex.quote(f"cat > {wheel} && {python} -m pip install {wheel} {others}".strip())
        return f"pip wheel --no-deps {shlex.quote(source)} && {self._target.by_hand} {there} < {wheel}"
