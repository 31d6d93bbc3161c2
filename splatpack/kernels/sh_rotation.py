"""Turning and mirroring spherical harmonics of degree 0 to 4.

The band matrices come from the recurrence of Ivanic and Ruedenberg, "Rotation Matrices for Real
Spherical Harmonics" (1996). Band l is a polynomial of degree l in the 3×3 matrix, so the same
recurrence serves mirrors.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from splatpack.errors import OptionError
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows

_DIRECTIONS = {"R": (0, 1), "L": (0, -1), "D": (1, 1), "U": (1, -1), "F": (2, 1), "B": (2, -1)}


def axes_matrix(source: str, target: str) -> np.ndarray:
    """The 3×3 matrix that takes coordinates in the `source` axes to the `target` axes.

    A name gives the directions of +x, +y and +z, one each from Right/Left, Up/Down and Front/Back:
    "RDF" is the trainer's custom, "RUB" OpenGL's. It mirrors when the two differ in handedness.
    """
    return _frame(target).T @ _frame(source)


def _frame(name: str) -> np.ndarray:
    letters = name.upper()
    if sorted(_DIRECTIONS.get(letter, (-1, 0))[0] for letter in letters) != [0, 1, 2]:
        raise OptionError(f"{name!r} does not name axes; give one each of R/L, U/D and F/B, such as RUB")
    frame = np.zeros((3, 3))
    for column, letter in enumerate(letters):
        row, sign = _DIRECTIONS[letter]
        frame[row, column] = sign
    return frame


def sh_rotation_matrix(orthogonal: ArrayLike, degree: int) -> np.ndarray:
    """The (k, k) block-diagonal matrix D for the higher SH of a scene turned by `orthogonal`.

    With coefficients `D @ c`, a splat shows along `orthogonal @ d` the colour that `c` showed along d.
    """
    turn = np.asarray(orthogonal, np.float64)
    if turn.shape != (3, 3) or not np.allclose(turn @ turn.T, np.eye(3), atol=1e-4):
        raise OptionError("SH can only be turned by a 3×3 rotation or mirror matrix")
    first = band = turn[np.ix_([1, 2, 0], [1, 2, 0])]
    size = (degree + 1) ** 2 - 1
    matrix = np.zeros((size, size))
    for order in range(1, degree + 1):
        if order > 1:
            band = _next_band(first, band, order)
        # The trainer's basis has the Condon-Shortley sign, which the recurrence leaves out.
        signs = (-1.0) ** np.arange(-order, order + 1)
        rows = slice(order**2 - 1, (order + 1) ** 2 - 1)
        matrix[rows, rows] = band * np.outer(signs, signs)
    return matrix.round(14) + 0.0  # Axis flips and swaps then move coefficients exactly.


def _next_band(first: np.ndarray, previous: np.ndarray, order: int) -> np.ndarray:
    def p(i: int, m: int) -> np.ndarray:
        if abs(m) >= order:
            return np.zeros(2 * order + 1)
        (y, z, x), row = first[i + 1], previous[m + order - 1]
        return np.r_[x * row[0] + y * row[-1], z * row, x * row[-1] - y * row[0]]

    rows = []
    for m in range(-order, order + 1):
        a = abs(m)
        if m == 0:
            v, w = -math.sqrt(2) * (p(1, 1) + p(-1, -1)), 0 * p(0, 0)
        elif m > 0:
            v = math.sqrt(2) * p(1, 0) if m == 1 else p(1, m - 1) - p(-1, 1 - m)
            w = p(1, m + 1) + p(-1, -m - 1)
        else:
            v = math.sqrt(2) * p(-1, 0) if m == -1 else p(1, m + 1) + p(-1, -m - 1)
            w = p(1, m - 1) - p(-1, 1 - m)
        rows.append(
            math.sqrt(order**2 - m**2) * p(0, m)
            + math.sqrt((order + a - 1) * (order + a)) / 2 * v
            - math.sqrt((order - a - 1) * (order - a)) / 2 * w
        )
    squares = order**2 - np.arange(-order, order + 1.0) ** 2
    squares[[0, -1]] = 2 * order * (2 * order - 1)
    return np.array(rows) / np.sqrt(squares)


def rotate_sh(sh_rest: np.ndarray, orthogonal: ArrayLike) -> np.ndarray:
    """(n, 3, k) higher SH of a scene that is turned or mirrored by the 3×3 matrix `orthogonal`."""
    degree = math.isqrt(sh_rest.shape[-1] + 1) - 1
    return apply_sh_matrix(sh_rest, sh_rotation_matrix(orthogonal, degree))


def apply_sh_matrix(sh_rest: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`sh_rest @ matrix.T` for a matrix from `sh_rotation_matrix`, which many blocks can share."""
    sh_rest = np.ascontiguousarray(sh_rest, np.float32)
    size = len(matrix)
    if sh_rest.shape[1:] != (3, size) or size not in (0, 3, 8, 15, 24):
        raise OptionError(f"sh_rest has shape {sh_rest.shape}, expected (n, 3, 0|3|8|15|24)")
    if np.array_equal(matrix, np.eye(size)):
        return sh_rest
    matrix = np.ascontiguousarray(matrix, np.float32)
    source = sh_rest.reshape(len(sh_rest), 3 * size)
    result = np.empty_like(source)
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        signs = np.tile(matrix.diagonal(), 3)
        split_rows(lambda a, b: np.multiply(source[a:b], signs, out=result[a:b]), len(source))
    else:
        split_rows(lambda a, b: _multiply(source[a:b].ravel(), matrix, result[a:b].ravel()), len(source))
    return result.reshape(sh_rest.shape)


@helper
def _multiply_band(source: np.ndarray, matrix: np.ndarray, at: int, band: int, result: np.ndarray) -> None:
    """`band` is a constant at each call, so that both loops unroll. Unsigned indices never wrap."""
    start = band * band - 1
    for row in range(start, start + 2 * band + 1):
        total = np.float32(0)
        for column in range(start, start + 2 * band + 1):
            total += matrix[row, column] * source[np.uint64(at + column)]
        result[np.uint64(at + row)] = total


@kernel
def _multiply(source: np.ndarray, matrix: np.ndarray, result: np.ndarray) -> None:
    size = len(matrix)
    for at in range(0, len(source), size):
        _multiply_band(source, matrix, at, np.int64(1), result)
        if size >= 8:
            _multiply_band(source, matrix, at, np.int64(2), result)
        if size >= 15:
            _multiply_band(source, matrix, at, np.int64(3), result)
        if size >= 24:
            _multiply_band(source, matrix, at, np.int64(4), result)
