"""SOG version 3's "blind" images, which hold extra per-splat columns at up to four bytes a pixel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatpack.formats.documents import Document

MAX_BLIND_IMAGES = 64

_TYPES = {
    "u8": ("u1", 1),
    "u16": ("<u2", 2),
    "u24": ("<u4", 3),
    "u32": ("<u4", 4),
    "f16": ("<f2", 2),
    "f32": ("<f4", 4),
    "unorm8": ("u1", 1),
    "unorm16": ("<u2", 2),
}
_EXACT = ("u8", "u16", "u32", "f16", "f32")


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    image: int
    offset: int
    span: tuple[float, float] = (0.0, 1.0)

    @property
    def size(self) -> int:
        return _TYPES[self.type][1]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("<f4" if self.type.startswith("unorm") else _TYPES[self.type][0])

    def read(self, pixels: np.ndarray) -> np.ndarray:
        codes = pixels.view("<u4")[:, 0] >> 8 * self.offset & (256**self.size - 1)
        if self.type.startswith("unorm"):
            return self.span[0] + codes * ((self.span[1] - self.span[0]) / (256**self.size - 1))
        return codes.astype(f"<u{self.dtype.itemsize}").view(self.dtype)


def read_fields(images: list[Document]) -> Iterator[Field]:
    for number, image in enumerate(images):
        offset = 0
        for entry in image.children("fields"):
            if (kind := entry.get("type", str)) not in _TYPES:
                raise entry.fault("type", f"is {kind!r}, not one of {', '.join(_TYPES)}")
            low, high = entry.numbers("range", 2, [0, 1]).tolist()
            field = Field(entry.get("name", str), kind, number, offset, (low, high))
            if (offset := offset + field.size) > 4:
                raise image.fault("fields", "take more than four bytes")
            yield field


def plan_fields(extras: dict[str, np.dtype]) -> list[Field]:
    """A place for each column that some field type holds exactly."""
    fields, image, offset = [], 0, 0
    for name, dtype in extras.items():
        if kind := next((kind for kind in _EXACT if np.can_cast(dtype, _TYPES[kind][0])), None):
            if offset + _TYPES[kind][1] > 4:
                image, offset = image + 1, 0
            fields.append(Field(name, kind, image, offset))
            offset += fields[-1].size
    return [field for field in fields if field.image < MAX_BLIND_IMAGES]


def image_count(fields: list[Field]) -> int:
    return fields[-1].image + 1 if fields else 0


def pack_fields(fields: list[Field], extras: dict[str, np.ndarray], count: int) -> np.ndarray:
    """(count, images, 4) pixels."""
    pixels = np.zeros((count, image_count(fields), 4), np.uint8)
    pixels[:, :, 3] = 255
    for field in fields:
        column = extras[field.name].astype(field.dtype).view(np.uint8).reshape(count, field.size)
        pixels[:, field.image, field.offset : field.offset + field.size] = column
    return pixels


def describe_fields(fields: list[Field]) -> list[dict[str, Any]]:
    return [
        {
            "files": [f"blind_{image}.webp"],
            "fields": [{"name": field.name, "type": field.type} for field in fields if field.image == image],
        }
        for image in range(image_count(fields))
    ]
