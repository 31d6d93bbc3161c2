"""`Splats` to and from the arrays of gsplat. Tensors come through the array protocols."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.scene import SH_C0, SH_COEFFICIENTS, Metadata, Splats

_GEOMETRY = {"means", "quats", "scales", "opacities"}
_COLOURS = ({"sh0"}, {"sh0", "shN"}, {"colors"})


def from_gsplat(given: dict[str, Any], activated: bool, meta: Metadata) -> Splats:
    """See `Splats.from_arrays`."""
    arrays = {name: _as_array(name, value) for name, value in given.items() if value is not None}
    if not any(set(arrays) == _GEOMETRY | colours for colours in _COLOURS):
        raise OptionError(
            f"give means, quats, scales, opacities, and either colors or sh0 and shN, not {', '.join(arrays)}"
        )
    count = len(arrays["means"])
    means, quats = _shaped(arrays, "means", (count, 3)), _shaped(arrays, "quats", (count, 4))
    scales = _shaped(arrays, "scales", (count, 3), (count, 2))
    opacities = _shaped(arrays, "opacities", (count,), (count, 1)).reshape(count)
    if activated:
        if np.any(scales < 0) or np.any((opacities < 0) | (opacities > 1)):
            raise OptionError("activated scales are 0 or more and opacities lie in 0..1; these look raw")
        with np.errstate(divide="ignore"):
            scales, opacities = np.log(scales), np.log(opacities) - np.log1p(-opacities)
    if scales.shape[1] == 2:
        scales, meta = np.column_stack([scales, np.full(count, -np.inf)]), replace(meta, mode="2dgs")
    if (shift := _far_origin(means, scales)) is not None:
        means, meta = means - shift, replace(meta, origin=tuple((meta.origin + shift).tolist()))
    sh_dc, sh_rest = _colours(arrays, count)
    return Splats(means, scales, quats, opacities, sh_dc, sh_rest.transpose(0, 2, 1), meta=meta)


def to_gsplat(scene: Splats, activated: bool) -> dict[str, np.ndarray]:
    """See `Splats.to_arrays`."""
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


def _as_array(name: str, value: Any) -> np.ndarray:
    """A float copy. A tensor that takes part in autograd shows its values only once detached."""
    value = value.detach() if hasattr(value, "detach") else value
    try:
        by_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.atleast_1d(np.from_dlpack(value) if by_dlpack else np.asarray(value))
        if name == "colors" and array.dtype == np.uint8:
            return array / np.float32(255)
        return array.astype(np.float64 if array.dtype == np.float64 else np.float32, casting="same_kind")
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise OptionError(f"{name} is not an array of numbers on the CPU: {error}") from error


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
