"""NumPy `.npz`: an array for each attribute, under the names of `Splats`, of gsplat or of the trainer."""

from __future__ import annotations

import math
import threading
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

import numpy as np

from splatpack.codec.stage import SECTIONS
from splatpack.formats.base import WriteReport
from splatpack.formats.bombs import check_unpacked
from splatpack.formats.columns import RGB, attribute_columns, storable_name
from splatpack.formats.documents import new_member, open_archive
from splatpack.formats.npz.arrays import StoredArray
from splatpack.formats.ply.header import MAX_HEADER_BYTES, format_comments
from splatpack.formats.table import TableSource
from splatpack.kernels.rows import copy_columns
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import parallel_map
from splatpack.scene import SH_COEFFICIENTS, Splats, attribute_shapes, is_passive
from splatpack.source import PART_ROWS, Fill, Source

MAX_ARRAYS = 1024

_COMMENTS = "comments"
_ALIASES = {
    "positions": ("positions", "means", "means3d", "xyz"),
    "log_scales": ("log_scales", "scales", "scaling"),
    "rotations": ("rotations", "quats", "rotation", "unnorm_rotations"),
    "opacities": ("opacities", "opacity", "logit_opacities"),
    "sh_dc": ("sh_dc", "sh0", "features_dc"),
    "sh_rest": ("sh_rest",),
    "shN": ("shn", "features_rest"),
    "colors": ("colors", "shs", "rgb_colors"),
}
_ROLES = {alias: role for role, aliases in _ALIASES.items() for alias in aliases}


def open_source(file: InputFile, *, activated: str | bool | None = None) -> Source:
    """`activated` is as for PLY."""
    return NpzSource(file, activated)


def _role(name: str) -> str | None:
    """What an array holds, whatever prefix a PyTorch state dictionary gave it."""
    return _ROLES.get(name.rpartition(".")[2].lstrip("_").lower())


class NpzSource(TableSource):
    def __init__(self, file: InputFile, activated: str | bool | None) -> None:
        archive = open_archive(file)
        members = [
            m for m in archive.infolist() if m.filename.endswith(".npy") and "__MACOSX" not in m.filename
        ]
        if len(members) > MAX_ARRAYS:
            raise file.error(f"holds more than {MAX_ARRAYS} arrays")
        check_unpacked(file.error, sum(member.file_size for member in members), file.size)
        arrays = {member.filename[:-4]: StoredArray(file, archive, member) for member in members}
        comments = _comment_lines(file, arrays.pop(_COMMENTS, None))
        centres = [array for name, array in arrays.items() if _role(name) == "positions" or name == "x"]
        if not centres or not centres[0].shape:
            raise file.error(
                f"has no array of positions or means, only {', '.join(list(arrays)[:8]) or 'none'}"
            )
        count, notes = centres[0].shape[0], []

        self._arrays: list[tuple[StoredArray, bool]] = []
        fields: list[tuple[str, np.dtype]] = []
        for name, array in arrays.items():
            role, numeric = _role(name), array.dtype.kind in "biuf" and array.dtype.itemsize <= 8
            columns = (
                _columns(name, role, array.shape[1:]) if numeric and array.shape[:1] == (count,) else None
            )
            if columns is not None:
                self._arrays.append((array, role in ("shN", "colors") and len(array.shape) == 3))
                fields += [(column, array.dtype) for column in columns]
            elif role:
                raise file.error(f"{name} ({array.dtype}, shape {array.shape}) does not fit {count:,} splats")
            else:
                notes.append(f"Left out the array {name!r}, which is not a column of numbers.")
        uses = Counter(name for name, _ in fields)
        if twice := [name for name in uses if uses[name] > 1 or not name]:
            raise file.error(f"has more than one array for the column {twice[0]!r}")
        self._row = np.dtype(fields)
        self._lock, self._scratch, self._verified = threading.Lock(), ExitStack(), False
        activated = "none" if activated is None and "log_scales" in arrays else activated
        super().__init__(
            file, "npz", count, self._rows, comments=comments, activated=activated, notes=tuple(notes)
        )
        shapes = attribute_shapes(count, self.header.sh_degree)
        ours = [arrays[name] for name in shapes if name in arrays and arrays[name].shape == shapes[name]]
        plain = activated == "none" and all(array.dtype == np.float32 for array in ours)
        self._as_they_are = ours if plain and len(ours) == len(shapes) == len(self._arrays) else []
        """The arrays of `Splats`, if the file holds just those: they need no table of columns."""

    def fills(self) -> Iterator[tuple[int, Fill]]:
        with self._lock:
            if not self._verified:
                # A stored array spreads its own check over the threads, which a deflated one cannot.
                deflated = [array for array, _ in self._arrays if array.member.compress_type]
                parallel_map(lambda array: array.verify(self._scratch), deflated)
                for array, _ in self._arrays:
                    if array not in deflated:
                        array.verify(self._scratch)
                self._verified = True
        return super().fills()

    def _fill(self, start: int, block: Splats) -> None:
        if not self._as_they_are:
            return super()._fill(start, block)
        for array, target in zip(self._as_they_are, block.arrays, strict=True):
            array.read_into(start, target)

    def _rows(self, start: int, count: int) -> np.ndarray:
        table, edge = np.empty((count, self._row.itemsize), np.uint8), 0
        for array, channels_last in self._arrays:
            rows = array.rows(start, count)
            rows = np.ascontiguousarray(rows.transpose(0, 2, 1) if channels_last else rows)
            cells = rows.reshape(count, math.prod(rows.shape[1:])).view(np.uint8)
            copy_columns(cells, table[:, edge : edge + cells.shape[1]])
            edge += cells.shape[1]
        return table.view(self._row)[:, 0]

    def close(self) -> None:
        self._scratch.close()
        super().close()


