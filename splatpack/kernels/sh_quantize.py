"""Ways to store higher SH, shape (n, 3, k), in fewer bits. For half floats see `to_half`."""

from __future__ import annotations

import math

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.checks import as_array, check_range, result_array
from splatpack.kernels.ranges import dequantize, quantize
from splatpack.kernels.rows import copy_columns
from splatpack.kernels.simd import LANES, load, store_within
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows

MAX_CODEBOOK = 1 << 16

_TILE_ROWS = 32


def sh_byte_range(limit: float) -> tuple[float, float]:
    """The levels of the bytes 0 and 255 in `quantize_sh`."""
    return -limit, limit * 127 / 128


def quantize_sh(sh_rest: np.ndarray, limit: float = 1.0) -> np.ndarray:
    """Bytes in steps of `limit` / 128, from -`limit` up. The byte 128 is exactly zero."""
    return quantize(sh_rest, *sh_byte_range(limit), 8)


def dequantize_sh(codes: np.ndarray, limit: float = 1.0, out: np.ndarray | None = None) -> np.ndarray:
    return dequantize(codes, *sh_byte_range(limit), 8, out)


def pack_spz_sh(sh_rest: np.ndarray, bits: tuple[int, int] = (5, 4)) -> np.ndarray:
    """SPZ's (n, k, 3) bytes over -1..1, keeping `bits[0]` bits of band 1 and `bits[1]` of the others."""
    return pack_spz_sh_counting(sh_rest, bits)[0]


def pack_spz_sh_counting(sh_rest: np.ndarray, bits: tuple[int, int]) -> tuple[np.ndarray, int]:
    """As `pack_spz_sh`, with the number of values outside ±1."""
    sh_rest = _as_sh(sh_rest)
    for width in bits:
        check_range("SH bits", width, 1, 8)
    count, _, k = sh_rest.shape
    steps = np.where(np.arange(k) < 3, 256 >> bits[0], 256 >> bits[1]).astype(np.float32)
    steps = np.tile(steps, 3 * _TILE_ROWS)
    codes = np.empty((count, k, 3), np.uint8)

    def pack(start: int, stop: int) -> int:
        flat, out = sh_rest[start:stop].reshape(-1), codes[start:stop].reshape(-1)
        return _pack_spz(flat, k, steps, 128 / steps, np.empty(len(steps), np.uint8), out)

    return codes, sum(split_rows(pack, count if k else 0))


def unpack_spz_sh(codes: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The (n, 3, k) coefficients of SPZ's (n, k, 3) bytes."""
    if np.ndim(codes) != 3 or codes.shape[2] != 3 or codes.dtype != np.uint8:
        raise OptionError(f"codes have shape {np.shape(codes)}, expected bytes of shape (n, k, 3)")
    codes, (count, k, _) = np.ascontiguousarray(codes), codes.shape
    sh_rest = result_array(out, (count, 3, k))

    def unpack(start: int, stop: int) -> None:
        planes = np.empty((3, _TILE_ROWS * k + LANES), np.float32)
        _unpack_spz(codes[start:stop].reshape(-1), k, planes, sh_rest[start:stop].reshape(-1))

    split_rows(unpack, count if k else 0)
    return sh_rest


def change_sh_degree(sh_rest: np.ndarray, degree: int) -> np.ndarray:
    """Each channel cut, or padded with zeros, to a degree from 0 to 4."""
    sh_rest = _as_sh(sh_rest)
    check_range("degree", degree, 0, 4)
    changed = np.zeros((len(sh_rest), 3, (degree + 1) ** 2 - 1), np.float32)
    shared = min(changed.shape[2], sh_rest.shape[2])
    copy_columns(_channels(sh_rest)[:, :shared], _channels(changed)[:, :shared])
    return changed


def sh_energy(sh_rest: np.ndarray) -> np.ndarray:
    """The mean squared colour that higher SH adds to each splat, over all directions and channels."""
    sh_rest = _as_sh(sh_rest)
    return np.einsum("nck,nck->n", sh_rest, sh_rest) / np.float32(12 * math.pi)


def drop_weak_sh(sh_rest: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the splats whose `sh_energy` reaches `threshold`, and the SH of those splats alone."""
    sh_rest = _as_sh(sh_rest)
    kept = sh_energy(sh_rest) >= threshold
    return kept, sh_rest[kept]


def sh_codebook(
    sh_rest: np.ndarray, size: int, weights: np.ndarray | None = None, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """A weighted k-means codebook of at most `size` entries, (entries, 3, k), and (n,) uint16 labels."""
    from splatpack.kernels.clustering import kmeans, nearest_centre

    sh_rest = _as_sh(sh_rest)
    check_range("size", size, 1, MAX_CODEBOOK)
    count, _, k = sh_rest.shape
    if not sh_rest.size:
        return np.zeros((1, 3, k), np.float32), np.zeros(count, np.uint16)
    points = sh_rest.reshape(count, 3 * k)
    centres = kmeans(points, min(size, count), weights=weights, seed=seed)
    return centres.reshape(-1, 3, k), nearest_centre(points, centres).astype(np.uint16)


def _as_sh(sh_rest: np.ndarray) -> np.ndarray:
    return as_array(sh_rest, np.float32, "sh_rest", 3, np.shape(sh_rest)[-1])


def _channels(sh_rest: np.ndarray) -> np.ndarray:
    return sh_rest.reshape(3 * len(sh_rest), sh_rest.shape[2])


@kernel
def _pack_spz(
    values: np.ndarray, k: int, steps: np.ndarray, scales: np.ndarray, tile: np.ndarray, codes: np.ndarray
) -> int:
    """Rounds a tile of rows in one long vector loop, then interleaves its channels."""
    clipped = 0
    for start in range(0, len(values), len(tile)):
        part, out = values[start : start + len(tile)], codes[start : start + len(tile)]
        outside = np.int32(0)
        for j in range(len(part)):
            outside = np.int32(outside + (abs(part[j]) > np.float32(1)))
            level = np.rint(part[j] * scales[j]) * steps[j] + np.float32(128)
            level = level if level > np.float32(0) else np.float32(0)
            tile[j] = np.int32(level if level < np.float32(255) else np.float32(255))
        clipped += int(outside)
        for row in range(0, len(part), 3 * k):
            for j in range(k):
                source, target = np.uint64(row + j), np.uint64(row + 3 * j)
                out[target] = tile[source]
                out[target + np.uint64(1)] = tile[source + np.uint64(k)]
                out[target + np.uint64(2)] = tile[source + np.uint64(2 * k)]
    return clipped


@kernel
def _unpack_spz(codes: np.ndarray, k: int, planes: np.ndarray, values: np.ndarray) -> None:
    """Splits a tile of rows into its channels in one long vector loop, then copies each row's runs."""
    red, green, blue = planes[0], planes[1], planes[2]
    step, one = np.float32(1 / 128), np.float32(1)
    for start in range(0, len(codes), 3 * k * _TILE_ROWS):
        part = codes[start : start + 3 * k * _TILE_ROWS]
        for j in range(len(part) // 3):
            red[j] = np.float32(part[3 * j]) * step - one
            green[j] = np.float32(part[3 * j + 1]) * step - one
            blue[j] = np.float32(part[3 * j + 2]) * step - one
        # A vector overshoots the end of its run, and the next run overwrites the excess.
        for row in range(0, len(part) // 3, k):
            for channel in range(3):
                for j in range(0, k, LANES):
                    vector = load(planes, channel * planes.shape[1] + row + j)
                    store_within(values, start + 3 * row + channel * k + j, vector)
