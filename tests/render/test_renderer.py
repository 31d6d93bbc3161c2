import json
import runpy
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splatpack
from splatpack.kernels.sh_basis import sh_basis
from splatpack.render import Camera, Renderer, canvas, load_cameras, psnr
from splatpack.render.frame import Draft, Frame
from splatpack.render.projection import View, project
from splatpack.render.streaming import render_source
from splatpack.render.table import Frustum
from splatpack.runtime.resources import resources
from splatpack.scene import ATTRIBUTES, Metadata
from splatpack.source import MemorySource
from tests.render import reference
from tests.render.reference import CAMERA, parameters, visible_splats
from tests.support import random_splats, shared


def assert_same_picture(image, expected):
    """To 70 dB: rounding may move a few pixels across the 1/255 cut-off."""
    assert np.mean(np.square(image - expected)) < 1e-7


def expected(scene, camera=CAMERA, background=0.0):
    rows = reference.project(
        parameters(scene), camera, scene.meta.mode == "antialiased", scene.meta.filter_variance
    )
    return reference.blend(rows, camera, background)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    st.integers(0, 4), st.sampled_from(["default", "antialiased"]), st.integers(1, 70), st.floats(0.1, 1.5)
)
def test_matches_the_reference(degree, mode, width, distance):
    scene, background = visible_splats(300, degree, width, mode), np.array([1, 0.5, 0.2])
    camera = CAMERA.resized(width, 40).replace(position=CAMERA.position * distance)
    frame = Renderer(scene).frame(camera, background)
    image, clear, _, _ = expected(scene, camera, background)
    assert_same_picture(frame.image, image)
    assert_same_picture(frame.transmittance, clear)


def test_a_scene_may_have_its_own_screen_filter():
    scene = visible_splats(300, 0)
    scene = scene.replace(meta=Metadata("antialiased", filter_variance=0.3))
    assert_same_picture(Renderer(scene).render(CAMERA), expected(scene)[0])


def test_opaque_layers_hide_what_is_behind():
    scene = visible_splats(1500, 0)
    scene = scene.replace(log_scales=scene.log_scales + 1.5, opacities=scene.opacities + 3)
    camera = CAMERA.replace(fx=200.0, fy=200.0)
    frame = Renderer(scene).frame(camera)
    image, _, weights, _ = expected(scene, camera)
    assert_same_picture(frame.image, image)
    assert set(frame.indices) == set(np.flatnonzero(weights.any((1, 2))))
    assert len(frame.indices) < 500


def test_long_needles_keep_their_width():
    scene = visible_splats(20, 0)
    scene.log_scales[:] = (3, -9, -9)
    assert_same_picture(Renderer(scene).frame(CAMERA).image, expected(scene)[0])


def test_depth_maps():
    scene = visible_splats(200, 0)
    frame = Renderer(scene).frame(CAMERA, depth=True)
    depths, weights = (scene.positions - CAMERA.position) @ CAMERA.forward, expected(scene)[2]
    solid, order = weights.sum(0) > 0.51, np.argsort(depths)
    mean = np.tensordot(depths, weights, 1)[solid] / weights.sum(0)[solid]
    np.testing.assert_allclose(frame.mean_depth[solid], mean, rtol=1e-3)
    median = depths[order][np.argmax(weights[order].cumsum(0) >= 0.5, 0)]
    np.testing.assert_allclose(frame.median_depth[solid], median[solid], rtol=1e-5)
    assert np.isnan(frame.median_depth[frame.transmittance > 0.5]).all()
    assert np.isnan(frame.mean_depth[frame.transmittance == 1]).all()


def test_sh_basis_is_the_real_harmonics_with_the_trainers_signs():
    from scipy.special import factorial, lpmv

    polar, azimuth = np.random.default_rng(0).uniform(0, [[np.pi], [2 * np.pi]], (2, 50))
    columns = []
    for degree in range(1, 5):
        for m in range(-degree, degree + 1):
            norm = (2 * degree + 1) / (4 * np.pi) * factorial(degree - abs(m)) / factorial(degree + abs(m))
            wave = np.sin(-m * azimuth) if m < 0 else np.cos(m * azimuth)
            columns.append(np.sqrt(norm * (2 if m else 1)) * lpmv(abs(m), degree, np.cos(polar)) * wave)
    directions = np.stack(
        [np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)], 1
    )
    np.testing.assert_allclose(sh_basis(directions, 4), np.stack(columns, 1), atol=1e-12)


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_rows_with_nan_are_not_drawn(name):
    scene = visible_splats(100)
    getattr(scene, name).reshape(100, -1)[::2, -1] = np.nan
    frame = Renderer(scene).frame(CAMERA)
    assert_same_picture(frame.image, expected(scene[1::2])[0])
    assert all(np.isfinite(array).all() for array in vars(frame.backward(frame.image)).values())


