"""From gradients on the screen back to each splat's parameters, 16 splats at a time."""

from __future__ import annotations

from typing import Any

from splatpack.kernels.sh_basis import BASIS_SCRATCH, basis_vectors, store_basis_rows
from splatpack.kernels.simd import (
    LANES,
    absolute,
    broadcast,
    exp2,
    fused_helper,
    fused_kernel,
    load,
    load_first,
    load_rows,
    prefetch,
    scratch,
    sqrt,
    store,
    store_within,
    transpose,
    where,
)
from splatpack.render.blending import (
    BY_COLOUR,
    BY_LOG_ALPHA,
    BY_S,
    BY_SS,
    BY_ST,
    BY_T,
    BY_TT,
    SQUARED_WEIGHT,
    WEIGHT,
)
from splatpack.render.projection import (
    COLOUR,
    CONIC,
    FALL_Y,
    LN_4,
    LOG2_E,
    SLANT_X,
    SLANT_Y,
    View,
    eye_offsets,
    footprint,
)
from splatpack.render.table import OPACITY, ROTATION, ROTATION_LENGTH
from splatpack.scene import SH_C0

# Columns of a row of local gradients.
D_POSITION, D_LOG_SCALE, D_TURN, D_LOG_ALPHA, D_COLOUR = 0, 3, 6, 9, 10
WEIGHT_SUM, SQUARED_WEIGHT_SUM = 13, 14

_DIRECTION_STEP = 1 / 256


@fused_helper
def gather_columns(rows: Any, chosen: Any, start: int) -> Any:
    """The columns of `rows[chosen[start : start + 16]]`, repeating the last row past the end."""
    staged, last = scratch(256), len(chosen) - 1
    for n in range(LANES):
        prefetch(rows, chosen[min(start + n + LANES, last)] * LANES)
        store(staged, n * LANES, load(rows, chosen[min(start + n, last)] * LANES))
    return transpose(load_rows(staged, 0))


@fused_kernel
def to_local_gradients(
    table: Any, table_rows: Any, projected: Any, drawn: Any, view: View, rows: Any
) -> None:
    """Turn rows of moments, padded to a multiple of 16, into rows of local gradients in place."""
    for start in range(0, len(drawn), LANES):
        moments, screen = transpose(load_rows(rows, start * LANES)), gather_columns(projected, drawn, start)
        splats = gather_columns(table, table_rows, start)
        (slope_x, slope_y, depth), (a, b, c), (xx, xy, yy, determinant) = footprint(splats, view)
        sx, sy, ty = screen[SLANT_X] * LN_4, screen[SLANT_Y] * LN_4, screen[FALL_Y] * LN_4
        d_u, d_v = sx * moments[BY_S], sy * moments[BY_S] + ty * moments[BY_T]

        # h is twice the gradient with respect to the screen covariance; a, b and c are the splat's axes.
        mixed, d_log_alpha = sy * moments[BY_SS] + ty * moments[BY_ST], moments[BY_LOG_ALPHA]
        h_xx, h_xy = sx * sx * moments[BY_SS], sx * mixed
        h_yy = sy * mixed + ty * (sy * moments[BY_ST] + ty * moments[BY_TT])
        if view.antialiased:
            h_xx += d_log_alpha * (yy / determinant - screen[CONIC])
            h_xy -= d_log_alpha * (xy / determinant + screen[CONIC + 1])
            h_yy += d_log_alpha * (xx / determinant - screen[CONIC + 2])
        hax, hay, va = h_xx * a[0] + h_xy * a[1], h_xy * a[0] + h_yy * a[1], a[3] * a[3]
        hbx, hby, vb = h_xx * b[0] + h_xy * b[1], h_xy * b[0] + h_yy * b[1], b[3] * b[3]
        hcx, hcy, vc = h_xx * c[0] + h_xy * c[1], h_xy * c[0] + h_yy * c[1], c[3] * c[3]
        d_a, d_b = va * (hax * a[0] + hay * a[1]), vb * (hbx * b[0] + hby * b[1])
        d_c = vc * (hcx * c[0] + hcy * c[1])

        # Moving a splat also changes the projection's Jacobian, except where x/z or y/z is clamped.
        lean_a, lean_b, lean_c = va * a[2] / depth, vb * b[2] / depth, vc * c[2] / depth
        d_u -= where(
            absolute(slope_x) < view.slope_limits[0], lean_a * hax + lean_b * hbx + lean_c * hcx, 0.0
        )
        d_v -= where(
            absolute(slope_y) < view.slope_limits[1], lean_a * hay + lean_b * hby + lean_c * hcy, 0.0
        )
        d_x, d_y = d_u * view.focal[0] / depth, d_v * view.focal[1] / depth
        d_z = -(d_x * slope_x + d_y * slope_y + (d_a + d_b + d_c) / depth)
        columns = (
            d_x * view.right[0] + d_y * view.down[0] + d_z * view.forward[0],
            d_x * view.right[1] + d_y * view.down[1] + d_z * view.forward[1],
            d_x * view.right[2] + d_y * view.down[2] + d_z * view.forward[2],
            d_a,
            d_b,
            d_c,
            (vb - vc) * (hbx * c[0] + hby * c[1]),
            (vc - va) * (hcx * a[0] + hcy * a[1]),
            (va - vb) * (hax * b[0] + hay * b[1]),
            d_log_alpha,
            where(screen[COLOUR] > 0.0, moments[BY_COLOUR], 0.0),
            where(screen[COLOUR + 1] > 0.0, moments[BY_COLOUR + 1], 0.0),
            where(screen[COLOUR + 2] > 0.0, moments[BY_COLOUR + 2], 0.0),
            moments[WEIGHT],
            moments[SQUARED_WEIGHT],
        )
        store(rows, start * LANES, transpose(columns))


