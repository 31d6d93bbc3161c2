"""Fewer splats for the same picture: merging the cheapest pairs first, down to an exact count.

Each round orders the clusters along a Morton curve on a newly shifted grid, finds each one's cheapest
partner close by, and merges the cheapest of those pairs. The rounds give one order of merges, of which
any count takes the first part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.edit import pairing
from splatpack.edit.filters import usable_rows
from splatpack.edit.mixture import amplitudes, local_widths, merge_groups, pixel_areas, typical_width
from splatpack.errors import OptionError
from splatpack.kernels.checks import as_array, check_weights
from splatpack.kernels.morton import MortonGrid, morton_order
from splatpack.kernels.rows import copy_columns, take_rows
from splatpack.kernels.simd import LANES, aligned_zeros
from splatpack.kernels.sort import radix_argsort
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows
from splatpack.scene import Splats

_OFFERS = 0.35
"""The share of the clusters that offer to merge in a round. About half of them find their partner free."""
_WORTH_A_ROUND = 0.04
"""Once a round merges no more than this share of the clusters, the next would gain too little."""
_GRAIN = 1 << 13
_NEAR, _FAR = 0.4, 32.0
"""In typical widths: finer splats count as close up, and coarser ones as far away."""


def decimate(scene: Splats, count: int, weights: np.ndarray | None = None) -> Splats:
    """The scene merged down to exactly `count` splats, or all of it if it has no more.

    `weights` (n,) say how much an error in each splat shows, on any scale.
    Splats with NaN are dropped first. Those that are not merged keep every bit, and all keep their order.
    """
    if not isinstance(count, int | np.integer) or count < min(1, len(scene)):
        raise OptionError(f"the count to keep must be a whole number of at least 1, not {count!r}")
    usable = usable_rows(scene)
    if weights is not None:
        weights = np.asarray(weights, np.float64)
        check_weights(weights, len(scene))
        weights = weights[usable]
        weights = weights / weights.mean() if weights.any() else None
    scene = scene if usable.all() else scene[usable]
    if count >= len(scene):
        return scene
    scene = scene.fuse_filter()
    width, widths, in_space = typical_width(scene), np.empty(len(scene)), morton_order(scene.positions)
    widths[in_space] = local_widths(scene.log_scales[in_space])
    weights = distance_weights(widths / width) if weights is None else weights
    order = order_merges(scene, weights, width, count, widths=widths)
    return merge_groups(scene, order.groups(count), weights, width, widths)


def distance_weights(widths: np.ndarray) -> np.ndarray:
    """Weights for want of renders, from `local_widths` over the typical one.

    Where all splats are very large, as in a sky, they are far away. Where all are very small, they are a
    thing of their own, which people will step up to.
    """
    local = widths.clip(1e-6, 1e7)
    return np.maximum(1, (_NEAR / local) ** 2) / (1 + local**2 / (1 + (_FAR / local) ** 4))


@dataclass(frozen=True)
class MergeOrder:
    """Merges in the order in which to make them. In each, the cluster of one row joins that of another."""

    count: int
    """Splats before the first merge."""
    pairs: np.ndarray
    """(m, 2) int64: the row that stays, and the row that joins it."""
    costs: np.ndarray
    """(m,) float32, never falling. Those of parts of a scene compare, given the same width and weights."""

    def groups(self, count: int) -> np.ndarray:
        """For each splat, a row that stands for its group, once only `count` groups are left."""
        if not 0 <= self.count - count <= len(self.pairs):
            raise OptionError(f"these merges do not lead from {self.count:,} splats to {count:,}")
        groups = np.arange(self.count)
        _follow(self.pairs[: self.count - count], groups)
        return groups


def order_merges(
    scene: Splats,
    weights: np.ndarray | None,
    width: float,
    least: int = 1,
    cells: np.ndarray | None = None,
    *,
    widths: np.ndarray | None = None,
    contrasts: np.ndarray | None = None,
    most_cost: float = np.inf,
) -> MergeOrder:
    """The merges down to `least` splats or fewer, for a scene without NaN. `weights` average about 1.

    `cells` (n,) are small whole numbers. Splats merge within a cell only, so at least one is left in each.
    `widths` are the scene's `local_widths`. `contrasts` are the squared colour differences between each splat
    and what lies behind it, which are otherwise guessed. With `most_cost`, only cheaper merges are made.
    """
    pairs, costs, count = [np.empty((0, 2), np.int64)], [np.empty(0, np.float32)], len(scene)
    cells = np.zeros(count, np.uint64) if cells is None else as_array(cells, np.uint64, "cells")
    cell_bits = int(cells.max(initial=0)).bit_length()
    if len(cells) != count or cell_bits > 20:
        raise OptionError(f"cells must be {count:,} whole numbers from 0 to a million")
    least = max(least, int(np.count_nonzero(np.bincount(cells.view(np.int64)))))
    if count > least:
        rows, clusters = _clusters(scene, amplitudes(weights, count), width, widths, contrasts)
        clusters[:count, pairing.CELL] += cells[rows]
        grid, shifts = MortonGrid.fit(clusters[:count, :3]), np.random.default_rng(0)
    while count > least:
        offers, partners, offer_costs, alive = _merge_round(clusters, count, most_cost)
        pairs.append(np.stack([rows[offers], rows[partners]], 1))
        costs.append(offer_costs)
        if most_cost < np.inf and len(offers) <= _WORTH_A_ROUND * count:
            break
        x, y, z = (grid.corner - shifts.random(3) * grid.size / 2).tolist()
        centres = np.empty((count, 3), np.float32)
        copy_columns(clusters[:count, :3], centres)
        keys = MortonGrid((x, y, z), grid.size).keys(centres)
        if cell_bits:
            keys = cells[rows] << np.uint64(63 - cell_bits) | keys >> np.uint64(cell_bits)
        order = alive[radix_argsort(keys[alive])]
        rows, count = rows[order], len(order)
        clusters = take_rows(clusters, np.concatenate([order, np.zeros(pairing.PADDING, np.int64)]))
    return MergeOrder(len(scene), np.concatenate(pairs), np.maximum.accumulate(np.concatenate(costs)))


def share_merges(costs: Sequence[np.ndarray], total: int) -> np.ndarray:
    """How many of the `total` cheapest merges fall to each part of a scene, from each one's sorted costs.

    Needs no copy of the costs. Parts share the merges at the last price in proportion.
    """

    def up_to(bits: int) -> np.ndarray:  # Floats that are not negative are ordered as their bits are.
        return np.array(
            [np.searchsorted(part.view(np.int32), np.int32(bits), "right") for part in costs], np.int64
        )

    low, high = -1, 2**31 - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if up_to(middle).sum() < total else (low, middle)
    cheaper = up_to(low)
    tied = np.cumsum(up_to(high) - cheaper).astype(object)
    shared = tied * min(int(total - cheaper.sum()), tied[-1]) // max(tied[-1], 1)
    return cheaper + np.diff(shared.astype(np.int64), prepend=0)


def _clusters(
    scene: Splats, seen: np.ndarray, width: float, widths: np.ndarray | None, contrasts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows in Morton order, and a cluster for each, followed by padding."""
    rows, count = morton_order(scene.positions), len(scene)
    centre = scene.positions[rows[count // 2]].astype(np.float64)
    clusters = aligned_zeros((count + pairing.PADDING, LANES))
    units = centre, width, pixel_areas(widths, width, count)
    split_rows(
        lambda a, b: pairing.describe(*scene.arrays[:5], seen, rows[a:b], *units, clusters[a:b]),
        count,
        _GRAIN,
    )
    if contrasts is None:
        split_rows(lambda a, b: pairing.add_contrast(clusters, count, a, b), count, _GRAIN)
    else:
        clusters[:count, pairing.CONTRAST] = contrasts[rows]
    clusters[count:] = clusters[0]
    return rows, clusters


def _merge_round(clusters: np.ndarray, count: int, most_cost: float) -> tuple[np.ndarray, ...]:
    """The clusters that took a partner, those partners, the costs, and the clusters that are left."""
    costs, steps = np.empty(count + LANES, np.float32), np.empty(count + LANES, np.int32)
    split_rows(lambda a, b: pairing.find_partners(clusters, count, a, b, costs, steps), count, _GRAIN)
    sample = np.sort(costs[: count : 1 + count // 4096])
    price = min(float(sample[int(len(sample) * _OFFERS)]), most_cost, float(np.finfo(np.float32).max))
    offers = np.flatnonzero(costs[:count] <= price)
    offers = offers[radix_argsort(costs[offers].view(np.uint32).astype(np.uint64))]
    alive = np.ones(count, bool)
    offers = offers[: pairing.merge_pairs(clusters, offers, steps, alive, np.zeros(count, bool))]
    return offers, offers + steps[offers], costs[offers], np.flatnonzero(alive)


@kernel
def _follow(pairs: np.ndarray, groups: np.ndarray) -> None:
    """From the last merge back, so that the row which stays already knows its final group."""
    for n in range(len(pairs) - 1, -1, -1):
        groups[pairs[n, 1]] = groups[pairs[n, 0]]
