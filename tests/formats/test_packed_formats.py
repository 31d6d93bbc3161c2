"""The checks that compressed PLY, .splat, .ksplat and SPZ all pass."""

import io
import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit

import splatpack
from splatpack.errors import FormatError, LimitError, SplatpackError
from splatpack.scene import Metadata, Splats
from splatpack.source import PART_ROWS, MemorySource
from tests.formats.checks import assert_close, assert_same, decode, degrees_between, encode
from tests.interop.agreement import matched
from tests.support import random_splats, run_cli

BYTE_COLOUR = 1 / 510 / 0.28209479
SPZ = {"position": 2.0**-13, "scale": 1 / 32, "degrees": 0.3, "colour": 1 / 76.5, "sh": 1 / 16}
FLOATS = {"position": 0, "scale": 0, "degrees": 1e-4, "colour": BYTE_COLOUR, "sh": 0}
HALVES = {"position": 4e-5, "scale": 5e-4, "degrees": 0.06, "colour": BYTE_COLOUR, "sh": 2.5e-4}
CHUNKS = {"position": 1 / 1023, "scale": 3 / 1023, "degrees": 0.3, "colour": BYTE_COLOUR, "sh": 1 / 64}


@dataclass
class Kind:
    format: str
    options: dict
    max_degree: int
    bounds: dict
    """The largest errors on `random_splats`."""
    modes: tuple = ()

    def encode(self, scene, **options):
        return encode(scene, self.format, **self.options, **options)

    def round_trip(self, scene):
        data, notes = self.encode(scene)
        return decode(data, self.format), notes


