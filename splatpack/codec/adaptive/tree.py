"""Coarse positions: space is halved along x, y and z in turn until each splat has a cell to itself.

Only the number of splats in each half is coded, so their order costs nothing. The order that results
keeps neighbours together, and is the order of the block's rows.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from splatpack.codec.adaptive.exact import exact_helper, exact_kernel
from splatpack.codec.adaptive.layout import POSITIONS, TREE_CONTEXTS
from splatpack.codec.entropy import WAYS, Coder, code, code_bits

MAX_DEPTH = 150
ROOT_EXPONENTS = (-100, 130)
_STEPS_PER_CELL = 1.3  # Splats share a cell once it is no longer than this many of their steps.
_NO_SIBLING, _EMPTY, _SMALLER, _LIKE = range(4)


class Stack(NamedTuple):
    """The nodes that are still to be split."""

    halves: np.ndarray
    """Half the side of a cell, after each round of three splits."""
    nodes: np.ndarray
    """A node's first row, count and depth, and three bits an axis on how it was last split there."""
    centres: np.ndarray


def root_cell(positions: np.ndarray) -> np.ndarray:
    """The least corner of a cube that holds every position, then log2 of its side."""
    axes = np.ascontiguousarray(positions.T)
    low, high = axes.min(1), axes.max(1)
    exponent = math.frexp(max((high.astype(float) - low).max(), 2.0 ** ROOT_EXPONENTS[0]))[1]
    return np.append(low, exponent).astype(np.float32)


def code_tree(coder: Coder, root: np.ndarray, count: int, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each splat's cell: (count, 4) float64, the centre and then the depth.

    Encoding, `points` holds each splat's position and step, and is reordered in place along with `rows`.
    """
    cells, stack = np.empty((count, 4)), new_stack()
    push_root(stack, root, count)
    walk_tree(coder, stack, points, rows, cells)
    return cells


def new_stack() -> Stack:
    nodes = MAX_DEPTH + 2
    return Stack(np.empty(MAX_DEPTH // 3 + 2), np.empty((nodes, 4), np.int64), np.empty((nodes, 3)))


def is_root(root: np.ndarray) -> bool:
    """Whether four stored numbers can be a `root_cell`. Compiled into WebAssembly too."""
    is_finite = math.isfinite(root[0]) and math.isfinite(root[1]) and math.isfinite(root[2])
    return is_finite and ROOT_EXPONENTS[0] <= root[3] <= ROOT_EXPONENTS[1]


def push_root(stack: Stack, root: np.ndarray, count: int) -> None:
    """Start a tree of `count` splats. Compiled into WebAssembly too."""
    for level in range(len(stack.halves)):
        power = int(root[3]) - 1 - level
        stack.halves[level] = np.int64((power + 1023) << 52).view(np.float64)
    stack.nodes[0] = 0
    stack.nodes[0, 1] = count
    for axis in range(3):
        stack.centres[0, axis] = root[axis] + stack.halves[0]


@exact_helper
def _partition(
    points: Any, rows: Any, start: int, stop: int, axis: int, plane: float, high_first: bool
) -> Any:
    """Move the points of one half to the front. Gives their number, and the least step of all."""
    edge, finest = np.uintp(start), np.float32(np.inf)
    for n in range(np.uintp(start), np.uintp(stop)):
        first, finest = (points[n, axis] >= plane) == high_first, min(finest, points[n, 3])
        for column in range(4):
            points[n, column], points[edge, column] = points[edge, column], points[n, column]
        rows[n], rows[edge] = rows[edge], rows[n]
        edge += np.uintp(first)
    return np.int64(edge) - start, finest


@exact_kernel
def walk_tree(coder: Coder, stack: Stack, points: Any, rows: Any, cells: Any) -> None:
    """Code the tree below the root on `stack`, depth first, and fill `cells`."""
    (halves, nodes, centres), top = stack, 0
    while top >= 0:
        start, count, depth, past = nodes[top, 0], nodes[top, 1], nodes[top, 2], nodes[top, 3]
        axis, symbol, shift, first = depth % 3, 0, 0, 0
        plane, half = centres[top, axis], halves[depth // 3]
        # The half nearer to the last leaf comes first. The half that is counted adjoins the old sibling.
        high_first = start > 0 and cells[start - 1, axis] >= plane
        counts_first = high_first != (past >> 3 * axis & 4 != 0)
        if count > 1 and depth < MAX_DEPTH:
            while count >> shift > 15:
                shift += 1
            if coder.encoding:
                first, finest = _partition(points, rows, start, start + count, axis, plane, high_first)
                first = first if counts_first else count - first
                symbol = 0 if 2 * half <= _STEPS_PER_CELL * finest else 1 + (first >> shift)
            kind = (count >> shift) + 6 if shift else count - 2
            symbol = code(coder, POSITIONS * WAYS, TREE_CONTEXTS + 4 * kind + (past >> 3 * axis & 3), symbol)
        if symbol == 0:
            for row in range(start, start + count):
                for k in range(3):
                    cells[row, k] = centres[top, k]
                cells[row, 3] = depth
            top -= 1
            continue
        low_bits = code_bits(coder, POSITIONS * WAYS, shift, first & ((1 << shift) - 1))
        first = min((symbol - 1) << shift | low_bits, count)
        first = first if counts_first else count - first
        x, y, z = centres[top, 0], centres[top, 1], centres[top, 2]
        top -= 1
        for turn in range(2):
            own, high = (first, high_first) if turn else (count - first, not high_first)
            if own:
                top += 1
                sibling = _EMPTY if own == count else _SMALLER if 3 * own >= 2 * count else _LIKE
                nodes[top, 0], nodes[top, 1], nodes[top, 2] = start if turn else start + first, own, depth + 1
                nodes[top, 3] = past & ~(7 << 3 * axis) | (4 * high + sibling) << 3 * axis
                centres[top, 0], centres[top, 1], centres[top, 2] = x, y, z
                centres[top, axis] = plane + half / 2 if high else plane - half / 2
