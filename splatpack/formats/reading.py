"""From a location to a source: unpack the file, tell its format by its content, and call that reader."""

from __future__ import annotations

import itertools
import posixpath
import weakref
from dataclasses import replace
from typing import Any

from splatpack.errors import FormatError, OptionError
from splatpack.formats.archives import Archive, is_packed, packed_size, unpacked_stream, without_packing
from splatpack.formats.bombs import check_splats
from splatpack.formats.recognise import LCC, LCC_ENDINGS, Probe, describe_lookalike, describe_unknown
from splatpack.formats.registry import (
    BUILT_IN,
    FOLDER_INDEXES,
    SEED_CLOUDS,
    Format,
    all_formats,
    get_format,
    scene_format,
    split_ending,
)
from splatpack.runtime.inputs import DerivedFile, InputFile
from splatpack.runtime.locations import Location, file_name, is_folder, join, location_path
from splatpack.runtime.options import check_options
from splatpack.runtime.remote import location_exists
from splatpack.scene import RenderMode
from splatpack.source import Source

RENDER_MODES: dict[str, tuple[RenderMode, float | None]] = {
    "default": ("default", None),
    "antialiased": ("antialiased", None),
    "antialiased-gsplat": ("antialiased", 0.3),
}
"""The choices of --render-mode, as the `mode` and `filter_variance` of `Metadata`."""

_MAX_PACKINGS = 2
"""A ZIP of a .ply.gz is ordinary. An archive can also be made to hold itself."""

_files: weakref.WeakKeyDictionary[Source, InputFile] = weakref.WeakKeyDictionary()


def recognise(file: InputFile) -> Format:
    """The format of a file, by its content. Raises a `FormatError` that says what else the file is."""
    probe = Probe(file)
    if plugin := _plugin_by_name(probe):
        return plugin
    if lookalike := describe_lookalike(probe):
        raise file.error(lookalike)
    for format in BUILT_IN:
        if format.matches(probe):
            return format
    known_foreign, named = describe_unknown(probe), _named(file)
    if named and named.known_by_name and not known_foreign:
        return named
    for format in all_formats():
        if format.matches(probe):
            return format
    if file.size == 0:
        raise file.error("is empty")
    expected = f"a {named.name} file or any other" if named else "any"
    raise file.error(known_foreign or f"does not start like {expected} splat scene that splatpack knows")


def _named(file: InputFile) -> Format | None:
    name = file_name(file.name)
    return split_ending(without_packing(name))[1] or split_ending(name)[1]


def _plugin_by_name(probe: Probe) -> Format | None:
    """A plugin's file may well be a PLY, a ZIP or gzip too, so its ending counts before our signatures."""
    named = split_ending(file_name(probe.file.name))[1] or _named(probe.file)
    if named is None or named in BUILT_IN:
        return None
    has_no_mark = named.known_by_name or not (named.signature or named.recognises)
    return named if has_no_mark or named.matches(probe) else None


def _unpacked(file: InputFile) -> InputFile | None:
    """The scene file inside gzip, zstd or a ZIP archive. None if the file is to be read as it is."""
    probe = Probe(file)
    if (plugin := _plugin_by_name(probe)) and file_name(file.name).lower().endswith(plugin.endings):
        return None
    if not probe.zip_names:
        return unpacked_stream(file)
    if any(name.lower().endswith(LCC_ENDINGS) for name in probe.zip_names):
        raise file.error(f"holds {LCC}")
    archive = Archive(file)
    formats = {path: format for path in archive.members if (format := scene_format(path))}
    indexes = [path for name in FOLDER_INDEXES for path in formats if posixpath.basename(path) == name]
    # Logs and the trainer's starting cloud count only where nothing else does.
    likely = [
        path
        for path, format in formats.items()
        if not format.common_ending and posixpath.basename(path).lower() not in SEED_CLOUDS
    ]
    path = archive.only_scene(indexes, likely or list(formats))
    # A format such as SOG is a ZIP archive of its own files, and reads it better itself.
    return None if path is None or formats[path].matches(probe) else archive.open(path)


def format_of(source: Source) -> Format | None:
    """The format that a source is read from; None for a scene in memory."""
    return next((known for known in all_formats(plugins=False) if known.name == source.header.format), None)


def files_of(source: Source) -> dict[str, int]:
    """The names and sizes of the files that a source from `open_source` has opened so far."""
    return _files[source].family if source in _files else {}


def input_file_of(source: Source) -> InputFile | None:
    """The file that `open_source` reads a source from."""
    return _files.get(source)


def folder_index(folder: str) -> str | None:
    """The index file of a folder that holds one scene as many files."""
    return next((path for name in FOLDER_INDEXES if location_exists(path := join(folder, name))), None)


def open_source(
    location: Location,
    /,
    format: str | None = None,
    *,
    taken: set[str] | None = None,
    render_mode: str | None = None,
    **options: Any,
) -> Source:
    """Open a path, a URL, a SOG folder, a binary file object or bytes. Reads the header only, unless packed.

    An option that the format's reader lacks is refused. With `taken`, which is for options that serve
    several inputs, it is passed over, and the names of those that the reader has are added to the set.
    `render_mode` is one of `RENDER_MODES`, and overrides what a file of any format says.
    """
    if render_mode is not None and str(render_mode) not in RENDER_MODES:
        raise OptionError(f"--render-mode is one of {', '.join(RENDER_MODES)}, not {render_mode!r}")
    if (folder := location_path(location)) is not None and is_folder(folder):
        if (index := folder_index(folder)) is None:
            raise FormatError(f"{folder}: is a folder with no {' or '.join(FOLDER_INDEXES)} in it")
        location = index
    file = InputFile(location)
    try:
        given = None if format is None else get_format(format)
        may_be_packed = given is None or (given in BUILT_IN and is_packed(file))
        for depth in itertools.count() if may_be_packed else ():
            if (inner := _unpacked(file)) is None:
                break
            file = inner
            if depth == _MAX_PACKINGS:
                raise file.error(f"is packed more than {_MAX_PACKINGS} times over; unpack it first")
        chosen = given or recognise(file)
        reader = chosen.reader()
        if taken is not None:
            options = {name: value for name, value in options.items() if chosen.reads(name)}
            taken.update(options, ["render_mode"])
        check_options(reader, options, f"{file.name}: reading {chosen.name}")
        source = reader(file, **options)
        if isinstance(file, DerivedFile):  # A reader's own guard sees only the unpacked size.
            check_splats(file.error, source.header.count, packed_size(file))
        if render_mode and (meta := source.header.meta).mode != "2dgs":
            mode, variance = RENDER_MODES[render_mode]
            source.header = replace(source.header, meta=replace(meta, mode=mode, filter_variance=variance))
        _files[source] = file
        return source
    except BaseException:
        file.close()
        raise
