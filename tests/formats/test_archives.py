"""Scenes inside gzip, zstd and ZIP, formats that are only named, and formats of plugins."""

import gzip
import io
import json
import sys
import zipfile

import pytest
import zstandard

import splatpack
from splatpack.formats import registry
from splatpack.formats.registry import Format
from tests.support import contents, files_in, random_splats, run_cli, same_splats

SCENE = random_splats(300, 1)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


PACKERS = {
    ".gz": lambda name, data: gzip.compress(data),
    ".zst": lambda name, data: zstandard.compress(data[:99]) + zstandard.compress(data[99:]),
    ".zip": lambda name, data: zipped(
        {f"x/{name}": data, f"__MACOSX/x/._{name}": "", "log.csv": "step,loss"}
    ),
    ".gz.zip": lambda name, data: zipped({f"{name}.gz": gzip.compress(data)}, zipfile.ZIP_STORED),
}


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize("name", ["a.ply", "a.splat", "a.spz", "a.sog", "a.spk"])
def test_a_packed_scene_reads_like_the_plain_one(tmp_path, name, packing):
    splatpack.write(name, SCENE)
    packed = tmp_path / (name + packing)
    packed.write_bytes(PACKERS[packing](name, (tmp_path / name).read_bytes()))
    assert same_splats(splatpack.read(packed), splatpack.read(name))
    assert splatpack.info(packed).size == packed.stat().st_size
    with pytest.raises(splatpack.OutputError, match="also the input"):
        splatpack.convert(packed, packed, format="ply", force=True)


def test_a_packed_scene_gives_its_output_the_plain_name(tmp_path):
    splatpack.write(file := io.BytesIO(), SCENE, format="ply")
    (tmp_path / "a.ply.gz").write_bytes(gzip.compress(file.getvalue()))
    (tmp_path / "b.zip").write_bytes(zipped({"scene.ply": file.getvalue()}))
    for name in "a.ply.gz", "b.zip":
        assert run_cli("compress", name, "--preset", "lossless")[0] == 0
    assert files_in(tmp_path) == ["a.ply.gz", "a.spk", "b.spk", "b.zip"]


def test_spz_2_inside_zstd_and_bytes(tmp_path):
    splatpack.write("a.spz", SCENE, version=2)
    data = (tmp_path / "a.spz").read_bytes()
    (tmp_path / "b.spz").write_bytes(zstandard.compress(gzip.decompress(data)))
    for other in "b.spz", data, bytearray(data), memoryview(data):
        assert same_splats(splatpack.read(other), splatpack.read("a.spz"))
    assert splatpack.convert([data, data], "c.ply").count == 2 * len(SCENE)


@pytest.mark.parametrize("separator", ["/", "\\"])
@pytest.mark.parametrize("index", ["lod-meta.json", "meta.json", "a.gltf"])
def test_a_zipped_folder_is_the_whole_scene(tmp_path, monkeypatch, index, separator):
    splatpack.write(f"site/{index}", SCENE)
    if index == "lod-meta.json":
        two_parts_and_a_coarse_level(tmp_path / "site")
    files = {
        f"my site/{name}".replace("/", separator): data for name, data in contents(tmp_path / "site").items()
    }
    (tmp_path / "site.zip").write_bytes(zipped(files))
    whole = splatpack.read(f"site/{index}")
    assert len(whole) >= len(SCENE) and same_splats(splatpack.read("site.zip"), whole)
    assert same_splats(splatpack.read(zipped(files)), whole)


def two_parts_and_a_coarse_level(folder):
    for name, count in ("0_1", 50), ("1_0", 20):
        splatpack.write(folder / name / "meta.json", random_splats(count, 1, count))
    splatpack.write(folder / "environment.sog", random_splats(7, 0))
    runs = [
        {"0": {"file": 0, "count": len(SCENE)}},
        {"0": {"file": 1, "count": 50}, "1": {"file": 2, "count": 20}},
    ]
    names = [f"{name}/meta.json" for name in ("0_0", "0_1", "1_0")]
    tree = {"children": [{"lods": lods} for lods in runs]}
    (folder / "lod-meta.json").write_text(json.dumps({"lodLevels": 2, "filenames": names, "tree": tree}))


