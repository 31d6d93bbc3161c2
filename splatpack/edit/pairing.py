"""Kernels that find the pairs of splats whose merging shows least.

The cost of a merge is the squared error that it makes in a picture of the two splats, averaged over all
directions. Projected splats are Gaussians, so that error is a sum of closed-form inner products. It has
two parts: the outline changes, which shows in proportion to the contrast with what lies behind, and two
colours become one, which shows wherever the splats do not overlap.

A cluster is a row of 16 float32. Lengths are in typical widths.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.edit.mixture import alpha_of, covariance, mean_area, variance
from splatpack.kernels.simd import (
    LANES,
    broadcast,
    exp2,
    floor,
    fused_helper,
    fused_kernel,
    lane_numbers,
    load,
    load_rows,
    maximum,
    minimum,
    scratch,
    sqrt,
    store,
    transpose,
    where,
)
from splatpack.runtime.jit import kernel
from splatpack.scene import SH_C0

CENTRE, COVARIANCE, COLOUR, CONTRAST, MASS, ENERGY, CELL = 0, 3, 9, 12, 13, 14, 15
"""Columns. ENERGY is the inner product of the cluster's unit-mass Gaussian with itself, and only
clusters with the same whole part of CELL may merge. Its fraction is half the cluster's alpha."""

NO_PARTNER = np.inf

PADDING = 3 * LANES
"""Rows that `find_partners` may read past the last cluster."""

_BLUR = 0.2  # No detail is finer than a pixel,
_FATTENING = 0.002  # and float32 cannot resolve the area of a needle that is any thinner.
_LARGEST_VARIANCE = 1e10
_FARTHEST = 1e7
_ALPHA_POWER = 0.7  # Opaque splats are the likeliest to be stacked, and so to be partly hidden.
_OPAQUE_GAIN = 3.0  # An opaque splat that changes also covers or bares its neighbours.
_LEAST_CONTRAST = 0.03
_LOCAL_CONTRAST = 0.3
_NEIGHBOURS = 8
_TABLE_SIZE = 2 * LANES * LANES


@kernel
def describe(
    positions: Any, log_scales: Any, rotations: Any, opacities: Any, sh_dc: Any, seen: Any, rows: Any,
    centre: Any, width: float, pixels: Any, clusters: Any,
) -> None:  # fmt: skip
    """Make a cluster of each splat in `rows`."""
    for n in range(len(rows)):
        i = rows[n]
        a = min(variance(log_scales[i, 0], width), _LARGEST_VARIANCE)
        b = min(variance(log_scales[i, 1], width), _LARGEST_VARIANCE)
        c = min(variance(log_scales[i, 2], width), _LARGEST_VARIANCE)
        blur = _BLUR * pixels[i] + _FATTENING * (a + b + c)
        area, alpha = mean_area(a + blur, b + blur, c + blur), max(alpha_of(opacities[i]), 1e-6)
        for k, value in enumerate(covariance(rotations, i, a + blur, b + blur, c + blur)):
            clusters[n, COVARIANCE + k] = value
        for k in range(3):
            clusters[n, CENTRE + k] = min(max((positions[i, k] - centre[k]) / width, -_FARTHEST), _FARTHEST)
            clusters[n, COLOUR + k] = min(max(sh_dc[i, k] * SH_C0, -4.0), 4.0)
        clusters[n, MASS], clusters[n, ENERGY] = area * alpha**_ALPHA_POWER * seen[i], 0.5 / area
        clusters[n, CELL] = alpha / 2


@kernel
def add_contrast(clusters: Any, count: int, start: int, stop: int) -> None:
    """Guess what lies behind each splat from its neighbours along the Morton curve."""
    for n in range(start, stop):
        total = squares = np.float32(0)
        for other in range(max(n - _NEIGHBOURS, 0), min(n + _NEIGHBOURS + 1, count)):
            alpha = clusters[other, CELL]
            total += alpha
            for k in range(COLOUR, COLOUR + 3):
                squares += alpha * (clusters[other, k] - clusters[n, k]) ** 2
        clusters[n, CONTRAST] = _LEAST_CONTRAST + _LOCAL_CONTRAST * squares / total


@fused_helper
def _combined(a: Any, s: Any, b: Any, t: Any) -> Any:
    """a s + b t, for two symmetric matrices."""
    return (
        a * s[0] + b * t[0], a * s[1] + b * t[1], a * s[2] + b * t[2],
        a * s[3] + b * t[3], a * s[4] + b * t[4], a * s[5] + b * t[5],
    )  # fmt: skip


@fused_helper
def _inverse_area(s: Any) -> Any:
    trace = s[0] + s[1] + s[2]
    minors = s[0] * s[1] + (s[0] + s[1]) * s[2] - s[3] * s[3] - s[4] * s[4] - s[5] * s[5]
    return 1.0 / sqrt(maximum(minors, trace * trace * 1e-6))


@fused_helper
def _overlap(first: Any, second: Any, d: Any, share: Any) -> Any:
    """The inner product of two projected unit-mass Gaussians whose offset has the outer product `share d`."""
    one = broadcast(1.0)
    s = _combined(one, first, one, second)
    inverse = _inverse_area(s)
    across = s[0] * (d[1] + d[2]) + s[1] * (d[0] + d[2]) + s[2] * (d[0] + d[1])
    across = maximum(across - (s[3] * d[3] + s[4] * d[4] + s[5] * d[5]) * 2.0, 0.0)
    return exp2(maximum(across * inverse * inverse * share * (-0.5 / math.log(2)), -40.0)) * inverse


