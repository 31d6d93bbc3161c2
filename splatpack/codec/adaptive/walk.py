"""A block's splats, slot by slot, in either direction.

The rows are cut into 16 runs, and a round takes the next splat of each, so that prediction works on whole
vectors. The encoder predicts from decoded values, exactly as the decoder will.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.codec.adaptive.choices import (
    EncoderState,
    aim,
    choose_numbers,
    choose_sh,
    fetch_goals,
    ratio_of,
)
from splatpack.codec.adaptive.diffusion import bequeath_errors, inherit_errors
from splatpack.codec.adaptive.exact import bucket, clamp, exact_helper, exact_kernel, power2, routine
from splatpack.codec.adaptive.geometry import code_offsets, code_pole, code_twist
from splatpack.codec.adaptive.goals import BITS_PER_SQUARED_STEP
from splatpack.codec.adaptive.layout import (
    ALPHA,
    COARSEST_LEVEL,
    COLOUR_STEP,
    FINEST_LEVEL,
    FIXED,
    FLAG_CONTEXTS,
    GREEN,
    HIGHER,
    LARGEST_VALUE,
    LUMA,
    LUMA_SH,
    MAX_ALPHA,
    MIDDLE,
    MIDDLE_FLOOR,
    MIDDLE_LEAST,
    OPPONENT,
    ORANGE,
    OWN_SIGNAL,
    PLACE,
    SIGNALS,
    SIZE,
    SLOT_OFFSET,
    SLOT_STEP,
    SLOT_STREAM,
    SLOTS,
    SPREADS,
    SURPRISES,
    THIN,
    THIN_FLOOR,
    THIN_LEAST,
    TILT,
    TILT_STEP,
    TWIST,
    TWIST_STEP,
    UNCODED,
    VALUE_CONTEXTS,
)
from splatpack.codec.adaptive.network import Network, predict
from splatpack.codec.adaptive.orientation import quaternion
from splatpack.codec.adaptive.state import State, consult_neighbours, remember, row, signal, triple
from splatpack.codec.adaptive.symbols import code_sh, code_values
from splatpack.codec.entropy import Coder
from splatpack.kernels.simd import (
    LANES,
    absolute,
    broadcast,
    exp2,
    lane,
    log2,
    scratch,
    sqrt,
    store,
    to_floats,
)
from splatpack.scene import SH_C0

# Columns of a training record, after the raw signals: each slot's true departure from the neighbours, each
# slot's level, and for higher SH the neighbours' coefficients and the true ones.
DEPARTURES, LEVELS, SH_RECORD = SIGNALS, SIGNALS + SLOTS, SIGNALS + 2 * SLOTS


@exact_helper
def _spread_bucket(spread: Any, level: Any) -> Any:
    return bucket((spread - level) * 2.0 + 8.0, SPREADS)


@routine
def _code_value(
    coder: Coder, state: State, job: EncoderState, slot: int, lanes: int, mean: Any, spread: Any, level: Any
) -> Any:
    """Gives the decoded value, and the encoder's target."""
    step, target = power2(level), mean
    store(state.contexts, 0, _spread_bucket(spread, level) + (VALUE_CONTEXTS + slot * SPREADS))
    store(state.numbers, 0, broadcast(0))
    if coder.encoding:
        (target, weight), is_step = aim(job, slot, state.own), SLOT_STEP[slot] == FIXED
        if not is_step:
            weight = step * step * exp2(weight * -2.0) * BITS_PER_SQUARED_STEP
        choose_numbers(
            job.bits, (target - mean) / step, weight, step, is_step, state.contexts[0], state.numbers[0]
        )
    code_values(coder, SLOT_STREAM[slot], lanes, state.contexts[0], state.numbers[0])
    return clamp(mean + to_floats(row(state.numbers, 0)) * step, -LARGEST_VALUE, LARGEST_VALUE), target


