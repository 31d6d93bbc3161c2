"""The encoder's decisions: of the numbers that could be coded, those that cost least in bits plus error.

Nothing here is part of the format. Errors are counted in bits, through the price.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from splatpack.codec.adaptive import goals as goal
from splatpack.codec.adaptive.exact import clamp, dot, exact_helper, routine
from splatpack.codec.adaptive.goals import BITS_PER_SQUARED_STEP, Goals
from splatpack.codec.adaptive.layout import (
    ALPHA,
    COLOUR_STEP,
    FINEST_LEVEL,
    LUMA,
    MIDDLE,
    MIDDLE_FLOOR,
    MIDDLE_LEAST,
    MIDDLE_STEP,
    OPPONENT,
    POSITION_STEP,
    SHAPE_STEP,
    SIZE,
    SLOT_OFFSET,
    THIN,
    THIN_FLOOR,
    THIN_LEAST,
    THIN_STEP,
    TILT_STEP,
    TWIST_STEP,
    sh_context,
)
from splatpack.codec.entropy import LARGEST, fold, token_of
from splatpack.kernels.simd import (
    LANES,
    broadcast,
    exp2,
    floor,
    load,
    log2,
    maximum,
    minimum,
    scratch,
    store,
    to_integers,
    where,
)
from splatpack.scene import SH_C0

_COARSEST_SHAPE, _COARSEST_ANGLE, COARSEST_COLOUR = 0.5, 1.5, -1.0
_MOST_STEP_BITS = 8.0
_LEAST_WEIGHT = 600  # Of a direction, where the commonest has 255 squared.
_SWEEPS = 3
_SH_BIAS = 1.5  # Rounding towards zero errs the same way in neighbours, so it costs more than it seems to.
BASE_COLOURS = goal.GOAL_WIDTH
_AROUND = np.resize(np.indices((3, 3, 3)).reshape(3, -1).T - 1, (32, 3)).T.astype(np.float32, order="C")
_MOST = np.float32(LARGEST // 2 - 1)


class EncoderState(NamedTuple):
    """An encoder's inputs and working space. A decoder has one too, of empty arrays."""

    goals: Goals
    rows: np.ndarray
    """The goal of each row of the block."""
    shift: float
    """Half of log2 of the price: what is added to every level."""
    bits: np.ndarray
    analysis: np.ndarray
    """(k + 1, width): the inverse of the colour basis, transposed and padded to whole vectors."""
    products: np.ndarray
    """(cells, k + 1, width): `kernels.directions.cell_products` in that basis."""
    aims: np.ndarray
    """(GOAL_WIDTH + 3, 16): the goals of this round's splats, and the targets of their base colours."""
    colours: np.ndarray
    """(16, 3, width): their colour coefficients."""
    metrics: np.ndarray
    """(16, k + 2, width): what errors in those cost, and a spare row."""
    errors: np.ndarray
    """(3 (k + 1), NEIGHBOURS, 16): a ring of the colour errors made last, for `diffusion`."""
    record: np.ndarray
    """(rounds, columns, 16): what `training` learns from; empty unless asked for."""


@routine
def fetch_goals(job: EncoderState, lane: int, row: int) -> None:
    goals, (size, width) = job.goals, job.analysis.shape
    for column in range(goal.GOAL_WIDTH):
        job.aims[column, lane] = goals.rows[row, column] + (job.shift if column >= goal.SIZE_LEVELS else 0)
    for part in range(0, width, LANES):
        red = load(job.analysis, part) * (goals.sh_dc[row, 0] * np.float32(SH_C0))
        green = load(job.analysis, part) * (goals.sh_dc[row, 1] * np.float32(SH_C0))
        blue = load(job.analysis, part) * (goals.sh_dc[row, 2] * np.float32(SH_C0))
        for k in range(size - 1):
            weights = load(job.analysis, (k + 1) * width + part)
            red, green = red + weights * goals.sh_rest[row, 0, k], green + weights * goals.sh_rest[row, 1, k]
            blue += weights * goals.sh_rest[row, 2, k]
        for channel in range(3):
            mixed = red * OPPONENT[channel, 0] + green * OPPONENT[channel, 1] + blue * OPPONENT[channel, 2]
            store(job.colours, (lane * 3 + channel) * width + part, mixed)
    for channel in range(3):
        job.aims[BASE_COLOURS + channel, lane] = job.colours[lane, channel, 0]
    if size > 1:
        _weigh_directions(job, lane, row)


