"""Splats under gradient descent, one view at a time, towards the look of a source."""

from __future__ import annotations

import math
from collections import deque
from typing import Any, Literal

import numpy as np

from splatpack.codec.adaptive.goals import BITS_PER_SQUARED_STEP
from splatpack.edit.mixture import log_widths
from splatpack.kernels.simd import LANES, aligned_zeros
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.fitting.adam import (
    COSTS,
    RATES,
    SH_BITS,
    SH_NOISE,
    SH_RATE,
    STATE_ROWS,
    step_sh,
    step_splats,
)
from splatpack.optimize.fitting.targets import TargetPicture
from splatpack.optimize.views.subject import Subject
from splatpack.render.chain_rule import D_COLOUR, D_LOG_ALPHA, D_LOG_SCALE, D_POSITION, D_TURN
from splatpack.render.frame import Frame
from splatpack.render.table import BLOCK_ROWS, LOG_SCALE, OPACITY, ROTATION, SH_DC
from splatpack.runtime.jit import kernel
from splatpack.runtime.threads import split_rows
from splatpack.scene import Splats

ShMode = Literal["free", "priced", "tied", "held"]
"""Higher SH may move at no cost, pay for their size, move only as entries of a palette, or not move."""

# A step, as a share of the change that would make a usual splat's part of the error; and its limit.
_SHIFT = 0.01, 0.05  # The limit is in units of the splat's size.
_SHAPE = 0.01, 0.04
_LOGIT = 0.2, 0.2
_COLOUR = 0.024, 0.01
_PALETTE_PACE = 2.0
_SH_VALUES = 8
"""About how many of a channel's higher coefficients a codec spends bits on."""
_WATCHING_STEPS, _RETUNE_STEPS = 8, 40
_GRAIN = 1 << 13


