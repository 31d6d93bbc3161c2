"""`compress --lod`: the tree of merged splats, as one `.spk` or as a streamed SOG."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain, groupby

from splatpack.codec.blocks import MAX_BLOCK_SPLATS
from splatpack.codec.compose import FittedCodec
from splatpack.edit.attributes import set_sh_degree
from splatpack.edit.sources import MappedSource, without_filter
from splatpack.engine.job import Job
from splatpack.engine.store import Store
from splatpack.errors import OptionError
from splatpack.formats.registry import Format
from splatpack.formats.sog.writer import SogOptions
from splatpack.formats.spk.encode import Encoding
from splatpack.formats.spk.writer import write_spk
from splatpack.formats.streamed_sog import writer as sog
from splatpack.jobs.fixed import fixed_codec
from splatpack.jobs.reports import CompressReport
from splatpack.jobs.settings import CompressSettings
from splatpack.kernels.morton import morton_order
from splatpack.lod.nodes import StoredBlock, TreeFile, store_block
from splatpack.lod.octree import plan_levels
from splatpack.lod.tree import Level, Node, batches, build_levels, count_of, every_leaf, load_splats
from splatpack.optimize.importance.visibility import default_views, task_memory
from splatpack.runtime.outputs import Output
from splatpack.runtime.threads import parallel_map
from splatpack.source import Source

_PREVIEW_SPLATS = 10_000
_FEWEST_PER_LEAF = 16
"""A streamed SOG has every level in every leaf, so its levels end before the leaves run out of splats."""


def compress_lod(
    source: Source, output: Output, format: Format, job: Job, settings: CompressSettings
) -> CompressReport:
    if format.levels == "always":
        return _streamed_sog(without_filter(source), output, job, settings)
    if settings.preset != "adaptive":
        return _fixed_tree(without_filter(source), output, job, settings)
    from splatpack.lod.adaptive import compress_adaptive_tree

    return compress_adaptive_tree(source, output, job, settings)


def _fixed_tree(source: Source, output: Output, job: Job, settings: CompressSettings) -> CompressReport:
    codec, recorded = fixed_codec(settings)
    if codec.is_lossless:
        raise OptionError("--lod reorders splats and leaves out columns, so it cannot be lossless")
    encoding = Encoding(source.header, source.name, codec.replace(block_splats=MAX_BLOCK_SPLATS), recorded)
    leaves = every_leaf(source, job)
    levels = build_levels(job, leaves, plan_levels(count_of(leaves), _PREVIEW_SPLATS))

    def fit() -> FittedCodec:
        picks = [encoding.pick(load_splats(job.store, leaf)) for leaf in leaves if encoding.needs_sample]
        return encoding.fit(picks)

    fitted = job.once("Fitting", fit)
    encode = partial(_encode_nodes, job.store, encoding, fitted)
    memory = task_memory(source.header, 0)
    tasks = [batches(level, lambda node: node.count) for level in levels]
    blocks = [list(chain.from_iterable(job.map("Encoding", encode, own, memory))) for own in tasks]
    file = TreeFile(job.store, levels, blocks)
    written = write_spk(output, encoding.header, fitted.stages, fitted.tables, file.blocks(), file.tree)
    written.notes += encoding.notes(written.count)
    return CompressReport.of(written)


def _encode_nodes(store: Store, encoding: Encoding, fitted: FittedCodec, nodes: Level) -> list[StoredBlock]:
    def encode(node: Node) -> StoredBlock:
        splats = encoding.clean(load_splats(store, node))
        (block,) = encoding.encode(fitted, splats[morton_order(splats.positions)])
        return store_block(store, f"{node.name} block", block)

    return parallel_map(encode, nodes)


def _streamed_sog(source: Source, output: Output, job: Job, settings: CompressSettings) -> CompressReport:
    if settings.quality or settings.size or settings.refine:
        raise OptionError(
            f"{output.name}: a streamed SOG keeps every splat at SOG's usual precision; --quality, --size "
            "and --refine are for .spk and .sog, and decimate makes a scene smaller first"
        )
    if settings.sh_degree is not None and settings.sh_degree < source.header.sh_degree:
        source = MappedSource(source, partial(set_sh_degree, degree=settings.sh_degree))
    leaves = every_leaf(source, job, settings.cameras, default_views(settings.cameras))
    counts = [
        n for n in plan_levels(count_of(leaves), _PREVIEW_SPLATS) if n >= _FEWEST_PER_LEAF * len(leaves)
    ]
    stacks = list(zip(*build_levels(job, leaves, counts, same_cells=True), strict=True))
    options = SogOptions(**settings.options)
    written = sog.write_tree(_branch(job.store, stacks, 0), source, output, options)
    return CompressReport.of(written)


def _branch(store: Store, stacks: Sequence[Sequence[Node]], depth: int) -> sog.Node:
    """The cell of leaves whose paths share `depth` digits. Each leaf comes with its coarser selves."""
    if len(stacks) == 1:
        return sog.Node(levels={n: partial(load_splats, store, node) for n, node in enumerate(stacks[0])})
    halves = groupby(stacks, lambda stack: stack[0].path[depth])
    return sog.Node([_branch(store, list(half), depth + 1) for _, half in halves])
