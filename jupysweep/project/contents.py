"""What counts of plain data, code objects, arrays and other objects, as the things that `fingerprint` hashes.

Any change to what these functions return makes existing sweeps look edited.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import marshal
import re
import types
from typing import Any

PLAIN = (type(None), bool, int, float, complex, str, bytes)
# What Python and pydantic derive from a class's definition. It holds addresses.
_DERIVED = re.compile(r"_abc_impl|_is_protocol|__signature__|__pydantic_(?!fields__|extra|private)\w+")


def of_container(item: Any) -> Any:
    """The items of a list, a tuple or a dict. A long one of plain values is marshalled, which is much faster."""
    is_dict = type(item) is dict
    values = item.values() if is_dict else item
    if len(item) > 1000 and type(next(iter(values))) in PLAIN:
        with contextlib.suppress(ValueError):
            return [marshal.dumps(item, 2)]
    return item.items() if is_dict else item


def of_code(code: types.CodeType) -> list[Any]:
    """A code object's instructions, names and loaded constants, without its line numbers and its docstring."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    constants = [code.co_consts[step.arg or 0] for step in steps if step.opcode in dis.hasconst]
    shown = [(step.opname, None if step.opcode in dis.hasconst else step.arg) for step in steps]
    return [repr(shown), code.co_names, code.co_varnames, code.co_argcount, constants]


def of_table(table: Any) -> list[Any]:
    """The axes, types, columns and categories of a DataFrame or a Series."""
    if table.ndim == 2:
        columns = [column.to_numpy() for _, column in table.items()]
        dtypes = list(table.dtypes)
    else:
        columns = [table.to_numpy()]
        dtypes = [table.dtype]
    dtypes += [axis.dtype for axis in table.axes]
    orders = [(each.categories.to_numpy(), each.ordered) for each in dtypes if each.name == "category"]
    return [[axis.to_numpy() for axis in table.axes], str(table.dtypes), columns, *orders]


def of_array(item: Any, is_tensor: bool) -> list[Any]:
    """The type, shape and values of an array or a tensor."""
    with contextlib.suppress(TypeError, RuntimeError):  # A tensor that NumPy has no form for.
        array = (item.detach().cpu() if is_tensor else item).__array__()
        held = array.ravel().tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()
        return [str(array.dtype), array.shape, held]
    return [str(item.dtype), item.to_dense().float()]


def of_object(item: Any) -> list[Any]:
    """What the pickle protocol gives for an object."""
    kind = type(item)
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(item) if reducer else item.__reduce_ex__(4)
    except Exception:  # Pickling it says what is wrong, if anything is.
        return [kind]
    if isinstance(reduced, str):
        return [reduced]
    arguments, state, items, pairs = [*reduced, None, None, None][1:5]
    if isinstance(state, dict):
        state = _lasting_attributes(kind, state)
    return [kind, arguments, state, list(items or ()), list(pairs or ())]


def _lasting_attributes(kind: type, state: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """An object's attributes, sorted by name, without cached properties and addresses."""
    addresses = set(map(id, state.values()))  # As scikit-learn notes of its stop words.
    kept = []
    for name, value in state.items():
        is_cached = isinstance(getattr(kind, str(name), None), functools.cached_property)
        is_address = type(value) is int and value in addresses
        if is_state(name) and not is_cached and not is_address:
            kept.append(name)
    return [(name, state[name]) for name in sorted(kept, key=str)]


def is_state(name: Any) -> bool:
    """Whether an attribute counts, and is not one that is derived from a class's definition."""
    return not (isinstance(name, str) and _DERIVED.fullmatch(name))
