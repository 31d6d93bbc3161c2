"""`compress`: set up the job, and hand it to the chosen preset."""

from __future__ import annotations

import hashlib
import json
import os
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from splatpack import __version__
from splatpack.errors import OptionError
from splatpack.formats.registry import Format, check_options, output_format
from splatpack.pipeline.convert import completed
from splatpack.pipeline.job import Job
from splatpack.pipeline.reports import CompressReport
from splatpack.pipeline.scenes import Input
from splatpack.pipeline.settings import CompressSettings
from splatpack.pipeline.workspace import ResumeKey
from splatpack.runtime.locations import Location, file_name, is_url
from splatpack.runtime.outputs import Output
from splatpack.runtime.report import json_value
from splatpack.runtime.scratch import short_name
from splatpack.source import Source

if TYPE_CHECKING:
    from splatpack.render.camera import Camera

_ADAPTIVE_FORMATS = ("spk", "spz", "sog", "compressed_ply")


def compress_input(
    scene: Input, location: Location, format: str | None, force: bool, settings: CompressSettings
) -> CompressReport:
    started = time.perf_counter()
    chosen = output_format(location, format)
    _check_format(file_name(location), chosen, settings)
    with Output(location, force, scene.files()) as output:
        source = scene.edited()
        key = _resume_key(scene, output, chosen, settings)
        if settings.cameras and "matrix" in source.header.details:
            matrix = np.reshape(source.header.details["matrix"], (4, 4))
            settings = replace(settings, cameras=tuple(_moved(view, matrix) for view in settings.cameras))
        with Job(source, key, long=settings.refine, reopen=scene.reopener()) as job:
            report = _encode(source, output, chosen, job, settings)
    report.preset, report.notes = settings.preset, [*job.notes, *report.notes]
    return completed(report, scene, source, output, chosen, started)


def _check_format(name: str, format: Format, settings: CompressSettings) -> None:
    if settings.lod and format.name not in ("spk", "streamed_sog"):
        raise OptionError(f"{name}: --lod writes a .spk, or a streamed SOG named lod-meta.json")
    if format.name not in (*_ADAPTIVE_FORMATS, "streamed_sog"):
        raise OptionError(
            f"{name}: compress writes .spk, .spz, .sog and .compressed.ply; use convert for this"
        )
    if settings.preset != "adaptive" and format.name != "spk":
        raise OptionError(
            f"{name}: --preset and --sh are for .spk; convert writes {format.name} without rendering"
        )
    if settings.preset == "lossless" and settings.lod:
        raise OptionError("--lod reorders splats and leaves out columns, so it cannot be lossless")
    check_options(format.writer(), settings.options or {}, f"{name}: writing {format.name}")


def _encode(
    source: Source, output: Output, format: Format, job: Job, settings: CompressSettings
) -> CompressReport:
    if settings.lod or format.name == "streamed_sog":
        from splatpack.pipeline.lod import compress_lod

        return compress_lod(source, output, format, job, replace(settings, lod=True))
    if settings.preset == "adaptive":
        from splatpack.pipeline.adaptive import compress_adaptive

        return compress_adaptive(source, output, format, job, settings)
    from splatpack.pipeline.fixed import compress_fixed

    return compress_fixed(source, output, job, settings)


def _resume_key(scene: Input, output: Output, format: Format, settings: CompressSettings) -> ResumeKey | None:
    fingerprint = scene.fingerprint()
    if fingerprint is None or output.path is None:
        return None
    path = output.path if is_url(output.path) else os.path.abspath(output.path)
    name = f"{short_name(os.path.basename(path))}.{_digest(path)[:8]}.resume"
    return ResumeKey(name, _digest([__version__, fingerprint, format.name, settings]))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(json_value(value), sort_keys=True).encode()).hexdigest()


def _moved(camera: Camera, matrix: np.ndarray) -> Camera:
    """The camera that sees the edited scene as `camera` saw the original."""
    left, stretches, right = np.linalg.svd(matrix[:3, :3])
    rotation = left @ right @ camera.rotation
    rotation[:, 0] *= np.sign(np.linalg.det(rotation))  # A mirrored camera becomes a proper one again.
    near = camera.near and camera.near * float(stretches.min())
    return camera.replace(
        position=matrix[:3, :3] @ camera.position + matrix[:3, 3], rotation=rotation, near=near
    )
