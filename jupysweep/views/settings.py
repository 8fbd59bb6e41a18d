"""The settings of several sweeps, side by side."""

from collections.abc import Sequence

from jupysweep.record.state.sweep import State
from jupysweep.spec.formats.text import value_text
from jupysweep.spec.params import Constant
from jupysweep.views import markup
from jupysweep.views.summary import number_text
from jupysweep.views.view import SweepView

_NUMBERS = ("trials", "timeout", "target", "patience", "seed", "gpu_hours", "cpu_hours")


def settings_of(state: State) -> dict[str, str]:
    """A sweep's settings as text. A function's defaults count among its parameters."""
    definition = state.definition
    objective, origin = definition.objective, definition.origin
    commit = (objective.git or {}).get("commit", "")
    found = {
        "objective": " ".join(objective.command) if objective.command else f"{objective.name}()",
        "goal": definition.goal if definition.needs_metric else None,
        "made by": origin and f"{origin['how']} of {origin['sweep']}",
        "sampler": None if definition.only_runs_its_queue else definition.sampler["name"],
        "pruner": (definition.pruner or {}).get("name"),
        "score": definition.score,
        "repeats": ", ".join(f"{name}={values}" for name, values in definition.repeats.items()),
        **{name: getattr(definition, name) for name in _NUMBERS},
        "where": definition.where and definition.where.get("text", "a function"),
        "resources": "a function" if definition.sizer else definition.resources.describe(),
        "code": objective.version,
        "git commit": commit[:8] if commit.isalnum() else None,
    }
    texts = {name: number_text(value) for name, value in found.items() if value not in (None, "")}
    given = definition.full_space.names
    texts |= {f"{k} =": f"{value_text(v)} (default)" for k, v in objective.defaults.items() if k not in given}
    for label, param in definition.space.params.items():
        is_plain = isinstance(param, Constant) and not param.conditions
        texts[f"{label} ="] = value_text(param.nth(0)) if is_plain else repr(param)
    return texts


def table(views: Sequence[SweepView], only_differences: bool = False) -> str:
    """A row for each setting and a column for each sweep, as HTML."""
    columns = []
    for view in views:
        with view.reading(refresh=False) as state:
            columns.append(settings_of(state))
    rows = []
    for name in sorted(
        dict.fromkeys(name for each in columns for name in each), key=lambda k: k.endswith("=")
    ):
        texts = [each.get(name, "–") for each in columns]
        if len(set(texts)) > 1 or not only_differences:
            rows.append([markup.text(markup.shortened(each, 400)) for each in (name, *texts)])
    html = markup.table(["", *(view.folder.name for view in views)], rows, words=True)
    return f'<div class="js-wrapped">{html}</div>' if rows else ""
