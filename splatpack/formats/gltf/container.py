"""The JSON, buffers and accessors of a glTF or GLB file."""

from __future__ import annotations

import base64
import io
import struct
from collections.abc import Callable
from functools import cached_property
from urllib.parse import unquote

import numpy as np

from splatpack.formats.documents import MAX_JSON_BYTES, Document
from splatpack.runtime.inputs import InputFile

GLB_HEADER = struct.Struct("<4sII")
CHUNK_HEADER = struct.Struct("<I4s")
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}

_MAX_TEXT_BYTES = 1 << 28
"""A `.gltf` may carry its buffers inside, as base64."""
_MAX_BUFFERS = 512

Range = tuple[InputFile, int, int]
"""A file, an offset and a length."""


class Container:
    def __init__(self, file: InputFile) -> None:
        self.file, self._binary = file, None
        self.size = file.size
        """Bytes in this file and in the buffers opened so far."""
        self._opened: dict[str, InputFile] = {}
        if file.head(4) != b"glTF":
            self.document = Document.read(file, _MAX_TEXT_BYTES)
        else:
            _, version, total = GLB_HEADER.unpack(file.read(0, GLB_HEADER.size))
            if version != 2:
                raise file.error(f"is GLB version {version}; splatpack reads version 2")
            file.require(0, total)
            length, kind = CHUNK_HEADER.unpack(file.read(GLB_HEADER.size, CHUNK_HEADER.size))
            if kind != b"JSON" or length > MAX_JSON_BYTES:
                raise file.error(f"does not start with a JSON chunk of at most {MAX_JSON_BYTES:,} bytes")
            start = GLB_HEADER.size + CHUNK_HEADER.size
            self.document = Document.parse(file.read(start, length).rstrip(b"\0"), file.error)
            if (start := start + length) < total:
                length, kind = CHUNK_HEADER.unpack(file.read(start, CHUNK_HEADER.size))
                file.require(start + CHUNK_HEADER.size, length)
                self._binary = (file, start + CHUNK_HEADER.size, length) if kind == b"BIN\0" else None
        self._lists = {key: self.document.children(key) for key in ("buffers", "bufferViews", "accessors")}

    def _entry(self, kind: str, owner: Document, key: str) -> Document:
        return self._lists[kind][owner.integer(key, high=len(self._lists[kind]) - 1)]

    def accessor(self, owner: Document, key: str, *widths: int) -> Accessor:
        """The accessor whose number is `owner[key]`, which must have one of these numbers of components."""
        entry = self._entry("accessors", owner, key)
        if WIDTHS.get(entry.get("type", str)) not in widths:
            raise owner.fault(key, f"does not have {' or '.join(map(str, widths))} components")
        return Accessor(self, entry)

    def view(self, owner: Document) -> tuple[Range, int]:
        """The bytes of `owner`'s buffer view from its own offset on, and their stride or 0."""
        view = self._entry("bufferViews", owner, "bufferView")
        file, start, size = self._buffer(self._entry("buffers", view, "buffer"))
        offset = view.integer("byteOffset", 0, high=size)
        length = view.integer("byteLength", high=size - offset)
        skip = owner.integer("byteOffset", 0, high=length)
        return (file, start + offset + skip, length - skip), view.integer("byteStride", 0, high=1024)

    def _buffer(self, buffer: Document) -> Range:
        if "uri" not in buffer:
            if self._binary is None:
                raise buffer.fault("uri", "is missing, and the file has no binary chunk")
            return self._binary
        if (uri := buffer.get("uri", str)) not in self._opened:
            if uri.startswith("data:"):
                try:
                    data = io.BytesIO(base64.b64decode(uri.partition(";base64,")[2]))
                except ValueError as error:
                    raise buffer.fault("uri", f"is not valid base64 ({error})") from error
                data.name = f"{self.file.name}: an embedded buffer"
                self._opened[uri] = InputFile(data)
            elif len(self._opened) < _MAX_BUFFERS:
                self._opened[uri] = self.file.sibling(unquote(uri))
                self.size += self._opened[uri].size
            else:
                raise self.file.error(f"has more than {_MAX_BUFFERS} buffer files")
        file = self._opened[uri]
        file.require(0, buffer.integer("byteLength"))
        return file, 0, file.size

    def close(self) -> None:
        for file in self._opened.values():
            file.close()


class Accessor:
    """A table of numbers in a buffer, read by range on any thread."""

    def __init__(self, container: Container, entry: Document) -> None:
        self._entry, self._container = entry, container
        self.count, self.width = entry.integer("count"), WIDTHS[entry.get("type", str)]
        self.dtype = _component_type(entry)
        self._normalized = entry.get("normalized", bool, False) and self.dtype.kind != "f"
        self._read = (
            self._reader(entry, self.count, self.width, self.dtype) if "bufferView" in entry else None
        )

    @property
    def is_stored(self) -> bool:
        return self._read is not None or "sparse" in self._entry

    def _reader(
        self, owner: Document, count: int, width: int, dtype: np.dtype
    ) -> Callable[[int, int], np.ndarray]:
        (file, offset, length), stride = self._container.view(owner)
        size = width * dtype.itemsize
        stride = stride or size
        if stride < size or (count and (count - 1) * stride + size > length):
            raise owner.fault("bufferView", f"is too short for {count:,} elements")

        def read(start: int, rows: int) -> np.ndarray:
            data = file.array(offset + start * stride, max(0, (rows - 1) * stride + size))
            return np.ndarray((rows, width), dtype, data, 0, (stride, dtype.itemsize))

        return read

    @cached_property
    def _changes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a sparse accessor that differ from its buffer, or from zero, and their values."""
        sparse = self._entry.child("sparse")
        count, indices = sparse.integer("count", high=self.count), sparse.child("indices")
        rows = self._reader(indices, count, 1, _component_type(indices))(0, count)[:, 0]
        if (
            rows.dtype.kind != "u"
            or (rows[1:] <= rows[:-1]).any()
            or int(rows.max(initial=0)) >= max(self.count, 1)
        ):
            raise sparse.fault("indices", "do not rise within the accessor")
        read_values = self._reader(sparse.child("values"), count, self.width, self.dtype)
        return rows.astype(np.int64), read_values(0, count)

    def raw(self, start: int, count: int) -> np.ndarray:
        """(count, width) components as they are stored."""
        rows = self._read(start, count) if self._read else np.zeros((count, self.width), self.dtype)
        if "sparse" in self._entry:
            changed, values = self._changes
            first, last = np.searchsorted(changed, [start, start + count])
            rows[changed[first:last] - start] = values[first:last]
        return rows

    def values(self, start: int, count: int) -> np.ndarray:
        """(count, width) contiguous float32 numbers."""
        rows = np.ascontiguousarray(self.raw(start, count), np.float32)
        return np.maximum(rows / np.float32(np.iinfo(self.dtype).max), -1) if self._normalized else rows


def _component_type(entry: Document) -> np.dtype:
    if (code := entry.integer("componentType")) not in COMPONENTS:
        raise entry.fault("componentType", f"is the unknown {code}")
    return np.dtype(COMPONENTS[code])
