"""How much the pictures of a scene change with each parameter of each splat.

For a small error d in one parameter, the mean squared error of the pictures grows by F d². F is the
diagonal of the Gauss-Newton matrix. A pass over each picture gives every splat two exact sums: its squared
blend weights, which are F for its colour, and the squared change of its pixels per unit of log opacity,
which is also the cost of removing it. The rest follows in closed form, from the splat's footprint.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
from splatpack.render.blending import cell_opacity, tile_shape
from splatpack.render.camera import Camera
from splatpack.render.chain_rule import gather_columns
from splatpack.render.frame import Frame
from splatpack.render.projection import COLOUR as ROW_COLOUR
from splatpack.render.projection import View, eye_offsets, footprint
from splatpack.render.renderer import Renderer
from splatpack.render.tiles import ROW_MASK, TILE
from splatpack.runtime.progress import Advance
from splatpack.runtime.threads import imap

_CELL = 15


def measure(
    renderer: Renderer, cameras: Sequence[Camera], weights: Sequence[float], advance: Advance
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum over pictures: rows as in `Sensitivity`, and the colour term by direction."""
    count = len(renderer.scene)
    rows = aligned_zeros((count, LANES))
    by_direction = np.zeros((count, CELLS if renderer.scene.sh_degree else 0), np.float32)

    def one(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        frame = renderer.frame(camera)
        return frame.indices, _frame_terms(frame, renderer)

    for camera, weight, (indices, terms) in zip(cameras, weights, imap(one, cameras), strict=True):
        _add(indices, terms, weight / (3 * camera.width * camera.height), rows, by_direction)
        advance(1)
    return rows, by_direction


def _frame_terms(frame: Frame, renderer: Renderer) -> np.ndarray:
    (entries, starts), touched, stops, drawn = frame.blend
    totals = np.zeros((len(drawn), 2), np.float32)
    _sum_squares(frame.projection.rows, entries, touched, starts, stops, frame.image, totals)
    terms = aligned_empty((-(-len(frame.drawn_rows) // LANES) * LANES, LANES))
    terms[: len(frame.drawn_rows), :2] = totals.take(frame.drawn_rows, axis=0)
    _closed_forms(renderer.table.rows, frame.table_rows, frame.view, terms)
    return terms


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
            prefetch(rows, (entries[np.uint64(min(n + 8, stop - 1))] & ROW_MASK) * LANES)
            row, cells = entries[np.uint64(n)] & ROW_MASK, touched[np.uint64(n)]
            shape = tile_shape(rows, row, left, top)
            red, green, blue = rows[row, ROW_COLOUR], rows[row, ROW_COLOUR + 1], rows[row, ROW_COLOUR + 2]
            weights = changes = zero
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
            store(both, 0, sums((weights, changes)))
            totals[np.uint64(row), COLOUR] += both[0]
            totals[np.uint64(row), OPACITY] += both[1]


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
def _add(indices: Any, terms: Any, weight: float, rows: Any, by_direction: Any) -> None:
    for n in range(len(indices)):
        ahead = min(n + 16, len(indices) - 1)
        prefetch(rows, indices[ahead] * LANES)
        prefetch(by_direction, indices[ahead] * CELLS + np.int64(terms[ahead, _CELL]))
        row = indices[n]
        store(rows, row * LANES, load(rows, row * LANES) + maximum(load(terms, n * LANES), 0.0) * weight)
        if by_direction.shape[1]:
            by_direction[row, np.int64(terms[n, _CELL])] += terms[n, COLOUR] * weight
