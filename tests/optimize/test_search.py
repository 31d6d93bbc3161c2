import math

import numpy as np
import pytest

from splatpack.optimize.rate.search import Attempt, Target, search
from splatpack.optimize.views.grading import Grade, Reference, ViewErrors
from splatpack.optimize.views.plan import PlannedView


def codec(slope=2.6, ceiling=math.inf, least=0):
    """A made-up codec, and the prices that it has been tried at."""
    prices = []

    def attempt(price):
        prices.append(price)
        psnr = -10 * math.log10(10 ** -((42 - slope * math.log2(price)) / 10) + 10 ** -(ceiling / 10))
        return Attempt(price, least + round(1e6 * price**-0.4), Grade(psnr, psnr, psnr, None), None)

    return attempt, prices


@pytest.mark.parametrize("slope", [1.0, 2.6, 4.0])
@pytest.mark.parametrize("start", [1e-3, 0.1, 1.1])
def test_a_quality_is_met_with_little_to_spare(slope, start):
    attempt, prices = codec(slope)
    assert 42 <= search(Target(42, most_rise=8), attempt, start).grade.psnr <= 42.5
    assert len(prices) <= 5


@pytest.mark.parametrize("size", [30_000, 1_000_000, 9_000_000])
def test_a_size_is_filled_but_never_passed(size):
    assert 0.97 * size <= search(Target(size=size), codec(least=9000)[0], 1.0).size <= size


def test_a_size_is_found_where_it_does_not_fall_with_every_rise_in_price():
    def attempt(price):
        return Attempt(
            price, round(np.interp(price, [1, 2.8, 2.9, 4], [18_200, 18_300, 17_900, 16_000])), None, None
        )

    assert 0.97 * 18_000 <= search(Target(size=18_000), attempt, 1.0).size <= 18_000


def test_a_quality_out_of_reach_gives_the_cheapest_trial_near_the_ceiling():
    attempt, prices = codec(ceiling=45)
    best = search(Target(60), attempt, 1.0)
    assert best.grade.psnr > 44.4
    assert best.price > min(prices)


def test_no_price_passes_the_highest():
    attempt, prices = codec(slope=0.1)
    assert search(Target(40), attempt, 1.0).price == max(prices) == Target(40).highest_price


def test_after_the_deadline_the_first_trial_that_fits_will_do():
    attempt, prices = codec()
    assert search(Target(size=900_000), attempt, 1e4, deadline=0.0).size < 100_000 and len(prices) == 1


def graded(likely, close_ups, fill=1.0, share=None):
    weights = [1.0] * len(likely) + [0.0] * len(close_ups)
    references = [
        Reference(PlannedView(n, None, w, 0), 1.0, fill, share or fill) for n, w in enumerate(weights)
    ]
    return Grade.of([ViewErrors(references, 10 ** (-np.array([*likely, *close_ups]) / 10))])


def test_one_weak_part_is_reported_but_only_many_set_the_price():
    grade = graded([42.3] * 20, [42] * 8 + [20])
    assert (grade.level, grade.worst, grade.worst_view.camera) == pytest.approx((42, 20, 28))
    assert graded([42.3] * 20, [30, 30, 42]).level == pytest.approx(32.5)


def test_empty_background_counts_only_round_an_object_and_surroundings_never():
    assert graded([42.3] * 8, [], fill=0.25).psnr == pytest.approx(38.99, abs=0.01)
    assert graded([42.3] * 8, [], fill=0.8).psnr == pytest.approx(41.03, abs=0.01)
    assert graded([42.3] * 8, [], share=0.25).psnr == pytest.approx(35.98, abs=0.01)
