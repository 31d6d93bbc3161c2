"""Where to look at a scene that comes without cameras, and the search for the part that a copy serves worst.

The views that are pooled depend on the original alone, so that all its copies are scored alike. They are too
few to meet every part. So sums over cells of space find where a copy differs most, small pictures try those
from free space, and the worst of these views are drawn in full.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from splatpack.jobs.changes import MortonCells, changes
from splatpack.jobs.excerpt import Excerpt, picked_evenly
from splatpack.kernels.directions import unit
from splatpack.kernels.morton import morton_order
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.optimize.framing.orbit import Orbit, pose_of
from splatpack.optimize.framing.sketch import Sketch
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.grading import is_buried, judged_share
from splatpack.optimize.views.plan import SIZE, PlannedView, ViewPlanner
from splatpack.optimize.views.rays import free_distances
from splatpack.optimize.views.subject import Subject, exposure
from splatpack.render.camera import Camera, as_colour
from splatpack.render.metrics import mse, psnr_from_mse
from splatpack.render.renderer import Renderer
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats
from splatpack.source import Source

_SEED = 1000
"""Not a seed that the encoder optimises or checks with."""
_SPARE_VIEWS = 1.5  # Views planned for each that is wanted, since some eyes turn out to be inside splats.
_TRIAL_WIDTH = 160  # Pixels.
_TRIALS_A_VIEW, _VIEWS_A_WEAK_SPOT = 2, 3
_PARTS_A_TRIAL, _RAYS_A_PART = 4, 6
_PLACES, _MOST_CUBES = 16, 48  # Of a large scene: the cubes that pooled views, and trials, are taken in.
_DISTANCE = 128.0
"""Widths of a part's splats from it to the eye. Each is then four pixels wide, and shows all its detail."""
_NEAREST, _CONCENTRATED = 40.0, 3.0
"""The eye comes as near as so many widths if that multiplies the error by this: the fault is then small."""
_SKIN = 6.0  # Widths: how thick a part's own surface may be.
_SAME_PLACE = 40.0  # Widths within which a second view shows much the same splats.
_LEAST_CHANGE = 0.02  # Granted at random to all parts: the sums are blind to rotations and higher SH.


