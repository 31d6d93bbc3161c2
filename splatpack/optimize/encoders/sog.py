"""Ordinary SOG files under rate control."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from splatpack.formats.base import WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.sog import fit as sog_fit
from splatpack.formats.sog.files import Files, encode_records, store, store_bundle
from splatpack.formats.sog.images import ENCODING_BYTES, image_shape, images_at_once
from splatpack.formats.sog.model import SogModel, to_log_domain
from splatpack.formats.sog.writer import (
    USUAL_EFFORT,
    USUAL_VERSION,
    SogOptions,
    check_precision,
    losses_of,
    precision_notes,
)
from splatpack.kernels.clustering import MAX_CENTRES
from splatpack.kernels.levels import fit_levels
from splatpack.optimize.encoders.base import Encoded, Encoder, Measured, Payloads
from splatpack.optimize.encoders.standard.classes import class_runs
from splatpack.optimize.encoders.standard.goals import best_steps, goals_of, in_bits
from splatpack.optimize.encoders.standard.harmonics import Ladder
from splatpack.optimize.encoders.standard.palette import MOST_FITTED, Palette, fit_palette
from splatpack.optimize.encoders.standard.planning import refuse_options, sampled, share_of, survey
from splatpack.optimize.encoders.standard.sog_pixels import arrange, class_records
from splatpack.optimize.error_model import worth_keeping
from splatpack.runtime.outputs import Output
from splatpack.runtime.scratch import scratch_file
from splatpack.runtime.spill import RecordTable
from splatpack.runtime.threads import parallel_map
from splatpack.scene import SH_C0, SH_COEFFICIENTS, Metadata
from splatpack.source import Source

_LEAST_EXTENT = 1e-9
_LARGEST_LOG_SCALE, _FLAT_GAP = 60.0, 20.0
_LADDER_LEVELS = 32
_DECIMALS = 4
_TAIL_LEVELS = 12
_NARROWEST, _SAFE_HEIGHT = 64, 4096
"""A viewer makes a texture of each image, and some phones hold none taller."""


class Payload(NamedTuple):
    records: np.ndarray
    """(n, 5, 4): all images but the labels."""
    labels: np.ndarray
    own: np.ndarray
    """As in `Painted`."""


@dataclass(frozen=True)
class SogEncoder(Encoder):
    meta: Metadata
    scene: sog_fit.Survey
    options: SogOptions
    notes: list[str]
    model: SogModel
    """Without its palette, which gets its last entries and its order once all regions are known."""
    palette: Palette
    shares_sh = True

    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        if not sample:
            return self
        spread, goals = sampled(sample, price)
        log_scales = goals.log_scales[:, : 2 if self.meta.mode == "2dgs" else 3]
        model = replace(
            self.model,
            scale_levels=_scale_levels(log_scales, goals.scale_weights, self.scene.scale_range),
            colour_levels=_colour_levels(spread, self.scene.colour_range, price),
        )
        reach = 1.5 * np.quantile(np.abs(spread.splats.sh_rest).max(axis=(1, 2), initial=0), 0.998)
        # A unit with few binary digits prints briefly in the codebook, at every multiple.
        ladder = Ladder(float(np.clip(np.ceil(4 * reach), 1, 32)) / 512, from_green=True)
        most = min(MOST_FITTED, self._most_entries)
        palette = fit_palette(sample, price, share_of(sample, self.scene.count), ladder, most, 0.0)
        return replace(self, model=model, palette=palette)

    def encode(self, region: Measured, price: float) -> Encoded:
        goals, origin = (
            goals_of(region, worth_keeping(region.sensitivity, price), price),
            np.array(self.meta.origin),
        )
        arranged = arrange(goals, region.splats.positions[goals.rows] + origin, self.model)
        rows = arranged.goals.rows
        room = (self._most_entries - len(self.palette.entries)) * len(region.splats) // self.scene.count
        painted = self.palette.paint(region, rows, price, room)
        weights, runs = in_bits(region.sensitivity.colour[rows], price), class_runs(arranged.labels)

        def one(number: int) -> np.ndarray:
            run = runs[number]
            return class_records(arranged, number, run, painted.sh_dc[run], weights[run], self.model)

        records = np.concatenate(parallel_map(one, range(len(runs))))
        model = self._model_with(np.concatenate([self.palette.entries, painted.own]))
        decoded = model.unpack(_labelled(records, painted.labels, model))
        if self.meta.mode == "2dgs":
            decoded.log_scales[:, 2] = -np.inf
        decoded = decoded.replace(positions=decoded.positions - origin, meta=region.splats.meta)
        return Encoded(decoded, rows, Payload(records, painted.labels, painted.own))

    def size(self, payloads: Payloads) -> int:
        """That of a bundle. Loose files lack its few hundred bytes of directory."""
        with scratch_file() as file:
            return sum(store_bundle(self._files(payloads)[1], file).values())

    def write(self, output: Output, payloads: Payloads) -> WriteReport:
        count, files = self._files(payloads)
        return WriteReport(count, store(files, output), list(self.notes))

    @property
    def _most_entries(self) -> int:
        return self.options.palette_size or MAX_CENTRES

    def _model_with(self, entries: np.ndarray) -> SogModel:
        return replace(self.model, palette=entries, sh_levels=self.palette.ladder.values(np.arange(256)))

    def _files(self, payloads: Payloads) -> tuple[int, Files]:
        """The count of splats, and the files. The palette keeps the entries in use, the commonest first."""
        shared, entries = len(self.palette.entries), [self.palette.entries]
        uses = [np.zeros(shared, np.int64)]
        for payload in payloads():
            counts = np.bincount(payload.labels, minlength=shared + len(payload.own))
            uses[0] += counts[:shared]
            uses.append(counts[shared:])
            entries.append(payload.own)
        counts = np.concatenate(uses)
        order = np.argsort(-counts, kind="stable")
        ranks, count = np.argsort(order), int(counts.sum())
        model = self._model_with(np.concatenate(entries)[order[: max(1, np.count_nonzero(counts))]])
        table, earlier = RecordTable(4 * model.image_count, count), 0
        for payload in payloads():
            labels = ranks[payload.labels + earlier * (payload.labels >= shared)]
            table.append(_labelled(payload.records, labels, model).reshape(len(labels), -1))
            earlier += len(payload.own)
        # WebP changes its codes by square tiles. In a narrow image few of those straddle two classes.
        shape = image_shape(count, max(_NARROWEST, count / _SAFE_HEIGHT))
        return count, encode_records(
            model, table, self.meta, order="keep", effort=self.options.effort, shape=shape
        )


def start(
    source: Source,
    sh_degree: int | None,
    recorded: dict[str, Any],
    *,
    version: int = USUAL_VERSION,
    palette_size: int | None = None,
    effort: int = USUAL_EFFORT,
    **others: Any,
) -> tuple[SogEncoder, Losses]:
    """An encoder for this source, and the ledger of what it leaves out. Options are the plain writer's."""
    refuse_options(others)
    options = SogOptions(version, palette_size, effort=effort)
    losses = losses_of(source, version, 4 if sh_degree is None else sh_degree)
    images_at_once(source.name, source.header.count, ENCODING_BYTES)
    scene = survey(source, losses)
    palette = Palette.blank(SH_COEFFICIENTS[losses.sh_degree], Ladder(1 / 128, from_green=True))
    notes = precision_notes(check_precision(scene, losses))
    low, high = to_log_domain(scene.bounds)
    blank = np.zeros(1, np.float32)
    model = SogModel(
        version, low, np.maximum(high, low + _LEAST_EXTENT), blank, blank, blank, palette.entries
    )
    return SogEncoder(source.header.meta, scene, options, notes, model, palette), losses


