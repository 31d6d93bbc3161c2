"""The scenes of a sweep, each with its name, its cameras and the PLY that every codec is given."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from splatpack import __version__
from splatpack.bench.run.cache import file_key, fingerprint
from splatpack.edit.sources import MappedSource
from splatpack.errors import OptionError
from splatpack.formats.registry import split_ending, write_source
from splatpack.jobs.compare import picked_evenly
from splatpack.jobs.scenes import Scene, as_source, as_sources, locate
from splatpack.render.camera import Camera
from splatpack.render.camera_files import as_cameras
from splatpack.runtime.locations import file_name, is_url, location_path
from splatpack.scene import Splats
from splatpack.source import Source


@dataclass(frozen=True)
class Subject:
    name: str
    scene: Scene
    cameras: list[Camera] | None
    """To judge with. No codec sees them."""
    training_cameras: list[Camera] | None
    read_options: dict[str, Any] = field(default_factory=dict)

    def with_views(self, views: int | None) -> Subject:
        """With at most `views` of the cameras, picked evenly."""
        return replace(self, cameras=self.cameras and picked_evenly(self.cameras, views))

    def seen_views(self) -> int:
        """How many of the cameras that judge are also training cameras."""
        poses = {_pose(camera) for camera in self.training_cameras or ()}
        return sum(_pose(camera) in poses for camera in self.cameras or ())

    def as_ply(self, spare: Path, without: Collection[str] = ()) -> Path:
        """The scene's own file if that is a local, binary PLY; or else a copy written to `spare`.

        `without` names extra columns to leave out.
        """

        def stripped(block: Splats) -> Splats:
            return block.replace(extras={k: v for k, v in block.extras.items() if k not in without})

        taken = self.read_options.keys() & {"format"}
        with as_source(self.scene, taken=taken, **self.read_options) as source:
            if any(name in source.header.extras for name in without):
                write_source(spare, MappedSource(source, stripped))
                return spare
            path = None if isinstance(self.scene, Splats | Source) else location_path(self.scene)
            plain = source.header.format == "ply" and source.header.details.get("encoding") != "ascii"
            plain = plain and not taken
            if plain and path and path.endswith(".ply") and not is_url(path) and os.path.isfile(path):
                return Path(path).absolute()
            write_source(spare, source)
        return spare

    def key(self, ply: Path, views: int) -> str:
        return fingerprint(__version__, file_key(ply), self.cameras or views)


def find_subjects(
    scenes: Any, cameras: Any, training_cameras: Any, read_options: dict[str, Any] | None = None
) -> list[Subject]:
    """Opens every scene's header and every camera file, so that a mistake shows before the sweep starts."""
    if isinstance(scenes, Mapping):
        names, listed = list(map(str, scenes)), [locate(scene) for scene in scenes.values()]
    else:
        listed = [locate(scene) for scene in (scenes if isinstance(scenes, list | tuple) else [scenes])]
        names = _names(listed)
    if not listed:
        raise OptionError("there is no scene to measure")
    with as_sources(listed, read_options) as sources:
        for source in sources:
            if not source.header.count:
                raise OptionError(f"{source.name}: has no splats, so there is nothing to measure")
    sets = (
        _per_scene("--cameras", cameras, len(listed)),
        _per_scene("--train-cameras", training_cameras, len(listed)),
    )
    return [
        Subject(*parts, read_options=read_options or {}) for parts in zip(names, listed, *sets, strict=True)
    ]


def _pose(camera: Camera) -> tuple[str, ...]:
    return tuple(f"{value:.5g}" for value in (*camera.position, *camera.rotation[:, 2]))


def _per_scene(option: str, given: Any, count: int) -> list[list[Camera] | None]:
    listed = isinstance(given, list | tuple) and not any(isinstance(item, Camera) for item in given)
    sets = list(given) if listed and given else [None if listed else given]
    if len(sets) not in (1, count):
        raise OptionError(f"give {option} once for all scenes, or once for each of the {count}")
    return [None if item is None else as_cameras(item) for item in sets] * (count // len(sets))


def _names(scenes: Sequence[Scene]) -> list[str]:
    """File names without their endings. Trainers use one name for all, so folders tell equal ones apart."""
    paths = [_parts(scene) for scene in scenes]
    stems = [split_ending(parts[-1])[0].rstrip("-") or parts[-min(2, len(parts))] for parts in paths]
    names = []
    for parts, stem in zip(paths, stems, strict=True):
        rivals = [other for other, same in zip(paths, stems, strict=True) if same == stem and other != parts]
        own = [part for part in parts if any(part not in other for other in rivals)]
        names.append("/".join(own) or stem)
    return [name if names.count(name) == 1 else f"{name} {n + 1}" for n, name in enumerate(names)]


def _parts(scene: Scene) -> list[str]:
    if isinstance(scene, Splats | Source):
        return ["scene"]
    name = file_name(scene)
    return name.split("/") if is_url(name) else list(Path(os.path.abspath(name)).parts)
