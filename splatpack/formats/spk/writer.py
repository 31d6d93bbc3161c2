"""Putting encoded blocks into a `.spk`. Nothing here knows what a stage does."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from splatpack.codec.blocks import Block
from splatpack.codec.columns import Columns, Schema, as_array, pack_columns
from splatpack.codec.stage import Stage
from splatpack.errors import LimitError, OptionError
from splatpack.formats.base import WriteReport
from splatpack.formats.spk import layout
from splatpack.formats.spk.description import Description
from splatpack.runtime.outputs import Output
from splatpack.source import Header

# Pages grow, so that the first blocks wait for little index and the whole index takes few requests.
_FIRST_PAGE_ENTRIES, _PAGE_GROWTH = 16, 4
_TABLE_LEVEL = 7


Link = tuple[int, float]
"""A block's place in a level-of-detail tree: the number of its parent, which is an earlier block or -1 for a
root; and how far it is from the detail that it stands for, in scene units. A block's children replace it."""


def write_spk(
    output: Output | IO[bytes],
    header: Header,
    stages: Sequence[Stage],
    tables: Sequence[Columns],
    blocks: Iterable[Block],
    tree: Sequence[Link] | None = None,
) -> WriteReport:
    """Write a whole file, holding one block at a time.

    `header` gives the SH degree, metadata and extra columns; its count is ignored. `tables` has the shared
    arrays of each stage, and `tree` the link of each block.
    """
    return _write(output.file if isinstance(output, Output) else output, header, stages, tables, blocks, tree)


def spk_size(
    header: Header,
    stages: Sequence[Stage],
    tables: Sequence[Columns],
    blocks: Iterable[Block],
    tree: Sequence[Link] | None = None,
) -> int:
    """Exactly how many bytes `write_spk` would write."""
    return _write(None, header, stages, tables, blocks, tree).size


def block_overhead(tree: bool = False) -> int:
    """What a block adds to a file beyond `len(block.data)`."""
    return layout.RECORD_OVERHEAD + (layout.TREE_ENTRY if tree else layout.FLAT_ENTRY).itemsize


def column_sections(stages: Sequence[Stage], schema: Schema, sizes: Iterable[int]) -> Counter[str]:
    """Stored column sizes, added up under the headings of `WriteReport.sections`."""
    names = (stage.section(c.name) for stage, columns in zip(stages, schema, strict=True) for c in columns)
    sections: Counter[str] = Counter()
    for name, size in zip(names, sizes, strict=True):
        sections[name] += int(size)
    return sections


