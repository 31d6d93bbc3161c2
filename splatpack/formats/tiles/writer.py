"""Writing `tileset.json` over tiles that are encoded already, and a plain scene as one level of tiles."""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from splatpack.codec.blocks import position_bounds
from splatpack.edit.georeference import georeferenced
from splatpack.edit.sources import MappedSource, in_axes
from splatpack.formats.base import WriteReport
from splatpack.formats.cells import enclosing_box, morton_runs, reach_box
from splatpack.formats.documents import retire_indexed
from splatpack.formats.gltf.compressed import AXES, EXTENSIONS, SPZ_VERSION, far_centre, write_glb
from splatpack.formats.losses import Losses
from splatpack.formats.spz import writer as spz
from splatpack.formats.spz.format import SpzSource
from splatpack.formats.tiles.globe import MAP_AXES, TILE_AXES, Place, crs_frame
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.scene import Metadata, Splats
from splatpack.source import MemorySource, Source

TILE_SPLATS = 1 << 16
"""The most splats in a tile, by default: under a megabyte without SH."""
BOX_SIGMAS = 3.0
"""A tile out of view is not drawn, so its box reaches as far as its splats show."""

_CONTENT = "3DTILES_content_gltf"
_TILE_NAMES = r"tiles/\d+_\d+\.glb"
_LEAST_HALF_SIDE = 1e-6


class Tile(NamedTuple):
    uri: str | None
    """None for a tile that only holds others."""
    box: np.ndarray
    """(2, 3) corners around its own splats, in the tileset's coordinates."""
    error: float = 0.0
    children: Sequence[Tile] = ()


@dataclass(frozen=True)
class Frame:
    """How a scene's coordinates relate to those of its tileset, and those to the globe."""

    axes: str
    """The scene's."""
    meta: Metadata
    """The scene's, with the origin at the tileset's zero."""
    shift: tuple[float, float, float]
    """Takes the positions of the scene's splats to that zero."""
    transform: np.ndarray | None
    """4×4, of the root."""
    notes: tuple[str, ...]
    place: Place | None = None
    """If the user gave one."""

    @classmethod
    def of(cls, source: Source, place: str | Sequence[float] | None) -> Frame:
        meta, centre = source.header.meta, far_centre(source)
        surveyed = georeferenced(meta)
        axes, matrix = meta.axes or (MAP_AXES if surveyed.crs else "RDF"), None
        given = None if place is None else Place.parse(place)
        if given is not None:
            matrix, notes = given.frame(), ["--place overrides the CRS."] * bool(surveyed.crs)
        elif surveyed.crs:
            axes = MAP_AXES
            matrix, notes = crs_frame(source.name, surveyed.crs, centre + surveyed.origin)
        else:
            notes = ["The tileset has no place on the globe; --place LAT,LON,HEIGHT gives it one."]
        if matrix is not None:
            matrix[:, :3] = matrix[:, :3] @ axes_matrix(TILE_AXES, MAP_AXES)
        recorded = replace(meta, origin=tuple((centre + meta.origin).tolist()))
        return cls(axes, recorded, tuple((0.0 - centre).tolist()), matrix, tuple(notes), given)

    def notes_on(self, tiles: Sequence[Tile]) -> list[str]:
        """With the size on the globe, as a trainer's units are seldom metres."""
        if self.place is None or not tiles:
            return list(self.notes)
        low, high = enclosing_box([tile.box for tile in tiles])
        width, depth, height = (f"{float(f'{side:.2g}'):,g}" for side in high - low)
        size = f"Its box is {width} × {depth} m, and {height} m high. If that is wrong, use --scale."
        return [*self.notes, f"Placed at {self.place}. {size}"]

    def content_of(self, source: Source) -> Source:
        """The scene as an encoder of tiles is to see it: near zero, and without what the index records."""
        meta = replace(self.meta, comments=(), axes=self.axes, origin=self.shift, crs=None)
        return MappedSource(source, lambda block: block.replace(meta=meta))

    def tile_box(self, box: np.ndarray) -> np.ndarray:
        """A box around the positions of the scene's splats, in the tileset's coordinates."""
        return np.sort((box + self.shift) @ axes_matrix(self.axes, TILE_AXES).T, axis=0)


def tile_uri(level: int, number: int) -> str:
    """Level 0 is the finest."""
    return f"tiles/{level}_{number}.glb"


