import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

import splatpack
from splatpack.edit.sources import MappedSource
from splatpack.errors import FormatError, LimitError, OptionError, OutputError
from splatpack.formats.sog import fit as sog_fit
from splatpack.formats.sog import images as sog_images
from splatpack.scene import Metadata
from splatpack.source import MemorySource
from tests.interop.agreement import Tolerance, assert_same, matched
from tests.interop.cases import LOSS, scene
from tests.support import random_splats, shared


def webp(pixels):
    Image.fromarray(np.asarray(pixels, np.uint8)).save(
        data := io.BytesIO(), "WEBP", lossless=True, exact=True
    )
    return data.getvalue()


@pytest.fixture
def loose(tmp_path):
    splatpack.write(tmp_path / "sog/meta.json", scene(1, 100))
    return tmp_path / "sog/meta.json"


def edit(path, key, value):
    """Set a dotted key of a JSON file, or with None remove it."""
    owner = meta = json.loads(path.read_text())
    *parents, last = key.split(".")
    for parent in parents:
        owner = owner[parent]
    owner.pop(last) if value is None else owner.update({last: value})
    path.write_text(json.dumps(meta))


def bundle(loose, method=zipfile.ZIP_STORED, folder=""):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for file in loose.parent.iterdir():
            archive.write(file, folder + file.name)
    return data


def colour_error(back, source):
    """As the option defines it, with the writer's own weights."""
    weights = sog_fit.visual_weights(source, np.quantile(sog_fit.log_areas(source), 0.97))
    squares = np.square(matched(back, source).sh_rest - source.sh_rest).sum(axis=(1, 2))
    return 255 * np.sqrt(np.average(squares, weights=weights) / (12 * np.pi))


def test_a_real_sog_is_near_the_ply_that_it_was_made_from():
    ply, sog = (splatpack.read(shared(f"samples/leica-sofort-top8192.{end}")) for end in ("ply", "sog"))
    assert_same(matched(sog, ply), ply, Tolerance(1e-4, 0.2, 2.0, 0.004, 0.03, 0.05))


def test_a_folder_stands_for_its_index():
    with splatpack.open(shared("samples/logo-sog-v1")) as source:
        assert (source.header.details["version"], source.header.sh_degree) == (1, 0)


def test_version_1_with_sh_by_the_formulas(tmp_path):
    palette = np.full((1, 192, 4), 255)
    palette[0, 3:6, :3] = [[0, 51, 102], [153, 204, 255], [17, 34, 68]]
    images = {"l": [255, 0, 0, 255], "u": [255, 0, 0, 255], "q": [128, 128, 128, 254], "s": [0, 51, 255, 255]}
    images |= {"c": [255, 0, 51, 204], "labels": [1, 0, 0, 255]}
    for name, pixel in images.items():
        (tmp_path / name).write_bytes(webp([[pixel]]))
    (tmp_path / "palette").write_bytes(webp(palette))
    meta = {
        "means": {"shape": [1, 3], "mins": [-1, -2, 0], "maxs": [1, 2, 0], "files": ["l", "u"]},
        "scales": {"mins": [-5, -5, -9], "maxs": [0, 0, -2], "files": ["s"]},
        "quats": {"files": ["q"]},
        "sh0": {"mins": [-1, -1, 0, -5], "maxs": [1, 1, 5, 5], "files": ["c"]},
        "shN": {"mins": -1, "maxs": 1.55, "files": ["palette", "labels"]},
    }
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    sh = palette[:, 3:6, :3].transpose(0, 2, 1) / 100 - 1
    right = splatpack.Splats(
        [[np.e - 1, 1 - np.e**2, 0]], [[-5, -4, -2]], [[0, 0, 1, 0]], [3], [[1, -1, 1]], sh
    )
    assert_same(splatpack.read(tmp_path), right, Tolerance(degrees=0.6))


def test_the_files_are_what_every_reader_needs(tmp_path):
    splatpack.write(tmp_path / "a.sog", scene(2, 1000))
    with zipfile.ZipFile(tmp_path / "a.sog") as archive:
        meta = json.loads(archive.read("meta.json"))
        sizes = {name: Image.open(archive.open(name)).size for name in archive.namelist()[:-1]}
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
    assert (meta["version"], meta["count"], meta["shN"]["bands"]) == (2, 1000, 2)
    assert [len(meta[key]["codebook"]) for key in ("scales", "sh0", "shN")] == [256] * 3
    assert sizes.pop("shN_centroids.webp") == (512, 1)
    assert set(sizes.values()) == {(32, 32)}


def test_the_palette_is_the_smallest_that_meets_the_colour_error(tmp_path):
    source = random_splats(6000, 1)
    for wanted in (7, 5):
        splatpack.write(path := tmp_path / f"{wanted}.sog", source, colour_error=wanted)
        assert 0.95 * wanted < colour_error(splatpack.read(path), source) < 1.02 * wanted


