"""A place on record. What in it may be a secret lies in a private file, which the ledger only names."""

import hmac
import json
import os

from jupysweep.errors import SweepError
from jupysweep.record.folder import Folder
from jupysweep.spec.places import Place, place_from_json
from jupysweep.spec.values import Json, canonical


def record_place(folder: Folder, place: Place) -> Json | None:
    """A place as the ledger has it, which is the same for equal places. None for a user's own cluster."""
    if not (whole := place.on_record()):
        return None
    public = place.public()
    if whole == public:
        return public
    # A plain hash in the ledger would let others test their guesses.
    folder.keep_code({"key": os.urandom(32)})
    data = canonical(whole).encode()
    name = hmac.new((folder.code / "key").read_bytes(), data, "sha256").hexdigest()[:16] + ".json"
    folder.keep_code({name: data})
    return public | {"private": name}


def recorded_place(folder: Folder, recorded: Json) -> Place:
    if folder.mirror:  # The cluster has it on record as a place of its own.
        return folder.mirror.place
    try:
        whole = (
            json.loads((folder.code / recorded["private"]).read_bytes())
            if "private" in recorded
            else recorded
        )
    except PermissionError:  # A colleague may look at the sweep, and cannot start it.
        whole = recorded
    except (OSError, ValueError) as error:
        raise SweepError(
            f"the options of the place where it last ran are lost ({error}). Name a place."
        ) from None
    return place_from_json(whole)


def last_place(folder: Folder, recorded: Json | None) -> Place | None:
    """The place where the sweep last ran. None if it has never been started, or ran on a user's own cluster."""
    return recorded_place(folder, recorded or {}) if recorded or folder.mirror else None
