"""Do one thing on each SSH host at once."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jupysweep as js
from jupysweep.driver.file_transfer import host_folder
from jupysweep.errors import BadInput, SweepError
from jupysweep.places.ssh.host import RemoteHost
from jupysweep.project.listing import listing
from jupysweep.project.walk import root_of
from jupysweep.record.folder import default_root, sweeps_in
from jupysweep.remote.ssh import Offline
from jupysweep.spec.places import SSH
from jupysweep.spec.values import Json, plural

_STATS = (
    'echo "$(nproc) cores, load $(cut -d" " -f1 /proc/loadavg),"'
    """ "$(awk '/^MemAvailable/ {printf "%.0f", $2 / 1048576}' /proc/meminfo) GB free"; """
    "if command -v nvidia-smi >/dev/null; then nvidia-smi --format=csv,noheader "
    "--query-gpu=index,name,utilization.gpu,memory.used,memory.total | sed 's/^/GPU /'; else echo no GPUs; fi"
)
_MAX_AT_ONCE = 200
_BIN = "import os, sys; print(os.path.dirname(sys.executable))"


def _place(sweeps: list[Path], given: Json) -> SSH:
    """As the first of these sweeps that ran on any of the hosts had it, with the options given on top."""
    hosts = SSH(given.pop("ssh")).hosts if "ssh" in given else None
    for path in sweeps:
        last = None
        with contextlib.suppress(SweepError):
            last = js.open(path).last_place()
        if isinstance(last, SSH) and (not hosts or set(hosts) & set(last.hosts)):
            options = {name: value for name, value in last.arguments().items() if name != "hosts"}
            return SSH(hosts or last.hosts, **(options | given))
    if not hosts:
        raise BadInput("say which hosts, as in --ssh gpu1,gpu2.")
    return SSH(hosts, **given)


def _execute(host: RemoteHost, script: str, label: str, mark: str | None, given: str = "") -> None:
    status, _ = host.run(script, given.encode(), mark=mark, show=lambda line: _say(label, line.rstrip()))
    if status:
        raise host.error(f"exit status {status}.")


def _say(label: str, words: str) -> None:
    print(f"{label} | {words}\n", end="", flush=True)  # One write, since each host has a thread.


def _in_the_copy(host: RemoteHost, command: list[str]) -> str:
    # One word is a line for the shell, as with ssh. Several are arguments, and stay as they are.
    line = command[0] if len(command) == 1 else shlex.join(command)
    folder, find = shlex.quote(host.workdir), " || ".join(f"{each} -c '{_BIN}'" for each in host.pythons)
    path = f"bin=$( ({find}) 2>/dev/null </dev/null | tail -n 1); PATH=${{bin:+$bin:}}$PATH; "
    return f'eval "$(cat)"; {path}mkdir -p -m 700 {folder} && cd {folder} || exit; {line}'


def _exports(host: RemoteHost) -> str:
    """Shell text that sets the host's variables. It goes on standard input, where `ps` does not show it."""
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in host.options["env"].items())


def on_hosts(action: str, words: list[str], given: Json) -> None:
    if not words and action in ("exec", "fetch"):
        raise BadInput(
            "exec takes a command, as in `hosts exec --ssh h1,h2 -- nvidia-smi`; fetch, a sweep's name."
        )
    if len(words) > 1 and action != "exec":
        raise BadInput(f"only exec takes a command. {action} takes a sweep's name.")
    sweep = js.open(words[0]) if words and action != "exec" else None
    latest = sorted(sweeps_in(default_root()), key=lambda path: -(path / "ledger").stat().st_mtime)[:20]
    place = _place([sweep.path] if sweep else latest, given)
    root = sweep.view.definition.objective.top if sweep else root_of(os.getcwd())
    width = max(map(len, place.hosts))
    files = listing(root, place.include, os.getcwd()) if action == "sync" else {}

    def act(host: RemoteHost) -> None:
        label = f"{host.name:{width}}"
        if action == "sync":
            folder, sent = host.send_project(host.find_python([])[0], files, "sync")
            _say(label, f"{plural(sent, 'file')} sent to {folder}")
        elif action == "kill":
            _say(label, host.kill(sweep.view.folder.id if sweep else ""))
        elif action == "fetch" and sweep:
            home = host_folder(sweep.view.folder, host.name)
            count = host.fetch_left(host.find_python([])[0], sweep.view.folder.id, home)
            _say(label, f"{plural(count, 'file')} fetched to {home}")
        elif action == "exec":
            _execute(host, _in_the_copy(host, words), label, "exec", _exports(host))
        else:
            _execute(host, _STATS, label, None)

    failed = _on_each([RemoteHost(name, place, root) for name in place.hosts], act)
    if failed:
        raise SweepError(f"{action} failed on {', '.join(failed)}.")


def _on_each(hosts: list[RemoteHost], act: Callable[[RemoteHost], None]) -> list[str]:
    """Act on all hosts at once, and return the names of those on which that failed."""

    def succeeds(host: RemoteHost) -> bool:
        try:
            host.wait_its_turn()
            act(host)
        except Offline as error:
            print(f"{error}\n", end="", file=sys.stderr)
            return False
        return True

    with ThreadPoolExecutor(min(len(hosts), _MAX_AT_ONCE)) as threads:
        try:
            worked = list(threads.map(succeeds, hosts))
        finally:  # Ctrl-C does not reach ssh, which has a session of its own.
            for host in hosts:
                host.close()
    return [host.name for host, has_worked in zip(hosts, worked, strict=True) if not has_worked]
