"""Find the parameters that a command was passed and that its script cannot have used.

Each finding rests on what the script's processes did, or on a shell script's own text. With no such proof, a parameter
counts as used: a launcher may hand it on in any form.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jupysweep.trial.node import process_events

_SHELL = re.compile(r"(?:ba|da|z|k)?sh")
_SHEBANG = re.compile(rb"#!.*[/ ](?:ba|da|z|k)?sh\b")
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#[^\"'\n]*$|^[ \t]*#.*")
# The ways in which a shell script reaches arguments without giving their numbers.
_ALL_ARGUMENTS = re.compile(
    r"\$\{?[@*!]|\b(?:shift|getopts|source|eval|BASH_ARGV|argv)\b|(?:^|[;&|\s])\. |\bfor \w+\s*(?:;|\n|do\b)"
)


def why_unused(address: str, carriers: Mapping[str, list[str]], argv: list[str], cwd: str) -> str | None:
    """The error for a trial whose script has not used a parameter.

    Args:
        carriers: For each parameter that varies, the words of `argv` that hand it over.
    """
    events = process_events.events(address)
    read = {name for event, name in events if event == "read"}
    if "*" in read:
        return None
    processes = [each for event, each in events if event == "arguments"]
    looked = {pid for event, pid in events if event == "looked"}
    others = [each for event, each in events if event == "other value" and each[1] not in read]
    script, ignored = _ignored_by_shell(argv, cwd)
    unread, replaced, dropped = [], {}, []
    for name, words in carriers.items():
        receivers = _last_receivers(processes, words)
        other = {pid: got for pid, own, got in others if own == name}
        if (name in read and not receivers) or any(pid in looked and pid not in other for pid in receivers):
            continue
        if not receivers and ignored.issuperset(words):
            dropped.append(name)
        elif other:
            replaced[name] = next(iter(other.values()))
        elif receivers:
            unread.append(name)
    if dropped:
        return (
            f"{_names(dropped)} had no effect: {script} does not use the arguments that it is given. "
            'Hand them on, as in: python train.py "$@"'
        )
    if replaced:
        values = ", ".join(f"{name}={got}" for name, got in list(replaced.items())[:12])
        return (
            f"{_names(list(replaced))} had no effect: the script's parser did not get the trial's arguments, and gave "
            f'{values}. Call parse_args() with no list, and have any launcher hand on "$@".'
        )
    if unread:
        return (
            f"{_names(unread)} had no effect: the script never reads its arguments. Parse them, as with argparse's "
            "parse_args(), or read js.current().params."
        )
    return None


def _names(names: list[str]) -> str:
    return f"The parameter{'s' if len(names) > 1 else ''} {', '.join(map(repr, names[:12]))}"


def _last_receivers(processes: list[Any], words: list[str]) -> set[int]:
    """The Python processes that got these words, and did not hand them on to another, as torchrun does."""
    parents = {pid: parent for pid, parent, arguments in processes if set(words) <= set(arguments)}
    return parents.keys() - {parent for pid, parent in parents.items() if parent != pid}


def _ignored_by_shell(argv: list[str], cwd: str) -> tuple[str, set[str]]:
    """If the command is a shell script: its name, and the arguments that its text has no way to reach."""
    words, name = list(argv), os.path.basename(argv[0])
    if is_shell := bool(_SHELL.fullmatch(name)):
        words = words[1:]
        while words and re.fullmatch(r"-[eluvx]+", words[0]):
            words = words[1:]
    if len(words) < 2:
        return name, set()
    if is_shell and words[0] == "-c":
        name, text, given = "the shell's command", words[1], words[2:]
    else:
        try:
            with Path(cwd, words[0]).open("rb") as file:
                data = file.read(1 << 20)
        except OSError:
            return name, set()
        if not (is_shell or _SHEBANG.match(data)):
            return name, set()
        name, text, given = words[0], data.decode(errors="replace"), words
    text = _COMMENT.sub("", text)
    if _ALL_ARGUMENTS.search(text):
        return name, set()
    used = {int(bare or braced) for bare, braced in re.findall(r"\$(\d)|\$\{#?(\d+)", text)}
    reached = {word for position, word in enumerate(given) if position in used}
    return name, set(given[1:]) - reached
