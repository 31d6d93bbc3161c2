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
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from splatpack.runtime.progress import note

_building = threading.RLock()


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
        self._stamp = 0
        """A checksum of all that the machine code is made from: source files, callees and constants."""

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
                    self._stamp = _file_checksum(self._function.__code__.co_filename)
                    self._compiled = numba.extending.intrinsic(self._function)
                else:
                    self._stamp = _checksum(self._function)
                    self._compiled = self._dispatcher(numba.njit(**self._options)(self._linked()))
            return self._compiled

    def awaits_caching(self) -> bool:
        """Whether there is a disk cache, and it has no version of this kernel yet."""
        files = getattr(getattr(self.compiled(), "_cache", None), "_cache_file", None)
        try:
            return files is not None and not files._load_index()
        except Exception:  # Unpickling a damaged index can raise anything.
            return True

    def _linked(self) -> FunctionType:
        """A copy of the function that sees Numba's objects in place of the kernels it calls."""
        function = self._function
        scope = dict(function.__globals__)
        for name in _names(function.__code__):
            if isinstance(scope.get(name), Kernel):
                scope[name] = scope[name].compiled()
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
        _adapt_cache(dispatcher._cache, self._stamp)
        return dispatcher


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that `code` reads, in its inner functions too."""
    inner = (name for value in code.co_consts if isinstance(value, CodeType) for name in _names(value))
    return [*code.co_names, *inner]


def _checksum(function: FunctionType) -> int:
    """Of the function's file, and of everything from elsewhere that Numba freezes into its machine code."""
    names, scope = _names(function.__code__), function.__globals__
    values = [scope[name] for name in names if name in scope]
    modules = [value for value in values if isinstance(value, ModuleType) and _is_ours(value.__name__)]
    values += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    parts: list[Any] = [_file_checksum(function.__code__.co_filename)]
    for value in (*values, *(function.__defaults__ or ())):
        if isinstance(value, Kernel):
            value.compiled()
            parts.append(value._stamp)
        elif isinstance(value, int | float | str | tuple):
            parts.append(value)
        elif hasattr(value, "tobytes") and not isinstance(value, type):
            parts.append((str(value.dtype), value.shape, zlib.crc32(value.tobytes())))
        elif _is_ours(getattr(value, "__module__", "")):
            parts.append(_file_checksum(inspect.getfile(sys.modules[value.__module__])))
    return zlib.crc32(repr(parts).encode())


def _is_ours(module: str) -> bool:
    return module.startswith("splatpack.")


@functools.cache
def _file_checksum(path: str) -> int:
    """Zero for a function with no file, which Numba does not cache either."""
    return zlib.crc32(Path(path).read_bytes()) if os.path.isfile(path) else 0


def _adapt_cache(cache: Any, stamp: int) -> None:
    """Work round four faults of Numba's disk cache, through its private names: hence the version cap."""
    from numba.core.runtime import rtsys

    files, save_overload = cache._cache_file, cache.save_overload
    # Numba watches only the kernel's own file, and would keep code made from an older helper or constant.
    files._source_stamp = stamp

    # Numba links whatever bytes it finds, and LLVM ends the process over damaged ones.
    def save_data(name: str, value: Any) -> None:
        data = files._dump(value)
        with files._open_for_write(files._data_path(name)) as file:
            file.write(data + zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(4))

    def load_data(name: str) -> Any:
        data = Path(files._data_path(name)).read_bytes()
        intact = data[-4:] == zlib.crc32(data[:-4], zlib.crc32(name.encode())).to_bytes(4)
        return pickle.loads(data) if intact else None

    files._save_data, files._load_data = save_data, load_data

    # Before loading, Numba imports its whole compiler and SciPy's BLAS, doubling our start-up. Compiled
    # loops need only Numba's runtime, and on a miss the compiler imports the rest itself.
    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            return cache._load_overload(signature, context)
        except Exception:  # As in `awaits_caching`. An empty index takes its place.
            with contextlib.suppress(OSError):
                cache.flush()
            return None

    # Numba numbers its files in turn, so two processes compiling at once can swap their signatures' code.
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
            if _is_ours(started.data["dispatcher"].py_func.__module__ or ""):
                announce_compiling()

        def on_end(self, ended: Any) -> None:
            if self.collecting and self.collecting.pop():
                gc.enable()

    event.register("numba:compile", Announcer())
    _hold_across_fork(global_compiler_lock.acquire, global_compiler_lock.release)
    return numba


_hold_across_fork(_building.acquire, _building.release)
