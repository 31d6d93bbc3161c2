"""Thumbnails of a sketch, which tell how much a view would show."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from splatpack.optimize.framing.orbit import Orbit
from splatpack.optimize.framing.sketch import Sketch
from splatpack.render.renderer import Renderer
from splatpack.scene import SH_C0

_SIZE = (80, 60)
_COARSE = 5.0
"""Splats this many times the usual width are half backdrop: haze, sky, or the unseen side of a surface."""
_PLAIN = 0.06
"""What a sharp, plain, well-lit surface is worth, as a step in brightness between neighbouring pixels."""
_LUMA = (0.3, 0.59, 0.11)


class Glimpse(NamedTuple):
    appeal: float
    """The contrast of the picture's sharp parts, those near its middle counting most."""
    blur: float
    """The share of what is drawn that is backdrop."""
    depth: float
    """The usual distance to what is in the middle of the picture; NaN if nothing is."""


class Scout:
    """Draws brightness in the red channel, and in the green how fine each splat was."""

    def __init__(self, sketch: Sketch, usual_width: float) -> None:
        brightness = (0.5 + SH_C0 * sketch.splats.sh_dc).clip(0, 1) @ _LUMA
        fineness = 1 / (1 + (sketch.widths / (_COARSE * usual_width)) ** 3)
        colours = np.stack([brightness, fineness, 0 * fineness], 1)
        self._renderer = Renderer(sketch.splats.replace(sh_dc=(colours - 0.5) / SH_C0))
        across, down = (np.linspace(-1, 1, side) for side in _SIZE)
        self._attention = np.exp(-(across**2) - down[:, None] ** 2)

    def look(self, orbit: Orbit) -> Glimpse:
        frame = self._renderer.frame(orbit.camera(_SIZE), 0, depth=True)
        brightness, fineness, cover = frame.image[..., 0], frame.image[..., 1], 1 - frame.transmittance
        contrast = np.hypot(*np.gradient(brightness)) + _PLAIN * (0.2 + brightness)
        appeal = float(np.average(contrast * fineness**2, weights=self._attention))
        assert frame.median_depth is not None
        middle = frame.median_depth[_SIZE[1] // 4 : -_SIZE[1] // 4, _SIZE[0] // 4 : -_SIZE[0] // 4]
        depths = middle[np.isfinite(middle)].astype(float)
        blur = 1 - float(fineness.sum() / (cover.sum() + 1e-9))
        return Glimpse(appeal, blur, float(np.median(depths)) if len(depths) else np.nan)
