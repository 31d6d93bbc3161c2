"""What rate control is asked for."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from splatpack.render.camera import Camera

WEIGHT_COLUMN, ROW_COLUMN = "splatpack weight", "splatpack row"
"""Extra columns of a tagged source: the caller's weight for each splat, and its row in the input."""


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
    tagged: bool = False
    """Whether the source has the two columns above."""

    @property
    def out_of_time(self) -> bool:
        return time.time() >= self.deadline
