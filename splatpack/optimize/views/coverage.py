"""Which parts of a scene have been looked at from which sides, and where to look next."""

from __future__ import annotations

import numpy as np

from splatpack.kernels.directions import unit
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.camera_estimate import spread_evenly
from splatpack.optimize.views.plan import PlannedView, ViewPlanner
from splatpack.render.frame import Frame

_SIDES = np.concatenate([np.eye(3), -np.eye(3)])
_WITHIN = 0.45
"""The cosine of the angle within which a view counts for a side. At any tilt, one to three sides are."""
_BEHIND = 10.0
"""Widths. A part this close behind what a view shows is hidden by its own surface: no eye fits between."""
_WIDEST = 150.0
"""Widths. The splats of a part with a larger radius are too scattered for one close-up to hold them."""
_BATCH, _CANDIDATES = 6, 36
_NEGLIGIBLE = 0.02
"""The share of sides left untried at which the search stops, if every part has been seen from some side."""


class Coverage:
    """A side is tried once a view has resolved the part from there, or a ray has found no room to stand."""

    def __init__(self, planner: ViewPlanner) -> None:
        self._planner, self._parts = planner, planner.subject.parts
        self._tried = np.repeat(self._parts.masses[:, None] == 0, len(_SIDES), axis=1)

    @property
    def untried(self) -> np.ndarray:
        """For each part, the share of its sides that nobody has looked from."""
        scattered = self._parts.radii > _WIDEST * self._parts.widths
        return np.where(scattered, 1.0, 1 - self._tried.mean(1))

    def sides_tried(self, frame: Frame) -> np.ndarray:
        """(parts, sides), for `add`, from a frame with depth."""
        assert frame.median_depth is not None
        camera, (points, widths, _, _) = frame.camera, self._parts
        offsets = points - (camera.position - self._planner.subject.table.meta.origin)
        x, y, z = np.einsum("px,xk->kp", offsets, camera.rotation)
        near = np.flatnonzero((z > frame.view.near) & (widths * camera.fx >= TUNING.resolved_pixels * z))
        u = np.rint(x[near] / z[near] * camera.fx + camera.principal_point[0])
        v = np.rint(y[near] / z[near] * camera.fy + camera.principal_point[1])
        inside = (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
        near, surface = near[inside], frame.median_depth[v[inside].astype(int), u[inside].astype(int)]
        near = near[~(z[near] - surface > _BEHIND * widths[near])]
        tried = np.zeros_like(self._tried)
        tried[near] = np.einsum("px,sx->ps", unit(offsets[near]), _SIDES) < -_WITHIN
        return tried

    def add(self, tried: np.ndarray) -> None:
        self._tried |= tried

    def next_views(self) -> list[PlannedView]:
        """A few close-ups of the parts that have been seen least; none once all that matters has been."""
        planner, rng = self._planner, self._planner.rng
        while True:
            untried = 1 - self._tried.mean(1)
            if untried.max() < 0.8 and untried.mean() <= _NEGLIGIBLE:
                return []
            need = untried**3 * np.sqrt(self._parts.masses)
            blocks = spread_evenly(need, _CANDIDATES, rng)
            sides = (rng.random((len(blocks), len(_SIDES))) * ~self._tried[blocks]).argmax(1)
            away = unit(_SIDES[sides] + rng.uniform(-0.8, 0.8, (len(blocks), 3)) * (_SIDES[sides] == 0))
            room = planner.room(blocks, away)
            cramped = room < TUNING.least_free_space
            self._tried[blocks[cramped], sides[cramped]] = True
            # A view with more room shows more parts at once.
            odds = np.where(cramped, 0, room * untried[blocks] ** 2)
            if odds.any():
                chosen = np.unique(spread_evenly(odds, _BATCH, rng))
                self._tried[blocks[chosen], sides[chosen]] = True
                return planner.close_ups(blocks[chosen], away[chosen], room[chosen], TUNING.close_up_pixels)
