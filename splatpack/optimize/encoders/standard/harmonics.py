"""The error of giving a splat other higher SH, along the directions that it is seen from.

The mean of that error goes into the base colour. What is left is a quadratic in the new coefficients, so it
is the dot product of a row of `terms` for the splat and a row of `products` for the coefficients. The
terms of several splats add up to those of the group.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from splatpack.kernels.directions import cell_products
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.encoders.standard.goals import best_steps, in_bits
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows

EVERYWHERE = 0.05
"""The weight of all directions alike, which keeps colours tame where nobody looked."""
_GAIN = 1.3
"""Neighbours that share an entry err alike, and such errors add up faster than their squares."""
_COSTS = 1 + 2 * np.log2(1 + np.arange(256.0))
"""About the bits of a coefficient, by its size in steps."""
_GRAIN = 4096
_SWEEPS = 4
_LARGEST = 1e3
_TYPICAL_VALUE = 0.1


class Ladder(NamedTuple):
    """How a format stores a coefficient: the byte 128 is zero."""

    unit: float
    from_green: bool
    """Whether red and blue cost only their difference from green."""

    def values(self, entries: np.ndarray) -> np.ndarray:
        return (entries.astype(np.float32) - 128) * np.float32(self.unit)


def terms_of(region: Measured, rows: np.ndarray, price: float) -> tuple[np.ndarray, np.ndarray]:
    """(n, width) terms, and the (n, k) mean of each basis function over the splat's views.

    Terms are the upper triangle of the quadratic's matrix, its three slopes, its constant, and a count.
    """
    splats, sensitivity = region
    k = splats.sh_rest.shape[2]
    upper = np.triu_indices(k + 1)
    cells = np.ascontiguousarray(cell_products(splats.sh_degree)[:, upper[0], upper[1]], np.float32)
    terms = np.empty((len(rows), k * (k + 7) // 2 + 2), np.float32)
    means = np.empty((len(rows), k), np.float32)

    def fill(start: int, stop: int) -> None:
        own = rows[start:stop]
        shares = np.square(sensitivity.directions[own], dtype=np.float32) + 1
        shares += EVERYWHERE * shares.mean(axis=1, keepdims=True)
        weights = (in_bits(sensitivity.colour[own], price) * _GAIN).clip(1e-9, 1e15).astype(np.float32)
        sh = splats.sh_rest[own].clip(-_LARGEST, _LARGEST)
        moments = np.empty(cells.shape[1], np.float32)
        _fill_terms(shares, cells, sh, weights, moments, terms[start:stop], means[start:stop])

    split_rows(fill, len(rows), _GRAIN)
    return terms, means


def products_of(values: np.ndarray, bits: np.ndarray | float) -> np.ndarray:
    """(n, width) for (n, 3, k) coefficients. `bits` is added to the error once for each splat."""
    first, second = np.triu_indices(values.shape[2])
    squares = np.einsum("nca,ncb->nab", values, values)[:, first, second] * (1 + (first != second))
    slopes = -2 * values.reshape(len(values), 3 * values.shape[2])
    return np.column_stack(
        [squares, slopes, np.ones(len(values)), np.broadcast_to(bits, len(values))]
    ).astype(np.float32)


def best_values(terms: np.ndarray, k: int) -> np.ndarray:
    """The (n, 3, k) coefficients of least error, drawn towards zero where they would not repay their bits."""
    matrices, slopes = _unpacked(terms, k)
    ridge = 1 / (2 * math.log(2) * _TYPICAL_VALUE**2) + 1e-6 * np.einsum("nkk->n", matrices)
    matrices += ridge[:, None, None] * np.eye(k)
    return np.linalg.solve(matrices, slopes.transpose(0, 2, 1)).transpose(0, 2, 1)


def round_values(terms: np.ndarray, k: int, ladder: Ladder) -> tuple[np.ndarray, np.ndarray]:
    """(n, 3, k) bytes of least error plus bits, and about how many bits each row takes."""
    matrices, slopes = _unpacked(terms, k)
    matrices, slopes = matrices * ladder.unit**2, slopes * ladder.unit
    steps = best_steps(np.einsum("nkk->n", matrices) / k + 1e-30)
    steps = np.exp2(np.rint(np.log2(steps)).clip(0, 6))
    numbers, bits = np.ascontiguousarray(best_values(terms, k) / ladder.unit), np.empty(len(terms))
    _descend(matrices, slopes, steps, _COSTS, ladder.from_green, _SWEEPS, numbers, bits)
    return (numbers + 128).astype(np.uint8), bits


def round_freely(terms: np.ndarray, values: np.ndarray, ladder: Ladder) -> np.ndarray:
    """(n, 3, k) bytes of least error near `values`, for a format in which all bytes cost the same."""
    matrices, slopes = _unpacked(terms, values.shape[2])
    numbers, spare = values / np.float64(ladder.unit), np.empty(len(terms))
    steps, costs = np.ones(len(terms)), np.zeros(256)
    _descend(matrices * ladder.unit**2, slopes * ladder.unit, steps, costs, False, 2, numbers, spare)
    return (numbers + 128).astype(np.uint8)


def _unpacked(terms: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(k)
    places = np.empty((k, k), np.intp)
    places[first, second] = places[second, first] = np.arange(len(first))
    return terms.take(places, axis=1).astype(float), terms[:, len(first) : -2].reshape(-1, 3, k).astype(float)


@kernel(fastmath={"reassoc", "contract"})
def _fill_terms(shares: Any, cells: Any, sh: Any, weights: Any, moments: Any, terms: Any, means: Any) -> None:
    k, width = np.uint64(sh.shape[2]), np.uint64(cells.shape[1])
    slopes, one = width - k - np.uint64(1), np.uint64(1)
    for n in range(len(sh)):
        for j in range(width):
            moments[j] = 0
        for cell in range(len(cells)):
            share = shares[n, cell]
            for j in range(width):
                moments[j] += share * cells[cell, j]
        inverse, at, weight = np.float32(1) / moments[0], np.uint64(0), weights[n]
        for a in range(k):
            means[n, a] = moments[one + a] * inverse
            terms[n, slopes + a] = terms[n, slopes + k + a] = terms[n, slopes + k + k + a] = 0
        constant = np.float32(0)
        for a in range(k):
            for b in range(a, k):
                terms[n, at] = entry = weight * (moments[one + k + at] * inverse - means[n, a] * means[n, b])
                at += one
                for c in range(np.uint64(3)):
                    terms[n, slopes + c * k + a] += entry * sh[n, c, b]
                    terms[n, slopes + c * k + b] += entry * sh[n, c, a] if a != b else np.float32(0)
            for c in range(np.uint64(3)):
                constant += terms[n, slopes + c * k + a] * sh[n, c, a]
        terms[n, -2], terms[n, -1] = constant, 1


@helper
def _cheapest(exact: float, weight: float, step: float, free: int, costs: Any) -> tuple[int, float]:
    """Down, up or to `free`, in steps, staying within a byte. Gives the number, and its error plus bits."""
    best, least = free, weight * (free - exact) ** 2 + costs[0]
    for up in range(2):
        number = int(min(max(math.floor(exact) + up, -128 // step), 127 // step))
        cost = weight * (number - exact) ** 2 + costs[abs(number - free)]
        if cost < least:
            best, least = number, cost
    return best, least


@kernel
def _descend(
    matrices: Any, slopes: Any, steps: Any, costs: Any, from_green: bool, sweeps: int, numbers: Any, bits: Any
) -> None:
    """Coordinate descent on one coefficient's three channels at a time."""
    k = matrices.shape[1]
    for n in range(len(numbers)):
        step = steps[n]
        for _ in range(sweeps):
            bits[n] = 0
            for a in range(k):
                curve = matrices[n, a, a] + 1e-30
                red, green, blue = slopes[n, 0, a], slopes[n, 1, a], slopes[n, 2, a]
                for b in range(k):
                    other = matrices[n, a, b] * (a != b)
                    red, green = red - other * numbers[n, 0, b], green - other * numbers[n, 1, b]
                    blue -= other * numbers[n, 2, b]
                red, green, blue = red / curve / step, green / curve / step, blue / curve / step
                weight, least, best = curve * step * step, np.inf, (0, 0, 0)
                for candidate in range(3):
                    g = int(min(max(math.floor(green) + candidate, -128 // step), 127 // step))
                    g *= candidate < 2
                    r, red_cost = _cheapest(red, weight, step, g * from_green, costs)
                    b, blue_cost = _cheapest(blue, weight, step, g * from_green, costs)
                    cost = weight * (g - green) ** 2 + costs[abs(g)] + red_cost + blue_cost
                    if cost < least:
                        least, best = cost, (r, g, b)
                r, g, b = best
                numbers[n, 0, a], numbers[n, 1, a], numbers[n, 2, a] = r * step, g * step, b * step
                bits[n] += costs[abs(g)] + costs[abs(r - g * from_green)] + costs[abs(b - g * from_green)]
