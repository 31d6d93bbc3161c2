"""Triples packed into one word each, relative to the float32 bounds of their chunk of rows."""

from __future__ import annotations

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.checks import as_array, check_range, result_array
from splatpack.kernels.ranges import rounded_steps
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows

CHUNK_ROWS = 256

Bits = tuple[int, int, int]
_INFINITY = 0x7F800000


def pack_chunks(
    values: np.ndarray, bits: Bits = (11, 10, 11), chunk: int = CHUNK_ROWS, empty: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """(n,) uint32 words and (chunks, 2, 3) float32 minima and maxima for (n, 3) `values`.

    The first column takes the highest bits. A finite value moves by at most half a step of its chunk. Other
    values do not widen the bounds: +inf becomes the maximum, and -inf and NaN the minimum. Both bounds of
    a column with no finite value are `empty`.
    """
    values = as_array(values, np.float32, "values", 3)
    widths = _check_layout(bits, chunk)
    words = np.empty(len(values), np.uint32)
    bounds = np.empty((-(-len(values) // chunk), 2, 3), np.float32)

    def pack(start: int, stop: int) -> None:
        flat = values[start:stop].reshape(-1)
        _pack(flat, *widths, int(chunk), np.float32(empty), bounds[start // chunk :], words[start:stop])

    split_rows(pack, len(values), _grain(chunk))
    return words, bounds


def unpack_chunks(
    words: np.ndarray,
    bounds: np.ndarray,
    bits: Bits = (11, 10, 11),
    chunk: int = CHUNK_ROWS,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The (n, 3) float32 values: `min + field * ((max - min) / (2^bits - 1))`, worked out in float64."""
    words, bounds = as_array(words, np.uint32, "words"), as_array(bounds, np.float32, "bounds", 2, 3)
    widths = _check_layout(bits, chunk)
    if len(bounds) != -(-len(words) // chunk):
        raise OptionError(f"{len(bounds)} bounds do not fit {len(words)} words in chunks of {chunk}")
    values = result_array(out, (len(words), 3))

    def unpack(start: int, stop: int) -> None:
        flat = values[start:stop].reshape(-1)
        _unpack(words[start:stop], *widths, int(chunk), bounds[start // chunk :], flat)

    split_rows(unpack, len(words), _grain(chunk))
    return values


def _check_layout(bits: Bits, chunk: int) -> list[int]:
    check_range("chunk", chunk, 1, 1 << 30)
    if len(bits) != 3 or min(bits) < 1 or sum(bits) > 32:
        raise OptionError(f"bits must be three widths that add up to at most 32, not {bits}")
    return [int(width) for width in bits]


def _grain(chunk: int) -> int:
    return chunk * max(1, (1 << 16) // chunk)


@helper
def _ordered(bits: int) -> np.int32:
    """Turns a float's bits into an integer that sorts as the float does, and back. Such minima vectorise."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@helper
def _widen(low: np.int32, high: np.int32, value: np.float32) -> tuple[np.int32, np.int32]:
    bits = np.float32(value).view(np.int32)
    finite = np.int32(bits & _INFINITY) != np.int32(_INFINITY)
    least = _ordered(bits) if finite else np.int32(_INFINITY)
    most = _ordered(bits) if finite else np.int32(-_INFINITY - 1)
    return least if least < low else low, most if most > high else high


@helper
def _store_bounds(
    bounds: np.ndarray, chunk: int, axis: int, low: np.int32, high: np.int32, empty: np.float32, top: float
) -> tuple[float, float]:
    """Gives the minimum, and the levels in one unit."""
    least = np.int32(_ordered(low)).view(np.float32) if low <= high else empty
    most = np.int32(_ordered(high)).view(np.float32) if low <= high else empty
    bounds[chunk, 0, axis], bounds[chunk, 1, axis] = least, most
    return np.float64(least), top / (np.float64(most) - least) if most > least else 0.0


@kernel
def _pack(
    values: np.ndarray,
    x_bits: int,
    y_bits: int,
    z_bits: int,
    chunk: int,
    empty: np.float32,
    bounds: np.ndarray,
    words: np.ndarray,
) -> None:
    x_top, y_top, z_top = (1 << x_bits) - 1.0, (1 << y_bits) - 1.0, (1 << z_bits) - 1.0
    for start in range(0, len(words), chunk):
        part, packed = values[3 * start : 3 * (start + chunk)], words[start : start + chunk]
        x_low = y_low = z_low = np.int32(_INFINITY)
        x_high = y_high = z_high = np.int32(-_INFINITY - 1)
        for i in range(len(packed)):
            x_low, x_high = _widen(x_low, x_high, part[3 * i])
            y_low, y_high = _widen(y_low, y_high, part[3 * i + 1])
            z_low, z_high = _widen(z_low, z_high, part[3 * i + 2])
        x_min, x_scale = _store_bounds(bounds, start // chunk, np.int64(0), x_low, x_high, empty, x_top)
        y_min, y_scale = _store_bounds(bounds, start // chunk, np.int64(1), y_low, y_high, empty, y_top)
        z_min, z_scale = _store_bounds(bounds, start // chunk, np.int64(2), z_low, z_high, empty, z_top)
        for i in range(len(packed)):
            x = np.int32(rounded_steps((part[3 * i] - x_min) * x_scale, x_top))
            y = np.int32(rounded_steps((part[3 * i + 1] - y_min) * y_scale, y_top))
            z = np.int32(rounded_steps((part[3 * i + 2] - z_min) * z_scale, z_top))
            packed[i] = x << ((y_bits + z_bits) & 31) | y << (z_bits & 31) | z


@kernel
def _unpack(
    words: np.ndarray,
    x_bits: int,
    y_bits: int,
    z_bits: int,
    chunk: int,
    bounds: np.ndarray,
    values: np.ndarray,
) -> None:
    x_top, y_top, z_top = (1 << x_bits) - 1, (1 << y_bits) - 1, (1 << z_bits) - 1
    for start in range(0, len(words), chunk):
        part, packed = values[3 * start : 3 * (start + chunk)], words[start : start + chunk]
        c = start // chunk
        x_min = np.float64(bounds[c, 0, 0])
        y_min = np.float64(bounds[c, 0, 1])
        z_min = np.float64(bounds[c, 0, 2])
        x_step = (bounds[c, 1, 0] - x_min) / x_top
        y_step = (bounds[c, 1, 1] - y_min) / y_top
        z_step = (bounds[c, 1, 2] - z_min) / z_top
        for i in range(len(packed)):
            part[3 * i] = x_min + np.int32((packed[i] >> ((y_bits + z_bits) & 31)) & x_top) * x_step
            part[3 * i + 1] = y_min + np.int32((packed[i] >> (z_bits & 31)) & y_top) * y_step
            part[3 * i + 2] = z_min + np.int32(packed[i] & z_top) * z_step
