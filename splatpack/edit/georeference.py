"""Where a scene lies in the world.

Survey scanners such as XGRIDS keep float32 positions small by writing an offset and an EPSG code as PLY
comments. Such a scene keeps its local coordinates and its comments, so that its cameras and boxes still fit.
The comments count only when it is placed among other things.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace

from splatpack.scene import Metadata

_SURVEY_COMMENT = re.compile(
    r"(offset[xyz]|epsg)[\s=:]+([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.I | re.A
)


def georeferenced(meta: Metadata) -> Metadata:
    """`meta` with its `offsetx`, `offsety`, `offsetz` and `epsg` comments moved into `origin` and `crs`.

    A splat's true coordinates in that CRS are its position plus that origin.
    """
    values, others = {}, []
    for comment in meta.comments:
        if (match := _SURVEY_COMMENT.fullmatch(comment)) and math.isfinite(float(match[2])):
            values[match[1].lower()] = float(match[2])
        else:
            others.append(comment)
    x, y, z = (
        start + values.get(f"offset{axis}", 0.0) for start, axis in zip(meta.origin, "xyz", strict=True)
    )
    code = int(values.get("epsg", 0))  # Scanners write 0 for a scan without satellite positions.
    crs = meta.crs or (f"EPSG:{code}" if code > 0 else None)
    return replace(meta, comments=tuple(others), origin=(x, y, z), crs=crs)
