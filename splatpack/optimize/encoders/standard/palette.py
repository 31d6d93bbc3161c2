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
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.encoders.standard.choices import MATCH_BITS
from splatpack.optimize.encoders.standard.harmonics import (
    Ladder,
    best_values,
    products_of,
    round_values,
    terms_of,
)
from splatpack.optimize.error_model import worth_keeping
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows
from splatpack.scene import SH_C0

MOST_FITTED = 4096
"""Every splat is compared with every fitted entry, so this bounds the time."""
_BLOCK_ROWS = 1 << 13
_BITS_PER_VALUE, _LEAST_BITS_PER_VALUE, _OWN_LABEL_BITS = 3.0, 2.0, 16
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


class _Wishes(NamedTuple):
    """New entries that would pay."""

    numbers: np.ndarray
    """The one that each splat wants, or -1."""
    entries: np.ndarray
    gains: np.ndarray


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
        blocks = split_rows(
            lambda start, stop: self._weigh(region, rows[start:stop], price, products, in_runs),
            len(rows),
            _BLOCK_ROWS,
        )
        labels, means, wanting, own, gains = map(np.concatenate, zip(*blocks, strict=True))
        wishes = _Wishes(np.where(wanting, wanting.cumsum() - 1, -1), own, gains)
        if region.sensitivity.settled:
            labels, wishes = self._keep_shared(region, rows, price, labels, wishes)
        wanted = np.unique(wishes.numbers[wishes.numbers >= 0])
        best = np.sort(wanted[np.argsort(-wishes.gains[wanted], kind="stable")[:room]])
        granted, own = np.isin(wishes.numbers, best), wishes.entries[best]
        labels[granted] = len(self.entries) + np.searchsorted(best, wishes.numbers[granted])
        misses = splats.sh_rest[rows] - self.ladder.values(np.concatenate([self.entries, own]))[labels]
        return Painted(labels, own, splats.sh_dc[rows] + np.einsum("nck,nk->nc", misses, means) / SH_C0)

    def _weigh(
        self, region: Measured, rows: np.ndarray, price: float, products: np.ndarray, in_runs: bool
    ) -> tuple[np.ndarray, ...]:
        """Labels and `terms_of`'s means; which splats want entries of their own; those and their gains."""
        terms, means = terms_of(region, rows, price)
        labels, k = np.zeros(len(rows), np.int32), means.shape[1]
        undecided = terms[:, -2] + self.bits[0] > self.bits[1:].min(initial=np.inf)
        labels[undecided] = least_products(terms[undecided], products)
        if in_runs:
            _prefer_recent(terms, products, _RECENT, np.log2(3 * k) + MATCH_BITS, labels)
        costs = np.einsum("nd,nd->n", terms, products[labels])
        wanting = costs > 3 * k * _LEAST_BITS_PER_VALUE
        own, bits = round_values(terms[wanting], k, self.ladder)
        own_products = products_of(self.ladder.values(own), bits + _OWN_LABEL_BITS)
        gains = costs[wanting] - np.einsum("nd,nd->n", terms[wanting], own_products)
        wanting[wanting] = gains > 0
        return labels, means, wanting, own[gains > 0], gains[gains > 0]

    def _keep_shared(
        self, region: Measured, rows: np.ndarray, price: float, labels: np.ndarray, wishes: _Wishes
    ) -> tuple[np.ndarray, _Wishes]:
        """Splats with equal SH were fitted as one. They keep the entry with those SH, or get a new one."""
        values = self.ladder.values(self.entries)
        sh = np.concatenate([values, region.splats.sh_rest[rows] + np.float32(0)])  # Adding 0 unifies ±0.
        keys = sh.reshape(len(sh), -1).view(f"V{sh[0].nbytes}")[:, 0]
        _, firsts, sets, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        sets = sets[len(values) :]
        known = firsts[sets] < len(values)
        labels, numbers = np.where(known, firsts[sets], labels), np.where(known, -1, wishes.numbers)
        shared = np.flatnonzero((sizes[sets] > 1) & ~known)
        new, sets = np.unique(sets[shared], return_inverse=True)
        products = products_of(values, 0.0)
        totals, gains = np.zeros((len(new), products.shape[1])), np.zeros(len(new))
        for start in range(0, len(shared), _BLOCK_ROWS):
            run = slice(start, start + _BLOCK_ROWS)
            terms = terms_of(region, rows[shared[run]], price)[0]
            np.add.at(totals, sets[run], terms)
            np.add.at(gains, sets[run], np.einsum("nd,nd->n", terms, products[labels[shared[run]]]))
        numbers[shared] = len(wishes.entries) + sets
        entries = np.concatenate([wishes.entries, round_values(totals, values.shape[2], self.ladder)[0]])
        return labels.astype(np.int32), _Wishes(numbers, entries, np.append(wishes.gains, gains))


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
    rows, random = worth_keeping(piece.sensitivity, price), np.random.default_rng(0)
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
                best, least = label, float(cost + bits)
        labels[n] = best
