"""Fitting a file's model to a sample of its splats: the colour basis, the network and the frequencies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from splatpack.codec import entropy
from splatpack.codec.adaptive import goals as goal
from splatpack.codec.adaptive.exact import exact_helper, exact_kernel
from splatpack.codec.adaptive.goals import Goals
from splatpack.codec.adaptive.layout import (
    COLOUR_STEP,
    CONTEXTS,
    FIXED,
    HIDDEN,
    KNOWN_SIGNALS,
    NEAR_SIGNAL,
    SH,
    SIGNALS,
    SLOT_STEP,
    SLOT_STREAM,
    SLOTS,
    UNCODED,
)
from splatpack.codec.adaptive.network import (
    BIAS,
    HEAD_WIDTH,
    SIGNAL_LIMIT,
    SKIP,
    WEIGHT_UNIT,
    predict,
    skip_signal,
)
from splatpack.codec.adaptive.stage import AdaptiveStage
from splatpack.codec.adaptive.walk import DEPARTURES, LEVELS, SH_RECORD
from splatpack.kernels.directions import cell_products
from splatpack.kernels.simd import (
    LANES,
    aligned_zeros,
    broadcast,
    exp2,
    lane,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    sums,
    where,
)
from splatpack.runtime.threads import parallel_map

Sample = Sequence[tuple[Goals, np.ndarray]]
"""Runs of neighbouring splats: goals, and the rows of them that are kept."""

_BATCH = 8
_EPOCHS = 2, 4, 6
"""Of each round. A round learns from what the encoder chose with the model of the round before."""
_STEP_NATS = 1.4  # What an octave of a step saves: it serves about two values.
_MOST_COARSER = 2.0  # Octaves. A step that misses by more is corrected in the file.
_STEP_JITTER = 0.25  # Octaves.
_RATE = 0.012
_DECAY = 0.02
_SMALLEST_FOR_NETWORK = 6000
"""With fewer splats, a hidden layer takes more bytes than it saves."""
_INPUT_WEIGHTS = HIDDEN * SIGNALS
_WEIGHTS = _INPUT_WEIGHTS + SLOTS * 2 * HEAD_WIDTH
_LAYER = HIDDEN * LANES


def fit_stage(sample: Sample, price: float, sh_degree: int, flat: bool = False) -> AdaptiveStage:
    """A stage whose model suits splats like these, coded near this price."""
    sample = [(goals, rows) for goals, rows in sample if len(rows)]
    k = (sh_degree + 1) ** 2 - 1
    tables: dict[str, Any] = {
        "inputs": np.zeros((HIDDEN, SIGNALS), np.int8),
        "heads": np.zeros((SLOTS, 2, HEAD_WIDTH), np.int8),
        "norms": np.tile(np.array([0, 1], np.float16), (SIGNALS, 1)),
        "units": np.zeros(SLOTS, np.float16),
        "sh": np.tile(np.array([0.5, 0], np.float16), 3 * k),
        "basis": _colour_basis(sample, price, sh_degree),
        "weights": np.zeros((CONTEXTS, entropy.TOKENS), np.uint8),
    }
    stage = AdaptiveStage(flat=flat).bind(tables, sh_degree)
    if not sample:
        return stage
    weights = np.zeros(_WEIGHTS, np.float32)
    if sum(len(rows) for _, rows in sample) >= _SMALLEST_FOR_NETWORK:
        weights[:_INPUT_WEIGHTS] = np.random.default_rng(0).normal(0, 0.08, _INPUT_WEIGHTS)
    for epochs in _EPOCHS:
        record = _record(stage, sample, price)
        tables |= _fit_sh(record, k) | (_fit_norms(record) if epochs == _EPOCHS[0] else {})
        tables |= _fit_network(_jittered(record), tables, weights, epochs)
        stride = 1 if epochs == _EPOCHS[-1] else 1 + len(sample) // 8
        stage = recount(stage.bind(tables, sh_degree), sample[::stride], price)
        tables = dict(stage.tables)
    return stage


def _jittered(record: np.ndarray) -> np.ndarray:
    """`record`, with noise on the neighbours' steps.

    Steps are seldom corrected, so those of the neighbours are the network's own predictions. If it trusts
    them fully, a small bias builds up along a block, and moves every step by as much as an octave.
    """
    steps, rng = np.flatnonzero(SLOT_STEP == FIXED), np.random.default_rng(0)
    noise = rng.normal(0, _STEP_JITTER, (len(record), len(steps) + 1, LANES))
    noise = noise[:, 1:] + 0.7 * noise[:, :1]
    record[:, NEAR_SIGNAL[steps]] += noise
    record[:, DEPARTURES + steps] -= noise
    return record


def _record(stage: AdaptiveStage, sample: Sample, price: float) -> np.ndarray:
    return np.concatenate(parallel_map(lambda run: stage.code(*run, price, record=True).record, sample))


def recount(stage: AdaptiveStage, sample: Sample, price: float) -> AdaptiveStage:
    """The same model, with the frequencies that it meets at this price."""
    counts = parallel_map(lambda run: entropy.count_log(stage.code(*run, price).coder), sample)
    weights = entropy.weights_from_counts(np.sum(counts, axis=0))
    return stage.bind(stage.tables | {"weights": weights}, stage.sh_degree)


def _colour_basis(sample: Sample, price: float, degree: int) -> np.ndarray:
    """Functions of direction that are orthonormal over the scene's views, and uncorrelated in its splats."""
    if not (degree and sample):
        return np.eye((degree + 1) ** 2, dtype=np.float16)
    sh = np.concatenate([goals.sh_rest[rows[::4]] for goals, rows in sample]).astype(float).clip(-8, 8)
    shares = np.concatenate([goals.directions[rows[::4]] for goals, rows in sample]).astype(float) ** 2 + 1
    levels = np.concatenate([goals.rows[rows[::4], goal.COLOUR_LEVEL] for goals, rows in sample])
    weights = _busyness(levels + math.log2(price) / 2)
    by_cell = np.einsum("n,nc->c", weights / shares.sum(1), shares) / weights.sum()
    products = cell_products(degree)
    mean = np.einsum("c,cij->ij", 0.95 * by_cell + 0.05 / len(by_cell), products)
    values, vectors = np.linalg.eigh(mean[1:, 1:] - np.outer(mean[0, 1:], mean[0, 1:]))
    scaled = (sh * np.sqrt(weights)[:, None, None]).reshape(-1, sh.shape[2])
    whitening = vectors * np.sqrt(values)
    components = np.linalg.eigh(whitening.T @ np.einsum("ni,nj->ij", scaled, scaled) @ whitening)[1][:, ::-1]
    basis = np.eye(len(mean))
    basis[1:, 1:] = vectors / np.sqrt(values) @ components
    basis[0, 1:] = -mean[0, 1:] @ basis[1:, 1:]
    return basis.astype(np.float16)


