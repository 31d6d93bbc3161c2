"""Vector quantisation of any attributes, with residual codebooks."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatpack.codec.columns import HUFFMAN, Column, Columns, expect
from splatpack.codec.escapes import escape_columns, restore_escapes
from splatpack.codec.stage import Stage
from splatpack.scene import Splats

MAX_ENTRIES = 1 << 16
_MAX_LEVELS = 8
_LARGEST = 1e9
"""Beyond this a value is no point for k-means: it is escaped, or in SH clipped."""
_SIZE_STEP = 1 / 32
_building = threading.Lock()


@dataclass
class Codebook(Stage):
    """The nearest entry of a k-means codebook; then, for each further size, of one for what is left.

    With `weighted`, entries are spent on the splats that show most: by `prominence`, or by the extra column
    that `weighted` names. Shapes are first put in a canonical form, and each splat keeps its own overall
    size, so that entries are spent on proportions and turn.
    """

    id = "codebook"
    reads_sh = False
    sizes: Sequence[int] = (4096,)
    weighted: bool | str = True
    seed: int = 0

    def __post_init__(self) -> None:
        self.sizes = tuple(self.sizes) if isinstance(self.sizes, list | tuple) else ()
        self.require(
            1 <= len(self.sizes) <= _MAX_LEVELS, f"sizes must be a list of 1 to {_MAX_LEVELS} numbers"
        )
        self.require(
            all(type(size) is int and 1 <= size <= MAX_ENTRIES for size in self.sizes),
            f"a codebook has 1 to {MAX_ENTRIES:,} entries",
        )
        self.require(type(self.seed) is int and self.seed >= 0, "seed must be a whole number")
        self.require(isinstance(self.weighted, bool | str), "weighted is true, false or a column's name")

    @property
    def hints(self) -> tuple[str, ...]:
        return (self.weighted,) if isinstance(self.weighted, str) else ()

    @property
    def row_wise(self) -> bool:
        return self.attributes == ("sh_rest",)

    def fit(self, sample: Splats) -> Columns:
        from splatpack.kernels.clustering import kmeans, nearest_centre

        points, weights = self._points(sample)[0], self._weights(sample)
        tables: dict[str, Any] = {}
        for level, size in enumerate(self.sizes):
            centres = kmeans(points, size, weights, self.seed)
            last = level == len(self.sizes) - 1
            some = slice(None, None, max(1, len(points) >> 13) if last else 1)
            labels = nearest_centre(points[some], centres)
            finest = 16 if self.row_wise else 64
            step = _entry_step(points[some] - centres[labels], weights[some], centres, finest)
            codes = np.rint(centres / step).astype(np.int32)
            tables[f"entries{level}"] = Column((codes << 1 ^ codes >> 31).view(np.uint32), HUFFMAN)
            tables[f"step{level}"] = np.array([step])
            if not last:
                points = points - (codes.astype(np.float32) * step)[labels]
        return tables

    def prepare(self) -> None:
        self._entries: list[np.ndarray] = []
        self._indexes: list[Any] | None = None
        for level in range(len(self.sizes)):
            codes = expect(self.tables, f"entries{level}", np.uint32, None, self.width)
            if len(codes) > self.sizes[level]:
                raise ValueError(f"a codebook of {self.sizes[level]:,} entries holds {len(codes):,}")
            step = expect(self.tables, f"step{level}", np.float32, 1)
            self._entries.append((codes >> 1 ^ -(codes & 1)).view(np.int32).astype(np.float32) * step)

    def encode(self, block: Splats) -> Columns:
        points, columns = self._points(block)
        for level, (index, entries) in enumerate(zip(self._search_indexes(), self._entries, strict=True)):
            labels = index.search(points)
            columns[f"labels{level}"] = Column(labels.astype(self._label_type(level)), HUFFMAN)
            if level + 1 < len(self.sizes):
                points = points - entries.take(labels, axis=0)
        return columns

    def decode(self, columns: dict[str, np.ndarray], count: int) -> np.ndarray:
        def chosen(level: int) -> np.ndarray:
            labels = expect(columns, f"labels{level}", self._label_type(level), count)
            return self._entries[level].take(labels, axis=0)

        values = chosen(0)
        for level in range(1, len(self.sizes)):
            values += chosen(level)
        if "log_scales" in self.attributes:
            sizes = expect(columns, "size", np.int16, count).astype(np.float32) * np.float32(_SIZE_STEP)
            values[:, self.place_of("log_scales")] += sizes[:, None]
        return values if self.row_wise else restore_escapes(values, columns)

    def _weights(self, sample: Splats) -> np.ndarray:
        if not isinstance(self.weighted, str):
            return prominence(sample) if self.weighted else np.ones(len(sample))
        weights = sample.extras[self.weighted].astype(np.float64)
        usable = bool(np.all((weights >= 0) & (weights < np.inf)))
        self.require(usable, f"the weights in {self.weighted!r} must be finite, and 0 or more")
        return weights / (weights.max(initial=0) or 1) + 1e-12

    def _label_type(self, level: int) -> type:
        return np.uint8 if self.sizes[level] <= 256 else np.uint16

    def _search_indexes(self) -> list[Any]:
        """Built on first use, since a decoder has no need of them."""
        from splatpack.kernels.centre_search import CentreIndex

        with _building:
            if self._indexes is None:
                self._indexes = [CentreIndex(entries) for entries in self._entries]
            return self._indexes

    def _points(self, block: Splats) -> tuple[np.ndarray, dict[str, Any]]:
        """The vectors to quantise, and the columns that hold what was taken out of them."""
        if self.row_wise:
            points = self.values(block)
            within = not points.size or -_LARGEST <= points.min() <= points.max() <= _LARGEST
            return points if within else points.clip(-_LARGEST, _LARGEST), {}
        values = self.values(_canonical(block, self.attributes))
        escaped = ~(np.abs(values) <= _LARGEST)
        points = np.where(escaped, np.float32(0), values)
        columns: dict[str, Any] = dict(escape_columns(values, escaped))
        if "log_scales" in self.attributes:
            scales, flat = points[:, self.place_of("log_scales")], escaped[:, self.place_of("log_scales")]
            size = np.rint(scales.sum(1) / np.maximum(1, 3 - flat.sum(1)) / _SIZE_STEP).clip(-32767, 32767)
            scales -= np.where(flat, 0, size[:, None] * _SIZE_STEP).astype(np.float32)
            columns["size"] = Column(size.astype(np.int16), HUFFMAN)
        return points, columns


def prominence(splats: Splats) -> np.ndarray:
    """Opacity² × area: how much an error in a splat shows, judged without rendering.

    It is capped near the top of the scene's own range, so that a few huge splats do not take every entry.
    """
    scales = splats.log_scales.clip(-80, 80)
    logs = scales.sum(axis=1) - scales.min(axis=1) - 2 * np.logaddexp(0, -splats.opacities.clip(-40, 40))
    cap = np.quantile(logs, 0.99) + 3 if len(logs) else 0
    return np.exp(np.minimum(logs.astype(np.float64) - cap, 0))


def _entry_step(residuals: np.ndarray, weights: np.ndarray, centres: np.ndarray, finest: int) -> np.float32:
    """A step for the entries that adds about 1% to the squared error that the codebook has anyway.

    Where it has next to none, the step stops at the typical value over `finest`.
    """
    if not residuals.size:
        return np.float32(1)
    error = np.sqrt(np.average(np.square(residuals, dtype=np.float64).mean(axis=1), weights=weights))
    magnitudes = np.abs(centres)
    return np.float32(max(0.35 * error, np.median(magnitudes) / finest, magnitudes.max() / 2**30, 1e-12))


def _canonical(block: Splats, attributes: tuple[str, ...]) -> Splats:
    """The same Gaussians, with one description chosen among those that give each."""
    if "rotations" not in attributes:
        return block
    turns = block.rotations.astype(np.float64)
    turns[~turns.any(axis=1), 0] = 1
    turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    scales = block.log_scales
    if "log_scales" in attributes:
        scales = scales.copy()
        for first in (0, 1, 0):  # Sort the axes, longest first; each swap is a quarter turn about the third.
            swap = scales[:, first] < scales[:, first + 1]
            scales[swap, first : first + 2] = scales[swap, first : first + 2][:, ::-1]
            turns[swap] = (turns[swap] + turns[swap] @ _HALF_TURNS[1 if first else 3]) / np.sqrt(2)
    # Half a turn about any of its axes leaves an ellipsoid as it is: take the one nearest the identity.
    turns = np.einsum("ni,nij->nj", turns, _HALF_TURNS[np.abs(turns).argmax(axis=1)])
    return block.replace(log_scales=scales, rotations=turns * np.sign(turns[:, :1]))


_HALF_TURNS = np.array(
    [
        [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        [[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, -1], [0, 0, 1, 0]],
        [[0, 0, 1, 0], [0, 0, 0, 1], [-1, 0, 0, 0], [0, -1, 0, 0]],
        [[0, 0, 0, 1], [0, 0, -1, 0], [0, 1, 0, 0], [-1, 0, 0, 0]],
    ],
    np.float64,
)
"""A quaternion, as a row, times one of these is that quaternion times 1, i, j or k."""
