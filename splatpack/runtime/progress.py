"""Progress, passing remarks and cancelling. The library prints nothing; it tells a listener, and `logging`.

Code wraps each loop in a `task`. A job with several phases also wraps each in a `stage`, which says how
much of the time it takes. From these comes one fraction for the whole job, which never goes back.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from splatpack.errors import CancelledError

Advance = Callable[[float], None]

log = logging.getLogger("splatpack")

_LEAST_STEP = 0.001
"""A smaller gain in the fraction is not worth a call."""
_RESERVE = 0.2
"""What a stage keeps back for tasks that it did not expect, as a part of one task."""


class Listener:
    """Receives progress, from any thread. This base class ignores it."""

    def task(self, label: str, total: float) -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount: None)

    def note(self, text: str) -> None:
        pass


class Event(Protocol):
    """Such as `threading.Event` or `multiprocessing.Event`."""

    def is_set(self) -> bool: ...


@dataclass
class _Stage:
    end: float
    """The job's fraction when this stage is over."""
    tasks: float
    """How many more tasks it expects."""


class _Run:
    """One job's fraction. Only the outermost counted task moves it: those inside are parts of that one."""

    def __init__(self, report: Callable[[float], object] | None, cancel: Event | None) -> None:
        self.report, self.cancel = report, cancel
        self.fraction, self.reported = 0.0, -1.0
        self.stages = [_Stage(0.99, 1.5)]  # Most writers make one pass, and some two or three.
        self.counting = False
        self.lock = threading.RLock()

    def reach(self, fraction: float) -> None:
        with self.lock:
            self.fraction = max(self.fraction, fraction)
            if self.report and self.fraction >= self.reported + _LEAST_STEP:
                self.reported = self.fraction
                self.report(self.fraction)

    def ahead(self, share: float) -> float:
        """The fraction after `share` of what is left of the present stage."""
        return self.fraction + share * max(0.0, self.stages[-1].end - self.fraction)

    @contextmanager
    def task(self, total: float) -> Iterator[Advance]:
        with self.lock:
            leads = total > 1 and not self.counting
            if leads:
                expected, self.counting = self.stages[-1].tasks, True
                self.stages[-1].tasks -= 1
                start, end = self.fraction, self.ahead(1 / (expected + _RESERVE) if expected >= 1 else 0.5)
        if not leads:
            yield lambda amount: None
            return

        def advance(amount: float) -> None:
            with self.lock:
                self.reach(min(end, max(start, self.fraction) + (end - start) * amount / total))

        try:
            yield advance
        finally:
            self.counting = False


_listener = ContextVar("listener", default=Listener())  # noqa: B039 (it has no state)
_run: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def listen(listener: Listener) -> Iterator[None]:
    """Send the progress of the calls inside, on this thread, to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def watched(progress: Callable[[float], object] | None = None, cancel: Event | None = None) -> Iterator[None]:
    """Treat the calls inside as one job.

    `progress` gets fractions that rise from 0 to 1, from any thread but never from two at once. It gets 1
    only if the job succeeds. Once `cancel` is set, the job raises `CancelledError` at its next block of work.
    """
    if progress is None and cancel is None:
        yield
        return
    token = _run.set(run := _Run(progress, cancel))
    try:
        check_cancelled()
        run.reach(0.0)
        yield
        run.reach(1.0)
    finally:
        _run.reset(token)


def check_cancelled() -> None:
    """Raise `CancelledError` if the job is to stop. Tasks and the thread pool call this."""
    if (run := _run.get()) and run.cancel is not None and run.cancel.is_set():
        raise CancelledError("cancelled")


@contextmanager
def stage(label: str, share: float, tasks: float = 1) -> Iterator[None]:
    """A phase that takes `share` of what is left of the job, or of the stage round it.

    `tasks` is about how many tasks it will run, one after the other. Use it on the job's own thread.
    """
    run = _run.get()
    with task(label, 0):
        if run is None or run.counting:
            yield
            return
        run.stages.append(own := _Stage(run.ahead(share), tasks))
        try:
            yield
        finally:
            run.stages.pop()
        run.reach(own.end)


@contextmanager
def task(label: str, total: float) -> Iterator[Advance]:
    """A step of `total` units, or 0 if unknown. It gives a function to call with each amount done."""
    check_cancelled()
    log.info("%s", label)
    run = _run.get()
    with (run or _Run(None, None)).task(total) as count, _listener.get().task(label, total) as show:

        def advance(amount: float) -> None:
            check_cancelled()
            count(amount)
            show(amount)

        yield advance


def note(text: str) -> None:
    """Say something about the run. What concerns the result belongs in the job's report instead."""
    log.info("%s", text)
    _listener.get().note(text)
