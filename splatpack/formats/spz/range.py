"""Fits a scene into SPZ's 24-bit positions, whose one step must serve both its detail and its reach."""

from __future__ import annotations

import math

import numpy as np

from splatpack.formats.losses import Losses, position_tolerance
from splatpack.formats.spz.values import FIXED_MAX

USUAL_FRACTIONAL_BITS = 12


def choose_fractional_bits(
    positions: np.ndarray, log_scales: np.ndarray, losses: Losses, asked: int | None = None
) -> tuple[int, list[str]]:
    """The bits for a scene of which this is a sample, once `losses` has cleaned all of it; and any notes.

    Range gives way to detail: if only a few splats lie too far out for both, `draw_in` moves them. Raises
    `LimitError` if the bulk of the scene does.
    """
    distances = np.sort(np.abs(positions).max(axis=1, initial=0))
    bulk = float(distances[len(distances) * 98 // 100]) if len(distances) else 0.0
    bits = asked
    if bits is None:
        tolerance = min(position_tolerance(log_scales), 0.5)
        needed = min(math.ceil(-math.log2(max(tolerance, 1e-9))), 21)
        bits = USUAL_FRACTIONAL_BITS if needed <= USUAL_FRACTIONAL_BITS else needed + 2
        if needed > USUAL_FRACTIONAL_BITS and bits_that_reach(bulk) >= USUAL_FRACTIONAL_BITS:
            needed = min(needed, bits_that_reach(bulk))
        bits = max(needed, min(bits, bits_that_reach(losses.reach)))
    if bits > bits_that_reach(bulk):
        raise losses.too_far(bulk)
    if asked is None and bits < USUAL_FRACTIONAL_BITS:
        return bits, [
            f"Positions take steps of {2.0**-bits:.2g}, not the usual 0.00024, to reach the farthest."
        ]
    return bits, []


def draw_in(positions: np.ndarray, log_scales: np.ndarray, fractional_bits: int, losses: Losses) -> None:
    """`pull_in`, with a count of the splats moved."""
    limit = FIXED_MAX * 2.0**-fractional_bits
    if losses.reach > limit:
        what = f"far splats to ±{limit:,.6g} units, shrinking them to look the same from the origin"
        losses.clip(what, np.count_nonzero(pull_in(positions, log_scales, fractional_bits) > 1))


def pull_in(positions: np.ndarray, log_scales: np.ndarray, fractional_bits: int) -> np.ndarray:
    """Move splats that are out of range to its edge, in place, shrunk to look the same from the origin.

    Gives the (n, 1) factors by which they shrank.
    """
    limit = np.float64(FIXED_MAX * 2.0**-fractional_bits)
    excess = np.maximum(np.abs(positions).max(axis=1, keepdims=True) / limit, 1)
    positions /= excess
    log_scales -= np.log(excess)
    return excess


def bits_that_reach(distance: float) -> int:
    """The most fractional bits whose range holds a coordinate of this size."""
    return math.floor(math.log2(FIXED_MAX / max(distance, 1e-9)))
