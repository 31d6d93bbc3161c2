"""Coding a round's orientations, and its positions within their cells."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from splatpack.codec.adaptive import goals as goal
from splatpack.codec.adaptive.choices import EncoderState, choose_offsets
from splatpack.codec.adaptive.exact import (
    bucket,
    clamp,
    cos_sin,
    cross,
    dot,
    exact_helper,
    logarithm2,
    power2,
    routine,
)
from splatpack.codec.adaptive.layout import (
    BEARING_RANGES,
    MIDDLE,
    OFFSET_RANGES,
    PLACE,
    POSITION_STEP,
    POSITIONS,
    ROTATIONS,
    SIZE,
    TENSOR,
    THIN,
    TILT_RANGES,
    TILT_STEP,
    TILTS,
    TWIST_RANGES,
    TWIST_STEP,
    TWISTS,
)
from splatpack.codec.adaptive.orientation import (
    choose,
    deviator,
    expected_frame,
    shape_tensor,
    tilted,
    twisted,
)
from splatpack.codec.adaptive.state import State, row, tensor_of, triple
from splatpack.codec.adaptive.symbols import code_ranged, set_ranges
from splatpack.codec.entropy import Coder
from splatpack.kernels.simd import (
    LANES,
    absolute,
    floor,
    minimum,
    scratch,
    sqrt,
    store,
    to_floats,
    to_integers,
    where,
)

_LOG2_QUARTER_TURN, _LOG2_HALF_TURN, _LOG2_TURN = 0.6515, 1.6515, 2.6515


@routine
def _turns(y: Any, x: Any) -> Any:
    """atan2 in whole turns, from 0 to 1."""
    both = scratch(32)
    store(both, 0, (y, x))
    for lane in range(LANES):
        both[lane] = math.atan2(both[lane], both[LANES + lane]) / math.tau
    return row(both, 0) - floor(row(both, 0))


@exact_helper
def _is_needle(state: State) -> Any:
    return row(state.own, MIDDLE) < row(state.own, THIN)


@routine
def _code_angle(
    coder: Coder, state: State, lanes: int, kinds: Any, log_size: Any, turns: Any, is_tilt: bool
) -> Any:
    """An angle in even steps of its range, as a share of that range. A tilt's range does not wrap round."""
    set_ranges(log_size, state.rungs[0], state.sizes[0])
    size = to_floats(row(state.sizes, 0))
    span = size - 0.5 if is_tilt else size
    nearest = floor(turns * span + 0.5)
    nearest = minimum(nearest, size - 1.0) if is_tilt else where(nearest < size, nearest, 0.0)
    store(state.numbers, 0, to_integers(nearest))
    store(state.contexts, 0, kinds)
    code_ranged(coder, ROTATIONS, lanes, state.contexts[0], state.rungs[0], state.numbers[0])
    return to_floats(row(state.numbers, 0)) / span


@routine
def code_pole(coder: Coder, state: State, job: EncoderState, lanes: int, spread: Any) -> Any:
    """Gives the tilt in radians, as decoded and as it truly is. Leaves the tilted frame as the axes."""
    needle, level = _is_needle(state), row(state.own, TILT_STEP)
    pole, side = expected_frame(deviator(tensor_of(state.near))[0], where(needle, 1.0, -1.0))
    store(state.near, TENSOR * LANES, choose(needle, side, pole))
    tilt = bearing = level * 0.0
    if coder.encoding:
        true = choose(needle, triple(job.aims, goal.LONG_AXIS), triple(job.aims, goal.THIN_AXIS))
        up = dot(true, pole)
        sign = where(up < 0.0, -1.0, 1.0)
        x, y = dot(true, side) * sign, dot(true, cross(pole, side)) * sign
        tilt, bearing = _turns(sqrt(x * x + y * y), absolute(up)), _turns(y, x)
    kind = bucket(power2(spread) * 10.0, TILTS)
    rings = logarithm2(power2(clamp(_LOG2_QUARTER_TURN - level, -30.0, 30.0)) + 0.5)
    coded = _code_angle(coder, state, lanes, kind + TILT_RANGES, rings, tilt * 4.0, True) * 0.25
    cos_tilt, sin_tilt = cos_sin(coded)
    kind = to_integers(to_floats(kind) / 3.0) + BEARING_RANGES
    bearing = _code_angle(
        coder, state, lanes, kind, logarithm2(sin_tilt) + _LOG2_TURN - level, bearing, False
    )
    pole, side = tilted(pole, side, cos_tilt, sin_tilt, bearing)
    store(state.own, len(state.history) * LANES, pole + side)
    return coded * math.tau, tilt * math.tau


@routine
def code_twist(coder: Coder, state: State, job: EncoderState, lanes: int, spread: Any) -> Any:
    """Gives the size of the twist in radians, as decoded and as it truly is. Leaves the final axes."""
    needle, axes = _is_needle(state), len(state.history)
    pole, side, twist = triple(state.own, axes), triple(state.own, axes + 3), spread * 0.0
    if coder.encoding:
        true = choose(needle, triple(job.aims, goal.THIN_AXIS), triple(job.aims, goal.LONG_AXIS))
        twist = _turns(dot(true, cross(pole, side)), dot(true, side)) * 2.0
        twist -= floor(twist)
    kind = bucket(power2(spread) * 9.0, TWISTS) + TWIST_RANGES
    steps = _LOG2_HALF_TURN - row(state.own, TWIST_STEP)
    coded = _code_angle(coder, state, lanes, kind, steps, twist, False)
    side = twisted(pole, side, coded * 0.5)
    long, thin = choose(needle, pole, side), choose(needle, side, pole)
    store(state.own, axes * LANES, long + thin)
    store(state.own, TENSOR * LANES, shape_tensor(long, -row(state.own, MIDDLE), thin, -row(state.own, THIN)))
    return minimum(coded, 1.0 - coded) * math.pi, minimum(twist, 1.0 - twist) * math.pi


@routine
def code_offsets(coder: Coder, state: State, job: EncoderState, lanes: int) -> None:
    """Each position as a point of a grid over its cell. It tends towards the neighbours' plane."""
    cells, own, log_sides = state.cells, state.own, scratch(48)
    level = row(own, POSITION_STEP) + row(own, SIZE)
    for axis in range(3):
        for lane in range(LANES):
            log_sides[axis * LANES + lane] = cells[6 + axis, lane]
        set_ranges(row(log_sides, axis) - level, state.rungs[axis], state.sizes[axis])
    for lane in range(lanes if coder.encoding else 0):
        centre = cells[0, lane], cells[1, lane], cells[2, lane]
        sides = cells[3, lane], cells[4, lane], cells[5, lane]
        choose_offsets(job, lane, centre, sides, state.sizes, state.numbers)
    normal, middle = triple(state.near, TENSOR), triple(state.near, PLACE)
    for axis in range(3):
        place = triple(own, PLACE)
        height = dot(normal, (middle[0] - place[0], middle[1] - place[1], middle[2] - place[2]))
        pull = height * normal[axis] * power2(clamp(-row(log_sides, axis), -100.0, 100.0))
        store(state.contexts, 0, bucket(pull * 5.0 + 2.5, 5) + OFFSET_RANGES)
        code_ranged(coder, POSITIONS, lanes, state.contexts[0], state.rungs[axis], state.numbers[axis])
        for lane in range(lanes):
            share = (np.float64(state.numbers[axis, lane]) + 0.5) / state.sizes[axis, lane] - 0.5
            own[PLACE + axis, lane] = cells[axis, lane] + share * cells[3 + axis, lane]
