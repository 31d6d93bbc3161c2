"""A good first view of a scene, and the circle round its subject that a turntable follows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatpack.kernels.directions import unit
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.optimize.views.plan import generate_views, up_axis
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.render.table import LOG_SCALE, OPACITY, POSITION, ROTATION
from splatpack.scene import Splats

FIELD_OF_VIEW = 50.0
_SAMPLE_ROWS = 1 << 14
_MOST_TILT = math.radians(50)
_LEAST_FLOOR = 0.06


@dataclass(frozen=True)
class Orbit:
    """A subject, and where to stand to see it. Points are in world coordinates; directions have length 1."""

    target: np.ndarray
    up: np.ndarray
    front: np.ndarray
    """Level, from the target towards the side that it is best seen from."""
    distance: float
    elevation: float
    sweep: float
    """The degrees round the subject from which it was captured: 360, or an arc about the front."""

    def azimuths(self, frames: int, sweep: float | None = None) -> np.ndarray:
        """A loop that starts at the front: a full turn, or to and fro along a shorter arc."""
        sweep, phases = self.sweep if sweep is None else sweep, np.arange(frames) / frames
        return 360 * phases if sweep >= 360 else sweep / 2 * np.sin(2 * np.pi * phases)

    def camera(
        self,
        azimuth: float = 0.0,
        elevation: float | None = None,
        zoom: float = 1.0,
        size: tuple[int, int] = (800, 600),
    ) -> Camera:
        """The view from `azimuth` degrees round from the front, and `elevation` above the horizon."""
        turn, lift = math.radians(azimuth), math.radians(self.elevation if elevation is None else elevation)
        level = self.front * math.cos(turn) + np.cross(self.up, self.front) * math.sin(turn)
        away, up = (level * math.cos(a) + self.up * math.sin(a) for a in (lift, lift + math.pi / 2))
        half_height = math.tan(math.radians(FIELD_OF_VIEW / 2)) * max(1, size[1] / size[0])
        distance, fov = self.distance / zoom, 2 * math.degrees(math.atan(half_height))
        eye = self.target + away * distance
        return Camera.look_at(0 * away, -away, up, size, fov, near=distance / 8).replace(position=eye)


def find_orbit(scene: Splats | Renderer, cameras: Sequence[Camera] | None = None, up: Any = None) -> Orbit:
    """From the capture's cameras, or else from views that they might have been. Any units will do."""
    renderer = scene if isinstance(scene, Renderer) else Renderer(scene)
    views = cameras or generate_views(renderer, 96)
    eyes, aims = np.array([view.position for view in views]), np.array([view.forward for view in views])
    rows = renderer.table.rows[: len(renderer.scene) : 1 + len(renderer.scene) // _SAMPLE_ROWS].astype(float)
    rows = rows[rows[:, OPACITY] > -3]
    points = rows[:, POSITION : POSITION + 3] + renderer.scene.meta.origin if len(rows) else eyes + aims
    if up is None:
        up = _upright(views) if cameras else up_axis(renderer)
        up = up if renderer.scene.meta.axes and not cameras else _floor_normal(rows, up)
    up = unit(np.asarray(up, float))

    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    target = (low + high) / 2
    half, whole = np.quantile(np.linalg.norm(points - target, axis=1), [0.5, 0.99])
    ranges = np.linalg.norm(eyes - target, axis=1)
    is_object = whole < 2.5 * half and np.median(ranges) > whole
    if is_object:
        distance = 1.05 * whole / math.sin(math.radians(FIELD_OF_VIEW / 2))
    else:
        target = _meeting_point(eyes, aims, np.median(points, 0))
        distance = float(np.quantile(np.linalg.norm(eyes - target, axis=1), 0.75))
    aways = unit(eyes - target)
    usual = aways[np.exp(4 * aways[:2000] @ aways[:2000].T).sum(1).argmax()]
    front = np.cross(Camera.look_at(usual, 0 * usual, up).rotation[:, 0], up) if usual.any() else _across(up)
    elevation = float(np.clip(np.degrees(np.arcsin(np.clip(np.median(aways @ up), -1, 1))), 10, 45))
    spread = np.degrees(np.quantile(abs(np.arctan2(aways @ np.cross(up, front), aways @ front)), 0.75))
    sweep = 360.0 if is_object or spread > 100 else max(2 * float(spread), 20.0)
    return Orbit(target, up, unit(front), distance or 1.0, elevation, sweep)


def _across(up: np.ndarray) -> np.ndarray:
    return np.cross(up, np.eye(3)[np.argmin(abs(up))])


def _upright(cameras: Sequence[Camera]) -> np.ndarray:
    """Cameras are held level, so up is across all their right vectors, on the side of their own up."""
    rights, downs = (np.array([camera.rotation[:, axis] for camera in cameras]) for axis in (0, 1))
    up = np.linalg.solve(rights.T @ rights / len(rights) + 0.02 * np.eye(3), -downs.mean(0))
    return unit(up) if np.linalg.norm(downs.mean(0)) > 1e-6 else -downs[0]


def _floor_normal(rows: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The way that many flat splats face, if it is near the guess: reconstructions are seldom level."""
    log_scales = rows[:, LOG_SCALE : LOG_SCALE + 3]
    thinnest, middle, _ = np.sort(log_scales, axis=1).T
    rows, log_scales = rows[middle - thinnest > 1], log_scales[middle - thinnest > 1]
    if len(rows) < 100:
        return guess
    axes = rotation_matrices(unit(rows[:, ROTATION : ROTATION + 4]))
    normals = axes[np.arange(len(rows)), :, log_scales.argmin(1)]
    normals *= np.where(normals @ guess < 0, -1, 1)[:, None]
    areas = np.exp(log_scales.sum(1) - log_scales.min(1)) / (1 + np.exp(-rows[:, OPACITY]))
    areas = np.minimum(areas, np.quantile(areas, 0.9))
    peaks = normals[normals @ guess > math.cos(_MOST_TILT)][:64]
    for _ in range(8):
        votes = areas * np.exp(60 * (np.einsum("px,nx->pn", peaks, normals) - 1))
        peaks = unit(np.einsum("pn,nx->px", votes, normals))
    shares = votes.sum(1) / areas.sum() * (peaks @ guess > math.cos(_MOST_TILT))
    return peaks[shares.argmax()] if shares.max(initial=0) > _LEAST_FLOOR else guess


def _meeting_point(eyes: np.ndarray, aims: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """The point nearest all the optical axes, drawn towards `fallback` where they do not pin it down."""
    across = np.eye(3) - aims[:, :, None] * aims[:, None]
    pull = np.einsum("exy,ey->x", across, eyes - fallback) / len(eyes)
    return fallback + np.linalg.solve(across.mean(0) + 0.05 * np.eye(3), pull)
