"""The real spherical harmonics of degrees 1 to 4, in the order and with the signs of the trainer."""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.kernels.simd import LANES, fused_helper, store, transpose

BASIS_SCRATCH = 2 * LANES * LANES
"""Floats that `store_basis_rows` needs."""


def _polynomials(x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    """The first 16 and the last 8 functions. Runs on NumPy arrays and on SIMD vectors alike."""
    xx, yy, zz = x * x, y * y, z * z
    cos2, sin2, ring = xx - yy, x * y, xx + yy
    cos3, sin3 = x * (xx - 3.0 * yy), y * (3.0 * xx - yy)
    third, fourth, tilt = 4.0 * zz - ring, 6.0 * zz - ring, z * (4.0 * zz - 3.0 * ring)
    return (
        -0.4886025119029199 * y,
        0.4886025119029199 * z,
        -0.4886025119029199 * x,
        1.0925484305920792 * sin2,
        -1.0925484305920792 * y * z,
        0.31539156525252005 * (2.0 * zz - ring),
        -1.0925484305920792 * x * z,
        0.5462742152960396 * cos2,
        -0.5900435899266435 * sin3,
        2.890611442640554 * sin2 * z,
        -0.4570457994644658 * y * third,
        0.3731763325901154 * z * (2.0 * zz - 3.0 * ring),
        -0.4570457994644658 * x * third,
        1.445305721320277 * z * cos2,
        -0.5900435899266435 * cos3,
        2.5033429417967046 * sin2 * cos2,
    ), (
        -1.7701307697799304 * sin3 * z,
        0.9461746957575601 * sin2 * fourth,
        -0.6690465435572892 * y * tilt,
        0.10578554691520431 * (8.0 * zz * (zz - 3.0 * ring) + 3.0 * ring * ring),
        -0.6690465435572892 * x * tilt,
        0.47308734787878004 * cos2 * fourth,
        -1.7701307697799304 * cos3 * z,
        0.6258357354491761 * (cos2 * cos2 - 4.0 * sin2 * sin2),
    )


basis_vectors = fused_helper(_polynomials)


def sh_basis(directions: np.ndarray, degree: int) -> np.ndarray:
    """The (..., (degree + 1)² - 1) values that multiply `sh_rest`, along (..., 3) unit directions."""
    first, last = _polynomials(*np.moveaxis(np.asarray(directions), -1, 0))
    return np.stack([*first, *last], -1)[..., : (degree + 1) ** 2 - 1]


@fused_helper
def store_basis_rows(x: Any, y: Any, z: Any, count: int, out: np.ndarray) -> None:
    """Put unit direction n's first 16 values at `out[16 n]`, and any others at `out[256 + 16 n]`."""
    first, last = basis_vectors(x, y, z)
    store(out, 0, transpose(first))
    if count > LANES:
        store(out, LANES * LANES, transpose(last))
