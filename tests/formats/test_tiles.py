import json
import sys

import numpy as np
import pytest

import splatpack
from splatpack import FormatError, Metadata, OptionError
from splatpack.formats.tiles import writer
from splatpack.formats.tiles.globe import Place
from tests.interop.agreement import assert_same, matched
from tests.interop.cases import LOSS, scene
from tests.support import files_in

SCENE = scene(2, 300)
TO_TILE = np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]])
"""From a trainer's axes, through glTF's, to those of a tile."""


def on_globe(path):
    """The Earth-centred positions of a tileset's splats, by the rules of 3D Tiles alone."""
    root = json.loads(path.read_text())["root"]
    matrix = np.reshape(root["transform"], (4, 4)).T
    content = splatpack.read(path.parent / root["content"]["uri"])
    return (content.positions + np.array(content.meta.origin)) @ TO_TILE.T @ matrix[:3, :3].T + matrix[:3, 3]


def farthest_miss(points, others):
    return np.linalg.norm(points[:, None] - others, axis=2).min(axis=1).max()


def foreign(folder, root, **more):
    """A tileset of somebody else's, over a.glb and b.glb."""
    for name, splats in ("a.glb", SCENE[:100]), ("b.glb", SCENE[100:]):
        splatpack.write(folder / name, splats, force=True)
    index = {"asset": {"version": "1.1"}, "geometricError": 1, "root": root} | more
    (folder / "tileset.json").write_text(json.dumps(index))
    return folder / "tileset.json"


def tile(uri, *children, **more):
    return {"content": {"uri": uri}, "children": list(children)} | more


@pytest.mark.parametrize(
    "meta", [Metadata(), Metadata("antialiased", ("a comment",), "RUB", (5e5, -4e6, 30.0))]
)
def test_a_scene_comes_back_in_its_own_coordinates(tmp_path, monkeypatch, meta):
    monkeypatch.setattr(writer, "TILE_SPLATS", 100)
    splatpack.write(tmp_path / "tileset.json", SCENE.replace(meta=meta), place="10,20,30,45")
    back = splatpack.read(tmp_path)
    assert back.meta == meta and len(list(tmp_path.glob("tiles/*.glb"))) == 3
    assert_same(matched(back, SCENE), SCENE, LOSS["spz"])
    splatpack.write(tmp_path / "tileset.json", SCENE[:10], force=True)
    assert files_in(tmp_path) == ["tiles", "tiles/0_0.glb", "tileset.json"]


@pytest.mark.parametrize("heading", [0, 90])
def test_place_stands_the_scene_upright_and_facing_its_heading(tmp_path, heading):
    pyproj = pytest.importorskip("pyproj")
    splatpack.write(path := tmp_path / "tileset.json", SCENE, place=(-33.9, 151.2, 80, heading))
    steps = "+proj=topocentric +ellps=WGS84 +lat_0=-33.9 +lon_0=151.2 +h_0=80"
    east_north_up = np.transpose(pyproj.Transformer.from_pipeline(steps).transform(*on_globe(path).T))
    right, down, front = SCENE.positions.T
    expected = np.column_stack([front, -right, -down] if heading else [right, front, -down])
    assert farthest_miss(east_north_up, expected) < 1e-3


@pytest.mark.parametrize(
    ("meta", "crs", "origin", "height_unit"),
    [
        (Metadata(origin=(2538000.0, 1152000.0, 450.0), crs="EPSG:2056"), 2056, (2538000, 1152000, 450), 1),
        (Metadata(origin=(987000.0, 210000.0, 100.0), crs="EPSG:2263"), 2263, (987000, 210000, 100), 0.3048),
        (Metadata(origin=(4e6, 1e6, 4.86e6), crs="EPSG:4978"), 4978, (4e6, 1e6, 4.86e6), 1),
        (
            Metadata(comments=("epsg 32651", "offsetx 300000", "offsety 3400000", "offsetz 12")),
            32651,
            (300000, 3400000, 12),
            1,
        ),
    ],
)
def test_a_crs_puts_every_splat_in_its_place(tmp_path, meta, crs, origin, height_unit):
    pyproj = pytest.importorskip("pyproj")
    wide = splatpack.edit.scale(SCENE, 30).replace(meta=meta)
    splatpack.write(path := tmp_path / "tileset.json", wide)
    x, y, z = (wide.positions + np.array(origin, float)).T
    to_globe = pyproj.Transformer.from_crs(pyproj.CRS(crs).to_3d(), 4978, always_xy=True)
    assert farthest_miss(on_globe(path), np.transpose(to_globe.transform(x, y, z * height_unit))) < 0.01
    back = splatpack.read(path)
    assert back.meta == meta and farthest_miss(back.positions, wide.positions) < 0.01


