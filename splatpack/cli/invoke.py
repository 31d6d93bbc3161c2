"""Run one command: parse its arguments, apply the shared options, and print what it returns.

A command is a function with Typer's annotations. It returns a `Report` or None, and prints nothing
itself. A report with a true `failed` attribute makes the exit status 1.
"""

import functools
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from splatpack.cli.console import Terminal, show_error, show_note
from splatpack.cli.options import with_parameters
from splatpack.runtime.progress import Listener, listen
from splatpack.runtime.report import Report
from splatpack.runtime.resources import resources

_MEMORY_HELP = "Peak memory, such as 2GB. Default: half of what the machine has."
_SCRATCH_HELP = "Folder for temporary data. Default: beside the output."


def _perform(
    action: Callable[[], Report | None],
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print errors only.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
    threads: Annotated[int | None, typer.Option(metavar="N", help="Threads. Default: every core.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help=_MEMORY_HELP)] = None,
    scratch: Annotated[str | None, typer.Option(metavar="DIR", help=_SCRATCH_HELP)] = None,
) -> int:
    with resources(threads, memory, scratch), listen(Listener() if quiet else Terminal()):
        report = action()
    if report is None:
        return 0
    if as_json:
        print(json.dumps(report.to_json(), allow_nan=False), flush=True)
    elif not quiet:
        print(report.text(), flush=True)
    for text in () if quiet else getattr(report, "notes", ()):
        show_note(text)
    for text in getattr(report, "errors", ()):
        show_error(text)
    return int(bool(getattr(report, "failed", False)))


def invoke(name: str, command: Callable[..., Report | None], arguments: Sequence[str]) -> int:
    """Parse `arguments` for `command`, run it, and return the exit status."""
    own = list(inspect.signature(command, eval_str=True).parameters.values())
    shared = list(inspect.signature(_perform).parameters.values())[1:]

    def parsed(**values: Any) -> Callable[[], int]:
        options = {parameter.name: values.pop(parameter.name) for parameter in shared}
        return functools.partial(_perform, functools.partial(command, **values), **options)

    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
    register = app.command(name, help=inspect.getdoc(command), context_settings=settings)
    register(with_parameters(parsed, own + shared))
    try:
        # Only parsing runs inside Typer, which would otherwise handle Ctrl-C and closed pipes its own way.
        outcome = typer.main.get_command(app).main(arguments, f"splatpack {name}", standalone_mode=False)
    except typer.TyperException as error:
        show_error(f"{error.format_message()} See `splatpack {name} --help`.")
        return 2
    return outcome() if callable(outcome) else int(outcome or 0)
