"""Rate-distortion curves, and the BD-rate between two (Bjøntegaard 2001, with monotone interpolation)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

Point = tuple[float, float]
"""A size in bytes and a PSNR in dB."""


@dataclass(frozen=True)
class RateGap:
    percent: float
    """How much larger the codec's files are than the anchor's at equal PSNR. -50 is half the size."""
    low: float
    high: float
    """The range of PSNR that this is the mean over. The two are equal if either curve is one point."""


def frontier(points: Iterable[Point]) -> list[Point]:
    """The points of finite PSNR that no smaller or equal one beats, in rising order."""
    best: list[Point] = []
    for size, psnr in sorted(points, key=lambda point: (point[0], -point[1])):
        if size > 0 and math.isfinite(psnr) and (not best or psnr > best[-1][1]):
            best.append((size, psnr))
    return best


def bd_rate(anchor: Iterable[Point], codec: Iterable[Point]) -> RateGap | None:
    """The mean gap in log size where both curves reach; None if they share no PSNR. Never extrapolates."""
    curves = frontier(anchor), frontier(codec)
    if not all(curves):
        return None
    low, high = max(curve[0][1] for curve in curves), min(curve[-1][1] for curve in curves)
    if low > high:
        return None
    gap = _mean_log_size(curves[1], low, high) - _mean_log_size(curves[0], low, high)
    return RateGap(100 * math.expm1(gap), low, high)


def _mean_log_size(curve: list[Point], low: float, high: float) -> float:
    if len(curve) == 1:
        return math.log(curve[0][0])
    from scipy.interpolate import PchipInterpolator

    sizes, psnrs = np.array(curve, float).T
    log_size = PchipInterpolator(psnrs, np.log(sizes))
    return float(log_size.integrate(low, high) / (high - low) if high > low else log_size(low))
