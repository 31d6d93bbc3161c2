"""The scene type that every reader produces and every writer consumes.

Conventions, stated once. They are those of the trainer's PLY:

* Arrays are C-contiguous float32, one row per splat, and are never changed in place by splatpack.
* A splat's place in the world is `meta.origin + positions[i]`, in right-handed axes.
* `log_scales` are natural logarithms of the standard deviation along each local axis. A 2DGS disc
  has -inf as its third.
* `rotations` are quaternions in the order w, x, y, z, of any length. All zeros means the identity.
* `opacities` are logits, and may be infinite.
* The colour seen along a unit direction d is `0.5 + SH_C0 * sh_dc + sh_rest @ basis(d)`. `sh_rest` is
  channel-major, (n, 3, k), with k = (degree + 1)² - 1 and a degree from 0 to 4.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from splatpack.errors import OptionError
from splatpack.runtime.notebook import html_views

SH_C0 = 0.28209479177387814
SH_COEFFICIENTS = (0, 3, 8, 15, 24)
"""Higher SH coefficients per colour channel, indexed by degree."""

ATTRIBUTES = ("positions", "log_scales", "rotations", "opacities", "sh_dc", "sh_rest")

NORMALS = ("nx", "ny", "nz")
"""Extra columns that trainers fill with zeros and no renderer reads. Only lossless output needs them."""

EXACT_SUFFIX = "_float64"
"""An extra column such as `x_float64` holds the doubles that a file had for `x`, for lossless output."""

MAX_FILTER_VARIANCE = 10.0
"""In px². A file that asks for a wider screen filter is damaged."""

RenderMode = Literal["default", "antialiased", "2dgs"]

_GEOMETRY = {"means", "quats", "scales", "opacities"}
_COLOURS = ({"sh0"}, {"sh0", "shN"}, {"colors"})


def is_passive(extra: str) -> bool:
    """Whether an extra column is one that lossy output leaves out without losing anything of the user's."""
    return extra in NORMALS or extra.endswith(EXACT_SUFFIX)


def attribute_shapes(count: int, sh_degree: int) -> dict[str, tuple[int, ...]]:
    """The shape of each attribute's array in a scene of this size and degree."""
    rows = ((3,), (3,), (4,), (), (3,), (3, SH_COEFFICIENTS[sh_degree]))
    return {name: (count, *row) for name, row in zip(ATTRIBUTES, rows, strict=True)}


@dataclass(frozen=True)
class Metadata:
    """What a file says about a scene beyond its splats. Every field survives JSON."""

    mode: RenderMode = "default"
    comments: tuple[str, ...] = ()
    axes: str | None = None
    """The directions of +x, +y and +z, such as "RDF" for right, down, front; None when not recorded."""
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Added to every position, in float64, so that survey coordinates keep their detail."""
    crs: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """How the file was encoded."""
    filter_variance: float | None = None
    """Of the screen filter that the scene was trained with, in px²; None for the one usual in its mode."""
    ply_lines: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """A PLY's comment and obj_info lines, one character a byte, if the fields above cannot give them back."""

    @property
    def screen_filter(self) -> float:
        """The variance in px² that a renderer adds to every splat.

        It is 0.3 in the reference rasteriser. The antialiased mode of Mip-Splatting, Brush, PlayCanvas and
        Babylon has 0.1; that of gsplat stays at 0.3, and needs `filter_variance` to say so.
        """
        return self.filter_variance or (0.1 if self.mode == "antialiased" else 0.3)


