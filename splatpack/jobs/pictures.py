"""A scene as an image file: one picture, or a turntable."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Unpack

import numpy as np

from splatpack.errors import LimitError, OptionError
from splatpack.jobs.excerpt import held_if_small, subject_of
from splatpack.jobs.opening import Eye, Target, Up, Viewpoint, opening_orbit
from splatpack.jobs.options import CAMERAS, Background, Force, Shared, public
from splatpack.jobs.painting import ColourScale, Painting
from splatpack.jobs.poses import placed_cameras
from splatpack.jobs.scenes import Scene, as_sources
from splatpack.render.camera import Camera
from splatpack.render.camera_files import Cameras, as_cameras
from splatpack.render.images import encode_image, write_animation
from splatpack.render.renderer import default_near
from splatpack.runtime import locations, progress
from splatpack.runtime.locations import Location
from splatpack.runtime.options import Option
from splatpack.runtime.outputs import Output
from splatpack.runtime.report import Report, Table, format_size
from splatpack.runtime.resources import working_memory
from splatpack.source import Source

if TYPE_CHECKING:
    from splatpack.optimize.framing.orbit import Orbit

_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
_STILL_SIZE, _TURNTABLE_SIZE = (1280, 960), (640, 480)
_TURNTABLE_FRAMES = 60
_TURN_SECONDS = 4
_MAX_WEBP_SIDE = 16383
_PAINT = Option("WHAT", "Draw a heat map of error, of the bits that compress spends, or of an extra column.")


def _parse_size(text: str) -> tuple[int, int | None]:
    if not (match := re.fullmatch(r"([1-9]\d{0,8})(?:[x×,]([1-9]\d{0,8}))?", text.lower().replace(" ", ""))):
        raise OptionError(f"--size {text!r} is not a size in pixels; write it like 1920x1080, or just 1920")
    return int(match[1]), int(match[2]) if match[2] else None


@dataclass(frozen=True)
class Framing:
    """Changes to the view that would be chosen. Angles are in degrees."""

    size: Annotated[
        tuple[int, int | None] | None,
        Option("WxH", "Pixels, such as 1920x1080, or just a width.", parse=_parse_size),
    ] = None
    azimuth: Annotated[float, Option("DEGREES", "Walk this far round the subject.")] = 0.0
    elevation: Annotated[float | None, Option("DEGREES", "Look down from this far above the horizon.")] = None
    zoom: Annotated[float, Option("FACTOR", "Stand this many times nearer.")] = 1.0
    up: Up = None
    sweep: Annotated[
        float | None, Option("DEGREES", "A turntable's arc. Default: 360, or the part that was captured.")
    ] = None
    eye: Eye = None
    target: Target = None

    def __post_init__(self) -> None:
        if not (0 < self.zoom < math.inf and math.isfinite(self.azimuth) and abs(self.elevation or 0) <= 90):
            raise OptionError("zoom must be positive, azimuth finite, and elevation between -90 and 90")
        if self.sweep is not None and not 0 < self.sweep <= 360:
            raise OptionError(f"sweep must be above 0 and at most 360 degrees, not {self.sweep}")
        _ = self.viewpoint

    @property
    def viewpoint(self) -> Viewpoint:
        return Viewpoint(self.eye, self.target, self.up)

    @property
    def moves(self) -> bool:
        """Whether it changes more than the picture's size."""
        optional = self.elevation, self.up, self.sweep, self.eye, self.target
        return any(value is not None for value in optional) or (self.azimuth, self.zoom) != (0, 1)


@dataclass(frozen=True)
class PictureReport(Report):
    output: str
    width: int
    height: int
    frames: int
    size: int
    view: dict[str, Any]
    """The `eye`, `target`, `up` and `fov` of the first frame, as in the viewer's address."""
    notes: tuple[str, ...] = ()
    scale: ColourScale | None = None
    """What the colours of a painted picture stand for."""

    def tables(self) -> list[Table]:
        kind = f"{self.frames} frames of " * (self.frames > 1)
        picture = f"{kind}{self.width}x{self.height}, {format_size(self.size)}"
        view = " ".join(f"--{name} {','.join(map(str, self.view[name]))}" for name in ("eye", "target"))
        return [Table([(self.output, picture), ("view", view)])]


