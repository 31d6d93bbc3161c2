"""The things on the table: their shapes, materials and places. Here +z is up, and the table top is at 0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.demo.surfaces import Points, Shape, ball, lathe, noise, spread, tube
from splatpack.kernels.directions import unit


@dataclass(frozen=True)
class Thing:
    share: float
    """Its part of the scene's splats."""
    points: Callable[[int, np.random.Generator], Points]
    albedo: Callable[[Points], np.ndarray]
    """Linear RGB."""
    shine: tuple[float, float, float]
    """The colour of its highlights."""
    blockers: np.ndarray
    """Rows of x, y, z and radius: balls that cast about the shadow that it would."""


def _on(shape: Shape) -> Callable[[int, np.random.Generator], Points]:
    return lambda count, rng: spread(shape, count, rng)


def _mix(first: Sequence[float] | np.ndarray, second: Sequence[float], amount: np.ndarray) -> np.ndarray:
    return first + np.clip(amount, 0, 1)[:, None] * np.subtract(second, first)


def _table() -> Thing:
    def wood(points: Points) -> np.ndarray:
        x, y, _ = points.positions.T
        plank = np.floor(y / 0.34)
        shifted = points.positions + plank[:, None] * (3.1, 0.7, 1.9)
        rings = np.sin(60 * y + 3.5 * noise(shifted, (1.6, 6, 6), 3))
        tone = 0.45 + 0.16 * rings + 0.12 * noise(shifted, (4, 90, 90), 3) + 0.17 * np.sin(2.4 * plank)
        seam = np.exp(-((abs(y / 0.34 % 1 - 0.5) - 0.5) ** 2) / 0.0004)
        boards = _mix(_mix((0.15, 0.055, 0.02), (0.55, 0.3, 0.12), tone), (0.03, 0.012, 0.006), seam)
        return _mix(boards, (0.75, 0.55, 0.2), 2 - abs(np.hypot(x, y) - 1.1) / 0.006)

    edge = [(1.1, -0.1), (1.2, -0.1), (1.24, -0.05), (1.2, 0), (1.15, 0), (1.1, 0), (0.5, 0), (0, 0)]
    return Thing(0.34, _on(lathe((0, 0, 0), edge)), wood, (0.16, 0.14, 0.12), np.empty((0, 4)))


def _vase(x: float, y: float) -> Thing:
    def glaze(points: Points) -> np.ndarray:
        height, angle = points.positions[:, 2], points.around
        vine = abs(np.sin(5 * angle + 1.6 * np.sin(17 * height)) + np.cos(21 * height + np.sin(10 * angle)))
        ink = np.where((height > 0.15) & (height < 0.6), 3.2 - 6 * vine, 0)
        for level, width in (0.05, 0.035), (0.12, 0.008), (0.63, 0.008), (0.73, 0.03), (0.93, 0.025):
            ink = np.maximum(ink, (width - abs(height - level)) / 0.004 + 0.5)
        return _mix((0.82, 0.82, 0.78), (0.015, 0.05, 0.36), ink.clip(0, 1) * (0.95 + 0.03 * vine))

    body = [(0.15, 0), (0.14, 0.05), (0.27, 0.25), (0.33, 0.48), (0.2, 0.64), (0.08, 0.72), (0.09, 0.85)]
    lip = [(0.17, 0.94), (0.14, 0.955), (0.07, 0.87), (0, 0.84)]
    blockers = [(x, y, z, radius) for z, radius in ((0.16, 0.19), (0.42, 0.29), (0.74, 0.09), (0.88, 0.12))]
    return Thing(0.19, _on(lathe((x, y, 0), body + lip)), glaze, (0.3, 0.3, 0.3), np.array(blockers))


def _knot(x: float, y: float) -> Thing:
    def path(along: np.ndarray) -> np.ndarray:
        turn = 2 * np.pi * along
        across, up = np.sin(turn) + 2 * np.sin(2 * turn), np.cos(turn) - 2 * np.cos(2 * turn)
        return 0.095 * np.stack([across, -np.sin(3 * turn), -up], 1) + (x, y, 0.24)

    def brass(points: Points) -> np.ndarray:
        return _mix((0.5, 0.27, 0.045), (0.72, 0.47, 0.1), 0.5 + 0.25 * noise(points.positions, 25))

    blockers = np.column_stack([path(np.arange(36) / 36), np.full(36, 0.055)])
    return Thing(0.12, _on(tube(path, 0.05, (0, 1, 0))), brass, (0.62, 0.5, 0.24), blockers)


def _marble(x: float, y: float, radius: float) -> Thing:
    def stone(points: Points) -> np.ndarray:
        swirl = points.positions @ (14, 9, 20) + 1.7 * noise(points.positions, 9, 5)
        green = _mix((0.004, 0.05, 0.04), (0.02, 0.3, 0.2), 0.5 + 0.4 * np.sin(2 * swirl))
        return _mix(green, (0.75, 0.8, 0.72), 1.1 - 6 * abs(np.sin(swirl)))

    blockers = np.array([(x, y, radius, radius)])
    return Thing(0.07, _on(ball((x, y, radius), radius)), stone, (0.4, 0.42, 0.42), blockers)


