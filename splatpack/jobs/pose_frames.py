"""Choosing the frame in which poses fit a scene: as given, or that of the trainer that made it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from splatpack.edit.sampling import sample_splats
from splatpack.edit.upright import has_background
from splatpack.errors import FormatError, OptionError
from splatpack.formats.ply.body import row_reader
from splatpack.formats.ply.header import read_header
from splatpack.render import colmap
from splatpack.render.camera import Camera
from splatpack.render.camera_files import DATAPARSER_FILE, PoseFile, read_dataparser, read_pose_file
from splatpack.render.pose_fit import ViewFit, fit_points, fit_views
from splatpack.render.trainer_frames import COLMAP_TO_NERFSTUDIO, gsplat_frames, nerfstudio_frames
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import is_url
from splatpack.scene import Splats
from splatpack.source import Source

Frame = tuple[str, np.ndarray]
"""Words for a frame, and the 4×4 that takes poses into it."""

_AS_GIVEN: Frame = "", np.eye(4)
_LEAST_SAMPLE = 200
"""Fewer splats, or sparse points, than this prove nothing about poses."""
_LEAST_LOGIT = -2.0
"""Fainter splats are left out of the sample: many of them are haze."""
_POINTS_AGREE = 0.5
"""Both shares of `fit_points` were 0.7 to 0.95 in the right frame of five real scans."""
_POINTS_DISAGREE = 0.25
_MANY_CAMERAS = 8
_FAVOUR = 1.4
"""Another frame must score this many times as well as poses that already fit."""
_FAVOUR_FOR_FEW = 4.0
_MOST_PLY_POINTS = 1 << 18


def find_frame(cameras: Sequence[Camera], scene: Source | Splats, guiding: bool) -> Frame | None:
    """None if the cameras stay as they are. See `placed_cameras`."""
    file = _pose_file(cameras)
    if not (file or guiding):
        return None
    sample = sample_splats(scene)
    sample = sample[sample.opacities >= min(_LEAST_LOGIT, np.median(sample.opacities) if len(sample) else 0)]
    if len(sample) < _LEAST_SAMPLE:
        return None
    name = scene.name if isinstance(scene, Source) else "scene"
    if file is None:
        if not _plausible(fit := fit_views(sample, cameras), sample):
            raise OptionError(
                f"{name}: the cameras do not fit it, as {1 - fit.on_scene:.0%} of them see little or none of "
                "it; they are in another frame, or from another scene"
            )
        return None
    frame = _best_frame(sample, file, name)
    if frame is None:
        raise OptionError(
            f"{name}: the poses in {file.path} fit it neither as given nor in the frames of gsplat and "
            "nerfstudio; they are from another scene, or the scene was moved after training"
            + f"; finding those frames needs {file.points_name}"
            * (file.is_colmap and not len(_sparse_points(file)))
        )
    return None if frame is _AS_GIVEN else frame


def _pose_file(cameras: Sequence[Camera]) -> PoseFile | None:
    """The dataset's file that all the cameras were read from, unless the caller has since moved them."""
    paths = {camera.pose_file for camera in cameras}
    if len(paths) != 1 or not (path := paths.pop()):
        return None
    with suppress(FormatError):
        file = read_pose_file(path)
        listed = {camera.position.tobytes() for camera in file.cameras}
        return file if all(camera.position.tobytes() in listed for camera in cameras) else None
    return None


