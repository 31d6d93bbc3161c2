"""The table of file formats. A format's module is imported only when one of its files is met.

Another package adds a format by naming a `Format` in the entry-point group "splatpack.formats".
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from splatpack.edit.settings import Edits
from splatpack.errors import FormatError, OptionError
from splatpack.formats.base import WriteReport
from splatpack.formats.recognise import describe_unknown, recognise_content
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import Location, file_name, is_folder, join, location_exists, location_path
from splatpack.runtime.outputs import Output
from splatpack.source import Source

FOLDER_INDEXES = ("lod-meta.json", "meta.json")
"""The files that make a folder one scene, in order of preference."""

_MEANT = (
    {name: name for name in ("force", "format", "threads", "memory", "scratch", "scheduler", "edits")}
    | {name: f"{name}, which compress takes" for name in ("quality", "size", "cameras", "refine", "lod")}
    | {name: f"edits=Edits({name}=...)" for name in Edits.__dataclass_fields__}
    | {"overwrite": "force"}
)
"""Keywords of the API's functions that write, and how to point to each."""


@dataclass(frozen=True)
class Format:
    """One file format. `module` follows the contract in `splatpack.formats.base`."""

    name: str
    module: str
    endings: tuple[str, ...]
    """How its file names end, in lower case. The first is the one to write."""
    signature: bytes | None = None
    """The first bytes of its files, for a format that is added from outside."""
    known_by_name: bool = False
    """Its files have no signature, so that the name has to do."""

    def reader(self) -> Callable[..., Source]:
        return import_module(self.module).open_source

    def writer(self) -> Callable[..., WriteReport]:
        writer = getattr(import_module(self.module), "write", None)
        if writer is None:
            raise OptionError(f"the {self.name} format cannot be written this way")
        return writer

    def checked_writer(self, location: Location, options: dict[str, Any]) -> Callable[..., WriteReport]:
        """`writer`, once it is known to take `options`. `location` is for the message."""
        check_options(self.writer(), options, f"{file_name(location)}: writing {self.name}", _MEANT)
        return self.writer()


_BUILT_IN = (
    Format("ply", "splatpack.formats.ply.format", (".ply",)),
    Format("compressed_ply", "splatpack.formats.compressed_ply.format", (".compressed.ply",)),
    Format("splat", "splatpack.formats.splat", (".splat",), known_by_name=True),
    Format("ksplat", "splatpack.formats.ksplat.format", (".ksplat",), known_by_name=True),
    Format("spz", "splatpack.formats.spz.format", (".spz",)),
    Format("sog", "splatpack.formats.sog.format", (".sog", "meta.json")),
    Format("streamed_sog", "splatpack.formats.streamed_sog.format", ("lod-meta.json",)),
    Format("gltf", "splatpack.formats.gltf.format", (".glb", ".gltf"), known_by_name=True),
    Format("csv", "splatpack.formats.csv.format", (".csv",), known_by_name=True),
    Format("npz", "splatpack.formats.npz.format", (".npz",)),
    Format("spk", "splatpack.formats.spk.format", (".spk",)),
)
_formats = {format.name: format for format in _BUILT_IN}
_files: weakref.WeakKeyDictionary[Source, dict[str, int]] = weakref.WeakKeyDictionary()


def register_format(format: Format) -> None:
    """Add a format for this process. A name that is taken is refused."""
    if _formats.setdefault(format.name, format) != format:
        raise OptionError(f"there is already a format named {format.name!r}")


@functools.cache
def _load_plugins() -> None:
    """Scanning the installed packages is slow, so it waits until the built-in formats fail to match."""
    from importlib.metadata import entry_points

    for entry in entry_points(group="splatpack.formats"):
        try:
            register_format(entry.load())
        except (ImportError, AttributeError) as error:
            raise OptionError(f"the format plugin {entry.value} cannot be loaded: {error}") from error


def all_formats() -> list[Format]:
    """Every format, those of plugins included."""
    _load_plugins()
    return list(_formats.values())


