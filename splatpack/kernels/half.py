"""IEEE 754 half precision, bit for bit as NumPy converts it, in integer code that any CPU vectorises."""

from __future__ import annotations

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.checks import map_values, result_array
from splatpack.runtime.jit import kernel

HALF_MAX = 65504.0


def to_half(values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The uint16 bits of float32 `values` of any shape, rounded to nearest even.

    From 65520 up the result is infinite, and NaN stays NaN. `.view(np.float16)` gives the numbers.
    """
    values = np.asarray(values, np.float32, order="C")
    out = result_array(out, values.shape, np.uint16)
    map_values(_to_half, values.view(np.int32), out)
    return out


def from_half(bits: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The exact float32 values of uint16 bits, or of a float16 array."""
    bits = np.asarray(bits, order="C")
    if bits.dtype not in (np.uint16, np.float16):
        raise OptionError(f"halves must be uint16 or float16, not {bits.dtype}")
    out = result_array(out, bits.shape)
    map_values(_from_half, bits.view(np.uint16), out.view(np.int32))
    return out


# Numba widens integers to 64 bits; each np.int32() keeps the vector lanes narrow.
@kernel
def _to_half(bits: np.ndarray, halves: np.ndarray) -> None:
    for i in range(len(bits)):
        size = np.int32(bits[i] & 0x7FFFFFFF)
        # Adding 0.5 shifts a subnormal half's digits to the end of the float, and rounds them.
        tiny = np.int32(np.float32(size.view(np.float32) + np.float32(0.5)).view(np.int32) - 0x3F000000)
        usual = np.int32(np.int32(size - 0x38000000 + 0xFFF + ((size >> 13) & 1)) >> 13)
        payload = np.int32((size >> 13) & 0x3FF)
        half = tiny if size < 0x38800000 else usual
        half = np.int32(0x7C00) if size >= 0x47800000 else half
        half = np.int32(0x7C00 | payload | (payload == 0)) if size > 0x7F800000 else half
        halves[i] = half | ((bits[i] >> 16) & 0x8000)


@kernel
def _from_half(halves: np.ndarray, bits: np.ndarray) -> None:
    for i in range(len(halves)):
        size = np.int32(halves[i] & 0x7FFF)
        tiny = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.int32)
        usual = np.int32((size << 13) + (0x70000000 if size >= 0x7C00 else 0x38000000))
        bits[i] = (tiny if size < 0x400 else usual) | np.int32((halves[i] & 0x8000) << 16)
