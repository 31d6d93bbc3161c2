"""The SPZ, SOG and compressed PLY encoders."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import splatpack
from splatpack.codec.sensitivity import COLOUR, Sensitivity
from splatpack.errors import LimitError, OptionError
from splatpack.optimize.encoders.base import Measured
from splatpack.runtime.outputs import Output
from splatpack.scene import Metadata
from tests.interop.agreement import Tolerance, assert_same
from tests.jobs.small_regions import SHRUNK
from tests.optimize.standard import PRICE, changed, fitted, measured, written
from tests.support import random_splats, rendered_psnr, run_cli, same_splats

NAMES = ["a.spz", "a.sog", "a.compressed.ply"]
CAMERAS = splatpack.demo_cameras(4, (160, 120))
LOOSE = Tolerance(position=0.002, log_scale=0.1, alpha=0.05, colour=0.2)


psnr = partial(rendered_psnr, cameras=CAMERAS)


@pytest.mark.parametrize(
    ("name", "degree", "options"),
    [
        *((name, degree, {}) for name in NAMES for degree in (0, 1, 3)),
        *((name, 3, {"pieces": 3}) for name in NAMES),
        ("a.spz", 4, {"sh_degree": 4}),
        ("a.spz", 3, {"version": 2}),
        ("a.spz", 3, {"version": 3, "axes": "RUB"}),
        ("a.spz", 3, {"axes": "LFU", "fractional_bits": 13, "effort": 3}),
        ("a.sog", 4, {"version": 3}),
    ],
)
def test_file_holds_what_was_graded_and_looks_right(tmp_path, name, degree, options):
    region = measured(degree)
    read, _ = written(tmp_path / name, region, **options)
    assert psnr(region.splats, read) > 38
    assert read.sh_degree == degree or name == "a.compressed.ply"


@pytest.mark.parametrize("name", NAMES)
def test_size_and_quality_follow_the_price(tmp_path, name):
    region = measured()
    results = [written(tmp_path / name, region, PRICE * 8.0**step) for step in range(1, 5)]
    assert (np.diff([report.size for _, report in results]) < 0).all()
    assert (np.diff([psnr(region.splats, read) for read, _ in results]) < 0).all()


@pytest.mark.parametrize(("name", "ratio"), [("a.spz", 0.75), ("a.sog", 0.9), ("a.compressed.ply", 1.0)])
def test_beats_the_plain_writer(tmp_path, name, ratio):
    region = measured()
    plain = splatpack.write(tmp_path / f"plain{name}", region.splats)
    wanted = psnr(region.splats, splatpack.read(tmp_path / f"plain{name}"))
    trials = (written(tmp_path / name, region, PRICE * 0.5**step) for step in range(-3, 12))
    size = next(report.size for read, report in trials if psnr(region.splats, read) >= wanted)
    assert size < ratio * plain.size


@pytest.mark.parametrize("mode", ["antialiased", "2dgs"])
@pytest.mark.parametrize("name", NAMES)
def test_render_modes_survive(tmp_path, name, mode):
    region = measured(1, mode)
    read, _ = written(tmp_path / name, region)
    assert read.meta.mode == ("default" if (name, mode) == ("a.spz", "2dgs") else mode)
    assert psnr(region.splats, read) > 38
    assert mode != "2dgs" or read.log_scales[:, 2].max() <= -10


@pytest.mark.parametrize("name", NAMES)
def test_origin_is_kept_or_added(tmp_path, name):
    region = changed(measured(), meta=Metadata(origin=(0.3, -0.2, 0.1)))
    assert psnr(region.splats, written(tmp_path / name, region)[0]) > 38


@pytest.mark.parametrize("name", NAMES[:2])
def test_far_scene_is_refused(tmp_path, name):
    with pytest.raises(LimitError, match="`recentre`"):
        fitted(tmp_path / name, changed(measured(), meta=Metadata(origin=(1e6, 0.0, 0.0))))


@pytest.mark.parametrize("name", NAMES)
def test_outliers_and_extreme_values_spare_the_rest(tmp_path, name):
    region = measured()
    scene = region.splats[np.arange(len(region.splats))]
    rows = np.argsort(region.sensitivity.opacity)[-900::100]
    scene.positions[rows[:3]], scene.log_scales[rows[:3]] = -1e4 * np.eye(3), 3
    scene.log_scales[rows[3], 1], scene.rotations[rows[4]] = -np.inf, 0
    scene.opacities[rows[5:7]] = np.inf, -np.inf
    scene.opacities[rows[7]], scene.sh_dc[rows[7]], scene.sh_rest[rows[7]] = -20, 1e30, -1e30
    usual, plain = written(tmp_path / name, region)
    read, report = written(tmp_path / name, Measured(scene, region.sensitivity))
    assert psnr(scene, read) > psnr(region.splats, usual) - 2
    assert report.size < 1.1 * plain.size
    assert name == "a.sog" or any("Clipped" in note and "SH values" in note for note in report.notes)


@pytest.mark.parametrize("name", NAMES[:2])
def test_best_is_about_as_good_as_the_plain_writer(tmp_path, name):
    region = measured(0)
    splatpack.write(tmp_path / f"plain{name}", region.splats)
    read, _ = written(tmp_path / name, region, PRICE * 1e-8)
    assert psnr(region.splats, read) > psnr(region.splats, splatpack.read(tmp_path / f"plain{name}")) - 0.5


def test_palette_size_is_a_limit_over_all_regions(tmp_path):
    written(tmp_path / "a.sog", measured(), PRICE / 64, pieces=3, palette_size=20)
    with splatpack.open(tmp_path / "a.sog") as source:
        assert 10 < source.header.details["palette"] <= 20


@pytest.mark.parametrize("name", NAMES)
def test_settled_geometry_repeats_whatever_the_appearance(tmp_path, name):
    encoder, (region,) = fitted(tmp_path / name, measured())
    splats, weights = region.splats, region.sensitivity.rows.copy()
    weights[:, COLOUR] *= 3
    other = splats.replace(opacities=-splats.opacities, sh_dc=-splats.sh_dc, sh_rest=-splats.sh_rest)
    first = encoder.encode(region, PRICE)
    second = encoder.encode(Measured(other, replace(region.sensitivity, rows=weights, settled=True)), PRICE)
    assert np.array_equal(first.rows, second.rows)
    assert all(map(np.array_equal, first.decoded.arrays[:3], second.decoded.arrays[:3]))


@pytest.mark.parametrize("name", NAMES[:2])
def test_settled_splats_with_equal_sh_share_a_new_entry(tmp_path, name):
    encoder, (region,) = fitted(tmp_path / name, measured())
    entries = np.random.default_rng(0).normal(0, 0.03, (5, 3, 15)) * (np.arange(5) > 0)[:, None, None]
    sh_rest = entries[np.arange(len(region.splats)) % 5]
    settled = Measured(region.splats.replace(sh_rest=sh_rest), replace(region.sensitivity, settled=True))
    decoded, rows, _ = encoder.encode(settled, PRICE)
    assert len(np.unique(decoded.sh_rest, axis=0)) == 5
    assert np.abs(decoded.sh_rest - sh_rest[rows]).mean() < 0.005


@pytest.mark.parametrize("name", NAMES[:2])
def test_settled_splats_keep_the_entries_that_they_have(tmp_path, name):
    encoder, (region,) = fitted(tmp_path / name, measured())
    entries = encoder.palette.ladder.values(encoder.palette.entries)
    sh_rest = entries[np.arange(len(region.splats)) % len(entries)]
    settled = Measured(region.splats.replace(sh_rest=sh_rest), replace(region.sensitivity, settled=True))
    decoded, rows, payload = encoder.encode(settled, PRICE)
    assert np.array_equal(decoded.sh_rest, sh_rest[rows]) and not len(payload.own)


@pytest.mark.parametrize("count", [1, 2, 257])
@pytest.mark.parametrize("name", NAMES)
def test_tiny_scenes_at_one_point_that_nothing_sees(tmp_path, name, count):
    scene = random_splats(count).replace(positions=np.ones((count, 3)))
    unseen = Sensitivity(np.zeros((count, 16), np.float32), np.zeros((count, 64), np.uint8))
    read, _ = written(tmp_path / name, Measured(scene, unseen))
    assert 1 <= len(read) <= count and np.isfinite(read.positions).all()


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("name", NAMES)
def test_compress_takes_empty_and_single_scenes(tmp_path, small_regions, name, count):
    scene = random_splats(count).replace(opacities=np.ones(count))
    splatpack.compress(scene, tmp_path / name)
    assert_same(
        *(
            own.replace(rotations=scene.rotations, log_scales=np.sort(own.log_scales), sh_rest=scene.sh_rest)
            for own in (splatpack.read(tmp_path / name), scene)
        ),
        LOOSE,
    )


@pytest.fixture
def small_regions(monkeypatch):
    for name, value in SHRUNK.items():
        monkeypatch.setattr(name, value)


@pytest.mark.parametrize(
    ("name", "count", "limit"), [("a.spz", 1400, 15_000), ("a.sog", 1400, 18_000), (NAMES[2], 900, 12_000)]
)
def test_size_limit_is_filled_and_threads_change_nothing(tmp_path, small_regions, name, count, limit):
    scene = splatpack.demo_scene(count, 1)
    for threads in (1, 2):
        splatpack.compress(scene, tmp_path / f"{threads}{name}", size=limit, threads=threads)
    assert 0.97 * limit <= (tmp_path / f"1{name}").stat().st_size <= limit
    assert (tmp_path / f"1{name}").read_bytes() == (tmp_path / f"2{name}").read_bytes()


def test_loose_sog_equals_the_bundle(tmp_path):
    encoder, (region,) = fitted(tmp_path / "a.sog", measured())
    payloads = [encoder.encode(region, PRICE).payload]
    for name in ("a.sog", "meta.json"):
        with Output(tmp_path / name) as output:
            encoder.write(output, lambda: payloads)
    assert same_splats(splatpack.read(tmp_path / "a.sog"), splatpack.read(tmp_path / "meta.json"))


def test_quality_out_of_reach_gives_the_best_and_says_so(tmp_path, small_regions):
    splatpack.write(tmp_path / "in.ply", measured(1).splats[::5])
    status, _, notes = run_cli("compress", tmp_path / "in.ply", tmp_path / "a.spz", "--quality", 90)
    assert status == 0 and "out of reach" in notes
    assert psnr(measured(1).splats[::5], splatpack.read(tmp_path / "a.spz")) > 48


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [("a.spz", "sh_bits", 4), ("a.sog", "colour_error", 4), (NAMES[2], "order", "keep")],
)
def test_options_that_rate_control_settles_are_refused(tmp_path, name, option, value):
    with pytest.raises(OptionError, match=f"chooses {option} by itself"):
        splatpack.compress(random_splats(10), tmp_path / name, **{option: value})
