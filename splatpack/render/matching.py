"""How far each attribute of a scene's splats has moved, whatever order they come in."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from splatpack.kernels.appearance import sigmoid
from splatpack.kernels.directions import unit
from splatpack.kernels.quaternions import rotation_matrices
from splatpack.kernels.rows import finite_rows
from splatpack.runtime.resources import thread_count
from splatpack.scene import SH_C0, Splats

_CANDIDATES = 4
_FLAT_LOG_SCALE = -40.0
_ORDERS = np.array(list(permutations(range(3))))


@dataclass(frozen=True)
class Spread:
    """One error, summarised over splats."""

    median: float
    mean: float
    p99: float

    @classmethod
    def of(cls, errors: np.ndarray) -> Spread:
        median, p99 = np.quantile(errors, [0.5, 0.99]).tolist()
        return cls(median, float(errors.mean(dtype=float)), p99)


@dataclass(frozen=True)
class AttributeErrors:
    pairs: int
    matched_by: str
    """"row" or "position"."""
    position: Spread
    """Distance, in the scene's units."""
    angle: Spread
    """Degrees, to the nearest of the 24 rotations that give one ellipsoid with its axes renamed."""
    scale: Spread
    """Root mean square over the axes of the change in log scale: 0.01 is 1%."""
    opacity: Spread
    """Change in alpha."""
    colour: Spread
    """Root mean square over the channels of the change in base colour, where white is 1."""
    sh: Spread
    """The same for the view-dependent colour, over all directions."""


def attribute_errors(source: Splats, decoded: Splats, limit: int | None = None) -> AttributeErrors | None:
    """Errors of `decoded`'s splats, or of `limit` evenly spread ones, against their originals in `source`.

    Rows pair up in order when the order is the same, and else by position. Rows with NaN are left out.
    None if either scene has no other.
    """
    source, decoded = _comparable(source), _comparable(decoded)
    if not len(source) or not len(decoded):
        return None
    shift = np.subtract(decoded.meta.origin, source.meta.origin)
    rows = np.arange(0, len(decoded), 1 if limit is None else -(-len(decoded) // limit))
    b = decoded[rows]
    in_order = len(source) == len(decoded) and _same_order(source.positions, rows, b.positions + shift)
    a = source[rows if in_order else _match(source, b, shift)]

    relative = _axes(a).transpose(0, 2, 1) @ _axes(b)
    traces = abs(relative)[:, np.arange(3), _ORDERS].sum(2)
    renamed = np.take_along_axis(_log_scales(b), _ORDERS[traces.argmax(1)], 1)
    sh = np.zeros((len(a), 3, max(a.sh_rest.shape[2], b.sh_rest.shape[2])))
    sh[..., : a.sh_rest.shape[2]] = a.sh_rest
    sh[..., : b.sh_rest.shape[2]] -= b.sh_rest
    errors = (
        np.linalg.norm(b.positions + shift - a.positions, axis=1),
        np.degrees(np.arccos(np.clip((traces.max(1) - 1) / 2, -1, 1))).round(4),
        np.linalg.norm(renamed - _log_scales(a), axis=1) / np.sqrt(3),
        abs(sigmoid(a.opacities) - sigmoid(b.opacities)),
        SH_C0 * np.linalg.norm(a.sh_dc.astype(float) - b.sh_dc, axis=1) / np.sqrt(3),
        SH_C0 * np.sqrt(np.einsum("nck,nck->n", sh, sh) / 3),
    )
    return AttributeErrors(len(b), "row" if in_order else "position", *map(Spread.of, errors))


def _comparable(scene: Splats) -> Splats:
    scene = scene.fuse_filter()
    usable = finite_rows(scene.positions, scene.rotations, scene.sh_dc, scene.sh_rest, _log_scales(scene))
    usable &= ~np.isnan(scene.opacities)
    return scene if usable.all() else scene[usable]


def _same_order(positions: np.ndarray, rows: np.ndarray, moved: np.ndarray) -> bool:
    """Whether rows correspond: nearly all have moved far less than the usual distance between rows."""
    own = np.linalg.norm(moved - positions[rows], axis=1)
    neighbouring = np.linalg.norm(positions[rows].astype(float) - positions[rows - 1], axis=1)
    return bool(np.quantile(own, 0.99) <= 0.25 * np.median(neighbouring))


def _match(source: Splats, decoded: Splats, shift: np.ndarray) -> np.ndarray:
    """Of the few splats nearest each decoded one, the most alike: rounding can bring another nearer."""
    from scipy.spatial import KDTree

    # A k-d tree cannot split equal points, and would search them all for every query.
    points = source.positions.astype(float)
    points += (abs(points) + 1e-30) * np.random.default_rng(0).uniform(-1e-10, 1e-10, points.shape)
    count = list(range(1, min(_CANDIDATES, len(source)) + 1))
    tree = KDTree(points, balanced_tree=False)
    distances, rows = tree.query(decoded.positions + shift, count, eps=0.01, workers=thread_count())

    def looks(scene: Splats) -> np.ndarray:
        return np.column_stack(
            [np.sort(_log_scales(scene), axis=1), scene.sh_dc, 4 * sigmoid(scene.opacities)]
        )

    unlike = np.square(looks(source)[rows] - looks(decoded)[:, None]).sum(2)
    costs = unlike + 0.1 * np.square(distances / (distances[:, -1:] + 1e-300))
    return np.take_along_axis(rows, costs.argmin(1)[:, None], 1)[:, 0]


def _log_scales(scene: Splats) -> np.ndarray:
    return np.maximum(scene.log_scales, _FLAT_LOG_SCALE, dtype=float)


def _axes(scene: Splats) -> np.ndarray:
    return rotation_matrices(unit(scene.rotations.astype(float)))
