"""Where the cameras of a capture stood, judged from the splats alone.

Three things give them away. Training refines splats until they are a few pixels wide, so their size tells
the distance. Cameras stand in free space. And higher SH start at zero and grow only along the basis
vectors of the directions they were seen from, so the coefficients of a patch of splats span those
vectors: Capon's estimator (1969) turns their covariance into a spectrum over directions.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from splatpack.kernels.directions import spiral, unit
from splatpack.kernels.sh_basis import sh_basis
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.rays import free_distances
from splatpack.optimize.views.subject import Subject
from splatpack.render.table import BLOCK_ROWS

_PATCHES = 384
_DIRECTIONS = 256
_RAYS_PER_VIEW = 6
_DISTANCE_SPREAD = 0.55  # In natural logs.
_FARTHEST = 2.0  # In a part's own usual distances, however large the other splats of the scene are.
_SHARPNESS = 2.5  # The power that turns Capon's spectrum into odds.
_FIELD = 0.4  # Radians from the optical axis.
_UNTURNED = 0.3
"""The share of views that are not turned towards the middle of the capture, so that its edges are seen."""


class CameraEstimate:
    """Some parts of a subject, here called patches, with how each was probably looked at."""

    def __init__(self, subject: Subject, rng: np.random.Generator) -> None:
        self.subject, self.rng, parts = subject, rng, subject.parts
        self._blocks = spread_evenly(parts.masses + 1e-12, _PATCHES, rng)
        self.points, self.widths = parts.points[self._blocks], parts.widths[self._blocks]
        low, high = np.quantile(self.points, [0.03, 0.97], axis=0)
        width = float(np.median(self.widths))
        self.radius = max(math.dist(low, high) / 2, float(np.median(parts.radii[self._blocks])), 3 * width)
        # Training leaves splats larger on plain surfaces, so a part's distance leans to the scene's.
        widths = np.minimum(np.sqrt(self.widths * width), _FARTHEST * self.widths)
        self.distances = np.minimum(TUNING.usual_distance * widths, 1.7 * self.radius)

    @functools.cached_property
    def _spectra(self) -> np.ndarray:
        return direction_odds(self.subject, self._blocks)

    def likely(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The eyes and targets of views that the capture's own cameras might have taken."""
        rng, rays = self.rng, max(count * _RAYS_PER_VIEW, _PATCHES // 2)
        usual = np.median(self.distances)
        patches = spread_evenly(np.sqrt((self.distances / usual).clip(0.5, 4)), rays, rng)
        picks = (self._spectra.cumsum(1)[patches] < rng.random((rays, 1))).sum(1) % _DIRECTIONS
        away = -unit(spiral(_DIRECTIONS)[picks] + rng.normal(0, 0.08, (rays, 3)))
        wanted = self.distances[patches] * np.exp(rng.normal(0, _DISTANCE_SPREAD, rays))
        wanted = np.minimum(wanted, 2.2 * self.radius)
        distances, clear = free_distances(self.subject.table, self.points[patches], away, wanted, wanted / 8)
        odds = (clear + 0.02) * np.exp(-0.5 * (np.log2(wanted / distances) / 1.25) ** 2)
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
        if self.subject.table.sh_rest.shape[2]:
            votes *= np.sqrt(self._spectra[np.arange(_PATCHES), _nearest_directions(ways)])
        ahead = votes * np.exp((np.einsum("epx,ex->ep", ways, aims) - 1) / _FIELD**2)
        aims = unit(np.einsum("ep,epx->ex", ahead, ways) + aims * 1e-30)
        ahead = votes * np.exp((np.einsum("epx,ex->ep", ways, aims) - 1) / _FIELD**2)
        room = np.minimum((distances / self.distances).min(1) / 0.25, 1)
        return aims, ahead.sum(1) * room**2


def direction_odds(subject: Subject, blocks: np.ndarray) -> np.ndarray:
    """(blocks, directions): the probability that each part was seen along each direction."""
    table = subject.table
    k = table.sh_rest.shape[2]
    if not k:
        return np.full((len(blocks), _DIRECTIONS), 1 / _DIRECTIONS)
    samples = (
        table.sh_rest[table.order[subject.members(blocks)]]
        .reshape(len(blocks), 3 * BLOCK_ROWS, k)
        .astype(float)
    )
    samples = np.nan_to_num(samples, nan=0, posinf=0, neginf=0)
    covariances = samples.transpose(0, 2, 1) @ samples
    loading = 1e-3 * np.trace(covariances, axis1=1, axis2=2) / k + 1e-30
    basis = sh_basis(spiral(_DIRECTIONS), math.isqrt(k)).astype(float)
    inverses = np.linalg.inv(covariances + loading[:, None, None] * np.eye(k))
    power = (basis @ inverses * basis).sum(2)
    power = (power.min(1, keepdims=True) / power) ** _SHARPNESS
    return power / power.sum(1, keepdims=True)


def likelihoods(subject: Subject, blocks: np.ndarray, ways: np.ndarray) -> np.ndarray:
    """From 0 to 1: whether the capture's cameras looked at each part along its unit vector of `ways`."""
    odds = direction_odds(subject, blocks)
    return np.minimum(_DIRECTIONS * odds[np.arange(len(blocks)), _nearest_directions(ways)], 1)


@functools.cache
def _direction_grid() -> np.ndarray:
    grid = np.indices((16, 16, 16)).reshape(3, -1).T - 7.5
    return np.einsum("gx,dx->gd", grid, spiral(_DIRECTIONS)).argmax(1).reshape(16, 16, 16)


def _nearest_directions(ways: np.ndarray) -> np.ndarray:
    """Indices into `spiral(_DIRECTIONS)`, through a coarse grid over the cube."""
    return _direction_grid()[tuple(np.moveaxis((ways * 7.999 + 8).astype(np.intp), -1, 0))]


def spread_evenly(odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` indices drawn by their odds, at even steps, so that no stretch of them is missed by chance."""
    totals = odds.cumsum()
    return np.searchsorted(totals, (np.arange(count) + rng.random()) / max(count, 1) * totals[-1]) % len(odds)
