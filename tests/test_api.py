"""The Python API with file objects, and from threads and worker processes."""

import io
import multiprocessing
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import splatpack
from tests.support import random_splats, same_splats


def packed(seed):
    file = io.BytesIO()
    splatpack.compress(random_splats(35_000, 1, seed), file, preset="chunked", sh="8bit", threads=2)
    assert len(splatpack.read(file)) == 35_000
    return file.getvalue()


@pytest.fixture(scope="module")
def expected():
    return [packed(seed) for seed in range(4)]


def test_calls_from_several_threads(expected):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(packed, range(4), timeout=120)) == expected


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_calls_from_workers_of_a_busy_parent(expected, method):
    with ThreadPoolExecutor(1) as busy, multiprocessing.get_context(method).Pool(2) as pool:
        own = busy.submit(packed, 3)
        assert [*pool.map_async(packed, range(3)).get(120), own.result()] == expected


def test_errors_scenes_and_reports_pickle(tmp_path):
    scene = random_splats(10)
    report = splatpack.write(tmp_path / "a.spk", scene)
    assert pickle.loads(pickle.dumps(report)) == report and same_splats(
        pickle.loads(pickle.dumps(scene)), scene
    )
    with pytest.raises(splatpack.SplatpackError) as caught:
        splatpack.write(tmp_path / "a.spk", scene)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("new_file", [io.BytesIO, tempfile.TemporaryFile, tempfile.NamedTemporaryFile])
def test_file_objects_stay_open_and_get_the_usual_format(new_file):
    scene = random_splats(100)
    with new_file() as small, new_file() as plain:
        assert splatpack.compress(scene, small, preset="lossless").format == "spk"
        assert splatpack.decompress(small, plain).format == "ply"
        assert same_splats(splatpack.read(plain), scene) and not small.closed


def test_blocks_add_up_to_the_scene_each_time(tmp_path):
    scene = random_splats(40_000, 0)
    splatpack.write(tmp_path / "a.spk", scene)
    with splatpack.open(tmp_path / "a.spk") as source:
        for _ in range(2):
            blocks = list(source.blocks())
            assert len(blocks) > 1 and same_splats(splatpack.Splats.concatenate(blocks), scene)


def test_the_library_prints_nothing_and_leaves_its_input_alone(tmp_path, capfd):
    scene = random_splats(300)
    for array in scene.arrays:
        array.flags.writeable = False
    report = splatpack.convert(scene, tmp_path / "a.splat", edits=splatpack.Edits(scale=(2.0,)))
    assert report.notes and capfd.readouterr() == ("", "") and same_splats(scene, random_splats(300))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda scene: splatpack.write(scene, "a.ply"), "location first"),
        (lambda scene: splatpack.write(io.BytesIO(), scene), "does not tell the format"),
        (lambda scene: splatpack.write(io.StringIO(), scene, "ply"), "binary file"),
        (lambda scene: splatpack.compress(scene), "name the output"),
        (
            lambda scene: splatpack.compress(scene, io.BytesIO(), qualty=40),
            "^compress has no keyword 'qualty'; did you mean quality",
        ),
        (lambda scene: splatpack.convert(scene, "a.spz", min_opacity=0.1), r"edits=Edits\(min_opacity="),
        (lambda scene: splatpack.write("a.spz", scene, versoin=3), "^write has no keyword .* mean version"),
        (lambda scene: splatpack.write("a.ply", scene, version=3), "writing ply has no option 'version'"),
        (lambda scene: splatpack.write("a.ply", scene, spz_version=3), "`spz_version` is for spz output"),
        (lambda scene: splatpack.compare(scene, scene, camera=[]), "^compare has no keyword .* mean cameras"),
        (lambda scene: splatpack.draw(scene, "a.png", thread=1), "^draw has no keyword .* mean threads"),
        (lambda scene: splatpack.compress(scene, "a.spk", refine_steps=0), "^`refine_steps` must be"),
        (lambda scene: splatpack.compress(scene, "a.spk", weights=[1, -1, 1]), "none below 0"),
        (lambda scene: splatpack.verify("a.spk", level=1), "^verify has no keyword 'level'"),
        (lambda scene: splatpack.read("a.spk", taken=1), "no reader has an option"),
        (lambda scene: splatpack.compress("a.spk", scene), "scene first"),
        (lambda scene: splatpack.read(io.StringIO("ply")), "binary file"),
        (lambda scene: splatpack.read(b"ply"), "<bytes>: does not start like"),
        (lambda scene: splatpack.convert([], io.BytesIO()), "no input"),
        (lambda scene: scene.replace(opacities=scene.opacities[1:]), "opacities has shape"),
    ],
)
def test_a_mistaken_call_says_what_is_wrong(call, cause):
    with pytest.raises(splatpack.SplatpackError, match=cause):
        call(random_splats(3))


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    splatpack.write("~/run/a.ply", random_splats(3))
    assert [path.name for path in tmp_path.iterdir()] == ["home"] and len(splatpack.read("~/run")) == 3


def test_a_codec_is_never_dropped_or_assumed_in_silence():
    scene, codec = random_splats(50, 1), splatpack.Codec.preset("chunked")
    with pytest.raises(splatpack.OptionError, match="not both"):
        splatpack.compress(scene, io.BytesIO(), preset="half", codec=codec)
    assert splatpack.compress(scene[:0], io.BytesIO(), codec=None).preset == "adaptive"
    splatpack.compress(scene, file := io.BytesIO(), codec=codec, sh="none")
    assert splatpack.read(file).sh_degree == 0


def test_a_box_to_read_and_a_box_to_crop_both_apply(tmp_path):
    scene, edits = random_splats(200, 0), splatpack.Edits(box=(0, -1, -1, 1, 1, 1))
    splatpack.write(tmp_path / "a.spk", scene)
    options = {"box": (-1, 0, -1, 1, 1, 1)}
    report = splatpack.convert(tmp_path / "a.spk", tmp_path / "a.ply", edits=edits, read_options=options)
    assert report.count == (scene.positions[:, :2] >= 0).all(axis=1).sum()
