"""The builder's fields for everything but the space. They hold the command line's options, as text."""

import threading
from collections.abc import Callable

import ipywidgets

from jupysweep.cli import options
from jupysweep.errors import BadInput, SweepError, did_you_mean
from jupysweep.notebook import guessing, widgets
from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm import login
from jupysweep.spec.definition import ON_EDIT, PRUNERS, SAMPLERS, SCORES
from jupysweep.spec.formats.text import read_value
from jupysweep.spec.places import PLACES, Local, Place, Slurm
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json, clock_s, plural
from jupysweep.views import markup

_PLACES = {kind.flag.name: kind for kind in PLACES if kind.label}
# Each place's fields. One that several have comes where the last of them has it.
_FIELDS = {name: {o.name: o for o in (kind.flag, *kind.offered) if o.form} for name, kind in _PLACES.items()}
_OF_PLACES = dict(
    reversed({o.name: o for own in reversed(_FIELDS.values()) for o in reversed(own.values())}.items())
)
_LISTS = ("warm_start", "outputs", "shared", "ignore")  # Typed with commas.
_NUMBERS = (
    "trials",
    "gpu_hours",
    "cpu_hours",
    "gpus",
    "cpus",
    "ranks",
    "nodes",
    *(n for n, o in _OF_PLACES.items() if o.metavar == "N"),
)


def _limits(partition: slurm.Partition) -> str:
    gpus = f"{partition.gpus} GPUs, " if partition.gpus else ""
    return (
        f"Partition {partition.name} allows {partition.time_limit} a job. The largest of its "
        f"{plural(partition.nodes, 'node')} has {gpus}{partition.cpus} CPUs and {partition.memory_mb / 1024:.3g} GB."
    )


