"""Ordinary SPZ files under rate control."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, NamedTuple, Self

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.spz import layout as spz
from splatpack.formats.spz.packing import Part
from splatpack.formats.spz.range import bits_that_reach, choose_fractional_bits, pull_in
from splatpack.formats.spz.values import unpack_streams
from splatpack.formats.spz.writer import axes_turn, check_container, losses_of, write_streams
from splatpack.kernels.appearance import LOG_SCALE_RANGE
from splatpack.kernels.checks import check_range
from splatpack.kernels.directions import cell_centres
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.optimize.encoders.base import Encoded, Encoder, Measured, Payloads
from splatpack.optimize.encoders.standard.classes import class_runs
from splatpack.optimize.encoders.standard.goals import best_steps, goals_of, in_bits
from splatpack.optimize.encoders.standard.harmonics import Ladder
from splatpack.optimize.encoders.standard.lattice import position_weights
from splatpack.optimize.encoders.standard.palette import MOST_FITTED, Palette, fit_palette
from splatpack.optimize.encoders.standard.planning import (
    clipping_notes,
    outside,
    refuse_options,
    sampled,
    share_of,
    survey,
)
from splatpack.optimize.encoders.standard.spz_streams import arrange, colour_stream, shape_streams
from splatpack.optimize.error_model import worth_keeping
from splatpack.runtime.outputs import Output
from splatpack.runtime.scratch import scratch_file
from splatpack.runtime.threads import parallel_map
from splatpack.scene import SH_COEFFICIENTS, Metadata, Splats
from splatpack.source import Source

_LADDER = Ladder(1 / 128, from_green=False)
_MATCH_BITS = 9.0
"""What a repeat of a whole splat's SH costs beyond naming it."""
_MOST_BITS = 23
_ROOM_AROUND = 256
"""Detail may cost range, down to this many times the distance of the scene's bulk from the origin."""
_GZIP_ENTRIES = 128
"""Deflate looks back only 32 kB, which is some 700 splats."""


class Payload(NamedTuple):
    streams: dict[str, np.ndarray]
    """All but the SH."""
    labels: np.ndarray
    own: np.ndarray
    """As in `Painted`."""
    runs: list[slice]
    """Where each class lies."""
    clipped: dict[str, int]


