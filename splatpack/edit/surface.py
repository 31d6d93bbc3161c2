"""The surfaces of a scene as a few thousand oriented points, and what they tell of its floor and walls."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from splatpack.kernels.directions import spiral, unit
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.scene import SH_C0, Splats

_POINTS = 12_000
_NEIGHBOURS = 16
_LEVEL_COSINE = math.cos(math.radians(20))
"""A patch of surface counts as level when its normal is this near to up."""
_FOOTPRINT_CELLS = 12
_SLAB = 0.06
"""Half the thickness of a floor, as a share of the scene's height."""
CHANCE_FLOOR = 0.02
"""What `Surface.floor` gives for a stray flat part of a capture. Wide floors give 0.1 to 0.4."""
CHANCE_SIDE = 0.04
"""What it gives for the flat side of a scene without a background, such as a cut-out object."""


@dataclass(frozen=True)
class Surface:
    """Points spread over the visible surfaces, less the far background, scaled to a radius of 1."""

    centre: np.ndarray
    radius: float
    points: np.ndarray
    normals: np.ndarray
    """Of the plane through each point's neighbours."""
    flatness: np.ndarray
    """From 0 to 1: how well those neighbours lie in that plane."""
    splat_normals: np.ndarray
    splat_flatness: np.ndarray
    strokes: np.ndarray
    """The long axis of each slender splat that lies in its surface, and zero for any other."""
    log_lengths: np.ndarray
    """Of each splat's longest axis."""
    light: np.ndarray
    """The mean correlation, along each axis, of brightness with position among neighbours."""

    @classmethod
    def of(cls, sample: Splats) -> Surface | None:
        """None if there are too few distinct points to judge by."""
        from scipy.spatial import KDTree

        if len(sample) < 4 * _NEIGHBOURS:
            return None
        # Drawing by opacity and width passes over the faint and tiny splats that compression drops.
        log_scales = np.sort(sample.log_scales.astype(float).clip(-60, 60), axis=1)
        weights = np.exp(log_scales[:, 1:].mean(1) - np.logaddexp(0, -sample.opacities.clip(-60, 60)))
        totals = np.minimum(weights, np.quantile(weights, 0.95)).cumsum()
        rows = np.unique(np.searchsorted(totals, (np.arange(_POINTS) + 0.5) / _POINTS * totals[-1]))
        centre = np.median(sample.positions[rows].astype(float), axis=0)
        distances = np.linalg.norm(sample.positions[rows] - centre, axis=1)
        radius = float(min(1.5 * np.quantile(distances, 0.9), 3 * np.quantile(distances, 0.6)))
        rows = rows[distances < radius]
        if len(rows) < 4 * _NEIGHBOURS:
            return None
        sample, log_scales = sample[rows], log_scales[rows]
        points = (sample.positions - centre) / radius

        near = KDTree(points).query(points, _NEIGHBOURS)[1]
        offsets = points[near] - points[near].mean(1, keepdims=True)
        variances, directions = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets / _NEIGHBOURS)
        spreads = np.sqrt(variances.clip(1e-24))
        shades = (0.5 + SH_C0 * sample.sh_dc.astype(float)).clip(0, 1).mean(1)[near]
        shades = (shades - shades.mean(1, keepdims=True)) / (shades.std(1, keepdims=True) + 0.03)
        slopes = np.einsum("nk,nkx->nx", shades, offsets) / np.linalg.norm(spreads, axis=1, keepdims=True)
        own_axes = rotation_matrices(unit(sample.rotations.astype(float)))
        strokes = own_axes[np.arange(len(rows)), :, sample.log_scales.argmax(1)]
        in_surface = abs(np.einsum("nx,nx->n", strokes, directions[:, :, 0])) < 0.3
        return cls(
            centre,
            radius,
            points,
            directions[:, :, 0],
            (1 - spreads[:, 0] / spreads[:, 1]) ** 2,
            own_axes[np.arange(len(rows)), :, sample.log_scales.argmin(1)],
            (1 - np.exp(log_scales[:, 0] - log_scales[:, 1])) ** 2,
            strokes * (in_surface & (log_scales[:, 2] - log_scales[:, 1] > 0.7))[:, None],
            log_scales[:, 2],
            slopes.mean(0) / _NEIGHBOURS,
        )

    def axes(self) -> list[np.ndarray]:
        """Directions, of either sign, that may be the vertical. The best measured come first."""
        directions = spiral(1200)[:600]
        cosines = (directions @ self.normals[::4].T).astype(np.float32)
        votes, seeds = np.exp(40 * (cosines * cosines - 1)) @ self.flatness[::4], []
        for _ in range(4):
            seeds.append(directions[votes.argmax()])
            votes[abs(directions @ seeds[-1]) > 0.9] = -1
        principal = np.linalg.eigh(np.cov(self.points.T))[1].T
        return [self._squared_up(seed) for seed in (*seeds, principal[0], principal[2])]

    def _squared_up(self, axis: np.ndarray) -> np.ndarray:
        """The direction near `axis` to which the most surfaces are exactly level or plumb."""
        normals = np.concatenate([self.normals, self.splat_normals])
        flatness = np.concatenate([self.flatness, self.splat_flatness])
        for degrees in (15, 15, 10, 10, 10, 7, 7, 7, 5, 5, 5, 5):
            squares, width = (normals @ axis) ** 2, 2 * math.radians(degrees) ** 2
            pulls = flatness * (np.exp((squares - 1) / width) - np.exp(-squares / width))
            axis = np.linalg.eigh((normals.T * pulls) @ normals + 1e-9 * np.outer(axis, axis))[1][:, 2]
        return axis

    def plumbness(self, ups: np.ndarray) -> np.ndarray:
        """For each up, the share of the surface that is level or plumb, beyond what chance gives."""
        squares = (self.normals @ ups.T) ** 2
        square = np.exp(50 * (squares - 1)) + np.exp(-50 * squares)
        return self.flatness @ square / (self.flatness.sum() + 1e-9) - 0.135

    def floors(self, axis: np.ndarray, is_cut_out: bool) -> np.ndarray:
        """(2, 2): `floor` for `axis` and for its opposite, weighed by what lies between the two."""
        found = np.array([self.floor(axis, is_cut_out), self.floor(-axis, is_cut_out)])
        if found[:, 0].min() < CHANCE_FLOOR:
            return found
        # The room lies between the two largest level sheets.
        heights, level = self.points @ axis, self.flatness * (abs(self.normals @ axis) > _LEVEL_COSINE)
        sheets, edges = np.histogram(heights, 40, tuple(np.quantile(heights, [0.002, 0.998])), weights=level)
        sheets = np.convolve(sheets, [1, 2, 1], "same")
        first = sheets.argmax()
        second = np.where(abs(np.arange(40) - first) > 12, sheets, -1).argmax()
        low, high = np.sort(edges[[first, second]]) + (edges[1] - edges[0]) / 2
        heights = (heights - low) / (high - low) - 0.5
        between = abs(heights) < 0.38
        # Tables, beds and seats are in its lower half.
        shelves = level * between
        lean = shelves @ heights / (shelves.sum() + 0.001 * len(heights))
        # A ceiling is plainer than a floor and is photographed less, so its splats are larger.
        ends = (level * (side * heights > 0.38) + 1e-12 for side in (1, -1))
        top, bottom = (np.average(self.log_lengths, weights=end) for end in ends)
        upward = 2 * (top - bottom) - 5 * lean
        found[:, 0] *= np.exp(np.minimum(0.1 + np.array([upward, -upward]), 0))
        # Most of the edges on its walls, doors and curtains are plumb.
        along = abs(self.strokes[between] @ axis)
        found[:, 0] *= 1 + 3 * np.sum(along > 0.985) / (np.count_nonzero(along) + 50)
        return found

    def floor(self, up: np.ndarray, is_cut_out: bool) -> tuple[float, float]:
        """How convincing the best floor across `up` is, from 0 to 1, and its height."""
        heights, level = self.points @ up, abs(self.normals @ up) > _LEVEL_COSINE
        low, high = np.quantile(heights, [0.01, 0.99])
        slab = max(_SLAB * (high - low), 0.005)
        ordered, levels = np.sort(heights), np.sort(heights[level])
        if len(levels) < _NEIGHBOURS:
            return 0.0, low
        within = np.searchsorted(levels, levels + slab) - np.searchsorted(levels, levels - slab)
        under = np.searchsorted(ordered, levels - 2 * slab)
        over = len(ordered) - np.searchsorted(ordered, levels + 2 * slab)
        one_sided = ((over - under) / (over + under + 0.03 * len(ordered))).clip(0)
        best = (within * one_sided**2).argmax()
        on_floor = level & (abs(heights - levels[best]) <= slab)
        height = float(np.median(heights[on_floor]))
        standing = heights[heights > height + slab]
        if not len(standing):
            return 0.0, height

        plan = self._plan(up)
        cells = (plan * _FOOTPRINT_CELLS).clip(0, _FOOTPRINT_CELLS - 1).astype(int) @ [1, _FOOTPRINT_CELLS]
        cover = len(np.unique(cells[on_floor])) / _FOOTPRINT_CELLS**2
        share = (self.flatness * on_floor * (abs(self.normals @ up) > 0.99)).mean()
        # Furniture stands on a floor, while little hangs from a ceiling.
        rise = np.quantile(standing, 0.95) - height
        lowness = np.clip(2 - 2 * (standing.mean() - height) / rise, 0.7, 1.2)
        strength = one_sided[best] * cover * math.sqrt(share) * lowness
        if is_cut_out and abs(up).max() > 0.998:
            # A box-shaped object, set square to the axes, has a lid over each side and nothing in between.
            inner = (heights[np.linalg.norm(plan - 0.5, axis=1) < 0.3] - height) / rise
            _, between, _, lid = np.histogram(inner, [0, 0.25, 0.65, 0.75, np.inf])[0]
            strength *= np.clip((between + 1) / (0.06 * lid + 1), 0.1, 1)
        return float(strength), height

    def _plan(self, up: np.ndarray) -> np.ndarray:
        """(n, 2): the points seen from above, along their principal axes, nearly all from 0 to 1."""
        across = self.points - np.outer(self.points @ up, up)
        plan = across @ np.linalg.eigh(np.cov(across.T))[1][:, 1:]
        low, high = np.quantile(plan, [0.01, 0.99], axis=0)
        return (plan - low) / (high - low + 1e-12)
