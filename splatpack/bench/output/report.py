"""What a sweep measured, as rows, tables and CSV."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from splatpack.bench.curves import Point, bd_rate, frontier
from splatpack.errors import OptionError
from splatpack.runtime.report import Report, Table, data_url, format_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADINGS = ("size", "ratio", "bits/splat", "PSNR", "worst", "SSIM", "encode", "decode", "memory", "")


@dataclass(kw_only=True)
class Row(Report):
    """One codec at one setting on one scene. What could not be measured is None."""

    scene: str
    codec: str
    setting: str = ""
    status: str = "ok"
    """Or "failed", "timeout", or "given" for a point that was measured elsewhere."""
    ending: str = ""
    """How the encoded file's name ends."""
    outside: bool = False
    """Whether another tool made it."""
    size: int | None = None
    ratio: float | None = None
    """The PLY's size over this one."""
    bits_per_splat: float | None = None
    """For each splat of the source, so that pruning counts as a saving."""
    bits: dict[str, float] = field(default_factory=dict)
    """The same by attribute, where the format lets them be told apart."""
    count: int | None = None
    """Splats that came back."""
    psnr: float | None = None
    worst_psnr: float | None = None
    ssim: float | None = None
    encode_seconds: float | None = None
    decode_seconds: float | None = None
    encode_memory: int | None = None
    decode_memory: int | None = None
    message: str = ""
    """Why it failed, or what the encoder said it left out."""
    key: str = field(default="", repr=False)
    """Names the row's files in the sweep's folder."""
    timeout: float = field(default=0.0, repr=False)

    def set_rates(self, scene: SceneFacts) -> None:
        """Work out `ratio` and `bits_per_splat` from `size`."""
        if self.size:
            self.ratio, self.bits_per_splat = scene.size / self.size, 8 * self.size / scene.count

    @property
    def _label(self) -> str:
        return f"{self.codec} {self.setting}".strip()


@dataclass(frozen=True)
class SceneFacts:
    name: str
    count: int
    sh_degree: int
    size: int
    """Bytes of the PLY that every codec was given."""
    views: int
    generated_views: bool
    key: str = field(default="", repr=False)

    def summary(self) -> str:
        views = f"{self.views} {'generated' if self.generated_views else 'test'} view{'s' * (self.views > 1)}"
        return f"{self.count:,} splats, SH degree {self.sh_degree}, {format_size(self.size)} as PLY; {views}"


@dataclass(frozen=True)
class BdRate:
    """See `curves.RateGap`. All three numbers are None if the codec shares no PSNR with the anchor."""

    scene: str
    codec: str
    percent: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(kw_only=True)
