"""From any input to any format, at that format's usual precision."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from splatpack.errors import OptionError
from splatpack.formats.archives import without_packing
from splatpack.formats.registry import FOLDER_INDEXES, Format, output_format, split_ending
from splatpack.jobs.editing import edited_input
from splatpack.jobs.reports import ConvertReport
from splatpack.jobs.scenes import Input, Scene
from splatpack.runtime.locations import Location, file_name, is_url
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import note
from splatpack.runtime.resources import current
from splatpack.source import Source

if TYPE_CHECKING:
    from splatpack.render.camera import Camera

AnyReport = TypeVar("AnyReport", bound=ConvertReport)


def convert_input(
    scene: Input,
    location: Location,
    format: str | None,
    force: bool,
    options: dict[str, Any],
    cameras: Sequence[Camera] | None = None,
) -> ConvertReport:
    """Write an open input. `options` are those of the format's writer."""
    started = time.perf_counter()
    chosen = output_format(location, format)
    writer = chosen.checked_writer(location, options)
    with (
        Output(location, force, scene.files()) as output,
        edited_input(scene, output, force, cameras) as (edited, _),
        _decoded(scene, edited) as source,
    ):
        report = ConvertReport.of(writer(source, output, **options))
    return completed(report, scene, edited, output, chosen, started)


@contextmanager
def _decoded(scene: Input, edited: Source) -> Iterator[Source]:
    """The edited scene, which Dask's workers decode if there is a scheduler."""
    if current().scheduler is None:
        yield edited
        return
    from splatpack.engine.job import Job
    from splatpack.engine.stored import decoded_by

    with Job(edited, reopen=scene.reopener()) as job:
        if job.reopen is None:
            note("The Dask workers cannot read their own parts of this input, so the work is done here.")
        yield decoded_by(job) if job.reopen else job.source


def completed(
    report: AnyReport, scene: Input, source: Source, output: Output, format: Format, started: float
) -> AnyReport:
    """A writer's report with what only the whole job knows."""
    report.input, report.output, report.format = scene.name, output.name, format.name
    report.source_count, report.source_size = scene.count, scene.size()
    report.notes = list(dict.fromkeys([*source.header.notes, *findings(scene), *report.notes]))
    if scene.edits:
        report.matrix, report.upright = map(source.header.details.get, ("matrix", "upright"))
    report.seconds = time.perf_counter() - started
    return report


def findings(scene: Input) -> list[str]:
    """What the readers have noticed in the rows that they read. See `TableSource.findings`."""
    named = len(scene.originals) > 1
    return [
        f"{source.name}: " * named + note
        for source in scene.originals
        for note in getattr(source, "findings", list)()
    ]


def scene_stem(path: str) -> str:
    """A scene's path without its ending. A scene that is a folder goes by the folder's name."""
    if os.path.basename(path).lower() in FOLDER_INDEXES:
        path = os.path.dirname(path) or "."
    elif not os.path.isdir(path):
        unpacked = re.sub(r"\.zip$", "", without_packing(path), flags=re.IGNORECASE)
        return (split_ending(path)[0] if split_ending(path)[1] else split_ending(unpacked)[0]).rstrip("/")
    path = os.path.normpath(path)
    return os.path.abspath(path) if os.path.basename(path) in (".", "..") else path


def default_output(scene: Scene, ending: str) -> str:
    """The name beside a scene's own; for a URL, in the working folder."""
    if not isinstance(scene, str | os.PathLike):
        raise OptionError("name the output: this input has no file name to go by")
    stem = scene_stem(file_name(scene))
    return (os.path.basename(stem) if is_url(file_name(scene)) else stem) + ending
