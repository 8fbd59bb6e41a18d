"""Arrays become the pictures that they stand for."""

import numpy
import pytest
from PIL import Image

import jupysweep as js
from jupysweep.trial.process import media

RGB = numpy.random.default_rng(0).integers(0, 256, (5, 6, 3), "uint8")


def saved(data):
    return numpy.asarray(Image.open(media.drafts({"it": js.Image(data)}, ".")["it"]))


@pytest.mark.parametrize(
    "data", [RGB, RGB / 255, RGB.transpose(2, 0, 1), RGB[None], (RGB / 255).tolist(), Image.fromarray(RGB)]
)
def test_colour(data):
    assert (saved(data) == RGB).all()


@pytest.mark.parametrize("data", [RGB[..., 0], RGB[..., :1], RGB[None, ..., 0] / 255])
def test_grey(data):
    assert (saved(data) == RGB[..., 0]).all()


def test_another_range_is_stretched_and_nan_is_black():
    assert saved([[-1, 0], [1, numpy.nan]]).tolist() == [[0, 128], [255, 0]]


def test_a_batch_is_a_grid():
    grid = saved(numpy.stack([RGB, 255 - RGB, RGB]))
    assert grid.shape == (11, 13, 3) and (grid[:5, 7:] == 255 - RGB).all() and not grid[6:, 7:].any()


@pytest.mark.torch
@pytest.mark.slow
def test_a_tensor_has_its_channels_first_and_may_need_a_gradient():
    import torch

    square = RGB[:3, :3]
    assert (saved(torch.tensor(square.transpose(2, 0, 1) / 255, requires_grad=True)) == square).all()
    assert saved(torch.ones(1, 2, 2, dtype=torch.bfloat16)).tolist() == [[255, 255]] * 2


def test_an_item_past_the_limit_is_refused_before_it_is_copied(workdir):
    with open("big", "wb") as file:
        file.truncate(media.MAX_BYTES + 1)
    with pytest.raises(js.SweepError, match="the limit is 200"):
        media.drafts({"it": js.File("big")}, ".")
    assert [each.name for each in workdir.iterdir()] == ["big"]
