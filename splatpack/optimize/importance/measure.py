"""The sensitivity of every splat, from views of two kinds.

Views like the capture's own say where the attention goes, and bits follow it. Every view also sets a floor:
no part of its picture may fall far below the target. Close-ups are then aimed at whatever has not been seen
at its own scale from every side, so that the floor reaches all that a visitor can find.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splatpack.codec.sensitivity import OPACITY, Sensitivity
from splatpack.optimize.error_model import nominal_error
from splatpack.optimize.importance.accumulate import Totals, ViewTerms, view_terms
from splatpack.optimize.importance.prior import with_prior
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.coverage import Coverage
from splatpack.optimize.views.grading import counted_pixels, realism
from splatpack.optimize.views.plan import PlannedView, ViewPlanner
from splatpack.optimize.views.subject import Subject
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.runtime.progress import task
from splatpack.runtime.threads import imap
from splatpack.scene import Splats
from splatpack.source import Header

_CLOSE_UP_DIRECTIONS = 0.15
"""What a close-up counts for among the directions of a splat, which has several that its floor rests on."""


class Measurement(NamedTuple):
    sensitivity: Sensitivity
    """In bits: by the error model, a price of 1 gives the default quality."""
    unit: float
    """The mean squared error that such a bit is worth."""


def importance(
    scene: Splats, cameras: Sequence[Camera] | None = None, views: int | None = None, seed: int = 0
) -> Sensitivity:
    """How much each splat, and each of its parameters, matters to pictures of `scene`.

    `.opacity` is the mean squared error that removing each splat alone would make, raised where a part that
    few views show needs it. `cameras` are the training poses, if known. `views` sets the cost and the noise.
    """
    effort = 1.0 if views is None else views / TUNING.likely_views
    sensitivity, unit = measure(Subject(Renderer(scene)), cameras, effort, seed)
    return replace(sensitivity, rows=sensitivity.rows * np.float32(unit))


def measure(
    subject: Subject,
    cameras: Sequence[Camera] | None = None,
    effort: float = 1.0,
    seed: int = 0,
    deadline: float = math.inf,
) -> Measurement:
    """`effort` is the share of the usual views to draw. Parts not tried by `deadline` count as visible."""
    totals = Totals(subject)
    if not subject.count:
        return Measurement(Sensitivity(totals.sums, totals.by_direction.astype(np.uint8)), 1.0)
    planner = ViewPlanner(subject, seed, cameras)
    coverage, likely = Coverage(planner), planner.likely(max(1, round(effort * TUNING.likely_views)))

    def draw(view: PlannedView) -> tuple[ViewTerms, float, np.ndarray, int]:
        zoom = TUNING.measuring_zoom if view.weight else 1
        shot = subject.shoot(view.camera.resized(math.ceil(zoom * view.camera.width)), depth=True)
        terms = view_terms(subject, shot, nominal_error(view.floor_db))
        gain = shot.brightening**2 / shot.frame.image.size
        return terms, gain, coverage.sides_tried(shot.frame), len(shot.frame.blend.lists.entries)

    with task("Measuring importance", len(likely)) as advance:
        shown = []
        for view, (terms, gain, tried, _) in zip(likely, imap(draw, likely), strict=True):
            weight = view.weight * realism(terms.fill)
            totals.add(terms, weight * gain)
            coverage.add(tried)
            shown.append((weight, terms.fill, terms.share))
            advance(1)
        weights, fills, shares = np.array(shown).T
        pixels = weights @ counted_pixels(fills, shares) + 1e-9
        unit = nominal_error() / subject.count / TUNING.attention_bits
        totals.scale(1 / (pixels * unit))

        per_splat, per_scene = TUNING.coverage_draws
        draws = min(1.0, effort / TUNING.fewest_views_share) * per_splat * subject.count + effort * per_scene
        while draws > 0 and time.time() < deadline and (close_ups := coverage.next_views()):
            for view, (terms, _, tried, work) in zip(close_ups, imap(draw, close_ups), strict=True):
                totals.add(terms, 0.0, _CLOSE_UP_DIRECTIONS)
                coverage.add(tried)
                draws -= work / 2 + view.camera.width * view.camera.height / 8 + 4000
    attention = np.sqrt(totals.sums[:, OPACITY]).sum(dtype=float)
    rows = np.add(totals.sums, totals.floors, out=totals.sums)
    unit *= ((attention + 1) / (np.sqrt(rows[:, OPACITY]).sum(dtype=float) + 1)) ** 2 * pixels / weights.sum()
    return Measurement(with_prior(subject, rows, totals.by_direction, coverage.untried), unit)


def task_memory(header: Header, count: int) -> int:
    """The most bytes that measuring and merging `count` splats of this scene take."""
    return 80 * 10**6 + count * (620 + 36 * (header.sh_degree + 1) ** 2 + 24 * len(header.extras))
