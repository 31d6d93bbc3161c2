"""Streamed SOG: `lod-meta.json`, a tree whose leaves name runs of splats in loose SOGs, one for each level.

Levels are alternatives, not increments. Level 0 is the finest, and the environment belongs to all.
"""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from splatpack.edit.attributes import set_sh_degree
from splatpack.errors import OptionError
from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.documents import Document
from splatpack.formats.sog.images import USUAL_EFFORT
from splatpack.formats.sog.model import USUAL_VERSION
from splatpack.formats.sog.reader import SogSource, check_pixels, read_metadata
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.scene import Splats
from splatpack.source import Fill, FillSource, Header, Source

MAX_LEVELS = 64

_UNLISTED_ENVIRONMENT = "environment.sog"

Run = tuple[int, int]
"""The first row and the number of rows."""


def open_source(file: InputFile, *, level: int = 0, environment: bool = True) -> Source:
    """One level of detail, from 0 (the finest), followed by the environment's splats unless told not to."""
    return StreamedSource(file, level, environment)


def write(
    source: Source,
    output: Output,
    *,
    version: int = USUAL_VERSION,
    palette_size: int | None = None,
    colour_error: float | None = None,
    effort: int = USUAL_EFFORT,
) -> WriteReport:
    """Write the scene as a single level, in spatial pieces. The options are those of SOG."""
    from splatpack.formats.sog.writer import SogOptions
    from splatpack.formats.streamed_sog.writer import write_one_level

    return write_one_level(source, output, SogOptions(version, palette_size, colour_error, effort))


class StreamedSource(FileSource, FillSource):
    """Only one part is open and decoded at a time."""

    def __init__(self, file: InputFile, level: int, environment: bool) -> None:
        super().__init__(file)
        index = Document.read(file)
        if (version := index.integer("version", 1)) != 1:
            raise file.error(f"is streamed SOG version {version}; splatpack reads version 1")
        if index.get("hierarchical", bool, False):
            raise file.error("is in the hierarchical form of streamed SOG, which splatpack does not read")
        levels = index.integer("lodLevels", low=1, high=MAX_LEVELS)
        if level not in range(levels):
            raise OptionError(f"{file.name}: has levels 0 to {levels - 1}, not {level}")
        found, counts = _find_runs(index, level, levels)
        self._pixels = 0
        headers = {name: self._header_of(name) for name in found}
        self._runs = {name: _joined(runs, headers[name].count, name, index) for name, runs in found.items()}
        details: dict[str, Any] = {"level": level, "levels": counts}
        notes = list(dict.fromkeys(note for header in headers.values() for note in header.notes))
        sky = index.get("environment", str, None)
        if not sky and file.has_sibling(_UNLISTED_ENVIRONMENT):
            sky = _UNLISTED_ENVIRONMENT
        if sky and environment and sky not in headers:
            headers[sky] = self._header_of(sky)
            self._runs[sky], details["environment"] = [(0, headers[sky].count)], headers[sky].count
            notes.append(f"Included the environment's {headers[sky].count:,} splats, from {sky}.")

        # Each part may be within the limits of one SOG, and the parts together still a bomb.
        check_pixels(file, self._pixels, sum(h.count for h in headers.values()), sum(file.family.values()))

        meta = read_metadata(index)
        if "model" not in index and headers:
            meta = replace(meta, mode=next(iter(headers.values())).meta.mode)
        count = sum(length for runs in self._runs.values() for _, length in runs)
        degree = max((header.sh_degree for header in headers.values()), default=0)
        extras = {name: kind for header in headers.values() for name, kind in header.extras.items()}
        self._counts = {name: header.count for name, header in headers.items()}
        self.header = Header(count, degree, meta, extras, "streamed_sog", details, tuple(notes))

    def fills(self) -> Iterator[tuple[int, Fill]]:
        for name, runs in self._runs.items():
            # The pixels outlive the file: they are freed with the last function that reads them.
            with self.file.sibling(name) as file:
                part = SogSource(file)
                if part.header.count != self._counts[name]:
                    raise file.error("changed while it was being read")
                fills = [fill for run in runs for fill in part.run_fills(*run)]
            for count, fill in fills:
                yield count, partial(self._fill, part.header, fill)

    def _fill(self, part: Header, fill: Fill, block: Splats) -> None:
        for name in block.extras.keys() - part.extras.keys():
            block.extras[name][...] = 0
        if part.sh_degree == block.sh_degree:
            fill(block)
        else:
            fill(narrow := block.replace(sh_rest=part.allocate(len(block)).sh_rest))
            block.sh_rest[...] = set_sh_degree(narrow, block.sh_degree).sh_rest
        if self.header.meta.mode == "2dgs":
            block.log_scales[:, 2] = float("-inf")

    def _header_of(self, name: str) -> Header:
        with self.file.sibling(name) as file:
            part = SogSource(file)
        self._pixels += part.pixel_count
        return part.header


def _find_runs(index: Document, level: int, levels: int) -> tuple[dict[str, list[Run]], list[int]]:
    """The runs of one level by file name, and the number of splats at each level."""
    names = [posixpath.normpath(name) for name in index.items("filenames", str)]
    runs: dict[str, list[Run]] = defaultdict(list)
    counts: Counter[str] = Counter()
    pending = [index.child("tree")]
    while pending:
        node = pending.pop()
        pending += reversed(node.children("children"))
        lods = node.child("lods", {})
        for key in lods.values:
            run = lods.child(key)
            counts[key] += (count := run.integer("count"))
            if key == str(level) and count:
                name = names[run.integer("file", high=len(names) - 1)]
                runs[name].append((run.integer("offset", 0), count))
    totals = [counts[str(number)] for number in range(levels)]
    if index.items("counts", int, totals) != totals:
        raise index.fault("counts", "disagrees with the tree")
    return runs, totals


def _joined(runs: list[Run], total: int, name: str, index: Document) -> list[Run]:
    """The runs in file order, with neighbours made one."""
    joined: list[Run] = []
    end = 0
    for first, count in sorted(runs):
        if first < end or first + count > total:
            raise index.fault("tree", f"has runs that overlap or pass the {total:,} splats of {name!r}")
        if joined and first == end:
            joined[-1] = (joined[-1][0], joined[-1][1] + count)
        else:
            joined.append((first, count))
        end = first + count
    return joined
