"""The order of a compressed PLY, which decides its precision: a chunk's steps are 1/2047 of its extent."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from splatpack.formats.records import RecordLayout
from splatpack.kernels.chunks import CHUNK_ROWS
from splatpack.kernels.morton import MortonGrid
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.source import PART_ROWS

_FAR = 8
"""Widths of the scene's dense part from its middle, beyond which a splat would ruin a chunk of near ones."""
_LATE = np.uint64(3 << 62)


def far_from(grid: MortonGrid, positions: np.ndarray) -> np.ndarray:
    """Which of (n, 3) positions lie too far outside the grid's dense part to share a chunk with it."""
    x, y, z = np.abs(positions - (np.array(grid.corner) + grid.size / 2)).T
    return np.maximum(np.maximum(x, y), z) > _FAR * grid.size


def spatial_key(
    table: RecordTable, layout: RecordLayout, reach: float
) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """A sort key for records whose coordinates are all within ±`reach`, and how many splats it sacrifices.

    It is Morton order with the far splats last. Chunks cannot be padded, so some near splats must share one
    with them: the faintest in the scene are chosen.
    """
    grid = MortonGrid.fit(layout.get(table.sample(2048), "positions"))
    middle = np.array(grid.corner) + grid.size / 2

    def morton(records: np.ndarray) -> np.ndarray:
        return grid.keys(layout.get(records, "positions"))

    def is_far(records: np.ndarray) -> np.ndarray:
        return far_from(grid, layout.get(records, "positions"))

    def prominence(records: np.ndarray) -> np.ndarray:
        """Alpha times area, as integers that sort. The Morton code breaks ties."""
        x, y, z = layout.get(records, "scales").T
        area = np.exp(np.maximum(np.maximum(x + y, y + z), x + z))
        score = (area * layout.get(records, "opacity")[:, 0]).view(np.uint32).astype(np.uint64)
        return score << 32 | morton(records) & 0xFFFFFFFF

    def survey(part: Callable[[], np.ndarray]) -> tuple[int, np.ndarray]:
        records = part()
        scores = np.sort(prominence(records)[~is_far(records)])
        return len(scores), scores[:CHUNK_ROWS].copy()

    if reach + np.abs(middle).max() <= _FAR * grid.size or not table.count:
        return morton, 0
    counts, faintest = zip(*imap(survey, table.parts(PART_ROWS)), strict=True)
    if sum(counts) == table.count:
        return morton, 0
    spare = sum(counts) % CHUNK_ROWS
    threshold = np.sort(np.concatenate(faintest))[:spare].max(initial=0)

    def key(records: np.ndarray) -> np.ndarray:
        keys = morton(records)
        near = np.where(prominence(records) <= threshold, _LATE - 1, keys) if spare else keys
        return np.where(is_far(records), _LATE | keys >> 1, near)

    return key, spare
