"""Arguments that several functions of the API take in the same way."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from splatpack.formats.registry import split_ending
from splatpack.jobs.scenes import Scene, locate
from splatpack.jobs.trainers import find_cameras
from splatpack.runtime.locations import Location, file_name, location_path
from splatpack.runtime.progress import note

if TYPE_CHECKING:
    from splatpack.render.camera import Camera
    from splatpack.render.camera_files import Cameras


def stream_format(output: Location, default: str) -> str | None:
    """`default` for a file object whose name tells no format; None wherever the name has to tell it."""
    return default if location_path(output) is None and not split_ending(file_name(output))[1] else None


class FoundCameras(tuple["Camera", ...]):
    """Poses that lay beside a scene. Nobody asked for them, so if they do not fit it they are left out."""


def cameras_beside(scene: Path) -> FoundCameras | None:
    path = find_cameras(scene)
    return FoundCameras(loaded_cameras(path) or ()) if path else None


def cameras_in(scene: Scene) -> FoundCameras | None:
    """The training poses, if the scene is a trainer's folder that has them."""
    if not isinstance(scene, str | os.PathLike) or not os.path.isdir(file_name(scene)):
        return None
    found = Path(str(locate(scene)))
    path = find_cameras(found)
    note(f"Using {found}, " + (f"with the poses in {path}." if path else "and found no poses for it."))
    return cameras_beside(found)


def loaded_cameras(cameras: Cameras | None) -> tuple[Camera, ...] | None:
    if cameras is None or isinstance(cameras, FoundCameras):
        return cameras
    from splatpack.render.camera_files import as_cameras

    return tuple(as_cameras(cameras))
