"""Named arrays to bytes and back: each column is split into byte planes and put in one zstd frame."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import zstandard

from splatpack.errors import OptionError

DTYPES = ("b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")

STORED = -1
"""A level: no compression, for bytes that are random or already entropy-coded."""
HUFFMAN = 0
"""A level: zstd with next to no search for repeats. Fastest and smallest for independent symbols."""
DEFAULT_LEVEL = 3

_OWN_TABLE_BYTES = 512  # A shorter plane does not earn back a Huffman table of its own.
_local = threading.local()


class Column(NamedTuple):
    """An array with the zstd level to store it at: `STORED`, `HUFFMAN`, or 1 to 19."""

    array: np.ndarray
    level: int


Columns = Mapping[str, np.ndarray | Column | bytes]
"""A bare array goes through zstd at the default level. `bytes` are stored as they are, and come back
as a uint8 array."""


class ColumnType(NamedTuple):
    """What a file says once about a column."""

    name: str
    dtype: str
    row_shape: tuple[int, ...]


Schema = tuple[tuple[ColumnType, ...], ...]
"""The columns of each stage."""


def as_array(column: np.ndarray | Column | bytes) -> np.ndarray:
    """The array that a decoder will get for this column."""
    if isinstance(column, bytes):
        return np.frombuffer(bytearray(column), np.uint8)
    return np.ascontiguousarray(column.array if isinstance(column, Column) else column)


def dtype_code(dtype: np.dtype) -> str:
    code = f"{dtype.kind}{dtype.itemsize}"
    if code not in DTYPES:
        raise OptionError(f"a column of type {dtype} cannot be stored in .spk")
    return code


def pack_columns(
    stages: Sequence[Columns], level: int = DEFAULT_LEVEL, least: int = 0
) -> tuple[Schema, list[int], list[Any]]:
    """The schema, each column's stored size, and the buffers to write: all lengths, then all data.

    Columns are left uncompressed where the total would otherwise be under `least` bytes.
    """
    schema, plain, bodies = [], [], []
    for columns in stages:
        types = []
        for name, column in columns.items():
            array = as_array(column)
            types.append(ColumnType(name, dtype_code(array.dtype), array.shape[1:]))
            chosen = STORED if isinstance(column, bytes) else getattr(column, "level", level)
            planes = _planes(array)
            frame = _compress(planes, chosen) if chosen != STORED and planes.size else None
            plain.append(planes.reshape(-1).data)
            bodies.append(frame if frame and len(frame) < planes.size else plain[-1])
        schema.append(tuple(types))
    for n in sorted(range(len(plain)), key=lambda n: len(plain[n])):
        if sum(map(len, bodies)) >= least:
            break
        bodies[n] = plain[n]
    lengths = [varint(len(body) << 1 | (body is not raw)) for body, raw in zip(bodies, plain, strict=True)]
    return tuple(schema), [len(body) for body in bodies], [*lengths, *bodies]


def column_spans(data: np.ndarray, offset: int, columns: int) -> list[tuple[int, int, bool]]:
    """Each column's start, stop and whether it is compressed, from the lengths at `offset`."""
    codes = []
    for _ in range(columns):
        code, offset = read_varint(data, offset)
        codes.append(code)
    spans = []
    for code in codes:
        spans.append((offset, offset + (code >> 1), bool(code & 1)))
        offset += code >> 1
    return spans


def unpack_columns(data: np.ndarray, offset: int, schema: Schema, limit: int) -> list[dict[str, np.ndarray]]:
    """The writable arrays of each stage. Raises `ValueError` on a fault, or past `limit` bytes in all."""
    spans = column_spans(data, offset, sum(map(len, schema)))
    if (spans[-1][1] if spans else offset) != len(data):
        raise ValueError("its columns do not add up to its length")
    remaining = iter(spans)
    stages: list[dict[str, np.ndarray]] = []
    for types in schema:
        stages.append({})
        for column, (start, stop, compressed) in zip(types, remaining, strict=False):
            planes = _decompress(data[start:stop], limit) if compressed else data[start:stop]
            limit -= len(planes)
            stages[-1][column.name] = _from_planes(planes, column)
    return stages


def expect(columns: Mapping[str, np.ndarray], name: str, dtype: Any, *shape: int | None) -> np.ndarray:
    """A column whose type and shape are as given, None being any length. Raises `ValueError` otherwise."""
    array = columns.get(name)
    if array is None or array.dtype != dtype or array.ndim != len(shape):
        raise ValueError(f"column {name!r} is missing or has the wrong type")
    if any(wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True)):
        raise ValueError(f"column {name!r} has shape {array.shape}, expected {shape}")
    return array


def varint(value: int) -> bytes:
    """Unsigned LEB128."""
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def read_varint(data: np.ndarray, offset: int) -> tuple[int, int]:
    """A number of at most five bytes, and the offset after it."""
    value = 0
    for place, byte in enumerate(data[offset : offset + 5].tolist()):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, offset + place + 1
    raise ValueError("a length is malformed")


def _planes(array: np.ndarray) -> np.ndarray:
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return np.ascontiguousarray(little.reshape(-1).view(np.uint8).reshape(-1, array.itemsize).T)


def _from_planes(planes: np.ndarray, column: ColumnType) -> np.ndarray:
    dtype = np.dtype("<" + column.dtype)
    rows, left_over = divmod(len(planes), max(1, dtype.itemsize * math.prod(column.row_shape)))
    if left_over:
        raise ValueError(f"column {column.name!r} ends inside a row")
    if dtype.itemsize > 1:
        planes = np.stack(list(planes.reshape(dtype.itemsize, -1)), axis=1)
    return planes.view(dtype).reshape(rows, *column.row_shape)


def _compress(planes: np.ndarray, level: int) -> bytes:
    compressors = vars(_local).setdefault("compressors", {})
    if level not in compressors:
        if level == HUFFMAN:
            search = zstandard.ZstdCompressionParameters(
                strategy=zstandard.STRATEGY_FAST, hash_log=6, min_match=7, window_log=17, compression_level=1
            )
            compressors[level] = zstandard.ZstdCompressor(compression_params=search)
        else:
            compressors[level] = zstandard.ZstdCompressor(level)
    if len(planes) == 1 or planes.shape[1] < _OWN_TABLE_BYTES:
        return compressors[level].compress(planes.data)
    stream, pieces = compressors[level].compressobj(planes.size), []
    for plane in planes[:-1]:
        pieces += [stream.compress(plane.data), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
    return b"".join([*pieces, stream.compress(planes[-1].data), stream.flush()])


def _decompress(frame: np.ndarray, limit: int) -> np.ndarray:
    if not hasattr(_local, "decompressor"):
        _local.decompressor = zstandard.ZstdDecompressor()
    try:
        size = zstandard.frame_content_size(frame.data)
        if not 0 <= size <= limit:
            raise ValueError("a column unpacks to more than the limit, or does not give its size")
        planes = np.empty(size, np.uint8)
        reader = _local.decompressor.stream_reader(frame.data)
        if reader.readinto(planes.data) != size or reader.read(1):
            raise ValueError("a column is not the size that it says")
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
    return planes
