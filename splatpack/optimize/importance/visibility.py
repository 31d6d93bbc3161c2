"""Weights for merging splats, from how well each one is seen in rendered views."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from splatpack.codec.sensitivity import Sensitivity
from splatpack.edit.decimation import distance_weights
from splatpack.edit.mixture import footprints, typical_width
from splatpack.optimize.importance.measure import importance
from splatpack.render.camera import Camera
from splatpack.scene import Splats
from splatpack.source import Header

_VIEWS, _VIEWS_WITH_CAMERAS = 32, 64
_FLOOR = 0.02
_TRUST, _TRUST_WITH_CAMERAS = 0.55, 0.8
"""The power to which a measurement is raised. Below 1 it allows for views that were not rendered, and for
the hidden splats that merging those in front of them lays bare."""


def visibility(scene: Splats, sensitivity: Sensitivity, had_cameras: bool = False) -> np.ndarray:
    """(n,) weights for `edit.decimate`, from `importance(scene)`. No value of the scene may be NaN."""
    if not len(scene):
        return np.empty(0)
    width, trust = typical_width(scene), _TRUST_WITH_CAMERAS if had_cameras else _TRUST
    prior = distance_weights(scene, width)
    seen = sensitivity.colour / (footprints(scene, width) * prior)
    average = np.sqrt(seen).mean() ** 2
    return prior * (np.minimum(seen / average, 1e4) + _FLOOR) ** trust if 0 < average < np.inf else prior


def measure_visibility(scene: Splats, cameras: Sequence[Camera] | None, views: int) -> np.ndarray:
    """`visibility` on this many views; with none, what the sizes of the splats suggest."""
    if not views:
        return distance_weights(scene, typical_width(scene))
    # Colour by direction is not needed, and is most of the memory of a measurement.
    plain = scene.replace(sh_rest=scene.sh_rest[:, :, :0])
    return visibility(scene, importance(plain, cameras, views), bool(cameras))


def default_views(cameras: Sequence[Camera] | None) -> int:
    return _VIEWS_WITH_CAMERAS if cameras else _VIEWS


def task_memory(header: Header, count: int) -> int:
    """The most bytes that measuring and merging `count` splats of this scene take."""
    return 80 * 10**6 + count * (560 + 36 * (header.sh_degree + 1) ** 2 + 24 * len(header.extras))
