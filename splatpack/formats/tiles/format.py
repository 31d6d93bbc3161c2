"""3D Tiles: `tileset.json`, a tree of tiles whose contents are glTF splats.

A tileset that splatpack wrote reads back in the scene's own coordinates. Any other comes out as a trainer
has it, with up along -y; if it lies on the globe, east is +x and north +z.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from splatpack.edit.attributes import set_sh_degree
from splatpack.edit.transforms import moved
from splatpack.errors import OptionError
from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.bombs import check_splats
from splatpack.formats.documents import MAX_JSON_BYTES, Document
from splatpack.formats.gltf.format import GltfSource
from splatpack.formats.gltf.primitive import FAR
from splatpack.formats.tiles.globe import MAP_AXES, TILE_AXES, Place
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.scene import Metadata, Splats
from splatpack.source import Header, Part, Source

MAX_TILES = 1 << 18
MAX_DEPTH = 64
MAX_REPEATS = 1 << 12

_OTHER_CONTENT = (b"b3dm", b"i3dm", b"pnts", b"cmpt")


def open_source(file: InputFile, *, level: int = 0) -> Source:
    """One level of detail, from 0 (the finest)."""
    return TilesSource(file, level)


def write(source: Source, output: Output, *, place: str | Sequence[float] | None = None) -> WriteReport:
    """Write the scene as a single level. `place` is latitude, longitude, height and optionally heading."""
    from splatpack.formats.tiles.writer import write_one_level

    return write_one_level(source, output, place)


@dataclass
class _Tile:
    matrix: np.ndarray
    """To the tileset's world."""
    adds: bool
    """Whether its children are drawn with it, and not in its place."""
    contents: list[str] = field(default_factory=list)
    children: list[_Tile] = field(default_factory=list)
    levels: int = 0
    """How many levels of content it and its descendants have."""

    def cut(self, level: int) -> Iterator[tuple[str, np.ndarray]]:
        """The name and matrix of each content that is drawn when `level` is the finest to be shown."""
        is_last = bool(self.contents) and self.levels <= level + 1
        if is_last or self.adds:
            yield from ((name, self.matrix) for name in self.contents)
        for child in () if is_last else self.children:
            yield from child.cut(level)


