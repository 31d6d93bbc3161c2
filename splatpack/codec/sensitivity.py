"""What an error in each parameter of each splat costs: all that an encoder knows of the pictures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# Columns of `Sensitivity.rows`. Those from SCALE on come in threes, one for each of the splat's own axes.
COLOUR, OPACITY, SCALE, COUPLING, TURN, SHIFT = 0, 1, 2, 5, 8, 11


@dataclass(frozen=True)
class Sensitivity:
    """F for every splat: a small error d in a parameter adds F d² to the pictures' mean squared error."""

    rows: np.ndarray
    """(n, 16) float32, read through the properties."""
    directions: np.ndarray
    """(n, 64) uint8: the share of `colour` that comes from each of `kernels.directions`' cells, as its
    square root, with the largest at 255. (n, 0) for a scene without higher SH."""
    settled: bool = False
    """True once opacity and colour have been fitted to the geometry as it decodes. An encoder must then
    decode the geometry as it did before, and must not adjust them to make up for its errors."""
    keep_all: bool = False
    """True if an encoder must keep every splat, whatever it is worth."""

    @property
    def colour(self) -> np.ndarray:
        """(n,): F for one channel of the colour, on a scale of 0 to 1."""
        return self.rows[:, COLOUR]

    @property
    def opacity(self) -> np.ndarray:
        """(n,): F for the natural log of alpha. It is also the error that removing the splat makes."""
        return self.rows[:, OPACITY]

    @property
    def scales(self) -> np.ndarray:
        """(n, 3): F for each log scale. A very thin axis counts as a little thicker than it is."""
        return self.rows[:, SCALE : SCALE + 3]

    @property
    def coupling(self) -> np.ndarray:
        """(n, 3): the cross terms between log alpha and each log scale."""
        return self.rows[:, COUPLING : COUPLING + 3]

    @property
    def turns(self) -> np.ndarray:
        """(n, 3): F for a turn, in radians, about each of the splat's own axes."""
        return self.rows[:, TURN : TURN + 3]

    @property
    def shifts(self) -> np.ndarray:
        """(n, 3): F for a move, in scene units, along each of the splat's own axes."""
        return self.rows[:, SHIFT : SHIFT + 3]

    def scaled(self, factors: np.ndarray) -> Sensitivity:
        """With each splat's errors costing so many times more."""
        return replace(
            self, rows=np.minimum(self.rows * factors[:, None], np.float32(1e30), dtype=np.float32)
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Sensitivity:
        if isinstance(rows, slice):
            return replace(self, rows=self.rows[rows], directions=self.directions[rows])
        rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
        return replace(self, rows=self.rows.take(rows, 0), directions=self.directions.take(rows, 0))
