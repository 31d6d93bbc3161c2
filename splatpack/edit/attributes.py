"""Edits that change how each splat's values are held."""

from __future__ import annotations

import numpy as np

from splatpack.errors import OptionError
from splatpack.scene import SH_COEFFICIENTS, Splats


def set_sh_degree(scene: Splats, degree: int) -> Splats:
    """Drop the SH bands above `degree`, or add bands of zeros up to it."""
    if degree not in range(len(SH_COEFFICIENTS)):
        raise OptionError(f"the SH degree must be from 0 to 4, not {degree}")
    size = SH_COEFFICIENTS[degree]
    if degree <= scene.sh_degree:
        return scene.replace(sh_rest=scene.sh_rest[:, :, :size])
    return scene.replace(sh_rest=np.pad(scene.sh_rest, [(0, 0), (0, 0), (0, size - scene.sh_rest.shape[2])]))


def convert_activated(scene: Splats) -> Splats:
    """Repair a scene whose `log_scales` hold plain lengths and whose `opacities` hold alphas from 0 to 1."""
    lengths = np.where(np.isneginf(scene.log_scales), 0, scene.log_scales)  # The third axis of a 2DGS disc.
    if (lengths < 0).any() or (scene.opacities < 0).any():
        raise OptionError("these values are not activated: some scales or opacities are negative")
    alphas = np.minimum(scene.opacities, 1)
    with np.errstate(divide="ignore"):
        return scene.replace(log_scales=np.log(lengths), opacities=np.log(alphas) - np.log1p(-alphas))
