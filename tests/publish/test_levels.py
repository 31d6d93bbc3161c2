"""`compress` to streamed SOG, 3D Tiles and GLB."""

import json

import numpy as np
import pytest

import splatpack
from splatpack import LimitError, Metadata, OptionError, Splats
from splatpack.lod.exposure import Exposure
from splatpack.lod.options import TreeOptions, parse_levels
from tests.interop import peers
from tests.lod.pictures import psnr
from tests.publish.sites import SCENE, SKY, folder_size, tiles_of
from tests.support import files_in, random_splats, run_cli

INDEXES = ["lod-meta.json", "tileset.json"]


def test_streamed_sog_halves_its_levels_and_codes_coarse_ones_coarsely(streamed):
    path, report = streamed
    index, levels = json.loads(path.read_text()), [splatpack.read(path, level=n) for n in range(4)]
    assert index["counts"] == [*map(len, levels)] == pytest.approx(report.count / 2 ** np.arange(4), abs=3)
    qualities = [psnr(SCENE, level) for level in levels]
    assert report.psnr >= 42 and qualities == sorted(qualities, reverse=True)
    assert qualities[0] > 40 and qualities[1] > 27 and qualities[3] > 20
    images = [sum(f.stat().st_size for f in path.parent.glob(f"{n}_*/*.webp")) for n in (0, 1)]
    assert images[1] < 0.45 * images[0] and report.size == folder_size(path)
    parts = [json.loads((path.parent / name).read_text())["count"] for name in index["filenames"]]
    assert len(parts) > 4 and max(parts) <= 6000


def test_splat_transform_reads_the_streamed_levels(streamed):
    for level in 0, 3:
        theirs, ours = peers.read_with_transform(streamed[0], level), splatpack.read(streamed[0], level=level)
        assert np.allclose(np.sort(theirs.positions, axis=0), np.sort(ours.positions, axis=0), atol=1e-3)


def test_tiles_make_a_tree_with_true_boxes_and_errors(tiled):
    path, report = tiled
    index = json.loads(path.read_text())
    assert index["geometricError"] > index["root"]["geometricError"] and report.size == folder_size(path)

    def corners(tile):
        box = np.reshape(tile["boundingVolume"]["box"], (4, 3))
        return box[0] - box[1:].sum(axis=0), box[0] + box[1:].sum(axis=0)

    def content(tile):
        return splatpack.read(path.parent / tile["content"]["uri"])

    for tile in tiles_of(index["root"]):
        splats, (low, high), children = content(tile), corners(tile), tile.get("children", [])
        x, y, z = splats.positions.T
        centres, reach = np.column_stack([-x, -z, -y]), 3 * np.exp(splats.log_scales.min(axis=1))[:, None]
        assert len(splats) <= 1000 and (low <= centres - reach).all() and (centres + reach <= high).all()
        assert (tile["geometricError"] > 0) == bool(children)
        assert all((low <= corners(c)[0]).all() and (corners(c)[1] <= high).all() for c in children)
        assert all(child["geometricError"] < tile["geometricError"] for child in children)
        for leaf in (leaf for leaf in tiles_of(tile) if children and "children" not in leaf):
            gaps = np.linalg.norm(content(leaf).positions[::20, None] - splats.positions, axis=2)
            assert gaps.min(axis=1).max() <= tile["geometricError"]
    leaves = sum(file.stat().st_size for file in path.parent.glob("tiles/0_*"))
    assert report.size < 1.25 * leaves and report.psnr >= 42


def test_a_tileset_reads_back_level_by_level(tiled):
    levels = [splatpack.read(tiled[0].parent, level=n) for n in range(3)]
    assert [*map(len, levels)] == pytest.approx(tiled[1].count / 8 ** np.arange(3), rel=0.05)
    assert psnr(SCENE, levels[0]) > 40 and psnr(SCENE, levels[1]) > 20


@pytest.mark.parametrize("name", INDEXES)
def test_a_size_holds_for_the_folder_across_regions_and_force_leaves_nothing_stale(
    tmp_path, small_regions, name
):
    scene, path = splatpack.demo_scene(7000, 0), tmp_path / name
    report = splatpack.compress(scene, path, size="110kB", levels="40%,500", chunk_splats=4000)
    assert 104_000 < report.size == folder_size(path) <= 110_000
    counts = [len(splatpack.read(path, level=n)) for n in range(3)]
    assert counts[0] == report.count and 0.25 < counts[1] / counts[0] < 0.401 and abs(counts[2] - 500) < 3
    (tmp_path / "index.html").write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(LimitError, match="cannot be made smaller"):
        splatpack.compress(scene[:300], path, size=500, force=True)
    assert files_in(tmp_path) == before
    report = splatpack.compress(scene[:100], path, force=True)
    assert folder_size(path) == report.size + len("mine")