KINDS = {
    "compressed PLY": Kind("compressed_ply", {}, 3, CHUNKS, ("antialiased", "2dgs")),
    "splat": Kind("splat", {}, 0, FLOATS | {"degrees": 1.8}),
    "ksplat 0": Kind("ksplat", {"level": 0}, 2, FLOATS),
    "ksplat 1": Kind("ksplat", {"level": 1}, 2, HALVES),
    "ksplat 2": Kind("ksplat", {"level": 2}, 2, HALVES | {"sh": 0.004}),
    "SPZ 2": Kind("spz", {"version": 2}, 4, SPZ | {"degrees": 8}, ("antialiased",)),
    "SPZ 3": Kind("spz", {"version": 3}, 4, SPZ, ("antialiased",)),
    "SPZ 4": Kind("spz", {"version": 4}, 4, SPZ, ("antialiased",)),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.mark.parametrize(
    ("count", "degree"), [(1, 3), (255, 0), (256, 1), (257, 2), (600, 4), (PART_ROWS + 77, 1)]
)
def test_a_round_trip_is_within_the_bounds(kind, count, degree):
    scene = random_splats(count, degree, seed=count)
    decoded, notes = kind.round_trip(scene)
    assert decoded.sh_degree == min(degree, kind.max_degree)
    assert (f"SH bands above degree {kind.max_degree}" in notes) == (degree > kind.max_degree)
    assert_close(matched(decoded, scene), scene, **kind.bounds)


@pytest.mark.parametrize("degree", [0, 2])
def test_no_splats(kind, degree):
    decoded, _ = kind.round_trip(random_splats(0, degree))
    assert (len(decoded), decoded.sh_degree) == (0, min(degree, kind.max_degree))


def test_all_splats_the_same(kind):
    scene = random_splats(1)[np.zeros(700, int)]
    assert_close(kind.round_trip(scene)[0], scene, **kind.bounds)


def test_rows_with_nan_are_dropped_and_counted(kind):
    scene = random_splats(300, 1)
    broken = [0, 7, 50, 255, 256, 299]
    for array, row in zip(scene.arrays, broken, strict=True):
        array[row : row + 1].reshape(-1)[-1] = np.nan
    scene.positions[9, 0] = np.inf
    decoded, notes = kind.round_trip(scene)
    kept = scene[np.delete(np.arange(300), [*broken, 9])]
    assert "Dropped 7 splats" in notes
    assert_close(matched(decoded, kept), kept, **kind.bounds)


def test_a_scene_of_nothing_but_nan_becomes_empty(kind):
    decoded, notes = kind.round_trip(random_splats(5).replace(opacities=np.full(5, np.nan)))
    assert len(decoded) == 0
    assert "Dropped 5 splats" in notes


def test_valid_infinities_and_a_zero_quaternion_cost_their_neighbours_nothing(kind):
    scene = random_splats(200, 0)
    scene.log_scales[0, 1], scene.opacities[1:3], scene.rotations[3] = -np.inf, (np.inf, -np.inf), 0
    decoded, notes = kind.round_trip(scene)
    decoded = matched(decoded, scene)
    assert not notes or notes.startswith("This is SPZ 4")
    assert decoded.log_scales[0, 1] <= -10
    assert np.allclose(expit(decoded.opacities[1:3]), [1, 0], atol=1e-7)
    assert degrees_between(decoded.rotations[3:4], [[1, 0, 0, 0]]) < 0.8
    # Compressed PLY must stretch one chunk's range of scales down to the flat axis.
    assert_close(decoded[4:], scene[4:], **kind.bounds | {"scale": max(kind.bounds["scale"], 0.006)})


def test_quaternions_of_any_length_with_w_near_zero(kind):
    scene = random_splats(400, 0)
    scene.rotations[:, 0] *= 1e-3
    scene.rotations[...] *= np.logspace(-20, 20, 400)[:, None]
    assert_close(matched(kind.round_trip(scene)[0], scene), scene, **kind.bounds)


def test_colour_and_sh_out_of_range_are_kept_or_counted(kind):
    scene = random_splats(3, 1)
    scene.sh_dc[0, :2], scene.sh_rest[1, 0] = (5, -5), (3, -3, 2)
    decoded, notes = kind.round_trip(scene)
    decoded = matched(decoded, scene)
    if kind.format == "compressed_ply":
        assert np.allclose(decoded.sh_dc[0, :2], [5, -5], atol=1e-5)
    else:
        assert "Clipped 2 colour values" in notes
    if kind.format == "spz":
        assert "Clipped 3 SH values" in notes
    elif kind.max_degree:
        assert np.allclose(decoded.sh_rest[1, 0], [3, -3, 2], atol=0.016)


def test_extreme_values_decode_finite_or_are_reported(kind):
    scene = random_splats(300, 1)
    scene.log_scales[0], scene.log_scales[1], scene.sh_rest[2], scene.sh_dc[3] = 200, -200, 3e38, -3e38
    decoded, notes = kind.round_trip(scene)
    assert len(decoded) == 300
    assert "scales" in notes
    assert all((array < np.inf).all() for array in decoded.arrays)


def test_a_few_huge_far_splats_leave_the_object_as_it_was(kind):
    near, far = random_splats(2000, 0), random_splats(6, 0, seed=1)
    far = far.replace(positions=np.vstack([np.eye(3), -np.eye(3)]) * 1e4, log_scales=far.log_scales + 8)
    decoded, _ = kind.round_trip(Splats.concatenate([near, far]))
    assert len(decoded) == 2006
    gaps = np.abs(near.positions[:, None] - decoded.positions).max(axis=2).min(axis=1)
    assert gaps.max() <= max(kind.bounds["position"], 2.0**-10)
    outermost = decoded[np.abs(decoded.positions).max(axis=1).argsort()[-6:]]
    seen_size = outermost.log_scales.mean() - np.log(np.linalg.norm(outermost.positions, axis=1)).mean()
    assert seen_size == pytest.approx(far.log_scales.mean() - np.log(1e4), abs=0.03)


def test_a_survey_scene_keeps_its_origin_or_is_refused(kind):
    scene = random_splats(300, 0).replace(
        meta=Metadata(origin=(500_000.25, 4_100_000.0, 80.0), crs="EPSG:32633")
    )
    if kind.format == "compressed_ply":
        decoded, notes = kind.round_trip(scene)
        assert decoded.meta == scene.meta
        assert "relative to" in notes
        assert_close(matched(decoded, scene), scene, **kind.bounds)
    else:
        with pytest.raises(LimitError, match="`recentre`"):
            kind.encode(scene)


def test_floats_far_from_the_origin_do_not_wrap(kind):
    scene = random_splats(50, 0)
    scene = scene.replace(positions=scene.positions + 100_000)
    if kind.format == "spz":
        with pytest.raises(LimitError, match="`recentre`"):
            kind.encode(scene)
    else:
        assert np.array_equal(matched(kind.round_trip(scene)[0], scene).positions, scene.positions)


def test_a_near_origin_is_added_to_the_positions(kind):
    scene = random_splats(50, 0).replace(meta=Metadata(origin=(30.0, 0.0, -7.0)))
    decoded, _ = kind.round_trip(scene)
    world = [np.sort(each.positions + each.meta.origin, axis=0) for each in (decoded, scene)]
    assert np.allclose(*world, atol=1e-3)


@pytest.mark.parametrize("mode", ["antialiased", "2dgs"])
def test_the_render_mode_is_kept_or_its_loss_told(kind, mode):
    scene = random_splats(20, 0).replace(meta=Metadata(mode))
    scene.log_scales[:, 2] = -np.inf if mode == "2dgs" else -4
    decoded, notes = kind.round_trip(scene)
    assert decoded.meta.mode == (mode if mode in kind.modes else "default")
    assert ("flag" in notes) == (mode not in kind.modes)
    assert decoded.log_scales[:, 2].max() <= (-10 if mode == "2dgs" else -3.9)


def test_extra_columns_are_named_when_left_out_and_a_mip_filter_is_fused(kind):
    scene = random_splats(20, 0).replace(extras={"label": np.arange(20), "filter_3D": np.full(20, 0.02)})
    decoded, notes = kind.round_trip(scene)
    assert "extra columns (label)" in notes
    assert_close(matched(decoded, scene), scene.fuse_filter(), **kind.bounds)


def test_every_truncation_is_refused(kind):
    data, _ = kind.encode(random_splats(3, 1))
    for length in range(len(data)):
        # Whole .splat records are a valid file, and most of a .ksplat's header is padding.
        if (kind.format == "splat" and length % 32 == 0) or (
            kind.format == "ksplat" and 64 < length < 5100 and length % 97
        ):
            continue
        with pytest.raises(FormatError):
            decode(data[:length], kind.format)


@pytest.mark.filterwarnings("error")
def test_damage_anywhere_gives_a_scene_or_a_clean_error(kind):
    data = np.frombuffer(kind.encode(random_splats(4, 1))[0], np.uint8)
    rng, refused = np.random.default_rng(0), 0
    places = np.r_[:44, 4096:4140, 5120 : len(data)] if kind.format == "ksplat" else np.arange(len(data))
    for _ in range(200):
        damaged = data.copy()
        damaged[rng.choice(places, 2)] = rng.choice([0, 127, 255, rng.integers(256)], 2)
        try:
            assert len(decode(damaged.tobytes(), kind.format)) <= 4
        except SplatpackError as error:
            refused += "\n" not in str(error)
    assert refused


class Ragged(MemorySource):
    def parts(self):
        cuts = [0, 1, 1, 258, 9001, len(self.scene)]
        return (lambda rows=slice(*pair): self.scene[rows] for pair in pairwise(cuts))


def test_the_bytes_depend_on_neither_blocks_nor_threads_nor_memory(kind):
    scene = random_splats(2 * PART_ROWS + 301, 1)
    data, _ = kind.encode(scene, threads=1)
    assert kind.encode(Ragged(scene), threads=3, memory="1MB")[0] == data
    with splatpack.open(io.BytesIO(data), kind.format) as source:
        blocks = list(source.blocks())
        assert len(blocks) == 3
        assert_same(Splats.concatenate(blocks), source.read())


def test_the_byte_budget_adds_up_and_is_the_same_when_read(kind):
    file = io.BytesIO()
    written = splatpack.write(file, random_splats(5000, 2), kind.format, **kind.options).sections
    stats = splatpack.info(file, stats=True, format=kind.format).stats
    assert stats.sections_stored
    assert sum(written.values()) == sum(stats.sections.values()) == len(file.getvalue())
    # Deflate's streams end in the middle of a byte, and the next one's code table follows.
    slack = 120 if kind.options.get("version", 4) < 4 else 0
    for name, size in written.items():
        assert abs(stats.sections.get(name, 0) - size) <= slack, name


def test_a_file_is_known_by_content_unless_it_has_no_signature(kind, tmp_path):
    path = tmp_path / ("scène one.SPLAT" if kind.format == "splat" else "scène one.bin")
    path.write_bytes(kind.encode(random_splats(9))[0])
    status, out, _ = run_cli("info", path, "--json")
    assert (status, json.loads(out)["format"], json.loads(out)["count"]) == (0, kind.format, 9)


def test_a_cut_file_gives_one_line_and_no_output(kind, tmp_path):
    path = tmp_path / f"cut.{kind.format}"
    path.write_bytes(kind.encode(random_splats(900))[0][:-9])
    status, _, err = run_cli("convert", path, tmp_path / "out.ply")
    assert status != 0
    assert err.count("\n") == 1 and path.name in err and "cut short" in err
    assert list(tmp_path.iterdir()) == [path]
