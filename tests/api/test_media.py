"""Pictures, tables and files that trials report or save."""

import time
from pathlib import Path

import numpy
import pandas
import pytest
from PIL import Image
from support import failed_trial, reported, steps

import jupysweep as js
from jupysweep.views import thumbnails


def listed(trial):
    return [(each.name, each.step, each.kind) for each in trial.media]


def pixels(item):
    return numpy.asarray(Image.open(item.path)).tolist()


def test_each_kind_is_saved_at_its_step_and_is_no_metric():
    def train():
        from matplotlib.figure import Figure

        for epoch in (1, 2):
            Path("out.wav").write_text(f"sound {epoch}")
            js.report(
                value=1 / epoch,
                val={"acc": 0.5, "plot": Figure(figsize=(1, 1))},
                scan=js.Image(numpy.full((2, 2), epoch, "uint8")),
                audio=js.File("out.wav"),
            )
        js.report({"../errors": pandas.DataFrame({"a": [1]})})
        return {"value": 0.25, "pair": [Image.new("L", (1, 1)), Image.new("RGB", (1, 1))]}

    trial = js.Sweep(train, trials=1).run().best
    assert (trial.metrics, steps(trial)) == ({"value": 0.25, "val.acc": 0.5}, [1, 2])
    assert listed(trial) == [
        ("../errors", 2, "table"),
        *[("audio", step, "file") for step in (1, 2)],
        *[(f"pair.{n}", 2, "image") for n in (0, 1)],
        *[(name, step, "image") for name in ("scan", "val.plot") for step in (1, 2)],
    ]
    table, first, second = trial.media[:3]
    assert [each.path.read_text() for each in (table, first, second)] == ["a\n1\n", "sound 1", "sound 2"]
    assert pixels(trial.media[6]) == [[2, 2], [2, 2]]
    assert all(each.path.resolve().is_relative_to(trial.dir) for each in trial.media)


def test_image_files_that_a_trial_saves_show_by_the_number_in_their_names():
    def train():
        for name in ("epoch_2.png", "epoch_10.png", "final.jpg"):
            Image.new("L", (1, 1)).save(js.current().dir / name)
        (js.current().dir / "notes.txt").touch()
        (js.current().dir / "link.png").symlink_to("/etc/passwd")
        return 0

    assert listed(js.Sweep(train, trials=1).run().best) == [
        ("epoch_#.png", 2, "image"),
        ("epoch_#.png", 10, "image"),
        ("final.jpg", None, "image"),
    ]


def test_pictures_survive_an_interruption_and_clean_removes_them(workdir):
    def train(x):
        for epoch in range((js.restore() or 0) + 1, 4):
            js.report(value=x, scan=js.Image(numpy.full((1, 1), epoch, "uint8")), checkpoint=epoch)
            while epoch == 2 and not js.current().attempt and x == 1:
                time.sleep(0.02)

    sweep = js.Sweep(train, {"x": [1, 2]}, sampler="grid").start(js.Local(1))
    while len(reported(sweep, 1)[0].history) < 2:
        time.sleep(0.02)
    sweep.stop()
    best, other = sweep.run().trials
    assert [pixels(each) for each in best.media] == [[[1]], [[2]], [[3]]] and len(other.media) == 3
    sweep.clean(keep_top=1, files=True)
    assert [len(each.media) for each in sweep.trials] == [3, 0]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (js.Image([1, 2]), "is not a picture"),
        (js.Image(numpy.zeros((2, 5, 5, 5))), "no axis has 1, 3 or 4 channels"),
        (js.File("none.wav"), "does not exist"),
    ],
)
def test_what_cannot_be_saved_is_named(value, words):
    assert words in failed_trial(js.Sweep(lambda: js.report(value=0, it=value), trials=1)).error


def test_markup_in_a_users_files_is_never_part_of_the_page():
    evil = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'

    def train():
        for suffix in ("svg", "html", "png"):
            Path(f"it.{suffix}").write_text(evil)
            js.report({f"<script>{suffix}": js.File(f"it.{suffix}")})
        js.report(value=0, table=pandas.DataFrame({evil: [evil]}))

    sweep = js.Sweep(train, trials=1).run()
    shown = [thumbnails.thumbnail(each, 99) for each in sweep.best.media]
    assert [each[:4] for each in shown] == ["<spa", "<spa", "<img", "<div"]
    assert "<script" not in "".join([*shown, js.compare(sweep).to_html()])


def test_a_gallery_has_the_best_trials_that_have_the_picture():
    def train(x, kind):
        js.report(value=x, **({"scan": js.Image(numpy.eye(2))} if x != 1 else {}))

    sweep = js.Sweep(train, {"kind": ["a", "b"], "x": [3, 2, 1]}, sampler="grid").run()

    def shown(**asked):
        return sorted(tuple(sweep.trials[n].params.values()) for n in sweep.gallery(**asked).media)

    assert shown(top=2) == shown(top=1, by="kind") == [("a", 2), ("b", 2)]
    assert len(shown(name="scan")) == 4
    with pytest.raises(js.SweepError, match=r"no picture 'scna'\. Did you mean 'scan'"):
        sweep.gallery("scna")


def test_no_picture_replaces_another_and_a_lone_one_has_the_last_reports_step():
    def train():
        for epoch in (1, 2):
            js.report(value=0, scan=js.Image(numpy.full((1, 1), epoch, "uint8")))
            js.report(scan=js.Image(numpy.full((1, 1), 10 + epoch, "uint8")))

    media = js.Sweep(train, trials=1).run().best.media
    assert [(each.step, *pixels(each)[0]) for each in media] == [(1, 1), (1, 11), (2, 2), (2, 12)]
