"""Writes SPZ versions 2 to 4."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO

import numpy as np

from splatpack.edit.transforms import moved
from splatpack.errors import LimitError, OptionError
from splatpack.formats.base import WriteReport
from splatpack.formats.bombs import is_bomb
from splatpack.formats.losses import Losses
from splatpack.formats.records import RecordLayout, collect
from splatpack.formats.spz import layout as spz
from splatpack.formats.spz.order import prefixes_repeat, sort_keys
from splatpack.formats.spz.packing import Part, write_gzip, write_zstd
from splatpack.formats.spz.range import USUAL_FRACTIONAL_BITS, choose_fractional_bits, draw_in
from splatpack.formats.spz.values import pack_first_three, pack_fixed
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.appearance import LOG_SCALE_RANGE, quantize_alpha
from splatpack.kernels.checks import check_range
from splatpack.kernels.ranges import quantize_counting
from splatpack.kernels.rotation import pack_rotations
from splatpack.kernels.sh_quantize import pack_spz_sh_counting
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.scene import SH_COEFFICIENTS, Splats
from splatpack.source import Source

_PART_ROWS = 1 << 15
_SH_BITS = (5, 4)
_WRITABLE_AXES = [name for name in spz.AXES if name not in ("LFD", "RFD", "LBU", "RBU")]
"""The reference library mixes the other four up."""
_VERSION_4_NOTE = "This is SPZ 4. CesiumJS, and Spark up to 2.2, need --spz-version 3."
_TAG_NOTE = "three.js refuses an axes tag before SPZ 4. It takes an untagged file for RUB: use --axes RUB."


def write(
    source: Source,
    output: Output,
    *,
    version: int = 4,
    sh_bits: int | tuple[int, int] = _SH_BITS,
    fractional_bits: int | None = None,
    axes: str | None = None,
    effort: int | None = None,
    order: str = "auto",
) -> WriteReport:
    """Write a source as SPZ.

    `sh_bits` is 1 to 8, for all bands or for band 1 and the rest. Positions take steps of
    2^-`fractional_bits`: 12, unless the scene needs more range or more detail. `axes`, such as "RUB", turns
    the scene and tags the file. `effort` is a zstd level for version 4 and a zlib level before it; None is
    the fastest. `order` is "auto", which sorts the splats to pack smaller, "morton" or "keep".
    """
    axes = check_container(source, version, axes, effort)
    bits, losses = _check_options(sh_bits, fractional_bits, order), losses_of(source, axes)
    report = encode(source, output.file, losses, version, bits, fractional_bits, axes, effort, order)
    report.notes[:0] = losses.notes()
    return report


def encode(
    source: Source,
    file: IO[bytes],
    losses: Losses,
    version: int,
    bits: tuple[int, int] = _SH_BITS,
    fractional_bits: int | None = None,
    axes: str | None = None,
    effort: int | None = None,
    order: str = "auto",
) -> WriteReport:
    """`write`, with options that have been checked. What is lost is counted in `losses`, and not reported."""
    header = source.header
    turn = axes_turn(header.meta.axes or "RDF", axes) if axes else None
    encoder = _Encoder(losses, version, bits, turn)
    with RecordTable(encoder.layout.width, header.count) as table:
        collect(source, encoder.pack, table)
        sample = table.sample(2048)
        positions, log_scales = (encoder.layout.get(sample, name) for name in ("positions", "scales"))
        encoder.fractional_bits, notes = choose_fractional_bits(
            positions, log_scales, losses, fractional_bits
        )
        report = write_streams(
            file,
            source.name,
            encoder.parts(table, order),
            version=version,
            count=table.count,
            sh_degree=header.sh_degree,
            fractional_bits=encoder.fractional_bits,
            mode=header.meta.mode,
            axes=axes,
            effort=effort,
        )
        report.notes[:0] = notes
        return report


def losses_of(source: Source, axes: str | None, max_degree: int = 4) -> Losses:
    """The ledger for writing `source` in this format, tagged with `axes` if they are given."""
    return Losses(source, "SPZ", max_degree=max_degree, modes=["antialiased"], keeps=["axes"] if axes else [])


def check_container(source: Source, version: int, axes: str | None, effort: int | None) -> str | None:
    """Refuse what `write_streams` could not write. Gives `axes` in upper case."""
    check_range("the SPZ version", version, 2, 4)
    if effort is not None:
        check_range("effort", effort, 1, 22 if version == 4 else 9)
    if axes is not None and str(axes).upper() not in _WRITABLE_AXES:
        raise OptionError(f"SPZ axes must be one of {', '.join(_WRITABLE_AXES)}, not {axes!r}")
    if source.header.count > spz.MAX_COUNT:
        raise LimitError(f"{source.name}: has {source.header.count:,} splats; SPZ holds {spz.MAX_COUNT:,}")
    return axes and axes.upper()


def write_streams(
    file: IO[bytes],
    name: str,
    parts: Iterable[Part],
    *,
    version: int,
    count: int,
    sh_degree: int,
    fractional_bits: int,
    mode: str = "default",
    axes: str | None = None,
    effort: int | None = None,
    tight: bool = False,
) -> WriteReport:
    """Write a whole SPZ from the file's position on, for the scene `name`.

    `tight` is for parts that each have statistics of their own, and repeats as short as one splat's colour.
    """
    start, widths = file.tell(), spz.stream_widths(version, sh_degree)
    flags = spz.ANTIALIASED * (mode == "antialiased") | spz.HAS_EXTENSIONS * bool(axes)
    fields = spz.MAGIC, version, count, sh_degree, fractional_bits, flags
    extension = struct.pack("<III", spz.AXES_EXTENSION, 4, spz.AXES.index(axes) + 1) if axes else b""
    if version == 4:
        raw_sizes = {stream: count * width for stream, width in widths.items() if count}
        table_at = spz.HEADER.size + spz.V4_TAIL.size + len(extension)
        head = spz.HEADER.pack(*fields, len(raw_sizes)) + spz.V4_TAIL.pack(table_at) + extension
        sections = write_zstd(file, head, raw_sizes, parts, effort, tight)
    else:
        sections = write_gzip(
            file, spz.HEADER.pack(*fields, 0), extension, widths, parts, effort or (9 if tight else None)
        )
    size = file.tell() - start
    if is_bomb(count * sum(widths.values()), size):
        raise LimitError(f"{name}: its splats are so alike that readers would take the SPZ for a bomb")
    notes = [_VERSION_4_NOTE] if version == 4 else [_TAG_NOTE] if axes else []
    return WriteReport(count, {**sections, "other": size - sum(sections.values())}, notes)


def _check_options(
    sh_bits: int | tuple[int, int], fractional_bits: int | None, order: str
) -> tuple[int, int]:
    if order not in ("auto", "morton", "keep"):
        raise OptionError(f"order must be auto, morton or keep, not {order!r}")
    if fractional_bits is not None:
        check_range("fractional_bits", fractional_bits, 1, 23)
    bits = np.atleast_1d(sh_bits).tolist()
    if len(bits) not in (1, 2):
        raise OptionError(f"sh_bits must be one number or two, not {sh_bits!r}")
    for width in bits:
        check_range("sh_bits", width, 1, 8)
    return bits[0], bits[-1]


def axes_turn(source: str, target: str) -> Callable[[Splats], Splats] | None:
    """A function that takes a block from one set of axes to another; None where they are the same."""
    if source.upper() == target:
        return None
    return partial(moved, affine=AffineTransform(axes_matrix(source, target)))


class _Encoder:
    """Positions and scales wait as floats until the whole scene has shown what range it needs."""

    def __init__(
        self, losses: Losses, version: int, sh_bits: tuple[int, int], turn: Callable[[Splats], Splats] | None
    ) -> None:
        self._losses, self._version, self._sh_bits, self._turn = losses, version, sh_bits, turn
        self.fractional_bits = USUAL_FRACTIONAL_BITS
        self.layout = RecordLayout(
            positions=("f4", 3),
            scales=("f4", 3),
            opacity=("u1", 1),
            colour=("u1", 3),
            rotations=("u1", 4 if version > 2 else 3),
            sh=("u1", 3 * SH_COEFFICIENTS[losses.sh_degree]),
        )

    def pack(self, block: Splats) -> np.ndarray:
        block = self._losses.clean(block)
        block = self._turn(block) if self._turn else block
        colour, clipped = quantize_counting(block.sh_dc, *spz.COLOUR_RANGE)
        self._losses.clip("colour values to -0.44..1.44", clipped)
        sh, clipped = pack_spz_sh_counting(block.sh_rest, self._sh_bits)
        self._losses.clip("SH values to ±1", clipped)
        if self._version > 2:
            rotations = pack_rotations(block.rotations, "spz").view(np.uint8)
        else:
            rotations = pack_first_three(block.rotations)
        return self.layout.pack(
            positions=block.positions,
            scales=block.log_scales,
            opacity=quantize_alpha(block.opacities),
            colour=colour,
            rotations=rotations,
            sh=sh,
        )

    def parts(self, table: RecordTable, order: str) -> Iterator[Part]:
        by_sh = order == "auto" and prefixes_repeat(self.layout.get(table.sample(2048), "sh"))

        def keys(records: np.ndarray) -> np.ndarray:
            fixed = pack_fixed(self.layout.get(records, "positions"), self.fractional_bits)
            return sort_keys(fixed, self.layout.get(records, "sh") if by_sh else None)

        parts = table.parts(_PART_ROWS) if order == "keep" else table.sorted_parts(keys, _PART_ROWS)
        with task("Writing SPZ", -(-table.count // _PART_ROWS)) as advance:
            for part in parts:
                yield partial(self._streams, part)
                advance(1)

    def _streams(self, part: Callable[[], np.ndarray]) -> dict[str, np.ndarray]:
        records = part()
        names = spz.stream_widths(self._version, self._losses.sh_degree)
        streams = {name: self.layout.get(records, name) for name in names}
        positions, scales = streams["positions"], streams["scales"]
        draw_in(positions, scales, self.fractional_bits, self._losses)
        streams["positions"] = pack_fixed(positions, self.fractional_bits)
        streams["scales"], clipped = quantize_counting(scales, *LOG_SCALE_RANGE)
        flat = np.count_nonzero(scales == -np.inf) if clipped else 0
        self._losses.clip("log scales to -10..5.94", clipped - flat)
        return streams
