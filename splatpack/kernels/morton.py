"""Morton (Z-order) codes of 21 bits an axis, and the spatial order that they give.

Bit j of x is bit 3j of a code, of y bit 3j + 1, and of z bit 3j + 2.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.checks import as_array
from splatpack.kernels.sort import radix_argsort
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows

MORTON_BITS = 21
_SAMPLE_ROWS = 1 << 11


def morton_encode(cells: np.ndarray) -> np.ndarray:
    """The uint64 codes of (n, 3) integer cells. Raises `OptionError` for a cell outside 0 .. 2²¹ - 1."""
    cells = np.asarray(cells)
    if cells.dtype.kind not in "iu" or (cells.size and (cells.min() < 0 or int(cells.max()) >> MORTON_BITS)):
        raise OptionError(f"Morton cells must be integers from 0 to {2**MORTON_BITS - 1}")
    cells = as_array(cells, np.uint32, "cells", 3)
    codes = np.empty(len(cells), np.uint64)
    split_rows(lambda a, b: _encode(cells[a:b].reshape(-1), codes[a:b]), len(cells))
    return codes


def morton_decode(codes: np.ndarray) -> np.ndarray:
    """The (n, 3) uint32 cells of (n,) codes. The top bit of a code is ignored."""
    codes = as_array(codes, np.uint64, "codes")
    cells = np.empty((len(codes), 3), np.uint32)
    split_rows(lambda a, b: _decode(codes[a:b], cells[a:b].reshape(-1)), len(codes))
    return cells


@dataclass(frozen=True)
class MortonGrid:
    """Cubic cells over the dense part of a scene, and cells that grow with distance around it.

    The dense cube is 2¹⁸ cells wide however far the outliers lie. Keys order splats; they cannot be decoded.
    """

    corner: tuple[float, float, float]
    size: float

    @classmethod
    def fit(cls, positions: np.ndarray) -> MortonGrid:
        """The grid for (n, 3) positions, or for a sample of them. Rows that are not finite are ignored."""
        sample = np.asarray(positions)
        sample = as_array(sample[:: max(1, len(sample) // _SAMPLE_ROWS)], np.float32, "positions", 3)
        axes = np.sort(sample[np.isfinite(sample).all(axis=1)].T.copy()).astype(np.float64)
        if not axes.size:
            return cls((0.0, 0.0, 0.0), 1.0)
        ranks = np.rint(np.array([0, 0.01, 0.25, 0.75, 0.99, 1]) * (axes.shape[1] - 1)).astype(int)
        least, low, lower, upper, high, most = axes[:, ranks].T
        # Outliers may be more than 1% of a scene, so the quartiles have a say too.
        if reach := 16 * (upper - lower).max():
            low, high = np.maximum(low, lower - reach), np.minimum(high, upper + reach)
        extent = high - low if (high > low).any() else most - least
        x, y, z = (low - extent / 4).clip(-3e38, 3e38).tolist()
        return cls((x, y, z), float(np.clip(1.5 * extent.max() or 1.0, 1e-30, 1e38)))

    def keys(self, positions: np.ndarray) -> np.ndarray:
        """One uint64 key for each of (n, 3) positions. A NaN coordinate counts as -inf."""
        positions = as_array(positions, np.float32, "positions", 3)
        keys = np.empty(len(positions), np.uint64)
        frame = tuple(np.float32(value) for value in (*self.corner, 1 / self.size))
        split_rows(lambda a, b: _keys(positions[a:b].reshape(-1), *frame, keys[a:b]), len(keys))
        return keys


def morton_order(positions: np.ndarray) -> np.ndarray:
    """The int64 indices that put (n, 3) positions in Morton order. Stable, and unspoilt by far outliers."""
    return radix_argsort(MortonGrid.fit(positions).keys(positions))


@helper
def _spread(cell: np.uint64) -> np.uint64:
    cell = (cell | cell << np.uint64(32)) & np.uint64(0x001F00000000FFFF)
    cell = (cell | cell << np.uint64(16)) & np.uint64(0x001F0000FF0000FF)
    cell = (cell | cell << np.uint64(8)) & np.uint64(0x100F00F00F00F00F)
    cell = (cell | cell << np.uint64(4)) & np.uint64(0x10C30C30C30C30C3)
    return (cell | cell << np.uint64(2)) & np.uint64(0x1249249249249249)


@helper
def interleave(x: int, y: int, z: int) -> np.uint64:
    """For kernels: the code of one cell."""
    return (
        _spread(np.uint64(x)) | _spread(np.uint64(y)) << np.uint64(1) | _spread(np.uint64(z)) << np.uint64(2)
    )


@helper
def deinterleave(code: np.uint64, axis: int) -> np.uint64:
    """For kernels: one coordinate of a code's cell."""
    code = (code >> np.uint64(axis)) & np.uint64(0x1249249249249249)
    code = (code | code >> np.uint64(2)) & np.uint64(0x10C30C30C30C30C3)
    code = (code | code >> np.uint64(4)) & np.uint64(0x100F00F00F00F00F)
    code = (code | code >> np.uint64(8)) & np.uint64(0x001F0000FF0000FF)
    code = (code | code >> np.uint64(16)) & np.uint64(0x001F00000000FFFF)
    return (code | code >> np.uint64(32)) & np.uint64(0x1FFFFF)


@helper
def _cell(offset: np.float32) -> int | np.integer:
    """Linear within two cube widths of the corner, then 2¹⁴ cells for each doubling of the distance."""
    distance = abs(offset) if abs(offset) < np.float32(2.0**32) else np.float32(2.0**32)
    near = np.int32(distance * np.float32(1 << 18)) if distance < np.float32(2) else np.int32(0)
    far = (1 << 19) + ((np.float32(distance).view(np.int32) - 0x40000000) >> 9)
    steps = near if distance < np.float32(2) else far
    return (1 << 20) + steps if offset >= np.float32(0) else (1 << 20) - 1 - steps


@kernel
def _keys(
    positions: np.ndarray, x: np.float32, y: np.float32, z: np.float32, scale: np.float32, keys: np.ndarray
) -> None:
    for i in range(len(keys)):
        keys[i] = interleave(
            _cell((positions[3 * i] - x) * scale),
            _cell((positions[3 * i + 1] - y) * scale),
            _cell((positions[3 * i + 2] - z) * scale),
        )


@kernel
def _encode(cells: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = interleave(cells[3 * i], cells[3 * i + 1], cells[3 * i + 2])


@kernel
def _decode(codes: np.ndarray, cells: np.ndarray) -> None:
    for i in range(len(codes)):
        for axis in range(3):
            cells[3 * i + axis] = deinterleave(codes[i], axis)
