"""The bytes of the `.spk` container, as docs/spk-format.md specifies them: records, preamble and index."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from splatpack.runtime.deflate import zlib
from splatpack.runtime.inputs import InputFile

MAGIC = b"\x89SPK"
VERSION = 1

DESCRIPTION, TABLES, INDEX, BLOCK = b"D", b"T", b"I", b"B"
RECORD_HEAD = struct.Struct("<Ic")
CHECKSUM = struct.Struct("<I")
RECORD_OVERHEAD = RECORD_HEAD.size + CHECKSUM.size

MAX_DESCRIPTION_BYTES = 16 << 20
MAX_TABLE_BYTES = 128 << 20
MAX_RECORD_BYTES = 1 << 30

PAGE_HEAD = struct.Struct("<QQ")
"""The offsets of the next index page (0 if none) and of this page's first block."""
FLAT_ENTRY = np.dtype([("size", "<u4"), ("count", "<u4"), ("bounds", "<f4", (2, 3))])
TREE_ENTRY = np.dtype([*FLAT_ENTRY.descr, ("parent", "<i4"), ("children", "<u4"), ("error", "<f4")])
ENTRY = np.dtype([*TREE_ENTRY.descr, ("offset", "<i8")])
"""A block's index entry in memory. `offset` and `size` span its whole record. In a flat file every block
is a root (`parent` is -1) and a leaf (`children` is 0)."""

_PREAMBLE = struct.Struct("<4sIQQQQ")
PREAMBLE_SIZE = _PREAMBLE.size + CHECKSUM.size


class DamageError(ValueError):
    """A part of the file fails its checksum or contradicts another. The message says how."""


class Preamble(NamedTuple):
    size: int
    splats: int
    """In the leaves alone, for a file with a tree."""
    blocks: int
    index_offset: int

    def pack(self) -> bytes:
        body = _PREAMBLE.pack(MAGIC, VERSION, *self)
        return body + CHECKSUM.pack(zlib.crc32(body))


def read_preamble(file: InputFile) -> Preamble | None:
    """The preamble, or None if it fails its checksum. Refuses other formats and newer versions."""
    if not MAGIC.startswith(file.head(len(MAGIC))):
        raise file.error("not a .spk file")
    data = file.read(0, PREAMBLE_SIZE)
    if (zlib.crc32(data[: _PREAMBLE.size]),) != CHECKSUM.unpack_from(data, _PREAMBLE.size):
        return None
    _, version, *numbers = _PREAMBLE.unpack_from(data)
    if version != VERSION:
        raise file.error(f"is .spk version {version}, and this splatpack reads version {VERSION}")
    return Preamble(*numbers)


def frame_record(kind: bytes, payload: bytes) -> tuple[bytes, bytes, bytes]:
    """The three pieces of a record: head, payload and checksum."""
    head = RECORD_HEAD.pack(len(payload), kind)
    return head, payload, CHECKSUM.pack(zlib.crc32(payload, zlib.crc32(head)))


def peek_record(file: InputFile, offset: int) -> tuple[bytes, int]:
    """The kind and whole size that the record at `offset` claims."""
    if offset + RECORD_OVERHEAD > file.size:
        raise DamageError("it is past the end of the file")
    length, kind = RECORD_HEAD.unpack(file.read(offset, RECORD_HEAD.size))
    return kind, length + RECORD_OVERHEAD


def read_record(file: InputFile, offset: int, kind: bytes, size: int | None = None) -> np.ndarray:
    """A record's payload, once it has passed its checksum. With `size` given, this is one read."""
    size = peek_record(file, offset)[1] if size is None else size
    if offset + size > file.size:
        raise DamageError("it runs past the end of the file")
    if not RECORD_OVERHEAD <= size <= MAX_RECORD_BYTES:
        raise DamageError(f"it claims {size:,} bytes")
    record: Any = file.array(offset, size)
    if (zlib.crc32(record[: -CHECKSUM.size]),) != CHECKSUM.unpack_from(record, size - CHECKSUM.size):
        raise DamageError("it fails its checksum")
    if RECORD_HEAD.unpack_from(record) != (size - RECORD_OVERHEAD, kind):
        raise DamageError("another record stands in its place")
    return record[RECORD_HEAD.size : -CHECKSUM.size]
