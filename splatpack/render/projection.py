"""From splats in the world to Gaussians on the screen, 16 at a time.

The model is that of Kerbl et al. 2023, "3D Gaussian Splatting for Real-Time Radiance Field Rendering". The
antialiased mode scales opacity to keep each splat's integral under the screen filter (Yu et al. 2024).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from splatpack.kernels.sh_basis import BASIS_SCRATCH, store_basis_rows
from splatpack.kernels.simd import (
    LANES,
    absolute,
    aligned_empty,
    bits,
    exp2,
    floor,
    fused_helper,
    fused_kernel,
    lane_numbers,
    load,
    load_first,
    load_rows,
    log2,
    maximum,
    minimum,
    pop_lowest,
    prefetch,
    scratch,
    sqrt,
    store,
    sums,
    transpose,
    where,
)
from splatpack.render.camera import Camera
from splatpack.render.table import BLOCK_ROWS, LOG_SCALE, OPACITY, POSITION, ROTATION, SH_DC, SplatTable
from splatpack.runtime.threads import available_threads, parallel_map
from splatpack.scene import SH_C0, Metadata

# Columns of a projected row. At an offset (dx, dy) from (U, V), with s = SLANT_X dx + SLANT_Y dy and
# t = FALL_Y dy, a splat's opacity is 2 ** (LOG2_ALPHA - s² - t²): unlike the conic, this form keeps its
# precision on needles. A span is first + SPAN_BASE * last, counted in cells of 4 pixels.
COLOUR, ALPHA, U, V, CONIC, DEPTH = 0, 3, 4, 5, 6, 9
SLANT_X, SLANT_Y, FALL_Y, LOG2_ALPHA, SPAN_X, SPAN_Y = 10, 11, 12, 13, 14, 15
SPAN_BASE = 4096

LOG2_MIN_ALPHA = -math.log2(255)
LOG2_E = math.log2(math.e)
LN_4 = math.log(4)
_FLAT_LOG_SCALE = -40.0


class View(NamedTuple):
    """A camera as kernels take it. The eye is split in two, as float32 alone would misplace it."""

    right: tuple[float, ...]
    down: tuple[float, ...]
    forward: tuple[float, ...]
    eye: tuple[float, ...]
    eye_remainder: tuple[float, ...]
    focal: tuple[float, ...]
    principal: tuple[float, ...]
    slope_limits: tuple[float, ...]
    last_pixel: tuple[float, ...]
    near: float
    antialiased: bool
    filter_variance: float

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # A camera too far off for floats sees nothing.
    def of(cls, camera: Camera, near: float, meta: Metadata) -> View:
        eye = camera.position - meta.origin
        rounded = eye.astype(np.float32)
        lens = (camera.fx, camera.fy), camera.principal_point, camera.slope_limits
        parts = (*camera.rotation.T, rounded, eye - rounded, *lens, (camera.width - 1, camera.height - 1))
        fields: list[Any] = [tuple(map(float, part)) for part in parts]
        return cls._make([*fields, float(near), meta.mode == "antialiased", float(meta.screen_filter)])


class Projection(NamedTuple):
    """The splats that touch an image. Only the rows inside `runs` are filled."""

    rows: np.ndarray
    """(n, 16) float32."""
    table_rows: np.ndarray
    """(n,) int64: where each came from."""
    runs: np.ndarray
    """(k, 2) int64 starts and stops."""

    def compact(self) -> np.ndarray:
        """The filled rows alone."""
        return np.concatenate([self.rows[:0], *(self.rows[start:stop] for start, stop in self.runs)])


def project(table: SplatTable, blocks: np.ndarray, view: View) -> Projection:
    """Project these blocks of a table, keeping their order."""
    rows = aligned_empty((len(blocks) * BLOCK_ROWS, LANES))
    table_rows = np.empty(len(rows), np.int64)

    def run(span: tuple[int, int]) -> tuple[int, int]:
        first, arrays = span[0] * BLOCK_ROWS, (table.rows, table.order, table.sh_rest, blocks[slice(*span)])
        return first, first + _project(*arrays, view, rows[first:], table_rows[first:])

    runs = parallel_map(run, row_runs(len(blocks), 64))
    return Projection(rows, table_rows, np.array(runs, np.int64).reshape(-1, 2))


def row_runs(count: int, least: int) -> list[tuple[int, int]]:
    """Starts and stops that share out rows among the threads, for work whose result they do not change."""
    threads = available_threads()
    grain = max(least, -(-count // (1 if threads == 1 else 2 * threads)))
    return [(start, min(start + grain, count)) for start in range(0, count, grain)]


@fused_helper
def eye_offsets(splats: Any, view: View) -> tuple[Any, Any, Any]:
    """From the eye to each centre, in the world's axes. `splats` are the columns of 16 table rows."""
    return (
        splats[POSITION] - view.eye[0] - view.eye_remainder[0],
        splats[POSITION + 1] - view.eye[1] - view.eye_remainder[1],
        splats[POSITION + 2] - view.eye[2] - view.eye_remainder[2],
    )