def test_infinities_and_zero_quaternions_are_valid():
    scene, twin = visible_splats(50), visible_splats(50)
    scene.opacities[:20], twin.opacities[:20] = [np.inf, -np.inf] * 10, [30, -30] * 10
    scene.log_scales[20:30, 1:], twin.log_scales[20:30, 1:] = -np.inf, -30
    scene.rotations[30:40], twin.rotations[30:40] = 0, (1, 0, 0, 0)
    scene.rotations[40:] *= 1e-30
    assert_same_picture(Renderer(scene).frame(CAMERA).image, expected(twin)[0])


def test_an_empty_scene_shows_the_background():
    frame = Renderer(random_splats(0)).frame(CAMERA.replace(near=None, background=(0.1, 0.2, 0.3)))
    assert (frame.image == np.float32([0.1, 0.2, 0.3])).all()
    assert frame.backward(frame.image).sh_rest.shape == (0, 3, 15)


def test_a_survey_origin_costs_no_detail():
    scene, origin = visible_splats(200), (4e6, -5e5, 1e5)
    far = Renderer(scene.replace(meta=Metadata(origin=origin)))
    image = far.render(CAMERA.replace(position=CAMERA.position + origin))
    assert_same_picture(image, Renderer(scene).render(CAMERA))


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_the_default_near_plane_follows_the_units(unit):
    scene = visible_splats(200)
    scene.positions[0], scene.opacities[0] = CAMERA.position + 0.001 * CAMERA.forward, 5
    scaled = scene.replace(positions=scene.positions * unit, log_scales=scene.log_scales + np.log(unit))
    image = Renderer(scaled).render(CAMERA.replace(position=CAMERA.position * unit, near=None))
    assert_same_picture(image, Renderer(scene).render(CAMERA))


def test_a_crop_shows_the_pixels_of_the_whole():
    renderer = Renderer(visible_splats(500))
    assert_same_picture(renderer.render(CAMERA.cropped(30, 7, 20, 15)), renderer.render(CAMERA)[7:22, 30:50])


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_culling_skips_blocks_but_no_visible_splat(seed):
    table, (eye, target) = Renderer(random_splats(20_000, 0)).table, random_splats(2, 0, seed).positions
    camera = Camera.look_at(eye, target, size=(40, 30), fov=20)
    view, kept = View.of(camera, 0.01, table.meta), table.blocks_in(Frustum.of(camera, 0.01, table.meta))
    every = np.arange(table.bounds.shape[1])
    assert len(kept) < len(every)
    assert np.diff(project(table, kept, view).runs).sum() == np.diff(project(table, every, view).runs).sum()


def test_a_crowd_of_huge_splats_needs_no_huge_lists(monkeypatch):
    scene, camera = visible_splats(3000, 0), CAMERA.resized(300)
    renderer = Renderer(scene.replace(log_scales=scene.log_scales + 4))
    plain = renderer.frame(camera)
    monkeypatch.setattr(canvas, "_CROWDED_ENTRIES", 1 << 14)
    thinned = renderer.frame(camera)
    assert len(thinned.blend.lists.entries) < len(plain.blend.lists.entries) / 10
    np.testing.assert_array_equal(thinned.image, plain.image)
    gradients = (
        frame.padded_gradients(plain.image, None)[: len(frame.indices)] for frame in (thinned, plain)
    )
    np.testing.assert_array_equal(*gradients)


def test_streaming_gives_the_same_pixels_in_any_memory():
    scene = visible_splats(60_000, 1)
    scene = scene.replace(log_scales=scene.log_scales - 2, positions=scene.positions.round(1))
    ahead = Camera.look_at((0, 0, -4), (0, 0, 0), size=(60, 40), background=(0.2, 0.4, 1))
    cameras = [ahead, ahead.replace(position=(0, 0, 4))] + [CAMERA] * 7
    renderer = Renderer(scene, presorted=True)
    for memory in ("1GB", "2MB"):
        with resources(memory=memory):
            for camera, drawn in zip(cameras, render_source(MemorySource(scene), cameras, 0.2), strict=True):
                np.testing.assert_array_equal(drawn.image, renderer.render(camera))


@pytest.mark.slow
def test_agrees_with_the_outside_judge_on_a_real_capture(tmp_path):
    judge = runpy.run_path(shutil.copy(shared("tools/judge.py"), tmp_path))
    path, poses = shared("scenes/plush/scene.ply"), shared("scenes/plush/test-cameras.json")
    theirs, renderer = judge["read_ply"](path), Renderer(splatpack.read(path))
    for entry, camera in list(zip(json.loads(poses.read_text()), load_cameras(poses), strict=True))[::4]:
        assert psnr(renderer.render(camera), judge["render"](theirs, entry), 1) > 70


@pytest.mark.parametrize("mode", ["default", "antialiased"])
def test_a_draft_holds_a_sample_of_the_full_picture(mode):
    scene = splatpack.demo_scene(2000, 0)
    renderer = Renderer(scene.replace(meta=Metadata(mode=mode)))
    camera = splatpack.demo_cameras(1, (150, 120))[0]
    draft = Frame(
        renderer.table, camera.resized(50), camera.near or renderer.near, 0.0, False, Draft(0.004, 1 / 3)
    )
    np.testing.assert_allclose(draft.image, renderer.frame(camera, 0.0).image[1::3, 1::3], atol=0.008)
