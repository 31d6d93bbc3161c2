"""`decimate`: a scene of any size merged down to a count, region by region at one price."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from splatpack.edit.decimation import MergeOrder, distance_weights, order_merges, share_merges
from splatpack.edit.decimation import decimate as decimate_splats
from splatpack.edit.mixture import local_widths, merge_groups, typical_width
from splatpack.edit.settings import Edits
from splatpack.edit.sources import without_filter
from splatpack.engine.job import Job
from splatpack.engine.partition import REGION_SPLATS, Region, partition
from splatpack.engine.store import Store
from splatpack.engine.stored import StoredSource
from splatpack.errors import OptionError
from splatpack.formats.registry import PLY, output_format
from splatpack.jobs.arguments import cameras_in, loaded_cameras, stream_format
from splatpack.jobs.convert import completed
from splatpack.jobs.editing import edited_input
from splatpack.jobs.options import TRAINING_CAMERAS, Force, RefineSteps, public
from splatpack.jobs.reports import ConvertReport
from splatpack.jobs.resuming import resume_key
from splatpack.jobs.scenes import Input, Scene
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.importance.measure import measure, task_memory
from splatpack.optimize.merging import priced_merges
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.subject import Subject
from splatpack.render.camera import Camera
from splatpack.runtime.amounts import share_or_count
from splatpack.runtime.locations import Location
from splatpack.runtime.options import Option
from splatpack.runtime.outputs import Output
from splatpack.scene import Splats
from splatpack.source import PART_ROWS, MemorySource, Source

if TYPE_CHECKING:
    from splatpack.render.camera_files import Cameras

_FEWEST_PER_REGION = 1024
"""Below this, the borders of regions would show, so the last merges are made on the scene as a whole."""
_LEEWAY = 4
"""A region may be left with this many times less than its even share of the splats."""
_VIEWS = 32
_PRICE_SAMPLES = 1 << 20
_REFINING_BYTES, _REFINING_BYTES_PER_SPLAT = 150 * 10**6, 1300


@dataclass(frozen=True)
class _Settings:
    count: int
    cameras: tuple[Camera, ...] | None
    views: int | None
    refine_steps: int | None
    refine: bool


@public("writer")
def decimate(
    scene: Scene,
    output: Location,
    *,
    keep: Annotated[int | float | str, Option("SHARE|COUNT", "Such as 25%, 50000 or 1.5M.")],
    cameras: Annotated[Cameras | None, TRAINING_CAMERAS] = None,
    views: Annotated[
        int | None,
        Option("N", "Renders that tell which splats are seen; 0 for none. Default: 32, or 64 with cameras."),
    ] = None,
    refine: Annotated[bool, Option("Fit the result to the source's renders.")] = False,
    refine_steps: RefineSteps = None,
    edits: Edits | None = None,
    format: str | None = None,
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **options: Any,
) -> ConvertReport:
    """Write `scene` merged down to `keep`: a count, a fraction below 1, or text such as "25%" or "1.5M".

    `views` renders, from near the `cameras` if there are any, tell which splats are seen; 0 renders none.
    `refine` then fits the merged splats to the source's own renders. Other options are as for `convert`.
    """
    started = time.perf_counter()
    kept_count(keep, 1)
    refine = refine or refine_steps is not None
    if (views is not None and not 0 <= views <= 10_000) or (refine_steps is not None and refine_steps < 1):
        raise OptionError("--views must be from 0 to 10,000, and --refine-steps at least 1")
    chosen = output_format(output, format or stream_format(output, PLY.name))
    poses = loaded_cameras(cameras_in(scene) if cameras is None else cameras)
    with Input(scene, edits, read_options) as opened:
        writer = chosen.checked_writer(output, options)
        with (
            Output(output, force, opened.files()) as file,
            edited_input(opened, file, force, poses) as (source, poses),
        ):
            settings = _Settings(kept_count(keep, source.header.count), poses, views, refine_steps, refine)
            key = resume_key(opened, file, chosen, settings)
            with Job(source, key, long=refine, reopen=opened.reopener()) as job:
                merged = _decimated(without_filter(source), job, settings)
                report = ConvertReport.of(writer(merged, file, **options))
    report.notes = [*job.notes, *report.notes]
    return completed(report, opened, source, file, chosen, started)


def kept_count(keep: int | float | str, count: int) -> int:
    """How many of `count` splats `keep` asks for. A share is rounded to the nearest count, and at least 1."""
    if (amount := share_or_count(keep)) is None:
        raise OptionError(f"--keep takes a share up to 100% or a count, such as 25% or 1.5M, not {keep!r}")
    return amount if isinstance(amount, int) else max(1, math.floor(amount * count + Fraction(1, 2)))


def _decimated(source: Source, job: Job, settings: _Settings) -> Source:
    regions = partition(source, job, REGION_SPLATS, extras=True)
    if not regions:
        return MemorySource(source.header.allocate(0))
    total = sum(region.count for region in regions)
    if settings.count > total:
        job.notes.append(f"The scene has only {total:,} splats, and all are kept.")
    header = replace(regions[0].header, count=min(total, settings.count))
    return StoredSource(header, source.name, job.store, partial(_merge_scene, job, regions, settings))


def _merge_scene(job: Job, regions: list[Region], settings: _Settings) -> list[str]:
    """Store the merged scene, and give the names of its blocks."""
    total, largest = sum(region.count for region in regions), max(region.count for region in regions)
    count = min(total, max(settings.count, _FEWEST_PER_REGION * len(regions) * (len(regions) > 1)))
    name, memory = job.unique_name("decimation"), task_memory(regions[0].header, largest)
    if len(regions) == 1 or count == total:
        counts = [region.count - (total - count) for region in regions]
    else:
        step = -(-total // _PRICE_SAMPLES)
        plan = partial(_plan_region, name, settings, count / total / _LEEWAY, step)
        counts = _counts(regions, job.map("Comparing splats", plan, regions, memory), step, total - count)
    if settings.refine:
        memory = max(memory, _REFINING_BYTES + _REFINING_BYTES_PER_SPLAT * largest)
    merge = partial(_merge_region, name, settings)
    blocks = list(chain(*job.map("Merging splats", merge, zip(regions, counts, strict=True), memory)))
    if count <= settings.count:
        return blocks
    scene = Splats.concatenate([job.store.get(block) for block in blocks])
    return list(_stored(job.store, name, _refined(decimate_splats(scene, settings.count), scene, settings)))


def _plan_region(
    name: str, settings: _Settings, share: float, step: int, region: Region
) -> tuple[int, np.ndarray]:
    """Keep the region's order of merges. Gives how many it holds, and every `step`th of their costs."""
    order, weights = _ordered(region.load(), int(share * region.count), region, settings)
    region.store.put(f"{name} order {region.index}", (order, weights))
    return len(order.costs), order.costs[step - 1 :: step].copy()


