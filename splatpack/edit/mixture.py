"""Replacing groups of splats by one splat each, by moment matching.

A splat's mass is its opacity times its mean projected area. A merged splat has the mass-weighted mean
and colour of its group, the covariance of the mixture, and the opacity that gives it the group's mass.
"""

from __future__ import annotations

import math

import numpy as np

from splatpack.edit.transforms import sample_step
from splatpack.errors import OptionError
from splatpack.kernels.appearance import sigmoid
from splatpack.kernels.checks import as_array, check_weights
from splatpack.kernels.ellipsoid import principal_axes, unit_axes
from splatpack.kernels.sort import radix_argsort
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows
from splatpack.scene import Splats

PIXEL_VARIANCE = 0.1
"""What renderers add to each splat's variance, in squared typical widths, from a usual distance."""

_DEPTH = 0.3  # Opaque splats hide more than their alpha says: optical depth is about a + 0.3 a².
_MAX_ALPHA = 0.999
# Mass beyond full opacity widens a splat, but only a little: most of it was hidden inside the group.
_WIDENING, _MAX_EXCESS = 0.15, 4.0
_LOG_RANGE = 30.0
_RUN = 64


def log_widths(log_scales: np.ndarray) -> np.ndarray:
    """Each splat's middle log scale: its width, whether it is a disc, a needle or a ball."""
    x, y, z = log_scales.T
    return np.maximum(np.minimum(x, y), np.minimum(np.maximum(x, y), z))


def typical_width(scene: Splats) -> float:
    """The median width of a scene's splats: the unit of length for merging them."""
    widths = log_widths(scene.log_scales[:: sample_step(len(scene))])
    widths = widths[np.isfinite(widths)]
    return math.exp(np.median(widths.clip(-60, 60))) if len(widths) else 1.0


