"""The small network that predicts each slot's value, and how far off that prediction tends to be.

It is autoregressive in the manner of NADE (Larochelle and Murray 2011): one hidden layer gathers the
signals as they become known, and every slot reads it through a head of its own. Each file has its own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from splatpack.codec.adaptive.exact import exact_helper
from splatpack.codec.adaptive.layout import HIDDEN, KNOWN_SIGNALS, NEAR_SIGNAL, OWN_SIGNAL, SLOTS
from splatpack.kernels.simd import LANES, broadcast, load, maximum, store

WEIGHT_UNIT = 1 / 32
SIGNAL_LIMIT = 6.0
BIAS, SKIP = HIDDEN, HIDDEN + 1
HEAD_WIDTH = SKIP + SLOTS


class Network(NamedTuple):
    """All float32."""

    inputs: np.ndarray
    """(HIDDEN, SIGNALS)."""
    heads: np.ndarray
    """(SLOTS, 2, HEAD_WIDTH): for the mean and for log2 of the spread, the weights of the hidden layer, a
    bias, and the weights of each earlier slot's own signal and of this slot's signal from the neighbours."""
    norms: np.ndarray
    """(SIGNALS, 2): each signal's usual value, and the factor that standardises it."""
    units: np.ndarray
    """(SLOTS,): log2 of the unit of each head."""
    sh: np.ndarray
    """(3, k, 2): for each higher coefficient, the weight of the neighbours and log2 of its relative size."""
    basis: np.ndarray
    """(k + 1, k + 1): from coded colour coefficients to a channel's base colour and higher SH."""


@exact_helper
def skip_signal(slot: int, source: int) -> int:
    return NEAR_SIGNAL[slot] if source == slot else OWN_SIGNAL[source]


@exact_helper
def predict(inputs: Any, heads: Any, slot: int, signals: Any, hidden: Any, before: int, after: int) -> Any:
    """A slot's two outputs for 16 splats. The hidden sums move from offset `before` to `after`."""
    for n in range(KNOWN_SIGNALS[slot], KNOWN_SIGNALS[slot + 1], 2):
        one, other = load(signals, n * LANES), load(signals, n * LANES + LANES)
        for unit in range(HIDDEN):
            added = one * inputs[unit, np.uintp(n)] + other * inputs[unit, np.uintp(n + 1)]
            store(hidden, after + unit * LANES, load(hidden, before + unit * LANES) + added)
        before = after
    mean, spread = broadcast(heads[slot, 0, BIAS]), broadcast(heads[slot, 1, BIAS])
    for unit in range(HIDDEN):
        total = maximum(load(hidden, after + unit * LANES), 0.0)
        mean += total * heads[slot, 0, unit]
        spread += total * heads[slot, 1, unit]
    for source in range(slot + 1):
        at = skip_signal(slot, source) * LANES
        mean += load(signals, at) * heads[slot, 0, SKIP + source]
        spread += load(signals, at + LANES) * heads[slot, 1, SKIP + source]
    return mean, spread
