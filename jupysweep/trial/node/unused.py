"""Find the parameters that a command was passed and that its script cannot have used.

Each finding rests on what the script's processes did, or on a shell script's own text. With no such proof, a parameter
counts as used: a launcher may hand it on in any form.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupysweep.errors import see
from jupysweep.trial.node import process_events

_SHELL = re.compile(r"(?:ba|da|z|k)?sh")
_SHEBANG = re.compile(rb"#!.*[/ ](?:ba|da|z|k)?sh\b")
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#[^\"'\n]*$|^[ \t]*#.*")
# The ways in which a shell script reaches arguments without giving their numbers.
_ALL_ARGUMENTS = re.compile(
    r"\$\{?[@*!]|\b(?:shift|getopts|source|eval|BASH_ARGV|argv)\b|(?:^|[;&|\s])\. |\bfor \w+\s*(?:;|\n|do\b)"
)
_MESSAGE = re.compile(r"(?m)(?:^|(?<=;))[ \t]*echo [^;&|<>`(\\\n]*(?=;|$)")
_CAPTURES_OUTPUT = re.compile(r"\(\)|\bfunction\b|\$\(|`|[})]\s*[|>]|\b(?:done|fi|esac)\s*[|>]|\bexec\s*\d?>")
_ASSIGNMENT = re.compile(r"""(?m)(?:^|(?<=;))[ \t]*(\w+)="?\$\{?\d+(?::-[\w.-]*)?\}?"?[ \t]*(?=;|$)""")
_EXPORTS_ALL = re.compile(r"\bset -\w*a|allexport|\beval\b|\$\{!|^#!.* -\w*a")


@dataclass
class _Unused:
    """The parameters that had no effect, by the reason.

    Attributes:
        dropped: A shell script did not hand them on.
        replaced: The script's parser gave them other values, which are listed here.
        unread: The script never read its arguments.
    """

    dropped: list[str] = field(default_factory=list)
    replaced: dict[str, Any] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)


def why_unused(address: str, carriers: Mapping[str, list[str]], argv: list[str], cwd: str) -> str | None:
    """The error for a trial whose script has not used a parameter.

    Args:
        carriers: For each parameter that varies, the words of `argv` that hand it over.
    """
    events = process_events.events(address)
    read = {name for event, name in events if event == "read"}
    if "*" in read:
        return None
    script, ignored = _ignored_by_shell(argv, cwd)
    return _error_for(_find_unused(events, read, carriers, ignored), script)


def _find_unused(
    events: list[Any], read: set[str], carriers: Mapping[str, list[str]], ignored: set[str]
) -> _Unused:
    """Sort out the unused parameters, given those that were `read` directly and the words that a shell `ignored`."""
    processes = _subjects(events, "arguments")
    looked = set(_subjects(events, "looked"))
    others = _subjects(events, "other value")
    unused = _Unused()
    for name, words in carriers.items():
        receivers = _last_receivers(processes, words)
        other = {pid: got for pid, own, got in others if own == name and name not in read}
        if (name in read and not receivers) or any(pid in looked and pid not in other for pid in receivers):
            continue
        if not receivers and ignored.issuperset(words):
            unused.dropped.append(name)
        elif other:
            unused.replaced[name] = next(iter(other.values()))
        elif receivers:
            unused.unread.append(name)
    return unused


def _subjects(events: list[Any], kind: str) -> list[Any]:
    return [subject for event, subject in events if event == kind]


def _error_for(unused: _Unused, script: str) -> str | None:
    if unused.dropped:
        return (
            f"{_names(unused.dropped)} had no effect: {script} does not use the arguments that it is given. "
            'Pass them on, as in: python train.py "$@"'
        )
    if unused.replaced:
        values = ", ".join(f"{name}={got}" for name, got in list(unused.replaced.items())[:12])
        names = _names(list(unused.replaced))
        return (
            f"{names} had no effect: the script's parser did not get the trial's arguments, and gave "
            f'{values}. Call parse_args() with no list, and have any launcher pass on "$@".'
        )
    if unused.unread:
        return (
            f"{_names(unused.unread)} had no effect: the script never reads its arguments. Parse them, as with "
            "argparse's parse_args(), or read js.current().params. "
            f"{see('scripts')}"
        )
    return None


def _names(names: list[str]) -> str:
    return f"The parameter{'s' if len(names) > 1 else ''} {', '.join(map(repr, names[:12]))}"


def _last_receivers(processes: list[Any], words: list[str]) -> set[int]:
    """The Python processes that got these words, and did not hand them on to another, as torchrun does."""
    parents = {pid: parent for pid, parent, arguments in processes if set(words) <= set(arguments)}
    return parents.keys() - {parent for pid, parent in parents.items() if parent != pid}


def shell_script(argv: list[str], cwd: str) -> tuple[str, str, list[str]]:
    """The command's name; and if it is a shell script, its text without comments, and its arguments from $0 on."""
    words, name = list(argv), os.path.basename(argv[0])
    if is_shell := bool(_SHELL.fullmatch(name)):
        words = words[1:]
        while words and re.fullmatch(r"-[eluvx]+", words[0]):
            words = words[1:]
    if len(words) < 2:
        return name, "", []
    if is_shell and words[0] == "-c":
        name, text, given = "the shell's command", words[1], words[2:]
    else:
        try:
            with Path(cwd, words[0]).open("rb") as file:
                data = file.read(1 << 20)
        except OSError:
            return name, "", []
        if not (is_shell or _SHEBANG.match(data)):
            return name, "", []
        name, text, given = words[0], data.decode(errors="replace"), words
    return name, _COMMENT.sub("", text), given


def _ignored_by_shell(argv: list[str], cwd: str) -> tuple[str, set[str]]:
    """The command's name; and if it is a shell script, the arguments that its text has no way to hand on."""
    name, text, given = shell_script(argv, cwd)
    text = _without_dead_ends(text)
    if _ALL_ARGUMENTS.search(text):
        return name, set()
    used = {int(bare or braced) for bare, braced in re.findall(r"\$(\d)|\$\{#?(\d+)", text)}
    reached = {word for position, word in enumerate(given) if position in used}
    return name, set(given[1:]) - reached


def _without_dead_ends(text: str) -> str:
    """A shell script without the messages that it prints, and the variables that it sets and never uses or exports."""
    if not _CAPTURES_OUTPUT.search(text):
        # A message after the last program may be the result.
        last_program = max(text.rfind("python"), 0)
        text = _MESSAGE.sub("", text[:last_program]) + text[last_program:]
    if _EXPORTS_ALL.search(text):
        return text

    def if_used(match: re.Match[str]) -> str:
        is_used = match[1] in os.environ or len(re.findall(rf"\b{match[1]}\b", text)) > 1
        return match[0] if is_used else ""

    return _ASSIGNMENT.sub(if_used, text)
