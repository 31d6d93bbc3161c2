"""What the adaptive codec stores for each splat, and in what order. Stored files depend on all of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.runtime.jit import helper

# Slots, in the order they are coded. A `_STEP` slot is log2 of the quantiser step of later slots, so each
# splat carries its own precision. Sizes are log2 of the longest axis; MIDDLE and THIN are log2 of the ratio
# of each axis to the one before, after adding its floor.
(
    SHAPE_STEP, SIZE, MIDDLE_STEP, MIDDLE, THIN_STEP, THIN,
    POSITION_STEP, TILT_STEP, TWIST_STEP, TILT, TWIST, ALPHA,
    COLOUR_STEP, LUMA_SH, LUMA, ORANGE_SH, ORANGE, GREEN_SH, GREEN,
) = range(19)  # fmt: skip
SLOTS = 19

MIDDLE_FLOOR, THIN_FLOOR = 0.02, 0.08
"""Below these ratios an axis is too thin for its exact width to show, so precision stops growing."""
MIDDLE_LEAST, THIN_LEAST = 2.0**-14, 2.0**-10
MAX_ALPHA = 0.9995

STREAMS = ("positions", "scales", "rotations", "opacity", "colour", "sh")
POSITIONS, SCALES, ROTATIONS, OPACITY, COLOUR, SH = range(6)

FIXED, UNCODED = -1, -2
# For each slot: its stream; the slot that holds its step; what is added to that, or its own log2 step.
_SLOT_TABLE = (
    (SCALES, FIXED, 1.0),
    (SCALES, SHAPE_STEP, 0.625),
    (SCALES, FIXED, 1.25),
    (SCALES, MIDDLE_STEP, 0.0),
    (SCALES, FIXED, 1.25),
    (SCALES, THIN_STEP, 0.0),
    (POSITIONS, FIXED, 0.5),
    (ROTATIONS, FIXED, 1.0),
    (ROTATIONS, FIXED, 1.25),
    (ROTATIONS, UNCODED, 0.0),
    (ROTATIONS, UNCODED, 0.0),
    (OPACITY, SHAPE_STEP, 0.0),
    (COLOUR, FIXED, 0.0),
    (SH, UNCODED, 0.0),
    (COLOUR, COLOUR_STEP, 0.0),
    (SH, UNCODED, 0.0),
    (COLOUR, COLOUR_STEP, 0.0),
    (SH, UNCODED, 0.0),
    (COLOUR, COLOUR_STEP, 0.0),
)
SLOT_STREAM, SLOT_STEP, SLOT_OFFSET = (np.array(column) for column in zip(*_SLOT_TABLE, strict=True))
SLOT_OFFSET = SLOT_OFFSET.astype(np.float32)
FINEST_LEVEL, COARSEST_LEVEL = -16.0, 4.0
LARGEST_VALUE = 4096.0

OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[3], [2], [6]])
"""Rows: luma, orange and green in terms of red, green and blue. Orthonormal, so errors keep their size."""

# What is remembered of a splat for those after it: each slot's value and the size of its surprise, its
# orientation as a symmetric tensor, its position, and its higher SH.
VALUES, SURPRISES, TENSOR, PLACE, HIGHER = 0, SLOTS, 2 * SLOTS, 2 * SLOTS + 6, 2 * SLOTS + 9
NEIGHBOURS = 16

SURROUNDINGS = 6
SIGNALS = SURROUNDINGS + 4 * SLOTS
HIDDEN = 32


def _signal_places() -> tuple[np.ndarray, np.ndarray]:
    """Where each slot's pair of signals from the neighbours lies, and where its own pair does.

    Geometry is predicted without opacity, and both without colour, so an encoder can settle them in turn
    and fit what is left to the errors already made.
    """
    near, own, place = np.zeros(SLOTS, np.int64), np.zeros(SLOTS, np.int64), SURROUNDINGS
    for first, stop in ((0, ALPHA), (ALPHA, COLOUR_STEP), (COLOUR_STEP, SLOTS)):
        for places in (near, own):
            places[first:stop] = place + 2 * np.arange(stop - first)
            place += 2 * (stop - first)
    return near, own


NEAR_SIGNAL, OWN_SIGNAL = _signal_places()
KNOWN_SIGNALS = np.append(0, OWN_SIGNAL)
"""Signals `KNOWN_SIGNALS[slot]` to `KNOWN_SIGNALS[slot + 1]` become known just before a slot is coded."""

# Contexts of the entropy coder, by kind.
SPREADS = 16
SIZES = 15
TILTS, BEARINGS, TWISTS = 8, 3, 6
VALUE_CONTEXTS = 0
FLAG_CONTEXTS = VALUE_CONTEXTS + SLOTS * SPREADS
SH_CONTEXTS = FLAG_CONTEXTS + 3 * SPREADS
RANGE_CONTEXTS = SH_CONTEXTS + 2 * 3 * SPREADS
OFFSET_RANGES, TILT_RANGES = 0, 5
BEARING_RANGES = TILT_RANGES + TILTS
TWIST_RANGES = BEARING_RANGES + BEARINGS
TREE_CONTEXTS = RANGE_CONTEXTS + (TWIST_RANGES + TWISTS) * SIZES
CONTEXTS = TREE_CONTEXTS + 22 * 4


@helper
def sh_context(channel: int, spreads: Any, numbers: Any, k: int, lane: int) -> int:
    """By the coefficient's expected size, and by how large the two before it were."""
    busy = (abs(numbers[k - 1, lane]) if k > 0 else 0) + (abs(numbers[k - 2, lane]) if k > 1 else 0)
    return SH_CONTEXTS + (min(channel, 1) * 3 + min((busy + 1) >> 1, 2)) * SPREADS + spreads[k, lane]
