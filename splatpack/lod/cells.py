"""The splats of one node of the tree, and the coarser ones that are merged from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splatpack.edit.decimation import order_merges
from splatpack.edit.mixture import footprints, merge_groups, typical_width
from splatpack.lod.exposure import Exposure
from splatpack.scene import Splats

_ERROR_QUANTILE = 0.8
_LEAST_ERROR = 0.25
"""In typical widths. Splats that merge without moving still lose their own shapes and colours."""


class Cell(NamedTuple):
    splats: Splats
    weights: np.ndarray
    """For each splat, as `edit.decimate` takes them."""
    exposure: Exposure | None = None
    """None in a scene that was not rendered."""

    def take(self, rows: slice | np.ndarray) -> Cell:
        return Cell(self.splats[rows], self.weights[rows], self.exposure and self.exposure.take(rows))


class Merged(NamedTuple):
    cell: Cell
    error: float
    """The distance within which four in five of the finer splats lie of their stand-ins."""
    cost: float
    """The error that the merges make in pictures, on a scale that holds within a level."""
    distortion: float
    """A rough figure for the same in the units of the price, which holds across levels. Needs exposures."""


def coarsen(families: Sequence[Sequence[Cell]], count: int) -> list[Merged]:
    """One cell for each family, with `count` splats in all and at least one in each.

    No merge crosses from one family to another, so that any of them can be swapped for its cell.
    """
    sizes = [sum(len(cell.splats) for cell in family) for family in families]
    cells = [cell for family in families for cell in family]
    splats = Splats.concatenate([cell.splats for cell in cells])
    weights = np.concatenate([cell.weights for cell in cells])
    exposures = [cell.exposure for cell in cells if cell.exposure]
    exposure = Exposure.joined(exposures) if exposures else None
    labels = np.repeat(np.arange(len(families)), sizes)
    count, width = min(max(count, len(families)), len(splats)), typical_width(splats)
    usual = float(np.median(weights)) + 1e-300
    contrasts = exposure.contrasts if exposure else None
    order = order_merges(splats, weights / usual, width, count, labels, contrasts=contrasts)
    groups, made = order.groups(count), len(splats) - count
    merged = merge_groups(splats, groups, weights / usual, width)

    stays = groups == np.arange(len(groups))
    stand_ins = (np.cumsum(stays) - 1)[groups]
    shown = footprints(splats, width).astype(np.float64)
    weights = np.bincount(stand_ins, shown * weights) / np.bincount(stand_ins, shown)
    moves = np.linalg.norm(splats.positions.astype(np.float64) - merged.positions[stand_ins], axis=1)
    errors = [np.sort(own)[int(len(own) * _ERROR_QUANTILE)] for own in np.split(moves, np.cumsum(sizes)[:-1])]
    costs = usual * np.bincount(labels[order.pairs[:made, 0]], order.costs[:made], len(families))
    exposure, losses = exposure.merged(splats, stand_ins) if exposure else (None, np.zeros(len(splats)))
    distortions = np.bincount(labels, losses)
    edges = np.searchsorted(labels[stays], np.arange(len(families) + 1))
    coarse = map(Cell(merged, weights, exposure).take, map(slice, edges[:-1], edges[1:]))
    return list(map(Merged, coarse, np.maximum(errors, _LEAST_ERROR * width), costs, distortions))
