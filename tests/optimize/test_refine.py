import numpy as np
import pytest

import splatpack
from splatpack.edit.decimation import decimate
from splatpack.errors import OptionError
from splatpack.kernels.morton import morton_order
from splatpack.kernels.sh_basis import sh_basis
from splatpack.optimize.encoders.base import Measured
from splatpack.optimize.fitting.adam import RATES, SH_RATE, STATE_ROWS, step_splats
from splatpack.optimize.fitting.model import Model
from splatpack.optimize.fitting.targets import Targets
from splatpack.optimize.refine import fit_splats
from splatpack.render import Renderer
from splatpack.render.camera import Camera
from splatpack.runtime.resources import resources
from splatpack.scene import SH_C0, Metadata
from tests.support import CAMERAS, UNSEEN, random_splats, rendered_psnr, same_splats

pytestmark = pytest.mark.usefixtures("small_views")


@pytest.fixture(scope="module")
def scene():
    scene = splatpack.demo_scene(2000, 2)
    return scene[morton_order(scene.positions)]


def psnr(source, other, cameras=UNSEEN):
    return rendered_psnr(source, other, cameras)


def targets_of(source, cameras):
    return Targets(source, None, cameras, unit=1e-8)


def taught(source, start, steps=30, splat_bits=0.0, **options):
    targets = targets_of(source, CAMERAS)
    model = Model(Measured(start, targets.measure(start, 0.2)), **options)
    model.splat_bits = splat_bits
    for target in targets.take(steps):
        model.step(target)
    return model.scene()


def test_steps_are_those_of_adam():
    rng = np.random.default_rng(0)
    table = Renderer(random_splats(40, 0).replace(rotations=np.tile([1, 0, 0, 0], (40, 1))), True).table.rows
    state, rows = np.zeros((40, STATE_ROWS, 16), np.float32), np.arange(1, 40, 2)
    moving, columns = [0, 1, 2, 3, 4, 5, 9, 10, 11, 12], [0, 1, 2, 3, 4, 5, 10, 11, 12, 13]
    state[:, RATES, moving] = rates = rng.uniform(0.01, 0.02, 10)
    expected, first, second = table.astype(float), 0, 0
    for step in range(1, 6):
        gradients = rng.normal(size=(32, 16)).astype(np.float32)
        step_splats(table, rows, gradients, state, float(step), 0.5)
        first = 0.8 * first + 0.2 * gradients[:20, moving]
        second = 0.99 * second + 0.01 * gradients[:20, moving] ** 2
        moves = 0.5 * rates * first / (1 - 0.8**step) / np.sqrt(second / (1 - 0.99**step))
        expected[np.ix_(rows, columns)] -= moves / np.where(np.arange(10) < 7, 1, SH_C0)
    np.testing.assert_allclose(table[:, :14], expected[:, :14], atol=2e-5)
    assert not state[:, RATES, SH_RATE].any()


@pytest.mark.parametrize("mode", ["default", "antialiased", "2dgs"])
def test_merged_splats_come_nearer_their_source(scene, mode):
    log_scales = scene.log_scales.copy()
    if mode == "2dgs":
        log_scales[:, 2] = -np.inf
    source = scene.replace(log_scales=log_scales, meta=Metadata(mode=mode))
    merged = decimate(source, 700)
    fitted = fit_splats(merged, source, CAMERAS, 100)
    assert psnr(source, fitted) > psnr(source, merged) + 1
    assert np.array_equal(np.isneginf(fitted.log_scales), np.isneginf(merged.log_scales))
    moved = np.linalg.norm(fitted.positions - merged.positions, axis=1)
    assert (moved < 3 * np.exp(merged.log_scales.max(1))).all(), "rows keep their order"


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_the_fit_does_not_depend_on_units(scene, unit):
    source = scene.replace(positions=scene.positions * unit, log_scales=scene.log_scales + np.log(unit))
    given, unseen = (
        [view.replace(position=view.position * unit, near=0.1 * unit) for view in views]
        for views in (CAMERAS, UNSEEN)
    )
    merged = decimate(source, 700)
    assert psnr(source, fit_splats(merged, source, given, 100), unseen) > psnr(source, merged, unseen) + 1


def test_kept_bands_absorb_dropped_ones(scene):
    """From one side, a strong degree-1 term is nearly a constant colour."""
    eye, sh_rest = CAMERAS[0].position, np.zeros_like(scene.sh_rest)
    sh_rest[:, 0] = 0.8 * sh_basis(CAMERAS[0].forward, 2)
    source, flat = scene.replace(sh_rest=sh_rest), scene.replace(sh_rest=sh_rest[:, :, :0])
    views = [CAMERAS[0].replace(position=eye + offset) for offset in np.eye(3) * 0.1]
    assert psnr(source, fit_splats(flat, source, views, 100), views) > psnr(source, flat, views) + 5


def test_a_fit_that_is_no_better_is_not_returned(scene):
    assert fit_splats(scene, scene, CAMERAS, 12) is scene


def test_empty_and_broken_rows_pass_through(scene):
    assert len(fit_splats(scene[:0], scene)) == 0
    merged = decimate(scene, 700)
    merged.positions[3] = np.nan
    fitted = fit_splats(merged, scene, CAMERAS, 40)
    assert same_splats(fitted[3:4], merged[3:4]) and not same_splats(fitted, merged)
    assert all(np.isfinite(np.delete(array, 3, 0)).all() for array in fitted.arrays)
    with pytest.raises(OptionError, match="at least 1 step"):
        fit_splats(merged, scene, steps=0)


def test_the_fit_does_not_depend_on_the_thread_count(scene, monkeypatch):
    monkeypatch.setattr("splatpack.optimize.fitting.model._GRAIN", 64)
    results = []
    for threads in (1, 3):
        with resources(threads=threads):
            results.append(taught(scene, scene[::2], 20))
    assert same_splats(*results)


def test_held_geometry_and_tied_sh_stay_so(scene):
    labels = np.arange(len(scene)) % 5
    palette = scene.sh_rest[:5] * (np.arange(5) > 0)[:, None, None]
    start = scene.replace(sh_rest=palette[labels])
    fitted = taught(scene, start, sh="tied", geometry_held=True)
    assert np.array_equal(fitted.positions, start.positions)
    assert np.array_equal(fitted.log_scales, start.log_scales)
    assert np.array_equal(fitted.sh_rest, fitted.sh_rest[:5][labels])
    assert not fitted.sh_rest[0].any() and (fitted.sh_rest[1:5] != palette[1:]).any(axis=(1, 2)).all()
    assert np.array_equal(taught(scene, start, sh="held").sh_rest, start.sh_rest)
    assert psnr(scene, fitted) > psnr(scene, start)


def test_costs_fade_splats_and_shrink_sh(scene):
    start = decimate(scene, 1500)
    free, priced = taught(scene, start, 90), taught(scene, start, 90, splat_bits=40, price=10, sh="priced")
    assert priced.opacities.mean() < free.opacities.mean() - 0.05
    assert np.square(priced.sh_rest).sum() < 0.98 * np.square(free.sh_rest).sum()


def test_cameras_that_miss_a_region_cost_it_no_steps(scene):
    away = [Camera.look_at((0, 0, 1e3 + n), (0, 0, 2e3), size=(64, 48)) for n in range(40)]
    targets = targets_of(scene, away + CAMERAS[:4]).take(30)
    assert sum(len(target.shot.frame.indices) > 0 for target in targets) >= 28
