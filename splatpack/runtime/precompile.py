"""Compiling on a second core. Numba compiles under one lock, so that takes a second process."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from splatpack.runtime.jit import Kernel, announce_compiling
from splatpack.runtime.resources import thread_count, working_memory

_LEAST_MEMORY = 10**9


@contextmanager
def precompiling(function: Callable[[], None], last: Kernel) -> Iterator[None]:
    """If `last` is missing from the disk cache, run `function` in another process while the body runs.

    `function` is a module's own, and calls the kernels that will be needed next. Whatever becomes of it,
    nothing changes but the time: a kernel that it did not leave in the cache is compiled when it is called.
    """
    spare = thread_count() > 1 and working_memory() >= _LEAST_MEMORY
    if not (spare and "python" in os.path.basename(sys.executable or "") and last.awaits_caching()):
        yield
        return
    announce_compiling()
    code = f"from {function.__module__} import {function.__name__} as precompile; precompile()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, "-P", "-c", code], stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment
    ) as child:
        try:
            yield
            child.wait()
        finally:
            child.kill()
