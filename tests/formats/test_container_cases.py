"""The awkward inputs that SOG, streamed SOG, glTF, CSV and NPZ must all get right."""

import io

import numpy as np
import pytest

import splatpack
from splatpack.errors import LimitError, SplatpackError
from splatpack.scene import Metadata, Splats
from tests.interop.agreement import EXACT, assert_same, differences, matched
from tests.interop.cases import LOSS, scene, up_to_degree
from tests.support import run_cli

SOG = LOSS["sog"]
TARGETS = {
    "sog2": ("a.sog", {}, SOG, 3),
    "sog3": ("a.sog", {"version": 3}, SOG, 4),
    "loose": ("meta.json", {}, SOG, 3),
    "streamed": ("lod-meta.json", {}, SOG, 3),
    "glb": ("a.glb", {}, EXACT, 3),
    "gltf": ("a.gltf", {}, EXACT, 3),
    "csv": ("a.csv", {}, EXACT, 4),
    "npz": ("a.npz", {}, EXACT, 4),
}
LOSSLESS = ("csv", "npz")
LOSSY = [name for name in TARGETS if name not in LOSSLESS]
SINGLE_FILES = ("sog2", "sog3", "glb", "npz")


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def save(target, tmp_path):
    """Gives the path and the report."""
    name, options, _, _ = TARGETS[target]
    path = tmp_path / "scène 1" / name
    return lambda splats, **more: (path, splatpack.write(path, splats, force=True, **options, **more))


def through(save, splats):
    return splatpack.read(save(splats)[0])


def only(*names):
    return pytest.mark.parametrize("target", names)


@pytest.mark.parametrize("degree", range(5))
def test_every_value_returns_to_its_slot(target, save, degree):
    source, (_, _, loss, most) = scene(degree, 400), TARGETS[target]
    path, report = save(source)
    assert_same(matched(splatpack.read(path), source), up_to_degree(source, min(degree, most)), loss)
    assert any("SH bands above degree 3" in note for note in report.notes) == (degree > most)
    assert report.size == sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 257])
def test_small_counts(target, save, count):
    source = scene(1, count)
    back = through(save, source)
    assert len(back) == count
    if count:
        assert_same(matched(back, source), source, TARGETS[target][2])


def test_all_splats_at_one_point(target, save):
    source = scene(1, 1)[np.zeros(3000, int)]
    assert_same(through(save, source), source, TARGETS[target][2])


def test_blocks_add_up_to_the_scene_on_any_number_of_threads(target, save):
    source = scene(1, 35_000)
    path, _ = save(source, threads=1)
    alone = splatpack.read(path)
    assert_same(matched(alone, source), source, TARGETS[target][2].but(log_scale=0.2))
    save(source, threads=3)
    with splatpack.open(path) as opened:
        blocks = list(opened.blocks())
    assert len(blocks) > 1
    for joined, whole in zip(Splats.concatenate(blocks).arrays, alone.arrays, strict=True):
        np.testing.assert_array_equal(joined, whole)


def test_infinities_are_valid_and_cost_their_neighbours_nothing(target, save):
    source = scene(1, 400)
    source.log_scales[0, 1], source.opacities[1:3], source.rotations[3] = -np.inf, (np.inf, -np.inf), 0
    assert_same(matched(through(save, source), source), source, TARGETS[target][2])


def test_colours_sh_and_quaternions_beyond_the_usual_ranges(target, save):
    source = scene(1, 60)
    source = source.replace(
        sh_dc=source.sh_dc * 9, sh_rest=source.sh_rest * 5, rotations=source.rotations * 1e3
    )
    source.rotations[::2, 0] = 1e-9
    assert_same(matched(through(save, source), source), source, TARGETS[target][2])


def with_nans():
    source = scene(1, 300)
    source.positions[0, 0] = source.sh_rest[7, 2, 1] = source.opacities[299] = np.nan
    return source


@only(*LOSSY)
def test_nan_rows_are_dropped_and_counted(target, save):
    path, report = save(with_nans())
    clean = with_nans()[np.setdiff1d(range(300), [0, 7, 299])]
    assert_same(matched(splatpack.read(path), clean), clean, TARGETS[target][2])
    assert report.notes == ["Dropped 3 splats with NaN or infinite values."]


@only(*LOSSY)
def test_nothing_but_nan_gives_an_empty_scene(save):
    assert len(through(save, with_nans()[:1])) == 0


