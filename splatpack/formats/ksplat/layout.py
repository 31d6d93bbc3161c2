"""The headers and records of GaussianSplats3D's `.ksplat`, version 0.1."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from splatpack.formats.records import RecordLayout
from splatpack.scene import SH_COEFFICIENTS

POSITION_RANGE = 32767
"""Steps from a bucket's centre to its edge."""


def _header(size: int, /, **fields: tuple[str, int]) -> np.dtype:
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


FILE_HEADER = _header(
    4096,
    major=("u1", 0),
    minor=("u1", 1),
    max_sections=("<u4", 4),
    sections=("<u4", 8),
    max_count=("<u4", 12),
    count=("<u4", 16),
    level=("<u2", 20),
    sh_low=("<f4", 36),
    sh_high=("<f4", 40),
)
SECTION_HEADER = _header(
    1024,
    count=("<u4", 0),
    max_count=("<u4", 4),
    capacity=("<u4", 8),
    buckets=("<u4", 12),
    edge=("<f4", 16),
    centre_bytes=("<u2", 20),
    position_range=("<u4", 24),
    size=("<u4", 28),
    full_buckets=("<u4", 32),
    partial_buckets=("<u4", 36),
    sh_degree=("<u2", 40),
)


def record_layout(level: int, sh_degree: int, float_positions: bool = False) -> RecordLayout:
    """Half floats appear as their uint16 bits. `float_positions` is for splats that have no bucket yet."""
    number = "<u2" if level else "<f4"
    return RecordLayout(
        positions=("<f4" if float_positions else number, 3),
        scales=(number, 3),
        rotations=(number, 4),
        colour=("u1", 3),
        opacity=("u1", 1),
        sh=("u1" if level == 2 else number, 3 * SH_COEFFICIENTS[sh_degree]),
    )


def band_spans(sh_degree: int) -> list[tuple[slice, slice]]:
    """A record has SH by band, then channel. Gives each run's place there, and in a row of `sh_rest`."""
    spans, k = [], SH_COEFFICIENTS[sh_degree]
    for first, last in pairwise(SH_COEFFICIENTS[: sh_degree + 1]):
        for channel in range(3):
            at = 3 * first + channel * (last - first)
            spans.append((slice(at, at + last - first), slice(channel * k + first, channel * k + last)))
    return spans
