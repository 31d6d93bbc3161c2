"""Merging neighbours wherever that costs less error than a splat's bits are worth."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splatpack.codec.sensitivity import COLOUR, OPACITY, Sensitivity
from splatpack.edit.decimation import MergeOrder, order_merges
from splatpack.edit.mixture import footprints, local_widths, merge_groups, typical_width
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.importance.prior import unhidden_terms
from splatpack.optimize.tuning import TUNING


class Merged(NamedTuple):
    measured: Measured
    rows: np.ndarray
    """For each splat that went in, the row that it became, or -1 if it was dropped."""

    @classmethod
    def unchanged(cls, measured: Measured) -> Merged:
        return cls(measured, np.arange(len(measured.splats), dtype=np.int32))

    def then(self, later: Merged) -> Merged:
        """After a further step, which started from these splats."""
        return Merged(later.measured, np.append(later.rows, np.int32(-1))[self.rows])

    def keeping(self, kept: np.ndarray) -> Merged:
        """With only these rows, in this order."""
        rows = np.full(len(self.measured.splats), -1, np.int32)
        rows[kept] = np.arange(len(kept))
        return self.then(Merged(self.measured.take(kept), rows))


def merged_for_coding(measured: Measured, price: float) -> Merged:
    """`merge_at`, with errors that weigh more at a high price: fewer splats beat very coarse steps."""
    merged, gain = merge_at(measured, price), (price / TUNING.coarse_price) ** TUNING.coarse_power
    if gain <= 1:
        return merged
    splats, sensitivity = merged.measured
    return merged._replace(measured=Measured(splats, sensitivity.scaled(np.full(len(splats), gain))))


def merge_at(measured: Measured, price: float, gain: float = 1.0) -> Merged:
    """Splats keep their order, and those that are not merged keep every bit. `gain` merges harder."""
    worth = measured.sensitivity.opacity
    shown = np.flatnonzero(worth >= min(TUNING.unseen_bits * min(price, 1), worth.max(initial=0)))
    rows = np.full(len(worth), -1, np.int32)
    if not len(shown):
        return Merged(measured, rows)
    widths = local_widths(measured.splats.log_scales)[shown]
    measured = measured if len(shown) == len(worth) else measured.take(shown)
    most_cost = TUNING.merge_bits * price * max(gain, math.sqrt(price / TUNING.tight_price))
    order, weights = priced_merges(measured, widths, most_cost=most_cost)
    groups = order.groups(len(shown) - len(order.costs))
    rows[shown] = (np.cumsum(groups == np.arange(len(groups))) - 1)[groups]
    return Merged(_merged_groups(measured, rows[shown], weights, widths), rows)


def priced_merges(
    measured: Measured, widths: np.ndarray, least: int = 1, most_cost: float = math.inf
) -> tuple[MergeOrder, np.ndarray]:
    """`order_merges`, with costs in the sensitivity's units. Also gives the weights for `merge_groups`."""
    splats, sensitivity = measured
    width = typical_width(splats)
    weights = sensitivity.colour / footprints(splats, width, widths).astype(float)
    usual = float(np.quantile(weights, 0.9)) or 1.0
    weights /= usual
    contrasts = TUNING.least_contrast + sensitivity.opacity / (sensitivity.colour + np.float32(1e-30))
    order = order_merges(
        splats, weights, width, least, widths=widths, contrasts=contrasts, most_cost=most_cost / usual
    )
    return replace(order, costs=(order.costs * np.float64(usual)).clip(max=3e38).astype(np.float32)), weights


def _merged_groups(
    measured: Measured, groups: np.ndarray, weights: np.ndarray, widths: np.ndarray
) -> Measured:
    """One splat for each of `groups`, which count from 0. It is taken to be as visible as its members."""
    splats, sensitivity = measured
    merged, sizes = merge_groups(splats, groups, weights, widths=widths), np.bincount(groups)
    leaders = np.empty(len(sizes), np.int64)
    leaders[groups] = np.arange(len(groups))
    result, members = sensitivity[leaders], np.flatnonzero(sizes[groups] > 1)
    changed, local = np.unique(groups[members], return_inverse=True)
    before = np.bincount(local, unhidden_terms(splats[members], widths[members])[:, COLOUR]) + 1e-30
    terms = unhidden_terms(merged[changed], widths[leaders[changed]])
    colour, opacity = (np.bincount(local, sensitivity.rows[members, k]) / before for k in (COLOUR, OPACITY))
    result.rows[changed] = terms * opacity[:, None]
    result.rows[changed, COLOUR] = terms[:, COLOUR] * colour
    return Measured(merged, Sensitivity(result.rows, result.directions))