@dataclass(frozen=True, eq=False, repr=False)
class Splats:
    """A scene, or a block of one. Takes anything that NumPy can view as arrays of the right shapes."""

    positions: np.ndarray
    log_scales: np.ndarray
    rotations: np.ndarray
    opacities: np.ndarray
    sh_dc: np.ndarray
    sh_rest: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """Further per-splat columns by name, each of shape (n,) and of any numeric type."""
    meta: Metadata = field(default_factory=Metadata)

    def __post_init__(self) -> None:
        for name in ATTRIBUTES:
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), np.float32))
        if self.sh_rest.shape[-1] not in SH_COEFFICIENTS:
            raise OptionError(f"sh_rest has shape {self.sh_rest.shape}, expected (n, 3, 0|3|8|15|24)")
        for name, shape in attribute_shapes(len(self), self.sh_degree).items():
            if getattr(self, name).shape != shape:
                raise OptionError(f"{name} has shape {getattr(self, name).shape}, expected {shape}")
        object.__setattr__(self, "extras", {k: np.ascontiguousarray(v) for k, v in self.extras.items()})
        for name, column in self.extras.items():
            if column.shape != (len(self),) or column.dtype.kind not in "biuf":
                raise OptionError(f"extra column {name!r} must hold {len(self)} numbers")

    @classmethod
    def empty(cls, count: int = 0, sh_degree: int = 0, meta: Metadata | None = None) -> Splats:
        """Uninitialised arrays for a decoder to fill."""
        arrays: dict[str, Any] = {
            name: np.empty(shape, np.float32) for name, shape in attribute_shapes(count, sh_degree).items()
        }
        return cls(**arrays, meta=meta or Metadata())

    @classmethod
    def from_arrays(
        cls,
        *,
        activated: bool,
        meta: Metadata | None = None,
        extras: Mapping[str, Any] | None = None,
        **arrays: Any,
    ) -> Splats:
        """A scene from copies of arrays, or CPU tensors, in gsplat's layout.

        Give `means`, `quats`, `scales` and `opacities`, then either `sh0` (n, 1, 3) and optionally `shN`
        (n, k, 3), or `colors`: RGB in 0..1 as (n, 3), or all SH as (n, k + 1, 3). With `activated`, scales
        are lengths and opacities lie in 0..1; without, they are a trainer's logs and logits. Any float
        type will do, bfloat16 included. `extras` are further columns, (n,) or (n, 1), which keep their types.
        """
        scene = _from_gsplat(arrays, activated, meta or Metadata())
        columns = {name: _viewed(name, value) for name, value in (extras or {}).items()}
        shapes = (len(scene),), (len(scene), 1)
        return scene.replace(extras={name: _shaped(columns, name, *shapes).flatten() for name in columns})

    def to_arrays(self, *, activated: bool) -> dict[str, np.ndarray]:
        """New float32 arrays in gsplat's layout, with `means` relative to `meta.origin`.

        Without `activated` these are its trainer's parameters: `means`, `quats`, `scales`, `opacities`,
        `sh0` and `shN`. With it they are the arguments of its `rasterization`, SH being in `colors`.
        """
        return _to_gsplat(self, activated)

    @classmethod
    def concatenate(cls, blocks: Sequence[Splats]) -> Splats:
        """Join one or more blocks of one scene: same SH degree, extra columns and metadata."""
        first = blocks[0]
        if len(blocks) == 1:
            return first
        arrays = {name: np.concatenate([getattr(b, name) for b in blocks]) for name in ATTRIBUTES}
        extras = {name: np.concatenate([b.extras[name] for b in blocks]) for name in first.extras}
        return first.replace(**arrays, extras=extras)

    @property
    def sh_degree(self) -> int:
        return SH_COEFFICIENTS.index(self.sh_rest.shape[-1])

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The six attribute arrays, in the order of `ATTRIBUTES`."""
        return tuple(getattr(self, name) for name in ATTRIBUTES)

    def replace(self, **changes: Any) -> Splats:
        """A scene that shares every field not named."""
        return replace(self, **changes)

    def fuse_filter(self) -> Splats:
        """The same look without Mip-Splatting's `filter_3D` column, which widens and dims each splat."""
        if "filter_3D" not in self.extras:
            return self
        extras = dict(self.extras)
        with np.errstate(all="ignore"):
            log_radius = np.log(np.abs(extras.pop("filter_3D").astype(np.float64)))[:, None]
            widened = np.logaddexp(2.0 * self.log_scales, 2 * log_radius) / 2
            dimming = np.where(widened > self.log_scales, self.log_scales - widened, 0).sum(axis=1)
            log_alpha = dimming - np.logaddexp(0, -self.opacities.astype(np.float64))
            opacities = log_alpha - np.log(-np.expm1(log_alpha))
        return self.replace(log_scales=widened, opacities=opacities, extras=extras)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | np.ndarray) -> Splats:
        """The splats chosen by a slice (a view), a boolean mask or an array of indices."""
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
            if rows.dtype == bool:
                rows = np.arange(len(self))[rows]

        def pick(array: np.ndarray) -> np.ndarray:
            return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)

        arrays = {name: pick(getattr(self, name)) for name in ATTRIBUTES}
        return self.replace(**arrays, extras={name: pick(column) for name, column in self.extras.items()})

    def _repr_html_(self) -> str:
        """For Jupyter: a picture, and the range of each attribute."""
        return html_views["Splats"](self)

    def __repr__(self) -> str:
        return f"<Splats: {len(self):,} splats, SH degree {self.sh_degree}, {self.meta.mode} mode>"


