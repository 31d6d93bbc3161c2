"""Finding the encoding of measured regions that meets a quality, a size or a count."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from splatpack.engine.job import Job
from splatpack.optimize.encoders.base import Encoder, Measured
from splatpack.optimize.error_model import worth_keeping
from splatpack.optimize.merging import merged_for_coding
from splatpack.optimize.rate.regions import (
    EncodedRegion,
    MeasuredRegion,
    encode_regions,
    joined_sample,
    lift_regions,
    memory_of,
    sample_of,
)
from splatpack.optimize.rate.search import Attempt, Target, search
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.grading import Grade

_REFIT_OCTAVES = 0.6
"""How far from the price that it was fitted at an encoder's model serves. It holds steps near its own."""
_PILOT_STRIDE = 4
_UNEVEN_OCTAVES = 0.6
"""How far one region's price may stray from the others', to save encoding them all again: about 1.5 dB."""
_MADE_UP = _UNEVEN_OCTAVES / 2
_FAR_OCTAVES = 1.0
"""A region that was encoded this far from the price that later ones suggest is encoded again."""
_CORRECTIONS, _LIFTS = 3, 2
_LEAST_RESPONSE = 0.6


@dataclass(frozen=True)
class Encoding:
    """A scene's payloads in the store, and the encoder that made them."""

    encoder: Encoder
    parts: Sequence[EncodedRegion]

    @property
    def regions(self) -> list[MeasuredRegion]:
        return [part.source for part in self.parts]

    @property
    def count(self) -> int:
        return sum(part.kept for part in self.parts)

    @property
    def price(self) -> float:
        """The mean of the parts' prices, on a logarithmic scale."""
        shares = [part.source.share for part in self.parts]
        return float(2 ** np.average(np.log2([part.price for part in self.parts]), weights=shares))

    @property
    def grade(self) -> Grade | None:
        graded = [part for part in self.parts if part.errors is not None]
        errors = [part.errors for part in graded if part.errors is not None]
        return Grade.of(errors, [part.source.share for part in graded]) if graded else None

    def payloads(self) -> Iterator[Any]:
        return (part.payload for part in self.parts)

    def with_parts(self, parts: Sequence[EncodedRegion]) -> Encoding:
        """These in place of the same regions' parts, or beside the others."""
        by_index = {part.source.region.index: part for part in (*self.parts, *parts)}
        return replace(self, parts=[by_index[index] for index in sorted(by_index)])


def find_encoding(
    job: Job,
    encoder: Encoder,
    regions: Sequence[MeasuredRegion],
    sample: Sequence[Measured],
    target: Target,
    price: float = 0.0,
) -> Attempt[Encoding]:
    """The encoding that best meets the target, with its grade. `price` is a guess, if there is one."""
    return finish(job, rough_encoding(job, encoder, regions, sample, target, price), regions, target)


