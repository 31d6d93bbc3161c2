"""Takes a valid file apart, so that a change deep inside gets past its checksums and its compression.

A mutator is a function from a `random.Random` to the bytes of a changed file.
"""

import gzip
import io
import struct
import zipfile
import zlib
from functools import partial

import numpy as np
import zstandard
from PIL import Image

from splatpack.codec.columns import column_spans, read_varint, varint
from splatpack.formats.spk import layout as spk
from splatpack.formats.spk.reader import SpkSource
from splatpack.runtime.inputs import InputFile
from tests.fuzz.mutations import INTEGERS, mutate_bytes, mutate_in_place, mutate_json, mutate_text

_zstd = zstandard.ZstdCompressor(1).compress


def mutator_of(data):
    """Changes any layer of the file, the outermost included."""
    for signature, take_apart in _CONTAINERS.items():
        if data.startswith(signature):
            return either(*take_apart(data), (1, partial(mutate_bytes, data)))
    if data.startswith((b'{"', b'[{"', b"{\n")):
        return partial(mutate_json, data)
    return partial(mutate_text if data.isascii() and b"\0" not in data else mutate_bytes, data)


def either(*weighted):
    weights, mutators = zip(*weighted, strict=True)
    return lambda rng: rng.choices(mutators, weights)[0](rng)


def one_of(pieces, join, mutator=mutator_of, weights=None):
    """Changes one of the pieces, and gives `join` of them all."""
    mutators = [mutator(piece) for piece in pieces]

    def mutate(rng):
        [n] = rng.choices(range(len(pieces)), weights)
        return join([*pieces[:n], mutators[n](rng), *pieces[n + 1 :]])

    return mutate


def index_first(names):
    """Weights that give an index as many changes as all the files that it lists."""
    return [len(names) if name.endswith((".json", ".gltf")) else 1 for name in names]


def _raw(data):
    return partial(mutate_bytes, data)


def _ply(data):
    cut = data.index(b"end_header\n") + len(b"end_header\n")
    header, body = data[:cut], data[cut:]
    yield 4, lambda rng: mutate_text(header, rng) + body
    yield 3, one_of([body], lambda bodies: header + bodies[0])


def _npy(data):
    cut = 10 + int.from_bytes(data[8:10], "little")

    def join(pieces):
        return data[:8] + struct.pack("<H", len(pieces[0])) + b"".join(pieces)

    yield 6, one_of([data[10:cut], data[cut:]], join, weights=[2, 1])


def _ksplat(data):
    """Its two headers are mostly padding."""
    pieces = [data[:48], data[48:4096], data[4096:4140], data[4140:5120], data[5120:]]
    yield 8, one_of(pieces, b"".join, lambda piece: partial(mutate_in_place, piece), [2, 0, 4, 0, 2])


def _gzip(data):
    body = gzip.decompress(data)
    if not body.startswith(b"NGSP"):
        yield 6, one_of([body], lambda pieces: gzip.compress(pieces[0], 1, mtime=0))
        return
    yield 6, one_of([body[:16], body[16:]], lambda pieces: gzip.compress(b"".join(pieces), 1, mtime=0), _raw)


def _zstd_frame(data):
    yield 6, one_of([zstandard.decompress(data)], lambda pieces: _zstd(pieces[0]), _raw)


def _spz(data):
    if data[4] < 4:
        return
    start = int.from_bytes(data[16:20], "little")
    offset, streams = start + 16 * data[15], []
    for size, length in struct.iter_unpack("<QQ", data[start:offset]):
        streams.append(zstandard.decompress(data[offset : offset + size], length))
        offset += size

    def join(pieces, honest):
        frames = [_zstd(stream) for stream in pieces[1:]]
        sizes = zip(frames, pieces[1:] if honest else streams, strict=True)
        return b"".join([pieces[0], *(struct.pack("<QQ", len(f), len(raw)) for f, raw in sizes), *frames])

    for honest in (True, False):
        yield (
            2,
            one_of([data[:start], *streams], partial(join, honest=honest), _raw, [6, *[1] * len(streams)]),
        )


def _zip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names, method = archive.namelist(), archive.infolist()[0].compress_type
        members = [archive.read(name) for name in names]

    def join(members, names=names):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, member in zip(names, members, strict=True):
                archive.writestr(zipfile.ZipInfo(name), member, method, 1)
        return file.getvalue()

    def shuffle(rng):
        """One member under another name, or with another's content."""
        n, changed, renamed = rng.randrange(len(names)), list(members), list(names)
        changed[n] = rng.choice([members[n], *members])
        renamed[n] = rng.choice([names[n], f"a/{names[n]}", "x.npy", ".npy", "y.npy", "red.npy"])
        return join(changed, renamed if renamed[n] not in names else names)

    directory = data.index(b"PK\1\2")
    yield 8, one_of(members, join, weights=index_first(names))
    yield 1, shuffle
    yield 2, lambda rng: data[:directory] + mutate_in_place(data[directory:], rng)