def local_widths(log_scales: np.ndarray) -> np.ndarray:
    """The median width of each splat's neighbours, for rows in Morton order. It says how close it is seen."""
    logs = log_widths(log_scales)
    runs = np.resize(np.append(logs, logs[::-1][:_RUN]), (-(-len(logs) // _RUN), _RUN))
    return np.exp(np.partition(runs, _RUN // 2)[:, _RUN // 2].clip(-60, 60), dtype=float).repeat(_RUN)[
        : len(logs)
    ]


def pixel_areas(widths: np.ndarray | None, width: float, count: int) -> np.ndarray:
    """What a pixel covers at each splat, beside a typical one. No part is seen from farther than that."""
    return (
        np.ones(count, np.float32)
        if widths is None
        else np.square(widths / width).clip(1e-12, 1).astype(np.float32)
    )


def footprints(scene: Splats, width: float, widths: np.ndarray | None = None) -> np.ndarray:
    """Each splat's alpha² × area: in proportion, the sum of its squared blend weights if nothing hid it."""
    variances = np.exp(2 * (scene.log_scales - np.float32(math.log(width))).clip(-16, 12)).T
    a, b, c = variances + PIXEL_VARIANCE * pixel_areas(widths, width, len(scene))
    return np.maximum(sigmoid(scene.opacities), 1 / 255) ** 2 * np.sqrt(a * b + (a + b) * c)


def amplitudes(weights: np.ndarray | None, count: int) -> np.ndarray:
    """Checked square roots of per-splat weights, as float32 within a range that cannot overflow."""
    if weights is None:
        return np.ones(count, np.float32)
    weights = as_array(weights, np.float64, "weights")
    check_weights(weights, count)
    return np.sqrt(weights.clip(1e-16, 1e12)).astype(np.float32)


def merge_groups(
    scene: Splats,
    groups: np.ndarray,
    weights: np.ndarray | None = None,
    width: float | None = None,
    widths: np.ndarray | None = None,
) -> Splats:
    """One splat for each distinct number in `groups` (n,), in ascending order. No value may be NaN.

    `weights` say how well each splat is seen, about 1 on average: a hidden one then does not colour or
    move its group. A splat that is alone comes back bit for bit. Extra columns are those of the member
    with the most mass. `width` is the whole scene's `typical_width`, where `scene` is a part of one.
    `widths` are its `local_widths`, without which fine parts are taken to be seen from a typical distance.
    """
    scene, groups = scene.fuse_filter(), as_array(groups, np.int64, "groups")
    if len(groups) != len(scene) or (groups < 0).any():
        raise OptionError(f"groups must be {len(scene):,} whole numbers, none below 0")
    seen, width = amplitudes(weights, len(scene)), width or typical_width(scene)
    members = radix_argsort(groups.view(np.uint64))
    starts = (
        np.flatnonzero(np.diff(groups[members], prepend=-1, append=-2)) if len(scene) else np.zeros(1, int)
    )
    merged = Splats.empty(len(starts) - 1, scene.sh_degree, scene.meta)
    leaders = np.empty(len(merged), np.int64)
    # An antialiasing renderer dims what it widens, so its filter adds no mass.
    blurs = pixel_areas(widths, width, len(scene)) * np.float32(
        PIXEL_VARIANCE * (scene.meta.mode != "antialiased")
    )
    settings = width, blurs, scene.meta.mode == "2dgs"

    def merge(first: int, last: int) -> None:
        rows, edges = members[starts[first] : starts[last]], starts[first : last + 1] - starts[first]
        shares, part = np.empty(len(rows)), merged[first:last]
        _match_moments(
            *scene.arrays[:4], seen, rows, edges, *settings, *part.arrays[:4], shares, leaders[first:]
        )
        for source, result in (scene.sh_dc, part.sh_dc), (scene.sh_rest, part.sh_rest):
            _blend(source.reshape(len(source), -1), rows, edges, shares, result.reshape(len(result), -1))

    split_rows(merge, len(merged), 1 << 12)
    return merged.replace(extras={name: column[leaders] for name, column in scene.extras.items()})


@helper
def mean_area(a: float, b: float, c: float) -> float:
    """In proportion to the root mean square, over all directions, of the area of these three variances."""
    return math.sqrt(a * b + (a + b) * c)


@helper
def variance(log_scale: float, width: float) -> float:
    """In squared widths, and never zero or infinite."""
    return min(max(math.exp(2 * np.float64(log_scale)) / (width * width), 1e-24), 1e24)


@helper
def alpha_of(logit: float) -> float:
    return 1 / (1 + math.exp(min(-np.float64(logit), _LOG_RANGE)))


@kernel(no_cpython_wrapper=True)
def covariance(rotations: np.ndarray, row: int, a: float, b: float, c: float) -> tuple[float, ...]:
    """xx, yy, zz, xy, xz and yz of a splat with variances a, b and c along its own axes."""
    u, v, w = unit_axes(rotations, row)
    return (
        a * u[0] * u[0] + b * v[0] * v[0] + c * w[0] * w[0],
        a * u[1] * u[1] + b * v[1] * v[1] + c * w[1] * w[1],
        a * u[2] * u[2] + b * v[2] * v[2] + c * w[2] * w[2],
        a * u[0] * u[1] + b * v[0] * v[1] + c * w[0] * w[1],
        a * u[0] * u[2] + b * v[0] * v[2] + c * w[0] * w[2],
        a * u[1] * u[2] + b * v[1] * v[2] + c * w[1] * w[2],
    )


@kernel(no_cpython_wrapper=True)
def _shape(moments: np.ndarray, flat: bool) -> tuple[tuple[float, float, float], tuple[float, ...]]:
    """Scales and quaternion from the covariance in `moments[:6]`. If `flat`, the shortest axis is third."""
    least = 1e-14 * (moments[0] + moments[1] + moments[2])
    xx = math.sqrt(moments[0] + least)
    # Rounding can leave the moments of very distant members with a correlation above 1.
    y, z = math.sqrt(moments[1]), math.sqrt(moments[2])
    yx, zx = min(max(moments[3] / xx, -y), y), min(max(moments[4] / xx, -z), z)
    yy = math.sqrt(max(moments[1] + least - yx * yx, least))
    zy = min(max((moments[5] - yx * zx) / yy, -z), z)
    zz = math.sqrt(max(moments[2] + least - zx * zx - zy * zy, least))
    (a, b, c), (w, x, y, z) = principal_axes((xx, yx, zx), (0.0, yy, zy), (0.0, 0.0, zz))
    while flat and c > min(a, b):  # A third of a turn about the diagonal renames the axes.
        a, b, c = b, c, a
        w, x, y, z = (w - x - y - z) / 2, (w + x + y - z) / 2, (w - x + y + z) / 2, (w + x - y + z) / 2
    return (a, b, 0.0 if flat else c), (w, x, y, z)


@kernel
def _match_moments(
    positions: np.ndarray, log_scales: np.ndarray, rotations: np.ndarray, opacities: np.ndarray,
    seen: np.ndarray, rows: np.ndarray, edges: np.ndarray, width: float, blurs: np.ndarray, flat: bool,
    new_positions: np.ndarray, new_log_scales: np.ndarray, new_rotations: np.ndarray,
    new_opacities: np.ndarray, shares: np.ndarray, leaders: np.ndarray,
) -> None:  # fmt: skip
    """Also gives each member's unnormalised share in its group's colour, and each group's leader."""
    sums = np.empty(9)
    for group in range(len(edges) - 1):
        first, stop = edges[group], edges[group + 1]
        anchor = leaders[group] = rows[first]
        if stop - first == 1:
            shares[first], new_opacities[group] = 1.0, opacities[anchor]
            for k in range(3):
                new_positions[group, k] = positions[anchor, k]
                new_log_scales[group, k] = log_scales[anchor, k]
            for k in range(4):
                new_rotations[group, k] = rotations[anchor, k]
            continue
        for k in range(9):
            sums[k] = 0
        total = shown = shown_twice = most = 0.0
        blur = np.float64(blurs[anchor])
        for n in range(first, stop):
            i = rows[n]
            a, b = variance(log_scales[i, 0], width), variance(log_scales[i, 1], width)
            c = variance(log_scales[i, 2], width)
            alpha, t = alpha_of(opacities[i]), np.float64(seen[i])
            mass = alpha * mean_area(a + blur, b + blur, c + blur)
            shares[n] = weight = mass * t
            if weight > most:
                most, leaders[group] = weight, i
            # The members that are seen best decide how much of the mass is needed.
            shown += mass * (1 + _DEPTH * alpha) * t
            shown_twice += mass * (1 + _DEPTH * alpha) * t * t
            x = (np.float64(positions[i, 0]) - positions[anchor, 0]) / width
            y = (np.float64(positions[i, 1]) - positions[anchor, 1]) / width
            z = (np.float64(positions[i, 2]) - positions[anchor, 2]) / width
            xx, yy, zz, xy, xz, yz = covariance(rotations, i, a, b, c)
            terms = (xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z, x, y, z)
            total += weight
            for k in range(9):
                sums[k] += weight * terms[k]
        x, y, z = sums[6] / total, sums[7] / total, sums[8] / total
        for k, product in enumerate((x * x, y * y, z * z, x * y, x * z, y * z)):
            sums[k] = max(sums[k] / total - product, 1e-24 if k < 3 else -np.inf)
        scales, quaternion = _shape(sums, flat)
        area = mean_area(scales[0] ** 2 + blur, scales[1] ** 2 + blur, scales[2] ** 2 + blur)
        depth = shown * shown / shown_twice / area
        alpha = min(2 * depth / (1 + math.sqrt(1 + 4 * _DEPTH * depth)), _MAX_ALPHA)
        unit = width * min(max(depth / (1 + _DEPTH), 1.0), _MAX_EXCESS) ** _WIDENING
        new_opacities[group] = math.log(alpha / (1 - alpha))
        for k in range(3):
            new_positions[group, k] = positions[anchor, k] + sums[6 + k] / total * width
            new_log_scales[group, k] = math.log(scales[k] * unit) if scales[k] else -np.inf
        for k in range(4):
            new_rotations[group, k] = quaternion[k]


@kernel
def _blend(
    values: np.ndarray, rows: np.ndarray, edges: np.ndarray, shares: np.ndarray, means: np.ndarray
) -> None:
    for group in range(len(edges) - 1):
        total = 0.0
        for n in range(edges[group], edges[group + 1]):
            total += shares[n]
        for k in range(values.shape[1]):
            means[group, k] = -0.0  # The one start that leaves a lone value's every bit as it is.
        for n in range(edges[group], edges[group + 1]):
            share, row = np.float32(shares[n] / total), rows[n]
            for k in range(values.shape[1]):
                means[group, k] += share * values[row, k]
