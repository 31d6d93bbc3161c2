"""`compress --lod`: a tree of merged splats, in a `.spk`, as streamed SOG or as 3D Tiles."""

from __future__ import annotations

from dataclasses import replace

from splatpack.edit.sources import without_filter
from splatpack.engine.job import Job
from splatpack.errors import OutputError
from splatpack.formats.registry import Format
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import stage
from splatpack.source import Source


def compress_lod(
    source: Source, output: Output, format: Format, job: Job, settings: CompressSettings
) -> CompressReport:
    if format.levels == "always" and output.path is None:
        raise OutputError(f"{output.name}: this format is several files; pass a path, not a file object")
    if settings.preset == "adaptive":
        return _rate_controlled(source, output, format, job, settings)
    from splatpack.jobs.fixed import fixed_codec
    from splatpack.lod.fixed import write_fixed_tree

    codec, recorded = fixed_codec(settings)
    return CompressReport.of(
        write_fixed_tree(without_filter(source), output, job, codec, recorded, settings.tree)
    )


def _rate_controlled(
    source: Source, output: Output, format: Format, job: Job, settings: CompressSettings
) -> CompressReport:
    """The finest level meets the target as a flat file would, but leaves room for the others in a size."""
    from splatpack.jobs.adaptive import graded_report, recorded, refuse_misses, request_of
    from splatpack.lod.levels import write_levels
    from splatpack.optimize.rate.solve import solve

    with stage("Preparing", 0.02):
        encoder, losses = format.start_tree_encoder(
            source, settings.sh_degree, recorded(settings), settings.tree, **settings.options
        )
    request = request_of(settings, losses)
    finest = replace(request, size=request.size and max(1, encoder.leaf_limit(request.size)))
    with stage("Encoding the finest level", 0.7):
        solution = solve(source, job, encoder, finest)
    refuse_misses(solution, settings, losses, output.name)
    with stage("Building the levels", 1.0, tasks=7):
        written = write_levels(job, output, solution.encoding, request)
    return graded_report(written, solution, settings, losses)
