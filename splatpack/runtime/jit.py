"""Numba compilation, put off until a kernel is first called, so that reading a header stays quick.

Kernels release the GIL and run on `splatpack.runtime.threads`, never under `parallel=True`: Numba's
OpenMP layer kills a forked child, and its workqueue layer aborts when two threads enter it.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import os
import pickle
import sys
import threading
import zlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

from splatpack.runtime.progress import note

_building = threading.RLock()
_CACHE_FAULTS = OSError, EOFError, pickle.UnpicklingError


def _hold_across_fork(acquire: Callable[[], Any], release: Callable[[], Any]) -> None:
    """A child forked while another thread holds a lock would wait for it for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


class Kernel:
    """A function that Numba compiles on first use. Other kernels call it by its bare global name."""

    def __init__(self, function: Any, options: dict[str, Any] | None) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        self._compiled: Any = None
        self._sources = {function.__code__.co_filename}

    def __call__(self, *args: Any) -> Any:
        return (self._compiled or self.compiled())(*args)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def compiled(self) -> Any:
        """The Numba dispatcher, or intrinsic."""
        numba = _numba()
        with _building:
            if self._compiled is None:
                if self._options is None:
                    self._compiled = numba.extending.intrinsic(self._function)
                else:
                    self._compiled = self._dispatcher(numba.njit(**self._options)(self._linked()))
            return self._compiled

    def awaits_caching(self) -> bool:
        """Whether there is a disk cache, and it has no version of this kernel yet."""
        files = getattr(getattr(self.compiled(), "_cache", None), "_cache_file", None)
        try:
            return files is not None and not files._load_index()
        except _CACHE_FAULTS:
            return False

    def _linked(self) -> FunctionType:
        """A copy of the function that sees Numba's objects in place of the kernels it calls."""
        function = self._function
        scope = dict(function.__globals__)
        for name in function.__code__.co_names:
            callee = scope.get(name)
            if isinstance(callee, Kernel):
                scope[name] = callee.compiled()
                self._sources |= callee._sources
            elif getattr(callee, "__module__", "").startswith("splatpack."):
                self._sources.add(inspect.getfile(sys.modules[callee.__module__]))
        return FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)

    def _dispatcher(self, dispatcher: Any) -> Any:
        if not hasattr(dispatcher, "enable_caching"):  # NUMBA_DISABLE_JIT gives the function back.
            return dispatcher
        # Numba would compile a helper afresh for each integer constant that it is called with.
        template, plain = dispatcher.get_call_template, _numba().types.unliteral
        dispatcher.get_call_template = lambda args, keywords: template(tuple(map(plain, args)), keywords)
        try:
            dispatcher.enable_caching()
        except RuntimeError:  # Neither the install folder nor the user's cache folder is writable.
            return dispatcher
        _adapt_cache(dispatcher._cache, self._sources)
        return dispatcher


def _adapt_cache(cache: Any, sources: set[str]) -> None:
    """Mend three habits of Numba's disk cache."""
    from numba.core.runtime import rtsys

    files, save_overload = cache._cache_file, cache.save_overload
    # It watches only the kernel's own file, and would keep code inlined from an older helper.
    files._source_stamp = tuple(sorted((status.st_mtime, status.st_size) for status in map(os.stat, sources)))

    # Before loading, it imports the whole compiler and SciPy's BLAS, which doubles our start-up. Compiled
    # loops need only Numba's runtime, and on a miss the compiler imports the rest itself.
    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            return cache._load_overload(signature, context)
        except _CACHE_FAULTS:
            with contextlib.suppress(OSError):
                cache.flush()
            return None

    # It numbers its files as they come, so processes that compile at once can load each other's signatures.
    def save(signature: Any, result: Any) -> None:
        identity = repr((files._source_stamp, cache._index_key(signature, result.codegen)))
        files._data_name = lambda n: files._data_name_pattern.format(number=zlib.crc32(identity.encode()) + n)
        with contextlib.suppress(OSError):  # A full or read-only disk costs only time.
            save_overload(signature, result)

    cache.load_overload, cache.save_overload = load, save


def kernel(function: Any = None, **options: Any) -> Any:
    """Decorator: `numba.njit` with a disk cache, no GIL and IEEE division, built on first call.

    `options` go to `numba.njit`. Call the result with positional arguments only.
    """
    if function is None:
        return functools.partial(kernel, **options)
    return Kernel(function, {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options})


def helper(function: Any = None, **options: Any) -> Any:
    """Decorator for a small function that only kernels call, and that LLVM always inlines."""
    return kernel(function, **{"forceinline": True, "no_cpython_wrapper": True, **options})


def intrinsic(function: Any) -> Any:
    """Decorator: `numba.extending.intrinsic`, built when a kernel that calls it is."""
    return Kernel(function, None)


@functools.cache
def announce_compiling() -> None:
    """Once in a process."""
    note("Compiling for this CPU, which takes some seconds, once for each kind of job.")


@functools.cache
def _numba() -> Any:
    import numba
    import numba.extending
    from numba.core import event
    from numba.core.compiler_lock import global_compiler_lock

    class Announcer(event.Listener):
        """Also pauses the garbage collector, which would take a seventh of the compiler's time."""

        def __init__(self) -> None:
            self.collecting: list[bool] = []

        def on_start(self, started: Any) -> None:
            self.collecting.append(gc.isenabled())
            gc.disable()
            module = started.data["dispatcher"].py_func.__module__ or ""
            if module.startswith("splatpack."):
                announce_compiling()

        def on_end(self, ended: Any) -> None:
            if self.collecting and self.collecting.pop():
                gc.enable()

    event.register("numba:compile", Announcer())
    _hold_across_fork(global_compiler_lock.acquire, global_compiler_lock.release)
    return numba


_hold_across_fork(_building.acquire, _building.release)