class BenchReport(Report):
    """Everything that `bench` wrote to results.json."""

    folder: str
    scenes: list[SceneFacts]
    rows: list[Row]
    anchor: str
    machine: dict[str, Any]
    plots: list[str] = field(default_factory=list)
    """The PNG of each scene's PSNR plot, in `folder`."""
    notes: list[str] = field(default_factory=list)

    @property
    def bd_rates(self) -> list[BdRate]:
        """Every other codec against the anchor, on each scene."""
        found = []
        for scene in self.scenes:
            curves = self.curves(scene.name)
            for codec in curves:
                if codec != self.anchor:
                    gap = bd_rate(curves.get(self.anchor, ()), curves[codec])
                    found.append(BdRate(scene.name, codec, **vars(gap) if gap else {}))
        return found

    @property
    def mean_bd_rates(self) -> dict[str, float]:
        """The geometric mean over the scenes, in percent, for each codec that has a BD-rate on them all."""
        factors: dict[str, list[float]] = {}
        for rate in self.bd_rates:
            if rate.percent is not None:
                factors.setdefault(rate.codec, []).append(1 + rate.percent / 100)
        complete = {codec: own for codec, own in factors.items() if len(own) == len(self.scenes)}
        return {codec: 100 * (geometric_mean(own) - 1) for codec, own in complete.items()}

    @property
    def failed(self) -> bool:
        """Whether nothing at all could be measured."""
        return not any(row.psnr is not None for row in self.rows)

    def rows_of(self, scene: str) -> list[Row]:
        return [row for row in self.rows if row.scene == scene]

    def curves(self, scene: str) -> dict[str, list[Point]]:
        """Each codec's sizes and PSNRs, smallest first."""
        curves: dict[str, list[Point]] = {}
        for row in self.rows_of(scene):
            if row.size and row.psnr is not None:
                curves.setdefault(row.codec, []).append((row.size, row.psnr))
        return {codec: sorted(points) for codec, points in curves.items()}

    def figure(self, scene: str | None = None, metric: str = "psnr") -> Figure:
        """A Matplotlib figure of "psnr" or "ssim" against size, for the scene named or else the first."""
        from splatpack.bench.output.plots import draw_curves

        for facts in self.scenes:
            if scene in (None, facts.name):
                return draw_curves(facts, self.rows, metric)
        raise OptionError(f"there is no scene named {scene!r} in this sweep")

    def result_table(self, scene: str) -> Table:
        return Table([_cells(row) for row in self.rows_of(scene)], (scene, *_HEADINGS))

    def bd_table(self, scene: str) -> Table:
        curves, rows = self.curves(scene), []
        for rate in (rate for rate in self.bd_rates if rate.scene == scene):
            if rate.percent is not None:
                rows.append((rate.codec, f"{rate.percent:+.1f}%", _times(rate.percent), _span(rate)))
            elif len(frontier(curves[rate.codec])) > 1:
                rows.append((rate.codec, "", "", "none in common"))
        return Table(rows, (f"against {self.anchor}", "BD-rate", "size", "PSNR"))

    def mean_table(self) -> Table:
        """Empty for one scene."""
        means = self.mean_bd_rates.items() if len(self.scenes) > 1 else ()
        rows = [(codec, f"{percent:+.1f}%", _times(percent)) for codec, percent in means]
        return Table(rows, (f"all scenes, against {self.anchor}", "BD-rate", "size"))

    def bits_table(self, scene: str) -> Table:
        rows = [row for row in self.rows_of(scene) if row.bits]
        names = _bit_names(rows)
        cells = [(row._label, *(_number(row.bits.get(name), ".2f") for name in names)) for row in rows]
        return Table(cells, ("bits per splat", *names))

    def tables(self) -> list[Table]:
        own = [table(scene.name) for scene in self.scenes for table in (self.result_table, self.bd_table)]
        return [*own, self.mean_table(), Table([("report", str(Path(self.folder) / "report.html"))])]

    def csv(self) -> str:
        """One line for each row, with a `bits_` column for each attribute."""
        names = [f.name for f in fields(Row) if f.repr and f.name != "bits"]
        attributes, text = _bit_names(self.rows), io.StringIO()
        writer = csv.writer(text)
        writer.writerow([*names, *(f"bits_{name}" for name in attributes)])
        for row in self.rows:
            writer.writerow([*(_inert(getattr(row, name)) for name in names), *map(row.bits.get, attributes)])
        return text.getvalue()

    def _repr_html_(self) -> str:
        paths = [path for name in self.plots if (path := Path(self.folder) / name).exists()]
        images = [f'<img width="800" src="{data_url(path.read_bytes(), "image/png")}">' for path in paths]
        return "".join(images) + super()._repr_html_()


def _bit_names(rows: Sequence[Row]) -> list[str]:
    return sorted(dict.fromkeys(name for row in rows for name in row.bits), key=lambda name: name == "other")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def _number(value: float | None, layout: str, unit: str = "") -> str:
    return "" if value is None else "identical" if math.isinf(value) else f"{value:{layout}}{unit}"


def _times(percent: float) -> str:
    factor = 1 + percent / 100
    return f"{factor:.2f}x larger" if factor > 1 else f"{1 / max(factor, 1e-12):.2f}x smaller"


def _span(rate: BdRate) -> str:
    return f"at {rate.low:.1f} dB" if rate.low == rate.high else f"{rate.low:.1f} to {rate.high:.1f} dB"


def _cells(row: Row) -> tuple[str, ...]:
    memory = max(row.encode_memory or 0, row.decode_memory or 0)
    return (
        row._label,
        format_size(row.size) if row.size else "",
        _number(row.ratio, ".1f", "x"),
        _number(row.bits_per_splat, ".1f"),
        _number(row.psnr, ".2f"),
        _number(row.worst_psnr, ".2f"),
        _number(row.ssim, ".4f"),
        _number(row.encode_seconds, ".2f", " s"),
        _number(row.decode_seconds, ".2f", " s"),
        format_size(memory) if memory else "",
        "" if row.status == "ok" else row.status,
    )
