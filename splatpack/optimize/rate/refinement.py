"""Rate control with gradient descent: refit every region, meet the target again, and keep the best."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from splatpack.engine.job import Job
from splatpack.kernels.directions import CELLS
from splatpack.kernels.sh_quantize import change_sh_degree
from splatpack.optimize.encoders.base import Encoder, Measured
from splatpack.optimize.encoders.sh_degree import lower_degree
from splatpack.optimize.fitting.model import ShMode
from splatpack.optimize.fitting.targets import Targets
from splatpack.optimize.fitting.thinning import fit_to_decoded, thin_out
from splatpack.optimize.merging import Merged
from splatpack.optimize.rate.control import (
    Encoding,
    attempt,
    find_encoding,
    finish,
    size_of,
    trial_of,
)
from splatpack.optimize.rate.regions import (
    MeasuredRegion,
    encode_regions,
    joined_sample,
    memory_of,
    sample_of,
)
from splatpack.optimize.rate.search import Attempt, Target, search
from splatpack.optimize.refine import default_steps
from splatpack.optimize.tuning import TUNING

_PILOT_SHARE, _COLOUR_SHARE = 0.12, 0.12  # Of the steps.
_PILOT_REGIONS = 2
_TELLING_STEPS = 50  # A shorter pilot cannot tell whether the full run will gain.
_QUICK_SAVING = 0.9
"""A file's size after a short fit, beside that without at the same price, as a first guess."""
_LEAST_PER_DB = 0.035
"""Of the bytes. Where splats take many bits, a decibel is bought with more splats instead."""
_COLOUR_OCTAVES = 2.0
"""How far the price of colour may stray from that of geometry."""
_TASK_BYTES = 120 * 10**6
"""What a fit takes beyond a measurement."""


def refine_encoding(
    job: Job, plain: Attempt[Encoding], target: Target, steps: int | None
) -> Attempt[Encoding]:
    """The best of `plain` and the encodings that refinement finds. Each region takes `steps` steps."""
    encoder, regions = plain.result.encoder, plain.result.regions
    steps = steps or default_steps(max(region.region.count for region in regions))
    pilot_steps, colour_steps = round(steps * _PILOT_SHARE), round(steps * _COLOUR_SHARE)
    price = plain.price * TUNING.thinning_price
    trials = [plain]
    piloted = _piloted_price(job, plain, target, price, pilot_steps)
    for _ in range(2):
        if not piloted:
            break
        fitted = _thinned(job, encoder, regions, piloted, steps - pilot_steps - colour_steps)
        thinned = find_encoding(job, encoder, *fitted, target, piloted)
        trials += [thinned, _settled(job, thinned, target, colour_steps)]
        # Where too few splats were left to reach the quality at any precision, once more with more of them.
        too_few = target.quality and max(map(target.slack, trials[-2:])) < 0 <= target.slack(plain)
        again = too_few and (len(regions) == 1 or _saves(job, thinned, plain))
        piloted = target.next_price(thinned._replace(price=piloted)) / 2 if again else None
    best = _best_of(job, target, trials)
    if best.result is plain.result:
        job.notes.append("Refinement found no better file on held-out views, so this one is not refined.")
    return best


