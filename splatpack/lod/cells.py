"""The splats of one node of the tree, and the coarser ones that are merged from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splatpack.edit.decimation import order_merges
from splatpack.edit.mixture import footprints, merge_groups, typical_width
from splatpack.scene import Splats

_ERROR_QUANTILE = 0.8
_LEAST_ERROR = 0.25
"""In typical widths. Splats that merge without moving still lose their own shapes and colours."""


class Cell(NamedTuple):
    splats: Splats
    weights: np.ndarray
    """For each splat, as `edit.decimate` takes them."""


class Merged(NamedTuple):
    cell: Cell
    error: float
    """The distance within which four in five of the finer splats lie of their stand-ins."""
    cost: float
    """The error that the merges make in pictures, on a scale that holds within a level."""


def coarsen(families: Sequence[Sequence[Cell]], count: int) -> list[Merged]:
    """One cell for each family, with `count` splats in all and at least one in each.

    No merge crosses from one family to another, so that any of them can be swapped for its cell.
    """
    sizes = [sum(len(cell.splats) for cell in family) for family in families]
    splats = Splats.concatenate([cell.splats for family in families for cell in family])
    weights = np.concatenate([cell.weights for family in families for cell in family])
    labels = np.repeat(np.arange(len(families)), sizes)
    count, width = min(max(count, len(families)), len(splats)), typical_width(splats)
    order = order_merges(splats, weights, width, count, labels)
    groups, made = order.groups(count), len(splats) - count
    merged = merge_groups(splats, groups, weights, width)

    stays = groups == np.arange(len(groups))
    stand_ins = (np.cumsum(stays) - 1)[groups]
    shown = footprints(splats, width).astype(np.float64)
    weights = np.bincount(stand_ins, shown * weights) / np.bincount(stand_ins, shown)
    moves = np.linalg.norm(splats.positions.astype(np.float64) - merged.positions[stand_ins], axis=1)
    errors = [np.sort(own)[int(len(own) * _ERROR_QUANTILE)] for own in np.split(moves, np.cumsum(sizes)[:-1])]
    costs = np.bincount(labels[order.pairs[:made, 0]], order.costs[:made], len(families))
    edges = np.searchsorted(labels[stays], np.arange(len(families) + 1))
    return [
        Merged(Cell(merged[start:stop], weights[start:stop]), max(error, _LEAST_ERROR * width), cost)
        for start, stop, error, cost in zip(edges[:-1], edges[1:], errors, costs, strict=True)
    ]
