"""The editing options that several commands share, listed in the order in which they apply."""

from typing import Annotated

from splatpack.cli.options import parse_numbers
from splatpack.cli.parameters import Option, option, option_group
from splatpack.edit.settings import FLOATER_NEIGHBOURS, FLOATER_REACH, Edits

_AXES_HELP = (
    "Change axes, each named like RUB (+x right, +y up, +z back) or as colmap, opencv, opengl, gltf, "
    "unity, blender or unreal. FROM defaults to what the file records, else RDF."
)


def _edits(
    axes: Annotated[str | None, option("[FROM:]TO", _AXES_HELP)] = None,
    mirror: Annotated[str | None, option("x|y|z", "Negate these coordinates.")] = None,
    scale: Annotated[str | None, option("S|X,Y,Z", "Multiply all lengths.")] = None,
    rotate: Annotated[str | None, option("X,Y,Z", "Turn by these degrees about x, then y, then z.")] = None,
    translate: Annotated[str | None, option("X,Y,Z", "Move by this offset.")] = None,
    matrix: Annotated[str | None, option("A,B,...", "Apply a 3x3, 3x4 or 4x4 matrix, row by row.")] = None,
    box: Annotated[str | None, option("X,Y,Z,X,Y,Z", "Keep the splats between two corners.")] = None,
    sphere: Annotated[str | None, option("X,Y,Z,R", "Keep the splats inside a sphere.")] = None,
    min_opacity: Annotated[float | None, option("ALPHA", "Remove splats fainter than this (0 to 1).")] = None,
    min_size: Annotated[float | None, option("LENGTH", "Remove splats with no axis this long.")] = None,
    max_size: Annotated[float | None, option("LENGTH", "Remove splats with a longer axis.")] = None,
    floaters: Annotated[bool, Option("--remove-floaters", help="Remove isolated splats.")] = False,
    floater_reach: Annotated[
        float | None, option("SIZES", f"How far a neighbour may be. Default: {FLOATER_REACH:g} splat sizes.")
    ] = None,
    floater_neighbours: Annotated[
        int | None, option("N", f"Neighbours that a splat needs. Default: {FLOATER_NEIGHBOURS}.")
    ] = None,
    recentre: Annotated[
        bool, Option("--recentre", "--recenter", help="Move the scene's middle to 0.")
    ] = False,
    sh_degree: Annotated[int | None, option("N", "Keep SH bands up to this degree.")] = None,
) -> Edits:
    return Edits(
        axes=axes,
        mirror=mirror,
        scale=parse_numbers("--scale", scale),
        rotate=parse_numbers("--rotate", rotate),
        translate=parse_numbers("--translate", translate),
        matrix=parse_numbers("--matrix", matrix),
        box=parse_numbers("--box", box),
        sphere=parse_numbers("--sphere", sphere),
        min_opacity=min_opacity,
        min_size=min_size,
        max_size=max_size,
        floaters=floaters or floater_reach is not None or floater_neighbours is not None,
        floater_reach=FLOATER_REACH if floater_reach is None else floater_reach,
        floater_neighbours=FLOATER_NEIGHBOURS if floater_neighbours is None else floater_neighbours,
        recentre=recentre,
        sh_degree=sh_degree,
    )


with_edit_options = option_group("edits", _edits, "Editing")
"""Decorator for a command with an argument `edits: Edits`."""
