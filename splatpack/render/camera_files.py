"""Cameras from the files that trainers read and write: cameras.json, transforms.json and COLMAP models."""

from __future__ import annotations

import json
import math
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from splatpack.errors import FormatError, OptionError
from splatpack.render.camera import MAX_CAMERAS, Camera
from splatpack.render.colmap import read_model
from splatpack.runtime import locations
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import Location
from splatpack.runtime.outputs import Output
from splatpack.runtime.remote import location_exists

Cameras = Location | Camera | Iterable[Camera]

MAX_JSON_BYTES = 256 * 2**20
DATAPARSER_FILE = "dataparser_transforms.json"

_MODEL_FOLDERS = ("", "sparse/0/", "sparse/", "colmap/sparse/0/", "0/")
_SEARCH_ORDER = (
    "cameras.json",
    "transforms.json",
    "transforms_train.json",
    *(folder + name for folder in _MODEL_FOLDERS for name in ("images.bin", "images.txt")),
)
_COLMAP_STEMS = ("cameras", "images", "points3d")
_DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
_BLENDER_SIDE = 800


@dataclass(frozen=True)
class PoseFile:
    """The cameras in a file, and what a dataset's file says of their frame."""

    path: str
    cameras: list[Camera]
    is_colmap: bool = False
    from_colmap: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Takes the frame of the COLMAP model that the dataset was made from to that of `cameras`."""
    points_name: str = ""
    """The file of sparse points, relative to this one."""
    from_points: np.ndarray = field(default_factory=lambda: np.eye(4))
    """Takes those points to the frame of `cameras`."""


def load_cameras(location: Location) -> list[Camera]:
    """Every camera in a JSON file, a COLMAP model, or a folder that holds one. Raises `FormatError`."""
    return read_pose_file(location).cameras


def read_pose_file(location: Location) -> PoseFile:
    """As `load_cameras`."""
    path = locations.location_path(location)
    if path is not None and locations.is_folder(path):
        if (found := _camera_file(path)) is None:
            raise FormatError(f"{path}: holds no cameras.json, transforms.json or COLMAP model")
        location = path = found
    stem, ending = posixpath.splitext(posixpath.basename(locations.file_name(location).replace("\\", "/")))
    with np.errstate(all="ignore"):
        if path is not None and stem.lower() in _COLMAP_STEMS and ending.lower() in (".bin", ".txt"):
            with (
                InputFile(locations.beside(path, "cameras" + ending)) as lenses,
                InputFile(locations.beside(path, "images" + ending)) as poses,
            ):
                cameras = read_model(lenses, poses, ending.lower() == ".bin")
                read = PoseFile(poses.name, cameras, is_colmap=True, points_name="points3D" + ending)
        else:
            with InputFile(location) as file:
                read = _read_json_cameras(file)
    if not read.cameras:
        raise FormatError(f"{locations.location_name(location)}: lists no cameras")
    return read


def read_dataparser(file: InputFile) -> np.ndarray:
    """The 4×4 from COLMAP's frame, before any `applied_transform`, to the one that nerfstudio trained in."""
    record = _read_json(file)
    try:
        return _scaling(record["scale"]) @ _pose(record["transform"])
    except (KeyError, ValueError, TypeError, ArithmeticError) as error:
        raise file.error("must hold a 3x4 'transform' and a 'scale'") from error


def _camera_file(folder: str) -> str | None:
    """The file in a trainer's output or a dataset that holds its training cameras, if there is one."""
    return next(filter(location_exists, (locations.join(folder, n) for n in _SEARCH_ORDER)), None)


def as_cameras(cameras: Cameras) -> list[Camera]:
    """A list of at least one camera, from cameras or from where they are stored."""
    if isinstance(cameras, Camera):
        return [cameras]
    if hasattr(cameras, "read") or not isinstance(cameras, Iterable) or isinstance(cameras, str):
        return load_cameras(cameras)  # type: ignore[arg-type]
    listed: list[Any] = list(cameras)
    if not listed or not all(isinstance(camera, Camera) for camera in listed):
        raise OptionError("cameras must be a path, or one or more Camera objects")
    return listed


def save_cameras(location: Location, cameras: Sequence[Camera], force: bool = False) -> None:
    """Write the trainer's cameras.json, with `near`, `background`, `cx` and `cy` where they are set."""
    entries = []
    for number, camera in enumerate(cameras):
        entry = {"id": number, "img_name": camera.name, "width": camera.width, "height": camera.height}
        entry |= {"position": camera.position.tolist(), "rotation": camera.rotation.tolist()}
        entry |= {"fx": camera.fx, "fy": camera.fy} | ({} if camera.near is None else {"near": camera.near})
        if any(camera.background):
            entry["background"] = camera.background
        if any(camera.shift):
            entry["cx"], entry["cy"] = (value + 0.5 for value in camera.principal_point)
        entries.append(entry)
    with Output(location, force) as output:
        output.file.write(json.dumps(entries, default=float).encode())


def _read_json(file: InputFile) -> Any:
    if file.size > MAX_JSON_BYTES:
        raise file.error(f"is larger than the limit of {MAX_JSON_BYTES >> 20} MiB for a camera file")
    try:
        return json.loads(file.read(0, file.size))
    except (ValueError, RecursionError) as error:
        raise file.error(f"is not a camera file: its JSON cannot be read ({error})") from error


