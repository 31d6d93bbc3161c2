"""Where the cameras of a capture stood, judged from the splats alone.

Three things give them away. Training refines splats until they are a few pixels wide, so their size tells
the distance. Cameras stand in free space. And higher SH start at zero and grow only along the basis
vectors of the directions they were seen from, so the coefficients of a patch of splats span those
vectors: Capon's estimator (1969) turns their covariance into a spectrum over directions.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from splatpack.kernels.directions import spiral, unit
from splatpack.kernels.ellipsoid import dot, unit_axes
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.kernels.sh_basis import sh_basis
from splatpack.render.renderer import Renderer
from splatpack.render.table import BLOCK_ROWS, LOG_SCALE, OPACITY, POSITION, ROTATION
from splatpack.runtime.jit import kernel

_PATCHES = 384
_DIRECTIONS = 256
_RAYS_PER_VIEW = 6
_DISTANCE = 260.0
"""A usual distance from a camera to what it looks at, in units of the splats' size there."""
_DISTANCE_SPREAD = 0.55
_SHARPNESS = 2.5
_FIELD = 0.4  # Radians from the optical axis.
_UNTURNED = 0.3
"""The share of views that are not turned towards the middle of the capture, so that its edges are seen."""
_RUNGS = 24  # Transmittance is sampled along a ray at distances that fall by a quarter of an octave each.


