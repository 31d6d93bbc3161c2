import itertools

import numpy as np
import pytest
from matplotlib.text import Text

from splatpack.bench.output.report import BenchReport, Row, SceneFacts

ENDINGS = [".spk", ".spz", ".sog", ".compressed.ply", ".bin"]


def report_of(rows, *scenes):
    facts = [SceneFacts(name, 1000, 3, 10**8, 4, True) for name in scenes]
    return BenchReport(folder="", scenes=facts, rows=rows, anchor="anchor", machine={})


def curve(scene, codec, factor, psnrs=(32, 38, 44), **more):
    return [Row(scene=scene, codec=codec, size=int(factor * 1.1**db * 1e4), psnr=db, **more) for db in psnrs]


def test_a_dozen_curves_are_each_named_clear_of_the_others():
    rng = np.random.default_rng(0)
    rows = [
        row
        for n in range(12)
        for row in curve(
            "a", f"codec number {n}", 1.3**n, rng.uniform(30, 50, 1 + n % 4), ending=ENDINGS[n % 5]
        )
    ]
    [axes] = report_of([*rows, *curve("a", "exact", 99, [70])], "a").figure().axes
    assert sorted(text.get_text() for text in axes.texts) == sorted({row.codec for row in rows})
    axes.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    points = axes.transData.transform(
        np.vstack([line.get_xydata() for line in axes.lines if line.get_alpha() is None])
    )
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert not any(box.count_contains(points) for box in boxes)
    assert "exact" in axes.figure.get_supxlabel()


def test_bd_rates_are_averaged_only_over_all_scenes():
    rows = [*curve("a", "anchor", 1), *curve("a", "both", 0.5), *curve("a", "one", 0.5)]
    rows += [*curve("b", "anchor", 8), *curve("b", "both", 1)]
    assert report_of(rows, "a", "b").mean_bd_rates == pytest.approx({"both": -75}, abs=0.01)
