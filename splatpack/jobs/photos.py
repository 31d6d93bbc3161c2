"""Test photos: the one that belongs to each camera, and a dataset's usual split and resolution.

The conventions are those of the evaluation in Kerbl et al. 2023, "3D Gaussian Splatting for Real-Time
Radiance Field Rendering", which later papers follow.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from splatpack.errors import FormatError, OptionError
from splatpack.render.camera import Camera
from splatpack.render.camera_files import load_cameras
from splatpack.render.images import read_photo

HOLD_OUT_EVERY = 8
MAX_WIDTH = 1600
"""The trainer shrinks wider photos to this many pixels."""

BENCHMARKS = {
    "Mip-NeRF 360": dict.fromkeys(("bicycle", "flowers", "garden", "stump", "treehill"), "images_4")
    | dict.fromkeys(("room", "counter", "kitchen", "bonsai"), "images_2"),
    "Tanks and Temples": dict.fromkeys(("truck", "train"), "images"),
    "Deep Blending": dict.fromkeys(("drjohnson", "playroom"), "images"),
}
"""The scenes of each standard benchmark, with the folder of photos that papers score on."""

_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")
_COLMAP_POSES = [
    f"{folder}/images.{ending}" for folder in ("sparse/0", "sparse") for ending in ("bin", "txt")
]


@dataclass(frozen=True)
class Photo:
    camera: Camera
    """At the size at which the photo is scored."""
    path: Path

    def read(self) -> np.ndarray:
        return read_photo(self.path, self.camera.background, (self.camera.width, self.camera.height))


@dataclass(frozen=True)
class Dataset:
    """A COLMAP model and its photos, split for testing."""

    benchmark: str
    """The key in `BENCHMARKS` of the benchmark that it belongs to, or empty."""
    test: list[Photo]
    training: list[Camera]


def colmap_poses(folder: str | os.PathLike[str]) -> Path | None:
    """The file of poses in a dataset's folder; None if the folder is not a dataset."""
    return next(filter(Path.is_file, (Path(folder, name) for name in _COLMAP_POSES)), None)


def load_dataset(folder: str | os.PathLike[str], width: int | None = None) -> Dataset:
    """Hold out every eighth photo by name, from the first, at the usual resolution or else at `width`."""
    root = Path(folder)
    if (poses := colmap_poses(root)) is None:
        raise OptionError(f"{root}: photos need their cameras; give --cameras, or a dataset with sparse/0")
    benchmark, images, scene = "", root / "images", Path(os.path.abspath(root)).name.lower()
    for name, scenes in BENCHMARKS.items():
        if scene in scenes and (root / scenes[scene]).is_dir():
            benchmark, images = name, root / scenes[scene]
    cameras = sorted(load_cameras(poses), key=lambda camera: camera.name)
    held_out = cameras[::HOLD_OUT_EVERY]
    test = match_photos(images, held_out, width)
    if missing := {camera.name for camera in held_out} - {photo.camera.name for photo in test}:
        raise FormatError(f"{images}: lacks {len(missing)} of the test photos, such as {min(missing)!r}")
    if width is None and images.name == "images":
        test = [_narrowed(photo, min(photo.camera.width, MAX_WIDTH)) for photo in test]
    scale = test[0].camera.width / held_out[0].width
    training = [camera for number, camera in enumerate(cameras) if number % HOLD_OUT_EVERY]
    return Dataset(benchmark, test, [c.resized(max(1, round(c.width * scale))) for c in training])


def match_photos(
    folder: str | os.PathLike[str], cameras: Sequence[Camera], width: int | None = None
) -> list[Photo]:
    """The cameras whose names have a photo in or under `folder`, each at that photo's size or at `width`."""
    root = Path(folder)
    if not root.is_dir():
        raise FormatError(f"{root}: is not a folder of photos")
    by_stem = defaultdict(list)
    for path in sorted(root.rglob("*")):
        if path.suffix.lower() in _ENDINGS:
            by_stem[path.stem].append(path)
    photos = []
    for camera in cameras:
        name = PurePosixPath(camera.name.replace("\\", "/"))
        stem = name.stem if name.suffix.lower() in _ENDINGS else name.name
        if found := by_stem.get(stem):
            path = _closest(found, name, root)
            photos.append(Photo(_fitted(camera, path), path))
    if not photos:
        raise FormatError(f"{root}: holds no photo named as a camera is, such as {cameras[0].name!r}")
    return photos if width is None else [_narrowed(photo, width) for photo in photos]


def _narrowed(photo: Photo, width: int) -> Photo:
    """The height is rounded down, as the trainer rounds it."""
    height = max(1, photo.camera.height * width // photo.camera.width)
    return Photo(photo.camera.resized(width, height), photo.path)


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
