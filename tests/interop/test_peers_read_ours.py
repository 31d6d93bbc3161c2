"""What splatpack writes loads in other tools: to the values that we read, and near those that went in."""

import numpy as np
import pytest

import splatpack
from splatpack.scene import Metadata
from tests.interop import peers
from tests.interop.agreement import EXACT, SPARK, assert_same, matched
from tests.interop.cases import LOSS, SPZ2_DEGREES, TRANSFORM_QUIRKS, ending, scene, up_to_degree


def case(name, degrees, **options):
    label = "-".join([name, *(f"{key}={value}" for key, value in options.items())])
    return [pytest.param(name, degree, options, id=f"{label}-sh{degree}") for degree in degrees]


def check(read, quirks, path, degree, options):
    source = scene(degree)
    splatpack.write(path, source, **options)
    theirs, loss = matched(read(path), source), LOSS[ending(path)]
    if ending(path) == "spz" and options.get("version") == 2:
        loss = loss.but(degrees=SPZ2_DEGREES)
    assert_same(theirs, matched(splatpack.read(path), source), quirks)
    assert_same(theirs, source, loss + quirks)


@pytest.mark.parametrize(
    ("name", "degree", "options"),
    [
        *case("a.ply", range(5)),
        *case("a.compressed.ply", range(4)),
        *case("a.splat", [0]),
        *case("a.ksplat", range(3), level=0),
        *case("a.ksplat", range(3), level=1),
        *case("a.ksplat", range(3), level=2),
        *case("a.spz", range(5)),
        *case("a.spz", [0, 3], version=3),
        *case("a.spz", [0, 3], version=2),
        *case("a.spz", [3], sh_bits=8, fractional_bits=16),
        *case("a.sog", range(4)),
        *case("a.sog", range(5), version=3),
        *case("a.sog", [2], order="grid"),
        *case("meta.json", [3]),
        *case("lod-meta.json", [0, 3]),
        *case("lod-meta.json", [1], version=3),
        *case("a.glb", range(4)),
        *case("a.csv", range(5)),
    ],
)
def test_splat_transform(tmp_path, name, degree, options):
    quirks = TRANSFORM_QUIRKS.get(ending(tmp_path / name), EXACT)
    check(peers.read_with_transform, quirks, tmp_path / name, degree, options)


@pytest.mark.parametrize(
    ("name", "degree", "options"),
    [
        *case("a.splat", [0]),
        *case("a.ksplat", range(3), level=0),
        *case("a.ksplat", range(3), level=1),
        *case("a.ksplat", range(3), level=2),
    ],
)
def test_gaussian_splats_3d(tmp_path, name, degree, options):
    check(peers.read_with_gaussian_splats_3d, EXACT, tmp_path / name, degree, options)


@pytest.mark.parametrize(
    ("name", "degree", "options"),
    [
        *case("a.spz", range(4)),
        *case("a.spz", [3], version=3),
        *case("a.spz", [3], version=2),
        *case("a.sog", range(4)),
        *case("a.sog", [3], order="grid"),
        *case("a.ksplat", [2], level=1),
    ],
)
def test_spark(tmp_path, name, degree, options):
    check(peers.read_with_spark, SPARK, tmp_path / name, degree, options)


@pytest.mark.parametrize(
    ("name", "kept"), [("a.compressed.ply", 3), ("a.splat", 0), ("a.ksplat", 2), ("a.sog", 3), ("a.glb", 3)]
)
def test_the_bands_that_a_format_keeps_stay_in_their_slots(tmp_path, name, kept):
    source, path = scene(4), tmp_path / name
    splatpack.write(path, source)
    tolerance = LOSS[ending(path)] + TRANSFORM_QUIRKS.get(ending(path), EXACT)
    assert_same(matched(peers.read_with_transform(path), source), up_to_degree(source, kept), tolerance)


@pytest.mark.parametrize("count", [1, 255, 256, 257])
@pytest.mark.parametrize("name", ["a.compressed.ply", "a.ksplat", "a.spz", "a.sog", "a.glb"])
def test_counts_around_a_chunk(tmp_path, name, count):
    source, path = scene(1, count), tmp_path / name
    splatpack.write(path, source)
    theirs, ours = matched(peers.read_with_transform(path), source), matched(splatpack.read(path), source)
    assert_same(theirs, ours, TRANSFORM_QUIRKS.get(ending(path), EXACT))


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.spz", "antialiased")]
    + [
        (name, mode)
        for name in ("a.ply", "a.compressed.ply", "a.sog", "lod-meta.json")
        for mode in ("antialiased", "2dgs")
    ],
)
def test_splat_transform_sees_the_render_mode(tmp_path, name, mode):
    source = scene(0, 300).replace(meta=Metadata(mode))
    if mode == "2dgs":
        source.log_scales[:, 2] = -np.inf
    splatpack.write(tmp_path / name, source)
    ply = peers.transform(tmp_path / name, tmp_path / "theirs.ply")
    assert f"SplatRenderMode: {'2dgs' if mode == '2dgs' else 'mip'}".encode() in ply.read_bytes()[:2000]


def test_splat_transform_reads_extra_columns_from_sog_3(tmp_path):
    extras = {"label": np.arange(1200, dtype=np.uint16), "heat": np.linspace(-3, 3, 1200, dtype=np.float32)}
    source = scene(0).replace(extras=extras)
    splatpack.write(tmp_path / "a.sog", source, version=3)
    theirs = matched(splatpack.read(peers.transform(tmp_path / "a.sog", tmp_path / "theirs.ply")), source)
    for name, column in extras.items():
        np.testing.assert_array_equal(theirs.extras[name], column)
