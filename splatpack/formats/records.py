"""Fixed-width byte records made of short arrays: the rows of a file, or of a table waiting to be sorted."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from splatpack.kernels.morton import MortonGrid
from splatpack.kernels.rows import copy_columns
from splatpack.runtime.spill import RecordTable, Rows
from splatpack.scene import ATTRIBUTES, Splats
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


class SplatRecords:
    """Whole splats as records, for sorting. `like` is a block of the scene, and may be empty.

    `beside` names further arrays, with a row for each splat, that travel with them.
    """

    def __init__(self, like: Splats, beside: Mapping[str, np.ndarray] | None = None) -> None:
        self._like, self._beside = like, list(beside or ())
        fields = self._fields(like, beside)
        self._shapes = {name: array.shape[1:] for name, array in fields.items()}
        self._layout = RecordLayout(**{name: (a.dtype, math.prod(a.shape[1:])) for name, a in fields.items()})
        self.width = self._layout.width

    def _fields(self, block: Splats, beside: Mapping[str, np.ndarray] | None) -> dict[str, np.ndarray]:
        fields = dict(zip(ATTRIBUTES, block.arrays, strict=True))
        fields |= {f"extra {name}": block.extras[name] for name in self._like.extras}
        return fields | {f"beside {name}": array for name, array in (beside or {}).items()}

    def pack(self, block: Splats, beside: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        return self._layout.pack(**self._fields(block, beside))

    def unpack(self, records: np.ndarray) -> tuple[Splats, dict[str, np.ndarray]]:
        """The arguments that `pack` was given."""

        def get(name: str) -> np.ndarray:
            return self._layout.get(records, name).reshape(len(records), *self._shapes[name])

        extras = {name: get(f"extra {name}") for name in self._like.extras}
        splats = self._like.replace(**{name: get(name) for name in ATTRIBUTES}, extras=extras)
        return splats, {name: get(f"beside {name}") for name in self._beside}

    def in_morton_order(self, table: RecordTable, rows: int, sample: int) -> Iterator[Rows]:
        """`table.sorted_parts` of such records, on a grid that is fitted to `sample` of them."""
        grid = MortonGrid.fit(self._layout.get(table.sample(sample), "positions"))
        return table.sorted_parts(lambda records: grid.keys(self._layout.get(records, "positions")), rows)


def collect(source: Source, pack: Callable[[Splats], np.ndarray], table: RecordTable) -> None:
    """Append the records of every block to `table`."""
    for records in source.tracked_map("Quantising", pack):
        table.append(records)
