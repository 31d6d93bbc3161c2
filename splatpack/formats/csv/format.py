"""CSV with the trainer's column names and values, one splat a line.

Numbers are parsed and printed by our own kernels, which run on every core. On one core, `np.loadtxt` reads
about five times slower, and PyArrow reads and writes about 1.5 times slower.
"""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.columns import RGB, as_table, attribute_columns, storable_name
from splatpack.formats.csv.numbers import MAX_NUMBER_BYTES, format_rows
from splatpack.formats.csv.rows import CsvRows
from splatpack.formats.losses import Losses
from splatpack.formats.table import SAMPLE_ROWS, TableSource
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.text import as_utf8
from splatpack.scene import Splats, is_passive
from splatpack.source import Source

_ORDER = ("positions", "rotations", "log_scales", "opacities", "sh_dc", "sh_rest")


def open_source(file: InputFile, *, activated: str | bool | None = None) -> Source:
    """`activated` is as for PLY."""
    rows = CsvRows(file := as_utf8(file))
    sample = rows(0, min(rows.count, SAMPLE_ROWS))
    names = set(sample.dtype.names or ())
    # Text has no types, so only the values tell colour bytes from colours in 0..1.
    colour_bytes = (
        "f_dc_0" not in names and names.issuperset(RGB) and any((sample[n] >= 4).any() for n in RGB)
    )

    def read_rows(start: int, count: int) -> np.ndarray:
        table = rows(start, count)
        for name in RGB if colour_bytes else ():
            table[name] /= 255
        return table

    return TableSource(file, "csv", rows.count, read_rows, activated=activated, notes=tuple(rows.notes))


def write(source: Source, output: Output) -> WriteReport:
    """Write every splat, with just enough digits to give each value back. Positions include the origin."""
    header = source.header
    notes = Losses(source, "CSV", modes=("2dgs",), keeps=("extras",)).notes()
    columns = attribute_columns(header.sh_degree)
    if header.meta.mode == "2dgs":
        columns["log_scales"].pop()
    names = [name for attribute in _ORDER for name in columns[attribute]]
    extras = [name for name in header.extras if not is_passive(name)]

    def is_taken(extra: str, name: str) -> bool:
        could_be_formula = not re.match(r"\w", name)
        return could_be_formula or name in names or (name != extra and name in extras)

    for extra in extras:
        names.append(storable_name(extra, r'[,;"\s\x00-\x1f]+', partial(is_taken, extra), notes))

    def lines(block: Splats) -> np.ndarray:
        far = any(header.meta.origin)
        before = _cells(list((block.positions + np.array(header.meta.origin)).T) if far else [], len(block))
        after = _cells([block.extras[name] for name in extras], len(block))
        values = np.hstack([as_table(block, name)[:, : len(columns[name])] for name in _ORDER[far:]])
        text = np.empty(before.size + values.size * MAX_NUMBER_BYTES + after.size + 1, np.uint8)
        return text[: format_rows(before, values, after, text)]

    output.file.write(",".join(names).encode(errors="replace") + b"\n")
    for text in source.tracked_map("Writing CSV", lines):
        output.file.write(text.data)
    return WriteReport(header.count, {"other": output.file.tell()}, notes)


def _cells(columns: list[np.ndarray], count: int) -> np.ndarray:
    """Columns of any type as (count, width) bytes, each cell padded with zeros and followed by a comma."""
    pieces = [np.empty((count, 0), np.uint8)]
    for column in columns:
        text = (column.view(np.uint8) if column.dtype == bool else column).astype("S32")
        if column.dtype.kind == "f" and not np.isfinite(column).all():
            text[np.isnan(column)] = "NaN"
            text[column == np.inf], text[column == -np.inf] = "Infinity", "-Infinity"
        pieces += [text.view(np.uint8).reshape(count, 32), np.full((count, 1), ord(","), np.uint8)]
    return np.hstack(pieces)
