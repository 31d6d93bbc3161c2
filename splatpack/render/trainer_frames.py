"""The similarity transforms by which gsplat and nerfstudio move a dataset's world before they train.

Both export their scene in the moved frame. Each function gives 4×4 matrices from the frame of its cameras.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from splatpack.render.camera import Camera

COLMAP_TO_NERFSTUDIO = (
    np.eye(4)[[0, 2, 1, 3]] * np.c_[[1, 1, -1, 1]],
    np.eye(4)[[1, 0, 2, 3]] * np.c_[[1, 1, -1, 1]],
    np.eye(4),
)
"""How nerfstudio renames COLMAP's axes on import: now, in its older releases, and when told not to."""


def nerfstudio_frames(cameras: Sequence[Camera]) -> list[np.ndarray]:
    """The default dataparser: the cameras' mean up is +z, their mean is 0, and they just fit in ±1."""
    eyes, turn = np.array([camera.position for camera in cameras]), _levelling(cameras, (0, 0, 1))
    reach = abs((eyes - eyes.mean(0)) @ turn.T).max()
    return [_similarity(turn, eyes.mean(0), 1 / reach)] if reach > 0 else []


def gsplat_frames(cameras: Sequence[Camera], points: np.ndarray) -> list[np.ndarray]:
    """The frames of `simple_trainer`, given the model's (n, 3) sparse points.

    The unit is the cameras' median distance from their focus. The origin is then the points' median, and
    the axes are their principal ones. Four frames come back, because the signs of those axes depend on
    gsplat's release and on the LAPACK that it ran with.
    """
    if len(points) < 4:
        return []
    turn = _levelling(cameras, (0, -1, 0))
    eyes = np.array([camera.position for camera in cameras]) @ turn.T
    aims = np.array([camera.forward for camera in cameras]) @ turn.T
    focus = np.median(eyes - aims * (eyes * aims).sum(1, keepdims=True), axis=0)
    reach = np.median(np.linalg.norm(eyes - focus, axis=1))
    spread = np.cov(points.T)
    if not (reach > 0 and np.isfinite(spread).all()):
        return []
    centre = np.median(points @ turn.T, axis=0) @ turn
    longest, middle = np.linalg.eigh(spread)[1].T[:0:-1]
    turns = [(x, y, np.cross(x, y)) for x in (longest, -longest) for y in (middle, -middle)]
    return [_similarity(np.array(axes), centre, 1 / reach) for axes in turns]


def _levelling(cameras: Sequence[Camera], up: tuple[int, int, int]) -> np.ndarray:
    """The shortest rotation that takes the cameras' mean up to `up`."""
    mean = -np.mean([camera.rotation[:, 1] for camera in cameras], axis=0)
    return Rotation.align_vectors([up], [mean])[0].as_matrix() if mean.any() else np.eye(3)


def _similarity(turn: np.ndarray, centre: np.ndarray, scale: float) -> np.ndarray:
    return np.vstack([scale * np.c_[turn, -turn @ centre], [0, 0, 0, 1]])
