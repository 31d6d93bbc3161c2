"""Fixed-width byte records made of short arrays: the rows of a file, or of a table waiting to be sorted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from splatpack.kernels.rows import copy_columns
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.scene import Splats
from splatpack.source import Source


class RecordLayout:
    """Fields back to back with no padding, each given as `name=(dtype, values a row)`."""

    def __init__(self, **fields: tuple[Any, int]) -> None:
        self.width = 0
        self._fields: dict[str, tuple[np.dtype, slice]] = {}
        for name, (dtype, count) in fields.items():
            start, self.width = self.width, self.width + np.dtype(dtype).itemsize * count
            self._fields[name] = np.dtype(dtype), slice(start, self.width)

    def size(self, name: str) -> int:
        """A field's bytes in one record."""
        span = self._fields[name][1]
        return span.stop - span.start

    def sections(self, count: int) -> dict[str, int]:
        """Each field's bytes in `count` records."""
        return {name: count * self.size(name) for name in self._fields}

    def pack(self, **arrays: np.ndarray) -> np.ndarray:
        """(n, width) uint8 records from one array of n rows for each field."""
        count = len(next(iter(arrays.values())))
        records = np.empty((count, self.width), np.uint8)
        for name, (dtype, span) in self._fields.items():
            values = np.ascontiguousarray(arrays[name], dtype).reshape(-1).view(np.uint8)
            copy_columns(values.reshape(count, self.size(name)), records[:, span])
        return records

    def get(self, records: np.ndarray, name: str, out: np.ndarray | None = None) -> np.ndarray:
        """A field as a contiguous (n, values) array. `out` may group a row's values."""
        dtype, span = self._fields[name]
        shape = (len(records), self.size(name) // dtype.itemsize)
        out = np.empty(shape, dtype) if out is None else out
        copy_columns(records[:, span], out.reshape(shape).view(np.uint8))
        return out


def packed_blocks(source: Source, pack: Callable[[Splats], np.ndarray], label: str) -> Iterator[np.ndarray]:
    """`pack` of each block, on all threads, under a progress bar."""
    with task(label, source.header.count) as advance:
        for count, records in source.map(lambda block: (len(block), pack(block))):
            yield records
            advance(count)


def collect(source: Source, pack: Callable[[Splats], np.ndarray], table: RecordTable) -> None:
    """Append the records of every block to `table`."""
    for records in packed_blocks(source, pack, "Quantising"):
        table.append(records)
