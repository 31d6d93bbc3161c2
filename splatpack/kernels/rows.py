"""Moving and testing whole rows of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.checks import as_array
from splatpack.runtime.jit import intrinsic, kernel
from splatpack.runtime.threads import split_rows

_LARGEST = float(np.finfo(np.float32).max)
_PREFETCH_ROWS = 24


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]` for indices from 0 to n - 1, on all threads, asking memory for each row ahead of time."""
    array, rows = np.ascontiguousarray(array), as_array(rows, np.int64, "rows")
    if array.dtype.hasobject or (len(rows) and not 0 <= rows.min() <= rows.max() < len(array)):
        raise OptionError(f"rows must index an array of numbers, from 0 to {len(array) - 1}")
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    if taken.size:
        width, start = taken[:1].nbytes, array.ctypes.data
        split_rows(lambda a, b: _take(start, rows[a:b], width, taken[a:b].ctypes.data), len(rows))
    return taken


def copy_columns(source: np.ndarray, target: np.ndarray) -> None:
    """`target[...] = source` for narrow (n, k) slices of one type, moving each row as one item."""
    if source.size:
        row = np.dtype((np.void, source.shape[1] * source.itemsize))
        target.view(row)[...] = source.view(row)


def finite_rows(*arrays: np.ndarray, low: float = -_LARGEST, high: float = _LARGEST) -> np.ndarray:
    """A mask of the rows whose float32 values are all finite, in every one of `arrays`.

    An infinite `low` or `high` lets that infinity pass. NaN never passes.
    """
    keep = np.ones(len(arrays[0]), np.bool_)
    for array in arrays:
        if len(array) != len(keep):
            raise OptionError(f"arrays of {len(keep)} and {len(array)} rows do not belong together")
        values = np.ascontiguousarray(array, np.float32).reshape(-1)
        _clear_outside(values, np.float32(low), np.float32(high), keep)
    return keep


@kernel
def _clear_outside(values: np.ndarray, low: np.float32, high: np.float32, keep: np.ndarray) -> None:
    inside = True
    for i in range(len(values)):
        inside &= (values[i] >= low) & (values[i] <= high)
    if not inside:
        width = len(values) // len(keep)
        for i in range(len(values)):
            if not (values[i] >= low and values[i] <= high):
                keep[i // width] = False


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), word(0), word(3), word(1)])

    return types.void(types.int64), build


@intrinsic
def _copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    from numba import types
    from numba.core import cgutils

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        into, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, into, start, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@kernel
def _take(source: int, rows: np.ndarray, width: int, target: int) -> None:
    for i in range(len(rows)):
        if i + _PREFETCH_ROWS < len(rows):
            ahead = source + rows[i + _PREFETCH_ROWS] * width
            for offset in range(0, width, 64):
                _prefetch(ahead + offset)
            _prefetch(ahead + width - 1)
        _copy_bytes(target + i * width, source + rows[i] * width, width)
