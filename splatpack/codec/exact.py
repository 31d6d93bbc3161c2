"""Stages that give back every bit."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from splatpack.codec.columns import HUFFMAN, STORED, Column, Columns, expect
from splatpack.codec.stage import Stage
from splatpack.runtime.jit import kernel
from splatpack.scene import Splats

_FLOATS, _PALETTE, _DELTAS = range(3)
_PLANES = ("byte0", "byte1", "byte2", "byte3")
_PROBE_VALUES = 2048
_PALETTE_SLOT_BITS = 17


@dataclass
class Lossless(Stage):
    """Float32 bits as four byte planes, in whichever of three forms suits each block.

    Trained values have random mantissas, so only a byte that holds the whole exponent compresses. Values
    that were once quantised become indices into a palette, and sorted positions become differences.
    """

    id = "lossless"
    keeps_bounds = True
    reads_sh = False

    def encode(self, block: Splats) -> Columns:
        rows = self.values(block).view(np.uint32)
        form, words, palette = _FLOATS, rows.reshape(-1), np.empty(0, np.uint32)
        if indexed := _as_palette(words):
            form, (words, palette) = _PALETTE, indexed
        elif self.attributes == ("positions",) and _neighbours_are_close(rows):
            gaps = np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1])).view(np.int32).reshape(-1)
            form, words = _DELTAS, (gaps << 1 ^ gaps >> 31).view(np.uint32)
        planes = np.empty((4, len(words)), np.uint8)
        _split(words, int(form == _FLOATS), *planes)
        columns = {
            name: Column(plane, _level(plane, form)) for name, plane in zip(_PLANES, planes, strict=True)
        }
        return {"form": bytes([form]), "palette": palette, **columns}

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        [form] = expect(columns, "form", np.uint8, 1)
        planes = [expect(columns, name, np.uint8, count * self.width) for name in _PLANES]
        words = np.empty(count * self.width, np.uint32)
        _join(*planes, int(form == _FLOATS), words)
        if form == _PALETTE:
            words = expect(columns, "palette", np.uint32, None).take(words)
        elif form == _DELTAS:
            words = np.cumsum((words >> 1 ^ -(words & 1)).reshape(count, self.width), 0, np.uint32)
        elif form != _FLOATS:
            raise ValueError(f"form {form} is unknown")
        return words.view(np.float32)


@dataclass
class Extras(Stage):
    """The extra columns, as they are."""

    id = "extras"
    reads_sh = False
    attributes: tuple[str, ...] = ("extras",)
    names: tuple[str, ...] | None = field(default=None, init=False)
    """The columns to keep, if not all. It is no setting, since a file's description lists them anyway."""

    @classmethod
    def of(cls, names: tuple[str, ...]) -> Extras:
        stage = cls()
        stage.names = names
        return stage

    def encode(self, block: Splats) -> Columns:
        return {name: Column(block.extras[name], 1) for name in self.names or block.extras}

    def decode(self, columns: dict[str, np.ndarray], count: int) -> dict[str, Any]:
        return {"extras": columns}


def _probe(values: np.ndarray) -> np.ndarray:
    """A few values from all over. The stride is odd, so that it meets every component."""
    return values[:: len(values) // _PROBE_VALUES | 1]


def _level(plane: np.ndarray, form: int) -> int:
    if form == _PALETTE:
        return 3  # Whole rows repeat in a scene that came from a codebook.
    counts = np.bincount(_probe(plane))
    shares = counts[counts > 0] / max(1, counts.sum())
    return HUFFMAN if -(shares * np.log2(shares)).sum() < 7.7 else STORED


def _neighbours_are_close(rows: np.ndarray) -> bool:
    """Whether differences save more than the exponent byte alone would."""
    step = max(1, len(rows) // 256)
    gaps = (rows[1::step] - rows[:-1:step]).view(np.int32)
    return bool(gaps.size and np.log2(np.abs(gaps, dtype=np.float32) + 1).mean() < 20)


def _as_palette(words: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Indices and their palette, if so few values are distinct that this is the smaller form."""
    probe = np.sort(_probe(words))
    if np.count_nonzero(probe[1:] == probe[:-1]) <= len(probe) // 128:
        return None
    slots = np.zeros(1 << _PALETTE_SLOT_BITS, np.int32)
    palette = np.empty(min(len(slots) // 2, len(words) // 4), np.uint32)
    indices = np.empty(len(words), np.uint32)
    size = _index_values(words, slots, palette, indices)
    if size < 0:
        return None
    order = np.argsort(palette[:size])
    return np.argsort(order).astype(np.uint32).take(indices), palette[order]


@kernel
def _index_values(words: np.ndarray, slots: np.ndarray, palette: np.ndarray, indices: np.ndarray) -> int:
    """Number the distinct words, through a hash table. Returns how many, or -1 to give up."""
    size, probes = 0, 0
    for i in range(len(words)):
        slot = (words[i] * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - _PALETTE_SLOT_BITS)
        while slots[slot] and palette[slots[slot] - 1] != words[i]:
            slot = (slot + 1) & (len(slots) - 1)
            probes += 1
        if probes > 4 * len(words):
            return -1
        if not slots[slot]:
            if size == len(palette):
                return -1
            palette[size] = words[i]
            size += 1
            slots[slot] = size
        indices[i] = slots[slot] - 1
    return size


@kernel
def _split(
    words: np.ndarray, turn: int, b0: np.ndarray, b1: np.ndarray, b2: np.ndarray, b3: np.ndarray
) -> None:
    """Byte planes, of words rotated left by one bit if `turn` is set."""
    for i in range(len(words)):
        word = np.uint32(words[i] << np.uint32(1) | words[i] >> np.uint32(31)) if turn else words[i]
        b0[i], b1[i], b2[i], b3[i] = word, word >> 8, word >> 16, word >> 24


@kernel
def _join(
    b0: np.ndarray, b1: np.ndarray, b2: np.ndarray, b3: np.ndarray, turn: int, words: np.ndarray
) -> None:
    for i in range(len(words)):
        word = np.uint32(b0[i] | b1[i] << 8 | b2[i] << 16 | b3[i] << 24)
        words[i] = np.uint32(word >> np.uint32(1) | word << np.uint32(31)) if turn else word
