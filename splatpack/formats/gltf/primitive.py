"""The attributes of one glTF splat primitive, and their mapping to and from the trainer's values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from splatpack.formats.documents import Document
from splatpack.formats.gltf.container import Container
from splatpack.kernels.appearance import OPAQUE_LOGIT, logit
from splatpack.kernels.directions import spiral
from splatpack.kernels.rotation import normalize_rotations
from splatpack.kernels.sh_basis import sh_basis
from splatpack.kernels.sh_rotation import sh_rotation_matrix
from splatpack.runtime.jit import kernel
from splatpack.scene import SH_C0, SH_COEFFICIENTS, Splats
from splatpack.source import PART_ROWS, Fill, FillSource, Header, Source, row_fills

if TYPE_CHECKING:
    from splatpack.formats.spz.format import SpzSource

EXTENSION = "KHR_gaussian_splatting"
SPZ_EXTENSION = f"{EXTENSION}_compression_spz_2"
OLD_SPZ_EXTENSION = "KHR_spz_gaussian_splats_compression"
"""The first draft, which Cesium ion wrote in 2025. It stands by itself in a primitive."""
ROTATION, SCALE, OPACITY = (f"{EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
SH_NAMES = [f"{EXTENSION}:SH_DEGREE_{band}_COEF_{n}" for band in range(4) for n in range(2 * band + 1)]
HALF_TURN = np.diag([-1.0, -1.0, 1.0, 1.0])
FAR = 1024.0
"""A node this far from zero gives the scene its origin, so that float32 positions keep their detail."""

_SMALLEST_SCALE = 1e-30
"""What a scale of zero becomes: flat to any renderer, but finite, which other tools need."""


@cache
def sh_signs(degree: int) -> np.ndarray:
    """What the half turn does to each higher coefficient."""
    return np.rint(sh_rotation_matrix(HALF_TURN[:3, :3], degree).diagonal()).astype(np.float32)


def half_turned(positions: np.ndarray, out: np.ndarray) -> np.ndarray:
    np.negative(positions, out=out)
    out[:, 2] = positions[:, 2]
    return out


def holds_splats(primitive: Document) -> bool:
    return any(name in primitive.child("extensions", {}) for name in (EXTENSION, OLD_SPZ_EXTENSION))


def open_primitive(container: Container, primitive: Document) -> _Attributes | SpzSource:
    """Plain attributes give splats in the trainer's axes, and SPZ data in glTF's, as Cesium reads it."""
    extensions, name = primitive.child("extensions"), OLD_SPZ_EXTENSION
    if name not in extensions:
        extensions = extensions.child(EXTENSION).child("extensions", {})
        name = SPZ_EXTENSION if SPZ_EXTENSION in extensions else SPZ_EXTENSION.removesuffix("_2")
    if name not in extensions:
        return _Attributes(container, primitive)
    from splatpack.formats.spz.format import SpzSource

    return SpzSource(*container.view(extensions.child(name))[0], axes="RDF")


def agree_on_scales(primitives: Iterable[Source]) -> None:
    """One writer made the file, so logarithms in any of its primitives mean logarithms in all."""
    plain = [primitive for primitive in primitives if isinstance(primitive, _Attributes)]
    has_logs = any(primitive.has_logs for primitive in plain)
    for primitive in plain:
        primitive.has_logs = has_logs


class _Attributes(FillSource):
    def __init__(self, container: Container, primitive: Document) -> None:
        attributes, settings = primitive.child("attributes"), primitive.child("extensions").child(EXTENSION)
        if (shape := settings.get("kernel", str, "ellipse")) != "ellipse":
            raise settings.fault("kernel", f"is {shape!r}; splatpack reads only Gaussians (ellipse)")
        present = [name in attributes for name in SH_NAMES]
        if sum(present[1:]) not in SH_COEFFICIENTS or not all(present[1 : 1 + sum(present[1:])]):
            raise primitive.fault("attributes", "hold an incomplete SH degree")
        widths: dict[str, tuple[int, ...]] = {"POSITION": (3,), ROTATION: (4,), SCALE: (3,)}
        widths |= {name: (3,) for name in SH_NAMES if name in attributes}
        widths |= {OPACITY: (1,)} if OPACITY in attributes or "COLOR_0" not in attributes else {}
        # Drafts of the extension kept the base colour and the opacity in COLOR_0, and named two with "_".
        widths |= {"COLOR_0": (3, 4)} if OPACITY not in widths or SH_NAMES[0] not in widths else {}
        drafts = {ROTATION: "_ROTATION", SCALE: "_SCALE"}
        keys = {
            name: drafts[name] for name in drafts if name not in attributes and drafts[name] in attributes
        }
        self._columns = {
            name: container.accessor(attributes, keys.get(name, name), *widths[name]) for name in widths
        }
        self.stored = count = self._columns["POSITION"].count
        if any(column.count != count for column in self._columns.values()):
            raise primitive.fault("attributes", "differ in their counts")
        if not self._columns["POSITION"].is_stored:
            raise attributes.fault("POSITION", "has no data, plain or in a compression that splatpack reads")
        self._primitive = primitive
        self._indices = container.accessor(primitive, "indices", 1) if "indices" in primitive else None
        if self._indices and self._indices.dtype.kind != "u":
            raise primitive.fault("indices", "are not unsigned integers")

        # Nothing marks a file from the months when the draft stored logarithms, but its negative values.
        starts = np.unique(np.linspace(0, max(0, count - 1024), 8).astype(int)).tolist()
        self.has_logs = any((self._columns[SCALE].values(at, min(1024, count)) < 0).any() for at in starts)
        notes = ["Read the scales as logarithms, as a draft of the extension had them."] * self.has_logs
        self._linear = settings.get("colorSpace", str, "").startswith("lin")
        notes += ["Converted the colours from linear light to sRGB."] * self._linear
        degree = SH_COEFFICIENTS.index(sum(present[1:]))
        placed = self._indices.count if self._indices else count
        self.header = Header(placed, degree, notes=tuple(notes))

    def fills(self) -> Iterator[tuple[int, Fill]]:
        if self._indices is None:
            return row_fills(self.stored, self._fill)
        indices, stored = self._indices, self.header.allocate(self.stored)
        for start in range(0, self.stored, PART_ROWS):
            self._fill(start, stored[start : start + PART_ROWS])

        def pick(start: int, block: Splats) -> None:
            rows = indices.raw(start, len(block))[:, 0]
            if int(rows.max()) >= len(stored):
                raise self._primitive.fault("indices", f"pass the {len(stored):,} splats that there are")
            for target, array in zip(block.arrays, stored.arrays, strict=True):
                np.take(array, rows, axis=0, out=target, mode="clip")

        return row_fills(indices.count, pick)

    @np.errstate(all="ignore")  # A file may hold any bits.
    def _fill(self, start: int, block: Splats) -> None:
        def column(name: str) -> np.ndarray:
            return self._columns[name].values(start, len(block))

        half_turned(column("POSITION"), block.positions)
        a, b, c, d = column(ROTATION).T
        for place, values in enumerate((c, b, -a, -d)):
            block.rotations[:, place] = values
        normalize_rotations(block.rotations.copy(), block.rotations)
        if self.has_logs:
            block.log_scales[...] = column(SCALE)
        else:
            np.log(np.maximum(np.abs(column(SCALE)), _SMALLEST_SCALE), out=block.log_scales)
        colours = column("COLOR_0") if "COLOR_0" in self._columns else block.sh_dc
        if OPACITY in self._columns:
            alpha = column(OPACITY)[:, 0]
        else:
            alpha = colours[:, 3] if colours.shape[1] == 4 else np.ones(len(block))
        np.clip(logit(alpha), -OPAQUE_LOGIT, OPAQUE_LOGIT, out=block.opacities, casting="same_kind")
        block.sh_dc[...] = (
            column(SH_NAMES[0]) if SH_NAMES[0] in self._columns else (colours[:, :3] - 0.5) / SH_C0
        )
        if block.sh_degree:
            signs = sh_signs(block.sh_degree)
            planes = np.empty((len(signs), 3 * len(block)), np.float32)
            for plane, name in zip(planes, SH_NAMES[1:], strict=False):
                plane[...] = column(name).reshape(-1)
            _from_planes(planes, signs, block.sh_rest.reshape(-1, len(signs)))
        if self._linear:
            _to_srgb(block)


def _to_srgb(block: Splats) -> None:
    """Replace SH in linear light by those that best fit its sRGB colours over all directions."""
    directions = spiral(64)
    basis = np.column_stack([np.full(len(directions), SH_C0), sh_basis(directions, block.sh_degree)])
    light = 0.5 + np.concatenate([block.sh_dc[:, :, None], block.sh_rest], axis=2) @ basis.T
    shown = np.where(light > 0.0031308, 1.055 * np.abs(light) ** (1 / 2.4) - 0.055, 12.92 * light.clip(0))
    fitted = (shown - 0.5) @ np.linalg.pinv(basis).T
    block.sh_dc[...], block.sh_rest[...] = fitted[:, :, 0], fitted[:, :, 1:]


def to_planes(sh_rest: np.ndarray, degree: int) -> np.ndarray:
    """(coefficients, n, 3) values in glTF's axes."""
    signs = sh_signs(degree)
    planes = np.empty((len(signs), 3 * len(sh_rest)), np.float32)
    _to_planes(sh_rest.reshape(-1, len(signs)), signs, planes)
    return planes.reshape(len(signs), len(sh_rest), 3)


# Both transposes take a few cache lines of each plane at a time: planes often lie a power of two apart.
@kernel
def _from_planes(planes: np.ndarray, signs: np.ndarray, rows: np.ndarray) -> None:
    for first in range(0, len(rows), 256):
        for j in range(len(signs)):
            for i in range(np.uint64(first), np.uint64(min(first + 256, len(rows)))):
                rows[i, j] = planes[j, i] * signs[j]


@kernel
def _to_planes(rows: np.ndarray, signs: np.ndarray, planes: np.ndarray) -> None:
    for first in range(0, len(rows), 256):
        for j in range(len(signs)):
            for i in range(np.uint64(first), np.uint64(min(first + 256, len(rows)))):
                planes[j, i] = rows[i, j] * signs[j]
