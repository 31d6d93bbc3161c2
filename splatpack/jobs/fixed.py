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
from splatpack.formats.spk.encode import FixedEncoder, choose_codec, encode_source
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import stage
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats
from splatpack.source import Source, row_bytes

_FIXED_REGION_SPLATS = 1 << 18
"""The most splats that one task sorts and encodes. The order of a file's splats depends on it."""


def fixed_codec(settings: CompressSettings) -> tuple[Codec, dict[str, Any]]:
    """The caller's own codec or else the preset's, as `choose_codec` gives it."""
    custom = settings.options.get("codec")
    codec, recorded = choose_codec(None if custom else settings.preset, settings.sh, custom)
    return codec, settings.with_view(recorded)


def compress_fixed(source: Source, output: Output, job: Job, settings: CompressSettings) -> CompressReport:
    codec, recorded = fixed_codec(settings)
    encoder = FixedEncoder(source.header, source.name, codec, recorded)
    spatial = ORDERS[codec.order].spatial
    if spatial and codec.is_lossless:  # Partitioning would drop the rows with NaN.
        return CompressReport.of(encode_source(source, output, codec, recorded), psnr=math.inf)

    def picks() -> Iterable[Splats]:
        return chain.from_iterable(map_runs("Sampling", partial(_pick, encoder), source, job))

    def encode(fitted: FittedCodec) -> tuple[Iterable[Block], None]:
        if spatial:
            size = max(_FIXED_REGION_SPLATS, codec.block_splats)
            regions = partition(source, job, size, extras=True, clip=False)
            memory = 3 * max((region.count for region in regions), default=0) * row_bytes(source.header)
            blocks = job.imap("Encoding", partial(_encode_region, encoder, fitted), regions, memory)
        else:
            blocks = map_runs("Encoding", partial(_encode_run, encoder, fitted), source, job)
        return chain.from_iterable(blocks), None

    with stage("Compressing", 1.0, tasks=2 * encoder.needs_sample + (3 if spatial else 1)):
        written = encoder.write(output, picks, encode, job.once)
    return CompressReport.of(written, psnr=math.inf if codec.is_lossless else None)


def _pick(encoder: FixedEncoder, run: Run) -> list[Splats]:
    return parallel_map(lambda numbered: encoder.pick(numbered[1]()), run)


def _encode_run(encoder: FixedEncoder, fitted: FittedCodec, run: Run) -> list[Block]:
    encoded = parallel_map(lambda numbered: encoder.encode(fitted, encoder.clean(numbered[1]())), run)
    return list(chain.from_iterable(encoded))


def _encode_region(encoder: FixedEncoder, fitted: FittedCodec, region: Region) -> list[Block]:
    splats, step = region.load(), encoder.codec.block_splats
    pieces = [splats[start : start + step] for start in range(0, len(splats), step)]
    encoded = parallel_map(lambda piece: encoder.encode(fitted, encoder.clean(piece)), pieces)
    return list(chain.from_iterable(encoded))
