"""What `convert`, `compress` and `decompress` return."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from splatpack.formats.base import WriteReport
from splatpack.runtime.report import Report, Table, format_size

if TYPE_CHECKING:
    from splatpack.optimize.rate.account import SplatAccount


def bytes_table(sections: dict[str, int], count: int, title: str = "") -> Table:
    """Where the bytes went."""
    total = sum(sections.values())
    rows = [
        (name, format_size(size), f"{size / total:.1%}", f"{8 * size / count:,.2f}" if count else "-")
        for name, size in (*sections.items(), ("total", total))
        if size
    ]
    return Table(rows, (title, "bytes", "share", "bits/splat"))


@dataclass(kw_only=True)
class ConvertReport(Report):
    """What was written, and from what."""

    input: str = ""
    output: str = ""
    format: str = ""
    source_count: int = 0
    """Splats in the input, before any edit."""
    source_size: int = 0
    """Bytes of the input's files; for a scene in memory, of its arrays."""
    count: int
    """Splats written."""
    sections: dict[str, int]
    """Where the bytes went."""
    matrix: list[float] | None = None
    """The 4×4 by which the edits moved the scene, row by row."""
    upright: dict[str, Any] | None = None
    """What `Edits.upright` found in the input: the fields of `edit.Upright`, and `weak`."""
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    """One sentence for each thing assumed, dropped, clipped or left out."""

    @classmethod
    def of(cls, written: WriteReport, **fields: Any) -> Self:
        return cls(count=written.count, sections=written.sections, notes=list(written.notes), **fields)

    @property
    def size(self) -> int:
        return sum(self.sections.values())

    @property
    def ratio(self) -> float:
        """How many times smaller the output is than the input."""
        return self.source_size / self.size if self.size else math.inf

    def facts(self) -> list[tuple[str, str]]:
        change = ""
        if self.size and self.source_size:
            factor, way = (self.ratio, "smaller") if self.ratio >= 1 else (1 / self.ratio, "larger")
            change = f", {factor:,.1f}x {way} than {format_size(self.source_size)}" * (factor >= 1.05)
        exact = f" ({self.size:,} bytes)" * (self.size >= 1000)
        kept = f" of {self.source_count:,} ({self.count / max(self.source_count, 1):.1%})"
        return [
            ("output", f"{self.output} ({self.format})"),
            ("size", f"{format_size(self.size)}{exact}{change}"),
            ("splats", f"{self.count:,}{kept * (self.count != self.source_count)}"),
        ]

    def tables(self) -> list[Table]:
        facts = Table([*self.facts(), ("time", f"{self.seconds:.1f} s")])
        return [facts, bytes_table(self.sections, self.count)]


@dataclass(kw_only=True)
class CompressReport(ConvertReport):
    preset: str = ""
    psnr: float | None = None
    """In dB against the source: the typical part, on held-out views. None if not measured."""
    worst_psnr: float | None = None
    """The weakest part that those views found."""
    worst_view: dict[str, list[float]] | None = None
    """Where that is: the `eye` and `target` for `render`, `view` or `compare`."""
    target_met: bool = True
    """False if the quality asked for was not reached; a note then says why."""
    limited_by: str | None = None
    """What decided the result: "quality", "size", "max_splats" or "time_limit"."""
    splats: SplatAccount | None = field(default=None, repr=False)
    """With `per_splat`: the fate of each splat, and its bits."""

    def facts(self) -> list[tuple[str, str]]:
        if self.psnr is None:
            quality = "not measured; `splatpack compare` does that"
        elif math.isinf(self.psnr):
            quality = "identical to the source"
        else:
            quality = f"{self.psnr:.1f} dB PSNR on held-out views"
        missed = "" if self.target_met else "; the target was NOT met"
        facts = [*super().facts(), ("preset", self.preset), ("quality", quality + missed)]
        if self.worst_view and self.worst_psnr is not None and math.isfinite(self.worst_psnr):
            facts.append(("weakest part", at_viewpoint(self.worst_psnr, self.worst_view)))
        if self.limited_by not in (None, "quality"):
            facts.append(("limited by", f"--{self.limited_by}".replace("_", "-")))
        return facts


def at_viewpoint(psnr: float, view: dict[str, list[float]]) -> str:
    """A figure, and the options that open the view which gave it."""
    flags = " ".join(f"--{name}={','.join(map(str, point))}" for name, point in view.items())
    return f"{psnr:.1f} dB, at {flags}"
