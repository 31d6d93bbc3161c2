"""What a SOG's pixels mean: its ranges, codebooks and palette, and the packing of splats under them.

A splat is one RGBA pixel in each image. Together they make its record: (images, 4) bytes, in the order
of `IMAGES`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splatpack.kernels.appearance import ALPHA_LOGITS, OPAQUE_LOGIT, logit, quantize_alpha, sigmoid
from splatpack.kernels.levels import nearest_level
from splatpack.kernels.ranges import look_up
from splatpack.kernels.rotation import normalize_rotations, pack_rotations, unpack_rotations
from splatpack.scene import SH_COEFFICIENTS, Splats

IMAGES = ("means_l", "means_u", "quats", "scales", "sh0", "shN_labels")
USUAL_VERSION = 2
"""The one to write: Spark misreads version 3."""
PALETTE_COLUMNS = 64
"""Palette entries in each row of their image."""

_OPAQUE_V3 = 204
_LOGITS_V3 = logit((np.arange(256) / _OPAQUE_V3) ** 2).clip(-OPAQUE_LOGIT, OPAQUE_LOGIT).astype(np.float32)


def to_log_domain(positions: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(positions), dtype=np.float64), positions)


def from_log_domain(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.expm1(np.abs(values)), values)


@dataclass(frozen=True, eq=False)
class SogModel:
    """Levels are up to 256 ascending float32 values. Version 1, which is only read, has a row per channel."""

    version: int
    low: np.ndarray
    high: np.ndarray
    """The range of each axis, in the log domain."""
    scale_levels: np.ndarray
    colour_levels: np.ndarray
    sh_levels: np.ndarray
    palette: np.ndarray
    """(entries, 3, coefficients) uint8 indices into `sh_levels`."""
    opacity_levels: np.ndarray | None = None
    """Logits, in version 1. Later versions fix them."""

    @property
    def sh_degree(self) -> int:
        return SH_COEFFICIENTS.index(self.palette.shape[2])

    @property
    def image_count(self) -> int:
        return len(IMAGES) - (not self.sh_degree)

    def pack(self, block: Splats, labels: np.ndarray | None = None) -> np.ndarray:
        """The (n, images, 4) records of usable splats. `labels` are their palette entries."""
        records = np.empty((len(block), self.image_count, 4), np.uint8)
        words = records.view("<u4")[:, :, 0]
        extent = self.high - self.low
        steps = np.divide(65535, extent, out=np.zeros(3), where=extent > 0)[:, None]
        cells = (to_log_domain(block.positions.T.copy()) - self.low[:, None]) * steps
        cells = np.rint(cells, out=cells).clip(0, 65535).astype(np.uint32)
        words[:, 0], words[:, 1] = _pixels(cells & 255), _pixels(cells >> 8)
        if self.version == 3:
            words[:, 2] = _pixels(_rotation_vectors(block.rotations))
            alpha = np.rint(_OPAQUE_V3 * np.sqrt(sigmoid(block.opacities)))
        else:
            words[:, 2], alpha = pack_rotations(block.rotations, "sog"), quantize_alpha(block.opacities)
        words[:, 3] = _pixels(nearest_level(block.log_scales, self.scale_levels).T)
        words[:, 4] = _pixels(nearest_level(block.sh_dc, self.colour_levels).T)
        records[:, 4, 3] = alpha
        if labels is not None:
            words[:, 5] = labels.astype(np.uint32) | 0xFF000000
        return records

    def unpack(self, records: np.ndarray) -> Splats:
        """The splats that (n, images, 4) records stand for."""
        block = Splats.empty(len(records), self.sh_degree)
        self.fill([np.ascontiguousarray(records[:, image]) for image in range(self.image_count)], block)
        return block

    def fill(self, pixels: Sequence[np.ndarray], block: Splats) -> None:
        """Decode into `block` its contiguous (n, 4) pixels of each image."""
        low, high, quats, scales, colours = pixels[:5]
        cells = high.astype(np.uint16) << 8 | low
        for axis, table in enumerate(self._coordinates):
            block.positions[:, axis] = table.take(cells[:, axis])
        if self.version == 3:
            _from_rotation_vectors(quats, block.rotations)
        else:
            unpack_rotations(quats.view("<u4")[:, 0], "sog", block.rotations)
        _decode(scales, self.scale_levels, block.log_scales)
        _decode(colours, self.colour_levels, block.sh_dc)
        logits = {1: self.opacity_levels, 2: ALPHA_LOGITS, 3: _LOGITS_V3}[self.version]
        np.take(np.asarray(logits, np.float32), colours[:, 3], out=block.opacities, mode="clip")
        if self.sh_degree:
            labels = pixels[5].view("<u4")[:, 0] & (0xFFFFFF if self.version == 3 else 0xFFFF)
            np.take(self._entries, labels, axis=0, out=block.sh_rest, mode="clip")

    @cached_property
    def _coordinates(self) -> np.ndarray:
        return from_log_domain(np.linspace(self.low, self.high, 65536).T).astype(np.float32, order="C")

    @cached_property
    def _entries(self) -> np.ndarray:
        """The palette's values, then zeros: what a label past its end stands for."""
        entries = np.zeros((len(self.palette) + 1, *self.palette.shape[1:]), np.float32)
        entries[:-1] = self.sh_levels[self.palette]
        return entries


def full_codebook(levels: np.ndarray) -> np.ndarray:
    """256 entries, the last level repeated."""
    return np.pad(levels, (0, 256 - len(levels)), "edge")


def record_cells(records: np.ndarray) -> np.ndarray:
    """The (n, 3) 16-bit positions in (n, images, 4) records."""
    return (records[:, 1].astype(np.uint32) << 8 | records[:, 0])[:, :3]


def _pixels(channels: np.ndarray) -> np.ndarray:
    """Opaque pixels, as words, from (3, n) bytes."""
    red, green, blue = (channel.astype(np.uint32, copy=False) for channel in channels)
    return red | green << 8 | blue << 16 | 0xFF000000


def _decode(pixels: np.ndarray, levels: np.ndarray, out: np.ndarray) -> None:
    if levels.ndim == 1:
        look_up(pixels, full_codebook(levels), np.arange(3), out)
    else:
        out[...] = levels[np.arange(3), pixels[:, :3]]


def _rotation_vectors(rotations: np.ndarray) -> np.ndarray:
    """(3, n) bytes: the axis times the angle, with a half turn at 127 steps from 128."""
    units = normalize_rotations(rotations).T.copy()
    sine = np.sqrt((units[1:] ** 2).sum(axis=0))
    length = np.arctan2(sine, np.abs(units[0])) * (254 / np.pi) / np.maximum(sine, 1e-20)
    return np.rint(128 + units[1:] * np.copysign(length, units[0]))


def _from_rotation_vectors(pixels: np.ndarray, out: np.ndarray) -> None:
    vectors = (pixels.T[:3].astype(np.float32, order="C") - 128) * np.float32(np.pi / 254)
    angle = np.sqrt((vectors * vectors).sum(axis=0))
    out[:, 0] = np.cos(angle)
    vectors *= np.sin(angle) / np.maximum(angle, 1e-20)
    for axis in range(3):
        out[:, axis + 1] = vectors[axis]
