"""Judging an encoding, part by part, on views that the encoder has not seen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from splatpack.optimize.importance.accumulate import view_terms
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.plan import PlannedView, ViewPlanner
from splatpack.optimize.views.subject import Subject
from splatpack.render.camera import Camera
from splatpack.render.frame import Frame
from splatpack.render.metrics import mse, psnr_from_mse
from splatpack.render.projection import ALPHA, DEPTH, FALL_Y, SLANT_X, SLANT_Y, U, V
from splatpack.runtime.threads import parallel_map

_SEED = 1 << 32  # Above those of all views that an encoder learns from.
_SAMPLING = 0.5  # Every other pixel, both ways, is plenty for a mean.
_OBJECT_FILL, _SURROUNDINGS_FILL = 0.4, 0.7
_BURIED_DISTANCE, _BURIED_SHARE = 0.15, 0.15  # Of the way to the target, and of the picture.
_SUSPECT, _NEAR_LEEWAY = 4.0, 1.15  # Of the median error, and of the near plane's distance.
_LEAST_GAIN_DB = 0.05
_LEAST_FILL = 0.25
"""A close-up is judged as if cropped to what it shows, but to no less than this share of it."""


def realism(fill: Any) -> Any:
    """Photos of surroundings have no gaps, so a generated view with gaps is less like them."""
    return 0.05 + fill**4


def counted_pixels(fills: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The share of each picture that the subject's errors are spread over. See `ViewTerms`.

    Empty background would flatter a place. Any picture of an object has some, up to as much as the object.
    """
    is_object = np.interp(np.quantile(fills, 0.75), [_OBJECT_FILL, _SURROUNDINGS_FILL], [1, 0])
    return shares * (1 + is_object * np.minimum(1 / (fills + 1e-9) - 1, 1))


def judged_share(fill: Any) -> Any:
    """The share of a picture that a part's error is spread over, from the share that splats fill."""
    return np.clip(2 * fill, _LEAST_FILL, 1)


class Reference(NamedTuple):
    """A held-out view of the source."""

    view: PlannedView
    brightening: float
    fill: float
    share: float
    """As in `ViewTerms`."""


@dataclass(frozen=True)
class HeldOut:
    """Likely views and close-ups, with the source's pictures in 16 bits."""

    references: list[Reference]
    pictures: list[np.ndarray]

    @classmethod
    def of(
        cls, subject: Subject, cameras: Sequence[Camera] | None = None, effort: float = 1.0, seed: int = 0
    ) -> HeldOut:
        """`effort` is the share of the usual views to draw."""
        planner, count = ViewPlanner(subject, _SEED + seed, cameras), round(effort * TUNING.held_out_views)

        def shoot(view: PlannedView) -> tuple[Reference, np.ndarray] | None:
            shot = subject.shoot(view.camera, sampling=_SAMPLING)
            if is_buried(shot.frame, view):
                return None
            fill = share = 1 - float(shot.frame.transmittance.mean())
            if view.weight and subject.count < len(subject.table.order):
                share = view_terms(subject, shot).share
            return Reference(view, shot.brightening, fill, share), (shot.picture * 65535 + 0.5).astype(
                np.uint16
            )

        views = planner.likely(max(count, 1)) + planner.spot_checks(max(count, 1))
        shots = [shot for shot in parallel_map(shoot, views) if shot]
        return cls([reference for reference, _ in shots], [picture for _, picture in shots])

    def errors(self, decoded: Subject) -> ViewErrors:
        def error(n: int, stretch: float = 1.0) -> float:
            view, brightening, *_ = self.references[n]
            camera = view.camera.replace(near=stretch * (view.camera.near or decoded.renderer.near))
            picture = decoded.shoot(camera, brightening, sampling=_SAMPLING).picture
            return mse(picture, self.pictures[n] * np.float32(1 / 65535))

        errors = np.array(parallel_map(error, range(len(self.pictures))))
        # A splat beside the eye veils all of a picture or none, as it falls to either side of the near plane.
        for n in np.flatnonzero(errors > _SUSPECT * np.median(errors)).tolist() if len(errors) else ():
            errors[n] = min(errors[n], error(n, _NEAR_LEEWAY), error(n, 1 / _NEAR_LEEWAY))
        return ViewErrors(self.references, errors)


