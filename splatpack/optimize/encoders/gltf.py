"""A GLB with SPZ inside, under rate control."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from splatpack.codec.blocks import position_bounds
from splatpack.edit.sources import MappedSource
from splatpack.formats.base import WriteReport
from splatpack.formats.gltf.compressed import AXES, SPZ_VERSION, far_centre, write_glb
from splatpack.formats.losses import Losses
from splatpack.formats.spz.values import unpack_fixed
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.optimize.encoders import spz
from splatpack.optimize.encoders.base import Payloads
from splatpack.runtime.scratch import scratch_file
from splatpack.source import Source

MAX_SH_DEGREE = 3


@dataclass(frozen=True)
class GltfEncoder(spz.SpzEncoder):
    translation: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Of the GLB's node."""

    def _write(self, file: IO[bytes], payloads: Payloads) -> WriteReport:
        corners = [
            position_bounds(unpack_fixed(payload.streams["positions"], self.fractional_bits))
            for payload in payloads()
            if len(payload.labels)
        ]
        bounds = position_bounds(np.array(corners, np.float32).reshape(-1, 3))
        with scratch_file() as packed:
            # The payloads are in glTF's axes already; without `axes` the SPZ gets no tag.
            report = spz.SpzEncoder._write(replace(self, axes=None), packed, payloads)
            size = write_glb(file, packed, report.count, self.sh_degree, bounds, self.translation)
        sections = dict(report.sections, other=0) if report.count else {"other": 0}
        return WriteReport(report.count, sections | {"other": size - sum(sections.values())}, report.notes)


def start(source: Source, sh_degree: int | None, recorded: dict[str, Any]) -> tuple[GltfEncoder, Losses]:
    """An encoder for this source, and the ledger of what it leaves out."""
    meta, centre = source.header.meta, far_centre(source)
    near_zero = replace(meta, origin=tuple((0.0 - centre).tolist()))
    shifted = MappedSource(source, lambda block: block.replace(meta=near_zero))
    encoder, losses = start_in_place(shifted, sh_degree)
    translation = axes_matrix(meta.axes or "RDF", AXES) @ (centre + meta.origin) + 0.0
    return replace(encoder, translation=tuple(translation.tolist())), losses


def start_in_place(source: Source, sh_degree: int | None) -> tuple[GltfEncoder, Losses]:
    """As `start`, for a scene near zero, which its node leaves where it is."""
    degree = MAX_SH_DEGREE if sh_degree is None else min(sh_degree, MAX_SH_DEGREE)
    encoder, losses = spz.start(source, degree, {}, version=SPZ_VERSION, axes=AXES)
    return GltfEncoder(**vars(encoder)), losses
