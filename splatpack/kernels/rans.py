"""The adaptive codec's rANS coder, on plain arrays of integers, and an estimate of its rate.

Each context has a centre (its median) and a table of frequencies, fitted to the values and stored with them.
The bytes are: a version and the number of axes (u8 each), the number of contexts (u16), the packed model's
length and the values' CRC-32 (u32 each), the shape (u64 each), the model (zlib of the int32 centres, then
the token weights), the length of each block (u32), and the blocks. All are little-endian.
"""

from __future__ import annotations

import math
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from splatpack.codec import entropy
from splatpack.codec.entropy import TOKENS, WAYS, code, fold, token_of
from splatpack.errors import FormatError, OptionError
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import parallel_map, split_rows

MAX_VALUE = entropy.LARGEST // 4
"""The difference of two such values, with its sign folded in, is still a number that the coder takes."""
MAX_CONTEXTS = 4096

# Stored bytes depend on these three.
_VERSION = 1
_HEADER = struct.Struct("<BBHII")
_BLOCK_VALUES = 1 << 18

_MEDIAN_SAMPLE = 1 << 15
_ENTRIES_A_VALUE = 3
"""The most that one value adds to the coder's log: its token, and its raw bits in two parts."""
_BLOCK_OVERHEAD = 4 + 4 * WAYS
"""Bytes: a block's length, and the coder's final states."""


@dataclass(frozen=True)
class RateEstimate:
    bits: np.ndarray
    """What each value costs once it is rounded; float32, in the values' shape."""
    gradient: np.ndarray
    """The slope of that cost, in bits for each unit of the value, with the tables held fixed."""
    size: int
    """Bytes that `rans_encode` would give for the rounded values, tables included."""


def rans_encode(values: ArrayLike, contexts: ArrayLike | None = None) -> bytes:
    """Entropy-code an array of whole numbers within ±`MAX_VALUE`, of any shape.

    `contexts` are integers below `MAX_CONTEXTS` that broadcast to that shape. Values of one context share a
    table, so `np.arange(k)` gives each of k columns its own. The contexts are not stored.
    """
    exact = np.asarray(values)
    flat, kinds = _checked(exact, contexts)
    numbers = flat.astype("<i4")
    if exact.dtype.kind == "f" and not np.array_equal(numbers, exact.ravel()):
        raise OptionError("rans_encode takes whole numbers; round the values first")
    centres, tables, model = _fit(flat, kinds)

    def encode_block(rows: slice) -> bytes:
        coder = entropy.encoder(tables, _ENTRIES_A_VALUE * len(numbers[rows]))
        _code_block(coder, centres, kinds[rows], numbers[rows])
        return entropy.encode_log(coder, 1)[0]

    blocks = parallel_map(encode_block, _block_rows(len(numbers)))
    header = _HEADER.pack(_VERSION, exact.ndim, len(centres), len(model), zlib.crc32(numbers.data))
    shape, lengths = np.array(exact.shape, "<u8"), np.array([len(block) for block in blocks], "<u4")
    return b"".join([header, shape.tobytes(), model, lengths.tobytes(), *blocks])


def rans_decode(data: Any, contexts: ArrayLike | None = None) -> np.ndarray:
    """The int32 array in the bytes of `rans_encode`, given the same `contexts`.

    Raises `FormatError` if the bytes are damaged or the contexts differ.
    """
    try:
        return _decode(np.frombuffer(data, np.uint8), contexts)
    except OptionError:
        raise
    except (ValueError, OverflowError, struct.error, zlib.error) as error:
        raise FormatError("the rANS data is cut short or damaged, or had other contexts") from error


def estimate_rate(values: ArrayLike, contexts: ArrayLike | None = None) -> RateEstimate:
    """What `rans_encode` would spend on real values once they are rounded, without coding them.

    Divide the values by the quantiser's step first. For the gradient, the cost is taken as linear between
    neighbouring symbols, so descending it moves values towards the commoner symbol.
    """
    exact = np.asarray(values)
    flat, kinds = _checked(exact, contexts)
    centres, tables, model = _fit(flat, kinds)
    knots, tokens = _knots()
    slopes = np.pad(np.diff(tables.bits[:, tokens]) / np.diff(knots), [(0, 0), (1, 1)]).astype(np.float32)
    bits, gradient = np.empty_like(flat), np.empty_like(flat)

    def price(start: int, stop: int) -> float:
        rows = slice(start, stop)
        return _price(
            flat[rows], kinds[rows], centres, tables.bits, knots, slopes, bits[rows], gradient[rows]
        )

    payload = math.fsum(split_rows(price, len(flat), _BLOCK_VALUES)) / 8
    fixed = _HEADER.size + 8 * exact.ndim + len(model) + _BLOCK_OVERHEAD * len(_block_rows(len(flat)))
    return RateEstimate(bits.reshape(exact.shape), gradient.reshape(exact.shape), fixed + round(payload))


