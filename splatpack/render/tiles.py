"""Which splats touch each tile of the image, nearest first."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from splatpack.kernels.simd import LANES, prefetch
from splatpack.render.projection import DEPTH, SPAN_BASE, SPAN_X, SPAN_Y
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import available_threads, parallel_map

TILE = 32
"""Pixels along a tile's side. Its 8 × 8 cells of 4 × 4 pixels are the bits of one 64-bit mask."""

ROW_MASK = 0xFFFFFFFF
EMPTY_SPAN = SPAN_BASE - 1
"""Starts in the last cell and ends in the first."""


class TileLists(NamedTuple):
    """Tile t, in reading order, owns `entries[starts[t] : starts[t + 1]]`."""

    entries: np.ndarray
    """int64: the bits of the depth above the number of the projected row."""
    starts: np.ndarray

    def shares(self) -> list[tuple[int, int]]:
        """Ranges of tiles of about equal work: one for one thread, else several a thread."""
        threads, tiles = available_threads(), len(self.starts) - 1
        if threads == 1:
            return [(0, tiles)]
        work = self.starts + 32 * np.arange(tiles + 1)
        cuts = np.unique(np.searchsorted(work, np.linspace(0, work[-1], 8 * threads + 1))).tolist()
        return list(pairwise(cuts))


def count_entries(rows: np.ndarray, runs: np.ndarray, width: int, height: int) -> np.ndarray:
    """(runs, tiles): how many projected rows of each run have a box that touches each tile."""
    counts = np.zeros((len(runs), -(-width // TILE) * -(-height // TILE)), np.int64)
    _sweep(rows, runs, width, counts, np.empty(0, np.int64))
    return counts


def fill_lists(rows: np.ndarray, runs: np.ndarray, width: int, counts: np.ndarray) -> TileLists:
    """The lists that `count_entries` counted, in row order."""
    starts = np.concatenate([[0], counts.sum(0).cumsum()])
    entries = np.empty(starts[-1], np.int64)
    _sweep(rows, runs, width, starts[:-1] + counts.cumsum(0) - counts, entries)
    return TileLists(entries, starts)


def tiles_touched(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    last, first = np.divmod(rows[chosen, SPAN_X : SPAN_Y + 1].astype(np.int64), SPAN_BASE)
    return (last // 8 - first // 8 + 1).prod(1)


def _sweep(rows: np.ndarray, runs: np.ndarray, width: int, cursors: np.ndarray, entries: np.ndarray) -> None:
    parallel_map(lambda n: _bin(rows, *runs[n], -(-width // TILE), cursors[n], entries), range(len(runs)))


@helper
def cell_range(span: float) -> tuple[Any, Any]:
    packed = np.int64(span)
    return packed & (SPAN_BASE - 1), packed >> 12


@kernel
def _bin(rows: Any, start: int, stop: int, across: int, cursors: Any, entries: Any) -> None:
    """Advances each tile's cursor, and writes the entry there if there is a list to write to."""
    for n in range(start, stop):
        prefetch(rows, (n + 24) * LANES)
        (left, right), (top, bottom) = cell_range(rows[n, SPAN_X]), cell_range(rows[n, SPAN_Y])
        entry = np.int64(np.float32(rows[n, DEPTH]).view(np.int32)) << 32 | n
        x, y = left >> 3, top >> 3
        while y <= bottom >> 3:
            tile = np.uint64(y * across + x)
            if len(entries):
                entries[np.uint64(cursors[tile])] = entry
            cursors[tile] += 1
            wraps = x == right >> 3
            x, y = left >> 3 if wraps else x + 1, y + wraps


@kernel
def sort_tiles(entries: Any, starts: Any, first: int, last: int, spare: Any, counts: Any) -> None:
    """Stable radix sort of each list by depth. `spare` holds the longest list; `counts` holds 2048."""
    for tile in range(first, last):
        source = entries[starts[tile] : starts[tile + 1]]
        target, low, high = spare[: len(source)], 1 << 31, 0
        for entry in source:
            low, high = min(low, entry >> 32), max(high, entry >> 32)
        key_bits = 0
        while (high - low) >> key_bits > 0:
            key_bits += 1
        passes = 3 if len(source) > 128 else 5
        width = (key_bits + passes - 1) // passes
        digits = (1 << width) - 1
        for done in range(passes):
            shift, total = done * width, 0
            for digit in range(digits + 1):
                counts[digit] = 0
            for entry in source:
                counts[((entry >> 32) - low) >> shift & digits & 2047] += 1
            for digit in range(digits + 1):
                counts[digit], total = total, total + counts[digit]
            for entry in source:
                digit = ((entry >> 32) - low) >> shift & digits & 2047
                target[np.uint32(counts[digit])] = entry
                counts[digit] += 1
            source, target = target, source
        for n in range(len(source)):  # An odd number of passes ends in the spare array.
            target[n] = source[n]