@exact_helper
def _weigh_directions(job: EncoderState, lane: int, row: int) -> None:
    """Row 0 becomes the mean of each basis function over the splat's views, and the rest their covariance."""
    metrics, (cells, size, width), total = job.metrics, job.products.shape, np.float32(0)
    base = lane * (size + 1) * width
    for at in range(0, size * width, LANES):
        store(metrics, base + at, broadcast(0.0))
    faintest = np.float32(255)
    for cell in range(cells - 1):
        faintest = min(faintest, np.float32(job.goals.directions[row, cell]))
    for cell in range(cells):
        # The last cell is the sum of the others, and stands for what every direction has in common.
        weight = faintest * faintest + np.float32(1)
        if cell < cells - 1:
            weight = np.float32(job.goals.directions[row, cell]) ** 2 - faintest * faintest
            if weight < _LEAST_WEIGHT:
                continue
        total += weight * job.products[cell, 0, 0]
        for at in range(0, size * width, LANES):
            _add(metrics, base + at, load(job.products, cell * size * width + at) * weight)
    for k in range(size):
        mean = metrics[lane, 0, k] if k else np.float32(0)
        for at in range(0, width, LANES):
            place = base + k * width + at
            store(metrics, place, load(metrics, place) * (1 / total) - load(metrics, base + at) * mean)


@exact_helper
def _add(array: Any, offset: int, vector: Any) -> None:
    store(array, offset, load(array, offset) + vector)


@exact_helper
def _aimed(job: EncoderState, column: int) -> Any:
    return load(job.aims, column * LANES)


@exact_helper
def ratio_of(value: Any, lowest: float, least: float) -> Any:
    """log2 of the ratio of two axes, from its slot."""
    return log2(maximum(exp2(clamp(value, -30.0, 30.0)) * (1 + lowest) - lowest, least))


@exact_helper
def _ratio_slot(log_ratio: Any, lowest: float) -> Any:
    return log2((exp2(clamp(log_ratio, -30.0, 30.0)) + lowest) * (1 / (1 + lowest)))


@exact_helper
def _made_up(job: EncoderState, axis: int, decoded: Any) -> Any:
    return _aimed(job, goal.PULLS + axis) * clamp(_aimed(job, goal.LOG_SIZES + axis) - decoded, -0.7, 0.7)


