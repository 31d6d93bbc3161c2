"""The order of a compressed PLY, which decides its precision: a chunk's steps are 1/2047 of its extent."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from splatpack.edit.filters import log_sizes
from splatpack.formats.records import RecordLayout
from splatpack.kernels.chunks import CHUNK_ROWS, pack_chunks
from splatpack.kernels.morton import MortonGrid
from splatpack.runtime.spill import RecordTable

_FAR = 8
"""Widths of the scene's dense part from its middle, beyond which a splat would ruin a chunk of near ones."""
_COMMON = 1 / 8
"""The share of a scene that discs, and solid splats, must both have for chunks of their own to be compact."""
_HALF_STEPS = 0.5 / np.array([2047, 1023, 2047])
_SPOILT, _RUINED = np.log(2), np.log(8)
"""How many times its size rounding may move a splat, as logarithms. A split must also gain the second."""
_DETAIL = 8
"""So many ruined splats in a chunk are detail. If typical splats would be ruined, one spoilt splat counts."""
_ROWS_PER_SPLIT, _FREE_SPLITS = 16 * CHUNK_ROWS, 8


def far_from(grid: MortonGrid, positions: np.ndarray) -> np.ndarray:
    """Which of (n, 3) positions lie too far outside the grid's dense part to share a chunk with it."""
    x, y, z = np.abs(positions - (np.array(grid.corner) + grid.size / 2)).T
    return np.maximum(np.maximum(x, y), z) > _FAR * grid.size


def spatial_key(table: RecordTable, layout: RecordLayout, reach: float) -> Callable[[np.ndarray], np.ndarray]:
    """A sort key for records whose coordinates are all within ±`reach`.

    It is Morton order, with far outliers last. Where discs and solid splats are both common, the discs
    follow the solids in reverse, so that one compact chunk has the wide range of scales that both need.
    """
    sample = table.sample(2048)
    grid = MortonGrid.fit(layout.get(sample, "positions"))
    has_far = reach + np.abs(np.array(grid.corner) + grid.size / 2).max() > _FAR * grid.size

    def is_flat(records: np.ndarray) -> np.ndarray:
        x, y, z = layout.get(records, "scales").T
        return np.minimum(np.minimum(x, y), z) == -np.inf

    is_mixed = _COMMON <= np.count_nonzero(is_flat(sample)) / max(1, len(sample)) <= 1 - _COMMON

    def key(records: np.ndarray) -> np.ndarray:
        positions = layout.get(records, "positions")
        keys = grid.keys(positions)
        if is_mixed:
            keys = np.where(is_flat(records), ~keys, keys) >> 1
        return keys | far_from(grid, positions).astype(np.uint64) << 63 if has_far else keys

    return key


def typical_size(log_scales: np.ndarray) -> float:
    """The median of the `log_sizes` of a sample."""
    return float(np.sort(log_sizes(log_scales))[len(log_scales) // 2]) if len(log_scales) else 0.0


def _log_errors(bounds: np.ndarray) -> np.ndarray:
    """The logarithm of the farthest that rounding moves a position, for (..., 2, 3) bounds of chunks."""
    extents = bounds[..., 1, :].astype(np.float64) - bounds[..., 0, :]
    return np.log(np.linalg.norm(extents * _HALF_STEPS, axis=-1) + 1e-300)


def coarse_rows(bounds: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The rows that chunks with these bounds may move by more than their `log_sizes`."""
    return np.flatnonzero(_log_errors(bounds).astype(np.float32).repeat(CHUNK_ROWS)[: len(sizes)] > sizes)


def padded_order(positions: np.ndarray, sizes: np.ndarray, typical: float) -> np.ndarray:
    """Row numbers, from the start of a chunk on, with the chunks that would spoil splats split into several.

    Every chunk but a file's last has 256 rows, so each piece is filled with repeats of its last row, which
    the caller makes invisible. `sizes` are `log_sizes`, and `typical` is the scene's `typical_size`.
    """
    chunks = np.split(np.arange(len(sizes)), range(CHUNK_ROWS, len(sizes), CHUNK_ROWS))
    spare, is_whole = _FREE_SPLITS + len(sizes) // _ROWS_PER_SPLIT, len(sizes) % CHUNK_ROWS == 0
    suspects = coarse_rows(pack_chunks(positions)[1], sizes + _SPOILT) // CHUNK_ROWS
    for number in np.argsort(-np.bincount(suspects), kind="stable")[: len(np.unique(suspects))].tolist():
        pending, pieces = [chunks[number]], []
        while pending:
            rows = pending.pop()
            if spare and (side := _split(positions[rows], sizes[rows], typical)) is not None:
                pending, spare = [*pending, rows[side], rows[~side]], spare - 1
            else:
                pieces.append(rows)
        padded = np.concatenate([np.pad(rows, (0, CHUNK_ROWS - len(rows)), "edge") for rows in pieces])
        ends_file = number == len(chunks) - 1 and not is_whole
        chunks[number] = padded[: len(padded) - ends_file * (CHUNK_ROWS - len(pieces[-1]))]
    return np.concatenate(chunks)


def _split(positions: np.ndarray, sizes: np.ndarray, typical: float) -> np.ndarray | None:
    """A mask of one side of a split that makes a chunk's steps far finer for its spoilt splats, if any."""

    def error(rows: np.ndarray | slice) -> float:
        return float(_log_errors(np.stack([positions[rows].min(axis=0), positions[rows].max(axis=0)])))

    whole = error(slice(None))
    limit, enough = (_SPOILT, 1) if typical + _RUINED < whole else (_RUINED, _DETAIL)
    spoilt = sizes + limit < whole
    if np.count_nonzero(spoilt) < enough:
        return None
    # The small splats may lie together among large ones, or in groups far apart.
    anchors = positions[spoilt][[0, np.count_nonzero(spoilt) // 2, -1]].astype(np.float64)
    distances = np.abs(positions - anchors[:, None]).max(axis=2)
    groups = sorted(distances < distances.max() / 32, key=lambda group: -np.count_nonzero(group & spoilt))
    for side in (sizes < whole, spoilt, *groups):
        if np.count_nonzero(side & spoilt) >= enough and error(side) + _RUINED < whole:
            return side
    return None
