"""Checking a whole `.spk` against its checksums."""

from __future__ import annotations

from dataclasses import dataclass

from splatpack.errors import FormatError
from splatpack.formats import spk_layout as layout
from splatpack.formats.spk_reader import SpkSource
from splatpack.formats.spk_salvage import survey
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import Location
from splatpack.runtime.report import Report, Table, format_size

_LISTED = 20


@dataclass(frozen=True)
class DamagedBlock:
    number: int
    offset: int
    size: int
    count: int
    """The splats that it held."""


@dataclass(frozen=True)
class Verification(Report):
    """What `verify` found."""

    file: str
    size: int
    blocks: int
    damaged: list[DamagedBlock]
    missing: int
    """How many listed blocks lie past the end of the file."""
    faults: list[str]
    """What is wrong outside the blocks."""
    salvageable: bool = True

    @property
    def ok(self) -> bool:
        return not self.errors

    @property
    def failed(self) -> bool:
        return not self.ok

    @property
    def errors(self) -> list[str]:
        causes = list(self.faults)
        if self.damaged:
            numbers = ", ".join(str(block.number) for block in self.damaged[:_LISTED])
            more = f" and {len(self.damaged) - _LISTED:,} more" if len(self.damaged) > _LISTED else ""
            causes.append(f"damaged block{'s' * (len(self.damaged) > 1)}: {numbers}{more}")
        hint = ["`splatpack decompress --partial` reads what is intact"] * self.salvageable
        return [f"{self.file}: {'; '.join(causes + hint)}"] if causes else []

    def tables(self) -> list[Table]:
        intact = self.blocks - len(self.damaged) - self.missing
        summary = [
            ("File", f"{self.file} ({format_size(self.size)})"),
            ("Blocks", f"{intact:,} of {self.blocks:,} intact"),
            ("Result", "every checksum holds" if self.ok else "damaged"),
        ]
        rows = [[f"{value:,}" for value in vars(block).values()] for block in self.damaged]
        return [Table(summary), Table(rows, ("Damaged block", "At byte", "Bytes", "Splats"))]


def verify(location: Location) -> Verification:
    """Check every checksum of a `.spk`, and name the damaged blocks. Needs none of the file's stages.

    Raises `FormatError` only if the file cannot be opened or is not a `.spk`.
    """
    with InputFile(location) as file:
        layout.read_preamble(file)
        try:
            source = SpkSource(file, strict=False)
            source.read_tables()
        except FormatError as error:
            cause = str(error).removeprefix(f"{file.name}: ")
            return Verification(file.name, file.size, 0, [], 0, [cause], salvageable=False)
        found = survey(source)
        damaged = [
            DamagedBlock(number, *source.index[["offset", "size", "count"]][number].tolist())
            for number in found.damaged
        ]
        intact = len(source.index) > len(damaged) + len(found.missing)
        blocks = max(len(source.index), source.header.details["blocks"])
        missing = blocks - len(source.index) + len(found.missing)
        return Verification(file.name, file.size, blocks, damaged, missing, found.faults, intact)
