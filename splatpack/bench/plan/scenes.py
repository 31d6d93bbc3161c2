"""The scenes of a sweep, each with its name, its cameras and photos, and the PLY that codecs are given."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from splatpack.api import write
from splatpack.edit.sources import MappedSource
from splatpack.errors import FormatError, OptionError
from splatpack.formats.reading import folder_index
from splatpack.formats.registry import PLY, split_ending
from splatpack.jobs.excerpt import picked_evenly
from splatpack.jobs.photos import Photo, colmap_poses, load_dataset, match_photos
from splatpack.jobs.poses import placed_cameras
from splatpack.jobs.scenes import Scene, as_source, as_sources, locate
from splatpack.jobs.trainers import SEED_CLOUDS, find_cameras, training_root
from splatpack.render.camera import Camera
from splatpack.render.camera_files import as_cameras
from splatpack.runtime.locations import file_name, is_url, location_path
from splatpack.scene import Splats
from splatpack.source import Source

CACHE_FOLDER = ".splatpack-bench"
"""In a sweep's folder: the lock, the cached rows, and the files of the trial in progress."""

_SEARCH_DEPTH = 4
"""How many levels of folders are searched for scenes and for datasets."""
_SAME_POSE = 1e-4
"""Two cameras are one if they differ by less, in radians and as a share of the cameras' spread."""


@dataclass(frozen=True, kw_only=True)
class BenchScene:
    name: str
    scene: Scene
    read_options: dict[str, Any]
    cameras: list[Camera]
    """The test cameras, which no codec sees. Empty if views are to be generated."""
    training_cameras: list[Camera]
    photos: list[Photo] = field(default_factory=list)
    """One for each test camera, or none."""
    dataset: str = ""
    notes: tuple[str, ...] = ()

    def as_ply(self, spare: Path, without: Collection[str] = ()) -> Path:
        """The scene's own file if that is a local, binary PLY; or else a copy written to `spare`.

        `without` names extra columns to leave out.
        """

        def stripped(block: Splats) -> Splats:
            return block.replace(extras={k: v for k, v in block.extras.items() if k not in without})

        taken = self.read_options.keys() & {"format"}
        with as_source(self.scene, taken=taken, **self.read_options) as source:
            if any(name in source.header.extras for name in without):
                write(spare, MappedSource(source, stripped))
                return spare
            path = _local_file(self.scene)
            plain = source.header.format == "ply" and source.header.details.get("encoding") != "ascii"
            if not (plain and not taken and path and path.suffix == ".ply"):
                write(spare, source)
                return spare
        # A trainer's cameras.json lists the test cameras too, and an encoder might look beside its input.
        return Path(shutil.copyfile(path, spare)) if self.cameras and find_cameras(path) else path


def find_scenes(
    scenes: Any,
    *,
    cameras: Any = None,
    training_cameras: Any = None,
    photos: Any = None,
    views: int | None = None,
    width: int | None = None,
    read_options: dict[str, Any] | None = None,
) -> list[BenchScene]:
    """Opens every header, camera file and photo, so that a mistake shows before the sweep starts."""
    if isinstance(scenes, Mapping):
        names, listed = list(map(str, scenes)), [locate(scene) for scene in scenes.values()]
    else:
        given = scenes if isinstance(scenes, list | tuple) else [scenes]
        listed = [found for scene in given for found in _expanded(scene, search=photos is not None)]
        names = _names(listed)
    if not listed:
        raise OptionError("there is no scene to measure")
    with as_sources(listed, read_options) as sources:
        for source in sources:
            if not source.header.count:
                raise OptionError(f"{source.name}: has no splats, so there is nothing to measure")
    tests, trainings = (
        [[] if item is None else as_cameras(item) for item in _per_scene(option, value, len(listed))]
        for option, value in (("--cameras", cameras), ("--train-cameras", training_cameras))
    )
    if width is not None and photos is None and not all(tests):
        raise OptionError("--width needs --cameras or --photos")
    common = set.intersection(*(set(_parts(scene)) for scene in listed))
    found = []
    for name, file, test, training, folder in zip(
        names, listed, tests, trainings, _per_scene("--photos", photos, len(listed)), strict=True
    ):
        scene = BenchScene(
            name=name, scene=file, read_options=read_options or {}, cameras=test, training_cameras=training
        )
        if folder is not None and test:
            scene = _with_photos(scene, Path(folder), width)
        elif folder is not None:
            scene = _with_dataset(scene, Path(folder), _dataset_of(scene, Path(folder), common), width)
        elif width is not None:
            scene = replace(scene, cameras=[camera.resized(width) for camera in test])
        scene = _held_out(_in_frame(scene))
        found.append(
            replace(
                scene, cameras=picked_evenly(scene.cameras, views), photos=picked_evenly(scene.photos, views)
            )
        )
    return found


