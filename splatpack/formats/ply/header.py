"""The PLY header, and the comments in it that carry meaning: shared by trainer and compressed PLY."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from splatpack.runtime.inputs import InputFile
from splatpack.scene import Metadata

MAX_HEADER_BYTES = 1 << 20
MAX_PROPERTIES = 4096

TYPE_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
TYPE_NAMES |= {"f4": "float", "f8": "double"}
_TYPES = {name: code for code, name in TYPE_NAMES.items()} | {np.dtype(c).name: c for c in TYPE_NAMES}
_TYPES |= {"int64": "i8", "uint64": "u8", "half": "f2", "float16": "f2"}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}

_MODE_COMMENTS = {
    "splatrendermode: default": "default",
    "splatrendermode: mip": "antialiased",
    "splatrendermode: 2dgs": "2dgs",
    "postshot.anti_aliasing=0": "default",
    "postshot.anti_aliasing=1": "antialiased",
    "antialiased 0": "default",
    "antialiased 1": "antialiased",
}
_OWN_COMMENT = re.compile(r"splatpack (origin|local origin|crs|axes): (.*)")


@dataclass
class Element:
    name: str
    count: int
    properties: list[tuple[str, np.dtype, np.dtype | None]] = field(default_factory=list)
    """Name, type, and the type of the length for a list."""

    @property
    def has_lists(self) -> bool:
        return any(length is not None for _, _, length in self.properties)

    @property
    def dtype(self) -> np.dtype:
        """One row, without its lists."""
        return np.dtype([(name, kind) for name, kind, length in self.properties if length is None])


@dataclass
class PlyHeader:
    encoding: str
    elements: list[Element]
    comments: list[str]
    size: int

    def element(self, name: str) -> Element | None:
        return next((element for element in self.elements if element.name == name), None)


def read_header(file: InputFile) -> PlyHeader:
    """Parse a header of at most `MAX_HEADER_BYTES`."""
    for limit in (1 << 13, MAX_HEADER_BYTES):
        head = file.head(limit)
        if not re.match(rb"(\xef\xbb\xbf)?ply[ \t]*\r?\n", head, re.IGNORECASE):
            raise file.error("is not a PLY file")
        if end := re.search(rb"\n[ \t]*end_header[ \t]*\r?\n", head):
            break
    else:
        raise file.error("cut short in its header" if len(head) < limit else "has no end_header in 1 MiB")
    header = PlyHeader("", [], [], end.end())
    for line in head[: end.start()].decode(errors="replace").split("\n")[1:]:
        try:
            _parse_line(line.strip(), header)
        except (ValueError, LookupError):
            raise file.error(f"cannot understand the header line {line.strip()[:80]!r}") from None
    if not header.encoding:
        raise file.error("has no format line in its header")
    for element in header.elements:
        names = [name for name, _, _ in element.properties]
        if len(names) > MAX_PROPERTIES:
            raise file.error(f"has {len(names):,} columns; the limit is {MAX_PROPERTIES:,}")
        if len(set(names)) < len(names):
            raise file.error(f"has the column {max(names, key=names.count)!r} twice")
    return header


def _parse_line(line: str, header: PlyHeader) -> None:
    def dtype(name: str) -> np.dtype:
        return np.dtype(_BYTE_ORDERS[header.encoding] + _TYPES[name.lower()])

    match line.split():
        case [] | ["obj_info", *_]:
            pass
        case ["comment", *_]:
            header.comments.append(line[len("comment") :].strip())
        case ["format", encoding, _] if encoding in _BYTE_ORDERS and not header.encoding:
            header.encoding = encoding
        case ["element", name, count] if count.isdecimal() and len(count.lstrip("0")) < 20:
            header.elements.append(Element(name, int(count)))
        case ["property", "list", length, item, name] if dtype(length).kind in "iu":
            header.elements[-1].properties.append((name, dtype(item), dtype(length)))
        case ["property", kind, name]:
            header.elements[-1].properties.append((name, dtype(kind), None))
        case _:
            raise ValueError(line)


def parse_comments(comments: Iterable[str]) -> tuple[Metadata, bool]:
    """The metadata that comments give, and whether the file's positions already include the origin."""
    fields: dict[str, Any] = {}
    plain, absolute = [], False
    for comment in comments:
        own = _OWN_COMMENT.fullmatch(comment)
        if mode := _MODE_COMMENTS.get(" ".join(comment.lower().split())):
            fields["mode"] = mode
        elif own and own[1].endswith("origin") and (origin := _parse_point(own[2])):
            fields["origin"], absolute = origin, own[1] == "local origin"
        elif own and (own[1] == "crs" or (own[1] == "axes" and re.fullmatch("[LRDUBF]{3}", own[2]))):
            fields[own[1]] = own[2]
        else:
            plain.append(comment)
    return Metadata(comments=tuple(plain), **fields), absolute


def _parse_point(text: str) -> tuple[float, ...] | None:
    try:
        point = tuple(map(float, text.split()))
    except ValueError:
        return None
    return point if len(point) == 3 and all(map(math.isfinite, point)) else None


def format_comments(meta: Metadata, absolute: bool = False) -> list[str]:
    """The lines that `parse_comments` reads back as `meta`."""
    comments = [line for comment in meta.comments for line in comment.splitlines()]
    if meta.mode != "default":
        comments.append(f"SplatRenderMode: {'mip' if meta.mode == 'antialiased' else meta.mode}")
    if any(meta.origin):
        point = " ".join(repr(float(value)) for value in meta.origin)
        comments.append(f"splatpack {'local origin' if absolute else 'origin'}: {point}")
    if meta.crs:
        comments.append(f"splatpack crs: {' '.join(meta.crs.splitlines())}")
    if meta.axes:
        comments.append(f"splatpack axes: {meta.axes}")
    return comments


def format_header(comments: Iterable[str], elements: Iterable[tuple[str, int, np.dtype]]) -> bytes:
    """A little-endian header for elements given as name, count and row type."""
    lines = ["ply", "format binary_little_endian 1.0"]
    # Many readers stop at the first "end_header" wherever it stands.
    lines += [f"comment {comment.replace('end_header', 'end header')}" for comment in comments]
    for name, count, row in elements:
        lines.append(f"element {name} {count}")
        lines += [f"property {TYPE_NAMES[row[column].str[1:]]} {column}" for column in row.names or ()]
    return "\n".join([*lines, "end_header\n"]).encode(errors="replace")
