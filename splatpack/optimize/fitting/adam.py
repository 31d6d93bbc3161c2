"""Adam (Kingma and Ba 2015) on the splats that one view drew, in place in the renderer's table.

Each splat counts its own steps, and moves and turns along its own axes. Higher SH share the step of the
base colour and follow the view's basis vector, so they change only along directions that were seen.

The loss is in bits: the error over the price, plus what the splats cost to store. A splat pays that cost
when it is next drawn, for all the steps since it last was.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.kernels.sh_basis import BASIS_SCRATCH, store_basis_rows
from splatpack.kernels.simd import (
    LANES,
    absolute,
    broadcast,
    exp2,
    fused_helper,
    fused_kernel,
    lane,
    lane_numbers,
    load,
    load_first,
    load_rows,
    maximum,
    minimum,
    prefetch,
    scratch,
    sqrt,
    store,
    store_first,
    sums,
    transpose,
    where,
)
from splatpack.render.chain_rule import D_COLOUR, D_LOG_ALPHA, D_LOG_SCALE, D_POSITION, D_TURN, gather_columns
from splatpack.render.projection import View, eye_offsets
from splatpack.render.table import LOG_SCALE, OPACITY, POSITION, ROTATION, SH_DC
from splatpack.scene import SH_C0

# A splat's state is four rows with the columns of local gradients: the longest step of each parameter,
# the bits that a unit more of it costs, and Adam's two moments. The spare columns hold the rest.
RATES, COSTS, _FIRST, _SECOND = range(4)
STATE_ROWS = 4
SH_RATE = 13
"""In `RATES`."""
SH_BITS, SH_NOISE = 13, 14
"""In `COSTS`. Higher SH of squared length q cost SH_BITS / 2 * ln(SH_NOISE + q) bits."""
_SPREAD, _GAP, _COUNT = 13, 14, 15  # In the first moments.
_LAST_SEEN = 15  # In the second.

_BETA_1, _BETA_2 = 0.8, 0.99
_LOG2_BETAS = math.log2(_BETA_1), math.log2(_BETA_2)
_MAX_COUNT = 380.0  # Keeps the powers of both betas in the range of `exp2`.
_MAX_GAP = 40.0
_MAX_LOGIT = 7.0
_MAX_SLOPE = 1e15
_DAMPING = 1e-12


@fused_helper
def _rotated(w: Any, x: Any, y: Any, z: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    """The vector (a, b, c) turned by a unit quaternion."""
    p, q, r = 2.0 * (y * c - z * b), 2.0 * (z * a - x * c), 2.0 * (x * b - y * a)
    return a + w * p + (y * r - z * q), b + w * q + (z * p - x * r), c + w * r + (x * q - y * p)


@fused_helper
def _adam_step(state: Any, row: int, slope: Any, now: float) -> Any:
    """Update a splat's moments, and give its step at full pace."""
    at = row * STATE_ROWS * LANES
    rates, costs = load(state, at + RATES * LANES), load(state, at + COSTS * LANES)
    first, second = load(state, at + _FIRST * LANES), load(state, at + _SECOND * LANES)
    count, gap = min(lane(first, _COUNT) + 1, _MAX_COUNT), min(now - lane(second, _LAST_SEEN), _MAX_GAP)
    slope += costs * gap
    slope = where((lane_numbers() < SH_RATE) & (absolute(slope) < _MAX_SLOPE), slope, 0.0)
    first, second = first * _BETA_1 + slope * (1 - _BETA_1), second * _BETA_2 + slope * slope * (1 - _BETA_2)
    squares = second / (1.0 - exp2(broadcast(count * _LOG2_BETAS[1])))
    store(state, at + _FIRST * LANES, (first, second))
    state[row, _FIRST, _SPREAD] = math.sqrt(
        (lane(squares, D_COLOUR) + lane(squares, D_COLOUR + 1) + lane(squares, D_COLOUR + 2)) / np.float32(3)
    ) + np.float32(_DAMPING)
    state[row, _FIRST, _GAP], state[row, _FIRST, _COUNT], state[row, _SECOND, _LAST_SEEN] = gap, count, now
    return first * rates / ((exp2(broadcast(count * _LOG2_BETAS[0])) - 1.0) * (sqrt(squares) + _DAMPING))


