"""GaussianSplats3D's `.ksplat`: sections of fixed-width records, with positions relative to buckets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from splatpack.formats.base import FileSource
from splatpack.formats.columns import as_table
from splatpack.formats.ksplat.layout import (
    FILE_HEADER,
    POSITION_RANGE,
    SECTION_HEADER,
    band_spans,
    record_layout,
)
from splatpack.formats.ksplat.writer import write
from splatpack.formats.records import RecordLayout
from splatpack.formats.splat import decode_look
from splatpack.kernels.half import from_half
from splatpack.kernels.ranges import dequantize
from splatpack.kernels.rows import copy_columns
from splatpack.runtime.inputs import InputFile
from splatpack.scene import Splats
from splatpack.source import Fill, FillSource, Header, Source, row_fills

__all__ = ["open_source", "write"]

MAX_SECTIONS = 1 << 14


def open_source(file: InputFile) -> Source:
    return _Ksplat(file)


@dataclass(frozen=True)
class _Section:
    fields: dict[str, int]
    """Its header."""
    step: float
    layout: RecordLayout
    start: int

    @property
    def centres_at(self) -> int:
        return self.start + 4 * self.fields["partial_buckets"]

    @property
    def records_at(self) -> int:
        return self.centres_at + self.fields["centre_bytes"] * self.fields["buckets"]

    @property
    def end(self) -> int:
        return self.records_at + self.fields["max_count"] * self.layout.width


class _Ksplat(FileSource, FillSource):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        head = file.array(0, 1, FILE_HEADER)[0]
        self._level, sections = int(head["level"]), int(head["max_sections"])
        if head["major"] != 0 or head["minor"] < 1 or self._level > 2 or not sections:
            raise file.error("is not a .ksplat file of version 0.1")
        if sections > MAX_SECTIONS:
            raise file.error(f"has {sections:,} sections; the limit is {MAX_SECTIONS:,}")
        self._sh_range = float(head["sh_low"]) or -1.5, float(head["sh_high"]) or 1.5
        self._sections: list[_Section] = []
        end = FILE_HEADER.itemsize + sections * SECTION_HEADER.itemsize
        for row in file.array(FILE_HEADER.itemsize, sections, SECTION_HEADER):
            self._sections.append(self._check_section(row, end))
            end = self._sections[-1].end
        file.require(0, end)
        count = sum(section.fields["count"] for section in self._sections)
        degree = max(section.fields["sh_degree"] for section in self._sections)
        if degree and self._level == 2 and not -np.inf < self._sh_range[0] <= self._sh_range[1] < np.inf:
            raise file.error(f"has the impossible SH range {self._sh_range}")
        self.header = Header(
            count, degree, format="ksplat", details={"level": self._level, "sections": sections}
        )

    def sections(self) -> dict[str, int]:
        """Where the file's bytes go, as in `WriteReport.sections`."""
        sizes: Counter[str] = Counter()
        for section in self._sections:
            sizes.update(section.layout.sections(section.fields["count"]))
            sizes["positions"] += section.records_at - section.start
        return {**sizes, "other": self.file.size - sizes.total()}

    def _check_section(self, row: np.void, start: int) -> _Section:
        fields = dict(zip(SECTION_HEADER.names or (), row.item(), strict=True))
        number = len(self._sections)
        if fields["sh_degree"] > 3 or fields["count"] > fields["max_count"]:
            raise self.file.error(f"has an impossible SH degree or splat count in section {number}")
        fields["position_range"] = fields["position_range"] or POSITION_RANGE
        step = fields.pop("edge") / 2 / fields["position_range"]
        if self._level and fields["count"]:
            listed = fields["full_buckets"] + fields["partial_buckets"]
            if fields["centre_bytes"] != 12 or listed > fields["buckets"] or not 0 < step < np.inf:
                raise self.file.error(f"has impossible buckets in section {number}")
        return _Section(fields, step, record_layout(self._level, fields["sh_degree"]), start)

    def _bucket_ends(self, section: _Section) -> np.ndarray:
        """The first row of each bucket, and the end of the last."""
        fields = section.fields
        sizes = np.full(1 + fields["full_buckets"] + fields["partial_buckets"], fields["capacity"], np.uint64)
        sizes[0] = 0
        sizes[1 + fields["full_buckets"] :] = self.file.array(section.start, fields["partial_buckets"], "<u4")
        ends = np.minimum(sizes.cumsum(), fields["count"]).astype(np.int64)
        if ends[-1] < fields["count"]:
            raise self.file.error(f"has buckets for {ends[-1]:,} of a section's {fields['count']:,} splats")
        return ends

    def fills(self) -> Iterator[tuple[int, Fill]]:
        for section in self._sections:
            if count := section.fields["count"]:
                ends = self._bucket_ends(section) if self._level else None
                yield from row_fills(count, partial(self._fill, section, ends))

    def _fill(self, section: _Section, ends: np.ndarray | None, start: int, block: Splats) -> None:
        layout, count = section.layout, len(block)
        records = self.file.array(section.records_at + start * layout.width, count * layout.width)
        records = records.reshape(count, layout.width)
        scales, sh = layout.get(records, "scales"), layout.get(records, "sh")
        if ends is None:
            layout.get(records, "positions", block.positions)
            layout.get(records, "rotations", block.rotations)
        else:
            first, last = np.searchsorted(ends, [start, start + count - 1], "right").tolist()
            centres = self.file.array(section.centres_at + 12 * (first - 1), 3 * (last - first + 1), "<f4")
            sizes = np.diff(ends[first - 1 : last + 1].clip(start, start + count))
            steps = layout.get(records, "positions") - np.float64(section.fields["position_range"])
            with np.errstate(over="ignore", invalid="ignore"):
                block.positions[...] = steps * section.step + centres.reshape(-1, 3).repeat(sizes, axis=0)
            from_half(layout.get(records, "rotations"), block.rotations)
            scales = from_half(scales)
            if sh.size:
                sh = from_half(sh) if self._level == 1 else dequantize(sh, *self._sh_range, 8)
        decode_look(layout, records, np.maximum(scales, 0), block)
        if section.fields["sh_degree"] < block.sh_degree:
            block.sh_rest.fill(0)
        for stored, wanted in band_spans(block.sh_degree)[: 3 * section.fields["sh_degree"]]:
            copy_columns(sh[:, stored], as_table(block, "sh_rest")[:, wanted])
