"""A stable, parallel radix sort of unsigned integer keys.

A counting pass on all threads deals the keys by their leading 16 bits into buckets that fit the CPU's
cache. In a bucket the remaining bits are one wide digit: joined to the row's number in a single word, it
is put in order by NumPy's vectorised sort, which that makes stable.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from splatpack.errors import OptionError
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import parallel_map, split_rows

_DIGITS = 1 << 16
_BUCKET_ROWS = 1 << 14
_MAX_BUCKETS = 1 << 11
_SAMPLES_PER_BUCKET = 16
_GRAIN = 1 << 17


def radix_argsort(keys: np.ndarray) -> np.ndarray:
    """The int64 indices that sort (n,) unsigned `keys`. Equal keys keep their order."""
    keys = np.asarray(keys)
    if keys.ndim != 1 or keys.dtype.kind != "u":
        raise OptionError(f"keys must be one row of unsigned integers, not {keys.dtype} {keys.shape}")
    keys = np.ascontiguousarray(keys, np.uint64)
    count = len(keys)
    if count <= 2 * _BUCKET_ROWS:
        dealt, order, ends = keys.copy(), np.arange(count), np.array([0, count])
    else:
        dealt, order, ends = _deal(keys)

    def finish(buckets: list[int]) -> None:
        for start, stop in pairwise(buckets):
            if stop - start > 1:
                _sort_bucket(dealt[start:stop], order[start:stop])

    cuts = sorted(set(np.searchsorted(ends, [*range(0, count, _GRAIN // 2), count]).tolist()))
    parallel_map(finish, [ends[first : last + 1].tolist() for first, last in pairwise(cuts)])
    return order


def _deal(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The keys grouped into buckets, where each came from, and the buckets' boundaries."""
    # Digits span the middle of a sample, so that a few extreme keys cannot crowd the rest into one.
    # Neighbouring digits share a bucket until it is full.
    wanted = min(len(keys) // _BUCKET_ROWS, _MAX_BUCKETS)
    sample = np.sort(keys[:: len(keys) // max(512, wanted * _SAMPLES_PER_BUCKET)])
    low, high = sample[len(sample) // 64], sample[-len(sample) // 64]
    shift = np.uint64((int(high - low) // _DIGITS).bit_length())
    firsts = (sample[:: len(sample) // wanted].clip(low, high) - low) >> shift
    spans = np.diff(firsts.astype(np.int64), prepend=0, append=_DIGITS)
    digits = (low, shift, np.arange(len(spans), dtype=np.uint16).repeat(spans))

    sizes = np.zeros((-(-len(keys) // _GRAIN), len(spans)), np.int64)
    split_rows(lambda a, b: _count(keys[a:b], *digits, sizes[a // _GRAIN]), len(keys), _GRAIN)
    ends = np.concatenate([[0], sizes.sum(axis=0).cumsum()])
    cursors = ends[:-1] + sizes.cumsum(axis=0) - sizes
    dealt, order = np.empty_like(keys), np.empty(len(keys), np.int64)
    split_rows(
        lambda a, b: _scatter(keys[a:b], *digits, a, cursors[a // _GRAIN], dealt, order), len(keys), _GRAIN
    )
    return dealt, order, ends


def _sort_bucket(keys: np.ndarray, order: np.ndarray) -> None:
    """Puts `order` in the order of `keys`, which it may shuffle."""
    low, row_bits = keys.min(), (len(keys) - 1).bit_length()
    key_bits, digit_bits = int(keys.max() - low).bit_length(), 64 - row_bits
    if not key_bits:
        return
    words = np.empty_like(keys)

    def sort_by(shift: int, *arrays: np.ndarray) -> None:
        _join(keys, low, np.uint64(shift), np.uint64(row_bits), words)
        words.sort()
        for array in arrays:
            _permute(words, np.uint64(2**row_bits - 1), array.view(np.int64), np.empty_like(order))

    if key_bits <= digit_bits:
        return sort_by(0, order)
    # The leading digit nearly always decides. If it does not, go through all digits from the last.
    sort_by(key_bits - digit_bits, order, keys)
    if (keys[1:] < keys[:-1]).any():
        for shift in range(0, key_bits, digit_bits):
            sort_by(shift, order, keys)


@helper
def _bucket(key: np.uint64, low: np.uint64, shift: np.uint64, buckets: np.ndarray) -> np.uint16:
    digit = (key - low) >> shift if key > low else np.uint64(0)
    return buckets[digit if digit < np.uint64(_DIGITS) else np.uint64(_DIGITS - 1)]


@kernel
def _count(
    keys: np.ndarray, low: np.uint64, shift: np.uint64, buckets: np.ndarray, sizes: np.ndarray
) -> None:
    for i in range(len(keys)):
        sizes[_bucket(keys[i], low, shift, buckets)] += 1


@kernel
def _scatter(
    keys: np.ndarray,
    low: np.uint64,
    shift: np.uint64,
    buckets: np.ndarray,
    first: int,
    cursors: np.ndarray,
    dealt: np.ndarray,
    order: np.ndarray,
) -> None:
    for i in range(len(keys)):
        bucket = _bucket(keys[i], low, shift, buckets)
        slot = np.uint64(cursors[bucket])
        cursors[bucket] += 1
        dealt[slot], order[slot] = keys[i], first + i


@kernel
def _join(keys: np.ndarray, low: np.uint64, shift: np.uint64, row_bits: np.uint64, words: np.ndarray) -> None:
    for i in range(len(keys)):
        words[i] = (keys[i] - low) >> shift << row_bits | np.uint64(i)


@kernel
def _permute(words: np.ndarray, row_mask: np.uint64, values: np.ndarray, spare: np.ndarray) -> None:
    for i in range(len(words)):
        spare[i] = values[i]
    for i in range(len(words)):
        values[i] = spare[words[i] & row_mask]
