"""A scene laid out for drawing: one cache line a splat, in blocks that a view can skip whole."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from splatpack.kernels.simd import LANES, aligned_empty, load, maximum, minimum, scratch, store
from splatpack.render.camera import Camera
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows
from splatpack.scene import Metadata, Splats

BLOCK_ROWS = 128

# Columns of a table row. The quaternion has unit length; its former length is kept for gradients.
POSITION, LOG_SCALE, ROTATION, OPACITY, SH_DC, ROTATION_LENGTH = 0, 3, 6, 10, 11, 14

MAX_LOGIT = 40.0
MAX_LOG_SCALE = 40.0
MIN_LOG_SCALE = -80.0
_MAX_SIGMAS = math.sqrt(2 * math.log(255))
_FILTER_PIXELS = 2.0


class Frustum(NamedTuple):
    """A view's four sides and near plane: a block passes if `weights @ bounds >= least` for all five."""

    weights: np.ndarray
    least: np.ndarray

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # A camera too far off for floats sees nothing.
    def of(cls, camera: Camera, near: float, meta: Metadata) -> Frustum:
        (cx, cy), (fx, fy) = camera.principal_point, (camera.fx, camera.fy)
        right, below = camera.width - 1 - cx, camera.height - 1 - cy
        planes = np.array([[fx, 0, cx], [-fx, 0, right], [0, fy, cy], [0, -fy, below], [0, 0, 1]], float)
        planes[:4, 2] += _FILTER_PIXELS
        normals = planes @ camera.rotation.T
        across, down = (f * math.hypot(1, s) for f, s in zip((fx, fy), camera.slope_limits, strict=True))
        weights = np.hstack([normals, abs(normals), [[across], [across], [down], [down], [0]]])
        least = normals @ (camera.position - meta.origin) + [0, 0, 0, 0, near * 0.999]
        return cls(weights, least[:, None])


class SplatTable:
    """The rows `order` of a scene. Higher SH stay in the scene's own array."""

    def __init__(self, scene: Splats, order: np.ndarray) -> None:
        scene = scene.fuse_filter()
        self.order = np.ascontiguousarray(order, np.int64)
        self.sh_rest, self.meta = scene.sh_rest, scene.meta
        blocks = -(-len(order) // BLOCK_ROWS)
        self.rows = aligned_empty((blocks * BLOCK_ROWS, LANES))
        self.bounds = np.empty((7, blocks))
        """Per block: the centre and the half sides of the box round its centres, and its longest reach."""

        def fill(start: int, stop: int) -> None:
            _fill(*scene.arrays[:5], self.order, self.rows, start * BLOCK_ROWS, stop * BLOCK_ROWS)
            self.refit(np.arange(start, stop))

        split_rows(fill, blocks, 512)

    def refit(self, blocks: np.ndarray) -> None:
        """Bring the bounds of these blocks up to date after their rows have changed."""
        _fit_bounds(self.rows, blocks, self.bounds)

    def blocks_in(self, frustum: Frustum) -> np.ndarray:
        """The blocks that may hold a splat which touches the image."""
        return np.flatnonzero((np.einsum("pk,kb->pb", frustum.weights, self.bounds) >= frustum.least).all(0))


@kernel
def _fill(
    positions: Any, log_scales: Any, rotations: Any, opacities: Any, sh_dc: Any, order: Any, rows: Any,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Padding and splats that cannot be drawn become transparent points."""
    for n in range(start, stop):
        i = order[min(n, len(order) - 1)]
        drawable, squares = n < len(order) and opacities[i] == opacities[i], 0.0
        for k in range(3):
            rows[n, POSITION + k], rows[n, SH_DC + k] = positions[i, k], sh_dc[i, k]
            rows[n, LOG_SCALE + k] = max(log_scales[i, k], MIN_LOG_SCALE)
            drawable &= abs(positions[i, k]) + abs(sh_dc[i, k]) < np.inf and log_scales[i, k] < MAX_LOG_SCALE
        for k in range(4):
            squares += np.float64(rotations[i, k]) * rotations[i, k]
        length = math.sqrt(squares) if squares > 0 else 1.0
        for k in range(4):
            rows[n, ROTATION + k] = rotations[i, k] * (1 / length)
        rows[n, OPACITY] = min(max(opacities[i], -MAX_LOGIT), MAX_LOGIT)
        rows[n, ROTATION_LENGTH], rows[n, LANES - 1] = length, 0
        if not (drawable and squares < np.inf):
            for k in range(LANES):
                rows[n, k] = 0
            rows[n, OPACITY], squares = -MAX_LOGIT, 0.0
        if squares == 0:
            rows[n, ROTATION] = 1


@kernel
def _fit_bounds(rows: Any, blocks: Any, bounds: Any) -> None:
    ends = scratch(32)
    for block in blocks:
        low = high = load(rows, block * BLOCK_ROWS * LANES)
        empty = True
        for n in range(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS):
            if rows[n, OPACITY] > -MAX_LOGIT:
                row = load(rows, n * LANES)
                low, high = (row, row) if empty else (minimum(low, row), maximum(high, row))
                empty = False
        store(ends, 0, (low, high))
        largest = MIN_LOG_SCALE
        for k in range(3):
            first, last = np.float64(ends[POSITION + k]), np.float64(ends[LANES + POSITION + k])
            bounds[k, block], bounds[3 + k, block] = (first + last) / 2, (last - first) / 2
            largest = max(largest, ends[LANES + LOG_SCALE + k])
        bounds[6, block] = _MAX_SIGMAS * math.exp(largest)