def test_the_colour_error_holds_for_splats_outside_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sog_fit, "_SAMPLE_ROWS", 3000)
    source = random_splats(30_000, 1)
    splatpack.write(tmp_path / "a.sog", source, colour_error=5)
    assert colour_error(splatpack.read(tmp_path / "a.sog"), source) < 1.03 * 5


def test_palette_size_and_weights(tmp_path):
    source, weights = random_splats(2000, 1), np.full(2000, 1e-6)
    source.positions[0], weights[5:10] = np.nan, 1  # Weights follow their rows past a dropped one.
    splatpack.write(tmp_path / "a.sog", source, palette_size=20, weights=weights, order="keep")
    back = splatpack.read(tmp_path / "a.sog")
    assert len(np.unique(back.sh_rest, axis=0)) == 20
    np.testing.assert_allclose(back.sh_rest[4:9], source.sh_rest[5:10], atol=0.003)


def test_order_and_effort_change_no_value(tmp_path):
    source, scenes = scene(1, 900), []
    for number, options in enumerate(
        [{"order": "keep"}, {}, {"order": "grid"}, {"effort": 0}, {"effort": 2}]
    ):
        splatpack.write(tmp_path / f"{number}.sog", source, **options)
        scenes.append(splatpack.read(tmp_path / f"{number}.sog"))
    assert_same(scenes[0], source, LOSS["sog"])
    assert not np.array_equal(scenes[1].positions, scenes[2].positions)
    for other in scenes[1:]:
        assert_same(matched(other, source), scenes[0])


def test_a_second_generation_loses_nothing_more(tmp_path):
    splatpack.write(tmp_path / "a.sog", scene(0, 3000))
    splatpack.convert(tmp_path / "a.sog", tmp_path / "b.sog")
    first, second = splatpack.read(tmp_path / "a.sog"), splatpack.read(tmp_path / "b.sog")
    assert_same(matched(second, first), first, Tolerance(degrees=1.0))


def test_the_colour_of_a_clear_splat_survives(tmp_path):
    source = scene(0, 50).replace(opacities=np.full(50, -20))
    splatpack.write(tmp_path / "a.sog", source)
    assert_same(matched(splatpack.read(tmp_path / "a.sog"), source), source, LOSS["sog"])


def test_version_3_keeps_comments_and_columns_of_every_type(tmp_path):
    random = np.random.default_rng(0)
    extras = {
        kind: random.uniform(0, 250, 80).astype(kind) for kind in ("u1", "u2", "u4", "f2", "f4", "i2", "?")
    }
    source = scene(0, 80).replace(extras=extras, meta=Metadata(comments=('a "quoted" é',)))
    assert not splatpack.write(tmp_path / "a.sog", source, version=3).notes
    back = matched(splatpack.read(tmp_path / "a.sog"), source)
    assert back.meta.comments == source.meta.comments
    for name, column in extras.items():
        np.testing.assert_array_equal(back.extras[name], column)


def test_opacity_above_one_is_clamped_with_a_note(tmp_path):
    splatpack.write(path := tmp_path / "meta.json", scene(0, 1), version=3)
    (tmp_path / "sh0.webp").write_bytes(webp(np.full((4, 4, 4), 255)))
    edit(path, "opacity", {"max": 1.5625})
    with splatpack.open(path) as source:
        assert source.header.notes == ("Clamped opacities above 1.",)
        assert expit(source.read().opacities) == pytest.approx(1, abs=1e-4)


def test_coarse_positions_are_reported(tmp_path):
    source = scene(0, 300)
    report = splatpack.write(tmp_path / "a.sog", source.replace(positions=source.positions * 2000))
    assert "16-bit positions" in report.notes[0]


def test_a_scene_far_out_in_float32_is_refused(tmp_path):
    source = scene(0, 300)
    source = source.replace(positions=source.positions + 5000)
    source.positions[0] = -5000
    with pytest.raises(LimitError, match="`recentre`"):
        splatpack.write(tmp_path / "a.sog", source)
    assert not list(tmp_path.iterdir())


def test_loose_images_do_not_replace_files_without_force(tmp_path):
    (tmp_path / "quats.webp").write_text("mine")
    with pytest.raises(OutputError, match="force=True"):
        splatpack.write(tmp_path / "meta.json", scene(0, 10))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "options",
    [
        {"version": 1},
        {"palette_size": 0},
        {"palette_size": 65_537},
        {"palette_size": 2.5},
        {"colour_error": -1},
        {"colour_error": "low"},
        {"effort": 5},
        {"order": "hilbert"},
        {"weights": [1, 2]},
    ],
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(OptionError):
        splatpack.write(tmp_path / "a.sog", scene(1, 10), **options)


def test_bundles_as_other_tools_zip_them(loose):
    assert_same(splatpack.read(bundle(loose, zipfile.ZIP_DEFLATED, "my scene/")), splatpack.read(loose))