@fused_helper
def _basis_dot(x: Any, y: Any, z: Any, count: int, weights: Any) -> Any:
    values, total = scratch(384), broadcast(0.0)
    first, last = basis_vectors(x, y, z)
    store(values, 0, first)
    store(values, LANES * LANES, last)
    for k in range(count):
        total += load(values, k * LANES) * load(weights, k * LANES)
    return total


@fused_kernel
def to_parameter_gradients(
    table: Any, table_rows: Any, scene_rows: Any, sh_rest: Any, view: View, rows: Any, d_sh_rest: Any
) -> None:
    """Turn local gradients into those of the table's columns in place, and fill `d_sh_rest`."""
    basis, pull, tangent = scratch(BASIS_SCRATCH), scratch(BASIS_SCRATCH), scratch(48)
    k, last = sh_rest.shape[2], len(table_rows) - 1
    for start in range(0, len(table_rows), LANES):
        local, splats = transpose(load_rows(rows, start * LANES)), gather_columns(table, table_rows, start)
        d_x, d_y, d_z = local[D_POSITION], local[D_POSITION + 1], local[D_POSITION + 2]
        if k:
            x, y, z = eye_offsets(splats, view)
            unit = 1.0 / sqrt(x * x + y * y + z * z)
            x, y, z = x * unit, y * unit, z * unit
            store_basis_rows(x, y, z, k, basis)
            for part in range((k + LANES - 1) // LANES):
                for n in range(min(LANES, last + 1 - start)):
                    total, at = broadcast(0.0), scene_rows[start + n] * 3 * k + part * LANES
                    for channel in range(3):
                        prefetch(sh_rest, scene_rows[min(start + n + LANES, last)] * 3 * k + channel * LANES)
                        values = load_first(sh_rest, at + channel * k, k - part * LANES)
                        total += values * rows[start + n, D_COLOUR + channel]
                    store(pull, (part * LANES + n) * LANES, total)
                store(pull, part * LANES * LANES, transpose(load_rows(pull, part * LANES * LANES)))
            for n in range(min(LANES, last + 1 - start)):
                for channel in range(
                    3
                ):  # A 16-lane store runs past its row's end; the next row's store overwrites the excess.
                    for part in range((k + LANES - 1) // LANES):
                        values = load(basis, (part * LANES + n) * LANES) * rows[start + n, D_COLOUR + channel]
                        store_within(d_sh_rest, ((start + n) * 3 + channel) * k + part * LANES, values)
            # Colour turns with the direction. The basis is a polynomial of low degree, so a central
            # difference gives its slope to 1 part in 10,000 with no second table of formulas.
            for axis in range(3):
                slope = broadcast(0.0)
                for sign in range(-1, 2, 2):
                    h = sign * _DIRECTION_STEP
                    moved = x + h * (axis == 0), y + h * (axis == 1), z + h * (axis == 2)
                    slope += _basis_dot(moved[0], moved[1], moved[2], k, pull) * (0.5 / h)
                store(tangent, axis * LANES, slope * unit)
            tx, ty, tz = load(tangent, 0), load(tangent, LANES), load(tangent, 2 * LANES)
            radial = tx * x + ty * y + tz * z
            d_x, d_y, d_z = d_x + tx - radial * x, d_y + ty - radial * y, d_z + tz - radial * z
        w, x, y, z = splats[ROTATION], splats[ROTATION + 1], splats[ROTATION + 2], splats[ROTATION + 3]
        gain = 2.0 / splats[ROTATION_LENGTH]
        a, b, c = local[D_TURN] * gain, local[D_TURN + 1] * gain, local[D_TURN + 2] * gain
        columns = (
            d_x, d_y, d_z, local[D_LOG_SCALE], local[D_LOG_SCALE + 1], local[D_LOG_SCALE + 2],
            -(x * a + y * b + z * c), w * a + y * c - z * b, w * b + z * a - x * c, w * c + x * b - y * a,
            local[D_LOG_ALPHA] / (1.0 + exp2(splats[OPACITY] * LOG2_E)),
            local[D_COLOUR] * SH_C0, local[D_COLOUR + 1] * SH_C0, local[D_COLOUR + 2] * SH_C0,
        )  # fmt: skip
        store(rows, start * LANES, transpose(columns))