class Model:
    """Splats under gradient descent. Rows that are close should be close in space.

    Steps follow each parameter's sensitivity and the present error, so they suit any units and quality.
    The first few pictures only show how large that error is. `price` is the mean squared error that a bit is
    worth, for the costs of `splat_bits` and of priced SH.
    """

    def __init__(
        self,
        measured: Measured,
        surroundings: Splats | None = None,
        price: float = 1.0,
        sh: ShMode = "free",
        geometry_held: bool = False,
    ) -> None:
        self.start, self.sensitivity = measured
        self.splat_bits = 0.0
        """What it costs to make a splat e times as conspicuous. Those that others can replace then fade."""
        self._price, self._geometry_held = price, geometry_held
        self._sh: ShMode = sh if self.start.sh_degree else "held"
        self._now, self._next_tuning, self._errors = 0, _WATCHING_STEPS, deque[float](maxlen=_RETUNE_STEPS)
        self._surroundings, self._table = surroundings, Subject.among(self.start, surroundings).table
        self._table.sh_rest = self._table.sh_rest.copy()
        self._state = aligned_zeros((len(self.start), STATE_ROWS, LANES))
        self._sh_shares = self._tie_sh() if self._sh == "tied" else 1.0

    def step(self, picture: TargetPicture) -> None:
        """Draw the picture's view, and move the splats that it shows."""
        if self._now >= self._next_tuning:
            self._tune()
        table, target, self._now = self._table, picture.shot.frame, self._now + 1
        frame = Frame(table, target.camera, target.view.near, 0.0, False, target.draft)
        d_image, d_clear = np.empty_like(frame.image), np.empty_like(frame.transmittance)
        images = frame.image, frame.transmittance, target.image, target.transmittance, d_image, d_clear
        weight = picture.weight / d_image.size

        def compare(start: int, stop: int) -> float:
            return _differences(
                *(image[start:stop] for image in images), weight / self._price, 1 / picture.shot.brightening
            )

        error = weight * sum(split_rows(compare, len(d_clear), 64))
        if 0 < error < math.inf:
            self._errors.append(error)
            self._move(frame, frame.padded_gradients(d_image, d_clear), picture.pace)

    def scene(self) -> Splats:
        """A copy of the splats as they stand."""
        rows = self._table.rows[: len(self.start)].copy()
        cuts = LOG_SCALE, ROTATION, OPACITY, SH_DC, SH_DC + 3
        positions, log_scales, rotations, logits, sh_dc, _ = np.split(rows, cuts, axis=1)
        log_scales[np.isneginf(self.start.log_scales)] = -np.inf
        sh_rest = self._table.sh_rest[self._table.order[: len(rows)]]
        return Splats(positions, log_scales, rotations, logits[:, 0], sh_dc, sh_rest, meta=self.start.meta)

    def resumed(self, measured: Measured, rows: np.ndarray) -> Model:
        """A model of these rows alone, as newly `measured`, which carries on where this one is."""
        model = Model(measured, self._surroundings, self._price, self._sh, self._geometry_held)
        model._state[:], model._now, model._errors = self._state[rows], self._now, self._errors
        return model

    def _tie_sh(self) -> np.ndarray:
        """Make one entry of equal SH. Gives each splat's part in its entry's steps; zeros stay zeros."""
        table, weights = self._table, self.sensitivity.colour + 1e-36
        rows = table.sh_rest.reshape(len(table.order), -1)
        _, firsts, labels = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], True, True)
        table.sh_rest, table.order = table.sh_rest[firsts], labels
        own = labels[: len(weights)]
        return _PALETTE_PACE * weights / np.bincount(own, weights)[own] * rows[: len(weights)].any(1)

    def _tune(self) -> None:
        sensitivity, rates, costs = self.sensitivity, self._state[:, RATES], self._state[:, COSTS]
        # The worst views are mostly of two large splats that changed places, which no gradient shows.
        errors = np.array(self._errors or [0.0])
        usual = np.float32(np.minimum(errors, np.quantile(errors, 0.8)).mean() / len(rates))

        def rate(fisher: np.ndarray, share: float, most: Any) -> np.ndarray:
            return np.minimum(share * np.sqrt(usual) / np.sqrt(fisher + 1e-36), most)

        scales = np.exp(self.start.log_scales.clip(max=40))
        widths = np.exp(log_widths(self.start.log_scales).clip(max=40))
        if not self._geometry_held:
            sizes = np.maximum(scales, 0.3 * widths[:, None])
            rates[:, D_POSITION:D_LOG_SCALE] = rate(sensitivity.shifts, _SHIFT[0], _SHIFT[1] * sizes)
            rates[:, D_LOG_SCALE:D_TURN] = rate(sensitivity.scales, *_SHAPE)
            rates[:, D_TURN:D_LOG_ALPHA] = rate(sensitivity.turns, *_SHAPE)
        rates[:, D_LOG_ALPHA] = rate(sensitivity.opacity, *_LOGIT)
        rates[:, D_COLOUR:SH_RATE] = rate(sensitivity.colour, *_COLOUR)[:, None]
        rates[:, SH_RATE] = rates[:, D_COLOUR] * self._sh_shares

        # The bits of a splat follow the logarithm of its sensitivity, and so of alpha² times area.
        costs[:, D_LOG_ALPHA] = self.splat_bits
        costs[:, D_LOG_SCALE:D_TURN] = self.splat_bits / 2 * (scales >= widths[:, None])
        values = min(self.start.sh_rest.shape[2], _SH_VALUES)
        costs[:, SH_BITS] = (self._sh == "priced") * values / math.log(2)
        # The squared length of that many coefficients, if each is half a quantiser step.
        half_steps = math.pi * values * BITS_PER_SQUARED_STEP * self._price
        costs[:, SH_NOISE] = np.clip(half_steps / (sensitivity.colour.astype(float) + 1e-36), 1e-12, 1e6)
        self._next_tuning = self._now + _RETUNE_STEPS

    def _move(self, frame: Frame, gradients: np.ndarray, pace: float) -> None:
        table, state = self._table, self._state
        rows = frame.table_rows[: np.searchsorted(frame.table_rows, len(state))]

        def move_sh(start: int, stop: int) -> None:
            splats = table.rows, rows[start:stop], gradients[start:], state
            step_sh(*splats, frame.view, table.order, table.sh_rest, pace)

        def move(start: int, stop: int) -> None:
            step_splats(table.rows, rows[start:stop], gradients[start:], state, float(self._now), pace)
            if self._sh in ("free", "priced"):
                move_sh(start, stop)

        split_rows(move, len(rows), _GRAIN)
        if self._sh == "tied":  # On one thread, since any two rows may share an entry.
            move_sh(0, len(rows))
        blocks = rows // BLOCK_ROWS
        table.refit(blocks[np.diff(blocks, prepend=-1) > 0])


@kernel(fastmath={"reassoc", "contract"})
def _differences(
    image: Any,
    clear: Any,
    target: Any,
    target_clear: Any,
    d_image: Any,
    d_clear: Any,
    gain: float,
    white: float,
) -> float:
    """The squared error as a screen shows it, on black and on white alike, and `gain` times its gradients."""
    total, one, scale = 0.0, np.float32(white), np.float32(gain)
    for y in range(clear.shape[0]):
        squares = np.float32(0)
        for x in range(clear.shape[1]):
            on_white = np.float32(0)
            for channel in range(3):
                drawn, wanted = image[y, x, channel], target[y, x, channel]
                black = drawn - min(wanted, max(drawn, one))
                drawn, wanted = drawn + clear[y, x] * one, wanted + target_clear[y, x] * one
                light = drawn - min(wanted, max(drawn, one))
                d_image[y, x, channel] = (black + light) * scale
                on_white, squares = on_white + light, squares + black * black + light * light
            d_clear[y, x] = on_white * one * scale
        total += float(squares) / 2
    return total