def _from_gsplat(given: dict[str, Any], activated: bool, meta: Metadata) -> Splats:
    arrays = {name: _as_array(name, value) for name, value in given.items() if value is not None}
    if not any(set(arrays) == _GEOMETRY | colours for colours in _COLOURS):
        raise OptionError(
            f"give means, quats, scales, opacities, and either colors or sh0 and shN, not {', '.join(arrays)}"
        )
    count = len(arrays["means"])
    means, quats = _shaped(arrays, "means", (count, 3)), _shaped(arrays, "quats", (count, 4))
    scales = _shaped(arrays, "scales", (count, 3), (count, 2), (count, 1))
    opacities = _shaped(arrays, "opacities", (count,), (count, 1)).reshape(count)
    if activated:
        if np.any(scales < 0) or np.any((opacities < 0) | (opacities > 1)):
            raise OptionError("activated scales are 0 or more and opacities lie in 0..1; these look raw")
        with np.errstate(divide="ignore"):
            scales, opacities = np.log(scales), np.log(opacities) - np.log1p(-opacities)
    if scales.shape[1] == 1:
        scales = scales.repeat(3, axis=1)
    if scales.shape[1] == 2:
        scales, meta = np.column_stack([scales, np.full(count, -np.inf)]), replace(meta, mode="2dgs")
    if (shift := _far_origin(means, scales)) is not None:
        means, meta = means - shift, replace(meta, origin=tuple((meta.origin + shift).tolist()))
    sh_dc, sh_rest = _colours(arrays, count)
    return Splats(means, scales, quats, opacities, sh_dc, sh_rest.transpose(0, 2, 1), meta=meta)


def _to_gsplat(scene: Splats, activated: bool) -> dict[str, np.ndarray]:
    scene = scene.fuse_filter()
    sh0, sh_rest = scene.sh_dc[:, None, :].copy(), scene.sh_rest.transpose(0, 2, 1).copy()
    arrays = {"means": scene.positions.copy(), "quats": scene.rotations.copy()}
    arrays["quats"][~scene.rotations.any(axis=1), 0] = 1
    if not activated:
        raw = {"scales": scene.log_scales.copy(), "opacities": scene.opacities.copy()}
        return arrays | raw | {"sh0": sh0, "shN": sh_rest}
    arrays["quats"] /= np.linalg.norm(arrays["quats"].astype(np.float64), axis=1, keepdims=True)
    with np.errstate(over="ignore"):
        arrays |= {"scales": np.exp(scene.log_scales), "opacities": 1 / (1 + np.exp(-scene.opacities))}
    return arrays | {"colors": np.concatenate([sh0, sh_rest], axis=1)}


def _viewed(name: str, value: Any) -> np.ndarray:
    """An array or a tensor as NumPy numbers. Floats that NumPy lacks, such as bfloat16, become float32."""
    value = value.detach() if hasattr(value, "detach") else value  # Autograd hides a tensor's values.
    is_exotic = re.search("bfloat16|float8", str(getattr(value, "dtype", "")))
    try:
        if is_exotic:  # PyTorch has `float`; JAX and ml_dtypes have `astype`.
            value = value.float() if hasattr(value, "float") else value.astype(np.float32)
        by_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.atleast_1d(np.from_dlpack(value) if by_dlpack else np.asarray(value))
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise OptionError(f"{name} is not an array of numbers on the CPU: {error}") from error
    if array.dtype.kind not in "biuf":
        raise OptionError(f"{name} is not an array of numbers on the CPU: its type is {array.dtype}")
    return array


def _as_array(name: str, value: Any) -> np.ndarray:
    """A float copy."""
    array = _viewed(name, value)
    if name == "colors" and array.dtype == np.uint8:
        return array / np.float32(255)
    return array.astype(np.float64 if array.dtype == np.float64 else np.float32)


def _shaped(arrays: dict[str, np.ndarray], name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    if arrays[name].shape not in shapes:
        raise OptionError(f"{name} has shape {arrays[name].shape}, expected {' or '.join(map(str, shapes))}")
    return arrays[name]


def _colours(arrays: dict[str, np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The base colour's coefficients, (n, 3), and the higher ones, (n, k, 3)."""
    none = np.empty((count, 0, 3), np.float32)
    if "colors" in arrays:
        colours = _shaped(arrays, "colors", (count, 3), *((count, k + 1, 3) for k in SH_COEFFICIENTS))
        return ((colours - 0.5) / SH_C0, none) if colours.ndim == 2 else (colours[:, 0], colours[:, 1:])
    rest = _shaped({"shN": none} | arrays, "shN", *((count, k, 3) for k in SH_COEFFICIENTS))
    return _shaped(arrays, "sh0", (count, 1, 3), (count, 3)).reshape(count, 3), rest


def _far_origin(means: np.ndarray, log_scales: np.ndarray) -> np.ndarray | None:
    """A point to measure from, if float32 would move these positions by a visible part of a splat."""
    step = max(1, len(means) // 1024)
    means, longest = means[::step], log_scales[::step].max(axis=1)
    usable = (np.abs(means) < 1e38).all(axis=1) & np.isfinite(longest)
    if means.dtype != np.float64 or not usable.any():
        return None
    error = np.median(np.abs(means[usable] - means[usable].astype(np.float32)).max(axis=1))
    visible = error > 0 and np.log(error) > np.median(longest[usable]) - np.log(1000)
    return np.rint(np.median(means[usable], axis=0)) if visible else None