@routine
def aim(job: EncoderState, slot: int, values: Any) -> Any:
    """A slot's target, given the slots so far; and its best level, or for a step how much it serves."""
    size = load(values, SIZE * LANES)
    middle_value, thin_value = load(values, MIDDLE * LANES), load(values, THIN * LANES)
    if slot <= THIN or slot == ALPHA:
        middle = size + ratio_of(middle_value, MIDDLE_FLOOR, MIDDLE_LEAST)
        column = goal.ALPHA_LEVEL if slot == ALPHA else goal.SIZE_LEVELS + slot // 2
        level = clamp(_aimed(job, column), FINEST_LEVEL, _COARSEST_SHAPE + (0.5 if slot <= SIZE else 0.0))
        if slot == SHAPE_STEP:
            alpha_level = clamp(_aimed(job, goal.ALPHA_LEVEL), FINEST_LEVEL, _COARSEST_SHAPE)
            both = exp2((SLOT_OFFSET[SIZE] - level) * 2.0) + exp2(alpha_level * -2.0)
            return log2(both * 0.5) * -0.5, broadcast(2.0)
        if slot in (MIDDLE_STEP, THIN_STEP):
            return level, broadcast(1.0)
        if slot == SIZE:
            return _aimed(job, goal.LOG_SIZES), level
        if slot == MIDDLE:
            return _ratio_slot(_aimed(job, goal.LOG_SIZES + 1) - size, MIDDLE_FLOOR), level
        if slot == THIN:
            return _ratio_slot(minimum(_aimed(job, goal.LOG_SIZES + 2) - middle, 1.0), THIN_FLOOR), level
        thin = middle + ratio_of(thin_value, THIN_FLOOR, THIN_LEAST)
        pull = _made_up(job, 0, size) + _made_up(job, 1, middle) + _made_up(job, 2, thin)
        return minimum(_aimed(job, goal.LOG_ALPHA) + pull, 0.0), level
    if slot == POSITION_STEP:
        return _aimed(job, goal.POSITION_LEVEL) - size, broadcast(3.0)
    if slot in (TILT_STEP, TWIST_STEP):
        part = slot - TILT_STEP
        needle, disc = _aimed(job, goal.NEEDLE_LEVELS + part), _aimed(job, goal.DISC_LEVELS + part)
        level = where(middle_value < thin_value, needle, disc)
        return clamp(level, FINEST_LEVEL, _COARSEST_ANGLE), broadcast(2.0 - part)
    level = clamp(_aimed(job, goal.COLOUR_LEVEL), FINEST_LEVEL, COARSEST_COLOUR)
    if slot == COLOUR_STEP:
        return level, broadcast(3.0 if len(job.analysis) == 1 else 7.0)
    return _aimed(job, BASE_COLOURS + (slot - LUMA) // 2), level


@exact_helper
def _cost(bits: Any, context: int, number: int) -> float:
    return bits[np.uintp(context), np.uintp(token_of(fold(number)))]


@routine
def choose_numbers(
    bits: Any, exact: Any, weight: Any, step: Any, is_step: bool, contexts: Any, numbers: Any
) -> None:
    """Round `exact` down, up or to zero. `weight` is the cost of missing by 1, or how much a step serves."""
    exact = clamp(exact, -_MOST, _MOST)
    best, least = broadcast(0.0), broadcast(np.inf)
    for candidate in range(3):
        number = floor(exact) + candidate if candidate < 2 else broadcast(0.0)
        miss = number - exact
        cost = weight * miss * miss
        if is_step:  # A coarser step saves a bit an octave, and its error grows fourfold.
            octaves = clamp(miss * step, -30.0, 30.0)
            cost = weight * (exp2(octaves * 2.0) * (BITS_PER_SQUARED_STEP / 12) - octaves)
        store(numbers, 0, to_integers(number))
        rates = scratch(LANES)
        for lane in range(LANES):
            rates[lane] = _cost(bits, contexts[lane], np.int64(numbers[lane]))
        # A step that has drifted stays so in the predictions after it, so its rare correction is worth more.
        cost += minimum(load(rates, 0), _MOST_STEP_BITS if is_step else np.inf)
        best, least = where(cost < least, number, best), minimum(cost, least)
    store(numbers, 0, to_integers(best))


@routine
def choose_sh(
    job: EncoderState, lane: int, channel: int, step: float, means: Any, spreads: Any, flag: int, numbers: Any
) -> None:
    """One channel's higher coefficients, by coordinate descent on the error along the splat's own views.

    What is left of that error on average goes into the target of the base colour.
    """
    metrics, (size, width) = job.metrics, job.analysis.shape
    level = min(max(job.aims[goal.COLOUR_LEVEL, lane], FINEST_LEVEL), COARSEST_COLOUR)
    weight = np.float32(BITS_PER_SQUARED_STEP * _SH_BIAS) * np.exp2(np.float32(-2 * level))
    base, slope = lane * (size + 1) * width, (lane * (size + 1) + size) * width
    for at in range(0, width, LANES):
        store(metrics, slope + at, broadcast(0.0))
    for k in range(1, size):
        numbers[k - 1, lane], miss = 0, means[k - 1, lane] - job.colours[lane, channel, k]
        for at in range(0, width, LANES):
            _add(metrics, slope + at, load(metrics, base + k * width + at) * miss)
    gain = np.float32(0)
    for _ in range(_SWEEPS):
        settled = True
        for k in range(1, size):
            old, curve = np.int64(numbers[k - 1, lane]), metrics[lane, k, k] * step + np.float32(1e-12)
            exact = min(max(old - metrics[lane, size, k] / curve, -_MOST), _MOST)
            near = np.int64(np.rint(exact))
            if near == 0 and old == 0:
                continue
            context = sh_context(channel, spreads, numbers, k - 1, lane)
            best, least, lower = old, np.float32(0), near - np.sign(near)
            for number in (near, lower):
                move = np.float32(number - old)
                change = weight * step * move * (2 * metrics[lane, size, k] + curve * move)
                change += _cost(job.bits, context, number) - _cost(job.bits, context, old)
                if change < least:
                    best, least = number, change
            if best != old:
                numbers[k - 1, lane], settled, gain = best, False, gain - least
                for at in range(0, width, LANES):
                    moved = load(metrics, base + k * width + at) * (np.float32(best - old) * step)
                    _add(metrics, slope + at, moved)
        if settled:
            break
    if gain > 0:
        gain -= job.bits[flag, 1] - job.bits[flag, 0]
        for k in range(size - 1):
            gain -= job.bits[sh_context(channel, spreads, numbers, k, lane), 0]
    target = job.colours[lane, channel, 0]
    for k in range(1, size):
        numbers[k - 1, lane] *= gain > 0
        decoded = means[k - 1, lane] + numbers[k - 1, lane] * step
        target -= metrics[lane, 0, k] * (decoded - job.colours[lane, channel, k])
    job.aims[BASE_COLOURS + channel, lane] = target


@routine
def choose_offsets(job: EncoderState, lane: int, centre: Any, sides: Any, counts: Any, numbers: Any) -> None:
    """The point of a cell's grid that is nearest in the splat's own metric, in which sliding is cheap."""
    aims = job.aims
    long = aims[goal.LONG_AXIS, lane], aims[goal.LONG_AXIS + 1, lane], aims[goal.LONG_AXIS + 2, lane]
    thin = aims[goal.THIN_AXIS, lane], aims[goal.THIN_AXIS + 1, lane], aims[goal.THIN_AXIS + 2, lane]
    even = aims[goal.SHIFT_WEIGHTS + 1, lane]
    misses, shifts, least = scratch(96), scratch(96), scratch(32)
    for axis in range(3):
        count = counts[axis, lane]
        exact = ((aims[goal.POSITION + axis, lane] - centre[axis]) / sides[axis] + 0.5) * count - 0.5
        nearest = numbers[axis, lane] = min(max(np.rint(exact), 0), count - 1)
        for half in range(0, 32, LANES):
            shift = minimum(maximum(load(_AROUND, axis * 32 + half), -nearest), count - 1 - nearest)
            store(shifts, axis * 32 + half, shift)
            store(misses, axis * 32 + half, (shift + (nearest - exact)) * (sides[axis] / count / sides[0]))
    for half in range(0, 32, LANES):
        miss = load(misses, half), load(misses, 32 + half), load(misses, 64 + half)
        along, across = dot(miss, long), dot(miss, thin)
        cost = dot(miss, miss) * even + along * along * (aims[goal.SHIFT_WEIGHTS, lane] - even)
        store(least, half, cost + across * across * (aims[goal.SHIFT_WEIGHTS + 2, lane] - even))
    best = 0
    for candidate in range(1, 27):
        best = candidate if least[candidate] < least[best] else best
    for axis in range(3):
        numbers[axis, lane] += np.int32(shifts[axis * 32 + best])
