"""antimatter15's `.splat`: 32 bytes a splat, with no header and no view-dependent colour."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.records import RecordLayout, collect
from splatpack.kernels.appearance import COLOUR_RANGE, dequantize_alpha, dequantize_colours, quantize_alpha
from splatpack.kernels.ranges import dequantize, quantize, quantize_counting
from splatpack.kernels.rotation import normalize_rotations
from splatpack.runtime.allocation import reserve_disk
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import imap
from splatpack.scene import Splats
from splatpack.source import PART_ROWS, Fill, FillSource, Header, Source, row_fills

_RECORD = RecordLayout(
    positions=("<f4", 3), scales=("<f4", 3), colour=("u1", 3), opacity=("u1", 1), rotations=("u1", 4)
)
_ROTATION_RANGE = (-1.0, 127 / 128)


def open_source(file: InputFile) -> Source:
    return _Splat(file)


class _Splat(FileSource, FillSource):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        count, spare = divmod(file.size, _RECORD.width)
        if spare:
            raise file.error(f"cut short, or not a .splat file: {file.size:,} bytes is not a multiple of 32")
        self.header = Header(count, 0, format="splat")
        # With no signature, the values must vouch for the file. A few broken rows do not disqualify it.
        records = self._records(0, min(count, 2048))
        floats = np.hstack([_RECORD.get(records, "positions"), self._scales(records)])
        if np.count_nonzero(~np.isfinite(floats).all(axis=1)) > len(records) / 20:
            raise file.error("is not a .splat file: its positions and scales are not finite")
        lengths = np.linalg.norm(_RECORD.get(records, "rotations") / 128 - 1, axis=1)
        if np.count_nonzero((np.abs(lengths - 1) > 0.25) & (lengths > 0)) > len(records) / 2:
            raise file.error("is not a .splat file: its rotations are not unit quaternions")
        if count and ((records >= ord("\t")) & (records <= ord("~"))).all():
            raise file.error("is text, not a .splat file")

    def sections(self) -> dict[str, int]:
        """Where the file's bytes go, as in `WriteReport.sections`."""
        return _RECORD.sections(self.header.count)

    def _records(self, start: int, count: int) -> np.ndarray:
        return self.file.array(start * _RECORD.width, count * _RECORD.width).reshape(count, _RECORD.width)

    def _scales(self, records: np.ndarray) -> np.ndarray:
        scales = _RECORD.get(records, "scales")
        if (scales < 0).any():
            raise self.file.error("is damaged, or not a .splat file: it has negative scales")
        return scales

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return row_fills(self.header.count, self._fill)

    def _fill(self, start: int, block: Splats) -> None:
        records = self._records(start, len(block))
        _RECORD.get(records, "positions", block.positions)
        decode_look(_RECORD, records, self._scales(records), block)
        normalize_rotations(
            dequantize(_RECORD.get(records, "rotations"), *_ROTATION_RANGE, 8), block.rotations
        )


def decode_look(layout: RecordLayout, records: np.ndarray, scales: np.ndarray, block: Splats) -> None:
    """Fill in what `.splat` and `.ksplat` store alike: linear scales, and colour and alpha bytes."""
    with np.errstate(divide="ignore", invalid="ignore"):
        np.log(scales, out=block.log_scales)
    dequantize_colours(layout.get(records, "colour"), block.sh_dc)
    dequantize_alpha(layout.get(records, "opacity"), block.opacities)


def encode_look(block: Splats, losses: Losses, kind: type[np.floating] = np.float32) -> dict[str, np.ndarray]:
    """The fields that `decode_look` reads, with float32 scales held to the range of `kind`."""
    least, largest = float(np.finfo(kind).smallest_subnormal), float(np.finfo(kind).max)
    colour, clipped = quantize_counting(block.sh_dc, *COLOUR_RANGE)
    losses.clip("colour values to 0..1", clipped)
    with np.errstate(over="ignore", under="ignore"):
        scales = np.exp(block.log_scales)
    if huge := np.count_nonzero(scales > largest):
        losses.clip(f"scales to {largest:.5g}", huge)
        scales = scales.clip(max=largest)
    if (vanishing := scales <= least / 2).any():
        losses.clip(f"scales under {least:.1g} to 0", np.count_nonzero(block.log_scales[vanishing] > -np.inf))
    return {"scales": scales, "colour": colour, "opacity": quantize_alpha(block.opacities)}


def write(source: Source, output: Output) -> WriteReport:
    """Write the splats by falling volume × opacity, so that a partly loaded file looks its best."""
    losses = Losses(source, ".splat", max_degree=0)

    def pack(block: Splats) -> np.ndarray:
        block = losses.clean(block)
        rotations = quantize(normalize_rotations(block.rotations), *_ROTATION_RANGE, 8)
        return _RECORD.pack(positions=block.positions, rotations=rotations, **encode_look(block, losses))

    with RecordTable(_RECORD.width, source.header.count) as table:
        collect(source, pack, table)
        reserve_disk(output.file, table.count * _RECORD.width)
        with task("Writing .splat", table.count) as advance:
            for records in imap(lambda part: part(), table.sorted_parts(_importance_keys, 4 * PART_ROWS)):
                output.file.write(records.data)
                advance(len(records))
        return WriteReport(table.count, _RECORD.sections(table.count), losses.notes())


def _importance_keys(records: np.ndarray) -> np.ndarray:
    # The floor ranks flat discs by their area. Positive doubles sort as their bits do.
    x, y, z = np.maximum(_RECORD.get(records, "scales"), np.float32(1e-37)).T
    return ~(_RECORD.get(records, "opacity")[:, 0].astype(np.float64) * x * y * z).view(np.uint64)