def quickly_fitted(
    job: Job, rough: Attempt[Encoding], regions: Sequence[MeasuredRegion], target: Target
) -> Attempt[Encoding] | None:
    """After a short fit, if the scene is of a kind that gains from one, and does. See `rough_encoding`."""
    encoder, pilots = rough.result.encoder, rough.result.regions
    count, aim = sum(region.region.count for region in pilots), target.part(sum(r.share for r in pilots))
    has_spare = rough.result.count < (1 - TUNING.quick_fit_spare) * count
    if not (has_spare and count >= TUNING.quick_fit_splats and pilots[0].merges):
        return None
    price = aim.next_price(rough) * TUNING.thinning_price
    if target.size:  # What the fit saves is spent again.
        price *= 2 ** (math.log(_QUICK_SAVING) / target.slope)
    price = min(price, price**TUNING.quick_thinning_power)
    steps = TUNING.quick_steps[len(regions) > 1]
    thinned, sample = _thinned(job, encoder, pilots, price, steps)
    encoder = job.once("Fitting the model", partial(encoder.fitted, sample, price))
    fitted = trial_of(job, Encoding(encoder, encode_regions(job, encoder, thinned, price)), aim, price)
    if not _saves(job, fitted, rough):
        return None
    done = {region.region.index for region in thinned}
    if rest := [region for region in regions if region.region.index not in done]:
        thinned += _thinned(job, encoder, rest, math.sqrt(price * aim.next_price(fitted)), steps)[0]
    fitted = finish(job, fitted, sorted(thinned, key=lambda region: region.region.index), target)
    least = target.quality - TUNING.weakest_db if target.quality else 0
    is_safe = fitted.grade is not None and fitted.grade.worst >= least and target.slack(fitted) >= 0
    return fitted if is_safe and (rest or _saves(job, fitted, rough)) else None


def _saves(job: Job, trial: Attempt[Encoding], other: Attempt[Encoding]) -> bool:
    """Whether it would be clearly smaller at the same quality. A part of a scene must show twice the gain."""
    trial, other = _completed(job, trial), _completed(job, other)
    assert trial.grade and trial.size and other.grade and other.size
    gained_db, first = min(trial.grade.level, 200) - min(other.grade.level, 200), trial.result.regions[0]
    bits = TUNING.bits_per_db[0] + TUNING.bits_per_db[1] * first.request.sh_degree
    per_db = max(bits * other.result.count / (8 * other.size), _LEAST_PER_DB)
    least = TUNING.least_saving * (1 if first.share == 1 else 2)
    return math.log(other.size / trial.size) + gained_db * per_db > least


