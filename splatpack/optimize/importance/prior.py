"""What a splat is granted beyond the views' own evidence, since any set of views misses something."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.codec.adaptive.layout import MIDDLE_FLOOR, THIN_FLOOR
from splatpack.codec.sensitivity import COLOUR, COUPLING, OPACITY, SCALE, SHIFT, TURN, Sensitivity
from splatpack.kernels.directions import CELLS
from splatpack.kernels.simd import LANES, load, scratch, sqrt, store
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.subject import Subject
from splatpack.render.table import BLOCK_ROWS
from splatpack.runtime.jit import helper, kernel
from splatpack.scene import Splats

_LOCAL_DIRECTIONS, _ALL_DIRECTIONS = 0.35, 0.12
"""A splat is in few of the views, so these shares of its directions are its neighbours', and any at all."""
_PIXELS_PER_WIDTH = 1.5
_LARGEST_AREA = 3e4  # Pixels.


def unhidden_terms(splats: Splats, widths: np.ndarray) -> np.ndarray:
    """Rows as in `Sensitivity`, in pixels: if nothing hid each splat, seen at the scale of these widths."""
    terms, pixels = (
        np.zeros((len(splats), LANES), np.float32),
        np.divide(widths, _PIXELS_PER_WIDTH, dtype=float),
    )
    _isolated(splats.log_scales, splats.opacities, pixels, terms)
    return terms


def with_prior(
    subject: Subject, rows: np.ndarray, by_direction: np.ndarray, untried: np.ndarray
) -> Sensitivity:
    """`rows`, which are in bits, raised in place. `untried` is each part's share of sides not looked from."""
    order, widths = subject.table.order[: subject.count], np.empty(subject.count)
    widths[order] = subject.parts.widths.repeat(BLOCK_ROWS)[: subject.count]
    prior = unhidden_terms(subject.renderer.scene[: subject.count], widths)
    # Square roots, so that one conspicuous splat does not speak for all its neighbours.
    roots = np.sqrt(np.column_stack([rows[:, :2], prior[:, COLOUR]])).take(order, axis=0)
    roots = np.add.reduceat(roots, np.arange(0, len(order), BLOCK_ROWS), dtype=float)
    seen, possible = roots[:, :2], roots[:, 2:] + 1e-20
    tried = (1.01 - untried)[:, None]
    usual = ((tried * seen).sum(0) / (tried * possible).sum()) ** 2
    shares = np.interp(untried**2, [0, 1], TUNING.neighbour_share)[:, None] * (seen / possible) ** 2
    shares += np.interp(untried**3, [0, 1], TUNING.scene_share)[:, None] * usual
    shares += TUNING.small_scene_bits / subject.count**2 * BLOCK_ROWS / _PIXELS_PER_WIDTH**2
    directions = np.empty(by_direction.shape, np.uint8)
    _add_prior(prior, shares, order, rows, by_direction, directions)
    return Sensitivity(rows, directions)


@helper
def _total(by_direction: Any, row: int) -> Any:
    total = np.float32(0)
    for cell in range(by_direction.shape[1]):
        total += by_direction[row, cell]
    return total


@kernel(_nrt=False)
def _isolated(log_scales: Any, logits: Any, pixels: Any, prior: Any) -> None:
    for n in range(len(pixels)):
        pixel = pixels[n]
        a = (math.exp(min(log_scales[n, 0], 40.0)) / pixel) ** 2
        b = (math.exp(min(log_scales[n, 1], 40.0)) / pixel) ** 2
        c = (math.exp(min(log_scales[n, 2], 40.0)) / pixel) ** 2
        pairs = a * b + a * c + b * c + 0.6 * (a + b + c) + 0.27
        alpha = 1 / (1 + math.exp(-logits[n]))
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
            root = math.sqrt(_total(by_direction, order[n])) + 1e-18
            mass += root
            for cell in range(0, cells, LANES):
                store(local, cell, load(local, cell) + load(by_direction, order[n] * CELLS + cell) / root)
        for n in range(first, stop):
            row, granted = order[n], prior[order[n], COLOUR] * shares[block, COLOUR]
            seen, peak = rows[row, COLOUR], np.float32(0)
            store(
                rows, row * LANES, load(rows, row * LANES) + load(prior, row * LANES) * shares[block, OPACITY]
            )
            rows[row, COLOUR], rows[row, LANES - 2], rows[row, LANES - 1] = seen + granted, 0, 0
            scale = (1 - _LOCAL_DIRECTIONS - _ALL_DIRECTIONS) * seen / (_total(by_direction, row) + 1e-30)
            for cell in range(0, cells, LANES):
                own = load(by_direction, row * CELLS + cell) * scale
                even = (granted + _ALL_DIRECTIONS * seen) / CELLS + 1e-37
                store(mixed, cell, sqrt(own + load(local, cell) * (_LOCAL_DIRECTIONS * seen / mass) + even))
            for cell in range(cells):
                peak = max(peak, mixed[cell])
            for cell in range(cells):
                directions[row, cell] = np.int32(mixed[cell] * (np.float32(255) / peak) + np.float32(0.5))
