"""Nearest-centre search.

Space is cut into cells, and each cell lists the centres that lie in it or closest to its walls. A point
is compared with the cells, then with its cell's list, 16 points at a time with one in each vector lane.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.simd import LANES, aligned_zeros, broadcast, fused_kernel, load, minimum, store, where
from splatpack.runtime.jit import helper
from splatpack.runtime.threads import parallel_map, split_rows

_RUN = 1 << 12
_BATCH = 1 << 19
_LARGEST = 1e17
"""Squared distances between values up to this fit in a float32."""


def checked_rows(rows: np.ndarray, name: str) -> np.ndarray:
    """`rows` as a C-contiguous float32 matrix. Raises `OptionError` if distances cannot be taken in it."""
    rows = np.ascontiguousarray(rows, np.float32)
    if rows.ndim != 2:
        raise OptionError(f"{name} have shape {rows.shape}, expected (n, d)")
    if rows.size and not -_LARGEST <= rows.min() <= rows.max() <= _LARGEST:
        raise OptionError(f"{name} must be finite, and no larger than {_LARGEST:g}")
    return rows


class CentreIndex:
    """Finds the nearest of (k, d) `centres`. Build it once and `search` any number of blocks, on any thread.

    With `exact`, or with up to 512 centres, every centre is tried. Otherwise a few points get a centre that
    is almost the nearest: on SH the summed squared distance is about 0.5% above the least, and a higher
    `effort` lowers that. A point's answer does not depend on the points that it is searched with.
    """

    def __init__(
        self,
        centres: np.ndarray,
        *,
        exact: bool = False,
        effort: float = 1.0,
        like: CentreIndex | None = None,
    ) -> None:
        """`like` lends its cells, so that results of its `cells_of` stay valid."""
        centres = checked_rows(centres, "centres")
        if not len(centres):
            raise OptionError("there are no centres to search")
        # Distances come from dot products, which keep their digits only near the origin.
        self._origin: np.ndarray = like._origin if like else np.median(centres[:: len(centres) // 64 + 1], 0)
        self._centres = centres - self._origin
        self._halves = _half_norms(self._centres)
        listed = max(1, int(effort * 8 * math.sqrt(len(centres))))
        self._cells: CentreIndex | None = like._cells if like else None
        if not like and not exact and len(centres) > 512:
            self._cells = CentreIndex(_coarse(centres, int(4 * math.sqrt(len(centres)))), exact=True)
        lists = self._lists(self._cells, centres, listed) if self._cells else [np.arange(len(centres))]
        self._listed = np.concatenate(lists).astype(np.uint32)
        self._starts = np.cumsum([0, *map(len, lists)], dtype=np.int64)

    def search(self, points: np.ndarray) -> np.ndarray:
        """The int32 index of a centre for each row of (n, d) `points`."""
        points = checked_rows(points, "points")
        if points.shape[1] != len(self._origin):
            raise OptionError(f"points have {points.shape[1]} columns, and centres {len(self._origin)}")
        labels = np.empty(len(points), np.int32)
        for start in range(0, len(points), _BATCH):
            rows = np.arange(start, min(start + _BATCH, len(points)))
            labels[start : start + _BATCH] = self.search_cells(points, rows, self.cells_of(points, rows))
        return labels

    def cells_of(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The first half of `search`, unchecked, for `points[rows]`."""
        cells = np.zeros(len(rows), np.uint16)
        return self._cells.search_cells(points, rows, cells).astype(np.uint16) if self._cells else cells

    def search_cells(self, points: np.ndarray, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The second half of `search`, unchecked."""
        order = np.argsort(cells, kind="stable")
        labels = np.empty(len(rows), np.int32)
        model = (self._origin, self._centres, self._halves, self._listed, self._starts)

        def run(start: int, stop: int) -> None:
            tile = aligned_zeros((points.shape[1] + 1, LANES))
            _search(points, rows, cells, order[start:stop], *model, tile, labels)

        split_rows(run, len(rows), _RUN)
        return labels

    def _lists(self, cells: CentreIndex, centres: np.ndarray, listed: int) -> list[np.ndarray]:
        """For each cell, its own centres and those whose own cell is least nearer to them than it is."""
        homes = cells.search(centres)
        members = np.bincount(homes, minlength=len(cells._centres))
        shifted = centres - cells._origin
        at_home = cells._halves[homes] - np.einsum("ij,ij->i", shifted, cells._centres[homes])
        stride = max(1, listed // 128)

        def some(first: int) -> list[np.ndarray]:
            group = slice(first, first + LANES)
            margins = np.empty((len(members[group]), len(centres)), np.float32)
            tile = aligned_zeros((centres.shape[1] + 1, LANES))
            tile[:, : len(margins)] = np.vstack([-cells._centres[group].T, cells._halves[group]])
            _margins(tile, shifted, at_home, margins)
            own = np.flatnonzero((homes >= first) & (homes < first + LANES))
            margins[homes[own] - first, own] = -np.inf
            ranks = np.minimum(np.maximum(listed, 3 * members[group]), len(centres) - 1) // stride
            return [
                np.flatnonzero(row <= np.partition(row[::stride], rank)[rank])
                for row, rank in zip(margins, ranks, strict=True)
            ]

        return [found for group in parallel_map(some, range(0, len(members), LANES)) for found in group]


def least_products(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each of (n, d) `points`, the int32 index of the centre whose dot product with it is least.

    Both are C-contiguous float32, and there is at least one centre. Nothing is checked.
    """
    rows, labels, cells = np.arange(len(points)), np.empty(len(points), np.int32), np.zeros(len(points), "u2")
    origin, halves = np.zeros(points.shape[1], np.float32), np.zeros(len(centres), np.float32)
    model = (origin, -centres, halves, np.arange(len(centres), dtype=np.uint32), np.array([0, len(centres)]))

    def run(start: int, stop: int) -> None:
        tile = aligned_zeros((points.shape[1] + 1, LANES))
        _search(points, rows, cells, rows[start:stop], *model, tile, labels)

    split_rows(run, len(rows), _RUN)
    return labels


def _half_norms(rows: np.ndarray) -> np.ndarray:
    return 0.5 * np.einsum("ij,ij->i", rows, rows)


def _coarse(centres: np.ndarray, count: int) -> np.ndarray:
    """Cell centres: three of Lloyd's rounds over some of the centres."""
    centres = centres[:: max(1, len(centres) // (16 * count))]
    cells = centres[np.linspace(0, len(centres) - 1, count).astype(np.intp)]
    for _ in range(3):
        labels = CentreIndex(cells, exact=True).search(centres)
        order = np.argsort(labels, kind="stable")
        _, firsts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
        cells = np.add.reduceat(centres[order], firsts) / sizes[:, None]
    return cells


@helper
def _better(scores: Any, centre: int, best: Any, winners: Any) -> tuple[Any, Any]:
    return minimum(scores, best), where(scores < best, centre, winners)


@fused_kernel
def _search(
    points: np.ndarray,
    rows: np.ndarray,
    cells: np.ndarray,
    order: np.ndarray,
    origin: np.ndarray,
    centres: np.ndarray,
    halves: np.ndarray,
    listed: np.ndarray,
    starts: np.ndarray,
    tile: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Minimises |c|² / 2 - p·c. Six centres at a time take 15 of the 16 registers of AVX2."""
    width = np.uint64(points.shape[1])
    done = 0
    while done < len(order):
        cell, filled = cells[order[done]], 0
        while filled < LANES and done + filled < len(order) and cells[order[done + filled]] == cell:
            row = np.uint64(rows[order[done + filled]])
            for j in range(width):
                tile[j, np.uint64(filled)] = origin[j] - points[row, j]
            filled += 1
        best, winners = broadcast(np.inf), broadcast(0.0)
        last = starts[cell + 1] - 1
        for at in range(starts[cell], last + 1, 6):
            a, b, c = listed[at], listed[min(at + 1, last)], listed[min(at + 2, last)]
            d, e, f = listed[min(at + 3, last)], listed[min(at + 4, last)], listed[min(at + 5, last)]
            sa, sb, sc = broadcast(halves[a]), broadcast(halves[b]), broadcast(halves[c])
            sd, se, sf = broadcast(halves[d]), broadcast(halves[e]), broadcast(halves[f])
            for j in range(width):
                p = load(tile, j * LANES)
                sa, sb, sc = p * centres[a, j] + sa, p * centres[b, j] + sb, p * centres[c, j] + sc
                sd, se, sf = p * centres[d, j] + sd, p * centres[e, j] + se, p * centres[f, j] + sf
            best, winners = _better(sa, a, best, winners)
            best, winners = _better(sb, b, best, winners)
            best, winners = _better(sc, c, best, winners)
            best, winners = _better(sd, d, best, winners)
            best, winners = _better(se, e, best, winners)
            best, winners = _better(sf, f, best, winners)
        store(tile, width * LANES, winners)
        for n in range(filled):
            labels[order[done + n]] = tile[width, n]
        done += filled


@fused_kernel
def _margins(tile: np.ndarray, centres: np.ndarray, at_home: np.ndarray, margins: np.ndarray) -> None:
    """Half of how much farther, squared, each centre is from each of up to 16 cells than from its own."""
    width = np.uint64(centres.shape[1])
    start = load(tile, width * LANES)
    for i in range(len(centres)):
        scores = start - at_home[i]
        for j in range(width):
            scores = load(tile, j * LANES) * centres[i, j] + scores
        store(tile, width * LANES, scores)
        for n in range(len(margins)):
            margins[n, i] = tile[width, n]
