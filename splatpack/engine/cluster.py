"""Tasks on Dask Distributed. Only names travel through the scheduler; data goes through shared storage."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from splatpack import __version__
from splatpack.engine.store import FolderStore
from splatpack.errors import OptionError, OutputError, SplatpackError
from splatpack.runtime.progress import check_cancelled, note
from splatpack.runtime.resources import resources

_CONNECT_SECONDS = 10


class ClusterError(SplatpackError, ConnectionError):
    """The cluster failed, not the job: running it again resumes."""


class Cluster:
    """A connection to a scheduler, from its address or from a `Client` that stays the caller's."""

    def __init__(self, scheduler: Any) -> None:
        try:
            import distributed
        except ImportError as error:
            raise OptionError(
                "--scheduler needs Dask: install splatpack's dask extra, or `pip install distributed`"
            ) from error
        self._owned = not isinstance(scheduler, distributed.Client)
        try:
            self._client = (
                distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
                if self._owned
                else scheduler
            )
        except (OSError, ValueError, TypeError) as error:
            raise OptionError(f"{scheduler}: no Dask scheduler answers there: {error}") from error
        if not self._client.nthreads():
            note("The Dask scheduler has no workers yet; waiting for one.")

    def run(self, store: FolderStore, function: Callable[[Any], Any], items: dict[str, Any]) -> Iterator[str]:
        """Put `function(item)` into the store under each item's name, and yield the names in order."""
        from distributed import KilledWorker

        saved = f"function {os.urandom(8).hex()}"
        store.put(saved, function)
        for name, item in items.items():
            store.put(f"{name} item", item)
        work = functools.partial(_work, __version__, store, saved)
        futures = self._client.map(work, list(items), key="splatpack", pure=False)
        try:
            for name, future in zip(items, futures, strict=True):
                _wait_for(future)
                future.release()  # Or Dask would run it again if its worker died.
                store.delete(f"{name} item")
                yield name
        except KilledWorker as error:
            raise ClusterError(
                "a task keeps killing its Dask worker; give each thread more memory"
            ) from error
        except CancelledError as error:
            raise ClusterError("the Dask scheduler went away, or cancelled the job") from error
        finally:
            for future in futures:
                future.release()
            store.delete(saved)

    def close(self) -> None:
        if self._owned:
            self._client.close()


def _wait_for(future: Any) -> None:
    """Raise what the task raised. A job can be cancelled meanwhile, even if no worker ever takes the task."""
    while not future.done():
        check_cancelled()
        with contextlib.suppress(TimeoutError):
            future.exception(timeout=0.5)
    future.result()


@functools.lru_cache(maxsize=1)
def _load(store: FolderStore, name: str) -> Any:
    """A step's function may hold a large model; a worker reads it once for all of the step's tasks."""
    return store.get(name)


def _work(version: str, store: FolderStore, saved: str, name: str) -> None:
    if version != __version__:
        raise OptionError(f"a Dask worker has splatpack {__version__}, but the client has {version}")
    if saved not in store:
        raise OutputError(f"{store.folder}: a Dask worker cannot see it; put --scratch on shared storage")
    with resources(threads=1):
        store.put(name, _load(store, saved)(store.get(f"{name} item")))
