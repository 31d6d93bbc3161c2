"""Levels as 3D Tiles. Each cell is a tile: a GLB with SPZ inside."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.cells import reach_box
from splatpack.formats.losses import Losses, clipped_notes
from splatpack.formats.tiles.writer import (
    BOX_SIGMAS,
    TILE_SPLATS,
    Frame,
    Tile,
    tile_uri,
    tileset_json,
    write_tileset,
)
from splatpack.lod.encoders.base import TreeEncoder
from splatpack.lod.octree import MOST_CHILDREN
from splatpack.lod.options import TreeOptions
from splatpack.lod.tree import Branching, EncodedTree
from splatpack.optimize.encoders import gltf, spz
from splatpack.optimize.encoders.base import Encoded, Measured
from splatpack.runtime.outputs import Output
from splatpack.source import Source

ERROR_MARGIN = 8.0
"""A tile's geometric error, in units of `Node.error`, which only four in five of the splats keep within.

Nearly all keep within this. At Cesium's default of 16 pixels, a tile then gives way to its children when
most of its splats are two pixels off.
"""

_TILE_INDEX_BYTES = 320
"""The most that a tile adds to the index."""


class _Coded(NamedTuple):
    encoder: gltf.GltfEncoder
    payload: spz.Payload
    box: np.ndarray


class _Packed(NamedTuple):
    glb: bytes
    report: WriteReport
    clipped: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class TilesEncoder(TreeEncoder):
    tiles: gltf.GltfEncoder
    """Not fitted. Each tile makes its own from it."""
    frame: Frame
    shares_sh = True

    @property
    def head_size(self) -> int:
        return len(tileset_json([], self.frame)) + _TILE_INDEX_BYTES

    @property
    def branching(self) -> Branching:
        return Branching(self._tile_splats, self._tile_splats)

    @property
    def _tile_splats(self) -> int:
        return self.options.chunk_splats or TILE_SPLATS

    def leaf_splats(self, count: int) -> float:
        return self._tile_splats

    def usual_counts(self, finest: int) -> list[int]:
        """Eighths, down to a root that is a fraction of a tile, so that something shows at once."""
        counts = [finest]
        while counts[-1] > self._tile_splats / 4:
            counts.append(counts[-1] // MOST_CHILDREN)
        return counts[1:]

    def encode_chunk(self, cells: Sequence[Measured], price: float) -> tuple[list[Encoded], _Coded]:
        encoder = self.tiles.fitted(cells, price)
        encoded = encoder.encode(cells[0], price)
        box = self.frame.tile_box(reach_box(encoded.decoded, BOX_SIGMAS))
        return [encoded], _Coded(encoder, encoded.payload, box)

    def pack(self, coded: _Coded) -> tuple[_Packed, int, list[np.ndarray]]:
        report = coded.encoder._write(file := io.BytesIO(), lambda: [coded.payload])
        return (
            _Packed(file.getvalue(), report, coded.payload.clipped),
            report.size + _TILE_INDEX_BYTES,
            [coded.box],
        )

    def write_tree(self, output: Output, tree: EncodedTree) -> WriteReport:
        sections: Counter[str] = Counter()
        clipped: Counter[str] = Counter()
        count = 0

        def write_tile(name: str, level: int, number: int) -> str:
            nonlocal count
            packed = tree.store.get(name)
            with output.sibling(uri := tile_uri(level, number)) as file:
                file.write(packed.glb)
            sections.update(packed.report.sections)
            if not level:
                count += packed.report.count
                clipped.update(packed.clipped)
            return uri

        tiles: list[Tile] = []
        for level, (nodes, chunks) in enumerate(zip(tree.levels, tree.chunks, strict=True)):
            finer, tiles = tiles, []
            for number, (node, chunk) in enumerate(zip(nodes, chunks, strict=True)):
                uri, children = write_tile(chunk.name, level, number), [finer[n] for n in node.children]
                tiles.append(Tile(uri, chunk.boxes[0], ERROR_MARGIN * node.error, children))
        tiles += [
            Tile(write_tile(sky.name, 0, len(tree.levels[0])), sky.boxes[0]) for sky in tree.environment
        ]
        sections["other"] += write_tileset(output, tiles, self.frame)
        return WriteReport(count, dict(sections), [*self.frame.notes_on(tiles), *clipped_notes(+clipped)])


def start(
    source: Source,
    sh_degree: int | None,
    recorded: dict[str, Any],
    tree: TreeOptions,
    *,
    place: str | Sequence[float] | None = None,
) -> tuple[TilesEncoder, Losses]:
    """An encoder for this source, and the ledger of what it leaves out."""
    frame = Frame.of(source, place)
    tiles, losses = gltf.start_in_place(frame.content_of(source), sh_degree)
    return TilesEncoder(options=tree, count=source.header.count, tiles=tiles, frame=frame), losses
