"""Where to stand indoors: a floor plan at eye level, and the place on it that overlooks the most detail."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from splatpack.kernels.directions import unit
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.optimize.framing.orbit import NARROW_SWEEP, Orbit, level_axes
from splatpack.optimize.framing.sketch import Sketch

# Lengths are in storeys: the height from floor to ceiling, which is about 2.6 m in a home.
_EYE_LEVEL = 0.58
_CELL = 1 / 12
_SLAB = 0.12
"""How far a floor's or a ceiling's splats may lie from its plane."""
_HIGHEST_CEILING = 1.4
"""Some rooms of a storey are higher than others."""
_HEAD_ROOM = (0.38, 0.8)
"""The heights between which nothing may stand near the eye."""
_LEAST_WIDTH = 0.6
"""A storey needs one place this wide, so that a shelf or a gap between rails is no room."""
_SIGHT = 3.0
"""How far rays are followed across the plan."""
_BEST_RANGE = 1.5
"""The distance from which furniture is best seen."""

_LAYERS = 96
_MOST_SHEETS = 6
_MOST_CELLS = 400
_LEAST_SPLATS_HIGH = 24
"""A storey is at least this many usual splats high."""
_LEAST_HOUSED = 0.3
"""The share of a scene's splats that must be under a ceiling and over a floor, so that a table is no room."""
_LEAST_FREE = 0.12
"""The share of a storey that must be free to stand in, so that foliage or haze is no room."""
_SPOTS = 1000
_HEADINGS = 48
_POOLING = 0.3
"""The radius, in storeys, over which the scores of spots are averaged."""
_CONVENTION = 0.2
"""The bonus, in log score, for facing the way in which such files are usually seen."""
_TILT = 8.0
"""Degrees by which the view looks down."""


@dataclass(frozen=True)
class _Storey:
    floor: float
    height: float
    corner: np.ndarray
    obstacles: np.ndarray
    """For each cell of the plan, the optical depth of a level ray across it."""
    detail: np.ndarray
    """For each cell, the scene's splats there."""
    roofed: np.ndarray
    standing: np.ndarray
    """Cells with a floor, a ceiling and room for a head."""
    housed: float
    """The share of the scene's detail that is in its roofed part."""


def indoor_views(sketch: Sketch, up: np.ndarray, count: int) -> list[Orbit]:
    """Up to `count` different views at eye level; none unless the scene is an interior."""
    axes, splats = level_axes(up), sketch.splats
    points, detail = splats.positions @ axes.T, sketch.detail
    level_areas, upright_areas = _projected_areas(sketch, up)
    storeys = [
        _storey(points, level_areas, upright_areas, detail, floor, ceiling - floor)
        for floor, ceiling in itertools.combinations(_sheets(points[:, 2], level_areas), 2)
        if ceiling - floor > _LEAST_SPLATS_HIGH * sketch.usual_width
    ]
    found = [storey for storey in storeys if storey is not None]
    if not found:
        return []
    storey = max(found, key=lambda each: each.housed * math.sqrt(each.height))
    views = []
    for spot, heading, reach in _outlooks(storey, count):
        eye = np.append(storey.corner + (spot + 0.5) * _CELL * storey.height, storey.floor)
        eye[2] += _EYE_LEVEL * storey.height
        ahead = np.array([math.cos(heading), math.sin(heading), -math.tan(math.radians(_TILT))])
        view = Orbit.through(eye @ axes, (eye + ahead * reach * storey.height) @ axes, up, NARROW_SWEEP)
        views.append(replace(view, target=view.target + splats.meta.origin))
    return views


