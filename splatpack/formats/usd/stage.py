"""The process that reads a stage: a JSON request on stdin, the scene as an NPZ, a JSON reply on stdout."""

from __future__ import annotations

import json
import os
import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Sdf, Tf, Usd, UsdGeom

from splatpack.edit.attributes import set_sh_degree
from splatpack.edit.sources import ChainedSource
from splatpack.edit.transforms import moved
from splatpack.errors import FormatError, SplatpackError
from splatpack.formats.bombs import MAX_RATIO, check_splats
from splatpack.formats.npz.format import write as write_npz
from splatpack.formats.ply.header import parse_comments
from splatpack.formats.usd.layers import LAYER_ENDINGS, ROOT
from splatpack.formats.usd.writer import COMMENTS, DEGREE, PRIM_TYPE, SH
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.appearance import OPAQUE_LOGIT, logit
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.runtime.inputs import inner_path
from splatpack.runtime.outputs import Output
from splatpack.scene import SH_COEFFICIENTS, Metadata, Splats
from splatpack.source import Fill, FillSource, Header, copy_splats, row_fills

_STAGE_AXES = {"Y": "RUB", "Z": "RFU"}
_BASE_BYTES, _THREAD_BYTES = 2 << 30, 128 << 20
"""What this process may map whatever the stage's size, and for each core: stacks and BLAS's buffers."""
_FAR = 1024.0
"""A prim this far from zero gives the scene its origin, so that float32 positions keep their detail."""


@np.errstate(all="ignore")  # A transform may hold any numbers; `AffineTransform` refuses the absurd.
def read_stage(folder: str, root: str, scene: str, axes: str | None) -> dict[str, Any]:
    """The reply: the layers that the stage still `needs`, or the scene's `notes` and `details`."""
    size = sum(path.stat().st_size for path in Path(folder).rglob("*"))
    _limit_memory(_BASE_BYTES + _THREAD_BYTES * (os.cpu_count() or 1) + MAX_RATIO * size)
    layers, missing = _open_layers(Path(folder), root)
    if missing:
        return {"needs": missing}
    stage = Usd.Stage.Open(layers[root])
    if errors := stage.GetCompositionErrors():
        raise FormatError(f"is a stage that does not compose: {errors[0]}")
    notes: list[str] = []
    prims = list(_splat_prims(stage, notes))
    transforms = UsdGeom.XformCache(Usd.TimeCode.EarliestTime())
    worlds = [np.array(transforms.GetLocalToWorldTransform(prim)).T for prim in prims]
    turn = np.eye(4)
    turn[:3, :3] = axes_matrix(axes or _stage_axes(stage, worlds, notes), "RDF")
    if UsdGeom.StageHasAuthoredMetersPerUnit(stage) and (unit := UsdGeom.GetStageMetersPerUnit(stage)) != 1:
        turn[:3, :3] *= unit
        notes.append(f"Scaled the scene by {unit:g}, from the stage's units to metres.")
    matrices = [turn @ world for world in worlds]
    origin = matrices[0][:3, 3] * (np.abs(matrices[0][:3, 3]).max() > _FAR) + 0.0
    comments = prims[0].GetCustomDataByKey(COMMENTS) if len(prims) == 1 else None
    meta = parse_comments(str(comments or "").splitlines())[0]
    meta = replace(meta, origin=tuple(origin.tolist()), axes=None)

    fields, total = [], 0
    for prim, matrix in zip(prims, matrices, strict=True):
        matrix[:3, 3] -= origin
        if np.linalg.det(matrix[:3, :3]):  # A scale of zero hides a prim.
            fields.append(field := _Field(prim, matrix, meta, notes))
            total += field.header.count
            check_splats(FormatError, total, size)
    if not fields:
        raise FormatError("has no visible splats")
    degree = max(field.header.sh_degree for field in fields)
    for field in fields:
        field.header = replace(field.header, sh_degree=degree)
    with Output(scene, force=True) as output:
        write_npz(ChainedSource(fields), output)
    return {"notes": list(dict.fromkeys(notes)), "details": {"prims": len(fields)}}


def _limit_memory(most: int) -> None:
    """USD allocates whatever a damaged count asks for. Only Linux enforces this limit."""
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > most:
            resource.setrlimit(resource.RLIMIT_DATA, (most, hard))


def _open_layers(folder: Path, root: str) -> tuple[dict[str, Any], list[str]]:
    """The layers that are in the folder, and the names of those that are not. Opens nothing outside it."""
    layers, missing, pending = {}, [], [root]
    while pending:
        name = pending.pop()
        path = inner_path(name)
        if path in layers:
            continue
        # Backticks make an expression of a path, and brackets reach into a package.
        if path is None or re.search(r"[`\[\]\\]", name) or not path.lower().endswith(LAYER_ENDINGS):
            raise FormatError(f"refers to {name!r}, which is not a USD layer inside its folder")
        if not (folder / path).is_file():
            missing.append(path)
            continue
        if not (layer := Sdf.Layer.FindOrOpen(str(folder / path))):
            raise FormatError("is cut short, damaged or not USD")
        layers[path] = layer
        for other in filter(None, layer.GetCompositionAssetDependencies()):
            pending.append(other if ":" in other else posixpath.join(posixpath.dirname(path), other))
    return layers, sorted(set(missing))


