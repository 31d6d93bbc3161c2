"""Everything that goes to stderr: progress bars, notes and errors."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from splatpack.runtime.progress import Advance, Listener
from splatpack.runtime.report import printable


def show_note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show_error(text: str) -> None:
    show_note(f"splatpack: error: {text}")


class Terminal(Listener):
    """Prints notes, and draws a bar for each running step if stderr is a terminal."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: Any = None

    def note(self, text: str) -> None:
        show_note(text)

    @contextmanager
    def task(self, label: str, total: float) -> Iterator[Advance]:
        if not sys.stderr.isatty():
            yield lambda amount: None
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
