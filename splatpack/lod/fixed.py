"""Levels in one `.spk` by a fixed preset, which keeps every splat and extra column, and renders nothing."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any

from splatpack.codec.blocks import MAX_BLOCK_SPLATS, Block
from splatpack.codec.compose import Codec, FittedCodec
from splatpack.engine.job import Job
from splatpack.engine.store import Store
from splatpack.errors import OptionError
from splatpack.formats.base import WriteReport
from splatpack.formats.spk.encode import FixedEncoder
from splatpack.kernels.morton import morton_order
from splatpack.lod.nodes import TreeFile, packed_block, spk_branching
from splatpack.lod.octree import plan_levels, shrinking
from splatpack.lod.options import TreeOptions
from splatpack.lod.tree import (
    EncodedTree,
    Level,
    Node,
    Stored,
    batches,
    build_levels,
    count_of,
    every_leaf,
    load_splats,
)
from splatpack.optimize.importance.measure import task_memory
from splatpack.runtime.outputs import Output
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats
from splatpack.source import Source

_PREVIEW_SPLATS = 10_000


def write_fixed_tree(
    source: Source, output: Output, job: Job, codec: Codec, recorded: dict[str, Any], options: TreeOptions
) -> WriteReport:
    if codec.is_lossless:
        raise OptionError("--lod reorders splats and leaves out columns, so it cannot be lossless")
    branching = spk_branching(options)
    encoder = FixedEncoder(source.header, source.name, codec.replace(block_splats=MAX_BLOCK_SPLATS), recorded)
    leaves = every_leaf(source, job, options.chunk_splats)
    finest = count_of(leaves)
    usual = shrinking(finest, plan_levels(finest, _PREVIEW_SPLATS))
    coarse = build_levels(job, leaves, usual if options.levels is None else options.counts(finest), branching)
    levels = [leaves, *filter(None, coarse)]

    def picks() -> Iterable[Splats]:
        return (encoder.pick(load_splats(job.store, leaf)) for leaf in leaves)

    def encode(fitted: FittedCodec) -> tuple[Iterable[Block], Any]:
        task, memory = partial(_encode_nodes, job.store, encoder, fitted), task_memory(source.header, 0)
        tasks = [batches(level, lambda node: node.count) for level in levels]
        blocks = [list(chain.from_iterable(job.map("Encoding", task, own, memory))) for own in tasks]
        file = TreeFile(EncodedTree(job.store, levels, blocks))
        return file.blocks(), file.tree

    written = encoder.write(output, picks, encode, job.once)
    written.notes += options.notes(len(levels) - 1)
    return written


def _encode_nodes(store: Store, encoder: FixedEncoder, fitted: FittedCodec, nodes: Level) -> list[Stored]:
    def encode(node: Node) -> Stored:
        splats = encoder.clean(load_splats(store, node))
        (block,) = encoder.encode(fitted, splats[morton_order(splats.positions)])
        return Stored.put(store, f"{node.name} block", *packed_block(block))

    return parallel_map(encode, nodes)
