"""Finding isolated splats, exactly, in a scene of any size.

Splats are sorted along a Morton curve, where nearly all find enough neighbours a few rows away. Only
the rest are looked up in a k-d tree of each run of the curve that they could reach.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from splatpack.edit.filters import log_sizes
from splatpack.edit.settings import FLOATER_NEIGHBOURS, FLOATER_REACH
from splatpack.edit.transforms import sample_step
from splatpack.errors import OptionError
from splatpack.kernels.morton import MortonGrid
from splatpack.runtime.jit import kernel
from splatpack.runtime.resources import memory_budget
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import Splats
from splatpack.source import MemorySource, Source

_RECORD = np.dtype([("point", "<f4", 4), ("row", "<i8")])  # A point is x, y, z and the size.
_RUN_ROWS = 1 << 15
_WINDOW = 128


def remove_floaters(
    scene: Splats, reach: float = FLOATER_REACH, neighbours: int = FLOATER_NEIGHBOURS
) -> Splats:
    """The splats that have at least `neighbours` other centres within `reach` splat sizes.

    A splat's size is its longest standard deviation, or the scene's median size if that is larger, so
    the filter does not depend on the unit of length and spares a sky of large, sparse splats.
    """
    keep = np.ones(len(scene), bool)
    keep[find_floaters(MemorySource(scene), reach, neighbours)] = False
    return scene[keep]


def check_floater_options(reach: float, neighbours: int) -> None:
    if not (0 < reach < np.inf and neighbours in range(1, 65)):
        raise OptionError("the floater filter needs a reach above 0 and from 1 to 64 neighbours")


def find_floaters(
    source: Source, reach: float = FLOATER_REACH, neighbours: int = FLOATER_NEIGHBOURS
) -> np.ndarray:
    """The sorted row numbers that `remove_floaters` removes. A splat with no finite centre is one."""
    check_floater_options(reach, neighbours)
    found = [np.empty(0, np.int64)]
    with RecordTable(_RECORD.itemsize, source.header.count) as table:
        start = 0
        for records, finite in source.tracked_map("Finding floaters", _records):
            records["row"] = np.arange(start, start + len(records))
            found.append(records["row"][~finite])
            rows = records.view(np.uint8).reshape(-1, _RECORD.itemsize)
            table.append(rows if finite.all() else rows[finite])
            start += len(records)
        if table.count:
            found += _isolated(table, reach, neighbours)
    return np.sort(np.concatenate(found))


def _records(block: Splats) -> tuple[np.ndarray, np.ndarray]:
    records = np.empty(len(block), _RECORD)
    records["point"][:, :3] = block.positions
    records["point"][:, 3] = np.exp(np.fmin(np.fmax(log_sizes(block.log_scales), -80), 40))
    x, y, z = np.isfinite(block.positions).T
    return records, x & y & z


def _view(rows: np.ndarray) -> np.ndarray:
    return rows.view(_RECORD).ravel()


def _isolated(table: RecordTable, reach: float, neighbours: int) -> list[np.ndarray]:
    sample = _view(table.sample(-(-table.count // sample_step(table.count))))["point"]
    grid, typical = MortonGrid.fit(sample[:, :3]), float(np.median(sample[:, 3]))

    def radii(points: np.ndarray) -> np.ndarray:
        return reach * np.maximum(points[:, 3].astype(np.float64), typical)

    def screen(part: Callable[[], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        rows = part()
        points = np.ascontiguousarray(_view(rows)["point"])
        doubtful = np.empty(len(rows), bool)
        _screen(points, radii(points), neighbours, doubtful)
        return rows, rows[doubtful]

    def settle(batch: Callable[[], np.ndarray]) -> np.ndarray:
        records = _view(batch())
        centres, counts = records["point"][:, :3].astype(np.float64), np.zeros(len(records), int)
        count_near = partial(_count_near, centres, radii(records["point"]), neighbours + 1)
        for near, more in imap(count_near, curve.parts(_RUN_ROWS)):
            counts[near] += more
        return records["row"][counts <= neighbours]  # Each has counted itself.

    with RecordTable(table.width, table.count) as curve, RecordTable(table.width) as suspects:
        runs = table.sorted_parts(lambda rows: grid.keys(_view(rows)["point"][:, :3]), _RUN_ROWS)
        for rows, doubtful in imap(screen, runs):
            curve.append(rows)
            suspects.append(doubtful)
        batch_rows = max(_RUN_ROWS, memory_budget() // (4096 + 256 * neighbours))
        return [settle(batch) for batch in suspects.parts(batch_rows)]


def _count_near(
    centres: np.ndarray, radii: np.ndarray, enough: int, run: Callable[[], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The centres that can reach this run, and how many of its points each does reach, up to `enough`."""
    from scipy.spatial import KDTree

    points = _view(run())["point"][:, :3]
    gaps = [np.clip(c, p.min(), p.max()) - c for c, p in zip(centres.T, points.T, strict=True)]
    near = np.flatnonzero(np.sqrt(sum(gap * gap for gap in gaps)) <= radii)
    if not len(near):
        return near, near
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    distances, _ = tree.query(centres[near], enough, distance_upper_bound=radii[near].max() * 1.001)
    return near, (distances <= radii[near, None]).sum(1)


@kernel
def _screen(points: np.ndarray, radii: np.ndarray, neighbours: int, doubtful: np.ndarray) -> None:
    for i in range(len(points)):
        count, step = 0, 0
        while count < neighbours and step < _WINDOW:
            j = i - 1 - step // 2 if step % 2 else i + 1 + step // 2
            step += 1
            if 0 <= j < len(points):
                square = 0.0
                for k in range(3):
                    square += (np.float64(points[j, k]) - points[i, k]) ** 2
                count += square <= radii[i] * radii[i]
        doubtful[i] = count < neighbours
