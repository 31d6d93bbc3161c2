"""Fewer and cheaper splats for the same pictures: merging hard, and fitting what is left to the source."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np

from splatpack.edit.mixture import footprints, local_widths, typical_width
from splatpack.kernels.morton import morton_order
from splatpack.kernels.sh_quantize import change_sh_degree
from splatpack.optimize.encoders.base import Encoded, Measured
from splatpack.optimize.error_model import worth_keeping
from splatpack.optimize.fitting.model import Model, ShMode
from splatpack.optimize.fitting.targets import TargetPicture, Targets
from splatpack.optimize.merging import Merged, merge_at
from splatpack.optimize.tuning import TUNING
from splatpack.runtime.progress import Advance, task
from splatpack.scene import Splats

_THINNING_SHARE = 0.7  # Of the steps. The rest only repair.
_ROUND_STEPS, _ROUND_EFFORT = 200, 0.2
_EFFORT_PER_STEP, _MOST_EFFORT = 0.004, 1.5  # Of the last measurement.
_REMEMBERED = 0.6
"""The weight of the earlier measurements beside a round's own, whose few views miss much."""


def thin_out(
    measured: Measured, targets: Targets, price: float, bits: float, steps: int, merge: bool = True
) -> Merged:
    """Far fewer splats for about the same pictures, where a splat takes `bits` and a bit is worth `price`.

    Neighbours are merged first. During the fit every splat pays for its bits, so that those which others can
    replace grow faint, and are pruned in rounds.
    """
    # The more are removed, the further their errors exceed the sum of each one's, so the bar rises slowly.
    bar = price * math.sqrt(bits / TUNING.usual_splat_bits)
    merged = merge_at(measured, bar, TUNING.fitted_merge_gain) if merge else Merged.unchanged(measured)
    merged = merged.keeping(worth_keeping(merged.measured.sensitivity, bar / 2))
    last_bar = max(bar, bar ** (1 / TUNING.worth_power))  # Splats that have faded leave no holes.
    model = Model(merged.measured, targets.surroundings, TUNING.fit_price * price, "priced")
    pictures, thinning = targets.take(steps), round(steps * _THINNING_SHARE)
    rounds = max(1, round(thinning / _ROUND_STEPS))
    with task("Fitting", steps) as advance:
        for done in range(1, rounds + 1):
            model.splat_bits = TUNING.fading_share * bits * (not measured.sensitivity.keep_all)
            descend(model, islice(pictures, thinning // rounds), advance)
            fitted = _measured_again(model, targets, _ROUND_EFFORT * (rounds > 1))
            # Neighbours that each seem spare may not all be, so the bar rises a little at a time.
            kept = worth_keeping(fitted.sensitivity, last_bar * done / rounds)
            merged = merged._replace(measured=fitted).keeping(kept)
            model = model.resumed(merged.measured, kept)
        descend(model, pictures, advance)
    fitted = _measured_again(model, targets, min(steps * _EFFORT_PER_STEP, _MOST_EFFORT))
    return merged._replace(measured=fitted).keeping(morton_order(fitted.splats.positions))


def fit_to_decoded(
    measured: Measured, encoded: Encoded, targets: Targets, price: float, steps: int, sh: ShMode
) -> Measured:
    """`measured`, settled: its opacity and colour make up for the errors of its `encoded` geometry."""
    in_space = np.argsort(encoded.rows, kind="stable")
    rows, start = encoded.rows[in_space], encoded.decoded[in_space]
    own, sensitivity = measured.take(rows)
    if sh in ("free", "priced") and start.sh_degree == own.sh_degree:
        start = start.replace(sh_dc=own.sh_dc, sh_rest=own.sh_rest)
    model = Model(
        Measured(start, sensitivity), targets.surroundings, TUNING.fit_price * price, sh, geometry_held=True
    )
    with task("Fitting colours", steps) as advance:
        descend(model, targets.take(steps, finishing=True), advance)
    fitted = model.scene()
    sh_rest = change_sh_degree(fitted.sh_rest, own.sh_degree)
    own = own.replace(opacities=fitted.opacities, sh_dc=fitted.sh_dc, sh_rest=sh_rest)
    return Measured(with_rows(measured.splats, rows, own), replace(measured.sensitivity, settled=True))


def descend(model: Model, targets: Iterable[TargetPicture], advance: Advance) -> None:
    for target in targets:
        model.step(target)
        advance(1)


def with_rows(splats: Splats, rows: np.ndarray, values: Splats) -> Splats:
    changed = splats[np.arange(len(splats))]
    for array, new in zip(changed.arrays, values.arrays, strict=True):
        array[rows] = new
    return changed


def _measured_again(model: Model, targets: Targets, effort: float) -> Measured:
    """The earlier sensitivity, as far as each splat has grown or faded, averaged with a new one."""
    splats, width = model.scene(), typical_width(model.start)
    widths = local_widths(model.start.log_scales)
    growth = footprints(splats, width, widths) / footprints(model.start, width, widths)
    earlier = model.sensitivity.scaled(np.minimum(growth, 2))
    if not (effort and targets.effort):
        return Measured(splats, earlier)
    fresh, share = targets.measure(splats, effort), np.float32(_REMEMBERED / (_REMEMBERED + effort))
    rows = fresh.rows + (earlier.rows - fresh.rows) * share
    return Measured(splats, replace(earlier, rows=rows, directions=fresh.directions))
