"""The pixels of a SOG's images, chosen for what lossless WebP will make of them.

WebP has a Huffman code for each channel, and may change them from tile to tile. It can predict a pixel from
the one before, which pays for positions and colours.
"""

from __future__ import annotations

from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from splatpack.formats.sog.model import SogModel, to_log_domain
from splatpack.kernels.morton import morton_encode
from splatpack.kernels.quaternions import multiply
from splatpack.kernels.rotation import pack_rotations, unpack_rotations
from splatpack.kernels.simd import (
    LANES,
    absolute,
    broadcast,
    fused_kernel,
    lane_numbers,
    load,
    minimum,
    where,
)
from splatpack.optimize.encoders.standard.choices import choose_changes, choose_levels, winner
from splatpack.optimize.encoders.standard.classes import PARTS, POSITION, SCALES, class_runs, classify
from splatpack.optimize.encoders.standard.goals import REORDERINGS, Aims, best_steps
from splatpack.optimize.encoders.standard.lattice import (
    QuaternionParts,
    position_weights,
    snap_positions,
    snap_rotations,
    turn_rows,
)
from splatpack.runtime.threads import parallel_map
from splatpack.scene import SH_C0

_PARTS = {
    2: QuaternionParts(127.5, 2**0.5 / 255, (0, 255)),
    3: QuaternionParts(128, np.pi / 254, (1, 255), as_angle=True),
}
_ALPHAS = {2: np.arange(256) / 255, 3: np.linspace(0, 1, 205) ** 2}
_W_DROPPED = 252
_SCALE_UNIT = 1 / 128
_RUN = 2048
_TURN_UNIT = 0.012  # Radians, for a step of one part of a quaternion.
_RENAMING_BITS = 8.0  # What a splat costs more if its axes are not in the usual order.
_FLAT = -60.0  # The log scale of a 2DGS disc's third axis, which must stay third.


class Arranged(NamedTuple):
    """In the file's order."""

    goals: Aims
    cells: np.ndarray
    """(n, 3) 16-bit positions."""
    labels: np.ndarray
    steps: np.ndarray


