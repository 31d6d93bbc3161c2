"""One coarse level of a tree through the adaptive codec, in a given number of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from splatpack.codec.adaptive.goals import goals_of
from splatpack.codec.adaptive.stage import AdaptiveStage
from splatpack.engine.job import Job
from splatpack.engine.store import Store
from splatpack.lod.nodes import StoredBlock, store_block
from splatpack.lod.tree import Level, batches, count_of, load_splats
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.importance.measure import measure
from splatpack.optimize.importance.visibility import task_memory
from splatpack.optimize.rate.search import Target, Trial, search
from splatpack.optimize.refine import fit_splats
from splatpack.optimize.views.subject import Subject
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats

_FEWEST_VIEWS, _VIEW_SEED = 16, 1 << 24
_SPLATS_PER_VIEW = 64
_PICTURE_WIDTH = 320
_LEAST_DIRECTION = 60
"""Of 255. A coarse splat is large, and will be seen from directions that no view has sampled."""


def encode_level(
    job: Job, stage: AdaptiveStage, level: Level, budget: int, price: float
) -> Trial[list[StoredBlock]]:
    """A block for each node, searching from `price`."""
    tasks = batches(level, lambda node: node.count)
    memory = task_memory(job.source.header, max(map(count_of, tasks)))
    job.map("Measuring a level", partial(_measure, job.store), tasks, memory)

    def attempt(price: float) -> Trial[list[StoredBlock]]:
        encode = partial(_encode, job.store, job.unique_name("block"), stage, price)
        blocks = list(chain.from_iterable(job.map("Encoding a level", encode, tasks, memory)))
        return Trial(price, sum(block.size for block in blocks), None, blocks)

    return search(Target(size=budget), attempt, price)


def fitted_level(job: Job, level: Level, finer: Level, cameras: Sequence[Camera] | None, steps: int) -> Level:
    """`level`, refitted to the pictures of the `finer` one. Both must fit in memory."""
    fit = partial(_fit, job.store, job.unique_name("fitted"), finer, cameras, steps)
    return job.map("Fitting the preview", fit, [level])[0]


def _fit(
    store: Store, name: str, finer: Level, cameras: Sequence[Camera] | None, steps: int, level: Level
) -> Level:
    fitted = fit_splats(_joined(store, level), _joined(store, finer), cameras, steps)
    for node, rows in zip(level, _rows_of(level), strict=True):
        store.put(f"{name} {node.path}", store.get(node.name)._replace(splats=fitted[rows]))
    return [replace(node, name=f"{name} {node.path}") for node in level]


def _joined(store: Store, nodes: Level) -> Splats:
    return Splats.concatenate([load_splats(store, node) for node in nodes])


def _rows_of(nodes: Level) -> list[np.ndarray]:
    return np.split(np.arange(count_of(nodes)), np.cumsum([node.count for node in nodes])[:-1])


def _measure(store: Store, nodes: Level) -> None:
    splats = _joined(store, nodes)
    sensitivity = measure(Subject(Renderer(splats)), effort=0.25).sensitivity
    np.maximum(sensitivity.directions, _LEAST_DIRECTION, out=sensitivity.directions)
    store.put(f"{nodes[0].name} measured", Measured(splats, sensitivity))


def _encode(store: Store, name: str, stage: AdaptiveStage, price: float, nodes: Level) -> list[StoredBlock]:
    """Nothing is pruned: merging has settled how many splats each part needs."""
    goals = goals_of(*store.get(f"{nodes[0].name} measured"))
    blocks = parallel_map(lambda rows: stage.code(goals, rows, price).block(), _rows_of(nodes))
    return [
        store_block(store, f"{name} {node.path}", block) for node, block in zip(nodes, blocks, strict=True)
    ]
