"""What the encoder aims at: each splat in the codec's terms, with the steps that its sensitivity asks for."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from splatpack.codec import sensitivity as terms
from splatpack.codec.sensitivity import Sensitivity
from splatpack.kernels.ellipsoid import unit_axes
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows
from splatpack.scene import Splats

BITS_PER_SQUARED_STEP = 6 / math.log(2)
"""At the best step, an error of one step costs as much as this many bits."""

# Columns of a goal. Sizes come longest first and are base-2 logarithms, as is alpha. A level is log2 of the
# best step at a price of 1. A pull is how much log alpha makes up for an error in a log size.
LOG_SIZES, LOG_ALPHA, LONG_AXIS, THIN_AXIS, POSITION, PULLS, SHIFT_WEIGHTS = 0, 3, 4, 7, 10, 13, 16
SIZE_LEVELS, ALPHA_LEVEL, POSITION_LEVEL, COLOUR_LEVEL = 19, 22, 23, 24
NEEDLE_LEVELS, DISC_LEVELS = 25, 27  # For the tilt, then the twist.
GOAL_WIDTH = 29

_SMALLEST_LOG_SIZE, _LARGEST_LOG_SIZE = -60.0, 60.0
_EVEN_SHIFT = 0.15
"""A slide along a splat hardly changes its footprint, but it does change the order of blending."""


class Goals(NamedTuple):
    rows: np.ndarray
    """(n, GOAL_WIDTH) float32."""
    sh_dc: np.ndarray
    sh_rest: np.ndarray
    directions: np.ndarray


def goals_of(splats: Splats, weights: Sensitivity) -> Goals:
    """`splats` must hold no NaN, and finite positions and colours. `weights` are what errors cost."""
    rows = np.empty((len(splats), GOAL_WIDTH), np.float32)
    split_rows(lambda a, b: _fill(*splats[a:b].arrays[:4], weights.rows[a:b], rows[a:b]), len(rows), 1 << 14)
    return Goals(rows, splats.sh_dc, splats.sh_rest, np.ascontiguousarray(weights.directions))


@kernel(no_cpython_wrapper=True)
def _level(sensitivity: float) -> float:
    return math.log2(np.float32(min(max(sensitivity / BITS_PER_SQUARED_STEP, 1e-36), 1e36))) / -2


@kernel(_nrt=False)
def _fill(positions: Any, log_scales: Any, rotations: Any, logits: Any, fisher: Any, rows: Any) -> None:
    per_octave = math.log(2) ** 2
    for n in range(len(rows)):
        x, y, z = log_scales[n, 0], log_scales[n, 1], log_scales[n, 2]
        long = 0 if x >= max(y, z) else 1 if y >= z else 2
        middle, thin = (long + 1) % 3, (long + 2) % 3
        if log_scales[n, thin] > log_scales[n, middle]:
            middle, thin = thin, middle
        ranks, axes = (long, middle, thin), unit_axes(rotations, n)
        opacity, farthest = fisher[n, terms.OPACITY] + 1e-36, 1e-30
        shifts = fisher[n, terms.SHIFT], fisher[n, terms.SHIFT + 1], fisher[n, terms.SHIFT + 2]
        even, volume = _EVEN_SHIFT * (shifts[0] + shifts[1] + shifts[2]) / 3 + 1e-36, 1.0
        for k in range(3):
            axis, size = ranks[k], log_scales[n, ranks[k]] / math.log(2)
            rows[n, LOG_SIZES + k] = min(max(size, _SMALLEST_LOG_SIZE - 20 * k), _LARGEST_LOG_SIZE)
            rows[n, LONG_AXIS + k], rows[n, THIN_AXIS + k] = axes[long][k], axes[thin][k]
            rows[n, POSITION + k], farthest = positions[n, k], max(farthest, abs(positions[n, k]))
            rows[n, PULLS + k] = fisher[n, terms.COUPLING + axis] / opacity
            rows[n, SIZE_LEVELS + k] = _level(fisher[n, terms.SCALE + axis] * per_octave)
            rows[n, SHIFT_WEIGHTS + k] = 1 + shifts[axis] / even
            volume *= rows[n, SHIFT_WEIGHTS + k]
        rows[n, LOG_ALPHA] = max(-math.log2(1 + math.exp(-max(logits[n], -20.0))), -20.0)
        rows[n, ALPHA_LEVEL] = _level(opacity * per_octave)
        finest = math.log2(farthest) - 24
        rows[n, POSITION_LEVEL] = max(_level(even * volume ** (1 / 3)), finest)
        rows[n, COLOUR_LEVEL] = _level(np.float64(fisher[n, terms.COLOUR]))
        a, b = np.float64(fisher[n, terms.TURN + long]), fisher[n, terms.TURN + middle]
        c = np.float64(fisher[n, terms.TURN + thin])
        rows[n, NEEDLE_LEVELS], rows[n, NEEDLE_LEVELS + 1] = _level((b + c) / 2), _level(a)
        rows[n, DISC_LEVELS], rows[n, DISC_LEVELS + 1] = _level((a + b) / 2), _level(c)
