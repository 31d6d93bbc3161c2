"""A job's pass over its input, as tasks that each read a run of consecutive blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from splatpack.edit.sources import first_block
from splatpack.engine.job import Job
from splatpack.source import PART_ROWS, Part, Source, row_bytes

R = TypeVar("R")
Run = list[tuple[int, Part]]
"""Blocks that are yet to be read, each with its number in the source."""

_RUN_ROWS = 1 << 17
"""Splats in one task, so that its overhead on a cluster is small beside its work."""
_MAX_RUNS = 2048
"""Partitioning keeps a table of regions × runs. Past this many runs, each grows instead, to keep it small."""
_MAX_RUN_ROWS = 1 << 19


def map_runs(name: str, function: Callable[[Run], R], source: Source, job: Job) -> Iterator[R]:
    """`function` of each run, in order. Where runs end depends on the source alone.

    On a cluster, workers read their own runs if the input can be opened there and read by range.
    """
    count = source.header.count
    block_rows = max(PART_ROWS, len(first_block(source)))
    length = max(1, min(max(_RUN_ROWS, count // _MAX_RUNS), _MAX_RUN_ROWS) // block_rows)
    memory = 3 * length * block_rows * row_bytes(source.header)
    if job.distributed and job.reopen and source is job.source:
        starts = range(0, sum(1 for _ in source.parts()), length)
        return job.imap(name, partial(_on_reopened, function, job.reopen, length), starts, memory)
    total = -(-count // (length * block_rows))
    return job.imap_here(name, function, _runs(enumerate(source.parts()), length), total, memory)


def _runs(numbered: Iterable[tuple[int, Part]], length: int) -> Iterator[Run]:
    while run := list(islice(numbered, length)):
        yield run


def _on_reopened(function: Callable[[Run], R], reopen: Callable[[], Source], length: int, start: int) -> R:
    with reopen() as source:
        return function(list(islice(enumerate(source.parts()), start, start + length)))