@pytest.mark.parametrize(
    ("crs", "origin", "message"),
    [("EPSG:4326", 0, "not a map grid"), ("my\nsite", 0, "cannot be used"), ("EPSG:32651", 1e12, "no place")],
)
def test_a_crs_that_gives_no_place_is_refused_unless_one_is_given(tmp_path, crs, origin, message):
    pytest.importorskip("pyproj")
    splats = SCENE.replace(meta=Metadata(crs=crs, origin=(origin, 0.0, 0.0)))
    with pytest.raises(OptionError, match=message):
        splatpack.write(tmp_path / "tileset.json", splats)
    assert not files_in(tmp_path) and splatpack.write(tmp_path / "tileset.json", splats, place="0,0,0").count


def test_without_pyproj_one_line_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyproj", None)
    with pytest.raises(OptionError, match=r"splatpack\[geo\]"):
        splatpack.write(tmp_path / "tileset.json", SCENE.replace(meta=Metadata(crs="EPSG:2056")))


@pytest.mark.parametrize("place", [(0, 0, 0), (90, 0, 10), (-71.5, -170.25, 8000)])
def test_a_place_is_found_again_from_its_point(place):
    assert Place.at(Place(*place).frame()[:3, 3])[:3] == pytest.approx(place, abs=1e-6)


def test_children_replace_their_parent_or_add_to_it(tmp_path):
    path = foreign(tmp_path, tile("a.glb", tile("b.glb?v=2"), refine="REPLACE"))
    assert [len(splatpack.read(path, level=level)) for level in (0, 1)] == [200, 100]
    with pytest.raises(OptionError, match="levels 0 to 1"):
        splatpack.read(path, level=2)
    path = foreign(tmp_path, tile("a.glb", {"contents": [{"uri": "b.glb"}]}, refine="ADD"))
    assert np.allclose(splatpack.read(path).positions, SCENE.positions, atol=1e-6)


def test_nested_tilesets_and_transforms_on_the_globe_come_out_upright(tmp_path):
    raised = np.eye(4)
    raised[2, 3] = 5
    foreign(tmp_path / "the west", tile("a.glb", transform=raised.T.ravel().tolist()))
    east_north_up = Place(48, 11, 500).frame().T.ravel().tolist()
    back = splatpack.read(foreign(tmp_path, tile("the%20west/tileset.json", transform=east_north_up)))
    assert np.allclose(back.positions, SCENE.positions[:100] * [-1, 1, -1] - [0, 5, 0], atol=1e-5)


def deep(depth):
    return {"children": [deep(depth - 1)]} if depth else tile("a.glb")


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (tile("../a.glb"), "outside its folder"),
        (tile("%2e%2e/a.glb"), "outside its folder"),
        (tile("/a.glb"), "outside its folder"),
        (tile("file:///a.glb"), "outside its folder"),
        (tile("missing.glb"), "missing.glb"),
        (tile("tileset.json"), "more than once"),
        (tile("mesh.b3dm"), "not of Gaussian splats"),
        (tile("a.glb", implicitTiling={}), "implicit tiling"),
        (tile("a.glb", transform=[0] * 16), "transform cannot be used"),
        (tile("a.glb", transform=[1e30] * 16), "too large"),
        (tile("a.glb", refine="BLEND"), "neither ADD nor REPLACE"),
        ({"contents": [{"uri": "b.glb"}] * 20_000}, "no real scene"),
        (deep(100), "deep"),
        ([], "root is not an object"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, root, message):
    (tmp_path / "mesh.b3dm").write_bytes(b"b3dm" + bytes(40))
    with pytest.raises(FormatError, match=message):
        splatpack.read(foreign(tmp_path, root))


def test_the_report_gives_the_size_on_the_globe_and_each_loss_once(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "TILE_SPLATS", 100)
    positions = np.linspace((-20, -3, -5), (20, 0, 5), len(SCENE))
    bright = SCENE.replace(positions=positions, sh_dc=0 * SCENE.sh_dc + 9, log_scales=0 * positions - 7)
    notes = splatpack.convert(bright, tmp_path / "tileset.json", place=(46, 6, 400)).notes
    assert "Its box is 40 × 10 m, and 3 m high" in notes[0]
    assert [note for note in notes if "colour" in note] == ["Clipped 900 colour values to -0.44..1.44."]
