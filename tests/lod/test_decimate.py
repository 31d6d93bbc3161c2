import json

import numpy as np
import pytest

import splatpack
from splatpack import Edits, OptionError
from splatpack.jobs.decimate import kept_count
from tests.lod.pictures import CAMERAS, psnr, with_far_outliers
from tests.support import random_splats, run_cli, shared

SCENE = splatpack.demo_scene(12_000, 1)


def decimated(folder, scene, **options):
    report = splatpack.decimate(scene, folder / "out.ply", force=True, **{"views": 6} | options)
    result = splatpack.read(folder / "out.ply")
    assert len(result) == report.count
    return result


@pytest.mark.parametrize(
    ("keep", "count"),
    [
        ("25%", 250),
        (0.25, 250),
        ("0.01%", 1),
        (1.0, 1000),
        (1, 1),
        ("7", 7),
        ("1.5k", 1500),
        ("1.0e2", 100),
        (" 2M", 2 * 10**6),
    ],
)
def test_keep_is_a_share_or_a_count(keep, count):
    assert kept_count(keep, 1000) == count


@pytest.mark.parametrize("keep", ["0", "0%", "101%", "-5", "2.5", "half", "", "nan", True, None])
def test_a_bad_keep_is_refused(keep):
    with pytest.raises(OptionError, match="`keep`"):
        kept_count(keep, 1000)


def test_the_command_edits_first_and_lands_on_the_count(tmp_path):
    splatpack.write(tmp_path / "in.ply", SCENE)
    paths = tmp_path / "in.ply", tmp_path / "out.spz"
    status, out, _ = run_cli(
        "decimate", *paths, "--keep", "25%", "--min-opacity", 0.5, "--views", 4, "--json"
    )
    expected = round(np.count_nonzero(SCENE.opacities >= 0) / 4 + 0.01)
    assert status == 0 and json.loads(out)["count"] == len(splatpack.read(paths[1])) == expected
    status, _, err = run_cli("decimate", *paths, "--keep", "5")
    assert status == 1 and "--force" in err


def test_cameras_move_the_detail_to_what_they_see(tmp_path):
    close = [CAMERAS[0].replace(fx=4 * CAMERAS[0].fx, fy=4 * CAMERAS[0].fy)]
    blind, guided = (decimated(tmp_path, SCENE, keep="15%", views=16, cameras=c) for c in (None, close))
    assert psnr(SCENE, guided, close) > psnr(SCENE, blind, close) + 1


def test_refinement_improves_the_picture_and_keeps_the_count(tmp_path):
    scene = SCENE.replace(extras={"label": np.arange(len(SCENE), dtype=np.int32)})
    plain, refined = (
        decimated(tmp_path, scene, keep=900, cameras=CAMERAS, refine_steps=n) for n in (None, 40)
    )
    assert len(refined) == 900 and psnr(SCENE, refined) > psnr(SCENE, plain) + 0.5
    assert np.array_equal(refined.extras["label"], plain.extras["label"])


@pytest.mark.parametrize("keep", [1, 700, 6001, 11_999, 12_000])
def test_regions_land_on_the_count_as_well_as_the_whole(tmp_path, request, keep):
    whole = decimated(tmp_path, SCENE, keep=keep, views=0)
    request.getfixturevalue("small_regions")
    parts = decimated(tmp_path, SCENE, keep=keep, views=0)
    assert len(parts) == keep and min(psnr(SCENE, parts), 50) > min(psnr(SCENE, whole), 50) - 1.5


def test_threads_and_memory_do_not_change_the_result(tmp_path, small_regions):
    results = [decimated(tmp_path, SCENE, keep="50%", **own) for own in ({"threads": 1}, {"memory": "300MB"})]
    assert all(np.array_equal(a, b) for a, b in zip(*(result.arrays for result in results), strict=True))


@pytest.mark.parametrize("spread", [1, 0])
@pytest.mark.parametrize("count", [0, 1, 255, 256, 257])
def test_tiny_and_pointlike_scenes(tmp_path, count, spread):
    scene = random_splats(count, 1)
    result = decimated(tmp_path, scene.replace(positions=scene.positions * spread), keep="25%")
    assert len(result) == min(count, max(1, round(count / 4)))
    assert all(np.isfinite(array).all() for array in result.arrays)


def test_far_outliers_barely_change_the_object(tmp_path):
    scenes = SCENE, with_far_outliers(SCENE)
    clean, spoiled = (psnr(scene, decimated(tmp_path, scene, keep=3000, views=16)) for scene in scenes)
    assert spoiled > clean - 1


def test_bad_rows_are_dropped_and_columns_follow(tmp_path):
    scene = random_splats(300, 1)
    scene.positions[:3] = np.nan
    scene.extras.update(filter_3D=np.full(300, 0.01, "f"), label=np.full(300, 7, np.uint8))
    report = splatpack.decimate(scene, tmp_path / "all.ply", keep=400, edits=Edits(sh_degree=0))
    assert report.count == 297 and "Dropped 3" in report.notes[0] and "only 297" in report.notes[1]
    result = decimated(tmp_path, scene, keep=50)
    assert list(result.extras) == ["label"] and (result.extras["label"] == 7).all()


@pytest.mark.slow
@pytest.mark.parametrize(("keep", "least"), [("25%", 37.5), ("10%", 31.5)])
def test_quality_on_a_real_capture(tmp_path, keep, least):
    scene = splatpack.read(shared("scenes/plush/scene.ply"))
    cameras = splatpack.load_cameras(shared("scenes/plush/test-cameras.json"))
    assert psnr(scene, decimated(tmp_path, scene, keep=keep, views=None), cameras) >= least
