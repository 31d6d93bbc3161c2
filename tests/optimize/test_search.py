import math

import numpy as np
import pytest

from splatpack.optimize.rate.search import Target, Trial, search
from splatpack.optimize.views.grading import Grade, Marks


def codec(slope=2.6, ceiling=math.inf, least=0):
    """A made-up codec, and the prices that it has been tried at."""
    prices = []

    def attempt(price):
        prices.append(price)
        psnr = -10 * math.log10(10 ** -((42 - slope * math.log2(price)) / 10) + 10 ** -(ceiling / 10))
        return Trial(price, least + round(1e6 * price**-0.4), Grade(psnr, psnr, psnr, psnr), None)

    return attempt, prices


@pytest.mark.parametrize("slope", [1.0, 2.6, 4.0])
@pytest.mark.parametrize("start", [1e-3, 1.0, 300.0])
def test_a_quality_is_met_with_little_to_spare(slope, start):
    attempt, prices = codec(slope)
    assert 42 <= search(Target(42), attempt, start).grade.psnr <= 42.35
    assert len(prices) <= 5


@pytest.mark.parametrize("size", [30_000, 1_000_000, 9_000_000])
def test_a_size_is_filled_but_never_passed(size):
    assert 0.97 * size <= search(Target(size=size), codec(least=9000)[0], 1.0).size <= size


def test_a_size_is_found_where_it_does_not_fall_with_every_rise_in_price():
    def attempt(price):
        return Trial(
            price, round(np.interp(price, [1, 2.8, 2.9, 4], [18_200, 18_300, 17_900, 16_000])), None, None
        )

    assert 0.97 * 18_000 <= search(Target(size=18_000), attempt, 1.0).size <= 18_000


def test_a_quality_out_of_reach_gives_the_cheapest_trial_near_the_ceiling():
    attempt, prices = codec(ceiling=45)
    best = search(Target(60), attempt, 1.0)
    assert best.grade.psnr > 44.6
    assert best.price > min(prices)


def marks(likely, others, coverage=1.0):
    errors = 10 ** (-np.array([*likely, *others]) / 10)
    kinds = np.array([0] * len(likely) + [2] * len(others))
    return Marks(errors, np.full(len(errors), coverage), np.ones(len(errors)), kinds)


def test_one_fluke_does_not_set_the_level_but_several_weak_views_do():
    assert Grade.of([marks([42] * 20, [40, 40, 20])], True).level == pytest.approx(42)
    assert Grade.of([marks([42] * 20, [40, 34, 20])], True).level == pytest.approx(41)
    assert Grade.of([marks([42] * 20, [20, 20, 20])], True).level == pytest.approx(39)


def test_empty_background_counts_only_round_an_object():
    assert Grade.of([marks([42] * 8, [], coverage=0.25)], True).psnr == pytest.approx(42)
    assert Grade.of([marks([42] * 8, [], coverage=0.8)], True).psnr == pytest.approx(41.03, abs=0.01)
    assert Grade.of([marks([42] * 8, [], coverage=0.25)], False).psnr == pytest.approx(35.98, abs=0.01)
