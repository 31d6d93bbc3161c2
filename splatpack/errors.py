"""The exceptions that splatpack raises on purpose. Each message is one line: the file, then the cause.

A message is written with the command line's flags, such as --sh-degree. Outside the command line it reads
with Python's keywords instead.
"""

import re
from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)

_FLAG = re.compile(
    r"`[^`]*`"  # A quoted command stays as it is.
    r"|(?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w:/\\-]|\.\w)"
    r"(?: (?P<choice>both|scales|opacity|none|chunked|half|lossless)\b)?"
)
_IRREGULAR = {
    "force": "force=True",
    "partial": "partial=True",
    "no-merge": "merge=False",
    "remove-floaters": "floaters=True",
    "lpips-weights": "`lpips`",
    "out-dir": "the command's --out-dir",
}


class SplatpackError(Exception):
    """Root of every error that bad input, a bad option or the file system can cause."""

    def __str__(self) -> str:
        return super().__str__() if on_command_line.get() else _FLAG.sub(_as_keyword, super().__str__())


class FormatError(SplatpackError, ValueError):
    """An input is missing, damaged, or not what it should be."""


class LimitError(SplatpackError, ValueError):
    """A scene is past a stated limit of splatpack, of the memory budget, or of the chosen format."""


class OptionError(SplatpackError, ValueError):
    """An option or argument has a value that cannot be used."""


class UnknownOptionError(OptionError):
    """A format's reader or writer lacks the option `name`, and has those in `known`."""

    name: str
    known: list[str]


class OutputError(SplatpackError, OSError):
    """An output cannot be written, or would replace something."""


class CancelledError(SplatpackError):
    """The caller's `cancel` event was set. Nothing has been written."""


def _as_keyword(flag: re.Match[str]) -> str:
    if flag["name"] is None:
        return flag[0]
    keyword = flag["name"].replace("-", "_")
    return f'{keyword}="{flag["choice"]}"' if flag["choice"] else _IRREGULAR.get(flag["name"], f"`{keyword}`")


def with_notes(message: str, error: BaseException) -> str:
    """`message`, then what `error.add_note` has added, in one line."""
    return "; ".join([message, *getattr(error, "__notes__", ())])
