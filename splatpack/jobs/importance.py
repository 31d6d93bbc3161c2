"""`importance`, for cameras as a user has them."""

from __future__ import annotations

from splatpack.codec.sensitivity import Sensitivity
from splatpack.jobs.poses import placed_cameras
from splatpack.optimize.importance import measure
from splatpack.render.camera_files import Cameras, as_cameras
from splatpack.runtime.progress import note
from splatpack.scene import Splats


def importance(
    scene: Splats, cameras: Cameras | None = None, views: int | None = None, seed: int = 0
) -> Sensitivity:
    """How much each splat's values matter to pictures of the scene.

    `.opacity` is the mean squared error that removing each splat alone would make. `cameras` are the
    training poses, or where they are stored; they are checked against the scene. `views` sets the cost and
    the noise.
    """
    poses, notes = placed_cameras(as_cameras(cameras) if cameras else (), scene, guiding=True)
    for text in notes:
        note(text)
    return measure.importance(scene, poses or None, views, seed)
