"""`compress --refine`: refit every region, meet the target again, and keep the best encoding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial

import numpy as np

from splatpack.codec.sensitivity import COLOUR
from splatpack.engine.job import Job
from splatpack.jobs.adaptive import Encoding, attempt, find_encoding
from splatpack.kernels.directions import CELLS
from splatpack.kernels.sh_quantize import change_sh_degree
from splatpack.optimize.encoders.base import Encoder, Measured
from splatpack.optimize.encoders.sh_degree import lower_degree
from splatpack.optimize.fitting.model import ShMode
from splatpack.optimize.fitting.targets import Teacher
from splatpack.optimize.rate.regions import Studied, memory_of, sample_of
from splatpack.optimize.rate.search import Target, Trial, search
from splatpack.optimize.refine import default_steps, fit_to_decoded, is_better, thin_out
from splatpack.render.renderer import Renderer

_PILOT_SHARE, _COLOUR_SHARE = 0.1, 0.12
"""Of the steps."""
_PILOT_REGIONS = 2
_USUAL_SAVING = 0.65
"""A refined file's size beside an unrefined one's at the same price, as a first guess."""
_COLOUR_OCTAVES = 2.0
"""How far the price of colour may stray from that of geometry."""
_TASK_BYTES = 120 * 10**6
"""What a fit takes beyond a measurement."""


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
    for _ in range(2):
        students, sample = _thinned(job, encoder, regions, price, steps - pilot_steps - colour_steps)
        thinned = find_encoding(job, encoder, students, sample, target)
        if target.size or not target.slack(thinned) < 0 <= target.slack(plain):
            break
        # Too few splats were left to reach the quality at any precision.
        price = target.next_price(thinned._replace(price=price)) / 2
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
    return target.next_price(attempt(job, fitted, students, target, price))


def _thinned(
    job: Job, encoder: Encoder, regions: Sequence[Studied], price: float, steps: int
) -> tuple[list[Refined], list[Measured]]:
    """As `study_scene` gives them."""
    name = job.unique_name("student")
    thin = partial(_thin_region, encoder, price, steps, name)
    runs = job.map("Refining regions", thin, regions, memory_of(regions) + _TASK_BYTES)
    students = [Refined.of(studied, name) for studied in regions]
    return students, [run for own in runs for run in own] or [students[0].measured()]


def _thin_region(encoder: Encoder, price: float, steps: int, name: str, studied: Studied) -> list[Measured]:
    measured = studied.measured()
    bits, degree = _stored_as(encoder, measured, price)
    student = thin_out(lower_degree(measured, degree), _teacher(studied, steps), price, bits, steps)
    student = _padded(student, measured.splats.sh_degree)
    studied.store.put(Refined.of(studied, name).student, student)
    return sample_of(studied, student)


def _stored_as(encoder: Encoder, measured: Measured, price: float) -> tuple[float, int]:
    """The bits that a splat takes at this price, and the SH degree that the encoder chooses to keep."""
    encoded = encoder.encode(measured, price)
    size = encoder.size(lambda: [encoded.payload]) - encoder.size(lambda: [])
    return min(max(8 * size / max(1, len(encoded.rows)), 30), 600), encoded.decoded.sh_degree


def _padded(measured: Measured, degree: int) -> Measured:
    """With zeros for the bands that were distilled away."""
    splats, sensitivity = measured
    if degree and not splats.sh_degree:
        sensitivity = replace(sensitivity, directions=np.full((len(splats), CELLS), 255, np.uint8))
    return Measured(splats.replace(sh_rest=change_sh_degree(splats.sh_rest, degree)), sensitivity)


def _settled(job: Job, thinned: Trial[Encoding], target: Target, steps: int) -> Trial[Encoding]:
    """Opacity and colour refitted to the geometry as it decodes.

    That geometry must not change afterwards, so the target is met by varying the price of colour alone.
    """
    encoder, price, name = thinned.result.encoder, thinned.price, job.unique_name("settled")
    regions, settle = thinned.result.regions, partial(_settle_region, encoder, price, steps, name)
    job.map("Settling regions", settle, regions, memory_of(regions) + _TASK_BYTES)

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
    encoded = encoder.encode(measured, price)
    settled = fit_to_decoded(measured, encoded, _teacher(studied, steps), price, steps, sh)
    studied.store.put(Refined.of(studied, name).student, settled)


def _teacher(studied: Studied, steps: int) -> Teacher:
    source = Renderer(studied.region.load(), presorted=True)
    return Teacher(source, partial(studied.views, source), (studied.region.index, steps))


def _best(job: Job, target: Target, trials: Sequence[Trial[Encoding]]) -> Trial[Encoding]:
    """The smallest or best looking of those that meet the target, else the nearest. The first wins ties."""
    best, *others = (_completed(job, trial) for trial in trials)
    for trial in others:
        best = trial if _beats(target, trial, best) else best
    return best


def _beats(target: Target, trial: Trial[Encoding], other: Trial[Encoding]) -> bool:
    assert trial.grade and trial.size and other.grade and other.size
    slack, to_beat = target.slack(trial), target.slack(other)
    if min(slack, to_beat) >= 0:
        return is_better(trial.grade, other.grade) if target.size else trial.size < other.size
    # Where a quality is out of reach, more bytes must bring it clearly nearer.
    dearer = max(slack, to_beat) < 0 and not target.size and trial.size > other.size
    return slack > to_beat + dearer * target.window


def _completed(job: Job, trial: Trial[Encoding]) -> Trial[Encoding]:
    """With both its size and its grade."""
    encoding = trial.result
    size = trial.size or job.once("Sizing", partial(encoding.encoder.size, encoding.payloads))
    grade = trial.grade or attempt(job, encoding.encoder, encoding.regions, Target(), trial.price).grade
    return trial._replace(size=size, grade=grade)
