"""A scene as an image file: one picture, or a turntable."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import numpy as np

from splatpack.errors import LimitError, OptionError
from splatpack.jobs.excerpt import held_if_small, subject_of
from splatpack.jobs.options import CAMERAS, UP, Background, Force, Shared, public
from splatpack.jobs.scenes import Scene, as_source
from splatpack.render.camera import Camera
from splatpack.render.camera_files import Cameras, as_cameras
from splatpack.render.images import encode_image, to_bytes, write_animation
from splatpack.render.renderer import default_near
from splatpack.render.streaming import render_source
from splatpack.runtime import locations, progress
from splatpack.runtime.locations import Location
from splatpack.runtime.options import Option
from splatpack.runtime.outputs import Output
from splatpack.runtime.report import Report, Table, format_size
from splatpack.runtime.resources import working_memory
from splatpack.scene import Splats
from splatpack.source import Source

_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
_STILL_SIZE, _TURNTABLE_SIZE = (1280, 960), (640, 480)
_TURNTABLE_FRAMES = 60
_TURN_SECONDS = 4
_MAX_WEBP_SIDE = 16383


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
    up: Annotated[tuple[float, ...] | None, UP] = None
    sweep: Annotated[
        float | None, Option("DEGREES", "A turntable's arc. Default: 360, or the part that was captured.")
    ] = None

    def __post_init__(self) -> None:
        if not (0 < self.zoom < math.inf and math.isfinite(self.azimuth) and abs(self.elevation or 0) <= 90):
            raise OptionError("zoom must be positive, azimuth finite, and elevation between -90 and 90")
        if self.sweep is not None and not 0 < self.sweep <= 360:
            raise OptionError(f"sweep must be above 0 and at most 360 degrees, not {self.sweep}")
        if self.up is not None and not (len(self.up) == 3 and 0 < math.hypot(*self.up) < math.inf):
            raise OptionError("up must be a direction: three finite numbers, not all zero")


@dataclass(frozen=True)
class PictureReport(Report):
    output: str
    width: int
    height: int
    frames: int
    size: int
    notes: tuple[str, ...] = ()

    def tables(self) -> list[Table]:
        kind = f"{self.frames} frames of " * (self.frames > 1)
        return [Table([(self.output, f"{kind}{self.width}x{self.height}, {format_size(self.size)}")])]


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
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **shared: Unpack[Shared],
) -> PictureReport:
    """Write a PNG or JPEG picture, or a WebP turntable of `frames` frames.

    A picture is taken from the camera `view`, by name or number. A turntable, or a picture with no cameras
    or with a `framing` that moves it, circles what the cameras look at or what seems to be the subject.
    """
    name, framing = locations.file_name(output), framing or Framing()
    ending = posixpath.splitext(name)[1].lower()
    format = _FORMATS.get(ending, "" if locations.location_path(output) else "png")
    frames = _frame_count(name, format, frames, view)
    if transparent and (format == "jpeg" or background is not None):
        raise OptionError(f"{name}: a transparent picture is a .png or .webp, and has no background")
    given = None if cameras is None else as_cameras(cameras)
    moved = frames > 1 or framing != Framing(framing.size)
    if view is not None and (given is None or moved):
        raise OptionError("--view picks one of --cameras as it is, for a still picture")
    with as_source(scene, **read_options or {}) as opened, Output(output, force, [opened.name]) as written:
        source = held_if_small(opened)
        subject = subject_of(source)
        if given and not moved:
            path = [_pick(given, view)]
            path = [_reframed(path[0], *framing.size)] if framing.size else path
        else:
            path = _orbit_path(subject, given, framing, frames)
        near = default_near(subject.positions)
        del subject
        if transparent or background is not None:
            path = [camera.replace(background=0 if transparent else background) for camera in path]
        width, height = path[0].width, path[0].height
        if format == "webp" and (
            max(width, height) > _MAX_WEBP_SIDE or 8 * frames * width * height > working_memory()
        ):
            raise LimitError(
                f"{name}: {frames} frames of {width}x{height} are too much for WebP or for --memory"
            )
        pictures = _pictures(source, path, near, transparent)
        if frames > 1:
            write_animation(written.file, pictures, max(10, frames / _TURN_SECONDS))
        else:
            (picture,) = pictures
            written.file.write(encode_image(picture, format))
        return PictureReport(written.name, width, height, frames, written.file.tell(), opened.header.notes)


def _frame_count(name: str, format: str, frames: int | None, view: object) -> int:
    if not format:
        raise OptionError(f"{name}: name the output .png, .jpg or .webp")
    if frames is None:
        return _TURNTABLE_FRAMES if format == "webp" and view is None else 1
    if not 1 <= frames <= (10_000 if format == "webp" else 1):
        raise OptionError(f"{name}: cannot hold {frames} frames; a turntable is a .webp of up to 10,000")
    return frames


def _pick(cameras: list[Camera], view: str | int | None) -> Camera:
    for camera in cameras:
        if view in (None, camera.name, posixpath.splitext(posixpath.basename(camera.name))[0]):
            return camera
    if str(view).isdecimal() and int(str(view)[:12]) < len(cameras):
        return cameras[int(str(view)[:12])]
    raise OptionError(f"no camera is named {view!r}; they are numbered from 0 to {len(cameras) - 1}")


def _reframed(camera: Camera, width: int, height: int | None) -> Camera:
    """Another shape shows more or less above and below; it does not stretch the picture."""
    camera = camera.resized(width)
    return camera.replace(height=height or camera.height)


def _orbit_path(subject: Splats, given: list[Camera] | None, framing: Framing, frames: int) -> list[Camera]:
    from splatpack.optimize.views.framing import find_orbit

    width, height = framing.size or (_STILL_SIZE if frames == 1 else _TURNTABLE_SIZE)
    size, orbit = (width, height or max(1, width * 3 // 4)), find_orbit(subject, given, framing.up)
    turns = framing.azimuth + orbit.azimuths(frames, framing.sweep)
    return [orbit.camera(turn, framing.elevation, framing.zoom, size) for turn in turns]


def _pictures(source: Source, cameras: list[Camera], near: float, transparent: bool) -> Iterator[np.ndarray]:
    with progress.task("Rendering", len(cameras)) as advance:
        for canvas in render_source(source, cameras, near):
            picture = canvas.image
            if transparent:
                alpha = 1 - canvas.transmittance[..., None]
                picture = np.dstack([picture / np.maximum(alpha, 1e-6), alpha])
            yield to_bytes(picture)
            advance(1)