def _read_json_cameras(file: InputFile) -> PoseFile:
    document = entries = _read_json(file)
    transforms = None
    if isinstance(document, dict) and "frames" in document:
        entries, transforms = document["frames"], _Transforms(file, document)
    elif isinstance(document, dict) and "position" in document:
        entries = [document]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise file.error("is not a camera file: expected a list of cameras, or an object with 'frames'")
    if len(entries) > MAX_CAMERAS:
        raise file.error(f"lists {len(entries):,} cameras, more than the limit of {MAX_CAMERAS:,}")
    cameras, convert = [], transforms.camera if transforms else _trainer_camera
    for number, entry in enumerate(entries):
        try:
            cameras.append(convert({key: value for key, value in entry.items() if value is not None}))
        except KeyError as error:
            raise file.error(f"camera {number} has no {error}") from error
        except (ValueError, TypeError, ArithmeticError) as error:
            raise file.error(f"camera {number}: {error}") from error
    return transforms.pose_file(cameras) if transforms else PoseFile(file.name, cameras)


def _shift(entry: dict[str, Any], width: float, height: float) -> tuple[float, float]:
    return float(entry.get("cx", width / 2)) - width / 2, float(entry.get("cy", height / 2)) - height / 2


def _trainer_camera(entry: dict[str, Any]) -> Camera:
    fx, fy, width, height = (float(entry[key]) for key in ("fx", "fy", "width", "height"))
    size: tuple[Any, Any] = width, height
    return Camera(
        entry["position"],
        entry["rotation"],
        fx,
        fy,
        *size,
        near=float(entry["near"]) if "near" in entry else None,
        name=str(entry.get("img_name", "")),
        background=entry.get("background", 0),
        shift=_shift(entry, width, height),
    )


class _Transforms:
    """nerfstudio's transforms.json, and the Blender datasets that it grew from."""

    def __init__(self, file: InputFile, document: dict[str, Any]) -> None:
        self._file, self._shared = file, document
        self._image_size: tuple[int, int] | None = None
        try:
            scaling = _scaling(document.get("applied_scale") or 1)
            self._applied = scaling @ _pose(document.get("applied_transform") or np.eye(4))
            undo = np.linalg.inv(np.asarray_chkfinite(self._applied))
        except (ValueError, TypeError, ArithmeticError) as error:
            raise file.error("its applied_transform must be a 3x4 matrix that has an inverse") from error
        self._to_scene = np.eye(4)
        beside = file.path and locations.beside(file.path, DATAPARSER_FILE)
        if beside and not locations.is_web(beside) and location_exists(beside):
            with InputFile(beside) as record:
                self._to_scene = read_dataparser(record) @ undo

    def pose_file(self, cameras: list[Camera]) -> PoseFile:
        from_colmap, points = self._to_scene @ self._applied, str(self._shared.get("ply_file_path") or "")
        return PoseFile(self._file.name, cameras, False, from_colmap, points, self._to_scene)

    def camera(self, frame: dict[str, Any]) -> Camera:
        entry = {key: value for key, value in self._shared.items() if value is not None} | frame
        model, name = str(entry.get("camera_model", "OPENCV")), str(entry.get("file_path", ""))
        if model in ("EQUIRECTANGULAR", "ORTHOPHOTO"):
            raise ValueError(f"the camera model {model} is not supported")
        sides = (float(entry["w"]), float(entry["h"])) if "w" in entry else self._size_of_images(name)
        size: tuple[Any, Any] = sides[0], sides[1]
        fx = _focal(entry, "x", size[0])
        fy = _focal(entry, "y", size[1]) if "fl_y" in entry or "camera_angle_y" in entry else fx
        pose = self._to_scene @ _pose(entry["transform_matrix"])
        axes = pose[:3, :3] / np.linalg.norm(pose[:3, :3], axis=0) * [1, -1, -1]  # Theirs: y up, z back.
        distorted = "FISHEYE" in model or any(float(entry.get(key, 0)) for key in _DISTORTION_KEYS)
        lens: dict[str, Any] = {"shift": _shift(entry, *size), "distorted": distorted}
        return Camera(pose[:3, 3], axes, fx, fy, *size, name=name, pose_file=self._file.path, **lens)

    def _size_of_images(self, name: str) -> tuple[int, int]:
        """Blender datasets give only a field of view: the size is the first image's, or their usual one."""
        if self._image_size is None:
            from PIL import Image

            try:
                name += "" if posixpath.splitext(name)[1] else ".png"
                with self._file.sibling(name) as photo, Image.open(photo.stream()) as image:
                    self._image_size = image.size
            except (FormatError, OSError, Image.DecompressionBombError):
                self._image_size = _BLENDER_SIDE, _BLENDER_SIDE
        return self._image_size


def _focal(entry: dict[str, Any], axis: str, side: float) -> float:
    if f"camera_angle_{axis}" in entry and f"fl_{axis}" not in entry:
        return side / 2 / math.tan(float(entry[f"camera_angle_{axis}"]) / 2)
    return float(entry[f"fl_{axis}"])


def _scaling(factor: Any) -> np.ndarray:
    return np.diag([float(factor)] * 3 + [1])


def _pose(rows: Any) -> np.ndarray:
    matrix = np.array(rows, float)
    if matrix.shape not in ((3, 4), (4, 4)):
        raise ValueError("a transform must be a 4x4 matrix")
    return np.vstack([matrix[:3], [0, 0, 0, 1]])