def _splat_prims(stage: Any, notes: list[str]) -> Iterator[Any]:
    found, prims = False, iter(Usd.PrimRange.Stage(stage, Usd.TraverseInstanceProxies()))
    for prim in prims:
        if prim.HasAuthoredMetadata("clips"):  # They open further files as values are read.
            raise FormatError(f"uses value clips in {prim.GetPath()}; flatten it with usdcat")
        visibility = prim.GetAttribute("visibility")
        if visibility and visibility.Get(Usd.TimeCode.EarliestTime()) == "invisible":
            prims.PruneChildren()
            notes.append("Skipped invisible prims.")
        elif prim.GetTypeName() == PRIM_TYPE:
            found = True
            yield prim
        elif prim.IsA(UsdGeom.Boundable):
            notes.append(f"Skipped prims of type {prim.GetTypeName()}.")
            if prim.IsA(UsdGeom.PointInstancer):
                prims.PruneChildren()
    if not found:
        raise FormatError(f"is a USD stage without Gaussian splats (no visible {PRIM_TYPE} prim)")


def _stage_axes(stage: Any, worlds: list[np.ndarray], notes: list[str]) -> str:
    """The axes that the stage's splats are in."""
    layer, unplaced = stage.GetRootLayer(), all(np.array_equal(world, np.eye(4)) for world in worlds)
    if unplaced and "usd-convert-gsplat" in layer.comment + layer.documentation:
        notes.append("Took the stage's axes for a PLY's, which usd-convert-gsplat copies; see --input-axes.")
        return "RDF"
    if unplaced and not stage.HasAuthoredMetadata("upAxis"):
        return "RDF"
    return _STAGE_AXES.get(UsdGeom.GetStageUpAxis(stage), "RUB")


class _Field(FillSource):
    """One prim, placed by `matrix`. Attributes that it lacks have the schema's fallback values."""

    def __init__(self, prim: Any, matrix: np.ndarray, meta: Metadata, notes: list[str]) -> None:
        self._prim, self._notes = prim, notes
        self._positions = self._values("positions", (3,), None, 0)
        count = len(self._positions)
        self._orientations = self._values("orientations", (4,), count, (0, 0, 0, 1))  # Real part last.
        self._scales = self._values("scales", (3,), count, 1)
        self._opacities = self._values("opacities", (), count, 1)
        degree = prim.GetAttribute(DEGREE).Get() if len(self._values(SH, (3,), None, 0)) else 0
        if degree not in range(len(SH_COEFFICIENTS)):
            raise FormatError(f"{prim.GetPath()} has SH degree {degree!r}; splatpack reads 0 to 4")
        self._degree, terms = int(degree), SH_COEFFICIENTS[int(degree)] + 1
        self._sh = self._values(SH, (3,), count * terms, 0).reshape(count, terms, 3)
        matrix[:3, :3] = matrix[:3, :3].round(12)  # Quarter turns are exact.
        self._transform = AffineTransform(matrix)
        self.header = Header(count, self._degree, meta)

    def _values(self, name: str, row: tuple[int, ...], count: int | None, fallback: Any) -> np.ndarray:
        """The first `count` rows of an attribute or of its half-precision twin; with None, all of them."""
        for attribute in (self._prim.GetAttribute(name + twin) for twin in ("", "h")):
            if (value := attribute.Get(Usd.TimeCode.EarliestTime())) is None or not len(value):
                continue
            if attribute.GetNumTimeSamples() > 1:
                self._notes.append("Read the first frame of an animation.")
            array = np.asarray(value)
            if array.dtype.kind != "f" or array.shape[1:] != row or len(array) < (count or 0):
                raise FormatError(f"{attribute.GetPath()} does not hold enough numbers for every splat")
            return array[:count]
        return np.broadcast_to(np.float32(fallback), (count or 0, *row))

    def fills(self) -> Iterator[tuple[int, Fill]]:
        return row_fills(self.header.count, self._fill)

    @np.errstate(all="ignore")  # A file may hold any bits.
    def _fill(self, start: int, block: Splats) -> None:
        rows = slice(start, start + len(block))
        splats = Splats(
            self._positions[rows],
            np.log(np.abs(self._scales[rows], dtype=np.float32)),
            np.roll(self._orientations[rows], 1, axis=1),
            logit(self._opacities[rows]).clip(-OPAQUE_LOGIT, OPAQUE_LOGIT),
            self._sh[rows, 0],
            self._sh[rows, 1:].transpose(0, 2, 1),
        )
        copy_splats(set_sh_degree(moved(splats, self._transform), block.sh_degree), block)


def _reply(folder: str, request: list[Any]) -> dict[str, Any]:
    try:
        return read_stage(folder, *request)
    except Tf.ErrorException as error:
        cause = " ".join(error.args[0].commentary.split()) if error.args else "no cause given"
        cause = cause.replace(folder + os.sep, "").replace(f"{ROOT}:", "line ").replace(ROOT, "the file")
        return {"error": f"is cut short, damaged or not USD ({cause[:160]})"}
    except SplatpackError as error:
        return {"error": " ".join(str(error).replace(folder, "").split())}


def _main() -> None:
    folder, *request = json.load(sys.stdin)
    try:
        reply = _reply(folder, request)
    except UnicodeDecodeError:  # From a string in the stage, or from USD's own message about one.
        reply = {"error": "is damaged, or has text that is not UTF-8"}
    print("\n" + json.dumps(reply))


if __name__ == "__main__":
    _main()
