"""A source over rows with the trainer's column names, whatever file holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.base import FileSource
from splatpack.formats.columns import ColumnMap, Origin
from splatpack.kernels.appearance import logit
from splatpack.runtime.inputs import InputFile
from splatpack.scene import Metadata, Splats
from splatpack.source import Fill, FillSource, Header, row_fills

SAMPLE_ROWS = 2048
"""How many of the first rows decide the origin, and whether values look activated."""

_ACTIVATED = {"none": (False, False), "scales": (True, False), "opacity": (False, True), "both": (True, True)}
_FAR = 64
"""A scene of doubles gets an origin once it is this many times its own size from zero."""


class TableSource(FileSource, FillSource):
    """`read_rows(start, count)` gives a contiguous structured array, on any thread.

    `activated` names the columns that hold linear values in place of logs and logits: "none", "scales",
    "opacity" or "both". At None, values that look activated are refused. `meta.origin` is added to the
    file's positions, unless `absolute` says that they include it.
    """

    def __init__(
        self,
        file: InputFile,
        format: str,
        count: int,
        read_rows: Callable[[int, int], np.ndarray],
        *,
        meta: Metadata | None = None,
        absolute: bool = False,
        activated: str | bool | None = None,
        keep_doubles: bool = False,
        details: dict[str, Any] | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        super().__init__(file)
        self._read_rows = read_rows
        sample = read_rows(0, min(count, SAMPLE_ROWS))
        self._columns = columns = ColumnMap(sample.dtype, file.error, keep_doubles)
        self._linear_scales, self._linear_opacity = self._decide_activated(sample, activated)
        meta = meta or Metadata()
        if absolute:
            self._shift = meta.origin
        else:
            self._shift = _choose_origin(columns, sample)
            x, y, z = np.add(meta.origin, self._shift).tolist()
            meta = replace(meta, origin=(x, y, z))
        if columns.flat:
            meta = replace(meta, mode="2dgs")
        if columns.linear_opacity and (columns.values(sample, "opacities") > 1).any():
            notes += ("Clamped opacity_linear to 1.",)
        self.header = Header(count, columns.sh_degree, meta, columns.extras, format, details or {}, notes)

    def _decide_activated(self, sample: np.ndarray, activated: str | bool | None) -> tuple[bool, bool]:
        if activated is None:
            scales, opacities = (self._columns.values(sample, name) for name in ("log_scales", "opacities"))
            guess = _guess_activated(scales, opacities[:0] if self._columns.linear_opacity else opacities)
            if guess != "none":
                what = {"both": "scales and opacities", "opacity": "opacities"}.get(guess, guess)
                raise self.file.error(
                    f"its {what} look already activated (linear), not like logs and logits; "
                    f"use --activated {guess} to convert them, or --activated none to take them as they are"
                )
        choice = activated if isinstance(activated, str) else "both" if activated else "none"
        if choice not in _ACTIVATED:
            raise OptionError(f"activated must be one of {', '.join(_ACTIVATED)}, not {activated!r}")
        linear_scales, linear_opacity = _ACTIVATED[choice]
        return linear_scales, linear_opacity and not self._columns.linear_opacity

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return row_fills(self.header.count, self._fill)

    def _fill(self, start: int, block: Splats) -> None:
        self._columns.fill(self._read_rows(start, len(block)), block, self._shift)
        if self._linear_scales:
            with np.errstate(divide="ignore"):
                np.log(np.maximum(block.log_scales, 0), out=block.log_scales)
        if self._linear_opacity:
            block.opacities[...] = logit(block.opacities)


def _guess_activated(scales: np.ndarray, opacities: np.ndarray) -> str:
    """As logs and logits, such values would mean no splat under one unit wide, and all 50 to 73% opaque."""
    scales, opacities = np.sort(scales[~np.isnan(scales)]), np.sort(opacities[~np.isnan(opacities)])
    positive = len(scales) >= 16 and scales[0] >= 0 and scales[len(scales) // 2] > 0
    unit = len(opacities) >= 8 and opacities[0] >= 0 and opacities[-1] <= 1
    if positive and unit:
        return "both"
    # One sign alone needs more evidence: a scene in millimetres has positive logs, but not crowded near 0.
    if positive and len(scales) >= 1000 and scales[len(scales) // 2] < 0.25:
        return "scales"
    if unit and len(opacities) >= 1000 and opacities[-1] - opacities[0] > 0.5:
        return "opacity" if np.count_nonzero(np.diff(opacities)) > 64 else "none"
    return "none"


def _choose_origin(columns: ColumnMap, sample: np.ndarray) -> Origin:
    """A round point inside a scene that float32 could not hold where it is; otherwise zero."""
    if all(np.can_cast(columns.dtype(axis), np.float32) for axis in "xyz"):
        return (0.0, 0.0, 0.0)
    positions = columns.values(sample, "positions")
    positions = np.sort(positions[np.isfinite(positions).all(axis=1)], axis=0)
    if not len(positions):
        return (0.0, 0.0, 0.0)
    lower, middle, upper = positions[np.arange(1, 4) * len(positions) // 4]
    if np.abs(middle).max() <= _FAR * max((upper - lower).max(), 1.0):
        return (0.0, 0.0, 0.0)
    x, y, z = (np.rint(middle) + 0.0).tolist()
    return (x, y, z)
