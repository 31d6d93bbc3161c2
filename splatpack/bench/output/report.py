"""The result of a sweep: its rows, their BD-rates, and their tables and figures."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from splatpack.bench.curves import Point, bd_rate
from splatpack.bench.output.rows import Row, RowGroup, SceneFacts, dataset_scenes, mean_group, scene_group
from splatpack.bench.output.tables import PaperTable, attribute_names, number
from splatpack.errors import OptionError
from splatpack.runtime.report import Report, Table, data_url, format_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADINGS = ("size", "ratio", "bits/splat", "PSNR", "worst", "SSIM", "encode", "decode", "memory", "")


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
    """Everything that `bench` wrote to results.json. With photos, curves and BD-rates are against them."""

    folder: str
    scenes: list[SceneFacts]
    rows: list[Row]
    anchor: str
    machine: dict[str, Any]
    plots: list[str] = field(default_factory=list)
    """The PNG of each scene's PSNR plot, in `folder`."""
    notes: list[str] = field(default_factory=list)

    @property
    def means(self) -> list[RowGroup]:
        """The rows' means over the scenes of each dataset, and over all scenes."""
        members = dataset_scenes({scene.name: scene.dataset for scene in self.scenes})
        return [
            mean_group(name, [scene for scene in self.scenes if scene.name in names], self.rows)
            for name, names in members.items()
        ]

    @property
    def bd_rates(self) -> list[BdRate]:
        """Every other codec against the anchor, on each scene."""
        found = []
        for scene in self.scenes:
            curves = self.curves(scene.name)
            for codec in dict.fromkeys(row.codec for row in self.rows_of(scene.name)):
                if codec != self.anchor:
                    gap = bd_rate(curves.get(self.anchor, ()), curves.get(codec, ()))
                    found.append(BdRate(scene.name, codec, **vars(gap) if gap else {}))
        return found

    @property
    def mean_bd_rates(self) -> dict[str, float]:
        """The geometric mean over the scenes, in percent, for each codec that has a BD-rate on them all."""
        return {
            codec: 100 * (geometric_mean(factors.values()) - 1)
            for codec, factors in self._size_factors().items()
            if len(factors) == len(self.scenes)
        }

    @property
    def left_out(self) -> dict[str, list[str]]:
        """The codecs that `mean_bd_rates` lacks, each with the scenes on which it has no BD-rate."""
        return {
            codec: [scene.name for scene in self.scenes if scene.name not in factors]
            for codec, factors in self._size_factors().items()
            if len(factors) < len(self.scenes)
        }

    @property
    def failed(self) -> bool:
        """Whether nothing at all could be measured."""
        return all(row.quality() is None for row in self.rows)

    def rows_of(self, scene: str) -> list[Row]:
        return [row for row in self.rows if row.scene == scene]

    def curves(self, scene: str) -> dict[str, list[Point]]:
        """Each codec's sizes and PSNRs, smallest first."""
        curves: dict[str, list[Point]] = {}
        for row in self.rows_of(scene):
            if row.size and (psnr := row.quality()) is not None:
                curves.setdefault(row.codec, []).append((row.size, psnr))
        return {codec: sorted(points) for codec, points in curves.items()}

    def metrics(self) -> list[str]:
        """Those that were measured, and so can be plotted."""
        return ["psnr", "ssim"] + ["lpips"] * any(row.quality("lpips") is not None for row in self.rows)

    def paper_table(self, means: bool = True) -> PaperTable:
        """Quality, size and splat count, as means over each dataset or else for each scene."""
        return PaperTable(self.means if means else [scene_group(s, self.rows) for s in self.scenes], means)

    def figure(self, scene: str | None = None, metric: str = "psnr", **style: Any) -> Figure:
        """A Matplotlib figure of "psnr", "ssim" or "lpips" against size. `size` is (width, height) in inches.

        `scene` names a scene, a dataset or "all scenes"; the default is the first scene.
        """
        from splatpack.bench.output.plots import draw_curves

        if metric not in self.metrics():
            raise OptionError(f"this sweep has no metric {metric!r}; choose from {', '.join(self.metrics())}")
        groups = [*self.paper_table(means=False).groups, *self.means]
        for group in groups:
            if scene in (None, group.name):
                return draw_curves(group, self.rows, metric, **style)
        raise OptionError(f"this sweep has no scene {scene!r}; it has {', '.join(g.name for g in groups)}")

    def result_table(self, scene: str) -> Table:
        """Against renders of the source."""
        return Table([_cells(row) for row in self.rows_of(scene)], (scene, *_HEADINGS))

    def bd_table(self, scene: str) -> Table:
        curves, rows = self.curves(scene), []
        for rate in (rate for rate in self.bd_rates if rate.scene == scene):
            if rate.percent is not None:
                rows.append((rate.codec, f"{rate.percent:+.1f}%", _times(rate.percent), _span(rate)))
            else:
                rows.append((rate.codec, "", "", "none in common" if rate.codec in curves else "no result"))
        return Table(rows, (f"against {self.anchor}", "BD-rate", "size", "PSNR"))

    def mean_table(self) -> Table:
        """The mean BD-rates. Empty for one scene."""
        rows = [(codec, f"{percent:+.1f}%", _times(percent)) for codec, percent in self.mean_bd_rates.items()]
        rows += [(codec, "", f"none on {', '.join(scenes)}") for codec, scenes in self.left_out.items()]
        return Table(rows * (len(self.scenes) > 1), (f"all scenes, against {self.anchor}", "BD-rate", "size"))

    def bits_table(self, scene: str) -> Table:
        rows = [row for row in self.rows_of(scene) if row.bits]
        names = attribute_names(rows)
        cells = [(row.label(), *(number(row.bits.get(name), ".2f") for name in names)) for row in rows]
        return Table(cells, ("bits per splat", *names))

    def tables(self) -> list[Table]:
        tables = []
        for scene in self.scenes:
            paper = PaperTable([scene_group(scene, self.rows)], means=False)
            tables += paper.tables() if scene.photos else [self.result_table(scene.name)]
            tables.append(self.bd_table(scene.name))
        if len(self.scenes) > 1 and self.scenes[0].photos:
            tables += self.paper_table().tables()
        return [*tables, self.mean_table(), Table([("report", str(Path(self.folder) / "report.html"))])]

    def _size_factors(self) -> dict[str, dict[str, float]]:
        """Each codec's size over the anchor's, on each scene where it has a BD-rate."""
        factors: dict[str, dict[str, float]] = {}
        for rate in self.bd_rates:
            own = factors.setdefault(rate.codec, {})
            if rate.percent is not None:
                own[rate.scene] = 1 + rate.percent / 100
        return factors

    def _repr_html_(self) -> str:
        paths = [path for name in self.plots if (path := Path(self.folder) / name).exists()]
        images = [f'<img width="800" src="{data_url(path.read_bytes(), "image/png")}">' for path in paths]
        return "".join(images) + super()._repr_html_()


def _times(percent: float) -> str:
    factor = 1 + percent / 100
    return f"{factor:.2f}x larger" if factor > 1 else f"{1 / max(factor, 1e-12):.2f}x smaller"


def _span(rate: BdRate) -> str:
    return f"at {rate.low:.2f} dB" if rate.low == rate.high else f"{rate.low:.2f} to {rate.high:.2f} dB"


def _cells(row: Row) -> tuple[str, ...]:
    memory = max(row.encode_memory or 0, row.decode_memory or 0)
    return (
        row.label(),
        format_size(row.size) if row.size else "",
        number(row.ratio, ".1f", "x"),
        number(row.bits_per_splat, ".1f"),
        number(row.psnr, ".2f"),
        number(row.worst_psnr, ".2f"),
        number(row.ssim, ".4f"),
        number(row.encode_seconds, ".2f", " s"),
        number(row.decode_seconds, ".2f", " s"),
        format_size(memory) if memory else "",
        "" if row.status == "ok" else row.status,
    )
