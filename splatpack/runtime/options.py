"""How an option is declared, once, for Python, the command line and `--help`.

An option is a keyword of a public function, or a field of `Edits`, annotated with an `Option`:

    size: Annotated[int | str | None, Option("SIZE", "The most bytes, such as 5MB.")] = None

The command of the same name then offers it as --size. A format lists its own options in its `Format`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from splatpack.errors import OptionError, UnknownOptionError


@dataclass(frozen=True, init=False)
class Option:
    """`Option("Help.")` is a switch, and `Option("N", "Help.")` takes a value that --help shows as N."""

    metavar: str | None
    help: str
    flags: tuple[str, ...]
    """Its spellings on the command line. Without any, `refine_steps` is --refine-steps."""
    parse: Callable[[str], Any] | None
    """Turns the flag's text into the value, or raises `OptionError`. Without it, the annotation decides."""
    many: bool
    """The flag may be repeated, and gives a list."""

    def __init__(
        self,
        *words: str,
        flags: Iterable[str] = (),
        parse: Callable[[str], Any] | None = None,
        many: bool = False,
    ) -> None:
        metavar, text = (None, *words)[-2:]
        vars(self).update(metavar=metavar, help=text, flags=tuple(flags), parse=parse, many=many)

    def keyword(self, default: str) -> str:
        """The first flag as a Python name, or `default` if the option has no flags of its own."""
        return self.flags[0].lstrip("-").replace("-", "_") if self.flags else default


def keywords_of(function: Callable[..., Any]) -> list[str] | None:
    """The keyword-only parameters of `function`; None if it takes any keyword."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def check_options(function: Callable[..., Any], options: Mapping[str, Any], subject: str) -> None:
    """Refuse options that a reader or writer lacks, and anything but text where it takes only that."""
    known, types = keywords_of(function), getattr(function, "__annotations__", {})
    for name, value in options.items():
        if types.get(name) in ("str", "str | None") and not isinstance(value, str | None):
            raise OptionError(f"{subject} takes text for {name!r}, not {value!r}")
        if known is not None and name not in known:
            listed = f"its options are {', '.join(known)}" if known else "it has none"
            close = nearest(name, known)
            hint = f"did you mean {close}?" if close else listed
            error = UnknownOptionError(f"{subject} has no option {name!r}; {hint}")
            error.name, error.known = name, known
            raise error


def nearest(name: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The name in `known` that `name` is most likely a misspelling of."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, list(known), n=1, cutoff=cutoff)), None)
