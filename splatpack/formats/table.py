"""A source over rows with the trainer's column names, whatever file holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.base import FileSource
from splatpack.formats.columns import ColumnMap, Origin
from splatpack.formats.ply.header import parse_comments
from splatpack.kernels.appearance import logit
from splatpack.runtime.inputs import InputFile
from splatpack.scene import SH_C0, Splats
from splatpack.source import Fill, FillSource, Header, row_fills

SAMPLE_ROWS = 2048
"""How many of the first rows decide the origin, and whether values look activated."""

_ACTIVATED = {"none": (False, False), "scales": (True, False), "opacity": (False, True), "both": (True, True)}
_FAR = 64
"""A scene of doubles gets an origin once it is this many times its own size from zero."""


class TableSource(FileSource, FillSource):
    """`read_rows(start, count)` gives a contiguous structured array, on any thread.

    `activated` names the columns that hold linear values in place of logs and logits: "none", "scales",
    "opacity" or "both". At None, values that look activated are refused. `comments` are as a PLY's.
    """

    def __init__(
        self,
        file: InputFile,
        format: str,
        count: int,
        read_rows: Callable[[int, int], np.ndarray],
        *,
        comments: Sequence[str] = (),
        activated: str | bool | None = None,
        keep_doubles: bool = False,
        details: dict[str, Any] | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        super().__init__(file)
        self._read_rows, self._count = read_rows, count
        sample = read_rows(0, min(count, SAMPLE_ROWS))
        self._columns = columns = ColumnMap(sample.dtype, file.error, keep_doubles)
        self._read_integers(sample, activated)
        self._linear_scales, self._linear_opacity = self._decide_activated(sample, activated)
        meta, absolute = parse_comments(
            comments, "antialiased" if "filter_3D" in columns.extras else "default"
        )
        if absolute:
            self._shift = meta.origin
        else:
            self._shift = _choose_origin(columns, sample)
            x, y, z = np.add(meta.origin, self._shift).tolist()
            meta = replace(meta, origin=(x, y, z))
        if columns.flat:
            meta = replace(meta, mode="2dgs")
        if self._opaque == 1 and (columns.values(sample, "opacities") > 1).any():
            notes += (f"Clamped {columns.columns['opacities'][0]} to 1.",)
        if self._opaque and self._opaque > 1 and not columns.linear_opacity:
            notes += (f"Read the opacities, which are whole numbers, as alphas from 0 to {self._opaque:,}.",)
        self.header = Header(count, columns.sh_degree, meta, columns.extras, format, details or {}, notes)
        self._doubts_opacity = activated is None and not self._opaque
        self._tallies = {0: self._tally(sample, columns.values(sample, "opacities")[:, 0])}
        """The `_tally` of each block that has been read, by its first row."""

    def _read_integers(self, sample: np.ndarray, activated: str | bool | None) -> None:
        """Find the values that stand for opaque, white and zero in columns that hold no logits or SH."""
        columns = self._columns
        opacities = columns.values(sample, "opacities")
        # Text and CloudCompare make floats of bytes. No trainer has many whole logits, nor any past 127.
        levels = np.unique(opacities)
        bytes_as_floats = len(levels) >= 4 and 127 < levels[-1] < 65536 and (levels == levels.round()).all()
        is_whole = columns.kind("opacities") != "f" or (
            bytes_as_floats and activated not in ("none", "scales")
        )
        self._opaque = self._full_scale("opacities") if is_whole and not (opacities < 0).any() else None
        self._opaque = self._opaque or (1 if columns.linear_opacity else None)

        self._white = None
        if columns.rgb and columns.kind("sh_dc") == "f":
            bright = np.count_nonzero(columns.values(sample, "sh_dc") >= 4) > len(sample) // 10
            self._white = self._full_scale("sh_dc") if bright else 1
        elif columns.rgb or columns.kind("sh_dc") == "u":
            self._white = self._full_scale("sh_dc")

        self._zero_rotation = 0
        if columns.kind("rotations") == "u" and len(sample):  # As in .splat, the middle code stands for 0.
            middle = 1 << 8 * columns.dtype("rot_0").itemsize - 1
            lengths = np.linalg.norm(columns.values(sample, "rotations") / middle - 1, axis=1)
            self._zero_rotation = middle if abs(np.median(lengths) - 1) < 0.1 else 0
        if columns.kind("sh_rest") == "u" and columns.values(sample, "sh_rest").any():
            raise self.file.error(
                "has its f_rest columns as unsigned integers, with nothing to say their range"
            )

    def _full_scale(self, attribute: str) -> int:
        """The whole number that stands for 1. A wide type may hold mere bytes, so the values have a say."""
        kind = self._columns.dtype(self._columns.columns[attribute][0])
        most = 65535 if kind.kind == "f" else 1 if kind.kind == "b" else int(np.iinfo(kind).max)
        if kind.itemsize == 1:
            return most
        rows = min(self._count, SAMPLE_ROWS)
        starts = np.unique(np.linspace(0, self._count - rows, 8).astype(int)).tolist()
        seen = max(self._columns.values(self._read_rows(at, rows), attribute).max(initial=0) for at in starts)
        # Floats that were bytes may overshoot, as a trainer's colours do.
        slack = 4 if kind.kind == "f" else 1
        return next((min(full, most) for full in (255, 65535) if seen <= full * slack), most)

    def _decide_activated(self, sample: np.ndarray, activated: str | bool | None) -> tuple[bool, bool]:
        if activated is None:
            scales, opacities = (self._columns.values(sample, name) for name in ("log_scales", "opacities"))
            guess = _guess_activated(scales, opacities[:0] if self._opaque else opacities)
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
        return linear_scales, linear_opacity and not self._opaque

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return row_fills(self.header.count, self._fill)

    def _fill(self, start: int, block: Splats) -> None:
        rows, columns = self._read_rows(start, len(block)), self._columns
        columns.fill(rows, block, self._shift)
        self._tallies[start] = self._tally(rows, block.opacities)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if self._linear_scales:
                np.log(np.maximum(block.log_scales, 0), out=block.log_scales)
            if self._linear_opacity or self._opaque:
                block.opacities[...] = logit(columns.values(rows, "opacities")[:, 0] / (self._opaque or 1))
            if self._white:
                block.sh_dc[...] = (columns.values(rows, "sh_dc") / self._white - 0.5) / SH_C0
        if middle := self._zero_rotation:
            block.rotations[...] = block.rotations / middle - 1

    def _tally(self, rows: np.ndarray, opacities: np.ndarray) -> tuple[int, int, int]:
        """How many rows there are, how many hold only zeros, and how many have an opacity of exactly 1."""
        suspects = rows[opacities == 0]
        blank = np.ones(len(suspects), bool)
        for attribute in ("positions", "log_scales", "sh_dc") if len(suspects) else ():
            blank &= ~self._columns.values(suspects, attribute).any(axis=1)
        return len(rows), int(np.count_nonzero(blank)), int(np.count_nonzero(opacities == 1))

    def findings(self) -> list[str]:
        """A sentence for each sign of a faulty export in the rows that have been read so far."""
        rows, blank, ones = np.sum(list(self._tallies.values()), axis=0).tolist()
        seen, notes = f"the {'first ' * (rows < self._count)}{rows:,}", []
        if blank:
            notes.append(
                f"{blank:,} of {seen} rows hold only zeros, as in a file that was not written to its end. "
                "They draw as a grey blob at the origin; --max-size 0.99 removes all splats that wide."
            )
        if self._doubts_opacity and ones >= 8 and ones == rows - blank:
            notes.append(
                f"The opacity is exactly 1 in {ones:,} of {seen} rows. As a logit that is 73% opaque; if "
                "they should be solid, give --activated opacity."
            )
        return notes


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
