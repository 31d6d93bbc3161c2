"""The tasks of rate-controlled compression: each works on one region, alone, on any worker.

Neighbouring regions make a district, and are all looked at through the views planned for it. A region is
drawn without the others, so nothing that they hide is taken for unseen, and errors are on the safe side.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.engine.job import Job
from splatpack.engine.partition import Region, partition
from splatpack.engine.store import Store
from splatpack.optimize.encoders.base import Encoder, Measured
from splatpack.optimize.encoders.sh_degree import lower_degree
from splatpack.optimize.importance.measure import DEFAULT_VIEWS, sensitivity_on
from splatpack.optimize.importance.visibility import task_memory
from splatpack.optimize.views.grading import Exam, Grade, Marks
from splatpack.optimize.views.plan import ViewSet, plan_views
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.scene import Splats
from splatpack.source import Source

REGION_SPLATS = 560_000
_DISTRICT_REGIONS = 8
_OUTLINE_SHARE = 0.4
"""The size of a district's outline, as a share of a region's."""
_SAMPLE_SPLATS, _SAMPLE_RUN = 400_000, 4096
_EXAM_VIEWS, _FEWEST_EXAM_VIEWS = 48, 16
_EXAM_SEED = 1 << 32


@dataclass(frozen=True)
class District:
    index: int
    share: float
    """Its part of the scene's splats."""
    thinning: int
    outline: tuple[str, ...]
    """Names in the store: every `thinning`th splat of each region, widened to cover as much. Empty if the
    district is one region, which is its own outline."""


@dataclass(frozen=True)
class Studied:
    """A region whose sensitivity and held-out pictures are in the store."""

    region: Region
    district: District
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
        return task_memory(self.region.header, self.region.count)

    def measured(self) -> Measured:
        return self.store.get(f"{self.name} measured")

    def exam(self) -> Exam:
        return self.store.get(f"{self.name} exam")

    def views(self, renderer: Renderer, count: int, seed: int) -> ViewSet:
        """Views of the district, of which some may miss this region. `renderer` holds the region."""
        district = self.district
        if district.outline:
            renderer = Renderer(Splats.concatenate([*map(self.store.get, district.outline)]), presorted=True)
        return plan_views(
            renderer, count, seed + district.index, self.cameras, district.share, district.thinning
        )


def study_scene(
    source: Source, job: Job, cameras: Sequence[Camera] | None, sh_degree: int
) -> tuple[list[Studied], list[Measured]]:
    """Cut a scene into regions and measure each. Also gives a sample for `Encoder.fitted`."""
    regions, name = partition(source, job, REGION_SPLATS), job.unique_name("region")
    total, studied = sum(region.count for region in regions), []
    for index, group in enumerate(_grouped(regions)):
        count, several = sum(region.count for region in group), len(group) > 1
        thinning = math.ceil(count / (_OUTLINE_SHARE * REGION_SPLATS)) if several else 1
        outline = tuple(f"{name} {region.index} outline" for region in group if several)
        district = District(index, count / total, thinning, outline)
        for region in group:
            own = f"{name} {region.index}", region.count / total
            studied.append(Studied(region, district, *own, sh_degree, cameras, DEFAULT_VIEWS))
    if outlined := [own for own in studied if own.district.outline]:
        job.map("Outlining the scene", _outline, outlined, memory_of(outlined))
    runs = job.map("Measuring the scene", _study, studied, memory_of(studied))
    return studied, [run for own in runs for run in own] if len(studied) != 1 else [studied[0].measured()]


def memory_of(regions: Sequence[Studied]) -> int:
    return max((region.memory for region in regions), default=0)


def _grouped(regions: Sequence[Region], depth: int = 0) -> list[Sequence[Region]]:
    """Branches of the k-d tree that are small enough to be districts."""
    if len(regions) <= _DISTRICT_REGIONS:
        return [regions] if regions else []
    halves = ([region for region in regions if region.path[depth] == side] for side in "01")
    return [group for half in halves for group in _grouped(half, depth + 1)]


def _outline(studied: Studied) -> None:
    thinning = studied.district.thinning
    splats = studied.region.load()[np.arange(0, studied.region.count, thinning)]
    widened = splats.replace(log_scales=splats.log_scales + math.log(thinning) / 2)
    studied.store.put(f"{studied.name} outline", widened)


def _study(studied: Studied) -> list[Measured]:
    splats = studied.region.load()
    renderer = Renderer(splats, presorted=True)
    count = max(_FEWEST_EXAM_VIEWS, round(_EXAM_VIEWS * min(1.0, 2 * studied.district.share)))
    exam = studied.views(renderer, min(count, studied.view_count), _EXAM_SEED)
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
    runs = max(1, round(min(wanted, count) / _SAMPLE_RUN))
    length = min(round(wanted / runs), count // runs)
    starts = (np.arange(runs) + 0.5) * count / runs - length / 2
    return [measured.take(np.arange(length) + int(start)) for start in starts]


def encode_region(encoder: Encoder, price: float, name: str, graded: bool, studied: Studied) -> Marks | None:
    """Leaves the payload in the store, under `name` and the region's number."""
    encoded = encoder.encode(studied.measured(), price)
    studied.store.put(f"{name} {studied.region.index}", encoded.payload)
    return studied.exam().marks(encoded.decoded) if graded else None


def grade_of(regions: Sequence[Studied], marks: Sequence[Marks]) -> Grade:
    """In each view of a district, its regions' errors add up. Those present stand in for any left out."""
    districts: dict[District, list[tuple[Studied, Marks]]] = {}
    for studied, own in zip(regions, marks, strict=True):
        districts.setdefault(studied.district, []).append((studied, own))
    totals = [
        Marks.summed([own for _, own in pairs], district.share / sum(studied.share for studied, _ in pairs))
        for district, pairs in districts.items()
    ]
    return Grade.of(totals, whole=regions[0].district.share == 1)
