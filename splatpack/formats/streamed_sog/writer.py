"""Writing `lod-meta.json` over parts that are encoded already, and a plain scene as one level of parts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.cells import enclosing_box, morton_runs, reach_box
from splatpack.formats.documents import retire_indexed
from splatpack.formats.sog.files import GENERATOR, describe_metadata, store_loose, to_json
from splatpack.formats.sog.writer import SogOptions, SogWriter
from splatpack.runtime.outputs import Output
from splatpack.scene import Metadata, Splats
from splatpack.source import MemorySource, Source

PART_SPLATS = 1 << 19
"""The most splats in a part, by default. It is splat-transform's number too."""
LEAVES_PER_PART = 8
"""In a full part of the finest level. A viewer chooses a level for each leaf, and fetches whole parts."""
BOX_SIGMAS = 1.0
"""How far a leaf's box reaches beyond its centres, as splat-transform has it."""
ENVIRONMENT_FOLDER = "env"

_PART_NAMES = rf"(\d+_\d+|{ENVIRONMENT_FOLDER})/(meta\.json|\w+\.webp)"


class Run(NamedTuple):
    """The splats of one leaf at one level, which lie together in a part."""

    leaf: str
    """The way to the leaf from the root of the tree: "0" for each first child and "1" for each second."""
    length: int
    box: np.ndarray


Part = Sequence[Run]


def part_folder(level: int, number: int) -> str:
    return f"{level}_{number}"


def index_json(levels: Sequence[Sequence[Part]], meta: Metadata, version: int, environment: bool) -> bytes:
    """The index of these levels, finest first. `version` is that of the parts."""
    filenames: list[str] = []
    lods: dict[str, dict[str, Any]] = {}
    boxes: dict[str, list[np.ndarray]] = {}
    for level, parts in enumerate(levels):
        for number, runs in enumerate(parts):
            offset = 0
            for leaf, count, box in runs:
                run = {"file": len(filenames), "offset": offset, "count": count}
                lods.setdefault(leaf, {})[str(level)] = run
                boxes.setdefault(leaf, []).append(box)
                offset += count
            filenames.append(f"{part_folder(level, number)}/meta.json")

    def describe(leaves: list[str], depth: int) -> dict[str, Any]:
        box = enclosing_box(box for leaf in leaves for box in boxes[leaf])
        low, high = ([float(f"{value:.7g}") for value in corner] for corner in box)
        if len(leaves) == 1:
            return {"bound": {"min": low, "max": high}, "lods": lods[leaves[0]]}
        children = [describe(list(half), depth + 1) for _, half in groupby(leaves, lambda leaf: leaf[depth])]
        return {"bound": {"min": low, "max": high}, "children": children} if children[1:] else children[0]

    counts = [sum(run.length for runs in parts for run in runs) for parts in levels]
    index = {"version": 1, "asset": GENERATOR, "count": sum(counts), "counts": counts}
    index |= {"lodLevels": len(levels), "filenames": filenames}
    index |= {"environment": f"{ENVIRONMENT_FOLDER}/meta.json"} if environment else {}
    empty = {"bound": {"min": [0, 0, 0], "max": [0, 0, 0]}, "lods": {}}
    index["tree"] = describe(sorted(lods), 0) if lods else empty
    return to_json(index | describe_metadata(meta, version))


def write_index(output: Output, index: bytes) -> int:
    """Write the index, which replaces any earlier one along with its parts. Gives its size."""
    retire_indexed(output, _PART_NAMES)
    return output.file.write(index)


def write_one_level(source: Source, output: Output, options: SogOptions) -> WriteReport:
    """Every splat at SOG's usual precision, in leaves that are runs of Morton order."""
    sog, meta = SogWriter(source, replace(options, order="keep")), source.header.meta
    rows = PART_SPLATS // LEAVES_PER_PART
    digits = (source.header.count // rows).bit_length()
    parts: list[Part] = []
    sections: Counter[str] = Counter()
    with morton_runs(source, sog.losses, rows) as pieces:
        leaves = enumerate(pieces)
        while own := list(islice(leaves, LEAVES_PER_PART)):
            runs = [Run(f"{n:0{digits}b}", len(splats), reach_box(splats, BOX_SIGMAS)) for n, splats in own]
            part = MemorySource(Splats.concatenate([splats for _, splats in own]))
            own.clear()
            files = sog.encode(part, Metadata(meta.mode), clean=False)
            sections.update(store_loose(files, output, part_folder(0, len(parts))))
            parts.append(runs)
    sections["other"] += write_index(output, index_json([parts], meta, options.version, environment=False))
    return WriteReport(sog.count, dict(sections), sog.notes())
