"""What stands in front of a region, and behind it, when it is drawn without the whole scene.

The surroundings are some of the other regions' own splats, those that hide most. They can only hide less than
the whole scene would, so nothing that shows is taken for hidden.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from splatpack.edit.mixture import footprints, typical_width
from splatpack.engine.job import Job
from splatpack.engine.partition import Region
from splatpack.optimize.tuning import TUNING
from splatpack.scene import Splats

_NEIGHBOURS = 12
_OFFERED = 0.5  # Of a region's surroundings, the most that one neighbour gives.


def store_surroundings(job: Job, regions: Sequence[Region], names: Sequence[str], memory: int) -> None:
    """Put the surroundings of each region in the store, under its name."""
    offers = [f"{name} offered" for name in names]
    widths = job.map("Finding what hides most", _offer, zip(regions, offers, strict=True), memory)
    low, high = np.array([region.bounds for region in regions], float).transpose(1, 0, 2)
    tasks = []
    for n, region in enumerate(regions):
        gaps = np.linalg.norm(np.maximum(np.maximum(low - high[n], low[n] - high), 0), axis=1)
        apart = gaps + 1e-3 * np.linalg.norm(low + high - low[n] - high[n], axis=1)
        nearest = sorted(set(np.argsort(apart, kind="stable")[: _NEIGHBOURS + 1].tolist()) - {n})
        tasks.append((region, names[n], widths[n], [offers[other] for other in nearest]))
    job.map("Gathering surroundings", _gather, tasks, memory)


def _offer(task: tuple[Region, str]) -> float:
    region, name = task
    splats = region.load()
    splats = splats.replace(sh_rest=splats.sh_rest[:, :, :0], extras={})
    width = typical_width(splats)
    region.store.put(name, splats[_largest(footprints(splats, width), _OFFERED)])
    return width


def _gather(task: tuple[Region, str, float, list[str]]) -> None:
    region, name, width, offers = task
    splats = Splats.concatenate([region.store.get(offer) for offer in offers])
    outside = np.maximum(
        np.maximum(region.bounds[0] - splats.positions, splats.positions - region.bounds[1]), 0
    )
    squares = np.square(outside / width / TUNING.usual_distance, dtype=float).sum(1)
    region.store.put(name, splats[_largest(footprints(splats, width) / (0.1 + squares), 1.0)])


def _largest(scores: np.ndarray, share: float) -> np.ndarray:
    count = min(len(scores), max(1, round(share * TUNING.surroundings_share * TUNING.region_splats)))
    return np.sort(np.argpartition(-scores, count - 1)[:count])
