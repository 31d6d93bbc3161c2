"""`compress --refine`: refit every region, meet the target again, and keep the best encoding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any

from splatpack.codec.sensitivity import COLOUR
from splatpack.optimize.encoder import Encoder, Measured
from splatpack.optimize.refine import default_steps, fit_to_decoded, is_better, thin_out
from splatpack.optimize.refine_student import ShMode
from splatpack.optimize.refine_teacher import Teacher
from splatpack.optimize.search import Target, Trial, search
from splatpack.pipeline.adaptive import Encoding, attempt, find_encoding
from splatpack.pipeline.adaptive_regions import Studied, memory_of, sample_of
from splatpack.pipeline.job import Job
from splatpack.render.renderer import Renderer

_PILOT_SHARE, _COLOUR_SHARE = 0.1, 0.12
"""Of the steps."""
_PILOT_REGIONS = 2
_PILOT_LAG = 1.5
"""The full run looks better than the pilot, and so meets a quality at about this many times the price."""
_USUAL_SAVING = 0.65
"""A refined file's size beside an unrefined one's at the same price, as a first guess."""
_COLOUR_OCTAVES = 2.0
"""How far the price of colour may stray from that of geometry."""
_TASK_BYTES = 70 * 10**6


@dataclass(frozen=True)
class Refined(Studied):
    """A region that stands for its refitted splats. It keeps the source's exam."""

    student: str = ""
    colour_weight: float = 1.0

    @classmethod
    def of(cls, studied: Studied, name: str) -> Refined:
        shared = {field.name: getattr(studied, field.name) for field in fields(Studied)}
        return cls(**shared, student=f"{name} {studied.region.index}")

    def measured(self) -> Measured:
        splats, sensitivity = self.store.get(self.student)
        rows = sensitivity.rows.copy()
        rows[:, COLOUR] *= self.colour_weight
        return Measured(splats, replace(sensitivity, rows=rows))


def refine_encoding(job: Job, plain: Trial[Encoding], target: Target, steps: int | None) -> Trial[Encoding]:
    """The best of `plain` and the encodings that refinement finds. Each region takes `steps` steps."""
    encoder, regions = plain.result.encoder, plain.result.regions
    if plain.grade is None:
        return plain
    steps = steps or default_steps(max(studied.region.count for studied in regions))
    pilot_steps, colour_steps = round(steps * _PILOT_SHARE), round(steps * _COLOUR_SHARE)
    price = plain.price * 2 ** (math.log(_USUAL_SAVING) / target.slope if target.size else 0)
    price = _piloted_price(job, encoder, regions, target, price, pilot_steps)
    students, sample = _thinned(job, encoder, regions, price, steps - pilot_steps - colour_steps)
    thinned = find_encoding(job, encoder, students, sample, target)
    best = _best(job, target, [plain, thinned, _settled(job, thinned, target, colour_steps)])
    if best.result is plain.result:
        job.notes.append("Refinement found no better file on held-out views, so this one is not refined.")
    return best


def _piloted_price(
    job: Job, encoder: Encoder, regions: Sequence[Studied], target: Target, price: float, steps: int
) -> float:
    """Pruning cannot be undone, so a short run on a few regions tells first what price suits the target."""
    stride = max(1, len(regions) // _PILOT_REGIONS)
    pilots = regions[stride // 2 :: stride]
    if target.size:
        target = Target(size=math.ceil(target.size * sum(studied.share for studied in pilots)))
    students, sample = _thinned(job, encoder, pilots, price, steps)
    fitted = job.once("Fitting", partial(encoder.fitted, sample, price))
    return target.next_price(attempt(job, fitted, students, target, price)) * (
        1 if target.size else _PILOT_LAG
    )


def _thinned(
    job: Job, encoder: Encoder, regions: Sequence[Studied], price: float, steps: int
) -> tuple[list[Refined], list[Measured]]:
    """As `study_scene` gives them."""
    name = job.unique_name("student")
    runs = job.map(
        "Refining regions", partial(_thin_region, encoder, price, steps, name), regions, _memory(regions)
    )
    students = [Refined.of(studied, name) for studied in regions]
    return students, [run for own in runs for run in own] or [students[0].measured()]


def _thin_region(encoder: Encoder, price: float, steps: int, name: str, studied: Studied) -> list[Measured]:
    measured = studied.measured()
    bits = _bits_per_splat(encoder, measured, price)
    student = thin_out(measured, _teacher(studied, steps), price, bits, steps)
    studied.store.put(Refined.of(studied, name).student, student)
    return sample_of(studied, student)


def _bits_per_splat(encoder: Encoder, measured: Measured, price: float) -> float:
    encoded = encoder.encode(measured, price)
    size = encoder.size(lambda: [encoded.payload]) - encoder.size(lambda: [])
    return min(max(8 * size / max(1, len(encoded.rows)), 30), 600)


def _settled(job: Job, thinned: Trial[Encoding], target: Target, steps: int) -> Trial[Encoding]:
    """Opacity and colour refitted to the geometry as it decodes.

    That geometry must not change afterwards, so the target is met by varying the price of colour alone.
    """
    encoder, price, name = thinned.result.encoder, thinned.price, job.unique_name("settled")
    regions = thinned.result.regions
    job.map(
        "Refining regions", partial(_settle_region, encoder, price, steps, name), regions, _memory(regions)
    )

    @cache
    def weighted(weight: float) -> Trial[Encoding]:
        students = [replace(Refined.of(studied, name), colour_weight=weight) for studied in regions]
        return attempt(job, encoder, students, target, price)

    def at(stretched: float) -> Trial[Encoding]:
        # Colour holds about a third of the bits, so its price must move three times as far.
        octaves = min(max(3 * math.log2(stretched), -_COLOUR_OCTAVES), _COLOUR_OCTAVES)
        return weighted(2**-octaves)._replace(price=stretched)

    return search(target, at, 1.0)._replace(price=price)


def _settle_region(encoder: Encoder, price: float, steps: int, name: str, studied: Studied) -> None:
    measured = studied.measured()
    sh: ShMode = "priced"
    if getattr(encoder, "shares_sh", False):  # One region alone may not move a palette that others use.
        sh = "tied" if studied.share == 1 else "held"
    settled = fit_to_decoded(
        measured, encoder.encode(measured, price), _teacher(studied, steps), price, steps, sh
    )
    studied.store.put(Refined.of(studied, name).student, settled)


def _teacher(studied: Studied, steps: int) -> Teacher:
    source = Renderer(studied.region.load(), presorted=True)
    return Teacher(source, partial(studied.views, source), (studied.region.index, steps))


def _memory(regions: Sequence[Studied]) -> int:
    return memory_of(regions) + _TASK_BYTES


def _best(job: Job, target: Target, trials: Sequence[Trial[Encoding]]) -> Trial[Encoding]:
    """The smallest or best looking of those that meet the target, else the nearest. The first wins ties."""
    best, *others = (_completed(job, trial) for trial in trials)
    for trial in others:
        slack, held = target.slack(trial), target.slack(best)
        if min(slack, held) < 0:
            wins = slack > held
        else:
            wins = is_better(trial.grade, best.grade) if target.size else trial.size < best.size
        best = trial if wins else best
    return best


def _completed(job: Job, trial: Trial[Encoding]) -> Any:
    """With both its size and its grade."""
    encoding = trial.result
    size = trial.size or job.once("Sizing", partial(encoding.encoder.size, encoding.payloads))
    grade = trial.grade or attempt(job, encoding.encoder, encoding.regions, Target(), trial.price).grade
    return trial._replace(size=size, grade=grade)
