"""What every format module provides.

A module has `open_source(file: InputFile, **options) -> Source`, which reads the header only and takes
over closing the file, and, if it can write, `write(source: Source, output: Output, **options) ->
WriteReport`. Options are keyword-only and have defaults. A reader checks every count, offset and index
before a kernel sees it, and raises only `SplatpackError`. A writer refuses what its format cannot hold
before it starts, and reports all that it drops, clips or leaves out.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from splatpack.runtime.inputs import InputFile
from splatpack.source import Source


class FileSource(Source):
    """A source that owns its input file."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.name = file, file.name

    def close(self) -> None:
        self.file.close()


@dataclass
class WriteReport:
    """What a writer did."""

    count: int
    """Splats written."""
    sections: dict[str, int]
    """Where the bytes went, adding up to the whole output. Keys are "positions", "scales", "rotations",
    "opacity", "colour", "sh", "extras" and "other" wherever the format lets them be told apart."""
    notes: list[str] = field(default_factory=list)
    """One sentence for each thing dropped, clipped, shifted or left out."""

    @property
    def size(self) -> int:
        return sum(self.sections.values())
