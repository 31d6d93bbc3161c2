"""`compress`: set up the job, and hand it to the chosen preset."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from splatpack.engine.job import Job
from splatpack.errors import OptionError
from splatpack.formats.registry import Format, all_formats, output_format
from splatpack.jobs.convert import completed
from splatpack.jobs.editing import edited_input
from splatpack.jobs.opening import view_to_record
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.resuming import resume_key
from splatpack.jobs.scenes import Input
from splatpack.jobs.settings import CompressSettings
from splatpack.runtime.locations import Location, file_name
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import stage
from splatpack.runtime.report import format_size
from splatpack.source import Source

_WORKING_SHARE = 0.7
"""Of a time limit. The rest is for the encoding that is under way, and for writing."""


def compress_input(
    scene: Input, location: Location, format: str | None, force: bool, settings: CompressSettings
) -> CompressReport:
    """Compress an open input. All that can be refused from the settings alone is refused first."""
    started = time.perf_counter()
    deadline = time.time() + _WORKING_SHARE * (settings.time_limit or math.inf)
    chosen = output_format(location, format)
    _check_format(file_name(location), chosen, settings)
    with Output(location, force, scene.files()) as output, ExitStack() as stack:
        with stage("Preparing", 0.1 if scene.edits else 0.01, tasks=3):
            source, cameras = stack.enter_context(edited_input(scene, output, force, settings.cameras))
        settings = replace(settings, cameras=cameras)
        # A custom codec is the caller's own code, which may have changed since a step was saved.
        repeatable = "codec" not in settings.options and not settings.time_limit
        weights = (
            settings.weights
            if settings.weights is None
            else hashlib.sha256(settings.weights.tobytes()).hexdigest()
        )
        key = (
            resume_key(scene, output, chosen, [replace(settings, weights=None), weights])
            if repeatable
            else None
        )
        settings = replace(settings, deadline=deadline)
        with Job(source, key, long=settings.refine, reopen=scene.reopener()) as job:
            if chosen.presets and (settings.preset == "adaptive" or settings.lod):
                with stage("Choosing the opening view", 0.03, tasks=2):
                    view = job.once("Framing", partial(view_to_record, source, settings.cameras))
                settings = replace(settings, view=view)
            report = _encode(source, output, chosen, job, settings)
    report.preset, report.notes = settings.preset, [*job.notes, *report.notes]
    report = completed(report, scene, source, output, chosen, started)
    if settings.preset == "adaptive":
        report.notes += _input_notes(scene, report)
    return report


def _input_notes(scene: Input, report: CompressReport) -> list[str]:
    header, notes = scene.originals[0].header, []
    lossy = {format.name for format in all_formats() if format.lossy}
    if (
        header.format in lossy
        or header.meta.settings.get("preset", "lossless") != "lossless"
        or header.details.get("spz")
    ):
        notes.append(
            "The input was already compressed with loss, to which this adds. Its master would do better."
        )
    if report.size > report.source_size > 0:
        notes.append(f"The input, at {format_size(report.source_size)}, is already smaller than this file.")
    return notes


def _check_format(name: str, format: Format, settings: CompressSettings) -> None:
    def endings(test: Callable[[Format], object]) -> str:
        return ", ".join(other.endings[0] for other in all_formats() if test(other))

    if settings.lod and format.levels == "never":
        raise OptionError(f"{name}: --lod writes one of {endings(lambda other: other.levels != 'never')}")
    if not format.compressible or name.lower().endswith(format.convert_only):
        raise OptionError(
            f"{name}: compress writes {endings(lambda other: other.compressible)}; use convert for this"
        )
    if settings.preset != "adaptive" and not format.presets:
        raise OptionError(
            f"{name}: --preset and --sh are for {endings(lambda other: other.presets)}; "
            f"convert writes {format.name} without rendering"
        )
    format.checked_writer(name, settings.options)


def _encode(
    source: Source, output: Output, format: Format, job: Job, settings: CompressSettings
) -> CompressReport:
    if settings.lod or format.levels == "always":
        from splatpack.jobs.lod import compress_lod

        return compress_lod(source, output, format, job, replace(settings, lod=True))
    if settings.preset == "adaptive":
        from splatpack.jobs.adaptive import compress_adaptive

        return compress_adaptive(source, output, format, job, settings)
    from splatpack.jobs.fixed import compress_fixed

    return compress_fixed(source, output, job, settings)
