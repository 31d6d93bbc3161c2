"""Uniform quantisers: evenly spaced levels from `low` to `high`, both included."""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.checks import check_range, map_values, result_array
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows

_LARGEST = float(np.finfo(np.float32).max)


def quantize(values: np.ndarray, low: Any, high: Any, bits: int) -> np.ndarray:
    """Codes of 1 to 32 `bits` for float32 `values`, in the smallest unsigned type that holds them.

    `low` and `high` are numbers, or one for each column of the last axis. A value in range moves by at most
    half a step, (high - low) / (2^bits - 1) / 2. Others go to the nearer end. NaN, and any value in a range
    without extent, gives 0.
    """
    return quantize_counting(values, low, high, bits)[0]


def quantize_counting(values: np.ndarray, low: Any, high: Any, bits: int = 8) -> tuple[np.ndarray, int]:
    """As `quantize`, with the number of values that lay more than half a step out of range."""
    values = np.asarray(values, np.float32, order="C")
    low, high, top = _check_levels(low, high, bits, values.shape)
    scale = np.divide(top, high - low, out=np.zeros_like(low), where=high > low)
    codes = np.empty(values.shape, np.min_scalar_type(int(top)))
    if not low.ndim:
        return codes, sum(map_values(_quantize, values, codes, float(low), float(scale), top))
    table, out = values.reshape(-1, len(low)), codes.reshape(-1, len(low))
    clipped = split_rows(lambda a, b: _quantize_columns(table[a:b], low, scale, top, out[a:b]), len(out))
    return codes, sum(clipped)


def dequantize(
    codes: np.ndarray, low: Any, high: Any, bits: int, out: np.ndarray | None = None
) -> np.ndarray:
    """The float32 levels of unsigned `codes`: `low + code * ((high - low) / (2^bits - 1))` in float64."""
    codes = np.asarray(codes, order="C")
    if codes.dtype.kind not in "iu":
        raise OptionError(f"codes must be integers, not {codes.dtype}")
    low, high, top = _check_levels(low, high, bits, codes.shape)
    step, out = (high - low) / top, result_array(out, codes.shape)
    if not low.ndim:
        map_values(_dequantize, codes, out, float(low), float(step))
    else:
        table, levels = codes.reshape(-1, len(low)), out.reshape(-1, len(low))
        split_rows(lambda a, b: _dequantize_columns(table[a:b], low, step, levels[a:b]), len(table))
    return out


def look_up(
    codes: np.ndarray, table: np.ndarray, columns: np.ndarray | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """`table[codes[:, columns]]` for (n, w) bytes and 256 float32 levels. `out` may group a row's values."""
    codes, table = np.ascontiguousarray(codes), np.ascontiguousarray(table, np.float32)
    if codes.ndim != 2 or codes.dtype != np.uint8 or table.shape != (256,):
        raise OptionError("look_up takes (n, w) uint8 codes and a table of 256 levels")
    picks = np.arange(codes.shape[1], dtype=np.uint32) if columns is None else np.array(columns, np.uint32)
    if picks.ndim != 1 or (picks >= codes.shape[1]).any():
        raise OptionError(f"columns must lie below {codes.shape[1]}")
    shape = (len(codes), len(picks))
    out = result_array(out, out.shape if out is not None and out.size == shape[0] * shape[1] else shape)
    levels = out.reshape(shape)
    split_rows(lambda a, b: _look_up(codes[a:b], picks, table, levels[a:b]), len(codes))
    return out


def _check_levels(low: Any, high: Any, bits: int, shape: tuple[int, ...]) -> tuple[Any, Any, float]:
    check_range("bits", bits, 1, 32)
    low, high = np.array(low, np.float64), np.array(high, np.float64)
    if {low.shape, high.shape} - {(), shape[-1:]} or not (low.size and high.size):
        raise OptionError(f"low and high must be numbers, or one for each column of {shape}")
    if low.shape != high.shape:
        low, high = low + np.zeros_like(high), high + np.zeros_like(low)
    if not ((low >= -_LARGEST) & (low <= high) & (high <= _LARGEST)).all():
        raise OptionError("low and high must be finite, with low <= high")
    return low, high, float(2 ** int(bits) - 1)


@helper
def rounded_steps(steps: float, top: float) -> float:
    """For kernels: `steps` rounded half up and held to 0 .. `top`, once cast to an integer. NaN gives 0."""
    steps = steps if steps > 0.0 else 0.0
    return (steps if steps < top else top) + 0.5


@kernel
def _quantize(values: np.ndarray, low: float, scale: float, top: float, codes: np.ndarray) -> int:
    clipped = 0
    for i in range(len(values)):
        steps = (values[i] - low) * scale
        clipped += (steps < -0.5) | (steps > top + 0.5)
        codes[i] = rounded_steps(steps, top)
    return clipped


@kernel
def _quantize_columns(
    values: np.ndarray, low: np.ndarray, scale: np.ndarray, top: float, codes: np.ndarray
) -> int:
    clipped = 0
    for i in range(len(values)):
        for j in range(len(low)):
            steps = (values[i, j] - low[j]) * scale[j]
            clipped += (steps < -0.5) | (steps > top + 0.5)
            codes[i, j] = rounded_steps(steps, top)
    return clipped


@kernel
def _dequantize(codes: np.ndarray, low: float, step: float, values: np.ndarray) -> None:
    for i in range(len(codes)):
        values[i] = low + codes[i] * step


@kernel
def _dequantize_columns(codes: np.ndarray, low: np.ndarray, step: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(codes)):
        for j in range(len(low)):
            values[i, j] = low[j] + codes[i, j] * step[j]


@kernel
def _look_up(codes: np.ndarray, columns: np.ndarray, table: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(codes)):
        for j in range(len(columns)):
            values[i, j] = table[codes[i, columns[j]]]
