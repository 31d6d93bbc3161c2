"""Writing streamed SOG from a tree of leaves, with one part's splats in memory at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.sog_files import GENERATOR, describe_metadata, store_loose, to_json
from splatpack.formats.sog_writer import SogEncoder, SogOptions
from splatpack.kernels.morton import MortonGrid, morton_order
from splatpack.kernels.rotation import normalize_rotations
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import Listener, listen, task
from splatpack.runtime.spill import RecordTable
from splatpack.scene import ATTRIBUTES, Metadata, Splats, attribute_shapes
from splatpack.source import MemorySource, Source

PART_SPLATS = 1 << 19
"""A part is closed once it holds this many splats."""
LEAF_SPLATS = 1 << 15
"""The size of a leaf, where the caller gives no tree."""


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
    root: Node, like: Source, output: Output, *, environment: Splats | None = None, **options: Any
) -> WriteReport:
    """Write `lod-meta.json` and its parts. `like` gives the name and the header that all splats share.

    Each loader is called once: level by level, and within a level leaf by leaf, depth first. `options` are
    those of SOG. The report counts the splats of level 0 and the environment.
    """
    writer = _Writer(like, output, SogOptions(**options, order="keep"))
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
    text = to_json(index | describe_metadata(like.header.meta, writer.encoder.options.version))
    output.file.write(text)
    writer.sections["other"] += len(text)
    return WriteReport(count, dict(writer.sections), writer.encoder.notes())


def write_one_level(source: Source, output: Output, **options: Any) -> WriteReport:
    """A scene without a hierarchy: its leaves are runs of Morton order."""
    SogOptions(**options)
    header = source.header
    shapes = attribute_shapes(0, header.sh_degree)
    extras = {f"extra {number}": name for number, name in enumerate(header.extras)}
    columns = [(name, np.dtype((np.float32, shape[1:]))) for name, shape in shapes.items()]
    row = np.dtype(columns + [(key, header.extras[name]) for key, name in extras.items()])

    def pack(block: Splats) -> np.ndarray:
        rows = np.empty(len(block), row)
        for name, array in zip(
            row.names or (), [*block.arrays, *map(block.extras.get, header.extras)], strict=True
        ):
            rows[name] = array
        return rows.view(np.uint8).reshape(len(block), row.itemsize)

    def typed(records: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(records).view(row)[:, 0]

    with RecordTable(row.itemsize, header.count) as table:
        for records in source.map(pack):
            table.append(records)
        grid = MortonGrid.fit(typed(table.sample(1 << 12))["positions"])
        parts = table.sorted_parts(lambda records: grid.keys(typed(records)["positions"]), LEAF_SPLATS)

        def load() -> Splats:
            rows = typed(next(parts)())
            arrays: dict[str, Any] = {name: rows[name] for name in ATTRIBUTES}
            return Splats(
                **arrays, extras={name: rows[key] for key, name in extras.items()}, meta=header.meta
            )

        leaves = [Node(levels={0: load}) for _ in range(0, table.count, LEAF_SPLATS)]
        return write_tree(Node(leaves), source, output, **options)


class _Writer:
    def __init__(self, like: Source, output: Output, options: SogOptions) -> None:
        self.encoder = SogEncoder(like, options)
        self.filenames: list[str] = []
        self.sections: Counter[str] = Counter()
        self._output, self._mode = output, Metadata(like.header.meta.mode)
        self._runs: dict[Node, dict[str, Any]] = {}
        self._corners: dict[Node, list[np.ndarray]] = {}

    def ordered(self, splats: Splats) -> Splats:
        splats = self.encoder.losses.clean(splats)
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
        self.sections.update(
            store_loose(self.encoder.encode(part, self._mode, clean=False), self._output, folder)
        )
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
    w, *vector = normalize_rotations(splats.rotations).T.copy()
    lengths = np.exp(np.minimum(splats.log_scales.T, 60), order="C")
    reach = np.empty((3, len(splats)), np.float32)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        x, y, z = vector[i], vector[j], vector[k]
        row = 1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)
        reach[i] = np.abs(row[0]) * lengths[i] + np.abs(row[1]) * lengths[j] + np.abs(row[2]) * lengths[k]
    centres = splats.positions.T.astype(np.float64, order="C")
    return (centres - reach).min(axis=1), (centres + reach).max(axis=1)


def _bound(corners: Sequence[Any]) -> dict[str, list[float]]:
    ends = {"min": np.min(corners, axis=0), "max": np.max(corners, axis=0)}
    return {key: [float(f"{value:.7g}") for value in end] for key, end in ends.items()}
