"""Lowering the SH degree so that the kept bands stand in for the dropped ones where a splat is seen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from splatpack.kernels.directions import cell_products
from splatpack.optimize.encoders.base import Measured
from splatpack.runtime.threads import split_rows
from splatpack.scene import SH_C0, SH_COEFFICIENTS

_EVERYWHERE = 0.02  # The weight of all directions alike, which keeps the fit tame where nobody looked.


def lower_degree(measured: Measured, degree: int) -> Measured:
    """Each splat's colour at `degree`, by least squares over the directions that it was seen from."""
    splats, sensitivity = measured
    if degree >= splats.sh_degree:
        return measured
    kept = SH_COEFFICIENTS[degree] + 1
    products = cell_products(splats.sh_degree)[:, :kept].astype(np.float32)
    sh_dc, sh_rest = splats.sh_dc.copy(), splats.sh_rest[:, :, : kept - 1].copy()

    def fit(start: int, stop: int) -> None:
        shares = np.square(sensitivity.directions[start:stop], dtype=np.float32) + 1
        shares += _EVERYWHERE * shares.mean(1, keepdims=True)
        gram = np.einsum("nc,ck->nk", shares, products.reshape(len(products), -1))
        gram = gram.reshape(-1, *products.shape[1:])
        dropped = splats.sh_rest[start:stop, :, kept - 1 :].transpose(0, 2, 1)
        extra = np.linalg.solve(gram[:, :, :kept], gram[:, :, kept:] @ dropped)
        sh_dc[start:stop] += extra[:, 0] / SH_C0
        sh_rest[start:stop] += extra[:, 1:].transpose(0, 2, 1)

    split_rows(fit, len(splats), 8192)
    directions = sensitivity.directions if degree else sensitivity.directions[:, :0]
    return Measured(splats.replace(sh_dc=sh_dc, sh_rest=sh_rest), replace(sensitivity, directions=directions))
