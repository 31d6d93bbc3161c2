"""How much of the machine a job may use. None of it changes the bytes that a job writes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from splatpack.errors import OptionError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_CGROUP_MEMORY = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def parse_size(size: int | str) -> int:
    """Bytes in a size such as 5000, "5MB" (5,000,000) or "1.5 GiB"."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)(e\+?\d\d?)?\s*([kmgt]i?|)b?\s*", str(size).lower())
    if not match or (count := int(float(match[1] + (match[2] or "")) * _UNITS[match[3]])) < 1:
        raise OptionError(f"{size!r} is not a size; write it like 500KB, 5MB or 2GiB")
    return count


@dataclass(frozen=True)
class Resources:
    threads: int | None = None
    memory: int | None = None
    scratch: str | None = None
    scheduler: Any = None


_current = ContextVar("resources", default=Resources())  # noqa: B039 (it is frozen)


def current() -> Resources:
    return _current.get()


@contextmanager
def resources(
    threads: int | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
) -> Iterator[None]:
    """Set the thread count, peak memory, scratch folder and Dask scheduler for the calls inside.

    An argument left at None keeps its outer value. `scheduler` is an address or a Dask `Client`.
    """
    if threads is not None and threads < 1:
        raise OptionError(f"threads must be at least 1, not {threads}")
    changes: dict[str, Any] = {
        "threads": threads,
        "memory": None if memory is None else parse_size(memory),
        "scratch": None if scratch is None else os.fspath(scratch),
        "scheduler": scheduler,
    }
    token = _current.set(replace(current(), **{k: v for k, v in changes.items() if v is not None}))
    try:
        yield
    finally:
        _current.reset(token)


def thread_count() -> int:
    """Threads to work on: those asked for, or every core that this process may use."""
    if threads := current().threads:
        return threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_budget() -> int:
    """Peak resident bytes allowed: those asked for, or half of what the machine or container has."""
    if memory := current().memory:
        return memory
    import psutil

    limits = [Path(path).read_text().strip() for path in _CGROUP_MEMORY if os.path.exists(path)]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdigit())]) // 2