def _expanded(scene: Scene, search: bool) -> list[Scene]:
    """The scene, or those in a folder of them. Unless `search` is set, a folder that holds one is that."""
    if not isinstance(scene, str | os.PathLike) or not os.path.isdir(scene):
        return [scene]
    found = {os.path.realpath(path): path for path in _scenes_below(Path(scene), _SEARCH_DEPTH, search)}
    return list(found.values()) or [locate(scene)]


def _scenes_below(folder: Path, depth: int, search: bool) -> Iterator[str]:
    try:
        files = [Path(str(locate(folder)))]
        if not search or files[0].parent != folder or folder_index(str(folder)):  # One scene, or one run.
            yield str(files[0])
            return
    except FormatError:
        files = [path for path in _visible(folder) if path.is_file() and path.name.lower() not in SEED_CLOUDS]
    formats = {str(path): split_ending(path.name)[1] for path in files}
    scenes = [path for path, format in formats.items() if format and not format.common_ending]
    yield from [path for path in scenes if formats[path] is PLY] or scenes
    for below in _subfolders(folder) if depth else ():
        yield from _scenes_below(below, depth - 1, True)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _subfolders(folder: Path) -> list[Path]:
    """Without COLMAP's point clouds, and without the files that an earlier sweep kept."""
    folders = [path for path in _visible(folder) if path.is_dir() and path.name != "sparse"]
    return [path for path in folders if not (path / CACHE_FOLDER).exists()]


def _datasets_below(folder: Path, depth: int) -> Iterator[Path]:
    if colmap_poses(folder):
        yield folder
    elif depth:
        for below in _subfolders(folder):
            yield from _datasets_below(below, depth - 1)


def _dataset_of(scene: BenchScene, root: Path, common: Collection[str]) -> Path:
    """`root` itself, or the dataset below it that is named as the scene, its file or one of its folders is.

    `common` are the folders that all scenes share. They count last: one may be called "train".
    """
    if not root.is_dir():
        raise FormatError(f"{root}: is not a folder of datasets")
    datasets = list(_datasets_below(root, _SEARCH_DEPTH))
    if not datasets or datasets == [root]:
        return root
    parts = _parts(scene.scene)
    own = [part for part in parts if part not in common]
    for names in ([scene.name], own, re.split(r"[-_. ]", " ".join(own or parts[-1:])), parts):
        matches = [path for path in datasets if path.name.lower() in map(str.lower, names)]
        if len(matches) > 1:
            both = f"{matches[0]} and {matches[1]}"
            raise OptionError(f"{scene.name}: both {both} could be its dataset; give --photos for each scene")
        if matches:
            return matches[0]
    listed = ", ".join(path.name for path in datasets)
    raise OptionError(f"{scene.name}: {root} has no dataset of that name, only {listed}; name it by --name")


def _with_dataset(scene: BenchScene, root: Path, folder: Path, width: int | None) -> BenchScene:
    dataset, notes = load_dataset(folder, width), scene.notes
    run = (path := _local_file(scene.scene)) and training_root(path)
    if run and (run / "cfg_args").is_file() and b"eval=False" in (run / "cfg_args").read_bytes():
        notes += (
            f"{scene.name}: was trained without --eval, on its test photos too, so its scores read high.",
        )
    return replace(
        scene,
        cameras=[photo.camera for photo in dataset.test],
        training_cameras=scene.training_cameras or dataset.training,
        photos=dataset.test,
        dataset=dataset.benchmark or "/".join(folder.relative_to(root).parts[:-1]),
        notes=notes,
    )


