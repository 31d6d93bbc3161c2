"""What rate control is asked for."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

from splatpack.render.camera import Camera


@dataclass(frozen=True, kw_only=True)
class Request:
    """Of `quality`, `size` and `max_splats`, whichever binds first decides. One of the first two is given."""

    quality: float | None = None
    size: int | None = None
    max_splats: int | None = None
    deadline: float = math.inf
    """As `time.time` tells it. Work that could only improve the file stops there."""
    cameras: tuple[Camera, ...] | None = None
    sh_degree: int = 4
    merge: bool = True
    keep_all: bool = False
    refine: bool = False
    refine_steps: int | None = None
    weights: np.ndarray | None = None
    """For each splat of the source, how much more it matters than the renders say."""
    traced: bool = False
    """Whether the regions should remember which row of the source each splat is."""

    @property
    def out_of_time(self) -> bool:
        return time.time() >= self.deadline