@only(*LOSSLESS)
def test_lossless_output_keeps_nan_rows_and_extra_columns(save):
    extras = {"label": np.arange(300, dtype=np.int32) - 7, "time": np.linspace(1.7e9, 1.8e9, 300)}
    source = with_nans().replace(extras=extras)
    back = through(save, source)
    for ours, theirs in zip(
        [*back.arrays, *back.extras.values()], [*source.arrays, *extras.values()], strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_a_few_huge_far_splats_leave_the_object_alone(target, save):
    source = scene(1, 2000)
    far = scene(1, 4, seed=1)
    far = far.replace(
        positions=np.sign(far.positions) * 10_000 + far.positions * 99, log_scales=far.log_scales + 11
    )
    both = Splats.concatenate([far, source])
    found = differences(matched(through(save, both), both)[4:], source)
    # A SOG has one range for each axis. It is logarithmic, so that the object keeps 12 of its 16 bits.
    allowed = vars(TARGETS[target][2].but(position=1.5e-4))
    assert all(found[name] <= allowed[name] for name in allowed), found


@pytest.mark.parametrize("mode", ["antialiased", "2dgs"])
def test_the_mode_is_kept_or_said_to_be_lost(target, save, mode):
    source = scene(0, 300).replace(meta=Metadata(mode))
    if mode == "2dgs":
        source.log_scales[:, 2] = -np.inf
    path, report = save(source)
    back = splatpack.read(path)
    lost = target in ("glb", "gltf") or (target, mode) == ("csv", "antialiased")
    assert back.meta.mode == ("default" if lost else mode)
    assert any("flag" in note for note in report.notes) == lost
    assert_same(matched(back, source), source, TARGETS[target][2])


@only(*LOSSY)
def test_extra_columns_are_kept_or_said_to_be_lost(target, save):
    path, report = save(scene(0, 50).replace(extras={"label": np.arange(50, dtype=np.uint8)}))
    assert ("label" in splatpack.read(path).extras) == (target == "sog3")
    assert any("extra columns (label)" in note for note in report.notes) == (target != "sog3")


def test_a_survey_scene_keeps_its_detail_or_is_refused(target, save):
    source = scene(0, 300).replace(meta=Metadata(origin=(100_000.0, -4_500_000.0, 250.0)))
    if target not in (*LOSSLESS, "glb", "gltf"):
        with pytest.raises(LimitError, match="`recentre`"):
            save(source)
        return
    back = through(save, source)
    shift = np.subtract(back.meta.origin, source.meta.origin)
    assert_same(back.replace(positions=back.positions + shift), source)


@only(*SINGLE_FILES)
def test_file_objects(target):
    name, options, loss, _ = TARGETS[target]
    source, file = scene(1, 50), io.BytesIO()
    splatpack.write(file, source, name.partition(".")[2], **options)
    assert_same(matched(splatpack.read(file), source), source, loss)


@only(*SINGLE_FILES, "csv")
def test_content_tells_the_format_whatever_the_name(target, save):
    source = scene(1, 50)
    path, _ = save(source)
    assert_same(
        matched(splatpack.read(path.rename(path.with_name("A.PLY"))), source), source, TARGETS[target][2]
    )


@pytest.mark.parametrize("stride", [97, pytest.param(1, marks=pytest.mark.slow)])
@only(*LOSSY, "npz")
def test_any_file_cut_short_is_refused(save, stride):
    path, _ = save(scene(1, 5))
    for file in (file for file in path.parent.rglob("*") if file.is_file()):
        data = file.read_bytes()
        for length in {*range(0, len(data), stride), len(data) - 2}:
            file.write_bytes(data[:length])
            with pytest.raises(SplatpackError, match="scène 1"):
                splatpack.read(path)
        file.write_bytes(data)


@pytest.mark.parametrize("trials", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_damage_gives_a_scene_or_a_clean_error(save, trials):
    path, _ = save(scene(1, 5))
    files, random = (
        sorted(file for file in path.parent.rglob("*") if file.is_file()),
        np.random.default_rng(0),
    )
    refused = 0
    for _ in range(trials):
        file = files[random.integers(len(files))]
        data = file.read_bytes()
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.choice([random.integers(256), *b"0189-"])
        file.write_bytes(damaged)
        try:
            splatpack.read(path)
        except SplatpackError:
            refused += 1
        file.write_bytes(data)
    assert refused


@only(*SINGLE_FILES)
def test_the_command_gives_one_line_and_no_output_for_a_cut_file(save, tmp_path):
    path, _ = save(scene(1, 500))
    path.write_bytes(path.read_bytes()[:-99])
    status, _, error = run_cli("convert", path, tmp_path / "out.ply")
    assert status and error.count("\n") == 1 and path.name in error
    assert [file.name for file in tmp_path.iterdir()] == ["scène 1"]
