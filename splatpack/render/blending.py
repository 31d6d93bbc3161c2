"""Front-to-back blending of a tile's splats, a cell of 4 × 4 pixels at a time, and its gradient.

A tile is 8 × 8 cells, and a cell is one SIMD vector. `clear` is a pixel's transmittance. `s` and `t` are a
pixel's offset from a splat's centre in the splat's whitened screen axes, as `projection` defines them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.kernels.simd import (
    LANES,
    absolute,
    bits,
    broadcast,
    exp2,
    fused_helper,
    fused_kernel,
    lane_numbers,
    load,
    maximum,
    minimum,
    pop_lowest,
    prefetch,
    scratch,
    store,
    sums,
    to_floats,
    where,
)
from splatpack.render.projection import (
    COLOUR,
    DEPTH,
    FALL_Y,
    LOG2_ALPHA,
    LOG2_MIN_ALPHA,
    SLANT_X,
    SLANT_Y,
    SPAN_X,
    U,
    V,
)
from splatpack.render.tiles import ROW_MASK, TILE, cell_range

MAX_ALPHA = 0.99
MIN_TRANSMITTANCE = 1e-4

# The backward pass sums these "moments" over each splat's pixels. With g the loss's gradient with respect to
# the splat's log opacity at a pixel, the columns are Σ of g s, g t, g s², g s t, g t² and g; the gradient for
# colour (3); and Σ of the blend weight and of its square. `chain_rule` turns them into parameter gradients.
BY_S, BY_T, BY_SS, BY_ST, BY_TT, BY_LOG_ALPHA, BY_COLOUR, WEIGHT, SQUARED_WEIGHT = 0, 1, 2, 3, 4, 5, 6, 9, 10

# A tile's working array holds, for each cell, six planes of 16 pixels. The backward pass reuses the fifth
# for the loss's gradient dotted with the colour that splats further back have yet to add.
_PLANES = 6
_CELL = _PLANES * LANES
_STATE = 64 * _CELL
_RED, _GREEN, _BLUE, _CLEAR, _MEAN_DEPTH, _MEDIAN_DEPTH = range(0, _CELL, LANES)
_TO_COME = _MEAN_DEPTH

_CELLS = np.arange(64)
_CELL_X, _CELL_Y = (_CELLS % 8 * 4).astype(np.float32), (_CELLS // 8 * 4).astype(np.float32)
_CELL_CENTRES = np.stack([_CELL_X, _CELL_Y]) + np.float32(1.5)

# `_COLUMN_MASKS[8 * first + last]` has a bit set for each cell in the columns from first to last.
_IN_COLUMNS = (_CELLS[:, None] // 8 <= _CELLS % 8) & (_CELLS[:, None] % 8 >= _CELLS % 8)
_COLUMN_MASKS = np.packbits(_IN_COLUMNS, axis=1, bitorder="little").view("<i8").ravel()

_BATCH = 96
"""Splats blended between two checks of which cells have become opaque."""


@fused_helper
def pixel_place(x: int, y: int) -> int:
    """The offset of a tile's pixel in the first plane of the working array."""
    return ((y >> 2 << 3) + (x >> 2)) * _CELL + ((y & 3) << 2) + (x & 3)


@fused_helper
def _cells_in_reach(rows: Any, row: int, left: int, top: int) -> int:
    """A mask of every cell of the tile that a splat's ellipse covers, and of few others."""
    slant_x, slant_y, fall_y = rows[row, SLANT_X], rows[row, SLANT_Y], rows[row, FALL_Y]
    dx = load(_CELL_CENTRES, 0) + (np.float32(left) - rows[row, U])
    dy = load(_CELL_CENTRES, 64) + (np.float32(top) - rows[row, V])
    s, t = dx * slant_x + dy * slant_y, dy * fall_y
    # Within a cell, s and t stray from their values at its centre by no more than these.
    slack_s, slack_t = broadcast(slant_x + abs(slant_y)) * 1.51, broadcast(fall_y) * 1.51
    reach, cells = broadcast(rows[row, LOG2_ALPHA]) - LOG2_MIN_ALPHA, 0
    for part in range(4):
        least_s = maximum(absolute(s + broadcast(slant_y) * (8 * part)) - slack_s, 0.0)
        least_t = maximum(absolute(t + broadcast(fall_y) * (8 * part)) - slack_t, 0.0)
        cells |= bits(least_s * least_s + least_t * least_t <= reach) << part * LANES
    first, last = cell_range(rows[row, SPAN_X])
    return cells & _COLUMN_MASKS[(max(first - (left >> 2), 0) * 8 + min(last - (left >> 2), 7)) & 63]