def _with_photos(scene: BenchScene, folder: Path, width: int | None) -> BenchScene:
    photos, notes = match_photos(folder, scene.cameras, width), scene.notes
    if missing := len(scene.cameras) - len(photos):
        notes += (
            f"{scene.name}: {missing} of {len(scene.cameras)} cameras have no photo, and are left out.",
        )
    return replace(scene, cameras=[photo.camera for photo in photos], photos=photos, notes=notes)


def _in_frame(scene: BenchScene) -> BenchScene:
    """With every camera checked against the scene, and moved into its frame if need be."""
    with as_sources([scene.scene], scene.read_options) as (source,):
        tests, moved = placed_cameras(scene.cameras, source)
        training, also_moved = placed_cameras(scene.training_cameras, source, guiding=True)
    return replace(
        scene,
        cameras=list(tests),
        training_cameras=list(training),
        photos=[replace(photo, camera=camera) for photo, camera in zip(scene.photos, tests, strict=False)],
        notes=(*scene.notes, *(f"{scene.name}: {note}" for note in dict.fromkeys(moved + also_moved))),
    )


def _held_out(scene: BenchScene) -> BenchScene:
    """Without the training cameras that stand where a test camera does, and look the same way."""
    if not scene.cameras or not scene.training_cameras:
        return scene
    spread = (
        np.ptp([camera.position for camera in (*scene.cameras, *scene.training_cameras)], axis=0).max() or 1
    )

    def pose(camera: Camera) -> np.ndarray:
        return np.concatenate([camera.position / spread, camera.forward])

    tests = np.array([pose(camera) for camera in scene.cameras])
    kept = [
        camera for camera in scene.training_cameras if abs(tests - pose(camera)).max(1).min() > _SAME_POSE
    ]
    if not (withheld := len(scene.training_cameras) - len(kept)):
        return scene
    note = (
        f"{scene.name}: {withheld} of the training cameras are test cameras too, and no codec was given them."
    )
    return replace(scene, training_cameras=kept, notes=(*scene.notes, note))


def _per_scene(option: str, given: Any, count: int) -> list[Any]:
    listed = isinstance(given, list | tuple) and not any(isinstance(item, Camera) for item in given)
    sets = list(given) if listed and given else [None if listed else given]
    if len(sets) not in (1, count):
        raise OptionError(f"give {option} once for all scenes, or once for each of the {count}")
    return sets * (count // len(sets))


def _local_file(scene: Scene) -> Path | None:
    path = None if isinstance(scene, Splats | Source) else location_path(scene)
    return Path(path).absolute() if path and not is_url(path) and os.path.isfile(path) else None


def _names(scenes: Sequence[Scene]) -> list[str]:
    """File names without their endings. Trainers use one name for all, so folders tell equal ones apart."""
    paths = [_parts(scene) for scene in scenes]
    stems = [split_ending(parts[-1])[0].rstrip("-") or parts[-min(2, len(parts))] for parts in paths]
    names = []
    for parts, stem in zip(paths, stems, strict=True):
        rivals = [other for other, same in zip(paths, stems, strict=True) if same == stem and other != parts]
        own = [part for part in parts if any(part not in other for other in rivals)]
        run = training_root(Path(*parts)) if stem == "point_cloud" and not own else None
        names.append("/".join(own) or (run.name if run else stem))
    return [name if names.count(name) == 1 else f"{name} {n + 1}" for n, name in enumerate(names)]


def _parts(scene: Scene) -> list[str]:
    if isinstance(scene, Splats | Source):
        return ["scene"]
    name = file_name(scene)
    return name.split("/") if is_url(name) else list(Path(os.path.abspath(name)).parts)
