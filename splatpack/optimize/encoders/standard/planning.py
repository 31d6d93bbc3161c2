"""What an encoder learns of the whole scene before it sees any region."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from splatpack.errors import OptionError
from splatpack.formats.losses import Losses, clipped_notes
from splatpack.formats.sog import fit as sog_fit
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.encoders.standard.goals import Aims, goals_of
from splatpack.optimize.error_model import worth_keeping
from splatpack.scene import Splats
from splatpack.source import Source

_SURVEY_ROWS, _GOAL_ROWS = 1 << 12, 1 << 15


def refuse_options(options: dict[str, Any]) -> None:
    """For the plain writer's options that rate control settles by itself."""
    for name in options:
        raise OptionError(f"compress chooses {name} by itself; use --quality or --size, or else convert")


def survey(source: Source, losses: Losses) -> sog_fit.Survey:
    """The extremes and a small sample of the scene, in the file's coordinates and without higher SH.

    Refuses a scene whose detail the format cannot hold. Leaves the count of unusable rows to the pipeline.
    """

    def bare(block: Splats) -> tuple[Splats, None]:
        cleaned = losses.clean(block)
        return cleaned.replace(sh_rest=cleaned.sh_rest[:, :, :0]), None

    scene = sog_fit.survey(source.tracked_map("Surveying", bare), source.header.count, Splats.empty())
    losses.dropped = 0
    rows = np.arange(0, len(scene.sample), len(scene.sample) // _SURVEY_ROWS + 1)
    return replace(scene, sample=scene.sample[rows], weights=scene.weights[rows])


def sampled(sample: Sequence[Measured], price: float) -> tuple[Measured, Aims]:
    """An even spread of the splats that are kept at this price, as one region, with its goals."""
    kept = [worth_keeping(piece.sensitivity, price) for piece in sample]
    stride = sum(map(len, kept)) // _GOAL_ROWS + 1
    spread = joined([piece.take(rows[::stride]) for piece, rows in zip(sample, kept, strict=True)])
    return spread, goals_of(spread, np.arange(len(spread.splats)), price)


def joined(pieces: Sequence[Measured]) -> Measured:
    sensitivities = [piece.sensitivity for piece in pieces]
    rows = np.concatenate([own.rows for own in sensitivities])
    directions = np.concatenate([own.directions for own in sensitivities])
    splats = Splats.concatenate([piece.splats for piece in pieces])
    return Measured(splats, replace(sensitivities[0], rows=rows, directions=directions))


def outside(values: np.ndarray, span: tuple[float, float]) -> int:
    """How many finite values lie beyond a format's range."""
    return int(np.count_nonzero(np.isfinite(values) & ((values < span[0]) | (values > span[1]))))


def clipping_notes(regions: Iterable[dict[str, int]]) -> list[str]:
    """From each region's counts of values that the format cannot hold, by what they are."""
    return clipped_notes(sum(map(Counter, regions), Counter[str]()))


def share_of(sample: Sequence[Measured], count: int) -> float:
    """How much of a scene of `count` splats the sample is."""
    return 1.0 if len(sample) == 1 else min(sum(len(piece.splats) for piece in sample) / count, 1.0)