def _comment_lines(file: InputFile, array: StoredArray | None) -> list[str]:
    if array is None or array.dtype.kind != "U" or not array.size:
        return []
    if array.size > 4 * MAX_HEADER_BYTES:
        raise file.error(f"has more than {MAX_HEADER_BYTES:,} characters of comments")
    # NumPy would make strings of any numbers, also of those that are no characters.
    encoding = "utf-32-be" if array.dtype.str[0] == ">" else "utf-32-le"
    text, length = array.whole().tobytes().decode(encoding, "replace"), array.dtype.itemsize // 4
    return [text[start : start + length].rstrip("\0") for start in range(0, len(text), length)]


def _columns(name: str, role: str | None, shape: tuple[int, ...]) -> list[str] | None:
    """The trainer's name for each value in a row of this shape, by channel; None if it cannot be one."""
    width = math.prod(shape)
    if role is None:
        return [name] if width == 1 else [f"{name}_{n}" for n in range(width)] if width <= 128 else None
    if role == "colors" and shape == (3,):
        return list(RGB)
    if role in ("sh_rest", "shN", "colors"):
        rest = width // 3 - (role == "colors")
        channels = shape[:1] if role == "sh_rest" else shape[-1:]
        if rest not in SH_COEFFICIENTS or (width and (len(shape) != 2 or channels != (3,))):
            return None
        groups = [[f"f_rest_{channel * rest + n}" for n in range(rest)] for channel in range(3)]
        if role == "colors":
            groups = [[f"f_dc_{channel}", *group] for channel, group in enumerate(groups)]
        return [column for group in groups for column in group]
    names = attribute_columns(0)[role]
    return names[:width] if width == len(names) or (role == "log_scales" and width in (1, 2)) else None


def write(source: Source, output: Output) -> WriteReport:
    """Write the arrays of `Splats`, every extra column, and the metadata as `comments`, uncompressed."""
    header, notes = source.header, list[str]()
    shapes = attribute_shapes(header.count, header.sh_degree)
    arrays = {name: (shape, np.dtype(np.float32)) for name, shape in shapes.items()}
    extras = {}

    def is_taken(extra: str, name: str) -> bool:
        return bool(_role(name)) or name in (_COMMENTS, *arrays) or (name != extra and name in header.extras)

    for extra in (name for name in header.extras if not is_passive(name)):
        name = storable_name(extra, r"[/\\.\x00-\x1f\ud800-\udfff]", partial(is_taken, extra), notes)
        arrays[name], extras[name] = ((header.count,), header.extras[extra]), extra

    sizes = {name: math.prod(shape[1:]) * dtype.itemsize for name, (shape, dtype) in arrays.items()}
    with zipfile.ZipFile(output.file, "w") as archive, ExitStack() as stack:
        # An archive takes one array at a time, so the largest goes straight in and the others wait.
        largest = max(sizes, key=sizes.__getitem__)
        tables = {
            name: stack.enter_context(RecordTable(sizes[name], header.count))
            for name in arrays
            if name != largest
        }
        with (
            _new_array(archive, largest, *arrays[largest]) as stream,
            task("Writing NPZ", header.count) as advance,
        ):
            for block in filter(len, source.blocks()):
                for name, size in sizes.items():
                    array = block.extras[extras[name]] if name in extras else getattr(block, name)
                    rows = array.reshape(-1).view(np.uint8).reshape(len(block), size)
                    if name in tables:
                        tables[name].append(rows)
                    else:
                        stream.write(rows.reshape(-1).data)
                advance(len(block))
        for name, table in tables.items():
            with _new_array(archive, name, *arrays[name]) as stream:
                for part in table.parts(16 * PART_ROWS) if table.width else ():
                    stream.write(part().reshape(-1).data)
        if comments := format_comments(header.meta):
            with archive.open(new_member(f"{_COMMENTS}.npy"), "w") as stream:
                np.lib.format.write_array(stream, np.array(comments))
    sections: Counter[str] = Counter()
    for name, size in sizes.items():
        sections[SECTIONS.get(name, "extras")] += size * header.count
    sections["other"] = output.file.tell() - sections.total()
    return WriteReport(header.count, dict(sections), notes)


def _new_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], dtype: np.dtype) -> IO[bytes]:
    stream = archive.open(new_member(f"{name}.npy"), "w", force_zip64=True)
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return stream
