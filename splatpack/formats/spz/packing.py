"""Compresses SPZ's streams side by side, a part of each at a time, and joins them into a file."""

from __future__ import annotations

import shutil
import struct
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import IO, Any

import numpy as np

from splatpack.formats.spz import layout as spz
from splatpack.runtime.deflate import zlib as fast_zlib
from splatpack.runtime.resources import thread_count
from splatpack.runtime.scratch import scratch_file
from splatpack.runtime.threads import imap

Part = Callable[[], dict[str, np.ndarray]]
"""Gives some splats' bytes in each stream."""

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LAST_DEFLATE_BLOCK = b"\x03\0"
_MAX_ZSTD_THREADS = 8
_MOST_PARSED_SH = 1 << 24


def write_zstd(
    file: IO[bytes],
    head: bytes,
    raw_sizes: dict[str, int],
    parts: Iterable[Part],
    level: int | None,
    tight: bool,
) -> dict[str, int]:
    """Version 4, after its header and extensions in `head`. Gives each stream's size."""
    with ExitStack() as stack:
        spools = {name: stack.enter_context(scratch_file()) for name in raw_sizes}
        make = _TightPacker if tight else _zstd_packer
        packers = {name: make(name, size, level) for name, size in raw_sizes.items()}

        def pack(streams: dict[str, np.ndarray], name: str) -> None:
            spools[name].write(packers[name].compress(streams[name].data))

        for streams in imap(lambda part: part(), parts):
            # A fast packer has zstd's own threads. SH, the last stream, takes longest.
            list(imap(partial(pack, streams), reversed(packers), ahead=len(packers) if tight else 1))
        for name, packer in packers.items():
            spools[name].write(packer.flush())
        file.write(
            head + b"".join(spz.STREAM_SIZES.pack(spools[name].tell(), raw_sizes[name]) for name in spools)
        )
        return _append(file, spools)


def _zstd_packer(stream: str, size: int, level: int | None) -> Any:
    import zstandard

    tuning: dict[str, int] = {"window_log": 22, "job_size": 1 << 23}
    if level is None:
        # Only positions and SH have repeats worth finding: short ones in the first, long runs in the second.
        level, tuning = 1, {"window_log": 19, "job_size": 1 << 21}
        tuning |= (
            {"hash_log": 12, "min_match": 4} if stream == "positions" else {"hash_log": 10, "min_match": 7}
        )
    # With one worker or more, zstd's output does not depend on how many there are.
    threads = min(thread_count(), _MAX_ZSTD_THREADS) if stream == "sh" else 1
    settings = zstandard.ZstdCompressionParameters.from_level(
        level, source_size=size, threads=threads, write_checksum=True, **tuning
    )
    return zstandard.ZstdCompressor(compression_params=settings).compressobj(size)


class _TightPacker:
    """Parses for the fewest bits, and gives each part entropy codes of its own."""

    def __init__(self, stream: str, size: int, level: int | None) -> None:
        import zstandard

        tuning = {"min_match": 3, "window_log": 18, "chain_log": 18, "hash_log": 18, "search_log": 3}
        if stream == "sh":
            tuning = {"min_match": 4, "window_log": 23, "chain_log": 22, "hash_log": 21}
            if level is None:  # Level 19 takes twice as long as 16, and 16 nine times as long as 12.
                level, tuning["min_match"] = (16, 4) if size <= _MOST_PARSED_SH else (12, 7)
        settings = zstandard.ZstdCompressionParameters.from_level(
            level or 19, source_size=size, write_checksum=True, **tuning
        )
        self._packer = zstandard.ZstdCompressor(compression_params=settings).compressobj(size)
        self._end_block, self.flush = zstandard.COMPRESSOBJ_FLUSH_BLOCK, self._packer.flush

    def compress(self, part: memoryview) -> bytes:
        return self._packer.compress(part) + self.flush(self._end_block)


def write_gzip(
    file: IO[bytes], head: bytes, tail: bytes, names: Iterable[str], parts: Iterable[Part], level: int | None
) -> dict[str, int]:
    """Versions 2 and 3: one gzip member, joined from pieces that each end on a byte boundary."""
    deflate = partial(_deflate, level)
    with ExitStack() as stack:
        spools = {name: stack.enter_context(scratch_file()) for name in names}
        checks: dict[str, list[tuple[int, int]]] = {name: [] for name in spools}
        for pieces in imap(lambda part: {name: deflate(raw.data) for name, raw in part().items()}, parts):
            for name, spool in spools.items():
                spool.write(pieces[name][0])
                checks[name].append(pieces[name][1])
        (first, head_check), (last, tail_check) = deflate(memoryview(head)), deflate(memoryview(tail))
        file.write(_GZIP_HEADER + first)
        sizes = _append(file, spools)
    checksum = length = 0
    for piece_sum, piece_length in [head_check, *chain.from_iterable(checks.values()), tail_check]:
        checksum, length = fast_zlib.crc32_combine(checksum, piece_sum, piece_length), length + piece_length
    file.write(last + _LAST_DEFLATE_BLOCK + struct.pack("<II", checksum, length % 2**32))
    return sizes


def _deflate(level: int | None, raw: memoryview) -> tuple[bytes, tuple[int, int]]:
    """A piece of a deflate stream, with the checksum and length of what it holds."""
    if level is None:
        packer: Any = fast_zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
    else:
        packer = zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
    return packer.compress(raw) + packer.flush(zlib.Z_SYNC_FLUSH), (fast_zlib.crc32(raw), raw.nbytes)


def _append(file: IO[bytes], spools: dict[str, IO[bytes]]) -> dict[str, int]:
    sizes = {name: spool.tell() for name, spool in spools.items()}
    for spool in spools.values():
        spool.seek(0)
        shutil.copyfileobj(spool, file, 1 << 20)
    return sizes
