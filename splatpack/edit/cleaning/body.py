"""What is real in a surveyed scene: its large parts, wires, sheets, small objects and background."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from splatpack.edit.cleaning.survey import Cells, Needles
from splatpack.kernels.directions import unit
from splatpack.runtime.threads import imap, split_rows

_JOIN = 7.0
"""Cells this many `_pair_size`s apart are of one part."""
_NEIGHBOURS = 10
_QUERY_ROWS = 1 << 14

_OBJECT_SHARE = 0.01
_VEIL_SHARE = 0.003
_OBJECT_SPLATS = (100, 3000)
"""A solid or a faint part with its share of the splats, within these bounds, is real whatever its shape."""
_SLENDER = 8.0
"""A wire is this many times as long as wide, and a sheet as wide as thick."""
_WIRE_SPLATS = 8
_SHEET_SPLATS = 30
_SHELL_SPLATS = 50
_BACKGROUND_SHARE = 0.25


class Neighbourhood:
    """The space near some cells."""

    def __init__(self, centres: np.ndarray, sizes: np.ndarray) -> None:
        self._trees = {size: _tree(centres[sizes == size]) for size in np.unique(sizes).tolist()}

    def holds(self, points: np.ndarray, gap: float, sizes: np.ndarray | float = 1.0) -> np.ndarray:
        """Whether each point, a thing of that size, is within `gap` pair sizes of a cell."""
        own, found = np.broadcast_to(sizes, len(points)), np.zeros(len(points), bool)

        def search(start: int, stop: int) -> None:
            for size, tree in self._trees.items():
                rows = start + np.flatnonzero(~found[start:stop])
                limits = gap * _pair_size(own[rows], size)
                found[rows] = tree.query(points[rows], distance_upper_bound=limits.max(initial=0))[0] < limits

        split_rows(search, len(points), _QUERY_ROWS)
        return found


def _pair_size(a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
    """Nearer the smaller size, so a coarse background holds together but a huge splat shelters little."""
    smaller = np.minimum(a, b)
    return smaller * np.minimum(np.maximum(a, b) / smaller, 4) ** 0.25


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def connected_parts(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A label from 0 up for each cell, shared by those that a chain of near neighbours joins."""
    tree, padded = _tree(centres), np.append(sizes, 1)

    def links(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distances, others = tree.query(centres[rows], _NEIGHBOURS)
        joined = distances <= _JOIN * _pair_size(sizes[rows, None], padded[others])
        return rows[joined.nonzero()[0]], others[joined]

    labels = np.arange(len(centres))
    for ours, theirs in imap(links, np.array_split(tree.indices, 1 + len(centres) // _QUERY_ROWS)):
        graph = coo_array((np.ones(len(ours), bool), (labels[ours], labels[theirs])), (len(labels),) * 2)
        labels = connected_components(graph, directed=False)[1][labels]
    return np.unique(labels, return_inverse=True)[1]


def part_means(parts: np.ndarray, counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each part, the mean over its splats of a value that each cell has."""
    return np.bincount(parts, counts * values) / np.bincount(parts, counts)


def real_parts(cells: Cells, parts: np.ndarray, is_faint: np.ndarray, background: np.ndarray) -> np.ndarray:
    """For each part, whether its size, its outline or its place shows that it is real."""
    counts, centres, sizes = cells.counts, cells.centres, cells.sizes
    totals = np.bincount(parts, counts)
    offsets = [axis - part_means(parts, counts, axis)[parts] for axis in centres.T]
    covariances = np.array([[part_means(parts, counts, a * b) for a in offsets] for b in offsets]).T
    blur = part_means(parts, counts, sizes) / 2
    thickness, width, length = np.sqrt(np.linalg.eigvalsh(covariances).T.clip(0) + blur**2)
    least = np.clip(np.where(is_faint, _VEIL_SHARE, _OBJECT_SHARE) * totals.sum(), *_OBJECT_SPLATS)
    real = totals >= np.minimum(least, totals.max())
    real |= (length > _SLENDER * width) & (totals >= _WIRE_SPLATS)
    real |= (width > _SLENDER * thickness) & (totals >= _SHEET_SPLATS)
    return real | (part_means(parts, counts, background) > _BACKGROUND_SHARE)


def on_shells(points: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Whether each splat's part is a surface, as a small object is, and not a cloud."""
    rows = np.flatnonzero(np.bincount(parts)[parts] >= _SHELL_SPLATS)
    if not len(rows):
        return np.zeros(len(parts), bool)
    probes = rows[:: 1 + len(rows) // _QUERY_ROWS]
    patches = points[rows[_tree(points[rows]).query(points[probes], 16)[1]]]
    patches -= patches.mean(1, keepdims=True)
    least, middle, _ = np.linalg.eigvalsh(patches.transpose(0, 2, 1) @ patches).T
    votes = np.bincount(parts[probes], np.where(least < 0.15 * middle, 1, -1), parts.max() + 1)
    return votes[parts] > 0


def in_structures(needles: Needles) -> np.ndarray:
    """Whether each needle lies end to end with another, as in a wire, or in a row, as in a fence."""
    _, centres, arms = needles
    if len(centres) < 2:
        return np.zeros(len(centres), bool)
    tree, ways, ranks = _tree(centres), unit(arms), np.arange(2, min(len(centres), 13) + 1)

    def judge(start: int, stop: int) -> np.ndarray:
        distances, others = tree.query(centres[start:stop], ranks)
        own, towards = ways[start:stop, :, None], unit(centres[others] - centres[start:stop, None])
        near = distances < 5 * np.linalg.norm(arms[start:stop], axis=1, keepdims=True)
        alike = near & (abs(ways[others] @ own)[..., 0] > 0.95)
        in_line = alike & (abs(towards @ own)[..., 0] > 0.99)
        beside = (towards * alike[..., None])[:, :4]
        in_row = np.triu(abs(beside @ beside.transpose(0, 2, 1)) > 0.98, 1)
        return in_line.any(1) | in_row.any((1, 2))

    return np.concatenate(split_rows(judge, len(centres), _QUERY_ROWS))
