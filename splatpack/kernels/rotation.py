"""Smallest-three quaternions: the index of the largest part, and the other three, which lie in ±1/√2.

The whole quaternion is negated when its largest part is negative, so that part's sign needs no bit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.checks import as_array, result_array
from splatpack.runtime.jit import helper, kernel
from splatpack.runtime.threads import split_rows

_LARGEST = np.finfo(np.float32).max
_HALF_ROOT = np.float32(0.5**0.5)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class _Layout(NamedTuple):
    top: int
    """The largest value of a field."""
    first_shift: int
    second_shift: int
    third_shift: int
    index_shift: int
    spare_bits: int
    niantic: bool
    """Parts in the order x, y, z, w, each a sign and a magnitude."""


_LAYOUTS = {
    "ply": _Layout(1023, 20, 10, 0, 30, 0, False),
    "spz": _Layout(1023, 20, 10, 0, 30, 0, True),
    "sog": _Layout(255, 0, 8, 16, 24, 252 << 24, False),
}


def pack_rotations(rotations: np.ndarray, layout: str = "ply") -> np.ndarray:
    """One uint32 for each of (n, 4) quaternions w, x, y, z of any length.

    "ply" (compressed PLY) and "spz" take 2 + 10 + 10 + 10 bits and turn a splat by under 0.3°. "sog" takes
    four bytes in the order of a SOG pixel, and errs by under 1.2°. A quaternion that is zero or not finite
    is stored as the identity.
    """
    rotations, fields = as_array(rotations, np.float32, "rotations", 4), _layout(layout)
    words = np.empty(len(rotations), np.uint32)
    split_rows(lambda a, b: _pack(rotations[a:b].reshape(-1), *fields, words[a:b]), len(words))
    return words


def unpack_rotations(words: np.ndarray, layout: str = "ply", out: np.ndarray | None = None) -> np.ndarray:
    """The (n, 4) unit quaternions w, x, y, z. A "sog" word whose last byte is under 252 is the identity."""
    words, fields = as_array(words, np.uint32, "words"), _layout(layout)
    rotations = result_array(out, (len(words), 4))
    split_rows(lambda a, b: _unpack(words[a:b], *fields, rotations[a:b].reshape(-1)), len(words))
    return rotations


def normalize_rotations(rotations: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """(n, 4) quaternions at unit length, with the identity for those that are zero or not finite."""
    rotations = as_array(rotations, np.float32, "rotations", 4)
    units = result_array(out, rotations.shape)
    split_rows(lambda a, b: _normalize(rotations[a:b].reshape(-1), units[a:b].reshape(-1)), len(units))
    return units


def _layout(name: str) -> _Layout:
    if name not in _LAYOUTS:
        raise OptionError(f"layout must be one of {', '.join(_LAYOUTS)}, not {name!r}")
    return _LAYOUTS[name]


@helper
def unit_quaternion(flat: np.ndarray, i: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """For kernels: row `i` of flattened quaternions at unit length, whatever its magnitude."""
    w, x, y, z = flat[4 * i], flat[4 * i + 1], flat[4 * i + 2], flat[4 * i + 3]
    size = _HALF * _HALF * abs(w) + _HALF * _HALF * abs(x) + _HALF * _HALF * abs(y) + _HALF * _HALF * abs(z)
    usable = (size > _ZERO) & (size <= _LARGEST)
    # A power of two keeps the squares in range, and changes no digit.
    shrink = np.float32(2.0**-80) if size > np.float32(2.0**50) else _ONE
    shrink = np.float32(2.0**100) if size < np.float32(2.0**-50) else shrink
    w, x, y, z = w * shrink, x * shrink, y * shrink, z * shrink
    scale = _ONE / np.sqrt(w * w + x * x + y * y + z * z)
    return (
        w * scale if usable else _ONE,
        x * scale if usable else _ZERO,
        y * scale if usable else _ZERO,
        z * scale if usable else _ZERO,
    )


@kernel
def _normalize(rotations: np.ndarray, units: np.ndarray) -> None:
    for i in range(len(units) // 4):
        units[4 * i], units[4 * i + 1], units[4 * i + 2], units[4 * i + 3] = unit_quaternion(rotations, i)


@helper
def _field(part: np.float32, top: int, niantic: bool) -> np.int32:
    offset = np.int32((part * _HALF_ROOT + _HALF) * np.float32(top) + _HALF)
    magnitude = np.int32(abs(part) * (np.float32(top >> 1) / _HALF_ROOT) + _HALF)
    signed = np.int32(magnitude | ((top + 1) >> 1)) if (part < _ZERO) & (magnitude > 0) else magnitude
    return signed if niantic else offset


@helper
def _part(field: int, top: int, niantic: bool) -> np.float32:
    offset = (np.float32(np.int32(field & top)) - np.float32(top / 2)) * np.float32(2.0**0.5 / top)
    magnitude = np.float32(np.int32(field & (top >> 1))) * np.float32(0.5**0.5 / (top >> 1))
    signed = -magnitude if np.int32(field & ((top + 1) >> 1)) else magnitude
    return signed if niantic else offset


@kernel
def _pack(
    rotations: np.ndarray,
    top: int,
    first_shift: int,
    second_shift: int,
    third_shift: int,
    index_shift: int,
    spare_bits: int,
    niantic: bool,
    words: np.ndarray,
) -> None:
    for i in range(len(words)):
        a, b, c, d = unit_quaternion(rotations, i)
        if niantic:
            a, b, c, d = b, c, d, a
        index, largest = np.int32(0), a
        if abs(b) > abs(largest):
            index, largest = np.int32(1), b
        if abs(c) > abs(largest):
            index, largest = np.int32(2), c
        if abs(d) > abs(largest):
            index, largest = np.int32(3), d
        sign = -_ONE if largest < _ZERO else _ONE
        words[i] = (
            _field(sign * (a if index > 0 else b), top, niantic) << (first_shift & 31)
            | _field(sign * (b if index > 1 else c), top, niantic) << (second_shift & 31)
            | _field(sign * (c if index > 2 else d), top, niantic) << (third_shift & 31)
            | index << (index_shift & 31)
            | spare_bits
        )


@kernel
def _unpack(
    words: np.ndarray,
    top: int,
    first_shift: int,
    second_shift: int,
    third_shift: int,
    index_shift: int,
    spare_bits: int,
    niantic: bool,
    rotations: np.ndarray,
) -> None:
    for i in range(len(words)):
        word = words[i]
        valid = np.uint32(word & spare_bits) == np.uint32(spare_bits)
        scale = _ONE if valid else _ZERO
        first = _part(word >> (first_shift & 31), top, niantic) * scale
        second = _part(word >> (second_shift & 31), top, niantic) * scale
        third = _part(word >> (third_shift & 31), top, niantic) * scale
        index = np.int32((word >> (index_shift & 31)) & 3 * valid)
        rest = _ONE - (first * first + second * second + third * third)
        largest = np.sqrt(rest if rest > _ZERO else _ZERO)
        # Testing the index bit by bit keeps LLVM from making a switch, which it cannot vectorise.
        a, b = (first, largest) if index & 1 else (largest, first)
        c, d = (third, largest) if index & 1 else (largest, third)
        a, b, c, d = (first, second, c, d) if index & 2 else (a, b, second, third)
        if niantic:
            a, b, c, d = d, a, b, c
        rotations[4 * i], rotations[4 * i + 1], rotations[4 * i + 2], rotations[4 * i + 3] = a, b, c, d
