"""What one scene has lost against another, in pictures and in attributes; and scenes against photos."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Unpack

import numpy as np

from splatpack.errors import OptionError
from splatpack.jobs.comparison import Comparison, Evaluation, PhotoScore, PhotoScores, Score
from splatpack.jobs.excerpt import Excerpt, held_if_small, picked_evenly
from splatpack.jobs.judging import ViewFinder, Weakest
from splatpack.jobs.opening import Eye, Target, Up, Viewpoint, opening_orbit
from splatpack.jobs.options import CAMERAS, Background, Force, Shared, public
from splatpack.jobs.photos import Photo, load_dataset, match_photos
from splatpack.jobs.poses import placed_cameras
from splatpack.jobs.scenes import Scene, as_sources
from splatpack.render.camera import Camera
from splatpack.render.camera_files import Cameras, as_cameras
from splatpack.render.canvas import Canvas
from splatpack.render.images import encode_image, error_image, to_bytes
from splatpack.render.matching import AttributeErrors, attribute_errors
from splatpack.render.perceptual import Lpips
from splatpack.render.renderer import default_near
from splatpack.render.streaming import render_source
from splatpack.runtime import locations, progress
from splatpack.runtime.allocation import release_freed_blocks
from splatpack.runtime.options import Option
from splatpack.runtime.outputs import Output, check_output
from splatpack.runtime.threads import parallel_map
from splatpack.source import Source

GENERATED_VIEWS = 24
_MATCHED_SPLATS = 1 << 15
_CUBES = 4
_CHOSEN_SIZE = (640, 480)
LEAST_COVERAGE = 1e-3


@public()
def compare(
    a: Scene,
    b: Scene | None = None,
    cameras: Annotated[Cameras | None, CAMERAS] = None,
    photos: Annotated[
        str | os.PathLike[str] | None,
        Option("DIR", "Score against the cameras' photos, or a dataset's test photos."),
    ] = None,
    *,
    views: Annotated[
        int | None, Option("N", "How many views. Default: every camera, or 24 generated ones.")
    ] = None,
    eye: Eye = None,
    target: Target = None,
    up: Up = None,
    width: Annotated[int | None, Option("PIXELS", "Render at this width.")] = None,
    background: Background = None,
    lpips: Annotated[
        bool | str | os.PathLike[str], Option("Also measure LPIPS; needs splatpack[lpips].")
    ] = False,
    images: Annotated[
        str | os.PathLike[str] | None,
        Option("DIR", "Write a side-by-side and an error image of each view here."),
    ] = None,
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **shared: Unpack[Shared],
) -> Comparison | Evaluation:
    """Render scene `b` and its original `a` from the same views, and return their `Comparison`.

    `cameras` are `Camera` objects or where they are stored; without them, views of `a` are generated,
    and further ones search for the part that `b` serves worst.
    `photos` is a folder of the cameras' photos, or without `cameras` a dataset whose test photos are used.
    Both scenes are scored against them; with no `b`, the result is the `Evaluation` of `a` alone.
    `views` sets how many views to generate, or to pick evenly from the cameras. `width` and `background`
    override the cameras' own. `lpips` is True or the path of VGG-16's weights. `images` is a folder for
    side-by-side and error images. `eye`, `target` and `up` choose one view, as for `draw`.
    """
    asked = None if eye is None and target is None and up is None else Viewpoint(eye, target, up)
    if asked and not (cameras is None and photos is None and views is None):
        raise OptionError("--eye, --target and --up choose one view, and take no cameras, photos or views")
    if views is not None and views < 1:
        raise OptionError(f"views must be at least 1, not {views}")
    if b is None and photos is None:
        raise OptionError("give a second scene to compare with, or --photos to score one scene alone")
    notes: list[str] = []
    given = picked_evenly(_given_shots(cameras, photos, width, notes), views)
    tally = _Tally(Lpips(None if lpips is True else lpips) if lpips else None, force)
    with as_sources([a] if b is None else [a, b], read_options) as opened:
        sources = [held_if_small(source) for source in opened]
        poses, moved = placed_cameras([shot.camera for shot in given], sources[0])
        given = [replace(shot, camera=pose) for shot, pose in zip(given, poses, strict=True)]
        notes += moved
        if asked:
            given = [_Shot(opening_orbit(opened[0], None, asked, sources[0]).camera(_CHOSEN_SIZE))]
        near, attributes = _survey(sources)
        weakest = Weakest(bool(given) and not asked, near)
        finder = ViewFinder(sources[0], views or GENERATED_VIEWS)
        shots = _finished(given or [_Shot(own) for own in finder.views()], width, background, images, force)
        weak_spots = [] if given else finder.weak_spots(sources[1])
        shots += _finished([_Shot(own, pooled=False) for own in weak_spots], width, background, None, force)
        release_freed_blocks()
        renders = (render_source(source, [shot.camera for shot in shots], near) for source in sources)
        with progress.task("Comparing", len(shots)) as advance:
            for shot, *canvases in zip(shots, *renders, strict=True):
                if shot.pooled:
                    tally.add(shot, canvases)
                if b is not None:
                    weakest.add(shot.camera, *canvases)
                advance(1)
        names, counts = [source.name for source in opened], [source.header.count for source in sources]
        if given and counts[0] and tally.coverage < LEAST_COVERAGE:
            cause = "the cameras see none of it; are they from another scene?"
            raise OptionError(f"{names[0]}: {'that view shows none of it' if asked else cause}")
        notes += [f"{source.name}: {text}" for source in opened for text in source.header.notes]
    photo_scores = tally.photo_scores()
    if b is None and photo_scores:
        return Evaluation(names[0], counts[0], photo_scores, tuple(notes))
    total, (worst, worst_images) = Score.pooled("", tally.scores), tally.worst
    return Comparison(
        names[0],
        names[1],
        counts=(counts[0], counts[1]),
        mse=total.mse,
        psnr=total.psnr,
        ssim=total.ssim,
        lpips=total.lpips,
        worst=worst,
        worst_psnr=weakest.psnr,
        worst_view=weakest.view,
        generated_views=not given,
        views=tally.scores,
        attributes=attributes,
        photos=photo_scores,
        worst_images=worst_images,
        notes=tuple(notes),
    )


@dataclass
class _Shot:
    camera: Camera
    photo: Photo | None = None
    outputs: tuple[str, ...] = ()
    pooled: bool = True
    """False for a view that only searches for the weakest part."""


def _given_shots(cameras: Cameras | None, photos: Any, width: int | None, notes: list[str]) -> list[_Shot]:
    """Empty if the views are to be generated."""
    listed = [] if cameras is None else as_cameras(cameras)
    if photos is None:
        return [_Shot(camera) for camera in listed]
    matched = match_photos(photos, listed, width) if listed else load_dataset(photos, width).test
    if (missing := len(listed) - len(matched)) > 0:
        notes.append(f"{missing} of {len(listed)} cameras have no photo in {photos}, and are left out.")
    return [_Shot(photo.camera, photo) for photo in matched]


def _finished(
    shots: list[_Shot], width: int | None, background: Any, images: Any, force: bool
) -> list[_Shot]:
    """The shots with their final cameras and names. Refuses outputs that exist before any is written."""
    for number, shot in enumerate(shots):
        camera = shot.camera if width is None or shot.photo else shot.camera.resized(width)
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
    return ViewFinder(source, count).views() if count else [], _survey([source])[0]


def _survey(sources: list[Source]) -> tuple[float, AttributeErrors | None]:
    """The near plane, and the attribute errors, which need splats side by side in memory."""
    excerpt = Excerpt.choose(sources[0], _CUBES)
    original = excerpt.read(sources[0])
    near = default_near(original.positions)
    if len(sources) == 1:
        return near, None
    # Smaller cubes for the second scene, so that a splat which moved has its original among the first's.
    return near, attribute_errors(original, excerpt.read(sources[1], 0.7), _MATCHED_SPLATS)


class _Tally:
    """Scores the views as they come, and saves their images."""

    def __init__(self, lpips: Lpips | None, force: bool) -> None:
        self._lpips, self._force = lpips, force
        self._against_photos: tuple[list[Score], list[Score]] = [], []
        self.scores: list[Score] = []
        self.worst: tuple[Score, tuple[np.ndarray, np.ndarray]]
        self.coverage = 0.0

    def add(self, shot: _Shot, canvases: list[Canvas]) -> None:
        pictures = [canvas.image for canvas in canvases]
        name, panels = shot.camera.name, list(pictures)
        self.coverage = max(self.coverage, 1 - float(canvases[0].transmittance.min()))
        if len(pictures) == 2:
            self.scores.append(Score.between(name, pictures[0], pictures[1], self._lpips))
            if len(self.scores) == 1 or self.scores[-1].mse > self.worst[0].mse:
                self.worst = self.scores[-1], (pictures[0], pictures[1])
        if shot.photo is not None:
            panels.append(Photo(shot.camera, shot.photo.path).read())
            for scores, picture in zip(self._against_photos, pictures, strict=False):
                scores.append(Score.against_photo(name, picture, panels[-1], self._lpips))
        if shot.outputs:
            images = [np.hstack([*map(to_bytes, panels)]), error_image(panels[0], panels[1])]
            for path, data in zip(shot.outputs, parallel_map(encode_image, images), strict=True):
                with Output(path, self._force) as output:
                    output.file.write(data)

    def photo_scores(self) -> PhotoScores | None:
        first, second = self._against_photos
        if not second:
            return PhotoScores(PhotoScore.mean("a", first)) if first else None
        a, b = PhotoScore.mean("a", first), PhotoScore.mean("b", second)
        return PhotoScores(a, b, 0.0 if a.psnr == b.psnr else a.psnr - b.psnr)
