"""Helpers for kernels that go between a splat's scales and rotation, and its axes as a 3×3 matrix."""

from __future__ import annotations

import math

import numpy as np

from splatpack.runtime.jit import helper, kernel

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]


@helper
def unit_axes(rotations: np.ndarray, row: int) -> tuple[Vector, Vector, Vector]:
    """The directions of a splat's three local axes, in float64. A zero quaternion is the identity."""
    w, x = np.float64(rotations[row, 0]), np.float64(rotations[row, 1])
    y, z = np.float64(rotations[row, 2]), np.float64(rotations[row, 3])
    square = w * w + x * x + y * y + z * z
    s = 0.0 if square == 0 else 2 / square
    return (
        (1 - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y)),
        (s * (x * y - w * z), 1 - s * (x * x + z * z), s * (y * z + w * x)),
        (s * (x * z + w * y), s * (y * z - w * x), 1 - s * (x * x + y * y)),
    )


@helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@helper
def _make_orthogonal(a: Vector, b: Vector) -> tuple[Vector, Vector, bool]:
    """One Jacobi rotation, by the smaller angle, so that a short axis stays the short one."""
    aa, bb, ab = dot(a, a), dot(b, b), dot(a, b)
    if not ab * ab > 1e-14 * aa * bb:
        return a, b, False
    half = (bb - aa) / 2
    t = ab / (half + math.copysign(math.sqrt(half * half + ab * ab), half))
    c = 1 / math.sqrt(1 + t * t)
    s = c * t
    return (
        (c * a[0] - s * b[0], c * a[1] - s * b[1], c * a[2] - s * b[2]),
        (s * a[0] + c * b[0], s * a[1] + c * b[1], s * a[2] + c * b[2]),
        True,
    )


@helper
def _quaternion(a: Vector, b: Vector, c: Vector) -> Quaternion:
    """A quaternion, not of unit length, for right-handed unit axes."""
    if c[2] < 0:
        if a[0] > b[1]:
            return b[2] - c[1], 1 + a[0] - b[1] - c[2], a[1] + b[0], c[0] + a[2]
        return c[0] - a[2], a[1] + b[0], 1 - a[0] + b[1] - c[2], b[2] + c[1]
    if a[0] < -b[1]:
        return a[1] - b[0], c[0] + a[2], b[2] + c[1], 1 - a[0] - b[1] + c[2]
    return 1 + a[0] + b[1] + c[2], b[2] - c[1], c[0] - a[2], a[1] - b[0]


@kernel(no_cpython_wrapper=True)
def principal_axes(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Quaternion]:
    """Scales and unit quaternion of the Gaussian with covariance aaᵀ + bbᵀ + ccᵀ, of full rank.

    One-sided Jacobi, which keeps the relative precision of very thin axes.
    """
    for _ in range(12):
        a, b, first = _make_orthogonal(a, b)
        a, c, second = _make_orthogonal(a, c)
        b, c, third = _make_orthogonal(b, c)
        if not (first or second or third):
            break
    lengths = (math.sqrt(dot(a, a)), math.sqrt(dot(b, b)), math.sqrt(dot(c, c)))
    a, b = scaled(a, 1 / lengths[0]), scaled(b, 1 / lengths[1])
    c = (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])
    w, x, y, z = _quaternion(a, b, c)
    unit = 1 / math.sqrt(w * w + x * x + y * y + z * z)
    return lengths, (w * unit, x * unit, y * unit, z * unit)
