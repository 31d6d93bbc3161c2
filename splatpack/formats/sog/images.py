"""A SOG's lossless WebP images, and where their pixels wait while they are not compressed."""

from __future__ import annotations

import io
import math
import weakref
from collections.abc import Callable
from typing import IO

import numpy as np

from splatpack.errors import FormatError, LimitError, OptionError
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.resources import memory_budget
from splatpack.runtime.scratch import scratch_file

MAX_SPLATS = 13_000**2
"""Pillow refuses larger images."""

EFFORTS = ((0, 50), (1, 30), (4, 75), (5, 90), (6, 100))
"""libwebp's method and quality for each effort. Past the second, much more time buys few bytes."""

USUAL_EFFORT = 1
DECODING_BYTES, ENCODING_BYTES = 28, 40
"""Peak memory for each pixel of an image, which libwebp can only take whole."""


def images_at_once(name: str, count: int, bytes_per_pixel: int) -> int:
    """How many images of `count` splats the memory budget lets libwebp work on. Refuses if none."""
    if count > MAX_SPLATS:
        raise LimitError(
            f"{name}: one SOG holds up to {MAX_SPLATS:,} splats; use streamed SOG (lod-meta.json)"
        )
    needed = count * bytes_per_pixel
    if needed < 1 << 25:  # Too little to be worth asking the system.
        return 4
    if needed > 0.85 * memory_budget():
        raise LimitError(
            f"{name}: a SOG of {count:,} splats needs about {needed / 0.85e9:.2f} GB for one image; raise "
            "--memory, or use streamed SOG (lod-meta.json)"
        )
    return max(1, memory_budget() // 2 // needed)


def image_shape(count: int, widest: float = math.inf) -> tuple[int, int]:
    """Height and width in multiples of four: nearly square, unless that is wider than `widest`."""
    width = 4 * max(1, math.ceil(min(math.sqrt(count), widest) / 4))
    return 4 * max(1, math.ceil(count / width / 4)), width


def check_effort(effort: int) -> None:
    if isinstance(effort, float) or effort not in range(len(EFFORTS)):
        raise OptionError(f"the WebP effort is 0 to {len(EFFORTS) - 1}, not {effort!r}")


def encode_webp(pixels: np.ndarray, effort: int) -> bytes:
    """A (height, width, 4) image, exactly: `exact` keeps the colour under alpha 0."""
    from PIL import Image, WebPImagePlugin  # noqa: F401 (naming the plugin spares importing all others)

    method, quality = EFFORTS[effort]
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, "WEBP", lossless=True, exact=True, method=method, quality=quality)
    return data.getvalue()


def decode_webp(
    data: bytes, fits: Callable[[int, int], bool], error: Callable[[str], FormatError]
) -> np.ndarray:
    """The (height, width, 4) pixels of an image whose width and height pass `fits`, which is asked first."""
    from PIL import Image, WebPImagePlugin

    try:
        image = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
        if not fits(*image.size):
            raise error(f"is {image.width} × {image.height} pixels, which does not fit meta.json")
        return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
    except (OSError, EOFError, SyntaxError, Image.DecompressionBombError) as failure:
        raise error(f"is not a readable WebP image ({failure})") from failure


class Pixels:
    """One image's pixels as (n, 4) rows: appended in turn, then read by range on any thread.

    They go to a scratch file when `total`, the bytes of all the images, would crowd the memory budget.
    """

    def __init__(self, total: int) -> None:
        self._pieces: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        if total > 1 << 24 and total > memory_budget() // 6:
            self._file = scratch_file()
            weakref.finalize(self, self._file.close)

    def append(self, rows: np.ndarray) -> None:
        if self._file is None:
            self._pieces.append(rows)
        else:
            self._file.write(np.ascontiguousarray(rows).data)

    def finish(self) -> Pixels:
        if self._file is not None:
            self._file.flush()
            self._reader = InputFile(self._file)
        elif len(self._pieces) != 1:
            self._pieces = [np.concatenate([np.empty((0, 4), np.uint8), *self._pieces])]
        return self

    def read(self, start: int, count: int) -> np.ndarray:
        if self._file is None:
            return self._pieces[0][start : start + count]
        return self._reader.array(4 * start, 4 * count).reshape(-1, 4)

    def close(self) -> None:
        self._pieces = []
        if self._file is not None:
            self._file.close()
