"""Bounds, the up axis, histograms and the byte budget of a scene of any size."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from splatpack.codec.blocks import position_bounds
from splatpack.codec.stage import SECTIONS
from splatpack.edit.filters import log_sizes, usable_rows
from splatpack.edit.sampling import sample_splats
from splatpack.edit.upright import WEAK_CONFIDENCE, find_upright
from splatpack.jobs.reports import bytes_table
from splatpack.kernels.appearance import sigmoid
from splatpack.kernels.sh_quantize import sh_energy
from splatpack.runtime.report import Report, Table
from splatpack.scene import ATTRIBUTES, SH_C0, Splats
from splatpack.source import Source

_BAR_LENGTH = 40
_MOST_BINS = 14
_CORE_SHARE = 0.98


@dataclass
class Histogram:
    """`counts[i]` splats lie from `edges[i]` up to `edges[i + 1]`. The outer bins are open-ended."""

    edges: list[float]
    counts: list[int]

    def table(self, title: str) -> Table:
        total, tallest = max(1, sum(self.counts)), max(1, *self.counts)
        rows = [
            (
                f"  {low:.3g} to {high:.3g}",
                f"{count / total:6.1%}",
                "#" * round(_BAR_LENGTH * count / tallest),
            )
            for (low, high), count in zip(pairwise(self.edges), self.counts, strict=True)
        ]
        return Table([(title, "", ""), *rows])


@dataclass
class Statistics(Report):
    count: int
    unusable: int
    """Rows with NaN, or an infinity where none can be. The rest leave them out."""
    bounds: list[list[float]] | None
    """The least and the greatest centre, in world coordinates."""
    core_bounds: list[list[float]] | None
    """The box that holds 98% of the centres, with equal shares beyond each face. From a sample."""
    up: list[float] | None
    """The direction that `--upright` would take for up."""
    up_confidence: float
    floor: float | None
    """The floor's height along `up`, if the scene has one."""
    histograms: dict[str, Histogram]
    sections: dict[str, int]
    """Where the file's bytes go, if `sections_stored`; else what each attribute takes as float32."""
    sections_stored: bool

    def tables(self) -> list[Table]:
        corners = [", ".join(f"{value:.8g}" for value in corner) for corner in self.bounds or ()]
        facts = list(zip(("least centre", "greatest centre"), corners, strict=False))
        if self.core_bounds:
            box = ",".join(f"{value:.10g}" for corner in self.core_bounds for value in corner)
            facts.append(("98% of the splats", f"--box {box}"))
        if self.up:
            facts.append(
                ("up", _direction_text(self.up) + " (weak evidence)" * (self.up_confidence < WEAK_CONFIDENCE))
            )
        if self.floor is not None:
            facts.append(("floor", f"{self.floor:.8g} along up"))
        facts += [("rows with NaN", f"{self.unusable:,}")] * bool(self.unusable)
        budget = bytes_table(
            self.sections, self.count, "in the file" if self.sections_stored else "as float32"
        )
        return [Table(facts), *(histogram.table(name) for name, histogram in self.histograms.items()), budget]


def _direction_text(direction: list[float]) -> str:
    """The nearest axis, and the exact direction if that differs."""
    axis = int(np.argmax(np.abs(direction)))
    name, degrees = (
        "-+"[direction[axis] > 0] + "xyz"[axis],
        np.degrees(np.arccos(min(abs(direction[axis]), 1))),
    )
    exact = ",".join(f"{round(value, 3) + 0:g}" for value in direction)
    return name if degrees < 0.05 else f"{exact}, which is {degrees:.1f} degrees from {name}"


def _core_bounds(positions: np.ndarray) -> np.ndarray:
    """The corners of the box that is left when equal counts are peeled off each face until 2% are gone."""
    ranks = positions.argsort(axis=0).argsort(axis=0)
    depths = np.minimum(ranks, len(ranks) - 1 - ranks).min(axis=1)
    inside = positions[depths >= np.quantile(depths, 1 - _CORE_SHARE, method="lower")].astype(float)
    return np.array([inside.min(axis=0), inside.max(axis=0)])


