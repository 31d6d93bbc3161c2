"""Moving, turning, scaling and mirroring a scene. All act on world coordinates, about the world's zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from splatpack.edit.georeference import georeferenced
from splatpack.errors import OptionError
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.scene import EXACT_SUFFIX, NORMALS, Splats

AXES_PRESETS = {
    "colmap": "RDF",
    "opencv": "RDF",
    "opengl": "RUB",
    "gltf": "LUF",
    "unity": "RUF",
    "blender": "RFU",
    "unreal": "FRU",
}
SAMPLE_ROWS = 1 << 16


def transform(scene: Splats, matrix: ArrayLike) -> Splats:
    """Apply a 3×3, 3×4 or 4×4 affine matrix, which acts on column vectors. Shapes and SH follow.

    A shift too large for float32 positions to keep their detail goes into `meta.origin` instead.
    """
    return mover(matrix, scene[:: sample_step(len(scene))])(scene)


def translate(scene: Splats, offset: Sequence[float]) -> Splats:
    """Add (x, y, z) to every position."""
    return transform(scene, np.c_[np.eye(3), numbers("translate", offset, 3)])


def rotate(scene: Splats, degrees: Sequence[float]) -> Splats:
    """Turn about the fixed x, then y, then z axis, by the right-hand rule."""
    return transform(scene, rotation_matrix(degrees))


def scale(scene: Splats, factor: float | Sequence[float]) -> Splats:
    """Multiply all lengths by one positive factor, or by one for each of x, y and z."""
    return transform(scene, scale_matrix(factor))


def mirror(scene: Splats, axes: str) -> Splats:
    """Negate the coordinates named in `axes`, such as "x" or "yz"."""
    return transform(scene, mirror_matrix(axes))


def change_axes(scene: Splats, target: str, source: str | None = None) -> Splats:
    """Express the scene in the `target` axes: three letters such as "RUB", or a name in `AXES_PRESETS`.

    `source` defaults to what the scene records, and else to the trainer's "RDF".
    """
    turned = transform(scene, axes_matrix(axes_name(source or scene.meta.axes or "RDF"), axes_name(target)))
    return turned.replace(meta=replace(turned.meta, axes=axes_name(target)))


def recentre(scene: Splats) -> Splats:
    """Put the median of the positions at the world's zero. A comment records the shift."""
    return centrer(middle(scene.positions[:: sample_step(len(scene))]))(scene)