@fused_helper
def _covariances(table: Any, at: int) -> Any:
    at += COVARIANCE * 2 * LANES
    return (
        load(table, at), load(table, at + 2 * LANES), load(table, at + 4 * LANES),
        load(table, at + 6 * LANES), load(table, at + 8 * LANES), load(table, at + 10 * LANES),
    )  # fmt: skip


@fused_helper
def _column(table: Any, column: int, at: int) -> Any:
    return load(table, column * 2 * LANES + at)


@fused_helper
def _differences(table: Any, column: int, at: int) -> Any:
    return (
        _column(table, column, at) - _column(table, column, 0),
        _column(table, column + 1, at) - _column(table, column + 1, 0),
        _column(table, column + 2, at) - _column(table, column + 2, 0),
    )


@fused_helper
def _merge_cost(table: Any, step: int) -> Any:
    """For the first 16 of 32 clusters, stored by column: the cost of merging with the one `step` on."""
    x, y, z = _differences(table, CENTRE, step)
    offset, one = (x * x, y * y, z * z, x * y, x * z, y * z), broadcast(1.0)
    mass = _column(table, MASS, 0) + _column(table, MASS, step)
    a, b = _column(table, MASS, 0) / mass, _column(table, MASS, step) / mass
    first, second = _covariances(table, 0), _covariances(table, step)
    merged = _combined(one, _combined(a, first, b, second), a * b, offset)
    aa, bb, mm = _column(table, ENERGY, 0), _column(table, ENERGY, step), _inverse_area(merged) * 0.5
    ab = _overlap(first, second, offset, one)
    kept = a * _overlap(first, merged, offset, b * b) + b * _overlap(second, merged, offset, a * a)
    # The last term is above the rounding error, which would let a huge splat swallow small ones for free.
    outline = maximum(a * a * aa + b * b * bb + mm + (a * b * ab - kept) * 2.0, 0.0) + mm * 2e-5
    contrast = a * _column(table, CONTRAST, 0) + b * _column(table, CONTRAST, step)
    red, green, blue = _differences(table, COLOUR, step)
    colour = (red * red + green * green + blue * blue) * (a * b)
    # Where opaque splats overlap, their colours do not mix: the nearer one shows.
    cells = _column(table, CELL, 0), _column(table, CELL, step)
    opaque = (cells[0] - floor(cells[0])) * (cells[1] - floor(cells[1])) * 4.0
    error = (contrast + colour) * outline + colour * (a * b) * maximum(
        aa + bb - ab * (1.0 - opaque) * 2.0, 0.0
    )
    return error * mass * mass * (1.0 + opaque * _OPAQUE_GAIN)


@fused_kernel
def find_partners(clusters: Any, count: int, start: int, stop: int, costs: Any, steps: Any) -> None:
    """For each cluster, the cheapest of the 16 that follow it. `start` is a multiple of 16."""
    table = scratch(_TABLE_SIZE)
    for first in range(start, stop, LANES):
        for half in range(2):
            columns = transpose(load_rows(clusters, (first + half * LANES) * LANES))
            for k in range(LANES):
                store(table, (2 * k + half) * LANES, columns[k])
        least, best = broadcast(NO_PARTNER), broadcast(1)
        for step in range(1, LANES + 1):
            cost = minimum(_merge_cost(table, step), 3e38)
            allowed = floor(_column(table, CELL, step)) == floor(_column(table, CELL, 0))
            better = (cost < least) & allowed & (lane_numbers() + (first + step) < count)
            least, best = where(better, cost, least), where(better, step, best)
        store(costs, first, least)
        store(steps, first, best)


@kernel
def merge_pairs(clusters: Any, offers: Any, steps: Any, alive: Any, taken: Any) -> int:
    """Go through `offers`, and merge each with its partner if both are still free. Returns how many.

    Those offers are moved to the front, and their partners are marked as no longer alive.
    """
    done = 0
    for i in offers:
        j = i + steps[i]
        if taken[i] or taken[j]:
            continue
        taken[i], taken[j], alive[j], offers[done] = True, True, False, i
        done += 1
        share = clusters[j, MASS] / (np.float64(clusters[i, MASS]) + clusters[j, MASS])
        x = clusters[j, CENTRE] - clusters[i, CENTRE]
        y = clusters[j, CENTRE + 1] - clusters[i, CENTRE + 1]
        z = clusters[j, CENTRE + 2] - clusters[i, CENTRE + 2]
        for k in range(COLOUR, COLOUR + 3):
            clusters[i, CONTRAST] += share * (clusters[j, k] - clusters[i, k]) ** 2
        for k, product in enumerate((x * x, y * y, z * z, x * y, x * z, y * z)):
            clusters[i, COVARIANCE + k] += share * product
        for k in range(MASS):
            clusters[i, k] = (1 - share) * clusters[i, k] + share * clusters[j, k]
        clusters[i, CELL] = max(clusters[i, CELL], clusters[j, CELL])
        clusters[i, MASS] += clusters[j, MASS]
        trace = squares = 0.0
        for k in range(COVARIANCE, COVARIANCE + 3):
            trace += clusters[i, k]
            squares += np.float64(clusters[i, k]) ** 2 + 2 * np.float64(clusters[i, k + 3]) ** 2
        clusters[i, ENERGY] = 0.5 / math.sqrt(max((trace * trace - squares) / 2, 1e-6 * trace * trace))
    return done
