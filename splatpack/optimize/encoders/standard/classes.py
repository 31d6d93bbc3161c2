"""Precision classes: groups of splats that share their quantiser steps, and lie together in the file.

Neither format can say what step a splat has. But where a long run of splats uses only every eighth value,
the compressor's code for that run leaves the others out, and three bits a value are saved.
"""

from __future__ import annotations

import numpy as np

from splatpack.codec.adaptive.goals import BITS_PER_SQUARED_STEP
from splatpack.kernels.centre_search import least_products
from splatpack.optimize.encoders.standard.goals import Aims, best_steps

POSITION, PARTS, SCALES, ALPHA = slice(0, 3), slice(3, 6), slice(6, 9), 9
"""Columns of a class's steps: in the format's units of position, parts of a quaternion, and natural logs."""

_COARSEST = np.array([2**22] * 3 + [0.25, 0.25, 1.4] + [0.7] * 4)
"""Beyond these, a coarser step saves few bits, and errors outgrow their quadratic model."""
_TURN_PER_PART = 2.2
_LARGEST_WEIGHT = 1e3
_SAMPLE_ROWS, _ROUNDS, _WHOLE_ROUNDS = 12_000, 10, 3
_ROWS_PER_CLASS, _FEWEST_CLASSES, _MOST_CLASSES = 1500, 4, 24
_CLASS_COST = 1.4
"""A class that holds half as many splats spreads them thinner, which costs each this many bits."""


def classify(
    goals: Aims, position_weights: np.ndarray, part_unit: float, scale_unit: float, doubling: int
) -> tuple[np.ndarray, np.ndarray]:
    """The class of each splat, and the steps of each class. Fine classes come first.

    Lloyd's algorithm on bits plus error. Steps are whole units, and in the first `doubling` columns powers
    of two. `position_weights` (n, 3) are for one unit along each axis of the format.
    """
    units = np.array([1.0] * 3 + [part_unit] * 3 + [scale_unit] * 3 + [1 / 256])
    others = goals.turn_weights * _TURN_PER_PART**2, goals.scale_weights, goals.alpha_weights
    weights = np.column_stack([position_weights, *others]) * units**2
    weights = weights.clip(BITS_PER_SQUARED_STEP * (units / _COARSEST) ** 2, _LARGEST_WEIGHT)
    points = np.column_stack([weights, np.ones(len(weights))]).astype(np.float32)
    sample = points[:: len(points) // _SAMPLE_ROWS + 1].copy()
    # A lone class would make the size jump with each step. Between several, splats move one at a time.
    count = min(max(len(points) // _ROWS_PER_CLASS, _FEWEST_CLASSES), _MOST_CLASSES)
    ranked = np.argsort(np.log(sample).sum(axis=1), kind="stable")
    seeds = sample[ranked[((np.arange(count) + 0.5) / count * len(sample)).astype(int)], :-1]
    steps, sizes = np.maximum(best_steps(seeds), 1), np.ones(count, int)
    for rounds_left in reversed(range(_ROUNDS)):
        _, labels, sizes = np.unique(_cheapest(sample, steps, sizes), return_inverse=True, return_counts=True)
        means = np.stack([np.bincount(labels, column) / sizes for column in sample.T[:-1]], 1)
        steps = np.maximum(best_steps(means), 1)
        if rounds_left < _WHOLE_ROUNDS:
            steps = np.where(
                np.arange(len(units)) < doubling, np.exp2(np.rint(np.log2(steps))), np.rint(steps)
            )
    order = np.argsort(np.log(steps).sum(axis=1), kind="stable")
    used, labels = np.unique(_cheapest(points, steps[order], sizes[order]), return_inverse=True)
    return labels, steps[order][used] * units


def class_runs(labels: np.ndarray) -> list[slice]:
    """Where each class lies among sorted `labels`."""
    ends = np.cumsum(np.bincount(labels)).tolist()
    return [slice(start, stop) for start, stop in zip([0, *ends], ends, strict=False)]


def _cheapest(points: np.ndarray, steps: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    bits = -np.log2(steps).sum(axis=1) - _CLASS_COST * np.log2(sizes)
    return least_products(points, np.column_stack([steps**2 / 12, bits]).astype(np.float32))
