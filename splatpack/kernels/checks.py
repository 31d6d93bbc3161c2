"""Argument checks for the public kernels. Compiled loops trust their shapes, so none may skip these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.runtime.threads import split_rows


def as_array(values: Any, dtype: Any, name: str, *row_shape: int) -> np.ndarray:
    """`values` as a C-contiguous array of shape (n, *row_shape); anything else raises `OptionError`."""
    array = np.ascontiguousarray(values, dtype)
    if array.shape[1:] != row_shape:
        expected = ", ".join(map(str, ("n", *row_shape)))
        raise OptionError(f"{name} has shape {array.shape}, expected ({expected})")
    return array


def check_range(name: str, value: int, low: int, high: int) -> None:
    """Raise `OptionError` unless `value` is a whole number from `low` to `high`."""
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise OptionError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def check_weights(weights: np.ndarray, count: int) -> None:
    """Raise `OptionError` unless `weights` are `count` finite numbers of 0 or more."""
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise OptionError(f"weights must be {count:,} finite numbers, none negative")


def result_array(out: np.ndarray | None, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """A new array, or the caller's `out` once it is known to fit."""
    if out is None:
        return np.empty(shape, dtype)
    if out.shape != shape or out.dtype != dtype or not (out.flags.c_contiguous and out.flags.writeable):
        raise OptionError(f"out must be a writable, contiguous {np.dtype(dtype)} array of shape {shape}")
    return out


def map_values(loop: Callable[..., Any], values: np.ndarray, out: np.ndarray, *settings: Any) -> list[Any]:
    """Run `loop(values, *settings, out)` on all threads, over runs of two contiguous arrays of one size."""
    values, out = values.reshape(-1), out.reshape(-1)
    return split_rows(lambda a, b: loop(values[a:b], *settings, out[a:b]), len(values), 1 << 20)
