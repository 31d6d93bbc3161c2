"""Stages that pack a splat's position, scales or rotation into 32 bits, and its opacity into 8."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from splatpack.codec.columns import HUFFMAN, Column, Columns, expect
from splatpack.codec.escapes import escape_columns, restore_escapes
from splatpack.codec.stage import Stage
from splatpack.kernels.appearance import dequantize_alpha, quantize_alpha
from splatpack.kernels.chunks import CHUNK_ROWS, pack_chunks, unpack_chunks
from splatpack.kernels.rotation import pack_rotations, unpack_rotations
from splatpack.runtime.jit import helper, kernel
from splatpack.scene import Splats

_WILDEST = 30
"""A log scale or colour beyond this stands for "nothing" or "everything", and must not widen its chunk."""


@dataclass
class Chunks(Stage):
    """11, 10 and 11 bits across the bounds of every 256 splats. With `delta`, less the previous splat's.

    A position that would move by a quarter of its splat's length, as happens beside a far outlier, is
    kept exactly. So is a log scale such as -inf.
    """

    id = "chunks"
    only = ("positions", "log_scales", "sh_dc")
    reads_sh = False
    delta: bool = False

    def encode(self, block: Splats) -> Columns:
        values = self.values(block)
        if self.attributes == ("positions",):
            words, bounds = pack_chunks(values)
            escaped = ~(np.abs(unpack_chunks(words, bounds) - values) <= _tolerances(block.log_scales))
        else:
            escaped = ~(np.abs(values) <= _WILDEST)
            words, bounds = pack_chunks(np.where(escaped, np.float32(np.nan), values))
        codes = np.empty_like(words)
        _regroup(words, bool(self.delta), codes)
        return {
            "bounds": Column(bounds, HUFFMAN),
            "codes": Column(codes, HUFFMAN),
            **escape_columns(values, escaped),
        }

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        codes = expect(columns, "codes", np.uint32, count)
        bounds = expect(columns, "bounds", np.float32, -(-count // CHUNK_ROWS), 2, 3)
        words = np.empty_like(codes)
        _ungroup(codes, bool(self.delta), words)
        return restore_escapes(unpack_chunks(words, bounds), columns)


@dataclass
class SmallestThree(Stage):
    """A rotation in 2 + 10 + 10 + 10 bits, to within 0.3°."""

    id = "smallest_three"
    only = ("rotations",)
    reads_sh = False

    def encode(self, block: Splats) -> Columns:
        return {"words": Column(pack_rotations(block.rotations), HUFFMAN)}

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        return unpack_rotations(expect(columns, "words", np.uint32, count))


@dataclass
class Alpha(Stage):
    """Opacity as a byte of alpha."""

    id = "alpha"
    only = ("opacities",)
    reads_sh = False

    def encode(self, block: Splats) -> Columns:
        return {"alphas": Column(quantize_alpha(block.opacities), HUFFMAN)}

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        return dequantize_alpha(expect(columns, "alphas", np.uint8, count))


def _tolerances(log_scales: np.ndarray) -> np.ndarray:
    """How far each splat may move, (n, 1). Specks far smaller than their neighbours get no special care."""
    longest = np.maximum(np.maximum(log_scales[:, 0], log_scales[:, 1]), log_scales[:, 2])
    typical = np.sort(longest[::16])[len(longest) // 32] if len(longest) else 0
    return np.exp(longest.clip(min(typical - 1.5, 80), 80))[:, None] / 4


@helper
def _folded(change: int, bits: int) -> int:
    """A difference, wrapped to `bits`, as a zigzag code."""
    signed = change << (64 - bits) >> (64 - bits)
    return signed << 1 ^ signed >> 63


@kernel
def _regroup(words: np.ndarray, delta: bool, codes: np.ndarray) -> None:
    """The low byte of each field, then the three high parts in one byte, which is the one that compresses."""
    before = np.int64(0)
    for i in range(len(words)):
        word = np.int64(words[i])
        x, y, z = word >> 21, word >> 11 & 1023, word & 2047
        if delta:
            x, y, z = (
                _folded(x - (before >> 21), 11),
                _folded(y - (before >> 11), 10),
                _folded(z - before, 11),
            )
        codes[i] = (
            x & 255 | (y & 255) << 8 | (z & 255) << 16 | (x >> 8) << 29 | (y >> 8) << 27 | (z >> 8) << 24
        )
        before = word


@kernel
def _ungroup(codes: np.ndarray, delta: bool, words: np.ndarray) -> None:
    x = y = z = np.int64(0)
    for i in range(len(codes)):
        code = np.int64(codes[i])
        a = code & 255 | (code >> 29) << 8
        b = code >> 8 & 255 | (code >> 27 & 3) << 8
        c = code >> 16 & 255 | (code >> 24 & 7) << 8
        if delta:
            x, y, z = x + (a >> 1 ^ -(a & 1)), y + (b >> 1 ^ -(b & 1)), z + (c >> 1 ^ -(c & 1))
        else:
            x, y, z = a, b, c
        words[i] = (x & 2047) << 21 | (y & 1023) << 11 | z & 2047