def test_habits_of_other_writers(loose):
    right = splatpack.read(loose)
    levels = json.loads(loose.read_text())["scales"]["codebook"]
    edit(loose, "scales.codebook", [None, *levels[1:]])
    edit(loose, "shN.bands", None)
    edit(loose, "shN.count", None)
    edit(loose, "antialias", True)
    loose.write_text(loose.read_text(), "utf-8-sig")
    back = splatpack.read(loose)
    assert back.meta.mode == "antialiased"
    assert_same(back, right, Tolerance(log_scale=levels[1] - levels[0] + 0.02))


def test_a_label_past_the_palette_means_no_sh(loose):
    loose.with_name("shN_labels.webp").write_bytes(webp(np.full((12, 12, 4), 255)))
    assert not splatpack.read(loose).sh_rest.any()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", 4, "version 4"),
        ("count", 10**12, "count is"),
        ("count", 10**8, "no real scene"),
        ("count", 145, "does not fit"),
        ("count", -1, "count is"),
        ("means.mins", [0, 0], "means.mins"),
        ("means.maxs", [0, 0, 1e9], "means.maxs"),
        ("scales.codebook", [0] * 257, "257 entries"),
        ("sh0.codebook", ["a"], "sh0.codebook"),
        ("quats", None, "quats is missing"),
        ("quats.files", [], "quats.files"),
        ("quats.files", ["gone.webp"], "gone.webp"),
        ("quats.files", ["meta.json"], "not a readable WebP"),
        ("shN.bands", 2, "not as wide"),
        ("shN.count", 65, "fewer entries"),
    ],
)
def test_a_wrong_index_is_refused(loose, key, value, message):
    edit(loose, key, value)
    for location in (loose, bundle(loose)):
        with pytest.raises(FormatError, match=message):
            splatpack.read(location)


@pytest.mark.parametrize(
    "name", ["../quats.webp", "a/../../quats.webp", "..\\quats.webp", "{}/quats.webp", "file://{}/quats.webp"]
)
def test_an_image_outside_the_folder_is_refused(loose, tmp_path, name):
    loose.with_name("quats.webp").rename(tmp_path / "quats.webp")
    edit(loose, "quats.files", [name.format(tmp_path)])
    with pytest.raises(FormatError, match="outside its folder"):
        splatpack.read(loose)
    with pytest.raises(FormatError, match="not in the archive"):
        splatpack.read(bundle(loose))


def test_an_image_bomb_is_refused_before_it_is_decoded(loose):
    data = bytearray(webp(np.zeros((1, 1, 4))))
    data[21:25] = (9000 | 9000 << 14).to_bytes(4, "little")  # The size field of a lossless WebP.
    loose.with_name("quats.webp").write_bytes(data)
    with pytest.raises(FormatError, match="9001 × 9001"):
        splatpack.read(loose)


@pytest.mark.parametrize("member", ["meta.json", "quats.webp"])
def test_a_zip_bomb_is_refused_in_little_memory(loose, member):
    with loose.with_name(member).open("ab") as file:
        file.truncate(100 << 20)
    data = bundle(loose, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    with pytest.raises(FormatError, match="far more than it can need"):
        splatpack.read(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 << 20


def test_zip_methods_without_a_bound_are_refused(loose):
    with pytest.raises(FormatError, match="ZIP method 12"):
        splatpack.read(bundle(loose, zipfile.ZIP_BZIP2))


def test_images_that_wait_on_disk_give_the_same_file_and_scene(tmp_path, monkeypatch):
    source = scene(1, 3000)
    splatpack.write(tmp_path / "a.sog", source)
    right = splatpack.read(tmp_path / "a.sog")
    start = sog_images.Pixels.__init__
    monkeypatch.setattr(sog_images.Pixels, "__init__", lambda self, total: start(self, 1 << 60))
    splatpack.write(tmp_path / "b.sog", source)
    assert (tmp_path / "b.sog").read_bytes() == (tmp_path / "a.sog").read_bytes()
    assert_same(splatpack.read(tmp_path / "b.sog"), right)


@pytest.mark.parametrize("room", [0, 1 << 20, 1 << 28])
def test_the_input_is_read_once(monkeypatch, room):
    class Counted(MappedSource):
        passes = 0

        def parts(self):
            self.passes += 1
            return super().parts()

    monkeypatch.setattr("splatpack.formats.sog.writer._MOST_KEPT_BYTES", room)
    scene = random_splats(40_000, 0).replace(extras={"label": np.arange(40_000, dtype="u2")})
    scene.positions[:17_000] = np.nan
    source, files = Counted(MemorySource(scene), lambda block: block), (io.BytesIO(), io.BytesIO())
    for file, given in zip(files, (source, scene), strict=True):
        splatpack.write(file, given, "sog", version=3)
    assert source.passes == 1
    assert files[0].getvalue() == files[1].getvalue()
