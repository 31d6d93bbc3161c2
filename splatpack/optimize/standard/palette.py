"""A palette of higher SH that grows while an entry repays its bits, and the choice of each splat's entry.

Entropy-constrained vector quantisation (Chou, Lookabaugh and Gray, 1989) under each splat's own measure
of error. A splat that no entry serves well enough gets one to itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from splatpack.kernels.centre_search import least_products
from splatpack.optimize.encoder import Measured
from splatpack.optimize.standard.choices import MATCH_BITS
from splatpack.optimize.standard.goals import worth_keeping
from splatpack.optimize.standard.harmonics import Ladder, best_values, products_of, round_values, terms_of
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows
from splatpack.scene import SH_C0

MOST_FITTED = 8192
"""Every splat is compared with every fitted entry, so this bounds the time."""
_BLOCK_ROWS = 1 << 13
_BITS_PER_VALUE, _OWN_LABEL_BITS = 3.0, 16
_SPLIT_GAIN = 0.27
"""About the share of a cluster's error that goes when it is cut in two."""
_MUCH_AT_STAKE = 300
_RECENT = 32
_LEAST_GROWTH = 1.15


class Painted(NamedTuple):
    """The SH of some splats."""

    labels: np.ndarray
    """Rows of the palette's entries, followed by `own`."""
    own: np.ndarray
    """(m, 3, k) bytes."""
    sh_dc: np.ndarray
    """The base colours that best go with those."""


