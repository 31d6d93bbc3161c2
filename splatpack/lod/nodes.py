"""The encoded nodes of a tree, in the order in which a `.spk` holds them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from splatpack.codec.blocks import MAX_BLOCK_SPLATS, Block
from splatpack.errors import OptionError
from splatpack.formats.spk.writer import block_overhead
from splatpack.lod.octree import LARGEST_ROOT
from splatpack.lod.options import TreeOptions
from splatpack.lod.tree import Branching, EncodedTree

_LARGEST_ERROR = float(np.finfo(np.float32).max)


def spk_branching(options: TreeOptions) -> Branching:
    """Raises `OptionError` for a tree that a `.spk` cannot hold."""
    if options.environment:
        raise OptionError("--environment is for lod-meta.json and tileset.json; a .spk has no such layer")
    if (options.chunk_splats or 0) > MAX_BLOCK_SPLATS:
        raise OptionError(f"--chunk-splats: a block of a .spk holds at most {MAX_BLOCK_SPLATS:,} splats")
    return Branching(options.chunk_splats, min(LARGEST_ROOT, options.chunk_splats or LARGEST_ROOT))


def packed_block(block: Block) -> tuple[Block, int, list[np.ndarray]]:
    """A block with what it adds to the file, and its bounds."""
    return block, len(block.data) + block_overhead(tree=True), [np.reshape(block.bounds, (2, 3))]


class TreeFile:
    """Level by level from the root. Within a level, the families that gain most for their bytes come first.

    A capture is finest where its cameras came closest, as viewers will, so a gain counts at the node's own
    scale.
    """

    def __init__(self, tree: EncodedTree) -> None:
        store, levels, blocks, _ = tree
        bounds = [np.reshape([block.boxes for block in own], (-1, 2, 3)) for own in blocks]
        for level, own, finer in zip(levels[1:], bounds[1:], bounds, strict=False):
            for node, box in zip(level, own, strict=True):
                below = finer[node.children]
                box[:] = np.minimum(box[0], below[:, 0].min(0)), np.maximum(box[1], below[:, 1].max(0))

        self.tree: list[tuple[int, float]] = []
        """As `write_spk` takes it."""
        self._store = store
        self._entries: list[tuple[str, np.ndarray]] = []
        families = [(0.0, -1, range(len(levels[-1])))]
        for depth in reversed(range(len(levels))):
            waiting, families = sorted(families), []
            for _, parent, children in waiting:
                for child in children:
                    node = levels[depth][child]
                    if node.children:
                        size = sum(blocks[depth - 1][n].size for n in node.children)
                        gain = node.cost / (node.error**2 * size)
                        families.append((-gain, len(self.tree), node.children))
                    self.tree.append((parent, min(node.error, _LARGEST_ERROR)))
                    self._entries.append((blocks[depth][child].name, bounds[depth][child]))

    def blocks(self) -> Iterator[Block]:
        return (replace(self._store.get(name), bounds=tuple(box.ravel())) for name, box in self._entries)
