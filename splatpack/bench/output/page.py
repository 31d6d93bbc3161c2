"""The sweep as one HTML file that needs nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import jinja2

from splatpack.bench.output.plots import figure_svg
from splatpack.bench.output.report import BenchReport
from splatpack.bench.output.tables import PaperTable
from splatpack.bench.run.cache import RowCache
from splatpack.runtime.report import data_url, format_size

_NARROW_INCHES = (4.2, 5.0)


def report_page(report: BenchReport, plots: Mapping[tuple[str, str], bytes], cache: RowCache) -> str:
    """`plots` has an SVG for each scene or dataset, and each metric."""

    def picture(key: str) -> str | None:
        data = cache.picture(key) if key else None
        return data_url(data, "image/webp") if data else None

    def plot(name: str, metric: str) -> dict[str, str] | None:
        """A phone gets a drawing of its own, as the wide one would shrink its labels past reading."""
        if (name, metric) not in plots:
            return None
        narrow = figure_svg(report.figure(name, metric, size=_NARROW_INCHES))
        svgs = {"wide": plots[name, metric], "narrow": narrow}
        return {width: data_url(svg, "image/svg+xml") for width, svg in svgs.items()}

    scenes = [
        {
            "facts": scene,
            **{metric: plot(scene.name, metric) for metric in ("psnr", "ssim", "lpips")},
            "paper": PaperTable([group], means=False).tables()[0],
            "source": picture(scene.key),
            "pictures": [(row, url) for row in report.rows_of(scene.name) if (url := picture(row.key))],
            "remarks": [row for row in report.rows_of(scene.name) if row.message],
        }
        for scene, group in zip(report.scenes, report.paper_table(means=False).groups, strict=True)
    ]
    means = [
        {"group": group, "psnr": plot(group.name, "psnr"), "paper": PaperTable([group], True).tables()[0]}
        for group in report.means
        if len(report.scenes) > 1
    ]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["size"] = format_size
    template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(report=report, scenes=scenes, datasets=means)
