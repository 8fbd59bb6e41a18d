"""The builder's fields for everything but the space. They hold the command line's options, as text."""

import re
import threading
from collections.abc import Callable, Iterable

from jupysweep.cli import options
from jupysweep.errors import BadInput, SweepError, did_you_mean
from jupysweep.notebook import guessing
from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm import login
from jupysweep.record.folder import default_root, sweeps_in
from jupysweep.spec.definition import ON_EDIT, PRUNERS, SAMPLERS, SCORES
from jupysweep.spec.formats.text import read_number
from jupysweep.spec.places import PLACES, Local, Place, Slurm
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json, clock_s, plural
from jupysweep.views import markup
from jupysweep.views.panel import fields
from jupysweep.views.panel.fields import Field, button, menu_of

Texts = dict[str, str]

_PLACES = {kind.flag.name: kind for kind in PLACES if kind.label}
# Each place's fields. One that several have comes where the last of them has it.
_FIELDS = {name: {o.name: o for o in (kind.flag, *kind.offered) if o.form} for name, kind in _PLACES.items()}
_OF_PLACES = dict(
    reversed({o.name: o for own in reversed(_FIELDS.values()) for o in reversed(own.values())}.items())
)
_LISTS = ("warm_start", "outputs", "shared", "ignore")  # Typed with commas.
_NUMBERS = (
    *("trials", "patience", "gpu_hours", "cpu_hours", "gpus", "cpus", "ranks", "nodes"),
    *(name for name, option in _OF_PLACES.items() if option.metavar == "N"),
)
_TIMES = ("timeout", "walltime")

# Each field's caption, its placeholder or its menu's values, and its width. A menu's first value is its default.
_SEARCH: dict[str, tuple[str, str | tuple[str, ...], int]] = {
    "direction": ("Goal", ("minimize", "maximize"), 100),
    "metric": ("Metric", "the returned number", 160),
    "trials": ("Trials", "no limit", 70),
    "timeout": ("Time limit", "as in 2h", 70),
    "patience": ("Patience", "none", 70),
    "sampler": ("Sampler", SAMPLERS, 90),
    "pruner": ("Pruner", ("none", *PRUNERS), 110),
    "score": ("Score", SCORES, 80),
    "repeats": ("Repeats", "1", 70),
    "where": ("Only where", "anywhere", 150),
    "warm_start": ("Learn from", "no sweep", 130),
    "outputs": ("Each trial's own files", "automatic", 150),
    "shared": ("Shared files", "automatic", 130),
    "on_edit": ("After an edit", ON_EDIT, 90),
    "ignore": ("Ignore changes in", "nothing", 130),
    "gpu_hours": ("GPU-hours", "no limit", 80),
    "cpu_hours": ("CPU-hours", "no limit", 80),
    "notify": ("At the end, run", "nothing", 200),
}
_SIZE: dict[str, tuple[str, str | tuple[str, ...], int]] = {
    "gpus": ("GPUs a trial", "automatic", 90),
    "cpus": ("CPUs a trial", "1", 80),
    "memory": ("Memory", "default", 80),
    "max_memory": ("Grow memory to", "no more", 100),
    "resources_for": ("Other resources for", "as in size=7b gpus=4; size=1b gpus=2", 250),
    "ranks": ("Ranks a node", "1", 80),
    "nodes": ("Nodes a trial", "1", 80),
    "name": ("Sweep's name", "automatic", 200),
}
_CLASSES = {"name": "sweep-name", "ssh": "hosts"}


def _limits(partition: slurm.Partition) -> str:
    gpus = f"{partition.gpus} GPUs, " if partition.gpus else ""
    return (
        f"Partition {partition.name} allows {partition.time_limit} a job. The largest of its "
        f"{plural(partition.nodes, 'node')} has {gpus}{partition.cpus} CPUs and {partition.memory_mb / 1024:.3g} GB."
    )


def _field(name: str, label: str, hint: str | tuple[str, ...], width: int) -> Field:
    css = _CLASSES.get(name, name.replace("_", "-"))
    if isinstance(hint, str):
        return Field(css, label, placeholder=hint, width=width)
    return Field(css, label, hint[0], width=width, options=menu_of(hint))


