"""What `compress` is asked to do."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from splatpack.errors import LimitError, OptionError
from splatpack.lod.options import TreeOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from splatpack.render.camera import Camera

PRESETS = ("adaptive", "chunked", "half", "lossless")

_NEED_RENDERING = ("quality", "size", "max_splats", "time_limit", "cameras", "weights", "per_splat", "refine")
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
    max_splats: int | None = None
    time_limit: float | None = None
    """In seconds."""
    deadline: float = math.inf
    """When `time_limit` runs out, as `time.time` tells it."""
    strict: bool = False
    cameras: tuple[Camera, ...] | None = None
    weights: np.ndarray | None = None
    """One float32 for each splat of the input, finite and not negative."""
    per_splat: bool = False
    merge: bool = True
    keep_all: bool = False
    refine: bool = False
    refine_steps: int | None = None
    sh_degree: int | None = None
    """The highest SH degree to write. The source still has all its bands, for refinement to distil."""
    lod: bool = False
    tree: TreeOptions = field(default_factory=TreeOptions)
    sh: str | None = None
    """For the fixed presets: "half", "8bit", "spz", "codebook:K" or "none"."""
    options: dict[str, Any] = field(default_factory=dict)
    """Options of the output format's writer, such as its version."""
    view: dict[str, Any] | None = None
    """The opening view for a `.spk` to record. The job finds it."""

    def with_view(self, recorded: dict[str, Any]) -> dict[str, Any]:
        """What a file says of how it was made, and its opening view if it has one."""
        return recorded | ({"view": self.view} if self.view else {})

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise OptionError(f"there is no preset {self.preset!r}; choose from {', '.join(PRESETS)}")
        if self.keep_all and self.max_splats is not None:
            raise OptionError("give --keep-all or --max-splats, not both")
        if self.per_splat and self.lod:
            raise OptionError("per_splat tells of one level of detail, and so cannot go with --lod")
        if self.time_limit is not None and not 0 < self.time_limit < math.inf:
            raise OptionError(f"--time-limit is a number of seconds above 0, not {self.time_limit:g}")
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
        for name in () if self.preset == "adaptive" else _NEED_RENDERING:
            if (value := getattr(self, name)) is not None and value is not False:
                flag = name.replace("_", "-")
                raise OptionError(f"--{flag} needs the adaptive preset; {self.preset} does no rendering")


def checked_weights(weights: ArrayLike) -> np.ndarray:
    """`weights` as one row of float32. Its length is for the job to check."""
    try:
        array = np.asarray(weights, np.float32)
    except (TypeError, ValueError) as error:
        raise OptionError(f"weights must be an array of numbers: {error}") from error
    if array.ndim != 1 or not np.all((array >= 0) & (array < np.inf)):
        raise OptionError("weights must be one finite number for each splat, and none below 0")
    return array
