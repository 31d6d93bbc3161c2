"""Quaternion arithmetic in NumPy, with parts in the order w, x, y, z."""

from __future__ import annotations

import numpy as np


def rotation_matrices(units: np.ndarray) -> np.ndarray:
    """The (..., 3, 3) matrices of (..., 4) unit quaternions. Their columns are a splat's own axes."""
    w, x, y, z = np.moveaxis(units, -1, 0).copy()
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Products of (..., 4) quaternions."""
    (w, x, y, z), (p, q, r, s) = np.moveaxis(a, -1, 0), np.moveaxis(b, -1, 0)
    return np.stack(
        [
            w * p - x * q - y * r - z * s,
            w * q + x * p + y * s - z * r,
            w * r - x * s + y * p + z * q,
            w * s + x * r - y * q + z * p,
        ],
        -1,
    )
