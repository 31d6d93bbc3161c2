"""Argument checks for the public kernels. Compiled loops trust their shapes, so none may skip these."""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.errors import OptionError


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
