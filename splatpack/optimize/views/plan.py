"""The views on which a scene is measured and judged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.optimize.views.camera_estimate import Vantage, spread_evenly
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.scene import Splats

SIZE = (640, 480)
_UNLIKELY_COUNT = 0.18
_ORBIT_WEIGHT = 0.4
"""An object is looked at from outside, however it was captured. Round a room, such views cost little."""
_CLOSE_UP_WEIGHT = 0.06
"""Close-ups from any side only have to stay free of holes."""
_GIVEN_WEIGHT = 0.8
"""Cameras do not see everything that a viewer will, so generated views keep a part beside them."""
_MOST_PIXELS = 400_000


@dataclass(frozen=True)
class ViewSet:
    """Cameras on black and on white in turn, with the weight of each in a mean squared error."""

    cameras: list[Camera]
    weights: list[float]
    likely: int
    """How many of the cameras, from the first on, are views that the capture was made for."""
    orbits: int = 0
    """How many of the next show the whole scene from outside. The rest are close-ups."""


def generate_views(
    scene: Splats | Renderer,
    count: int = 24,
    seed: int = 0,
    cameras: Sequence[Camera] | None = None,
    size: tuple[int, int] = SIZE,
) -> list[Camera]:
    """Views that a person would look at, whatever the scene's units and up axis.

    With `cameras`, most are taken from near those poses. The same seed gives the same views.
    """
    renderer = scene if isinstance(scene, Renderer) else Renderer(scene)
    return _Planner(renderer, seed, size).likely(count, cameras)


def plan_views(
    renderer: Renderer,
    count: int,
    seed: int = 0,
    cameras: Sequence[Camera] | None = None,
    share: float = 1.0,
    thinning: int = 1,
) -> ViewSet:
    """`generate_views`, and then orbits and close-ups from all sides, at a lower weight.

    If the renderer holds only a `share` of a scene's splats, views made for it get that share of the weight.
    `thinning` is as for `Vantage`.
    """
    planner, each = _Planner(renderer, seed, SIZE, thinning), max(1, round(count * _UNLIKELY_COUNT))
    usual = max(1, count - 2 * each)
    chosen = planner.likely(usual, cameras) + planner.unlikely(each)
    shades = (np.arange(len(chosen)) + planner.rng.integers(2)) % 2
    chosen = [camera.replace(background=shade) for camera, shade in zip(chosen, shades, strict=True)]
    given, orbit = _given(usual, cameras), _ORBIT_WEIGHT * (1 - _GIVEN_WEIGHT / 2 if cameras else 1)
    weights = [1 / usual] * given + [share / usual] * (usual - given)
    weights += [share * orbit / each] * each + [share * _CLOSE_UP_WEIGHT / each] * each
    return ViewSet(chosen, weights, usual, each)


def _given(count: int, cameras: Sequence[Camera] | None) -> int:
    return round(count * _GIVEN_WEIGHT) if cameras else 0


def up_axis(scene: Splats | Renderer) -> np.ndarray:
    """The direction that is up: as the file records it, or else a guess from how the scene lies."""
    planner = _Planner(scene if isinstance(scene, Renderer) else Renderer(scene), 0, SIZE)
    planner.likely(1, None)
    return planner.up


class _Planner:
    def __init__(self, renderer: Renderer, seed: int, size: tuple[int, int], thinning: int = 1) -> None:
        self.rng, self.size, self.meta = np.random.default_rng(seed), size, renderer.scene.meta
        if not len(renderer.scene):
            stand_in = Splats.empty(1)
            for array in stand_in.arrays:
                array.fill(0)
            renderer = Renderer(stand_in)
        self.vantage = Vantage(renderer, self.rng, thinning)
        self.up = np.array([0.0, -1.0, 0.0])

    def likely(self, count: int, cameras: Sequence[Camera] | None) -> list[Camera]:
        given = _given(count, cameras)
        eyes, targets = self.vantage.likely(max(count - given, 64))
        if self.meta.axes:
            self.up = axes_matrix("RUB", self.meta.axes) @ [0.0, 1.0, 0.0]
        else:
            self.up = self.vantage.guess_up(eyes, targets)
        chosen = spread_evenly(np.ones(len(eyes)), count - given, self.rng)
        return self._near_poses(cameras or [], given) + self._cameras(eyes[chosen], targets[chosen])

    def unlikely(self, count: int) -> list[Camera]:
        """So many orbits, then as many close-ups. Call `likely` first, which finds what is up."""
        orbits, close_ups = self.vantage.orbits(count, self.up), self.vantage.close_ups(count)
        return self._cameras(*orbits) + self._cameras(*close_ups)

    def _cameras(self, eyes: np.ndarray, targets: np.ndarray) -> list[Camera]:
        """Aimed before the origin is added, which could round a short line of sight away."""
        cameras = []
        for eye, target in zip(eyes, targets, strict=True):
            distance = math.dist(eye, target)
            ahead = target - eye if distance else (0, 0, 1)
            aimed = Camera.look_at((0, 0, 0), ahead, self.up, self.size, near=distance / 25)
            cameras.append(aimed.replace(position=eye + self.meta.origin))
        return cameras

    def _near_poses(self, cameras: Sequence[Camera], count: int) -> list[Camera]:
        """Poses a step away from the given ones, as far as the next photo of the capture would be."""
        if not count:
            return []
        points, positions = self.vantage.points + self.meta.origin, np.array([c.position for c in cameras])
        moved = []
        for camera in (cameras[n] for n in spread_evenly(np.ones(len(cameras)), count, self.rng)):
            x, y, z = ((points - camera.position) @ camera.rotation).T
            ahead = z[(abs(x) * camera.fx < z * camera.width) & (abs(y) * camera.fy < z * camera.height)]
            depth = float(np.quantile(ahead, 0.3)) if len(ahead) else self.vantage.radius
            gaps = np.sort(np.linalg.norm(positions - camera.position, axis=1))[:3]
            step = np.clip(gaps[-1] / 2, 0.04 * depth, 0.15 * depth) if len(gaps) > 1 else 0.1 * depth
            target = camera.position + (camera.forward + self.rng.normal(0, 0.08, 3)) * depth
            aimed = Camera.look_at(
                camera.position + self.rng.normal(0, step, 3), target, -camera.rotation[:, 1]
            )
            moved.append(self._affordable(camera.replace(position=aimed.position, rotation=aimed.rotation)))
        return moved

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
