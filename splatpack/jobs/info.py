"""What a scene holds, from its header and, on request, from its splats."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from splatpack.jobs.convert import findings
from splatpack.jobs.scenes import Input
from splatpack.runtime.report import Report, Table, format_size
from splatpack.scene import is_passive

if TYPE_CHECKING:
    from splatpack.jobs.statistics import Statistics


@dataclass(kw_only=True)
class InfoReport(Report):
    input: str
    format: str
    size: int
    """Bytes of the file, or of all the files of a scene, at every level."""
    count: int
    sh_degree: int
    mode: str
    screen_filter: float
    """In px²."""
    extras: dict[str, str]
    """The type of each extra column."""
    axes: str | None
    origin: tuple[float, float, float]
    crs: str | None
    comments: tuple[str, ...]
    settings: dict[str, Any]
    details: dict[str, Any]
    stats: Statistics | None = None
    notes: list[str] = field(default_factory=list)

    def tables(self) -> list[Table]:
        facts = {
            "file": self.input,
            "format": self.format,
            "size": format_size(self.size),
            "splats": f"{self.count:,}",
            "SH degree": str(self.sh_degree),
            "mode": self.mode,
            "screen filter": self.mode == "antialiased" and f"{self.screen_filter:g} px²",
            "extra columns": ", ".join(self.extras),
            "axes": self.axes,
            "origin": any(self.origin) and _plain(self.origin),
            "CRS": self.crs,
        }
        rows = [(name, text) for name, text in facts.items() if text]
        described = [*self.details.items(), *self.settings.items()]
        rows += [(name.replace("_", " "), _plain(value)) for name, value in described if value is not None]
        rows += [("comment", comment) for comment in self.comments]
        return [Table(rows), *(self.stats.tables() if self.stats else [])]


def describe(scene: Input, stats: bool) -> InfoReport:
    source = scene.edited()
    header, meta, statistics = source.header, source.header.meta, None
    if stats:
        from splatpack.jobs.statistics import gather_statistics

        statistics = gather_statistics(source)
    return InfoReport(
        input=scene.name,
        format=header.format,
        size=scene.size(every_level=True),
        count=header.count,
        sh_degree=header.sh_degree,
        mode=meta.mode,
        screen_filter=meta.screen_filter,
        extras={name: kind.name for name, kind in header.extras.items() if not is_passive(name)},
        axes=meta.axes,
        origin=meta.origin,
        crs=meta.crs,
        comments=meta.comments,
        settings=meta.settings,
        details=header.details,
        stats=statistics,
        notes=[*header.notes, *findings(scene)],
    )


def _plain(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key} {_plain(item)}" for key, item in value.items())
    return ", ".join(map(_plain, value)) if isinstance(value, list | tuple) else str(value)
