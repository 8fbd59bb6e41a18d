"""Read YAML safely and within limits, with numbers as people mean them and the line of each key."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from jupysweep.errors import BadInput
from jupysweep.spec.formats.text import are_versions
from jupysweep.spec.values import MAX_DEPTH

MAX_BYTES = 1 << 20
MAX_NODES = 200_000

_GROUPED = re.compile(r"[-+]?[0-9]{1,3}(_[0-9]{3})+")
_EXPONENT = re.compile(r"^[-+]?(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)[eE][-+]?[0-9]+$")
_HINTS = {"'\\t'": " Indent with spaces, not tabs.", "'`'": " Remove the lines of ``` around the text."}
_TAG = "tag:yaml.org,2002:"


class Located(dict[Any, Any]):
    """A mapping that knows the line of each of its keys."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Any, int] = {}


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = self._nodes = 0
        self._weights: dict[int, tuple[int, int]] = {}  # Each node's size and height, aliases expanded.

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark  # type: ignore[no-untyped-call]
        self._depth += 1
        self._nodes += 1
        size = height = 0
        if self._depth <= MAX_DEPTH and self._nodes <= MAX_NODES:
            alias = self.check_event(yaml.AliasEvent)
            node: Any = super().compose_node(parent, index)
            if not alias:
                self._weights[id(node)] = self._weigh(node)
            size, height = self._weights.get(id(node), (0, MAX_DEPTH + 1))  # Unfinished: it contains itself.
        if self._depth + max(height - 1, 0) > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"it is nested more than {MAX_DEPTH} deep", problem_mark=mark)
        if max(size, self._nodes) > MAX_NODES:
            problem = f"it holds more than {MAX_NODES:,} values, with aliases expanded"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        self._depth -= 1
        return node

    def _weigh(self, node: Any) -> tuple[int, int]:
        """A node's size and height, from those of its children."""
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value) // 64, 1
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = [each for pair in node.value for each in pair]
        weights = [self._weights[id(child)] for child in children]
        return 1 + sum(size for size, _ in weights), 1 + max((height for _, height in weights), default=0)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep=True)
        except (ValueError, KeyError, IndexError, AttributeError, TypeError, OverflowError) as error:
            problem = f"{str(node.value)[:40]!r} is not a valid {node.tag.removeprefix(_TAG)}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error

    def construct_located(self, node: Any) -> Located:
        own = [key for key, _ in node.value if key.tag != _TAG + "merge"]
        mapping = Located()
        mapping.update(self.construct_mapping(node))
        seen: dict[Any, tuple[int, Any]] = {}
        for key_node, value_node in node.value:
            key, line = self.construct_object(key_node), key_node.start_mark.line + 1
            mapping.lines[key] = line
            if key_node in own:
                value = self.construct_object(value_node)
                if seen.setdefault(key, (line, value))[1] != value and seen[key][0] != line:
                    problem = f"{key!r} is also set, differently, on line {seen[key][0]}; remove one of them"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
        return mapping


class _Dumper(yaml.SafeDumper):
    pass


for _kind in (_Loader, _Dumper):
    # YAML 1.1 takes 1e-4 for text.
    _kind.add_implicit_resolver(_TAG + "float", _EXPONENT, list("-+0123456789."))
_Loader.add_constructor(_TAG + "map", _Loader.construct_located)
_Loader.add_constructor(_TAG + "timestamp", lambda loader, node: node.value)
_Dumper.add_representer(Located, _Dumper.represent_dict)


def _integer(loader: _Loader, node: Any) -> Any:
    """An integer as people mean it. YAML 1.1 reads 010 as 8, 1:30 as 90 and 2024_01 as 202401."""
    text = node.value.replace("_", "")
    if ":" in text or (
        "_" in node.value and text.lstrip("+-").isdigit() and not _GROUPED.fullmatch(node.value)
    ):
        return node.value
    return int(text) if text.lstrip("+-").isdigit() else loader.construct_yaml_int(node)


def _sequence(loader: _Loader, node: Any) -> list[Any]:
    texts = [each.value if each.tag == _TAG + "float" else "" for each in node.value]
    return texts if are_versions(texts) else loader.construct_sequence(node)


_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_constructor(_TAG + "seq", _sequence)


def read_small(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES >> 20} MB. Is it the right file?")
    return data


def load_yaml(path: Path, parse: Callable[[bytes, Any], Any] = yaml.load) -> Any:
    """A file's values; or, with `yaml.compose`, its nodes."""
    data = read_small(path)
    try:
        return parse(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, [error.context, error.problem]))
        hint = "".join(words for sign, words in _HINTS.items() if sign in problem)
        if "\xa0".encode() in data:
            hint += " The file has non-breaking spaces, as text from a web page does: make them plain ones."
        raise BadInput(f"{path}, line {line}: {problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise BadInput(f"{path}, line {line}: {error.reason}. Save the file as UTF-8 text.") from None


def dump_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def to_nodes(data: Any) -> Any:
    return _Dumper(io.StringIO(), sort_keys=False).represent_data(data)


def dump_nodes(root: Any) -> str:
    return yaml.serialize(root, Dumper=_Dumper, allow_unicode=True, width=1 << 20)
