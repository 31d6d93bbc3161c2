"""The pictures that a fit learns from: the source, each time from a view that has not been used before."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from splatpack.codec.sensitivity import Sensitivity
from splatpack.optimize.importance.measure import measure
from splatpack.optimize.views.plan import PlannedView, ViewPlanner
from splatpack.optimize.views.subject import Shot, Subject
from splatpack.render.camera import Camera
from splatpack.runtime.threads import imap
from splatpack.scene import Splats

_LIKELY_VIEWS, _CLOSE_UPS = 60, 30  # In each batch.
_EARLY_SAMPLING, _LATE_SAMPLING, _EARLY_SHARE = 0.4, 0.55, 0.7
"""A sample of the pixels teaches nearly as much as all, above all until only fine detail is left to learn."""
_SLOWING_SHARE, _FINISHING_PACE, _LAST_PACE = 0.6, 0.7, 0.05
_PACE_BY_STEPS = (100, 1000), (0.6, 1.15)
"""A short fit has no time to average away the noise of long steps."""
_DRAWN_AHEAD = 4
_FIRST_SEED, _LAST_SEED = 1 << 40, 1 << 62  # Above the seeds of all held-out views.


class TargetPicture(NamedTuple):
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
        return measure(
            subject, self._cameras, effort * self.effort, _seed(self._rng), self._deadline
        ).sensitivity

    def take(self, steps: int, finishing: bool = False) -> Iterator[TargetPicture]:
        """The pace falls towards the end. `finishing` is for splats that have been fitted already."""
        pace = _FINISHING_PACE if finishing else np.interp(steps, *_PACE_BY_STEPS)

        def target(numbered: tuple[int, PlannedView]) -> TargetPicture:
            step, view = numbered
            sampling = _EARLY_SAMPLING if step < _EARLY_SHARE * steps and not finishing else _LATE_SAMPLING
            shot = self._source.shoot(view.camera.replace(background=0), sampling=sampling)
            weight = shot.brightening**2 / self._unit * 10 ** (view.allowance_db / -10)
            slowed = np.interp(step / steps, [1 - _SLOWING_SHARE, 1], [1, _LAST_PACE])
            return TargetPicture(shot, weight, float(pace * slowed))

        # With a generator of their own, later seeds do not depend on how far ahead pictures are drawn.
        views = enumerate(islice(self._views(*self._rng.spawn(1)), steps))
        return takewhile(lambda _: time.time() < self._deadline, imap(target, views, _DRAWN_AHEAD))

    def _views(self, rng: np.random.Generator) -> Iterator[PlannedView]:
        while True:
            planner = ViewPlanner(self._source, _seed(rng), self._cameras)
            views = planner.likely(_LIKELY_VIEWS) + planner.spot_checks(_CLOSE_UPS)
            yield from (views[n] for n in rng.permutation(len(views)))


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(_FIRST_SEED, _LAST_SEED))
