"""Everything that goes to stderr: progress bars, notes and errors."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from splatpack.runtime.progress import Advance, Listener
from splatpack.runtime.report import printable

_QUIET_SECONDS = 3
"""Without a terminal, a job that ends sooner than this says nothing of its progress."""
_REMINDER_SECONDS = 30


def show_note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show_error(text: str) -> None:
    show_note(f"splatpack: error: {text}")


class Terminal(Listener):
    """Prints notes, and a bar for each running step on a terminal, or else a line for each stage."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: Any = None
        self._started = self._printed = time.monotonic()
        self._said: set[str] = set()
        self._fraction: float | None = None

    def overall(self, fraction: float) -> None:
        """Take the whole job's progress, for the lines to show."""
        self._fraction = fraction

    def note(self, text: str) -> None:
        show_note(text)

    @contextmanager
    def task(self, label: str, total: float) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            self._print_stage(label)
            yield lambda amount: self._print_stage(label)
            return
        with self._lock:
            bars = self._bars = self._bars or _start_bars()
            # A bar of one step would stand at 0% until it went, so it pulses like one of unknown length.
            bar = bars.add_task(printable(label), total=total if total > 1 else None)
        try:
            yield lambda amount: bars.advance(bar, amount)
        finally:
            with self._lock:
                bars.remove_task(bar)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None

    def _print_stage(self, label: str) -> None:
        """Each stage is named once, and again only to break a long silence."""
        with self._lock:
            now = time.monotonic()
            is_due = label not in self._said or now - self._printed > _REMINDER_SECONDS
            if is_due and now - self._started >= _QUIET_SECONDS:
                self._said.add(label)
                self._printed = now
                done = "" if self._fraction is None else f", {self._fraction:.0%}"
                show_note(f"[{now - self._started:.0f} s{done}] {label}")


def _start_bars() -> Any:
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(file=sys.stderr),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
    )
    bars.start()
    return bars