@dataclass(frozen=True, eq=False)
class Palette:
    ladder: Ladder
    entries: np.ndarray
    """(entries, 3, k) bytes. The first is all zero, and the rest come in falling order of use."""
    bits: np.ndarray
    """What it costs to name each."""

    @classmethod
    def blank(cls, k: int, ladder: Ladder) -> Palette:
        return cls(ladder, np.full((1, 3, k), 128, np.uint8), np.zeros(1))

    def paint(
        self, region: Measured, rows: np.ndarray, price: float, room: int, in_runs: bool = False
    ) -> Painted:
        """Choose entries for `rows`, which are in the file's order, making at most `room` new ones.

        `in_runs` is for a format that spells out each splat's entry, and packs it as a repeat.
        """
        splats, k = region.splats, self.entries.shape[2]
        if not k or not len(rows):
            return Painted(np.zeros(len(rows), np.int32), self.entries[:0], splats.sh_dc[rows])
        products = products_of(self.ladder.values(self.entries), self.bits)

        def block(start: int, stop: int) -> tuple[np.ndarray, ...]:
            terms, means = terms_of(region, rows[start:stop], price)
            labels, open_ = (
                np.zeros(len(terms), np.int32),
                terms[:, -2] + self.bits[0] > self.bits[1:].min(initial=np.inf),
            )
            labels[open_] = least_products(terms[open_], products)
            if in_runs:
                _prefer_recent(terms, products, _RECENT, np.log2(3 * k) + MATCH_BITS, labels)
            costs = np.einsum("nd,nd->n", terms, products[labels])
            poor = np.flatnonzero(costs > 3 * k * 2)
            own, bits = round_values(terms[poor], k, self.ladder)
            values = self.ladder.values(own)
            gains = costs[poor] - np.einsum(
                "nd,nd->n", terms[poor], products_of(values, bits + _OWN_LABEL_BITS)
            )
            return labels, means, start + poor[gains > 0], own[gains > 0], gains[gains > 0]

        labels, means, places, own, gains = map(
            np.concatenate, zip(*split_rows(block, len(rows), _BLOCK_ROWS), strict=True)
        )
        members = np.full(len(rows), -1)
        members[places] = np.arange(len(places))
        if region.sensitivity.settled:
            own, gains = self._keep_shared(region, rows, price, members, labels, own, gains)
        wanted = np.unique(members[members >= 0])
        best = np.sort(wanted[np.argsort(-gains[wanted], kind="stable")[:room]])
        granted = np.isin(members, best)
        labels[granted], own = len(self.entries) + np.searchsorted(best, members[granted]), own[best]
        misses = splats.sh_rest[rows] - self.ladder.values(np.concatenate([self.entries, own]))[labels]
        return Painted(labels, own, splats.sh_dc[rows] + np.einsum("nck,nk->nc", misses, means) / SH_C0)

    def _keep_shared(
        self,
        region: Measured,
        rows: np.ndarray,
        price: float,
        members: np.ndarray,
        labels: np.ndarray,
        own: np.ndarray,
        gains: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add an entry for each set of splats with equal SH, which were fitted as one. Sets `members`."""
        sh = region.splats.sh_rest[rows].reshape(len(rows), -1)
        _, sets, sizes = np.unique(sh.view(f"V{sh[0].nbytes}")[:, 0], return_inverse=True, return_counts=True)
        plain = ~sh.any(axis=1)
        members[plain], labels[plain] = -1, 0
        shared = np.flatnonzero((sizes[sets] > 1) & ~plain)
        numbers, sets = np.unique(sets[shared], return_inverse=True)
        products = products_of(self.ladder.values(self.entries), 0.0)
        totals, worth = np.zeros((len(numbers), products.shape[1])), np.zeros(len(numbers))
        for start in range(0, len(shared), _BLOCK_ROWS):
            run = slice(start, start + _BLOCK_ROWS)
            terms = terms_of(region, rows[shared[run]], price)[0]
            np.add.at(totals, sets[run], terms)
            np.add.at(worth, sets[run], np.einsum("nd,nd->n", terms, products[labels[shared[run]]]))
        members[shared] = len(own) + sets
        entries = round_values(totals, own.shape[2], self.ladder)[0]
        return np.concatenate([own, entries]), np.concatenate([gains, worth])


def fit_palette(
    sample: Sequence[Measured], price: float, share: float, ladder: Ladder, most: int, label_bits: float
) -> Palette:
    """At most `most` entries, for a scene of which `sample` is this share.

    `label_bits` is what it costs to have any SH at all, beyond naming the entry.
    """
    k = sample[0].splats.sh_rest.shape[2]
    if not k:
        return Palette.blank(0, ladder)
    terms = np.concatenate([_thinned(piece, price) for piece in sample])
    entry_bits = 3 * k * _BITS_PER_VALUE * share
    clusters = _Clusters.of(terms, np.zeros((1, 3, k)), np.ones(1), label_bits)
    while True:
        size = len(clusters.counts)
        gains = _SPLIT_GAIN * clusters.errors() - entry_bits - clusters.counts
        chosen = np.argsort(-gains, kind="stable")[: min(np.count_nonzero(gains > 0), most - size)]
        clusters = _Clusters.of(terms, *clusters.split(terms, chosen), label_bits)
        if len(clusters.counts) < _LEAST_GROWTH * size:
            break
    totals, counts = clusters.totals, clusters.counts
    order = np.append(0, 1 + np.argsort(-counts[1:], kind="stable"))
    entries = round_values(totals[order] / share, k, ladder)[0]
    entries[0] = 128
    return Palette(ladder, entries, _naming(counts[order], label_bits))


class _Clusters(NamedTuple):
    """The first is always there, and stays at zero."""

    values: np.ndarray
    counts: np.ndarray
    totals: np.ndarray
    """The sum of each one's terms."""
    worst: np.ndarray
    """The row of its costliest splat."""

    @classmethod
    def of(cls, terms: np.ndarray, values: np.ndarray, counts: np.ndarray, label_bits: float) -> _Clusters:
        """One of Lloyd's rounds."""
        products = products_of(values, _naming(counts, label_bits))
        totals, worst = np.zeros((len(values), terms.shape[1])), np.zeros((len(values), 2))
        _add_up(terms, least_products(terms, products), products, totals, worst)
        used = np.append(0, 1 + np.flatnonzero(totals[1:, -1]))
        values = best_values(totals[used], values.shape[2])
        values[0] = 0
        return cls(values, totals[used, -1] + 0.5, totals[used], worst[used, 1].astype(np.intp))

    def errors(self) -> np.ndarray:
        return np.einsum("nd,nd->n", self.totals, products_of(self.values, 0.0))

    def split(self, terms: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and counts with each chosen cluster cut in two, across the line to its costliest splat."""
        values, counts = self.values.copy(), self.counts.copy()
        offsets = (best_values(terms[self.worst[chosen]], values.shape[2]) - values[chosen]) / 8
        halves = values[chosen] + offsets
        values[chosen] -= offsets
        values[0] = 0
        counts[chosen] /= 2
        return np.concatenate([values, halves]), np.concatenate([counts, counts[chosen]])


def _thinned(piece: Measured, price: float) -> np.ndarray:
    """The terms of the kept splats. Of those with little at stake, some stand for the rest."""
    rows, random = worth_keeping(piece, price), np.random.default_rng(0)
    kept = []
    for start in range(0, len(rows), 4 * _BLOCK_ROWS):
        terms = terms_of(piece, rows[start : start + 4 * _BLOCK_ROWS], price)[0]
        chances = (terms[:, -2:-1] / np.float32(_MUCH_AT_STAKE)).clip(0.02, 1)
        chosen = random.random(len(terms)) < chances[:, 0]
        kept.append(terms[chosen] / chances[chosen])
    return np.concatenate(kept)


def _naming(counts: np.ndarray, label_bits: float) -> np.ndarray:
    return np.log2(counts.sum() / counts) + label_bits * (np.arange(len(counts)) > 0)


@kernel(fastmath={"reassoc", "contract"})
def _add_up(terms: Any, labels: Any, products: Any, totals: Any, worst: Any) -> None:
    """Each entry's terms, and the cost and row of its costliest splat."""
    for n in range(len(terms)):
        label, cost = np.uint64(labels[n]), np.float32(0)
        for j in range(np.uint64(terms.shape[1])):
            totals[label, j] += terms[n, j]
            cost += terms[n, j] * products[label, j]
        if cost >= worst[label, 0]:
            worst[label, 0], worst[label, 1] = cost, n


@kernel(fastmath={"reassoc", "contract"})
def _prefer_recent(terms: Any, products: Any, recent: int, near: float, labels: Any) -> None:
    """The entry of the splat before costs next to nothing, and that of a recent one only its distance."""
    width = np.uint64(terms.shape[1] - 1)
    for n in range(1, len(terms)):
        best, least = labels[n], np.inf
        for back in range(min(n, recent) + 1):
            label = np.uint64(labels[n - back])
            cost = np.float32(0)
            for j in range(width):
                cost += terms[n, j] * products[label, j]
            bits = products[label, width] if back == 0 else 1.0 if back == 1 else np.log2(back) + near
            if cost + bits < least:
                best, least = label, cost + bits
        labels[n] = best
