"""Finding what is intact in a damaged or incomplete `.spk`."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from splatpack.codec.blocks import MAX_BLOCK_SPLATS
from splatpack.codec.columns import read_varint
from splatpack.errors import FormatError
from splatpack.formats.spk import layout
from splatpack.formats.spk.index import index_pages, join_pages
from splatpack.formats.spk.reader import SpkSource
from splatpack.runtime.progress import task
from splatpack.runtime.threads import imap


@dataclass
class Damage:
    """What is wrong with a file, block by block."""

    faults: list[str] = field(default_factory=list)
    """What is wrong outside the blocks."""
    damaged: list[int] = field(default_factory=list)
    missing: list[int] = field(default_factory=list)
    """Blocks that the index lists and the file ends before."""


def find_damage(source: SpkSource) -> Damage:
    """Check every block of a source opened with `strict` off, and set its `index` to what survives."""
    file, preamble, found = source.file, source.preamble, Damage()
    if preamble is None:
        found.faults.append("the preamble fails its checksum")
    elif file.size < preamble.size:
        found.faults.append(f"it is cut short, to {file.size:,} of {preamble.size:,} bytes")
    elif file.size > preamble.size:
        found.faults.append(f"it has {file.size - preamble.size:,} bytes after its end")
    try:
        index = source.index if preamble else _recovered_index(source)
    except FormatError:
        index = _recovered_index(source)
        if preamble and file.size >= preamble.size:
            found.faults.append("the index is damaged")
    source.index = index
    present = index["offset"] + index["size"] <= file.size
    found.missing = np.flatnonzero(~present).tolist()

    def is_intact(number: int) -> bool:
        entry = index[number]
        try:
            payload = layout.read_record(file, int(entry["offset"]), layout.BLOCK, int(entry["size"]))
            return bool(read_varint(payload, 0)[0] == entry["count"])
        except FormatError:
            raise
        except ValueError:
            return False

    numbers = np.flatnonzero(present).tolist()
    with task("Checking", len(numbers)) as advance:
        for number, intact in zip(numbers, imap(is_intact, numbers), strict=True):
            if not intact:
                found.damaged.append(number)
            advance(1)
    return found


def salvage(source: SpkSource) -> tuple[list[int], list[str]]:
    """The blocks that make the best scene that is left, and sentences on what was lost."""
    found = find_damage(source)
    numbers = best_cut(source.index, set(found.missing), set(found.damaged))
    notes = [f"The file is damaged: {fault}." for fault in found.faults]
    if found.damaged:
        notes.append(f"Left out damaged blocks: {', '.join(map(str, found.damaged))}.")
    if notes:
        count = int(source.index["count"][numbers].sum())
        if not count and (source.header.count or not source.preamble):
            raise source.file.error(
                f"no intact block is left: {'; '.join(found.faults) or 'all are damaged'}"
            )
        whole = f"; the whole file has {source.header.count:,}" if source.preamble else ""
        notes.append(f"Read {count:,} splats{whole}.")
    return numbers, notes


def best_cut(index: np.ndarray, missing: set[int], damaged: set[int]) -> list[int]:
    """The finest blocks such that no node is replaced before all its children have arrived.

    A damaged leaf leaves a gap: falling back on its parent would throw away its intact siblings.
    """
    parents, children = index["parent"].tolist(), index["children"].tolist()
    arrived = [0] * len(index)
    for number, parent in enumerate(parents):
        if parent >= 0 and number not in missing:
            arrived[parent] += 1
    opened, cut = [False] * len(index), []
    for number, parent in enumerate(parents):
        if number in missing or (parent >= 0 and not opened[parent]):
            continue
        opened[number] = number in damaged or 0 < children[number] <= arrived[number]
        if not opened[number]:
            cut.append(number)
    return cut


def _recovered_index(source: SpkSource) -> np.ndarray:
    if not source.description.tree:
        return _walk_blocks(source)
    pages = []
    try:
        for page in index_pages(source.file, source.body_offset, True, source.body_offset, None):
            pages.append(page)
    except layout.DamageError:
        pass  # The pages before the fault still describe a coarser scene.
    return join_pages(pages)


def _walk_blocks(source: SpkSource) -> np.ndarray:
    """Entries for a flat file that has lost its index, from the lengths that its records give."""
    file, offset, entries = source.file, source.body_offset, []
    anywhere = [[-np.inf] * 3, [np.inf] * 3]
    while offset + layout.RECORD_OVERHEAD < file.size:
        kind, size = layout.peek_record(file, offset)
        if kind != layout.BLOCK or size > layout.MAX_RECORD_BYTES:
            break
        try:
            count = read_varint(file.array(offset + layout.RECORD_HEAD.size, 5), 0)[0]
        except ValueError:
            count = 0
        entries.append((size, min(count, MAX_BLOCK_SPLATS), anywhere, -1, 0, 0.0, offset))
        offset += size
    return np.array(entries, layout.ENTRY)
