from itertools import combinations

import numpy as np
import pytest
from sklearn.cluster import KMeans

from splatpack.errors import OptionError
from splatpack.kernels import fit_levels, nearest_level


def squared_error(values, levels, weights=1.0):
    return (weights * np.square(values[:, None] - levels.astype(float)).min(axis=1)).sum()


@pytest.mark.parametrize("seed", range(8))
def test_levels_are_the_best_of_all_partitions(seed):
    random = np.random.default_rng(seed)
    values, weights = np.sort(random.normal(size=12).astype(np.float32)), random.random(12)

    def cost(cuts):
        groups = zip(np.split(values, cuts), np.split(weights, cuts), strict=True)
        return sum(mass @ np.square(group - np.average(group, weights=mass)) for group, mass in groups)

    best = min(map(cost, combinations(range(1, 12), 3)))
    assert squared_error(values, fit_levels(values, 4, weights), weights) == pytest.approx(best, rel=1e-4)


def test_levels_beat_scikit_learn():
    values = np.random.default_rng(0).laplace(size=10_000).astype(np.float32)
    theirs = KMeans(64, n_init=1, random_state=0).fit(values[:, None])
    assert squared_error(values, fit_levels(values, 64)) <= theirs.inertia_


def test_a_far_outlier_costs_one_level():
    values = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    levels = fit_levels(np.append(values, 1e30), 65)
    assert levels[-1] == pytest.approx(1e30)
    assert squared_error(values, levels[:-1]) <= 1.02 * squared_error(values, fit_levels(values, 64))


def test_quantised_values_lose_nothing_and_those_not_finite_are_ignored():
    steps = np.linspace(-3, 5, 256, dtype=np.float32)
    np.testing.assert_array_equal(fit_levels(np.append(steps.repeat(3), [np.nan, np.inf, -np.inf])), steps)
    assert fit_levels(np.array([np.nan])).tolist() == [0]


@pytest.mark.parametrize("count", [1, 2, 37, 256])
def test_nearest_level(count):
    random = np.random.default_rng(count)
    levels, values = np.sort(random.normal(size=count)), random.normal(0, 2, (700, 3)).astype(np.float32)
    np.testing.assert_array_equal(
        nearest_level(values, levels), np.abs(values[..., None] - levels).argmin(axis=2)
    )
    assert nearest_level(np.array([np.nan, -np.inf, np.inf]), levels).tolist() == [0, 0, count - 1]


def test_bad_arguments_are_refused():
    with pytest.raises(OptionError, match="1 to 256"):
        fit_levels(np.zeros(3), 257)
    with pytest.raises(OptionError, match="1 to 256"):
        nearest_level(np.zeros(3), np.arange(257))
    with pytest.raises(OptionError, match="negative"):
        fit_levels(np.zeros(3), 2, -np.ones(3))
