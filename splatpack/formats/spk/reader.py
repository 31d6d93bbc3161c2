"""A `.spk` open for reading. Each part is fetched and checked when it is first needed."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np

from splatpack.codec.blocks import MAX_BLOCK_SPLATS, decode_block
from splatpack.codec.columns import column_spans, read_varint, unpack_columns
from splatpack.codec.registry import stage_from_json
from splatpack.codec.stage import Stage
from splatpack.errors import OptionError
from splatpack.formats.base import FileSource
from splatpack.formats.spk import layout
from splatpack.formats.spk.description import Description
from splatpack.formats.spk.index import read_index
from splatpack.formats.spk.writer import column_sections
from splatpack.runtime.inputs import InputFile
from splatpack.scene import Splats
from splatpack.source import Header, Part, Source

SALVAGE_HINT = "; --partial reads what is left"

_Cuts = Mapping[int, np.ndarray | Splats]


class SpkSource(FileSource):
    """The scene in a `.spk`: all its blocks, or the leaves of its tree.

    With `strict` off, a wrong length or a damaged preamble is let through, for salvage and verification.
    """

    def __init__(self, file: InputFile, strict: bool = True) -> None:
        super().__init__(file)
        self.preamble = layout.read_preamble(file)
        if strict:
            self._check_preamble()
        with self._reading("the description"):
            payload = layout.read_record(file, layout.PREAMBLE_SIZE, layout.DESCRIPTION)
            self.description = description = Description.unpack(payload)
        if strict and self.preamble:
            self.check_count(self.preamble.splats)
        self.tables_offset = layout.PREAMBLE_SIZE + len(payload) + layout.RECORD_OVERHEAD
        preamble = self.preamble or layout.Preamble(0, 0, 0, 0)
        details = {
            "version": layout.VERSION,
            "blocks": preamble.blocks,
            "lod": description.tree,
            "stages": [stage["id"] for stage in description.stages],
        }
        self.header = Header(
            preamble.splats, description.sh_degree, description.meta, description.extras, "spk", details
        )

    def _check_preamble(self) -> None:
        preamble, file = self.preamble, self.file
        if preamble is None:
            raise file.error(f"the preamble is damaged: it fails its checksum{SALVAGE_HINT}")
        if file.size != preamble.size:
            fault = "cut short" if file.size < preamble.size else "has bytes after its end"
            raise file.error(f"{fault}: {file.size:,} bytes where {preamble.size:,} belong{SALVAGE_HINT}")
        most_blocks = file.size // layout.FLAT_ENTRY.itemsize
        if preamble.blocks > most_blocks or preamble.splats > preamble.blocks * MAX_BLOCK_SPLATS:
            raise file.error(f"promises {preamble.splats:,} splats, more than {file.size:,} bytes can hold")

    def check_count(self, splats: int) -> None:
        """Refuse to decode more splats than a real file of this size holds."""
        if self.description.is_bomb(splats, self.file.size):
            raise self.file.error(
                f"promises {splats:,} splats in {self.file.size:,} bytes: a decompression bomb"
            )

    @contextmanager
    def _reading(self, part: str, hint: str = "") -> Iterator[None]:
        """Name the file and the part in whatever a stage or a check raises over its contents."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (ValueError, LookupError, TypeError, ArithmeticError) as error:
            if str(error).startswith(f"{self.name}: "):
                raise
            raise self.file.error(f"{part} is damaged: {error}{hint}") from error

    @cached_property
    def body_offset(self) -> int:
        """Where the blocks and the index begin."""
        with self._reading("the record of shared tables"):
            return self.tables_offset + layout.peek_record(self.file, self.tables_offset)[1]

    @cached_property
    def index(self) -> np.ndarray:
        """One `layout.ENTRY` for each block, in file order."""
        assert self.preamble is not None
        with self._reading("the index", SALVAGE_HINT):
            return read_index(self.file, self.preamble, self.description.tree, self.body_offset)

    @cached_property
    def stages(self) -> list[Stage]:
        """The file's stages, bound to its tables."""
        description = self.description
        with self._reading("the description"):
            try:
                stages = [stage_from_json(stage) for stage in description.stages]
            except OptionError as error:
                raise self.file.error(str(error)) from error
        tables = self.read_tables()
        with self._reading("the record of shared tables"):
            return [stage.bind(own, description.sh_degree) for stage, own in zip(stages, tables, strict=True)]

    def read_tables(self) -> list[dict[str, np.ndarray]]:
        """The shared arrays of each stage."""
        size = self.body_offset - self.tables_offset
        with self._reading("the record of shared tables"):
            payload = layout.read_record(self.file, self.tables_offset, layout.TABLES, size)
            return unpack_columns(payload, 0, self.description.tables, layout.MAX_TABLE_BYTES)

    @property
    def leaves(self) -> np.ndarray:
        """The numbers of the blocks that make the scene at full detail."""
        return np.flatnonzero(self.index["children"] == 0)

    def read_block(self, number: int) -> Splats:
        """Any one block, in one read. Safe on any thread."""
        entry, stages = self.index[number], self.stages
        with self._reading(f"block {number}", SALVAGE_HINT):
            payload = layout.read_record(self.file, int(entry["offset"]), layout.BLOCK, int(entry["size"]))
            if read_varint(payload, 0)[0] != entry["count"]:
                raise ValueError("its count is not the one in the index")
            return decode_block(stages, self.description.columns, payload, self.header)

    def select(self, numbers: Iterable[int], cuts: _Cuts | None = None, notes: Iterable[str] = ()) -> Source:
        """Some blocks as a source that fetches only them. Closing it closes this file.

        `cuts` maps a block's number to the splats to keep of it, or to their mask, packed by `np.packbits`.
        """
        return _Selection(self, [int(number) for number in numbers], cuts or {}, tuple(notes))

    def parts(self) -> Iterator[Part]:
        parts = self.select(self.leaves).parts()
        return (
            part if number else partial(self._after_coarse_levels, part) for number, part in enumerate(parts)
        )

    def _after_coarse_levels(self, part: Part) -> Splats:
        """The whole scene needs only the leaves, but damage to the other blocks must not pass unseen."""
        for number in np.flatnonzero(self.index["children"]).tolist():
            offset, size = self.index[["offset", "size"]][number].tolist()
            with self._reading(f"block {number}", SALVAGE_HINT):
                layout.read_record(self.file, offset, layout.BLOCK, size)
        return part()

    def read(self) -> Splats:
        _ = self.index  # The index must confirm the header's count before memory is allocated.
        return super().read()

    def sections(self) -> dict[str, int]:
        """Where the file's bytes go, as in `WriteReport.sections`. Reads the first bytes of every block."""
        description, stages = self.description, self.stages
        places = [(self.tables_offset, self.body_offset - self.tables_offset, description.tables, False)]
        places += [(int(e["offset"]), int(e["size"]), description.columns, True) for e in self.index]
        sections: Counter[str] = Counter()
        for offset, size, schema, counted in places:
            columns = sum(map(len, schema))
            head = self.file.array(offset + layout.RECORD_HEAD.size, min(size - 5, 5 * (columns + 1)))
            with self._reading(f"the record at byte {offset:,}"):
                spans = column_spans(head, read_varint(head, 0)[1] if counted else 0, columns)
            sections += column_sections(stages, schema, (stop - start for start, stop, _ in spans))
        sections["other"] += self.file.size - sections.total()
        return dict(sections)


class _Selection(Source):
    def __init__(self, whole: SpkSource, numbers: list[int], cuts: _Cuts, notes: tuple[str, ...]) -> None:
        self.whole, self.numbers, self.cuts, self.name = whole, numbers, cuts, whole.name
        if not all(0 <= number < len(whole.index) for number in numbers):
            raise OptionError(f"{self.name}: block numbers run from 0 to {len(whole.index) - 1}")
        self.header = dataclasses.replace(whole.header, count=sum(map(self._count, numbers)), notes=notes)
        whole.check_count(self.header.count)

    def _count(self, number: int) -> int:
        if (cut := self.cuts.get(number)) is None:
            return int(self.whole.index["count"][number])
        return len(cut) if isinstance(cut, Splats) else int(np.bitwise_count(cut).sum())

    def parts(self) -> Iterator[Part]:
        _ = self.whole.stages  # Fetched once, here, before the threads need them.
        return (partial(self._block, number) for number in self.numbers)

    def _block(self, number: int) -> Splats:
        if isinstance(cut := self.cuts.get(number), Splats):
            return cut
        block = self.whole.read_block(number)
        return block if cut is None else block[np.unpackbits(cut, count=len(block)).view(bool)]

    def close(self) -> None:
        self.whole.close()
