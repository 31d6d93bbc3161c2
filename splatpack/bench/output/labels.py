"""Naming each curve of a plot beside it, where the name covers nothing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

_GAPS = (7, 18, 32, 50, 75)
"""How far a name may stand from its point, in points. Past the first, a line leads to it."""
_DIRECTIONS = [(x, y) for x in (1, -1, 0) for y in (0, 1, -1) if x or y]
_MARGIN, _CLEARANCE = 4, 11


def label_curves(axes: Any, lines: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    """Call this last: it fixes the figure's layout."""
    figure = axes.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    scale = figure.dpi / 72
    curves = [axes.transData.transform(line.get_xydata()) / scale for line in lines]
    traces = [_trace(curve) for curve in curves]
    frame = axes.bbox.get_points() / scale
    taken: list[np.ndarray] = []
    # Single points have the fewest places to choose from, and so choose first.
    for number in sorted(range(len(lines)), key=lambda number: len(curves[number])):
        line, curve = lines[number], curves[number]
        text = axes.text(0, 0, names[number], **style)
        size = text.get_window_extent().size / scale
        text.remove()
        others = np.vstack([np.empty((0, 2)), *traces[:number], *traces[number + 1 :]])
        places = itertools.product(range(len(curve)), _GAPS, _DIRECTIONS)
        point, gap, direction = min(
            places, key=lambda place: _cost(curve, place, size, traces[number], others, taken, frame)
        )
        offset, box = _box(curve[point], gap, direction, size)
        taken.append(box)
        traces[number] = np.vstack([traces[number], _trace(np.array([curve[point], curve[point] + offset]))])
        leader = {"arrowstyle": "-", "color": line.get_color(), "linewidth": 0.6, "shrinkA": 0, "shrinkB": 5}
        axes.annotate(
            names[number],
            line.get_xydata()[point],
            offset,
            textcoords="offset points",
            horizontalalignment=("center", "left", "right")[direction[0]],
            verticalalignment=("center", "bottom", "top")[direction[1]],
            color=line.get_color(),
            arrowprops=leader | {"relpos": (1 - np.array(direction)) / 2} if gap > _GAPS[0] else None,
            **style,
        )


def _trace(curve: np.ndarray) -> np.ndarray:
    """Places along a line, a few points apart."""
    steps = [np.linspace(a, b, 2 + int(np.hypot(*(b - a)) / 4)) for a, b in itertools.pairwise(curve)]
    return np.vstack([curve, *steps])


def _box(point: np.ndarray, gap: float, direction: Any, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A name's offset from its point, and its least and greatest corner."""
    offset = gap * np.array(direction) / np.hypot(*direction)
    middle = point + offset + size / 2 * direction
    return offset, np.array([middle - size / 2, middle + size / 2])


def _cost(
    curve: np.ndarray,
    place: tuple[int, float, Any],
    size: np.ndarray,
    own: np.ndarray,
    others: np.ndarray,
    taken: list[np.ndarray],
    frame: np.ndarray,
) -> float:
    point, gap, direction = place
    offset, box = _box(curve[point], gap, direction, size)
    leader = curve[point] + np.linspace(0.3, 1, 12)[:, None] * offset
    outside = np.any(box[0] < frame[0]) or np.any(box[1] > frame[1] + _CLEARANCE)
    names = sum(np.all((box[0] - 2 < b[1]) & (b[0] - 2 < box[1])) or _touches(b, leader, 1) for b in taken)
    covers = _touches(box, own, _MARGIN) + _touches(box, others, _MARGIN)
    crosses = len(others) and np.linalg.norm(leader[:, None] - others, axis=2).min() < _MARGIN
    ambiguous = gap == _GAPS[0] and _touches(box, others, _CLEARANCE)
    off_end = 0 if point == len(curve) - 1 else 6 if point == 0 else 14
    return 1000 * outside + 400 * names + 150 * covers + 25 * crosses + 25 * ambiguous + gap + off_end


def _touches(box: np.ndarray, points: np.ndarray, margin: float) -> bool:
    return bool(np.all((box[0] - margin < points) & (points < box[1] + margin), axis=1).any())