@routine
def _code_higher(
    coder: Coder, state: State, job: EncoderState, sh: Any, channel: int, lanes: int, spread: Any, level: Any
) -> Any:
    """Gives the mean size of a channel's higher coefficients, and of what was coded for them."""
    count, step = sh.shape[1], power2(level)
    first = HIGHER + channel * count
    for k in range(count):
        store(state.own, (first + k) * LANES, row(state.near, first + k) * sh[channel, k, 0])
        store(state.contexts, k * LANES, _spread_bucket(spread + sh[channel, k, 1], level))
        store(state.numbers, k * LANES, broadcast(0))
    flags = state.rungs[0]
    store(flags, 0, _spread_bucket(spread + 2.0, level) + (FLAG_CONTEXTS + channel * SPREADS))
    for n in range(lanes if coder.encoding else 0):
        choose_sh(job, n, channel, lane(step, n), state.own[first:], state.contexts, flags[n], state.numbers)
    code_sh(coder, channel, lanes, flags, state.contexts, state.numbers, count)
    size = surprise = broadcast(0.0)
    for k in range(count):
        coded = to_floats(row(state.numbers, k)) * step
        value = clamp(row(state.own, first + k) + coded, -LARGEST_VALUE, LARGEST_VALUE)
        store(state.own, (first + k) * LANES, value)
        size, surprise = size + absolute(value), surprise + absolute(coded)
    return size / count, surprise / count


@routine
def _enter_cells(state: State, cells: Any, exponent: int, turn: int, rounds: int) -> Any:
    """Gives the mean log2 side of each lane's cell."""
    log_side = scratch(LANES)
    for n in range(LANES):
        splat = min(n * rounds + turn, len(cells) - 1)
        depth = np.int64(cells[splat, 3])
        log_side[n] = np.float32(3 * exponent - depth) / np.float32(3)
        for axis in range(3):
            power = exponent - (depth + 2 - axis) // 3
            state.own[PLACE + axis, n] = state.cells[axis, n] = cells[splat, axis]
            state.cells[3 + axis, n] = np.int64((power + 1023) << 52).view(np.float64)
            state.cells[6 + axis, n] = power
    return row(log_side, 0)


@routine
def _emit(state: State, basis: Any, out: Any, turn: int, rounds: int, lanes: int) -> None:
    """The last step, which nothing is predicted from: slots to the attributes of a scene."""
    own, size, staged = state.own, len(basis), scratch(1376)
    positions, log_scales, rotations, opacities, sh_dc, sh_rest = out
    long = clamp(row(own, SIZE), -100.0, 100.0)
    middle = long + ratio_of(row(own, MIDDLE), MIDDLE_FLOOR, MIDDLE_LEAST)
    thin = middle + ratio_of(row(own, THIN), THIN_FLOOR, THIN_LEAST)
    alpha, ln2 = exp2(clamp(row(own, ALPHA), -30.0, math.log2(MAX_ALPHA))), math.log(2)
    store(staged, 0, (long * ln2, middle * ln2, thin * ln2, log2(alpha / (1.0 - alpha)) * ln2))
    store(staged, 4 * LANES, quaternion(triple(own, len(state.history)), triple(own, len(state.history) + 3)))
    for k in range(size):
        weight = basis[k, 0]
        luma, orange, green = row(own, LUMA) * weight, row(own, ORANGE) * weight, row(own, GREEN) * weight
        for j in range(size - 1):
            weight = basis[k, j + 1]
            luma += row(own, HIGHER + j) * weight
            orange += row(own, HIGHER + size - 1 + j) * weight
            green += row(own, HIGHER + 2 * (size - 1) + j) * weight
        for channel in range(3):
            colour = (
                luma * OPPONENT[0, channel] + orange * OPPONENT[1, channel] + green * OPPONENT[2, channel]
            )
            store(staged, (8 + channel * size + k) * LANES, colour if k else colour * (1 / SH_C0))
    for n in range(np.uintp(lanes)):
        splat = np.uintp(np.int64(n) * rounds + turn)
        opacities[splat] = staged[np.uintp(3 * LANES) + n]
        for k in range(4):
            rotations[splat, k] = staged[np.uintp((4 + k) * LANES) + n]
        for k in range(3):
            positions[splat, k], log_scales[splat, k] = own[PLACE + k, n], staged[np.uintp(k * LANES) + n]
            first = np.uintp((8 + k * size) * LANES) + n
            sh_dc[splat, k] = staged[first]
            for j in range(np.uintp(size - 1)):
                sh_rest[splat, k, j] = staged[first + (j + np.uintp(1)) * np.uintp(LANES)]


