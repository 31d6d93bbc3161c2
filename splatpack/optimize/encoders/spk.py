"""The adaptive preset of `.spk`, under rate control."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from splatpack.codec.adaptive.goals import Goals, goals_of
from splatpack.codec.adaptive.stage import AdaptiveStage
from splatpack.codec.adaptive.training import fit_stage
from splatpack.codec.adaptive.walk import walk
from splatpack.codec.blocks import Block
from splatpack.codec.columns import Columns
from splatpack.codec.sensitivity import Sensitivity
from splatpack.codec.stage import Stage
from splatpack.formats.base import WriteReport
from splatpack.formats.losses import Losses
from splatpack.formats.spk.writer import spk_size, write_spk
from splatpack.optimize.encoders.base import Encoded, Encoder, Measured, Payloads
from splatpack.optimize.error_model import error_weights, worth_keeping
from splatpack.runtime.outputs import Output
from splatpack.runtime.precompile import precompiling
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats
from splatpack.source import Header, Source

_BLOCK_SPLATS = 1 << 14
_RUN_SPLATS, _TRAINING_SPLATS = 2048, 48_000


@dataclass(frozen=True)
class SpkEncoder(Encoder):
    """A payload is a list of blocks."""

    header: Header
    stage: AdaptiveStage | None = None

    def warming_up(self) -> AbstractContextManager[None]:
        return precompiling(_encode_one_splat, walk)

    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        runs = [
            (piece, rows)
            for piece in sample
            for rows in _split(worth_keeping(piece.sensitivity, price), _RUN_SPLATS)
        ]
        share = min(1.0, _TRAINING_SPLATS / max(1, sum(len(rows) for _, rows in runs)))
        picks = np.linspace(0, len(runs) - 1, int(np.ceil(share * len(runs)))).round().astype(int)
        pieces = [runs[n][0].take(runs[n][1]) for n in picks]
        chosen = [(_goals(piece, price), np.arange(len(piece.splats))) for piece in pieces]
        flat = self.header.meta.mode == "2dgs"
        return replace(self, stage=fit_stage(chosen, price, self.header.sh_degree, flat))

    def encode(self, region: Measured, price: float) -> Encoded:
        stage, goals = self._stage, _goals(region, price)

        def one(rows: np.ndarray) -> tuple[Splats, np.ndarray, Block]:
            coded = stage.code(goals, rows, price)
            return coded.decoded, coded.rows, coded.block()

        results = parallel_map(one, self.block_rows(region, price))
        if not results:
            return Encoded(region.splats[:0], np.empty(0, np.int64), [])
        decoded, rows, blocks = zip(*results, strict=True)
        return Encoded(
            Splats.concatenate(decoded).replace(meta=region.splats.meta), np.concatenate(rows), list(blocks)
        )

    def block_rows(self, region: Measured, price: float) -> list[np.ndarray]:
        """The rows that go into each block."""
        return _split(worth_keeping(region.sensitivity, price), _BLOCK_SPLATS)

    def size(self, payloads: Payloads) -> int:
        return spk_size(*self.head, chain.from_iterable(payloads()))

    def write(self, output: Output, payloads: Payloads) -> WriteReport:
        return write_spk(output, *self.head, chain.from_iterable(payloads()))

    @property
    def head(self) -> tuple[Header, list[Stage], list[Columns]]:
        """The header, stages and tables, as `write_spk` takes them."""
        return self.header, [self._stage], [self._stage.stored_tables]

    @property
    def _stage(self) -> AdaptiveStage:
        assert self.stage is not None, "call fitted first"
        return self.stage


def start(source: Source, sh_degree: int | None, recorded: dict[str, Any]) -> tuple[SpkEncoder, Losses]:
    """An encoder that notes `recorded` as its settings, and the ledger of what it leaves out."""
    keeps = ("comments", "crs", "axes", "origin")
    most = 4 if sh_degree is None else sh_degree
    losses = Losses(
        source, "The adaptive preset", max_degree=most, modes=("antialiased", "2dgs"), keeps=keeps
    )
    return SpkEncoder(Header(0, losses.sh_degree, replace(source.header.meta, settings=recorded))), losses


def _goals(region: Measured, price: float) -> Goals:
    return goals_of(region.splats, error_weights(region.sensitivity, price))


def _encode_one_splat() -> None:
    """Encode one splat, for the kernels that this compiles."""
    splats = Splats.empty(1)
    for array in splats.arrays:
        array.fill(1)
    region = Measured(splats, Sensitivity(np.ones((1, 16), np.float32), np.empty((1, 0), np.uint8)))
    SpkEncoder(Header(0, 0)).fitted([region], 1e-3).encode(region, 1e-3)


def _split(rows: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // most)) if len(rows) else []
