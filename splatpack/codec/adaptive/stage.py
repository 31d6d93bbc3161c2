"""The adaptive codec as a stage of `.spk`: its shared tables, and a block in either direction."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from splatpack.codec import entropy
from splatpack.codec.adaptive import goals as goal
from splatpack.codec.adaptive.choices import EncoderState
from splatpack.codec.adaptive.goals import Goals
from splatpack.codec.adaptive.layout import CONTEXTS, HIDDEN, NEIGHBOURS, SIGNALS, SLOTS, STREAMS
from splatpack.codec.adaptive.network import HEAD_WIDTH, WEIGHT_UNIT, Network
from splatpack.codec.adaptive.state import new_state
from splatpack.codec.adaptive.tree import MAX_DEPTH, code_tree, is_root, root_cell
from splatpack.codec.adaptive.walk import SH_RECORD, walk
from splatpack.codec.blocks import Block, pack_block, position_bounds
from splatpack.codec.columns import Column, Columns, expect
from splatpack.codec.stage import Stage
from splatpack.errors import OptionError
from splatpack.kernels.directions import cell_products
from splatpack.kernels.simd import LANES, aligned_zeros
from splatpack.scene import ATTRIBUTES, SH_COEFFICIENTS, Splats

_NUMBERS_PER_SPLAT = 200 + MAX_DEPTH
MAX_UNIT = 40
"""The greatest size of a number in `Network.units`."""


def table_types(k: int) -> dict[str, tuple[type, tuple[int, ...]]]:
    """The stored type and shape of each table, with `k` higher SH coefficients in a channel."""
    return {
        "inputs": (np.int8, (HIDDEN, SIGNALS)),
        "heads": (np.int8, (SLOTS, 2, HEAD_WIDTH)),
        "norms": (np.float16, (SIGNALS, 2)),
        "units": (np.float16, (SLOTS,)),
        "sh": (np.float16, (6 * k,)),
        "basis": (np.float16, (k + 1, k + 1)),
        "weights": (np.uint8, (CONTEXTS, entropy.TOKENS)),
    }


class Coded(NamedTuple):
    """A block after the encoder's choices, before entropy coding."""

    decoded: Splats
    """What a decoder will get."""
    rows: np.ndarray
    """The goal that each of those splats came from."""
    root: np.ndarray
    coder: entropy.Coder
    record: np.ndarray

    def block(self) -> Block:
        streams = dict(zip(STREAMS, entropy.encode_log(self.coder, len(STREAMS)), strict=True))
        columns = {"root": self.root.astype("<f4").tobytes(), **streams}
        return pack_block(columns, len(self.decoded), position_bounds(self.decoded.positions))


@dataclass
class AdaptiveStage(Stage):
    """Every attribute at once. It encodes through `code`, which needs to know what errors cost."""

    id: ClassVar[str] = "adaptive"
    attributes: tuple[str, ...] = field(default=ATTRIBUTES, kw_only=True)
    flat: bool = False
    """Whether splats are 2DGS discs, whose third scale is -inf."""

    def fit(self, sample: Splats) -> Columns:
        raise OptionError("the adaptive stage needs renders of the scene; use it through its preset")

    def section(self, column: str) -> str:
        return column if column in STREAMS else "positions" if column == "root" else "other"

    @property
    def stored_tables(self) -> Columns:
        return {name: Column(array, 15) for name, array in self.tables.items()}

    def prepare(self) -> None:
        k = SH_COEFFICIENTS[self.sh_degree]
        stored = {
            name: expect(self.tables, name, dtype, *shape) for name, (dtype, shape) in table_types(k).items()
        }
        floats = {name: stored[name].astype(np.float32) for name in Network._fields}
        if (
            not all(np.isfinite(array).all() for array in floats.values())
            or abs(floats["units"]).max() > MAX_UNIT
        ):
            raise ValueError("the adaptive model holds impossible numbers")
        floats["inputs"] *= WEIGHT_UNIT
        floats["heads"] *= WEIGHT_UNIT
        self.network = Network(**floats | {"sh": floats["sh"].reshape(3, k, 2)})
        self.frequencies = entropy.build_tables(stored["weights"])
        self.__dict__.pop("_colour_tables", None)

    def decode(self, columns: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
        root = expect(columns, "root", np.uint8, 16).copy().view("<f4")
        if not is_root(root):
            raise ValueError("its root cell is impossible")
        streams = [expect(columns, name, np.uint8, None) for name in STREAMS]
        coder, rows = entropy.decoder(self.frequencies, streams), np.empty(0, np.int64)
        cells = code_tree(coder, root, count, np.empty((0, 4), np.float32), rows)
        splats = self._walk(coder, _IDLE, cells, root)
        entropy.check_ended(coder, streams)
        return dict(zip(ATTRIBUTES, splats.arrays, strict=True))

    def code(self, goals: Goals, rows: np.ndarray, price: float, record: bool = False) -> Coded:
        """Choose the numbers for these rows of `goals`, where a bit is worth `price` in squared error."""
        shift, rows = float(np.log2(price) / 2), rows.astype(np.int64)
        points = goals.rows[:, goal.POSITION : goal.POSITION + 4].take(rows, axis=0)
        points[:, 3] = np.exp2(np.minimum(goals.rows[rows, goal.POSITION_LEVEL] + shift, 120))
        root = root_cell(points[:, :3])
        coder = entropy.encoder(self.frequencies, _NUMBERS_PER_SPLAT * len(rows))
        cells = code_tree(coder, root, len(rows), points, rows)
        analysis, products = self._colour_tables
        size, width = analysis.shape
        shapes = (
            (goal.GOAL_WIDTH + 3, LANES),
            (LANES, 3, width),
            (LANES, size + 1, width),
            (3 * size, NEIGHBOURS, LANES),
        )
        log = (-(-len(rows) // LANES) * record, SH_RECORD + 6 * (size - 1), LANES)
        job = EncoderState(
            goals, rows, shift, self.frequencies.bits, analysis, products, *map(aligned_zeros, (*shapes, log))
        )
        return Coded(self._walk(coder, job, cells, root), rows, root, coder, job.record)

    def _walk(self, coder: entropy.Coder, job: EncoderState, cells: np.ndarray, root: np.ndarray) -> Splats:
        splats = Splats.empty(len(cells), self.sh_degree)
        walk(coder, self.network, new_state(self.network), job, cells, int(root[3]), splats.arrays)
        if self.flat:
            splats.log_scales[:, 2] = -np.inf
        return splats

    @cached_property
    def _colour_tables(self) -> tuple[np.ndarray, np.ndarray]:
        basis = self.network.basis.astype(float)
        size, by_cell = len(basis), basis.T @ cell_products(self.sh_degree) @ basis
        analysis = aligned_zeros((size, -(-size // LANES) * LANES))
        products = aligned_zeros((len(by_cell) + 1, *analysis.shape))
        analysis[:, :size], products[:-1, :, :size] = np.linalg.inv(basis).T, by_cell
        products[-1] = products.sum(0)
        return analysis, products


def _nothing(dimensions: int, dtype: type = np.float32) -> np.ndarray:
    return np.empty((0,) * dimensions, dtype)


_IDLE = EncoderState(
    Goals(_nothing(2), _nothing(2), _nothing(3), _nothing(2, np.uint8)),
    _nothing(1, np.int64),
    0.0,
    *map(_nothing, (2, 2, 3, 2, 3, 3, 3, 3)),
)