@public()
def draw(
    scene: Scene,
    output: Location,
    cameras: Annotated[Cameras | None, CAMERAS] = None,
    *,
    view: Annotated[
        str | int | None, Option("NAME", "Which camera, by name or number. Default: the first.")
    ] = None,
    framing: Framing | None = None,
    frames: Annotated[int | None, Option("N", "Frames in a turntable. Default: 60; 1 gives a still.")] = None,
    background: Background = None,
    transparent: Annotated[bool, Option("Leave the background out.")] = False,
    paint: Annotated[Any, _PAINT] = None,
    against: Annotated[
        Scene | None, Option("ORIGINAL", "Paint each pixel's error against this scene.")
    ] = None,
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **shared: Unpack[Shared],
) -> PictureReport:
    """Write a PNG or JPEG picture, or a WebP turntable of `frames` frames.

    A picture is taken from the camera `view`, by name or number. A turntable, or a picture with no cameras
    or with a `framing` that moves it, starts from the opening view, or from the framing's `eye` and `target`.
    `paint` may also be an array with a number for each splat.
    """
    name, framing = locations.file_name(output), framing or Framing()
    ending = posixpath.splitext(name)[1].lower()
    format = _FORMATS.get(ending, "" if locations.location_path(output) else "png")
    frames = _frame_count(name, format, frames, view)
    if transparent and (format == "jpeg" or background is not None):
        raise OptionError(f"{name}: a transparent picture is a .png or .webp, and has no background")
    given: Sequence[Camera] | None = None if cameras is None else as_cameras(cameras)
    moved = frames > 1 or framing.moves
    if view is not None and (given is None or moved):
        raise OptionError("--view picks one of --cameras as it is, for a still picture")
    with (
        as_sources([scene] if against is None else [scene, against], read_options) as opened,
        Output(output, force, [source.name for source in opened]) as written,
    ):
        source, *original = map(held_if_small, opened)
        given, placing = placed_cameras(given or (), source)
        if given and not moved:
            path, pose = _given_path(source, _pick(given, view), framing)
        else:
            path, pose = _orbit_path(
                opening_orbit(opened[0], given, framing.viewpoint, source), framing, frames
            )
        if transparent or background is not None:
            path = [camera.replace(background=0 if transparent else background) for camera in path]
        width, height = path[0].width, path[0].height
        if format == "webp" and (
            max(width, height) > _MAX_WEBP_SIDE or 8 * frames * width * height > working_memory()
        ):
            raise LimitError(
                f"{name}: {frames} frames of {width}x{height} are too much for WebP or for --memory"
            )
        painting = Painting.of(source, paint, original[0] if original else None)
        pictures = _pictures(painting, path, transparent)
        if frames > 1:
            write_animation(written.file, pictures, max(10, frames / _TURN_SECONDS))
        else:
            (picture,) = pictures
            written.file.write(encode_image(picture, format))
        return PictureReport(
            written.name,
            width,
            height,
            frames,
            written.file.tell(),
            pose,
            (*(*opened[0].header.notes, *painting.notes), *placing),
            painting.scale,
        )


def _frame_count(name: str, format: str, frames: int | None, view: object) -> int:
    if not format:
        raise OptionError(f"{name}: name the output .png, .jpg or .webp")
    if frames is None:
        return _TURNTABLE_FRAMES if format == "webp" and view is None else 1
    if not 1 <= frames <= (10_000 if format == "webp" else 1):
        raise OptionError(f"{name}: cannot hold {frames} frames; a turntable is a .webp of up to 10,000")
    return frames


def _pick(cameras: Sequence[Camera], view: str | int | None) -> Camera:
    for camera in cameras:
        if view in (None, camera.name, posixpath.splitext(posixpath.basename(camera.name))[0]):
            return camera
    if str(view).isdecimal() and int(str(view)[:12]) < len(cameras):
        return cameras[int(str(view)[:12])]
    raise OptionError(f"no camera is named {view!r}; they are numbered from 0 to {len(cameras) - 1}")


def _given_path(source: Source, camera: Camera, framing: Framing) -> tuple[list[Camera], dict[str, Any]]:
    from splatpack.optimize.framing.orbit import pose_of

    if framing.size:  # Another shape shows more or less above and below; it does not stretch the picture.
        camera = camera.resized(framing.size[0])
        camera = camera.replace(height=framing.size[1] or camera.height)
    if camera.near is None:
        camera = camera.replace(near=default_near(subject_of(source).positions))
    return [camera], pose_of(camera)


def _orbit_path(orbit: Orbit, framing: Framing, frames: int) -> tuple[list[Camera], dict[str, Any]]:
    width, height = framing.size or (_STILL_SIZE if frames == 1 else _TURNTABLE_SIZE)
    size = width, height or max(1, width * 3 // 4)
    orbit = orbit.moved(framing.azimuth, framing.elevation, framing.zoom)
    return [orbit.moved(turn).camera(size) for turn in orbit.azimuths(frames, framing.sweep)], orbit.pose()


def _pictures(painting: Painting, cameras: list[Camera], transparent: bool) -> Iterator[np.ndarray]:
    with progress.task("Rendering", len(cameras)) as advance:
        for picture in painting.pictures(cameras, transparent):
            yield picture
            advance(1)
