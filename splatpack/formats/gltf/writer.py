"""Writing GLB and glTF: one node, one primitive and one buffer of plain floats, which every reader takes."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import PurePath
from typing import IO, Any
from urllib.parse import quote

import numpy as np

from splatpack.edit.sources import in_axes
from splatpack.errors import LimitError
from splatpack.formats.base import WriteReport
from splatpack.formats.gltf.container import CHUNK_HEADER, GLB_HEADER, WIDTHS
from splatpack.formats.gltf.primitive import (
    EXTENSION,
    FAR,
    OPACITY,
    ROTATION,
    SCALE,
    SH_NAMES,
    half_turned,
    to_planes,
)
from splatpack.formats.losses import Losses
from splatpack.kernels.appearance import quantize_alpha, quantize_colours, sigmoid
from splatpack.kernels.rotation import normalize_rotations
from splatpack.runtime.locations import file_name
from splatpack.runtime.outputs import Output
from splatpack.runtime.progress import task
from splatpack.scene import SH_COEFFICIENTS, Splats
from splatpack.source import Source

_JSON_ROOM = 1 << 13
_LARGEST_LOG = 88.0

_SRGB = np.arange(256) / 255
_LINEAR_BYTES = np.rint(255 * np.where(_SRGB <= 0.04045, _SRGB / 12.92, ((_SRGB + 0.055) / 1.055) ** 2.4))


def write(source: Source, output: Output) -> WriteReport:
    """Write a GLB or, if the output's name ends in `.gltf`, JSON and a `.bin` file beside it."""
    source = in_axes(source, "RDF")
    # Some readers refuse a node with a transform, so only an origin that float32 cannot absorb becomes one.
    x, y, z = source.header.meta.origin
    node = {"mesh": 0, "translation": [-x, -y, z]} if max(map(abs, (x, y, z))) > FAR else {"mesh": 0}
    losses = Losses(source, "glTF", max_degree=3, keeps=["origin"] * ("translation" in node))
    # The name, the part of the report and the bytes a splat of each attribute. COLOR_0 is for plain points.
    layout = [("POSITION", "positions", 12), ("COLOR_0", "colour", 4), (ROTATION, "rotations", 16)]
    layout += [(SCALE, "scales", 12), (OPACITY, "opacity", 4), (SH_NAMES[0], "colour", 12)]
    layout += [(name, "sh", 12) for name in SH_NAMES[1 : 1 + SH_COEFFICIENTS[losses.sh_degree]]]
    edges, room = np.cumsum([0] + [size for _, _, size in layout]).tolist(), source.header.count
    name = PurePath(file_name(output.name)).name
    buffer_name = name[:-5] + ".bin" if output.path and name.lower().endswith(".gltf") else None
    if not buffer_name and room * edges[-1] + _JSON_ROOM >= 1 << 32:
        raise LimitError(
            f"{source.name}: {room:,} splats pass the 4 GiB that a GLB can hold; write .gltf instead"
        )

    # The JSON comes first but depends on the splats, so it is given the most room that it could take.
    widest = np.full((2, 3), -1.1754943508222875e-38)
    json_size = -(-len(_describe(layout, edges, room, widest, node, None)) // 4) * 4
    start = 0 if buffer_name else GLB_HEADER.size + 2 * CHUNK_HEADER.size + json_size
    file = output.sibling(buffer_name) if buffer_name and room else output.file
    count, corners = 0, []
    with task("Writing glTF", room) as advance:
        for columns, box in source.map(lambda block: _pack(losses.clean(block), losses)):
            for edge, (_, _, size), column in zip(edges, layout, columns, strict=False):
                file.seek(start + edge * room + count * size)
                file.write(column.data)
            count += len(columns[0])
            corners += box
            advance(len(columns[0]))
    if count < room:
        for edge, (_, _, size) in zip(edges, layout, strict=False):
            _move_down(file, start + edge * room, start + edge * count, count * size)
        file.truncate(start + edges[-1] * count)

    text = _describe(layout, edges, count, np.array(corners), node, buffer_name)
    if not buffer_name:
        binary = CHUNK_HEADER.pack(edges[-1] * count, b"BIN\0") if count else b""
        total = start + edges[-1] * count if count else start - CHUNK_HEADER.size
        head = GLB_HEADER.pack(b"glTF", 2, total) + CHUNK_HEADER.pack(json_size, b"JSON")
        text = head + text.ljust(json_size) + binary
        file.truncate(total)
    output.file.seek(0)
    output.file.write(text)
    output.file.seek(0, 2)
    sections: Counter[str] = Counter(other=len(text))
    for _, section, size in layout:
        sections[section] += size * count
    return WriteReport(count, dict(sections), losses.notes())


def _pack(block: Splats, losses: Losses) -> tuple[list[np.ndarray], list[list[float]]]:
    """The block's attributes, and the corners of its positions."""
    positions = half_turned(block.positions, np.empty_like(block.positions))
    w, x, y, z = normalize_rotations(block.rotations).T
    colours = np.empty((len(block), 4), np.uint8)
    colours[:, :3] = _LINEAR_BYTES.astype(np.uint8).take(quantize_colours(block.sh_dc))
    colours[:, 3] = quantize_alpha(block.opacities)
    losses.clip("scales to the largest float", np.count_nonzero(block.log_scales > _LARGEST_LOG))
    scales = np.exp(np.minimum(block.log_scales, _LARGEST_LOG))
    columns = [positions, colours, np.stack([-y, x, w, -z], 1), scales, sigmoid(block.opacities), block.sh_dc]
    columns += list(to_planes(block.sh_rest, block.sh_degree)) if block.sh_degree else []
    return columns, [[float(end(axis)) for axis in positions.T] for end in (np.min, np.max) if len(block)]


def _move_down(file: IO[bytes], source: int, target: int, length: int) -> None:
    for done in range(0, length if source != target else 0, 1 << 22):
        file.seek(source + done)
        data = file.read(min(1 << 22, length - done))
        file.seek(target + done)
        file.write(data)


def _describe(
    layout: list[tuple[str, str, int]],
    edges: list[int],
    count: int,
    corners: np.ndarray,
    node: dict[str, Any],
    uri: str | None,
) -> bytes:
    document: dict[str, Any] = {
        "asset": {"version": "2.0", "generator": "splatpack"},
        "extensionsUsed": [EXTENSION],
    }
    if count:  # glTF allows no empty accessor.
        types = {4 * width: name for name, width in WIDTHS.items()}
        accessors = [
            {"bufferView": number, "componentType": 5126, "count": count, "type": types[size]}
            for number, (_, _, size) in enumerate(layout)
        ]
        accessors[0] |= {"min": corners.min(axis=0).tolist(), "max": corners.max(axis=0).tolist()}
        accessors[1] |= {"componentType": 5121, "normalized": True, "type": "VEC4"}
        views = [
            {"buffer": 0, "byteOffset": edge * count, "byteLength": size * count, "target": 34962}
            for edge, (_, _, size) in zip(edges, layout, strict=False)
        ]
        primitive = {
            "attributes": {name: number for number, (name, _, _) in enumerate(layout)},
            "mode": 0,
            "extensions": {EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
        }
        document |= {"scene": 0, "scenes": [{"nodes": [0]}], "nodes": [node]}
        document |= {"meshes": [{"primitives": [primitive]}], "accessors": accessors, "bufferViews": views}
        document["buffers"] = [{"byteLength": edges[-1] * count} | ({"uri": quote(uri)} if uri else {})]
    return json.dumps(document, separators=(",", ":")).encode()
