"""A set of edits as plain data. Each field is also a flag of the commands that edit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated

from splatpack.runtime.options import Option

FLOATER_REACH = 10.0
FLOATER_NEIGHBOURS = 4

Numbers = Sequence[float] | None
Shapes = Sequence[float] | Sequence[Sequence[float]] | None
"""One box or sphere, or several."""

_AXES = (
    "Change axes, each named like RUB (+x right, +y up, +z back) or as colmap, opencv, opengl, gltf, "
    "unity, blender or unreal. FROM defaults to what the file records, else RDF."
)


@dataclass(frozen=True, kw_only=True)
class Edits:
    """Edits that apply in the order of these fields. `Edits(**asdict(edits))` survives JSON.

    Filters therefore see the coordinates and lengths that the transforms give.
    """

    axes: Annotated[str | None, Option("[FROM:]TO", _AXES)] = None
    upright: Annotated[bool, Option("Find up, turn it to -y or that of --axes, and put the floor at 0.")] = (
        False
    )
    mirror: Annotated[str | None, Option("x|y|z", "Negate these coordinates.")] = None
    scale: Annotated[float | Numbers, Option("S|X,Y,Z", "Multiply all lengths.")] = None
    rotate: Annotated[Numbers, Option("X,Y,Z", "Turn by these degrees about the fixed x, y, then z.")] = None
    translate: Annotated[Numbers, Option("X,Y,Z", "Move by this offset.")] = None
    matrix: Annotated[Numbers, Option("A,B,...", "Apply a 3x3, 3x4 or 4x4 matrix, row by row.")] = None
    box: Annotated[Numbers, Option("X,Y,Z,X,Y,Z", "Keep the splats between a low and a high corner.")] = None
    sphere: Annotated[Numbers, Option("X,Y,Z,R", "Keep the splats inside a sphere.")] = None
    cut_box: Annotated[Shapes, Option("X,Y,Z,X,Y,Z", "Remove what is in a box. Repeatable.", many=True)] = (
        None
    )
    cut_sphere: Annotated[Shapes, Option("X,Y,Z,R", "Remove what is in a sphere. Repeatable.", many=True)] = (
        None
    )
    min_opacity: Annotated[float | None, Option("ALPHA", "Remove splats fainter than this (0 to 1).")] = None
    min_size: Annotated[float | None, Option("LENGTH", "Remove splats with no axis this long.")] = None
    max_size: Annotated[float | None, Option("LENGTH", "Remove splats with a longer axis.")] = None
    floaters: Annotated[bool, Option("Remove isolated splats.", flags=["--remove-floaters"])] = False
    floater_reach: Annotated[float, Option("SIZES", "A neighbour's reach, in splat sizes.")] = FLOATER_REACH
    floater_neighbours: Annotated[int, Option("N", "Neighbours that a splat needs.")] = FLOATER_NEIGHBOURS
    clean: Annotated[bool, Option("Remove detached clusters, needles and haze. Needs no setting.")] = False
    save_removed: Annotated[
        str | PathLike[str] | None, Option("PATH", "Also write what the filters removed, as a scene.")
    ] = None
    recentre: Annotated[bool, Option("Move the middle to 0.", flags=["--recentre", "--recenter"])] = False
    sh_degree: Annotated[int | None, Option("N", "Keep SH bands up to this degree.")] = None
    pad_sh: Annotated[bool, Option("Add SH bands of zeros, up to --sh-degree or else 3.")] = False

    def __bool__(self) -> bool:
        return self != Edits()
