"""A block of splats as opaque bytes, which any process can make and a writer only has to put in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatpack.codec.columns import (
    Columns,
    Schema,
    as_array,
    pack_columns,
    read_varint,
    unpack_columns,
    varint,
)
from splatpack.codec.stage import Stage
from splatpack.errors import LimitError
from splatpack.scene import Splats
from splatpack.source import Header

# Stored files depend on these limits; changing one needs a new format version.
MAX_BLOCK_SPLATS = 1 << 18
MAX_RATIO, RATIO_FREE_BYTES = 2048, 1 << 28
"""Past 256 MiB of splats, a file must be 1/2048 of their size. Real scenes reach about 1/200."""
_BYTES_PER_SPLAT, _BYTES_PER_EXTRA, _BYTES_PER_BLOCK = 768, 8, 1 << 20


@dataclass(frozen=True)
class Block:
    """An encoded block. It pickles."""

    data: bytes
    count: int
    bounds: tuple[float, ...]
    """The least x, y and z of its decoded positions, then the greatest."""
    schema: Schema
    sizes: tuple[int, ...]
    """The stored size of each column, in the order of `schema`."""


def position_bounds(positions: np.ndarray) -> np.ndarray:
    """The (2, 3) least and greatest coordinates, ignoring NaN; +inf and -inf where there are none."""
    axes = np.ascontiguousarray(positions.T)
    return np.array([np.fmin.reduce(axes, 1, initial=np.inf), np.fmax.reduce(axes, 1, initial=-np.inf)])


def pack_block(columns: Columns | Sequence[Columns], count: int, bounds: Any) -> Block:
    """A block from the columns of one stage, or from a list with the columns of each stage.

    `bounds` is (2, 3), relative to the origin, and must contain the positions as they will be decoded.
    """
    if count > MAX_BLOCK_SPLATS:
        raise LimitError(f"a block holds at most {MAX_BLOCK_SPLATS:,} splats, not {count:,}")
    stages = [columns] if isinstance(columns, Mapping) else columns
    # Identical splats would pack so well that readers took a large file of them for a bomb.
    least = count * (_BYTES_PER_SPLAT + _BYTES_PER_EXTRA * sum(map(len, stages))) // MAX_RATIO
    schema, sizes, buffers = pack_columns(stages, least=least)
    box = tuple(np.reshape(bounds, 6).astype(np.float32).tolist())
    return Block(b"".join([varint(count), *buffers]), count, box, schema, tuple(sizes))


def encode_block(
    stages: Sequence[Stage], splats: Splats, ready: Mapping[int, Columns] | None = None
) -> Block:
    """A block from splats, through bound stages. `ready` has the columns of stages that have already run."""
    columns = [ready[i] if ready and i in ready else stage.encode(splats) for i, stage in enumerate(stages)]
    positions = splats.positions
    for stage, own in zip(stages, columns, strict=True):
        if "positions" in stage.attributes and not stage.keeps_bounds:
            arrays = {name: as_array(column) for name, column in own.items()}
            positions = stage.arrays(arrays, len(splats))["positions"]
    unpacked = sum(as_array(column).nbytes for own in columns for column in own.values())
    if unpacked > _unpacked_limit(len(splats), len(splats.extras)):
        raise LimitError(f"the stages give {unpacked:,} bytes for {len(splats):,} splats, too many for .spk")
    return pack_block(columns, len(splats), position_bounds(positions))


def decode_block(stages: Sequence[Stage], schema: Schema, data: np.ndarray, header: Header) -> Splats:
    """The splats in a block's bytes, through bound stages. Raises `ValueError` on a fault."""
    count, offset = read_varint(data, 0)
    if count > MAX_BLOCK_SPLATS:
        raise ValueError(f"it claims {count:,} splats")
    columns = unpack_columns(data, offset, schema, _unpacked_limit(count, len(header.extras)))
    arrays: dict[str, Any] = {}
    for stage, own in zip(stages, columns, strict=True):
        arrays |= stage.arrays(own, count)
    splats = Splats(**arrays, meta=header.meta)
    if {name: column.dtype for name, column in splats.extras.items()} != header.extras:
        raise ValueError("its extra columns are not those of the header")
    if len(splats) != count:
        raise ValueError(f"it decodes to {len(splats):,} splats, not {count:,}")
    return splats


def _unpacked_limit(count: int, extras: int) -> int:
    return _BYTES_PER_BLOCK + count * (_BYTES_PER_SPLAT + _BYTES_PER_EXTRA * extras)
