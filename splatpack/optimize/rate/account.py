"""What became of each splat of the source, and where the file's bits went."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from splatpack.engine.job import Job
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.error_model import error_weights
from splatpack.optimize.rate.control import Encoding
from splatpack.optimize.rate.regions import ROW_COLUMN, EncodedRegion, memory_of

ATTRIBUTES = ("positions", "scales", "rotations", "opacity", "colour", "sh")
_COLOUR_VARIANCE = 0.02  # Of a splat's colour about its neighbours', on a scale of 0 to 1.


@dataclass(frozen=True)
class SplatAccount:
    """One entry for each splat of the scene, after any edits."""

    fate: np.ndarray
    """"kept" as one splat, "merged" with others into one, or "dropped"."""
    bits: dict[str, np.ndarray]
    """By attribute. Each adds up to its section of the file, which is shared out by the precision that each
    splat was given. Merged splats share the bits of the one that they became."""

    @property
    def total_bits(self) -> np.ndarray:
        return np.sum(list(self.bits.values()), axis=0)


def account_for(job: Job, encoding: Encoding, sections: dict[str, int], count: int) -> SplatAccount:
    """For a source of `count` splats that was measured with `Request.traced`. `sections` are in bytes."""
    members, shares = np.zeros(count, np.int32), np.zeros((count, len(ATTRIBUTES)))
    trace = partial(_trace, encoding.encoder.fixed_width)
    for rows, own_members, own_shares in job.imap(
        "Tracing splats", trace, encoding.parts, memory_of(encoding.regions)
    ):
        members[rows], shares[rows] = own_members, own_shares
    shares /= shares.sum(0) + 1e-300
    bits = {name: 8 * sections.get(name, 0) * share for name, share in zip(ATTRIBUTES, shares.T, strict=True)}
    return SplatAccount(np.array(["dropped", "kept", "merged"])[members.clip(max=2)], bits)


def _trace(fixed_width: bool, part: EncodedRegion) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The source's rows; how many splats each shares its result with, or 0; and its share of the bits."""
    measured, rows = part.source.at(part.price).keeping(np.unique(part.source.get(f"{part.name} rows")))
    members = np.append(np.bincount(rows[rows >= 0], minlength=len(measured.splats)), 0)[rows]
    precisions = (
        np.ones((len(measured.splats), len(ATTRIBUTES))) if fixed_width else _precisions(measured, part.price)
    )
    shares = np.vstack([precisions, np.zeros(len(ATTRIBUTES))])[rows] / np.maximum(members, 1)[:, None]
    return part.source.region.load().extras[ROW_COLUMN], members, shares


def _precisions(measured: Measured, price: float) -> np.ndarray:
    """In proportion to bits: the log of each value's spread over its step, summed for each attribute."""
    splats, weights = measured.splats, error_weights(measured.sensitivity, price)
    colour, sizes = (
        weights.colour[:, None],
        np.exp(splats.log_scales.max(1, keepdims=True).clip(-60, 60), dtype=float),
    )
    higher = np.square(splats.sh_rest).sum(1) / 3
    spreads = (
        weights.shifts * sizes**2,
        weights.scales,
        weights.turns,
        weights.opacity[:, None],
        colour * _COLOUR_VARIANCE,
        colour * higher,
    )
    return np.column_stack([np.log2(1 + spread / price).sum(1) + 1e-9 for spread in spreads])
