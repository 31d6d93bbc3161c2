"""Choosing the view that a scene opens on.

An interior is seen from eye level. A thing or a site that stands alone is seen whole. In a capture with a
backdrop, the subject is where the splats crowd. Thumbnails decide between the sides, and avoid haze.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from splatpack.edit.upright import find_upright
from splatpack.kernels.directions import unit
from splatpack.optimize.framing.orbit import FIELD_OF_VIEW, NARROW_SWEEP, Orbit, level_axes
from splatpack.optimize.framing.rooms import indoor_views
from splatpack.optimize.framing.scout import Scout
from splatpack.optimize.framing.sketch import Sketch
from splatpack.render.camera import Camera

_SIDES = 12
_INDOOR_VIEWS = 4
_RUNNER_UP = 0.8
"""An indoor view gives way to the floor plan's next best if it has under this share of its appeal."""
_MOST_CAMERAS = 16
_MOST_BLUR = 0.45
"""Seen from outside, a scene that is more backdrop than this does not stand alone."""
_MOST_SPREAD = 8.0
"""Nor does one that is this many times as wide as the half of it that has the most detail."""
_STANCES = ((15, 1), (35, 1), (25, 1.6))
"""The elevations and zooms from which a subject with a backdrop is tried."""
_LEAST_DISTANCE = 1e-13
"""As a share of the target's coordinates. Any nearer, and doubles could not tell the eye from it."""
_FILL = 0.82
"""The share of the picture's shorter side that a whole object may take. The viewer's toolbar has the rest."""
_CONVENTION = 0.05
"""How much better another side must look than the one from which such files are usually seen."""
_LEVELLED_COSINE = math.cos(math.radians(1.5))
"""Estimates of up from a sketch scatter by about a degree."""
_HALF_FIELD = math.tan(math.radians(FIELD_OF_VIEW / 2))


def find_orbit(sketch: Sketch, cameras: Sequence[Camera] | None = None, up: Any = None) -> Orbit:
    """The opening view, at any scale. `cameras` are those of the capture."""
    up = find_up(sketch, cameras) if up is None else unit(np.asarray(up, float))
    orbit = _choose(sketch, cameras, up)
    orbit = replace(orbit, distance=max(orbit.distance, _LEAST_DISTANCE * float(abs(orbit.target).max())))
    # Rounded as a file records it, so that the file and its source give the same picture.
    pose = orbit.pose()
    return Orbit.through(pose["eye"], pose["target"], pose["up"], round(orbit.sweep))


def find_up(sketch: Sketch, cameras: Sequence[Camera] | None = None) -> np.ndarray:
    """The estimated vertical, or the axis that it nearly is, so that a levelled scene shows level."""
    up = find_upright(sketch.splats, np.array([camera.rotation for camera in cameras or ()])).up
    return up.round(0 if abs(up).max() > _LEVELLED_COSINE else 4) + 0.0


def _choose(sketch: Sketch, cameras: Sequence[Camera] | None, up: np.ndarray) -> Orbit:
    if not len(sketch.splats):
        return Orbit(np.array(sketch.splats.meta.origin), up, level_axes(up)[0], 1.0, 0.0)
    subject = _connected(sketch)
    whole, (focus, radius) = _whole(subject, up), _focus(subject)
    in_the_way = np.linalg.norm(sketch.splats.positions - focus, axis=1) < 2 * whole.distance
    scout = Scout(sketch[in_the_way], subject.usual_width)
    blur = float(np.mean([scout.look(whole.moved(side)).blur for side in (0, 90, 180, 270)]))
    stands_alone = blur < _MOST_BLUR and whole.distance * _HALF_FIELD < _MOST_SPREAD * radius
    if cameras:
        return _from_cameras(scout, cameras, whole, stands_alone)
    if _is_lifted_photo(sketch):
        return Orbit.through((0, 0, 0), focus * [0, 0, 1], up, NARROW_SWEEP)
    if rooms := indoor_views(subject, up, _INDOOR_VIEWS):
        glimpses = [scout.look(view) for view in rooms]
        best = int(np.argmax([glimpse.appeal * _RUNNER_UP**rank for rank, glimpse in enumerate(glimpses)]))
        # A hollow object has a floor and a ceiling too, but its finer side is the outer one.
        if glimpses[best].blur < min(blur + 0.1, _MOST_BLUR):
            return rooms[best]
    if stands_alone:
        return _best_side(scout, whole)[0]
    target = focus + sketch.splats.meta.origin
    return _close_to(scout, replace(whole, target=target, distance=radius / (_FILL * _HALF_FIELD)))


