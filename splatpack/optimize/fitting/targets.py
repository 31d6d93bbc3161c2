"""The pictures that a fit learns from: the source, each time from a view that has not been used before."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from splatpack.codec.sensitivity import Sensitivity
from splatpack.optimize.importance.measure import measure
from splatpack.optimize.views.plan import View, ViewPlanner
from splatpack.optimize.views.subject import Shot, Subject
from splatpack.render.camera import Camera
from splatpack.scene import Splats

_LIKELY_VIEWS, _CLOSE_UPS = 60, 30  # In each batch.
_EARLY_SAMPLING, _LATE_SAMPLING, _EARLY_SHARE = 0.4, 0.55, 0.7
"""A sample of the pixels teaches nearly as much as all, above all until only fine detail is left to learn."""
_SLOWING_SHARE, _FINISHING_PACE, _LAST_PACE = 0.6, 0.7, 0.05
_FIRST_SEED, _LAST_SEED = 1 << 40, 1 << 62  # Above the seeds of all held-out views.


class Target(NamedTuple):
    shot: Shot
    """The source, on black."""
    weight: float
    """A picture's mean squared error times this is in bits, as the sensitivities are."""
    pace: float
    """The share of a full step to take."""


class Targets:
    """`unit` is that of the source's `Measurement`. The same `seed` gives the same pictures."""

    def __init__(
        self,
        source: Splats,
        surroundings: Splats | None,
        cameras: Sequence[Camera] | None,
        unit: float,
        seed: Sequence[int] = (),
        deadline: float = math.inf,
        effort: float = 1.0,
    ) -> None:
        self.surroundings, self._source = surroundings, Subject.among(source, surroundings)
        self._cameras, self._unit, self._deadline = cameras, unit, deadline
        self.effort = effort
        """Scales that of `measure`. 0 where sensitivities hold the caller's weights, which it would lose."""
        self._rng = np.random.default_rng([0, *seed])

    def measure(self, splats: Splats, effort: float) -> Sensitivity:
        """The sensitivity of other splats that stand for the source, on new views."""
        subject = Subject.among(splats, self.surroundings)
        return measure(subject, self._cameras, effort * self.effort, self._seed(), self._deadline).sensitivity

    def take(self, steps: int, finishing: bool = False) -> Iterator[Target]:
        """The pace falls towards the end. `finishing` is for splats that have been fitted already."""
        for step, view in zip(range(steps), self._views(), strict=False):
            if time.time() >= self._deadline:
                return
            sampling = _EARLY_SAMPLING if step < _EARLY_SHARE * steps and not finishing else _LATE_SAMPLING
            shot = self._source.shoot(view.camera.replace(background=0), sampling=sampling)
            weight = shot.brightening**2 / self._unit * 10 ** (view.allowance_db / -10)
            slowed = np.interp(step / steps, [1 - _SLOWING_SHARE, 1], [1, _LAST_PACE])
            yield Target(shot, weight, (_FINISHING_PACE if finishing else 1.0) * float(slowed))

    def _seed(self) -> int:
        return int(self._rng.integers(_FIRST_SEED, _LAST_SEED))

    def _views(self) -> Iterator[View]:
        while True:
            planner = ViewPlanner(self._source, self._seed(), self._cameras)
            views = planner.likely(_LIKELY_VIEWS) + planner.spot_checks(_CLOSE_UPS)
            yield from (views[n] for n in self._rng.permutation(len(views)))
