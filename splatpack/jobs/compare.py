"""What one scene has lost against another, in pictures and in attributes."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from splatpack.errors import OptionError
from splatpack.jobs.comparison import Comparison, PhotoScores, Score
from splatpack.jobs.excerpt import Excerpt, held_if_small
from splatpack.jobs.photos import match_photos
from splatpack.jobs.scenes import Scene, as_source
from splatpack.render import metrics
from splatpack.render.camera import Camera
from splatpack.render.camera_files import Cameras, as_cameras
from splatpack.render.images import encode_image, error_image, read_photo, to_bytes
from splatpack.render.matching import AttributeErrors, attribute_errors
from splatpack.render.perceptual import Lpips
from splatpack.render.renderer import default_near
from splatpack.render.streaming import render_source
from splatpack.runtime import locations, progress
from splatpack.runtime.outputs import Output, check_output
from splatpack.runtime.resources import resources
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats
from splatpack.source import Source

T = TypeVar("T")

GENERATED_VIEWS = 24
_VIEW_SEED = 1000
"""Not a seed that the encoder optimises or checks with."""
_MATCHED_SPLATS = 1 << 15
_CUBES = 4
LEAST_COVERAGE = 1e-3


def compare(
    a: Scene,
    b: Scene,
    cameras: Cameras | None = None,
    photos: str | os.PathLike[str] | None = None,
    *,
    views: int | None = None,
    width: int | None = None,
    background: Any = None,
    lpips: bool | str | os.PathLike[str] = False,
    images: str | os.PathLike[str] | None = None,
    force: bool = False,
    threads: int | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Render scene `b` and its original `a` from the same views, and measure how they differ.

    `cameras` are `Camera` objects or where they are stored; without them, views of `a` are generated.
    `photos` is a folder of the cameras' photos, to score both scenes against. `views` sets how many views
    to generate, or to pick evenly from the cameras. `width` and `background` override the cameras' own.
    `lpips` is True or the path of VGG-16's weights. `images` is a folder for side-by-side and error images.
    """
    if views is not None and views < 1:
        raise OptionError(f"views must be at least 1, not {views}")
    if photos is not None and (cameras is None or width is not None):
        raise OptionError("photos need their cameras, and are compared at their own width")
    notes: list[str] = []
    shots = None if cameras is None else _given_shots(as_cameras(cameras), photos, views, notes)
    perceptual = Lpips(None if lpips is True else lpips) if lpips else None
    with resources(threads, memory, scratch), as_source(a) as opened_a, as_source(b) as opened_b:
        first, second = held_if_small(opened_a), held_if_small(opened_b)
        generate = 0 if shots else views or GENERATED_VIEWS
        near, generated, attributes = _survey(first, second, generate)
        shots = _finished(shots or [_Shot(camera) for camera in generated], width, background, images, force)
        tally = _Tally(perceptual, force)
        with progress.task("Comparing", len(shots)) as advance:
            for shot, pictures, coverage in _pictures(first, second, shots, near):
                tally.add(shot, pictures, coverage)
                advance(1)
        if cameras is not None and first.header.count and tally.coverage < LEAST_COVERAGE:
            raise OptionError(f"{opened_a.name}: the cameras see none of it; are they from another scene?")
        for source in (opened_a, opened_b):
            notes += [f"{source.name}: {text}" for text in source.header.notes]
        names, counts = (opened_a.name, opened_b.name), (first.header.count, second.header.count)
    total, (worst, worst_images) = Score.pooled("", tally.scores), tally.worst
    return Comparison(
        *names,
        counts=counts,
        mse=total.mse,
        psnr=total.psnr,
        ssim=total.ssim,
        lpips=total.lpips,
        worst=worst,
        generated_views=cameras is None,
        views=tally.scores,
        attributes=attributes,
        photos=tally.photo_scores(),
        worst_images=worst_images,
        notes=tuple(notes),
    )


def score(name: str, first: np.ndarray, second: np.ndarray, lpips: Lpips | None = None) -> Score:
    """Every metric of two pictures in 0..1."""
    error, fits = metrics.mse(first, second), min(first.shape[:2]) >= metrics.SSIM_WINDOW
    similarity = metrics.ssim(first, second, 1) if fits else math.nan
    return Score(
        name, error, metrics.psnr_from_mse(error), similarity, lpips(first, second) if lpips else None
    )


@dataclass
class _Shot:
    camera: Camera
    photo: Path | None = None
    outputs: tuple[str, ...] = ()


