"""All the sweeps in a root: as a list, as a DataFrame, and as the workspace."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupysweep.errors import BadInput, brief, require
from jupysweep.record.folder import default_root
from jupysweep.spec.values import plural
from jupysweep.sweep import Displayed, Sweep
from jupysweep.sweep import open as open_sweep
from jupysweep.views.catalog import Catalog

if TYPE_CHECKING:
    import pandas

    from jupysweep.views.panel.page import Page

_COLUMNS = ("name", "status", "date", "done", "total", "note", "made_from", "superseded_by", "size", "path")


class Sweeps(Sequence[Sweep], Displayed):
    """Some sweeps, the newest first. Index it by position or by name. Displayed, it is the workspace.

    Attributes:
        names: Their names.
    """

    def __init__(self, root: Path, pattern: str, detaches: bool = False) -> None:
        self._catalog, self._pattern, self._detaches = Catalog(root), pattern, detaches
        self._rows = sorted(self._catalog.rows(pattern), key=lambda row: -row["created"])
        self.names = [row["name"] for row in self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[name] for name in self.names[index]]
        return self._open(self._catalog.root / (index if isinstance(index, str) else self.names[index]))

    def _open(self, path: Path) -> Sweep:
        sweep = open_sweep(path)
        sweep.detaches = self._detaches
        return sweep

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each sweep, with its status, its best `value` of its `metric`, its hours and its note."""
        require("to_dataframe()", "pandas")
        import pandas

        rows = [
            {key: row[key] for key in _COLUMNS}
            | {key: (row["result"] or {}).get(key) for key in ("metric", "value")}
            | {
                f"{kind}_hours": (row["usage"] or {}).get(f"{kind}_hours_allocated")
                for kind in ("gpu", "cpu")
            }
            for row in self._rows
        ]
        columns = [*_COLUMNS[:3], "metric", "value", *_COLUMNS[3:5], "gpu_hours", "cpu_hours", *_COLUMNS[5:]]
        return pandas.DataFrame(rows, columns=columns).astype({"date": "datetime64[ns]"})

    def _page(self) -> Page:
        from jupysweep.views.panel.workspace import Workspace

        return Workspace(self._catalog, self._pattern, self._open)

    def __repr__(self) -> str:
        return f"<{plural(len(self), 'sweep')} in {self._catalog.root}: {brief(self.names)}>"


def sweeps(pattern: str = "*", *, root: str | os.PathLike[str] | None = None) -> Sweeps:
    """The sweeps in the root, the newest first. Display the result in a notebook to see the workspace.

    Args:
        pattern: Only sweeps whose names match this, as in `"resnet-*"`.
        root: Where to look. The default is `$JUPYSWEEP_HOME`, or else `./sweeps`.
    """
    if not isinstance(pattern, str):
        raise BadInput(f'pattern is text, such as "resnet-*"; not {brief(pattern)}.')
    return Sweeps(default_root(root), pattern)
