"""Interleaved rANS (Duda, arXiv 1311.2540) over static tables. It knows numbers and contexts, not splats.

One routine describes a block for both directions, by calling `code` for each number. Encoding, the call
notes the number in a log, which `encode_log` then codes back to front; decoding, it returns the number.
Stored files depend on every constant here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splatpack.runtime.jit import helper, kernel

TOKENS = 64
"""A number below 32 is its own token. Larger ones have two tokens an octave, and raw low bits."""
LARGEST = (1 << 21) - 1
WAYS = 4
"""States that share a stream, so that neighbouring numbers decode without waiting for each other."""

_PRECISION = 15
_FLOOR = 1 << 23
_RAW = 1 << 15  # In the log, a context of _RAW + n stands for n raw bits.
_LOOKUP_SHIFT = 7
_TOKEN_BITS = np.array([0] * 32 + [4 + token // 2 for token in range(32)])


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


def build_tables(weights: np.ndarray) -> Tables:
    """Tables from (contexts, TOKENS) stored weights. A light prior keeps unseen contexts usable."""
    octave, third = np.divmod(np.minimum(weights, 90).astype(np.int64) + 2, 3)
    mass = np.where(weights > 0, np.array([128, 161, 203])[third] << octave, 0)
    mass += 512 // (np.arange(TOKENS) + 2) ** 2
    frequencies = 1 + mass * ((1 << _PRECISION) - TOKENS) // mass.sum(1, keepdims=True)
    frequencies[np.arange(len(mass)), mass.argmax(1)] += (1 << _PRECISION) - frequencies.sum(1)
    starts = np.zeros((len(mass), TOKENS + 1), np.uint16)
    starts[:, 1:] = frequencies.cumsum(1)
    runs = np.diff((starts.astype(np.int32) + (1 << _LOOKUP_SHIFT) - 1) >> _LOOKUP_SHIFT)
    lookup = np.tile(np.arange(TOKENS, dtype=np.uint8), len(mass)).repeat(runs.ravel())
    bits = (_PRECISION - np.log2(frequencies) + _TOKEN_BITS).astype(np.float32)
    return Tables(starts, lookup.reshape(len(mass), -1), bits)


def encoder(tables: Tables, capacity: int) -> Coder:
    """A coder that notes up to `capacity` numbers. Only the part of its log in use takes memory."""
    log, empty = np.empty(capacity, np.int64), np.empty(0, np.uint8)
    return Coder(True, tables.starts, tables.lookup, empty, log, np.zeros(1, np.int64), np.zeros(0, np.int64))


def decoder(tables: Tables, streams: Sequence[np.ndarray]) -> Coder:
    """A coder that reads `streams`. It stays inside them whatever they hold; `check_ended` finds faults."""
    if any(len(stream) < 4 * WAYS for stream in streams):
        raise ValueError("an entropy-coded column is too short")
    states = np.concatenate([stream[: 4 * WAYS] for stream in streams]).view("<u4").astype(np.int64)
    cursors = np.cumsum([0, *map(len, streams[:-1])], dtype=np.int64) + 4 * WAYS
    data = np.concatenate([*streams, np.zeros(2, np.uint8)])
    return Coder(False, tables.starts, tables.lookup, data, np.empty(0, np.int64), cursors, states)


def check_ended(coder: Coder, streams: Sequence[np.ndarray]) -> None:
    """Raise `ValueError` unless decoding used exactly the bytes that the encoder wrote."""
    if (coder.states != _FLOOR).any() or (coder.cursors != np.cumsum(list(map(len, streams)))).any():
        raise ValueError("an entropy-coded column does not end where it should")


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
