"""Levels in one `.spk` by a fixed preset, which keeps every splat and extra column, and renders nothing."""

from __future__ import annotations

from functools import partial
from itertools import chain
from typing import Any

from splatpack.codec.blocks import MAX_BLOCK_SPLATS
from splatpack.codec.compose import Codec, FittedCodec
from splatpack.engine.job import Job
from splatpack.engine.store import Store
from splatpack.errors import OptionError
from splatpack.formats.base import WriteReport
from splatpack.formats.spk.encode import Encoding
from splatpack.formats.spk.writer import write_spk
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
from splatpack.optimize.importance.visibility import task_memory
from splatpack.runtime.outputs import Output
from splatpack.runtime.threads import parallel_map
from splatpack.source import Source

_PREVIEW_SPLATS = 10_000


def write_fixed_tree(
    source: Source, output: Output, job: Job, codec: Codec, recorded: dict[str, Any], options: TreeOptions
) -> WriteReport:
    if codec.is_lossless:
        raise OptionError("--lod reorders splats and leaves out columns, so it cannot be lossless")
    branching = spk_branching(options)
    encoding = Encoding(source.header, source.name, codec.replace(block_splats=MAX_BLOCK_SPLATS), recorded)
    leaves = every_leaf(source, job, options.chunk_splats)
    finest = count_of(leaves)
    usual = shrinking(finest, plan_levels(finest, _PREVIEW_SPLATS))
    coarse = build_levels(job, leaves, usual if options.levels is None else options.counts(finest), branching)
    levels = [leaves, *filter(None, coarse)]

    def fit() -> FittedCodec:
        picks = [encoding.pick(load_splats(job.store, leaf)) for leaf in leaves if encoding.needs_sample]
        return encoding.fit(picks)

    fitted = job.once("Fitting", fit)
    encode = partial(_encode_nodes, job.store, encoding, fitted)
    memory = task_memory(source.header, 0)
    tasks = [batches(level, lambda node: node.count) for level in levels]
    blocks = [list(chain.from_iterable(job.map("Encoding", encode, own, memory))) for own in tasks]
    file = TreeFile(EncodedTree(job.store, levels, blocks))
    written = write_spk(output, encoding.header, fitted.stages, fitted.tables, file.blocks(), file.tree)
    written.notes += options.notes(len(levels) - 1) + encoding.notes(written.count)
    return written


def _encode_nodes(store: Store, encoding: Encoding, fitted: FittedCodec, nodes: Level) -> list[Stored]:
    def encode(node: Node) -> Stored:
        splats = encoding.clean(load_splats(store, node))
        (block,) = encoding.encode(fitted, splats[morton_order(splats.positions)])
        return Stored.put(store, f"{node.name} block", *packed_block(block))

    return parallel_map(encode, nodes)