@routine
def _record(state: State, job: EncoderState, record: Any) -> None:
    for n in range(SIGNALS):
        store(record, n * LANES, row(state.raw, n))
    count = len(job.analysis) - 1
    for k in range(3 * count):
        store(record, (SH_RECORD + k) * LANES, row(state.near, HIGHER + k))
        for n in range(LANES):
            record[SH_RECORD + 3 * count + k, n] = job.colours[n, k // count, 1 + k % count]


@exact_kernel
def walk(
    coder: Coder, network: Network, state: State, job: EncoderState, cells: Any, exponent: int, out: Any
) -> None:
    """Code every splat of a block whose tree gave `cells`, and write what a decoder gets into `out`."""
    rounds, own = (len(cells) + LANES - 1) // LANES, state.own
    for turn in range(rounds):
        lanes = (len(cells) - turn + rounds - 1) // rounds
        for n in range(LANES if coder.encoding else 0):
            fetch_goals(job, n, job.rows[min(n * rounds + turn, len(cells) - 1)])
        consult_neighbours(state, network.norms, turn, _enter_cells(state, cells, exponent, turn, rounds))
        for slot in range(SLOTS):
            mean, spread = predict(network.inputs, network.heads, slot, state.signals, state.hidden, 0, 0)
            if coder.encoding and slot == COLOUR_STEP:
                inherit_errors(state, job, turn)
            near, source, unit = row(state.near, slot), SLOT_STEP[slot], broadcast(network.units[slot])
            spread = clamp(spread + unit, -40.0, 40.0)
            if source == UNCODED:
                source = TILT_STEP if slot == TILT else TWIST_STEP if slot == TWIST else COLOUR_STEP
            level = broadcast(SLOT_OFFSET[slot])
            if source != FIXED:
                level = clamp(row(own, source) + level, FINEST_LEVEL, COARSEST_LEVEL)
            if SLOT_STEP[slot] != UNCODED:
                mean = near + mean * power2(unit)
                value, target = _code_value(coder, state, job, slot, lanes, mean, spread, level)
                surprise, departure = absolute(value - mean), target - near
            elif slot == TILT:
                value, departure = code_pole(coder, state, job, lanes, spread)
                surprise = value
            elif slot == TWIST:
                value, departure = code_twist(coder, state, job, lanes, spread)
                surprise = value
                code_offsets(coder, state, job, lanes)
            elif network.sh.shape[1]:
                value, surprise = _code_higher(
                    coder, state, job, network.sh, (slot - LUMA_SH) // 2, lanes, spread, level
                )
                departure = surprise
            else:
                value = surprise = departure = broadcast(0.0)
            store(own, slot * LANES, value)
            store(own, (SURPRISES + slot) * LANES, surprise)
            signal(state, network.norms, OWN_SIGNAL[slot], value - near, sqrt(surprise))
            if len(job.record):
                store(job.record[turn], (DEPARTURES + slot) * LANES, departure)
                store(job.record[turn], (LEVELS + slot) * LANES, level)
        if len(job.record):
            _record(state, job, job.record[turn])
        if coder.encoding:
            bequeath_errors(state, job, turn)
        remember(state, turn)
        _emit(state, network.basis, out, turn, rounds, lanes)
