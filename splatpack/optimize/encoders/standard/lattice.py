"""Rounding positions and rotations to the lattice point that looks best, which need not be the nearest."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from splatpack.kernels.quaternions import multiply, rotation_matrices
from splatpack.kernels.simd import LANES, broadcast, fused_kernel, load, minimum, store, where
from splatpack.optimize.encoders.standard.goals import Aims
from splatpack.runtime.threads import split_rows

SLIDE, _EVEN_SHIFT = 0.1, 0.3
"""Even a slide along a splat changes the order of blending. These shares of its mean weight count for any
move: in picking a lattice point, and in picking the lattice."""
_AROUND = (np.indices((3, 3, 3)).reshape(3, -1).T[np.r_[13, :13, 14:27]] - 1).astype(np.float32)
_FLAT_AROUND = _AROUND[_AROUND[:, 2] == 0]
_PRODUCTS = multiply(np.arange(1, 5), np.eye(4, dtype=int)[1:])
_TIMES_UNITS, _UNIT_SIGNS = abs(_PRODUCTS) - 1, np.sign(_PRODUCTS).astype(float)
"""A quaternion times i, j or k is its own parts in another order, and with these signs."""


class QuaternionParts(NamedTuple):
    """How a quaternion's x, y and z are stored: a number in `span` stands for `(number - zero) * unit`."""

    zero: float
    unit: float
    span: tuple[int, int]
    as_angle: bool = False
    """Whether their length is half the angle of the turn, and not the sine of that."""

    def units_at(self, rotations: np.ndarray) -> np.ndarray:
        return self.unit * np.sinc(np.arccos(rotations[:, :1].clip(-1, 1)) / np.pi * self.as_angle)


def position_weights(goals: Aims) -> np.ndarray:
    """(n,): the weight of a round splat that needs as fine a lattice, after `snap_positions`."""
    weights = goals.shift_weights
    return np.cbrt((weights + _EVEN_SHIFT * weights.mean(axis=1, keepdims=True)).prod(axis=1))


def snap_positions(goals: Aims, exact: np.ndarray, cell_sizes: np.ndarray) -> np.ndarray:
    """Whole numbers for (n, 3) `exact` coordinates, on a lattice whose cells have these sizes in the scene.

    A slide along a splat hardly shows, so a farther point in its plane often beats the nearest.
    """
    axes = rotation_matrices(goals.rotations).T
    weights = goals.shift_weights + SLIDE * goals.shift_weights.mean(axis=1, keepdims=True)
    return _snap(exact, axes * np.sqrt(weights.T)[:, None] * cell_sizes.T, _AROUND)


def snap_rotations(goals: Aims, steps: np.ndarray, parts: QuaternionParts) -> np.ndarray:
    """(n, 3) numbers for x, y and z, on a lattice whose (3,) `steps` are near multiples of the unit.

    The twist about the pole is rounded first, and the tilt is then found for that twist.
    """
    steps, middle = np.maximum(np.rint(steps / parts.unit), 1), np.ceil(parts.zero)
    w, z, units = goals.rotations[:, 0], goals.rotations[:, 3], parts.units_at(goals.rotations)[:, 0]
    twists = middle + steps[2] * np.rint((z / units + parts.zero - middle) / steps[2])
    reach = np.hypot(w, z)
    wanted = (twists.clip(*parts.span) - parts.zero) * units / reach
    angle = np.arcsin(wanted.clip(-0.85, 0.85)) - np.arcsin(z / reach)
    turned = multiply(goals.rotations, np.stack([np.cos(angle), 0 * angle, 0 * angle, np.sin(angle)], 1))
    rows = turn_rows(turned, goals.turn_weights)
    slopes = rows[:, :, 1:] - rows[:, :, :1] * (turned[:, 1:] / turned[:, :1])[:, None]
    exact = (turned[:, 1:] / parts.units_at(turned) + parts.zero - middle) / steps
    numbers = _snap(exact, (slopes * steps).transpose(1, 2, 0), _FLAT_AROUND)
    return (middle + steps * numbers).clip(*parts.span).astype(np.int32)


def turn_rows(rotations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(n, 3, 4): the error of storing another quaternion is the sum of its squared products with these."""
    return (rotations.take(_TIMES_UNITS, 1) * _UNIT_SIGNS) * (2 * np.sqrt(weights))[:, :, None]


def _snap(exact: np.ndarray, metric: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Of the nearest point and `moves` from it, the one whose miss is shortest through (3, 3, n) `metric`."""
    nearest, count = np.rint(exact), len(exact)
    columns = np.zeros((12, count + LANES), np.float32)
    columns[:9, :count] = (metric / (np.abs(metric).max(axis=(0, 1)) + 1e-300)).reshape(9, count)
    columns[9:, :count] = (nearest - exact).T
    chosen = np.empty(count + LANES, np.float32)
    split_rows(lambda a, b: _best_moves(columns, moves, chosen, a, b), count)
    return nearest + moves[chosen[:count].astype(np.intp)]


@fused_kernel
def _best_moves(columns: Any, moves: Any, chosen: Any, start: int, stop: int) -> None:
    width = columns.shape[1]
    for n in range(start, stop, LANES):
        best, least = broadcast(0.0), broadcast(np.inf)
        for move in range(len(moves)):
            x = load(columns, 9 * width + n) + moves[move, 0]
            y = load(columns, 10 * width + n) + moves[move, 1]
            z = load(columns, 11 * width + n) + moves[move, 2]
            error = broadcast(0.0)
            for at in range(n, n + 9 * width, 3 * width):
                miss = (
                    load(columns, at) * x + load(columns, at + width) * y + load(columns, at + 2 * width) * z
                )
                error += miss * miss
            best, least = where(error < least, np.float32(move), best), minimum(error, least)
        store(chosen, n, best)
