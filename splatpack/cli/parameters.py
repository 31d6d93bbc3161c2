"""A command's signature as Click parameters: `name: Annotated[type, Option(...)] = default`."""

import functools
import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import click


class Option:
    """Marks a parameter as an option. Without `flags`, `out_dir` becomes --out-dir."""

    def __init__(self, *flags: str, metavar: str | None = None, help: str = "") -> None:
        self.flags, self.metavar, self.help = flags, metavar, help


def option(metavar: str, text: str) -> Option:
    """A short way to write an `Option` that takes a value, and is named after its parameter."""
    return Option(metavar=metavar, help=text)


class Argument:
    """Marks a parameter as positional. A list takes all the words that are left."""

    def __init__(self, *, metavar: str, help: str = "") -> None:
        self.metavar, self.help = metavar, help


def option_group(
    name: str, build: Callable[..., Any], title: str
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorator: offer the parameters of `build` as options, and pass its result as the argument `name`."""
    grouped = [p.replace(annotation=Annotated[p.annotation, title]) for p in _parameters(build)]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def grouping(**arguments: Any) -> Any:
            value = build(**{parameter.name: arguments.pop(parameter.name) for parameter in grouped})
            return command(**arguments, **{name: value})

        kept = [parameter for parameter in _parameters(command) if parameter.name != name]
        vars(grouping)["__signature__"] = inspect.Signature([*kept, *grouped])
        return grouping

    return decorate


class Parser(click.Command):
    """Parses a command line into the arguments of `command`. Its help has a section for each option group."""

    def __init__(self, name: str, command: Callable[..., Any]) -> None:
        self._entries: list[Any] = [(_to_click(p), *get_args(p.annotation)[1:]) for p in _parameters(command)]
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
        super().__init__(name, settings, params=[entry[0] for entry in self._entries], help=command.__doc__)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[Any]] = {}
        for parameter, marker, *group in self._entries:
            if isinstance(marker, Argument):
                sections.setdefault("Arguments", []).append((marker.metavar, marker.help))
            else:
                title = group[0] if group else "Options"
                sections.setdefault(title, []).append(parameter.get_help_record(ctx))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=26)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]


def _to_click(parameter: inspect.Parameter) -> click.Parameter:
    kind, marker = get_args(parameter.annotation)[:2]
    if get_origin(kind) in (Union, UnionType):
        (kind,) = (member for member in get_args(kind) if member is not NoneType)
    many = get_origin(kind) is list
    required = parameter.default is parameter.empty
    settings: dict[str, Any] = {"required": required, "metavar": marker.metavar}
    settings |= {} if required or parameter.default is None else {"default": parameter.default}
    if many:
        (kind,) = get_args(kind)
        settings["callback"] = lambda context, own, values: list(values) or None
    if isinstance(marker, Argument):
        return click.Argument([parameter.name], type=kind, nargs=-1 if many else 1, **settings)
    flags = marker.flags or [f"--{parameter.name.replace('_', '-')}"]
    settings |= {"is_flag": True} if kind is bool else {"type": kind, "multiple": many}
    shown = kind is not bool and not required and bool(parameter.default)
    return click.Option([*flags, parameter.name], help=marker.help, show_default=shown, **settings)
