"""The shape of the tree. Space is halved again and again, and up to three halvings make one level.

A cell is named by its path from the root: "0" for each lower half, and "1" for each upper one. Cuts are
at the median, so that cells hold even shares however unevenly the splats lie.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

MOST_CHILDREN = 8

# The rest shape a `.spk`, in splats. Its coarse levels together stay under 13% of the finest.
SMALLEST_LEVEL = 24
LARGEST_ROOT = 400
_SMALLEST_CELL = 1000
"""A smaller block would be mostly overhead."""
_LARGEST_CELL = 8192
_FIRST_SHARE = 1 / 12
"""Of the finest level, in the next one."""
_LONE_SHARE = 0.115
"""The same, where the next one is the preview."""
_LEAST_STEP, _LARGEST_STEP = 3, 8
"""The ratio of two levels below the preview."""
_TOP_STEP = 10
"""The ratio of two levels above it."""
_LEAST_REDUCTION = 4
"""The least ratio of two levels whose counts were planned from their bytes."""
TOP_SHARE = _TOP_STEP / (_TOP_STEP - 1)
"""The preview and the levels above it, as a multiple of the preview."""


def plan_levels(finest: float, preview: float) -> list[int]:
    """The splats in each coarse level, from the finest of them to the root.

    One of them is the preview, which has `preview` splats unless that is too many beside the `finest`.
    """
    first = finest * _FIRST_SHARE
    if first < _LEAST_STEP * preview:
        counts = [min(preview, finest * _LONE_SHARE)]
    else:
        steps = math.ceil(math.log(first / preview, _LARGEST_STEP))
        counts = np.geomspace(first, preview, steps + 1).tolist()
    while counts[-1] > LARGEST_ROOT:
        counts.append(counts[-1] / _TOP_STEP)
    return [round(count) for count in counts if count >= SMALLEST_LEVEL]


def shrinking(finest: int, planned: Sequence[int]) -> list[int]:
    """The planned counts, each held well below the one before, and ending at the first that is a root."""
    counts = [finest]
    for count in planned:
        if (count := min(count, counts[-1] // _LEAST_REDUCTION)) < SMALLEST_LEVEL:
            break
        counts.append(count)
        if count <= LARGEST_ROOT:
            break
    return counts[1:]


def cell_splats(count: int, leaves: bool = False) -> float:
    """The most splats in a cell of a level of `count`. Larger cells pack better, but stream worse."""
    return min(max((16 if leaves else 8) * math.sqrt(count), _SMALLEST_CELL), _LARGEST_CELL)


def split_cells(positions: np.ndarray, most: float) -> list[np.ndarray]:
    """The ascending rows of leaves of at most `most`. There are 2ⁿ of them, and `leaf_paths` names them."""
    axes, cells = np.ascontiguousarray(positions.T), [np.arange(len(positions))]
    while len(positions) > len(cells) * int(most):
        cells = [half for rows in cells for half in _halves(axes, rows)]
    return cells if len(positions) else []


def leaf_paths(path: str, count: int) -> list[str]:
    """The paths of the `count` leaves that `split_cells` made of the cell `path`."""
    return [path + format(count + number, "b")[1:] for number in range(count)]


def _halves(axes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sample = np.sort(axes[:, rows[:: 1 + len(rows) // 512]].astype(np.float64))
    edge = sample.shape[1] // 10  # Outliers do not choose the axis.
    along = axes[np.argmax(sample[:, -1 - edge] - sample[:, edge])].take(rows)
    half = len(rows) // 2
    middle = np.partition(along, half)[half]
    low = along < middle
    low[np.flatnonzero(along == middle)[: half - np.count_nonzero(low)]] = True
    return rows[low], rows[~low]


def find_families(paths: Sequence[str], counts: Sequence[int], most: float) -> list[tuple[str, range]]:
    """The largest cells that hold at most eight of these, with at most `most` splats, or else just one.

    `paths` are sorted, and none begins another. Gives each family's path, and the numbers of its members.
    """
    before = np.cumsum([0, *counts])

    def within(path: str, start: int, stop: int) -> list[tuple[str, range]]:
        if stop - start <= (MOST_CHILDREN if before[stop] - before[start] <= most else 1):
            return [(path, range(start, stop))] if stop > start else []
        middle = bisect_left(paths, path + "1", start, stop)
        return within(path + "0", start, middle) + within(path + "1", middle, stop)

    return within("", 0, len(paths))