def get_format(name: str) -> Format:
    """The format with this name or file ending, such as "compressed_ply" or "glb"."""
    key = name.lower().lstrip(".")
    if key.replace("-", "_") in _formats:
        return _formats[key.replace("-", "_")]
    for format in all_formats():
        if key == format.name or f".{key}" in format.endings:
            return format
    raise OptionError(f"there is no format named {name!r}; choose from {', '.join(_formats)}")


def split_ending(name: str) -> tuple[str, Format | None]:
    """A file name without its format's ending, and that format; or the whole name and None."""

    def matches() -> list[tuple[int, Format]]:
        endings = [(ending, format) for format in _formats.values() for ending in format.endings]
        return [(len(ending), format) for ending, format in endings if name.lower().endswith(ending)]

    if not matches():
        _load_plugins()
    length, format = max(matches(), key=lambda match: match[0], default=(0, None))
    return name[: len(name) - length], format


def output_format(location: Location, format: str | None = None) -> Format:
    """The format to write: the one named, or the one that the location's ending stands for."""
    if format is not None:
        return get_format(format)
    name = file_name(location)
    if found := split_ending(name)[1]:
        return found
    endings = ", ".join(ending for known in _formats.values() for ending in known.endings)
    raise OptionError(
        f"{name}: the name does not tell the format; give --format, or end it in one of {endings}"
    )


def recognise(file: InputFile) -> Format:
    """The format of a file, by its content. Raises a `FormatError` that says what else the file is."""
    if name := recognise_content(file):
        return _formats[name]
    known_foreign = describe_unknown(file)
    named = split_ending(file_name(file.name))[1]
    if named and named.known_by_name and not known_foreign:
        return named
    for format in all_formats():
        if format.signature and file.head(len(format.signature)) == format.signature:
            return format
    if file.size == 0:
        raise file.error("is empty")
    expected = f"a {named.name} file or any other" if named else "any"
    raise file.error(known_foreign or f"does not start like {expected} splat scene that splatpack knows")


def check_options(
    function: Callable[..., Any], options: dict[str, Any], subject: str, meant: dict[str, str] | None = None
) -> None:
    """Refuse options that a reader or writer does not have, since ignoring one would hide a mistake."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            raise OptionError(f"{subject} has no option {name!r}; {_option_hint(name, known, meant or {})}")


def _option_hint(name: str, known: list[str], meant: dict[str, str]) -> str:
    """The API passes on every keyword that it does not know, so a slip in one of its own ends up here."""
    from difflib import get_close_matches

    spellings = meant | {option: option for option in known}
    close = get_close_matches(name, spellings, n=1, cutoff=0.75)
    if close and spellings[close[0]] != name:
        return f"did you mean {spellings[close[0]]}?"
    return f"its options are {', '.join(known)}" if known else "it has none"


def files_of(source: Source) -> dict[str, int]:
    """The names and sizes of the files that a source from `open_source` has opened so far."""
    return _files.get(source, {})


def folder_index(folder: str) -> str | None:
    """The index file of a folder that holds one scene as many files."""
    return next((path for name in FOLDER_INDEXES if location_exists(path := join(folder, name))), None)


def open_source(location: Location, /, format: str | None = None, **options: Any) -> Source:
    """Open a path, a URL, a SOG folder or a binary file object. Reads the header only."""
    if (folder := location_path(location)) is not None and is_folder(folder):
        if (index := folder_index(folder)) is None:
            raise FormatError(f"{folder}: is a folder with no {' or '.join(FOLDER_INDEXES)} in it")
        location = index
    file = InputFile(location)
    try:
        chosen = recognise(file) if format is None else get_format(format)
        reader = chosen.reader()
        check_options(reader, options, f"{file.name}: reading {chosen.name}")
        source = reader(file, **options)
        _files[source] = file.family
        return source
    except BaseException:
        file.close()
        raise


def write_source(
    location: Location, source: Source, format: str | None = None, force: bool = False, **options: Any
) -> WriteReport:
    """Write a source. The output appears whole or not at all, and replaces a file only with `force`."""
    writer = output_format(location, format).checked_writer(location, options)
    with Output(location, force, inputs=[source.name, *files_of(source)]) as output:
        return writer(source, output, **options)
