"""Telling a scene's sky from the rest, so that it does not stretch the boxes by which levels are chosen."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from splatpack.edit.mixture import log_widths
from splatpack.edit.transforms import middle
from splatpack.scene import Splats

MOST_ENVIRONMENT_SPLATS = 500_000
"""About this many at most: a viewer always draws them all."""

_BULK = 0.75
"""The share of the splats, nearest the middle, that gives the scene's radius."""
_FAR_RADII = 4.0
_WIDE = 4.0
"""In the bulk's median widths. What is far but as fine as the bulk was seen from close by, and is no sky."""


@dataclass(frozen=True)
class Horizon:
    centre: np.ndarray
    radius: float
    log_width: float

    @classmethod
    def of(cls, sample: Splats, count: int) -> Horizon:
        """From a sample, which is not empty, of a scene of `count` splats."""
        centre = middle(sample.positions)
        distances = np.linalg.norm(sample.positions - centre, axis=1)
        bulk, crowded = np.quantile(distances, [_BULK, max(0, 1 - MOST_ENVIRONMENT_SPLATS / count)])
        log_width = np.median(log_widths(sample.log_scales)[distances <= bulk]) + np.log(_WIDE)
        return cls(centre, max(_FAR_RADII * bulk, crowded), log_width)

    def beyond(self, splats: Splats) -> np.ndarray:
        """Which splats are sky: far out, and large."""
        far = np.linalg.norm(splats.positions - self.centre, axis=1) > self.radius
        return far & (log_widths(splats.log_scales) > self.log_width)
