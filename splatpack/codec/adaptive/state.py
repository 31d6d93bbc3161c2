"""The working space of a walk, and what a round takes from and leaves for its neighbours."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from splatpack.codec.adaptive.exact import clamp, dot, exact_helper, logarithm2, power2, routine
from splatpack.codec.adaptive.layout import (
    HIDDEN,
    HIGHER,
    NEAR_SIGNAL,
    NEIGHBOURS,
    PLACE,
    SIGNALS,
    SIZE,
    SLOTS,
    SURPRISES,
    TENSOR,
    VALUES,
)
from splatpack.codec.adaptive.network import SIGNAL_LIMIT, Network
from splatpack.codec.adaptive.orientation import deviator
from splatpack.kernels.simd import LANES, aligned_zeros, broadcast, load, minimum, scratch, sqrt, store


class State(NamedTuple):
    """Every array's last axis is the 16 lanes."""

    history: np.ndarray
    """(features, NEIGHBOURS, 16): a ring of the splats coded last."""
    near: np.ndarray
    """(features, 16): their weighted mean."""
    own: np.ndarray
    """(features + 6, 16): the splats in hand, and then their long and thin axes."""
    raw: np.ndarray
    signals: np.ndarray
    hidden: np.ndarray
    cells: np.ndarray
    """(9, 16) float64: the centre of each splat's cell, its sides, and log2 of those."""
    contexts: np.ndarray
    rungs: np.ndarray
    sizes: np.ndarray
    numbers: np.ndarray
    """The last four are (24, 16) int32."""


def new_state(network: Network) -> State:
    features = HIGHER + 3 * network.sh.shape[1]
    history = aligned_zeros((features, NEIGHBOURS, LANES))
    seed_history(history, network.norms)
    floats = [aligned_zeros((rows, LANES)) for rows in (features, features + 6, SIGNALS, SIGNALS, HIDDEN)]
    return State._make([history, *floats, np.zeros((9, LANES)), *aligned_zeros((4, 24, LANES), np.int32)])


def seed_history(history: np.ndarray, norms: np.ndarray) -> None:
    """Give a zeroed ring each slot's usual value and surprise. Compiled into WebAssembly too."""
    for slot in range(SLOTS):
        surprise = norms[NEAR_SIGNAL[slot] + 1, 0]
        history[VALUES + slot], history[SURPRISES + slot] = norms[NEAR_SIGNAL[slot], 0], surprise * surprise


@exact_helper
def row(array: Any, index: int) -> Any:
    return load(array, index * LANES)


@exact_helper
def past(ring: Any, feature: int, n: int) -> Any:
    return load(ring, (feature * NEIGHBOURS + n) * LANES)


@exact_helper
def triple(array: Any, index: int) -> Any:
    return row(array, index), row(array, index + 1), row(array, index + 2)


@exact_helper
def tensor_of(features: Any) -> Any:
    return triple(features, TENSOR) + triple(features, TENSOR + 3)


@exact_helper
def signal(state: State, norms: Any, index: int, first: Any, second: Any) -> None:
    """Give the network a pair of signals."""
    store(state.raw, index * LANES, (first, second))
    for n in range(index, index + 2):
        standard = (row(state.raw, n) - norms[n, 0]) * norms[n, 1]
        store(state.signals, n * LANES, clamp(standard, -SIGNAL_LIMIT, SIGNAL_LIMIT))


@routine
def consult_neighbours(state: State, norms: Any, known: int, log_side: Any) -> None:
    """Average the `known` splats before these, the nearer the more, and give the network what that shows."""
    weights, history, centre = scratch(256), state.history, triple(state.own, PLACE)
    total, zoom = broadcast(0.0), power2(clamp(-log_side, -60.0, 60.0))
    for n in range(NEIGHBOURS):
        x = (past(history, PLACE, n) - centre[0]) * zoom
        y = (past(history, PLACE + 1, n) - centre[1]) * zoom
        z = (past(history, PLACE + 2, n) - centre[2]) * zoom
        square = minimum(dot((x, y, z), (x, y, z)), 1e6) + 1.0 if n < known else broadcast(1e7)
        weight = 1.0 / (square * sqrt(square))
        store(weights, n * LANES, weight)
        total += weight
    for n in range(NEIGHBOURS):
        store(weights, n * LANES, row(weights, n) / total)
    for feature in range(len(history)):
        mean = broadcast(0.0)
        for n in range(NEIGHBOURS):
            mean += row(weights, n) * past(history, feature, n)
        store(state.near, feature * LANES, mean)
    _, norm, determinant = deviator(tensor_of(state.near))
    signal(state, norms, 0, broadcast(1.0), log_side)
    signal(state, norms, 2, logarithm2(total), row(state.near, VALUES + SIZE) - log_side)
    signal(state, norms, 4, norm, determinant)
    for slot in range(SLOTS):
        surprise = sqrt(row(state.near, SURPRISES + slot))
        signal(state, norms, NEAR_SIGNAL[slot], row(state.near, VALUES + slot), surprise)
    for unit in range(HIDDEN):
        store(state.hidden, unit * LANES, broadcast(0.0))


@exact_helper
def remember(state: State, turn: int) -> None:
    for feature in range(len(state.history)):
        store(state.history, (feature * NEIGHBOURS + turn % NEIGHBOURS) * LANES, row(state.own, feature))
