"""Rate control from end to end: measure a scene, meet what is asked of it, and refine where that pays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from splatpack.engine.job import Job
from splatpack.errors import LimitError
from splatpack.optimize.encoders.base import Encoder, Measured
from splatpack.optimize.rate.control import (
    Encoding,
    attempt,
    find_encoding,
    finish,
    rough_encoding,
    size_of,
    with_fewer_splats,
)
from splatpack.optimize.rate.refinement import quickly_fitted, refine_encoding
from splatpack.optimize.rate.regions import UNWEIGHTED, MeasuredRegion, measure_scene
from splatpack.optimize.rate.request import Request
from splatpack.optimize.rate.search import Attempt, Target
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.grading import Grade
from splatpack.runtime.progress import stage
from splatpack.source import Source

Limit = Literal["quality", "size", "max_splats", "time_limit"]

_FINEST = 2.0**24  # This far below the usual price, steps are as fine as any format has them.
_PRECISION_OCTAVES = 3.0
"""Where a count binds, values are coded this much more finely, so that the error is that of merging."""


class Solution(NamedTuple):
    encoding: Encoding
    grade: Grade | None
    """None for an empty scene."""
    size: int | None
    """Known only if a size was asked for."""
    limit: Limit
    """What decided the result."""


def solve(source: Source, job: Job, encoder: Encoder, request: Request) -> Solution:
    """The best encoding of `source` under `request`. It may miss a quality or a size that is out of reach."""
    with stage("Measuring", 0.1 if request.refine else 0.5, tasks=1), encoder.warming_up():
        regions, sample = measure_scene(source, job, request)
    limit: Limit = "quality" if request.quality else "size"
    if not regions:
        empty = Encoding(encoder.fitted([], 1.0), [])
        return Solution(empty, None, request.size and size_of(job, empty), limit)
    target = (
        Target(request.quality, None, _most_rise(encoder, regions))
        if request.quality
        else Target(size=request.size)
    )
    with stage(f"Aiming for {target}", 0.1 if request.refine else 0.8, tasks=3):
        best = _meet(job, encoder, regions, sample, target)
        if request.size and request.quality and size_of(job, best.result) > request.size:
            limit, target = "size", Target(size=request.size)
            best = _meet(job, encoder, regions, sample, target)
    if request.refine and not request.out_of_time:
        with stage("Refining", 0.95, tasks=4):
            best = refine_encoding(job, best, target, request.refine_steps)
    if request.max_splats and best.result.count > request.max_splats:
        limit, best = "max_splats", _within_count(job, best, request.max_splats, request.size, source.name)
    size = request.size and (best.size or size_of(job, best.result))
    return Solution(best.result, best.grade, size, "time_limit" if request.out_of_time else limit)


def _most_rise(encoder: Encoder, regions: Sequence[MeasuredRegion]) -> float:
    rise = float(np.interp(sum(region.effort for region in regions), [1, 2], TUNING.most_price_rise))
    return rise * TUNING.fixed_width_rise if encoder.fixed_width else rise


def _meet(
    job: Job, encoder: Encoder, regions: Sequence[MeasuredRegion], sample: list[Measured], target: Target
) -> Attempt[Encoding]:
    if target.quality and regions[0].is_weighted:
        # Grading knows no weights, and would undo them. They act at the price that meets the quality without.
        plain = find_encoding(job, encoder, [replace(r, version=UNWEIGHTED) for r in regions], sample, target)
        return attempt(job, plain.result.encoder, regions, target, plain.price)
    rough, request = rough_encoding(job, encoder, regions, sample, target), regions[0].request
    fitted = None if request.refine or request.out_of_time else quickly_fitted(job, rough, regions, target)
    best = fitted or finish(job, rough, regions, target)
    if not target.quality or target.slack(best) >= 0 or request.keep_all or request.out_of_time:
        return best
    # Splats that are each spare may all be needed, as when many lie on top of each other.
    whole = [replace(region, merges=False, keeps_all=True) for region in regions]
    kept = attempt(job, best.result.encoder, whole, target, target.usual_price / _FINEST)
    return (
        finish(job, kept, whole, target) if target.slack(kept) > target.slack(best) + target.window else best
    )


def _within_count(
    job: Job, best: Attempt[Encoding], most: int, size: int | None, name: str
) -> Attempt[Encoding]:
    encoder, count = best.result.encoder, most
    regions = [replace(r, merges=r.request.merge, keeps_all=False) for r in best.result.regions]
    while count > 0:
        fewer, sample, price = with_fewer_splats(job, regions, count, 2 * best.price)
        trial = _encoded(job, encoder, fewer, sample, max(price / 2**_PRECISION_OCTAVES, best.price), size)
        if trial.result.count <= most:
            return trial
        count = min(count - (trial.result.count - most), count * 99 // 100)  # Some formats pad their chunks.
    raise LimitError(f"{name}: cannot be brought down to {most:,} splats in this format")


def _encoded(
    job: Job,
    encoder: Encoder,
    regions: Sequence[MeasuredRegion],
    sample: list[Measured],
    price: float,
    size: int | None,
) -> Attempt[Encoding]:
    fitted = job.once("Fitting the model", lambda: encoder.fitted(sample, price))
    trial = attempt(job, fitted, regions, Target(), price)
    if size and size_of(job, trial.result) > size:
        return find_encoding(job, encoder, regions, sample, Target(size=size))
    return trial
