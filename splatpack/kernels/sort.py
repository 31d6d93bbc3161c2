"""A stable, parallel radix sort of unsigned integer keys.

One pass on all threads deals the keys into buckets that fit the CPU's cache. Each bucket is then split
by its own leading bits until an insertion sort can finish, so equal or unused bits cost nothing.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from splatpack.errors import OptionError
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import parallel_map, split_rows

_BUCKETS = 1 << 10
_MAX_DIGIT_BITS = 13
_INSERTION_RUN = 24
_GRAIN = 1 << 17


def radix_argsort(keys: np.ndarray) -> np.ndarray:
    """The int64 indices that sort (n,) unsigned `keys`. Equal keys keep their order."""
    keys = np.asarray(keys)
    if keys.ndim != 1 or keys.dtype.kind != "u":
        raise OptionError(f"keys must be one row of unsigned integers, not {keys.dtype} {keys.shape}")
    keys = np.ascontiguousarray(keys, np.uint64)
    count = len(keys)
    if count <= _GRAIN // 4:
        dealt, order, ends = keys.copy(), np.arange(count), np.array([0, count])
    else:
        dealt, order, ends = _deal(keys)

    def finish(buckets: np.ndarray) -> None:
        largest = int(np.diff(buckets).max())
        spare = np.empty(largest, np.uint64), np.empty(largest, np.int64)
        stack = np.empty(2 * (largest // _INSERTION_RUN + 1), np.int64)
        _sort_buckets(dealt, order, buckets, *spare, stack, np.empty(1 << _MAX_DIGIT_BITS, np.int64))

    cuts = np.unique(np.searchsorted(ends, [*range(0, count, _GRAIN), count]))
    parallel_map(finish, [ends[first : last + 1] for first, last in pairwise(cuts)])
    return order


def _deal(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The keys grouped into buckets, where each came from, and the buckets' boundaries."""
    # The buckets span the middle of a sample, so that a few extreme keys cannot crowd the rest into one.
    sample = np.sort(keys[:: len(keys) // 512])
    low, high = sample[16], sample[-17]
    shift = np.uint64((int(high - low) // _BUCKETS).bit_length())
    sizes = np.zeros((-(-len(keys) // _GRAIN), _BUCKETS), np.int64)
    split_rows(lambda a, b: _count(keys[a:b], low, shift, sizes[a // _GRAIN]), len(keys), _GRAIN)
    ends = np.concatenate([[0], sizes.sum(axis=0).cumsum()])
    cursors = ends[:-1] + sizes.cumsum(axis=0) - sizes
    dealt, order = np.empty_like(keys), np.empty(len(keys), np.int64)
    split_rows(
        lambda a, b: _scatter(keys[a:b], a, low, shift, cursors[a // _GRAIN], dealt, order), len(keys), _GRAIN
    )
    return dealt, order, ends


@helper
def _bucket(key: np.uint64, low: np.uint64, shift: np.uint64) -> np.uint64:
    bucket = (key - low) >> shift if key > low else np.uint64(0)
    return bucket if bucket < np.uint64(_BUCKETS) else np.uint64(_BUCKETS - 1)


@kernel
def _count(keys: np.ndarray, low: np.uint64, shift: np.uint64, sizes: np.ndarray) -> None:
    for i in range(len(keys)):
        sizes[_bucket(keys[i], low, shift)] += 1


@kernel
def _scatter(
    keys: np.ndarray,
    first: int,
    low: np.uint64,
    shift: np.uint64,
    cursors: np.ndarray,
    dealt: np.ndarray,
    order: np.ndarray,
) -> None:
    for i in range(len(keys)):
        bucket = _bucket(keys[i], low, shift)
        slot = np.uint64(cursors[bucket])
        cursors[bucket] += 1
        dealt[slot], order[slot] = keys[i], first + i


@kernel
def _sort_buckets(
    keys: np.ndarray,
    order: np.ndarray,
    ends: np.ndarray,
    spare_keys: np.ndarray,
    spare_order: np.ndarray,
    stack: np.ndarray,
    cursors: np.ndarray,
) -> None:
    # Unsigned indices spare Numba's test for negative ones.
    one = np.uint64(1)
    for bucket in range(len(ends) - 1):
        stack[0], stack[1] = ends[bucket], ends[bucket + 1]
        depth = 2 if stack[1] - stack[0] > _INSERTION_RUN else 0
        while depth:
            depth -= 2
            start, stop = np.uint64(stack[depth]), np.uint64(stack[depth + 1])
            low = high = keys[start]
            for i in range(start, stop):
                key = keys[i]
                low, high = key if key < low else low, key if key > high else high
                spare_keys[i - start], spare_order[i - start] = key, order[i]
            if low == high:
                continue
            size, shift = stop - start, np.uint64(0)
            limit = size + size if size < np.uint64(len(cursors) // 2) else np.uint64(len(cursors))
            while (high - low) >> shift >= limit:
                shift += one
            digits = ((high - low) >> shift) + one
            for digit in range(digits):
                cursors[digit] = 0
            for i in range(size):
                cursors[(spare_keys[i] - low) >> shift] += 1
            total = np.int64(start)
            for digit in range(digits):
                run, cursors[digit] = cursors[digit], total
                if run > _INSERTION_RUN:
                    stack[depth], stack[depth + 1] = total, total + run
                    depth += 2
                total += run
            for i in range(size):
                digit = (spare_keys[i] - low) >> shift
                slot = np.uint64(cursors[digit])
                cursors[digit] += 1
                keys[slot], order[slot] = spare_keys[i], spare_order[i]
        start = np.uint64(ends[bucket])
        for i in range(start + one, np.uint64(ends[bucket + 1])):
            key, index, slot = keys[i], order[i], np.uint64(i)
            while slot > start and keys[slot - one] > key:
                keys[slot], order[slot] = keys[slot - one], order[slot - one]
                slot -= one
            keys[slot], order[slot] = key, index
