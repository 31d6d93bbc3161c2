"""The numbers of 16 splats at a time, through the entropy coder in either direction."""

from __future__ import annotations

from typing import Any

import numpy as np

from splatpack.codec.adaptive.exact import bucket, exact_helper, routine
from splatpack.codec.adaptive.layout import RANGE_CONTEXTS, SH, SIZES, sh_context
from splatpack.codec.entropy import WAYS, Coder, code, code_bits, fold
from splatpack.kernels.simd import LANES, pop_lowest, store

# A range has one of these sizes, three to an octave. Past the fifteenth, the low bits of a number are raw.
_RUNGS = np.arange(91)
LADDER = np.where(_RUNGS < 6, _RUNGS // 2 + 1, (4 + _RUNGS % 3) << np.maximum(_RUNGS // 3 - 2, 0))
_RAW_BITS = np.maximum(_RUNGS // 3 - 4, 0)
_TABLE = np.where(_RUNGS < 6, _RUNGS | 1, _RUNGS - 3 * _RAW_BITS)


@exact_helper
def _code_signed(coder: Coder, way: int, context: int, number: int) -> int:
    folded = code(coder, way, context, fold(np.int64(number)))
    return (folded >> 1) ^ -(folded & 1)


@routine
def code_values(coder: Coder, stream: int, lanes: int, contexts: Any, numbers: Any) -> None:
    for lane in range(lanes):
        numbers[lane] = _code_signed(coder, stream * WAYS + lane % WAYS, contexts[lane], numbers[lane])


@routine
def code_sh(
    coder: Coder, channel: int, lanes: int, flags: Any, spreads: Any, numbers: Any, count: int
) -> None:
    """Whether a splat has any number but 0, for each; then the numbers of those that do."""
    busy = np.int64(0)
    for lane in range(lanes):
        flag = 0
        for k in range(count if coder.encoding else 0):
            flag |= numbers[k, lane] != 0
        busy |= min(code(coder, SH * WAYS + lane % WAYS, flags[lane], flag), 1) << lane
    for k in range(count):
        left, way = busy, 0
        while left:
            lane, left = pop_lowest(left)
            context = sh_context(channel, spreads, numbers, k, lane)
            numbers[k, lane] = _code_signed(coder, SH * WAYS + way, context, numbers[k, lane])
            way = (way + 1) % WAYS


@exact_helper
def set_ranges(log_sizes: Any, rungs: Any, sizes: Any) -> None:
    """The rungs of the ladder that are nearest to these base-2 logarithms, and their sizes."""
    store(rungs, 0, bucket(log_sizes * 3.0 + 0.5, len(LADDER)))
    for lane in range(LANES):
        sizes[lane] = LADDER[np.uintp(rungs[lane])]


@routine
def code_ranged(coder: Coder, stream: int, lanes: int, kinds: Any, rungs: Any, numbers: Any) -> None:
    """Numbers below the sizes of their rungs. A range of one costs nothing."""
    for lane in range(lanes):
        rung, way, number = np.uintp(rungs[lane]), stream * WAYS + lane % WAYS, np.int64(numbers[lane])
        if rung < 2:
            numbers[lane] = 0
            continue
        raw = _RAW_BITS[rung]
        high = code(coder, way, RANGE_CONTEXTS + kinds[lane] * SIZES + _TABLE[rung], number >> raw)
        low = code_bits(coder, way, raw, number & ((1 << raw) - 1))
        numbers[lane] = min(high << raw | low, LADDER[rung] - 1)
