"""Finding the price at which an encoding meets a quality or a size."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.grading import Grade
from splatpack.runtime.report import format_size

T = TypeVar("T")

_LONGEST_STRIDE = 6.0  # Octaves of price.
_TIGHT_SLOPE = 1.5  # How much faster a size falls once merging rises faster than the price.
_MOST_TRIALS = 12
_FLAT = 0.04
"""A slope this much less than the usual one means that the format has reached its limit."""


class Attempt(NamedTuple, Generic[T]):
    price: float
    size: int | None
    grade: Grade | None
    result: T


@dataclass(frozen=True)
class Target:
    """A PSNR to reach with the fewest bytes, or a size to fill with the best pictures."""

    quality: float | None = None
    size: int | None = None
    most_rise: float = 1.0
    """How far the price may rise above the usual one for the quality."""

    @property
    def window(self) -> float:
        """How much slack is close enough."""
        return math.log(1 / 0.975) if self.size else 0.5

    @property
    def slope(self) -> float:
        """How slack usually changes with an octave of price."""
        return 0.22 if self.size else -2.3

    @property
    def usual_price(self) -> float:
        """For a quality, where real captures reach it."""
        return TUNING.default_price * 2 ** (((self.quality or 0) - TUNING.default_quality) / self.slope)

    @property
    def highest_price(self) -> float:
        """However well the held-out views score, the floor must hold for the parts that they missed."""
        return self.usual_price * self.most_rise if self.quality else math.inf

    def __str__(self) -> str:
        return format_size(self.size) if self.size else f"{self.quality:g} dB"

    def part(self, share: float) -> Target:
        """The target for a share of the scene."""
        return Target(size=math.ceil(self.size * share)) if self.size else self

    def slack(self, trial: Attempt) -> float:
        """Negative if the trial misses the target; else how much it leaves unused, in dB or in log bytes."""
        if self.size:
            assert trial.size is not None
            return math.log(self.size / trial.size)
        assert trial.grade is not None and self.quality is not None
        return min(trial.grade.level, 200.0) - self.quality

    def next_price(self, trial: Attempt) -> float:
        """One stride from a lone trial, at the usual slope."""
        slope = self.slope * (_TIGHT_SLOPE if self.size and trial.price > TUNING.tight_price else 1)
        return min(_stride(trial.price, self.window / 2 - self.slack(trial), slope), self.highest_price)


def search(
    target: Target,
    attempt: Callable[[float], Attempt[T]],
    price: float,
    known: Sequence[Attempt[T]] = (),
    deadline: float = math.inf,
) -> Attempt[T]:
    """The trial that meets the target with least to spare or, if none does, the one that comes nearest.

    After `deadline`, the first trial that meets the target will do.
    """
    tried = [(target.slack(trial), trial) for trial in known]

    def is_good(slack: float, trial: Attempt[T]) -> bool:
        return slack >= 0 and (
            slack <= target.window or trial.price >= 0.9 * target.highest_price or time.time() >= deadline
        )

    while len(tried) < _MOST_TRIALS and not any(is_good(*pair) for pair in tried):
        if tried and target.quality and time.time() >= deadline:
            break
        trial = attempt(price := min(price, target.highest_price))
        slack = target.slack(trial)
        tried.append((slack, trial))
        met, missed = _nearest(tried)
        if met and missed:
            # Size and error are not quite monotone, so the bracket's ends are chosen by price.
            missed = _beside(met[1].price, [pair for pair in tried if pair[0] < 0])
            met = _beside(missed[1].price, [pair for pair in tried if pair[0] >= 0])
            octaves = math.log2(met[1].price / missed[1].price)
            if abs(octaves) < 0.02:
                break
            share = (target.window / 2 - missed[0]) / (met[0] - missed[0])
            price = missed[1].price * 2 ** (octaves * min(max(share, 0.1), 0.9))
            continue
        slope = target.slope
        if len(tried) > 1:
            octaves = math.log2(price / tried[-2][1].price)
            ratio = (slack - tried[-2][0]) / (octaves or 1.0) / slope
            # Where more bytes buy nothing, stop. Going the other way, the curve always bends in the end.
            if ratio < _FLAT and octaves < -2:
                break
            if ratio < 0.1:  # On a level stretch, double the stride, however small the miss.
                price = _stride(price, 2 * octaves, 1.0)
                continue
            slope *= min(ratio, 3.0)
        price = _stride(price, target.window / 2 - slack, slope)
    met, missed = _nearest(tried)
    if met:
        return met[1]
    assert missed is not None
    if target.size:
        return missed[1]
    return max((pair[1] for pair in tried if pair[0] >= missed[0] - target.window), key=lambda t: t.price)


def _nearest(tried: list[tuple[float, Attempt[T]]]) -> tuple[tuple[float, Attempt[T]] | None, ...]:
    met = min((pair for pair in tried if pair[0] >= 0), key=lambda pair: pair[0], default=None)
    return met, max((pair for pair in tried if pair[0] < 0), key=lambda pair: pair[0], default=None)


def _beside(price: float, tried: list[tuple[float, Attempt[T]]]) -> tuple[float, Attempt[T]]:
    return min(tried, key=lambda pair: abs(math.log(pair[1].price / price)))


def _stride(price: float, change: float, slope: float) -> float:
    return price * 2 ** min(max(change / slope, -_LONGEST_STRIDE), _LONGEST_STRIDE)
