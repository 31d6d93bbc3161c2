"""A set of edits as plain data. This module imports nothing heavy, so that `--help` stays quick."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

FLOATER_REACH = 10.0
FLOATER_NEIGHBOURS = 4


@dataclass(frozen=True, kw_only=True)
class Edits:
    """Edits that apply in the order of these fields. `Edits(**asdict(edits))` survives JSON.

    Filters therefore see the coordinates and lengths that the transforms give.
    """

    axes: str | None = None
    """Either "TO" or "FROM:TO", each three letters such as "RUB" or a preset such as "blender"."""
    mirror: str | None = None
    """One or more of "x", "y" and "z"."""
    scale: float | Sequence[float] | None = None
    rotate: Sequence[float] | None = None
    """Degrees about the fixed x, then y, then z axis."""
    translate: Sequence[float] | None = None
    matrix: Sequence[float] | None = None
    """A 3×3, 3×4 or 4×4 affine matrix, row by row."""
    box: Sequence[float] | None = None
    """x, y, z of the low corner, then of the high one."""
    sphere: Sequence[float] | None = None
    """x, y, z of the centre, then the radius."""
    min_opacity: float | None = None
    min_size: float | None = None
    max_size: float | None = None
    floaters: bool = False
    floater_reach: float = FLOATER_REACH
    floater_neighbours: int = FLOATER_NEIGHBOURS
    recentre: bool = False
    sh_degree: int | None = None
    """The highest SH degree to keep."""

    def __bool__(self) -> bool:
        return self != Edits()
