"""A small stand-in for a scene of any size, which covers the same surfaces with fewer, wider splats."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splatpack.scene import Splats
from splatpack.source import Source

_LEAST_SPLATS, _MOST_SPLATS = 1 << 15, 1 << 17
_THINNING = 16
_MOST_ELONGATION = 3.0
"""In natural logarithms. A needle thinner than this is still drawn about a pixel wide."""
_LOG_SCALE_RANGE = 30.0


@dataclass(frozen=True)
class Sketch:
    splats: Splats
    """Of SH degree 0, all finite. Each is widened to cover the area of those that it stands for."""
    widths: np.ndarray
    """How wide each splat was in the scene, face on."""
    counts: np.ndarray
    """How many of the scene's splats each stands for."""

    @cached_property
    def alphas(self) -> np.ndarray:
        return 1 / (1 + np.exp(-self.splats.opacities.astype(float).clip(-30, 30)))

    @cached_property
    def detail(self) -> np.ndarray:
        """How much of the subject each holds: training puts many splats where the photos show the most.

        Width counts a little, so that the result changes less when compression merges the finest ones.
        """
        return self.counts * self.alphas * np.sqrt(np.minimum(self.widths / self.usual_width, 1))

    @cached_property
    def usual_width(self) -> float:
        return float(np.median(self.widths))

    def __getitem__(self, rows: np.ndarray) -> Sketch:
        return Sketch(self.splats[rows], self.widths[rows], self.counts[rows])

    def detail_points(self, count: int) -> np.ndarray:
        """So many positions, drawn at even steps through `detail`."""
        totals = self.detail.cumsum()
        rows = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
        return self.splats.positions[rows].astype(float)

    @classmethod
    def of(cls, source: Source) -> Sketch:
        """One pass of priority sampling (Duffield, Lund and Thorup, 2007), by width and opacity.

        A splat's lot is drawn from its position, so the order of the rows does not matter.
        """
        size, threshold = min(max(source.header.count // _THINNING, _LEAST_SPLATS), _MOST_SPLATS), 0.0

        def contenders(block: Splats) -> tuple[Splats, np.ndarray]:
            with np.errstate(all="ignore"):
                priorities = _weights(block) / _lots(block.positions)
            rows = np.flatnonzero(priorities > threshold)
            block = block.replace(sh_rest=block.sh_rest[..., :0], extras={})[rows]
            sound = np.isfinite(np.hstack([block.positions, block.rotations, block.sh_dc])).all(1)
            return (block, priorities[rows]) if sound.all() else (block[sound], priorities[rows][sound])

        held, count = [(Splats.empty(0, 0, source.header.meta), np.empty(0, np.float32))], 0
        for block, priorities in source.map(contenders):
            held.append((block, priorities))
            count += len(block)
            if count > 2 * size:
                splats, priorities, threshold = _highest(held, size)
                held, count = [(splats, priorities)], size
        splats, _, least = _highest(held, size)
        counts = np.maximum(1, max(least, threshold) / _weights(splats))
        log_scales = splats.log_scales.clip(-_LOG_SCALE_RANGE, _LOG_SCALE_RANGE)
        # A flat splat stays as thin as it was, and a round one round.
        shares = np.exp(np.minimum(0, log_scales - np.median(log_scales, 1, keepdims=True)))
        growth = np.log(counts)[:, None] / 2 * shares
        widened = splats.replace(log_scales=log_scales + growth)
        return cls(widened, np.exp(_log_sizes(log_scales)).astype(float), counts.astype(float))


def _highest(pieces: Iterable[tuple[Splats, np.ndarray]], count: int) -> tuple[Splats, np.ndarray, float]:
    """The `count` splats of highest priority, their priorities, and the highest priority that is left out."""
    blocks, columns = zip(*pieces, strict=True)
    splats, priorities = Splats.concatenate(blocks), np.concatenate(columns)
    rows = np.arange(len(priorities))
    if len(rows) > count:
        rows = np.flatnonzero(priorities >= np.partition(priorities, -count - 1)[-count - 1])
    order = rows[np.lexsort((splats.positions[rows, 0], -priorities[rows]))]
    kept, rest = order[:count], order[count:]
    return splats[kept], priorities[kept], float(priorities[rest[0]]) if len(rest) else 0


def _weights(block: Splats) -> np.ndarray:
    """Width favours neither many fine splats, as a count would, nor a few huge ones, as area would."""
    return np.exp(_log_sizes(block.log_scales)) / (1 + np.exp(-block.opacities.clip(-30, 30)))


def _log_sizes(log_scales: np.ndarray) -> np.ndarray:
    """The log of the geometric mean of each splat's two longest axes: the side of the area that it covers."""
    a, b, c = log_scales.T.clip(-_LOG_SCALE_RANGE, _LOG_SCALE_RANGE)
    high, low = np.maximum(a, b), np.minimum(a, b)
    largest, middle = np.maximum(high, c), np.maximum(low, np.minimum(high, c))
    return (largest + np.maximum(middle, largest - _MOST_ELONGATION)) / 2


def _lots(positions: np.ndarray) -> np.ndarray:
    """A hash of each position, uniform in (0, 1]."""
    hashes = np.zeros(len(positions), np.uint32)
    for bits in positions.view(np.uint32).T:
        hashes = (hashes ^ bits) * np.uint32(0x9E3779B1)
        hashes ^= hashes >> 15
    return ((hashes * np.uint32(0x85EBCA6B) >> 8) + 1).astype(np.float32) / (1 << 24)