def _ordered(scene: Splats, least: int, region: Region, settings: _Settings) -> tuple[MergeOrder, np.ndarray]:
    """The merges down to `least` splats, at costs that compare between regions, and the splats' weights."""
    widths = local_widths(scene.log_scales)
    if settings.views == 0:
        width = typical_width(scene)
        weights = distance_weights(widths / width)
        return order_merges(scene, weights, width, least, widths=widths), weights
    share = max(region.count / region.header.count, 2 * TUNING.fewest_views_share)
    effort = (settings.views or _VIEWS * share * (2 if settings.cameras else 1)) / TUNING.likely_views
    # Colour by direction is not needed, and is most of the memory of a measurement.
    subject = Subject.among(scene.replace(sh_rest=scene.sh_rest[:, :, :0]))
    sensitivity = measure(subject, settings.cameras, effort, region.index).sensitivity
    return priced_merges(Measured(scene, sensitivity), widths, least)


def _counts(regions: list[Region], plans: list[tuple[int, np.ndarray]], step: int, merges: int) -> list[int]:
    """What each region is left with once the cheapest `merges` in the scene are made."""
    possible, costs = zip(*plans, strict=True)
    made = step * share_merges(costs, merges // step)
    made += np.diff(np.minimum(np.cumsum(possible - made), merges - made.sum()), prepend=0)
    return [region.count - int(own) for region, own in zip(regions, made, strict=True)]


def _merge_region(name: str, settings: _Settings, task: tuple[Region, int]) -> list[str]:
    region, count = task
    merged = scene = region.load()
    if count < len(scene):
        planned = f"{name} order {region.index}"
        order, weights = (
            region.store.get(planned) if planned in region.store else _ordered(scene, count, region, settings)
        )
        merged = merge_groups(scene, order.groups(count), weights, widths=local_widths(scene.log_scales))
        merged = _refined(merged, scene, settings)
    return list(_stored(region.store, f"{name} region {region.index}", merged))


def _refined(merged: Splats, scene: Splats, settings: _Settings) -> Splats:
    if not settings.refine:
        return merged
    from splatpack.optimize.refine import fit_splats

    return fit_splats(merged, scene, settings.cameras, settings.refine_steps).replace(extras=merged.extras)


def _stored(store: Store, name: str, splats: Splats) -> Iterator[str]:
    for start in range(0, len(splats), PART_ROWS):
        store.put(f"{name} {start}", splats[start : start + PART_ROWS])
        yield f"{name} {start}"
