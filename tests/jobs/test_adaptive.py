"""The promises of the default preset, on the demo scene and on real captures."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest

import splatpack
from splatpack.errors import LimitError
from splatpack.render.camera import Camera
from splatpack.render.camera_files import as_cameras
from splatpack.render.metrics import mse
from splatpack.render.renderer import Renderer
from tests.support import FEW_VIEWS, random_splats, run_cli, shared, tune

SCENE = splatpack.demo_scene(5000, 1)
CAMERAS = splatpack.demo_cameras(6, (320, 240), seed=7)


@pytest.fixture
def few_views(monkeypatch):
    tune(monkeypatch, **FEW_VIEWS)


def round_trip(scene, **options):
    file = io.BytesIO()
    report = splatpack.compress(scene, file, **options)
    assert report.size == len(file.getvalue())
    return report, splatpack.read(io.BytesIO(file.getvalue()))


def scores(source, decoded, cameras):
    """PSNR over all the views, and in the worst."""
    first, second = Renderer(source), Renderer(decoded)
    errors = np.array([mse(first.render(camera), second.render(camera)) for camera in cameras]) + 1e-20
    return -10 * np.log10(errors.mean()), -10 * np.log10(errors.max())


def orbit(scene):
    """From every side, above and below, on black and on white."""
    low, high = np.percentile(scene.positions, [3, 97], axis=0)
    middle, radius = (low + high) / 2, np.linalg.norm(high - low) / 2
    ways = np.random.default_rng(1).normal(size=(8, 3))
    eyes = middle + 1.7 * radius * ways / np.linalg.norm(ways, axis=1, keepdims=True)
    views = [Camera.look_at(eye, middle, (0, -1, 0), (400, 300), near=radius / 20) for eye in eyes]
    return [view.replace(background=n % 2) for n, view in enumerate(views)]


def rescaled(scene, cameras, factor):
    moved = [view.replace(position=view.position * factor, near=0.2 * factor) for view in cameras]
    return scene.replace(
        positions=scene.positions * factor, log_scales=scene.log_scales + np.log(factor)
    ), moved


def test_the_default_meets_its_mark_and_says_what_it_did(tmp_path, few_views):
    splatpack.write(tmp_path / "a.ply", SCENE)
    status, out, _ = run_cli("compress", tmp_path / "a.ply", "--json")
    said, decoded = json.loads(out), splatpack.read(tmp_path / "a.spk")
    assert (status, said["preset"], said["count"]) == (0, "adaptive", len(decoded))
    assert 42 <= said["psnr"] < 45.5
    overall, worst = scores(SCENE, decoded, CAMERAS)
    assert overall > max(41, said["psnr"] - 1.5) and worst > 36
    assert scores(SCENE, decoded, orbit(SCENE))[1] > 33


@pytest.mark.parametrize("size", [25_000, 70_000])
def test_a_size_is_met_within_three_percent(size, few_views):
    assert 0.97 * size <= round_trip(SCENE, size=size)[0].size <= size


@pytest.mark.parametrize("size", [100, 480])
def test_a_size_that_holds_nothing_is_refused(size, tmp_path, few_views):
    with pytest.raises(LimitError, match=r"a\.spk"):
        splatpack.compress(SCENE[:500], tmp_path / "a.spk", size=size)
    assert not list(tmp_path.iterdir())


def test_a_quality_out_of_reach_is_said_to_be(few_views):
    report, decoded = round_trip(random_splats(300, 3), quality=70, sh_degree=0)
    assert not report.target_met and report.psnr < 70 and decoded.sh_degree == 0
    assert any("out of reach" in note for note in report.notes)


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_the_unit_of_length_does_not_matter(factor, few_views):
    scene, cameras = rescaled(SCENE, CAMERAS, factor)
    report, decoded = round_trip(scene, quality=36)
    assert report.size < 80_000
    assert scores(scene, decoded, cameras)[0] > 35


def test_huge_splats_far_away_leave_the_object_as_it_was(few_views):
    far = random_splats(5, 1)
    far = far.replace(positions=far.positions * 10_000, log_scales=far.log_scales + 10, meta=SCENE.meta)
    scene = splatpack.Splats.concatenate([SCENE, far])
    report, decoded = round_trip(scene, quality=36)
    assert report.size < 80_000
    assert scores(scene, decoded, CAMERAS)[0] > 35


@pytest.mark.parametrize("mode", ["antialiased", "2dgs"])
def test_the_mode_and_a_survey_origin_come_back(mode, few_views):
    origin, scales = (500_000.25, 4e6, 12.0), SCENE.log_scales.copy()
    if mode == "2dgs":
        scales[:, 2] = -np.inf
    scene = SCENE.replace(
        log_scales=scales, meta=replace(SCENE.meta, mode=mode, origin=origin, crs="EPSG:32633")
    )
    decoded = round_trip(scene, quality=36)[1]
    assert (decoded.meta.mode, decoded.meta.origin, decoded.meta.crs) == (mode, origin, "EPSG:32633")
    assert np.isneginf(decoded.log_scales[:, 2]).all() == (mode == "2dgs")
    assert scores(scene, decoded, [view.replace(position=view.position + origin) for view in CAMERAS])[0] > 35


def test_odd_values_spoil_no_neighbour(few_views):
    scene = SCENE[np.arange(len(SCENE))]
    scene.positions[[0, 70]], scene.sh_rest[90, 1, 1], scene.rotations[5] = np.nan, np.nan, 0
    scene.log_scales[11, 0], scene.log_scales[12], scene.opacities[20:22] = (
        -np.inf,
        -np.inf,
        [np.inf, -np.inf],
    )
    scene.sh_dc[30], scene.sh_rest[31], scene.rotations[32] = 40, -3, scene.rotations[32] * 1e-6
    report, decoded = round_trip(scene, quality=36)
    assert any("Dropped 3 splats" in note for note in report.notes)
    assert all(np.isfinite(array).all() for array in decoded.arrays)
    assert scores(scene, decoded, CAMERAS)[0] > 35


@pytest.mark.parametrize(("count", "degree"), [(0, 3), (1, 0), (255, 4), (257, 2)])
@pytest.mark.parametrize("spread", [0, 1])
def test_tiny_scenes_and_single_points_round_trip(count, degree, spread, few_views):
    scene = random_splats(count, degree)
    scene = scene.replace(positions=scene.positions * spread)
    report, decoded = round_trip(scene)
    assert decoded.sh_degree == degree and bool(len(decoded)) == bool(count)
    if count:
        eye = scene.positions.mean(0) + np.array([0.1, 0.1, 1]) * (4 if spread and count > 1 else 0.4)
        view = Camera.look_at(eye, scene.positions.mean(0), (0, -1, 0), (320, 240), near=0.01)
        assert report.target_met and scores(scene, decoded, [view])[0] > 38


def test_several_regions_are_as_good_as_they_say(monkeypatch, few_views):
    tune(monkeypatch, region_splats=1500)
    report, decoded = round_trip(SCENE, quality=38)
    assert report.psnr >= 38
    assert scores(SCENE, decoded, CAMERAS)[0] > report.psnr - 1.5


def real_case(name):
    """A capture, or a variant of one, with its test cameras and the options to compress it with."""
    base, _, variant = name.partition(" ")
    file = {"plant": "plant.splat", "playbot": "0_0/meta.json"}.get(base, "scene.ply")
    scene = splatpack.read(shared(f"scenes/{base}/{file}"))
    cameras = list(as_cameras(shared(f"scenes/{base}/test-cameras.json")))
    if variant == "with cameras":
        return scene, cameras, {"cameras": shared(f"scenes/{base}/cameras.json")}
    if variant == "in millimetres":
        scene, cameras = rescaled(scene, cameras, 1000)
    elif variant == "without SH":
        scene = scene.replace(sh_rest=scene.sh_rest[:, :, :0])
    elif variant == "from SPZ":
        splatpack.write(file := io.BytesIO(), scene, "spz")
        scene = splatpack.read(io.BytesIO(file.getvalue()))
    elif variant == "from the air":
        # Playbot's ground, side by side with itself, and looked down on.
        ground = scene[::2][scene.positions[::2, 1] > np.quantile(scene.positions[:, 1], 0.25)]
        low, high = np.percentile(ground.positions, [1, 99], axis=0)
        shifts = [np.float32([x, 0, z]) * (high - low) for x in (-0.5, 0.5) for z in (-0.5, 0.5)]
        scene = splatpack.Splats.concatenate([ground.replace(positions=ground.positions + d) for d in shifts])
        spots = (low + high) / 2 + np.random.default_rng(0).uniform(-0.6, 0.6, (8, 3)) * (high - low) * [
            1,
            0,
            1,
        ]
        above = np.array([0.1, -0.5, 0.1]) * (high - low).max()
        cameras = [Camera.look_at(spot + above, spot, (0, 0, 1), (1024, 768)) for spot in spots]
    elif variant == "cut to the wall":
        ahead = np.mean([camera.forward for camera in cameras], axis=0)
        depths = scene.positions @ ahead
        scene = scene[depths > np.quantile(depths, 0.3)]
    return scene, cameras, {}


SLOW_CASES = (
    *("plush with cameras", "plush in millimetres", "plush without SH", "plush from SPZ", "plant"),
    *(
        "tree",
        "tree with cameras",
        "tree without SH",
        "tree cut to the wall",
        "playbot",
        "playbot from the air",
    ),
)


@pytest.mark.parametrize(
    "name", ["plush", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)]
)
def test_the_default_is_safe_on_cameras_that_it_never_saw(name):
    scene, cameras, options = real_case(name)
    report, decoded = round_trip(scene, **options)
    overall, worst = scores(scene, decoded, cameras)
    outside = scores(scene, decoded, orbit(scene))[1]
    print(f"{name}: {report.size:,} bytes, said {report.psnr:.1f}, {overall:.1f}, {worst:.1f}, {outside:.1f}")
    assert overall >= 41 and worst >= 36 and outside > 33
    assert report.psnr <= overall + 1.5


def test_a_quality_that_only_the_distance_from_zero_prevents_names_the_cure(tmp_path):
    scene = splatpack.demo_scene(2500, 0).replace(meta=splatpack.Metadata(origin=(1e5, 2e5, 3e3)))
    with pytest.raises(splatpack.LimitError, match="`recentre`"):
        splatpack.compress(scene, tmp_path / "a.sog")
    assert splatpack.compress(scene, tmp_path / "a.sog", edits=splatpack.Edits(recentre=True)).target_met
