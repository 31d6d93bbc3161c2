"""Judging an encoded region on views that the encoder has not seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.optimize.views import ViewSet
from splatpack.render.camera import Camera
from splatpack.render.metrics import mse
from splatpack.render.renderer import Renderer
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats

WORST_LIKELY_DB, WORST_UNLIKELY_DB = 6.0, 9.0
"""How far below the target the worst view of each kind may fall."""
_OBJECT_COVERAGE, _SURROUNDINGS_COVERAGE = 0.4, 0.7


@dataclass(frozen=True)
class Exam:
    """Held-out views with the source's pictures, in 16 bits."""

    views: ViewSet
    pictures: list[np.ndarray]
    coverage: np.ndarray
    """The share of each picture that the splats fill."""

    @classmethod
    def of(cls, renderer: Renderer, views: ViewSet) -> Exam:
        def shoot(camera: Camera) -> tuple[np.ndarray, float]:
            frame = renderer.frame(camera)
            return (frame.image.clip(0, 1) * 65535 + 0.5).astype(np.uint16), 1 - frame.transmittance.mean()

        pictures, coverage = zip(*parallel_map(shoot, views.cameras), strict=True)
        return cls(views, list(pictures), np.array(coverage, float))

    def marks(self, decoded: Splats) -> Marks:
        renderer = Renderer(decoded, presorted=True)

        def error(n: int) -> float:
            return mse(renderer.render(self.views.cameras[n]), self.pictures[n] * np.float32(1 / 65535))

        errors = np.array(parallel_map(error, range(len(self.pictures))))
        likely = np.arange(len(errors)) < self.views.likely
        return Marks(errors, self.coverage, np.array(self.views.weights), likely)


@dataclass(frozen=True)
class Marks:
    """One entry for each view."""

    errors: np.ndarray
    coverage: np.ndarray
    weights: np.ndarray
    likely: np.ndarray


@dataclass(frozen=True)
class Grade:
    """In dB."""

    psnr: float
    """Over the views that the capture was made for."""
    worst: float
    """The worst of those."""
    worst_unlikely: float
    """The worst orbit, close-up or view from behind."""

    @classmethod
    def of(cls, regions: Sequence[Marks], whole: bool) -> Grade:
        """`whole` says that the pictures show the whole scene, and not one region of it each.

        Empty background would flatter the result, so errors are spread over the filled pixels alone. Only
        an object that no view can fill counts its background, as any picture of it will.
        """
        fields = ("errors", "coverage", "weights", "likely")
        errors, coverage, weights, likely = (np.concatenate([getattr(m, f) for m in regions]) for f in fields)
        filled = max(float(np.average(coverage[likely], weights=weights[likely])), 1e-3)
        if whole:
            fullness = np.quantile(coverage[likely], 0.75)
            filled **= np.interp(fullness, [_OBJECT_COVERAGE, _SURROUNDINGS_COVERAGE], [0, 1])
        mean = np.average(errors[likely], weights=weights[likely]) / filled
        return cls(decibels(mean), decibels(errors[likely].max()), decibels(errors[~likely].max()))

    @property
    def level(self) -> float:
        """The highest quality target that this meets."""
        return min(self.psnr, self.worst + WORST_LIKELY_DB, self.worst_unlikely + WORST_UNLIKELY_DB)


def decibels(error: float) -> float:
    return -10 * math.log10(error) if error > 0 else math.inf
