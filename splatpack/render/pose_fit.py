"""How well camera poses, and the sparse points that came with them, fit a sample of a scene's splats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.render.camera import Camera
from splatpack.scene import Splats

_MOST_CAMERAS = 48
_MOST_SPLATS = 1 << 14
_MOST_POINTS = 1 << 12
_CELLS = 12
"""A picture is judged on a grid of this many cells a side."""
_MIDDLE = slice(_CELLS // 3, 2 * _CELLS // 3)
_LEAST_FILL = 0.25
"""A camera is on the scene if splats fill this share of its picture, or if it is aimed at the whole scene."""
_LEAST_SPAN = 0.08
"""The share of the picture's width or height that the whole scene must then span."""
_LEAST_WIDTH = 1 / 2500
"""In their training views, splats are wider than this share of the picture."""


@dataclass(frozen=True)
class ViewFit:
    """What some cameras see of a scene. Nothing is taken to hide anything."""

    on_scene: float
    """The share of the cameras whose picture shows the scene, and not a speck or a corner of it."""
    covered: float
    """The share of the splats that those cameras see between them."""
    resolved: float
    """The same, counting only cameras near enough to tell the splats apart."""
    score: float
    """Ranks the frames of one set of poses: high for full pictures of much of the scene, from free space."""


def fit_views(sample: Splats, cameras: Sequence[Camera]) -> ViewFit:
    """`sample` holds at least one splat, and all are finite."""
    points = _evenly(sample.positions, _MOST_SPLATS).astype(float) + sample.meta.origin
    widths = np.exp(np.sort(_evenly(sample.log_scales, _MOST_SPLATS).clip(-60, 60), axis=1)[:, 1:].mean(1))
    (seen, resolved), views = np.zeros((2, len(points)), bool), []
    for camera in cameras[:: -(-len(cameras) // _MOST_CAMERAS)]:
        local = (points - camera.position) @ camera.rotation
        size = np.array([camera.width, camera.height])
        with np.errstate(all="ignore"):
            places = (local[:, :2] / local[:, 2:] * [camera.fx, camera.fy] + camera.shift) / size + 0.5
            distances = np.sqrt(np.einsum("nx,nx->n", local, local))
        inside = (local[:, 2] > 0) & (abs(places[:, 0] - 0.5) < 0.5) & (abs(places[:, 1] - 0.5) < 0.5)
        if not inside.any():
            views.append((0.0,) * 5)
            continue
        filled = np.zeros((_CELLS, _CELLS), bool)
        filled[tuple((places[inside] * _CELLS).astype(int).clip(max=_CELLS - 1).T)] = True
        low, high = np.quantile(places[inside], [0.05, 0.95], axis=0)
        aimed = inside.mean() > 0.3 and (low < 0.7).all() and (high > 0.3).all()
        on_scene = filled.mean() >= _LEAST_FILL or (aimed and (high - low).max() >= _LEAST_SPAN)
        seen |= inside & on_scene
        distance = np.median(distances[inside])
        if on_scene and np.median(widths[inside]) / distance * camera.fx / camera.width > _LEAST_WIDTH:
            resolved |= inside
        clearance = distances.min() / distance
        views.append((on_scene, filled.mean(), filled[_MIDDLE, _MIDDLE].mean(), inside.mean(), clearance))
    on_scene, fill, middle, share, clearance = np.mean(views, axis=0)
    score = fill * middle * share**0.4 * clearance**0.5
    return ViewFit(*map(float, (on_scene, seen.mean(), resolved.mean(), score)))


def fit_points(sample: Splats, points: np.ndarray) -> tuple[float, float]:
    """The share of the (n, 3) world `points` that lie on the scene, and of the splats near such points.

    Both are high in the right frame. Cropping the scene lowers the first, and adding to it the second.
    Each set needs at least 16 members.
    """
    from scipy.spatial import KDTree

    splats = KDTree(_evenly(sample.positions, _MOST_SPLATS).astype(float))
    sparse = KDTree(_evenly(points, _MOST_POINTS) - sample.meta.origin)

    def within_spacing(tree: KDTree, places: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether each place is as near the tree's nearest member as that member's own neighbours are."""
        gaps, nearest = tree.query(places)
        nearest = nearest.clip(max=tree.n - 1)  # A distance that overflows finds no neighbour.
        return gaps <= tree.query(tree.data[nearest], [rank + 1])[0][:, 0], nearest

    on_scene, _ = within_spacing(splats, sparse.data, 3)
    near_point, nearest = within_spacing(sparse, _evenly(splats.data, _MOST_POINTS), 6)
    return float(on_scene.mean()), float((near_point & on_scene[nearest]).mean())


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: -(-len(rows) // most)]
