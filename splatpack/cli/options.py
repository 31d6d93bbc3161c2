"""Options that several commands share.

`invoke` adds --quiet, --json, --threads, --memory and --scratch to every command by itself.
"""

from typing import Annotated

from splatpack.cli.parameters import Option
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
