"""The cameras and sparse points of a COLMAP model, as text or binary."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from splatpack.kernels.quaternions import rotation_matrices
from splatpack.render.camera import MAX_CAMERAS, Camera
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.text import checked_name, text_stream

# In the order of COLMAP's model numbers: how many focal lengths lead, and how many parameters there are.
_MODELS = {
    "SIMPLE_PINHOLE": (1, 3),
    "PINHOLE": (2, 4),
    "SIMPLE_RADIAL": (1, 4),
    "RADIAL": (1, 5),
    "OPENCV": (2, 8),
    "OPENCV_FISHEYE": (2, 8),
    "FULL_OPENCV": (2, 12),
    "FOV": (2, 5),
    "SIMPLE_RADIAL_FISHEYE": (1, 4),
    "RADIAL_FISHEYE": (1, 5),
    "THIN_PRISM_FISHEYE": (2, 12),
    "RAD_TAN_THIN_PRISM_FISHEYE": (2, 16),
    "SIMPLE_DIVISION": (1, 4),
    "DIVISION": (2, 5),
    "SIMPLE_FISHEYE": (1, 3),
    "FISHEYE": (2, 4),
    "EUCM": (2, 6),
    "EQUIRECTANGULAR": (0, 2),
}
_MAX_NAME_BYTES = 4096
_OBSERVATION_BYTES = 24
_POINT = struct.Struct("<8x3d11xQ")
"""A sparse point's position and the length of its track, between its number, colour and error."""
_TRACK_BYTES = 8

Lenses = dict[int, dict[str, Any]]


def read_model(lens_file: InputFile, pose_file: InputFile, binary: bool) -> list[Camera]:
    """The cameras in a model's `cameras` and `images` files, sorted by image name as the trainer does."""
    lenses = _binary_lenses(lens_file) if binary else _text_lenses(lens_file)
    cameras: list[Camera] = []
    for pose, lens, name in _binary_poses(pose_file) if binary else _text_poses(pose_file):
        checked_name(pose_file, name)
        if lens not in lenses:
            raise pose_file.error(f"image {name!r} uses camera {lens}, which {lens_file.name} does not list")
        if len(cameras) == MAX_CAMERAS:
            raise pose_file.error(f"lists more than the limit of {MAX_CAMERAS:,} images")
        try:
            to_world = rotation_matrices(np.array(pose[:4]) / np.linalg.norm(pose[:4])).T
            fields: dict[str, Any] = lenses[lens] | {"name": name, "pose_file": pose_file.path}
            cameras.append(Camera(-to_world @ pose[4:], to_world, **fields))
        except ValueError as error:
            raise pose_file.error(f"image {name!r}: {error}") from error
    return sorted(cameras, key=lambda camera: camera.name)


def read_points(file: InputFile) -> np.ndarray:
    """The (n, 3) positions in points3D.bin or points3D.txt."""
    try:
        rows = _binary_points(file) if file.name.lower().endswith(".bin") else _text_points(file)
        return np.fromiter(rows, (float, 3))
    except (ValueError, OverflowError, struct.error) as error:
        raise file.error("is cut short or damaged") from error


def _text_points(file: InputFile) -> Iterator[Sequence[float]]:
    return ([float(word) for word in line.split(maxsplit=4)[1:4]] for _, line in _lines(file) if line)


def _binary_points(file: InputFile) -> Iterator[Sequence[float]]:
    with file.stream() as stream:
        for _ in range(int.from_bytes(stream.read(8), "little")):
            *position, track = _POINT.unpack(stream.read(_POINT.size))
            file.require(stream.tell(), track * _TRACK_BYTES)
            stream.seek(track * _TRACK_BYTES, os.SEEK_CUR)
            yield position


