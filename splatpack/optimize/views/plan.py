"""Views of a scene: those that its capture was made for, and close-ups of any part from free space."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splatpack.kernels.directions import unit
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.camera_estimate import CameraEstimate, likelihoods, spread_evenly
from splatpack.optimize.views.rays import free_distances
from splatpack.optimize.views.subject import Subject
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.scene import Splats

SIZE = (640, 480)
_CLOSE_UP_SIDE, _LEAST_SIDE = 384, 128  # Pixels.
_SKIN = 6.0  # Widths: how thick a part's own surface may be.
_MOST_PIXELS_PER_WIDTH = 8.0  # More pixels only cost time.
_MOST_SHRINK = 10.0
_MOST_PIXELS = 400_000
_MOST_TRUST = 0.8
"""Cameras do not see everything that a visitor will, so generated views keep a part beside them."""
_FEW_CAMERAS, _MANY_CAMERAS = 6, 20
_TRIES = 4  # Directions from which a part is approached, until one has enough room.
_ENOUGH_ROOM = 20.0  # Widths.
_OFF_AXIS = 0.05  # Radians by which a view that faces a part misses its normal.
_STEP_IN = 0.7  # A visitor does not stand with their back against the wall.


class PlannedView(NamedTuple):
    camera: Camera
    target: np.ndarray
    """The point in the world that it is aimed at."""
    weight: float
    """Its share of the attention. A close-up has none."""
    floor_db: float
    """How far below the target its parts may fall."""

    @property
    def allowance_db(self) -> float:
        """How much less is asked of it than of a likely view."""
        return max(self.floor_db - TUNING.floor_db, 0.0)


def generate_views(
    scene: Splats | Renderer,
    count: int = 24,
    seed: int = 0,
    cameras: Sequence[Camera] | None = None,
    size: tuple[int, int] = SIZE,
) -> list[Camera]:
    """Views that a person would look at, whatever the scene's units and up axis.

    The last third are close-ups of parts from all over the scene. With `cameras`, most of the others are
    taken from near those poses. The same seed gives the same views.
    """
    renderer = scene if isinstance(scene, Renderer) else Renderer(scene)
    if not len(renderer.scene):
        return [Camera.look_at((0, 0, -1), (0, 0, 0), size=size)] * count
    planner = ViewPlanner(Subject(renderer), seed, cameras, size)
    close_ups = planner.spot_checks(count // 3)
    views = planner.likely(count - len(close_ups))[: count - len(close_ups)] + close_ups
    return [view.camera.replace(background=0) for view in views]


class ViewPlanner:
    """Views come on black and on white in turn. With a `size`, generated ones all have that size."""

    def __init__(
        self,
        subject: Subject,
        seed: int | Sequence[int],
        cameras: Sequence[Camera] | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        self.subject, self.rng, self._size = subject, np.random.default_rng(seed), size
        self._estimate, meta = CameraEstimate(subject, self.rng), subject.renderer.scene.meta
        self._origin, self._up = np.array(meta.origin), axes_matrix("RUB", meta.axes or "RDF")[:, 1]
        self._cameras, self._planned = cameras or [], 0
        self._depths, self._relevance = self._sighted()
        seeing = np.count_nonzero(self._relevance)
        self.trust = float(np.interp(seeing, [_FEW_CAMERAS, _MANY_CAMERAS], [0, _MOST_TRUST]))
        """The share of the attention that goes to the given cameras."""
        self._unlikely_floor_db = float(np.interp(self.trust, [0, _MOST_TRUST], TUNING.unlikely_floor_db))

    def likely(self, count: int) -> list[PlannedView]:
        """Views like the capture's own. Where cameras are too few to go by, theirs follow as extras."""
        given = round(count * self.trust)
        eyes, targets = self._estimate.likely(count - given)
        pixels = SIZE[1] * np.median(self._estimate.widths / self._estimate.distances)
        shrink = min(max(pixels / _MOST_PIXELS_PER_WIDTH, 1), _MOST_SHRINK)
        size = self._size or (round(SIZE[0] / shrink), round(SIZE[1] / shrink))
        aimed = [self._near_pose(n) for n in spread_evenly(self._relevance, given, self.rng)] if given else []
        aimed += [self._aimed(eye, target, size) for eye, target in zip(eyes, targets, strict=True)]
        floors = [TUNING.floor_db] * given + [self._unlikely_floor_db if given else TUNING.floor_db] * len(
            eyes
        )
        views = [self._view(*pair, 1 / count, floor) for pair, floor in zip(aimed, floors, strict=True)]
        extras = np.flatnonzero(self._relevance * (not self.trust)).tolist()
        return views + [self._view(*self._near_pose(n), 0.0, 0.0) for n in extras for _ in range(2)]

    def room(self, blocks: np.ndarray, away: np.ndarray) -> np.ndarray:
        """In widths: how far an eye can stand from each part along `away`, up to where its detail is lost."""
        parts = self.subject.parts
        widths = parts.widths[blocks]
        farthest = _CLOSE_UP_SIDE / TUNING.close_up_pixels * widths
        return (
            free_distances(self.subject.table, parts.points[blocks], away, farthest, _SKIN * widths)[0]
            / widths
        )

    def close_ups(
        self, blocks: np.ndarray, away: np.ndarray, room: np.ndarray, pixels: float
    ) -> list[PlannedView]:
        """A view of each part with so many pixels to a width, from as far off as `room` allows."""
        parts, views = self.subject.parts, []
        likely = likelihoods(self.subject, blocks, -away) * (1 - self.trust / _MOST_TRUST)
        floors = self._unlikely_floor_db + (TUNING.floor_db - self._unlikely_floor_db) * likely
        for block, way, distance, floor_db in zip(
            blocks, away, room.clip(max=_CLOSE_UP_SIDE / pixels), floors, strict=True
        ):
            focal = max(pixels * distance, _LEAST_SIDE / 2)
            side = min(_CLOSE_UP_SIDE, _LEAST_SIDE * math.ceil(2 * focal / _LEAST_SIDE - 0.01))
            fov = 50.0 if self._size else math.degrees(2 * math.atan(side / 2 / max(focal, side / 2)))
            eye = parts.points[block] + way * distance * parts.widths[block]
            aimed = self._aimed(eye, parts.points[block], self._size or (side, side), fov)
            views.append(self._view(*aimed, 0.0, floor_db))
        return views

    def spot_checks(self, count: int) -> list[PlannedView]:
        """Close-ups of parts from all over the subject, head-on and from random sides in turn."""
        blocks = spread_evenly(self.subject.parts.masses + 1e-12, count, self.rng)
        away = self.rng.normal(size=(count, _TRIES, 3))
        # People face walls and signs, and then see splats at nearly equal depths, which easily change places.
        facing = self.subject.normals(blocks[::2])[:, None] * np.sign(away[::2, :1, :1]) * [[1], [-1]]
        away[::2, :2] = facing + _OFF_AXIS * away[::2, :2]
        away = unit(away.reshape(-1, 3))
        room = self.room(blocks.repeat(_TRIES), away)
        best = np.arange(count) * _TRIES + room.reshape(count, _TRIES).clip(max=_ENOUGH_ROOM).argmax(1)
        best = best[room[best] >= TUNING.least_free_space]
        return self.close_ups(
            blocks[best // _TRIES], away[best], _STEP_IN * room[best], TUNING.spot_check_pixels
        )

    def _view(self, camera: Camera, target: np.ndarray, weight: float, floor_db: float) -> PlannedView:
        self._planned += 1
        return PlannedView(camera.replace(background=self._planned % 2), target, weight, floor_db)

    def _aimed(
        self, eye: np.ndarray, target: np.ndarray, size: tuple[int, int], fov: float = 50.0
    ) -> tuple[Camera, np.ndarray]:
        """Aimed before the origin is added, which could round a short line of sight away."""
        distance = math.dist(eye, target)
        ahead = target - eye if distance else (0, 0, 1)
        camera = Camera.look_at((0, 0, 0), ahead, self._up, size, fov, near=distance / 25)
        return camera.replace(position=eye + self._origin), target + self._origin

    def _sighted(self) -> tuple[np.ndarray, np.ndarray]:
        """For each given camera, how far off the subject is, and the odds of taking a view from near it."""
        depths, odds = np.zeros((2, len(self._cameras)))
        points, surrounded = (
            self._estimate.points + self._origin,
            self.subject.count < len(self.subject.table.order),
        )
        for n, camera in enumerate(self._cameras):
            x, y, z = ((points - camera.position) @ camera.rotation).T
            seen = (abs(x) * camera.fx < z * camera.width) & (abs(y) * camera.fy < z * camera.height)
            if seen.any():
                depths[n] = np.sort(z[seen])[int(0.3 * seen.sum())]
                # One region of a large scene matters most to the cameras whose pictures it fills.
                fill = np.square(self._estimate.widths[seen] / z[seen] * TUNING.usual_distance).sum()
                odds[n] = min(fill / len(points), 0.1) if surrounded else 1.0
        return depths, odds

    def _near_pose(self, number: int) -> tuple[Camera, np.ndarray]:
        """A pose a step away from a given one, as far as the next photo of the capture would be."""
        camera, depth = self._cameras[number], self._depths[number]
        gaps = np.sort([math.dist(other.position, camera.position) for other in self._cameras])[:3]
        step = np.clip(gaps[-1] / 2, 0.04 * depth, 0.15 * depth) if len(gaps) > 1 else 0.1 * depth
        target = camera.position + (camera.forward + self.rng.normal(0, 0.08, 3)) * depth
        aimed = Camera.look_at(camera.position + self.rng.normal(0, step, 3), target, -camera.rotation[:, 1])
        return self._affordable(camera.replace(position=aimed.position, rotation=aimed.rotation)), target

    def _affordable(self, camera: Camera) -> Camera:
        """Fewer pixels: a little by scaling, which blurs the finest splats, and the rest by cropping."""
        excess = math.sqrt(camera.width * camera.height / _MOST_PIXELS)
        if excess <= 1:
            return camera
        camera = camera.resized(max(1, round(camera.width / min(excess, max(1.4, excess / 1.6)))))
        share = min(1.0, math.sqrt(_MOST_PIXELS / (camera.width * camera.height)))
        width, height = math.ceil(camera.width * share), math.ceil(camera.height * share)
        left, top = self.rng.integers(0, [camera.width - width + 1, camera.height - height + 1])
        return camera.cropped(left, top, width, height)
