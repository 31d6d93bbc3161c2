"""From a SOG's packed records to its files, and from those to a ZIP or a folder."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import IO, Any

import numpy as np

from splatpack.codec.orders import self_organized
from splatpack.formats.documents import new_member, retire_indexed
from splatpack.formats.sog.blind import Field, describe_fields
from splatpack.formats.sog.images import (
    ENCODING_BYTES,
    USUAL_EFFORT,
    Pixels,
    encode_webp,
    image_shape,
    images_at_once,
)
from splatpack.formats.sog.model import IMAGES, PALETTE_COLUMNS, SogModel, full_codebook, record_cells
from splatpack.kernels.morton import morton_encode
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import available_threads, imap
from splatpack.scene import Metadata

Files = Iterator[tuple[str, bytes]]
"""The name and content of each file of one SOG, `meta.json` last."""

ORDERS = ("morton", "grid", "keep")
GENERATOR = {"generator": "splatpack"}

_SECTIONS = {"means": "positions", "quats": "rotations", "scale": "scales", "sh0.w": "colour"}
_SECTIONS |= {"shN_c": "sh", "shN_l": "sh", "blind": "extras"}
_STRIP_ROWS = 128
"""Image rows that are handled at a time."""


def position_keys(records: np.ndarray) -> np.ndarray:
    """Morton codes of the stored 16-bit positions: their cells end where the high bytes change."""
    return morton_encode(record_cells(records.reshape(len(records), records[:1].size // 4, 4)))


def encode_records(
    model: SogModel,
    records: RecordTable,
    meta: Metadata,
    *,
    order: str = "morton",
    effort: int = USUAL_EFFORT,
    fields: Sequence[Field] = (),
    relabel: np.ndarray | None = None,
    shape: tuple[int, int] | None = None,
) -> Files:
    """The files for records made by `model.pack`, followed by any pixels of `fields`.

    `relabel` maps the records' labels to palette entries. The table is emptied once it has been read.
    `shape` is the images' height and width, if they are not to be square.
    """
    count, blind = records.count, describe_fields(list(fields))
    names = [f"{name}.webp" for name in IMAGES[: model.image_count]] + [image["files"][0] for image in blind]
    height, width = shape or image_shape(count)
    with ExitStack() as stack:
        images = [stack.enter_context(closing(Pixels(4 * count * len(names)))) for _ in names]
        with records:
            _lay_out(model, records, images, (height, width), order, relabel)

        def encode(job: tuple[str, Pixels | None]) -> tuple[str, bytes]:
            name, image = job
            if image is None:
                return name, encode_webp(_palette_image(model), effort)
            with closing(image.finish()):
                return name, encode_webp(image.read(0, height * width).reshape(height, width, 4), effort)

        jobs = [*zip(names, images, strict=True), *[("shN_centroids.webp", None)] * bool(model.sh_degree)]
        at_once = images_at_once("SOG", count, ENCODING_BYTES)
        with task("Compressing images", len(jobs)) as advance:
            for file in imap(encode, jobs, ahead=at_once if at_once < available_threads() else len(jobs)):
                yield file
                advance(1)
    description = _describe(model, count) | describe_metadata(meta, model.version)
    yield "meta.json", to_json(description | ({"blind": blind} if blind else {}))


def _lay_out(
    model: SogModel,
    table: RecordTable,
    images: list[Pixels],
    shape: tuple[int, int],
    order: str,
    relabel: np.ndarray | None,
) -> None:
    """Deal the records' pixels to their images, and pad each with its last pixel."""
    height, width = shape
    rows = _STRIP_ROWS * width

    def split(part: Callable[[], np.ndarray]) -> np.ndarray:
        records = np.ascontiguousarray(part())
        if order == "grid":
            bare = replace(model, palette=model.palette[:, :, :0])
            records = records[self_organized(bare.unpack(records.reshape(len(records), -1, 4)), width)]
        words = records.view("<u4").T.copy()
        if relabel is not None:
            words[5] = relabel.take(words[5] & 0xFFFFFF) | 0xFF000000
        return words

    last = np.full((len(images), 1), 0xFF000000, "<u4")
    parts = table.parts(rows) if order == "keep" else table.sorted_parts(position_keys, rows)
    for words in imap(split, parts):
        last = words[:, -1:]
        for image, row in zip(images, words, strict=True):
            image.append(row.view(np.uint8).reshape(-1, 4))
    for image, row in zip(images, last, strict=True):
        image.append(row.repeat(height * width - table.count).view(np.uint8).reshape(-1, 4))


