"""Results to learn from that another tool made: an Optuna study, a DataFrame or a CSV file."""

import csv
import io
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jupysweep.errors import BadInput, did_you_mean
from jupysweep.spec.definition import Definition
from jupysweep.spec.params import Choice, Integer, Param
from jupysweep.spec.values import Json, is_number

MAX_BYTES, MAX_ROWS = 200 << 20, 200_000
HEADER_LINES = 20  # A spreadsheet may have a title above its header.

# What Optuna, MLflow, scikit-learn, Ray Tune and W&B put before a name.
_PREFIX = re.compile(r"(params?|config|hparams|metrics|summary|values|user_attrs)[._/:]")
_BLANK = ("", "-", "nan", "none", "null", "n/a", "na", "#n/a")
_RESULTS = ("complete", "completed", "finished", "terminated", "")
_FAILURES = ("pruned", "fail", "failed", "crashed", "error")


class Run(NamedTuple):
    """A point by label, with its signed scores; none if it was pruned or failed."""

    point: Json
    scores: list[float] | None


def is_foreign(given: Any) -> bool:
    if isinstance(given, str | os.PathLike):
        return "://" in str(given) or os.path.isfile(os.path.expanduser(given))
    return hasattr(given, "get_trials") or hasattr(given, "itertuples")


def runs_of(given: Any, learner: Definition) -> list[Run]:
    if isinstance(given, str) and "://" in given:
        given = _load_study(given)
    if hasattr(given, "get_trials"):
        return _of_study(given, learner)
    if hasattr(given, "itertuples"):
        header = [
            "_".join(filter(None, map(str, each))) if isinstance(each, tuple) else str(each) for each in given
        ]
        return _of_table("the DataFrame", header, given.itertuples(index=False), learner)
    return _of_csv(Path(given).expanduser(), learner)


def _load_study(address: str) -> Any:
    """The study at `URL#NAME`. The name may be left out if the storage has only one."""
    import optuna
    import sqlalchemy

    url, _, name = address.partition("#")
    try:
        parsed = sqlalchemy.engine.make_url(url)
        if parsed.get_backend_name() == "sqlite" and not os.path.isfile(parsed.database or ""):
            raise BadInput(f"there is no file {parsed.database}.")  # SQLite would make it.
        storage = optuna.storages.RDBStorage(url, skip_table_creation=True, skip_compatibility_check=True)
        names = optuna.get_all_study_names(storage)
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError, ImportError) as error:
        raise BadInput(f"cannot read that Optuna storage: {str(error).splitlines()[0]}.") from None
    if name not in names and (name or len(names) != 1):
        raise BadInput(
            f"that storage has the studies {names[:20]}. Name one, as in URL#{(names or ['NAME'])[0]}."
        )
    return optuna.load_study(study_name=name or names[0], storage=storage)


def _of_study(study: Any, learner: Definition) -> list[Run]:
    """A study's values have no names, so they rank in the study's own directions."""
    signs = [1 if each.name == "MINIMIZE" else -1 for each in study.directions]
    if len(signs) != len(learner.metrics):
        raise BadInput(f"the study has {len(signs)} objective(s), and this sweep {len(learner.metrics)}.")
    runs = []
    for trial in study.get_trials(deepcopy=False)[-MAX_ROWS:]:
        point = {k: _as_value(v, learner.space.params.get(k), False) for k, v in trial.params.items()}
        if trial.state.name == "COMPLETE" and all(map(math.isfinite, trial.values)):
            runs.append(Run(point, [sign * value for sign, value in zip(signs, trial.values, strict=True)]))
        elif trial.state.is_finished() and point:
            runs.append(Run(point, None))
    return runs


def _of_csv(path: Path, learner: Definition) -> list[Run]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(
                f"{path} is larger than {MAX_BYTES >> 20} MB. Export only the columns that are needed."
            )
        text = path.read_text(encoding="utf-8-sig")
        # The header is the first line in which some separator gives a column for one of the parameters.
        lines = io.StringIO(text).readlines()
        tries = itertools.product(enumerate(lines[:HEADER_LINES]), ",;\t|")
        start, separator = next(
            (
                (n, each)
                for (n, line), each in tries
                if _has_parameter(next(csv.reader([line], delimiter=each), []), learner)
            ),
            (0, ","),
        )
        header, *rows = csv.reader(lines[start:] or [""], delimiter=separator, skipinitialspace=True)
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, csv.Error) as error:
        raise BadInput(f"cannot read {path}: {error}.") from None
    if long := next((n for n, row in enumerate(rows, 1) if any(map(str.strip, row[len(header) :]))), None):
        raise BadInput(f"row {long} of {path} has more cells than its header. Write decimals with a point.")
    return _of_table(str(path), header, rows, learner, has_decimal_comma=separator != ",")


