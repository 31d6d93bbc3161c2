"""glTF and GLB with `KHR_gaussian_splatting`, plain or compressed as SPZ.

glTF has +y up and a PLY has it down, so scenes take a half turn about z on the way in and out.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from splatpack.edit.attributes import set_sh_degree
from splatpack.edit.transforms import moved
from splatpack.errors import OptionError
from splatpack.formats.base import FileSource
from splatpack.formats.bombs import check_splats
from splatpack.formats.documents import Document
from splatpack.formats.gltf.container import Container
from splatpack.formats.gltf.primitive import (
    EXTENSION,
    FAR,
    HALF_TURN,
    agree_on_scales,
    holds_splats,
    open_primitive,
)
from splatpack.formats.gltf.writer import write
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.runtime.inputs import InputFile
from splatpack.scene import Metadata, Splats
from splatpack.source import Fill, FillSource, Header, Source, copy_splats

__all__ = ["open_source", "write"]

MAX_PLACEMENTS = 1 << 16
_INSTANCING = "EXT_mesh_gpu_instancing"
_UNREADABLE = ("KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression")


def open_source(file: InputFile) -> Source:
    return GltfSource(file)


class GltfSource(FileSource, FillSource):
    """Every splat primitive of the default scene, wherever its nodes place it, at the highest SH degree."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._container = Container(file)
        try:
            self._read_header()
        except BaseException:
            self._container.close()
            raise

    def _read_header(self) -> None:
        document = self._container.document
        for name in set(_UNREADABLE).intersection(document.items("extensionsRequired", str, [])):
            raise self.file.error(f"needs the extension {name}, which splatpack does not read")
        meshes = document.children("meshes")
        notes = []

        @cache
        def primitives(mesh: int) -> list[Document]:
            every = meshes[mesh].children("primitives")
            splats = [primitive for primitive in every if holds_splats(primitive)]
            if len(splats) < len(every):
                notes.append("Skipped mesh primitives that are not splats.")
            return splats

        # The limits are checked on the way, since opening an SPZ primitive may already unpack it.
        self._placed: list[tuple[FillSource, np.ndarray]] = []
        opened, decoded = cache(partial(open_primitive, self._container)), 0
        for node, mesh, world in self._meshes(len(meshes)):
            for matrix in self._instances(node) if primitives(mesh) else ():
                for source in map(opened, primitives(mesh)):
                    self._placed.append((source, world @ matrix))
                    decoded += max(source.header.count, source.stored)
                    self._check_totals(decoded)
        if not self._placed and EXTENSION not in document.items("extensionsUsed", str, []):
            raise self.file.error(f"is a glTF model without Gaussian splats ({EXTENSION})")
        agree_on_scales(source for source, _ in self._placed)
        headers = [source.header for source, _ in self._placed]
        count = sum(header.count for header in headers)

        self._origin = np.zeros(3)
        if self._placed and np.abs(self._placed[0][1][:3, 3]).max() > FAR:
            self._origin = (HALF_TURN @ self._placed[0][1])[:3, 3] + 0.0
        x, y, z = self._origin.tolist()
        antialiased = bool(headers) and all(header.meta.mode == "antialiased" for header in headers)
        meta = Metadata("antialiased" if antialiased else "default", origin=(x, y, z))
        notes += [note for header in headers for note in header.notes]
        degree = max((header.sh_degree for header in headers), default=0)
        details = {"primitives": len(headers), "spz": any(header.format == "spz" for header in headers)}
        self.header = Header(count, degree, meta, {}, "gltf", details, tuple(dict.fromkeys(notes)))

    def _check_totals(self, decoded: int) -> None:
        if len(self._placed) > MAX_PLACEMENTS:
            raise self.file.error(f"places more than {MAX_PLACEMENTS:,} splat primitives")
        check_splats(self.file.error, decoded, self._container.size)

    def _meshes(self, mesh_count: int) -> Iterator[tuple[Document, int, np.ndarray]]:
        """The node, number and world matrix of each mesh. Without nodes, every mesh counts once."""
        document = self._container.document
        nodes, scenes = document.children("nodes"), document.children("scenes")
        if not nodes:
            yield from ((Document({}, self.file.error), mesh, np.eye(4)) for mesh in range(mesh_count))
            return
        if scenes:
            roots = scenes[document.integer("scene", 0, high=len(scenes) - 1)].items("nodes", int, [])
        else:
            children = {child for node in nodes for child in node.items("children", int, [])}
            roots = [number for number in range(len(nodes)) if number not in children]
        pending, seen = [(root, np.eye(4)) for root in reversed(roots)], set()
        while pending:
            number, parent = pending.pop()
            if number in seen or not 0 <= number < len(nodes):
                raise self.file.error(
                    f"node {number} does not exist, or has more than one place in the scene"
                )
            seen.add(number)
            node = nodes[number]
            with np.errstate(all="ignore"):
                world = parent @ _local_matrix(node)
            if not (np.abs(world) < 1e30).all():
                raise node.fault("matrix", "is too large")
            pending += [(child, world) for child in reversed(node.items("children", int, []))]
            # A scale of zero is glTF's way to hide a node.
            if "mesh" in node and np.linalg.det(world[:3, :3]):
                yield node, node.integer("mesh", high=mesh_count - 1), world

    def _instances(self, node: Document) -> Iterator[np.ndarray]:
        if _INSTANCING not in node.child("extensions", {}):
            yield np.eye(4)
            return
        attributes = node.child("extensions").child(_INSTANCING).child("attributes")
        widths = {"TRANSLATION": 3, "ROTATION": 4, "SCALE": 3}
        given = {
            k.lower(): self._container.accessor(attributes, k, widths[k]) for k in widths if k in attributes
        }
        count = min((accessor.count for accessor in given.values()), default=0)
        if count > MAX_PLACEMENTS:
            raise attributes.fault("TRANSLATION", f"has more than {MAX_PLACEMENTS:,} instances")
        columns = {key: accessor.values(0, count).tolist() for key, accessor in given.items()}
        for row in range(count):
            yield _local_matrix(Document({key: values[row] for key, values in columns.items()}, node.error))

    def fills(self) -> Iterator[tuple[int, Fill]]:
        for source, world in self._placed:
            matrix = HALF_TURN @ world
            matrix[:3, 3] -= self._origin
            if source.header.format != "spz":  # Plain primitives take the half turn as they are read.
                matrix = matrix @ HALF_TURN
            for count, fill in source.fills():
                yield count, partial(self._fill, source.header, self._transform(matrix), fill)

    def _transform(self, matrix: np.ndarray) -> AffineTransform | None:
        try:
            return None if np.array_equal(matrix, np.eye(4)) else AffineTransform(matrix)
        except OptionError as error:
            raise self.file.error(f"has a node whose matrix cannot be used: {error}") from error

    def _fill(self, part: Header, transform: AffineTransform | None, fill: Fill, block: Splats) -> None:
        if transform is None and part.sh_degree == block.sh_degree:
            return fill(block)
        fill(splats := part.allocate(len(block)))
        splats = set_sh_degree(moved(splats, transform) if transform else splats, block.sh_degree)
        copy_splats(splats, block)

    def close(self) -> None:
        self._container.close()
        super().close()


def _local_matrix(node: Document) -> np.ndarray:
    if "matrix" in node:
        return node.numbers("matrix", 16).reshape(4, 4).T
    turn = np.roll(node.numbers("rotation", 4, [0, 0, 0, 1]), 1)
    matrix = np.eye(4)
    # Rounding makes quarter turns exact.
    matrix[:3, :3] = rotation_matrices(turn / (np.linalg.norm(turn) or 1)).round(14)
    matrix[:3, :3] *= node.numbers("scale", 3, [1, 1, 1])
    matrix[:3, 3] = node.numbers("translation", 3, [0, 0, 0])
    return matrix