@fused_helper
def tile_shape(rows: Any, row: int, left: int, top: int) -> Any:
    """s and t over the tile's first cell, how they change with x and y, and log2 of the peak opacity."""
    dx = to_floats(lane_numbers() & 3) + (np.float32(left) - rows[row, U])
    dy = to_floats(lane_numbers() >> 2) + (np.float32(top) - rows[row, V])
    slant_x, slant_y = broadcast(rows[row, SLANT_X]), broadcast(rows[row, SLANT_Y])
    fall_y, peak = broadcast(rows[row, FALL_Y]), broadcast(rows[row, LOG2_ALPHA])
    return slant_x * dx + slant_y * dy, fall_y * dy, slant_x, slant_y, fall_y, peak


@fused_helper
def cell_opacity(shape: Any, cell: int, clear: Any) -> Any:
    """A splat's opacity over a cell, the mask of the pixels that it colours, and s and t there."""
    s, t, slant_x, slant_y, fall_y, peak = shape
    s, t = slant_x * _CELL_X[cell] + (slant_y * _CELL_Y[cell] + s), t + fall_y * _CELL_Y[cell]
    power = peak - s * s - t * t
    counts = (power >= LOG2_MIN_ALPHA) & (clear >= MIN_TRANSMITTANCE)
    return where(counts, minimum(exp2(power), MAX_ALPHA), 0.0), counts, s, t


@fused_kernel
def blend_tiles(
    rows: Any, entries: Any, starts: Any, first: int, last: int, resume: bool, opaque: float, background: Any,
    image: Any, transmittance: Any, depths: Any, touched: Any, stops: Any, drawn: Any,
) -> None:  # fmt: skip
    """Blend sorted lists into the images: over what they hold if `resume`, and with `depths` if not empty.

    Each list shrinks to the entries that coloured a pixel: it ends at `stops[tile]`, `touched` gives each
    one's cells, and `drawn` is set for its row. A cell is finished once its transmittance is below `opaque`.
    """
    state = scratch(_STATE)
    height, width = transmittance.shape
    across, with_depth = (width + TILE - 1) // TILE, len(depths) > 0
    for tile in range(first, last):
        left, top = tile % across * TILE, tile // across * TILE
        columns, lines = min(TILE, width - left), min(TILE, height - top)
        zero = broadcast(0.0)
        for cell in range(64):
            x, y = (lane_numbers() & 3) + (cell & 7) * 4, (lane_numbers() >> 2) + (cell >> 3) * 4
            clear = where((x < columns) & (y < lines), 1.0, 0.0)
            store(state, cell * _CELL, (zero, zero, zero, clear, zero, zero))
        for y in range(lines if resume else 0):
            for x in range(columns):
                at = pixel_place(x, y)
                state[at + _CLEAR] = transmittance[top + y, left + x]
                for channel in range(3):
                    state[at + channel * LANES] = image[top + y, left + x, channel]

        kept, stop = starts[tile], starts[tile + 1]
        for batch in range(starts[tile], stop, _BATCH):
            unfinished = 0
            for cell in range(64):
                unfinished |= (bits(load(state, cell * _CELL + _CLEAR) >= opaque) != 0) << cell
            if not unfinished:
                break
            # Cull the whole batch first, without branches, so that the CPU overlaps the cache misses.
            begin = end = np.uint64(kept)
            for n in range(batch, min(batch + _BATCH, stop)):
                prefetch(rows, (entries[np.uint64(min(n + 24, stop - 1))] & ROW_MASK) * LANES)
                row = entries[np.uint64(n)] & ROW_MASK
                cells = unfinished & _cells_in_reach(rows, row, left, top)
                entries[end], touched[end] = row, cells
                end += np.uint64(cells != 0)
            for m in range(begin, end):
                row, cells = entries[m] & ROW_MASK, touched[m]
                shape, coloured = tile_shape(rows, row, left, top), 0
                red, green, blue = rows[row, COLOUR], rows[row, COLOUR + 1], rows[row, COLOUR + 2]
                while cells:
                    cell, cells = pop_lowest(cells)
                    at = cell * _CELL
                    clear = load(state, at + _CLEAR)
                    alpha, counts, _, _ = cell_opacity(shape, cell, clear)
                    weight = alpha * clear
                    coloured |= (bits(counts) != 0) << cell
                    store(state, at + _RED, load(state, at + _RED) + weight * red)
                    store(state, at + _GREEN, load(state, at + _GREEN) + weight * green)
                    store(state, at + _BLUE, load(state, at + _BLUE) + weight * blue)
                    store(state, at + _CLEAR, clear - weight)
                    if with_depth:
                        depth = rows[row, DEPTH]
                        mean = load(state, at + _MEAN_DEPTH) + weight * depth
                        median = where(counts & (clear > 0.5), depth, load(state, at + _MEDIAN_DEPTH))
                        store(state, at + _MEAN_DEPTH, (mean, median))
                entries[np.uint64(kept)], touched[np.uint64(kept)] = row, coloured
                kept += coloured != 0
        stops[tile] = kept
        for n in range(starts[tile], kept):
            drawn[entries[n] & ROW_MASK] = True

        for y in range(lines):
            for x in range(columns):
                at, line, column = pixel_place(x, y), np.uint64(top + y), np.uint64(left + x)
                clear_here = transmittance[line, column] = state[at + _CLEAR]
                for channel in range(3):
                    image[line, column, channel] = (
                        state[at + channel * LANES] + clear_here * background[channel]
                    )
                if with_depth:
                    depths[0, line, column] = state[at + _MEAN_DEPTH] / (1 - clear_here)
                    depths[1, line, column] = state[at + _MEDIAN_DEPTH] if clear_here <= 0.5 else np.nan