def tileset_json(roots: Sequence[Tile], frame: Frame) -> bytes:
    """The index. A child replaces its parent, whose box is grown to hold it."""

    def describe(tile: Tile) -> tuple[dict[str, Any], np.ndarray]:
        children = [describe(child) for child in tile.children]
        box = _snapped(enclosing_box([tile.box, *(box for _, box in children)]))
        sides = np.diag((box[1] - box[0]) / 2).ravel().tolist()
        values = {"boundingVolume": {"box": [*box.mean(axis=0).tolist(), *(side or 0 for side in sides)]}}
        described: dict[str, Any] = values | {"geometricError": float(f"{tile.error:.6g}")}
        described |= {"content": {"uri": tile.uri}} if tile.uri else {}
        return described | ({"children": [child for child, _ in children]} if children else {}), box

    def boxes(tile: Tile) -> Iterable[np.ndarray]:
        return [tile.box, *(box for child in tile.children for box in boxes(child))]

    whole = enclosing_box([box for tile in roots for box in boxes(tile)] or [np.zeros((2, 3))])
    # To draw nothing at all is an error as large as the scene.
    absent = max([float(np.linalg.norm(whole[1] - whole[0])), *(2 * tile.error for tile in roots)])
    root = describe(roots[0] if len(roots) == 1 else Tile(None, whole, absent, roots))[0]
    root["refine"] = "REPLACE"
    if frame.transform is not None:
        root["transform"] = frame.transform.T.ravel().tolist()
    meta = frame.meta
    facts = {"origin": meta.origin, "axes": meta.axes, "crs": meta.crs, "comments": meta.comments}
    scene = {"turnedFrom": frame.axes} | {key: value for key, value in facts.items() if value}
    index = {
        "asset": {"version": "1.1", "extras": {"splatpack": scene}},
        "extensionsUsed": [_CONTENT],
        "extensions": {_CONTENT: {"extensionsUsed": EXTENSIONS, "extensionsRequired": EXTENSIONS}},
        "geometricError": float(f"{absent:.6g}"),
        "root": root,
    }
    return json.dumps(index, separators=(",", ":"), allow_nan=False).encode()


def _snapped(box: np.ndarray) -> np.ndarray:
    """A box grown to a coarse binary lattice, on which its centre and half sides are exact and short."""
    step = np.exp2(np.floor(np.log2(np.maximum(box[1] - box[0], _LEAST_HALF_SIDE))) - 8)
    low = np.floor(box[0] / step) * step
    return np.array([low, np.maximum(np.ceil(box[1] / step) * step, low + step)])


def write_tileset(output: Output, roots: Sequence[Tile], frame: Frame) -> int:
    """Write the index, which replaces any earlier one along with its tiles. Gives its size."""
    retire_indexed(output, _TILE_NAMES)
    return output.file.write(tileset_json(roots, frame))


def write_one_level(source: Source, output: Output, place: str | Sequence[float] | None) -> WriteReport:
    """Every splat at SPZ's usual precision, in tiles that are runs of Morton order."""
    frame = Frame.of(source, place)
    content = in_axes(frame.content_of(source), AXES)
    losses = Losses(content, "3D Tiles", max_degree=3, modes=["antialiased"], keeps=["axes"])
    tiles: list[Tile] = []
    sections: Counter[str] = Counter()
    count, notes = 0, list[str]()
    with morton_runs(content, losses, TILE_SPLATS) as runs:
        for splats in runs:
            bare = MemorySource(splats.replace(extras={}, meta=Metadata(frame.meta.mode)))
            bare.name = source.name
            packed, lost = io.BytesIO(), spz.losses_of(bare, None)
            report = spz.encode(bare, packed, lost, SPZ_VERSION)
            losses.add(lost)
            decoded = _decoded(packed)
            with output.sibling(uri := tile_uri(0, len(tiles))) as file:
                size = write_glb(
                    file, packed, len(decoded), losses.sh_degree, position_bounds(decoded.positions)
                )
            box = reach_box(decoded, BOX_SIGMAS) @ axes_matrix(AXES, TILE_AXES).T
            tiles.append(Tile(uri, np.sort(box, axis=0)))
            sections.update(report.sections)
            sections["other"] += size - report.size
            count, notes = count + report.count, notes + report.notes
    sections["other"] += write_tileset(output, tiles, frame)
    return WriteReport(
        count, dict(sections), [*frame.notes_on(tiles), *dict.fromkeys(notes), *losses.notes()]
    )


def _decoded(packed: io.BytesIO) -> Splats:
    file = InputFile(packed)
    return SpzSource(file, 0, file.size).read()
