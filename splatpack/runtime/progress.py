"""Progress and passing remarks. The library is silent unless a listener, such as the CLI's, is set."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]


class Listener:
    """Receives progress, from any thread. This base class ignores it."""

    def task(self, label: str, total: float) -> AbstractContextManager[Advance]:
        return nullcontext(lambda amount: None)

    def note(self, text: str) -> None:
        pass


_listener = ContextVar("listener", default=Listener())  # noqa: B039 (it has no state)


@contextmanager
def listen(listener: Listener) -> Iterator[None]:
    """Send the progress of the calls inside to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def task(label: str, total: float) -> AbstractContextManager[Advance]:
    """A step of `total` units. The context gives a function to call with each amount done."""
    return _listener.get().task(label, total)


def note(text: str) -> None:
    """Say something about the run. What concerns the result belongs in the job's report instead."""
    _listener.get().note(text)
