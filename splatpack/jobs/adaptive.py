"""`compress` under rate control: measure the scene, find the price that meets the target, and write."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from splatpack.engine.job import Job
from splatpack.errors import LimitError
from splatpack.formats.losses import Losses
from splatpack.formats.registry import Format
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.optimize.encoders.base import Encoder, Measured
from splatpack.optimize.rate.regions import Studied, encode_region, grade_of, memory_of, study_scene
from splatpack.optimize.rate.search import DEFAULT_QUALITY, Target, Trial, search
from splatpack.optimize.views.grading import Grade
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.report import format_size
from splatpack.source import Source

_REFIT_OCTAVES = 2.0
_UNSEEN_QUALITY = 54.0
"""An error of half a step of an 8-bit screen."""


@dataclass(frozen=True)
class Encoding:
    """A scene's payloads in the store, and the encoder that made them."""

    encoder: Encoder
    name: str
    regions: Sequence[Studied]

    def payloads(self) -> Iterator[Any]:
        return (studied.store.get(f"{self.name} {studied.region.index}") for studied in self.regions)


def compress_adaptive(
    source: Source, output: Output, format: Format, job: Job, settings: CompressSettings
) -> CompressReport:
    target = target_of(settings)
    encoder, losses = format.start_encoder(source, settings.sh_degree, recorded(settings), **settings.options)
    best = choose_encoding(source, job, encoder, losses.sh_degree, settings, target)
    if target.size and best.size and best.size > target.size:
        raise LimitError(f"{output.name}: cannot be made smaller than {best.size:,} bytes")
    if target.quality and best.grade and best.grade.psnr < target.quality and losses.blurred_at:
        raise losses.too_far(losses.blurred_at)
    written = best.result.encoder.write(output, best.result.payloads)
    if target.size and best.grade and best.grade.psnr < math.inf and not written.count:
        raise LimitError(f"{output.name}: {target.size:,} bytes are too few to hold any of the scene")
    return graded_report(CompressReport.of(written), best.grade, target, losses)


def choose_encoding(
    source: Source, job: Job, encoder: Encoder, sh_degree: int, settings: CompressSettings, target: Target
) -> Trial[Encoding]:
    """Measure the scene, search for the price, and refine if the settings ask for it."""
    with encoder.warming_up():
        regions, sample = study_scene(source, job, settings.cameras, sh_degree)
    goal = format_size(target.size) if target.size else f"{target.quality:g} dB"
    with task(f"Aiming for {goal}", 0):
        best = find_encoding(job, encoder, regions, sample, target)
    if not settings.refine:
        return best
    from splatpack.optimize.rate.refinement import refine_encoding

    return refine_encoding(job, best, target, settings.refine_steps)


def recorded(settings: CompressSettings) -> dict[str, Any]:
    """What a file says of how it was made."""
    target = target_of(settings)
    return settings.with_view({"preset": "adaptive", "quality": target.quality, "size": target.size})


def target_of(settings: CompressSettings) -> Target:
    return Target(size=settings.size) if settings.size else Target(settings.quality or DEFAULT_QUALITY)


def graded_report(
    report: CompressReport, grade: Grade | None, target: Target, losses: Losses
) -> CompressReport:
    """`report` with its quality, and notes on what was left out and on how the target was met."""
    report.notes += losses.notes()
    if grade is not None:
        report.psnr, report.worst_psnr = grade.psnr, grade.worst
        if target.quality and grade.psnr < target.quality:
            report.target_met = False
            report.notes.append(
                f"{target.quality:g} dB is out of reach with this format and SH degree. "
                f"This file, at {grade.psnr:.1f} dB, is the best that they allow."
            )
        elif target.quality and grade.weak_level < target.quality:
            weakest = min(grade.weak_likely, grade.weak_unlikely)
            report.notes.append(f"Some views reach only {weakest:.1f} dB; a higher --quality lifts them too.")
    if target.size and report.size < 0.97 * target.size:
        report.notes.append("The file is well under the limit, because more bytes would not improve it.")
    if target.size and grade is not None and _UNSEEN_QUALITY < grade.psnr < math.inf:
        report.notes.append("This is finer than a screen shows; without --size the file would be smaller.")
    return report


def find_encoding(
    job: Job, encoder: Encoder, regions: Sequence[Studied], sample: Sequence[Measured], target: Target
) -> Trial[Encoding]:
    """The encoding that best meets the target, with its grade if there is anything to look at."""
    price = _first_price(sample, sum(studied.region.count for studied in regions), target)
    for _ in range(3):
        fitted = job.once("Fitting", partial(encoder.fitted, sample, price))
        first = attempt(job, fitted, regions, target, price)
        if not regions:
            return first
        price = target.next_price(first)
        if abs(math.log2(price / first.price)) < _REFIT_OCTAVES:
            break
    best = search(target, partial(attempt, job, fitted, regions, target), price, [first])
    if best.grade:
        return best
    return attempt(job, fitted, regions, Target(), best.price)._replace(size=best.size)


def attempt(
    job: Job, encoder: Encoder, regions: Sequence[Studied], target: Target, price: float
) -> Trial[Encoding]:
    """Encode at one price, measuring only what the target is about."""
    encoding = Encoding(encoder, job.unique_name("payload"), regions)
    encode = partial(encode_region, encoder, price, encoding.name, not target.size)
    marks = [own for own in job.map("Encoding", encode, regions, memory_of(regions)) if own]
    grade = grade_of(regions, marks) if marks else None
    size = job.once("Sizing", partial(encoder.size, encoding.payloads)) if target.size else None
    return Trial(price, size, grade, encoding)


def _first_price(sample: Sequence[Measured], count: int, target: Target) -> float:
    """From a rough model, in which each splat has some twenty values that cost half a bit a factor of two."""
    worth = np.concatenate([np.empty(0), *(piece.sensitivity.opacity[::8] for piece in sample)]) + 1e-36
    prices = np.exp2(np.arange(-80.0, 0, 0.5))
    if not len(worth):
        return float(prices[0])
    worth = np.quantile(worth, (np.arange(512) + 0.5) / 512)[:, None]
    values = 15 + 3 * sample[0].splats.sh_degree
    if target.size:
        octaves = np.log2(worth / (20 * prices))
        excess = count * np.where(octaves > 0, 20 + values / 3 * octaves, 0).mean(0) / 8 - target.size
        return float(prices[np.argmax(excess <= 0)])
    errors = count * np.minimum(1.8 * worth, 0.85 * values * prices).mean(0)
    return float(prices[np.argmin(abs(np.log10(errors) + (target.quality or 0) / 10))])
