"""A quick measure of how alike two scenes look."""

import numpy as np

import splatpack
from tests.support import rendered_psnr

CAMERAS = splatpack.demo_cameras(4, (160, 120))


def psnr(first, second, cameras=CAMERAS):
    return rendered_psnr(first, second, cameras)


def with_far_outliers(scene):
    """The scene, and five huge splats 10,000 units away."""
    far = scene[:5]
    far = far.replace(
        positions=far.positions + 1e4 * np.eye(5, 3, dtype="f") - 1e4, log_scales=np.full((5, 3), 4)
    )
    return splatpack.Splats.concatenate([scene, far])