def rough_encoding(
    job: Job,
    encoder: Encoder,
    regions: Sequence[MeasuredRegion],
    sample: Sequence[Measured],
    target: Target,
    price: float = 0.0,
) -> Attempt[Encoding]:
    """A graded trial near the right price, with a fitted encoder. Of a large scene, only a few regions."""
    price, pilots = price or _first_price(sample, regions, target), regions
    if len(regions) >= _PILOT_STRIDE and not encoder.one_price:
        pilots = regions[_PILOT_STRIDE // 2 :: _PILOT_STRIDE]
    aim = target.part(sum(region.share for region in pilots))
    for _ in range(4):
        fitted = job.once("Fitting the model", partial(_fitted, encoder, sample, price, regions[0].merges))
        trial = trial_of(job, Encoding(fitted, encode_regions(job, fitted, pilots, price)), aim, price)
        price = aim.next_price(trial)
        if abs(math.log2(price / trial.price)) < _REFIT_OCTAVES or regions[0].request.out_of_time:
            break
    return trial


def finish(
    job: Job, best: Attempt[Encoding], regions: Sequence[MeasuredRegion], target: Target
) -> Attempt[Encoding]:
    """From a `rough_encoding` to the one that best meets the target."""
    if len(best.result.parts) < len(regions):
        best = _corrected(job, _from_pilots(job, best, regions, target), target)
    encode = partial(attempt, job, best.result.encoder, regions)
    best = search(
        target, partial(encode, target), target.next_price(best), [best], regions[0].request.deadline
    )
    if target.quality:
        return _lifted(job, best, target)
    return best if best.grade else encode(Target(), best.price)._replace(size=best.size)


def attempt(
    job: Job, encoder: Encoder, regions: Sequence[MeasuredRegion], target: Target, price: float
) -> Attempt[Encoding]:
    """Encode at one price. A small scene that aims at a size is graded later, once."""
    graded = not target.size or regions[0].share < 1
    return trial_of(
        job, Encoding(encoder, encode_regions(job, encoder, regions, price, graded)), target, price
    )


def trial_of(job: Job, encoding: Encoding, target: Target, price: float) -> Attempt[Encoding]:
    return Attempt(price, size_of(job, encoding) if target.size else None, encoding.grade, encoding)


def size_of(job: Job, encoding: Encoding) -> int:
    return job.once("Sizing", partial(encoding.encoder.size, encoding.payloads))


def _first_price(sample: Sequence[Measured], regions: Sequence[MeasuredRegion], target: Target) -> float:
    """For a size, from a rough model in which each splat has some twenty values, at half a bit an octave."""
    if target.quality:
        return target.usual_price
    worth = np.concatenate([piece.sensitivity.opacity[::8] for piece in sample]) + 1e-36
    worth, prices = (
        np.quantile(worth, (np.arange(512) + 0.5) / 512)[:, None],
        np.exp2(np.arange(-24.0, 30, 0.25)),
    )
    octaves, values = np.log2(worth / (6 * prices)), 15 + 3 * sample[0].splats.sh_degree
    count = sum(region.region.count for region in regions)
    sizes = count * np.where(octaves > 0, 20 + values / 3 * octaves, 0).mean(0) / 8
    return float(prices[min(np.count_nonzero(sizes > target.size), len(prices) - 1)])


def _fitted(encoder: Encoder, sample: Sequence[Measured], price: float, merges: bool) -> Encoder:
    return encoder.fitted(
        [merged_for_coding(piece, price).measured if merges else piece for piece in sample], price
    )


def _from_pilots(
    job: Job, best: Attempt[Encoding], regions: Sequence[MeasuredRegion], target: Target
) -> Attempt[Encoding]:
    """Encode the other regions in two waves, each at the price that all before it suggest.

    The last wave also makes up for what the others missed, as far as prices may differ.
    """
    encoder = best.result.encoder
    for is_last in (False, True):
        share = sum(region.share for region in best.result.regions)
        price = target.part(share).next_price(best)
        parts = [part for part in best.result.parts if abs(math.log2(part.price / price)) < _FAR_OCTAVES]
        done = {part.source.region.index for part in parts}
        wave = [region for region in regions if region.region.index not in done]
        if is_last:
            missed = sum(part.source.share * math.log2(price / part.price) for part in parts)
            octaves = missed / sum(region.share for region in wave)
            price = min(price * 2 ** min(max(octaves, -_MADE_UP), _MADE_UP), target.highest_price)
        else:
            wave = wave[:: _PILOT_STRIDE - 1]
        encoding = Encoding(encoder, parts).with_parts(encode_regions(job, encoder, wave, price))
        best = trial_of(job, encoding, target, encoding.price)
    return best


def _corrected(job: Job, best: Attempt[Encoding], target: Target) -> Attempt[Encoding]:
    """Encode only as many regions again as it takes to meet the target."""
    encoder, request, response = best.result.encoder, best.result.regions[0].request, 1.0
    for _ in range(_CORRECTIONS):
        octaves, slack = math.log2(target.next_price(best) / best.price), target.slack(best)
        is_final = request.out_of_time or abs(octaves) < 0.1
        if 0 <= slack <= (math.inf if is_final else target.window):
            break
        parts, weight = _to_correct(best.result.parts, octaves / response, bool(target.quality))
        price = replace(best.result, parts=parts).price * 2 ** (octaves / response / weight)
        encoding = best.result.with_parts(
            encode_regions(job, encoder, [part.source for part in parts], price)
        )
        best = trial_of(job, encoding, target, encoding.price)
        # The share of the intended change that came about corrects the next stride.
        response *= (target.slack(best) - slack) / (target.window / 2 - slack)
        response = min(max(response, _LEAST_RESPONSE), 2.0)
    return best


def _to_correct(
    parts: Sequence[EncodedRegion], octaves: float, by_error: bool
) -> tuple[list[EncodedRegion], float]:
    """The fewest parts that can move the scene's price by `octaves`, and their share of its error or size."""
    weights = (
        np.array(
            [part.source.share * (part.errors.typical if by_error and part.errors else 1) for part in parts]
        )
        + 1e-300
    )
    # Those whose prices lie farthest the other way go first, which leaves the prices more even.
    order = np.argsort([np.sign(octaves) * part.price for part in parts], kind="stable")
    shares = weights[order].cumsum() / weights.sum()
    count = min(max(2, int(np.count_nonzero(shares < abs(octaves) / _UNEVEN_OCTAVES)) + 1), len(parts))
    return [parts[n] for n in order[:count]], float(shares[count - 1])


def _lifted(job: Job, best: Attempt[Encoding], target: Target) -> Attempt[Encoding]:
    """With more bits for the parts that fall too far below the target, and for no others."""
    assert target.quality is not None
    least, encoder = target.quality - TUNING.weakest_db, best.result.encoder
    lifted = best.result.parts
    for _ in range(_LIFTS if best.grade and best.grade.psnr >= target.quality else 0):
        weak = [part for part in lifted if _worst(part) < least]
        if not weak or weak[0].source.request.out_of_time:
            break
        # A lift that gains nothing is not kept, but the next builds on it: splats at nearly equal depths
        # change places until their positions are very fine.
        price = best.price if encoder.one_price else min(part.price for part in weak)
        lifted = encode_regions(job, encoder, lift_regions(job, weak, least), price)
        before = {part.source.region.index: _worst(part) for part in best.result.parts}
        better = [
            part for part in lifted if _worst(part) > min(before[part.source.region.index] + 0.5, least)
        ]
        trial = trial_of(job, best.result.with_parts(better), target, best.price)
        best = trial if trial.grade and trial.grade.psnr >= target.quality else best
    return best


def _worst(part: EncodedRegion) -> float:
    return part.errors.worst if part.errors else math.inf


def with_fewer_splats(
    job: Job, regions: Sequence[MeasuredRegion], count: int, price: float
) -> tuple[list[MeasuredRegion], list[Measured], float]:
    """Regions that are merged and pruned to at most `count` splats in all, if that can be done.

    Also gives their sample, and the price that leaves so many. The search starts from `price`.
    """

    def counted(price: float) -> Attempt[None]:
        counts = job.map("Counting splats", partial(_count_at, price), regions, memory_of(regions))
        return Attempt(price, sum(counts), None, None)

    price, name = search(Target(size=count), counted, price).price, job.unique_name("fewer")
    parts = job.map("Merging splats", partial(_store_at, price, name), regions, memory_of(regions))
    fewer = [replace(region, version=name, merges=False) for region in regions]
    return fewer, joined_sample(fewer, parts), price


def _count_at(price: float, region: MeasuredRegion) -> int:
    return len(worth_keeping(region.at(price).measured.sensitivity, price))


def _store_at(price: float, name: str, region: MeasuredRegion) -> list[Measured]:
    merged = region.at(price)
    (splats, sensitivity), rows = merged.keeping(worth_keeping(merged.measured.sensitivity, price))
    measured = Measured(splats, replace(sensitivity, keep_all=True))
    return sample_of(region.with_version(name, merged._replace(measured=measured, rows=rows)), measured)