def _webp(data):
    pixels = np.asarray(Image.open(io.BytesIO(data)).convert("RGBA"))

    def mutate(rng):
        changed = np.frombuffer(mutate_in_place(pixels.tobytes(), rng), np.uint8).reshape(pixels.shape)
        if rng.random() < 0.3:
            changed = np.resize(changed, (rng.choice([1, 3, 40]), rng.choice([1, 7, 192, 512]), 4))
        Image.fromarray(changed).save(
            file := io.BytesIO(), "WEBP", lossless=True, exact=True, method=0, quality=0
        )
        return file.getvalue()

    yield 1, mutate


def _glb(data):
    cut = 20 + int.from_bytes(data[12:16], "little")

    def join(pieces):
        chunks = zip(pieces, (b"JSON", b"BIN\0"), strict=True)
        body = b"".join(struct.pack("<I4s", len(piece), kind) + piece for piece, kind in chunks)
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body

    yield 8, one_of([data[20:cut], data[cut + 8 :]], join, weights=[3, 1])


class _Spk:
    """A `.spk` as its description, and the unpacked columns of its tables and of each block."""

    def __init__(self, data):
        source = SpkSource(InputFile(io.BytesIO(data)))
        self.data, self.index, self.tree = data, source.index, source.description.tree
        self.records, offset = [], spk.PREAMBLE_SIZE
        while offset < len(data):
            self.records.append((offset, offset := offset + spk.peek_record(source.file, offset)[1]))
        payloads = [data[start + 5 : stop - 4] for start, stop in self.records if data[start + 4] != ord("I")]
        schemas = [source.description.tables, *[source.description.columns] * len(self.index)]
        widths = [1, *(sum(map(len, schema)) for schema in schemas)]
        self.columns = [_unpack(payloads[n], n > 1, width) for n, width in enumerate(widths)]
        self.packed = [_pack(columns) for columns in self.columns]

    def join(self, packed, counts):
        records = [_record(spk.DESCRIPTION, packed[0]), _record(spk.TABLES, packed[1])]
        blocks = [_record(spk.BLOCK, varint(n) + block) for n, block in zip(counts, packed[2:], strict=True)]
        entries = np.zeros(len(blocks), spk.TREE_ENTRY if self.tree else spk.FLAT_ENTRY)
        entries[...] = self.index[list(entries.dtype.names)]
        entries["size"], entries["count"] = [len(block) for block in blocks], counts
        body = spk.PREAMBLE_SIZE + sum(map(len, records))
        first = body + self.tree * (spk.RECORD_OVERHEAD + spk.PAGE_HEAD.size + entries.nbytes)
        page = _record(spk.INDEX, spk.PAGE_HEAD.pack(0, first) + entries.tobytes())
        rest = b"".join([*records, page, *blocks] if self.tree else [*records, *blocks, page])
        size, splats = spk.PREAMBLE_SIZE + len(rest), int(entries["count"][self.index["children"] == 0].sum())
        return spk.Preamble(size, splats, len(blocks), body if self.tree else size - len(page)).pack() + rest

    def with_column(self, record, rng):
        record = rng.randrange(2, len(self.columns)) if record is None else record
        columns, packed = list(self.columns[record]), list(self.packed)
        if columns:
            n = rng.randrange(len(columns))
            columns[n] = (mutate_bytes if record else mutate_json)(columns[n], rng)
        packed[record] = _pack(columns)
        return self.join(packed, self.index["count"].tolist())

    def with_count(self, rng):
        counts = self.index["count"].tolist()
        n = rng.randrange(len(counts))
        counts[n] = rng.choice([counts[n] + 1, counts[n] - 1, rng.choice(INTEGERS)]) % 2**32
        return self.join(self.packed, counts)

    def resealed(self, rng):
        """Any bytes of one record, or of the preamble, under a checksum that holds."""
        indexes = [span for span in self.records if self.data[span[0] + 4] == ord("I")]
        start, stop = rng.choice([(0, spk.PREAMBLE_SIZE), rng.choice(indexes), rng.choice(self.records)])
        record = mutate_in_place(self.data[start : stop - 4], rng)
        return self.data[:start] + record + spk.CHECKSUM.pack(zlib.crc32(record)) + self.data[stop:]


def _record(kind, payload):
    return b"".join(spk.frame_record(kind, payload))


def _unpack(payload, counted, width):
    array = np.frombuffer(payload, np.uint8)
    spans = column_spans(array, read_varint(array, 0)[1] if counted else 0, width)
    return [zstandard.decompress(payload[a:b]) if packed else payload[a:b] for a, b, packed in spans]


def _pack(columns):
    frames = [_zstd(column) for column in columns]
    return b"".join([*(varint(len(frame) << 1 | 1) for frame in frames), *frames])


def _spk(data):
    file = _Spk(data)
    yield from ((weight, partial(file.with_column, record)) for weight, record in ((6, 0), (2, 1), (6, None)))
    yield 0.5, file.with_count
    yield 5, file.resealed


_CONTAINERS = {
    b"ply\n": _ply,
    b"\x93NUMPY": _npy,
    b"\0\1\0\0\1": _ksplat,
    b"\x1f\x8b": _gzip,
    b"\x28\xb5\x2f\xfd": _zstd_frame,
    b"NGSP": _spz,
    b"PK\3\4": _zip,
    b"RIFF": _webp,
    b"glTF": _glb,
    spk.MAGIC: _spk,
}
