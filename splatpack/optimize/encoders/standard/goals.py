"""What an encoder aims at: each splat in one standard pose, with the weight of an error in each value."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from splatpack.codec.adaptive.goals import BITS_PER_SQUARED_STEP
from splatpack.codec.adaptive.layout import MIDDLE_FLOOR, THIN_FLOOR
from splatpack.kernels.quaternions import multiply
from splatpack.kernels.rotation import normalize_rotations
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.error_model import error_weights

_LEAST_SCALE_WEIGHT = 6.0
"""An axis too thin to show would otherwise take any cheap level, however thick, and blur an edge."""
_EVEN_TURN = 0.1
_LARGEST_WEIGHT = 1e25
_LOG_SCALE_LIMIT = 60.0
_HALF = math.sqrt(0.5)
REORDERINGS = np.zeros((3, 3, 4))
"""By the old axes that become the first and the second: the turn that renames the axes so."""
REORDERINGS[0, 1], REORDERINGS[1, 2], REORDERINGS[2, 0] = (1, 0, 0, 0), 0.5, (0.5, -0.5, -0.5, -0.5)
REORDERINGS[1, 0], REORDERINGS[2, 1] = (0, _HALF, _HALF, 0), (0, _HALF, 0, _HALF)
REORDERINGS[0, 2] = (0, 0, _HALF, _HALF)


class Aims(NamedTuple):
    """The third axis is the pole, about which a turn shows least: a disc's normal or a needle's length."""

    rows: np.ndarray
    """The row of the region that each goal is for."""
    rotations: np.ndarray
    """Unit quaternions with w of at least 1/2, and no other part above √½."""
    log_scales: np.ndarray
    log_alphas: np.ndarray
    shift_weights: np.ndarray
    turn_weights: np.ndarray
    scale_weights: np.ndarray
    """Given that opacity makes up for what it can."""
    alpha_weights: np.ndarray
    pulls: np.ndarray
    """How much log alpha makes up for an error in each log scale."""

    def take(self, order: np.ndarray | slice) -> Aims:
        if isinstance(order, slice):
            return Aims(*(column[order] for column in self))
        return Aims(*(column.take(order, axis=0) for column in self))

    def alphas_for(self, log_scales: np.ndarray) -> np.ndarray:
        """The log alphas that best go with these decoded scales."""
        misses = (self.log_scales - log_scales).clip(-0.5, 0.5)
        return self.log_alphas + np.einsum("nk,nk->n", self.pulls, misses)


def in_bits(sensitivities: np.ndarray, price: float) -> np.ndarray:
    return (sensitivities / np.float64(price)).clip(1 / _LARGEST_WEIGHT, _LARGEST_WEIGHT)


def best_steps(weights: np.ndarray) -> np.ndarray:
    """The quantiser steps at which a further bit just pays."""
    return np.sqrt(BITS_PER_SQUARED_STEP / weights)


def goals_of(region: Measured, rows: np.ndarray, price: float) -> Aims:
    """A 2DGS disc keeps its flat axis third."""
    splats, weights = region.splats, error_weights(region.sensitivity[rows], price)
    log_scales = splats.log_scales[rows].astype(float).clip(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT)
    axes = np.argsort(-log_scales, axis=1, kind="stable")
    firsts = 3 * np.arange(len(rows))[:, None]

    def along(triples: np.ndarray) -> np.ndarray:
        return triples.take(axes + firsts)

    pulls = weights.coupling / (weights.opacity[:, None] + 1e-36)
    turn_weights, scale_weights = in_bits(weights.turns, price), in_bits(weights.scales, price)
    widened = _widen_thin_axes(along(log_scales), along(scale_weights))
    for column, values in zip((log_scales, scale_weights), widened, strict=True):
        column.put(axes + firsts, values)
    scale_weights += _LEAST_SCALE_WEIGHT
    if splats.meta.mode == "2dgs":
        log_scales[:, 2], scale_weights[:, 2], pulls[:, 2] = -_LOG_SCALE_LIMIT, 1 / _LARGEST_WEIGHT, 0
    else:
        about_long, _, about_thin = along(turn_weights).T
        axes = np.where((about_long < about_thin)[:, None], axes[:, ::-1], axes)
    rotations = multiply(normalize_rotations(splats.rotations[rows]), REORDERINGS[axes[:, 0], axes[:, 1]])
    turn_weights += _EVEN_TURN * turn_weights.mean(axis=1, keepdims=True)
    return Aims(
        rows,
        _nearest_identity(rotations),
        along(log_scales),
        -np.logaddexp(0, -splats.opacities[rows].astype(float).clip(-20, 20)),
        along(in_bits(weights.shifts, price)),
        along(turn_weights),
        along(scale_weights),
        in_bits(weights.opacity, price),
        along(pulls),
    )


def _nearest_identity(rotations: np.ndarray) -> np.ndarray:
    """Of the four half turns that leave a Gaussian as it is, one with the pole up and the least twist."""
    sizes = rotations**2
    down = sizes[:, 1] + sizes[:, 2] > 0.5
    part = np.where(down, 1 + (sizes[:, 2] > sizes[:, 1]), 3 * (sizes[:, 3] > sizes[:, 0]))
    turned = multiply(rotations, np.eye(4)[part])
    return turned * np.copysign(1, turned[:, :1])


def _widen_thin_axes(log_scales: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For axes in falling order: log scales no thinner than can be seen, and the weights of their errors.

    Sensitivities are for the logarithm of an axis plus its floor, which is a share of the axis before.
    """
    scales = np.exp(log_scales)
    floors = np.roll(scales, 1, axis=1) * (0, MIDDLE_FLOOR, THIN_FLOOR)
    unseen = floors * np.minimum(best_steps(weights), 1)
    shares = (scales + unseen) / (scales + floors)
    return np.log(np.maximum(scales, 0.3 * unseen)), weights * shares**2
