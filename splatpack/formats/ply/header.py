"""The PLY header, and the comments in it that carry meaning: shared by trainer and compressed PLY."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from splatpack.runtime.inputs import InputFile
from splatpack.scene import MAX_FILTER_VARIANCE, Metadata, RenderMode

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
_OWN_COMMENT = re.compile(r"splatpack (origin|local origin|crs|axes|filter variance): (.*)")
_REMARK = re.compile(r"[ \t]*(comment|obj_info)(?:[ \t]([\x00-\x09\x0b-\xff]*))?")
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}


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
    remarks: list[str]
    """The comment and obj_info lines, one character a byte."""
    size: int

    @property
    def comments(self) -> list[str]:
        return [text for line in self.remarks if (text := _comment_text(line)) is not None]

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
    for raw in head[: end.start()].decode("latin-1").split("\n")[1:]:
        if _REMARK.fullmatch(raw := raw.rstrip("\r")):
            header.remarks.append(raw)
            continue
        try:
            _parse_line(line := _text(raw), header)
        except (ValueError, LookupError):
            raise file.error(f"cannot understand the header line {line[:80]!r}") from None
    if not header.encoding:
        raise file.error("has no format line in its header")
    for element in header.elements:
        names = [name for name, _, _ in element.properties]
        if len(names) > MAX_PROPERTIES:
            raise file.error(f"has {len(names):,} columns; the limit is {MAX_PROPERTIES:,}")
        if len(set(names)) < len(names):
            raise file.error(f"has the column {max(names, key=names.count)!r} twice")
    return header


def _text(raw: str) -> str:
    """A header line as text. PLY names no encoding: a byte that is not UTF-8 is shown as Latin-1."""
    return raw.encode("latin-1").decode(errors="surrogateescape").translate(_STRAY_BYTES).strip()


def _comment_text(remark: str) -> str | None:
    match = _REMARK.fullmatch(remark)
    return _text(match[2] or "") if match and match[1] == "comment" else None


def _mode_of(comment: str) -> str | None:
    return _MODE_COMMENTS.get(" ".join(comment.lower().split()))


def _parse_line(line: str, header: PlyHeader) -> None:
    def dtype(name: str) -> np.dtype:
        return np.dtype(_BYTE_ORDERS[header.encoding] + _TYPES[name.lower()])

    match line.split():
        case []:
            pass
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


def parse_comments(comments: Iterable[str], mode: RenderMode = "default") -> tuple[Metadata, bool]:
    """The metadata that comments give, and whether the file's positions already include the origin.

    `mode` holds unless a comment names one.
    """
    fields: dict[str, Any] = {"mode": mode}
    plain, absolute = [], False
    for comment in comments:
        own = _OWN_COMMENT.fullmatch(comment)
        numbers = _parse_numbers(own[2]) if own else ()
        if named := _mode_of(comment):
            fields["mode"] = named
        elif own and own[1].endswith("origin") and len(numbers) == 3:
            fields["origin"], absolute = numbers, own[1] == "local origin"
        elif own and own[1] == "filter variance" and numbers and 0 < numbers[0] <= MAX_FILTER_VARIANCE:
            fields["filter_variance"] = numbers[0]
        elif own and (own[1] == "crs" or (own[1] == "axes" and re.fullmatch("[LRDUBF]{3}", own[2]))):
            fields[own[1]] = own[2]
        else:
            plain.append(comment)
    return Metadata(comments=tuple(plain), **fields), absolute


def _parse_numbers(text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split()))
    except ValueError:
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()


def format_comments(meta: Metadata, absolute: bool = False) -> list[str]:
    """The lines that `parse_comments` reads back as `meta`."""
    comments = [line for comment in meta.comments for line in comment.splitlines()]
    if meta.mode != "default":
        comments.append(f"SplatRenderMode: {'mip' if meta.mode == 'antialiased' else meta.mode}")
    if meta.filter_variance:
        comments.append(f"splatpack filter variance: {meta.filter_variance}")
    if any(meta.origin):
        point = " ".join(repr(float(value)) for value in meta.origin)
        comments.append(f"splatpack {'local origin' if absolute else 'origin'}: {point}")
    if meta.crs:
        comments.append(f"splatpack crs: {' '.join(meta.crs.splitlines())}")
    if meta.axes:
        comments.append(f"splatpack axes: {meta.axes}")
    return comments


def format_remarks(meta: Metadata, absolute: bool = False) -> list[str]:
    """Header lines for `meta`, one character a byte. Those of `meta.ply_lines` that still hold come first."""
    comments = format_comments(meta, absolute)
    unwritten, remarks = Counter(comments), []
    for line in filter(_REMARK.fullmatch, meta.ply_lines):
        text = _comment_text(line)
        if text is None or _mode_of(text) == meta.mode or all(unwritten[part] for part in text.splitlines()):
            remarks.append(line)
            unwritten.subtract(part for part in (text or "").splitlines() if unwritten[part])
    for comment in comments:
        if unwritten[comment]:
            unwritten[comment] -= 1
            remarks.append(f"comment {comment}".encode(errors="replace").decode("latin-1"))
    return remarks


def format_header(remarks: Iterable[str], elements: Iterable[tuple[str, int, np.dtype]]) -> bytes:
    """A little-endian header for `format_remarks`, and elements given as name, count and row type."""
    lines = []
    for name, count, row in elements:
        lines.append(f"element {name} {count}")
        lines += [f"property {TYPE_NAMES[row[column].str[1:]]} {column}" for column in row.names or ()]
    # Many readers stop at the first "end_header" wherever it stands.
    start = [
        "ply",
        "format binary_little_endian 1.0",
        *(s.replace("end_header", "end header") for s in remarks),
    ]
    return "\n".join([*start, ""]).encode("latin-1") + "\n".join([*lines, "end_header\n"]).encode(
        errors="replace"
    )
