"""Renders as image files, and photos as arrays."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from splatpack.errors import FormatError
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import Location

ERROR_RANGE = 0.125
"""The error that an error image shows as white."""

_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"compress_level": 3},
    "webp": {"quality": 90},
    "jpeg": {"quality": 92},
}
_HEAT = np.array([[0, 0, 0], [0.25, 0.05, 0.45], [0.8, 0.2, 0.3], [1, 0.7, 0.1], [1, 1, 1]])


def to_bytes(image: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as uint8, clipped and rounded."""
    return image if image.dtype == np.uint8 else (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)


def encode_image(image: np.ndarray, format: str = "png") -> bytes:
    """An (h, w, 3) or (h, w, 4) image, in 0..1 or uint8, as a "png", "webp" or "jpeg" file."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(to_bytes(image)).save(file, format, **_OPTIONS[format])
    return file.getvalue()


def write_animation(file: IO[bytes], images: Iterable[np.ndarray], frames_a_second: float) -> None:
    """A WebP that loops for ever."""
    from PIL import Image

    first, *others = (Image.fromarray(to_bytes(image)) for image in images)
    duration = round(1000 / frames_a_second)
    first.save(
        file, "webp", save_all=True, append_images=others, duration=duration, quality=85, method=2, kmax=1
    )


def error_image(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each pixel's largest channel error, in `heat_colours` that reach white at `ERROR_RANGE`."""
    errors = abs(first - second)
    largest = np.maximum(np.maximum(errors[..., 0], errors[..., 1]), errors[..., 2])
    return heat_colours(largest / ERROR_RANGE)


def heat_colours(shares: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 as uint8 RGB, from black through red and yellow to white."""
    palette = np.stack(
        [np.interp(np.arange(256), np.linspace(0, 255, len(_HEAT)), part) for part in _HEAT.T], 1
    )
    return to_bytes(palette).take(to_bytes(shares), axis=0)


def read_photo(location: Location, background: Any = 0.0, size: tuple[int, int] | None = None) -> np.ndarray:
    """(h, w, 3) float32 in 0..1, over `background` where it is transparent, resampled to `size` (w, h).

    Pixels stay as they are stored, whatever EXIF says of their orientation, as in COLMAP and the trainer.
    """
    from PIL import Image

    with InputFile(location) as file:
        try:
            with Image.open(file.stream()) as image:
                mode = "F" if image.mode.startswith("I") else "RGBA" if image.has_transparency_data else "RGB"
                pixels = np.asarray(image.convert(mode).resize(size or image.size))
        except (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
            raise FormatError(f"{file.name}: cannot be read as an image") from error
    if mode == "F":
        return np.repeat(pixels[..., None].clip(0, 65535) / 65535, 3, axis=2)
    colours = pixels.astype(np.float32) / 255
    if colours.shape[2] == 3:
        return colours
    return colours[..., :3] * colours[..., 3:] + np.asarray(background, np.float32) * (1 - colours[..., 3:])
