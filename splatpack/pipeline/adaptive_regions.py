"""The tasks of rate-controlled compression: each works on one region, alone, on any worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from splatpack.optimize.encoder import Encoder, Measured
from splatpack.optimize.grading import Exam, Marks
from splatpack.optimize.importance import DEFAULT_VIEWS, sensitivity_on
from splatpack.optimize.reduction import lower_degree
from splatpack.optimize.views import ViewSet, plan_views
from splatpack.pipeline.job import Job
from splatpack.pipeline.partition import Region, partition
from splatpack.pipeline.store import Store
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.source import Source

REGION_SPLATS = 560_000
_SAMPLE_SPLATS, _SAMPLE_RUN = 400_000, 4096
_EXAM_VIEWS = 48
_EXAM_SEED = 1 << 32


@dataclass(frozen=True)
class Studied:
    """A region whose sensitivity and held-out pictures are in the store."""

    region: Region
    name: str
    share: float
    """Its part of the scene's splats."""
    sh_degree: int
    cameras: Sequence[Camera] | None
    view_count: int

    @property
    def store(self) -> Store:
        return self.region.store

    @property
    def memory(self) -> int:
        """The most bytes that a task on it takes."""
        return 80 * 10**6 + self.region.count * (560 + 36 * (self.region.header.sh_degree + 1) ** 2)

    def measured(self) -> Measured:
        return self.store.get(f"{self.name} measured")

    def exam(self) -> Exam:
        return self.store.get(f"{self.name} exam")

    def views(self, renderer: Renderer, count: int, seed: int) -> ViewSet:
        return plan_views(renderer, count, seed + self.region.index, self.cameras, self.share)

    def renamed(self, name: str, measured: Measured) -> Studied:
        """The same region and exam, standing for other splats."""
        self.store.put(f"{name} measured", measured)
        self.store.put(f"{name} exam", self.exam())
        return replace(self, name=name)


def study_scene(
    source: Source, job: Job, cameras: Sequence[Camera] | None, sh_degree: int
) -> tuple[list[Studied], list[Measured]]:
    """Cut a scene into regions and measure each. Also gives a sample for `Encoder.fitted`.

    Every region is drawn alone, so nothing that another region hides is taken for unseen.
    """
    regions = partition(source, job, REGION_SPLATS)
    total = sum(region.count for region in regions)
    views = int(np.clip(3 * DEFAULT_VIEWS // max(1, len(regions)), 0.35 * DEFAULT_VIEWS, DEFAULT_VIEWS))
    studied = [
        Studied(region, job.unique_name("region"), region.count / total, sh_degree, cameras, views)
        for region in regions
    ]
    runs = job.map("Measuring the scene", _study, studied, memory_of(studied))
    return studied, [run for own in runs for run in own] if len(studied) != 1 else [studied[0].measured()]


def memory_of(regions: Sequence[Studied]) -> int:
    return max((region.memory for region in regions), default=0)


def _study(studied: Studied) -> list[Measured]:
    splats = studied.region.load()
    renderer = Renderer(splats, presorted=True)
    exam = studied.views(renderer, max(8, round(_EXAM_VIEWS * min(1.0, 2 * studied.share))), _EXAM_SEED)
    studied.store.put(f"{studied.name} exam", Exam.of(renderer, exam))
    sensitivity = sensitivity_on(renderer, studied.views(renderer, studied.view_count, 0))
    measured = lower_degree(Measured(splats, sensitivity), studied.sh_degree)
    studied.store.put(f"{studied.name} measured", measured)
    return sample_of(studied, measured)


def sample_of(studied: Studied, measured: Measured) -> list[Measured]:
    """This region's part of the sample; nothing if it is the whole scene, which is its own sample."""
    if studied.share == 1:
        return []
    count, wanted = len(measured.splats), _SAMPLE_SPLATS * studied.share
    runs = max(1, round(wanted / _SAMPLE_RUN))
    length = min(round(wanted / runs), count // runs)
    starts = (np.arange(runs) + 0.5) * count / runs - length / 2
    return [measured.take(np.arange(length) + int(start)) for start in starts]


def encode_region(encoder: Encoder, price: float, name: str, graded: bool, studied: Studied) -> Marks | None:
    """Leaves the payload in the store, under `name` and the region's number."""
    encoded = encoder.encode(studied.measured(), price)
    studied.store.put(f"{name} {studied.region.index}", encoded.payload)
    return studied.exam().marks(encoded.decoded) if graded else None
