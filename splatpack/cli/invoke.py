"""Run one command: parse its arguments, apply the shared options, and print what it returns.

A command is a function annotated as `splatpack.cli.parameters` describes. It returns a `Report` or None,
and prints nothing itself. A report with a true `failed` attribute makes the exit status 1. One with a
`wait` method, such as a running server, is waited for once it has been shown.
"""

import functools
import json
import os
import stat
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import click

from splatpack.cli.console import Terminal, show_error, show_note
from splatpack.cli.parameters import Option, Parser, option, option_group
from splatpack.runtime.progress import Listener, listen
from splatpack.runtime.report import Report, format_size
from splatpack.runtime.resources import parse_size, resources

_MEMORY_HELP = "Peak memory, such as 2GB. Default: half of what the machine has."
_SCRATCH_HELP = "Folder for temporary data. Default: beside the output."
_TAKE_OUT = ("compress", "decompress", "convert", "decimate", "render")


@dataclass(frozen=True)
class _Shared:
    quiet: Annotated[bool, Option("-q", "--quiet", help="Print errors only.")] = False
    as_json: Annotated[bool, Option("--json", help="Print the result as one JSON object.")] = False
    threads: Annotated[int | None, option("N", "Threads. Default: every core.")] = None
    memory: Annotated[str | None, option("SIZE", _MEMORY_HELP)] = None
    scratch: Annotated[str | None, option("DIR", _SCRATCH_HELP)] = None


def invoke(name: str, command: Callable[..., Report | None], arguments: Sequence[str]) -> int:
    """Parse `arguments` for `command`, run it, and return the exit status."""

    @option_group("shared", _Shared, "Every command")
    @functools.wraps(command)
    def perform(shared: _Shared, **values: Any) -> int:
        listener = Listener() if shared.quiet else Terminal()
        with resources(shared.threads, shared.memory, shared.scratch), listen(listener):
            report = command(**values)
            status = 0 if report is None else _show(report, shared)
            if wait := getattr(report, "wait", None):
                wait()
        return status

    try:
        context = Parser(name, perform).make_context(f"splatpack {name}", list(arguments))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        show_error(f"{_explained(error, name)} See `splatpack {name} --help`.")
        return 2
    return perform(**context.params)


def _explained(error: click.UsageError, command: str) -> str:
    """Click's message as a sentence, with a word for those who expect an option to name the output."""
    flag = error.option_name if isinstance(error, click.NoSuchOption) else None
    if flag in ("-o", "--out", "--output") and command in _TAKE_OUT:
        return f"There is no {flag}: the output is the argument after the input."
    message = error.format_message()
    return message if message.endswith((".", "?", "?)")) else f"{message}."


def _show(report: Report, shared: _Shared) -> int:
    stream = sys.stderr if _is_stdout(getattr(report, "output", "")) else sys.stdout
    if shared.as_json:
        print(json.dumps(report.to_json(), allow_nan=False), file=stream, flush=True)
    elif not shared.quiet:
        print(report.text(), file=stream, flush=True)
    for text in () if shared.quiet else [*getattr(report, "notes", ()), *_overrun(shared.memory)]:
        show_note(text)
    for text in getattr(report, "errors", ()):
        show_error(text)
    return int(bool(getattr(report, "failed", False)))


def _is_stdout(path: str) -> bool:
    """Whether the output went down the pipe, where a report after it would spoil it."""
    try:
        status = os.stat(path)
        return stat.S_ISFIFO(status.st_mode) and os.path.samestat(status, os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):
        return False


def _overrun(memory: str | None) -> list[str]:
    """A limit below what one block of work takes cannot be kept, which must not pass in silence."""
    if memory is None or sys.platform != "linux":
        return []
    with open("/proc/self/status", encoding="ascii", errors="replace") as status:
        peak = sum(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return [f"Memory peaked at {format_size(peak)}, above --memory {memory}."] * (peak > parse_size(memory))
