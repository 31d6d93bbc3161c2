"""Interleaved rANS (Duda, arXiv 1311.2540) over static tables. It knows numbers and contexts, not splats.

One routine describes a block for both directions, by calling `code` for each number. Encoding, the call
notes the number in a log, which `encode_log` then codes back to front; decoding, it returns the number.
Stored files depend on every constant here.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from splatpack.runtime.jit import helper, kernel

TOKENS = 64
"""A number below 32 is its own token. Larger ones have two tokens an octave, and raw low bits."""
LARGEST = (1 << 21) - 1
WAYS = 4
"""States that share a stream, so that neighbouring numbers decode without waiting for each other."""
STATE_BYTES = 4 * WAYS
"""Every stream starts with its states."""

_PRECISION = 15
_FLOOR = 1 << 23
_RAW = 1 << 15  # In the log, a context of _RAW + n stands for n raw bits.
_LOOKUP_SHIFT = 7
_TOKEN_BITS = np.array([0] * 32 + [4 + token // 2 for token in range(32)])
_THIRD_OCTAVES = np.array([128, 161, 203])


class Tables(NamedTuple):
    starts: np.ndarray
    """(contexts, TOKENS + 1) cumulative frequencies."""
    lookup: np.ndarray
    """(contexts, 256): the first token that each run of slots can belong to."""
    bits: np.ndarray
    """(contexts, TOKENS): what a number with each token costs, its raw bits included."""


class Coder(NamedTuple):
    encoding: bool
    starts: np.ndarray
    lookup: np.ndarray
    data: np.ndarray
    """Decoding: every stream, end to end, and two bytes more."""
    log: np.ndarray
    cursors: np.ndarray
    """Decoding: the next byte of each stream. Encoding: the length of the log, first."""
    states: np.ndarray


def weights_from_counts(counts: np.ndarray) -> np.ndarray:
    """Token counts as the bytes that a file stores: 0 for none, else 1 + 3 log2(count)."""
    return np.where(counts > 0, 1 + np.rint(3 * np.log2(np.maximum(counts, 1))), 0).clip(0, 90).astype("u1")


def empty_tables(contexts: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for the `starts` and `lookup` of `Tables`."""
    runs = 1 << (_PRECISION - _LOOKUP_SHIFT)
    return np.empty((contexts, TOKENS + 1), np.uint16), np.empty((contexts, runs), np.uint8)


def build_tables(weights: np.ndarray) -> Tables:
    """Tables from (contexts, TOKENS) stored weights."""
    starts, lookup = empty_tables(len(weights))
    fill_tables(np.array(weights, np.uint8, order="C"), starts, lookup)
    bits = _PRECISION - np.log2(np.diff(starts).astype(float)) + _TOKEN_BITS
    return Tables(starts, lookup, bits.astype(np.float32))


def encoder(tables: Tables, capacity: int) -> Coder:
    """A coder that notes up to `capacity` numbers. Only the part of its log in use takes memory."""
    log, empty = np.empty(capacity, np.int64), np.empty(0, np.uint8)
    return Coder(True, tables.starts, tables.lookup, empty, log, np.zeros(1, np.int64), np.zeros(0, np.int64))


def decoder(tables: Tables, streams: Sequence[np.ndarray]) -> Coder:
    """A coder that reads `streams`. It stays inside them whatever they hold; `check_ended` finds faults."""
    if any(len(stream) < STATE_BYTES for stream in streams):
        raise ValueError("an entropy-coded column is too short")
    data = np.concatenate([*streams, np.zeros(2, np.uint8)])
    cursors, states = np.empty(len(streams), np.int64), np.empty(len(streams) * WAYS, np.int64)
    coder = Coder(False, tables.starts, tables.lookup, data, np.empty(0, np.int64), cursors, states)
    start_streams(coder, _ends(streams))
    return coder


def check_ended(coder: Coder, streams: Sequence[np.ndarray]) -> None:
    """Raise `ValueError` unless decoding used exactly the bytes that the encoder wrote."""
    if not has_ended(coder, _ends(streams)):
        raise ValueError("an entropy-coded column does not end where it should")


def _ends(streams: Sequence[np.ndarray]) -> list[int]:
    return list(accumulate(map(len, streams)))


def start_streams(coder: Coder, ends: Sequence[int]) -> None:
    """Read the states at the head of each stream. Compiled into WebAssembly too."""
    for stream in range(len(ends)):
        at = ends[stream - 1] if stream else 0
        for way in range(stream * WAYS, (stream + 1) * WAYS):
            state = 0
            for byte in range(4):
                state |= int(coder.data[at + byte]) << 8 * byte
            coder.states[way], at = state, at + 4
        coder.cursors[stream] = at


