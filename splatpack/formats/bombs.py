"""Refusing small files that ask for far more memory than any real scene of their size.

Below a fixed size, any ratio passes. `.spk` has limits of its own, which its specification states.
"""

from __future__ import annotations

from collections.abc import Callable

from splatpack.errors import FormatError

FREE_BYTES = 1 << 27
MAX_RATIO = 200
"""Of unpacked to packed bytes. Real PLYs stay under 10, and the streams of an SPZ reach about 30."""
FREE_SPLATS = 1 << 20
MAX_SPLATS_PER_BYTE = 16

Error = Callable[[str], FormatError]


def is_bomb(unpacked: int, packed: int, ratio: int = MAX_RATIO) -> bool:
    return unpacked > max(FREE_BYTES, ratio * packed)


def check_unpacked(error: Error, unpacked: int, packed: int, ratio: int = MAX_RATIO) -> None:
    """Refuse `packed` bytes that inflate to `unpacked`."""
    if is_bomb(unpacked, packed, ratio):
        raise error(f"unpacks to over {ratio} times its size: a decompression bomb, not a scene")


def check_splats(error: Error, count: int, size: int) -> None:
    """Refuse `count` splats from `size` bytes, as packing or placing the same data again and again gives."""
    if count > max(FREE_SPLATS, MAX_SPLATS_PER_BYTE * size):
        raise error(f"makes {count:,} splats of {size:,} bytes, which no real scene does")
