"""The module's two exports, which stand where `AdaptiveStage.prepare` and `decode` do in Python.

Every argument is a 32-bit integer, most of them addresses. Each function gives 0, or a key of `FAULTS`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from splatpack.codec.adaptive.layout import STREAMS
from splatpack.codec.adaptive.network import WEIGHT_UNIT, Network
from splatpack.codec.adaptive.stage import MAX_UNIT, table_types
from splatpack.codec.adaptive.state import State, new_state, seed_history
from splatpack.codec.adaptive.tree import is_root, new_stack, push_root, walk_tree
from splatpack.codec.adaptive.walk import walk
from splatpack.codec.entropy import (
    STATE_BYTES,
    WAYS,
    Coder,
    empty_tables,
    fill_tables,
    has_ended,
    start_streams,
)
from splatpack.scene import SH_COEFFICIENTS
from splatpack.viewer.wasm.memory import array_at, static

BAD_MODEL, BAD_ROOT, SHORT_STREAM, WRONG_END = range(1, 5)
FAULTS = {
    BAD_MODEL: "the adaptive model holds impossible numbers",
    BAD_ROOT: "the root cell is impossible",
    SHORT_STREAM: "an entropy-coded stream is too short",
    WRONG_END: "an entropy-coded stream does not end where it should",
}


class _Decoder(NamedTuple):
    """The parts of a `Coder` whose size is fixed."""

    starts: np.ndarray
    lookup: np.ndarray
    cursors: np.ndarray
    states: np.ndarray


# The working space is that of the highest SH degree. Lower degrees use a part of it.
_MOST_K = max(SH_COEFFICIENTS)
_STREAM_COUNT = len(STREAMS)
_LARGEST = {name: np.zeros(shape, np.float32) for name, (_, shape) in table_types(_MOST_K).items()}
_CONTEXTS, _TOKENS = _LARGEST.pop("weights").shape
_EXAMPLE = Network(**_LARGEST | {"sh": _LARGEST["sh"].reshape(3, _MOST_K, 2)})
_network, _state, _stack = static(_EXAMPLE), static(new_state(_EXAMPLE)), static(new_stack())
_coder = static(
    _Decoder(*empty_tables(_CONTEXTS), *(np.empty(n * _STREAM_COUNT, np.int64) for n in (1, WAYS)))
)


def prepare(
    k: int, inputs: int, heads: int, norms: int, units: int, sh: int, basis: int, weights: int
) -> int:
    """Take in a file's tables, in the order of `table_types`: `weights` as bytes, the rest as float32."""
    network, coder = _network(), _coder()
    fill_tables(array_at(weights, np.uint8, (_CONTEXTS, _TOKENS)), coder.starts, coder.lookup)
    is_sound = (
        _take(network.inputs, inputs, WEIGHT_UNIT, math.inf)
        and _take(network.heads, heads, WEIGHT_UNIT, math.inf)
        and _take(network.norms, norms, 1.0, math.inf)
        and _take(network.units, units, 1.0, MAX_UNIT)
        and _take(network.sh[:, :k], sh, 1.0, math.inf)
        and _take(network.basis[: k + 1, : k + 1], basis, 1.0, math.inf)
    )
    return 0 if is_sound else BAD_MODEL


def _take(table: np.ndarray, address: int, factor: float, limit: float) -> bool:
    """Copy a table in. Gives whether all its numbers are finite, and within `limit`."""
    stored = array_at(address, np.float32, table.shape)
    for index in np.ndindex(table.shape):
        if not (math.isfinite(stored[index]) and abs(stored[index]) <= limit):
            return False
        table[index] = stored[index] * factor
    return True


def decode(
    k: int,
    flat: int,
    count: int,
    root: int,
    ends: int,
    data: int,
    work: int,
    positions: int,
    log_scales: int,
    rotations: int,
    opacities: int,
    sh_dc: int,
    sh_rest: int,
) -> int:
    """Decode a block with the tables that were prepared last.

    `data` holds the `STREAMS` end to end, and two bytes more; `ends` has the int32 offset of each one's end.
    `work` is 32 spare bytes for each splat, and the last six arguments receive the attributes.
    """
    corner, stops = array_at(root, np.float32, (4,)), array_at(ends, np.int32, (_STREAM_COUNT,))
    if not is_root(corner):
        return BAD_ROOT
    for stream in range(_STREAM_COUNT):
        if stops[stream] - (stops[stream - 1] if stream else 0) < STATE_BYTES:
            return SHORT_STREAM
    fixed, stored = _coder(), array_at(data, np.uint8, (stops[-1] + 2,))
    coder = Coder(False, fixed.starts, fixed.lookup, stored, None, fixed.cursors, fixed.states)  # type: ignore[arg-type]
    start_streams(coder, stops)

    stack, cells = _stack(), array_at(work, np.float64, (count, 4))
    push_root(stack, corner, count)
    walk_tree(coder, stack, None, None, cells)

    whole, space = _network(), _state()
    sh, basis = whole.sh[:, :k], whole.basis[: k + 1, : k + 1]
    network = Network(whole.inputs, whole.heads, whole.norms, whole.units, sh, basis)
    history = space.history[: len(space.history) - 3 * (_MOST_K - k)]
    history[:] = 0
    seed_history(history, network.norms)
    out = (
        array_at(positions, np.float32, (count, 3)),
        array_at(log_scales, np.float32, (count, 3)),
        array_at(rotations, np.float32, (count, 4)),
        array_at(opacities, np.float32, (count,)),
        array_at(sh_dc, np.float32, (count, 3)),
        array_at(sh_rest, np.float32, (count, 3, k)),
    )
    walk(coder, network, State(history, *space[1:]), None, cells, int(corner[3]), out)
    if flat:
        out[1][:, 2] = -np.inf
    return 0 if has_ended(coder, stops) else WRONG_END


EXPORTS = (prepare, decode)
