"""Tables of fixed-width records that move to scratch files when they outgrow the memory budget.

A table on disk is sorted in two passes. The first sorts runs that fit in memory, and notes where each
run crosses a common set of splitters. The second joins the pieces between two splitters, and sorts those.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

import numpy as np

from splatpack.errors import OptionError
from splatpack.kernels.rows import take_rows
from splatpack.kernels.sort import radix_argsort
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.resources import working_memory
from splatpack.runtime.scratch import scratch_error, scratch_file, scratch_folder
from splatpack.runtime.threads import parallel_map, split_rows

Key = Callable[[np.ndarray], np.ndarray]
Rows = Callable[[], np.ndarray]

_SORT_BYTES = 24
"""What sorting takes for each row, beside the row: the key, a copy of it, and an index."""
_RUN_BYTES = 64 * 2**20
_SAMPLES_PER_BUCKET = 64
_GRAIN = 1 << 15

_in_memory: weakref.WeakKeyDictionary[RecordTable, int] = weakref.WeakKeyDictionary()
"""The bytes that each live table has claimed. Together they stay within half of the working memory."""


class RecordTable:
    """Rows of `width` bytes: append them, then read them back as they came or sorted. Use in `with`.

    The rows that come back do not depend on the memory budget. Treat them as read-only.
    """

    def __init__(self, width: int, expected: int = 0) -> None:
        """`expected` is an upper bound on the rows to come, when one is known."""
        self.width, self.count = width, 0
        self._expected = expected
        self._memory = np.empty((0, width), np.uint8)
        self._files = ExitStack()
        self._file: IO[bytes] | None = None
        self._sorted: tuple[Key, Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]] | None = None

    @property
    def spilled(self) -> bool:
        """Whether the rows are on disk."""
        return self._file is not None

    def append(self, records: np.ndarray) -> None:
        """Add (n, width) uint8 rows, from one thread at a time."""
        if records.dtype != np.uint8 or records.shape[1:] != (self.width,):
            raise OptionError(f"records must be uint8 (n, {self.width}), not {records.dtype} {records.shape}")
        end = self.count + len(records)
        if self._file is None and end > len(self._memory):
            self._grow(self._expected if end <= self._expected else 2 * end)
        if self._file is None:
            self._memory[self.count : end] = records
        else:
            _write(self._file, records)
        self.count, self._sorted = end, None

    def _grow(self, rows: int) -> None:
        held, claim = self._memory[: self.count], rows * (self.width + _SORT_BYTES)
        _in_memory.pop(self, None)
        others = sum(_in_memory.get(table, 0) for ref in _in_memory.keyrefs() if (table := ref()) is not None)
        if others + claim + held.nbytes <= working_memory() // 2 or not self.width:
            _in_memory[self] = claim
            self._memory = np.empty((rows, self.width), np.uint8)
            self._memory[: self.count] = held
        else:
            self._memory, self._file = held[:0].copy(), self._files.enter_context(scratch_file())
            _write(self._file, held)

    def _reader(self) -> Callable[[int, int], np.ndarray]:
        """A function from a range of row numbers to those rows."""
        if self._file is None:
            table = self._memory[: self.count]
            return lambda start, stop: table[start:stop]
        file, width = InputFile(self._file), self.width
        return lambda start, stop: file.array(start * width, (stop - start) * width).reshape(-1, width)

    def parts(self, rows: int) -> Iterator[Rows]:
        """Functions that give the records as they came, `rows` at a time, on any thread."""
        read = self._reader()
        return (partial(read, at, min(at + rows, self.count)) for at in range(0, self.count, rows))

    def sorted_parts(self, key: Key, rows: int) -> Iterator[Rows]:
        """As `parts`, in stable order of `key(records)`: one uint64 a row, depending on that row alone.

        Consume the functions as they come: each holds on to a share of the table. Asking again with the
        same `key` object reuses the sort.
        """
        if not self.count:
            return
        if self._sorted is None or self._sorted[0] != key:
            self._sorted = None
            self._sorted = key, self._sort_on_disk(key) if self.spilled else self._sort_in_memory(key)
        pieces, needed = [], rows
        for records, order in self._sorted[1]():
            while len(order):
                pieces.append((records, order[:needed]))
                order, needed = order[needed:], needed - len(pieces[-1][1])
                if not needed:
                    yield partial(_gather, pieces)
                    pieces, needed = [], rows
        if pieces:
            yield partial(_gather, pieces)

    def _sort_in_memory(self, key: Key) -> Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]:
        records = self._memory[: self.count]
        order = radix_argsort(_keys(key, records))
        return lambda: iter([(records, order)])

    def _sort_on_disk(self, key: Key) -> Callable[[], Iterator[tuple[np.ndarray, np.ndarray]]]:
        read, width = self._reader(), self.width
        run_rows = max(1024, min(_RUN_BYTES, working_memory() // 12) // (width + _SORT_BYTES))
        split_keys, split_numbers = self._splitters(key, -(-self.count // run_rows))
        file, cuts = self._files.enter_context(scratch_file()), []
        for start in range(0, self.count, run_rows):
            records = read(start, min(start + run_rows, self.count))
            keys = _keys(key, records)
            order = radix_argsort(keys)
            cuts.append(start + _crossings(keys[order], order + start, split_keys, split_numbers))
            _write(file, take_rows(records, order))
        runs, edges = InputFile(file), np.array(cuts)

        def buckets() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for starts, stops in zip(edges.T[:-1], edges.T[1:], strict=True):
                records = np.empty((int((stops - starts).sum()), width), np.uint8)
                targets = np.split(records, np.cumsum(stops - starts)[:-1])
                pieces = [
                    (int(at) * width, into) for at, into in zip(starts, targets, strict=True) if len(into)
                ]
                parallel_map(lambda piece: runs.read_into(*piece), pieces)
                if len(records):
                    yield records, radix_argsort(_keys(key, records))

        return buckets

    def _splitters(self, key: Key, buckets: int) -> tuple[np.ndarray, np.ndarray]:
        """Keys and row numbers that cut the order into about equal buckets, even where all keys are equal."""
        read = self._reader()
        rows = np.sort(np.random.default_rng(0).integers(self.count, size=buckets * _SAMPLES_PER_BUCKET))
        keys = _keys(key, np.concatenate([read(row, row + 1) for row in rows.tolist()]))
        chosen = radix_argsort(keys)[_SAMPLES_PER_BUCKET::_SAMPLES_PER_BUCKET]
        return keys[chosen], rows[chosen]

    def sample(self, limit: int) -> np.ndarray:
        """At most `limit` rows, evenly spaced: the same rows whatever the memory budget."""
        read, step = self._reader(), max(1, -(-self.count // limit))
        span = step * max(1, _GRAIN // step)

        def pick(start: int) -> np.ndarray:
            return read(start, min(start + span - step + 1, self.count))[::step].copy()

        return np.concatenate([self._memory[:0], *parallel_map(pick, range(0, self.count, span))])

    def close(self) -> None:
        _in_memory.pop(self, None)
        self._memory, self._sorted = self._memory[:0].copy(), None
        self._files.close()

    def __enter__(self) -> RecordTable:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _write(file: IO[bytes], records: np.ndarray) -> None:
    try:
        file.write(np.ascontiguousarray(records).reshape(-1).data)
        file.flush()
    except OSError as error:
        raise scratch_error(scratch_folder(), error) from error


def _keys(key: Key, records: np.ndarray) -> np.ndarray:
    keys = np.empty(len(records), np.uint64)

    def fill(start: int, stop: int) -> None:
        keys[start:stop] = key(records[start:stop])

    split_rows(fill, len(records), _GRAIN)
    return keys


def _crossings(
    keys: np.ndarray, rows: np.ndarray, split_keys: np.ndarray, split_numbers: np.ndarray
) -> np.ndarray:
    """Where a sorted run starts, passes each splitter, and ends. Equal keys are in order of their rows."""
    cuts, ends = np.searchsorted(keys, split_keys), np.searchsorted(keys, split_keys, "right")
    for tie in np.flatnonzero(ends > cuts):
        cuts[tie] += np.searchsorted(rows[cuts[tie] : ends[tie]], split_numbers[tie])
    return np.concatenate([[0], cuts, [len(keys)]])


def _gather(pieces: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    taken = [take_rows(records, order) for records, order in pieces]
    return taken[0] if len(taken) == 1 else np.concatenate(taken)