def _focus(sketch: Sketch) -> tuple[np.ndarray, float]:
    """The point round which the detail crowds, by mean shift, and the radius that holds half of it."""
    points = sketch.detail_points(8192)
    reaches = np.quantile(np.linalg.norm(points[::64, None] - points[::8], axis=2), 0.3, axis=1)
    focus, width = points[::64][reaches.argmin()], 0.7 * max(np.quantile(reaches, 0.1), sketch.usual_width)
    for _ in range(20):
        focus = np.average(points, 0, np.exp(-0.5 * ((points - focus) ** 2).sum(1) / width**2) + 1e-300)
    return focus, max(float(np.median(np.linalg.norm(points - focus, axis=1))), 3 * sketch.usual_width)


def _connected(sketch: Sketch) -> Sketch:
    """What lies before the first wide gap, going out from the focus: no sky, and no far second thing."""
    focus, _ = _focus(sketch)
    distances = np.linalg.norm(sketch.splats.positions - focus, axis=1)
    shells = np.quantile(np.linalg.norm(sketch.detail_points(4096) - focus, axis=1), np.linspace(0.3, 1, 141))
    gaps = np.flatnonzero(shells[1:] > 2 * shells[:-1] + 10 * sketch.usual_width)
    return sketch[distances <= 1.5 * shells[gaps[0] if len(gaps) else -1]]


def _is_lifted_photo(sketch: Sketch) -> bool:
    """Whether this is one photo's pixels set out by depth, which looks right only from the origin."""
    x, y, z = sketch.splats.positions.astype(float).T
    ahead = np.hypot(x, y) < 2 * z
    if any(sketch.splats.meta.origin) or ahead.mean() < 0.99:
        return False
    log_widths = np.log(sketch.widths[ahead])
    return bool(np.std(log_widths - np.log(z[ahead])) < 0.7 * np.std(log_widths))


