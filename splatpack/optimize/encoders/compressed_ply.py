"""Ordinary compressed PLY files under rate control.

Every splat takes the same bytes, so size is the count times a width that depends on the SH degree. A price
sets the error, as that of pruning at the full degree. The degree is then the one that stays within it in
the fewest bytes. So a search finds no jump in quality where the degree changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from splatpack.edit.filters import log_sizes
from splatpack.formats.base import WriteReport
from splatpack.formats.compressed_ply import rows as ply
from splatpack.formats.compressed_ply.order import far_from, padded_order, typical_size
from splatpack.formats.losses import Losses
from splatpack.kernels.appearance import OPAQUE_LOGIT
from splatpack.kernels.chunks import CHUNK_ROWS
from splatpack.kernels.morton import MortonGrid
from splatpack.kernels.sh_quantize import change_sh_degree
from splatpack.optimize.encoders.base import Encoded, Encoder, Measured, Payloads
from splatpack.optimize.encoders.sh_degree import lower_degree
from splatpack.optimize.encoders.standard.harmonics import Ladder, products_of, round_freely, terms_of
from splatpack.optimize.encoders.standard.planning import clipping_notes, joined, outside, refuse_options
from splatpack.optimize.error_model import least_worth
from splatpack.runtime.outputs import Output
from splatpack.runtime.threads import split_rows
from splatpack.scene import SH_C0, SH_COEFFICIENTS, Metadata, Splats
from splatpack.source import MemorySource, Source

_LADDER = Ladder((ply.SH_RANGE[1] - ply.SH_RANGE[0]) / 255, from_green=False)
_WIDTHS = 16 + 3 * np.array(SH_COEFFICIENTS)
_PRUNING_GAIN = 10.0
"""Splats that go together leave holes, which cost far more than the sum of their sensitivities."""
_LOWERING_GAIN = 4.0
"""Likewise, neighbours that lose the same bands err alike."""
_COLOUR_RANGE = (-16.0, 16.0)
"""A wilder `sh_dc` would coarsen the colours of its whole chunk."""
_FLOOR_BITS = 0.1
"""Error that is allowed for each splat even if none is pruned, so that bands that hold next to nothing go."""
_SAMPLE_ROWS = 1 << 14


class Payload(NamedTuple):
    rows: ply.Rows
    clipped: dict[str, int]


@dataclass(frozen=True)
class CompressedPlyEncoder(Encoder):
    meta: Metadata
    sh_degree: int
    worth: np.ndarray
    """The sensitivity to removal of a sample of splats, in falling order."""
    errors: np.ndarray
    """(degrees, sample): the error of keeping only that many of them, at each degree."""
    several_regions: bool = False
    fixed_width = True
    one_price = True  # The price chooses the SH degree.

    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        if not sample:
            return self
        spread = []
        stride = sum(len(piece.splats) for piece in sample) // _SAMPLE_ROWS + 1
        for piece in sample:
            ranked = np.argsort(-piece.sensitivity.opacity, kind="stable")
            spread.append(piece.take(ranked[min(stride // 2, len(ranked) - 1) :: stride]))
        measured = _in_range(joined(spread))
        measured = measured.take(np.argsort(-measured.sensitivity.opacity, kind="stable"))
        worth = measured.sensitivity.opacity.astype(float)
        dropped = _PRUNING_GAIN * (worth.sum() - worth.cumsum())
        errors = [dropped + _colour_errors(measured, degree).cumsum() for degree in range(self.sh_degree + 1)]
        # Errors never rise with the count: a splat with poor colour is no worse than none.
        return replace(
            self, worth=worth, errors=np.minimum.accumulate(errors, axis=1), several_regions=len(sample) > 1
        )

    def encode(self, region: Measured, price: float) -> Encoded:
        degree, least = self._plan(price)
        worth = region.sensitivity.opacity
        count = len(worth) if region.sensitivity.keep_all else max(1, int(np.count_nonzero(worth >= least)))
        count += -count % CHUNK_ROWS * self.several_regions
        rows = _chunk_order(region.splats, np.sort(np.argsort(-worth, kind="stable")[:count]))
        rows = np.pad(rows, (0, -len(rows) % CHUNK_ROWS * self.several_regions), "edge")
        kept = region.take(rows)
        clipped = {
            "colour values to -4..5": outside(kept.splats.sh_dc, _COLOUR_RANGE),
            "SH values to ±4": outside(kept.splats.sh_rest, (-4, 4)),
            "log scales to ±20": outside(kept.splats.log_scales, (-ply.LOG_SCALE_LIMIT, ply.LOG_SCALE_LIMIT)),
        }
        splats = _with_rounded_sh(lower_degree(_in_range(kept), degree))
        splats.opacities[1:][rows[1:] == rows[:-1]] = -OPAQUE_LOGIT  # A repeated row only fills its chunk.
        payload = Payload(ply.pack_rows(splats, ply.losses_of(MemorySource(splats))), clipped)
        decoded = Splats.empty(len(rows), degree, region.splats.meta)
        ply.unpack_rows(*payload.rows, decoded)
        return Encoded(decoded, rows, payload)

    def size(self, payloads: Payloads) -> int:
        return ply.file_size(self.meta, *self._shape(payloads))

    def write(self, output: Output, payloads: Payloads) -> WriteReport:
        degree, count = self._shape(payloads)
        sections = ply.write_rows(output.file, self.meta, degree, count, (own.rows for own in payloads()))
        notes = clipping_notes(payload.clipped for payload in payloads())
        if degree < self.sh_degree:
            notes.append(
                f"Lowered the SH degree to {degree}: at this size, more splats gain more than more bands."
            )
        return WriteReport(count, sections, notes)

    def _plan(self, price: float) -> tuple[int, float]:
        """The SH degree, and the least worth of a splat that is kept."""
        counts, logs = np.arange(len(self.worth)) + 1.0, np.log(self.worth + 1e-300)
        full = np.interp(-np.log(least_worth(price)), -logs, counts)
        allowed = np.interp(full, counts, self.errors[-1]) + _FLOOR_BITS * price * full
        kept = np.array([np.interp(-allowed, -errors, counts, right=np.inf) for errors in self.errors])
        kept[-1] = full
        degree = int(np.argmin(kept * _WIDTHS[: len(kept)]))
        if degree == self.sh_degree:
            return degree, least_worth(price)
        return degree, float(np.exp(np.interp(kept[degree], counts, logs)))

    def _shape(self, payloads: Payloads) -> tuple[int, int]:
        """The SH degree and the count."""
        shapes = [payload.rows[2].shape for payload in payloads()]
        degree = SH_COEFFICIENTS.index(shapes[0][1] // 3) if shapes else self.sh_degree
        return degree, sum(count for count, _ in shapes)


def start(
    source: Source, sh_degree: int | None, recorded: dict[str, Any], **others: Any
) -> tuple[CompressedPlyEncoder, Losses]:
    """An encoder for this source, and the ledger of what it leaves out."""
    refuse_options(others)
    losses = ply.losses_of(source, 3 if sh_degree is None else sh_degree)
    return CompressedPlyEncoder(source.header.meta, losses.sh_degree, np.empty(0), np.empty(0)), losses


def _in_range(measured: Measured) -> Measured:
    splats = measured.splats
    colours = {"sh_dc": splats.sh_dc.clip(*_COLOUR_RANGE), "sh_rest": splats.sh_rest.clip(*ply.SH_RANGE)}
    return Measured(splats.replace(**colours), measured.sensitivity)


def _chunk_order(splats: Splats, rows: np.ndarray) -> np.ndarray:
    """`rows` in Morton order with far outliers last. Repeats fill the chunks that fine detail needs."""
    far = far_from(MortonGrid.fit(splats.positions[rows]), splats.positions[rows])
    rows = np.append(rows[~far], rows[far])
    scales = splats.log_scales[rows]
    return rows[padded_order(splats.positions[rows], log_sizes(scales), typical_size(scales))]


def _colour_errors(measured: Measured, degree: int) -> np.ndarray:
    """What each splat loses at a lower degree."""
    splats = measured.splats
    if degree == splats.sh_degree:
        return np.zeros(len(splats))
    lowered = change_sh_degree(lower_degree(measured, degree).splats.sh_rest, splats.sh_degree)
    price = float(measured.sensitivity.colour.mean()) + 1e-30
    terms = terms_of(measured, np.arange(len(splats)), price)[0]
    return np.einsum("nd,nd->n", terms, products_of(lowered, 0.0)).clip(0) * (
        _LOWERING_GAIN * np.float64(price)
    )


def _with_rounded_sh(measured: Measured) -> Splats:
    """SH on the format's levels, rounded so that errors cancel where each splat is seen from."""
    splats = measured.splats
    if not splats.sh_degree:
        return splats
    half = np.float32(_LADDER.unit / 2)  # Zero lies between two levels.
    shifted = Measured(splats.replace(sh_rest=splats.sh_rest - half), measured.sensitivity)
    sh_dc, sh_rest = splats.sh_dc.copy(), np.empty_like(splats.sh_rest)
    price = float(measured.sensitivity.colour.mean()) + 1e-30

    def some(start: int, stop: int) -> None:
        terms, means = terms_of(shifted, np.arange(start, stop), price)
        run = slice(start, stop)
        sh_rest[run] = _LADDER.values(round_freely(terms, shifted.splats.sh_rest[run], _LADDER)) + half
        sh_dc[run] += np.einsum("nck,nk->nc", splats.sh_rest[run] - sh_rest[run], means) / SH_C0

    split_rows(some, len(splats), 2048)
    return splats.replace(sh_dc=sh_dc, sh_rest=sh_rest)
