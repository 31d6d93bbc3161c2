"""A pinhole camera, in the trainer's convention: +x right, +y down, +z forward."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from splatpack.errors import OptionError

MAX_IMAGE_SIDE = 16384
MAX_CAMERAS = 200_000
_FOCAL_RANGE = (1e-6, 1e12)
_GUARD_BAND = 1.3


@dataclass(frozen=True, eq=False)
class Camera:
    """Where a picture is taken from. Raises `OptionError` on values that no camera can have."""

    position: np.ndarray
    """(3,) float64, in the world: the scene's `meta.origin` included."""
    rotation: np.ndarray
    """(3, 3) float64, camera to world: its columns are right, down and forward."""
    fx: float
    fy: float
    width: int
    height: int
    near: float | None = None
    """Splats whose centres are nearer than this are not drawn. None suits it to the scene's units."""
    name: str = ""
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """What shows behind the splats, unless a render asks for something else."""
    shift: tuple[float, float] = (0.0, 0.0)
    """The principal point, in pixels from the middle of the image."""
    uncropped_slopes: tuple[float, float] | None = None
    """Set by `cropped`, so that a crop shows exactly the pixels of the whole picture."""
    distorted: bool = False
    """Whether its photo was taken through a lens whose distortion a render does not have."""
    pose_file: str | None = field(default=None, repr=False)
    """The COLMAP model or transforms.json that it was read from. Trainers move scenes out of that frame."""

    def __post_init__(self) -> None:
        position, rotation = np.array(self.position, float), np.array(self.rotation, float)
        if position.shape != (3,) or not np.isfinite(position).all():
            raise OptionError("a camera's position must be three finite numbers")
        if rotation.shape != (3, 3) or not (abs(rotation) < 2).all() or not _is_orthonormal(rotation):
            raise OptionError("a camera's rotation must be a 3x3 rotation matrix")
        if not all(1 <= side <= MAX_IMAGE_SIDE and side == int(side) for side in (self.width, self.height)):
            size = f"{self.width}x{self.height}"
            raise OptionError(f"an image's sides must be whole numbers up to {MAX_IMAGE_SIDE}, not {size}")
        if not all(_FOCAL_RANGE[0] <= focal <= _FOCAL_RANGE[1] for focal in (self.fx, self.fy)):
            raise OptionError("a camera's focal lengths must be positive, from 1e-6 to 1e12 pixels")
        if not all(abs(offset) <= _FOCAL_RANGE[1] for offset in self.shift):
            raise OptionError("a camera's principal point must be finite, within 1e12 pixels")
        if self.near is not None and not 0 <= self.near < math.inf:
            raise OptionError(f"a camera's near plane must be a distance, not {self.near}")
        clean = {"position": position, "rotation": rotation, "background": as_colour(self.background)}
        for name, value in (clean | {"width": int(self.width), "height": int(self.height)}).items():
            object.__setattr__(self, name, value)

    @classmethod
    def look_at(
        cls,
        eye: Any,
        target: Any,
        up: Any = (0.0, -1.0, 0.0),
        size: tuple[int, int] = (800, 600),
        fov: float = 50.0,
        **fields: Any,
    ) -> Camera:
        """A camera at `eye` facing `target`. `size` is (width, height); `fov` is vertical, in degrees."""
        forward = np.subtract(target, eye, dtype=float)
        if not (0 < np.linalg.norm(forward) < math.inf and 0 < fov < 180):
            raise OptionError("a camera needs a target apart from its eye, and a field of view under 180°")
        forward /= np.linalg.norm(forward)
        right = np.cross(forward, up)
        if np.linalg.norm(right) <= 1e-6 * np.linalg.norm(up):
            right = np.cross(forward, np.eye(3)[np.argmin(abs(forward))])
        right /= np.linalg.norm(right)
        focal = size[1] / 2 / math.tan(math.radians(fov / 2))
        return cls(
            eye, np.stack([right, np.cross(forward, right), forward], 1), focal, focal, *size, **fields
        )

    @property
    def forward(self) -> np.ndarray:
        return self.rotation[:, 2]

    @property
    def principal_point(self) -> tuple[float, float]:
        """Where the optical axis meets the image, with the first pixel's centre at (0, 0)."""
        return (self.width - 1) / 2 + self.shift[0], (self.height - 1) / 2 + self.shift[1]

    @property
    def slope_limits(self) -> tuple[float, float]:
        """The |x/z| and |y/z| past which perspective stretches a splat no further, as in the trainer."""
        return self.uncropped_slopes or (
            _GUARD_BAND * (self.width / 2 + abs(self.shift[0])) / self.fx,
            _GUARD_BAND * (self.height / 2 + abs(self.shift[1])) / self.fy,
        )

    def replace(self, **changes: Any) -> Camera:
        return replace(self, **changes)

    def moved(self, matrix: np.ndarray) -> Camera:
        """The camera that sees a scene after this 4×4 transform as this one saw it before."""
        left, stretches, right = np.linalg.svd(matrix[:3, :3])
        rotation = left @ right @ self.rotation
        rotation[:, 0] *= np.sign(np.linalg.det(rotation))  # A mirrored camera becomes a proper one again.
        position = matrix[:3, :3] @ self.position + matrix[:3, 3]
        near = self.near and self.near * float(stretches.min())
        return replace(self, position=position, rotation=rotation, near=near, pose_file=None)

    def resized(self, width: int, height: int | None = None) -> Camera:
        """The same view at another resolution. Without `height`, the shape is kept."""
        height = max(1, round(self.height * width / self.width)) if height is None else height
        x, y = width / self.width, height / self.height
        shift = (self.shift[0] * x, self.shift[1] * y)
        return replace(self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, shift=shift)

    def cropped(self, left: int, top: int, width: int, height: int) -> Camera:
        """The camera that sees only this window of the image, at the same resolution."""
        x = self.shift[0] + (self.width - width) / 2 - left
        y = self.shift[1] + (self.height - height) / 2 - top
        return replace(self, width=width, height=height, shift=(x, y), uncropped_slopes=self.slope_limits)


def as_colour(value: Any) -> tuple[float, float, float]:
    """Red, green and blue from one grey level or three numbers."""
    colour = np.asarray(value, float).ravel()
    if len(colour) not in (1, 3) or not (abs(colour) < 1e30).all():
        raise OptionError(f"a background must be one or three finite numbers, not {value!r}")
    red, green, blue = np.broadcast_to(colour, 3).tolist()
    return red, green, blue


def _is_orthonormal(matrix: np.ndarray) -> bool:
    """Loose enough for a matrix that was written with three decimals."""
    return bool(abs(matrix.T @ matrix - np.eye(3)).max() < 0.01)
