"""The sphere of directions cut into 64 cells: an 8 × 8 grid on the unfolded octahedron."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from splatpack.kernels.sh_basis import sh_basis
from splatpack.kernels.simd import absolute, floor, fused_helper, maximum, minimum, where

CELLS = 64
_SIDE = 8
_BLUR_RADIANS = 0.2


@fused_helper
def cell_of(x: Any, y: Any, z: Any) -> Any:
    """The cells of 16 directions of any length, as floats."""
    inverse = 1.0 / (absolute(x) + absolute(y) + absolute(z))
    u, v = absolute(x) * inverse, absolute(y) * inverse
    u, v = where(z < 0.0, 1.0 - v, u), where(z < 0.0, 1.0 - u, v)
    return _grid_line(where(x < 0.0, -u, u)) + _grid_line(where(y < 0.0, -v, v)) * _SIDE


@fused_helper
def _grid_line(coordinate: Any) -> Any:
    return minimum(maximum(floor((coordinate + 1.0) * (_SIDE / 2)), 0.0), _SIDE - 1.0)


def cell_centres() -> np.ndarray:
    """(CELLS, 3) unit vectors."""
    v, u = (np.indices((_SIDE, _SIDE)).reshape(2, -1) + 0.5) * (2 / _SIDE) - 1
    z = 1 - abs(u) - abs(v)
    x, y = np.where(z < 0, np.sign([u, v]) * (1 - abs(np.array([v, u]))), [u, v])
    return unit(np.stack([x, y, z], 1))


def spiral(count: int) -> np.ndarray:
    """(count, 3) unit vectors spread evenly over the sphere."""
    z, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z], 1)


def unit(vectors: np.ndarray) -> np.ndarray:
    """`vectors` at length 1 along their last axis. Zeros stay zeros."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


@cache
def cell_products(degree: int) -> np.ndarray:
    """(CELLS, k + 1, k + 1): the mean of y yᵀ around each cell, where y is 1 and then the higher SH basis.

    A colour function with coefficients c has the mean square `c @ products[cell] @ c` there.
    """
    directions = spiral(2048)
    y = np.column_stack([np.ones(len(directions)), sh_basis(directions, degree)])
    weights = np.exp((np.einsum("cx,dx->cd", cell_centres(), directions) - 1) / _BLUR_RADIANS**2)
    products = np.einsum("cd,dn->cn", weights, (y[:, :, None] * y[:, None]).reshape(len(y), -1))
    return (products / weights.sum(1, keepdims=True)).reshape(CELLS, y.shape[1], y.shape[1])
