"""A viewpoint, and the circle round its target that a turntable follows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.directions import unit
from splatpack.render.camera import Camera

FIELD_OF_VIEW = 50.0
"""Degrees across the shorter side of the picture."""
NARROW_SWEEP = 20.0
"""A turntable's arc, in degrees, where there is no room to walk round."""
_NEAR = 1 / 25
"""The near plane, as a share of the distance to the target. The viewer's is the same."""


@dataclass(frozen=True)
class Orbit:
    """A subject, and where to stand to see it. Points are in world coordinates; directions have length 1."""

    target: np.ndarray
    up: np.ndarray
    front: np.ndarray
    """Level, from the target towards the eye."""
    distance: float
    elevation: float
    """Of the eye above the target's horizon, in degrees."""
    sweep: float = 360.0
    """The degrees round the subject from which it can be seen: 360, or an arc about the front."""

    @classmethod
    def through(cls, eye: Any, target: Any, up: Any, sweep: float = 360.0) -> Orbit:
        target, up = np.array(target, float), unit(np.array(up, float))
        away = np.subtract(eye, target)
        distance = math.hypot(*away)
        if not 0 < distance < math.inf:
            raise OptionError("the eye and the target must be different points")
        # Straight above or below, the picture is turned as the viewer turns it.
        right = np.cross(up, away / distance)
        if np.linalg.norm(right) <= 1e-6:
            right = np.cross(np.eye(3)[int(abs(away[0]) >= distance / 2)], away / distance)
        front = unit(np.cross(right, up))
        return cls(target, up, front, distance, math.degrees(math.atan2(away @ up, away @ front)), sweep)

    def azimuths(self, frames: int, sweep: float | None = None) -> np.ndarray:
        """A loop that starts at the front: a full turn, or to and fro along a shorter arc."""
        sweep, phases = self.sweep if sweep is None else sweep, np.arange(frames) / frames
        return 360 * phases if sweep >= 360 else sweep / 2 * np.sin(2 * np.pi * phases)

    def moved(self, azimuth: float = 0.0, elevation: float | None = None, zoom: float = 1.0) -> Orbit:
        """From `azimuth` degrees further round, `elevation` above the horizon, and `zoom` times nearer."""
        turn = math.radians(azimuth)
        front = self.front * math.cos(turn) + np.cross(self.up, self.front) * math.sin(turn)
        elevation = self.elevation if elevation is None else elevation
        return Orbit(self.target, self.up, front, self.distance / zoom, elevation, self.sweep)

    @property
    def eye(self) -> np.ndarray:
        return self.target + self.distance * self._raised(self.elevation)

    def camera(self, size: tuple[int, int] = (800, 600)) -> Camera:
        half_height = math.tan(math.radians(FIELD_OF_VIEW / 2)) * max(1, size[1] / size[0])
        fov, above = 2 * math.degrees(math.atan(half_height)), self._raised(self.elevation + 90)
        # Aimed from zero, as large coordinates could round a short line of sight away.
        aimed = Camera.look_at((0, 0, 0), -self._raised(self.elevation), above, size, fov)
        return aimed.replace(position=self.eye, near=_NEAR * self.distance)

    def pose(self) -> dict[str, Any]:
        """`eye`, `target`, `up` and `fov` as JSON values, to the digits of the viewer's address."""
        digits = max(0, math.ceil(4 - math.log10(self.distance)))
        points = {"eye": (self.eye, digits), "target": (self.target, digits), "up": (self.up, 4)}
        rounded = {name: [round(x, n) + 0.0 for x in point.tolist()] for name, (point, n) in points.items()}
        return {**rounded, "fov": FIELD_OF_VIEW}

    def _raised(self, degrees: float) -> np.ndarray:
        return self.front * math.cos(math.radians(degrees)) + self.up * math.sin(math.radians(degrees))


def pose_of(camera: Camera) -> dict[str, Any]:
    """As `Orbit.pose`, for any camera. The target is at the distance that gives its near plane."""
    distance = max((camera.near or 0) / _NEAR, 1e-9 * float(np.linalg.norm(camera.position))) or 1.0
    up, front = -camera.rotation[:, 1], -camera.forward
    half_side = min(camera.width / camera.fx, camera.height / camera.fy) / 2
    pose = Orbit(camera.position - distance * front, up, front, distance, 0.0).pose()
    return pose | {"fov": round(2 * math.degrees(math.atan(half_side)), 3)}


def level_axes(up: np.ndarray) -> np.ndarray:
    """Rows: the side from which files with this up are usually seen, the way round from there, and up.

    That side is -z for trainers (-y up), +z for graphics libraries (+y up) and -y for surveys (+z up).
    """
    right = np.cross(np.cross(up, np.eye(3)[int(abs(up[0]) > 0.9)]), up)
    front = unit(np.cross(right, up))
    return np.array([front, np.cross(up, front), up])
