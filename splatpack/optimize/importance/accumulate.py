"""How much the pictures of a scene change with each parameter of each splat.

For a small error d in one parameter, the mean squared error of the pictures grows by F d². F is the
diagonal of the Gauss-Newton matrix. A pass over each picture gives every splat two exact sums: its squared
blend weights, which are F for its colour, and the squared change of its pixels per unit of log opacity,
which is also the cost of removing it. The rest follows in closed form, from the splat's footprint.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from splatpack.codec.adaptive.layout import MIDDLE_FLOOR, THIN_FLOOR
from splatpack.codec.sensitivity import COLOUR, OPACITY
from splatpack.kernels.directions import CELLS, cell_of
from splatpack.kernels.simd import (
    LANES,
    aligned_empty,
    aligned_zeros,
    broadcast,
    fused_helper,
    fused_kernel,
    load,
    load_rows,
    maximum,
    minimum,
    pop_lowest,
    prefetch,
    scratch,
    store,
    sums,
    transpose,
    where,
)
from splatpack.optimize.error_model import kept_bits
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.subject import Shot, Subject
from splatpack.render.blending import cell_opacity, tile_shape
from splatpack.render.chain_rule import gather_columns
from splatpack.render.projection import COLOUR as ROW_COLOUR
from splatpack.render.projection import U, V, View, eye_offsets, footprint
from splatpack.render.tiles import ROW_MASK, TILE
from splatpack.runtime.jit import kernel

_FLOOR_GAIN, _CELL = 14, 15  # Columns of a view's terms, after those of `Sensitivity.rows`.
_PART_PIXELS = 128
"""The side of the squares of a picture that must each reach the floor by themselves."""
_DENSEST = 0.15
"""Splats a pixel. Where there are more they are too small to make out, and their errors average away."""


class ViewTerms(NamedTuple):
    """What one picture says of the subject's splats that it shows."""

    indices: np.ndarray
    terms: np.ndarray
    """Rows as in `Sensitivity`, summed over the pixels, without the brightening."""
    fill: float
    """The share of the picture that is not background."""
    share: float
    """The share of the picture that the subject fills."""


