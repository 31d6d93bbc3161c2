"""`verify`: checking a whole `.spk` against its checksums."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from splatpack.errors import FormatError
from splatpack.formats.spk import layout
from splatpack.formats.spk.reader import SpkSource
from splatpack.formats.spk.salvage import find_damage
from splatpack.jobs.options import Shared, public
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import Location, location_path
from splatpack.runtime.progress import task
from splatpack.runtime.report import Report, Table, format_size

_LISTED = 20


@dataclass(frozen=True)
class DamagedBlock:
    number: int
    offset: int
    size: int
    count: int
    """The splats that it held."""


class _Verdict(Report, ABC):
    @property
    @abstractmethod
    def errors(self) -> list[str]:
        """One line for each damaged file."""

    @property
    def ok(self) -> bool:
        return not self.errors

    @property
    def failed(self) -> bool:
        return not self.ok


@dataclass(frozen=True)
class Verification(_Verdict):
    """What `verify` found in one file."""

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
            ("file", f"{self.file} ({format_size(self.size)})"),
            ("blocks", f"{intact:,} of {self.blocks:,} intact"),
            ("result", "every checksum holds" if self.ok else "damaged"),
        ]
        rows = [[f"{value:,}" for value in vars(block).values()] for block in self.damaged]
        return [Table(summary), Table(rows, ("damaged block", "at byte", "bytes", "splats"))]


@dataclass(frozen=True)
class FolderVerification(_Verdict):
    """What `verify` found in a folder."""

    results: list[Verification]

    @property
    def errors(self) -> list[str]:
        return [error for result in self.results for error in result.errors]

    def tables(self) -> list[Table]:
        rows = [(r.file, format_size(r.size), "intact" if r.ok else "damaged") for r in self.results]
        return [Table(rows, ("file", "size", "result"))]


@public()
def verify(location: Location, **shared: Unpack[Shared]) -> Verification | FolderVerification:
    """Check every checksum of a `.spk`, and name the damaged blocks. Needs none of the file's stages.

    Raises `FormatError` only if the file cannot be opened or is not a `.spk`. Of a local folder, every `.spk`
    at any depth is checked, and one that cannot be read counts as damaged.
    """
    path = location_path(location)
    return _verify_folder(path) if path and os.path.isdir(path) else _verify_file(location)


def _verify_file(location: Location) -> Verification:
    with InputFile(location) as file:
        layout.read_preamble(file)
        try:
            source = SpkSource(file, strict=False)
            source.read_tables()
        except FormatError as error:
            return _unreadable(file.name, file.size, error)
        found = find_damage(source)
        damaged = [
            DamagedBlock(number, *source.index[["offset", "size", "count"]][number].tolist())
            for number in found.damaged
        ]
        intact = len(source.index) > len(damaged) + len(found.missing)
        blocks = max(len(source.index), source.header.details["blocks"])
        missing = blocks - len(source.index) + len(found.missing)
        return Verification(file.name, file.size, blocks, damaged, missing, found.faults, intact)


def _verify_folder(folder: str) -> FolderVerification:
    paths = sorted(path for path in Path(folder).rglob("*.[sS][pP][kK]") if not path.is_dir())
    paths = [path for path in paths if not path.name.startswith("._")]  # Where macOS keeps attributes.
    if not paths:
        raise FormatError(f"{folder}: is a folder with no .spk in it")
    results = []
    with task("Verifying", len(paths)) as advance:
        for path in paths:
            try:
                results.append(_verify_file(path))
            except FormatError as error:
                results.append(_unreadable(str(path), path.lstat().st_size, error))
            advance(1)
    return FolderVerification(results)


def _unreadable(name: str, size: int, error: FormatError) -> Verification:
    return Verification(name, size, 0, [], 0, [str(error).removeprefix(f"{name}: ")], salvageable=False)
