"""Scores of pictures, and the reports of `compare`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from splatpack.jobs.reports import at_viewpoint
from splatpack.render import metrics
from splatpack.render.images import ERROR_RANGE, encode_image, error_image, to_bytes
from splatpack.render.matching import AttributeErrors
from splatpack.render.perceptual import Lpips
from splatpack.runtime.report import Report, Table, data_url

_ATTRIBUTE_LABELS = {
    "position": "position (scene units)",
    "angle": "angle (degrees)",
    "scale": "log scale",
    "opacity": "opacity",
    "colour": "base colour",
    "sh": "view-dependent colour",
}


@dataclass(frozen=True)
class Score:
    """Two pictures against each other, or the summary of several such pairs."""

    name: str
    mse: float
    psnr: float
    ssim: float
    """NaN for pictures smaller than its window."""
    lpips: float | None = None

    @staticmethod
    def between(name: str, first: np.ndarray, second: np.ndarray, lpips: Lpips | None = None) -> Score:
        """Two renders in 0..1, by each metric's own definition."""
        error, fits = metrics.mse(first, second), min(first.shape[:2]) >= metrics.SSIM_WINDOW
        ssim = metrics.ssim(first, second, 1) if fits else math.nan
        return Score(name, error, metrics.psnr_from_mse(error), ssim, lpips(first, second) if lpips else None)

    @staticmethod
    def against_photo(name: str, render: np.ndarray, photo: np.ndarray, lpips: Lpips | None = None) -> Score:
        """As the 3DGS evaluation scores a view: at 8 bits, SSIM zero-padded, and LPIPS fed with 0..1."""
        pair = [to_bytes(image) / np.float32(255) for image in (render, photo)]
        error, ssim = metrics.mse(*pair), metrics.ssim(pair[0], pair[1], 1, padded=True)
        perceptual = lpips(*pair, rescale=False) if lpips else None
        return Score(name, error, metrics.psnr_from_mse(error), ssim, perceptual)

    @staticmethod
    def pooled(name: str, scores: list[Score]) -> Score:
        """Means, with the PSNR of the mean squared error."""
        error, perceptual = fmean(s.mse for s in scores), [s.lpips for s in scores if s.lpips is not None]
        lpips = fmean(perceptual) if perceptual else None
        return Score(name, error, metrics.psnr_from_mse(error), fmean(s.ssim for s in scores), lpips)

    def cells(self, label: str) -> list[str]:
        psnr = "identical" if math.isinf(self.psnr) else f"{self.psnr:.2f} dB"
        ssim = "-" if math.isnan(self.ssim) else f"{self.ssim:.5f}"
        return [label, psnr, ssim, f"{self.mse:.3g}", *([] if self.lpips is None else [f"{self.lpips:.4f}"])]


@dataclass(frozen=True)
class PhotoScore(Score):
    """A scene against its photos. Each figure is the mean over `views`, the PSNR too, as papers give it."""

    views: list[Score] = field(default_factory=list)

    @classmethod
    def mean(cls, name: str, views: list[Score]) -> PhotoScore:
        pooled = Score.pooled(name, views)
        return cls(name, pooled.mse, fmean(view.psnr for view in views), pooled.ssim, pooled.lpips, views)


@dataclass(frozen=True)
class PhotoScores:
    """Each scene against the real photos. `b` and `cost` are None for a scene that is scored alone."""

    a: PhotoScore
    b: PhotoScore | None = None
    cost: float | None = None
    """The dB that `b` loses against `a`."""


@dataclass(frozen=True)
class Evaluation(Report):
    """One scene against its photos."""

    a: str
    count: int
    photos: PhotoScores
    notes: tuple[str, ...] = ()

    def tables(self) -> list[Table]:
        mean = self.photos.a
        scores = [*(view.cells(view.name) for view in mean.views), mean.cells("mean against photos")]
        return [Table([(self.a, f"{self.count:,} splats")]), _score_table(scores)]


@dataclass(frozen=True)
class Comparison(Report):
    """Scene `b` against scene `a`. PSNR has a peak of 1, and pools the squared error of all views."""

    a: str
    b: str
    counts: tuple[int, int]
    mse: float
    psnr: float
    ssim: float
    lpips: float | None
    worst: Score
    """The worst of `views`."""
    worst_psnr: float
    """Of the weakest part that a search found, graded as `compress` does. With cameras, that of `worst`."""
    worst_view: dict[str, list[float]]
    """Where that is: the `eye` and `target` for `render`, `view` or `compare`."""
    generated_views: bool
    views: list[Score]
    attributes: AttributeErrors | None
    photos: PhotoScores | None
    worst_images: tuple[np.ndarray, np.ndarray] = field(repr=False, compare=False)
    """The worst view of `a` and of `b`."""
    notes: tuple[str, ...] = ()

    def tables(self) -> list[Table]:
        scenes = [
            ("A", f"{self.a}, {self.counts[0]:,} splats"),
            ("B", f"{self.b}, {self.counts[1]:,} splats"),
        ]
        views = f"{len(self.views)} {'generated ' * self.generated_views}view{'s' * (len(self.views) > 1)}"
        scores = [
            Score.pooled("", self.views).cells(views),
            self.worst.cells(f"worst view: {self.worst.name}"),
        ]
        if self.photos and self.photos.b:
            scores += [self.photos.a.cells("A against photos"), self.photos.b.cells("B against photos")]
            scores.append(["cost of B", f"{self.photos.cost:.2f} dB", *[""] * (len(scores[0]) - 2)])
        tables = [Table(scenes), _score_table(scores)]
        if math.isfinite(self.worst_psnr):
            tables.append(Table([("weakest part", at_viewpoint(self.worst_psnr, self.worst_view))]))
        if self.attributes:
            spreads = {label: getattr(self.attributes, name) for name, label in _ATTRIBUTE_LABELS.items()}
            rows = [
                [label, *(f"{v:.3g}" for v in vars(spread).values())] for label, spread in spreads.items()
            ]
            tables.append(
                Table(rows, [f"error, matched by {self.attributes.matched_by}", "median", "mean", "99%"])
            )
        return tables

    def _repr_html_(self) -> str:
        panels = [*self.worst_images, error_image(*self.worst_images)]
        urls = [data_url(encode_image(panel, "jpeg"), "image/jpeg") for panel in panels]
        images = "".join(f'<img style="width:33%" src="{url}">' for url in urls)
        caption = f"The worst view: A, B, and their difference, which is white at {ERROR_RANGE}."
        return f'{super()._repr_html_()}<div style="display:flex;gap:0.5%">{images}</div><p>{caption}</p>'


def _score_table(rows: list[list[str]]) -> Table:
    return Table(rows, ["", "PSNR", "SSIM", "MSE", "LPIPS"][: len(rows[0])])