def test_a_streamed_sog_has_one_size_that_of_its_files(tmp_path):
    splatpack.write("site/lod-meta.json", SCENE)
    two_parts_and_a_coarse_level(tmp_path / "site")
    total = sum(map(len, contents(tmp_path / "site").values()))
    assert splatpack.info("site").size == splatpack.info("site", stats=True).size == total


def test_replacing_a_loose_sog_removes_its_images_and_no_others(tmp_path):
    splatpack.write("meta.json", SCENE)
    (tmp_path / "blind_7.webp").write_bytes(b"mine")
    splatpack.write("meta.json", random_splats(9, 0), force=True)
    assert (tmp_path / "blind_7.webp").exists() and not list(tmp_path.glob("shN*"))


@pytest.mark.parametrize("packing", [".gz", ".zst", ".zip"])
def test_a_cut_anywhere_is_refused_even_where_the_format_has_no_count(tmp_path, packing):
    splatpack.write("a.splat", SCENE[:8])
    data = PACKERS[packing]("a.splat", (tmp_path / "a.splat").read_bytes())
    for length in range(4, len(data), 7):
        (tmp_path / f"b.splat{packing}").write_bytes(data[:length])
        with pytest.raises(splatpack.FormatError, match=r"b\.splat"):
            splatpack.read(f"b.splat{packing}")


@pytest.mark.parametrize("packing", PACKERS)
def test_a_bomb_is_refused(tmp_path, monkeypatch, packing):
    monkeypatch.setattr("splatpack.formats.bombs.FREE_BYTES", 1 << 20)
    (tmp_path / f"a.splat{packing}").write_bytes(PACKERS[packing]("a.splat", bytes(1 << 22)))
    with pytest.raises(splatpack.FormatError, match="bomb"):
        splatpack.read(f"a.splat{packing}")


LCC = json.dumps({"version": "5.0", "totalLevel": 3, "splats": [9, 4, 2]})
SOG_XT = json.dumps({"version": 3, "format": "sog-xt", "count": 4, "means": {}})


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.zip", zipped({"a.ply": "", "b/meta.json": "{}"}), "several scenes .'b/meta.json', 'a.ply'"),
        ("a.zip", zipped({"a.txt": ""}), "no scene in it"),
        ("a.zip", zipped({"a.lcc2": "{}", "data/0.spz": ""}), "LCC.*splat-transform"),
        ("a.gz", gzip.compress(gzip.compress(gzip.compress(b"ply\n"))), "packed more than"),
        ("a.tar.gz", gzip.compress(bytes(257) + b"ustar" + bytes(250)), "tar archive"),
        ("a/a.lcc", LCC.encode(), "LCC.*splat-transform"),
        ("a/a.lcc2", b'{"root": {"splatFiles": ["0.sog",]}}', "LCC.*splat-transform"),
        ("a/meta.json", SOG_XT.encode(), "SOG-XT.*converts"),
        ("a.sog", zipped({"meta.json": SOG_XT}), "SOG-XT.*converts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(tmp_path, name, data, cause):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(data)
    for given in {name, name.partition("/")[0]}:
        with pytest.raises(splatpack.FormatError, match=cause):
            splatpack.read(given)


@pytest.mark.parametrize(
    ("ending", "signature", "data"),
    [
        (".lab.ply", None, b"ply\nformat ascii 1.0\nend_header\n"),
        (".labz", b"PK\x03\x04", zipped({"means.npy": "", "scene.ply": ""})),
        (".lab.gz", b"\x1f\x8b", gzip.compress(b"lab")),
    ],
    ids=["ply", "zip", "gzip"],
)
def test_a_plugin_wins_its_own_files_whatever_was_called_before(
    tmp_path, monkeypatch, ending, signature, data
):
    (tmp_path / "lab_format.py").write_text(
        "import splatpack\nfrom splatpack.source import MemorySource\n"
        "def open_source(file):\n    file.close()\n"
        "    return MemorySource(splatpack.Splats.empty(file.size, 0))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lab_format", raising=False)
    lab = Format("lab", "lab_format", (ending,), signature)
    monkeypatch.setattr(registry, "_formats", dict(registry._formats))
    monkeypatch.setattr(registry, "_load_plugins", lambda: registry.register_format(lab))
    (tmp_path / f"a{ending}").write_bytes(data)
    assert splatpack.info(f"a{ending}").count == len(data)
    assert registry.output_format(f"b{ending}") is lab and registry.output_format("b.ply") is registry.PLY
