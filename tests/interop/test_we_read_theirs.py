"""What other tools write, and every real sample, splatpack reads to the values that they read."""

import gzip
import zlib

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import splatpack
from tests.interop import peers
from tests.interop.agreement import EXACT, SPARK, assert_same, matched
from tests.interop.cases import LOSS, SPZ2_DEGREES, TRANSFORM_QUIRKS, ending, scene
from tests.support import shared


def saved(splats, path):
    splatpack.write(path, splats)
    return path


def assert_read_as_by_transform(path):
    quirks = TRANSFORM_QUIRKS.get(ending(path), EXACT)
    assert_same(splatpack.read(path), peers.read_with_transform(path), quirks)


@pytest.mark.parametrize(
    ("name", "degree", "options"),
    [
        ("a.ply", 4, {}),
        ("a.compressed.ply", 0, {}),
        ("a.compressed.ply", 3, {}),
        ("a.spz", 0, {}),
        ("a.spz", 4, {}),
        ("a.spz", 3, {"spzVersion": 3}),
        ("a.sog", 0, {"sogVersion": 2}),
        ("a.sog", 3, {"sogVersion": 2, "sogPaletteSize": 64}),
        ("a.sog", 4, {"sogVersion": 3, "sogPaletteSize": 64}),
        ("meta.json", 1, {"sogVersion": 3, "sogPaletteSize": 64}),
        ("a.glb", 0, {}),
        ("a.glb", 3, {}),
        ("a.csv", 0, {}),
        ("a.csv", 4, {}),
    ],
)
def test_written_by_splat_transform(tmp_path, name, degree, options):
    source = scene(degree, 600)
    source.opacities.clip(-5, out=source.opacities)  # Its SOG loses the colour under an opacity byte of 0.
    path = peers.transform(saved(source, tmp_path / "in.ply"), tmp_path / name, iterations=2, **options)
    assert_read_as_by_transform(path)
    # It floors where it could round, and its palette may miss one of the scene's vectors.
    loss = LOSS[ending(path)] + LOSS[ending(path)]
    loss = loss.but(sh=2, log_scale=0.1) if ending(path) == "sog" else loss
    assert_same(matched(splatpack.read(path), source), source, loss)


def test_every_level_of_splat_transforms_streamed_sog(tmp_path):
    levels = [scene(0, count, seed=count) for count in (2500, 700)]
    files = [saved(level, tmp_path / f"{number}.ply") for number, level in enumerate(levels)]
    path = peers.transform(files, tmp_path / "out/lod-meta.json")
    for number, level in enumerate(levels):
        ours, theirs = splatpack.read(path, level=number), peers.read_with_transform(path, number)
        assert_same(matched(ours, level), matched(theirs, level))


@pytest.mark.parametrize("section_size", [0, 400])
@pytest.mark.parametrize("degree", range(3))
@pytest.mark.parametrize("level", range(3))
def test_written_by_gaussian_splats_3d(tmp_path, level, degree, section_size):
    source = scene(degree)
    source.positions[:] *= 4  # Several blocks, each with a part-filled bucket.
    ply = saved(source, tmp_path / "in.ply")
    path = peers.write_with_gaussian_splats_3d(ply, tmp_path / "a.ksplat", level, degree, section_size)
    ours = splatpack.read(path)
    assert_same(ours, peers.read_with_gaussian_splats_3d(path))
    assert_same(matched(ours, source), source, LOSS["ksplat"] + LOSS["ksplat"])


@pytest.mark.parametrize("version", [2, 3])
def test_written_by_spark(tmp_path, version):
    source = scene(3)
    path = peers.write_with_spark(saved(source, tmp_path / "in.ply"), tmp_path / "a.spz", version)
    ours = splatpack.read(path)
    assert_same(ours, peers.read_with_spark(path), SPARK)
    assert_same(
        ours, source, (LOSS["spz"].but(degrees=SPZ2_DEGREES) if version == 2 else LOSS["spz"]) + SPARK
    )


@pytest.mark.parametrize(
    "name",
    [
        "samples/angel.compressed.ply",
        "samples/supersplat223-sh.compressed.ply",
        "samples/metalsplatter-3pts.ply",
        "samples/metalsplatter-3pts.splat",
        "samples/metalsplatter-3pts.spz",
        "samples/leica-sofort-top8192.ply",
        "samples/leica-sofort-top8192.sog",
        "samples/leica-sofort-top8192.spz",
        "samples/leica-level0.ksplat",
        "samples/leica-level1.ksplat",
        "samples/leica-level2.ksplat",
        "samples/logo-sog-v1/meta.json",
        "samples/st-minimal-raw.spz",
        "samples/st-minimal-v2.spz",
        "samples/st-minimal-v3.spz",
        "samples/st-minimal-v4.spz",
        "samples/st-minimal.ksplat",
    ],
)
def test_samples_as_splat_transform_reads_them(name):
    assert_read_as_by_transform(shared(name))


@pytest.mark.parametrize("name", ["epfl-pc_short.ply", "unitCube-ascii.ply"])
def test_samples_that_splat_transform_refuses_as_plyfile_reads_them(name):
    path = shared(f"samples/{name}")
    assert_same(splatpack.read(path), peers.read_with_plyfile(path))


def test_the_spz_inside_a_glb_as_splat_transform_reads_it(tmp_path):
    path = shared("samples/cesium-spz-basic.glb")
    data = path.read_bytes()
    inside = zlib.decompressobj(wbits=31).decompress(data[data.index(b"\x1f\x8b\x08") :])
    (tmp_path / "a.spz").write_bytes(gzip.compress(inside))
    stored = peers.read_with_transform(tmp_path / "a.spz")
    turn = Rotation.from_euler(
        "xz", [-90, 180], degrees=True
    )  # Its node's matrix, then glTF's axes to a PLY's.
    rotations = (turn * Rotation.from_quat(stored.rotations[:, [1, 2, 3, 0]])).as_quat()[:, [3, 0, 1, 2]]
    turned = stored.replace(positions=turn.apply(stored.positions), rotations=rotations)
    assert_same(splatpack.read(path), turned)


@pytest.mark.parametrize("level", range(3))
def test_samples_as_gaussian_splats_3d_reads_them(level):
    path = shared(f"samples/leica-level{level}.ksplat")
    assert_same(splatpack.read(path), peers.read_with_gaussian_splats_3d(path))


@pytest.mark.parametrize(
    "name", ["leica-sofort-top8192.spz", "leica-sofort-top8192.sog", "metalsplatter-3pts.spz"]
)
def test_samples_as_spark_reads_them(name):
    path = shared(f"samples/{name}")
    assert_same(splatpack.read(path), peers.read_with_spark(path), SPARK)


def test_a_real_streamed_scene_as_splat_transform_reads_it():
    path = shared("scenes/playbot/lod-meta.json")
    ours, theirs = splatpack.read(path, level=5, environment=False), peers.read_with_transform(path, 5)
    assert_same(*(splats[np.lexsort(splats.positions.T)] for splats in (ours, theirs)))