def _has_parameter(header: list[str], learner: Definition) -> bool:
    return any(_column(header, label) is not None for label in [*learner.space.params, *learner.metrics])


def _column(header: list[str], name: str) -> int | None:
    """The column with this name; or else the one that has it after another tool's prefix, or in another case."""

    def bare(title: str) -> str:
        return _PREFIX.sub("", title, count=1) if _PREFIX.match(title) else title

    def loose(title: str) -> str:
        return title.casefold().replace("/", ".").replace(" ", "_")

    titles = [each.strip() for each in header]
    for matches in (
        name.__eq__,
        lambda title: bare(title) == name,
        lambda title: loose(bare(title)) == loose(name),
    ):
        found = [n for n, title in enumerate(titles) if matches(title)]
        if len(found) > 1:
            raise BadInput(
                f"the columns {[titles[n] for n in found]} could each be {name!r}. Keep one of them."
            )
        if found:
            return found[0]
    return None


def _of_table(
    what: str, header: list[str], rows: Iterable[Any], learner: Definition, has_decimal_comma: bool = False
) -> list[Run]:
    params = {label: n for label in learner.space.params if (n := _column(header, label)) is not None}
    metrics = [_column(header, name) for name in learner.metrics]
    if metrics == [None]:
        metrics = [_column(header, "value")]  # Optuna's name for any objective.
    if None in metrics:
        name = learner.metrics[metrics.index(None)]
        hint = did_you_mean(name, header) or f" It has {', '.join(header[:12]) or 'no header'}."
        raise BadInput(f"{what} has no column for the objective {name!r}.{hint} Rename the column.")
    state, earlier = (_column(header, name) for name in ("state", "earlier"))
    state = _column(header, "status") if state is None and "status" not in learner.space.params else state
    runs = []
    for number, row in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise BadInput(f"{what} has more than {MAX_ROWS:,} rows. Keep the latest.")
        cells = dict(enumerate(row))
        if list(row) == header or _text(cells.get(earlier)) == "true":  # type: ignore[arg-type]
            continue
        try:
            point = _point(cells, params, learner, has_decimal_comma)
            values = [_number(cells.get(n), has_decimal_comma) for n in metrics]  # type: ignore[arg-type]
        except BadInput as error:
            raise BadInput(f"row {number} of {what}: {error}") from None
        word = _text(cells.get(state)).rpartition(".")[2]  # type: ignore[arg-type]
        if point and word in _RESULTS and all(map(math.isfinite, values)):
            runs.append(Run(point, [sign * each for sign, each in zip(learner.signs, values, strict=True)]))
        elif point and word in _FAILURES:
            runs.append(Run(point, None))
    return runs


def _point(
    cells: Mapping[int, Any], columns: dict[str, int], learner: Definition, has_decimal_comma: bool
) -> Json:
    point = {}
    for label, n in columns.items():
        param = learner.space.params[label]
        value = _as_value(cells.get(n), param, has_decimal_comma)
        if param.contains(value) or _text(cells.get(n)) not in _BLANK:
            point[label] = value
    return point


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip().casefold().replace("<na>", "")


def _number(cell: Any, has_decimal_comma: bool) -> float:
    """A cell's number; NaN if it is blank."""
    text = _text(cell).replace("−", "-").removeprefix("'")
    if text in _BLANK:
        return math.nan
    if has_decimal_comma and "." not in text:
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        raise BadInput(f"{str(cell)[:40]!r} is not a number. Write it as in 0.25, with no unit.") from None


def _as_value(cell: Any, param: Param | None, has_decimal_comma: bool) -> Any:
    """A cell as a parameter has it: one of its choices, if any is written that way, or else a number."""
    if param is None:
        return cell if isinstance(cell, str | int | float | None) else str(cell)
    if param.size == 1 or isinstance(param, Choice):
        text = _text(cell).removeprefix("'")
        values = [param.nth(n) for n in range(param.size or 0)]
        for value in sorted(values, key=lambda each: str(each) != str(cell)):
            if _is_spelt(value, text, has_decimal_comma):
                return value
        return str(cell)
    number = _number(cell, has_decimal_comma)
    return round(number) if isinstance(param, Integer) and math.isfinite(number) else number


def _is_spelt(value: Any, text: str, has_decimal_comma: bool) -> bool:
    if value is None:
        return text in _BLANK
    if is_number(value):
        try:
            return math.isclose(_number(text, has_decimal_comma), value)
        except BadInput:
            return False
    return re.sub(r"[\s'\"]", "", text).strip("[]()") == re.sub(r"[\s'\"]", "", _text(value)).strip("[]()")
