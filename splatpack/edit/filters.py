"""Filters that judge each splat by itself. Bounds are inclusive, and a NaN passes no test.

Each filter is built as a function from a block to the mask of the splats that stay.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from splatpack.edit.transforms import numbers
from splatpack.errors import OptionError
from splatpack.kernels.rows import finite_rows
from splatpack.scene import Splats

Test = Callable[[Splats], np.ndarray]


def crop_box(scene: Splats, low: Sequence[float], high: Sequence[float]) -> Splats:
    """The splats whose centres lie between two corners, in world coordinates. Infinite sides are allowed."""
    return scene[box_test((*low, *high))(scene)]


def crop_sphere(scene: Splats, centre: Sequence[float], radius: float) -> Splats:
    """The splats whose centres lie within `radius` of `centre`, in world coordinates."""
    return scene[sphere_test((*centre, radius))(scene)]


def cut_box(scene: Splats, low: Sequence[float], high: Sequence[float]) -> Splats:
    """The splats that `crop_box` would remove."""
    return scene[cut_test(box_test, (*low, *high))(scene)]


def cut_sphere(scene: Splats, centre: Sequence[float], radius: float) -> Splats:
    """The splats that `crop_sphere` would remove."""
    return scene[cut_test(sphere_test, (*centre, radius))(scene)]


def filter_opacity(scene: Splats, minimum: float) -> Splats:
    """The splats with an alpha, from 0 to 1, of at least `minimum`."""
    return scene[opacity_test(minimum)(scene)]


def filter_size(scene: Splats, minimum: float | None = None, maximum: float | None = None) -> Splats:
    """The splats whose size, the standard deviation along their longest axis, lies in this range."""
    return scene[size_test(minimum, maximum)(scene)]


def log_sizes(log_scales: np.ndarray) -> np.ndarray:
    """Each splat's largest log scale."""
    x, y, z = log_scales.T
    return np.maximum(np.maximum(x, y), z)


def box_corners(corners: Sequence[float], origin: Sequence[float]) -> np.ndarray:
    """The (2, 3) low and high corner of a box in the world, as positions relative to `origin`.

    They are rounded as positions are, so that a splat written at 0.1 is inside a box that ends at 0.1.
    """
    box = numbers("box", corners, 6, infinite=True).reshape(2, 3)
    if (box[0] > box[1]).any():
        raise OptionError("box takes the low corner's x, y, z, and then the high corner's")
    with np.errstate(over="ignore"):
        return (box - origin).astype(np.float32)


def box_test(corners: Sequence[float]) -> Test:
    box_corners(corners, (0, 0, 0))  # Refuses a bad box before any block is read.

    def test(block: Splats) -> np.ndarray:
        limits = box_corners(corners, block.meta.origin).T
        inside = [(v >= a) & (v <= b) for v, (a, b) in zip(block.positions.T, limits, strict=True)]
        return inside[0] & inside[1] & inside[2]

    return test


def sphere_test(sphere: Sequence[float]) -> Test:
    *centre, radius = numbers("sphere", sphere, 4)
    if radius <= 0:
        raise OptionError(f"a sphere's radius must be above 0, not {radius:g}")

    def test(block: Splats) -> np.ndarray:
        x, y, z = (
            v - c for v, c in zip(block.positions.T, np.subtract(centre, block.meta.origin), strict=True)
        )
        return np.sqrt(x * x + y * y + z * z) <= radius

    return test


def cut_test(inside: Callable[[Sequence[float]], Test], shapes: Sequence[Any]) -> Test:
    """Passes what lies in none of the `shapes`: the numbers of one box or sphere, or a list of such."""
    several = np.iterable(shapes) and all(map(np.iterable, shapes))
    tests = [inside(shape) for shape in (shapes if several else [shapes])]
    return lambda block: ~np.any([np.zeros(len(block), bool), *(test(block) for test in tests)], axis=0)


def opacity_test(minimum: float) -> Test:
    if not 0 <= minimum <= 1:
        raise OptionError(f"the least opacity is an alpha from 0 to 1, not {minimum:g}")
    logit = np.float32(_log(minimum) - _log(1 - minimum))
    return lambda block: block.opacities >= logit


def size_test(minimum: float | None, maximum: float | None) -> Test:
    low, high = minimum or 0.0, math.inf if maximum is None else maximum
    if not 0 <= low <= high:
        raise OptionError(f"sizes are lengths, and the least comes first: cannot keep {low:g} to {high:g}")

    def test(block: Splats) -> np.ndarray:
        sizes = log_sizes(block.log_scales)
        return (sizes >= np.float32(_log(low))) & (sizes <= np.float32(_log(high)))

    return test


def _log(value: float) -> float:
    return math.log(value) if value else -math.inf


def usable_rows(block: Splats) -> np.ndarray:
    """A mask of the splats that can be drawn: no NaN, and no infinity but opacity ±inf or log scale -inf."""
    keep = finite_rows(block.positions, block.rotations, block.sh_dc, block.sh_rest)
    keep &= finite_rows(block.log_scales, low=-np.inf)
    keep &= finite_rows(block.opacities, low=-np.inf, high=np.inf)
    return keep
