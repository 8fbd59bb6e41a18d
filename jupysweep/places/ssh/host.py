"""One host: connect to it, run commands there, and say what is wrong in words that name the fix."""

import asyncio
import contextlib
import hashlib
import importlib.metadata
import json
import posixpath
import re
import shlex
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import asyncssh

from jupysweep.errors import BadInput, SweepError
from jupysweep.places.versions import own_source, versions
from jupysweep.record.presence import LAPSE_S
from jupysweep.spec.places import SSH
from jupysweep.spec.values import Json
from jupysweep.version import __version__

MARK_VARIABLE = "JUPYSWEEP_STARTED_IN"  # Every process that jupysweep starts on a host inherits it.

_DEFAULTS: Json = {
    "connect_timeout": 15,
    "keepalive_interval": 5,
    "keepalive_count_max": int(LAPSE_S / 5) + 2,
}
_DEFAULTS |= {"command": None, "request_pty": False}  # A RemoteCommand would run in place of SFTP.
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


class HostError(SweepError):
    """A host cannot be used now. The message starts with its name."""


class Connection:
    """`workdir` is where the project is sent to, from the home folder. Each sweep's own copy lies beside it."""

    def __init__(self, name: str, place: SSH, root: str) -> None:
        self.name, self._place = name, place
        self.options = place.of_host(name)
        # Hosts may share a home folder.
        digest = hashlib.sha256(repr((root, name)).encode()).hexdigest()[:12]
        parent = re.sub(r"^~(/|$)", "", self.options["workdir"] or ".cache/jupysweep")
        self.mark = f"{re.sub(r'[^A-Za-z0-9_-]', '_', Path(root).name)[:40]}-{digest}"
        self.workdir = posixpath.join(parent, self.mark)
        user, _, address = name.rpartition("@")
        match = re.fullmatch(r"\[(.+)\](?::(\d+))?|([^:]+):(\d+)", address)
        self._address: str = (match[1] or match[3]) if match else address
        port = match and (match[2] or match[4])
        self._login: Json = ({"username": user} if user else {}) | ({"port": int(port)} if port else {})
        target = f"{user}@{self._address}" if user else self._address
        self._words = shlex.join([*(["-p", port] if port else []), target])  # What names it to `ssh`.

    def error(self, words: str) -> HostError:
        return HostError(f"{self.name}: {words}")

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        await asyncio.sleep(0.1 * max(0, self._place.hosts.index(self.name) - _AT_ONCE + 1))
        options: Json = _DEFAULTS | self._place.options | self._login
        try:
            self.connection = await asyncssh.connect(self._address, **options)
        except asyncssh.HostKeyNotVerifiable:
            raise self.error(
                f"its host key is unknown, or has changed. Run `ssh {self._words}` once, and check the key "
                "that it shows. If that works already, name the file that has the key with SSH(known_hosts=)."
            ) from None
        except asyncssh.PermissionDenied:
            raise self.error(
                f"it refused every key. Load yours with `ssh-add`, or install it with `ssh-copy-id {self._words}`."
            ) from None
        except FileNotFoundError as error:
            raise self.error(
                f"there is no file {error.filename}. Take it out of ~/.ssh/config, or of the options of SSH()."
            ) from None
        except (OSError, asyncssh.Error, asyncssh.ChannelOpenError) as error:
            cause = str(error) or "it does not answer"
            raise self.error(f"cannot connect ({cause}). Check that `ssh {self._words}` works.") from None
        except (TypeError, ValueError) as error:
            raise BadInput(f"cannot use the options of SSH(), or ~/.ssh/config: {error}.") from None
        try:
            yield
        except (OSError, asyncssh.Error, asyncssh.ChannelOpenError) as error:
            raise self.error(f"the connection failed ({str(error) or type(error).__name__}).") from None
        finally:
            self.connection.abort()

    async def start(self, script: str, mark: str | None = None) -> asyncssh.SSHClientProcess[str]:
        """Run shell text, whatever the user's login shell is. Standard error joins standard output."""
        marking = "" if mark is None else f"export {MARK_VARIABLE}={self.mark}/{mark}; "
        command = f"exec sh -c {shlex.quote(marking + script)}"
        return await self.connection.create_process(command, stderr=asyncssh.STDOUT, errors="replace")

    async def kill(self, mark: str = "") -> str:
        """End the processes of the sweep with this id; with none, all that were started from this project."""
        process = await self.start(_KILL.format(mark=f"{MARK_VARIABLE}={self.mark}/{mark}"))
        return (await process.communicate())[0].strip().rpartition("\n")[2]

    @property
    def pythons(self) -> list[str]:
        """Shell text for each Python to try."""
        return (
            [self.options["python"]] if self.options["python"] else [shlex.quote(sys.executable), "python3"]
        )

    async def find_python(self, packages: Sequence[str]) -> tuple[str, str, Json]:
        """Shell text that runs a Python which matches this one; the host's address; and that Python's packages."""
        said = ""
        for python in self.pythons:
            process = await self.start(f"{python} - {shlex.join(packages)}")
            said = (await process.communicate(_PROBE))[0]
            if match := re.search(r"^jupysweep-probe (.*)$", said, re.MULTILINE):
                found = json.loads(match[1])
                self._check(python, found)
                return python, "".join(found["connection"].split()[2:3]), found["all"]
        raise self.error(
            f"it has no Python to run ({said.strip()[-300:]}). "
            f"Install Python {versions()['Python']} and jupysweep there, and name the interpreter with python=."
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
                f"its packages do not match the driver's. Mend that with: {self._mend(python, wanted)}"
            )

    def _mend(self, python: str, wanted: list[str]) -> str:
        """The command that installs these. A jupysweep that came from no index is sent from here."""
        version = __version__
        if f"jupysweep=={version}" not in wanted or not (source := own_source()):
            return f"ssh {self._words} {shlex.quote(' '.join([python, '-m pip install', *wanted]))}"
        wheel = f"jupysweep-{version}-py3-none-any.whl"
        others = " ".join(each for each in wanted if each != f"jupysweep=={version}")
        there = shlex.quote(f"cat > {wheel} && {python} -m pip install {wheel} {others}".strip())
        return f"pip wheel --no-deps {shlex.quote(source)} && ssh {self._words} {there} < {wheel}"