class Vantage:
    """Patches of a scene, picked by how much of it they hold, with how each was probably looked at.

    `thinning` is how many of the scene's splats each of the renderer's stands for, in area too.
    """

    def __init__(self, renderer: Renderer, rng: np.random.Generator, thinning: int = 1) -> None:
        self.table, self.rng = renderer.table, rng
        rows, count = self.table.rows, len(self.table.order)
        alphas = 1 / (1 + np.exp(-rows[:count, OPACITY].astype(float))) + 1e-12
        totals = alphas.cumsum()
        anchors = np.searchsorted(totals, (np.arange(_PATCHES) + rng.random()) / _PATCHES * totals[-1])
        first = anchors // BLOCK_ROWS * BLOCK_ROWS
        lengths = np.minimum(count - first, BLOCK_ROWS)
        self._members = first[:, None] + np.arange(BLOCK_ROWS) % lengths[:, None]
        self.points = rows[anchors, POSITION : POSITION + 3].astype(float)
        """(patches, 3), relative to the scene's origin."""

        sample = rows[np.searchsorted(totals, (np.arange(4096) + 0.5) / 4096 * totals[-1]), :3].astype(float)
        self.low, self.high = np.quantile(sample, [0.03, 0.97], axis=0)
        log_sizes = np.median(log_face_widths(rows[self._members]), axis=1) - math.log(thinning) / 2
        size = math.exp(np.median(log_sizes))
        self.radius = max(float(np.linalg.norm(self.high - self.low)) / 2, 3 * size, 1e-12)
        floor = self.radius * 1e-6
        self.sizes = np.maximum(np.exp(log_sizes), floor)
        self.distances = np.minimum(_DISTANCE * np.sqrt(self.sizes * max(size, floor)), 1.7 * self.radius)

    @cached_property
    def _spectra(self) -> np.ndarray:
        """(patches, directions): the probability that each was seen along each direction."""
        sh_rest = self.table.sh_rest
        k = sh_rest.shape[2]
        if not k:
            return np.full((_PATCHES, _DIRECTIONS), 1 / _DIRECTIONS)
        samples = sh_rest[self.table.order[self._members]].reshape(_PATCHES, -1, k).astype(float)
        samples = np.nan_to_num(samples, nan=0, posinf=0, neginf=0)
        covariances = samples.transpose(0, 2, 1) @ samples
        loading = 1e-3 * np.trace(covariances, axis1=1, axis2=2) / k + 1e-30
        basis = sh_basis(spiral(_DIRECTIONS), math.isqrt(k)).astype(float)
        inverses = np.linalg.inv(covariances + loading[:, None, None] * np.eye(k))
        power = (basis @ inverses * basis).sum(2)
        power = (power.min(1, keepdims=True) / power) ** _SHARPNESS
        return power / power.sum(1, keepdims=True)

    def likely(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The eyes and targets of views that the capture's own cameras might have taken."""
        rng, rays = self.rng, max(count * _RAYS_PER_VIEW, _PATCHES)
        patches = np.sort(spread_evenly(np.sqrt(self.distances), rays, rng))
        picks = (self._spectra.cumsum(1)[patches] < rng.random((rays, 1))).sum(1) % _DIRECTIONS
        away = -unit(spiral(_DIRECTIONS)[picks] + rng.normal(0, 0.08, (rays, 3)))
        wanted = self.distances[patches] * np.exp(rng.normal(0, _DISTANCE_SPREAD, rays))
        wanted = np.minimum(wanted, 2.2 * self.radius)
        depths = np.zeros((rays, _RUNGS))
        quaternions = self.table.rows[:, ROTATION : ROTATION + 4]
        _trace(self.table.rows, quaternions, self.table.bounds, self.points[patches], away, wanted, depths)
        # The first stretch of a ray leaves the patch's own surface, from whatever depth the anchor lies at.
        clear = np.exp(-depths[:, ::-1].cumsum(1)[:, ::-1])
        leaving = clear[:, 12]
        rung = (clear < 0.5 * leaving[:, None]).sum(1)
        rung = np.where(rung > 0, rung + 1, 0)
        odds = (leaving + 0.02) * np.exp(-0.5 * (rung / 5.0) ** 2)
        distances = wanted * 2.0 ** (-rung / 4)
        eyes = self.points[patches] + away * distances[:, None]
        aims, support = self._consult(eyes, -away)
        aims = np.where(rng.random((rays, 1)) < _UNTURNED, -away, aims)
        chosen = spread_evenly(odds * support + 1e-12, count, rng)
        return eyes[chosen], (eyes + aims * distances[:, None])[chosen]

    def _consult(self, eyes: np.ndarray, aims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Aims turned towards the patches that were seen from these eyes, and how many of those there are."""
        offsets = self.points - eyes[:, None]
        distances = np.sqrt(np.einsum("epx,epx->ep", offsets, offsets)) + 1e-30
        ways = offsets / distances[..., None]
        votes = np.exp(-0.5 * (np.log(distances / self.distances) / 0.8) ** 2)
        if self.table.sh_rest.shape[2]:
            votes *= np.sqrt(self._spectra[np.arange(_PATCHES), _nearest_directions(ways)])
        ahead = votes * np.exp((np.einsum("epx,ex->ep", ways, aims) - 1) / _FIELD**2)
        aims = unit(np.einsum("ep,epx->ex", ahead, ways) + aims * 1e-30)
        ahead = votes * np.exp((np.einsum("epx,ex->ep", ways, aims) - 1) / _FIELD**2)
        room = np.minimum((distances / self.distances).min(1) / 0.25, 1)
        return aims, ahead.sum(1) * room**2

    def orbits(self, count: int, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of the whole from outside, from every side, but mostly from a little above."""
        rng = self.rng
        targets = (self.low + self.high) / 2 + (self.high - self.low) * rng.uniform(-0.2, 0.2, (count, 3))
        away = unit(self._all_round(count) + 0.5 * up)
        return targets + away * self.radius * rng.uniform(1.0, 2.2, (count, 1)), targets

    def close_ups(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Views of a part from any side, as someone exploring might take."""
        patches = self.rng.permutation(spread_evenly(self.distances, count, self.rng))
        distances = self.distances[patches] * 2 ** self.rng.uniform(-1.5, 0.8, count)
        return self.points[patches] + self._all_round(count) * distances[:, None], self.points[patches]

    def _all_round(self, count: int) -> np.ndarray:
        return spiral(count) @ np.linalg.qr(self.rng.normal(size=(3, 3)))[0]

    def guess_up(self, eyes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """-y, as trainers have it, unless the scene lies flat under its viewers in a y-up or z-up frame."""
        rows = self.table.rows[self._members[:, ::8].ravel()].astype(float)
        thin = rows[:, LOG_SCALE : LOG_SCALE + 3].argmin(1)
        _, along_y, along_z = rotation_matrices(rows[:, ROTATION : ROTATION + 4])[
            np.arange(len(rows)), :, thin
        ].T
        # Viewers stay above the ground, and things stand on it, which skews the heights upwards.
        skew = (self.low + self.high - 2 * np.median(self.points, 0)) / (self.high - self.low + 1e-30)
        above = unit(eyes - targets).mean(0) + 0.5 * skew
        if np.mean(along_z**8) > 1.2 * np.mean(along_y**8) and above[2] > max(0.1, abs(above[1])):
            return np.array([0.0, 0.0, 1.0])
        return np.array([0.0, 1.0 if above[1] > 0.25 else -1.0, 0.0])


def log_face_widths(rows: np.ndarray) -> np.ndarray:
    """For rows of a renderer's table: the log of how wide each splat looks, face on."""
    a, b, c = (rows[..., LOG_SCALE + axis].astype(float).clip(-30, 30) for axis in range(3))
    largest = np.maximum(np.maximum(a, b), c)
    middle = a + b + c - largest - np.minimum(np.minimum(a, b), c)
    return (largest + np.maximum(middle, largest - 3)) / 2


def _nearest_directions(ways: np.ndarray) -> np.ndarray:
    """Indices into `spiral(_DIRECTIONS)`, through a coarse grid over the cube."""
    grid = np.indices((16, 16, 16)).reshape(3, -1).T - 7.5
    nearest = np.einsum("gx,dx->gd", grid, spiral(_DIRECTIONS)).argmax(1).reshape(16, 16, 16)
    return nearest[tuple(np.moveaxis((ways * 7.999 + 8).astype(np.intp), -1, 0))]


def spread_evenly(odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` indices drawn by their odds, at even steps, so that no stretch of them is missed by chance."""
    totals = odds.cumsum()
    return np.searchsorted(totals, (np.arange(count) + rng.random()) / max(count, 1) * totals[-1]) % len(odds)


@kernel
def _trace(
    rows: Any, quaternions: Any, bounds: Any, starts: Any, ways: Any, lengths: Any, depths: Any
) -> None:
    """Add up the optical depth along each ray, by rung: rung r holds what lies near length * 2^(-r/4)."""
    for ray in range(len(starts)):
        way, length = (ways[ray, 0], ways[ray, 1], ways[ray, 2]), lengths[ray]
        x, y, z = starts[ray, 0], starts[ray, 1], starts[ray, 2]
        for block in range(bounds.shape[1]):
            offset = bounds[0, block] - x, bounds[1, block] - y, bounds[2, block] - z
            along = min(max(dot(offset, way), 0.0), length)
            half = bounds[3, block], bounds[4, block], bounds[5, block]
            reach = math.sqrt(dot(half, half)) + bounds[6, block] * 0.6
            if dot(offset, offset) - along * (2 * dot(offset, way) - along) > reach * reach:
                continue
            for n in range(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS):
                offset = rows[n, POSITION] - x, rows[n, POSITION + 1] - y, rows[n, POSITION + 2] - z
                along = dot(offset, way)
                miss = dot(offset, offset) - along * along
                if not (0 < along < length and miss < 0.36 * bounds[6, block] ** 2):
                    continue
                largest = max(rows[n, LOG_SCALE], rows[n, LOG_SCALE + 1], rows[n, LOG_SCALE + 2])
                if not miss < 4 * math.exp(2 * largest):
                    continue
                axes, oo, ow, ww = unit_axes(quaternions, n), 0.0, 0.0, 0.0
                for k in range(3):
                    inverse = math.exp(-max(rows[n, LOG_SCALE + k], largest - 5))
                    o, w = dot(axes[k], offset) * inverse, dot(axes[k], way) * inverse
                    oo, ow, ww = oo + o * o, ow + o * w, ww + w * w
                alpha = math.exp(-0.5 * max(oo - ow * ow / ww, 0.0)) / (1 + math.exp(-rows[n, OPACITY]))
                if alpha > 0.004:
                    rung = min(4 * math.log2(length / along), _RUNGS - 1.0)
                    depths[ray, int(rung)] -= math.log(1 - min(alpha, 0.99))
