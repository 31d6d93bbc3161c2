"""Reading the index of a `.spk`, and checking that it accounts for every byte."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from splatpack.codec.blocks import MAX_BLOCK_SPLATS
from splatpack.formats.spk import layout
from splatpack.formats.spk.layout import DamageError
from splatpack.runtime.inputs import InputFile


def read_index(file: InputFile, preamble: layout.Preamble, tree: bool, body: int) -> np.ndarray:
    """Every block's `ENTRY`. `body` is the offset after the tables. Raises `DamageError`."""
    index = join_pages(list(index_pages(file, preamble.index_offset, tree, body, preamble.size)))
    parents = index["parent"]
    if not np.array_equal(np.bincount(parents[parents >= 0], minlength=len(index)), index["children"]):
        raise DamageError("its nodes disagree about their children")
    splats = int(index["count"][index["children"] == 0].sum())
    if (splats, len(index)) != (preamble.splats, preamble.blocks):
        raise DamageError(f"it lists {splats:,} splats, and the header promises {preamble.splats:,}")
    return index


def join_pages(pages: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, layout.ENTRY), *pages])


def index_pages(
    file: InputFile, offset: int, tree: bool, body: int, size: int | None
) -> Iterator[np.ndarray]:
    """The entries of each page in turn, until the last or a `DamageError`. `size` is the whole file's."""
    stored_type, seen, position = layout.TREE_ENTRY if tree else layout.FLAT_ENTRY, 0, body
    while True:
        payload = layout.read_record(file, offset, layout.INDEX)
        page_end = offset + len(payload) + layout.RECORD_OVERHEAD
        if len(payload) % stored_type.itemsize != layout.PAGE_HEAD.size:
            raise DamageError("a page ends inside an entry")
        following, first_block = layout.PAGE_HEAD.unpack_from(payload.data)
        stored = payload[layout.PAGE_HEAD.size :].view(stored_type)
        blocks_end = first_block + int(stored["size"].sum())
        if tree:
            joined, position = (offset, first_block) == (position, page_end), blocks_end
        else:
            joined, position = (first_block, blocks_end, following) == (position, offset, 0), page_end
        if not joined or position != (following or size or position) or (following and not len(stored)):
            raise DamageError("its blocks do not fill the file")
        page = np.zeros(len(stored), layout.ENTRY)
        page["parent"] = -1
        for name in stored_type.names or ():
            page[name] = stored[name]
        page["offset"] = first_block + np.cumsum(page["size"], dtype=np.int64) - page["size"]
        _check_entries(page, seen)
        yield page
        if not following:
            return
        offset, seen = following, seen + len(page)


def _check_entries(page: np.ndarray, first: int) -> None:
    if np.any(page["count"] > MAX_BLOCK_SPLATS) or np.any(page["size"] <= layout.RECORD_OVERHEAD):
        raise DamageError("a block's size is impossible")
    if np.any((page["parent"] < -1) | (page["parent"] >= first + np.arange(len(page)))):
        raise DamageError("a node comes before its parent")
    if np.isnan(page["bounds"]).any() or not np.all(page["error"] >= 0):
        raise DamageError("a node's bounds or error are not numbers")
