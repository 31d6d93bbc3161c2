"""How far the free space round a point of a scene reaches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.kernels.ellipsoid import dot, unit_axes
from splatpack.render.table import BLOCK_ROWS, LOG_SCALE, OPACITY, POSITION, ROTATION, SplatTable
from splatpack.runtime.jit import kernel

STEPS = 32
"""Distances at which a ray is sampled."""


def free_distances(
    table: SplatTable, starts: np.ndarray, ways: np.ndarray, lengths: np.ndarray, skins: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far an eye can back away along each unit vector of `ways`, up to `lengths`, and still look back.

    What lies within `skins` of a start is its own surface, and does not stop the eye. Also gives the
    transmittance of that.
    """
    depths = np.zeros((len(starts), STEPS))
    _trace(table.rows, table.rows[:, ROTATION : ROTATION + 4], table.bounds, starts, ways, lengths, depths)
    distances = lengths[:, None] * 2.0 ** (-np.arange(STEPS + 2) / 4)
    within = distances[:, :STEPS] <= skins[:, None]
    outward = np.where(within, 0, depths)[:, ::-1].cumsum(1)[:, ::-1]
    blocked = (outward > math.log(2)).sum(1)
    free = distances[np.arange(len(starts)), np.where(blocked, blocked + 1, 0)]
    return free, np.exp(-(depths * within).sum(1))


@kernel
def _trace(
    rows: Any, quaternions: Any, bounds: Any, starts: Any, ways: Any, lengths: Any, depths: Any
) -> None:
    """Add up the optical depth along each ray, at distances that fall by a quarter of an octave."""
    for ray in range(len(starts)):
        way, length = (ways[ray, 0], ways[ray, 1], ways[ray, 2]), lengths[ray]
        x, y, z = starts[ray, 0], starts[ray, 1], starts[ray, 2]
        for block in range(bounds.shape[1]):
            offset = bounds[0, block] - x, bounds[1, block] - y, bounds[2, block] - z
            along = min(max(dot(offset, way), 0.0), length)
            half = bounds[3, block], bounds[4, block], bounds[5, block]
            reach = math.sqrt(dot(half, half)) + bounds[6, block] * 0.6
            if dot(offset, offset) - along * (2 * dot(offset, way) - along) > reach * reach:
                continue
            for n in range(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS):
                offset = rows[n, POSITION] - x, rows[n, POSITION + 1] - y, rows[n, POSITION + 2] - z
                along = dot(offset, way)
                miss = dot(offset, offset) - along * along
                if not (0 < along < length and miss < 0.36 * bounds[6, block] ** 2):
                    continue
                largest = max(rows[n, LOG_SCALE], rows[n, LOG_SCALE + 1], rows[n, LOG_SCALE + 2])
                if not miss < 4 * math.exp(2 * largest):
                    continue
                axes, oo, ow, ww = unit_axes(quaternions, n), 0.0, 0.0, 0.0
                for k in range(3):
                    inverse = math.exp(-max(rows[n, LOG_SCALE + k], largest - 5))
                    o, w = dot(axes[k], offset) * inverse, dot(axes[k], way) * inverse
                    oo, ow, ww = oo + o * o, ow + o * w, ww + w * w
                alpha = math.exp(-0.5 * max(oo - ow * ow / ww, 0.0)) / (1 + math.exp(-rows[n, OPACITY]))
                if alpha > 0.004:
                    step = min(4 * math.log2(length / along), STEPS - 1.0)
                    depths[ray, int(step)] -= math.log(1 - min(alpha, 0.99))
