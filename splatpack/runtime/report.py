"""Results that show themselves: as JSON, as text in a terminal, and as HTML in Jupyter."""

from __future__ import annotations

import base64
import dataclasses
import html
import math
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of text. Columns under a heading are aligned right, except the first."""

    rows: Sequence[Sequence[str]]
    headings: Sequence[str] = ()

    def text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in (self.headings, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = ["<", *(">" if self.headings else "<" for _ in widths[1:])][: len(widths)]
        template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        return "\n".join(template.format(*line).rstrip() for line in lines)

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        return f"<table>{line('th', self.headings)}{''.join(line('td', row) for row in self.rows)}</table>"


class Report:
    """Base of the dataclasses that commands return. A `notes` field holds sentences for the user."""

    def tables(self) -> list[Table]:
        """What to show a person."""
        return [Table([(name, str(value)) for name, value in self.to_json().items() if name != "notes"])]

    def to_json(self) -> dict[str, Any]:
        """Every field and property that `repr` would show, as strict JSON values."""
        fields = [field.name for field in dataclasses.fields(self) if field.repr]  # type: ignore[arg-type]
        derived = [name for name in dir(type(self)) if isinstance(getattr(type(self), name), property)]
        return {name: json_value(getattr(self, name)) for name in fields + derived if name[0] != "_"}

    def text(self) -> str:
        return "\n\n".join(table.text() for table in self.tables() if table.rows)

    def __str__(self) -> str:
        return "\n".join([self.text(), *map(printable, getattr(self, "notes", ()))])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in getattr(self, "notes", ()))
        return "".join(table.html() for table in self.tables() if table.rows) + notes


def json_value(value: Any) -> Any:
    """A value in JSON's types. JSON has no infinity or NaN: they become "Infinity" and null."""
    if isinstance(value, Report):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        return {field.name: json_value(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def printable(text: str) -> str:
    """One line in which control characters, which could drive a terminal, are shown as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_size(size: float) -> str:
    """A byte count in decimal units, such as "1.46 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def data_url(data: bytes, media_type: str) -> str:
    """A URL that holds `data`, for a page that needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
