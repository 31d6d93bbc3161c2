"""Rate-distortion plots. Files of one format share a hue; other tools' curves are dashed."""

from __future__ import annotations

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from splatpack.bench.curves import Point, frontier
from splatpack.bench.output.labels import label_curves
from splatpack.bench.output.report import Row, SceneFacts
from splatpack.errors import OptionError
from splatpack.runtime.report import format_size, printable

METRICS = {"psnr": "PSNR against the source (dB)", "ssim": "SSIM against the source, as −10 log₁₀(1 − SSIM)"}

_CEILING_DB = 60
"""Eight-bit pictures show next to no difference past this, and such points would squash all the others."""
_HUES = {
    ".spk": ("#1565c0", "#0b2a6b", "#0090b8", "#5c6bc0"),
    ".spz": ("#d9650b", "#a3340a", "#b8860b"),
    ".sog": ("#1b8a4c", "#0d4f2b", "#6b8e23"),
    ".compressed.ply": ("#9c3fb5", "#5e1f7a", "#c2427f"),
}
_NEUTRAL = ("#555555", "#8c564b", "#111111", "#7b8494")
_DISTINCT = tuple(hue for hues in zip(*_HUES.values(), _NEUTRAL, strict=False) for hue in hues)
_MARKERS = "osD^vP"
_STYLE: Any = {
    "font.size": 10.5,
    "text.parse_math": False,
    "svg.hashsalt": "splatpack",
    "axes.edgecolor": "0.45",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "0.3",
    "ytick.color": "0.3",
}


def draw_curves(scene: SceneFacts, rows: Sequence[Row], metric: str = "psnr") -> Figure:
    """One scene's quality against file size. `rows` are those of every scene, which share their looks."""
    if metric not in METRICS:
        raise OptionError(f"there is no metric {metric!r}; choose from {', '.join(METRICS)}")
    curves, above = _curves([row for row in rows if row.scene == scene.name], metric)
    looks, growth = _looks(rows), max(1, len(curves) / 12) ** 0.5
    with _styled():
        figure = Figure((9 * growth, 5.6 * growth), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel="File size (log scale)", ylabel=METRICS[metric], xscale="log", axisbelow=True)
        axes.set_title(textwrap.shorten(printable(scene.name), 40), loc="left", weight="bold", pad=16)
        axes.set_title(scene.summary(), loc="right", size=9.5, color="0.35", pad=16)
        axes.grid(color="0.91")
        axes.margins(0.1, 0.08)
        lines = [_draw(axes, points, looks[codec]) for codec, points in curves.items()]
        _size_axis(axes)
        axes.yaxis.set_major_locator(ticker.MaxNLocator(10, steps=[1, 2, 5, 10]))
        if above:
            remark = printable(f"With points off the top of the plot: {', '.join(above)}")
            figure.supxlabel(textwrap.fill(remark, 140), fontsize=8, color="0.4")
        label_curves(axes, lines, [textwrap.shorten(printable(codec), 60) for codec in curves], size=9.5)
    return figure


def figure_files(figure: Figure) -> dict[str, bytes]:
    """The figure as "png" and as "svg"."""
    files = {"png": io.BytesIO(), "svg": io.BytesIO()}
    with _styled():
        figure.savefig(files["png"], format="png", dpi=160)
        figure.savefig(files["svg"], format="svg", metadata={"Date": None})
    return {kind: file.getvalue() for kind, file in files.items()}


@contextmanager
def _styled() -> Iterator[None]:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _curves(rows: Sequence[Row], metric: str) -> tuple[dict[str, list[Point]], list[str]]:
    """Each codec's points on the plot, and the codecs that have some above it."""
    measured = [(row, row.size, row.psnr) for row in rows if row.size and row.psnr is not None]
    finite = sorted(psnr for _, _, psnr in measured if math.isfinite(psnr))
    ceiling = _CEILING_DB if finite and finite[len(finite) // 2] <= _CEILING_DB else max(finite, default=0)
    curves: dict[str, list[Point]] = {}
    for row, size, psnr in measured:
        if psnr <= ceiling and metric == "psnr":
            curves.setdefault(row.codec, []).append((size, psnr))
        elif psnr <= ceiling and row.ssim is not None and row.ssim < 1:
            curves.setdefault(row.codec, []).append((size, -10 * math.log10(1 - row.ssim)))
    return curves, list(dict.fromkeys(row.codec for row, _, psnr in measured if psnr > ceiling))


def _looks(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    codecs = {row.codec: row for row in rows}
    families = {row.ending if row.ending in _HUES else "" for row in codecs.values()}
    palettes = {name: _HUES.get(name, _NEUTRAL) if len(families) > 2 else _DISTINCT for name in families}
    shared = itertools.count()
    turns = {name: itertools.count() if len(families) > 2 else shared for name in families}
    looks = {}
    for codec, row in codecs.items():
        family = row.ending if row.ending in _HUES else ""
        turn, palette = next(turns[family]), palettes[family]
        looks[codec] = {"color": palette[turn % len(palette)], "marker": _MARKERS[turn % len(_MARKERS)]}
        if row.outside:
            looks[codec] |= {"linestyle": (0, (4, 2)), "markerfacecolor": "white", "markeredgewidth": 1.4}
    return looks


def _draw(axes: Any, points: Sequence[Point], look: dict[str, Any]) -> Any:
    """A line through the best points; the codec's others stand faint beside it."""
    best = frontier(points)
    if beaten := [point for point in points if point not in best]:
        axes.plot(*zip(*beaten, strict=True), **look | {"linestyle": ""}, markersize=4, alpha=0.4)
    [line] = axes.plot(*zip(*best, strict=True), **look, markersize=5.5, linewidth=1.7)
    return line


def _size_axis(axes: Any) -> None:
    low, high = axes.get_xlim()
    if high / low < 4:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6))
    else:
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 2000 else (1,)))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_formatter(lambda size, _: format_size(size))
