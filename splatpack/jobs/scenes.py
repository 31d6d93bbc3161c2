"""The input of a job: one or more scenes, in memory or in files, merged and edited."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from splatpack.edit.settings import Edits
from splatpack.errors import FormatError, LimitError, OptionError
from splatpack.formats.documents import indexed_files
from splatpack.formats.reading import files_of, format_of, input_file_of, open_source
from splatpack.formats.registry import FOLDER_INDEXES
from splatpack.jobs.trainers import find_scene
from splatpack.runtime.inputs import DerivedFile
from splatpack.runtime.locations import Location, file_name, is_url, location_name, location_path
from splatpack.runtime.remote import CHANGED
from splatpack.scene import Splats
from splatpack.source import MemorySource, Source, row_bytes

Scene = Splats | Source | Location
Given = TypeVar("Given", bound=Scene)

MAX_ORIGIN = 1e20

_TRANSFORMS = ("axes", "mirror", "scale", "rotate", "translate", "matrix")


def locate(scene: Given) -> Given | str:
    """The scene itself, or the scene file in it if it is a trainer's folder."""
    if isinstance(scene, str | os.PathLike) and os.path.isdir(folder := location_name(scene)):
        return str(find_scene(Path(folder)))
    return scene


@contextmanager
def as_source(scene: Scene, /, *, taken: set[str] | None = None, **options: Any) -> Iterator[Source]:
    """A source over `Splats`, a location or a source. Only what is opened here is closed."""
    scene = locate(scene)
    if not isinstance(scene, Splats | Source):
        with open_source(scene, taken=taken, **options) as source:
            yield _within_reach(source)
    elif options and taken is None:
        raise OptionError(f"{', '.join(options)}: options for reading apply to files, not to an open scene")
    else:
        yield _within_reach(MemorySource(scene) if isinstance(scene, Splats) else scene)


@contextmanager
def as_sources(scenes: Sequence[Scene], options: dict[str, Any] | None) -> Iterator[list[Source]]:
    """`as_source` of each scene. A reading option serves those whose format has it, and one at least must."""
    options, taken = options or {}, {"format"} if len(scenes) > 1 else None
    with ExitStack() as stack:
        sources = [stack.enter_context(as_source(scene, taken=taken, **options)) for scene in scenes]
        if taken is not None and (unused := options.keys() - taken):
            names = ", ".join(source.name for source in sources)
            raise OptionError(f"{names}: none of these is read with an option {min(unused)!r}")
        yield sources


def _within_reach(source: Source) -> Source:
    """Refuse an origin at which distances would overflow."""
    if not all(abs(value) <= MAX_ORIGIN for value in source.header.meta.origin):
        raise LimitError(f"{source.name}: lies more than {MAX_ORIGIN:g} units from zero, which no scene does")
    return source


class Input:
    """Use in `with`. Opening reads headers only; `edited` then applies the edits, which may read more."""

    def __init__(
        self,
        scenes: Scene | Sequence[Scene],
        edits: Edits | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        listed: Sequence[Any] = scenes if isinstance(scenes, list | tuple) else [scenes]
        self.scenes: list[Scene] = [locate(scene) for scene in listed]
        if not self.scenes:
            raise OptionError("there is no input")
        self.edits, self.options = edits or Edits(), options or {}
        with ExitStack() as stack:
            self.originals = stack.enter_context(as_sources(self.scenes, self.options))
            self._open = stack.pop_all()
        self.name = " + ".join(source.name for source in self.originals)
        self.count = sum(source.header.count for source in self.originals)

    def edited(self) -> Source:
        """The merged and edited scene. Ask once."""
        only = self.originals[0]
        if len(self.originals) == 1 and not self.edits:
            return only
        box_comes_first = self.edits.box is not None and not _chosen(self.edits, _TRANSFORMS)
        format = format_of(only) if len(self.originals) == 1 and "box" not in self.options else None
        if box_comes_first and format and format.reads("box") and self.paths():
            inside = self._open.enter_context(as_source(self.scenes[0], **self.options, box=self.edits.box))
            removed = f"Removed {self.count - inside.header.count:,} splats outside the box."
            inside.header = replace(inside.header, notes=(*inside.header.notes, removed))
            return _edited([inside], replace(self.edits, box=None))
        return _edited(self.originals, self.edits)

    def files(self) -> list[str]:
        """The names of the files that have been opened so far."""
        return [name for source in self.originals for name in files_of(source)]

    def size(self, every_level: bool = False) -> int:
        """Bytes of those files, and of the arrays of scenes in memory."""
        for file in filter(None, map(input_file_of, self.originals if every_level else ())):
            if file_name(file.name).endswith(FOLDER_INDEXES):
                indexed_files(file)  # Opening them makes them part of the family.
        return sum(sum(files_of(s).values()) or s.header.count * row_bytes(s.header) for s in self.originals)

    def paths(self) -> list[str] | None:
        """Absolute paths or URLs, if every scene is a file that can be opened a second time."""
        paths = [None if isinstance(s, Splats | Source) else location_path(s) for s in self.scenes]
        files = [path for path in paths if path and (is_url(path) or os.path.isfile(path))]
        return [path if is_url(path) else os.path.abspath(path) for path in files] if files == paths else None

    def reopener(self) -> Callable[[], Source] | None:
        """A picklable function that gives another process the same source, if it can read that by range."""
        paths, ranged = self.paths(), all(map(_read_by_range, self.originals))
        needs_no_pass = self.edits == _chosen(self.edits, (*_TRANSFORMS, "sh_degree"))
        if not (
            paths
            and ranged
            and needs_no_pass
            and self.options.keys() <= {"activated", "format", "render_mode"}
        ):
            return None
        if any(path.startswith("memory:") for path in paths):
            return None
        return partial(_reopen, paths, _stamps(self.originals), self.edits, self.options)

    def fingerprint(self) -> list[Any] | None:
        """JSON values that change whenever any file of the input does; None if there is no telling."""
        stamps = _stamps(self.originals)
        return [self.paths(), stamps, self.edits, self.options] if self.paths() and all(stamps) else None

    def __enter__(self) -> Input:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()


def _read_by_range(source: Source) -> bool:
    if isinstance(input_file_of(source), DerivedFile):  # Every worker would unpack all of it.
        return False
    format = format_of(source)
    return format is not None and format.by_range and source.header.details.get("encoding") != "ascii"


def _chosen(edits: Edits, names: Sequence[str]) -> Edits:
    return Edits(**{name: getattr(edits, name) for name in names})


def _edited(sources: Sequence[Source], edits: Edits) -> Source:
    from splatpack.edit.joining import merge_sources
    from splatpack.edit.plan import apply_edits

    return apply_edits(merge_sources(sources), edits)


def _reopen(paths: list[str], stamps: list[Any], edits: Edits, options: dict[str, Any]) -> Source:
    sources = [open_source(path, taken=set(), **options) for path in paths]
    if _stamps(sources) != stamps:
        for source in sources:
            source.close()
        raise FormatError(f"{' + '.join(paths)}: {CHANGED}")
    return _edited(sources, edits)


def _stamps(sources: Sequence[Source]) -> list[Any]:
    """Of each source's file, and of the images and buffers that it names."""
    files = filter(None, map(input_file_of, sources))
    return [stamp for file in files for stamp in file.stamps.values()]
