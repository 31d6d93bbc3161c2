import numpy as np
import pytest

import splatpack
from splatpack.codec.sensitivity import Sensitivity
from splatpack.kernels.sh_basis import sh_basis
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.encoders.sh_degree import lower_degree
from splatpack.optimize.error_model import kept_bits
from splatpack.optimize.importance.accumulate import Totals, view_terms
from splatpack.optimize.importance.prior import with_prior
from splatpack.optimize.tuning import TUNING
from splatpack.optimize.views.subject import Subject
from splatpack.render.camera import Camera
from splatpack.render.renderer import Renderer
from splatpack.scene import SH_C0
from tests.support import random_splats

CAMERAS = [
    Camera.look_at(eye, (0, 0, 0), (0, -1, 0), (160, 120)).replace(background=n % 2)
    for n, eye in enumerate([(0, 0, -4), (4, 1, 0), (-2, -2, 3)])
]


def totals_on(subject, cameras, floor=1.0):
    totals = Totals(subject)
    for camera in cameras:
        shot = subject.shoot(camera, 1.0)
        totals.add(view_terms(subject, shot, floor), 1 / len(cameras) / shot.frame.image.size)
    return totals


def sensitivity_on(scene, cameras, untried=0.0):
    subject = Subject(Renderer(scene))
    totals, sides = totals_on(subject, cameras), np.full(len(subject.parts.widths), untried)
    totals.scale(1e12)
    return with_prior(subject, totals.sums, totals.by_direction, sides)


@pytest.fixture(scope="module")
def measured():
    scene = random_splats(40, 0)
    scene = scene.replace(log_scales=scene.log_scales + 1.8, opacities=scene.opacities.clip(-1, 1.5))
    return scene, Sensitivity(totals_on(Subject(Renderer(scene)), CAMERAS).sums, np.empty((40, 0), np.uint8))


def rendered_error(scene, other):
    first, second = Renderer(scene), Renderer(other)
    return np.mean([np.square(first.frame(view).image - second.frame(view).image) for view in CAMERAS])


def nudged(scene, row, name, change):
    array = getattr(scene, name).copy()
    array[row] += change
    return scene.replace(**{name: array})


def test_the_opacity_term_is_the_error_of_removing_a_splat(measured):
    scene, sensitivity = measured
    errors = [rendered_error(scene, scene[np.arange(40) != row]) for row in range(10)]
    np.testing.assert_allclose(sensitivity.opacity[:10], errors, rtol=0.02, atol=1e-9)


def test_the_colour_term_is_the_error_of_a_change_in_one_channel(measured):
    scene, sensitivity = measured
    errors = [rendered_error(scene, nudged(scene, row, "sh_dc", [0.1 / SH_C0, 0, 0])) for row in range(10)]
    np.testing.assert_allclose(sensitivity.colour[:10] * 0.1**2, errors, rtol=0.02, atol=1e-11)


def test_the_closed_forms_foretell_a_change_of_size_or_place(measured):
    scene, sensitivity = measured
    rows, longest = range(20), scene.log_scales.argmax(1)
    grown = [
        rendered_error(scene, nudged(scene, n, "log_scales", 0.05 * np.eye(3)[longest[n]])) for n in rows
    ]
    assert 0.7 < np.median(grown / (sensitivity.scales[rows, longest[rows]] * 0.05**2)) < 1.5
    moved = [
        sum(rendered_error(scene, nudged(scene, n, "positions", d)) for d in 0.004 * np.eye(3)) for n in rows
    ]
    assert 0.7 < np.median(moved / (sensitivity.shifts[rows].sum(1) * 0.004**2)) < 1.5


def test_a_splat_that_no_view_saw_keeps_some_importance():
    scene = random_splats(500, 1)
    scene.positions[:100] += [0, 0, -50]
    sensitivity = sensitivity_on(scene, CAMERAS[:1])
    hidden = sensitivity.opacity[:100][scene.opacities[:100] > -5]
    assert hidden.min() > 0 and np.median(hidden) < np.median(sensitivity.opacity[100:])
    assert np.median(sensitivity_on(scene, CAMERAS[:1], 1.0).opacity[:100]) > 2 * np.median(hidden)


def test_the_floor_buys_just_the_error_that_it_allows():
    scene, floor = splatpack.demo_scene(3000, 0), 1e-4
    camera = splatpack.demo_cameras(1, (128, 128))[0]
    subject = Subject(Renderer(scene))
    totals = totals_on(subject, [camera], floor)
    errors, worth = totals.sums[:, 1], totals.floors[:, 1] + 1e-30
    left = (errors * np.minimum(TUNING.dropped_gain, kept_bits(0) / worth)).sum()
    assert 0.8 * floor < left <= 1.001 * floor


def test_importance_follows_the_rows_and_not_the_units():
    scene = splatpack.demo_scene(3000, 1)
    order = np.random.default_rng(0).permutation(len(scene))
    other = scene.replace(positions=scene.positions * 1024, log_scales=scene.log_scales + np.log(1024))[order]
    first, second = (splatpack.importance(splats, views=12).opacity for splats in (scene, other))
    assert np.median(abs(np.log(first[order] / second))) < 0.05


def test_a_lower_degree_keeps_the_colour_seen_from_the_cameras():
    scene, camera = random_splats(300, 3), CAMERAS[0]
    sensitivity = sensitivity_on(scene, [camera])
    ways = scene.positions - camera.position
    basis = sh_basis(ways / np.linalg.norm(ways, axis=1, keepdims=True), 3)

    def colours(splats):
        return SH_C0 * splats.sh_dc + np.einsum(
            "nck,nk->nc", splats.sh_rest, basis[:, : splats.sh_rest.shape[2]]
        )

    fitted = lower_degree(Measured(scene, sensitivity), 1).splats
    cut = scene.replace(sh_rest=scene.sh_rest[:, :, :3])
    assert fitted.sh_degree == 1
    assert np.std(colours(fitted) - colours(scene)) < 0.7 * np.std(colours(cut) - colours(scene))
