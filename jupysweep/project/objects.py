"""Store the values of parameters that are not JSON. `spec.objects` describes the table that this makes."""

import contextlib
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.spec.names import TrialInput, literal_of, named
from jupysweep.spec.objects import Pickles
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, pickle_name, plain


def object_table(space: Space, is_command: bool, pickles: Pickles) -> Json:
    """The table of a space's objects. The pickles that it names are added to `pickles`."""
    return {
        label: {
            name: stored_object(value, label, is_command, pickles) for name, value in param.objects.items()
        }
        for label, param in space.params.items()
        if param.objects
    }


def stored_object(value: Any, label: str, is_command: bool, pickles: Pickles) -> Json:
    if isinstance(value, TrialInput):
        return value.as_input()
    literal = literal_of(value)
    if is_command:
        with contextlib.suppress(BadInput):
            return {"plain": plain(value, label)}
        if literal is None:
            raise BadInput(
                f"{label!r} has a {type(value).__name__} among its values, and a command takes only text."
            )
        return {"plain": literal}
    if literal is not None:
        return {"literal": literal}
    from jupysweep.project.fingerprint import Fingerprint
    from jupysweep.project.pickles import pickled

    fingerprint = Fingerprint((value, named(value, label)))
    data = pickled(value, f"a value of {label!r}", fingerprint)
    pickles[pickle_name(data)] = data
    return {"file": pickle_name(data), "version": fingerprint.version}
