"""The sensitivity of every splat: measured on views, with a floor for what those views happened to miss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from splatpack.codec.adaptive.layout import MIDDLE_FLOOR, THIN_FLOOR
from splatpack.codec.sensitivity import COLOUR, COUPLING, OPACITY, SCALE, SHIFT, TURN, Sensitivity
from splatpack.kernels.directions import CELLS
from splatpack.kernels.simd import LANES, load, scratch, sqrt, store
from splatpack.optimize.importance.accumulate import measure
from splatpack.optimize.views.camera_estimate import log_face_widths
from splatpack.optimize.views.plan import ViewSet, plan_views
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.render.table import BLOCK_ROWS, LOG_SCALE
from splatpack.render.table import OPACITY as LOGIT
from splatpack.runtime.jit import kernel
from splatpack.runtime.progress import task
from splatpack.scene import Splats

DEFAULT_VIEWS = 144
_LOCAL_PRIOR = 0.3
"""The share of its neighbours' visibility that a splat is granted, however hidden it was."""
_GLOBAL_PRIOR = 0.03
_LOCAL_DIRECTIONS, _ALL_DIRECTIONS = 0.35, 0.12
"""A splat is in few of the views, so these shares of its directions are its neighbours', and any at all."""
_PIXELS_PER_SPLAT = 1.5
_LARGEST_AREA = 3e4


def importance(
    scene: Splats, cameras: Sequence[Camera] | None = None, views: int = DEFAULT_VIEWS, seed: int = 0
) -> Sensitivity:
    """How much each splat, and each of its parameters, matters to pictures of `scene`.

    `.opacity` is the mean squared error that removing each splat alone would make. `cameras` are the
    training poses, if known; generated views are always mixed in. `views` sets the cost and the noise.
    """
    renderer = Renderer(scene)
    return sensitivity_on(renderer, plan_views(renderer, views, seed, cameras))


def sensitivity_on(renderer: Renderer, views: ViewSet) -> Sensitivity:
    """As `importance`, on given views."""
    with task("Measuring importance", len(views.cameras)) as advance:
        rows, by_direction = measure(renderer, views.cameras, views.weights, advance)
    table = renderer.table
    prior = np.zeros_like(table.rows)
    _isolated(table.rows, len(rows), _pixel_widths(table.rows[: len(rows)]), prior)
    # Square roots, so that one conspicuous splat does not speak for all its neighbours.
    seen = np.zeros((len(prior), 2), np.float32)
    seen[: len(rows)] = np.sqrt(rows[:, :2].take(table.order, axis=0))
    seen = seen.reshape(-1, BLOCK_ROWS, 2).sum(1, dtype=float)
    possible = np.sqrt(prior[:, COLOUR]).reshape(-1, BLOCK_ROWS, 1).sum(1, dtype=float) + 1e-20
    shares = _LOCAL_PRIOR * (seen / possible) ** 2 + _GLOBAL_PRIOR * (seen.sum(0) / possible.sum()) ** 2
    directions = np.empty(by_direction.shape, np.uint8)
    _add_prior(prior, shares, table.order, rows, by_direction, directions)
    return Sensitivity(rows, directions)


def _pixel_widths(rows: np.ndarray) -> np.ndarray:
    """For each block. Training makes splats a few pixels wide, but leaves them larger on plain surfaces."""
    starts = np.arange(0, len(rows), BLOCK_ROWS)
    if not len(starts):
        return np.empty(0)
    local = np.add.reduceat(log_face_widths(rows), starts) / np.diff(starts, append=len(rows))
    return np.exp((local + np.median(local)) / 2) / _PIXELS_PER_SPLAT


@kernel(_nrt=False)
def _isolated(table: Any, count: int, pixels: Any, prior: Any) -> None:
    """Each splat's terms if nothing hid it, where each block is seen with pixels of these widths."""
    for first in range(0, count, BLOCK_ROWS):
        pixel = pixels[first // BLOCK_ROWS]
        for n in range(first, min(first + BLOCK_ROWS, count)):
            a = (math.exp(table[n, LOG_SCALE]) / pixel) ** 2
            b = (math.exp(table[n, LOG_SCALE + 1]) / pixel) ** 2
            c = (math.exp(table[n, LOG_SCALE + 2]) / pixel) ** 2
            pairs = a * b + a * c + b * c + 0.6 * (a + b + c) + 0.27
            alpha = 1 / (1 + math.exp(-table[n, LOGIT]))
            weight = alpha * alpha * min(math.sqrt(pairs), _LARGEST_AREA) if alpha * 255 > 1 else 0.0
            prior[n, COLOUR] = prior[n, OPACITY] = weight
            for axis in range(3):
                stiffness = (b + c + 0.6) / pairs
                floor = 0.0 if a >= max(b, c) else max(b, c) * MIDDLE_FLOOR**2
                if a < min(b, c):
                    floor = min(b, c) * THIN_FLOOR**2
                share = min((a + floor) * stiffness, 1.0)
                prior[n, SCALE + axis] = weight * 0.75 * share * share
                prior[n, COUPLING + axis] = weight * 0.5 * share
                prior[n, TURN + axis] = weight * min(0.3 * (b - c) ** 2 / pairs, 1e8)
                prior[n, SHIFT + axis] = weight * 0.5 * stiffness / (pixel * pixel)
                a, b, c = b, c, a


@kernel(_nrt=False)
def _add_prior(prior: Any, shares: Any, order: Any, rows: Any, by_direction: Any, directions: Any) -> None:
    local, mixed, cells = scratch(CELLS), scratch(CELLS), directions.shape[1]
    for first in range(0, len(order), BLOCK_ROWS):
        stop, block, mass = min(first + BLOCK_ROWS, len(order)), first // BLOCK_ROWS, 1e-30
        for cell in range(cells):
            local[cell] = 0
        for n in range(first, stop):
            root = math.sqrt(rows[order[n], COLOUR]) + 1e-18
            mass += root
            for cell in range(0, cells, LANES):
                store(local, cell, load(local, cell) + load(by_direction, order[n] * CELLS + cell) / root)
        for n in range(first, stop):
            row, granted = order[n], prior[n, COLOUR] * shares[block, COLOUR]
            seen, peak = rows[row, COLOUR], np.float32(0)
            store(
                rows, row * LANES, load(rows, row * LANES) + load(prior, n * LANES) * shares[block, OPACITY]
            )
            rows[row, COLOUR], rows[row, LANES - 1] = seen + granted, 0
            for cell in range(0, cells, LANES):
                own = load(by_direction, row * CELLS + cell) * (1 - _LOCAL_DIRECTIONS - _ALL_DIRECTIONS)
                even = (granted + _ALL_DIRECTIONS * seen) / CELLS + 1e-37
                store(mixed, cell, sqrt(own + load(local, cell) * (_LOCAL_DIRECTIONS * seen / mass) + even))
            for cell in range(cells):
                peak = max(peak, mixed[cell])
            for cell in range(cells):
                directions[row, cell] = np.int32(mixed[cell] * (np.float32(255) / peak) + np.float32(0.5))
