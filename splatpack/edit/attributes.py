"""Edits that change how each splat's values are held."""

from __future__ import annotations

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.appearance import logit
from splatpack.kernels.sh_quantize import change_sh_degree
from splatpack.scene import SH_COEFFICIENTS, Splats


def set_sh_degree(scene: Splats, degree: int) -> Splats:
    """Drop the SH bands above `degree`, or add bands of zeros up to it."""
    if degree not in range(len(SH_COEFFICIENTS)):
        raise OptionError(f"the SH degree must be from 0 to 4, not {degree}")
    if degree == scene.sh_degree:
        return scene
    return scene.replace(sh_rest=change_sh_degree(scene.sh_rest, degree))


def convert_activated(scene: Splats) -> Splats:
    """Repair a scene whose `log_scales` hold plain lengths and whose `opacities` hold alphas from 0 to 1."""
    lengths = np.where(np.isneginf(scene.log_scales), 0, scene.log_scales)  # The third axis of a 2DGS disc.
    if (lengths < 0).any() or (scene.opacities < 0).any():
        raise OptionError("these values are not activated: some scales or opacities are negative")
    with np.errstate(divide="ignore"):
        return scene.replace(log_scales=np.log(lengths), opacities=logit(scene.opacities))