@fused_helper
def _to_camera(view: View, x: Any, y: Any, z: Any) -> tuple[Any, Any, Any]:
    right, down, forward = view.right, view.down, view.forward
    return (
        x * right[0] + y * right[1] + z * right[2],
        x * down[0] + y * down[1] + z * down[2],
        x * forward[0] + y * forward[1] + z * forward[2],
    )


@fused_helper
def _screen_axis(view: View, perspective: Any, log_scale: Any, x: Any, y: Any, z: Any) -> Any:
    slope_x, slope_y, zoom_x, zoom_y = perspective
    x, y, z = _to_camera(view, x, y, z)
    scale = where(log_scale > _FLAT_LOG_SCALE, exp2(log_scale * LOG2_E), 0.0)
    return zoom_x * (x - slope_x * z), zoom_y * (y - slope_y * z), z, scale


@fused_helper
def footprint(splats: Any, view: View) -> Any:
    """How 16 splats lie on the screen, before the filter.

    Gives (x/z, y/z, z) of the centres; for each own axis (pixels right and down per unit length, its
    part along the view, its scale); and the covariance (xx, xy, yy, determinant).
    """
    dx, dy, dz = eye_offsets(splats, view)
    x, y, depth = _to_camera(view, dx, dy, dz)
    inverse = 1.0 / depth
    slope_x, slope_y = x * inverse, y * inverse
    limit_x, limit_y = view.slope_limits
    perspective = (
        minimum(maximum(slope_x, -limit_x), limit_x),
        minimum(maximum(slope_y, -limit_y), limit_y),
        inverse * view.focal[0],
        inverse * view.focal[1],
    )
    w, x, y, z = splats[ROTATION], splats[ROTATION + 1], splats[ROTATION + 2], splats[ROTATION + 3]
    x2, y2, z2 = x + x, y + y, z + z
    xx, yy, zz = x * x2, y * y2, z * z2
    xy, xz, yz = x * y2, x * z2, y * z2
    wx, wy, wz = w * x2, w * y2, w * z2
    a = _screen_axis(view, perspective, splats[LOG_SCALE], 1.0 - yy - zz, xy + wz, xz - wy)
    b = _screen_axis(view, perspective, splats[LOG_SCALE + 1], xy - wz, 1.0 - xx - zz, yz + wx)
    c = _screen_axis(view, perspective, splats[LOG_SCALE + 2], xz + wy, yz - wx, 1.0 - xx - yy)
    ax, ay, bx, by, cx, cy = a[0] * a[3], a[1] * a[3], b[0] * b[3], b[1] * b[3], c[0] * c[3], c[1] * c[3]
    # A sum of squares (Cauchy-Binet), where xx * yy - xy * xy would cancel to nothing on a needle.
    ab, ac, bc = ax * by - bx * ay, ax * cy - cx * ay, bx * cy - cx * by
    covariance = (
        ax * ax + bx * bx + cx * cx,
        ax * ay + bx * by + cx * cy,
        ay * ay + by * by + cy * cy,
        ab * ab + ac * ac + bc * bc,
    )
    return (slope_x, slope_y, depth), (a, b, c), covariance