class SettingsForm:
    def __init__(self, metrics: list[str], reports: bool, changed: Callable[[], object]) -> None:
        self._changed = changed
        self._asked = ("", "")  # The login node and the Python whose partitions are listed.
        self._trouble = ""
        self._metrics = metrics
        first = metrics[0] if metrics else ""
        metric = ipywidgets.Combobox(first, options=metrics, placeholder="the returned number")
        goal = {
            "direction": (
                "Goal",
                widgets.menu("direction", ("minimize", "maximize"), guessing.direction(first)),
                100,
            ),
            "metric": ("Metric", widgets.classed(metric, "in-metric"), 160),
            "trials": ("Trials", widgets.entry("trials", 50, "no limit"), 70),
            "timeout": ("Time limit", widgets.entry("timeout", "", "none"), 70),
            "sampler": ("Sampler", widgets.menu("sampler", SAMPLERS), 90),
            "pruner": (
                "Pruner",
                widgets.menu("pruner", ("none", *PRUNERS), "auto" if reports else "none"),
                110,
            ),
        }
        goal |= {
            "score": ("Score", widgets.menu("score", SCORES), 70),
            "repeats": ("Repeats", widgets.entry("repeats", "", "1"), 70),
            "where": ("Only where", widgets.entry("where", "", "anywhere"), 150),
            "warm_start": ("Learn from", widgets.entry("warm-start", "", "no sweep"), 130),
            "outputs": ("Each trial's own files", widgets.entry("outputs", "", "automatic"), 150),
            "shared": ("Shared files", widgets.entry("shared", "", "automatic"), 130),
            "on_edit": ("After an edit", widgets.menu("on-edit", ON_EDIT), 90),
            "ignore": ("Ignore changes in", widgets.entry("ignore", "", "nothing"), 130),
            "gpu_hours": ("GPU-hours", widgets.entry("gpu-hours", "", "no limit"), 80),
            "cpu_hours": ("CPU-hours", widgets.entry("cpu-hours", "", "no limit"), 80),
            "notify": ("At the end, run", widgets.entry("notify", "", "nothing"), 200),
        }
        size = {
            "gpus": ("GPUs a trial", widgets.entry("gpus", "", "automatic"), 90),
            "cpus": ("CPUs a trial", widgets.entry("cpus", "", "1"), 80),
            "memory": ("Memory", widgets.entry("memory", "", "default"), 80),
            "ranks": ("Ranks a node", widgets.entry("ranks", "", "1"), 80),
            "nodes": ("Nodes a trial", widgets.entry("nodes", "", "1"), 80),
            "name": ("Sweep's name", widgets.entry("sweep-name", "", "automatic"), 200),
        }
        place = {
            "place": ("Run on", widgets.menu("place", {k.label: name for name, k in _PLACES.items()}), 140)
        }
        for name, option in _OF_PLACES.items():
            assert option.form is not None
            css = "hosts" if name == "ssh" else name.replace("_", "-")
            control = widgets.menu(name, [("default", "")]) if name == "partition" else widgets.entry(css)
            place[name] = option.form[0], control, option.form[2]
        every = goal | size | place
        self._inputs = {name: control for name, (_, control, _) in every.items()}
        self._boxes = {name: widgets.field(*each) for name, each in every.items()}
        self._notes = {"goal": widgets.html(), "size": widgets.html(), "place": widgets.html()}
        for name in ("login", "python"):  # No half-typed host is connected to.
            self._inputs[name].continuous_update = False
        self._list(slurm.partitions())
        widgets.on_change(changed, *self._inputs.values())
        rows = [widgets.row(*map(self._boxes.get, group), classes="fields") for group in (goal, size, place)]
        self.widget = widgets.stack(
            *(each for pair in zip(rows, self._notes.values(), strict=True) for each in pair)
        )

    def _list(self, partitions: list[slurm.Partition], keep: str = "") -> None:
        self._partitions = {each.name: each for each in partitions}
        self._default = next((each for each in partitions if each.default), None)
        menu = self._inputs["partition"]
        default = f"default ({self._default.name})" if self._default else "default"
        names = list(dict.fromkeys([*self._partitions, *filter(None, [keep])]))
        with menu.hold_trait_notifications():
            menu.options = [(default, ""), *((name, name) for name in names)]
            menu.value = keep

    def _follow_login(self, host: str, python: str) -> None:
        """List the partitions of that cluster, without holding up the kernel."""

        def ask() -> None:
            try:
                place = Slurm(login=host or None, python=python or None)
                found = login.partitions(place) if host else slurm.partitions()
                trouble = ""
            except SweepError as error:
                found, trouble = [], str(error)
            if self._asked == (host, python):
                self._trouble = trouble
                self._list(found, self._inputs["partition"].value)
                self._changed()

        if self._asked != (host, python):
            self._asked = host, python
            self._partitions = {}
            self._default = None
            self._trouble = ""
            threading.Thread(target=ask, daemon=True).start()

    def offer(self, metrics: list[str]) -> None:
        """Offer the metrics that the function names after an edit."""
        self._metrics = self._inputs["metric"].options = metrics

    def texts(self) -> dict[str, str]:
        return {name: widget.value for name, widget in self._inputs.items()}

    def load(self, texts: Json) -> None:
        if texts.get("login") and texts.get("partition"):  # That cluster has not listed its own yet.
            self._list([], texts["partition"])
        for name, value in texts.items():
            widget = self._inputs.get(name)
            if isinstance(widget, ipywidgets.Text) or (widget and value in widget._options_values):
                widget.value = str(value)

    def take(self, values: Json) -> Json:
        """Fill in the magic's options. Returns those that have no field here."""
        given = options.given(values, [*options.SWEEP, *options.RESOURCES, *options.PLACE])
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

    def read(self, more: Json) -> tuple[Json, Place | None]:
        """The arguments of Sweep, and the place. An error is shown under its row of fields, and raised."""
        texts = {name: value.strip() for name, value in self.texts().items()}
        kind = texts.pop("place")
        own = _FIELDS[kind]
        hidden = _OF_PLACES.keys() - own.keys()
        if "login" in own and texts["login"]:
            self._follow_login(texts["login"], texts["python"])
        elif "login" in own:
            hidden |= {"workdir", "python", "include"}
            self._follow_login("", "")
        self._show_fields(kind, hidden)
        partition = self._partitions.get(texts["partition"], self._default) if "partition" in own else None
        self._reset_notes(kind, partition)
        row = "goal"
        try:
            values = _values({k: v for k, v in texts.items() if v and k not in hidden}, more)
            values |= {kind: texts.get(kind, _PLACES[kind] is not Local)} | more
            self._check_metrics(texts["metric"])
            row = "size"
            resources = options.resources(values)
            row = "place"
            place = options.place(values)
            if partition and isinstance(place, Slurm):
                _check_fit(partition, resources, place)
            row = "goal"
            return options.sweep_arguments(values), place
        except BadInput as error:
            self.blame(error, row)
            raise

    def _show_fields(self, kind: str, hidden: set[str]) -> None:
        """Show the fields of a kind of place, with its placeholders."""
        own = _FIELDS[kind]
        for name, box in self._boxes.items():
            widgets.reveal(box, name not in hidden)
            if name in own and (form := own[name].form) and form[1]:
                self._inputs[name].placeholder = form[1]

    def _reset_notes(self, kind: str, partition: slurm.Partition | None) -> None:
        """Clear the errors. Under the place, show the partition's limits, or why the login node did not answer."""
        for note in self._notes.values():
            widgets.say(note, "")
        widgets.say(self._notes["place"], markup.faint(_limits(partition)) if partition else "")
        if self._trouble and "login" in _FIELDS[kind]:
            widgets.say(self._notes["place"], markup.problem(self._trouble))

    def _check_metrics(self, typed: str) -> None:
        """Raise if a name without quotes looks like a typo of one of the function's metrics."""
        for name in map(str.strip, typed.split(",")):
            if name in self._metrics or name[:1] in "'\"":
                continue
            if hint := did_you_mean(name, self._metrics, 0.8):
                raise BadInput(
                    f"The function names no metric {name!r}.{hint} If it is right, put it in quotes."
                )

    def blame(self, error: BadInput, row: str = "goal") -> None:
        widgets.say(self._notes[row], widgets.error(error))


def _kind_of_place(given: Json) -> str | None:
    """The entry of the "Run on" menu that the magic's options choose, if any."""
    for kind in _PLACES:
        if given.get(kind):
            return kind
    return "slurm" if "login" in given else None


def _as_typed(given: Json) -> Json:
    """The magic's options without the flags of places, and with lists joined as their fields take them."""
    typed = {name: value for name, value in given.items() if name not in _PLACES or name in _OF_PLACES}
    separators = {"repeats": " ", "include": ",", **dict.fromkeys(_LISTS, ", ")}
    for name, separator in separators.items():
        if name in typed:
            typed[name] = separator.join(typed[name])
    return typed


def _values(texts: dict[str, str], more: Json) -> Json:
    """What is typed, as the values of the command line's options."""
    values: Json = {name: read_value(text) if name in _NUMBERS else text for name, text in texts.items()}
    values |= {name: list(map(str.strip, texts[name].split(","))) for name in _LISTS if name in texts}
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
