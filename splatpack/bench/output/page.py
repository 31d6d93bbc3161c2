"""The sweep as one HTML file that needs nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import jinja2

from splatpack.bench.output.report import BenchReport
from splatpack.bench.run.journal import Journal
from splatpack.runtime.report import data_url, format_size


def report_page(report: BenchReport, plots: Mapping[tuple[str, str], bytes], journal: Journal) -> str:
    """`plots` has an SVG for each scene and metric."""

    def picture(key: str) -> str | None:
        data = journal.picture(key) if key else None
        return data_url(data, "image/webp") if data else None

    scenes = [
        {
            "facts": scene,
            "psnr": data_url(plots[scene.name, "psnr"], "image/svg+xml"),
            "ssim": data_url(plots[scene.name, "ssim"], "image/svg+xml"),
            "source": picture(scene.key),
            "pictures": [(row, url) for row in report.rows_of(scene.name) if (url := picture(row.key))],
            "remarks": [row for row in report.rows_of(scene.name) if row.message],
        }
        for scene in report.scenes
    ]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["size"] = format_size
    template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(report=report, scenes=scenes)
