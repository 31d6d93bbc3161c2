"""The limits, weights and accounts of `compress`."""

import json

import numpy as np
import pytest

import splatpack
from splatpack.errors import LimitError, OptionError
from tests.support import FEW_VIEWS, run_cli, tune

SCENE = splatpack.demo_scene(3000, 1)
ENDINGS = ("spk", "spz", "sog", "compressed.ply")


@pytest.fixture(autouse=True)
def few_views(monkeypatch, small_views):
    tune(monkeypatch, **FEW_VIEWS)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_count_is_filled_but_never_passed(ending, tmp_path):
    report = splatpack.compress(SCENE, tmp_path / f"a.{ending}", max_splats=1000)
    assert 900 <= report.count == len(splatpack.read(tmp_path / f"a.{ending}")) <= 1000
    assert report.limited_by == "max_splats" and report.target_met


def test_whichever_limit_binds_first_decides(tmp_path):
    def result(**limits):
        return splatpack.compress(SCENE, tmp_path / "a.spk", force=True, **limits)

    free = result(quality=36)
    loose = result(quality=36, size=10**6, max_splats=10**6)
    assert (loose.size, loose.limited_by) == (pytest.approx(free.size, abs=20), "quality")
    tight = result(quality=36, size=free.size * 2 // 3)
    assert tight.size <= free.size * 2 // 3 and tight.limited_by == "size" and not tight.target_met
    both = result(size=free.size // 2, max_splats=800)
    assert both.size <= free.size // 2 and both.count <= 800


def test_strict_writes_nothing_on_a_miss(tmp_path):
    splatpack.write(tmp_path / "a.ply", SCENE)
    status, _, error = run_cli("compress", tmp_path / "a.ply", "--quality", 45, "--size", "10KB", "--strict")
    assert status and "a.spk" in error and "out of reach within --size" in error
    assert [path.name for path in tmp_path.iterdir()] == ["a.ply"]
    status, out, _ = run_cli("compress", tmp_path / "a.ply", "--quality", 35, "--strict", "--json")
    assert not status and json.loads(out)["worst_view"].keys() == {"eye", "target"}


def test_a_time_limit_gives_a_whole_file_within_its_size(tmp_path):
    report = splatpack.compress(SCENE, tmp_path / "a.spk", size=15_000, refine=True, time_limit=1e-3)
    assert report.limited_by == "time_limit" and report.size <= 15_000
    assert len(splatpack.read(tmp_path / "a.spk")) == report.count and report.psnr > 20


@pytest.mark.parametrize("ending", ENDINGS)
def test_keep_all_keeps_the_unseen_too(ending, tmp_path):
    scene = SCENE.replace(opacities=np.where(np.arange(len(SCENE)) % 9, SCENE.opacities, -12))
    report = splatpack.compress(scene, tmp_path / f"a.{ending}", quality=33, keep_all=True, per_splat=True)
    assert report.count == len(scene) and set(report.splats.fate) == {"kept"}


@pytest.mark.parametrize("region_splats", [1000, 10_000])
def test_each_splat_is_accounted_for(region_splats, tmp_path, monkeypatch):
    tune(monkeypatch, region_splats=region_splats)
    scene = SCENE[np.random.default_rng(0).permutation(len(SCENE))]
    scene.positions[7], scene.opacities[100:400] = np.nan, -12
    report = splatpack.compress(scene, tmp_path / "a.spk", quality=33, per_splat=True)
    fate, bits = report.splats.fate, report.splats.bits
    assert fate[7] == "dropped" and set(fate[100:400]) == {"dropped"}
    kept, merged = np.count_nonzero(fate == "kept"), np.count_nonzero(fate == "merged")
    assert kept < report.count <= kept + merged // 2
    assert {name: round(own.sum() / 8) for name, own in bits.items()}.items() <= report.sections.items()
    assert not report.splats.total_bits[fate == "dropped"].any() and "splats" not in report.to_json()
    unmerged = splatpack.compress(scene, tmp_path / "b.spk", quality=33, merge=False, per_splat=True)
    assert np.count_nonzero(unmerged.splats.fate != "dropped") == unmerged.count


def test_weights_move_the_bits(tmp_path):
    left = SCENE.positions[:, 0] < np.median(SCENE.positions[:, 0])

    def share(weights):
        options = {"size": 20_000, "weights": weights, "per_splat": True, "force": True}
        bits = splatpack.compress(SCENE, tmp_path / "a.spk", **options).splats.total_bits
        return bits[left].sum() / bits.sum()

    assert share(np.where(left, 20, 1)) > share(np.ones(len(SCENE))) + 0.08
    report = splatpack.compress(SCENE, tmp_path / "c.spk", weights=left, per_splat=True)
    assert set(report.splats.fate[~left]) == {"dropped"} and report.size < 20_000
    with pytest.raises(OptionError, match="3,000 splats, but there are 5 weights"):
        splatpack.compress(SCENE, tmp_path / "b.spk", weights=np.ones(5))


def test_a_count_below_the_regions_is_refused(tmp_path, monkeypatch):
    tune(monkeypatch, region_splats=1000)
    with pytest.raises(LimitError, match="cannot be brought down to 2 splats"):
        splatpack.compress(SCENE, tmp_path / "a.spk", max_splats=2)


def test_an_input_that_is_smaller_already_is_said_to_be(tmp_path):
    splatpack.compress(SCENE, tmp_path / "a.spk", quality=30)
    notes = splatpack.compress(tmp_path / "a.spk", tmp_path / "a.compressed.ply").notes
    assert sum("already smaller" in note or "already compressed" in note for note in notes) == 2
