"""PlayCanvas SOG: `meta.json` and lossless WebP images, bundled in a ZIP (`.sog`) or loose in a folder."""

from __future__ import annotations

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.sog.images import USUAL_EFFORT
from splatpack.formats.sog.model import USUAL_VERSION
from splatpack.formats.sog.reader import SogSource
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from splatpack.source import Source


def open_source(file: InputFile) -> Source:
    return SogSource(file)


def write(
    source: Source,
    output: Output,
    *,
    version: int = USUAL_VERSION,
    palette_size: int | None = None,
    colour_error: float | None = None,
    effort: int = USUAL_EFFORT,
    order: str = "morton",
    weights: np.ndarray | None = None,
) -> WriteReport:
    """Write a bundle, or loose files if the output's name ends in `.json`.

    The SH palette grows until it has `palette_size` entries (at most 65,536) or meets `colour_error`: the
    weighted RMS error of a splat's colour over all directions, in 255ths. With neither, the error is 5.
    `effort` is WebP's, from 0 to 4. `order` is "morton", "grid" (Self-Organizing Gaussians) or "keep".
    `weights` says how much each splat matters to the palette and codebooks.
    """
    from splatpack.formats.sog.files import store
    from splatpack.formats.sog.writer import SogOptions, SogWriter

    writer = SogWriter(source, SogOptions(version, palette_size, colour_error, effort, order))
    files = writer.encode(source, source.header.meta, None if weights is None else np.asarray(weights))
    sections = store(files, output)
    return WriteReport(writer.count, sections, writer.notes())
