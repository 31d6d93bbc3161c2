"""The one thread pool. It survives `fork`, and any number of threads may call into it.

Work started from inside a task runs in that task, so kernels can split their own work without
knowing whether their caller already has.
"""

from __future__ import annotations

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from splatpack.runtime.progress import check_cancelled
from splatpack.runtime.resources import thread_count

T = TypeVar("T")
R = TypeVar("R")

_local = threading.local()


@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits its parent's pool but not the threads."""
    return ThreadPoolExecutor(threads, "splatpack", lambda: setattr(_local, "in_pool", True))


def available_threads() -> int:
    """How many tasks started from here would run at once."""
    return 1 if getattr(_local, "in_pool", False) else thread_count()


def imap(function: Callable[[T], R], items: Iterable[T], ahead: int | None = None) -> Iterator[R]:
    """`map` on the pool, in order, with at most `ahead` results in flight (default: two a thread)."""
    threads = available_threads()
    if threads == 1 or ahead == 1:
        for item in items:
            check_cancelled()
            yield function(item)
        return
    yield from run_in_order(_pool(os.getpid(), threads), function, items, ahead or 2 * threads)


def run_in_order(pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """`imap` on a given pool. Each call sees the caller's resources and listener."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            check_cancelled()
            pending.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            check_cancelled()
            yield pending.popleft().result()
    finally:
        # No task may outlive its caller, whose files and arrays it uses.
        wait([future for future in pending if not future.cancel()])


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Every result of `map`, computed on the pool. A single item runs here, and may itself use the pool."""
    items = list(items)
    return list(imap(function, items, ahead=max(1, len(items))))


def split_rows(function: Callable[[int, int], R], count: int, grain: int = 1 << 16) -> list[R]:
    """Call `function(start, stop)` on runs of `grain` rows. The runs do not depend on the thread count."""
    return parallel_map(lambda start: function(start, min(start + grain, count)), range(0, count, grain))
