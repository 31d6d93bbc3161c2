"""The bytes of SPZ's streams, chosen for what zstd will make of them.

zstd has one Huffman code for all the bytes of a block, whichever field they belong to. It sees that the
three bytes of a colour go together only when they repeat earlier ones. So splats reuse whole words.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from splatpack.formats.spz.layout import COLOUR_RANGE
from splatpack.formats.spz.values import FIXED_MAX, pack_fixed, unpack_first_three
from splatpack.kernels.appearance import LOG_SCALE_RANGE, dequantize_log_scales
from splatpack.kernels.rotation import unpack_rotations
from splatpack.optimize.encoders.standard.choices import choose_levels, choose_repeats
from splatpack.optimize.encoders.standard.classes import ALPHA, PARTS, POSITION, SCALES, class_runs, classify
from splatpack.optimize.encoders.standard.goals import Aims, best_steps
from splatpack.optimize.encoders.standard.lattice import (
    QuaternionParts,
    position_weights,
    snap_positions,
    snap_rotations,
    turn_rows,
)
from splatpack.scene import SH_C0

_LOG_ALPHAS = np.log(np.maximum(np.arange(256), 1e-3) / 255)
_SCALE_UNIT = (LOG_SCALE_RANGE[1] - LOG_SCALE_RANGE[0]) / 255
_COLOUR_UNIT = (COLOUR_RANGE[1] - COLOUR_RANGE[0]) / 255
_COARSEST_COLOUR = 32
_SLICE_SPLATS = 4
_TEN_BITS, _ONE_BYTE = (
    QuaternionParts(0, 0.5**0.5 / 511, (-511, 511)),
    QuaternionParts(127.5, 1 / 127.5, (0, 255)),
)


class Arranged(NamedTuple):
    """In the file's order."""

    goals: Aims
    positions: np.ndarray
    """(n, 9) bytes."""
    labels: np.ndarray
    steps: np.ndarray


def arrange(goals: Aims, positions: np.ndarray, fractional_bits: int, version: int) -> Arranged:
    """Give the splats their classes, positions and order."""
    unit, part = 2.0**-fractional_bits, (_TEN_BITS if version > 2 else _ONE_BYTE).unit
    weights = np.repeat(position_weights(goals)[:, None] * unit**2, 3, axis=1)
    labels, steps = classify(goals, weights, part, _SCALE_UNIT, doubling=SCALES.stop)
    strides = steps[labels, POSITION]
    fixed = snap_positions(goals, positions / (strides * unit), strides) * strides
    fixed = fixed.clip(-FIXED_MAX, FIXED_MAX).astype(np.int32)
    order = _position_order(fixed, labels)
    return Arranged(goals.take(order), pack_fixed(fixed[order] * unit, fractional_bits), labels[order], steps)


def _position_order(fixed: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """By class, by slab of z, and then by x and y.

    Four or five bytes in a row then repeat those of the splat before: the upper ones of z, and the next x.
    Slabs are as thin as leaves several splats at each x.
    """
    order = np.argsort(labels, kind="stable")
    for run in class_runs(labels[order]):
        x, y, z = (fixed[order[run]].T + (1 << 23)).astype(np.int64)
        for shift in range(8, 25):
            slices = z >> shift << 24 | x
            if (1 + np.count_nonzero(np.diff(np.sort(slices)))) * _SLICE_SPLATS <= len(x):
                break
        order[run] = order[run][np.lexsort([z, y, slices])]
    return order


def shape_streams(goals: Aims, steps: np.ndarray, version: int) -> dict[str, np.ndarray]:
    """The rotations, scales and opacity of one class."""
    if version > 2:
        parts = snap_rotations(goals, steps[PARTS], _TEN_BITS)
        x, y, z = (np.abs(parts) | (parts < 0) << 9).astype(np.uint32).T
        words = 3 << 30 | x << 20 | y << 10 | z
        turns, rotations = words.view(np.uint8).reshape(-1, 4), unpack_rotations(words, "spz")
    else:
        turns = snap_rotations(goals, steps[PARTS], _ONE_BYTE).astype(np.uint8)
        rotations = unpack_first_three(turns)
    turns = turns[choose_repeats(turn_rows(goals.rotations, goals.turn_weights), rotations, turns)]
    exact = (goals.log_scales - LOG_SCALE_RANGE[0]) / _SCALE_UNIT
    scales = _triples(exact, goals.scale_weights * _SCALE_UNIT**2, np.rint(steps[SCALES] / _SCALE_UNIT))
    log_alphas = goals.alphas_for(dequantize_log_scales(scales))
    opacity = choose_levels(log_alphas, goals.alpha_weights, _LOG_ALPHAS, steps[ALPHA])
    return {"rotations": turns, "scales": scales, "opacity": opacity[:, None]}


def colour_stream(sh_dc: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The base colours of one class. `weights` are for a channel on a scale of 0 to 1."""
    weights = weights * (_COLOUR_UNIT * SH_C0) ** 2
    step = np.clip(np.rint(best_steps(weights.mean())), 1, _COARSEST_COLOUR)
    return _triples((sh_dc - COLOUR_RANGE[0]) / _COLOUR_UNIT, np.repeat(weights[:, None], 3, axis=1), step)


def _triples(exact: np.ndarray, weights: np.ndarray, steps: np.ndarray) -> np.ndarray:
    exact = exact.clip(0, 255)
    words = (steps * np.rint(exact / steps)).clip(0, 255).astype(np.uint8)
    rows = np.zeros((len(exact), 3, 4), np.float32)
    rows[:, range(3), range(3)] = roots = np.sqrt(weights)
    rows[:, :, 3] = -roots * exact
    return words[choose_repeats(rows, np.column_stack([words, np.ones(len(words))]), words)]
