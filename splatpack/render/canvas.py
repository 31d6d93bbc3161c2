"""An image that projected splats are blended into."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from splatpack.render import blending
from splatpack.render.camera import as_colour
from splatpack.render.projection import DEPTH, SPAN_Y, row_runs
from splatpack.render.tiles import EMPTY_SPAN, TileLists, count_entries, fill_lists, sort_tiles, tiles_touched
from splatpack.runtime.threads import parallel_map

_CROWDED_ENTRIES = 1 << 23
"""Splat-tile pairs, at 16 bytes each, above which hidden splats are culled before the lists are built."""
_CROWDED_ENTRIES_A_ROW = 8
"""Culling also needs this many tiles for the mean splat: a view of many small splats gains nothing."""


class Blend(NamedTuple):
    """What blending leaves for the gradient pass: see `blending.blend_tiles`."""

    lists: TileLists
    touched: np.ndarray
    stops: np.ndarray
    drawn: np.ndarray


class Canvas:
    """Blends projected splats all at once, or in batches from near to far. Depth maps need all at once."""

    def __init__(
        self, width: int, height: int, depth: bool = False, opaque: float = blending.MIN_TRANSMITTANCE
    ) -> None:
        self.size, self._opaque = (width, height), opaque
        self.image = np.empty((height, width, 3), np.float32)
        self.transmittance = np.empty((height, width), np.float32)
        self.depths = np.empty((2 * depth, height, width), np.float32)
        self._started = False

    def blend(self, rows: np.ndarray, runs: np.ndarray | None = None, background: Any = 0.0) -> Blend:
        """Add `rows`, or those in `runs`, behind what is there. Only the last batch may have a background."""
        runs = np.array(row_runs(len(rows), 1 << 13), np.int64).reshape(-1, 2) if runs is None else runs
        counts = count_entries(rows, runs, *self.size)
        if counts.sum() > max(_CROWDED_ENTRIES, _CROWDED_ENTRIES_A_ROW * len(rows)):
            rows = self._without_hidden(rows, runs)
            counts = count_entries(rows, runs, *self.size)
        return self._draw(rows, fill_lists(rows, runs, self.size[0], counts), background)

    def _draw(self, rows: np.ndarray, lists: TileLists, background: Any) -> Blend:
        record = np.empty_like(lists.entries), np.empty_like(lists.starts[1:]), np.zeros(len(rows), bool)
        images = np.array(as_colour(background), np.float32), self.image, self.transmittance, self.depths
        longest = np.diff(lists.starts).max()

        def draw(tiles: tuple[int, int]) -> None:
            sort_tiles(*lists, *tiles, np.empty(longest, np.int64), np.empty(2048, np.uint32))
            blending.blend_tiles(rows, *lists, *tiles, self._started, self._opaque, *images, *record)

        parallel_map(draw, lists.shares())
        self._started = True
        return Blend(lists, *record)

    def _without_hidden(self, rows: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """`rows`, with no tiles for the splats that are fully occluded.

        When many splats each cover much of the image, the tile lists would outgrow memory. A throwaway
        render in depth-ordered batches finds the few that colour a pixel.
        """
        trial, shown = Canvas(*self.size), np.zeros(len(rows), bool)
        trial.transmittance[:], trial.image[:] = self.transmittance if self._started else 1, 0
        trial._started = True
        order = np.concatenate([np.arange(*run) for run in runs])
        order = order[np.argsort(rows[order, DEPTH], kind="stable")]
        slabs = tiles_touched(rows, order).cumsum() // (_CROWDED_ENTRIES // 8)
        for members in np.split(order, np.flatnonzero(np.diff(slabs)) + 1):
            shown[members] = trial.blend(rows[members]).drawn
            if trial.transmittance.max() < blending.MIN_TRANSMITTANCE:
                break
        rows = rows.copy()
        rows[~shown, SPAN_Y] = EMPTY_SPAN
        return rows
