"""The tasks of rate control. Each works on one region, among its surroundings, on any worker."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from splatpack.codec.sensitivity import COLOUR
from splatpack.engine.job import Job
from splatpack.engine.partition import Region, partition
from splatpack.engine.store import Store
from splatpack.errors import OptionError
from splatpack.optimize.encoders.base import Encoder, Measured
from splatpack.optimize.encoders.sh_degree import lower_degree
from splatpack.optimize.importance.measure import measure, task_memory
from splatpack.optimize.merging import Merged, merged_for_coding
from splatpack.optimize.rate.request import Request
from splatpack.optimize.rate.surroundings import store_surroundings
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.grading import HeldOut, ViewErrors
from splatpack.optimize.views.subject import Subject
from splatpack.runtime.progress import stage
from splatpack.scene import Splats
from splatpack.source import MemorySource, Source

ROW_COLUMN, _WEIGHT_COLUMN = "row", "weight"
UNWEIGHTED = "unweighted"
"""The version of a weighted region as the renders alone have it."""
_SAMPLE_SPLATS, _SAMPLE_RUN = 200_000, 4096
_LIFT_MARGIN_DB, _MOST_LIFT_DB = 2.0, 15.0


@dataclass(frozen=True)
class MeasuredRegion:
    """A handle on a region whose splats, sensitivity and held-out pictures are in the store."""

    region: Region
    request: Request
    share: float
    """Its part of the scene's splats."""
    name: str
    """How its names in the store begin."""
    version: str = "measured"
    """Which splats stand for the region: those of the source, or ones that were made from them."""
    merges: bool = True
    """Whether they may still be merged."""
    keeps_all: bool = False
    colour_weight: float = 1.0
    """How much more than measured an error of colour costs."""

    @property
    def store(self) -> Store:
        return self.region.store

    @property
    def is_weighted(self) -> bool:
        return _WEIGHT_COLUMN in self.region.header.extras

    @property
    def effort(self) -> float:
        """Its share of the views that a scene of one region gets."""
        return max(self.share, TUNING.fewest_views_share)

    def get(self, what: str) -> Any:
        return self.store.get(f"{self.name} {what}")

    def put(self, what: str, value: Any) -> None:
        self.store.put(f"{self.name} {what}", value)

    def stored(self) -> Merged:
        """The splats of this version, and which of them each of the source's became."""
        return self.get(self.version)

    def at(self, price: float) -> Merged:
        """What an encoder is given at this price."""
        stored = self.stored()
        splats, sensitivity = stored.measured
        if self.keeps_all:
            sensitivity = replace(sensitivity, keep_all=True)
        if self.colour_weight != 1:
            sensitivity = replace(sensitivity, rows=sensitivity.rows.copy())
            sensitivity.rows[:, COLOUR] *= self.colour_weight
        stored = stored._replace(measured=Measured(splats, sensitivity))
        return stored.then(merged_for_coding(stored.measured, price)) if self.merges else stored

    def with_version(self, version: str, merged: Merged) -> MeasuredRegion:
        self.put(version, merged)
        return replace(self, version=version)

    def surroundings(self) -> Splats | None:
        return self.get("surroundings") if self.share < 1 else None

    def among_surroundings(self, splats: Splats) -> Subject:
        return Subject.among(splats, self.surroundings())


class EncodedRegion(NamedTuple):
    source: MeasuredRegion
    price: float
    name: str
    kept: int
    errors: ViewErrors | None

    @property
    def payload(self) -> Any:
        return self.source.get(self.name)


def measure_scene(source: Source, job: Job, request: Request) -> tuple[list[MeasuredRegion], list[Measured]]:
    """Cut a scene into regions and measure each. Also gives a sample for `Encoder.fitted`."""
    if tagged := request.traced or request.weights is not None:
        source, request = _with_columns(source, request.weights), replace(request, weights=None)
    with stage("Cutting the scene into regions", 0.05, tasks=2):
        cut, name = partition(source, job, TUNING.region_splats, extras=tagged), job.unique_name("region")
    total, merges = sum(region.count for region in cut), request.merge and not request.keep_all
    regions = [
        MeasuredRegion(own, request, own.count / total, f"{name} {own.index}", merges=merges) for own in cut
    ]
    if len(regions) > 1:
        with stage("Finding surroundings", 0.05, tasks=2):
            store_surroundings(job, cut, [f"{own.name} surroundings" for own in regions], memory_of(regions))
    return regions, joined_sample(
        regions, job.map("Measuring the scene", _measure, regions, memory_of(regions))
    )


