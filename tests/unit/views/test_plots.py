import math

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import jupysweep as js
from jupysweep.views.canvas import png
from jupysweep.views.plots import PLOTS
from jupysweep.views.scales import Scale


def texts(figure):
    return [each.get_text() for each in figure.texts]


def test_every_plot_of_an_empty_sweep_says_why_it_is_empty():
    sweep = js.Sweep(lambda x: x, {"x": js.uniform(0, 1)})
    for kind in PLOTS:
        figure = sweep.plot(kind)
        assert isinstance(figure, Figure)
        assert (figure.axes, len(texts(figure))) == ([], 1)
    with pytest.raises(js.SweepError, match="Did you mean 'history'"):
        sweep.plot("histroy")
    with pytest.raises(js.SweepError, match="no metric 'loss'"):
        sweep.plot("history", "loss")


@pytest.mark.filterwarnings("ignore:Glyph")
def test_awkward_names_and_values_are_drawn():
    def train(config):
        number = js.current().number
        odd = {3: math.inf, 4: 1e30, 5: 0}.get(number, config["x"])
        js.report({r"$\bad{": odd, "text": "words", "list": [1], "nan": math.nan, "損失": -number})

    space = {"x": js.loguniform(1e-9, 1), "$a$ $^": ["$\\frac", None, 1, [2], {"k": 3}], "same": 1}
    space |= {"n": {"m": js.integer(1, 3).when({"$a$ $^": None})}}
    sweep = js.Sweep(train, space, minimize=[r"$\bad{", "損失"], trials=12, sampler="random", seed=0).run()
    for kind in PLOTS.keys() - {"lineage"}:
        assert sweep.plot(kind).axes
        assert png(sweep.plot(kind)).startswith(b"\x89PNG")
        for metric in ("text", "nan"):
            assert bool(sweep.plot(kind, metric).axes) == (kind in ("timeline", "pareto"))


def test_the_plots_show_the_data():
    space = {"x": js.uniform(0, 1), "noise": js.uniform(0, 1)}
    sweep = js.Sweep(lambda x, noise: 1 + x, space, trials=30, sampler="random").run()
    values = [trial.metrics["value"] for trial in sweep.trials]
    points, best = sweep.plot("history").axes[0].lines
    assert list(points.get_ydata()) == values
    assert best.get_ydata()[-1] == min(values)
    axes = sweep.plot("importances").axes[0]
    shares = {
        tick.get_text(): bar.get_width()
        for tick, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)
    }
    assert shares["x"] > 0.9


def test_an_outlier_is_held_at_the_edge_but_never_the_best():
    values = [-50, *range(1, 20), 1e9]
    assert (Scale(values, sign=1).low, Scale(values, sign=1).high) == (-50, 19)
    assert (Scale(values, sign=-1).low, Scale(values, sign=-1).high) == (1, 1e9)
    assert Scale([1e-4, 1e-3, 0.1, 1]).log


def test_a_metric_to_maximize_is_never_squashed_and_tabs_name_plots():
    sweep = js.Sweep(lambda x: x, {"x": [0.01, 0.02, 0.1, 0.95, 0.97]}, maximize="value").run()
    assert sweep.plot("history").axes[0].get_yscale() == "linear"
    assert texts(sweep.plot("parameters")) == texts(sweep.plot("slices"))


def words_of(figure):
    png(figure)
    return [each.get_text() for each in figure.findobj(Text)]


def test_long_names_differ_and_each_objective_has_its_own_best():
    models = [f"google-bert/bert-{each}cased" for each in ("base-un", "large-un", "base-multilingual-")]

    def train(model, 層):
        js.report(a=models.index(model) + 層, b=-models.index(model) - 層)

    sweep = js.Sweep(train, {"model": models, "層": [1, 2]}, minimize=["a", "b"], sampler="grid").run()
    words = words_of(sweep.plot("slices"))
    assert len({each for each in words if "…" in each}) == 3 and {"層", r"\u5c64"} & set(words)
    best = min(sweep.trials, key=lambda trial: trial.metrics["b"])
    assert f"best: trial {best.number}" in words_of(sweep.plot("parallel", "b"))


def test_a_conditional_parameter_with_no_effect_is_not_important():
    space = {"kind": ["a", "b"], "idle": js.uniform(0, 1).when(kind="a"), "x": js.uniform(0, 1)}
    sweep = js.Sweep(
        lambda kind, x, idle=0: x + 2 * (kind == "a"), space, trials=60, sampler="random", seed=0
    ).run()
    (axes,) = sweep.plot("importances").axes
    shares = {
        name.get_text(): bar.get_width()
        for name, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)
    }
    assert shares["idle"] < 0.05 * sum(shares.values())


def test_with_repeats_the_front_is_of_means():
    sweep = js.Sweep(
        lambda x, seed: {"a": x + seed, "b": -x}, {"x": [1, 2]}, minimize=["a", "b"], repeats=2
    ).run()
    assert list(sweep.plot("pareto").axes[0].lines[-1].get_xdata()) == [1.5, 2.5]
