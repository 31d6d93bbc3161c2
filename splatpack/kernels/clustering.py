"""Weighted k-means for vector codebooks.

The codebook grows by splitting its worst clusters (Linde, Buzo and Gray, 1980), which spends entries
where the error is and lets training stop at a wanted error. Each size is trained on a priority sample
(Duffield, Lund and Thorup, 2007) in proportion to it, so heavy points are never missed.
"""

from __future__ import annotations

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.centre_search import CentreIndex, checked_rows
from splatpack.kernels.checks import check_weights
from splatpack.runtime.jit import kernel
from splatpack.runtime.progress import task

MAX_CENTRES = 1 << 16

_GROWTH = 1.5
_ERROR_EXPONENT = 0.3
"""Squared error falls about as size ** -0.3 on SH. Only the number of steps depends on this being true."""
_GROWING_ROWS = 40
_POLISHING = ((128, 4), (512, 2))
"""Rows per centre, and rounds, once the codebook has its size."""
_FEWEST_ROWS = 1 << 13
MAX_TRAINING_ROWS = 1 << 21


def kmeans(
    points: np.ndarray, k: int, weights: np.ndarray | None = None, seed: int = 0, max_error: float = 0.0
) -> np.ndarray:
    """At most `k` (up to 65,536) float32 centres for (n, d) `points`, of low weighted squared error.

    There are fewer when the points have fewer distinct values, or when fewer bring the weighted mean
    squared distance down to `max_error`. The result depends on the arguments and the CPU model, not on
    the thread count. Raises `OptionError` for NaN, infinity or a negative weight.
    """
    if not 1 <= k <= MAX_CENTRES:
        raise OptionError(f"a codebook has 1 to {MAX_CENTRES:,} entries, not {k:,}")
    points = checked_rows(points, "points")
    if not points.size:
        return np.zeros((1, points.shape[1]), np.float32)
    sample = _Sample(points, weights, seed)
    clusters = _Clusters(points[:1].copy())
    with task("Fitting the codebook", k) as advance:
        clusters.refine(sample, _GROWING_ROWS, 2)
        rows = _GROWING_ROWS
        for _ in range(4):  # A larger sample can show error that a smaller one missed.
            while len(clusters) < k and clusters.error > max_error:
                size = len(clusters)
                wanted = (clusters.error / max_error) ** (1 / _ERROR_EXPONENT) if max_error else _GROWTH
                clusters.split(min(k, int(size * np.clip(wanted, 1.04, _GROWTH)) + 1) - size)
                clusters.refine(sample, rows, 2)
                advance(len(clusters) - size)
                if len(clusters) <= size:
                    break
            for rows, rounds in _POLISHING:
                clusters.refine(sample, rows, rounds)
            if len(clusters) > 0.99 * k or clusters.error <= max_error:
                break
        while len(clusters) < k and clusters.error > max_error:
            size = len(clusters)
            clusters.split(k - size)
            clusters.refine(sample, rows, 1)
            if len(clusters) <= size:
                break
    return clusters.centres


def nearest_centre(points: np.ndarray, centres: np.ndarray, exact: bool = False) -> np.ndarray:
    """For each row of `points`, the int32 index of its nearest centre. See `CentreIndex` for `exact`."""
    return CentreIndex(centres, exact=exact).search(points)


class Totals:
    """Running sums over the points of each cluster: one of Lloyd's rounds, a block at a time."""

    def __init__(self, centres: np.ndarray) -> None:
        self._centres = centres
        self._shifts, self._totals = np.zeros(centres.shape), np.zeros((len(centres), 3))
        self.farthest = np.zeros(len(centres), np.int64)
        """The row of each cluster's costliest point."""

    def add(self, points: np.ndarray, rows: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> None:
        """Count `points[rows]`, with their float64 weights and int32 labels. Nothing is checked."""
        _accumulate(points, rows, weights, labels, self._centres, self._shifts, self._totals, self.farthest)

    @property
    def used(self) -> np.ndarray:
        return self._totals[:, 0] > 0

    def means(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the weight and the weighted squared error about that mean, of each `used` cluster."""
        mass, errors, _ = self._totals[self.used].T
        shifts = self._shifts[self.used] / mass[:, None]
        errors = np.maximum(errors - mass * np.einsum("ij,ij->i", shifts, shifts), 0)
        return (self._centres[self.used] + shifts).astype(np.float32), mass, errors


class _Sample:
    """Nested samples of the points, whose weights are unbiased for the whole."""

    def __init__(self, points: np.ndarray, weights: np.ndarray | None, seed: int) -> None:
        mass = np.ones(len(points)) if weights is None else np.asarray(weights, np.float64)
        check_weights(mass, len(points))
        self.points = points
        self._mass = np.maximum(mass / (mass.max() or 1.0), 1e-30)
        self._priority = self._mass / (1 - np.random.default_rng(seed).random(len(points)))
        self._ranked = np.sort(self._priority)[::-1]

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The row numbers and weights of about `count` points."""
        count = min(max(count, _FEWEST_ROWS), MAX_TRAINING_ROWS)
        threshold = self._ranked[count] if count < len(self.points) else 0.0
        rows = np.flatnonzero(self._priority > threshold)
        return rows, np.maximum(self._mass[rows], threshold)


class _Clusters:
    def __init__(self, centres: np.ndarray) -> None:
        self.centres = centres
        self.error = np.inf
        """Weighted mean squared distance on the last sample."""

    def __len__(self) -> int:
        return len(self.centres)

    def refine(self, sample: _Sample, rows_per_centre: int, rounds: int) -> None:
        """Lloyd's rounds. Clusters that end up empty are removed."""
        rows, weights = sample.take(rows_per_centre * len(self))
        index = CentreIndex(self.centres, effort=0.5)
        cells = index.cells_of(sample.points, rows)
        for round_ in range(rounds):
            if round_:
                index = CentreIndex(self.centres, effort=0.5, like=index)
            labels = index.search_cells(sample.points, rows, cells)
            totals = Totals(self.centres)
            totals.add(sample.points, rows, weights, labels)
            self.centres, mass, self._errors = totals.means()
        self._offsets = sample.points[totals.farthest[totals.used]] - self.centres
        self._errors[~self._offsets.any(axis=1)] = 0
        self.error = float(self._errors.sum() / mass.sum())

    def split(self, count: int) -> None:
        """Cut up to `count` of the worst clusters in two, across the line to their costliest point."""
        worst = np.argsort(-self._errors, kind="stable")[:count]
        worst = worst[self._errors[worst] > 0]
        halves = self.centres[worst] + 0.125 * self._offsets[worst]
        self.centres[worst] -= 0.125 * self._offsets[worst]
        self.centres = np.concatenate([self.centres, halves])


@kernel(fastmath={"reassoc", "contract"})
def _accumulate(
    points: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centres: np.ndarray,
    shifts: np.ndarray,
    totals: np.ndarray,
    farthest: np.ndarray,
) -> None:
    """Per cluster: the weighted offsets, and in `totals` the weight, the error and its largest term."""
    for i in range(len(rows)):
        row, label, weight = np.uint64(rows[i]), np.uint64(labels[i]), weights[i]
        error = 0.0
        for j in range(points.shape[1]):
            offset = np.float64(points[row, j] - centres[label, j])
            shifts[label, j] += weight * offset
            error += offset * offset
        totals[label, 0] += weight
        totals[label, 1] += weight * error
        if weight * error >= totals[label, 2]:
            totals[label, 2], farthest[label] = weight * error, row