def _lens(model: str, width: int, height: int, values: Sequence[float]) -> dict[str, Any]:
    if model not in _MODELS:
        raise ValueError(f"the camera model {model!r} is not supported")
    focals, count = _MODELS[model]
    if not focals:
        raise ValueError(f"an {model} camera is a panorama, for which no pinhole can stand in")
    if len(values) != count:
        raise ValueError(f"a {model} camera has {count} parameters, not {len(values)}")
    cx, cy, *distortion = values[focals:]
    if model == "EUCM":  # With an alpha of 0 it is a pinhole, whatever its beta.
        distortion = distortion[:1]
    size = {"width": width, "height": height, "shift": (cx - width / 2, cy - height / 2)}
    return size | {
        "fx": values[0],
        "fy": values[focals - 1],
        "distorted": any(distortion) or "FISHEYE" in model,
    }


def _lines(file: InputFile) -> Iterator[tuple[int, str]]:
    with text_stream(file) as text:
        yield from ((n, line.strip()) for n, line in enumerate(text, 1) if not line.lstrip().startswith("#"))


def _text_lenses(file: InputFile) -> Lenses:
    lenses = {}
    for number, line in _lines(file):
        try:
            if len(words := line.split()) >= 4:
                lenses[int(words[0])] = _lens(
                    words[1], int(words[2]), int(words[3]), [*map(float, words[4:])]
                )
            elif words:
                raise ValueError("expected CAMERA_ID MODEL WIDTH HEIGHT PARAMS")
        except (ValueError, OverflowError) as error:
            raise file.error(f"line {number}: {error}") from error
    return lenses


def _text_poses(file: InputFile) -> Iterator[tuple[Sequence[float], int, str]]:
    after_pose = False
    for number, line in _lines(file):
        # A line of observations follows each pose, but scripts that write poses often leave it out.
        observations = after_pose and line[-1:].isdigit() and len(line.split()) % 3 == 0
        after_pose = bool(line) and not observations
        if after_pose:
            words = line.split(maxsplit=9)
            try:
                yield [float(word) for word in words[1:8]], int(words[8]), words[9]
            except (ValueError, IndexError) as error:
                raise file.error(f"line {number}: expected ID QW QX QY QZ TX TY TZ CAMERA_ID NAME") from error


class _Cursor:
    def __init__(self, file: InputFile) -> None:
        self.file, self.offset = file, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        size = struct.calcsize("<" + layout)
        self.offset += size
        return struct.unpack("<" + layout, self.file.read(self.offset - size, size))

    def count(self) -> int:
        if (count := self.take("Q")[0]) > MAX_CAMERAS:
            raise self.file.error(f"promises {count:,} entries, more than the limit of {MAX_CAMERAS:,}")
        return count

    def name(self) -> str:
        ahead = self.file.read(self.offset, min(_MAX_NAME_BYTES, self.file.size - self.offset))
        name, end, _ = ahead.partition(b"\0")
        if not end:
            raise self.file.error("cut short or damaged: an image's name does not end")
        self.offset += len(name) + 1
        return name.decode("utf-8", "replace")


def _binary_lenses(file: InputFile) -> Lenses:
    cursor, lenses, names = _Cursor(file), {}, list(_MODELS)
    for _ in range(cursor.count()):
        number, model, width, height = cursor.take("IIQQ")
        if model >= len(names):
            raise file.error(f"camera model number {model} is not supported")
        values = cursor.take(f"{_MODELS[names[model]][1]}d")
        try:
            lenses[number] = _lens(names[model], width, height, values)
        except ValueError as error:
            raise file.error(f"camera {number}: {error}") from error
    return lenses


def _binary_poses(file: InputFile) -> Iterator[tuple[Sequence[float], int, str]]:
    cursor = _Cursor(file)
    for _ in range(cursor.count()):
        _, *pose, lens = cursor.take("I7dI")
        name, observations = cursor.name(), cursor.take("Q")[0]
        cursor.offset += observations * _OBSERVATION_BYTES
        file.require(cursor.offset, 0)
        yield pose, lens, name