class ViewFinder:
    """Chooses `count` views of an original of any size, and more views for each copy of it."""

    def __init__(self, source: Source, count: int) -> None:
        self._source, self._count = source, count

    def views(self) -> list[Camera]:
        """Views like the capture's own, and then a third of close-ups."""
        points = self._cells.points
        odds = np.zeros(len(points))
        odds[len(points) // (2 * _PLACES) :: len(points) // _PLACES + 1] = 1
        subject = self._subject(Excerpt.around(self._source, points, odds, _PLACES, 1.0), self._source)
        if not subject.count:
            return [Camera.look_at((0, 0, -1), (0, 0, 0), size=SIZE)] * self._count
        planner = ViewPlanner(subject, _SEED, size=SIZE)

        def in_the_open(views: list[PlannedView], count: int) -> list[PlannedView]:
            buried = parallel_map(lambda view: is_buried(subject.shoot(_small(view)).frame, view), views)
            free = [view for view, inside in zip(views, buried, strict=True) if not inside]
            return picked_evenly(free if len(free) >= count else views, count) if count else []

        count = self._count // 3
        close_ups = in_the_open(planner.spot_checks(math.ceil(_SPARE_VIEWS * count)), count)
        count = self._count - len(close_ups)
        likely = in_the_open(planner.likely(math.ceil(_SPARE_VIEWS * count)), count)
        return [view.camera.replace(background=0) for view in likely + close_ups]

    def weak_spots(self, copy: Source) -> list[Camera]:
        """Close-ups of the parts in which `copy` looks least like the original."""
        cells, rng, trials = self._cells, np.random.default_rng(_SEED), _TRIALS_A_VIEW * self._count
        if not len(cells.points):
            return []
        changed = changes(self._sums, cells.sums(copy)) + _LEAST_CHANGE * rng.random(len(cells.points))
        # Of half the size, since both scenes are held at once.
        excerpt = Excerpt.around(self._source, cells.points, changed, min(trials, _MOST_CUBES), 0.5)
        first, second = self._subject(excerpt, self._source), self._subject(excerpt, copy)
        if not first.count:
            return []
        lines = _lines_of_sight(first, changed[cells.holding(first.parts.points)], trials, rng)

        def trial(line: _Line, distance: float) -> _Trial:
            a = first.renderer.frame(small := _small(view := line.view(distance)))
            if not is_buried(a, view):
                return _Trial(part_error(small, a, second.renderer.frame(small)), view.camera, line)
            can_approach = min(distance, line.room) > _NEAREST
            return trial(line, _NEAREST) if can_approach else _Trial(-1, view.camera, line)

        def framed(far: _Trial) -> Camera:
            near = trial(far.line, _NEAREST)
            return (near if near.error > _CONCENTRATED * far.error else far).camera

        tried = sorted(parallel_map(lambda line: trial(line, _DISTANCE), lines), key=lambda own: -own.error)
        worst = tried[: math.ceil(self._count / _VIEWS_A_WEAK_SPOT)]
        return parallel_map(framed, [own for own in worst if own.error >= 0])

    @cached_property
    def _cells(self) -> MortonCells:
        return MortonCells.of(self._source)

    @cached_property
    def _sums(self) -> np.ndarray:
        return self._cells.sums(self._source)

    @cached_property
    def _sketch(self) -> Splats:
        return _in_space(Sketch.of(self._source).splats)

    def _subject(self, excerpt: Excerpt, source: Source) -> Subject:
        """A sketch of the original stands in for what lies outside the excerpt, such as a room's walls."""
        if not len(excerpt.centres):
            return Subject(Renderer(excerpt.read(source)))
        around = self._sketch[~excerpt.holds(self._sketch)]
        shift = np.subtract(around.meta.origin, source.header.meta.origin)
        splats = _in_space(excerpt.read(source).fuse_filter())
        return Subject.among(splats, around.replace(positions=around.positions + shift))


class Picture(Protocol):
    image: np.ndarray
    """Over the camera's background."""
    transmittance: np.ndarray


def part_error(camera: Camera, original: Picture, copy: Picture) -> float:
    """The squared error of a view as the encoder grades it: brightened if dark, and over what it shows."""
    background, pictures = np.array(as_colour(camera.background), np.float32), (original, copy)
    behind = [own.transmittance[..., None] * background if background.any() else 0 for own in pictures]
    gain = np.float32(exposure(original.image - behind[0], original.transmittance))
    shown = [((own.image - b) * gain + b).clip(0, 1) for own, b in zip(pictures, behind, strict=True)]
    return mse(shown[0], shown[1]) / float(judged_share(1 - original.transmittance.mean()))


class Weakest:
    """The worst of the views that it is shown: by `part_error`, or if `plain` by the error as drawn.

    `near` is the scene's near plane. It tells how far ahead to put the target of a camera that has none.
    """

    def __init__(self, plain: bool, near: float) -> None:
        self._plain, self._near, self._error = plain, near, -1.0
        self._camera: Camera

    def add(self, camera: Camera, original: Picture, copy: Picture) -> None:
        error = mse(original.image, copy.image) if self._plain else part_error(camera, original, copy)
        if not error <= self._error:
            self._error, self._camera = error, camera

    @property
    def psnr(self) -> float:
        return psnr_from_mse(self._error)

    @property
    def view(self) -> dict[str, list[float]]:
        pose = pose_of(self._camera.replace(near=self._camera.near or self._near))
        return {name: pose[name] for name in ("eye", "target")}


class _Line(NamedTuple):
    """A line of sight, in the world, from a part into free space."""

    target: np.ndarray
    away: np.ndarray
    """One width of the part's splats long."""
    room: float
    """In widths."""
    up: np.ndarray

    def view(self, distance: float) -> PlannedView:
        camera = Orbit.through(self.away * min(distance, self.room), (0, 0, 0), self.up).camera(SIZE)
        return PlannedView(camera.replace(position=camera.position + self.target), self.target, 0.0, 0.0)


class _Trial(NamedTuple):
    error: float
    """Of a small picture. Negative if the eye is inside splats."""
    camera: Camera
    line: _Line


def _lines_of_sight(
    subject: Subject, changed: np.ndarray, count: int, rng: np.random.Generator
) -> list[_Line]:
    """To the parts that have changed most and can be seen, from the sides where they are most in the open."""
    parts, meta = subject.parts, subject.table.meta
    blocks = _spread_out(parts.points, parts.widths, changed * (parts.masses > 0), _PARTS_A_TRIAL * count)
    blocks = blocks.repeat(_RAYS_A_PART)
    points, widths, away = parts.points[blocks], parts.widths[blocks], unit(rng.normal(size=(len(blocks), 3)))
    room, clear = free_distances(subject.table, points, away, _DISTANCE * widths, _SKIN * widths)
    room /= widths
    openness = np.sqrt(room * (clear + 0.1)) * (room >= TUNING.least_free_space)
    rays = _spread_out(points, widths, changed[blocks] * openness, count)
    up = axes_matrix("RUB", meta.axes or "RDF")[:, 1]
    return [_Line(points[n] + meta.origin, away[n] * widths[n], room[n], up) for n in rays]


def _spread_out(points: np.ndarray, widths: np.ndarray, odds: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` parts with the highest odds. Each halves the odds of those near it."""
    chosen: list[int] = []
    odds, (x, y, z) = odds.copy(), points.T.copy()
    while len(chosen) < count and odds.any():
        chosen.append(n := int(odds.argmax()))
        odds[(x - x[n]) ** 2 + (y - y[n]) ** 2 + (z - z[n]) ** 2 < (_SAME_PLACE * widths[n]) ** 2] /= 2
        odds[n] = 0
    return np.array(chosen, np.intp)


def _small(view: PlannedView) -> Camera:
    return view.camera.resized(_TRIAL_WIDTH)


def _in_space(splats: Splats) -> Splats:
    return splats[morton_order(splats.positions)]