@fused_kernel
def step_splats(table: Any, rows: Any, gradients: Any, state: Any, now: float, pace: float) -> None:
    """Move the table's `rows` at step number `now`. `gradients` is padded to a multiple of 16 rows."""
    staged, steps = scratch(256), scratch(256)
    for start in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - start)
        splats, g = gather_columns(table, rows, start), transpose(load_rows(gradients, start * LANES))
        w, x, y, z = splats[ROTATION], splats[ROTATION + 1], splats[ROTATION + 2], splats[ROTATION + 3]
        store(
            staged, 0, transpose(_rotated(-w, x, y, z, g[D_POSITION], g[D_POSITION + 1], g[D_POSITION + 2]))
        )
        for n in range(count):
            for part in range(STATE_ROWS):
                prefetch(state, (rows[min(start + n + LANES, len(rows) - 1)] * STATE_ROWS + part) * LANES)
            slope = where(lane_numbers() < 3, load(staged, n * LANES), load(gradients, (start + n) * LANES))
            store(steps, n * LANES, _adam_step(state, rows[start + n], slope, now) * pace)

        d = transpose(load_rows(steps, 0))
        dx, dy, dz = _rotated(w, x, y, z, d[D_POSITION], d[D_POSITION + 1], d[D_POSITION + 2])
        a, b, c = d[D_TURN] * 0.5, d[D_TURN + 1] * 0.5, d[D_TURN + 2] * 0.5
        w, x, y, z = (
            w - (x * a + y * b + z * c), x + (w * a + y * c - z * b),
            y + (w * b + z * a - x * c), z + (w * c + x * b - y * a),
        )  # fmt: skip
        unit = 1.0 / sqrt(w * w + x * x + y * y + z * z)
        # Opacity stops changing long before a logit stops growing, so a step down starts from there.
        logit = where(d[D_LOG_ALPHA] < 0.0, minimum(splats[OPACITY], _MAX_LOGIT), splats[OPACITY])
        moved = (
            splats[POSITION] + dx, splats[POSITION + 1] + dy, splats[POSITION + 2] + dz,
            splats[LOG_SCALE] + d[D_LOG_SCALE], splats[LOG_SCALE + 1] + d[D_LOG_SCALE + 1],
            splats[LOG_SCALE + 2] + d[D_LOG_SCALE + 2], w * unit, x * unit, y * unit, z * unit,
            minimum(logit + d[D_LOG_ALPHA], maximum(logit, _MAX_LOGIT)),
            splats[SH_DC] + d[D_COLOUR] * (1 / SH_C0), splats[SH_DC + 1] + d[D_COLOUR + 1] * (1 / SH_C0),
            splats[SH_DC + 2] + d[D_COLOUR + 2] * (1 / SH_C0),
        )  # fmt: skip
        store(staged, 0, transpose(moved))
        for n in range(count):
            store(table, rows[start + n] * LANES, load(staged, n * LANES))


@fused_helper
def _channels(sh_rest: Any, entry: int, part: int) -> Any:
    k = sh_rest.shape[2]
    at, size = entry * 3 * k + part, k - part
    return (
        load_first(sh_rest, at, size),
        load_first(sh_rest, at + k, size),
        load_first(sh_rest, at + 2 * k, size),
    )


@fused_helper
def _shares_kept(sh_rest: Any, entry: int, state: Any, row: int, reach: float) -> Any:
    """What a step against their cost leaves of the grey part of higher SH, and of the coloured part."""
    greys = tints = broadcast(0.0)
    for part in range(0, sh_rest.shape[2], LANES):
        red, green, blue = _channels(sh_rest, entry, part)
        grey = (red + green + blue) * (1 / 3)
        red, green, blue = red - grey, green - grey, blue - grey
        greys, tints = greys + grey * grey * 3.0, tints + (red * red + green * green + blue * blue) * 0.5
    squares = sums((greys, tints))
    pull = state[row, COSTS, SH_BITS] * state[row, _FIRST, _GAP] / (squares + state[row, COSTS, SH_NOISE])
    # As in Adam, the pull counts towards the spread, so it never moves them by more than `reach`.
    kept = 1.0 / (1.0 + pull * reach / (pull * sqrt(squares) + state[row, _FIRST, _SPREAD]))
    return lane(kept, 0), lane(kept, 1)


@fused_kernel
def step_sh(
    table: Any, rows: Any, gradients: Any, state: Any, view: View, entries: Any, sh_rest: Any, pace: float
) -> None:
    """After `step_splats`: move `sh_rest[entries[row]]` for each of the table's `rows`."""
    basis, k = scratch(BASIS_SCRATCH), sh_rest.shape[2]
    for start in range(0, len(rows), LANES):
        x, y, z = eye_offsets(gather_columns(table, rows, start), view)
        unit = 1.0 / sqrt(x * x + y * y + z * z)
        store_basis_rows(x * unit, y * unit, z * unit, k, basis)
        for n in range(min(LANES, len(rows) - start)):
            row, at = rows[start + n], start + n
            for channel in range(3):
                prefetch(sh_rest, entries[rows[min(at + LANES, len(rows) - 1)]] * 3 * k + channel * LANES)
            reach = state[row, RATES, SH_RATE] * np.float32(pace)
            gain = reach / state[row, _FIRST, _SPREAD]
            red, green = gain * gradients[at, D_COLOUR], gain * gradients[at, D_COLOUR + 1]
            blue = gain * gradients[at, D_COLOUR + 2]
            if not (reach and abs(red) + abs(green) + abs(blue) < 1):
                continue
            of_grey, of_tint = _shares_kept(sh_rest, entries[row], state, row, reach)
            for part in range(0, k, LANES):
                (r, g, b), along = _channels(sh_rest, entries[row], part), load(basis, (part + n) * LANES)
                r, g, b = r - along * red, g - along * green, b - along * blue
                grey, first = (r + g + b) * ((of_grey - of_tint) / 3), entries[row] * 3 * k + part
                store_first(sh_rest, first, k - part, r * of_tint + grey)
                store_first(sh_rest, first + k, k - part, g * of_tint + grey)
                store_first(sh_rest, first + 2 * k, k - part, b * of_tint + grey)