def _rounded_outwards(corners: np.ndarray) -> list[list[float]]:
    """To about four digits of the box's size."""
    digits = 3 - math.floor(math.log10(np.ptp(corners, axis=0).max() or 1))
    low, high = corners * 10.0**digits
    return (np.array([np.floor(low), np.ceil(high)]) / 10.0**digits + 0.0).round(digits).tolist()


@dataclass(frozen=True)
class _Measure:
    """Equal bins from `low` to `high`, on a scale that is `logarithmic` to base 10 or linear."""

    of: Callable[[Splats], np.ndarray]
    low: float
    high: float
    bins: int
    logarithmic: bool = False

    def counts(self, block: Splats) -> np.ndarray:
        with np.errstate(all="ignore"):
            places = (self.of(block) - self.low) * (self.bins / (self.high - self.low))
            return np.bincount(np.nan_to_num(places).clip(0, self.bins - 1).astype(int), minlength=self.bins)

    def histogram(self, counts: np.ndarray) -> Histogram:
        edges = np.linspace(self.low, self.high, self.bins + 1)
        if not self.logarithmic:
            return Histogram(edges.round(6).tolist(), counts.tolist())
        # The scale of a scene is not known beforehand, so the busiest stretch of a wide range is shown.
        first = int(np.convolve(counts, np.ones(_MOST_BINS), "valid").argmax())
        shown = np.add.reduceat(counts, [0, *range(first + 1, first + _MOST_BINS)])
        start, last = np.flatnonzero(shown)[[0, -1]] if shown.any() else (0, 0)
        return Histogram(
            (10 ** edges[first + start : first + last + 2]).tolist(), shown[start : last + 1].tolist()
        )


_MEASURES = {
    "opacity": _Measure(lambda block: sigmoid(block.opacities), 0, 1, 10),
    "longest axis": _Measure(
        lambda block: log_sizes(block.log_scales) / np.log(10), -20, 20, 120, logarithmic=True
    ),
    "brightness": _Measure(lambda block: 0.5 + np.einsum("nc->n", block.sh_dc) * (SH_C0 / 3), 0, 1, 10),
    "view dependence": _Measure(
        lambda block: np.log10(sh_energy(block.sh_rest)) / 2, -6, 2, 24, logarithmic=True
    ),
}


def gather_statistics(source: Source) -> Statistics:
    header = source.header
    measures = dict(list(_MEASURES.items())[: None if header.sh_degree else -1])

    def survey(block: Splats) -> tuple[np.ndarray, list[np.ndarray]]:
        usable = usable_rows(block)
        kept = block if usable.all() else block[usable]
        return position_bounds(kept.positions), [measure.counts(kept) for measure in measures.values()]

    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    totals = [np.zeros(measure.bins, np.int64) for measure in measures.values()]
    for bounds, counts in source.tracked_map("Reading", survey):
        low, high = np.minimum(low, bounds[0]), np.maximum(high, bounds[1])
        totals = [total + added for total, added in zip(totals, counts, strict=True)]
    usable = int(totals[0].sum())
    row = header.allocate(1)
    as_floats = {SECTIONS[name]: header.count * getattr(row, name).nbytes for name in ATTRIBUTES}
    stored = getattr(source, "sections", None)
    sample = sample_splats(source)
    upright = find_upright(sample)
    return Statistics(
        count=header.count,
        unusable=header.count - usable,
        bounds=(np.array([low, high]) + header.meta.origin).tolist() if usable else None,
        core_bounds=_rounded_outwards(_core_bounds(sample.positions) + header.meta.origin)
        if len(sample)
        else None,
        up=upright.up.tolist() if len(sample) else None,
        up_confidence=upright.confidence,
        floor=upright.floor if upright.has_floor else None,
        histograms={
            name: m.histogram(total) for (name, m), total in zip(measures.items(), totals, strict=True)
        },
        sections=stored() if callable(stored) else as_floats,
        sections_stored=callable(stored),
    )
