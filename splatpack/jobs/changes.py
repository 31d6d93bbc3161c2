"""Where two scenes of any size differ, from sums over small cells of space. No splat is paired or drawn."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from splatpack.kernels.morton import MortonGrid
from splatpack.optimize.tuning import TUNING
from splatpack.scene import SH_C0, Splats
from splatpack.source import Source

_LEAST_CELL_SPLATS, _MOST_CELLS = 128, 1 << 16
_SAMPLES_A_CELL = 8
_TURN = np.array([[-20, 4, 22], [20, -10, 20], [10, 28, 4]], np.float32) / 30
"""A rotation of the cells. A wall along their faces would change cells whole when its splats are rounded."""


@dataclass(frozen=True)
class MortonCells:
    """Runs of the Morton curve that hold about equally many of a scene's splats, so that detail gets more."""

    grid: MortonGrid
    starts: np.ndarray
    """The first key of each cell but the first."""
    points: np.ndarray
    """(n, 3): a splat of each cell, relative to `origin`. Empty if the scene has no finite position."""
    origin: np.ndarray

    @classmethod
    def of(cls, source: Source) -> MortonCells:
        stride = max(_LEAST_CELL_SPLATS, source.header.count // _MOST_CELLS) // _SAMPLES_A_CELL
        samples = source.map(lambda block: block.positions[::stride].copy())
        points = np.concatenate([np.empty((0, 3), np.float32), *samples])
        points = points[np.isfinite(points).all(1)]
        grid = MortonGrid.fit(turned := _turned(points))
        keys, rows = np.unique(grid.keys(turned), return_index=True)
        firsts = np.arange(0, len(keys), _SAMPLES_A_CELL)
        middles = rows[np.minimum(firsts + _SAMPLES_A_CELL // 2, len(keys) - 1)]
        return cls(grid, keys[firsts[1:]], points[middles].astype(float), np.array(source.header.meta.origin))

    def holding(self, positions: np.ndarray) -> np.ndarray:
        """The cell of each of (n, 3) positions, which are relative to `origin`."""
        return np.searchsorted(self.starts, self.grid.keys(_turned(positions)), "right")

    def sums(self, source: Source) -> np.ndarray:
        """(5, cells): the sum of alpha × width, and with that weight of red, green, blue and grey²."""
        shift = (source.header.meta.origin - self.origin).astype(np.float32)

        @np.errstate(all="ignore")
        def terms(block: Splats) -> tuple[np.ndarray, np.ndarray]:
            # Area would let one large splat outweigh all the detail in its cell.
            a, b, c = block.log_scales.T.clip(-30, 30)
            weights = np.exp(np.maximum(np.maximum(a, b), c)) / (1 + np.exp(-block.opacities))
            red, green, blue = (0.5 + np.float32(SH_C0) * block.sh_dc.T).clip(0, 1)
            values = np.stack([np.ones_like(red), red, green, blue, np.square((red + green + blue) / 3)])
            values *= weights
            return self.holding(block.positions + shift), np.where(values >= 0, values, 0).astype(float)

        totals = np.zeros((5, len(self.starts) + 1))
        for cells, values in source.map(terms):
            for total, own in zip(totals, values, strict=True):
                np.add.at(total, cells, own)
        return totals


def changes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From two scenes' `sums`: 0 if a cell is the same, 1 if its splats, colour or contrast are gone."""
    (weight_a, looks_a), (weight_b, looks_b) = _looks(first), _looks(second)
    brightness = np.maximum(looks_a[:3].max(0), TUNING.highlight / TUNING.most_brightening)
    colour = abs(looks_a - looks_b).max(0) / brightness
    return np.maximum(abs(weight_a - weight_b) / (weight_a + weight_b + 1e-300), np.minimum(colour, 1))


def _looks(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each cell; and its mean red, green and blue, and the deviation of its grey."""
    means = sums[1:] / (sums[0] + 1e-300)
    means[3] = np.sqrt(np.maximum(means[3] - means[:3].mean(0) ** 2, 0))
    return sums[0], means


@np.errstate(all="ignore")
def _turned(positions: np.ndarray) -> np.ndarray:
    x, y, z = positions.T.astype(np.float32)
    return np.stack([a * x + b * y + c * z for a, b, c in _TURN], 1)
