"""Reads SPZ's two containers piece by piece: one gzip member, or a zstd frame for each stream."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import IO, Any

import numpy as np

from splatpack.formats.bombs import is_bomb
from splatpack.formats.spz import layout as spz
from splatpack.runtime import deflate
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.scratch import scratch_file
from splatpack.runtime.threads import available_threads, imap

MAX_EXTENSION_BYTES = 1 << 26
MAX_EXTENSIONS = 1 << 12

_PIECE = 1 << 20
_SPOOL_IN_MEMORY = 1 << 26


class _Stream:
    """Exact reads from a decompressor, whose faults become `FormatError`."""

    def __init__(self, file: InputFile, reader: Any, faults: tuple[Any, ...] = ()) -> None:
        self._file, self._reader, self._faults = file, reader, faults

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise self._file.error("cut short in its compressed data") from None
        except self._faults as error:
            raise self._file.error(f"has damaged compressed data ({error})") from None

    def read_some(self, length: int) -> bytes:
        with self._checked():
            return self._reader.read(length)

    def read(self, length: int) -> np.ndarray:
        data, done = np.empty(length, np.uint8), 0
        with self._checked():
            while done < length:
                if not (count := self._reader.readinto(data[done:].data)):
                    raise self._file.error("cut short: it holds fewer splats than its header promises")
                done += count
        return data

    def pieces(self, length: int) -> Iterator[np.ndarray]:
        return (self.read(min(_PIECE, length - done)) for done in range(0, length, _PIECE))


class SpzContainer:
    """The checked header of the SPZ data in a range of a file, and its streams."""

    def __init__(self, file: InputFile, offset: int, length: int) -> None:
        self._file, self._offset, self._length = file, offset, length
        body = self._open_body()
        head = body.read_some(spz.HEADER.size)
        if len(head) < spz.HEADER.size or not head.startswith(spz.MAGIC):
            cut = spz.MAGIC.startswith(head[:4])
            raise file.error("cut short in its header" if cut else "is not SPZ")
        _, self.version, self.count, self.sh_degree, self.fractional_bits, self.flags, streams = (
            spz.HEADER.unpack(head)
        )
        if not 1 <= self.version <= 4:
            raise file.error(f"is SPZ version {self.version}; splatpack reads versions 1 to 4")
        if (
            self.sh_degree > 4
            or self.count > spz.MAX_COUNT
            or (self.version > 1 and self.fractional_bits > 30)
        ):
            raise file.error("has an impossible splat count, SH degree or position format in its header")
        self.widths = spz.stream_widths(self.version, self.sh_degree)
        self._raw_bytes = self.count * sum(self.widths.values())
        if is_bomb(self._raw_bytes, length):
            raise file.error(
                f"promises {self.count:,} splats in {length:,} bytes: cut short, or a decompression bomb"
            )
        self.leaves: np.ndarray | None = None
        """Which rows are not the merged parents of Spark's level-of-detail tree."""
        self.extensions: dict[int, bytes] = {}
        if self.version == 4:
            self._read_table(streams)
        elif self.flags & (spz.HAS_EXTENSIONS | spz.LOD_TREE):
            for _ in body.pieces(self._raw_bytes):
                pass
            self._parse_extensions(self._read_tail(body))

    def _range(self, start: int, length: int) -> IO[bytes]:
        if start + length > self._length:
            raise self._file.error(f"cut short: needs {start + length:,} bytes, has {self._length:,}")
        return self._file.stream(self._offset + start, length)

    def _open_body(self) -> _Stream:
        stored = self._range(0, self._length)
        self._gzipped = stored.read(2) == b"\x1f\x8b"
        stored.seek(0)
        if not self._gzipped:
            return _Stream(self._file, stored)
        faults = deflate.gzip.BadGzipFile, deflate.zlib.error, zlib.error
        return _Stream(self._file, deflate.gzip.open(stored), faults)

    def _read_table(self, streams: int) -> None:
        if self._gzipped or self.flags & spz.LOD_TREE:
            raise self._file.error(
                "is SPZ version 4 inside gzip or with a level-of-detail tree: not supported"
            )
        header_end = spz.HEADER.size + spz.V4_TAIL.size
        (table_at,) = spz.V4_TAIL.unpack(self._range(spz.HEADER.size, spz.V4_TAIL.size).read())
        if not header_end <= table_at <= MAX_EXTENSION_BYTES:
            raise self._file.error(f"has its table of streams at the impossible offset {table_at:,}")
        if self.flags & spz.HAS_EXTENSIONS:
            self._parse_extensions(self._range(header_end, table_at - header_end).read())
        table = self._range(table_at, streams * spz.STREAM_SIZES.size).read()
        start, self._frames, raw_sizes = table_at + len(table), [], []
        for stored, raw in spz.STREAM_SIZES.iter_unpack(table):
            if raw:
                self._frames.append((start, stored))
                raw_sizes.append(raw)
            start += stored
        self._range(start, 0)
        if raw_sizes != [self.count * width for width in self.widths.values() if self.count]:
            raise self._file.error(f"has streams whose sizes do not fit {self.count:,} splats")

    def _read_tail(self, body: _Stream) -> bytes:
        """What follows the splats of versions 1 to 3. Reaching the end also checks the gzip checksum."""
        if self.flags & spz.LOD_TREE:
            childless = [piece.view("<u2") == 0 for piece in body.pieces(2 * self.count)]
            self.leaves = np.concatenate([np.empty(0, bool), *childless])
            for _ in body.pieces(4 * self.count):
                pass
        limit = MAX_EXTENSION_BYTES if self.flags & spz.HAS_EXTENSIONS else _PIECE
        tail = bytearray()
        while piece := body.read_some(_PIECE):
            tail += piece
            if len(tail) > limit:
                raise self._file.error(
                    f"has over {limit >> 20} MiB after its splats: damaged, or a decompression bomb"
                )
        return bytes(tail) if self.flags & spz.HAS_EXTENSIONS else b""

    def _parse_extensions(self, data: bytes) -> None:
        at = 0
        for _ in range(MAX_EXTENSIONS):
            if at == len(data):
                return
            kind, length = spz.EXTENSION.unpack(data[at : at + 8].ljust(8, b"\xff"))
            at += spz.EXTENSION.size + length
            if at > len(data):
                raise self._file.error("cut short in its extension records")
            self.extensions[kind] = data[at - length : at][:64]
        raise self._file.error(f"has {MAX_EXTENSIONS:,} or more extension records")

    def blocks(self, rows: int) -> Iterator[dict[str, np.ndarray]]:
        """The (n, width) bytes of each stream, `rows` splats at a time."""
        with ExitStack() as stack, self._streams() as streams:
            readers = [_runs(streams[name], self.count, width, rows) for name, width in self.widths.items()]
            if self.version < 4:
                # The streams lie one after another, so all but the last are unpacked first and set aside.
                *early, _ = self.widths.values()
                files = None if self.count * sum(early) <= _SPOOL_IN_MEMORY else stack
                readers[:-1] = [self._set_aside(streams["positions"], width, rows, files) for width in early]
            for runs in zip(*readers, strict=True):
                yield dict(zip(self.widths, runs, strict=True))

    def unpack(self, use: Callable[[str, int, np.ndarray], None]) -> None:
        """Call `use(stream, first row, (n, width) bytes)` on the pool for every piece of every stream.

        Unlike `blocks`, this sets nothing aside, and decompresses version 4's streams side by side.
        """

        def calls(name: str) -> Iterator[Callable[[], None]]:
            rows = _PIECE // self.widths[name]
            for number, run in enumerate(_runs(streams[name], self.count, self.widths[name], rows)):
                yield partial(use, name, number * rows, run)

        def whole(name: str) -> None:
            for call in calls(name):
                call()

        with self._streams() as streams:
            # This thread decompresses the widest stream, which would keep any one task busy the longest.
            widest = max(self.widths, key=self.widths.__getitem__)
            apart = [name for name in self.widths if name != widest] if self.version == 4 else []
            in_turn = (call for name in self.widths if name not in apart for call in calls(name))
            tasks: Iterator[Callable[[], None]] = chain((partial(whole, name) for name in apart), in_turn)
            for _ in imap(lambda task: task(), tasks, ahead=len(apart) + 2 * available_threads()):
                pass

    @contextmanager
    def _streams(self) -> Iterator[dict[str, _Stream]]:
        """Each stream, to be read to its end. Before version 4 they are one object, read in their order."""
        if self.version < 4:
            body = self._open_body()
            body.read(spz.HEADER.size)
            yield dict.fromkeys(self.widths, body)
            self._read_tail(body)
            return
        import zstandard

        frames = self._frames or [(0, 0)] * len(self.widths)
        readers = [zstandard.ZstdDecompressor().stream_reader(self._range(*f), _PIECE // 2) for f in frames]
        streams = [_Stream(self._file, reader, (zstandard.ZstdError,)) for reader in readers]
        yield dict(zip(self.widths, streams, strict=True))
        if any(stream.read_some(1) for stream in streams):
            raise self._file.error("has more data than its header promises: damaged, or a decompression bomb")

    def stored_sizes(self) -> dict[str, int]:
        """The bytes that each stream takes in the file."""
        if self.version == 4:
            return {name: size for name, (_, size) in zip(self.widths, self._frames, strict=False)}
        raw_sizes = {name: self.count * width for name, width in self.widths.items()}
        if not self._gzipped:
            return raw_sizes
        # The standard library's inflater does not read ahead, so its place in the file is exact.
        inflater, stored, ends = zlib.decompressobj(16 + zlib.MAX_WBITS), self._range(0, self._length), []
        for left in (spz.HEADER.size, *raw_sizes.values()):
            while left and not inflater.eof and (data := inflater.unconsumed_tail or stored.read(1 << 16)):
                try:
                    left -= len(inflater.decompress(data, min(left, _PIECE)))
                except zlib.error as error:
                    raise self._file.error(f"has damaged compressed data ({error})") from None
            ends.append(stored.tell() - len(inflater.unconsumed_tail or inflater.unused_data))
        return dict(zip(raw_sizes, np.diff(ends).tolist(), strict=True))

    def _set_aside(
        self, body: _Stream, width: int, rows: int, files: ExitStack | None
    ) -> Iterator[np.ndarray]:
        """As `_runs`, but unpacked at once: into a scratch file that `files` closes, or into memory."""
        if files is None:
            table = body.read(self.count * width).reshape(self.count, width)
            return (table[start : start + rows] for start in range(0, self.count, rows))
        spool = files.enter_context(scratch_file())
        spool.writelines(piece.data for piece in body.pieces(self.count * width))
        spool.seek(0)
        return _runs(_Stream(self._file, spool), self.count, width, rows)


def _runs(stream: _Stream, count: int, width: int, rows: int) -> Iterator[np.ndarray]:
    """The next `count` rows of `width` bytes, `rows` at a time."""
    return (
        stream.read(min(rows, count - start) * width).reshape(-1, width) for start in range(0, count, rows)
    )