@dataclass(frozen=True)
class SpzEncoder(Encoder):
    """SPZ has no palette, but zstd stores SH that repeat an earlier splat's as a distance."""

    name: str
    meta: Metadata
    count: int
    sh_degree: int
    version: int
    axes: str | None
    effort: int | None
    bit_limits: tuple[int, int, int]
    """The fewest fractional bits; the most that reach every splat; and the most if far ones are drawn in."""
    palette: Palette
    fractional_bits: int = 12
    shares_sh = True

    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        if not sample:
            return self
        finest, usual = np.quantile(best_steps(position_weights(sampled(sample, price)[1])), [0.02, 0.5])
        fewest, reaching, most_bits = self.bit_limits
        # Positions pack best when the usual step leaves their low bytes zero.
        bits = min(round(8 - math.log2(usual)), reaching)
        bits = min(max(bits, math.ceil(-math.log2(finest)), fewest), most_bits)
        most = MOST_FITTED if self.version == 4 else _GZIP_ENTRIES
        turned = [self._turned(piece) for piece in sample]
        palette = fit_palette(turned, price, share_of(sample, self.count), _LADDER, most, _MATCH_BITS)
        return replace(self, palette=palette, fractional_bits=bits)

    def encode(self, region: Measured, price: float) -> Encoded:
        region = self._turned(region)
        goals = goals_of(region, worth_keeping(region.sensitivity, price), price)
        positions = region.splats.positions[goals.rows] + self._origin
        shrunk = pull_in(positions, goals.log_scales, self.fractional_bits)
        goals = goals._replace(shift_weights=goals.shift_weights * shrunk**2)
        goals, fixed, labels, steps = arrange(goals, positions, self.fractional_bits, self.version)
        painted = self.palette.paint(region, goals.rows, price, len(labels), in_runs=True)
        weights, runs = in_bits(region.sensitivity.colour[goals.rows], price), class_runs(labels)

        def one(number: int) -> dict[str, np.ndarray]:
            run = runs[number]
            colour = colour_stream(painted.sh_dc[run], weights[run])
            return shape_streams(goals.take(run), steps[number], self.version) | {"colour": colour}

        classes = parallel_map(one, range(len(runs)))
        streams = {name: np.concatenate([own[name] for own in classes]) for name in classes[0]}
        kept = region.splats[goals.rows]
        clipped = {
            "colour values to -0.44..1.44": outside(kept.sh_dc, spz.COLOUR_RANGE),
            "SH values to ±1": outside(kept.sh_rest, (-1, 1)),
            "log scales to -10..5.94": outside(kept.log_scales, LOG_SCALE_RANGE),
            "far splats, shrinking them to look the same from the origin": outside(shrunk, (1, 1)),
        }
        payload = Payload(streams | {"positions": fixed}, painted.labels, painted.own, runs, clipped)
        return Encoded(self._decoded(payload).replace(meta=region.splats.meta), goals.rows, payload)

    def size(self, payloads: Payloads) -> int:
        with scratch_file() as file:
            return self._write(file, payloads).size

    def write(self, output: Output, payloads: Payloads) -> WriteReport:
        return self._write(output.file, payloads)

    def _write(self, file: IO[bytes], payloads: Payloads) -> WriteReport:
        def parts() -> Iterator[Part]:
            for payload in payloads():
                yield from (partial(self._streams, payload, run) for run in payload.runs)

        count = sum(len(payload.labels) for payload in payloads())
        report = write_streams(
            file,
            self.name,
            parts(),
            version=self.version,
            count=count,
            sh_degree=self.sh_degree,
            fractional_bits=self.fractional_bits,
            mode=self.meta.mode,
            axes=self.axes,
            effort=self.effort,
            tight=True,
        )
        report.notes[:0] = clipping_notes(payload.clipped for payload in payloads())
        return report

    def _streams(self, payload: Payload, run: slice) -> dict[str, np.ndarray]:
        streams = {name: stream[run] for name, stream in payload.streams.items()}
        if self.sh_degree:
            entries = np.concatenate([self.palette.entries, payload.own]).transpose(0, 2, 1)
            streams["sh"] = entries.reshape(len(entries), -1)[payload.labels[run]]
        return streams

    def _decoded(self, payload: Payload) -> Splats:
        splats = Splats.empty(len(payload.labels), self.sh_degree)
        unpack_streams(self._streams(payload, slice(None)), self.version, self.fractional_bits, splats)
        splats = splats.replace(positions=splats.positions - self._origin)
        back = self.axes and axes_turn(self.axes, self._own_axes)
        return back(splats) if back else splats

    @property
    def _own_axes(self) -> str:
        return self.meta.axes or "RDF"

    @property
    def _matrix(self) -> np.ndarray:
        return axes_matrix(self._own_axes, self.axes or self._own_axes)

    @property
    def _origin(self) -> np.ndarray:
        return self._matrix @ np.array(self.meta.origin)

    def _turned(self, region: Measured) -> Measured:
        """The region in the file's axes. All but the directions of its sensitivity turn with each splat."""
        turn = self.axes and axes_turn(self._own_axes, self.axes)
        if not turn:
            return region
        directions, centres = region.sensitivity.directions, cell_centres()
        if directions.size:
            directions = directions.take((centres @ self._matrix @ centres.T).argmax(axis=1), axis=1)
        return Measured(turn(region.splats), replace(region.sensitivity, directions=directions))


def start(
    source: Source,
    sh_degree: int | None,
    recorded: dict[str, Any],
    *,
    version: int = 4,
    axes: str | None = None,
    effort: int | None = None,
    fractional_bits: int | None = None,
    **others: Any,
) -> tuple[SpzEncoder, Losses]:
    """An encoder for this source, and the ledger of what it leaves out. Options are the plain writer's.

    SH degree 4, which Spark cannot read, is kept only if `sh_degree` asks for it.
    """
    refuse_options(others)
    axes = check_container(source, version, axes, effort)
    if fractional_bits is not None:
        check_range("fractional_bits", fractional_bits, 1, _MOST_BITS)
    losses = losses_of(source, axes, 3 if sh_degree is None else sh_degree)
    sample = survey(source, losses).sample
    usual, _ = choose_fractional_bits(sample.positions, sample.log_scales, losses, fractional_bits)
    reaching = bits_that_reach(losses.reach)
    bulk = np.quantile(np.abs(sample.positions).max(axis=1), 0.98) if len(sample) else 0.0
    most = min(max(usual, reaching, bits_that_reach(_ROOM_AROUND * float(bulk))), _MOST_BITS)
    limits = (usual, usual, usual) if fractional_bits else (min(usual, 1), reaching, most)
    palette = Palette.blank(SH_COEFFICIENTS[losses.sh_degree], _LADDER)
    header = source.header
    encoder = SpzEncoder(
        source.name, header.meta, header.count, losses.sh_degree, version, axes, effort, limits, palette
    )
    return encoder, losses
