"""Stages that round each value on its own: half floats, fixed steps and ranges."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatpack.codec.columns import HUFFMAN, Column, Columns, expect
from splatpack.codec.escapes import escape_columns, restore_escapes
from splatpack.codec.stage import Stage
from splatpack.kernels.half import HALF_MAX, from_half, to_half
from splatpack.kernels.ranges import dequantize, quantize
from splatpack.runtime.jit import kernel
from splatpack.scene import Splats

PREDICTIONS = ("none", "previous", "gradient")


@dataclass
class Half(Stage):
    """IEEE half floats: 11 significant bits. A value that would overflow is kept exactly."""

    id = "half"
    reads_sh = False

    def encode(self, block: Splats) -> Columns:
        values = self.values(block)
        escaped = np.abs(values) > HALF_MAX
        if escaped.any():
            escaped &= np.isfinite(values)
        if self.attributes == ("rotations",):  # A very short quaternion would lose its direction.
            escaped |= (np.einsum("ij,ij->i", values, values) < 2.0**-20)[:, None] & (values != 0)
        return {"halves": Column(to_half(values), HUFFMAN), **escape_columns(values, escaped)}

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        return restore_escapes(from_half(expect(columns, "halves", np.uint16, count, self.width)), columns)


@dataclass
class _Stepped(Stage):
    """Multiples of a step for each component, as zigzag codes of 8 or 16 bits."""

    reads_sh = False

    def layout(self) -> tuple[np.ndarray, int, str]:
        """The float32 step of each component, the bits of a code, and one of `PREDICTIONS`."""
        raise NotImplementedError

    def encode(self, block: Splats) -> Columns:
        steps, bits, predict = self.layout()
        values = self.values(block)
        codes, escaped = np.empty(values.shape, f"u{bits // 8}"), np.empty(values.shape, np.bool_)
        _round(values, steps, bits, PREDICTIONS.index(predict), codes, escaped)
        return {"codes": Column(codes, HUFFMAN), **escape_columns(values, escaped)}

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        steps, bits, predict = self.layout()
        codes = expect(columns, "codes", f"u{bits // 8}", count, len(steps))
        values = np.empty(codes.shape, np.float32)
        _restore(codes, steps, bits, PREDICTIONS.index(predict), values)
        return restore_escapes(values, columns)


@dataclass
class Step(_Stepped):
    """The nearest multiple of `step`. A value beyond what `bits` (8 or 16) can count is kept exactly.

    `predict` stores each code as it is ("none"), less the previous splat's ("previous"), or also less the
    previous component's change ("gradient", which suits colour).
    """

    id = "step"
    step: float = 1 / 128
    bits: int = 16
    predict: str = "none"

    def __post_init__(self) -> None:
        self.require(isinstance(self.step, int | float) and 1e-30 < self.step < 1e30, "step must be above 0")
        self.require(type(self.bits) is int and self.bits in (8, 16), "bits must be 8 or 16")
        self.require(self.predict in PREDICTIONS, f"predict must be one of {', '.join(PREDICTIONS)}")

    def layout(self) -> tuple[np.ndarray, int, str]:
        return np.full(self.width, self.step, np.float32), self.bits, self.predict


@dataclass
class ShBands(_Stepped):
    """SPZ's steps: `first_bits` across -1..1 for degree 1, and `rest_bits` above. Nothing is clipped."""

    id = "sh_bands"
    only = ("sh_rest",)
    first_bits: int = 5
    rest_bits: int = 4

    def __post_init__(self) -> None:
        chosen = (self.first_bits, self.rest_bits)
        self.require(all(type(bits) is int and 1 <= bits <= 8 for bits in chosen), "bits must be 1 to 8")

    def layout(self) -> tuple[np.ndarray, int, str]:
        bits = np.where(np.arange(self.width // 3) < 3, self.first_bits, self.rest_bits)
        return np.tile(2.0 ** (1 - bits), 3).astype(np.float32), 8, "none"


@dataclass
class Range(Stage):
    """`bits` (1 to 16) across each component's range in the block. Infinities are kept exactly."""

    id = "range"
    reads_sh = False
    bits: int = 8

    def __post_init__(self) -> None:
        self.require(type(self.bits) is int and 1 <= self.bits <= 16, "bits must be 1 to 16")

    def encode(self, block: Splats) -> Columns:
        values = self.values(block)
        finite = np.isfinite(values)
        low, high = values.min(0, initial=np.inf, where=finite), values.max(0, initial=-np.inf, where=finite)
        bounds = np.where(low <= high, [low, high], np.float32(0))
        codes = quantize(values, bounds[0], bounds[1], self.bits)
        return {"bounds": bounds, "codes": Column(codes, HUFFMAN), **escape_columns(values, ~finite)}

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        low, high = expect(columns, "bounds", np.float32, 2, self.width)
        codes = expect(columns, "codes", f"u{math.ceil(self.bits / 8)}", count, self.width)
        return restore_escapes(dequantize(codes, low, high, self.bits), columns)


@kernel
def _round(
    values: np.ndarray, steps: np.ndarray, bits: int, predict: int, codes: np.ndarray, escaped: np.ndarray
) -> None:
    most, spare = np.float32((1 << bits - 1) - 1), 64 - bits
    previous = np.zeros(len(steps), np.int32)
    for i in range(len(values)):
        beside = 0
        for j in range(len(steps)):
            scaled = np.rint(values[i, j] / steps[j])
            escaped[i, j] = not abs(scaled) <= most
            level = np.int32(scaled) if abs(scaled) <= most else np.int32(0)
            change = level - previous[j]
            residual = (change - beside) << spare >> spare
            codes[i, j] = residual << 1 ^ residual >> 63
            if predict:
                previous[j] = level
            if predict == 2:
                beside = change


@kernel
def _restore(codes: np.ndarray, steps: np.ndarray, bits: int, predict: int, values: np.ndarray) -> None:
    if not predict:
        for i in range(len(values)):
            for j in range(len(steps)):
                code = np.int32(codes[i, j])
                values[i, j] = np.float32(np.int32(code >> 1 ^ -(code & 1))) * steps[j]
        return
    spare, previous = 64 - bits, np.zeros(len(steps), np.int64)
    for i in range(len(values)):
        beside: Any = 0
        for j in range(len(steps)):
            code = np.int32(codes[i, j])
            change = beside + (code >> 1 ^ -(code & 1))
            previous[j] = (previous[j] + change) << spare >> spare
            values[i, j] = np.float32(previous[j]) * steps[j]
            if predict == 2:
                beside = change
