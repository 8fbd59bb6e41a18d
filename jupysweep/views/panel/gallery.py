"""The best trials' pictures side by side, with a slider for the step."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.spec.values import whole
from jupysweep.views import cells, markup, thumbnails
from jupysweep.views.media import Media, latest, media_of
from jupysweep.views.panel import fields
from jupysweep.views.panel.fields import Field, menu_of
from jupysweep.views.panel.page import Actions, Page, Picture
from jupysweep.views.summary import number_text
from jupysweep.views.tables import Table
from jupysweep.views.view import SweepView

MAX_TILES = 120
MAX_LOOKED_AT = 60  # Trials of a section that have no picture, before it stops looking.
_SIDES = {"small": 420, "large": 900}  # In pixels: twice as many as are shown.


@dataclass
class _Tile:
    number: int
    caption: str
    items: list[Media]
    picture: Picture = field(default_factory=Picture)
    shown: object = None


class Gallery(Page):
    """The best trials' pictures side by side. Only those that are in view are read.

    Attributes:
        media: For each trial that is shown, the best first, its items of the chosen name.
    """

    def __init__(
        self, view: SweepView, name: str | None = None, top: int = 12, by: str | None = None
    ) -> None:
        super().__init__()
        self.view, self._top = view, whole(top, "top", 1, MAX_TILES)
        self.only: set[int] | None = None  # The trials that pass the panel's filter.
        self.is_tab = False
        self._name = Field("media", "Picture", name or "", width=200, options={})
        self._by = Field("by", "Best for each", by or "", width=130, options={})
        self._size = Field("size", "Size", "small", width=80, options=menu_of(_SIDES))
        self._slider = Field("step", "Step", changed=self._slide)
        self._steps: list[int] = []
        self._step = math.inf  # The last, also as more come.
        self._listed: dict[int, tuple[object, list[Media]]] = {}
        self._sections: dict[str, list[_Tile]] = {}
        self._in_view: set[str] = set()
        self._made_of: object = None

    def check(self) -> None:
        """Find the tiles, and refuse a name or a parameter that the sweep lacks."""
        name, by = self._name.text, self._by.text
        self._arrange()
        for given, known, what in (
            (by, self._by.options, "parameter"),
            (name, self._name.options, "picture"),
        ):
            if given and known and given not in known:
                listed = ", ".join(filter(None, list(known)[:12]))
                raise BadInput(
                    f"there is no {what} {brief(given)}.{did_you_mean(given, known)} It has: {listed}."
                )

    @property
    def media(self) -> dict[int, list[Media]]:
        return {tile.number: tile.items for tile in self._tiles()}

    def has_pictures(self, state: State) -> bool:
        """Whether the best trials or the latest have any. This looks at only a few."""
        if not any(items for _, items in self._listed.values()):
            running = (state.trials[number] for number in sorted(state.trials.running)[:2])
            for trial in (*state.bests[:2], *running, *state.trials.current[:1], *state.trials.current[-2:]):
                self._items(trial)
        return any(items for _, items in self._listed.values())

    def _items(self, trial: TrialRecord) -> list[Media]:
        stamp = len(trial.attempts), trial.state
        if trial.state not in FINAL or self._listed.get(trial.number, [None])[0] != stamp:
            found = media_of(self.view.folder, trial.number) if trial.attempts else []
            self._listed[trial.number] = stamp, [each for each in found if each.kind != "file"]
        return self._listed[trial.number][1]

    def _tiles(self) -> list[_Tile]:
        return [tile for tiles in self._sections.values() for tile in tiles]

    # Following the sweep

    def update(self, paced: bool) -> Iterator[None]:
        summary = self.view.summary()
        self.is_moving = bool(summary.live)
        with self.view.reading(refresh=False) as state:
            now = state.revision, self.is_moving and summary.now // 3
        asked = self._name.text, self._by.text, self.only, self.view._group
        if self._made_of != (asked, now[1] or now[0]):
            self._arrange()
            self._made_of = (self._name.text, *asked[1:]), now[1] or now[0]
            yield
        side = _SIDES[self._size.text]
        for tile in self._tiles():
            if str(tile.number) in self._in_view and tile.shown != (wanted := (self._item_of(tile), side)):
                tile.picture.show(self._content(*wanted))
                tile.shown = wanted
        yield

    def _arrange(self) -> None:
        with self.view.reading() as state:
            table, space = Table(state, ()), state.definition.space
            varied = [label for label, column in table.params.items() if column in table.varied]
            self._by.options = {"": "nothing"} | menu_of(label for label in varied if label in space.params)
            ranked = [
                t
                for t in table.ordered()
                if not t.is_left_out and (self.only is None or t.number in self.only)
            ]
            ranked.sort(key=lambda trial: trial.state != "complete")
            names = [self._by.text] if self._by.text else state.definition.group_names
            parts = cells.split(state, ranked, names) if names else {(): ranked}
        top = max(1, min(self._top, MAX_TILES // max(1, len(parts))))
        found = {
            key: self._best_with_pictures(trials, top) for key, trials in list(parts.items())[:MAX_TILES]
        }
        self._name.options = menu_of(
            sorted({each.name for _, items in self._listed.values() for each in items})
        )
        old = {tile.number: tile for tile in self._tiles()}
        sections = {}
        for key, trials in found.items():
            tiles = [
                _Tile(t.number, _caption(state, t, [k for k in varied if k not in names]), own)
                for t, own in trials
            ]
            for tile in (each for each in tiles if each.number in old):
                tile.picture, tile.shown = old[tile.number].picture, old[tile.number].shown
            sections[", ".join(map("=".join, zip(names, key, strict=True)))] = tiles
        self._sections = sections
        self._steps = sorted({each.step or 0 for tile in self._tiles() for each in tile.items})
        self._slider.positions = len(self._steps)
        self._slider.text = str(max(0, sum(step <= self._step for step in self._steps) - 1))

    def _best_with_pictures(
        self, trials: list[TrialRecord], top: int
    ) -> list[tuple[TrialRecord, list[Media]]]:
        found: list[tuple[TrialRecord, list[Media]]] = []
        for trial in trials[: top + MAX_LOOKED_AT]:
            items = self._items(trial)
            self._name.text = self._name.text or next((each.name for each in items), "")
            if own := [each for each in items if each.name == self._name.text]:
                found.append((trial, own))
            if len(found) == top:
                break
        return found

    def _slide(self) -> None:
        position = int(self._slider.text)
        self._step = self._steps[position] if position < len(self._steps) - 1 else math.inf

    def _item_of(self, tile: _Tile) -> Media | None:
        return next(iter(latest(tile.items, self._step).values()), None)

    @staticmethod
    def _content(item: Media | None, side: int) -> str:
        return thumbnails.thumbnail(item, side) if item else markup.faint("Nothing yet at this step.")

    # The page

    def see(self, keys: list[str]) -> None:
        self._in_view = set(keys)

    def fields(self) -> Iterable[Field]:
        return self._name, self._by, self._size, self._slider

    def pictures(self) -> Iterable[Picture]:
        return [tile.picture for tile in self._tiles()]

    def actions(self) -> Actions:
        return {}

    def html(self) -> str:
        return self.card("gallery", markup.name(self.view.folder.name), self.tab_html(), self.notice_html())

    def tab_html(self) -> str:
        if not self._name.options:
            return '<div class="js-empty">No trial has a picture yet. Use js.report(samples=figure).</div>'
        controls = [each.html(caption=True) for each in (self._name, self._by, self._size)]
        if len(self._steps) > 1:
            self._slider.label = f"Step {min(self._step, self._steps[-1]):,}"
            controls.append(self._slider.html(caption=True))
        return fields.block("choices", *controls, kind="row fields") + fields.block(
            "shelves", self._shelves(True)
        )

    def saved(self) -> str:
        return f'<div class="js-card">{markup.name(self.view.folder.name)}{self._shelves(False)}</div>'

    def _shelves(self, is_live: bool) -> str:
        parts = []
        for heading, tiles in self._sections.items():
            shown = "".join(self._tile_html(tile, is_live) for tile in tiles)
            title = f"<h2>{markup.text(heading)}</h2>" if heading else ""
            parts.append(f'{title}<div class="js-shelf js-{self._size.text}">{shown}</div>' if tiles else "")
        return "".join(parts) or '<div class="js-empty">None of these trials has that picture.</div>'

    def _tile_html(self, tile: _Tile, is_live: bool) -> str:
        item, title = self._item_of(tile), f"Trial {tile.number}"
        content = tile.picture.content["html"]
        if is_live:
            content = (
                f'<div data-see="{tile.number}" data-key="{tile.number}">{tile.picture.html("thumb")}</div>'
            )
        if is_live and self.is_tab:
            title = markup.action("choose", tile.number, title)
        step = markup.faint(thumbnails.step_text(item)) if item else ""
        return thumbnails.captioned(content, f"<b>{title}</b> {step}<br>{tile.caption}")

    def __repr__(self) -> str:
        return f"<Gallery of {self._name.text!r} in {self.view.folder.name!r}: trials {list(self.media)}>"


def _caption(state: State, trial: TrialRecord, labels: list[str]) -> str:
    point = state.definition.full_space.flatten(trial.params)
    results = (
        f"{name} {number_text(trial.metrics[name])}"
        for name in state.definition.metrics
        if name in trial.metrics
    )
    first = ", ".join([*results, *([] if trial.state == "complete" else [trial.state])])
    params = ", ".join(
        f"{k}={markup.shortened(number_text(point[k], 3), 24)}" for k in labels[:8] if k in point
    )
    return f"{markup.text(first)}{'<br>' if first else ''}{markup.faint(params)}"