def has_ended(coder: Coder, ends: Sequence[int]) -> bool:
    """Whether each stream is used up, and back at its first states. Compiled into WebAssembly too."""
    ended = True
    for way in range(len(coder.states)):
        ended = ended and coder.states[way] == _FLOOR and coder.cursors[way // WAYS] == ends[way // WAYS]
    return ended


def encode_log(coder: Coder, streams: int) -> list[bytes]:
    """The streams that hold what an encoder has noted."""
    log = coder.log[: coder.cursors[0]]
    out = np.empty((streams, 5 * len(log) + 2), np.uint8)
    cursors, states = np.full(streams, out.shape[1]), np.full(streams * WAYS, _FLOOR)
    _encode(log, coder.starts, out, cursors, states)
    heads = states.astype("<u4").reshape(streams, WAYS)
    return [
        head.tobytes() + row[start:].tobytes() for head, row, start in zip(heads, out, cursors, strict=True)
    ]


def count_log(coder: Coder) -> np.ndarray:
    """How often an encoder has noted each token in each context."""
    counts = np.zeros((len(coder.starts), TOKENS), np.int64)
    _count(coder.log[: coder.cursors[0]], counts)
    return counts


@helper
def _mass(weight: int, token: int) -> int:
    """The count that a stored weight stands for, plus a light prior that keeps unseen contexts usable."""
    thirds = min(np.int64(weight), 90) + 2
    counted = _THIRD_OCTAVES[thirds % 3] << thirds // 3 if weight else 0
    return counted + 512 // ((token + 2) * (token + 2))


@kernel(_nrt=False)
def fill_tables(weights: np.ndarray, starts: np.ndarray, lookup: np.ndarray) -> None:
    """The `starts` and `lookup` of `Tables`. The commonest token takes what rounding leaves over."""
    for context in range(len(weights)):
        total = most = commonest = used = 0
        for token in range(TOKENS):
            mass = _mass(weights[context, token], token)
            total += mass
            if mass > most:
                most, commonest = mass, token
        starts[context, 0] = run = 0
        for token in range(TOKENS):
            used += 1 + _mass(weights[context, token], token) * ((1 << _PRECISION) - TOKENS) // total
            starts[context, token + 1] = used
        for token in range(TOKENS):
            if token >= commonest:
                starts[context, token + 1] += (1 << _PRECISION) - used
            while run << _LOOKUP_SHIFT < starts[context, token + 1]:
                lookup[context, run] = token
                run += 1


@helper
def token_of(number: int) -> int:
    token = number
    if number >= 32:
        token = 24
        while number >= 4:
            number >>= 1
            token += 2
        token += number & 1
    return token


@helper
def fold(signed: int) -> int:
    """0, -1, 1, -2, ... as 0, 1, 2, 3, ..."""
    return (signed << 1) ^ (signed >> 63)


@helper
def _note(coder: Coder, way: int, context: int, number: int) -> None:
    coder.log[np.uintp(coder.cursors[0])] = way << 48 | context << 32 | number
    coder.cursors[0] += 1


@helper
def _refill(coder: Coder, way: int, state: int) -> None:
    stream = np.uintp(way >> 2)
    cursor = np.uintp(min(coder.cursors[stream], len(coder.data) - 2))
    needed = np.int64(state < _FLOOR) + np.int64(state < _FLOOR >> 8)
    ahead = np.int64(coder.data[cursor]) << 8 | np.int64(coder.data[cursor + np.uintp(1)])
    coder.states[np.uintp(way)] = (state << 16 | ahead) >> (16 - 8 * needed)
    coder.cursors[stream] += needed


@helper
def code_bits(coder: Coder, way: int, bits: int, number: int) -> int:
    """Code a number of up to 30 equally likely bits. `way` is `stream * WAYS` plus one of its states."""
    result = done = 0
    while done < bits:
        width = min(bits - done, _PRECISION)
        mask = (1 << width) - 1
        if coder.encoding:
            _note(coder, way, _RAW + width, number >> done & mask)
            result = number
        else:
            state = coder.states[np.uintp(way)]
            result |= (state & mask) << done
            _refill(coder, way, state >> width)
        done += width
    return result


@helper
def code(coder: Coder, way: int, context: int, number: int) -> int:
    """Code a number from 0 to `LARGEST` in a context. Decoding ignores `number`."""
    if coder.encoding:
        token = token_of(number)
        _note(coder, way, context, token)
    else:
        state, row = coder.states[np.uintp(way)], np.uintp(context)
        slot = state & ((1 << _PRECISION) - 1)
        token = np.int64(coder.lookup[row, np.uintp(slot >> _LOOKUP_SHIFT)])
        while coder.starts[row, np.uintp(token + 1)] <= slot:
            token += 1
        start = np.int64(coder.starts[row, np.uintp(token)])
        frequency = np.int64(coder.starts[row, np.uintp(token + 1)]) - start
        _refill(coder, way, frequency * (state >> _PRECISION) + slot - start)
    if token < 32:
        return token
    bits = (token >> 1) - 12
    return (2 | token & 1) << bits | code_bits(coder, way, bits, number & ((1 << bits) - 1))


@kernel(_nrt=False)
def _encode(
    log: np.ndarray, starts: np.ndarray, out: np.ndarray, cursors: np.ndarray, states: np.ndarray
) -> None:
    for place in range(len(log) - 1, -1, -1):
        entry = log[np.uintp(place)]
        way, context, token = np.uintp(entry >> 48), entry >> 32 & 0xFFFF, entry & 0xFFFF
        precision, start, frequency = context - _RAW, token, np.int64(1)
        if context < _RAW:
            precision, start = _PRECISION, np.int64(starts[np.uintp(context), np.uintp(token)])
            frequency = np.int64(starts[np.uintp(context), np.uintp(token + 1)]) - start
        state, stream, limit = states[way], way >> np.uintp(2), frequency << (31 - precision)
        cursor, spilled = cursors[stream], np.int64(state >= limit) + np.int64(state >> 8 >= limit)
        out[stream, np.uintp(cursor - 1)] = state & 255
        out[stream, np.uintp(cursor - 2)] = state >> 8 & 255
        cursors[stream] = cursor - spilled
        state >>= 8 * spilled
        quotient = np.int64(np.uint32(np.uint32(state) // np.uint32(frequency)))
        states[way] = (quotient << precision) + state - quotient * frequency + start


@kernel(_nrt=False)
def _count(log: np.ndarray, counts: np.ndarray) -> None:
    for place in range(len(log)):
        context = log[place] >> 32 & 0xFFFF
        if context < _RAW:
            counts[context, log[place] & 0xFFFF] += 1
