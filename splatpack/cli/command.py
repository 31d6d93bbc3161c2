"""A Click command whose flags come from the `Option`s that the library declares."""

from __future__ import annotations

import builtins
import inspect
import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import click

from splatpack.errors import OptionError
from splatpack.runtime.options import Option


class Argument(click.Argument):
    """A positional argument that --help describes."""

    def __init__(self, name: str, metavar: str, text: str, required: bool = True, nargs: int = 1) -> None:
        super().__init__([name], metavar=metavar, required=required, nargs=nargs)
        self.text = text


class Section(NamedTuple):
    """Flags that --help lists under one title."""

    title: str
    flags: Sequence[click.Option]
    fold: Callable[..., dict[str, Any]] = dict
    """Turns the values of the flags that were given, as keywords, into keywords of the command."""


class Command(click.Command):
    """Its callback gets only the flags that were given, so that each default is stated once, in Python."""

    def __init__(self, callback: Callable[..., Any], parts: Sequence[Argument | Section]) -> None:
        self.parts = parts
        self.arguments = [part for part in parts if isinstance(part, Argument)]
        self.sections = [part for part in parts if isinstance(part, Section)]
        params = [*self.arguments, *(flag for section in self.sections for flag in section.flags)]
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
        super().__init__(None, settings, callback, params, callback.__doc__)

    def keywords(self, context: click.Context) -> dict[str, Any]:
        """The callback's arguments, from a parsed command line."""

        def given(params: Sequence[click.Parameter]) -> dict[str, Any]:
            names = [str(param.name) for param in params]
            typed = click.core.ParameterSource.COMMANDLINE
            return {
                name: context.params[name] for name in names if context.get_parameter_source(name) == typed
            }

        keywords = given(self.arguments)
        for section in self.sections:
            keywords |= section.fold(**given(section.flags))
        return keywords

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titled = {"Arguments": [(str(argument.metavar), argument.text) for argument in self.arguments]}
        for section in self.sections:
            records = (flag.get_help_record(ctx) for flag in section.flags)
            titled.setdefault(section.title, []).extend(filter(None, records))
        for title, rows in titled.items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=26)


def command(*parts: Argument | Section) -> Callable[[Callable[..., Any]], Command]:
    """Decorator. The function returns a `Report` or None, and prints nothing; its docstring is the help."""
    return lambda callback: Command(callback, parts)


def options_of(declared: Any, *more: click.Option) -> Section:
    """The section for a function's own options, and `more` that only the command has."""
    return Section("Options", [*flags_of(declared).values(), *more])


def flags_of(declared: Any) -> dict[str, click.Option]:
    """A flag for each parameter of a function, or field of a dataclass, annotated with an `Option`."""
    # A name that the module imports for type checkers alone stands for any value.
    names = ChainMap(vars(sys.modules[declared.__module__]), vars(builtins), defaultdict(lambda: Any))
    flags = {}
    for name, parameter in inspect.signature(declared, eval_str=True, locals=names).parameters.items():
        if get_origin(parameter.annotation) is Annotated:
            kind, option = get_args(parameter.annotation)
            flags[name] = flag(name, option, kind, parameter.default)
    return flags


def flag(
    name: str, option: Option, kind: Any = str, default: Any = None, hidden: bool = False
) -> click.Option:
    """The flag for the keyword `name`, whose type is `kind`."""
    flags = option.flags or (f"--{name.replace('_', '-')}",)
    settings: dict[str, Any] = {"help": option.help, "hidden": hidden}
    if option.metavar is None:
        return click.Option([*flags, name], is_flag=True, callback=lambda *_: not default, **settings)
    if isinstance(default, int | float) and default:
        settings["help"] += f" Default: {default:g}."
    parse = option.parse or _parser_for(kind, flags[0])
    if parse in (int, float, str):
        settings["type"] = parse
    if option.many:
        settings["callback"] = lambda context, own, texts: [parse(text) for text in texts]
    else:
        settings["callback"] = lambda context, own, text: None if text is None else parse(text)
    required = default is inspect.Parameter.empty
    return click.Option(
        [*flags, name], metavar=option.metavar, multiple=option.many, required=required, **settings
    )


def _parser_for(kind: Any, flag: str) -> Callable[[str], Any]:
    kinds = set(get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]) - {NoneType}
    if any(get_args(each)[:1] == (float,) for each in kinds):
        return partial(_numbers, flag)
    return int if kinds == {int} else float if kinds == {float} else str


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError:
        raise OptionError(f"{flag} takes numbers with commas between them, not {text!r}") from None
