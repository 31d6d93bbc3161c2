"""Arithmetic that every machine repeats bit for bit: float32 +, -, *, / and square roots, never fused.

A prediction that differed in its last bit could pick another context, and derail the entropy decoder.
"""

from __future__ import annotations

from typing import Any

from splatpack.kernels.simd import floor, maximum, minimum, reinterpret, sqrt, to_floats, to_integers
from splatpack.runtime.jit import helper, kernel

exact_kernel = kernel(fastmath=False, _nrt=False)
exact_helper = helper(fastmath=False, _nrt=False)
routine = kernel(fastmath=False, _nrt=False, no_cpython_wrapper=True)
"""For a function that only kernels call, and that is too long to inline."""

_ONE = 1064992192.0  # The bits of 1.0, less the mean error of reading a mantissa as its own logarithm.


@exact_helper
def clamp(x: Any, low: float, high: float) -> Any:
    """NaN becomes `low`."""
    return minimum(maximum(x, low), high)


@exact_helper
def power2(x: Any) -> Any:
    """2 to the power x within 4%, for x from -100 to 100."""
    return reinterpret(to_integers(x * 8388608.0 + _ONE))


@exact_helper
def logarithm2(x: Any) -> Any:
    """The inverse of `power2`."""
    return (to_floats(reinterpret(x)) - _ONE) * 2.0**-23


@exact_helper
def bucket(x: Any, count: int) -> Any:
    """x rounded down, as an integer from 0 to count - 1."""
    return to_integers(clamp(x, 0.0, count - 1))


@exact_helper
def cos_sin(turns: Any) -> tuple[Any, Any]:
    """Of an angle given in whole turns, within 1e-6."""
    x = (turns - floor(turns + 0.5)) * 3.14159265
    s = x * x
    sine = x * ((((s * 2.60190e-6 - 1.980741e-4) * s + 8.3330255e-3) * s - 0.16666657) * s + 1.0)
    cosine = ((((s * -2.605e-7 + 2.47609e-5) * s - 1.3888397e-3) * s + 4.1666642e-2) * s - 0.5) * s + 1.0
    return cosine * cosine - sine * sine, (sine + sine) * cosine


@exact_helper
def dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@exact_helper
def cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@exact_helper
def mix(a: Any, x: Any, b: Any, y: Any) -> Any:
    """x a + y b."""
    return a[0] * x + b[0] * y, a[1] * x + b[1] * y, a[2] * x + b[2] * y


@exact_helper
def normalised(a: Any) -> Any:
    length = sqrt(dot(a, a))
    return a[0] / length, a[1] / length, a[2] / length