def _palette_image(model: SogModel) -> np.ndarray:
    entries, _, coefficients = model.palette.shape
    pixels = np.full((-(-entries // PALETTE_COLUMNS) * PALETTE_COLUMNS, coefficients, 4), 255, np.uint8)
    pixels[:entries, :, :3] = model.palette.transpose(0, 2, 1)
    return pixels.reshape(-1, PALETTE_COLUMNS * coefficients, 4)


def _describe(model: SogModel, count: int) -> dict[str, Any]:
    def group(levels: np.ndarray, *names: str) -> dict[str, Any]:
        shortest = [float(str(level)) for level in full_codebook(levels).astype(np.float32)]
        return {"codebook": shortest, "files": [f"{name}.webp" for name in names]}

    means = {
        "mins": model.low.tolist(),
        "maxs": model.high.tolist(),
        "files": ["means_l.webp", "means_u.webp"],
    }
    description = {"version": model.version, "asset": GENERATOR, "count": count, "means": means}
    description |= {"scales": group(model.scale_levels, "scales"), "quats": {"files": ["quats.webp"]}}
    description["sh0"] = group(model.colour_levels, "sh0")
    if model.sh_degree:
        sizes = {"count": len(model.palette), "bands": model.sh_degree}
        description["shN"] = sizes | group(model.sh_levels, "shN_centroids", "shN_labels")
    return description


def describe_metadata(meta: Metadata, version: int) -> dict[str, Any]:
    """The keys that `meta.json` and `lod-meta.json` share."""
    values = {"model": meta.mode != "default" and meta.mode, "comments": version == 3 and list(meta.comments)}
    return {key: value for key, value in values.items() if value}


def to_json(values: Any) -> bytes:
    return json.dumps(values, separators=(",", ":"), allow_nan=False).encode()


def store(files: Iterable[tuple[str, bytes]], output: Output) -> dict[str, int]:
    """Write a bundle, or loose files if the output's name ends in `.json`. Tells where the bytes went."""
    loose = output.path is not None and output.path.lower().endswith(".json")
    if not loose:
        return store_bundle(files, output.file)
    retire_indexed(output, r"(shN_centroids|shN_labels|blind_\d+)\.webp")
    return store_loose(files, output)


def store_bundle(files: Iterable[tuple[str, bytes]], target: IO[bytes]) -> dict[str, int]:
    """Write a `.sog` archive to an empty file, and tell where its bytes went."""
    import zipfile

    sections: Counter[str] = Counter()
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in files:
            archive.writestr(new_member(name), data)
            sections[_section(name)] += len(data)
    sections["other"] += target.tell() - sections.total()
    return dict(sections)


def store_loose(files: Iterable[tuple[str, bytes]], output: Output, folder: str = "") -> dict[str, int]:
    """Write the files into `folder` beside the output; without one, `meta.json` is the output itself."""
    sections: Counter[str] = Counter()
    for name, data in files:
        if not folder and name == "meta.json":
            output.file.write(data)
        else:
            with output.sibling(f"{folder}/{name}" if folder else name) as file:
                file.write(data)
        sections[_section(name)] += len(data)
    return dict(sections)


def _section(name: str) -> str:
    return _SECTIONS.get(name[:5], "other")
