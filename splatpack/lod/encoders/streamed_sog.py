"""Levels as streamed SOG. Every level has the leaves' cells, and a chunk is a part: one loose SOG.

Each part has its own position range and codebooks, and stores the palette entries that it uses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from splatpack.edit.sources import first_block
from splatpack.formats.base import WriteReport
from splatpack.formats.cells import reach_box
from splatpack.formats.losses import Losses
from splatpack.formats.sog import fit as sog_fit
from splatpack.formats.sog.files import store_loose
from splatpack.formats.sog.model import to_log_domain
from splatpack.formats.streamed_sog import writer
from splatpack.lod.encoders.base import TreeEncoder
from splatpack.lod.options import TreeOptions
from splatpack.lod.tree import Branching, EncodedTree
from splatpack.optimize.encoders import sog
from splatpack.optimize.encoders.base import Encoded, Measured
from splatpack.optimize.encoders.standard.planning import joined
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import Listener, listen
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Metadata, Splats
from splatpack.source import MemorySource, Source

_USUAL_LEVELS = 3
"""Coarse ones, each half of the one before, as the PlayCanvas engine expects."""
_LARGEST_COARSEST = 750_000
"""Splats. A larger scene gets further levels, until a phone can draw all of the coarsest."""
_FEWEST_SPLATS = 100
"""In a level."""
_RUN_INDEX_BYTES = 72
"""The most that one leaf at one level adds to the index, with a share in its part's name."""
_SPLATS_PER_ENTRY = 20
"""A part with fewer fits a palette of its own, which is slow, rather than store all of the shared one."""
_LEAST_EXTENT = 1e-9


class _Part(NamedTuple):
    encoder: sog.SogEncoder
    payloads: list[sog.Payload]
    boxes: list[np.ndarray]


@dataclass(frozen=True, kw_only=True)
class StreamedSogEncoder(TreeEncoder):
    parts: sog.SogEncoder
    """Has the palette that large parts share. Each part makes its own encoder from it."""
    meta: Metadata
    shares_sh = True
    leaf_size = 250  # Its own box, and that of one inner node.
    coarseness = 0.3  # The coarse levels are nearly half of the bytes, so here they may lose more.

    @property
    def head_size(self) -> int:
        return len(writer.index_json([[]] * 32, self.meta, self.parts.options.version, environment=True))

    @property
    def branching(self) -> Branching:
        return Branching(same_cells=True)

    @property
    def _part_splats(self) -> int:
        return self.options.chunk_splats or writer.PART_SPLATS

    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        fitted = super().fitted(sample, price)
        if not self.parts.palette.entries.size:
            return fitted
        whole = replace(self.parts, scene=replace(self.parts.scene, count=self.count))
        return replace(fitted, parts=whole.fitted(sample, price))

    def leaf_splats(self, count: int) -> float:
        return self._part_splats // writer.LEAVES_PER_PART

    def usual_counts(self, finest: int) -> list[int]:
        counts = [finest]
        while (len(counts) <= _USUAL_LEVELS or counts[-1] > _LARGEST_COARSEST) and counts[
            -1
        ] >= 2 * _FEWEST_SPLATS:
            counts.append(counts[-1] // 2)
        return counts[1:]

    def chunk_cells(self, counts: Sequence[int]) -> list[slice]:
        chunks, first = [], 0
        for last in range(1, len(counts) + 1):
            if last == len(counts) or sum(counts[first : last + 1]) > self._part_splats:
                chunks.append(slice(first, first := last))
        return chunks

    def encode_chunk(self, cells: Sequence[Measured], price: float) -> tuple[list[Encoded], _Part]:
        encoder, origin = self._encoder_for(joined(cells), price), np.array(self.meta.origin)
        encoded = parallel_map(lambda cell: encoder.encode(cell, price), cells)
        boxes = [reach_box(cell.decoded, writer.BOX_SIGMAS) + origin for cell in encoded]
        return encoded, _Part(encoder, [cell.payload for cell in encoded], boxes)

    def _encoder_for(self, part: Measured, price: float) -> sog.SogEncoder:
        plain = part.splats.replace(sh_rest=part.splats.sh_rest[:, :, :0])
        in_file = plain.replace(positions=plain.positions + np.array(self.meta.origin))
        scene = sog_fit.survey([(in_file, None)], len(plain), Splats.empty())
        low, high = to_log_domain(scene.bounds)
        model = replace(self.parts.model, low=low, high=np.maximum(high, low + _LEAST_EXTENT))
        own = replace(
            self.parts, model=model, scene=replace(scene, sample=Splats.empty(), weights=np.empty(0))
        )
        if len(plain) < _SPLATS_PER_ENTRY * len(own.palette.entries):
            return own.fitted([part], price)
        return replace(own.fitted([part._replace(splats=plain)], price), palette=own.palette)

    def pack(self, coded: _Part) -> tuple[tuple[int, dict[str, bytes]], int, list[np.ndarray]]:
        with listen(Listener()):
            count, stream = coded.encoder._files(lambda: coded.payloads)
            files = dict(stream)
        return (
            (count, files),
            sum(map(len, files.values())) + _RUN_INDEX_BYTES * len(coded.boxes),
            coded.boxes,
        )

    def write_tree(self, output: Output, tree: EncodedTree) -> WriteReport:
        sections: Counter[str] = Counter()
        counts: dict[str, int] = {}

        def write_part(name: str, folder: str) -> None:
            counts[name], files = tree.store.get(name)
            sections.update(store_loose(files.items(), output, folder))

        levels = []
        for level, (nodes, chunks) in enumerate(zip(tree.levels, tree.chunks, strict=True)):
            in_turn = iter(nodes)
            pairs = [zip(chunk.boxes, in_turn, strict=False) for chunk in chunks]
            levels.append([[writer.Run(node.path, node.count, box) for box, node in own] for own in pairs])
            for number, chunk in enumerate(chunks):
                write_part(chunk.name, writer.part_folder(level, number))
        for chunk in tree.environment:
            write_part(chunk.name, writer.ENVIRONMENT_FOLDER)
        index = writer.index_json(levels, self.meta, self.parts.options.version, bool(tree.environment))
        sections["other"] += writer.write_index(output, index)
        count = sum(counts[chunk.name] for chunk in [*tree.chunks[0], *tree.environment])
        return WriteReport(count, dict(sections))


def start(
    source: Source, sh_degree: int | None, recorded: dict[str, Any], tree: TreeOptions, **options: Any
) -> tuple[StreamedSogEncoder, Losses]:
    """An encoder for this source, and the ledger of what it leaves out. Options are those of SOG."""
    header = source.header
    # The limits on one SOG's count and range do not apply, so its encoder starts from none of the splats.
    nothing = MemorySource(header.allocate(0))
    nothing.name = source.name
    parts, losses = sog.start(nothing, sh_degree, recorded, **options)
    losses.clean(first_block(source))  # Refuses an origin that float32 positions cannot absorb.
    losses.dropped = 0
    parts = replace(parts, meta=replace(header.meta, comments=()))
    return StreamedSogEncoder(options=tree, count=header.count, parts=parts, meta=header.meta), losses