def _checked(values: np.ndarray, contexts: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """The values as flat float32, which holds every whole number in range exactly, and their contexts."""
    if values.dtype.kind not in "biuf":
        raise OptionError(f"values must be numbers, not {values.dtype}")
    if values.size and not (float(values.min()) >= -MAX_VALUE and float(values.max()) <= MAX_VALUE):
        raise OptionError(f"values must be finite, from -{MAX_VALUE:,} to {MAX_VALUE:,}")
    return np.ascontiguousarray(values, np.float32).ravel(), _flat_contexts(contexts, values.shape)


def _flat_contexts(contexts: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    kinds = np.asarray(0 if contexts is None else contexts)
    if kinds.size and (kinds.dtype.kind not in "biu" or kinds.min() < 0 or kinds.max() >= MAX_CONTEXTS):
        raise OptionError(f"contexts must be integers from 0 to {MAX_CONTEXTS - 1}")
    try:
        return np.broadcast_to(kinds.astype(np.uint16), shape).flatten()
    except ValueError as error:
        raise OptionError(f"contexts of shape {kinds.shape} do not fit values of shape {shape}") from error


def _block_rows(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK_VALUES) for start in range(0, count, _BLOCK_VALUES)]


def _fit(values: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, entropy.Tables, bytes]:
    """Each context's centre, the tables, and both as they are stored."""
    centres = np.zeros(int(kinds.max(initial=0)) + 1, np.int64)
    # A random sample, because every n-th value of a matrix could miss whole columns.
    rows = np.arange(min(len(values), _MEDIAN_SAMPLE))
    if len(values) > _MEDIAN_SAMPLE:
        rows = np.random.default_rng(0).integers(0, len(values), _MEDIAN_SAMPLE)
    rows = rows[np.lexsort((values[rows], kinds[rows]))]
    present, first, counts = np.unique(kinds[rows], return_index=True, return_counts=True)
    centres[present] = np.rint(values[rows[first + counts // 2]])

    def count(start: int, stop: int) -> np.ndarray:
        tally = np.zeros((len(centres), TOKENS), np.int64)
        _count_tokens(values[start:stop], kinds[start:stop], centres, tally)
        return tally

    weights = entropy.weights_from_counts(sum(split_rows(count, len(values), _BLOCK_VALUES), count(0, 0)))
    model = zlib.compress(centres.astype("<i4").tobytes() + weights.tobytes())
    return centres, entropy.build_tables(weights), model


def _decode(data: np.ndarray, contexts: ArrayLike | None) -> np.ndarray:
    version, axes, table_count, model_size, checksum = _HEADER.unpack_from(data.data)
    shape = tuple(np.frombuffer(data, "<u8", axes, _HEADER.size).tolist())
    count, at = math.prod(shape), _HEADER.size + 8 * axes
    model = zlib.decompressobj().decompress(data[at : at + model_size].data, MAX_CONTEXTS * (4 + TOKENS))
    centres = np.frombuffer(model, "<i4", table_count).astype(np.int64)
    weights = np.frombuffer(model, np.uint8, offset=4 * table_count).reshape(table_count, TOKENS)
    lengths = np.frombuffer(data, "<u4", -(-count // _BLOCK_VALUES), at + model_size)
    payload, tables = data[at + model_size + lengths.nbytes :], entropy.build_tables(weights)
    # The last test refuses a shape that so few bytes cannot fill, before memory is taken for it.
    if version != _VERSION or lengths.sum() != len(payload) or count * tables.bits.min() > 16 * len(payload):
        raise ValueError("the header does not describe the data")
    kinds, numbers = _flat_contexts(contexts, shape), np.empty(count, "<i4")
    if kinds.max(initial=0) >= table_count:
        raise ValueError("a context has no table")
    streams = np.split(payload, lengths.cumsum(dtype=np.int64)[:-1])

    def decode_block(rows: slice) -> None:
        own = [streams[rows.start // _BLOCK_VALUES]]
        coder = entropy.decoder(tables, own)
        _code_block(coder, centres, kinds[rows], numbers[rows])
        entropy.check_ended(coder, own)

    parallel_map(decode_block, _block_rows(count))
    if zlib.crc32(numbers.data) != checksum:
        raise ValueError("the checksum differs")
    return numbers.reshape(shape)


def _knots() -> tuple[np.ndarray, np.ndarray]:
    """The 96 offsets from a centre at which the cost is known, rising, and their tokens.

    Offsets from -16 to 15 have a token each. A wider token covers both signs, and has a knot amid each.
    """
    small, wide = np.arange(-16, 16), np.arange(32, TOKENS)
    middles = (2.5 + wide % 2) * 2.0 ** (wide // 2 - 13)
    tokens = np.concatenate([wide[::-1], (small << 1) ^ (small >> 63), wide])
    return np.concatenate([-middles[::-1] - 0.5, small, middles - 0.5]), tokens


@kernel
def _count_tokens(values: np.ndarray, kinds: np.ndarray, centres: np.ndarray, tally: np.ndarray) -> None:
    for n in range(len(values)):
        tally[kinds[n], token_of(fold(np.int64(np.rint(values[n])) - centres[kinds[n]]))] += 1


@kernel(_nrt=False)
def _code_block(coder: entropy.Coder, centres: np.ndarray, kinds: np.ndarray, numbers: np.ndarray) -> None:
    """Reads `numbers` when encoding, and fills them when decoding."""
    for n in range(len(numbers)):
        kind = np.int64(kinds[n])
        folded = code(coder, n % WAYS, kind, fold(numbers[n] - centres[kind]))
        numbers[n] = ((folded >> 1) ^ -(folded & 1)) + centres[kind]


@kernel
def _price(
    values: Any, kinds: Any, centres: Any, costs: Any, knots: Any, slopes: Any, bits: Any, gradient: Any
) -> float:
    """`slopes[kind, k]` holds between knots k - 1 and k. At a knot, the gradient is the mean of the two."""
    total = 0.0
    for n in range(len(values)):
        kind = kinds[n]
        rounded, offset = np.int64(np.rint(values[n])) - centres[kind], values[n] - centres[kind]
        token = token_of(fold(rounded))
        knot = rounded + 48 if token < 32 else token + 32 if rounded > 0 else 63 - token
        left, right = knot + np.int64(offset > knots[knot]), knot + np.int64(offset >= knots[knot])
        bits[n], gradient[n] = costs[kind, token], (slopes[kind, left] + slopes[kind, right]) / 2
        total += costs[kind, token]
    return total