def _fruit(x: float, y: float, radius: float, dark: Sequence[float], light: Sequence[float]) -> Thing:
    def peel(points: Points) -> np.ndarray:
        blush = 0.5 + 0.25 * noise(points.positions, (18, 18, 6), 2) + 0.12 * noise(points.positions, 170, 1)
        return _mix(_mix(dark, light, blush), (0.05, 0.05, 0.01), (points.along - 0.95) * 60)

    blockers = np.array([(x, y, radius, radius)])
    return Thing(0.025, _on(ball((x, y, radius), radius)), peel, (0.24, 0.2, 0.16), blockers)


def _pot(x: float, y: float) -> Thing:
    def clay(points: Points) -> np.ndarray:
        fired = _mix((0.36, 0.1, 0.04), (0.55, 0.22, 0.11), 0.5 + 0.22 * noise(points.positions, 20, 5))
        return _mix(fired, (0.03, 0.02, 0.012), (points.along - 0.8) * 40)

    wall = [(0.12, 0), (0.13, 0.02), (0.165, 0.19), (0.195, 0.19), (0.2, 0.25), (0.165, 0.255)]
    shape = lathe((x, y, 0), [*wall, (0.16, 0.22), (0.14, 0.22), (0, 0.23)])
    return Thing(0.05, _on(shape), clay, (0.05, 0.04, 0.04), np.array([(x, y, 0.13, 0.16)]))


def _stem(x: float, y: float) -> Thing:
    def path(along: np.ndarray) -> np.ndarray:
        return np.stack([x + 0.03 * np.sin(7 * along), y + 0.02 * np.sin(5 * along), 0.22 + 0.4 * along], 1)

    def bark(points: Points) -> np.ndarray:
        return _mix(
            (0.05, 0.03, 0.015), (0.2, 0.13, 0.07), 0.5 + 0.3 * noise(points.positions, (120, 120, 25))
        )

    return Thing(0.01, _on(tube(path, 0.022, (0, 1, 0))), bark, (0.03, 0.03, 0.03), np.empty((0, 4)))


def _crown(x: float, y: float) -> Thing:
    """Loose leaves: the kind of fine, disordered detail that costs a codec most."""
    offsets = [(0, 0, 0.8), (0.15, 0.03, 0.66), (-0.14, 0.06, 0.64), (0.02, -0.15, 0.63), (0, 0.16, 0.69)]
    clumps = np.add(offsets, (x, y, 0))

    def leaves(count: int, rng: np.random.Generator) -> Points:
        sprigs = 1400
        outward, depth = unit(rng.normal(size=(sprigs, 3))), rng.random(sprigs) ** 0.3
        centres = clumps[np.arange(sprigs) % len(clumps)] + outward * depth[:, None] * (0.17, 0.17, 0.125)
        normals = unit(outward + rng.normal(0, 0.5, (sprigs, 3)) + (0, 0, 0.5))
        lengthwise = unit(np.cross(normals, rng.normal(size=(sprigs, 3))))
        leaf = np.arange(count) % sprigs
        reach, angle = np.sqrt(rng.random((count, 1))), rng.uniform(0, 2 * np.pi, (count, 1))
        within = 0.028 * np.cos(angle) * lengthwise[leaf]
        within += 0.012 * np.sin(angle) * np.cross(normals, lengthwise)[leaf]
        spacing = min(0.03, float(np.sqrt(0.9 / max(count, 1))))
        return Points(centres[leaf] + reach * within, normals[leaf], depth[leaf], leaf * 1.0, spacing)

    def foliage(points: Points) -> np.ndarray:
        green = _mix((0.025, 0.12, 0.015), (0.24, 0.42, 0.04), 0.5 + 0.45 * np.sin(1.7 * points.around))
        return _mix(green, (0.95, 0.35, 0.5), 1.0 * (points.around % 13 == 0)) * points.along[:, None] ** 2

    return Thing(0.145, leaves, foliage, (0.1, 0.12, 0.08), np.column_stack([clumps, np.full(5, 0.13)]))


def still_life() -> list[Thing]:
    return [
        _table(),
        _vase(-0.42, 0.33),
        _knot(0.02, -0.3),
        _marble(0.66, -0.3, 0.19),
        _fruit(-0.68, -0.25, 0.115, (0.8, 0.2, 0.005), (0.95, 0.36, 0.01)),
        _fruit(-0.5, -0.55, 0.105, (0.4, 0.008, 0.012), (0.72, 0.1, 0.025)),
        _fruit(0.02, 0.8, 0.105, (0.25, 0.4, 0.02), (0.6, 0.62, 0.06)),
        _pot(0.45, 0.42),
        _stem(0.45, 0.42),
        _crown(0.45, 0.42),
    ]