@pytest.mark.parametrize("name", INDEXES)
def test_the_sky_is_set_apart_on_request(tmp_path, small_regions, name):
    scene, path = Splats.concatenate([splatpack.demo_scene(5000, 0), SKY]), tmp_path / name
    report = splatpack.compress(scene, path, environment=True, levels="25%", quality=38)
    skies = [np.linalg.norm(splatpack.read(path, level=n).positions, axis=1) > 20 for n in (0, 1)]
    assert skies[0].sum() == skies[1].sum() > len(SKY) / 2 and len(skies[0]) == report.count
    index = json.loads(path.read_text())
    if "tree" in index:
        assert np.abs([*index["tree"]["bound"].values()]).max() < 5
        assert len(splatpack.read(path, environment=False)) == report.count - skies[0].sum()
    else:
        assert np.abs(index["root"]["children"][0]["boundingVolume"]["box"]).max() < 5


@pytest.mark.parametrize("name", [*INDEXES, "a.glb"])
@pytest.mark.parametrize("count", [0, 1])
def test_tiny_scenes(tmp_path, small_regions, name, count):
    report = splatpack.compress(random_splats(count, 2), tmp_path / name, sh_degree=1, quality=30)
    result = splatpack.read(tmp_path / name)
    assert len(result) == report.count >= min(count, 1) and (result.sh_degree == 1 or not count)
    assert report.size == folder_size(tmp_path / name)


def test_a_glb_keeps_a_far_scene_in_place_and_upright(tmp_path, small_regions):
    upright = splatpack.demo_scene(2500, 1)
    tagged = splatpack.edit.change_axes(upright, "RFU")
    far = tagged.replace(positions=tagged.positions + 2048, meta=Metadata(axes="RFU", origin=(4e5, 5e6, 0.0)))
    report = splatpack.compress(far, tmp_path / "a.glb", quality=38)
    back = splatpack.read(tmp_path / "a.glb")
    in_place = back.replace(
        positions=back.positions + (np.subtract(back.meta.origin, (402048, -2048, 5002048)))
    )
    assert psnr(upright, in_place.replace(meta=Metadata())) > 35 and report.size < 20 * len(upright)


@pytest.mark.parametrize(
    ("given", "levels"),
    [
        ("50%, 12.5%,1k", (0.5, 0.125, 1000)),
        ([1.0, 0.5, 200], (0.5, 200)),
        ("100%", ()),
        ("1.5M,1", (1500000, 1)),
    ],
)
def test_levels_are_shares_or_counts(given, levels):
    assert parse_levels(given) == levels and [*map(type, parse_levels(given))] == [*map(type, levels)]


@pytest.mark.parametrize(
    "given", ["", "half", "150%", "0", "-5", "2.5", "nan", "inf%", "25%,50%", "50%,100%"]
)
def test_impossible_levels_are_refused(given):
    with pytest.raises(OptionError, match="levels"):
        TreeOptions(parse_levels(given))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.spz --levels 50%", "--lod writes one of"),
        ("a.spk --environment", "--environment is for"),
        ("a.spk --chunk-splats 1M", "at most 262,144"),
        ("a.gltf", "use convert"),
        ("lod-meta.json --chunk-splats 5", "from 256 up"),
        ("lod-meta.json --place 1,2,3", "no option"),
        ("tileset.json --place 95,0,0", "latitude within"),
        ("tileset.json --place Paris", "LAT,LON,HEIGHT"),
    ],
)
def test_options_that_cannot_apply_are_refused(tmp_path, small_regions, arguments, message):
    splatpack.write(tmp_path / "in.ply", random_splats(20, 0))
    name, *flags = arguments.split()
    status, _, error = run_cli("compress", tmp_path / "in.ply", tmp_path / name, *flags)
    assert status and message in error and files_in(tmp_path) == ["in.ply"]


def test_exposure_gives_back_about_what_renders_measure():
    scene = splatpack.demo_scene(4000, 1)
    scene = scene[splatpack.kernels.morton_order(scene.positions)]
    measured = splatpack.importance(scene, views=16)
    derived = Exposure.of(scene, measured).sensitivity(scene, reduction=64)
    assert np.allclose(derived.opacity, measured.opacity, rtol=1e-3, atol=1e-30)
    for name in "scales", "shifts", "turns":
        ratios = getattr(derived, name).sum(axis=1) / getattr(measured, name).sum(axis=1)
        assert 1 / 3 < np.median(ratios) < 3, name
