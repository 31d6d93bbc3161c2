"""A job: steps of independent tasks that run on threads or on Dask, within the memory budget.

A job is a deterministic program: run again on the same input, it takes the same steps in the same order.
That is what lets it skip the tasks whose results an earlier, killed run has saved.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, TypeVar

from splatpack.engine.cluster import Cluster
from splatpack.engine.store import FolderStore, MemoryStore, Store
from splatpack.engine.workspace import ResumeKey, Workspace
from splatpack.runtime.progress import note, task
from splatpack.runtime.resources import current, resources, working_memory
from splatpack.runtime.threads import available_threads, run_in_order
from splatpack.source import Source, row_bytes

T = TypeVar("T")
R = TypeVar("R")

_LONG_JOB_BYTES = 128 * 10**6
"""A scene larger than this takes long enough to be worth resuming."""


class Job:
    """Use in `with`. Its data stays in memory if `source` is small and there is no scheduler.

    With a `key`, a long job leaves its folder behind when it is interrupted, and takes it up again.
    `long` makes it one even for a small scene. `reopen` is a picklable function that opens `source`
    anew, cheaply, so that workers can read their own parts of it.
    """

    store: Store
    """Picklable; pass it to the tasks that read or leave large data."""

    def __init__(
        self,
        source: Source,
        key: ResumeKey | None = None,
        long: bool = False,
        reopen: Callable[[], Source] | None = None,
    ) -> None:
        self.source, self.reopen = source, reopen
        self.notes: list[str] = []
        """Sentences for the final report."""
        size = source.header.count * row_bytes(source.header)
        # Even a job too short to resume names its folder by the key: a rerun then clears what a kill left.
        self._key, self._resumable = key, key is not None and (long or size > _LONG_JOB_BYTES)
        self.in_memory = not self._resumable and current().scheduler is None and size <= working_memory() // 4
        self._held = size if self.in_memory else 0
        self._names: Counter[str] = Counter()
        self._scope = ""
        self._running = ExitStack()
        self._cluster: Cluster | None = None
        self._workspace: Workspace | None = None

    @property
    def distributed(self) -> bool:
        return self._cluster is not None

    def __enter__(self) -> Job:
        with ExitStack() as stack:
            if current().scheduler is not None:
                self._cluster = stack.enter_context(closing(Cluster(current().scheduler)))
            if self.in_memory:
                self.store = MemoryStore()
            else:
                self._workspace = Workspace(self._key)
                self.store = FolderStore(
                    str(self._workspace.folder), self._key.digest[:12] if self._key else ""
                )
                if self._resumable and self._workspace.resumed:
                    note(f"Resuming from {self._workspace.folder}.")
            self._running = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._running.close()
        if (workspace := self._workspace) is None:
            return
        if (
            self._resumable
            and isinstance(error, KeyboardInterrupt | OSError | MemoryError)
            and workspace.has_steps()
        ):
            workspace.keep()
            error.add_note(f"the same command resumes from {workspace.folder} (delete it to give up)")
        else:
            workspace.remove()

    def map(
        self, name: str, function: Callable[[T], R], items: Iterable[T], memory_per_task: int = 0
    ) -> list[R]:
        """`function` of each item. See `imap`."""
        return list(self.imap(name, function, items, memory_per_task))

    def imap(
        self, name: str, function: Callable[[T], R], items: Iterable[T], memory_per_task: int = 0
    ) -> Iterator[R]:
        """`function` of each item, in order, for results too large to hold all at once.

        `name` labels the progress bar, and may be used again. The function (importable, or a `partial` of
        one), the items and the results must pickle. As many tasks run at once as fit in the memory budget
        at `memory_per_task` bytes each; where that is fewer than the threads, they use the thread pool.
        """
        items = list(items)
        if self._cluster is None:
            return self.imap_here(name, function, items, len(items), memory_per_task)
        return self._tracked(name, len(items), self._on_cluster(self.unique_name(name), function, items))

    def imap_here(
        self, name: str, function: Callable[[T], R], items: Iterable[T], total: int, memory_per_task: int = 0
    ) -> Iterator[R]:
        """As `imap`, but in this process, on about `total` items that come lazily and need not pickle."""
        results = self._on_threads(self.unique_name(name), function, items, total, memory_per_task)
        return self._tracked(name, total, results)

    def once(self, name: str, function: Callable[[], R]) -> R:
        """A step that runs here, with all threads, and whose result is saved like a task's."""
        outer, self._scope = self._scope, self.unique_name(name)
        try:  # Steps inside it are named after it, so that skipping it does not renumber later ones.
            with task(name, 0):
                return self._saved(self._scope, function)
        finally:
            self._scope = outer

    def unique_name(self, name: str) -> str:
        """A name for the store that this job has not given out before, and gives again when it resumes."""
        name = f"{self._scope} {name}".lstrip()
        self._names[name] += 1
        return f"{name} #{self._names[name]}"

    def _saved(self, name: str, function: Callable[[], R]) -> R:
        if not self._resumable:
            return function()
        if name in self.store:
            return self.store.get(name)
        result = function()
        self.store.put(name, result)
        return result

    def _tracked(self, label: str, total: int, results: Any) -> Iterator[Any]:
        """No task outlives the job, even if its results are abandoned midway."""

        def counted() -> Any:
            with task(label, total) as advance, closing(results):
                for result in results:
                    advance(1)
                    yield result

        return self._running.enter_context(closing(counted()))

    def _on_threads(
        self, step: str, function: Callable[[T], R], items: Iterable[T], total: int, memory: int
    ) -> Iterator[R]:
        threads = available_threads()
        at_once = max(1, min(threads, (working_memory() - self._held) // max(memory, 1)))
        # While there is a task for every thread, splitting tasks further would only add overhead.
        saturated = total - total % threads if at_once == threads else 0

        def run(numbered: tuple[int, T]) -> R:
            number, item = numbered
            with resources(threads=1 if number < saturated else threads):
                return self._saved(f"{step} {number}", lambda: function(item))

        if at_once == 1:
            yield from map(run, enumerate(items))
            return
        with ThreadPoolExecutor(at_once, "splatpack-task") as runners:
            yield from run_in_order(runners, run, enumerate(items), at_once + at_once // 2 + 1)

    def _on_cluster(self, step: str, function: Callable[[T], R], items: list[T]) -> Iterator[R]:
        assert self._cluster is not None and isinstance(self.store, FolderStore)
        named = {f"{step} {number}": item for number, item in enumerate(items)}
        missing = {name: item for name, item in named.items() if name not in self.store}
        finished: Any = self._cluster.run(self.store, function, missing)
        with closing(finished):
            for name in named:
                if name in missing:
                    next(finished)
                yield self.store.get(name)
