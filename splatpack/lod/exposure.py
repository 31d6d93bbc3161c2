"""What errors cost in splats that merging has made, without rendering them.

A merged splat is seen as much, and from the same sides, as those that it stands for. The cost of an error in
its shape or place then follows from its own footprint, at the distance from which its level is drawn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splatpack.codec.sensitivity import COLOUR, OPACITY, SCALE, SHIFT, TURN, Sensitivity
from splatpack.edit.mixture import footprints, local_widths, typical_width
from splatpack.optimize.importance.prior import unhidden_terms
from splatpack.scene import Splats

_TRUST = 0.45
"""The power to which measured visibility is raised, since merging lays bare what was hidden. On an object and
on a survey, 0.4 to 0.55 is best at an eighth of the splats, where 1 loses up to 2 dB."""
_LEAST_CONTRAST, _MOST_CONTRAST = 0.02, 1e3
"""Squared colour differences. What lies behind a splat may itself be merged away."""
_GEOMETRY_GAINS = {SHIFT: (0.0, 0.04), TURN: (0.0, 0.1), SCALE: (0.27, 0.075)}
"""How much errors of shape and place weigh: the first, plus the second times the level's reduction, up to 1.

Merging has moved and blurred the shapes already, which hides further errors. On a survey, a level of half the
splats so saves a sixth of its bytes for about 1 dB, far more than a higher price would. Smaller levels have
few bytes to save. A scale starts from the part of its error that opacity makes up for.
"""


class Exposure(NamedTuple):
    """How much pictures show of each splat."""

    densities: np.ndarray
    """(n, 2): `Sensitivity.colour` and `.opacity`, for each squared unit of the splat's footprint."""
    directions: np.ndarray
    """As in `Sensitivity`."""

    @classmethod
    def of(cls, splats: Splats, sensitivity: Sensitivity) -> Exposure:
        totals = np.column_stack([sensitivity.colour, sensitivity.opacity]) + 1e-30
        return cls(totals / _areas(splats)[:, None], sensitivity.directions)

    @classmethod
    def joined(cls, parts: Sequence[Exposure]) -> Exposure:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def weights(self) -> np.ndarray:
        """For merging: how well each splat is seen."""
        return self.densities[:, 0] ** _TRUST

    @property
    def contrasts(self) -> np.ndarray:
        """For merging: the squared difference in colour between each splat and what lies behind it."""
        return _LEAST_CONTRAST + (self.densities[:, 1] / self.densities[:, 0]).clip(max=_MOST_CONTRAST)

    def take(self, rows: slice | np.ndarray) -> Exposure:
        return Exposure(self.densities[rows], self.directions[rows])

    def merged(self, splats: Splats, groups: np.ndarray) -> tuple[Exposure, np.ndarray]:
        """That of the groups, numbered from 0, and the error that merging adds for each splat.

        A splat loses what it gave the pictures, but for its own share of the group.
        """
        from scipy.sparse import csr_array

        areas = _areas(splats)
        shares = areas / np.bincount(groups, areas)[groups]
        averaging = csr_array((shares, (groups, np.arange(len(groups)))))
        energies = averaging.astype(np.float32) @ np.square(self.directions, dtype=np.float32)
        peaks = energies.max(axis=1, keepdims=True, initial=1e-9)
        directions = np.rint(255 * np.sqrt(energies / peaks)).astype(np.uint8)
        return Exposure(averaging @ self.densities, directions), self.densities[:, 1] * areas * (1 - shares)

    def sensitivity(self, splats: Splats, reduction: float, colour_gain: float = 1.0) -> Sensitivity:
        """For splats in Morton order, or nearly so, that each stand for `reduction` of the finest level's.

        All are to be kept: merging has settled their count.
        """
        terms = unhidden_terms(splats, local_widths(splats.log_scales))
        colour, worth = (self.densities.T * _areas(splats)).clip(1e-30, 1e20)
        rows = (terms * (worth / (terms[:, OPACITY] + 1e-30))[:, None]).clip(max=1e30).astype(np.float32)
        rows[:, COLOUR], rows[:, OPACITY] = colour_gain * colour, worth
        for first, (least, rise) in _GEOMETRY_GAINS.items():
            rows[:, first : first + 3] *= min(least + rise * reduction, 1)
        return Sensitivity(rows, self.directions, keep_all=True)


def _areas(splats: Splats) -> np.ndarray:
    """Footprints in squared scene units, in float64."""
    width = typical_width(splats)
    return footprints(splats, width) * np.float64(width) ** 2
