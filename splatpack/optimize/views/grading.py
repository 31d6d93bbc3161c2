"""Judging an encoded region on views that the encoder has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatpack.optimize.views.plan import ViewSet
from splatpack.render.metrics import mse, psnr_from_mse
from splatpack.render.renderer import Renderer
from splatpack.runtime.threads import parallel_map
from splatpack.scene import Splats

_WEAK_LIKELY_DB, _WEAK_UNLIKELY_DB = 5.0, 7.0
"""How far below the target a weak view of each kind may fall."""
_MOST_RAISE_DB = 3.0
"""How far weak views may push the mean above the target."""
_FLATTERY_DB, _BLIND_FLATTERY_DB = 0.3, 1.0
"""Taken off likely views, since they come from the same generator as those that were measured, and real ones
do not. Without higher SH, that generator has less to go by."""
_FULLNESS_POWER = 6
"""Photos of surroundings have no gaps, so a generated view with gaps is less like them, and counts less."""
_LIKELY, _ORBIT, _CLOSE_UP, _BURIED = range(4)
_BURIED_DEPTH = 5.0
"""In near planes. A camera that sees much nearer than this is inside something, and is not graded."""
_OBJECT_COVERAGE, _SURROUNDINGS_COVERAGE = 0.4, 0.7


@dataclass(frozen=True)
class Exam:
    """Held-out views with the source's pictures, in 16 bits. A view that shows nothing has none."""

    views: ViewSet
    pictures: list[np.ndarray | None]
    coverage: np.ndarray
    """The share of each picture that the splats fill."""
    kinds: np.ndarray
    flattery: float

    @classmethod
    def of(cls, renderer: Renderer, views: ViewSet) -> Exam:
        kinds = np.digitize(np.arange(len(views.cameras)), np.cumsum([views.likely, views.orbits]))

        def shoot(n: int) -> tuple[np.ndarray | None, float]:
            frame = renderer.frame(views.cameras[n], depth=kinds[n] != _LIKELY)
            depths = frame.median_depth
            if depths is not None and np.mean(depths < _BURIED_DEPTH * frame.view.near) > 0.4:
                kinds[n] = _BURIED
            if not frame.blend.drawn.any():
                return None, 0.0
            return (frame.image.clip(0, 1) * 65535 + 0.5).astype(np.uint16), 1 - frame.transmittance.mean()

        pictures, coverage = zip(*parallel_map(shoot, range(len(kinds))), strict=True)
        flattery = _FLATTERY_DB if renderer.scene.sh_degree else _BLIND_FLATTERY_DB
        return cls(views, list(pictures), np.array(coverage, float), kinds, flattery)

    def marks(self, decoded: Splats) -> Marks:
        renderer = Renderer(decoded, presorted=True)

        def error(n: int) -> float:
            if (picture := self.pictures[n]) is None:
                return 0.0
            return mse(renderer.render(self.views.cameras[n]), picture * np.float32(1 / 65535))

        errors = np.array(parallel_map(error, range(len(self.pictures))))
        errors[self.kinds == _LIKELY] *= 10 ** (self.flattery / 10)
        return Marks(errors, self.coverage, np.array(self.views.weights), self.kinds)


@dataclass(frozen=True)
class Marks:
    """One entry for each view."""

    errors: np.ndarray
    coverage: np.ndarray
    weights: np.ndarray
    kinds: np.ndarray

    @classmethod
    def summed(cls, parts: Sequence[Marks], factor: float = 1.0) -> Marks:
        """The marks of a scene, from those of its parts on the same views, which `factor` scales up."""
        errors = factor * np.sum([part.errors for part in parts], 0)
        coverage = np.minimum(factor * np.sum([part.coverage for part in parts], 0), 1)
        return cls(errors, coverage, parts[0].weights, np.max([part.kinds for part in parts], 0))


@dataclass(frozen=True)
class Grade:
    """In dB."""

    psnr: float
    """Over the views that the capture was made for, or over orbits if those are worse."""
    worst: float
    """The worst of the former."""
    weak_likely: float
    weak_unlikely: float
    """The second worst likely view, and orbit or close-up. At any bit rate, the very worst can be a fluke: a
    splat in front of the lens that crosses the near plane."""

    @classmethod
    def of(cls, parts: Sequence[Marks], whole: bool) -> Grade:
        """`whole` says that the pictures show the whole scene, and not one district of it each.

        Empty background would flatter the result, so errors are spread over the filled pixels alone. Only
        an object that no view can fill counts its background, as any picture of it will.
        """
        fields = ("errors", "coverage", "weights", "kinds")
        errors, coverage, weights, kinds = (np.concatenate([getattr(m, f) for m in parts]) for f in fields)
        likely, orbits = kinds == _LIKELY, kinds == _ORBIT
        fullness = np.quantile(coverage[likely], 0.75) if whole else 1.0
        surrounded = float(np.interp(fullness, [_OBJECT_COVERAGE, _SURROUNDINGS_COVERAGE], [0, 1]))
        coverage = np.maximum(coverage[likely], 1e-3)
        realism = weights[likely] * coverage ** (_FULLNESS_POWER * surrounded)
        mean = _fair_mean(errors[likely], realism) / np.average(coverage, weights=realism) ** surrounded
        if orbits.any():
            mean = max(mean, _fair_mean(errors[orbits], weights[orbits]))
        psnr = psnr_from_mse(mean)
        weak = (psnr_from_mse(_weak(errors[chosen])) for chosen in (likely, orbits | (kinds == _CLOSE_UP)))
        return cls(psnr, min(psnr, psnr_from_mse(errors[likely].max())), *weak)

    @property
    def weak_level(self) -> float:
        """The highest quality target that the weak views are good enough for."""
        return min(self.weak_likely + _WEAK_LIKELY_DB, self.weak_unlikely + _WEAK_UNLIKELY_DB)

    @property
    def level(self) -> float:
        """The highest quality target that this meets."""
        return min(self.psnr, max(self.weak_level, self.psnr - _MOST_RAISE_DB))


def _weak(errors: np.ndarray) -> float:
    return float(np.sort(errors)[-2:][0]) if len(errors) else 0.0


def _fair_mean(errors: np.ndarray, weights: np.ndarray) -> float:
    """One fluke counts for no more than four times the next worst view."""
    return float(np.average(np.minimum(errors, 4 * _weak(errors)), weights=weights))
