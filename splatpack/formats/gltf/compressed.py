"""Writing a GLB that holds its splats as one SPZ, in the form that CesiumJS draws.

The SPZ holds glTF's own coordinates and no axes tag, because Cesium unpacks it without turning it.
"""

from __future__ import annotations

import json
import shutil
from typing import IO, Any

import numpy as np

from splatpack.edit.sources import first_block
from splatpack.edit.transforms import middle
from splatpack.errors import LimitError
from splatpack.formats.gltf.container import CHUNK_HEADER, GLB_HEADER
from splatpack.formats.gltf.primitive import EXTENSION, FAR, ROTATION, SCALE, SH_NAMES, SPZ_EXTENSION
from splatpack.scene import SH_COEFFICIENTS
from splatpack.source import Source

AXES = "LUF"
"""glTF's: +x is left, +y up and +z front."""
SPZ_VERSION = 3
"""Cesium fails on version 4."""
EXTENSIONS = [EXTENSION, SPZ_EXTENSION]


def far_centre(source: Source) -> np.ndarray:
    """A position to subtract so that SPZ's 24 bits reach the splats: zero, unless they lie far from it."""
    centre = middle(first_block(source).positions)
    return np.rint(centre) if np.abs(centre).max() > FAR else np.zeros(3)


def write_glb(
    file: IO[bytes],
    spz: IO[bytes],
    count: int,
    sh_degree: int,
    bounds: np.ndarray,
    translation: tuple[float, ...] = (0.0, 0.0, 0.0),
) -> int:
    """Wrap all of the file `spz`, whose centres lie within (2, 3) `bounds`. Gives the GLB's size."""
    length = spz.seek(0, 2) if count else 0
    document: dict[str, Any] = {"asset": {"version": "2.0", "generator": "splatpack"}}
    document |= {"extensionsUsed": EXTENSIONS, "extensionsRequired": EXTENSIONS}
    if count:  # glTF allows no empty accessor.
        # Cesium takes a node's matrix, and ignores its translation.
        node = {"mesh": 0, "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, *translation, 1]}
        document |= {"scene": 0, "scenes": [{"nodes": [0]}], "nodes": [node]}
        document |= _mesh(count, sh_degree, bounds)
        document["bufferViews"] = [{"buffer": 0, "byteLength": length}]
        document["buffers"] = [{"byteLength": length}]
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    padding = bytes(-length % 4)
    total = GLB_HEADER.size + CHUNK_HEADER.size * (1 + bool(count)) + len(text) + length + len(padding)
    if total >= 1 << 32:
        raise LimitError(f"{count:,} splats pass the 4 GiB that a GLB can hold; write tileset.json instead")
    file.write(GLB_HEADER.pack(b"glTF", 2, total) + CHUNK_HEADER.pack(len(text), b"JSON") + text)
    if count:
        file.write(CHUNK_HEADER.pack(length + len(padding), b"BIN\0"))
        spz.seek(0)
        shutil.copyfileobj(spz, file, 1 << 20)
        file.write(padding)
    return total


def _mesh(count: int, sh_degree: int, bounds: np.ndarray) -> dict[str, Any]:
    """Accessors without data, which tell a reader what the SPZ holds.

    Cesium finds the SH degree by counting attributes, and drops all SH if that of degree 0 is among them.
    """
    types = {"POSITION": "VEC3", "COLOR_0": "VEC4", SCALE: "VEC3", ROTATION: "VEC4"}
    types |= dict.fromkeys(SH_NAMES[1 : 1 + SH_COEFFICIENTS[sh_degree]], "VEC3")
    accessors = [{"componentType": 5126, "count": count, "type": kind} for kind in types.values()]
    accessors[0] |= {"min": bounds[0].tolist(), "max": bounds[1].tolist()}
    accessors[1] |= {"componentType": 5121, "normalized": True}
    settings = {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}
    primitive = {
        "attributes": {name: number for number, name in enumerate(types)},
        "mode": 0,
        "extensions": {EXTENSION: settings | {"extensions": {SPZ_EXTENSION: {"bufferView": 0}}}},
    }
    return {"meshes": [{"primitives": [primitive]}], "accessors": accessors}
