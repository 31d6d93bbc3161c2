"""The source of a refinement: it supplies the pictures to learn from, each from a view not used before."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from splatpack.codec.sensitivity import Sensitivity
from splatpack.optimize.importance.measure import sensitivity_on
from splatpack.optimize.views.plan import ViewSet
from splatpack.render.camera import Camera
from splatpack.render.frame import Frame
from splatpack.render.renderer import Renderer
from splatpack.render.table import Frustum
from splatpack.scene import Splats

_BATCH_VIEWS = 200
_EARLY_ZOOM, _LATE_ZOOM, _EARLY_SHARE = 0.7, 1.15, 0.7
"""Smaller pictures teach nearly as much, in less time, until only fine detail is left to learn."""
_SLOWING_SHARE, _FINISHING_PACE, _LAST_PACE = 0.6, 0.7, 0.05
_FIRST_SEED, _LAST_SEED = 1 << 40, 1 << 62
"""Above the seeds of all held-out views."""


class Lesson(NamedTuple):
    frame: Frame
    """The source, on black."""
    weight: float
    """Errors times this, averaged over many lessons, estimate the weighted sum over a `ViewSet`."""
    pace: float
    """The share of a full step to take."""


class Teacher:
    """`plan` gives views of `source` from a count and a seed. The same `seed` gives the same lessons."""

    def __init__(
        self, source: Renderer, plan: Callable[[int, int], ViewSet], seed: Sequence[int] = ()
    ) -> None:
        self.source, self._plan = source, plan
        self._rng = np.random.default_rng([0, *seed])

    def measure(self, splats: Splats, views: int) -> Sensitivity:
        """The sensitivity of other splats, on new views of the source."""
        return sensitivity_on(Renderer(splats, presorted=True), self._views(views))

    def lessons(self, steps: int, finishing: bool = False) -> Iterator[Lesson]:
        """The pace falls towards the end. `finishing` is for a student that has had a course already."""
        pace = _FINISHING_PACE if finishing else 1.0
        for step, (camera, weight) in zip(range(steps), self._weighted_views(), strict=False):
            zoom = _EARLY_ZOOM if step < _EARLY_SHARE * steps and not finishing else _LATE_ZOOM
            frame = self.source.frame(camera.resized(max(1, round(camera.width * zoom))), 0.0)
            slowed = np.interp(step / steps, [1 - _SLOWING_SHARE, 1], [1, _LAST_PACE])
            yield Lesson(frame, weight, pace * float(slowed))

    def _views(self, count: int) -> ViewSet:
        return self._plan(count, int(self._rng.integers(_FIRST_SEED, _LAST_SEED)))

    def _weighted_views(self) -> Iterator[tuple[Camera, float]]:
        """Views of little weight come less often, and count for more when they do. Empty ones do not come."""
        while True:
            views = self._views(_BATCH_VIEWS)
            weights = np.array(views.weights) * np.maximum([self._sees(view) for view in views.cameras], 1e-9)
            odds = np.sqrt(weights / weights.max())
            chosen = self._rng.permutation(np.flatnonzero(self._rng.random(len(odds)) < odds))
            yield from ((views.cameras[n], float(weights[n] / odds[n] * len(chosen))) for n in chosen)

    def _sees(self, camera: Camera) -> bool:
        table = self.source.table
        return len(table.blocks_in(Frustum.of(camera, camera.near or 0.0, table.meta))) > 0