class SettingsForm:
    """The fields, and what is wrong with them.

    Attributes:
        errors: The message to show beside each field.
    """

    def __init__(self, metrics: list[str], reports: bool, changed: Callable[[], object]) -> None:
        self._changed = changed
        self._asked = ("", "")  # The login node and the Python whose partitions are listed.
        self._trouble = ""
        self._edited: list[str] = []  # The latest comes first.
        self.errors: dict[str, str] = {}
        self._inputs = {name: _field(name, *each) for name, each in (_SEARCH | _SIZE).items()}
        places = {name: str(kind.label) for name, kind in _PLACES.items()}
        self._inputs["place"] = Field("place", "Run on", next(iter(places)), width=140, options=places)
        self._inputs |= {name: _field(name, *each.form) for name, each in _OF_PLACES.items() if each.form}
        for name, each in self._inputs.items():
            each.changed = lambda name=name: self._edit(name)  # type: ignore[misc]
        for name in ("login", "python"):  # No half-typed host is connected to.
            self._inputs[name].is_lazy = True
        self._list(slurm.partitions())
        self._blank = self.texts()
        self.offer(metrics)
        first = metrics[0] if metrics else ""
        self.load({"metric": first, "direction": guessing.direction(first), "trials": 50})
        self.load({"pruner": "auto" if reports else "none"})

    def fields(self) -> Iterable[Field]:
        return self._inputs.values()

    def _edit(self, name: str) -> None:
        self._edited = [name, *(each for each in self._edited if each != name)]
        self._changed()

    # Rendering

    def html(self) -> str:
        texts = self.texts()
        hidden, own = _hidden(texts), _FIELDS[texts["place"]]
        for name, option in own.items():
            if option.form and option.form[1]:
                self._inputs[name].placeholder = option.form[1]
        metric = self._inputs["metric"]
        metric.width = max(160, 7.5 * max(map(len, [metric.text, *self._metrics])) + 40)
        rows = [
            fields.block(
                key, *(self._setting(name) for name in names if name not in hidden), kind="row fields"
            )
            for key, names in (("search", _SEARCH), ("size", _SIZE), ("place", ["place", *_OF_PLACES]))
        ]
        partition = self._partition(texts)
        note = markup.faint(_limits(partition)) if partition else ""
        if self._trouble and "login" in own:
            note = markup.problem(self._trouble)
        return "".join(rows) + fields.block("partition", note)

    def _setting(self, name: str) -> str:
        """A field, with its error or an offer beside it."""
        said = fields.error(self.errors[name]) if name in self.errors else ""
        if name == "metric" and not said:
            said = self._offer_of_direction()
        control = self._inputs[name].html(caption=True, is_invalid=name in self.errors)
        return f'<div class="js-setting" data-key="{name}">{control}<div class="js-said">{said}</div></div>'

    def _offer_of_direction(self) -> str:
        """A button, if the metric was changed after the goal, and its name suggests the other goal."""
        metric = self._inputs["metric"].text.strip().strip("'\"")
        latest = next((name for name in self._edited if name in ("metric", "direction")), None)
        likely = guessing.direction(metric)
        if "," in metric:
            verb = self._inputs["direction"].text
            return markup.faint(f"This will {verb} each of them. For opposite goals, edit the Python below.")
        if latest != "metric" or not metric or likely == self._inputs["direction"].text:
            return ""
        return button(
            "direction", f"{likely.title()} {markup.shortened(metric, 30)} instead", likely, "toggle"
        )

    def set_direction(self, direction: str) -> None:
        self._inputs["direction"].type(direction)

    def worded(self, message: str, blamed: str = "") -> str:
        """A message, with the fields' captions in place of Python's arguments and the command line's options."""
        captions = {name: f"“{each.label}”" for name, each in self._inputs.items()}
        argument = rf"(?:Resources\(|Slurm\()?\b({'|'.join(captions)})=(?:\)|(?=[ ,.;]|$))"
        message = re.sub(argument, lambda match: captions[match[1]], message)
        if blamed:
            message = re.sub(r"^repeats, unless it is a dict such as \{.*?\},", "repeats", message)
            message = re.sub(rf"^(--)?{blamed.replace('_', '[-_]')}\b:?", lambda _: captions[blamed], message)
        message = message.replace('such as 90, "15m" or "2h"', "such as 90s, 15m or 2h")
        if "_" in blamed:
            message = message.replace(blamed, captions[blamed])
        return message[:1].upper() + message[1:].replace("Resources()", "a trial's size")

    # What the fields offer

    def _list(self, partitions: list[slurm.Partition], keep: str = "") -> None:
        self._partitions = {each.name: each for each in partitions}
        self._default = next((each for each in partitions if each.default), None)
        menu = self._inputs["partition"]
        default = f"default ({self._default.name})" if self._default else "default"
        menu.options, menu.text = {"": default} | menu_of([*self._partitions, *filter(None, [keep])]), keep

    def _partition(self, texts: Texts) -> slurm.Partition | None:
        has_partitions = "partition" in _FIELDS[texts["place"]]
        return self._partitions.get(texts["partition"], self._default) if has_partitions else None

    def look_around(self) -> None:
        """List the sweeps to learn from; and the partitions of the chosen cluster, without holding up the kernel."""
        self._inputs["warm_start"].suggestions = sorted(each.name for each in sweeps_in(default_root()))
        texts = self.texts()
        if "login" not in _FIELDS[texts["place"]]:
            return
        host = texts["login"].strip()
        python = texts["python"].strip() if host else ""

        def ask() -> None:
            try:
                place = Slurm(login=host or None, python=python or None)
                found = login.partitions(place) if host else slurm.partitions()
                trouble = ""
            except SweepError as error:
                found, trouble = [], str(error)
            if self._asked == (host, python):
                self._trouble = trouble
                self._list(found, self._inputs["partition"].text)
                self._changed()

        if self._asked != (host, python):
            self._asked, self._trouble = (host, python), ""
            self._partitions, self._default = {}, None
            threading.Thread(target=ask, daemon=True).start()

    def offer(self, metrics: list[str]) -> None:
        """Offer the metrics that the function names."""
        self._metrics = self._inputs["metric"].suggestions = metrics

    # Filling in

    def texts(self) -> Texts:
        return {name: each.text for name, each in self._inputs.items()}

    def load(self, texts: Json) -> None:
        if texts.get("login") and texts.get("partition"):  # That cluster has not listed its own yet.
            self._list([], texts["partition"])
        for name, value in texts.items():
            if (field := self._inputs.get(name)) and (field.options is None or value in field.options):
                field.text = str(value)

    def take(self, values: Json) -> Json:
        """Fill in the magic's options. Returns those that have no field here."""
        given = options.given(values, [*options.SWEEP, *options.RESOURCES, *options.SIZES, *options.PLACE])
        texts = {}
        if kind := _kind_of_place(given):
            texts["place"] = kind
        rest = _as_typed(given)
        goals = [verb for verb in ("minimize", "maximize") if verb in rest]
        if len(goals) == 1:
            texts |= {"direction": goals[0], "metric": ", ".join(rest.pop(goals[0]))}
        self.load(texts | {name: f"{v:g}" if isinstance(v, float) else str(v) for name, v in rest.items()})
        shown = self.texts()
        hidden = () if "login" in rest else ("python", "workdir")
        return {
            k: v
            for k, v in rest.items()
            if k not in shown or k in hidden or (isinstance(v, str) and shown[k] != v)
        }

    # Reading

    def read(self, typed: Texts, more: Json) -> tuple[Json, Place | None]:
        """The arguments of Sweep, and the place."""
        texts = {name: value.strip() for name, value in typed.items()}
        hidden, partition, kind = _hidden(texts), self._partition(texts), texts.pop("place")
        values = _values({k: v for k, v in texts.items() if v and k not in hidden}, more)
        values |= {kind: texts.get(kind, _PLACES[kind] is not Local)} | more
        self._check_metrics(texts["metric"])
        resources, place = options.resources(values), options.place(values)
        if partition and isinstance(place, Slurm):
            _check_fit(partition, resources, place)
        return options.sweep_arguments(values), place

    def _check_metrics(self, typed: str) -> None:
        """Raise if the function names metrics, and a name without quotes is not among them."""
        for name in map(str.strip, typed.split(",")):
            if self._metrics and name not in self._metrics and name[:1] not in "'\"":
                hint = did_you_mean(name, self._metrics) or f" It names {', '.join(self._metrics[:8])}."
                raise BadInput(
                    f"The function names no metric {name!r}.{hint} If other code reports it, put it in quotes."
                )

    def blame(self, check: Callable[[Texts], object]) -> BadInput | None:
        """Put each error of `check` beside the field that causes it, which shows when that field is cleared.

        Returns an error that no field causes, if there is one.
        """

        def error_of(texts: Texts) -> BadInput | None:
            try:
                check(texts)
            except BadInput as error:
                return error
            return None

        texts = self.texts()
        found: dict[str, str] = {}
        error = error_of(texts)
        while error:
            message = str(error)
            filled = [
                name for name in dict.fromkeys([*self._edited, *texts]) if texts[name] != self._blank[name]
            ]
            # A menu hides other fields, and their errors with them.
            filled.sort(
                key=lambda name: (not re.search(rf"\b{name}\b", message), bool(self._inputs[name].options))
            )
            for name in filled:
                cleared = texts | {name: self._blank[name]}
                if str(after := error_of(cleared)) != message:
                    found[name], texts, error = self.worded(message, name), cleared, after
                    break
            else:
                break
        self.errors = found
        return error


