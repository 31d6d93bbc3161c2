"""How much of the machine a job may use. None of it changes the bytes that a job writes."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from splatpack.errors import OptionError
from splatpack.runtime.options import Option

MAX_THREADS = 4096

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_PROCESS_BYTES = 250 * 10**6
"""What Python, NumPy and Numba's compiler take before any splat is read."""
_THREAD_BYTES = 32 * 10**6
"""The blocks that one thread has in flight."""
_MEMORY = Option("SIZE", "Peak memory, such as 2GB. Default: half of what the machine has.")
_SCRATCH = Option("DIR", "Folder for temporary data. Default: beside the output.")


def parse_size(size: int | str) -> int:
    """Bytes in a size such as 5000, "5MB" (5,000,000) or "1.5 GiB"."""
    from decimal import Decimal  # In binary, 8.2 × 10⁶ is 8,199,999.99.

    match = re.fullmatch(r"\s*(\d{1,20}(?:\.\d*)?|\.\d+)(e\+?\d\d?)?\s*([kmgt]i?|)b?\s*", str(size).lower())
    if not match or (count := int(Decimal(match[1] + (match[2] or "")) * _UNITS[match[3]])) < 1:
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
    threads: Annotated[int | None, Option("N", "Threads. Default: every core.")] = None,
    memory: Annotated[int | str | None, _MEMORY] = None,
    scratch: Annotated[str | os.PathLike[str] | None, _SCRATCH] = None,
    scheduler: Annotated[Any, Option("ADDRESS", "Run the work on this Dask scheduler's workers.")] = None,
) -> Iterator[None]:
    """Set the thread count, peak memory, scratch folder and Dask scheduler for the calls inside.

    An argument left at None keeps its outer value. `scheduler` is an address or a Dask `Client`.
    """
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise OptionError(f"threads must be from 1 to {MAX_THREADS:,}, not {threads}")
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
    """Threads to work on: those asked for, or every core that this process and its memory limit allow."""
    settings = current()
    if settings.threads:
        return settings.threads
    return min(_cores(), max(2, settings.memory // (4 * _THREAD_BYTES))) if settings.memory else _cores()


def memory_budget() -> int:
    """Peak resident bytes allowed: those asked for, or half of what the machine or container has."""
    return current().memory or _machine_memory() // 2


def working_memory() -> int:
    """What the budget leaves for a job's own arrays, after the interpreter and the blocks in flight."""
    budget = memory_budget()
    return max(budget - _PROCESS_BYTES - _THREAD_BYTES * thread_count(), budget // 4, 1)


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max")
    return min(cores, -(-quota[0] // quota[1])) if len(quota) == 2 else cores


@functools.cache
def _machine_memory() -> int:
    if hasattr(os, "sysconf"):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    else:
        import psutil

        total = psutil.virtual_memory().total
    return min([total, *_cgroup_numbers("memory.max"), *_cgroup_numbers("memory/memory.limit_in_bytes")])


@functools.cache
def _cgroup_numbers(name: str) -> list[int]:
    """The numbers in one of a Linux container's limit files; "max" is no number."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split() if word.isdigit()]
    except OSError:
        return []