class _Records:
    """Appends records to a file, or only counts their bytes."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self.file, self.size = file, 0

    def append(self, *pieces: bytes) -> None:
        for piece in pieces:
            if self.file is not None:
                self.file.write(piece)
            self.size += len(piece)

    def record(self, kind: bytes, payload: bytes) -> None:
        if self.file is None:
            self.size += len(payload) + layout.RECORD_OVERHEAD
        else:
            self.append(*layout.frame_record(kind, payload))

    def patch(self, offset: int, data: bytes) -> None:
        if self.file is not None:
            self.file.seek(offset)
            self.file.write(data)
            self.file.seek(self.size)


def _write(
    file: IO[bytes] | None,
    header: Header,
    stages: Sequence[Stage],
    tables: Sequence[Columns],
    blocks: Iterable[Block],
    tree: Sequence[Link] | None,
) -> WriteReport:
    if sum(as_array(table).nbytes for own in tables for table in own.values()) > layout.MAX_TABLE_BYTES:
        raise LimitError(f".spk holds at most {layout.MAX_TABLE_BYTES:,} bytes of shared tables")
    table_schema, table_sizes, table_buffers = pack_columns(tables, _TABLE_LEVEL)
    schema, blocks = _with_schema(blocks, len(stages))
    described = [stage.to_json() for stage in stages]
    description = Description(
        header.sh_degree, header.meta, header.extras, described, schema, table_schema, tree is not None
    )
    out = _Records(file)
    out.append(bytes(layout.PREAMBLE_SIZE))
    out.record(layout.DESCRIPTION, description.pack())
    out.record(layout.TABLES, b"".join(table_buffers))
    column_sizes = np.zeros(sum(map(len, schema)), np.int64)

    def put(block: Block) -> tuple[Any, ...]:
        if block.schema != schema:
            raise OptionError("a stage must give the same column names, types and row shapes in every block")
        out.record(layout.BLOCK, block.data)
        np.add(column_sizes, np.array(block.sizes, np.int64), out=column_sizes)
        return len(block.data) + layout.RECORD_OVERHEAD, block.count, np.reshape(block.bounds, (2, 3))

    if tree is None:
        count, total, index_offset = _write_flat(out, map(put, blocks))
    else:
        count, total, index_offset = _write_tree(out, map(put, blocks), tree)
    if file is not None and description.is_bomb(count, out.size):
        raise LimitError(f"these {count:,} splats are so alike that readers would take the .spk for a bomb")
    out.patch(0, layout.Preamble(out.size, count, total, index_offset).pack())
    sections = column_sections(stages, schema, column_sizes)
    sections += column_sections(stages, table_schema, table_sizes)
    sections["other"] += out.size - sections.total()
    return WriteReport(count, dict(sections))


def _with_schema(blocks: Iterable[Block], stages: int) -> tuple[Schema, Iterator[Block]]:
    rest = iter(blocks)
    first = list(itertools.islice(rest, 1))
    return first[0].schema if first else ((),) * stages, itertools.chain(first, rest)


def _write_flat(out: _Records, written: Iterator[tuple[Any, ...]]) -> tuple[int, int, int]:
    """All blocks, then one index page. Returns the splats, the blocks and the page's offset."""
    first_block = out.size
    entries = np.array(list(written), layout.FLAT_ENTRY)
    index_offset = out.size
    out.record(layout.INDEX, layout.PAGE_HEAD.pack(0, first_block) + entries.tobytes())
    return int(entries["count"].sum()), len(entries), index_offset


def _write_tree(
    out: _Records, written: Iterator[tuple[Any, ...]], tree: Sequence[Link]
) -> tuple[int, int, int]:
    """Index pages, each followed by its blocks. Returns as `_write_flat` does."""
    entries = np.zeros(len(tree), layout.TREE_ENTRY)
    entries["parent"], entries["error"] = [node[0] for node in tree], [node[1] for node in tree]
    parents = entries["parent"]
    if np.any((parents < -1) | (parents >= np.arange(len(tree)))) or not np.all(entries["error"] >= 0):
        raise OptionError("every node must come after its parent, and have an error of 0 or more")
    entries["children"] = np.bincount(parents[parents >= 0], minlength=len(tree))
    index_offset, start, length = out.size, 0, _FIRST_PAGE_ENTRIES
    while start < max(1, len(tree)):
        page, page_offset = entries[start : start + length], out.size
        out.record(layout.INDEX, bytes(layout.PAGE_HEAD.size + page.nbytes))
        first_block = out.size
        filled = np.array(list(itertools.islice(written, len(page))), layout.FLAT_ENTRY)
        if len(filled) < len(page):
            raise OptionError("the tree has more nodes than there are blocks")
        for name in ("size", "count", "bounds"):
            page[name] = filled[name]
        start, length = start + length, length * _PAGE_GROWTH
        head = layout.PAGE_HEAD.pack(out.size if start < len(tree) else 0, first_block)
        out.patch(page_offset, b"".join(layout.frame_record(layout.INDEX, head + page.tobytes())))
    if next(written, None) is not None:
        raise OptionError("the tree has fewer nodes than there are blocks")
    return int(entries["count"][entries["children"] == 0].sum()), len(entries), index_offset
