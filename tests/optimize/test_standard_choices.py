"""The standard encoders' kernels, each against a few lines of NumPy."""

import itertools

import numpy as np
import pytest

from splatpack.codec.sensitivity import Sensitivity
from splatpack.kernels.centre_search import least_products
from splatpack.kernels.directions import cell_products
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.encoders.standard import choices, harmonics, lattice
from splatpack.optimize.encoders.standard.goals import goals_of
from splatpack.optimize.encoders.standard.sog_pixels import path_order
from tests.support import axes_of, covariances_of, random_splats

COUNT = 500
ROWS = np.arange(COUNT)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def region(random):
    rows = random.lognormal(0, 1, (COUNT, 16)).astype(np.float32)
    rows[:, 5:8] = 0
    directions = (255 * random.random((COUNT, 64)) ** 4).astype(np.uint8)
    return Measured(random_splats(COUNT), Sensitivity(rows, directions))


def test_standard_pose_is_the_same_gaussian(region):
    goals = goals_of(region, ROWS, 1e-12)
    expected = covariances_of(region.splats)
    np.testing.assert_allclose(covariances_of(goals), expected, atol=1e-8)
    assert goals.rotations[:, 0].min() >= 0.5 and np.abs(goals.rotations[:, 1:]).max() <= 0.5**0.5 + 1e-6


def test_positions_take_the_best_nearby_point(region, random):
    goals, exact = goals_of(region, ROWS, 1e-3), random.normal(0, 50, (COUNT, 3))
    sizes = random.uniform(0.5, 2, (COUNT, 3))

    weights = goals.shift_weights + lattice.SLIDE * goals.shift_weights.mean(axis=1, keepdims=True)

    def errors(points):
        along = np.einsum("nx,nxk->nk", (points - exact) * sizes, axes_of(goals.rotations))
        return (along**2 * weights).sum(axis=1)

    least = np.min(
        [errors(np.rint(exact) + move) for move in itertools.product((-1, 0, 1), repeat=3)], axis=0
    )
    np.testing.assert_allclose(errors(lattice.snap_positions(goals, exact, sizes)), least, rtol=1e-3)


def test_a_pole_keeps_its_direction_when_the_twist_is_dropped(region):
    goals, parts = goals_of(region, ROWS, 1e-3), lattice.QuaternionParts(0, 0.5**0.5 / 511, (-511, 511))
    goals = goals._replace(turn_weights=np.tile([1, 1, 1e-6], (COUNT, 1)))
    vectors = lattice.snap_rotations(goals, np.array([0, 0, 2.0]), parts) * parts.unit
    assert not vectors[:, 2].any()
    snapped = np.column_stack([np.sqrt(1 - (vectors**2).sum(axis=1)), vectors])
    np.testing.assert_allclose(axes_of(snapped)[:, :, 2], axes_of(goals.rotations)[:, :, 2], atol=0.004)


@pytest.mark.parametrize("choose", [choices.choose_levels, choices.choose_changes])
def test_levels_are_nearest_where_errors_are_dear_and_few_where_not(random, choose):
    targets, levels = random.normal(size=COUNT), np.linspace(-4, 4, 205)
    nearest = np.abs(targets[:, None] - levels).argmin(axis=1)
    assert np.array_equal(choose(targets, np.full(COUNT, 1e9), levels, 0.01), nearest)
    loose = choose(targets, np.full(COUNT, 1e-3), levels, 8.0)
    assert np.mean(np.diff(loose) == 0) > 0.9


def test_repeats_are_the_cheapest_in_error_plus_distance(random):
    words = random.integers(256, size=(COUNT, 3), dtype=np.uint8)
    values, rows = random.normal(size=(COUNT, 4)), random.normal(0, 3, (COUNT, 3, 4))
    expected, literal = [], choices.code_lengths(words)[words].sum(axis=1)
    for n in ROWS:
        errors = np.square(values[[*expected, n]] @ rows[n].T).sum(axis=1)
        bits = np.append(np.log2(3 * (n - np.arange(n))) + choices.MATCH_BITS, literal[n])
        expected.append([*expected, n][np.argmin(errors + bits)])
    assert np.array_equal(choices.choose_repeats(rows, values, words), expected)
    assert 0 < np.count_nonzero(expected == ROWS) < COUNT


def test_path_keeps_classes_together_and_makes_short_hops(random):
    numbers, labels = random.integers(1000, size=(5000, 3), dtype=np.int32), random.integers(2, size=5000)
    order = path_order(numbers, labels)
    assert np.array_equal(np.sort(order), np.arange(5000)) and (np.diff(labels[order]) >= 0).all()
    assert np.median(np.linalg.norm(np.diff(numbers[order], axis=0), axis=1)) < 1.2 * 1000 / np.cbrt(2500)


def test_least_products(random):
    points, centres = (random.normal(size=(count, 11)).astype(np.float32) for count in (COUNT, 70))
    assert np.array_equal(least_products(points, centres), (points @ centres.T).argmin(axis=1))


def test_terms_give_the_error_left_after_the_best_base_colour(region, random):
    other = random.normal(0, 0.1, region.splats.sh_rest.shape)
    terms, means = harmonics.terms_of(region, ROWS, 1e-3)
    shares = region.sensitivity.directions.astype(float) ** 2 + 1
    shares += harmonics.EVERYWHERE * shares.mean(axis=1, keepdims=True)
    moments = np.einsum("nc,cab->nab", shares / shares.sum(axis=1, keepdims=True), cell_products(3))
    misses = other - region.splats.sh_rest
    misses = np.dstack([-np.einsum("nck,nk->nc", misses, means), misses])
    expected = np.einsum("nca,nab,ncb->n", misses, moments, misses) * region.sensitivity.colour
    found = (terms * harmonics.products_of(other, 0.0)).sum(axis=1)
    np.testing.assert_allclose(means, moments[:, 0, 1:], atol=1e-5)
    np.testing.assert_allclose(found / found.mean(), expected / expected.mean(), rtol=1e-3)


def test_sh_rounding_beats_the_nearest_level(region):
    terms, ladder = harmonics.terms_of(region, ROWS, 1e-9)[0], harmonics.Ladder(1 / 32, from_green=False)

    def error(values):
        return (terms * harmonics.products_of(values, 0.0)).sum(dtype=float)

    nearest = error(np.rint(region.splats.sh_rest * 32) / 32)
    assert error(ladder.values(harmonics.round_freely(terms, region.splats.sh_rest, ladder))) < 0.97 * nearest
    assert error(ladder.values(harmonics.round_values(terms, 15, ladder)[0])) < 0.97 * nearest
