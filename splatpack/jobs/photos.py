"""The photo that belongs to each camera."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path, PurePosixPath

from splatpack.errors import FormatError, OptionError
from splatpack.render.camera import Camera

_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")


def match_photos(folder: str | os.PathLike[str], cameras: list[Camera]) -> list[tuple[Camera, Path]]:
    """The cameras whose names have a photo in or under `folder`, each at that photo's size."""
    root = Path(folder)
    if not root.is_dir():
        raise FormatError(f"{root}: is not a folder of photos")
    by_stem = defaultdict(list)
    for path in sorted(root.rglob("*")):
        if path.suffix.lower() in _ENDINGS:
            by_stem[path.stem].append(path)
    pairs = []
    for camera in cameras:
        name = PurePosixPath(camera.name.replace("\\", "/"))
        stem = name.stem if name.suffix.lower() in _ENDINGS else name.name
        if found := by_stem.get(stem):
            path = _closest(found, name, root)
            pairs.append((_fitted(camera, path), path))
    if not pairs:
        raise FormatError(f"{root}: holds no photo named as a camera is, such as {cameras[0].name!r}")
    return pairs


def _closest(paths: list[Path], name: PurePosixPath, root: Path) -> Path:
    """Among photos of one stem, the one whose folders and ending agree best with the camera's name."""

    def agreement(path: Path) -> tuple[int, int, bool]:
        folders = zip(path.absolute().parts[-2::-1], name.parts[-2::-1], strict=False)
        return sum(own == named for own, named in folders), -len(path.parts), path.suffix == name.suffix

    best, *others = sorted(paths, key=agreement, reverse=True)
    if others and agreement(others[0]) == agreement(best):
        raise FormatError(f"{root}: both {best} and {others[0]} could be the photo of camera {str(name)!r}")
    return best


def _fitted(camera: Camera, path: Path) -> Camera:
    from PIL import Image

    if camera.distorted:
        raise OptionError(f"{path}: its camera has lens distortion; use the undistorted photos and cameras")
    try:
        with Image.open(path) as image:
            width, height = image.size
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise FormatError(f"{path}: cannot be read as an image") from error
    rounding = 1.5 * max(1, width / camera.width, height / width)
    if abs(height - width * camera.height / camera.width) > rounding:
        raise FormatError(f"{path}: is {width}x{height}, but its camera is {camera.width}x{camera.height}")
    return camera.resized(width, height)