class _TreeReader:
    """Reads a tileset, and those that it names, within limits that hold for all of them together."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._tiles, self._bytes = file, 0, file.size
        self._seen: set[str] = set()

    def tileset(self, index: Document, folder: str, parent: _Tile, depth: int) -> _Tile:
        if (version := index.child("asset").get("version", str)) not in ("1.0", "1.1"):
            raise index.error(f"is 3D Tiles version {version[:24]!r}; splatpack reads 1.0 and 1.1")
        return self._tile(index.child("root"), folder, parent, depth)

    def _tile(self, entry: Document, folder: str, parent: _Tile, depth: int) -> _Tile:
        self._tiles += 1
        if depth > MAX_DEPTH or self._tiles > MAX_TILES:
            raise self._file.error(f"has over {MAX_TILES:,} tiles, or a tree over {MAX_DEPTH} deep")
        if "implicitTiling" in entry or "3DTILES_implicit_tiling" in entry.child("extensions", {}):
            raise entry.error("uses implicit tiling, which splatpack does not read")
        refine = entry.get("refine", str, "ADD" if parent.adds else "REPLACE").upper()
        if refine not in ("ADD", "REPLACE"):
            raise entry.fault("refine", "is neither ADD nor REPLACE")
        tile = _Tile(parent.matrix, refine == "ADD")
        if "transform" in entry:
            tile.matrix = parent.matrix @ entry.numbers("transform", 16).reshape(4, 4).T
            if not (np.abs(tile.matrix) < 1e20).all():
                raise entry.fault("transform", "is too large")
        for content in [entry.child("content")] if "content" in entry else entry.children("contents"):
            self._tiles += 1
            uri = re.split(r"[?#]", content.get("uri" if "url" not in content else "url", str))[0]
            name = posixpath.normpath(posixpath.join(folder, unquote(uri)))
            if name.lower().endswith(".json"):
                tile.children.append(self._external(name, tile, depth + 1))
            else:
                tile.contents.append(name)
        tile.children += [self._tile(child, folder, tile, depth + 1) for child in entry.children("children")]
        tile.levels = bool(tile.contents) + max((child.levels for child in tile.children), default=0)
        return tile

    def _external(self, name: str, parent: _Tile, depth: int) -> _Tile:
        if name in self._seen:
            raise self._file.error(f"names the tileset {name!r} more than once")
        self._seen.add(name)
        with self._file.sibling(name) as file:
            self._bytes += file.size
            if self._bytes > MAX_JSON_BYTES:
                raise self._file.error(f"has over {MAX_JSON_BYTES:,} bytes of JSON in all its tilesets")
            index = Document.read(file)
        return self.tileset(index, posixpath.dirname(name), parent, depth)


class TilesSource(FileSource):
    """Tiles are opened one at a time, and again when they are read."""

    def __init__(self, file: InputFile, level: int) -> None:
        super().__init__(file)
        index = Document.read(file)
        root = _TreeReader(file).tileset(index, "", _Tile(np.eye(4), False), 0)
        levels = max(root.levels, 1)
        if level not in range(levels):
            raise OptionError(f"{file.name}: has levels 0 to {levels - 1}, not {level}")
        chosen = list(root.cut(level))
        if len(chosen) - len({name for name, _ in chosen}) > MAX_REPEATS:
            raise file.error(f"repeats its tiles over {MAX_REPEATS:,} times, which no real scene does")
        self._headers: dict[str, Header] = {}
        count = 0
        for name, _ in chosen:
            if name not in self._headers:
                with self._open(name) as content:
                    self._headers[name] = content.header
            count += self._headers[name].count
        check_splats(file.error, count, sum(file.family.values()) - file.size)

        headers = list(self._headers.values())
        worlds = [matrix @ _from_content(self._headers[name]) for name, matrix in chosen]
        notes = [note for header in headers for note in header.notes]
        details: dict[str, Any] = {"level": level, "levels": levels, "tiles": len(chosen)}
        frame, meta, place = _frame(index, root.matrix, worlds)
        if place:
            details["place"] = str(place)
        if place and not meta.crs:
            notes.append(f"The tileset lies on the globe with its zero at {place}.")
        try:
            moves = [np.linalg.solve(frame, world).round(12) for world in worlds]
            self._placed = [
                (name, AffineTransform(move[:3])) for (name, _), move in zip(chosen, moves, strict=True)
            ]
        except (OptionError, np.linalg.LinAlgError) as error:
            raise file.error(f"has a tile whose transform cannot be used: {error}") from error
        if headers and all(header.meta.mode == "antialiased" for header in headers):
            meta = replace(meta, mode="antialiased")
        degree = max((header.sh_degree for header in headers), default=0)
        self.header = Header(count, degree, meta, {}, "tiles", details, tuple(dict.fromkeys(notes)))

    def _open(self, name: str) -> GltfSource:
        file = self.file.sibling(name)
        try:
            if file.head(4) in _OTHER_CONTENT:
                raise file.error("is a tile of meshes or points, not of Gaussian splats")
            return GltfSource(file)
        except BaseException:
            file.close()
            raise

    def parts(self) -> Iterator[Part]:
        return (partial(self._read, name, move) for name, move in self._placed if self._headers[name].count)

    def _read(self, name: str, move: AffineTransform) -> Splats:
        with self._open(name) as content:
            if content.header != self._headers[name]:
                raise self.file.error("changed while it was being read")
            splats = content.read()
        return set_sh_degree(moved(splats, move), self.header.sh_degree).replace(meta=self.header.meta)


def _affine(linear: np.ndarray, shift: Any = 0.0) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = linear, shift
    return matrix


def _from_content(header: Header) -> np.ndarray:
    """The matrix from positions as the glTF reader gives them to their tile's coordinates."""
    turn = axes_matrix("RDF", TILE_AXES)
    return _affine(turn, turn @ header.meta.origin)


def _frame(
    index: Document, root: np.ndarray, worlds: Sequence[np.ndarray]
) -> tuple[np.ndarray, Metadata, Place | None]:
    """The matrix from the positions to be read to the tileset's world; their metadata; and their place."""
    extras = index.child("asset").values.get("extras")
    if isinstance(extras, dict) and "splatpack" in extras:
        own = index.child("asset").child("extras").child("splatpack")
        x, y, z = own.numbers("origin", 3, [0, 0, 0]).tolist()
        stored, axes = own.get("turnedFrom", str), own.get("axes", str, None)
        try:
            turn = axes_matrix(stored, TILE_AXES)
            axes_matrix(axes or stored, TILE_AXES)
        except OptionError as error:
            raise own.fault("turnedFrom", "or axes does not name axes") from error
        comments = tuple(own.items("comments", str, []))
        meta = Metadata("default", comments, axes and axes.upper(), (x, y, z), own.get("crs", str, None))
        return root @ _affine(turn), meta, Place.at(root[:3, 3])
    zeros = [matrix[:3, 3] for matrix in (root, *worlds[:1])]
    if place := Place.at(zeros[0]) or Place.at(zeros[-1]):
        return place.frame() @ _affine(axes_matrix("RDF", MAP_AXES)), Metadata(), place
    turn, zero = axes_matrix("RDF", TILE_AXES), zeros[-1] * (np.abs(zeros[-1]).max() > FAR)
    x, y, z = (turn.T @ zero + 0.0).tolist()
    return _affine(turn, zero), Metadata(origin=(x, y, z)), None
