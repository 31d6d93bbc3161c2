"""`compress` under rate control: turn the settings into a request, write the solution, and report on it."""

from __future__ import annotations

import math
from typing import Any

from splatpack.engine.job import Job
from splatpack.errors import LimitError
from splatpack.formats.base import WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.registry import Format
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.optimize.rate.account import account_for
from splatpack.optimize.rate.request import Request
from splatpack.optimize.rate.solve import Solution, solve
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.plan import PlannedView
from splatpack.runtime.outputs import Output
from splatpack.source import Source

_UNSEEN_QUALITY = 54.0
"""An error of half a step of an 8-bit screen."""


def compress_adaptive(
    source: Source, output: Output, format: Format, job: Job, settings: CompressSettings
) -> CompressReport:
    encoder, losses = format.start_encoder(source, settings.sh_degree, recorded(settings), **settings.options)
    solution = solve(source, job, encoder, request_of(settings, losses))
    refuse_misses(solution, settings, losses, output.name)
    written = solution.encoding.encoder.write(output, solution.encoding.payloads)
    report = graded_report(written, solution, settings, losses)
    if settings.per_splat:
        report.splats = account_for(job, solution.encoding, report.sections, source.header.count)
    return report


def recorded(settings: CompressSettings) -> dict[str, Any]:
    """What a file says of how it was made."""
    return settings.with_view({"preset": "adaptive", "quality": _quality(settings), "size": settings.size})


def request_of(settings: CompressSettings, losses: Losses) -> Request:
    names = (
        "size",
        "max_splats",
        "deadline",
        "cameras",
        "merge",
        "keep_all",
        "refine",
        "refine_steps",
        "weights",
    )
    shared = {name: getattr(settings, name) for name in names}
    return Request(
        quality=_quality(settings), sh_degree=losses.sh_degree, traced=settings.per_splat, **shared
    )


def refuse_misses(solution: Solution, settings: CompressSettings, losses: Losses, name: str) -> None:
    """Raise `LimitError` if the solution must not be written to the output of this name."""
    grade, quality = solution.grade, _quality(settings)
    if settings.size and solution.size and solution.size > settings.size:
        raise LimitError(f"{name}: cannot be made smaller than {solution.size:,} bytes")
    if quality and grade and grade.psnr < quality and solution.limit == "quality" and losses.blurred_at:
        raise losses.too_far(losses.blurred_at)
    if settings.strict and (miss := _miss(solution, settings)):
        raise LimitError(f"{name}: {miss}; nothing is written, because of --strict")


def graded_report(
    written: WriteReport, solution: Solution, settings: CompressSettings, losses: Losses
) -> CompressReport:
    """With the quality, and notes on what was left out and on how the target was met."""
    report, grade = CompressReport.of(written, limited_by=solution.limit), solution.grade
    report.notes += losses.notes()
    if grade is not None:
        report.psnr, report.worst_psnr = grade.psnr, grade.worst
        report.worst_view = grade.worst_view and _viewpoint(grade.worst_view)
    if miss := _miss(solution, settings):
        report.target_met = False
        report.notes.append(f"{miss[0].upper()}{miss[1:]}.")
    if solution.limit == "size" and settings.size and report.size < 0.97 * settings.size:
        report.notes.append("The file is well under the limit, because more bytes would not improve it.")
    if solution.limit == "size" and grade is not None and _UNSEEN_QUALITY < grade.psnr < math.inf:
        report.notes.append("This is finer than a screen shows; without --size the file would be smaller.")
    return report


def _quality(settings: CompressSettings) -> float | None:
    return settings.quality or (None if settings.size else TUNING.default_quality)


def _miss(solution: Solution, settings: CompressSettings) -> str | None:
    """How the quality falls short. The default one gives way to a limit that the user set."""
    grade, quality = solution.grade, _quality(settings) if solution.limit == "quality" else settings.quality
    if not (grade and quality):
        return None
    if grade.psnr < quality:
        cause = f"within --{solution.limit.replace('_', '-')}"
        if solution.limit == "quality":
            cause = "with this format and SH degree" if settings.weights is None else "with these weights"
        return f"{quality:g} dB is out of reach {cause}, and the best found has {grade.psnr:.1f} dB"
    if grade.worst < quality - TUNING.weakest_db:
        return f"the weakest part has {grade.worst:.1f} dB, over {TUNING.weakest_db:g} below the target"
    return None


def _viewpoint(view: PlannedView) -> dict[str, list[float]]:
    """With as many decimals as place the eye to a thousandth of its distance."""
    decimals = 3 - math.floor(math.log10(math.dist(view.camera.position, view.target) or 1))
    points = {"eye": view.camera.position, "target": view.target}
    return {name: [round(float(value), decimals) for value in point] for name, point in points.items()}
