"""Writing a stage with one prim. Its arrays are a PLY's, as other converters store them; its transform
stands the scene upright."""

from __future__ import annotations

import shutil
import struct
import zipfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
from pxr import Gf, Tf, Usd, UsdGeom, Vt

from splatpack.edit.sources import in_axes
from splatpack.errors import LimitError, OptionError, OutputError
from splatpack.formats.base import WriteReport
from splatpack.formats.documents import new_member
from splatpack.formats.losses import Losses
from splatpack.formats.ply.header import format_comments
from splatpack.kernels.appearance import sigmoid
from splatpack.kernels.rotation import normalize_rotations
from splatpack.runtime.locations import file_name
from splatpack.runtime.outputs import Output
from splatpack.runtime.resources import memory_budget
from splatpack.runtime.scratch import scratch_folder
from splatpack.scene import SH_COEFFICIENTS, Metadata, Splats
from splatpack.source import Source

PRIM_TYPE = "ParticleField3DGaussianSplat"
SH, DEGREE = "radiance:sphericalHarmonicsCoefficients", "radiance:sphericalHarmonicsDegree"
COMMENTS = "splatpack:comments"
"""The key of the prim's custom data that holds the metadata, as a PLY's comments do."""

_LARGEST_LOG = 80.0
_MAX_PACKAGE_BYTES = 2**31 - 2**27
"""USD reads no ZIP64, which `zipfile` turns to near 2 GiB."""


def write_stage(source: Source, output: Output) -> WriteReport:
    source = in_axes(source, "RDF")
    losses = Losses(source, "USD", modes=("antialiased", "2dgs"), keeps=("comments", "crs", "origin"))
    ending, terms = Path(file_name(output.name)).suffix.lower(), SH_COEFFICIENTS[losses.sh_degree] + 1
    rows = {"positions": (3,), "orientations": (4,), "scales": (3,), "opacities": (), SH: (terms, 3)}
    size = source.header.count * 4 * (11 + 3 * terms)
    if ending == ".usdz" and size > _MAX_PACKAGE_BYTES:
        raise LimitError(f"{source.name}: needs {size:,} bytes, past the 2 GB of a .usdz; write .usdc")
    if 2 * size > memory_budget():
        raise LimitError(f"{source.name}: USD is written whole, in {2 * size >> 20:,} MiB; raise --memory")

    arrays = {name: np.empty((source.header.count, *row), np.float32) for name, row in rows.items()}
    count, corners = 0, list[np.ndarray]()
    for columns, box in source.tracked_map("Writing USD", lambda block: _pack(losses.clean(block), losses)):
        for array, column in zip(arrays.values(), columns, strict=True):
            array[count : count + len(column)] = column
        count, corners = count + len(columns[0]), corners + box
    stage = _stage(source.header.meta, losses.sh_degree, arrays, count, corners)
    with TemporaryDirectory(prefix=".usd-", dir=scratch_folder()) as folder:
        layer = Path(folder, "scene.usda" if ending == ".usda" else "scene.usdc")
        try:
            saved = stage.GetRootLayer().Export(str(layer))
        except Tf.ErrorException:
            saved = False
        if not saved:
            raise OutputError(f"{output.name}: USD could not save it in {scratch_folder()}; is that full?")
        with layer.open("rb") as stream:
            (_package if ending == ".usdz" else shutil.copyfileobj)(stream, output.file)

    widths = {
        "positions": 12,
        "rotations": 16,
        "scales": 12,
        "opacity": 4,
        "colour": 12,
        "sh": 12 * terms - 12,
    }
    sections = {name: count * width for name, width in widths.items()}
    total = output.file.tell()
    if ending == ".usda" or total < sum(sections.values()):  # USD stores an array of like numbers smaller.
        sections = {}
    return WriteReport(count, {**sections, "other": total - sum(sections.values())}, losses.notes())


def _pack(block: Splats, losses: Losses) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The block's attributes, and the corners of a box that holds its splats to three deviations."""
    losses.clip("scales to the largest float", np.count_nonzero(block.log_scales > _LARGEST_LOG))
    scales = np.exp(np.minimum(block.log_scales, _LARGEST_LOG))
    sh = np.concatenate([block.sh_dc[:, None], block.sh_rest.transpose(0, 2, 1)], axis=1)
    orientations = np.roll(normalize_rotations(block.rotations), -1, axis=1)  # Real part last in memory.
    reach = 3 * np.maximum(np.maximum(scales[:, 0], scales[:, 1]), scales[:, 2])
    signs = ((np.min, -1), (np.max, 1)) if len(block) else ()
    box = [np.array([end(axis + sign * reach) for axis in block.positions.T]) for end, sign in signs]
    return [block.positions, orientations, scales, sigmoid(block.opacities), sh], box


def _stage(
    meta: Metadata, degree: int, arrays: dict[str, np.ndarray], count: int, corners: list[np.ndarray]
) -> Any:
    """Empties `arrays` as it goes, since USD copies each."""
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.y)
    UsdGeom.SetStageMetersPerUnit(stage, 1.0)
    stage.SetDefaultPrim(prim := stage.DefinePrim("/Splats", PRIM_TYPE))
    if not prim.HasAttribute(SH):
        raise OptionError("this USD predates Gaussian splats: `pip install --upgrade usd-core`")
    if any(meta.origin):
        x, y, z = meta.origin
        UsdGeom.Xformable(prim).AddTranslateOp().Set(Gf.Vec3d(x, -y, -z))
    UsdGeom.Xformable(prim).AddRotateXOp().Set(180.0)
    if comments := format_comments(replace(meta, origin=(0.0, 0.0, 0.0), axes=None)):
        prim.SetCustomDataByKey(COMMENTS, "\n".join(comments).encode(errors="replace").decode())

    types = {"orientations": Vt.QuatfArray, "opacities": Vt.FloatArray}
    for name in list(arrays):
        array = arrays.pop(name)[:count]
        array = array.reshape(-1, 3) if name == SH else array
        prim.GetAttribute(name).Set(types.get(name, Vt.Vec3fArray).FromNumpy(array))
    prim.GetAttribute(DEGREE).Set(degree)
    prim.GetAttribute(SH).SetMetadata("elementSize", SH_COEFFICIENTS[degree] + 1)
    prim.GetAttribute(SH).SetMetadata("interpolation", "vertex")
    if corners:
        extent = np.array([np.min(corners, axis=0), np.max(corners, axis=0)], np.float32)
        prim.GetAttribute("extent").Set(Vt.Vec3fArray.FromNumpy(extent))
    return stage


def _package(layer: IO[bytes], file: IO[bytes]) -> None:
    """A ZIP whose one member is stored at a multiple of 64 bytes, as the usdz specification asks."""
    member = new_member("scene.usdc")
    padding = -(30 + len(member.filename) + 4) % 64
    member.extra = struct.pack("<HH", 0x1986, padding) + bytes(padding)
    with zipfile.ZipFile(file, "w") as archive, archive.open(member, "w") as stream:
        shutil.copyfileobj(layer, stream, 1 << 20)
