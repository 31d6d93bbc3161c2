"""The orders in which a codec can store its splats."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.rotation import normalize_rotations
from splatpack.scene import Splats

_POSITION_WEIGHT = 16.0
"""Positions are stored with more bits than the rest, and gain from closeness over all of them."""


@dataclass(frozen=True)
class Order:
    spatial: bool
    """Whether the whole scene is first sorted by Morton code, so that each block is one compact region."""
    arrange: Callable[[Splats], np.ndarray] | None = None
    """Gives a permutation of a block's rows."""

    def arranged(self, block: Splats) -> Splats:
        if self.arrange is None:
            return block
        rows = np.asarray(self.arrange(block))
        if rows.dtype.kind not in "iu" or not np.array_equal(np.sort(rows), np.arange(len(block))):
            raise OptionError("an order must give the number of every row of a block once")
        return block[rows]


def self_organized(splats: Splats, width: int | None = None) -> np.ndarray:
    """The order of Self-Organizing Gaussians: row by row on a grid, `width` wide or square, of like splats.

    Position, scale, rotation, opacity and base colour count. Values that are not finite count as typical.
    """
    from splatpack.kernels.grid_sort import grid_order

    if not len(splats):
        return np.zeros(0, np.int64)
    turns = normalize_rotations(splats.rotations)
    others = splats.log_scales, turns * np.sign(turns[:, :1]), splats.opacities[:, None], splats.sh_dc
    features = [_POSITION_WEIGHT * _standard(splats.positions), *map(_standard, others)]
    return grid_order(np.hstack(features), width)


def _standard(values: np.ndarray) -> np.ndarray:
    """Columns centred and scaled as one, with outliers drawn in so that they cannot decide the layout."""
    finite = np.isfinite(values)
    values = np.where(finite, values, 0).astype(np.float64)
    offsets = np.where(finite, values - np.median(values, axis=0), 0)
    spread = 3 * np.median(np.abs(offsets)) or np.abs(offsets).max() or 1.0
    return np.arcsinh(offsets / spread)


ORDERS = {"input": Order(False), "morton": Order(True), "grid": Order(True, self_organized)}
"""Add an entry to try an order of your own. A decoder does not need it."""
