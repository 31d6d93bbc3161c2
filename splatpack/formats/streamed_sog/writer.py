"""Writing streamed SOG from a tree of leaves, with one part's splats in memory at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.records import SplatRecords
from splatpack.formats.sog.files import GENERATOR, describe_metadata, store_loose, to_json
from splatpack.formats.sog.writer import SogOptions, SogWriter
from splatpack.kernels.morton import morton_order
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.kernels.rotation import normalize_rotations
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import Listener, listen, task
from splatpack.runtime.spill import RecordTable
from splatpack.scene import Metadata, Splats
from splatpack.source import MemorySource, Source

PART_SPLATS = 1 << 19
"""A part is closed once it holds this many splats."""
LEAF_SPLATS = 1 << 15
"""The size of a leaf, where the caller gives no tree."""
_GRID_SAMPLE = 1 << 12


@dataclass(frozen=True, eq=False)
class Node:
    """An inner node has `children`. A leaf has `levels`: a loader of splats for each, 0 the finest."""

    children: Sequence[Node] = ()
    levels: dict[int, Callable[[], Splats]] = field(default_factory=dict)

    def leaves(self) -> Iterator[Node]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()


def write_tree(
    root: Node, like: Source, output: Output, options: SogOptions, environment: Splats | None = None
) -> WriteReport:
    """Write `lod-meta.json` and its parts. `like` gives the name and the header that all splats share.

    Each loader is called once: level by level, and within a level leaf by leaf, depth first. The report
    counts the splats of level 0 and the environment.
    """
    writer = _Writer(like, output, replace(options, order="keep"))
    leaves = list(root.leaves())
    levels = 1 + max((level for leaf in leaves for level in leaf.levels), default=0)
    with task("Writing levels", sum(len(leaf.levels) for leaf in leaves)) as advance, listen(Listener()):
        counts = [writer.write_level(leaves, level, advance) for level in range(levels)]
    index = {"version": 1, "asset": GENERATOR, "count": sum(counts), "counts": counts, "lodLevels": levels}
    count = counts[0]
    if environment is not None and len(sky := writer.ordered(environment)):
        index["environment"], count = writer.store([sky], "env"), count + len(sky)
    nothing = {"bound": {"min": [0, 0, 0], "max": [0, 0, 0]}, "lods": {}}
    index |= {"filenames": writer.filenames, "tree": writer.describe([root]) or nothing}
    text = to_json(index | describe_metadata(like.header.meta, writer.sog.options.version))
    output.file.write(text)
    writer.sections["other"] += len(text)
    return WriteReport(count, dict(writer.sections), writer.sog.notes())


def write_one_level(source: Source, output: Output, options: SogOptions) -> WriteReport:
    """A scene without a hierarchy: its leaves are runs of Morton order."""
    records = SplatRecords(source.header.allocate(0))
    with RecordTable(records.width, source.header.count) as table:
        for packed in source.map(records.pack):
            table.append(packed)
        parts = records.in_morton_order(table, LEAF_SPLATS, _GRID_SAMPLE)

        def load() -> Splats:
            return records.unpack(next(parts)())[0]

        leaves = [Node(levels={0: load}) for _ in range(0, table.count, LEAF_SPLATS)]
        return write_tree(Node(leaves), source, output, options)


class _Writer:
    def __init__(self, like: Source, output: Output, options: SogOptions) -> None:
        self.sog = SogWriter(like, options)
        self.filenames: list[str] = []
        self.sections: Counter[str] = Counter()
        self._output, self._mode = output, Metadata(like.header.meta.mode)
        self._runs: dict[Node, dict[str, Any]] = {}
        self._corners: dict[Node, list[np.ndarray]] = {}

    def ordered(self, splats: Splats) -> Splats:
        splats = self.sog.losses.clean(splats)
        return splats[morton_order(splats.positions)]

    def write_level(self, leaves: list[Node], level: int, advance: Callable[[float], None]) -> int:
        waiting: list[Splats] = []
        first_file, offset, total = len(self.filenames), 0, 0
        present = [leaf for leaf in leaves if level in leaf.levels]
        for leaf in present:
            if count := len(splats := self.ordered(leaf.levels[level]())):
                run = {"file": len(self.filenames), "offset": offset, "count": count}
                self._runs.setdefault(leaf, {})[str(level)] = run
                self._corners.setdefault(leaf, []).extend(_box(splats))
                waiting.append(splats)
                offset, total = offset + count, total + count
            if offset >= PART_SPLATS or (waiting and leaf is present[-1]):
                self.filenames.append(self.store(waiting, f"{level}_{len(self.filenames) - first_file}"))
                offset = 0
            advance(1)
        return total

    def store(self, blocks: list[Splats], folder: str) -> str:
        """Write one part, and empty `blocks`. Gives the path of its `meta.json`."""
        part = MemorySource(Splats.concatenate(blocks))
        blocks.clear()
        files = self.sog.encode(part, self._mode, clean=False)
        self.sections.update(store_loose(files, self._output, folder))
        return f"{folder}/meta.json"

    def describe(self, nodes: Sequence[Node]) -> dict[str, Any] | None:
        """A binary tree over sibling nodes, without its empty branches."""
        if len(nodes) == 1 and nodes[0].children:
            return self.describe(nodes[0].children)
        if len(nodes) == 1:
            runs = self._runs.get(nodes[0])
            return {"bound": _bound(self._corners[nodes[0]]), "lods": runs} if runs else None
        halves = (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :])
        children = [child for half in halves if (child := self.describe(half))]
        if len(children) < 2:
            return children[0] if children else None
        return {
            "bound": _bound([end for child in children for end in child["bound"].values()]),
            "children": children,
        }


def _box(splats: Splats) -> tuple[np.ndarray, np.ndarray]:
    """The corners of the box that holds every splat out to one standard deviation along its own axes."""
    axes = rotation_matrices(normalize_rotations(splats.rotations)).transpose(1, 2, 0)
    lengths = np.exp(np.minimum(splats.log_scales.T, 60), order="C")
    spans = np.abs(axes) * lengths
    reach = np.array([spans[i, i] + spans[i, i - 2] + spans[i, i - 1] for i in range(3)])
    centres = splats.positions.T.astype(np.float64, order="C")
    return (centres - reach).min(axis=1), (centres + reach).max(axis=1)


def _bound(corners: Sequence[Any]) -> dict[str, list[float]]:
    ends = {"min": np.min(corners, axis=0), "max": np.max(corners, axis=0)}
    return {key: [float(f"{value:.7g}") for value in end] for key, end in ends.items()}
