"""Optimal scalar codebooks: k-means in one dimension, by dynamic programming over a fine histogram."""

from __future__ import annotations

import numpy as np

from splatpack.errors import OptionError
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows

MAX_LEVELS = 256
_BINS = 1024
"""Cuts of each kind: evenly spaced ones resolve the tails, and quantiles the dense part."""
_ENDS = 32
"""The outermost values get a bin each, since a far outlier leaves no even cut among them."""


def fit_levels(values: np.ndarray, count: int = MAX_LEVELS, weights: np.ndarray | None = None) -> np.ndarray:
    """At most `count` (up to 256) ascending float32 levels of least weighted squared error.

    `weights` broadcasts against `values`. Values that are not finite are ignored. If there are no more
    than `count` distinct values they are the result, so input that is already quantised loses nothing.
    """
    if not 1 <= count <= MAX_LEVELS:
        raise OptionError(f"a scalar codebook has 1 to {MAX_LEVELS} levels, not {count}")
    values = np.asarray(values, np.float32)
    finite = np.isfinite(values)
    mass = np.broadcast_to(1.0 if weights is None else weights, values.shape)[finite].astype(np.float64)
    if not (np.isfinite(mass) & (mass >= 0)).all():
        raise OptionError("weights must be finite and not negative")
    values = values[finite]
    ordered = np.sort(values)
    distinct = ordered[np.diff(ordered.astype(np.float64), prepend=-np.inf) > 0]
    if len(distinct) <= count:
        return distinct if len(distinct) else np.zeros(1, np.float32)

    spans = [(0, -1), (len(ordered) // 1000, -1 - len(ordered) // 1000)]
    even = [np.linspace(float(ordered[low]), float(ordered[high]), _BINS) for low, high in spans]
    quantiles = distinct[np.linspace(0, len(distinct) - 1, _BINS).astype(np.intp)]
    cuts = np.unique(
        np.concatenate([*even, quantiles, distinct[:_ENDS], distinct[-_ENDS:]]).astype(np.float32)
    )
    bins = np.searchsorted(cuts, values)
    mass += (mass.mean() or 1.0) * 1e-9  # A value of no weight still gets a level when one is free.
    total = np.bincount(bins, mass)
    used = total > 0
    total, means = total[used], np.bincount(bins, mass * values)[used] / total[used]
    starts = np.zeros((min(count, len(means)), len(means) + 1), np.int32)
    firsts = np.empty(len(starts), np.int64)
    # Running sums lose the dense part's digits to a far outlier unless they start in the middle.
    middle = int(np.searchsorted(means, ordered[len(ordered) // 2]).clip(0, len(means) - 1))
    moments = [_sums_from(middle, total * (means - means[middle]) ** power) for power in range(3)]
    _partition(*moments, np.empty((2, len(means) + 1)), starts, firsts)
    levels = np.add.reduceat(total * means, firsts) / np.add.reduceat(total, firsts)
    return np.unique(levels.astype(np.float32))


def nearest_level(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The uint8 index of the nearest of up to 256 ascending `levels` for each value. NaN gives 0."""
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise OptionError(f"a scalar codebook has 1 to {MAX_LEVELS} levels, not {len(levels)}")
    levels = np.asarray(levels, np.float64)
    cuts = np.full(MAX_LEVELS, np.inf)
    cuts[: len(levels) - 1] = (levels[1:] + levels[:-1]) / 2
    flat = np.ascontiguousarray(values, np.float32).reshape(-1)
    indices = np.empty(len(flat), np.uint8)
    split_rows(lambda a, b: _bisect(flat[a:b], cuts, indices[a:b]), len(flat), 1 << 18)
    return indices.reshape(np.shape(values))


def _sums_from(middle: int, terms: np.ndarray) -> np.ndarray:
    """Sums such that `sums[j] - sums[i]` adds up `terms[i:j]`, with `sums[middle]` zero."""
    return np.concatenate([-np.cumsum(terms[:middle][::-1])[::-1], [0.0], np.cumsum(terms[middle:])])


@kernel
def _partition(
    mass: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    costs: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
) -> None:
    """`starts[g, j]` is where the last group begins when the first j bins form g + 1 groups."""
    groups, bins = len(starts), len(mass) - 1
    for j in range(1, bins + 1):
        costs[0, j] = second[j] - second[0] - (first[j] - first[0]) ** 2 / (mass[j] - mass[0])
    for g in range(1, groups):
        high = bins - 1
        for j in range(bins, g, -1):
            # The best start never falls as groups or bins are added (Knuth's bound).
            high = min(high, j - 1)
            best = np.inf
            for i in range(min(max(starts[g - 1, j], g), high), high + 1):
                moment = first[j] - first[i]
                spread = second[j] - second[i] - moment * moment / max(mass[j] - mass[i], 1e-300)
                if costs[1 - g % 2, i] + spread <= best:
                    best, high = costs[1 - g % 2, i] + spread, i
            costs[g % 2, j], starts[g, j] = best, high
    end = bins
    for g in range(groups - 1, -1, -1):
        end = firsts[g] = starts[g, end]


@kernel
def _bisect(values: np.ndarray, cuts: np.ndarray, indices: np.ndarray) -> None:
    for i in range(len(values)):
        at = 0
        for bit in range(7, -1, -1):
            at += int(values[i] > cuts[np.uint64(at + (1 << bit) - 1)]) << bit
        indices[i] = at
