import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import splatpack
from splatpack.errors import OptionError
from splatpack.kernels import CentreIndex, kmeans, nearest_centre
from splatpack.kernels.clustering import Totals


def cloud(count, width=45, seed=0):
    """Like SH: a few strong directions, and heavy tails."""
    random = np.random.default_rng(seed)
    points = (
        random.normal(size=(count, width)) * 0.7 ** np.arange(width) * random.lognormal(0, 0.5, (count, 1))
    )
    return points.astype(np.float32)


def squared_distances(points, centres):
    return cdist(points, centres, "sqeuclidean")


def inertia(points, centres, weights=1.0):
    return (weights * squared_distances(points, centres).min(axis=1)).sum()


@pytest.mark.parametrize(
    ("count", "k", "width"), [(0, 4, 3), (1, 1, 1), (33, 2, 9), (500, 100, 45), (5000, 700, 7)]
)
def test_exact_search_finds_the_least_distance(count, k, width):
    points, centres = cloud(count, width), cloud(k, width, seed=1)
    distances = squared_distances(points, centres)
    labels = nearest_centre(points, centres, exact=True)
    np.testing.assert_allclose(distances[np.arange(count), labels], distances.min(axis=1), atol=1e-4)


def test_search_keeps_its_digits_far_from_the_origin():
    points, centres = cloud(500, 3) + 10_000, cloud(40, 3, seed=1) + 10_000
    assert (nearest_centre(points, centres) == squared_distances(points, centres).argmin(axis=1)).all()


def test_fast_search_is_within_one_percent_and_ignores_a_points_company():
    points, centres = cloud(3000), cloud(2000, seed=1)
    index = CentreIndex(centres)
    labels = index.search(points)
    assert np.square(points - centres[labels]).sum() <= 1.01 * inertia(points, centres)
    assert (index.search(points[::-7]) == labels[::-7]).all()
    assert (index.search(centres) == np.arange(len(centres))).all()


def test_totals_are_one_of_lloyds_rounds():
    points, centres = cloud(400, 5), cloud(6, 5, seed=1)
    weights, labels = np.random.default_rng(2).random(400), np.arange(400, dtype=np.int32) % 5
    totals = Totals(centres)
    for rows in np.array_split(np.arange(400), 3):
        totals.add(points, rows, weights[rows], labels[rows])
    assert totals.used.tolist() == [True] * 5 + [False]
    for label, (mean, mass, error) in enumerate(zip(*totals.means(), strict=True)):
        own, own_weights = points[labels == label], weights[labels == label]
        np.testing.assert_allclose(mean, np.average(own, axis=0, weights=own_weights), atol=1e-6)
        assert (mass, error) == pytest.approx(
            (own_weights.sum(), own_weights @ np.square(own - mean).sum(axis=1))
        )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("k", [16, 600])
def test_inertia_is_within_three_percent_of_scikit_learns(k, weighted):
    points = cloud(10_000, 24)
    weights = np.random.default_rng(3).lognormal(0, 1.5 * weighted, len(points))
    theirs = KMeans(k, init="random", n_init=1, max_iter=10, random_state=0).fit(
        points, sample_weight=weights
    )
    centres = kmeans(points, k, weights)
    assert centres.shape == (k, 24)
    assert inertia(points, centres, weights) <= 1.03 * theirs.inertia_


def test_a_heavy_point_is_never_missed_by_the_sample():
    points, weights = cloud(60_000, 3), np.ones(60_000)
    weights[12_345] = 1e7
    assert squared_distances(points[[12_345]], kmeans(points, 8, weights)).min() < 1e-4


@pytest.mark.parametrize("distinct", [1, 5, 200])
def test_few_distinct_points_are_their_own_centres(distinct):
    values = cloud(distinct, 9)
    centres = kmeans(values.repeat(7, axis=0), 256)
    assert len(centres) == distinct
    assert inertia(values, centres) < 1e-9


def test_growth_stops_at_the_wanted_error():
    points = cloud(8000, 9)
    wanted = inertia(points, kmeans(points, 100)) / len(points)
    centres = kmeans(points, 4096, max_error=wanted)
    assert 80 <= len(centres) <= 140
    assert inertia(points, centres) / len(points) <= 1.01 * wanted


def test_the_result_follows_the_seed_and_not_the_threads():
    points = cloud(30_000, 9)
    with splatpack.resources(threads=1):
        alone = kmeans(points, 40, seed=5)
    with splatpack.resources(threads=3):
        np.testing.assert_array_equal(kmeans(points, 40, seed=5), alone)
    assert not np.array_equal(kmeans(points, 40, seed=6), alone)


def test_no_points_and_no_weight_are_defined():
    assert kmeans(np.zeros((0, 4)), 8).tolist() == [[0, 0, 0, 0]]
    assert len(kmeans(cloud(50, 4), 8, np.zeros(50))) == 8


@pytest.mark.slow
def test_the_largest_codebook():
    points = cloud(150_000, 9)
    centres = kmeans(points, 65_536)
    labels = nearest_centre(points, centres)
    assert len(centres) == 65_536
    assert np.square(points - centres[labels])[::500].sum() <= 1.02 * inertia(points[::500], centres)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kmeans(cloud(9), 0), "1 to 65,536"),
        (lambda: kmeans(cloud(9), 65_537), "1 to 65,536"),
        (lambda: kmeans(np.zeros(9), 2), "shape"),
        (lambda: kmeans([[0.0], [np.nan]], 2), "finite"),
        (lambda: kmeans([[0.0], [1e30]], 2), "no larger"),
        (lambda: kmeans(cloud(2), 2, [1, -1]), "negative"),
        (lambda: kmeans(cloud(2), 2, [1]), "weights"),
        (lambda: nearest_centre(cloud(2, 3), cloud(2, 4)), "columns"),
        (lambda: nearest_centre(cloud(2, 3), cloud(0, 3)), "no centres"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(OptionError, match=message):
        call()
