"""Weights for merging splats, from how well each one is seen in rendered views."""

from __future__ import annotations

import numpy as np

from splatpack.edit.decimation import distance_weights
from splatpack.edit.mixture import footprints, typical_width
from splatpack.optimize.sensitivity import Sensitivity
from splatpack.scene import Splats

_FLOOR = 0.02


def visibility(
    scene: Splats, sensitivity: Sensitivity, trust: float = 0.55, width: float | None = None
) -> np.ndarray:
    """(n,) weights for `edit.decimate`, from `importance(scene)`. No value of the scene may be NaN.

    `trust`, from 0 to 1, is the power to which the measurement is raised. Below 1 it allows for views
    that were not rendered, and for the hidden splats that merging those in front of them lays bare.
    """
    if not len(scene):
        return np.empty(0)
    width = width or typical_width(scene)
    prior = distance_weights(scene, width)
    seen = sensitivity.colour / (footprints(scene, width) * prior)
    average = np.sqrt(seen).mean() ** 2
    return prior * (np.minimum(seen / average, 1e4) + _FLOOR) ** trust if 0 < average < np.inf else prior
