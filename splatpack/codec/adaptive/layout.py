"""What the adaptive codec stores for each splat, and in what order. Stored files depend on all of it."""

from __future__ import annotations

import numpy as np

from splatpack.kernels.simd import LANES

# Slots, in the order they are coded. A `_STEP` slot is log2 of the quantiser step of later slots, so each
# splat carries its own precision. Sizes are log2 of the longest axis; MIDDLE and THIN are log2 of the ratio
# of each axis to the one before, after adding its floor.
(
    SHAPE_STEP, SIZE, MIDDLE_STEP, MIDDLE, THIN_STEP, THIN, ALPHA,
    POSITION_STEP, TILT_STEP, TWIST_STEP, TILT, TWIST,
    COLOUR_STEP, LUMA, LUMA_SH, ORANGE, ORANGE_SH, GREEN, GREEN_SH,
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
    (OPACITY, SHAPE_STEP, 0.0),
    (POSITIONS, FIXED, 0.5),
    (ROTATIONS, FIXED, 1.0),
    (ROTATIONS, FIXED, 1.25),
    (ROTATIONS, UNCODED, 0.0),
    (ROTATIONS, UNCODED, 0.0),
    (COLOUR, FIXED, 0.0),
    (COLOUR, COLOUR_STEP, 0.0),
    (SH, UNCODED, 0.0),
    (COLOUR, COLOUR_STEP, 0.0),
    (SH, UNCODED, 0.0),
    (COLOUR, COLOUR_STEP, 0.0),
    (SH, UNCODED, 0.0),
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

# Signals of the network: the neighbours' values and surprises, four that describe the surroundings, and
# then two from each slot as it is coded.
SURROUNDINGS = 2 * SLOTS
OWN = SURROUNDINGS + 4
SIGNALS = OWN + 2 * SLOTS
HIDDEN = 32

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


def rounds(count: int) -> int:
    """A block is cut into `LANES` runs of this many splats, which are coded side by side."""
    return -(-count // LANES)
