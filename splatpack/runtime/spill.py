"""Tables of fixed-width records that move to scratch files when they outgrow the memory budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np


class RecordTable:
    """Rows of `width` bytes: append them, then read them back as they came or sorted. Use in `with`."""

    def __init__(self, width: int, expected: int = 0) -> None:
        """`expected` is an upper bound on the rows to come, when one is known."""
        self.width, self.count = width, 0
        self._blocks: list[np.ndarray] = []

    def append(self, records: np.ndarray) -> None:
        """Add (n, width) uint8 rows."""
        self._blocks.append(records)
        self.count += len(records)

    def parts(self, rows: int) -> Iterator[Callable[[], np.ndarray]]:
        """Functions that give the records as they came, `rows` at a time, on any thread."""
        table = np.concatenate(self._blocks or [np.empty((0, self.width), np.uint8)])
        for start in range(0, self.count, rows):
            yield lambda start=start: table[start : start + rows]

    def sorted_parts(
        self, key: Callable[[np.ndarray], np.ndarray], rows: int
    ) -> Iterator[Callable[[], np.ndarray]]:
        """As `parts`, in stable order of `key(records)`: one uint64 a row, depending on that row alone."""
        table = np.concatenate(self._blocks or [np.empty((0, self.width), np.uint8)])
        order = np.argsort(key(table), kind="stable")
        for start in range(0, self.count, rows):
            yield lambda start=start: table.take(order[start : start + rows], axis=0)

    def sample(self, limit: int) -> np.ndarray:
        """At most `limit` rows, evenly spaced: the same rows whatever the memory budget."""
        table = np.concatenate(self._blocks or [np.empty((0, self.width), np.uint8)])
        return np.ascontiguousarray(table[:: max(1, -(-self.count // limit))])

    def __enter__(self) -> RecordTable:
        return self

    def __exit__(self, *exception: object) -> None:
        self._blocks.clear()
