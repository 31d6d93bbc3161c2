"""Run one command: parse its arguments, apply the shared options, and print what it returns.

A command is the `main` of its module, made with `splatpack.cli.command`. A report with a true
`failed` attribute makes the exit status 1. One with a `wait` method, such as a running server, is waited
for once it has been shown.
"""

import json
import os
import stat
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import click

from splatpack.cli.command import Command, Section, flags_of
from splatpack.cli.console import Terminal, show_error, show_note
from splatpack.runtime.options import Option
from splatpack.runtime.progress import Listener, listen, watched
from splatpack.runtime.report import Report, format_size
from splatpack.runtime.resources import parse_size, resources


@dataclass(frozen=True)
class _Shared:
    quiet: Annotated[bool, Option("Print errors only.", flags=["-q", "--quiet"])] = False
    as_json: Annotated[bool, Option("Print the result as one JSON object.", flags=["--json"])] = False
    threads: int | None = None
    memory: str | None = None
    scratch: str | None = None


_EVERY_COMMAND = Section(
    "Every command",
    [flag for name, flag in (flags_of(_Shared) | flags_of(resources)).items() if name != "scheduler"],
    lambda **given: {"shared": _Shared(**given)},
)


def invoke(name: str, command: Command, arguments: Sequence[str]) -> int:
    """Parse `arguments` for `command`, run it, and return the exit status."""
    assert command.callback is not None
    parser = Command(command.callback, [*command.parts, _EVERY_COMMAND])
    if os.name == "nt":
        arguments = expand_wildcards(arguments, parser)
    try:
        keywords = parser.keywords(parser.make_context(f"splatpack {name}", list(arguments)))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        show_error(f"{_explained(error, command)} See `splatpack {name} --help`.")
        return 2
    shared = keywords.pop("shared")
    terminal = Terminal()
    listener = Listener() if shared.quiet else terminal
    with resources(shared.threads, shared.memory, shared.scratch), listen(listener):
        with watched(terminal.overall):
            report = command.callback(**keywords)
        status = 0 if report is None else _show(report, shared)
        if wait := getattr(report, "wait", None):
            wait()
    return status


def expand_wildcards(arguments: Sequence[str], command: click.Command) -> list[str]:
    """Do what Windows' shells leave to the program, for paths only.

    Click's own would also rewrite options' values, and take the file "scan[1].ply" for "scan1.ply".
    """
    from glob import glob

    options = (option for option in command.params if isinstance(option, click.Option) and not option.is_flag)
    before_a_value = {flag for option in options for flag in option.opts}
    expanded = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        is_pattern = (
            ("*" in word or "?" in word) and before not in before_a_value and not word.startswith("-")
        )
        expanded += (is_pattern and sorted(glob(word.replace("[", "[[]"), recursive=True))) or [word]
    return expanded


def _explained(error: click.UsageError, command: Command) -> str:
    """Click's message as a sentence, with a word for those who expect an option to name the output."""
    flag = error.option_name if isinstance(error, click.NoSuchOption) else None
    if flag in ("-o", "--out", "--output") and "OUT" in str(command.arguments[-1].metavar):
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