@fused_kernel
def accumulate_moments(
    rows: Any, entries: Any, touched: Any, starts: Any, stops: Any, first: int, last: int,
    image: Any, transmittance: Any, d_image: Any, d_transmittance: Any, slots: Any, moments: Any,
) -> None:  # fmt: skip
    """Add each blended entry's moments to `moments[slots[row]]`; without `slots`, give each entry its own.

    It runs front to back like the blend. What lies behind a splat is the final pixel less what has been
    blended so far, so no list of transmittances is stored.
    """
    state = scratch(_STATE)
    height, width = transmittance.shape
    across, slot = (width + TILE - 1) // TILE, -1
    for tile in range(first, last):
        left, top, stop, zero = tile % across * TILE, tile // across * TILE, stops[tile], broadcast(0.0)
        if stop == starts[tile]:
            continue
        for cell in range(64):
            store(state, cell * _CELL, (zero, zero, zero, zero, zero))
        for y in range(min(TILE, height - top)):
            for x in range(min(TILE, width - left)):
                at, line, column = pixel_place(x, y), np.uint64(top + y), np.uint64(left + x)
                total = np.float32(0)
                if len(d_transmittance):
                    total = d_transmittance[line, column] * transmittance[line, column]
                for channel in range(3):
                    state[at + channel * LANES] = d_image[line, column, channel]
                    total += d_image[line, column, channel] * image[line, column, channel]
                state[at + _CLEAR], state[at + _TO_COME] = 1, total

        for n in range(starts[tile], stop):
            ahead = entries[np.uint64(min(n + 8, stop - 1))] & ROW_MASK
            prefetch(rows, ahead * LANES)
            row, cells = entries[np.uint64(n)] & ROW_MASK, touched[np.uint64(n)]
            if len(slots):
                prefetch(moments, slots[ahead] * LANES)
                slot = slots[row]
            else:
                slot += 1
            shape = tile_shape(rows, row, left, top)
            red, green, blue = rows[row, COLOUR], rows[row, COLOUR + 1], rows[row, COLOUR + 2]
            by_s = by_t = by_ss = by_st = by_tt = by_log_alpha = zero
            by_red = by_green = by_blue = weights = squares = zero
            while cells:
                cell, cells = pop_lowest(cells)
                at = cell * _CELL
                clear = load(state, at + _CLEAR)
                alpha, _, s, t = cell_opacity(shape, cell, clear)
                d_red, d_green = load(state, at + _RED), load(state, at + _GREEN)
                d_blue, weight = load(state, at + _BLUE), alpha * clear
                own = weight * (d_red * red + d_green * green + d_blue * blue)
                to_come = load(state, at + _TO_COME) - own
                store(state, at + _CLEAR, (clear - weight, to_come))
                g = where(alpha < MAX_ALPHA, own - to_come * alpha / (1.0 - alpha), 0.0)
                gs, gt = g * s, g * t
                by_s, by_t, by_log_alpha = by_s + gs, by_t + gt, by_log_alpha + g
                by_ss, by_st, by_tt = by_ss + gs * s, by_st + gs * t, by_tt + gt * t
                by_red, by_green = by_red + weight * d_red, by_green + weight * d_green
                by_blue, weights = by_blue + weight * d_blue, weights + weight
                squares += weight * weight
            totals = sums(
                (by_s, by_t, by_ss, by_st, by_tt, by_log_alpha, by_red, by_green, by_blue, weights, squares)
            )
            store(moments, slot * LANES, load(moments, slot * LANES) + totals if len(slots) else totals)


@fused_kernel
def add_moments(entries: Any, starts: Any, stops: Any, slots: Any, partial: Any, moments: Any) -> None:
    """Sum per-entry moments into per-splat ones, in a fixed order, so that threads do not change them."""
    source = 0
    for tile in range(len(stops)):
        for n in range(starts[tile], stops[tile]):
            at = slots[entries[n] & ROW_MASK] * LANES
            store(moments, at, load(moments, at) + load(partial, source))
            source += LANES
