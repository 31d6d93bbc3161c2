"""Which way is up, and where the floor is, from a sample of the splats and any cameras.

Candidate directions are the commonest surface normals, the scene's principal axes and the file's own axes.
Each, with either sign, collects evidence in points, where one point is about a factor of e in the odds:

* a floor: a level sheet that spans the scene, with things on it and next to nothing under it;
* between a floor and a ceiling, shelves that are low, edges that are plumb, and finer splats below;
* surfaces that are either level or plumb;
* light from above: the upper side of a thing is the brighter one;
* cameras, which are held level; or else the conventions of files, which decide for a lone object.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from splatpack.edit.sampling import sample_splats
from splatpack.edit.surface import CHANCE_FLOOR, CHANCE_SIDE, Surface
from splatpack.kernels.directions import unit
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.scene import Splats
from splatpack.source import Source

WEAK_CONFIDENCE = 0.7

_SAME_COSINE = math.cos(math.radians(12))
"""Candidates this near to one another are one answer."""

# Points for a floor e times as strong as chance, and the most that other evidence can give.
_FLOOR_POINTS = 6.0
_PLUMB_POINTS = 3.0
_LIGHT_POINTS = 1.5
_CAMERA_POINTS = 12.0
_TAG_POINTS = 5.0
_EVEN_LEAD = 2.0
"""The lead over the next best answer that gives a confidence of a half."""
_PHOTO_POINTS = 2.5
_PHOTO_UP = (0, -math.cos(math.radians(20)), -math.sin(math.radians(20)))
"""A raw capture is in the frame of one of its photos, which usually looks a little downwards."""
_CONVENTIONS = {(0, -1, 0): 2.0, (0, 1, 0): 1.8, (0, 0, 1): 1.0}
"""Points for lying along the up of trainers, of graphics libraries and of surveys."""


@dataclass(frozen=True)
class Upright:
    """The vertical of a scene, in world coordinates."""

    up: np.ndarray
    """(3,), of length 1."""
    floor: float
    """`up @ point` for points on the floor, or at the foot of a scene that has none."""
    has_floor: bool
    confidence: float
    """From 0 to 1. Under `WEAK_CONFIDENCE` another direction is nearly as likely, or convention decided."""

    @property
    def weak(self) -> bool:
        return self.confidence < WEAK_CONFIDENCE


def find_upright(scene: Splats | Source, camera_rotations: np.ndarray | None = None) -> Upright:
    """Estimate up and the floor, in one pass and bounded memory, at any tilt and in any unit.

    `camera_rotations` is (n, 3, 3), camera to world, with right, down and forward as columns.
    """
    sample = sample_splats(scene)
    tagged = sample.meta.axes is not None
    usual = up_of_axes(sample.meta.axes or "RDF")
    cameras = None if camera_rotations is None or not len(camera_rotations) else np.asarray(camera_rotations)
    held = None if cameras is None else _camera_up(cameras)
    surface = Surface.of(sample)
    if surface is None:
        up = usual if held is None else held
        heights = (sample.positions.astype(float) + sample.meta.origin) @ up
        return Upright(up, float(heights.min()) if len(heights) else 0.0, False, 0.0)

    axes = [*surface.axes(), *np.eye(3), *([] if held is None else [held])]
    ups = np.array([sign * axis for axis in axes for sign in (1, -1)]) + 0.0
    background = has_background(sample)
    strengths, heights = np.concatenate([surface.floors(axis, not background) for axis in axes]).T
    floors = np.log(np.maximum(strengths / (CHANCE_FLOOR if background else CHANCE_SIDE), 1))
    evidence = _FLOOR_POINTS * floors + _PLUMB_POINTS * surface.plumbness(ups)
    evidence += _LIGHT_POINTS * np.tanh(ups @ surface.light / 0.05)
    if cameras is not None:
        evidence += _CAMERA_POINTS * _levelness(cameras, ups) + _along(ups, held, 10)
        convention = 0 * evidence
    elif tagged:
        convention = _TAG_POINTS * _along(ups, usual, 5) + _along(ups, usual, 40)
    elif background or floors.max() > 1:
        convention = _PHOTO_POINTS * _along(ups, _PHOTO_UP, 40) + 0.2 * _aligned(ups)
    else:  # Whoever cut this object out is likely to have aligned it too.
        convention = 0.3 * _PHOTO_POINTS * _along(ups, usual, 40) + _aligned(ups)

    best = int((evidence + convention).argmax())
    same = ups @ ups[best] > _SAME_COSINE
    lead = evidence[same].max() - evidence[~same].max()
    has_floor = bool(floors[best] > 0)
    if floors[best] > 1:  # A wide floor is a finer measure than a camera or an axis of the file near it.
        best = int(np.where(same, floors - np.arange(len(ups)) / len(ups), -np.inf).argmax())
    height = heights[best] if has_floor else np.quantile(surface.points @ ups[best], 0.002)
    floor = height * surface.radius + (surface.centre + sample.meta.origin) @ ups[best]
    return Upright(ups[best], float(floor), has_floor, 1 / (1 + math.exp((_EVEN_LEAD - lead) / 1.5)))


def has_background(sample: Splats) -> bool:
    """Whether the outermost splats are far off and large, as in a capture that nobody has cropped."""
    distances = np.linalg.norm(sample.positions - np.median(sample.positions.astype(float), axis=0), axis=1)
    log_widths = np.sort(sample.log_scales.clip(-60, 60), axis=1)[:, 1:].mean(1)
    inner, outer = np.quantile(distances, [0.5, 0.97])
    coarsening = np.median(log_widths[distances >= outer]) - np.median(log_widths[distances <= inner])
    return bool(outer > 2.7 * inner and coarsening > math.log(2))


def upright_matrix(up: np.ndarray, floor: float, wanted: np.ndarray) -> np.ndarray:
    """The 4×4 that turns `up` to `wanted` the shortest way, and then moves the floor to 0."""
    from scipy.spatial.transform import Rotation

    turn = Rotation.align_vectors([wanted], [up])[0].as_matrix().round(15)
    return np.vstack([np.c_[turn, -floor * wanted], [0, 0, 0, 1]]) + 0.0


def up_of_axes(axes: str) -> np.ndarray:
    """The up direction in axes such as "RUB"."""
    return axes_matrix("RUB", axes)[:3, 1] + 0.0


def _along(ups: np.ndarray, direction: object, degrees: float) -> np.ndarray:
    """1 for an up along `direction`, falling as a bell of this width."""
    return np.exp((ups @ np.asarray(direction, float) - 1) / math.radians(degrees) ** 2)


def _aligned(ups: np.ndarray) -> np.ndarray:
    return np.sum([points * _along(ups, axis, 5) for axis, points in _CONVENTIONS.items()], axis=0)


def _camera_up(rotations: np.ndarray) -> np.ndarray:
    """The direction across the right vectors of the cameras that are held alike, on the side of their up."""
    rights, downs, forwards = np.moveaxis(rotations, 2, 0)
    tops = -downs - 0.2 * forwards  # Aerial cameras look straight down, and their own ups cancel.
    up = unit(tops[(tops @ tops.mean(0)).argmax()])
    for _ in range(5):
        weights = (tops @ up > 0) * np.exp(-((rights @ up) ** 2) / 0.1) + 1e-9
        weights /= weights.sum()
        up = unit(np.linalg.solve((rights.T * weights) @ rights + 0.005 * np.eye(3), weights @ tops))
    return up


def _levelness(rotations: np.ndarray, ups: np.ndarray) -> np.ndarray:
    """For each up, about the share of cameras that have a level horizon and are not upside down."""
    rights, downs, forwards = np.moveaxis(rotations, 2, 0)
    return (np.exp(-((rights @ ups.T) ** 2) / 0.08) * ((downs + 0.5 * forwards) @ ups.T < 0)).mean(0)
