"""What `compress` is asked to do."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from splatpack.errors import LimitError, OptionError

if TYPE_CHECKING:
    from splatpack.render.camera import Camera

PRESETS = ("adaptive", "chunked", "half", "lossless")

_LEAST_QUALITY = 10.0
"""A blank picture does about this well, so a lower number was meant on some other scale."""
_LEAST_SIZE = 100
"""Less than a header, so a smaller number has lost its unit."""


@dataclass(frozen=True, kw_only=True)
class CompressSettings:
    """Raises `OptionError` for values that cannot be used, or cannot be used together."""

    preset: str = "adaptive"
    quality: float | None = None
    """The PSNR to reach, in dB. With neither this nor `size`, the codec's default holds."""
    size: int | None = None
    """The most bytes that the output may take."""
    cameras: tuple[Camera, ...] | None = None
    refine: bool = False
    refine_steps: int | None = None
    sh_degree: int | None = None
    """The highest SH degree to write. The source still has all its bands, for refinement to distil."""
    lod: bool = False
    sh: str | None = None
    """For the fixed presets: "half", "8bit", "spz", "codebook:K" or "none"."""
    options: dict[str, Any] = field(default_factory=dict)
    """Options of the output format's writer, such as its version."""

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise OptionError(f"there is no preset {self.preset!r}; choose from {', '.join(PRESETS)}")
        if self.quality is not None and self.size is not None:
            raise OptionError("give --quality or --size, not both")
        if self.quality is not None and not _LEAST_QUALITY <= self.quality < math.inf:
            raise OptionError(
                f"--quality is a PSNR in dB, from about 30 (rough) to 50 (near exact), not {self.quality:g}"
            )
        if self.size is not None and self.size < _LEAST_SIZE:
            raise LimitError(
                f"--size is in bytes, and {self.size} are too few for any scene; give a unit, as in 2MB"
            )
        if self.refine_steps is not None and self.refine_steps < 1:
            raise OptionError(f"--refine-steps must be at least 1, not {self.refine_steps}")
        if self.sh_degree is not None and self.sh_degree not in range(5):
            raise OptionError(f"--sh-degree must be from 0 to 4, not {self.sh_degree}")
        if self.preset == "adaptive" and self.sh is not None:
            raise OptionError(
                "the adaptive preset codes SH its own way; use --sh-degree, or --preset chunked"
            )
        for name in () if self.preset == "adaptive" else ("quality", "size", "cameras", "refine"):
            if getattr(self, name):
                raise OptionError(f"--{name} needs the adaptive preset; {self.preset} does no rendering")
