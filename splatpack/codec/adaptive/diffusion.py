"""Error diffusion of colour: each splat aims to cancel what the splats that it overlaps got wrong.

A pixel blends many splats. Left alone, neighbours err the same way, since they drop the same faint SH, and
such errors add up where opposite ones would cancel. This is the encoder's doing, not part of the format.
"""

from __future__ import annotations

from typing import Any

from splatpack.codec.adaptive import goals as goal
from splatpack.codec.adaptive.choices import BASE_COLOURS, COARSEST_COLOUR, EncoderState
from splatpack.codec.adaptive.exact import clamp, dot, exact_helper, power2, routine
from splatpack.codec.adaptive.layout import FINEST_LEVEL, HIGHER, LUMA, MIDDLE, NEIGHBOURS, PLACE, SIZE
from splatpack.codec.adaptive.state import State, past, row, triple
from splatpack.kernels.simd import LANES, broadcast, lane, scratch, store

_PASSED_ON = 0.8
_OWN_SHARE = 0.3  # An overlap with nothing, so that a splat that stands alone inherits little.
_FALL = 0.25
_MOST_STEPS = 1.5  # A larger error lies in a direction that its splat is not seen from.


@routine
def inherit_errors(state: State, job: EncoderState, known: int) -> None:
    """Move the colour targets of this round, once its geometry is coded."""
    own, history, shares, size = state.own, state.history, scratch(256), len(job.analysis)
    log_width, centre = row(own, SIZE) + row(own, MIDDLE) * 0.5, triple(own, PLACE)
    zoom, total = power2(clamp(-log_width, -60.0, 60.0)), broadcast(_OWN_SHARE)
    for n in range(min(known, NEIGHBOURS)):
        ratio = power2(
            clamp(past(history, SIZE, n) + past(history, MIDDLE, n) * 0.5 - log_width, -20.0, 20.0)
        )
        gap = (
            (past(history, PLACE, n) - centre[0]) * zoom,
            (past(history, PLACE + 1, n) - centre[1]) * zoom,
            (past(history, PLACE + 2, n) - centre[2]) * zoom,
        )
        both = 1.0 + ratio * ratio
        overlap = 2.0 * ratio / both * power2(clamp(dot(gap, gap) / both * -_FALL, -60.0, 0.0))
        store(shares, n * LANES, overlap)
        total += overlap
    gain = _unit(job) * _PASSED_ON / total
    for k in range(3 * size):
        shift = broadcast(0.0)
        for n in range(min(known, NEIGHBOURS)):
            shift += row(shares, n) * past(job.errors, k, n)
        shift *= gain
        for n in range(LANES):
            job.colours[n, k // size, k % size] -= lane(shift, n)
    for channel in range(3):
        for n in range(LANES):
            job.aims[BASE_COLOURS + channel, n] = job.colours[n, channel, 0]


@routine
def bequeath_errors(state: State, job: EncoderState, turn: int) -> None:
    """Note by how much this round's colours missed their targets, in units of their steps."""
    size, targets, scale = len(job.analysis), scratch(LANES), 1.0 / _unit(job)
    for channel in range(3):
        for k in range(size):
            for n in range(LANES):
                targets[n] = job.colours[n, channel, k]
            decoded = row(state.own, HIGHER + channel * (size - 1) + k - 1 if k else LUMA + 2 * channel)
            error = clamp((decoded - row(targets, 0)) * scale, -_MOST_STEPS, _MOST_STEPS)
            store(job.errors, ((channel * size + k) * NEIGHBOURS + turn % NEIGHBOURS) * LANES, error)


@exact_helper
def _unit(job: EncoderState) -> Any:
    return power2(clamp(row(job.aims, goal.COLOUR_LEVEL), FINEST_LEVEL, COARSEST_COLOUR))
