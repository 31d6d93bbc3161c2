"""Sorting rows onto a 2-D grid so that neighbours are alike, which makes smooth images of them.

After Self-Organizing Gaussians (Morgenstern et al., 2024): blur the grid, move rows to the places whose
blurred value they match better, and repeat with a narrower blur. Moves here are swaps of random pairs.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.centre_search import checked_rows
from splatpack.runtime.jit import helper, kernel

_DECAY = 0.93
_SWEEPS = 6
_LAST_ROUNDS = 12


def grid_order(features: np.ndarray, width: int | None = None, seed: int = 0) -> np.ndarray:
    """The int64 order that lays (n, d) `features` out smoothly, row by row, on a grid `width` wide.

    The default grid is square, and its last row may be short. Columns count by their spread, so scale
    them by how much they matter. Time grows as n log n, on one thread. Raises `OptionError` for NaN.
    """
    features = checked_rows(features, "features")
    count, depth = features.shape
    width = math.isqrt(max(count - 1, 0)) + 1 if width is None else width
    if width < 1:
        raise OptionError(f"a grid is at least 1 wide, not {width}")
    order = np.arange(count, dtype=np.int64)
    if count < 3 or not depth:
        return order
    width = min(width, count)
    height = -(-count // width)
    # Cells past the last row hold the mean, and never move.
    grid = np.zeros((height * width, depth), np.float32)
    grid[:count] = features - features.mean(axis=0, dtype=np.float64)
    across, target = np.empty_like(grid), np.empty_like(grid)
    steps = max(0, int(math.log(2 / max(width, height)) / math.log(_DECAY)))
    radii = [round(max(width, height) / 2 * _DECAY**step) for step in range(steps)] + [1] * _LAST_ROUNDS
    random = np.random.default_rng(seed)
    for radius in radii:
        _box(grid.reshape(height, width, -1), radius, np.empty(depth), across.reshape(height, width, -1))
        _box(across.reshape(1, height, -1), radius, np.empty(width * depth), target.reshape(1, height, -1))
        target -= grid / np.float32((2 * radius + 1) ** 2)  # A row must not vote for its own place.
        for state in random.integers(1 << 63, size=_SWEEPS, dtype=np.uint64):
            _swap(grid, target, order, width, max(2 * radius, 6), state)
    return order


@kernel
def _box(lines: np.ndarray, radius: int, sums: np.ndarray, means: np.ndarray) -> None:
    """The mean of a window along the middle axis, cut short at both ends."""
    length, depth = lines.shape[1], np.uint64(lines.shape[2])
    radius = min(radius, length)
    for line in range(len(lines)):
        for j in range(depth):
            sums[j] = 0
        for i in range(-radius, length):
            entering, leaving = min(i + radius, length - 1), max(i - radius - 1, 0)
            gain = 1.0 if i + radius < length else 0.0
            loss = 1.0 if i - radius > 0 else 0.0
            share, place = 1 / max(entering - max(i - radius, 0) + 1, 1), max(i, 0)
            for j in range(depth):
                sums[j] += gain * lines[line, entering, j] - loss * lines[line, leaving, j]
                means[line, place, j] = sums[j] * share


@helper
def _draw(state: np.uint64, shift: int) -> Any:
    """Twenty of the generator's bits."""
    return np.int64(state >> np.uint64(shift) & np.uint64(0xFFFFF))


@kernel(fastmath={"reassoc", "contract"})
def _swap(
    grid: np.ndarray, target: np.ndarray, order: np.ndarray, width: int, reach: int, state: np.uint64
) -> None:
    """Offer each cell a swap with one up to `reach` away. Runs of cells share an offset, for the cache."""
    count, depth, height = len(order), np.uint64(grid.shape[1]), len(grid) // width
    for y in range(height):
        for left in range(0, width, 8):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            top, first = max(y - reach, 0), max(left - reach, 0)
            row = top + (_draw(state, 44) * (min(y + reach + 1, height) - top) >> 20)
            span = min(left + reach + 1, width) - first
            column = first + (_draw(state, 24) * span >> 20)
            for n in range(min(8, width - max(left, column))):
                a, b = np.uint64(y * width + left + n), np.uint64(row * width + column + n)
                if max(a, b) < count:
                    agreement = np.float32(0)
                    for j in range(depth):
                        agreement += (grid[a, j] - grid[b, j]) * (target[a, j] - target[b, j])
                    if agreement < 0:
                        order[a], order[b] = order[b], order[a]
                        for j in range(depth):
                            grid[a, j], grid[b, j] = grid[b, j], grid[a, j]
