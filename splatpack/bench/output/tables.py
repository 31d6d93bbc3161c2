"""Tables as files: every column of every row as CSV, and a paper's table as CSV, Markdown and LaTeX."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from splatpack.bench.output.rows import Row, RowGroup
from splatpack.runtime.report import Table, printable

_METRICS = {"psnr": ("PSNR", ".2f"), "ssim": ("SSIM", ".4f"), "lpips": ("LPIPS", ".4f")}
_VIEWPOINT = "eye", "target"
_LATEX_SYMBOLS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"$\times$",
    # After the end of a row these would be read as its options; and the last two form ligatures.
    "[": "{[}",
    "*": "{*}",
    "`": "{`}",
    "-": "{-}",
} | {char: f"\\{char}" for char in "&%$#_{}"}


@dataclass(frozen=True, repr=False)
class PaperTable:
    """Quality, size and splat count for each codec and setting, under the source's own."""

    groups: Sequence[RowGroup]
    means: bool
    """Whether the groups are datasets, which LaTeX sets side by side, or scenes."""

    def csv(self) -> str:
        """Unrounded, with sizes in bytes. What was left out has a line with only a remark."""
        metrics, lines = self._metrics(), []
        for group in self.groups:
            for row in (group.source, *group.rows):
                lines.append([group.name, row.codec, row.setting, *map(row.quality, metrics)])
                lines[-1] += [row.size, row.count, "measured elsewhere" * (row.status == "given")]
            blanks = [None] * (len(metrics) + 4)
            lines += [[group.name, *blanks, f"left out: {reason}"] for reason in group.left_out]
        first = "dataset" if self.means else "scene"
        return _csv([[first, "codec", "setting", *metrics, "size", "splats", "remark"], *lines])

    def tables(self) -> list[Table]:
        """One for each group, followed by one that names what it leaves out, if anything."""
        tables = []
        for group in self.groups:
            rows = [[row.label(), *self._cells(row)] for row in (group.source, *group.rows)]
            tables.append(Table(rows, [group.name, *self._headings()]))
            tables += [Table([("left out", reason) for reason in group.left_out])] * bool(group.left_out)
        return tables

    def markdown(self) -> str:
        parts = []
        for group in self.groups:
            rows = [[_markdown(row.label()), *self._cells(row)] for row in (group.source, *group.rows)]
            rows[:0] = [["Codec", *self._headings()], [":--", *("--:" for _ in self._headings())]]
            table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            parts += [f"### {_markdown(group.name)}", table, _markdown(self._caption([group]))]
        return "\n\n".join(parts) + "\n"

    def latex(self) -> str:
        """`tabular` environments to `\\input`, which need the package booktabs."""
        return "\n".join(map(self._tabular, [self.groups] if self.means else [[g] for g in self.groups]))

    def _tabular(self, groups: Sequence[RowGroup]) -> str:
        width = len(self._headings())
        by_label = [{row.label(): row for row in group.rows} for group in groups]
        body: list[tuple[str, list[Row | None]]] = [("source", [group.source for group in groups])]
        for label in dict.fromkeys(label for rows in by_label for label in rows):
            body.append((label, [rows.get(label) for rows in by_label]))
        titles = [rf"\multicolumn{{{width}}}{{c}}{{{_latex(group.name)}}}" for group in groups]
        rules = [rf"\cmidrule(lr){{{2 + n * width}-{1 + (n + 1) * width}}}" for n in range(len(groups))]
        lines = [
            " & ".join([_latex(label), *(cell or "--" for row in rows for cell in self._cells(row))]) + r" \\"
            for label, rows in body
        ]
        return "\n".join(
            [
                f"% {printable(self._caption(groups))}",
                rf"\begin{{tabular}}{{l{'r' * width * len(groups)}}}",
                r"\toprule",
                " & ".join(["", *titles]) + rf" \\ {' '.join(rules)}",
                " & ".join(["Codec", *self._headings() * len(groups)]) + r" \\ \midrule",
                *lines,
                r"\bottomrule",
                "\\end{tabular}\n",
            ]
        )

    def _metrics(self) -> list[str]:
        has_lpips = any(row.quality("lpips") is not None for group in self.groups for row in group.rows)
        return list(_METRICS)[: 2 + has_lpips]

    def _headings(self) -> list[str]:
        return [*(_METRICS[metric][0] for metric in self._metrics()), "Size (MB)", "Splats"]

    def _cells(self, row: Row | None) -> list[str]:
        if row is None:
            return [""] * len(self._headings())
        megabytes = (row.size or 0) / 1e6
        return [
            *(number(row.quality(metric), _METRICS[metric][1]) for metric in self._metrics()),
            number(megabytes, ".2f" if megabytes >= 1 else ".3f"),
            number(row.count, ","),
        ]

    def _caption(self, groups: Sequence[RowGroup]) -> str:
        sentences = ["Against test photos." if groups[0].source.photos else "Against renders of the source."]
        for group in groups:
            sentences.append(f"{group.name}: {group.summary}.")
            if given := dict.fromkeys(row.codec for row in group.rows if row.status == "given"):
                sentences.append(f"Measured elsewhere: {', '.join(given)}.")
            if group.left_out:
                sentences.append(f"Left out: {'; '.join(group.left_out)}.")
        return " ".join(sentences)

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self.tables())

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self.tables())


def rows_csv(rows: Sequence[Row]) -> str:
    """One line for each row, with a column for each number in `photos`, `bits` and `worst_view`."""
    spread = "bits", "photos", "worst_view"
    columns = [field.name for field in fields(Row) if field.repr and field.name not in spread]
    metrics, attributes = list(_METRICS) * any(row.photos for row in rows), attribute_names(rows)
    lines: list[list[Any]] = [
        [*columns, *(f"photos_{name}" for name in metrics), *(f"bits_{name}" for name in attributes)]
        + [f"worst_{name}_{axis}" for name in _VIEWPOINT for axis in "xyz"]
    ]
    for row in rows:
        own = (getattr(row, name) for name in columns)
        lines.append([*own, *map(row.quality, metrics), *map(row.bits.get, attributes)])
        lines[-1] += [x for name in _VIEWPOINT for x in (row.worst_view or {}).get(name, [None] * 3)]
    return _csv(lines)


def attribute_names(rows: Sequence[Row]) -> list[str]:
    """The keys of the rows' `bits`, with "other" last."""
    return sorted(dict.fromkeys(name for row in rows for name in row.bits), key=lambda name: name == "other")


def number(value: float | None, layout: str, unit: str = "") -> str:
    return "" if value is None else "identical" if math.isinf(value) else f"{value:{layout}}{unit}"


def _csv(lines: Iterable[Sequence[Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(inert, line) for line in lines)
    return text.getvalue()


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return re.sub(r"-(?=-)|[^-]", lambda match: _LATEX_SYMBOLS.get(match[0], match[0]), printable(text))
