"""A copy of a YAML or JSON config with a trial's parameters in it, for `${config:…}`.

The file is edited as a tree of YAML's nodes, so each value that no parameter sets stays as it was written, with
its tag. What `010` or `no` means is then up to the script's own reader.
"""

import copy
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from jupysweep.errors import BadInput, did_you_mean
from jupysweep.spec.formats.yaml_text import dump_nodes, load_yaml, read_small, to_nodes
from jupysweep.spec.values import Json


def merged_config(path: Path, params: Json, strict: bool = False) -> str:
    """The text of a config with the parameters in it. If `strict`, refuse a near miss of one of its names."""
    is_json = path.suffix.lower() == ".json"
    root = _read_nodes(path, is_json)
    if not isinstance(root, MappingNode):
        raise BadInput(f"{path} must hold a mapping for the parameters to be merged into.")
    editor = _Editor(path, root, params if strict else None)
    for name, value in params.items():
        root = editor.put(root, name, value, name)
    if is_json:
        return json.dumps(yaml.SafeLoader("").construct_document(root), indent=2)
    for node in _walk(root):
        if not isinstance(node, ScalarNode):
            node.flow_style = False  # Inside brackets, 1:30 would need quotes.
    return dump_nodes(root)


def _read_nodes(path: Path, is_json: bool) -> Any:
    try:
        if is_json:
            return to_nodes(json.loads(read_small(path)))
        return load_yaml(path, yaml.compose) or to_nodes({})
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"{path} is not JSON: {error}.") from None


class _Editor:
    def __init__(self, path: Path, root: Node, swept: Json | None) -> None:
        self._path, self._root, self._swept = path, root, swept

    def put(self, node: Any, name: str, value: Any, label: str) -> Any:
        """A copy of `node` with a value under a name. A dotted name reaches down, unless it is a key as it stands."""
        head, _, rest = name.partition(".")
        if isinstance(node, SequenceNode):
            if not head.isdecimal() or len(head) > 9 or int(head) >= len(node.value):
                raise BadInput(
                    f"{label!r} is not in {self._path}: that list has {len(node.value)} item(s), from 0."
                )
            made = copy.copy(node)
            made.value = list(node.value)
            made.value[int(head)] = self._changed(node.value[int(head)], rest, value, label, None)
            return made
        children = _children(node)
        keys = [key for key in children if name == key or name.startswith(f"{key}.")]
        if not keys:
            self._check_new(name, children, label)
        key = max(keys, key=len, default=name if any("." in each for each in children) else head)
        own = next((pair[0] for pair in node.value if pair[0].value == key), None)
        child = self._changed(children.get(key), name[len(key) + 1 :], value, label, own)
        made = copy.copy(node)
        made.value = [(k, child if k is own else v) for k, v in node.value]
        if not own:
            made.value.append((to_nodes(key), child))
        return made

    def _changed(self, node: Any, rest: str, value: Any, label: str, key: Node | None) -> Any:
        if rest:
            if isinstance(node, ScalarNode) and not node.tag.endswith(":null"):
                raise BadInput(
                    f"{label!r} cannot go into {self._path}, which has {node.value[:40]!r} in the way."
                )
            if node is None or isinstance(node, ScalarNode):
                node = to_nodes({})
            return self.put(node, rest, value, label)
        if isinstance(value, dict) and (isinstance(node, MappingNode) or _indexes(node, value)):
            for name, inner in value.items():
                node = self.put(node, name, inner, f"{label}.{name}")
            return node
        new = to_nodes(value)
        if isinstance(node, ScalarNode) and isinstance(new, ScalarNode) and _is_anchored_at(key, node):
            node.tag, node.value, node.style = new.tag, new.value, new.style  # Its aliases follow it.
            return node
        return new

    def _check_new(self, name: str, siblings: Iterable[str], label: str) -> None:
        if self._swept is None:
            return
        stem = label.removesuffix(name)
        others = [key for key in siblings if not _is_swept(stem + key, self._swept)]
        hint = did_you_mean(name.partition(".")[0], others, 0.75)
        if not hint:
            paths = _paths(self._root, "")
            if alike := [path for path in paths if path.endswith(f".{label}") or _is_twin(path, label)]:
                hint = f" Did you mean {alike[0]!r}?"
        if hint:
            raise BadInput(
                f"{self._path} has no {label!r}.{hint} If it is a new setting, add it to the file."
            )


def _is_twin(path: str, label: str) -> bool:
    """Whether two dotted names differ only in how far their groups are shortened, as `opt.lr` and `optimizer.lr`."""
    pairs = list(zip(path.split("."), label.split("."), strict=False))
    shortened = all(a.startswith(b) or b.startswith(a) for a, b in pairs)
    return path.count(".") == label.count(".") > 0 and pairs[-1][0] == pairs[-1][1] and shortened


def _is_swept(label: str, params: Json) -> bool:
    return any(
        label == name or (isinstance(value, dict) and _is_swept(label.removeprefix(f"{name}."), value))
        for name, value in params.items()
    )


def _indexes(node: Any, group: Json) -> bool:
    return isinstance(node, SequenceNode) and bool(group) and all(map(str.isdecimal, group))


def _is_anchored_at(key: Node | None, scalar: ScalarNode) -> bool:
    """Whether a value is written at this key, and does not come from an alias or a merge."""
    marks = key and key.start_mark, scalar.start_mark
    if not (marks[0] and marks[1]) or marks[0].line != marks[1].line or marks[0].index > marks[1].index:
        return False
    # The anchor is part of its span.
    return bool(scalar.end_mark.index - marks[1].index > len(scalar.value) + 2)


def _children(node: MappingNode) -> Json:
    """A mapping's values by key, with those that `<<` merges in."""
    found: Json = {}
    for key, value in node.value:
        if key.tag.endswith(":merge"):
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                if isinstance(source, MappingNode):
                    found = _children(source) | found
        elif isinstance(key, ScalarNode):
            found[key.value] = value
    return found


def _paths(node: Any, prefix: str) -> Iterator[str]:
    items: Iterable[tuple[Any, Any]]
    if isinstance(node, MappingNode):
        items = _children(node).items()
    elif isinstance(node, SequenceNode):
        items = enumerate(node.value[:100])
    else:
        return
    for key, child in items:
        yield f"{prefix}{key}"
        yield from _paths(child, f"{prefix}{key}.")


def _walk(node: Any) -> Iterator[Any]:
    yield node
    if isinstance(node, ScalarNode):
        return
    for child in node.value:
        yield from _walk(child[1] if isinstance(node, MappingNode) else child)
