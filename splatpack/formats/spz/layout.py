"""The header, streams and limits of Niantic's SPZ, versions 1 to 4."""

from __future__ import annotations

import struct

from splatpack.scene import SH_COEFFICIENTS

MAGIC = b"NGSP"
HEADER = struct.Struct("<4sIIBBBB")
"""Magic, version, count, SH degree, fractional bits, flags, and version 4's number of streams."""
V4_TAIL = struct.Struct("<I12x")
"""Where the table of streams starts."""
STREAM_SIZES = struct.Struct("<QQ")
"""Compressed, then raw."""
EXTENSION = struct.Struct("<II")
"""Type, then length."""

ANTIALIASED, HAS_EXTENSIONS, LOD_TREE = 0x01, 0x02, 0x80
AXES_EXTENSION = 0xADBE0003
AXES = [f"{x}{y}{z}" for z in "BF" for y in "DU" for x in "LR"]
AXES += [f"{x}{y}{z}" for y in "FB" for z in "DU" for x in "LR"]
"""The axes that the extension's values 1 to 16 name."""

COLOUR_RANGE = (-0.5 / 0.15, 0.5 / 0.15)
"""The `sh_dc` of the bytes 0 and 255: wider than black to white."""

MAX_COUNT = 2**31 - 1


def stream_widths(version: int, sh_degree: int) -> dict[str, int]:
    """Bytes a splat in each stream, in the file's order."""
    widths = {"positions": 9 if version > 1 else 6, "opacity": 1, "colour": 3, "scales": 3}
    widths["rotations"] = 4 if version > 2 else 3
    return {**widths, "sh": 3 * SH_COEFFICIENTS[sh_degree]} if sh_degree else widths
