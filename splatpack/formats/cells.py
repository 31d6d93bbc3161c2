"""What the writers of tiled formats share: a scene in compact pieces, and the boxes around those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from splatpack.formats.losses import Losses
from splatpack.formats.records import SplatRecords
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.kernels.rotation import normalize_rotations
from splatpack.runtime.progress import Listener, listen, task
from splatpack.runtime.spill import RecordTable
from splatpack.scene import Splats
from splatpack.source import Source

_GRID_SAMPLE = 1 << 12
_LARGEST_LOG_SCALE = 60


@contextmanager
def morton_runs(source: Source, losses: Losses, rows: int) -> Iterator[Iterator[Splats]]:
    """The cleaned scene in Morton order, `rows` splats at a time. Its progress bar hides any others."""
    records = SplatRecords(losses.clean(source.header.allocate(0)))

    def runs() -> Iterator[Splats]:
        for part in records.in_morton_order(table, rows, _GRID_SAMPLE) if table.count else ():
            splats = records.unpack(part())[0]
            yield splats
            advance(len(splats))

    with RecordTable(records.width, source.header.count) as table:
        for packed in source.tracked_map("Sorting", lambda block: records.pack(losses.clean(block))):
            table.append(packed)
        with task("Writing", table.count) as advance, listen(Listener()):
            yield runs()


def reach_box(splats: Splats, sigmas: float) -> np.ndarray:
    """(2, 3) corners of a box that holds every splat out to so many standard deviations along its axes."""
    axes = rotation_matrices(normalize_rotations(splats.rotations)).transpose(1, 2, 0)
    lengths = np.exp(np.minimum(splats.log_scales.T, _LARGEST_LOG_SCALE), order="C")
    reach = sigmas * (np.abs(axes) * lengths).sum(axis=1)
    centres = splats.positions.T.astype(np.float64, order="C")
    return np.array([(centres - reach).min(axis=1), (centres + reach).max(axis=1)])


def enclosing_box(boxes: Iterable[np.ndarray]) -> np.ndarray:
    """The smallest box around one or more boxes."""
    corners = np.concatenate(list(boxes))
    return np.array([corners.min(axis=0), corners.max(axis=0)])