def _hidden(texts: Texts) -> set[str]:
    """The fields that the chosen place does not have."""
    own = _FIELDS[texts["place"]]
    hidden = _OF_PLACES.keys() - own.keys()
    if "login" in own and not texts["login"].strip():
        hidden |= {"workdir", "python", "include"}
    return hidden


def _kind_of_place(given: Json) -> str | None:
    """The entry of the "Run on" menu that the magic's options choose, if any."""
    for kind in _PLACES:
        if given.get(kind):
            return kind
    return "slurm" if "login" in given else None


def _as_typed(given: Json) -> Json:
    """The magic's options without the flags of places, and with lists joined as their fields take them."""
    typed = {name: value for name, value in given.items() if name not in _PLACES or name in _OF_PLACES}
    separators = {"repeats": " ", "include": ",", "resources_for": "; ", **dict.fromkeys(_LISTS, ", ")}
    for name, separator in separators.items():
        if name in typed:
            typed[name] = separator.join(typed[name])
    return typed


def _values(texts: Texts, more: Json) -> Json:
    """What is typed, as the values of the command line's options."""
    for name in _TIMES:
        if re.fullmatch(r"[\d.,]+", amount := texts.get(name, "")):
            raise BadInput(f"{name} needs a unit, as in {amount}s, {amount}m or {amount}h.")
        if clock := re.fullmatch(r"(\d+):(\d+)", amount):
            first, second = map(int, clock.groups())
            raise BadInput(f"{name} could be {first}h{second}m or {first}m{second}s. Write one of those.")
    values: Json = {name: read_number(text) if name in _NUMBERS else text for name, text in texts.items()}
    values |= {
        name: int(each) for name, each in values.items() if isinstance(each, float) and each.is_integer()
    }
    values |= {name: list(map(str.strip, texts[name].split(","))) for name in _LISTS if name in texts}
    if "resources_for" in texts:
        values["resources_for"] = [each for each in texts["resources_for"].split(";") if each.strip()]
    if texts["score"] == "last":
        values.pop("score")
    if "metric" in values and not more.keys() & {"minimize", "maximize"}:
        names = [name.strip().strip("'\"") for name in values["metric"].split(",")]
        values[texts["direction"]] = names if len(names) > 1 else names[0]
    elif texts["direction"] == "maximize" and "minimize" not in more:
        values["maximize"] = "value"
    return values


def _check_fit(partition: slurm.Partition, resources: Resources, place: Slurm) -> None:
    memory_bytes = resources.memory_bytes or 0
    memory_mb = (memory_bytes * place.slots) >> 20
    walltime_s = clock_s(place.walltime or "") or 0
    for asked, has, what, field in (
        (resources.gpus_for(place.slots), partition.gpus, "GPUs", "gpus"),
        (resources.cores * place.slots, partition.cpus, "CPUs", "cpus"),
        (memory_mb, partition.memory_mb, "memory", "memory"),
        (resources.nodes, partition.nodes, "nodes", "nodes"),
        (walltime_s, clock_s(partition.time_limit) or float("inf"), "time", "walltime"),
    ):
        if asked > has:
            raise BadInput(
                f"A job would ask for more {what} than it can get. {_limits(partition)} Lower {field}=."
            )
