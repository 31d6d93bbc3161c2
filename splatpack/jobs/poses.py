"""Where cameras meet a scene: their poses are checked against it, and moved into its frame if need be."""

from __future__ import annotations

from collections.abc import Sequence

from splatpack.errors import OptionError
from splatpack.jobs.arguments import FoundCameras
from splatpack.render.camera import Camera
from splatpack.scene import Splats
from splatpack.source import Source


def placed_cameras(
    cameras: Sequence[Camera], scene: Source | Splats, guiding: bool = False
) -> tuple[tuple[Camera, ...], list[str]]:
    """The cameras in the frame of `scene`, which is not yet edited, and a note if they had to move.

    Poses from a COLMAP model or a transforms.json are tried as given and in the frames of gsplat and
    nerfstudio. Other poses are never moved, and are checked only if they are `guiding` an encoder.
    Raises `OptionError` for checked poses that fit in no frame, unless they are `FoundCameras`.
    """
    if not any(guiding or camera.pose_file for camera in cameras):
        return tuple(cameras), []
    from splatpack.jobs.pose_frames import find_frame

    try:
        frame = find_frame(cameras, scene, guiding)
    except OptionError as error:
        if not isinstance(cameras, FoundCameras):
            raise
        return (), [f"Did without the poses in the trainer's folder. {error}."]
    if frame:
        note = f"Moved the poses in {cameras[0].pose_file} into {frame[0]}."
        return tuple(camera.moved(frame[1]) for camera in cameras), [note]
    return tuple(camera.replace(pose_file=None) if camera.pose_file else camera for camera in cameras), []
