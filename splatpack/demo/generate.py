"""The still life as splats, with the irregular shapes, opacities and row order that training leaves."""

from __future__ import annotations

import numpy as np

from splatpack.demo.lighting import bake
from splatpack.demo.still_life import Thing, still_life
from splatpack.demo.surfaces import GOLDEN_ANGLE
from splatpack.errors import OptionError
from splatpack.kernels.directions import unit
from splatpack.render.camera import Camera
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats

_AXES = np.array([(1.0, 0, 0), (0, 0, -1), (0, 1, 0)])
"""From the still life's axes, with +z up, to a trainer's, with +y down."""


def demo_scene(count: int = 120_000, sh_degree: int = 3, seed: int = 0) -> Splats:
    """A still life on a round table, 2.5 units across, in exactly `count` splats. Up is -y.

    The same arguments give the same scene. `seed` changes the splats, not what they show.
    """
    if count < 0 or seed < 0 or sh_degree not in range(5):
        raise OptionError("the demo scene needs a count and a seed of 0 or more, and an SH degree up to 4")
    things = still_life()
    shares = np.cumsum([0, *(thing.share for thing in things)])
    counts = np.diff(np.rint(count * shares / shares[-1]).astype(int))

    def build(number: int) -> Splats:
        blockers = np.vstack([other.blockers for other in things if other is not things[number]])
        rng = np.random.default_rng([seed, number])
        return _splats(things[number], int(counts[number]), blockers, sh_degree, rng)

    scene = Splats.concatenate(parallel_map(build, range(len(things))))
    return scene[np.random.default_rng(seed).permutation(count)]


def demo_cameras(count: int = 24, size: tuple[int, int] = (640, 480), seed: int = 0) -> list[Camera]:
    """Cameras all round the table, as someone would walk to capture it. Each `seed` gives other views."""
    rng = np.random.default_rng(seed)
    cameras = []
    for number in range(count):
        turn = GOLDEN_ANGLE * number + 0.9 * seed + 0.2
        rise, distance = rng.uniform((0.2, 2.2), (0.75, 2.9)) if number else (0.42, 2.65)
        eye = distance * np.array([np.sin(turn) * np.cos(rise), -np.cos(turn) * np.cos(rise), np.sin(rise)])
        target = np.array([0, 0, 0.24]) + rng.normal(0, 0.05 * bool(number), 3)
        name = f"view_{number:03}"
        cameras.append(Camera.look_at(_AXES @ (target + eye), _AXES @ target, size=size, fov=40, name=name))
    return cameras


def _splats(thing: Thing, count: int, blockers: np.ndarray, degree: int, rng: np.random.Generator) -> Splats:
    points = thing.points(count, rng)
    sh_dc, sh_rest = bake(points, thing.albedo(points), np.array(thing.shine), blockers, degree, _AXES)
    sh_dc += rng.normal(0, 0.03, (count, 1))
    sh_rest += 0.008 * rng.standard_normal((count, 1, sh_rest.shape[2]), np.float32)
    sh_rest += 0.003 * rng.standard_normal(sh_rest.shape, np.float32)
    usual_scales = points.spacing * np.array([0.85, 0.6, 0.1])
    log_scales = np.log(usual_scales) + rng.normal(0, (0.2, 0.2, 0.5), (count, 3))
    normals = unit(points.normals + rng.normal(0, 0.05, (count, 3))) @ _AXES.T
    rotations = _facing(normals, rng.uniform(0, np.pi, count))
    return Splats(
        points.positions @ _AXES.T, log_scales, rotations, rng.normal(2, 1.6, count), sh_dc, sh_rest
    )


def _facing(normals: np.ndarray, spins: np.ndarray) -> np.ndarray:
    """Quaternions that spin a splat about its third axis, then lay that axis along the normal's line."""
    x, y, z = (normals * np.where(normals[:, 2:] < 0, -1, 1)).T
    cos, sin = np.cos(spins), np.sin(spins)
    return unit(np.stack([(1 + z) * cos, x * sin - y * cos, x * cos + y * sin, (1 + z) * sin], 1))
