"""Refinement: fitting fewer, cheaper splats to a scene's own renders by gradient descent."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from splatpack.codec.sensitivity import Sensitivity
from splatpack.edit.decimation import decimate
from splatpack.edit.filters import usable_rows
from splatpack.edit.mixture import footprints, typical_width
from splatpack.errors import OptionError
from splatpack.kernels.morton import morton_order
from splatpack.kernels.sh_quantize import change_sh_degree
from splatpack.optimize.encoders.base import Encoded, Measured
from splatpack.optimize.fitting.model import ShMode, Student
from splatpack.optimize.fitting.targets import Lesson, Teacher
from splatpack.optimize.importance.visibility import visibility
from splatpack.optimize.views.grading import Exam, Grade
from splatpack.optimize.views.plan import plan_views
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.runtime.progress import Advance, task
from splatpack.scene import Splats

_MOST_STEPS, _FEWEST_STEPS, _SPLATS_PER_STEP = 2000, 200, 40

# Errors that removing a splat alone would make, in units of what its bits are worth. One below the first
# is dropped at once; merging stops at as many splats as reach the second; the last bar is the third.
_UNSEEN, _SURE, _NEEDED = 0.015, 0.75, 0.33
_FIT_PRICE = 0.3
"""Encoders overstate errors, to allow for what they cannot see. The fit sees them, so its price is lower."""
_USUAL_BITS = 55.0
_FADING_BITS = 0.6
"""`Student.splat_bits`, as a share of a splat's bits."""
_THINNING_SHARE = 0.7
_ROUND_STEPS, _ROUND_VIEWS = 150, 40
_FIRST_VIEWS, _LAST_VIEWS, _REMEMBERED_VIEWS = 100, 240, 100
_EXAM_VIEWS, _EXAM_SEED = 32, 1 << 32


def default_steps(count: int) -> int:
    """The budget for a scene, or a region of one, with this many splats."""
    return min(max(count // _SPLATS_PER_STEP, _FEWEST_STEPS), _MOST_STEPS)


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
    renderer, start = Renderer(source), fused[rows]
    teacher = Teacher(renderer, partial(plan_views, renderer, cameras=cameras))
    steps = steps or default_steps(len(source)) // 2
    student = Student(Measured(start, teacher.measure(start, _affordable(_FIRST_VIEWS, steps))))
    with task("Refining", steps) as advance:
        _teach(student, teacher.lessons(steps), advance)
    fitted = student.scene()
    exam = Exam.of(renderer, plan_views(renderer, _EXAM_VIEWS, _EXAM_SEED, cameras))
    before, after = (Grade.of([exam.marks(scene)], whole=True) for scene in (start, fitted))
    return _with_rows(fused, rows, fitted) if is_better(after, before) else splats


def is_better(grade: Grade, other: Grade) -> bool:
    """Better on average, and not at the expense of the worst views."""
    return grade.psnr > other.psnr and grade.level >= other.level


def thin_out(measured: Measured, teacher: Teacher, price: float, bits: float, steps: int) -> Measured:
    """Far fewer splats for about the same pictures, where a splat takes `bits` and a bit is worth `price`.

    Neighbours are merged first. During the fit every splat pays for its bits, so those that others can
    replace fade, and are pruned in rounds.
    """
    # The more are removed, the further their errors exceed the sum of each one's, so the bars rise slowly.
    worth = math.sqrt(bits * _USUAL_BITS) * price
    merged = _merged(measured, worth)
    student = Student(
        Measured(merged, teacher.measure(merged, _affordable(_FIRST_VIEWS, steps))),
        _FIT_PRICE * price,
        "priced",
    )
    lessons, thinning = teacher.lessons(steps), round(steps * _THINNING_SHARE)
    rounds = max(1, round(thinning / _ROUND_STEPS))
    with task("Refining", steps) as advance:
        for done in range(1, rounds + 1):
            student.splat_bits = _FADING_BITS * bits
            _teach(student, islice(lessons, thinning // rounds), advance)
            sensitivity = _measured_again(student, teacher, _affordable(_ROUND_VIEWS, steps))
            # Neighbours that each seem spare may not all be, so the bar rises a little at a time.
            student = student.pruned(sensitivity, _reaching(sensitivity, _NEEDED * worth * done / rounds))
        _teach(student, lessons, advance)
    splats, sensitivity = student.scene(), _measured_again(student, teacher, _affordable(_LAST_VIEWS, steps))
    return Measured(splats, sensitivity).take(morton_order(splats.positions))


def fit_to_decoded(
    measured: Measured, encoded: Encoded, teacher: Teacher, price: float, steps: int, sh: ShMode
) -> Measured:
    """`measured`, settled: its opacity and colour make up for the errors of its `encoded` geometry."""
    if not len(encoded.rows):
        return measured
    (own, sensitivity), start = measured.take(encoded.rows), encoded.decoded
    if sh in ("free", "priced") and start.sh_degree == own.sh_degree:
        start = start.replace(sh_dc=own.sh_dc, sh_rest=own.sh_rest)
    student = Student(Measured(start, sensitivity), _FIT_PRICE * price, sh, geometry_held=True)
    with task("Fitting colours", steps) as advance:
        _teach(student, teacher.lessons(steps, finishing=True), advance)
    fitted = student.scene()
    sh_rest = change_sh_degree(fitted.sh_rest, own.sh_degree)
    own = own.replace(opacities=fitted.opacities, sh_dc=fitted.sh_dc, sh_rest=sh_rest)
    return Measured(
        _with_rows(measured.splats, encoded.rows, own), replace(measured.sensitivity, settled=True)
    )


def _teach(student: Student, lessons: Iterable[Lesson], advance: Advance) -> None:
    for lesson in lessons:
        student.learn(lesson)
        advance(1)


def _affordable(views: int, steps: int) -> int:
    """A short run measures on fewer views."""
    return min(views, 16 + steps // 3)


def _merged(measured: Measured, worth: float) -> Splats:
    splats, sensitivity = measured.take(_reaching(measured.sensitivity, _UNSEEN * worth))
    count = len(_reaching(sensitivity, _SURE * worth))
    merged = decimate(splats, count, visibility(splats, sensitivity, had_cameras=True))
    return merged[morton_order(merged.positions)]


def _measured_again(student: Student, teacher: Teacher, views: int) -> Sensitivity:
    """Averaged with the last measurement: a few views miss much of a scene, and that must not be pruned."""
    splats, width = student.scene(), typical_width(student.start)
    fresh = teacher.measure(splats, views)
    growth = np.minimum(footprints(splats, width) / footprints(student.start, width), 2, dtype=np.float32)
    share = np.float32(_REMEMBERED_VIEWS / (_REMEMBERED_VIEWS + views))
    return replace(fresh, rows=fresh.rows + (student.sensitivity.rows * growth[:, None] - fresh.rows) * share)


def _reaching(sensitivity: Sensitivity, bar: float) -> np.ndarray:
    """The rows whose removal would cost at least `bar`, or else the best."""
    return np.flatnonzero(sensitivity.opacity >= min(bar, sensitivity.opacity.max()))


def _with_rows(splats: Splats, rows: np.ndarray, values: Splats) -> Splats:
    changed = splats[np.arange(len(splats))]
    for array, new in zip(changed.arrays, values.arrays, strict=True):
        array[rows] = new
    return changed