def arrange(goals: Aims, positions: np.ndarray, model: SogModel) -> Arranged:
    """Give the splats their classes, positions and order."""
    unit = (model.high - model.low) / 65535
    sizes = (1 + np.abs(positions)) * unit
    weights = position_weights(goals)[:, None] * sizes**2
    # Steps that divide 256 keep the low bytes on a ladder, whichever way WebP predicts them.
    labels, steps = classify(goals, weights, _PARTS[model.version].unit, _SCALE_UNIT, doubling=POSITION.stop)
    strides = np.minimum(steps[labels, POSITION], 1 << 12)
    numbers = snap_positions(
        goals, (to_log_domain(positions) - model.low) / (unit * strides), sizes * strides
    )
    numbers = numbers.clip(0, 65535 // strides).astype(np.int32)
    order = path_order(numbers, labels)
    return Arranged(goals.take(order), (numbers * strides.astype(np.int32))[order], labels[order], steps)


def path_order(numbers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """By class, and then along a path of short hops."""
    order = np.lexsort([morton_encode(numbers), labels])

    def shorten(run: slice) -> None:
        places = np.pad(numbers[order[run]].T.astype(np.float32, order="C"), ((0, 0), (0, LANES)))
        hop = np.median(np.abs(np.diff(places)).max(axis=0))
        _walk(places, np.float32(hop + 1), order[run])

    parallel_map(shorten, class_runs(labels[order]))
    return order


def class_records(
    arranged: Arranged, number: int, run: slice, sh_dc: np.ndarray, weights: np.ndarray, model: SogModel
) -> np.ndarray:
    """The (n, 5, 4) pixels of one class in all images but the labels. `weights` are those of its colours."""
    goals, steps, cells = arranged.goals.take(run), arranged.steps[number], arranged.cells[run]
    records = np.full((len(cells), 5, 4), 255, np.uint8)
    low, high, turns, scales, colours = records.transpose(1, 0, 2)
    low[:, :3], high[:, :3] = cells & 255, cells >> 8
    turns[:, :3] = snap_rotations(goals, steps[PARTS], _PARTS[model.version])
    if model.version == 2:
        turns[:, 3] = _W_DROPPED
    levels = model.scale_levels
    for axis, step in enumerate(steps[SCALES]):
        scales[:, axis] = choose_levels(goals.log_scales[:, axis], goals.scale_weights[:, axis], levels, step)
    log_alphas = goals.alphas_for(levels[scales[:, :3]])
    alphas = _ALPHAS[model.version].clip(1e-6, 1)
    # WebP predicts alpha along with the colour, so its steps must be even in bytes.
    per_level = np.interp(log_alphas, np.log(alphas), np.gradient(_ALPHAS[model.version]) / alphas)
    step = np.quantile(best_steps(goals.alpha_weights) / per_level, 0.3)
    colours[:, 3] = choose_changes(log_alphas, goals.alpha_weights, np.log(alphas), step)
    weights, levels = weights * SH_C0**2, model.colour_levels
    step = best_steps(weights.mean()) / (np.median(np.diff(levels)) if len(levels) > 1 else 1)
    colours[:, 1] = green = choose_changes(sh_dc[:, 1], weights, levels, step)
    for channel in (0, 2):
        colours[:, channel] = choose_changes(sh_dc[:, channel], weights, levels, step, green)
    if model.version == 2:
        _rename_axes(goals, turns, scales)
    return records


def _rename_axes(goals: Aims, turns: np.ndarray, scales: np.ndarray) -> None:
    """Where even the finest steps turn a splat too far, store its axes in the order that rounds best.

    Each of the six orders has a lattice of its own. A scene that was a SOG before lies on one of them.
    """
    metrics = turn_rows(goals.rotations, goals.turn_weights)

    def errors(rows: np.ndarray, rotations: np.ndarray) -> np.ndarray:
        return np.square(np.einsum("nkq,nq->nk", metrics[rows], rotations)).sum(1)

    is_solid = goals.log_scales[:, 2] > _FLAT
    rows = np.flatnonzero(is_solid & (best_steps(goals.turn_weights.max(1)) < _TURN_UNIT))
    least = errors(rows, unpack_rotations(turns[rows].view("<u4")[:, 0], "sog")) - _RENAMING_BITS
    sorted_scales = scales[rows]
    for order in permutations(range(3)):
        turn = REORDERINGS[order[:2]]
        words = pack_rotations(multiply(goals.rotations[rows], turn), "sog")
        error = errors(rows, multiply(unpack_rotations(words, "sog"), turn * [1, -1, -1, -1]))
        better, least = error < least, np.minimum(error, least)
        turns[rows[better]] = words[better, None].view(np.uint8)
        scales[rows[better], :3] = sorted_scales[better][:, order]


@fused_kernel
def _walk(places: Any, near: float, order: Any) -> None:
    """Within each run, go on to the splat whose offsets take the fewest bits. `places` is (3, n + LANES)."""
    width = places.shape[1]
    for first in range(0, len(order), _RUN):
        stop = min(first + _RUN, len(order))
        for n in range(max(first, 1), stop):
            best, least = broadcast(0.0), broadcast(np.inf)
            for at in range(n, stop, LANES):
                cost = where(lane_numbers() < stop - at, broadcast(1.0), np.inf)
                for axis in range(3):
                    offset = load(places, axis * width + at) - places[axis, n - 1]
                    cost *= absolute(offset) + near
                best, least = where(cost < least, np.float32(at - n), best), minimum(cost, least)
            other = n + winner(least, best)[1]
            order[n], order[other] = order[other], order[n]
            for axis in range(3):
                places[axis, n], places[axis, other] = places[axis, other], places[axis, n]