def _piloted_price(
    job: Job, plain: Attempt[Encoding], target: Target, price: float, steps: int
) -> float | None:
    """Pruning cannot be undone, so a short run on a few regions tells first what price suits the target.

    None if that run gains nothing.
    """
    stride = max(1, len(plain.result.parts) // _PILOT_REGIONS)
    before = replace(plain.result, parts=plain.result.parts[stride // 2 :: stride])
    target = target.part(sum(region.share for region in before.regions))
    thinned, sample = _thinned(job, before.encoder, before.regions, price, steps)
    fitted = job.once("Fitting the model", partial(before.encoder.fitted, sample, price))
    pilot = _completed(job, attempt(job, fitted, thinned, Target(), price))
    if steps >= _TELLING_STEPS and not _saves(job, pilot, Attempt(plain.price, None, None, before)):
        return None
    return target.next_price(pilot)


def _thinned(
    job: Job, encoder: Encoder, regions: Sequence[MeasuredRegion], price: float, steps: int
) -> tuple[list[MeasuredRegion], list[Measured]]:
    """As `measure_scene` gives them."""
    name = job.unique_name("thinned")
    thin = partial(_thin_region, encoder, price, steps, name)
    parts = job.map("Refining regions", thin, regions, memory_of(regions) + _TASK_BYTES)
    thinned = [replace(region, version=name, merges=False) for region in regions]
    return thinned, joined_sample(thinned, parts)


def _thin_region(
    encoder: Encoder, price: float, steps: int, name: str, region: MeasuredRegion
) -> list[Measured]:
    stored = region.stored()
    bits, degree = _stored_as(encoder, stored.measured, price)
    start, request = lower_degree(stored.measured, degree), region.request
    thinned = stored.then(thin_out(start, _targets(region, steps), price, bits, steps, request.merge))
    measured = _padded(thinned.measured, stored.measured.splats.sh_degree)
    return sample_of(region.with_version(name, thinned._replace(measured=measured)), measured)


def _stored_as(encoder: Encoder, measured: Measured, price: float) -> tuple[float, int]:
    """The bits that a splat takes at this price, and the SH degree that the encoder chooses to keep."""
    middle = len(measured.splats) // 2
    encoded = encoder.encode(measured.take(slice(max(0, middle - 16_000), middle + 16_000)), price)
    size = encoder.size(lambda: [encoded.payload]) - encoder.size(lambda: [])
    return min(max(8 * size / max(1, len(encoded.rows)), 30), 600), encoded.decoded.sh_degree


def _padded(measured: Measured, degree: int) -> Measured:
    """With zeros for the bands that were distilled away."""
    splats, sensitivity = measured
    if degree and not splats.sh_degree:
        sensitivity = replace(sensitivity, directions=np.full((len(splats), CELLS), 255, np.uint8))
    return Measured(splats.replace(sh_rest=change_sh_degree(splats.sh_rest, degree)), sensitivity)


def _settled(job: Job, thinned: Attempt[Encoding], target: Target, steps: int) -> Attempt[Encoding]:
    """Opacity and colour refitted to the geometry as it decodes.

    That geometry must not change afterwards, so the target is met by varying the price of colour alone.
    """
    encoder, price, name = thinned.result.encoder, thinned.price, job.unique_name("settled")
    regions, settle = thinned.result.regions, partial(_settle_region, encoder, price, steps, name)
    job.map("Settling regions", settle, regions, memory_of(regions) + _TASK_BYTES)

    @cache
    def weighted(weight: float) -> Attempt[Encoding]:
        settled = [replace(region, version=name, colour_weight=weight) for region in regions]
        return attempt(job, encoder, settled, target, price)

    def at(stretched: float) -> Attempt[Encoding]:
        # Colour holds about a third of the bits, so its price must move three times as far.
        octaves = min(max(3 * math.log2(stretched), -_COLOUR_OCTAVES), _COLOUR_OCTAVES)
        return weighted(2**-octaves)._replace(price=stretched)

    return search(target, at, 1.0, deadline=regions[0].request.deadline)._replace(price=price)


def _settle_region(encoder: Encoder, price: float, steps: int, name: str, region: MeasuredRegion) -> None:
    measured, rows = region.stored()
    sh: ShMode = "priced"
    if encoder.shares_sh:  # One region alone may not move a palette that others use.
        sh = "tied" if region.share == 1 else "held"
    settled = fit_to_decoded(
        measured, encoder.encode(measured, price), _targets(region, steps), price, steps, sh
    )
    region.put(name, Merged(settled, rows))


def _targets(region: MeasuredRegion, steps: int) -> Targets:
    source, request = region.region.load().replace(extras={}), region.request
    seed = region.region.index, steps
    return Targets(
        source,
        region.surroundings(),
        request.cameras,
        region.get("unit"),
        seed,
        request.deadline,
        0.0 if region.is_weighted else region.effort,
    )


def _best_of(job: Job, target: Target, trials: Sequence[Attempt[Encoding]]) -> Attempt[Encoding]:
    """The smallest or best looking of those that meet the target, else the nearest. The first wins ties."""
    best, *others = (_completed(job, trial) for trial in trials)
    for trial in others:
        best = trial if _beats(target, trial, best) else best
    return best


def _beats(target: Target, trial: Attempt[Encoding], other: Attempt[Encoding]) -> bool:
    assert trial.grade and trial.size and other.grade and other.size
    slack, to_beat = target.slack(trial), target.slack(other)
    if min(slack, to_beat) >= 0 and target.quality:
        is_safe = trial.grade.worst >= min(other.grade.worst, target.quality - TUNING.weakest_db)
        return is_safe and trial.size < (1 - TUNING.least_saving) * other.size
    if min(slack, to_beat) >= 0:
        return trial.grade.is_better(other.grade)
    # Where a quality is out of reach, more bytes must bring it clearly nearer.
    dearer = max(slack, to_beat) < 0 and not target.size and trial.size > other.size
    return slack > to_beat + dearer * target.window


def _completed(job: Job, trial: Attempt[Encoding]) -> Attempt[Encoding]:
    """With both its size and its grade."""
    encoding = trial.result
    grade = encoding.grade or attempt(job, encoding.encoder, encoding.regions, Target(), trial.price).grade
    return trial._replace(size=trial.size or size_of(job, encoding), grade=grade)