def _whole(sketch: Sketch, up: np.ndarray) -> Orbit:
    """The nearest circle from which a thing stays in the picture. A flat site may overflow it a little."""
    rows = np.flatnonzero(sketch.alphas >= min(0.1, np.median(sketch.alphas)))
    axes = level_axes(up)
    points = sketch.splats.positions[rows[:: 1 + len(rows) // 8192]] @ axes.T
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    extents = high - low + 4 * sketch.usual_width
    tallness = extents[2] / extents[:2].max()
    elevation, kept = np.interp(tallness, [0.15, 1], [35, 12]), np.interp(tallness, [0.15, 0.4], [0.8, 0.998])
    (front, side, heights), lift = (points - (low + high) / 2).T, math.radians(elevation)
    turns = np.arange(_SIDES)[:, None] * 2 * np.pi / _SIDES
    near, across = front * np.cos(turns) + side * np.sin(turns), side * np.cos(turns) - front * np.sin(turns)
    above = heights * math.cos(lift) - near * math.sin(lift)
    offsets = np.maximum(abs(across) * 3 / 4, abs(above)) + 2 * sketch.usual_width  # In a picture of 4:3.
    needed = near * math.cos(lift) + heights * math.sin(lift) + offsets / (_FILL * _HALF_FIELD)
    target = (low + high) / 2 @ axes + sketch.splats.meta.origin
    return Orbit(target, up, axes[0], float(np.quantile(needed, kept, axis=1).max()), float(elevation))


def _best_side(scout: Scout, orbit: Orbit) -> tuple[Orbit, np.ndarray]:
    """The orbit turned to its best side, and the appeal at each degree round from there.

    A smooth curve through a few sides keeps the choice from jumping when compression changes the scene.
    """
    sides = np.arange(_SIDES) * 360 / _SIDES
    appeals = np.array([scout.look(orbit.moved(side)).appeal for side in sides])
    nearness = np.exp(6 * np.cos(np.radians(np.arange(360)[:, None] - sides)))
    curve = nearness @ appeals / nearness.sum(1)
    favoured = curve / (curve.max() + 1e-30) + _CONVENTION * np.cos(np.radians(np.arange(360)))
    about = favoured.argmax() + np.arange(-120, 121)
    best = round(np.average(about, weights=np.exp(favoured[about % 360] / _CONVENTION)))
    return orbit.moved(best), np.roll(curve, -best)


def _close_to(scout: Scout, orbit: Orbit) -> Orbit:
    """The best view of a subject that has a backdrop, which may leave little room to stand back."""
    tries = [_best_side(scout, orbit.moved(0, elevation, zoom)) for elevation, zoom in _STANCES]
    # Any subject fills more of the picture from nearer, which is not yet a reason to go there.
    best, curve = max(tries, key=lambda found: found[1][0] * math.sqrt(found[0].distance))
    poor = np.flatnonzero(curve < 0.6 * curve[0])
    return replace(best, sweep=2.0 * min(poor[0], 360 - poor[-1]) if len(poor) else 360.0)


def _from_cameras(scout: Scout, cameras: Sequence[Camera], whole: Orbit, stands_alone: bool) -> Orbit:
    """Where the cameras converge, seen from their usual side; or else the best of their own views."""
    eyes, aims = np.array([c.position for c in cameras]), np.array([c.forward for c in cameras])
    target, up = _meeting_point(eyes, aims, whole.target), whole.up
    aways, ranges = unit(eyes - target), np.linalg.norm(eyes - target, axis=1)
    if np.median(-(aways * aims).sum(1)) < math.cos(math.radians(25)):
        return _best_camera(scout, cameras, whole)
    usual = aways[np.exp(4 * aways[:2000] @ aways[:2000].T).sum(1).argmax()]
    front = Orbit.through(usual, np.zeros(3), up).front
    if stands_alone and np.median(ranges) > whole.distance * _HALF_FIELD:
        return replace(whole, front=front)
    elevation = float(np.clip(np.degrees(np.arcsin(np.clip(np.median(aways @ up), -1, 1))), 10, 45))
    spread = np.degrees(np.quantile(abs(np.arctan2(aways @ np.cross(up, front), aways @ front)), 0.75))
    sweep = 360.0 if spread > 100 else max(2 * float(spread), NARROW_SWEEP)
    return Orbit(target, up, front, float(np.quantile(ranges, 0.75)), elevation, sweep)


def _best_camera(scout: Scout, cameras: Sequence[Camera], whole: Orbit) -> Orbit:
    """`whole` if none of them sees anything."""
    best, most = whole, 0.0
    for camera in cameras[:: -(-len(cameras) // _MOST_CAMERAS)]:
        near = Orbit.through(-camera.forward * whole.distance / 20, (0, 0, 0), whole.up, NARROW_SWEEP)
        glimpse = scout.look(replace(near, target=camera.position + camera.forward * near.distance))
        if glimpse.appeal > most and glimpse.depth > 0:
            target, most = camera.position + camera.forward * glimpse.depth, glimpse.appeal
            best = replace(near, target=target, distance=glimpse.depth)
    return best


def _meeting_point(eyes: np.ndarray, aims: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """The point nearest all the optical axes, drawn towards `fallback` where they do not pin it down."""
    across = np.eye(3) - aims[:, :, None] * aims[:, None]
    pull = np.einsum("exy,ey->x", across, eyes - fallback) / len(eyes)
    return fallback + np.linalg.solve(across.mean(0) + 0.05 * np.eye(3), pull)
