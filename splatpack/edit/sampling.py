"""A bounded random sample of a scene, for estimates that need not see every splat."""

from __future__ import annotations

import numpy as np

from splatpack.edit.filters import usable_rows
from splatpack.edit.transforms import SAMPLE_ROWS
from splatpack.scene import Splats
from splatpack.source import MemorySource, Source


def sample_rows(count: int) -> np.ndarray:
    """At most `SAMPLE_ROWS` sorted row numbers, which depend on `count` alone."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, SAMPLE_ROWS), replace=False))


def sample_splats(scene: Splats | Source) -> Splats:
    """The drawable splats among `sample_rows`, in one pass, without extra columns."""
    source = MemorySource(scene) if isinstance(scene, Splats) else scene
    rows, start, picked = sample_rows(source.header.count), 0, [source.header.allocate(0)]
    for block in source.tracked_map("Sampling", lambda block: block):
        first, last = np.searchsorted(rows, [start, start + len(block)])
        picked.append(block[rows[first:last] - start])
        start += len(block)
    sample = Splats.concatenate([block.replace(extras={}) for block in picked])
    return sample[usable_rows(sample)]