def _best_frame(sample: Splats, file: PoseFile, scene_name: str) -> Frame | None:
    """Sparse points decide where they can, and else what the cameras see."""
    points = _sparse_points(file)
    has_points = len(points) >= _LEAST_SAMPLE
    frames = [_AS_GIVEN, *_recorded_frames(file, scene_name)]
    # Without its points, a COLMAP model gives no way to tell nerfstudio's frame from gsplat's.
    if has_points or not file.is_colmap or "nerfstudio" in " ".join(sample.meta.comments).lower():
        frames += _computed_frames(file, points)
    frames = [frame for frame in frames if np.isfinite(frame[1]).all() and np.linalg.det(frame[1]) > 0]
    if has_points:
        shares = np.array([fit_points(sample, points @ to[:3, :3].T + to[:3, 3]) for _, to in frames])
        best = int((shares.sum(1) - 0.01 * np.arange(len(frames))).argmax())
        if shares[best].min() >= _POINTS_AGREE:
            return frames[best]
        recovered = best > 0 and shares[best, 1] >= _POINTS_AGREE
        frames = [_AS_GIVEN] * int(shares[0].max() >= _POINTS_DISAGREE) + [frames[best]] * int(recovered)

    cameras, scores = file.cameras[:: 1 + len(file.cameras) // 200], []
    for rank, frame in enumerate(frames):
        moved = [camera.moved(frame[1]) for camera in cameras]
        fit = fit_views(sample, moved)
        if frame is not _AS_GIVEN:
            scores.append(fit.score * 0.95**rank if _trained_on(fit, sample, moved) else -1)
        elif len(cameras) < _MANY_CAMERAS:
            scores.append(fit.score * _FAVOUR_FOR_FEW if _plausible(fit, sample) else -1)
        else:
            misses_most = len(cameras) >= 2 * _MANY_CAMERAS and fit.covered < 0.4 and has_background(sample)
            scores.append(fit.score * _FAVOUR if _plausible(fit, sample) and not misses_most else -1)
    return frames[int(np.argmax(scores))] if max(scores, default=-1) >= 0 else None


def _plausible(fit: ViewFit, sample: Splats) -> bool:
    """Most right cameras are on the scene. If it has been cropped, a few are, and they see all its detail."""
    return fit.on_scene >= 0.5 or (fit.resolved >= 0.8 and not has_background(sample))


def _trained_on(fit: ViewFit, sample: Splats, cameras: Sequence[Camera]) -> bool:
    """Whether these can be the poses that made the scene, which see nearly all of it and travel about it."""
    eyes = np.array([camera.position for camera in cameras]) - sample.meta.origin
    travel = np.linalg.norm(eyes - eyes.mean(0), axis=1).max()
    extent = np.median(np.linalg.norm(sample.positions - eyes.mean(0), axis=1))
    face_one_way = np.linalg.norm(np.mean([camera.forward for camera in cameras], axis=0)) > 0.7
    return bool(fit.on_scene >= 0.75 and fit.covered >= 0.8 and (face_one_way or extent < 3 * travel))


def _recorded_frames(file: PoseFile, scene_name: str) -> Iterator[Frame]:
    """The frames that files name: of nerfstudio's runs, and of the COLMAP model behind a dataset."""
    to_colmap = np.linalg.pinv(file.from_colmap)
    for record in _dataparser_files(file.path, scene_name):
        with suppress(FormatError), InputFile(record) as opened:
            yield f"the frame that {record} records", read_dataparser(opened) @ to_colmap
    if not np.allclose(to_colmap, np.eye(4)):
        yield "COLMAP's frame", to_colmap


def _computed_frames(file: PoseFile, points: np.ndarray) -> Iterator[Frame]:
    """The frames that the trainers' default settings give."""
    for renaming in COLMAP_TO_NERFSTUDIO if file.is_colmap else [np.eye(4)]:
        for frame in nerfstudio_frames([camera.moved(renaming) for camera in file.cameras]):
            yield "nerfstudio's frame", frame @ renaming
    to_colmap = np.linalg.pinv(file.from_colmap)
    originals = [camera.moved(to_colmap) for camera in file.cameras]
    for frame in gsplat_frames(originals, points @ to_colmap[:3, :3].T + to_colmap[:3, 3]):
        yield "gsplat's frame", frame @ to_colmap


def _dataparser_files(*paths: str) -> list[Path]:
    """nerfstudio's records in the folders around these files, or in the `outputs` there. The latest first."""
    folders = [folder for path in paths if not is_url(path) for folder in Path(path).absolute().parents[:3]]
    patterns = DATAPARSER_FILE, f"outputs/*/*/*/{DATAPARSER_FILE}"
    found = {path for folder in folders for pattern in patterns for path in folder.glob(pattern)}
    return sorted(found, key=lambda path: (path.parent.name, path), reverse=True)[:8]


def _sparse_points(file: PoseFile) -> np.ndarray:
    """(n, 3), in the frame of the poses. They are only evidence, so a missing or damaged file gives none."""
    points = np.empty((0, 3))
    with suppress(FormatError), InputFile(file.path) as poses, poses.sibling(file.points_name) as opened:
        points = colmap.read_points(opened) if file.is_colmap else _ply_points(opened)
    points = points[(abs(points) < 1e30).all(1)]
    return points @ file.from_points[:3, :3].T + file.from_points[:3, 3]


def _ply_points(file: InputFile) -> np.ndarray:
    header = read_header(file)
    vertices = header.element("vertex")
    if vertices is None or not {"x", "y", "z"} <= set(vertices.dtype.names or ()):
        raise file.error("holds no points")
    rows = row_reader(file, header, vertices)(0, min(vertices.count, _MOST_PLY_POINTS))
    return np.column_stack([rows[axis].astype(float) for axis in "xyz"])
