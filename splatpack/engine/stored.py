"""Scenes whose blocks a job's tasks leave in its store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain

from splatpack.engine.job import Job
from splatpack.engine.runs import Run, map_runs
from splatpack.engine.store import Store
from splatpack.source import Header, Part, Source


class StoredSource(Source):
    """`produce` stores the blocks and gives their names, in order.

    It runs once, when the first block is wanted, so that a writer can refuse the header before any work.
    """

    def __init__(self, header: Header, name: str, store: Store, produce: Callable[[], Iterable[str]]) -> None:
        self.header, self.name, self._store = header, name, store
        self._names = cache(lambda: list(produce()))

    def parts(self) -> Iterator[Part]:
        return (partial(self._store.get, name) for name in self._names())


def decoded_by(job: Job) -> Source:
    """The job's source, with the same blocks, read and edited by its tasks."""
    source, store_run = job.source, partial(_store_run, job.store, job.unique_name("block"))

    def decode() -> Iterable[str]:
        return chain.from_iterable(map_runs("Decoding", store_run, source, job))

    return StoredSource(source.header, source.name, job.store, decode)


def _store_run(store: Store, prefix: str, run: Run) -> list[str]:
    for number, part in run:
        store.put(f"{prefix} {number}", part())
    return [f"{prefix} {number}" for number, _ in run]
