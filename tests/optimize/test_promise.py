"""The default keeps what a visitor can see, judged from cameras that share nothing with the encoder."""

import numpy as np
import pytest

import splatpack
from splatpack.optimize.importance.measure import measure
from splatpack.render.camera import Camera
from splatpack.scene import Splats
from tests.optimize.places import around, exposed, ornament, panel, place, tilted
from tests.support import FEW_VIEWS, random_splats, rendered_psnr, tune

PLACES = ("closed room", "inner room", "small object", "far apart", "night")


@pytest.fixture(autouse=True)
def few_views(monkeypatch):
    tune(monkeypatch, **FEW_VIEWS)


def compressed(scene, path, **options):
    return splatpack.compress(scene, path, force=True, **options), splatpack.read(path)


def assert_kept(scene, decoded, cameras, gain=1):
    pair = exposed(scene, gain), exposed(decoded, gain)
    assert rendered_psnr(*pair, cameras) >= 39
    assert min(rendered_psnr(*pair, [camera]) for camera in cameras) >= 35


@pytest.mark.parametrize("name", PLACES)
def test_at_any_tilt_and_unit(name, tmp_path):
    scene, cameras, gain = place(name)
    scene, cameras = tilted(scene, cameras, 37.0)
    report, decoded = compressed(scene, tmp_path / "a.spk")
    assert_kept(scene, decoded, cameras, gain)
    assert report.target_met and report.psnr >= 42 and report.worst_psnr >= 35


@pytest.mark.parametrize("ending", ["sog", "spz", "compressed.ply"])
def test_in_the_standard_formats(ending, tmp_path):
    scene, cameras, _ = place("closed room")
    assert_kept(scene, compressed(scene, tmp_path / f"a.{ending}")[1], cameras)


def test_in_many_regions(tmp_path, monkeypatch):
    tune(monkeypatch, region_splats=2000)
    scene, cameras, _ = place("closed room")
    assert_kept(scene, compressed(scene, tmp_path / "a.spk")[1], cameras)


def test_after_the_quick_fit(tmp_path, monkeypatch):
    tune(monkeypatch, quick_fit_splats=0, quick_fit_spare=0, quick_steps=(40, 40), least_saving=-1.0)
    scene, cameras, _ = place("small object")
    decoded, unfitted = (compressed(scene, tmp_path / "a.spk", merge=merge)[1] for merge in (True, False))
    assert_kept(scene, decoded, cameras)
    assert len(decoded) < len(unfitted)


def test_with_one_camera_that_looks_elsewhere(tmp_path):
    scene, cameras, _ = place("small object")
    elsewhere = [Camera.look_at((-5, -6, -5), (-3, 0, 2), size=(240, 180))]
    decoded = compressed(scene, tmp_path / "a.spk", cameras=elsewhere)[1]
    assert_kept(scene, decoded, cameras)
    assert_kept(scene, decoded, elsewhere)


def test_decimation_spares_a_small_object(tmp_path):
    scene = place("small object")[0]
    for views in None, 0:
        splatpack.decimate(scene, tmp_path / "a.ply", keep="60%", views=views, force=True)
        assert (splatpack.read(tmp_path / "a.ply").log_scales.max(1) < -3).sum() > 500


def test_the_weakest_part_can_be_opened(tmp_path):
    scene = place("closed room")[0]
    report, decoded = compressed(scene, tmp_path / "a.spk", quality=36)
    assert report.worst_psnr <= report.psnr and "--eye" in report.text()
    assert splatpack.compare(scene, decoded, **report.worst_view).psnr == pytest.approx(
        report.worst_psnr, abs=6
    )


def test_a_weak_part_is_lifted_without_the_rest(tmp_path, monkeypatch):
    scene = place("far apart")[0]

    def overlooking(subject, *arguments):
        sensitivity, unit = measure(subject, *arguments)
        return sensitivity.scaled(np.where(subject.renderer.scene.positions[:, 0] > 500, 0.02, 1.0)), unit

    monkeypatch.setattr("splatpack.optimize.rate.regions.measure", overlooking)
    tune(monkeypatch, close_up_db=30.0)
    monkeypatch.setattr("splatpack.optimize.rate.control._LIFTS", 0)
    before = compressed(scene, tmp_path / "a.spk")[0]
    monkeypatch.setattr("splatpack.optimize.rate.control._LIFTS", 2)
    after = compressed(scene, tmp_path / "a.spk")[0]
    assert before.worst_psnr < 35 <= after.worst_psnr and not before.target_met


def test_what_no_eye_can_reach_is_dropped(tmp_path, monkeypatch):
    monkeypatch.undo()  # With few views, the search ends before it has tried the inside.
    solid = random_splats(12_000, 0)
    solid = solid.replace(log_scales=np.full((12_000, 3), -2.3), opacities=np.full(12_000, 6.0))
    decoded = compressed(solid, tmp_path / "a.spk", merge=False, quality=34)[1]
    assert (abs(decoded.positions).max(1) < 0.5).sum() < 0.5 * (abs(solid.positions).max(1) < 0.5).sum()
    assert rendered_psnr(solid, decoded, around(np.zeros(3), 4)) > 33


def test_a_tiny_scene_keeps_every_splat_that_shows(tmp_path):
    specks = random_splats(3, 1)
    specks = specks.replace(positions=specks.positions * 1000, opacities=np.full(3, -2.0))
    assert compressed(specks, tmp_path / "a.spk")[0].count == 3


def test_copies_of_one_splat_keep_their_look(tmp_path):
    copies = random_splats(1, 0)[np.zeros(2000, int)]
    report, decoded = compressed(copies, tmp_path / "a.spk")
    assert report.psnr >= 42 and rendered_psnr(copies, decoded, around(copies.positions[0], 0.3)) > 39


def test_a_sog_of_needles_can_be_written_again_as_well_as_convert_does(tmp_path):
    scene = ornament(1, np.zeros(3))
    needles = Splats.concatenate([scene, scene[:150].replace(log_scales=np.tile([-1.2, -7, -7], (150, 1)))])
    splatpack.write(tmp_path / "in.sog", needles.replace(rotations=random_splats(len(needles)).rotations))
    report = splatpack.compress(tmp_path / "in.sog", tmp_path / "a.sog", quality=46)
    assert report.psnr >= 46 and any("already compressed" in note for note in report.notes)


def test_a_perfectly_flat_sign_can_be_read_from_nearly_square_on(tmp_path):
    sign = panel(np.random.default_rng(0), (-1, -1, 0), (2, 0, 0), (0, 2, 0), 0.03, contrast=0.3)
    sign = sign.replace(positions=sign.positions * [1, 1, 0])
    report, decoded = compressed(sign, tmp_path / "a.spk")
    cameras = [Camera.look_at((x, 0.2, -2.5), (0, 0, 0), size=(240, 240)) for x in (-0.15, 0.3)]
    assert report.target_met and min(rendered_psnr(sign, decoded, [camera]) for camera in cameras) >= 35
