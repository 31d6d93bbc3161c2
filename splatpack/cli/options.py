"""Options that several commands share.

`invoke` adds --quiet, --json, --threads, --memory and --scratch to every command by itself.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from splatpack.errors import OptionError

Force = Annotated[bool, Option("--force", "-f", help="Replace an output that exists.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the work on this Dask scheduler's workers.")
]
OutDir = Annotated[
    str | None,
    Option(metavar="DIR", help="Run a batch: every input, or scene in a folder, gets its own output here."),
]
To = Annotated[str | None, Option(metavar="ENDING", help="How a batch's outputs end, such as spz.")]


def input_and_output(paths: list[str], to: str | None) -> tuple[str, str | None]:
    """The arguments IN [OUT] of a command that is not running a batch."""
    if len(paths) > 2 or to is not None:
        raise OptionError(f"{'--to' if to else 'more than one input'} needs --out-dir, which runs a batch")
    return paths[0], paths[1] if len(paths) == 2 else None


def option_group(name: str, build: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator: offer the parameters of `build` as options, and pass its result as the argument `name`."""
    grouped = inspect.signature(build, eval_str=True).parameters

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        def grouping(**arguments: Any) -> Any:
            value = build(**{key: arguments.pop(key) for key in grouped})
            return command(**arguments, **{name: value})

        own = inspect.signature(command, eval_str=True).parameters
        kept = [parameter for key, parameter in own.items() if key != name]
        return with_parameters(functools.wraps(command)(grouping), [*kept, *grouped.values()])

    return decorate


def with_parameters(function: Any, parameters: list[inspect.Parameter]) -> Callable[..., Any]:
    """Make Typer see these parameters on a function that takes `**arguments`."""
    function.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(function).pop("__wrapped__", None)
    return function
