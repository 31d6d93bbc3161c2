import json

import numpy as np
import pytest
from PIL import Image

import splatpack
from tests.support import run_cli


@pytest.mark.parametrize(("count", "degree"), [(0, 3), (1, 0), (7, 4), (1000, 2)])
def test_any_count_and_degree(count, degree):
    scene = splatpack.demo_scene(count, degree)
    assert (len(scene), scene.sh_degree) == (count, degree)
    assert all(np.isfinite(array).all() for array in scene.arrays)


def test_the_seed_alone_decides_the_scene():
    first = splatpack.demo_scene(500)
    with splatpack.resources(threads=1):
        again = splatpack.demo_scene(500)
    assert all(np.array_equal(a, b) for a, b in zip(first.arrays, again.arrays, strict=True))
    assert not np.array_equal(first.positions, splatpack.demo_scene(500, seed=1).positions)


def test_every_camera_sees_the_scene_and_its_highlights():
    scene = splatpack.demo_scene(5000)
    shiny, matte = splatpack.Renderer(scene), splatpack.Renderer(scene.replace(sh_rest=scene.sh_rest * 0))
    for camera in splatpack.demo_cameras(6, (80, 60)):
        picture = shiny.render(camera)
        assert (picture.max(2) > 0.1).mean() > 0.3
        assert abs(picture - matte.render(camera)).max() > 0.1


def test_the_command_compresses_compares_and_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "splatpack-demo").mkdir()
    status, out, err = run_cli("demo", "--splats", 2000, "--quality", 36, "--json")
    assert status == 0, err
    report = json.loads(out)
    assert report["scene"].startswith("splatpack-demo-2") and not any((tmp_path / "splatpack-demo").iterdir())
    assert report["psnr"] > 35 and report["compression"]["ratio"] > 4
    with Image.open(report["picture"]) as picture:
        assert picture.size == (3 * 640, 480)
    assert "--force" in run_cli("demo", "splatpack-demo-2")[2]