def _with_columns(source: Source, weights: np.ndarray | None) -> Source:
    scene = source.read().fuse_filter()
    if weights is not None and len(weights) != len(scene):
        raise OptionError(f"{source.name}: has {len(scene):,} splats, but there are {len(weights):,} weights")
    columns = {ROW_COLUMN: np.arange(len(scene))} | ({} if weights is None else {_WEIGHT_COLUMN: weights})
    return MemorySource(scene.replace(extras=columns))


def memory_of(regions: Sequence[MeasuredRegion]) -> int:
    """The most bytes that a task on one of them takes."""
    around = TUNING.surroundings_share * TUNING.region_splats
    return max(
        (task_memory(r.region.header, r.region.count + round(around * (r.share < 1))) for r in regions),
        default=0,
    )


def _measure(region: MeasuredRegion) -> list[Measured]:
    loaded, request, seed = region.region.load(), region.request, region.region.index
    subject = region.among_surroundings(splats := loaded.replace(extras={}))
    region.put("held out", HeldOut.of(subject, request.cameras, region.effort, seed))
    sensitivity, unit = measure(subject, request.cameras, region.effort, seed, request.deadline)
    del subject
    measured = Measured(splats, replace(sensitivity, keep_all=request.keep_all))
    measured = lower_degree(measured, request.sh_degree)
    region.put("unit", unit)
    if region.is_weighted:
        region.put(UNWEIGHTED, Merged.unchanged(measured))
        measured = measured._replace(sensitivity=measured.sensitivity.scaled(loaded.extras[_WEIGHT_COLUMN]))
    region.put(region.version, Merged.unchanged(measured))
    return sample_of(region, measured)


def sample_of(region: MeasuredRegion, measured: Measured) -> list[Measured]:
    """This region's part of the sample; nothing if it is the whole scene, which is its own sample."""
    if region.share == 1:
        return []
    count, wanted = len(measured.splats), _SAMPLE_SPLATS * region.share
    runs = max(1, round(min(wanted, count) / _SAMPLE_RUN))
    length = max(1, min(round(wanted / runs), count // runs))
    starts = (np.arange(runs) + 0.5) * count / runs - length / 2
    return [measured.take(np.arange(length) + int(start)) for start in starts]


def joined_sample(regions: Sequence[MeasuredRegion], parts: Sequence[list[Measured]]) -> list[Measured]:
    return [run for own in parts for run in own] or [region.stored().measured for region in regions]


def encode_regions(
    job: Job, encoder: Encoder, regions: Sequence[MeasuredRegion], price: float, graded: bool = True
) -> list[EncodedRegion]:
    encode = partial(_encode, encoder, price, job.unique_name("payload"), graded)
    results = job.map("Encoding", encode, regions, memory_of(regions))
    return [EncodedRegion(region, price, *result) for region, result in zip(regions, results, strict=True)]


def _encode(
    encoder: Encoder, price: float, name: str, graded: bool, region: MeasuredRegion
) -> tuple[str, int, ViewErrors | None]:
    decoded, rows, payload = encoder.encode(region.at(price).measured, price)
    region.put(name, payload)
    if region.request.traced:
        region.put(f"{name} rows", rows)
    if not graded:
        return name, len(rows), None
    in_space = decoded[np.argsort(rows, kind="stable")]
    return name, len(rows), region.get("held out").errors(region.among_surroundings(in_space))


def lift_regions(job: Job, parts: Sequence[EncodedRegion], least_db: float) -> list[MeasuredRegion]:
    """The regions, with more weight on the splats that show in views which fell below `least_db`."""
    regions, name = [part.source for part in parts], job.unique_name("lifted")
    job.map("Lifting weak parts", partial(_lift, name, least_db), parts, memory_of(regions))
    return [replace(region, version=name) for region in regions]


def _lift(name: str, least_db: float, part: EncodedRegion) -> None:
    assert part.errors is not None
    (splats, sensitivity), rows = part.source.stored()
    subject, gains = part.source.among_surroundings(splats), np.ones(len(splats), np.float32)
    for reference, error in zip(part.errors.references, part.errors.by_part, strict=True):
        if (lack := least_db + 10 * math.log10(error + 1e-30)) > 0:
            shown = subject.renderer.frame(reference.view.camera).indices
            shown = shown[shown < len(splats)]
            gains[shown] = np.maximum(
                gains[shown], 10 ** (min(1.3 * lack + _LIFT_MARGIN_DB, _MOST_LIFT_DB) / 10)
            )
    sensitivity = sensitivity.scaled(gains)
    # Errors from a changed order of blending fall only with the step of positions, not with its square.
    np.minimum(sensitivity.shifts * gains[:, None], 1e30, out=sensitivity.shifts)
    part.source.put(name, Merged(Measured(splats, sensitivity), rows))
