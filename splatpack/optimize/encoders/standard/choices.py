"""Choosing bytes by what they will cost: under a Huffman code, or as a repeat of earlier ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.kernels.levels import nearest_level
from splatpack.kernels.simd import LANES, broadcast, fused_helper, fused_kernel, lane, load, minimum, where
from splatpack.kernels.simd import bits as lanes_set

MATCH_BITS = 5.0
"""What a zstd match costs beyond the logarithm of its distance."""
_WINDOW = 2048
_ROUNDS, _TRIAL_VALUES = 2, 8192
"""A code is fitted in so many rounds, to so many of a class's values."""
_TRIAL_RUN = 128
_COARSEST_STRIDE = 64
_NEW_SYMBOL_BITS = 8
"""What it takes to add a symbol to a code's table."""


def code_lengths(symbols: np.ndarray) -> np.ndarray:
    """(256,) float32: about the bits that each byte takes in a Huffman code fitted to `symbols`."""
    counts = np.bincount(symbols.reshape(-1), minlength=256)
    bits = np.log2(max(symbols.size, 1) / np.maximum(counts, 1)) + _NEW_SYMBOL_BITS / np.maximum(counts, 1)
    return np.maximum(bits, 0.7).astype(np.float32)


def choose_levels(targets: np.ndarray, weights: np.ndarray, levels: np.ndarray, step: float) -> np.ndarray:
    """Indices into up to 256 ascending `levels` for the values of one class, of least error plus bits.

    Entropy-constrained quantisation (Chou, Lookabaugh and Gray, 1989), from multiples of `step`.
    """
    stride = 1 + len(targets) // _TRIAL_VALUES
    tried = nearest_level(step * np.rint(targets[::stride] / step), levels)
    inputs = _kernel_inputs(targets[::stride], weights[::stride], levels)
    for _ in range(_ROUNDS):
        _choose_levels(*inputs, code_lengths(tried), tried)
    chosen = np.empty(len(targets), np.uint8)
    _choose_levels(*_kernel_inputs(targets, weights, levels), code_lengths(tried), chosen)
    return chosen


def choose_changes(
    targets: np.ndarray, weights: np.ndarray, levels: np.ndarray, step: float, guide: np.ndarray | None = None
) -> np.ndarray:
    """As `choose_levels`, where what is coded is the change from the index before, less that of `guide`.

    `step` counts levels.
    """
    stride, top = int(np.clip(round(step), 1, _COARSEST_STRIDE)), len(levels) - 1
    guide = np.zeros(len(targets), np.uint8) if guide is None else guide

    def improved(rows: np.ndarray | slice, changes: np.ndarray) -> np.ndarray:
        bits, chosen = code_lengths(changes), np.empty_like(guide[rows])
        bits[0] = bits.min() - 0.01  # Else splats that do not care may settle into a cycle of changes.
        inputs = _kernel_inputs(targets[rows], weights[rows], levels)
        _choose_changes(*inputs, np.tile(bits, 2), np.ascontiguousarray(guide[rows]), chosen)
        return chosen

    runs = np.flatnonzero(np.arange(len(targets)) // _TRIAL_RUN % (1 + len(targets) // _TRIAL_VALUES) == 0)
    below_top = top - np.interp(targets[runs], levels, np.arange(len(levels)))
    tried = (top - stride * np.rint(below_top / stride).clip(0, max(top - 1, 0) // stride)).astype(np.uint8)
    for _ in range(_ROUNDS):
        tried = improved(runs, np.diff(tried - guide[runs]))
    return improved(slice(None), np.diff(tried - guide[runs]))


def choose_repeats(rows: np.ndarray, values: np.ndarray, words: np.ndarray) -> np.ndarray:
    """For each splat of one class, the splat whose word it should take: its own, or a recent one.

    `words` are (n, width) bytes, which stand for (n, 4) `values`. A word's error is the sum of the squared
    products of its values with a splat's (3, 4) `rows`. zstd stores a repeat as its distance.
    """
    errors = np.square(np.einsum("nkd,nd->nk", rows, values)).sum(axis=1)
    own = errors + code_lengths(words)[words].sum(axis=1)
    bits = np.log2(words.shape[1] * np.arange(_WINDOW, 0, -1.0)) + MATCH_BITS
    history = np.full((4, _WINDOW + len(words)), np.nan, np.float32)
    history[:, _WINDOW:] = values.T
    taken = np.arange(len(words))
    _choose_repeats(*(np.ascontiguousarray(a, np.float32) for a in (rows, own, bits)), history, taken)
    return taken


def _kernel_inputs(targets: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> list[np.ndarray]:
    levels = np.append(levels, np.full(256 - len(levels), np.inf))
    return [np.ascontiguousarray(array, np.float32) for array in (targets, weights, levels)]


@fused_helper
def winner(least: Any, best: Any) -> tuple[Any, Any]:
    """The least cost in any lane, and its place, where `best` holds the place of each lane's first lane."""
    cost, place = lane(least, 0), lane(best, 0)
    for n in range(1, LANES):
        if lane(least, n) < cost:
            cost, place = lane(least, n), lane(best, n) + np.float32(n)
    return cost, np.int64(place)


@fused_helper
def _best_level(target: float, weight: float, levels: Any, bits: Any, first: int) -> int:
    best, least = broadcast(0.0), broadcast(np.inf)
    for at in range(0, 256, LANES):
        miss = load(levels, at) - target
        cost = miss * miss * weight + load(bits, first + at)
        best, least = where(cost < least, np.float32(at), best), minimum(cost, least)
    return winner(least, best)[1]


@fused_kernel
def _choose_levels(targets: Any, weights: Any, levels: Any, bits: Any, chosen: Any) -> None:
    for n in range(len(targets)):
        chosen[n] = _best_level(targets[n], weights[n], levels, bits, np.int64(0))


@fused_kernel
def _choose_changes(targets: Any, weights: Any, levels: Any, bits: Any, guide: Any, chosen: Any) -> None:
    """`bits` holds the code twice over, since changes wrap around."""
    offset = 0
    for n in range(len(targets)):
        chosen[n] = _best_level(targets[n], weights[n], levels, bits, 256 - ((guide[n] + offset) & 255))
        offset = int(np.int64(chosen[n]) - np.int64(guide[n]))


@fused_kernel
def _choose_repeats(rows: Any, own: Any, bits: Any, history: Any, taken: Any) -> None:
    window, width = len(bits), history.shape[1]
    for n in range(len(own)):
        best, least = broadcast(0.0), broadcast(np.inf)
        for at in range(window - LANES, -1, -LANES):
            nearest = bits[at + LANES - 1]  # What a repeat from here or farther back costs at least.
            if own[n] <= nearest or (at & 127 == 0 and lanes_set(least <= nearest)):
                break
            a, b = load(history, n + at), load(history, width + n + at)
            c, d = load(history, 2 * width + n + at), load(history, 3 * width + n + at)
            cost = load(bits, at)
            for k in range(3):
                miss = a * rows[n, k, 0] + b * rows[n, k, 1] + c * rows[n, k, 2] + d * rows[n, k, 3]
                cost += miss * miss
            best, least = where(cost < least, np.float32(at), best), minimum(cost, least)
        lowest, place = winner(least, best)
        if lowest < own[n]:
            taken[n] = taken[n + place - window]
            for k in range(4):
                history[k, window + n] = history[k, n + place]
