import json

import numpy as np
import pytest

import splatpack
from splatpack.optimize.merging import Merged
from splatpack.optimize.rate import refinement as refine
from splatpack.render import save_cameras
from tests.support import CAMERAS, FEW_VIEWS, UNSEEN, random_splats, run_cli, tune

pytestmark = pytest.mark.usefixtures("small_views")


@pytest.fixture(scope="module")
def scene():
    return splatpack.demo_scene(5000, 1)


def both(scene, path, steps=150, **options):
    """The reports without and with refinement, and each file's PSNR on other cameras."""
    results = []
    for extra in ({}, {"refine_steps": steps}):
        report = splatpack.compress(scene, path, cameras=CAMERAS, force=True, **options, **extra)
        assert report.size == path.stat().st_size
        results += [report, splatpack.compare(scene, path, cameras=UNSEEN).psnr]
    return results


@pytest.mark.parametrize("name", ["a.spk", "a.spz", "a.sog"])
def test_the_same_quality_takes_fewer_bytes(scene, tmp_path, name):
    plain, _, refined, psnr = both(scene, tmp_path / name, quality=33)
    assert refined.size < 0.97 * plain.size
    assert refined.target_met and refined.psnr >= 33 and psnr > 32


def test_a_format_of_fixed_width_is_no_worse_for_it(scene, tmp_path):
    """It gains only by losing splats, and merging has already taken this scene's spare ones."""
    plain, _, refined, psnr = both(scene, tmp_path / "a.compressed.ply", quality=38)
    assert refined.size <= plain.size
    assert refined.target_met and psnr > 37


def test_the_same_size_looks_better(scene, tmp_path):
    _, plain_psnr, refined, psnr = both(scene, tmp_path / "a.spk", size=20_000)
    assert 19_000 < refined.size <= 20_000
    assert psnr > plain_psnr + 0.5


def test_a_lower_degree_is_distilled(scene, tmp_path):
    _, plain_psnr, _, psnr = both(scene, tmp_path / "a.spk", steps=400, size=25_000, sh_degree=0)
    assert splatpack.info(tmp_path / "a.spk").sh_degree == 0
    assert psnr > plain_psnr + 0.3


@pytest.mark.parametrize("target", [{"quality": 30}, {"size": 20_000}])
def test_a_bad_fit_is_thrown_away(scene, tmp_path, monkeypatch, target):
    def spoiled(measured, *_):
        return Merged.unchanged(
            measured._replace(splats=measured.splats.replace(sh_dc=-measured.splats.sh_dc))
        )

    monkeypatch.setattr(refine, "thin_out", spoiled)
    plain, plain_psnr, refined, psnr = both(scene, tmp_path / "a.spk", 10, **target)
    assert psnr == plain_psnr and refined.size == plain.size
    assert any("not refined" in note for note in refined.notes)


def test_many_regions_give_the_same_bytes_on_any_threads(scene, tmp_path, monkeypatch):
    tune(monkeypatch, region_splats=2000)
    tune(monkeypatch, **FEW_VIEWS)
    splatpack.write(tmp_path / "in.ply", scene)
    save_cameras(tmp_path / "poses.json", CAMERAS)
    for threads in (1, 2):
        arguments = "--quality", 30, "--cameras", tmp_path / "poses.json", "--refine-steps", 150, "--json"
        status, out, _ = run_cli(
            "compress", tmp_path / "in.ply", tmp_path / f"{threads}.spk", *arguments, "--threads", threads
        )
        assert status == 0 and json.loads(out)["psnr"] >= 30
        assert "not refined" not in out
    assert (tmp_path / "1.spk").read_bytes() == (tmp_path / "2.spk").read_bytes()


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tiny_scenes(tmp_path, count):
    report = splatpack.compress(random_splats(count, 1), tmp_path / "a.spk", refine_steps=12)
    decoded = splatpack.read(tmp_path / "a.spk")
    assert len(decoded) <= count and np.isfinite(decoded.positions).all() and report.target_met is not False