def _scale_levels(log_scales: np.ndarray, weights: np.ndarray, span: np.ndarray) -> np.ndarray:
    """Levels that are closest where errors weigh most. The first stands for no thickness at all."""
    lowest, highest = log_scales.min(), min(max(span[1], log_scales.max()), _LARGEST_LOG_SCALE)
    # The sample may have missed the scene's largest splats, so an even ladder covers the whole range.
    ladder = np.linspace(lowest, highest, _LADDER_LEVELS)
    fitted = fit_levels(log_scales, 255 - _LADDER_LEVELS, np.sqrt(weights[:, : log_scales.shape[1]]))
    levels = np.concatenate([[min(lowest, 0) - _FLAT_GAP], ladder, fitted])
    return np.unique(levels.round(_DECIMALS)).astype(np.float32)


def _colour_levels(spread: Measured, span: np.ndarray, price: float) -> np.ndarray:
    """Even steps over the colours that show, as WebP's prediction needs, and growing ones out to `span`.

    Where most splats would want finer steps than that, the levels follow the colours instead.
    """
    values, weights = spread.splats.sh_dc.reshape(-1), np.sqrt(spread.sensitivity.opacity).repeat(3) + 1e-30
    shown = np.quantile(values, [0.001, 0.999], weights=weights, method="inverted_cdf")
    low, high = shown + np.array([-0.1, 0.1]) / SH_C0
    even = np.linspace(low, high, 256 - 2 * _TAIL_LEVELS)
    step = even[1] - even[0]
    below, above = (
        np.geomspace(step, max(gap, 4 * _TAIL_LEVELS * step), _TAIL_LEVELS)
        for gap in (low - span[0], span[1] - high)
    )
    wanted = best_steps(in_bits(spread.sensitivity.colour, price)) / SH_C0
    if np.median(wanted) < step / 2:
        return fit_levels(np.append(values, span), 256, np.append(weights, [weights.mean()] * 2))
    return np.concatenate([low - below[::-1], even, high + above]).round(_DECIMALS).astype(np.float32)


def _labelled(records: np.ndarray, labels: np.ndarray, model: SogModel) -> np.ndarray:
    if not model.sh_degree:
        return records
    return np.hstack([records, (labels.astype("<u4") | 0xFF000000).view(np.uint8).reshape(-1, 1, 4)])
