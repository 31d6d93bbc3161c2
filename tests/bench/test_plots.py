import csv
import html
import io
import itertools

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text

from splatpack.bench.output.report import BenchReport
from splatpack.bench.output.rows import Row, SceneFacts

ENDINGS = [".spk", ".spz", ".sog", ".compressed.ply", ".bin"]


def report_of(rows, *scenes):
    facts = [SceneFacts(name, 1000, 3, 10**8, 4, True) for name in scenes]
    return BenchReport(folder="", scenes=facts, rows=rows, anchor="anchor", machine={})


def curve(scene, codec, factor, psnrs=(32, 38, 44), **more):
    return [Row(scene=scene, codec=codec, size=int(factor * 1.1**db * 1e4), psnr=db, **more) for db in psnrs]


@pytest.mark.parametrize("size", [None, (4.2, 5)])
def test_a_dozen_curves_are_each_named_clear_of_the_others(size):
    rng = np.random.default_rng(0)
    rows = [
        row
        for n in range(12)
        for row in curve(
            "a", f"codec number {n}", 1.3**n, rng.uniform(30, 50, 1 + n % 4), ending=ENDINGS[n % 5]
        )
    ]
    [axes] = report_of([*rows, *curve("a", "exact", 99, [70])], "a").figure(size=size).axes
    in_legend = axes.get_legend().get_texts() if axes.get_legend() else []
    assert len(axes.texts) > len(in_legend) or size
    assert sorted(text.get_text() for text in [*axes.texts, *in_legend]) == sorted(
        {row.codec for row in rows}
    )
    axes.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    points = axes.transData.transform(
        np.vstack([line.get_xydata() for line in axes.lines if line.get_markersize() == 5.5])
    )
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert not any(box.count_contains(points) for box in boxes)
    assert "exact" in axes.figure.get_supxlabel()


def test_bd_rates_are_averaged_only_over_all_scenes():
    rows = [*curve("a", "anchor", 1), *curve("a", "both", 0.5), *curve("a", "one", 0.5)]
    rows += [*curve("b", "anchor", 8), *curve("b", "both", 1)]
    report = report_of([*rows, Row(scene="b", codec="broken", status="failed")], "a", "b")
    assert report.mean_bd_rates == pytest.approx({"both": -75}, abs=0.01)
    assert report.left_out == {"one": ["b"], "broken": ["a", "b"]} and "none on b" in report.text()
    assert report.means[0].left_out == ["one (no result on b)", "broken (no result on a, b)"]
    assert "Left out: one" in report.figure("all scenes").get_supxlabel()


def test_a_scene_without_sh_has_one_row_for_a_whole_sweep_in_the_means():
    rows = [Row(scene="a", codec="sog", setting=f"k={k}", size=100 * k, psnr=30 + k) for k in (2, 4)]
    [group] = report_of([*rows, Row(scene="b", codec="sog", size=100, psnr=40)], "a", "b").means
    assert [(row.setting, row.size, row.psnr) for row in group.rows] == [("k=2", 150, 36), ("k=4", 250, 37)]


def test_names_stay_text_in_every_table():
    name = "=[a_b](c) | <i>*50%* & $x^2$ \\input{z} --\n#"
    table = report_of(curve(name, name, 1, [30]), name).paper_table(means=False)
    assert list(csv.reader(io.StringIO(table.csv(), newline="")))[2][:2] == [f"'{name}"] * 2
    page = MarkdownIt("commonmark").enable("table").render(table.markdown())
    assert page.count(html.escape(name.replace("\n", "\\n"))) == 3
    assert (
        r"={[}a\_b](c) \textbar{} \textless{}i\textgreater{}{*}50\%{*} \& \$x\textasciicircum{}2\$ "
        r"\textbackslash{}input\{z\} {-}-\textbackslash{}n\# & 30.00 & -- & 0.174 & -- \\"
    ) in table.latex().splitlines()