def sample_step(count: int) -> int:
    """The stride that leaves at most `SAMPLE_ROWS` rows."""
    return max(1, -(-count // SAMPLE_ROWS))


def mover(matrix: ArrayLike, sample: Splats) -> Callable[[Splats], Splats]:
    """A function that applies `matrix` to any block of the scene that `sample` was taken from."""
    affine = AffineTransform(matrix)
    shift = affine.matrix[:3] @ [*sample.meta.origin, 1]
    if shift_loss(sample, shift, affine.linear) < 1e-3:
        affine, shift = AffineTransform(np.c_[affine.linear, shift]), np.zeros(3)
    else:
        affine = AffineTransform(affine.linear)

    def move(block: Splats) -> Splats:
        return moved(block, affine).replace(meta=replace(block.meta, origin=tuple(shift.tolist())))

    return move


def moved(block: Splats, affine: AffineTransform) -> Splats:
    """The block's arrays under `affine`, with the extra columns that depend on them. The origin stays."""
    if np.array_equal(affine.matrix, np.eye(4)):
        return block
    if affine.scale is None:
        block = block.fuse_filter()
    extras = {name: column for name, column in block.extras.items() if not name.endswith(EXACT_SUFFIX)}
    if "filter_3D" in extras:
        extras["filter_3D"] = extras["filter_3D"] * affine.scale
    if all(name in extras and extras[name].dtype.kind == "f" for name in NORMALS):
        x, y, z = normals = [extras[name] for name in NORMALS]
        if any(normal.any() for normal in normals):
            for name, (a, b, c) in zip(NORMALS, affine.orthogonal.tolist(), strict=True):
                extras[name] = (a * x + b * y + c * z).astype(extras[name].dtype)
    positions, log_scales, rotations, sh_rest = affine(
        block.positions, block.log_scales, block.rotations, block.sh_rest
    )
    return Splats(positions, log_scales, rotations, block.opacities, block.sh_dc, sh_rest, extras, block.meta)


def shift_loss(sample: Splats, shift: np.ndarray, linear: np.ndarray) -> float:
    """The float32 rounding that `shift` adds to typical positions, as a share of a typical splat's size."""
    if not shift.any():
        return 0.0
    sample = sample[np.isfinite(sample.positions).all(1) & np.isfinite(sample.log_scales.max(1))]
    if not len(sample):
        return 0.0
    before = sample.positions @ linear.T
    growth = np.median(np.abs(before + shift).max(1)) - 2 * np.median(np.abs(before).max(1))
    log_size = np.clip(np.median(sample.log_scales.max(1)), -80, 80)
    return float(max(growth, 0) * 2.0**-24 / (np.exp(log_size) * np.linalg.norm(linear, 2)))


def middle(positions: np.ndarray) -> np.ndarray:
    """The median of each coordinate, which far outliers do not move."""
    positions = positions[np.isfinite(positions).all(1)]
    return np.median(positions.astype(np.float64), 0) if len(positions) else np.zeros(3)


def centrer(centre: np.ndarray) -> Callable[[Splats], Splats]:
    """A function that moves any block so that the position `centre` is the world's zero."""
    affine = AffineTransform(np.c_[np.eye(3), -centre])

    def move(block: Splats) -> Splats:
        meta = georeferenced(block.meta)  # Offset comments left behind would misplace the scene.
        shift = " ".join(map(repr, (centre + meta.origin).tolist()))
        record = f"Recentred: add {shift} for the original coordinates" + (f" in {meta.crs}" * bool(meta.crs))
        meta = replace(meta, origin=(0.0, 0.0, 0.0), crs=None, comments=(*meta.comments, record))
        return moved(block, affine).replace(meta=meta)

    return move


def numbers(name: str, values: ArrayLike, count: int, infinite: bool = False) -> np.ndarray:
    """`values` as `count` float64 numbers, or an error that names the option."""
    try:
        array = np.array(values, np.float64).reshape(count)
    except (TypeError, ValueError):
        array = np.array([np.nan])
    if (np.isnan(array) if infinite else ~np.isfinite(array)).any():
        raise OptionError(f"{name} takes {count} number{'s' * (count > 1)}, not {values!r}")
    return array


def axes_name(name: str) -> str:
    """The three letters for a preset, or for letters in any case."""
    return AXES_PRESETS.get(name.lower(), name.upper())


def rotation_matrix(degrees: Sequence[float]) -> np.ndarray:
    matrix = np.eye(3)
    for axis, angle in enumerate(np.radians(numbers("rotate", degrees, 3) % 360)):
        cos, sin = np.round([np.cos(angle), np.sin(angle)], 15)  # Quarter turns are exact.
        turn = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        matrix = np.roll(turn, axis, (0, 1)) @ matrix
    return matrix


def scale_matrix(factor: float | Sequence[float]) -> np.ndarray:
    factors = numbers("scale", factor, 1 if np.size(factor) == 1 else 3)
    if (factors <= 0).any():
        raise OptionError(f"scale must be above 0, not {factor!r}; use mirror to flip an axis")
    return np.eye(3) * factors


def mirror_matrix(axes: str) -> np.ndarray:
    letters = axes.lower().replace(",", "")
    if not letters or len(set(letters) & set("xyz")) != len(letters):
        raise OptionError(f"mirror takes one or more of x, y and z, not {axes!r}")
    return np.diag([-1.0 if letter in letters else 1.0 for letter in "xyz"])
