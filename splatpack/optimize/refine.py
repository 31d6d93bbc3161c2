"""Fitting any splats to a scene's own renders by gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from splatpack.edit.filters import usable_rows
from splatpack.errors import OptionError
from splatpack.kernels.morton import morton_order
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.fitting.model import Model
from splatpack.optimize.fitting.targets import Targets
from splatpack.optimize.fitting.thinning import descend, with_rows
from splatpack.optimize.importance.measure import measure
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.grading import Grade, HeldOut
from splatpack.optimize.views.subject import Subject
from splatpack.render.camera import Camera
from splatpack.runtime.progress import task
from splatpack.scene import Splats

_FULL_EFFORT_STEPS = 400  # A shorter fit is steered by a quicker measurement.


def default_steps(count: int) -> int:
    """The budget of `--refine` for a scene, or a region of one, with this many splats."""
    return int(np.clip(count // TUNING.splats_per_step, *TUNING.refine_steps))


def fit_splats(
    splats: Splats, source: Splats, cameras: Sequence[Camera] | None = None, steps: int | None = None
) -> Splats:
    """`splats`, in the same number and order, changed so that their pictures are nearer those of `source`.

    They may have any SH degree. `cameras` are the training poses, if known. Each step draws one view of
    both scenes. If the fit is no better on views that it has not seen, `splats` come back as they are.
    """
    if steps is not None and steps < 1:
        raise OptionError(f"refinement needs at least 1 step, not {steps}")
    rows = np.flatnonzero(usable_rows(splats))
    if not (len(rows) and len(source)):
        return splats
    fused, rows = splats.fuse_filter(), rows[morton_order(splats.positions[rows])]
    start, source = fused[rows], source[morton_order(source.positions)]
    steps = steps or default_steps(len(source)) // 2
    effort = min(1.0, TUNING.fewest_views_share / 2 + steps / _FULL_EFFORT_STEPS)
    sensitivity, unit = measure(Subject.among(start), cameras, effort)
    model = Model(Measured(start, sensitivity))
    with task("Refining", steps) as advance:
        descend(model, Targets(source, None, cameras, unit).take(steps), advance)
    fitted, held_out = model.scene(), HeldOut.of(Subject.among(source), cameras, max(effort, 0.5))
    before, after = (Grade.of([held_out.errors(Subject.among(scene))]) for scene in (start, fitted))
    return with_rows(fused, rows, fitted) if after.is_better(before) else splats