def _projected_areas(sketch: Sketch, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What each splat covers from above, and on average from the side. Huge ones count as large ones."""
    splats = sketch.splats
    scales = np.exp(splats.log_scales.astype(float))
    faces = 2 * np.pi * scales.prod(1, keepdims=True) / scales
    shares = (up @ rotation_matrices(unit(splats.rotations.astype(float)))).clip(-1, 1) ** 2
    level, upright = (np.sqrt((faces**2 * share).sum(1)) for share in (shares, (1 - shares) / 2))
    largest = faces.max(1)
    factors = sketch.alphas * np.minimum(1, np.quantile(largest, 0.98) / largest)
    return level * factors, upright * factors


def _sheets(heights: np.ndarray, areas: np.ndarray) -> list[float]:
    """The heights at which much level surface lies, from the lowest."""
    low, high = np.quantile(heights, [0.002, 0.998])
    margin = 0.05 * (high - low)
    if not margin > 0:
        return []
    totals, edges = np.histogram(heights, _LAYERS, (low - margin, high + margin), weights=areas)
    totals = np.convolve(totals, [1, 2, 1], "same")
    is_peak = (totals > np.roll(totals, 1)) & (totals >= np.roll(totals, -1))
    peaks = np.flatnonzero(is_peak & (totals > max(1.3 * np.median(totals), totals.max() / 10)))
    peaks = np.sort(peaks[np.argsort(-totals[peaks])[:_MOST_SHEETS]])
    middles, layer = (edges[peaks] + edges[peaks + 1]) / 2, edges[1] - edges[0]
    return [np.average(heights, weights=areas * (abs(heights - at) < 2 * layer) + 1e-300) for at in middles]


def _storey(
    points: np.ndarray,
    level_areas: np.ndarray,
    upright_areas: np.ndarray,
    detail: np.ndarray,
    floor: float,
    height: float,
) -> _Storey | None:
    """The plan between two level sheets, if a person could stand there."""
    heights, side = (points[:, 2] - floor) / height, _CELL * height
    inside = (heights > -_SLAB) & (heights < _HIGHEST_CEILING)
    middle = np.median(points[inside, :2], 0)
    inside &= (abs(points[:, :2] - middle) < side * _MOST_CELLS / 2).all(1)
    if not inside.any():
        return None
    corner = points[inside, :2].min(0)
    cells = ((points[inside, :2] - corner) / side).astype(int).T
    shape = tuple(cells.max(1) + 1)
    numbers = np.ravel_multi_index(tuple(cells), shape)

    def plan(values: np.ndarray, low: float, high: float) -> np.ndarray:
        chosen = (values * ((heights > low) & (heights < high)))[inside]
        return np.bincount(numbers, chosen, math.prod(shape)).reshape(shape)

    sheets = plan(level_areas, -_SLAB, _SLAB), plan(level_areas, 1 - _SLAB, _HIGHEST_CEILING)
    covers = (_box_mean(sheet, 5) / side**2 for sheet in sheets)
    roofed = np.minimum(*covers) > 0.5
    obstacles = plan(upright_areas, *_HEAD_ROOM) / (side * height * (_HEAD_ROOM[1] - _HEAD_ROOM[0]))
    # A table, or the floor between two storeys, is in the way too.
    crowding = _box_mean(obstacles + plan(level_areas, 2 * _SLAB, _HEAD_ROOM[1]) / side**2, 3)
    standing = (_box_mean(roofed, 3) > 0.99) & (crowding < 0.04)
    is_wide = _box_mean(roofed, round(_LEAST_WIDTH / _CELL)).max() > 0.9
    housed = float(plan(detail, -_SLAB, 1 + _SLAB)[roofed].sum() / detail.sum())
    if not is_wide or housed < _LEAST_HOUSED or standing.sum() < _LEAST_FREE * roofed.sum():
        return None
    furniture = plan(detail, _SLAB / 2, 1 - _SLAB)
    return _Storey(floor, height, corner, obstacles, furniture, roofed, standing, housed)


def _outlooks(storey: _Storey, count: int) -> list[tuple[np.ndarray, float, float]]:
    """The best cells to stand in, each with a heading in radians and the distance to what it overlooks."""
    spots = np.argwhere(storey.standing)
    spots = spots[:: 1 + len(spots) // _SPOTS]
    headings = np.arange(_HEADINGS) * 2 * np.pi / _HEADINGS
    ranges = np.arange(1, round(_SIGHT / _CELL)) * _CELL
    ways = np.stack([np.cos(headings), np.sin(headings)])
    steps = np.rint(ways[..., None] * ranges / _CELL).astype(int) + len(ranges)
    cells = tuple(spots.T[:, :, None, None] + steps[:, None])
    obstacles = np.pad(storey.obstacles, len(ranges))[cells]
    detail = np.pad(np.sqrt(_box_mean(storey.detail, 3).clip(0)) * storey.roofed, len(ranges))[cells]
    clear = np.exp(obstacles - obstacles.cumsum(2))
    seen = detail * clear * ranges**2 * np.exp(-((ranges / _BEST_RANGE) ** 2))
    depths = (clear * np.pad(storey.roofed, len(ranges))[cells]).sum(2) + 1
    # A wall that fills one side of the picture spoils it, so the field of view is averaged in logarithms.
    field = np.exp(5 * (ways.T @ ways - 1))
    field /= field.sum(0)
    scores = np.log((seen.sum(2) + 0.05 * seen.sum(2).mean() + 1e-30) * depths) @ field
    # Pooling neighbours, and a liking for one heading, keep the choice from hanging on the sample's noise.
    nearness = np.exp(-((spots[:, None] - spots) ** 2).sum(2) * (_CELL / _POOLING) ** 2)
    scores = nearness @ scores / nearness.sum(1, keepdims=True) - _CONVENTION * ways[0]
    reaches = ((seen @ ranges) @ field + 1e-30) / (seen.sum(2) @ field + 1e-30)
    best: list[tuple[np.ndarray, float, float]] = []
    while len(best) < count and scores.max() > -np.inf:
        spot, heading = np.unravel_index(scores.argmax(), scores.shape)
        best.append((spots[spot], float(headings[heading]), float(reaches[spot, heading])))
        is_near = np.linalg.norm(spots - spots[spot], axis=1) * _CELL < 1
        scores[np.ix_(is_near, ways.T @ ways[:, heading] > 0.5)] = -np.inf
    return best


def _box_mean(plan: np.ndarray, side: int) -> np.ndarray:
    from scipy.ndimage import uniform_filter

    return uniform_filter(plan.astype(float), side, mode="constant")
