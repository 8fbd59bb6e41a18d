"""Find the files that are an objective's own code: those that it names, and those that they name in turn."""

import collections
import os
import re
import sys
from collections.abc import Iterable, Mapping

_IMPORTS = re.compile(
    rb"(?m)(?:^[ \t]*(?:from|import)|[;:] *(?:from|import)|\s-m|_target_:) +(\([^)]*\)|[\w., ]+(?:\([^)]*\))?)"
)
_WORD = re.compile(rb"[\w-]+(?:\.[\w-]+)*")
_QUOTED = re.compile(rb"""["']([\w./-]+)["']""")


class Reach:
    """The files of a project that an objective reaches, by imports and by names in its text.

    Args:
        files: The candidates, by their paths.
        texts: What the objective starts from, such as its command.
        names: Modules that it is known to import.
        ignored: Candidates that git ignores. Each is reached only by its own name, and not by its folder's.

    Attributes:
        named: The files that are reached by their own names.
        paths: Those, and the rest of each package or folder of configs that is reached.
        libraries: The top modules that the named files import, other than the project's and Python's own.
    """

    def __init__(
        self,
        files: Mapping[str, bytes],
        root: str,
        sources: Iterable[str],
        texts: Iterable[bytes],
        names: Iterable[str],
        ignored: set[str],
    ) -> None:
        self._files = files
        self._by_module: dict[str, list[str]] = collections.defaultdict(list)
        self._by_name: dict[str, list[str]] = collections.defaultdict(list)
        for path in files:
            self._by_name[os.path.basename(path)].append(path)
            if path.endswith(".py"):
                module = path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
                self._by_module[module].append(path)
        self.named = {path for path in sources if path in files}
        self._words: set[str] = set()
        self._tops = {name.partition(".")[0] for name in names}
        self._pending = [*texts, *(files[path] for path in self.named)]
        self._add_modules(part for name in names for part in name.split("."))
        self._follow()
        self.libraries = sorted(self._tops - self._by_module.keys() - sys.stdlib_module_names)
        self.paths = set(self.named)
        while more := [
            path for path in files if path not in self.paths and self._is_near(path, root, ignored)
        ]:
            self.paths.update(more)
            for path in (each for each in more if not each.endswith(".py")):
                self._words.update(_words_in(files[path]))

    def _follow(self) -> None:
        while self._pending:
            text = self._pending.pop()
            for line in _IMPORTS.findall(text):
                modules = line.partition(b" import")[0].split(b",")
                self._tops.update(
                    top[0].decode() for each in modules if (top := re.match(rb"\w+", each.strip()))
                )
                self._add_modules(name.decode() for name in re.findall(rb"(?<!as )\b\w+", line))
            new = set(_words_in(text)) - self._words
            self._words |= new
            self._add(path for word in new for path in self._by_name.get(word, ()))
            if b"import_module" in text or b"__import__" in text:
                self._add_modules(each.decode().rpartition(".")[2] for each in _QUOTED.findall(text))

    def _add_modules(self, names: Iterable[str]) -> None:
        self._add(path for name in names for path in self._by_module.get(name, ()))

    def _add(self, paths: Iterable[str]) -> None:
        for path in [each for each in paths if each not in self.named]:
            self.named.add(path)
            self._pending.append(self._files[path])

    def _is_near(self, path: str, root: str, ignored: set[str]) -> bool:
        """Whether a file is in a reached package or folder of configs. Code loads those by computed names."""
        folder, name = os.path.split(path)
        if name.endswith(".py"):
            return path not in ignored and f"{folder}/__init__.py" in self.paths
        has_stem = name.rpartition(".")[0] in self._words
        if folder == root:
            return has_stem and not name.endswith(".sh") and "hydra" in self._tops
        is_in_named_folder = not self._words.isdisjoint(folder.removeprefix(f"{root}/").split("/"))
        return is_in_named_folder and not name.endswith(".sh") and (has_stem or path not in ignored)


def _words_in(text: bytes) -> list[str]:
    return [each.decode() for each in _WORD.findall(text)]