def _busyness(colour_levels: np.ndarray) -> np.ndarray:
    """Splats count by the precision of their colour, up to where all their coefficients are coded anyway."""
    return 1 / (np.exp2(2 * np.clip(colour_levels, -20, 4, dtype=float)) + 0.02**2)


def _fit_sh(record: np.ndarray, k: int) -> dict[str, np.ndarray]:
    near, true = record[:, SH_RECORD : SH_RECORD + 3 * k], record[:, SH_RECORD + 3 * k :]
    weights = _busyness(record[:, LEVELS + COLOUR_STEP + 1, None]).astype(np.float32)
    near, true = near.clip(-8, 8), true.clip(-8, 8)
    pull = ((weights * near * true).sum((0, 2)) / ((weights * near * near).sum((0, 2)) + 1e-12)).clip(0, 1)
    sizes = (weights * abs(true - pull[:, None] * near)).sum((0, 2)).reshape(3, k) + 1e-12
    relative = np.log2(sizes * k / sizes.sum(1, keepdims=True)).clip(-8, 8)
    return {"sh": np.stack([pull, relative.ravel()], 1).astype(np.float16).ravel()}


def _fit_norms(record: np.ndarray) -> dict[str, np.ndarray]:
    sample = record[:: 1 + len(record) // 500, :LEVELS].transpose(1, 0, 2).reshape(LEVELS, -1)
    low, high = np.quantile(sample, [0.01, 0.99], axis=1, keepdims=True)
    sample = sample.clip(low, high)
    norms = np.stack([sample[:SIGNALS].mean(1), 1 / np.maximum(sample[:SIGNALS].std(1), 0.004)], 1)
    norms[0] = 0, 1
    units = np.log2(np.maximum(abs(sample[DEPARTURES:]).mean(1), 0.002)) - 0.5
    return {"norms": norms.astype(np.float16), "units": units.astype(np.float16)}


def _fit_network(
    record: np.ndarray, tables: dict[str, Any], weights: np.ndarray, epochs: int
) -> dict[str, np.ndarray]:
    """Adam, from `weights` and in place, on the code length under a distribution with exponential tails.

    A step is fitted to what it costs instead: the error grows fourfold with each octave that it is too
    coarse, and the bits only by one with each that it is too fine.
    """
    norms, units = tables["norms"].astype(np.float32), tables["units"].astype(np.float32)[:, None]
    data = aligned_zeros((len(record), SH_RECORD, LANES))
    signals = (record[:, :SIGNALS] - norms[:, :1]) * norms[:, 1:]
    data[:, :SIGNALS] = signals.clip(-SIGNAL_LIMIT, SIGNAL_LIMIT)
    data[:, DEPARTURES:LEVELS] = record[:, DEPARTURES:LEVELS] / np.exp2(units)
    # A spread far below the step saves nothing more. For SH, what is fitted was quantised already.
    blur = np.where(SLOT_STREAM == SH, 0.03, 0.15).astype(np.float32)[:, None]
    data[:, LEVELS:] = np.square(blur * np.exp2(record[:, LEVELS:SH_RECORD] - units))
    rng, steps = np.random.default_rng(0), max(epochs * len(data) // _BATCH, 12 * epochs)
    batches = rng.permutation(np.resize(rng.permutation(len(data)), steps * _BATCH)).reshape(steps, _BATCH)
    slopes, moments = np.zeros_like(weights), np.zeros((2, _WEIGHTS), np.float32)
    work = aligned_zeros((_BATCH, SLOTS + 1, _LAYER)), aligned_zeros((_BATCH, SLOTS, 2, LANES))
    _train(
        data,
        np.exp2(units[:, 0]),
        batches,
        weights,
        slopes,
        moments,
        *_layers(weights),
        *_layers(slopes),
        *work,
    )
    inputs, heads = _layers(np.rint(weights / WEIGHT_UNIT).astype(np.int8))
    return {"inputs": inputs, "heads": heads}


def _layers(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inputs, heads = np.split(weights, [_INPUT_WEIGHTS])
    return inputs.reshape(HIDDEN, SIGNALS), heads.reshape(SLOTS, 2, HEAD_WIDTH)


@exact_helper
def _total(first: Any, second: Any) -> Any:
    both = sums((first, second))
    return lane(both, 0), lane(both, 1)


@exact_kernel
def _train(
    data: Any, units: Any, batches: Any, weights: Any, slopes: Any, moments: Any,
    inputs: Any, heads: Any, by_inputs: Any, by_heads: Any, hidden: Any, by_outputs: Any,
) -> None:  # fmt: skip
    zero, columns = broadcast(0.0), data.shape[1]
    for step in range(len(batches)):
        for n in range(_BATCH):
            signals = data[batches[step, n]]
            for slot in range(SLOTS):
                before = (n * (SLOTS + 1) + slot) * _LAYER
                mean, spread = predict(inputs, heads, slot, signals, hidden, before, before + _LAYER)
                coded = SLOT_STEP[slot] != UNCODED
                miss = load(signals, (DEPARTURES + slot) * LANES) - (mean if coded else zero)
                variance = exp2(minimum(maximum(spread, -20.0), 20.0) * 2.0)
                blurred = variance + load(signals, (LEVELS + slot) * LANES)
                root = sqrt(0.25 + miss * miss / blurred)
                by_spread = maximum(1.0 - miss * miss / (blurred * root), -12.0) * variance / blurred * 0.69
                by_mean = -miss / (blurred * root) if coded else zero
                if SLOT_STEP[slot] == FIXED:
                    coarser = minimum(maximum(miss * -units[slot], -30.0), _MOST_COARSER)
                    by_mean = (exp2(coarser * 2.0) - 1.0) * (units[slot] * _STEP_NATS)
                store(by_outputs, (n * SLOTS + slot) * 2 * LANES, (by_mean, by_spread))
        for slot in range(SLOTS - 1, -1, -1):
            for column in range(SKIP + slot + 1):
                first = second = zero
                for n in range(_BATCH):
                    at = (n * SLOTS + slot) * 2 * LANES
                    by_mean, by_spread = load(by_outputs, at), load(by_outputs, at + LANES)
                    one = other = broadcast(1.0)
                    if column < BIAS:
                        # Each hidden sum is replaced by the gradient by it, gathered from the last slot back.
                        at = (n * (SLOTS + 1) + slot + 1) * _LAYER + column * LANES
                        one = other = maximum(load(hidden, at), 0.0)
                        back = where(
                            one > 0.0,
                            by_mean * heads[slot, 0, column] + by_spread * heads[slot, 1, column],
                            0.0,
                        )
                        store(hidden, at, back + load(hidden, at + _LAYER) if slot < SLOTS - 1 else back)
                    elif column > BIAS:
                        at = (batches[step, n] * columns + skip_signal(slot, column - SKIP)) * LANES
                        one, other = load(data, at), load(data, at + LANES)
                    first, second = first + by_mean * one, second + by_spread * other
                by_heads[slot, 0, column], by_heads[slot, 1, column] = _total(first, second)
            for unit in range(HIDDEN):
                for column in range(KNOWN_SIGNALS[slot], KNOWN_SIGNALS[slot + 1], 2):
                    first = second = zero
                    for n in range(_BATCH):
                        back = load(hidden, (n * (SLOTS + 1) + slot + 1) * _LAYER + unit * LANES)
                        at = (batches[step, n] * columns + column) * LANES
                        first, second = first + back * load(data, at), second + back * load(data, at + LANES)
                    by_inputs[unit, column], by_inputs[unit, column + 1] = _total(first, second)
        rate = np.float32(_RATE * (1 - step / len(batches)) * min(1.0, (step + 1) / 20))
        for n in range(len(weights)):
            moments[0, n] += np.float32(0.1) * (slopes[n] - moments[0, n])
            moments[1, n] += np.float32(max(0.02, 1 / (step + 1))) * (slopes[n] * slopes[n] - moments[1, n])
            move = (
                moments[0, n] / (np.sqrt(moments[1, n]) + np.float32(1e-3)) + np.float32(_DECAY) * weights[n]
            )
            weights[n] = min(max(weights[n] - rate * move, np.float32(-3.9)), np.float32(3.9))