def _given_shots(cameras: list[Camera], photos: Any, views: int | None, notes: list[str]) -> list[_Shot]:
    shots = [_Shot(camera) for camera in cameras]
    if photos is not None:
        shots = [_Shot(*pair) for pair in match_photos(photos, cameras)]
        if missing := len(cameras) - len(shots):
            notes.append(f"{missing} of {len(cameras)} cameras have no photo in {photos}, and are left out.")
    return picked_evenly(shots, views)


def picked_evenly(items: list[T], most: int | None) -> list[T]:
    """At most `most` of `items`, at even steps from the first; all of them for None."""
    count = min(most or len(items), len(items))
    return [items[n * len(items) // count] for n in range(count)]


def _finished(
    shots: list[_Shot], width: int | None, background: Any, images: Any, force: bool
) -> list[_Shot]:
    """The shots with their final cameras and names. Refuses outputs that exist before any is written."""
    for number, shot in enumerate(shots):
        camera = shot.camera if width is None else shot.camera.resized(width)
        shade = camera.background if background is None else background
        shot.camera = camera.replace(name=camera.name or str(number), background=shade)
        if images is not None:
            label = re.sub(r"[^\w-]+", "_", camera.name)[-60:].strip("_")
            stem = locations.join(os.fspath(images), f"{number:03}-{label}".rstrip("-"))
            shot.outputs = f"{stem}.side-by-side.png", f"{stem}.error.png"
        for path in shot.outputs:
            check_output(path, force)
    return shots


def judging_views(source: Source, count: int) -> tuple[list[Camera], float]:
    """The views that `compare` generates for a scene, and the near plane for cameras without one."""
    return _views_of(Excerpt.choose(source, _CUBES).read(source), count)


def _views_of(excerpt: Splats, count: int) -> tuple[list[Camera], float]:
    if not count:
        return [], default_near(excerpt.positions)
    from splatpack.optimize.views.plan import generate_views

    return generate_views(excerpt, count, _VIEW_SEED), default_near(excerpt.positions)


def _survey(first: Source, second: Source, views: int) -> tuple[float, list[Camera], AttributeErrors | None]:
    """The near plane, generated views and attribute errors: all that needs splats side by side in memory."""
    excerpt = Excerpt.choose(first, _CUBES)
    original = excerpt.read(first)
    cameras, near = _views_of(original, views)
    # Smaller cubes for the second scene, so that a splat which moved has its original among the first's.
    errors = attribute_errors(original, excerpt.read(second, 0.7), _MATCHED_SPLATS)
    return near, cameras, errors


def _pictures(
    first: Source, second: Source, shots: list[_Shot], near: float
) -> Iterator[tuple[_Shot, tuple[np.ndarray, np.ndarray], float]]:
    cameras = [shot.camera for shot in shots]
    for shot, a, b in zip(shots, *(render_source(s, cameras, near) for s in (first, second)), strict=True):
        yield shot, (a.image, b.image), 1 - float(a.transmittance.min())


class _Tally:
    def __init__(self, lpips: Lpips | None, force: bool) -> None:
        self._lpips, self._force = lpips, force
        self._against_photos: tuple[list[Score], list[Score]] = [], []
        self.scores: list[Score] = []
        self.worst: tuple[Score, tuple[np.ndarray, np.ndarray]]
        self.coverage = 0.0

    def add(self, shot: _Shot, pictures: tuple[np.ndarray, np.ndarray], coverage: float) -> None:
        self.scores.append(score(shot.camera.name, *pictures, self._lpips))
        self.coverage = max(self.coverage, coverage)
        if len(self.scores) == 1 or self.scores[-1].mse > self.worst[0].mse:
            self.worst = self.scores[-1], pictures
        panels = list(pictures)
        if shot.photo is not None:
            panels.append(read_photo(shot.photo, shot.camera.background))
            for scores, picture in zip(self._against_photos, pictures, strict=True):
                scores.append(score(shot.camera.name, panels[-1], picture, self._lpips))
        if shot.outputs:
            files = parallel_map(encode_image, [np.hstack([*map(to_bytes, panels)]), error_image(*pictures)])
            for path, data in zip(shot.outputs, files, strict=True):
                with Output(path, self._force) as output:
                    output.file.write(data)

    def photo_scores(self) -> PhotoScores | None:
        if not self._against_photos[0]:
            return None
        a, b = Score.pooled("a", self._against_photos[0]), Score.pooled("b", self._against_photos[1])
        return PhotoScores(a, b, 0.0 if a.psnr == b.psnr else a.psnr - b.psnr)
