"""Rate-distortion plots. Files of one format share a hue; other tools' curves are dashed."""

from __future__ import annotations

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import textalloc
from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from splatpack.bench.curves import Point, frontier
from splatpack.bench.output.rows import Row, RowGroup
from splatpack.runtime.report import format_size, printable

_AGAINST_SOURCE = {
    "psnr": "PSNR against the source (dB)",
    "ssim": "SSIM against the source, as −10 log₁₀(1 − SSIM)",
    "lpips": "LPIPS against the source (lower is better)",
}
_AGAINST_PHOTOS = {"psnr": "PSNR (dB)", "ssim": "SSIM", "lpips": "LPIPS (lower is better)"}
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
_LEGEND_ROW_INCHES = 0.22
_MARKERS = "osD^vP"
_STYLE: Any = {
    "font.size": 10.5,
    "text.parse_math": False,
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "svg.hashsalt": "splatpack",
    "axes.edgecolor": "0.45",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "0.3",
    "ytick.color": "0.3",
}


def draw_curves(
    group: RowGroup, all_rows: Sequence[Row], metric: str = "psnr", size: tuple[float, float] | None = None
) -> Figure:
    """Quality against file size. `all_rows` give each codec the same colour and marker in every plot."""
    curves, above = _curves(group, metric)
    looks, growth = _looks(all_rows), max(1, len(curves) / 12) ** 0.5
    width, height = size or (9 * growth, 5.6 * growth)
    y_label = (_AGAINST_PHOTOS if group.source.photos else _AGAINST_SOURCE)[metric]
    with _styled():
        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel="File size (log scale)", ylabel=y_label, xscale="log", axisbelow=True)
        axes.set_title(_shortened(group.name, 40), loc="left", weight="bold", pad=16)
        if width >= 8:
            axes.set_title(_shortened(group.summary, 80), loc="right", size=9.5, color="0.35", pad=16)
        axes.grid(color="0.91")
        axes.margins(0.1, 0.08)
        lines = {codec: _draw(axes, points, looks[codec], metric) for codec, points in curves.items()}
        if (own := group.source.quality(metric)) is not None:
            axes.axhline(own, color="0.45", linestyle=":", zorder=1)
        _size_axis(axes, width)
        axes.yaxis.set_major_locator(ticker.MaxNLocator(10, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(axis="y", useOffset=False)
        remarks = ["The dotted line is the uncompressed scene."] * (own is not None)
        remarks += [f"With points off the top of the plot: {', '.join(above)}."] * bool(above)
        remarks += [f"Left out: {'; '.join(group.left_out)}."] * bool(group.left_out)
        if remarks:
            remark = textwrap.fill(printable(" ".join(remarks)), round(15 * width), max_lines=4)
            figure.supxlabel(remark, fontsize=8, color="0.4")
        _name_curves(axes, lines, own)
    return figure


def figure_files(figure: Figure) -> dict[str, bytes]:
    """The figure as "png" and as "svg"."""
    file = io.BytesIO()
    with _styled():
        figure.savefig(file, format="png", dpi=160)
    return {"png": file.getvalue(), "svg": figure_svg(figure)}


def figure_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    with _styled():
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


@contextmanager
def _styled() -> Iterator[None]:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _shortened(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _curves(group: RowGroup, metric: str) -> tuple[dict[str, list[Point]], list[str]]:
    """Each codec's points on the plot, and the codecs that have some above it."""
    psnrs = [row.quality() or 0 for row in group.rows]
    finite = sorted(filter(math.isfinite, psnrs))
    ceiling = _CEILING_DB if finite and finite[len(finite) // 2] <= _CEILING_DB else max(finite, default=0)
    curves: dict[str, list[Point]] = {}
    above = []
    for row, psnr in zip(group.rows, psnrs, strict=True):
        value = row.quality(metric)
        if metric == "ssim" and value is not None and not row.photos:
            value = -10 * math.log10(1 - value) if value < 1 else None
        if psnr > ceiling and metric != "lpips":
            above.append(row.codec)
        elif row.size and value is not None:
            curves.setdefault(row.codec, []).append((row.size, value))
    return curves, list(dict.fromkeys(above))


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


def _draw(axes: Any, points: Sequence[Point], look: dict[str, Any], metric: str) -> Any:
    """A line through the best points; the codec's others stand faint beside it."""
    sign = -1 if metric == "lpips" else 1
    best = [(size, sign * y) for size, y in frontier((size, sign * y) for size, y in points)]
    if beaten := [point for point in points if point not in best]:
        axes.plot(*zip(*beaten, strict=True), **look | {"linestyle": ""}, markersize=4, alpha=0.4)
    [line] = axes.plot(*zip(*best, strict=True), **look, markersize=5.5, linewidth=1.7)
    return line


def _name_curves(axes: Any, lines: dict[str, Any], source: float | None) -> None:
    """Write each codec's name beside its curve, or in a legend if there is no room. Freezes the layout."""
    figure, named = axes.figure, list(lines)
    width, height = figure.get_size_inches()
    axes.autoscale_view()
    axes.set_autoscale_on(False)
    while named and (placed := _place_names(axes, lines, named, source)) != named:
        named, others = placed, [codec for codec in lines if codec not in placed]
        labels, columns = [_shortened(codec, 50) for codec in others], max(1, int(width / 3))
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.14), "ncols": columns}
        axes.legend([lines[codec] for codec in others], labels, **below)
        figure.set_figheight(height + _LEGEND_ROW_INCHES * (1 + math.ceil(len(others) / columns)))
    if named:
        figure.set_layout_engine("none")


def _place_names(axes: Any, lines: dict[str, Any], names: list[str], source: float | None) -> list[str]:
    """The names that have room. They are drawn only if all do."""
    # All curves run into the line of the source's own score, so with one, their low ends are the ones apart.
    end = -1 if source is None else 0
    xs, ys = zip(*(line.get_xydata().T for line in lines.values()), strict=True)
    level: list[Any] = [] if source is None else [(axes.get_xlim(), (source, source))]
    colours = [lines[name].get_color() for name in names]
    with redirect_stdout(io.StringIO()):  # textalloc prints if no name has room.
        _, _, texts, leaders = textalloc.allocate(
            axes,
            [lines[name].get_xdata()[end] for name in names],
            [lines[name].get_ydata()[end] for name in names],
            [_shortened(name, 50) for name in names],
            x_scatter=[value for x in xs for value in x],
            y_scatter=[value for y in ys for value in y],
            x_lines=[*xs, *(x for x, _ in level)],
            y_lines=[*ys, *(y for _, y in level)],
            textsize=9.5,
            textcolor=colours,
            linecolor=colours,
            linewidth=0.6,
            margin=0.008,
            max_distance=0.25,
            nbr_candidates=400,
            avoid_label_lines_overlap=True,
            draw_all=False,
        )
    for artist in filter(None, [*texts, *leaders] if None in texts else ()):
        artist.remove()  # type: ignore[attr-defined]
    return [name for name, text in zip(names, texts, strict=True) if text]


def _size_axis(axes: Any, inches: float) -> None:
    low, high = axes.get_xlim()
    if high / low < 4:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(max(2, round(inches / 1.5))))
    else:
        most_a_decade = 1.1 * inches / math.log10(high / low)
        steps = (1, 1.5, 2, 3, 5, 7) if most_a_decade > 7 else (1, 2, 5) if most_a_decade > 3 else (1,)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_formatter(lambda size, _: format_size(size))
