import numpy as np
import pytest

from splatpack.codec.orders import self_organized
from splatpack.errors import OptionError
from splatpack.kernels.grid_sort import grid_order
from tests.support import random_splats


def roughness(image):
    """The mean distance to the next cell, down and across."""
    return [np.linalg.norm(np.diff(image, axis=axis), axis=2).mean() for axis in (0, 1)]


@pytest.mark.parametrize("width", [None, 1, 5, 1000])
@pytest.mark.parametrize("count", [0, 1, 2, 3, 17, 401])
def test_the_order_is_a_permutation(count, width):
    order = grid_order(np.random.default_rng(0).random((count, 3)), width)
    assert sorted(order) == list(range(count))


@pytest.mark.parametrize("shape", [(64, 64), (32, 128)])
def test_random_colours_become_a_smooth_image(shape):
    colours = np.random.default_rng(0).random((4096, 3))
    image = colours[grid_order(colours, shape[1])].reshape(*shape, 3)
    assert max(roughness(image)) < 0.15 * min(roughness(colours.reshape(*shape, 3)))


def test_the_seed_decides():
    colours = np.random.default_rng(0).random((400, 3))
    np.testing.assert_array_equal(grid_order(colours, seed=1), grid_order(colours, seed=1))
    assert not np.array_equal(grid_order(colours, seed=1), grid_order(colours, seed=2))


def test_bad_arguments_are_refused():
    with pytest.raises(OptionError, match="finite"):
        grid_order(np.full((9, 2), np.nan))
    with pytest.raises(OptionError, match="at least 1"):
        grid_order(np.zeros((9, 2)), 0)


def test_splats_are_laid_out_by_place_whatever_their_outliers():
    splats = random_splats(1024, 0)
    splats.positions[:3, 0], splats.log_scales[:, 2] = (np.nan, np.inf, 1e30), -np.inf
    order = self_organized(splats)
    assert sorted(order) == list(range(1024))
    places = splats.positions[:, 1:]
    assert max(roughness(places[order].reshape(32, 32, 2))) < 0.3 * min(roughness(places.reshape(32, 32, 2)))
    assert len(self_organized(splats[:0])) == 0
