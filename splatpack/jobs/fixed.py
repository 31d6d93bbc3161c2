"""The presets that need no rendering, as the steps of a job."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

from splatpack.codec.blocks import Block
from splatpack.codec.compose import Codec, FittedCodec
from splatpack.codec.orders import ORDERS
from splatpack.engine.job import Job
from splatpack.engine.partition import Region, partition
from splatpack.engine.runs import Run, map_runs
from splatpack.formats.spk.encode import Encoding, choose_codec, encode_source
from splatpack.formats.spk.writer import write_spk
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.runtime.outputs import Output
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats
from splatpack.source import Source, row_bytes

_REGION_SPLATS = 1 << 18


def fixed_codec(settings: CompressSettings) -> tuple[Codec, dict[str, Any]]:
    """The caller's own codec or else the preset's, as `choose_codec` gives it."""
    custom = settings.options.get("codec")
    codec, recorded = choose_codec(None if custom else settings.preset, settings.sh, custom)
    return codec, settings.with_view(recorded)


def compress_fixed(source: Source, output: Output, job: Job, settings: CompressSettings) -> CompressReport:
    codec, recorded = fixed_codec(settings)
    encoding = Encoding(source.header, source.name, codec, recorded)
    spatial = ORDERS[codec.order].spatial
    if spatial and codec.is_lossless:  # Partitioning would drop the rows with NaN.
        return CompressReport.of(encode_source(source, output, codec, recorded), psnr=math.inf)

    def fit() -> FittedCodec:
        runs = map_runs("Sampling", partial(_pick, encoding), source, job) if encoding.needs_sample else ()
        return encoding.fit(chain.from_iterable(runs))

    fitted = job.once("Fitting", fit)
    blocks: Iterable[list[Block]]
    if spatial:
        regions = partition(source, job, max(_REGION_SPLATS, codec.block_splats), extras=True, clip=False)
        memory = 3 * max((region.count for region in regions), default=0) * row_bytes(source.header)
        blocks = job.imap("Encoding", partial(_encode_region, encoding, fitted), regions, memory)
    else:
        blocks = map_runs("Encoding", partial(_encode_run, encoding, fitted), source, job)
    written = write_spk(output, encoding.header, fitted.stages, fitted.tables, chain.from_iterable(blocks))
    written.notes += encoding.notes(written.count)
    return CompressReport.of(written, psnr=math.inf if codec.is_lossless else None)


def _pick(encoding: Encoding, run: Run) -> list[Splats]:
    return parallel_map(lambda numbered: encoding.pick(numbered[1]()), run)


def _encode_run(encoding: Encoding, fitted: FittedCodec, run: Run) -> list[Block]:
    encoded = parallel_map(lambda numbered: encoding.encode(fitted, encoding.clean(numbered[1]())), run)
    return list(chain.from_iterable(encoded))


def _encode_region(encoding: Encoding, fitted: FittedCodec, region: Region) -> list[Block]:
    splats, step = region.load(), encoding.codec.block_splats
    pieces = [splats[start : start + step] for start in range(0, len(splats), step)]
    encoded = parallel_map(lambda piece: encoding.encode(fitted, encoding.clean(piece)), pieces)
    return list(chain.from_iterable(encoded))