def is_buried(frame: Frame, view: PlannedView) -> bool:
    """Whether the eye is inside splats. Which of those cross the near plane is chance, at any bit rate."""
    rows, camera = frame.projection.rows, frame.camera
    reach = _BURIED_DISTANCE * math.dist(camera.position, view.target)
    near = rows[frame.drawn_rows[rows[frame.drawn_rows, DEPTH] < reach]].astype(float)
    across = (near[:, [U, V]] / [camera.width, camera.height]).clip(0, 1) * [camera.width, camera.height]
    dx, dy = (across - near[:, [U, V]]).T
    falls = np.square(near[:, SLANT_X] * dx + near[:, SLANT_Y] * dy) + np.square(near[:, FALL_Y] * dy)
    areas = np.minimum(4.5 / (near[:, SLANT_X] * near[:, FALL_Y] + 1e-30) / frame.transmittance.size, 1)
    return bool((near[:, ALPHA] * np.exp2(-falls) * areas).sum() > _BURIED_SHARE)


class ViewErrors(NamedTuple):
    references: list[Reference]
    errors: np.ndarray
    """The mean squared error of each picture."""

    @property
    def typical(self) -> float:
        """Over the likely views, for each pixel that the subject fills. Without any, over the close-ups."""
        if not self.references:
            return 0.0
        weights, fills, shares = np.array([(r.view.weight, r.fill, r.share) for r in self.references]).T
        weights = weights if weights.any() else np.ones(len(weights))
        likely = weights > 0
        errors, weights = self.errors[likely], (weights * realism(fills))[likely]
        # One splat that crosses the near plane can spoil a view at any bit rate.
        errors = np.minimum(errors, 4 * np.sort(errors)[-2:][0])
        return float(weights @ errors / (weights @ counted_pixels(fills[likely], shares[likely]) + 1e-12))

    @property
    def by_part(self) -> np.ndarray:
        """Of each view, over what it shows."""
        return self.errors / judged_share(np.array([r.fill for r in self.references]))

    @property
    def worst(self) -> float:
        """In dB."""
        return psnr_from_mse(float(self.by_part.max(initial=0)))


@dataclass(frozen=True)
class Grade:
    """In dB."""

    psnr: float
    """Of the typical part."""
    close_up_psnr: float
    """What three close-ups in four reach, with an allowance for sides that the capture did not see."""
    worst: float
    worst_view: PlannedView | None

    @classmethod
    def of(cls, regions: Sequence[ViewErrors], shares: Sequence[float] | None = None) -> Grade:
        """From the errors of a scene's regions, and the share of its splats that each has."""
        typical = np.average([own.typical for own in regions], weights=shares)
        views = [reference.view for own in regions for reference in own.references]
        errors = np.concatenate([own.by_part for own in regions])
        close_ups = [
            error * 10 ** (view.allowance_db / -10)
            for error, view in zip(errors, views, strict=True)
            if not view.weight
        ]
        psnr = psnr_from_mse(float(typical)) - TUNING.safety_margin_db
        close_up = psnr_from_mse(float(np.quantile(close_ups, 0.75))) if close_ups else psnr
        worst = min(psnr, *(own.worst for own in regions))
        return cls(psnr, close_up, worst, views[errors.argmax()] if views else None)

    @property
    def level(self) -> float:
        """The highest target that the scene as a whole meets. Weak parts are lifted where they are."""
        return min(self.psnr, self.close_up_psnr + TUNING.close_up_db)

    def is_better(self, other: Grade) -> bool:
        """Better in the typical part, and not at the expense of close-ups.

        The weakest part is a single noisy figure, so it may lose a decibel and what the typical part gains.
        """
        gain = self.psnr - other.psnr
        return gain > _LEAST_GAIN_DB and self.level >= other.level and self.worst > other.worst - 1 - gain
