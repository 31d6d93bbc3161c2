"""The error model that all encoders share: which splats stay, and what an error in each value costs.

Rate control sets one price: the squared error that a bit is worth. A splat's worth is the error of dropping
it, over the price, and so is in bits. Each value then gets the step at which one more bit just pays.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from splatpack.codec.sensitivity import COLOUR, COUPLING, OPACITY, SCALE, SHIFT, TURN, Sensitivity
from splatpack.optimize.tuning import TUNING
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows


def least_worth(price: float) -> float:
    """The error of dropping a splat, below which it is dropped."""
    return TUNING.worth_bits * min(price, price**TUNING.worth_power)


def worth_keeping(sensitivity: Sensitivity, price: float) -> np.ndarray:
    """The rows that earn their bits at this price, and at least one: some viewers refuse an empty file."""
    if sensitivity.keep_all:
        return np.arange(len(sensitivity))
    worth = sensitivity.opacity
    return np.flatnonzero(worth >= min(least_worth(price), worth.max(initial=0)))


def error_weights(sensitivity: Sensitivity, price: float) -> Sensitivity:
    """What rounding errors cost when rendered, which is more than small errors in one splat would.

    The weights of the scales allow for opacity making up for a part of their errors.
    """
    rows, t = np.empty_like(sensitivity.rows), TUNING
    gains = t.position_gain, t.shape_gain, t.alpha_gain, t.made_up, float(not sensitivity.settled)
    faint = min(price, price**t.faint_power)
    worths = t.faint_bits * faint, t.faint_colour_bits * faint, t.heavy_bits * price
    split_rows(lambda a, b: _weigh(sensitivity.rows[a:b], gains, worths, rows[a:b]), len(rows), 1 << 15)
    return replace(sensitivity, rows=rows)


def kept_bits(sh_degree: int) -> float:
    """The error that rounding leaves in a splat that is kept, in bits' worth."""
    return TUNING.kept_bits[0] + TUNING.kept_bits[1] * sh_degree


def nominal_error(below_db: float = 0.0) -> float:
    """The mean squared error at the default quality, or so far below it."""
    return 10 ** ((below_db - TUNING.default_quality) / 10)


@kernel
def _weigh(terms: np.ndarray, gains: tuple[float, ...], worths: tuple[float, ...], out: np.ndarray) -> None:
    position_gain, shape_gain, alpha_gain, made_up, pulling = gains
    faint, faint_colour, heavy = worths
    for n in range(len(terms)):
        opacity = np.float64(terms[n, OPACITY]) + 1e-36
        lift = 1 + min(faint / opacity, 250.0)
        out[n, COLOUR] = terms[n, COLOUR] * (1 + min(faint_colour / opacity, 50.0))
        out[n, OPACITY] = opacity * lift * alpha_gain
        for k in range(3):
            pull, scale = terms[n, COUPLING + k] / opacity, terms[n, SCALE + k]
            out[n, SCALE + k] = max(scale - made_up * pull * pull * opacity, 0.1 * scale) * lift * shape_gain
            out[n, COUPLING + k] = pull * pulling * out[n, OPACITY]
            out[n, TURN + k] = terms[n, TURN + k] * lift * shape_gain
            out[n, SHIFT + k] = min(terms[n, SHIFT + k] * lift * position_gain * (1 + opacity / heavy), 1e37)
