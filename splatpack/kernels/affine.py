"""Moving splats by an affine matrix: centres, shapes and SH together."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from splatpack.errors import OptionError
from splatpack.kernels.checks import as_array
from splatpack.kernels.ellipsoid import Vector, principal_axes, scaled, unit_axes
from splatpack.kernels.sh_rotation import apply_sh_matrix, sh_rotation_matrix
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows

# Axes thinner than e^-40 of the longest are widened while they are turned, then narrowed again.
_THINNEST = -40.0


class AffineTransform:
    """x → A x + t, from a 3×3, 3×4 or 4×4 matrix that acts on column vectors. Build once, apply to blocks.

    Covariances become A Σ Aᵀ. SH follow the rotation or mirror nearest to A, which is exact unless A
    stretches unevenly. Attributes that the matrix leaves alone are returned as they came.
    """

    def __init__(self, matrix: ArrayLike) -> None:
        given = np.asarray(matrix, np.float64)
        if given.shape not in ((3, 3), (3, 4), (4, 4)) or not np.isfinite(given).all():
            raise OptionError("a transform must be a 3×3, 3×4 or 4×4 matrix of finite numbers")
        self.matrix = np.eye(4)
        self.matrix[: given.shape[0], : given.shape[1]] = given
        self.linear = self.matrix[:3, :3].copy()
        left, stretches, right = np.linalg.svd(self.linear)
        if not np.allclose(self.matrix[3], [0, 0, 0, 1]) or not stretches[2] > 1e-12 * stretches[0]:
            raise OptionError("a transform must be affine, and must not flatten the scene")
        self.orthogonal = (left @ right).round(15)
        self.scale = float(stretches[1]) if stretches[2] > (1 - 1e-6) * stretches[0] else None
        """The factor on all lengths; None when it depends on the direction."""
        self._sh_matrices: dict[int, np.ndarray] = {}
        # A Gaussian is its own image through its centre, so a mirror acts as the opposite matrix does.
        self._turn = _left_product(self.orthogonal * np.sign(np.linalg.det(self.orthogonal)))

    def __call__(
        self, positions: np.ndarray, log_scales: np.ndarray, rotations: np.ndarray, sh_rest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The four attributes, moved."""
        return self.points(positions), *self.shapes(log_scales, rotations), self.sh(sh_rest)

    def points(self, positions: np.ndarray) -> np.ndarray:
        """(n, 3) float32 centres, worked out in float64."""
        positions = as_array(positions, np.float32, "positions", 3)
        if np.array_equal(self.matrix, np.eye(4)):
            return positions
        moved = np.empty_like(positions)
        split_rows(lambda a, b: _move(positions[a:b], self.matrix, moved[a:b]), len(positions))
        return moved

    def shapes(self, log_scales: np.ndarray, rotations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(n, 3) log scales and (n, 4) wxyz quaternions. A 2DGS disc stays a disc."""
        log_scales = as_array(log_scales, np.float32, "log_scales", 3)
        rotations = as_array(rotations, np.float32, "rotations", 4)
        if len(log_scales) != len(rotations):
            raise OptionError(f"{len(log_scales)} scales do not match {len(rotations)} rotations")
        turned = np.empty_like(rotations)
        if self.scale is None:
            sized = np.empty_like(log_scales)
            split_rows(
                lambda a, b: _stretch(log_scales[a:b], rotations[a:b], self.linear, sized[a:b], turned[a:b]),
                len(rotations),
            )
            return sized, turned
        if abs(self.scale - 1) > 1e-9:
            log_scales = log_scales + np.float32(math.log(self.scale))
        if np.array_equal(self._turn, np.eye(4)):
            return log_scales, rotations
        split_rows(lambda a, b: _turn(rotations[a:b], self._turn, turned[a:b]), len(rotations))
        return log_scales, turned

    def sh(self, sh_rest: np.ndarray) -> np.ndarray:
        """(n, 3, k) higher SH."""
        degree = math.isqrt(sh_rest.shape[-1] + 1) - 1
        if degree not in self._sh_matrices:
            self._sh_matrices[degree] = sh_rotation_matrix(self.orthogonal, degree)
        return apply_sh_matrix(sh_rest, self._sh_matrices[degree])


def _left_product(rotation: np.ndarray) -> np.ndarray:
    """The 4×4 matrix that multiplies a wxyz quaternion, from the left, by that of `rotation`."""
    spin = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    trace = np.trace(rotation)
    outer = np.block([[1 + trace, spin], [spin[:, None], rotation + rotation.T + (1 - trace) * np.eye(3)]])
    largest = outer[outer.diagonal().argmax()]
    w, x, y, z = largest / np.linalg.norm(largest)
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])


@helper
def _times(matrix: np.ndarray, v: Vector) -> Vector:
    return (
        matrix[0, 0] * v[0] + matrix[0, 1] * v[1] + matrix[0, 2] * v[2],
        matrix[1, 0] * v[0] + matrix[1, 1] * v[1] + matrix[1, 2] * v[2],
        matrix[2, 0] * v[0] + matrix[2, 1] * v[1] + matrix[2, 2] * v[2],
    )


@kernel
def _move(positions: np.ndarray, matrix: np.ndarray, moved: np.ndarray) -> None:
    for i in range(len(positions)):
        x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
        for k in range(3):
            moved[i, k] = matrix[k, 0] * x + matrix[k, 1] * y + matrix[k, 2] * z + matrix[k, 3]


@kernel
def _turn(rotations: np.ndarray, product: np.ndarray, turned: np.ndarray) -> None:
    for i in range(len(rotations)):
        w, x, y, z = rotations[i, 0], rotations[i, 1], rotations[i, 2], rotations[i, 3]
        if w == 0 and x == 0 and y == 0 and z == 0:
            w = np.float32(1)
        for k in range(4):
            turned[i, k] = product[k, 0] * w + product[k, 1] * x + product[k, 2] * y + product[k, 3] * z


@kernel
def _stretch(
    log_scales: np.ndarray, rotations: np.ndarray, linear: np.ndarray, sized: np.ndarray, turned: np.ndarray
) -> None:
    for i in range(len(log_scales)):
        longest = np.float64(max(log_scales[i, 0], log_scales[i, 1], log_scales[i, 2]))
        if not math.isfinite(longest):
            longest = np.float64(0)
        relative = (
            min(max(log_scales[i, 0] - longest, _THINNEST), 0.0),
            min(max(log_scales[i, 1] - longest, _THINNEST), 0.0),
            min(max(log_scales[i, 2] - longest, _THINNEST), 0.0),
        )
        a, b, c = unit_axes(rotations, i)
        lengths, quaternion = principal_axes(
            scaled(_times(linear, a), math.exp(relative[0])),
            scaled(_times(linear, b), math.exp(relative[1])),
            scaled(_times(linear, c), math.exp(relative[2])),
        )
        for k in range(3):
            sized[i, k] = log_scales[i, k] + (math.log(lengths[k]) - relative[k])
        for k in range(4):
            turned[i, k] = quaternion[k]
