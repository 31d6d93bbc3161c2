"""Pictures of a scene held in memory."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from splatpack.kernels.morton import morton_order
from splatpack.render.camera import Camera
from splatpack.render.frame import Frame
from splatpack.render.table import SplatTable
from splatpack.scene import Splats

TRAINER_NEAR = 0.2
_SAMPLE_ROWS = 1 << 14


class Renderer:
    """Prepares a scene once, at 72 bytes a splat, to draw any number of views from any number of threads.

    Splats with NaN are not drawn. Results do not depend on the thread count. A view costs only the blocks
    that it may see: `presorted` says that neighbouring rows are already close in space, as in Morton order.
    """

    def __init__(self, scene: Splats, presorted: bool = False) -> None:
        self.scene = scene
        self.table = SplatTable(scene, np.arange(len(scene)) if presorted else morton_order(scene.positions))

    @cached_property
    def near(self) -> float:
        """The near plane for cameras that give none."""
        return default_near(self.scene.positions[:: 1 + len(self.scene) // _SAMPLE_ROWS])

    def frame(self, camera: Camera, background: Any = None, depth: bool = False) -> Frame:
        """Draw a view, keeping what gradients need. `background` is a grey level or red, green and blue."""
        near = self.near if camera.near is None else camera.near
        return Frame(self.table, camera, near, camera.background if background is None else background, depth)

    def render(self, camera: Camera, background: Any = None) -> np.ndarray:
        """The picture as a screen would show it: (height, width, 3) float32, clipped to 0..1."""
        image = self.frame(camera, background).image
        return np.clip(image, 0, 1, out=image)


def default_near(positions: np.ndarray) -> float:
    """A near plane: the reference rasteriser's 0.2 at a trained scene's usual scale, else in proportion."""
    positions = positions[np.isfinite(positions).all(1)].astype(float)
    if len(positions) == 0:
        return TRAINER_NEAR
    radius = np.quantile(np.linalg.norm(positions - np.median(positions, 0), axis=1), 0.75)
    return float(np.clip(TRAINER_NEAR, radius / 500, radius / 5))