@fused_helper
def _span(centre: Any, radius: Any, last_pixel: float) -> tuple[Any, Any]:
    """The cells that hold a pixel within `radius` of `centre`, and whether there are any."""
    first, last = maximum(0.0, -floor(radius - centre)), minimum(last_pixel, floor(centre + radius))
    return floor(first * 0.25) + floor(last * 0.25) * SPAN_BASE, first <= last


@fused_helper
def sh_dot(sh_rest: Any, offset: int, count: int, basis: Any, direction: int) -> Any:
    """A vector that sums to one colour channel's higher SH, along a direction of `store_basis_rows`."""
    terms = load_first(sh_rest, offset, count) * load(basis, direction * LANES)
    if count > LANES:
        terms += load_first(sh_rest, offset + LANES, count - LANES) * load(basis, (LANES + direction) * LANES)
    return terms


@fused_kernel
def _project(table: Any, order: Any, sh_rest: Any, blocks: Any, view: View, out: Any, origins: Any) -> int:
    staged, basis, blur = scratch(256), scratch(BASIS_SCRATCH), view.filter_variance
    count, k, is_colour = 0, sh_rest.shape[2], lane_numbers() < 3
    for group in range(len(blocks) * (BLOCK_ROWS // LANES)):
        start = blocks[group // (BLOCK_ROWS // LANES)] * BLOCK_ROWS + group * LANES % BLOCK_ROWS
        splats = transpose(load_rows(table, start * LANES))
        (slope_x, slope_y, depth), _, (xx, xy, yy, sharp) = footprint(splats, view)
        determinant = sharp + blur * (xx + yy + blur)
        xx, yy, inverse = xx + blur, yy + blur, 1.0 / determinant
        alpha = 1.0 / (1.0 + exp2(splats[OPACITY] * -LOG2_E))
        if view.antialiased:
            alpha *= sqrt(sharp * inverse)
        log2_alpha = log2(alpha)
        reach = (log2_alpha - LOG2_MIN_ALPHA) * LN_4
        u, v = slope_x * view.focal[0] + view.principal[0], slope_y * view.focal[1] + view.principal[1]
        span_x, inside_x = _span(u, sqrt(reach * xx), view.last_pixel[0])
        span_y, inside_y = _span(v, sqrt(reach * yy), view.last_pixel[1])
        visible = bits(inside_x & inside_y & (depth > view.near) & (determinant < 1e37))
        if not visible:
            continue
        fall_y = sqrt((1 / LN_4) / yy)
        slant = fall_y * sqrt(inverse)
        red, green, blue = splats[SH_DC], splats[SH_DC + 1], splats[SH_DC + 2]
        columns = (
            red * SH_C0 + 0.5, green * SH_C0 + 0.5, blue * SH_C0 + 0.5, alpha,
            u, v, yy * inverse, -xy * inverse, xx * inverse, depth,
            slant * yy, -slant * xy, fall_y, log2_alpha, span_x, span_y,
        )  # fmt: skip
        store(staged, 0, transpose(columns))
        if k:
            dx, dy, dz = eye_offsets(splats, view)
            unit = 1.0 / sqrt(dx * dx + dy * dy + dz * dz)
            store_basis_rows(dx * unit, dy * unit, dz * unit, k, basis)
        while visible:
            n, visible = pop_lowest(visible)
            row = load(staged, n * LANES)
            if k:
                ahead = order[min(start + n + 2 * LANES, len(order) - 1)] * 3 * k
                for line in range(3):
                    prefetch(sh_rest, ahead + line * LANES)
                at = order[start + n] * 3 * k
                red, green = sh_dot(sh_rest, at, k, basis, n), sh_dot(sh_rest, at + k, k, basis, n)
                row += where(is_colour, sums((red, green, sh_dot(sh_rest, at + 2 * k, k, basis, n))), 0.0)
            store(out, count * LANES, where(is_colour, maximum(row, 0.0), row))
            origins[count] = start + n
            if bits(absolute(row) < np.inf) == 0xFFFF:
                count += 1
    return count