def view_terms(subject: Subject, shot: Shot, floor: float = 1.0) -> ViewTerms:
    """`floor` is the mean squared error that no part of the brightened picture should pass."""
    frame, (entries, starts), touched, stops, drawn = shot.frame, *shot.frame.blend
    totals = np.zeros((len(drawn), 3), np.float32)
    _sum_squares(frame.projection.rows, entries, touched, starts, stops, frame.image, totals)
    count = int(np.searchsorted(frame.table_rows, subject.count))
    terms = aligned_empty((-(-count // LANES) * LANES, LANES))
    totals = totals.take(frame.drawn_rows, axis=0)
    terms[:count, :2] = totals[:count, :2]
    closer = frame.view._replace(filter_variance=TUNING.sharpening * frame.view.filter_variance)
    _closed_forms(subject.table.rows, frame.table_rows[:count], closer, terms)
    filled = 1 - frame.transmittance
    allowed = 3 * floor / shot.brightening**2 * _pixels_that_count(filled)
    model = TUNING.dropped_gain, kept_bits(subject.renderer.scene.sh_degree), 3 * floor / shot.brightening**2
    _floor_gains(frame.projection.rows, frame.drawn_rows, totals, allowed, *model, terms[:count])
    share = float(totals[:count, 2].sum(dtype=float)) / filled.size
    return ViewTerms(frame.indices[:count], terms, float(filled.mean()), share)


class Totals:
    """Over any number of views: the weighted sum of each term, and the most bits that any view asked for."""

    def __init__(self, subject: Subject) -> None:
        count, sh_degree = subject.count, subject.renderer.scene.sh_degree
        self.sums, self.floors = aligned_zeros((count, LANES)), aligned_zeros((count, LANES))
        self.by_direction = np.zeros((count, CELLS if sh_degree else 0), np.float32)
        """The colour term, by the direction that it came from."""

    def scale(self, factor: float) -> None:
        """Multiply the weights of the views so far."""
        self.sums *= np.float32(factor)
        self.by_direction *= np.float32(factor)

    def add(self, view: ViewTerms, weight: float, floor_weight: float = 0.0) -> None:
        """`floor_weight` is what the view's floor counts for among the directions."""
        _add(view.indices, view.terms, weight, floor_weight, self.sums, self.floors, self.by_direction)


def _pixels_that_count(filled: np.ndarray) -> np.ndarray:
    """For each square. Some background counts, as in any picture, but not enough to hide a small thing."""
    cuts = [np.arange(0, side, _PART_PIXELS) for side in filled.shape]
    areas = np.outer(*(np.diff(own, append=side) for own, side in zip(cuts, filled.shape, strict=True)))
    covered = np.add.reduceat(np.add.reduceat(filled, cuts[1], 1), cuts[0], 0)
    return np.minimum(2 * covered + 0.02 * areas, areas).astype(float)


@kernel
def _floor_gains(
    rows: Any, drawn: Any, totals: Any, allowed: Any, dropped: float, kept: float, floor: float, terms: Any
) -> None:
    """One over the price at which each splat's square would be left with its `allowed` error.

    This is reverse water-filling: a splat errs by `kept` times the price, or is dropped if that is less.
    """
    down, across = allowed.shape
    squares, prices = np.empty(len(drawn), np.int32), np.zeros(allowed.size)
    for n in range(len(drawn)):
        x = min(max(rows[drawn[n], U] / _PART_PIXELS, 0.0), across - 1.0)
        y = min(max(rows[drawn[n], V] / _PART_PIXELS, 0.0), down - 1.0)
        squares[n] = int(y) * across + int(x)
    for _ in range(4):
        counts, lost = np.zeros(allowed.size), np.zeros(allowed.size)
        for n in range(len(drawn)):
            error = dropped * totals[n, OPACITY]
            stays = error > kept * prices[squares[n]]
            counts[squares[n]] += stays
            lost[squares[n]] += 0.0 if stays else error
        for k in range(allowed.size):
            left = allowed[k // across, k % across] - lost[k]
            prices[k] = max(prices[k], left / max(counts[k], 1.0) / kept, floor / _DENSEST / kept)
    for n in range(len(terms)):
        terms[n, _FLOOR_GAIN] = 1 / prices[squares[n]]


@fused_kernel
def _sum_squares(
    rows: Any, entries: Any, touched: Any, starts: Any, stops: Any, image: Any, totals: Any
) -> None:
    """Blend again, keeping for each pixel its transmittance and the colour still to come."""
    state, both = scratch(4096), scratch(LANES)
    height, width = image.shape[:2]
    across, zero = (width + TILE - 1) // TILE, broadcast(0.0)
    for tile in range(len(stops)):
        left, top, stop = tile % across * TILE, tile // across * TILE, stops[tile]
        if stop == starts[tile]:
            continue
        for cell in range(64):
            store(state, cell * 64, (zero, zero, zero, zero))
        for y in range(min(TILE, height - top)):
            for x in range(min(TILE, width - left)):
                at = ((y >> 2 << 3) + (x >> 2)) * 64 + ((y & 3) << 2) + (x & 3)
                state[at + 48] = 1
                for channel in range(3):
                    state[at + channel * LANES] = image[np.uint64(top + y), np.uint64(left + x), channel]
        for n in range(starts[tile], stop):
            ahead = entries[np.uint64(min(n + 8, stop - 1))] & ROW_MASK
            prefetch(rows, ahead * LANES)
            prefetch(totals, ahead * 3)
            row, cells = entries[np.uint64(n)] & ROW_MASK, touched[np.uint64(n)]
            shape = tile_shape(rows, row, left, top)
            red, green, blue = rows[row, ROW_COLOUR], rows[row, ROW_COLOUR + 1], rows[row, ROW_COLOUR + 2]
            weights = changes = cover = zero
            while cells:
                cell, cells = pop_lowest(cells)
                clear = load(state, cell * 64 + 48)
                alpha = cell_opacity(shape, cell, clear)[0]
                weight, hidden = alpha * clear, alpha / (1.0 - alpha)
                r = load(state, cell * 64) - weight * red
                g = load(state, cell * 64 + 16) - weight * green
                b = load(state, cell * 64 + 32) - weight * blue
                store(state, cell * 64, (r, g, b, clear - weight))
                r, g, b = weight * red - hidden * r, weight * green - hidden * g, weight * blue - hidden * b
                weights, changes = weights + weight * weight, changes + r * r + g * g + b * b
                cover += weight
            store(both, 0, sums((weights, changes, cover)))
            totals[np.uint64(row), COLOUR] += both[0]
            totals[np.uint64(row), OPACITY] += both[1]
            totals[np.uint64(row), 2] += both[2]


@fused_helper
def _inner(conic: Any, a: Any, b: Any) -> Any:
    return conic[0] * a[0] * b[0] + conic[1] * (a[0] * b[1] + a[1] * b[0]) + conic[2] * a[1] * b[1]


@fused_helper
def _cross_squared(a: Any, b: Any) -> Any:
    area = a[0] * b[1] - a[1] * b[0]
    return area * area


@fused_helper
def _axis_terms(own: Any, second: Any, third: Any, conic: Any, inverse: Any, sharp: Any, view: View) -> Any:
    """Per unit of the opacity term: scale, coupling, turn and shift for one axis.

    The change of a pixel is taken as proportional to the splat's Gaussian there, so each term is a moment
    of that Gaussian's square.
    """
    scale, larger, smaller = own[3], maximum(second[3], third[3]), minimum(second[3], third[3])
    thick = scale + where(
        scale >= larger, 0.0, where(scale >= smaller, MIDDLE_FLOOR * larger, THIN_FLOOR * smaller)
    )
    thick, added = thick * thick, thick * thick - scale * scale
    # The conic applied to the axis, as a sum of squares, which keeps its precision on needles.
    others = (
        _cross_squared(own, second) * second[3] * second[3] + _cross_squared(own, third) * third[3] * third[3]
    )
    stiffness = (others + view.filter_variance * (own[0] * own[0] + own[1] * own[1])) * inverse
    share = minimum(thick * stiffness / (1.0 + added * stiffness), 1.0)
    mean = share * 0.5
    if view.antialiased:
        mean += minimum(thick * others / (sharp + added * others), 1.0) - share
    gap, mixed = second[3] * second[3] - third[3] * third[3], _inner(conic, second, third)
    turn = gap * gap * (0.75 * mixed * mixed + 0.25 * _cross_squared(second, third) * inverse)
    return mean * mean + 0.5 * share * share, mean, minimum(turn, 1e8), 0.5 * stiffness


@fused_kernel
def _closed_forms(table: Any, table_rows: Any, view: View, terms: Any) -> None:
    for start in range(0, len(table_rows), LANES):
        splats = gather_columns(table, table_rows, start)
        measured = transpose(load_rows(terms, start * LANES))
        _, (first, second, third), (xx, xy, yy, sharp) = footprint(splats, view)
        inverse = 1.0 / (sharp + view.filter_variance * (xx + yy + view.filter_variance))
        conic = (yy + view.filter_variance) * inverse, -xy * inverse, (xx + view.filter_variance) * inverse
        a = _axis_terms(first, second, third, conic, inverse, sharp, view)
        b = _axis_terms(second, third, first, conic, inverse, sharp, view)
        c = _axis_terms(third, first, second, conic, inverse, sharp, view)
        x, y, z = eye_offsets(splats, view)
        e = measured[OPACITY]
        columns = (
            measured[COLOUR], e, e * a[0], e * b[0], e * c[0], e * a[1], e * b[1], e * c[1],
            e * a[2], e * b[2], e * c[2], e * a[3], e * b[3], e * c[3], broadcast(0.0), cell_of(x, y, z),
        )  # fmt: skip
        store(terms, start * LANES, transpose(columns))


@fused_kernel
def _add(
    indices: Any, terms: Any, weight: float, floor_weight: float, totals: Any, floors: Any, by_direction: Any
) -> None:
    for n in range(len(indices)):
        ahead = min(n + 16, len(indices) - 1)
        prefetch(totals, indices[ahead] * LANES)
        prefetch(floors, indices[ahead] * LANES)
        prefetch(by_direction, indices[ahead] * CELLS + np.int64(terms[ahead, _CELL]))
        row, own, gain = indices[n], maximum(load(terms, n * LANES), 0.0), terms[n, _FLOOR_GAIN]
        store(totals, row * LANES, load(totals, row * LANES) + own * weight)
        store(floors, row * LANES, maximum(load(floors, row * LANES), own * gain))
        if by_direction.shape[1]:
            by_direction[row, np.int64(terms[n, _CELL])] += terms[n, COLOUR] * (weight + floor_weight * gain)
