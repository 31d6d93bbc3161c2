"""Scenes land where, and which way up, their tags and comments say."""

import json
import struct

import numpy as np
import pytest

import splatpack
from splatpack import Edits, Metadata
from splatpack.edit.georeference import georeferenced
from splatpack.errors import SplatpackError
from tests.support import covariances_of, random_splats

SCENE = random_splats(50)


def surveyed(east, epsg=32651, form="{} {}"):
    values = {"epsg": epsg, "offsetx": east, "offsety": 3314437.5, "offsetz": 22.7}
    comments = ("source scanner", *(form.format(*item) for item in values.items()))
    return SCENE.replace(meta=Metadata(comments=comments))


def world(scene):
    return scene.positions + np.array(georeferenced(scene.meta).origin)


@pytest.mark.parametrize("ending", ["ply", "spk", "npz"])
@pytest.mark.parametrize("form", ["{} {}", "{}={}"])
def test_offset_comments_place_merged_scenes(tmp_path, ending, form):
    scenes = [surveyed(east, form=form) for east in (260100.0, 260200.0, 260150.25)]
    paths = [tmp_path / f"{number}.ply" for number in range(3)]
    for path, scene in zip(paths, scenes, strict=True):
        splatpack.write(path, scene)
    splatpack.convert(paths[:2], first := tmp_path / f"first.{ending}")
    splatpack.convert([paths[2], first], tmp_path / "all.ply")

    assert splatpack.read(first).meta.comments == scenes[0].meta.comments
    merged = splatpack.read(tmp_path / "all.ply")
    assert georeferenced(merged.meta).crs == "EPSG:32651"
    expected = np.concatenate([world(scenes[number]) for number in (2, 0, 1)])
    np.testing.assert_allclose(world(merged), expected, rtol=0, atol=0.02 if ending == "spk" else 1e-4)


def test_offset_comments_meet_an_origin_but_not_another_crs(tmp_path):
    beside = SCENE.replace(meta=Metadata(origin=(260110.0, 3314437.5, 22.7), crs="epsg:32651"))
    splatpack.convert([beside, surveyed(260100.0)], tmp_path / "a.ply")
    merged = world(splatpack.read(tmp_path / "a.ply"))
    np.testing.assert_allclose(merged[:50] - merged[50:], [[10, 0, 0]] * 50, atol=1e-4)
    with pytest.raises(SplatpackError, match="different coordinate reference systems"):
        splatpack.convert([beside, surveyed(260100.0, epsg=32650)], tmp_path / "b.ply")
    assert georeferenced(surveyed(0, epsg=0).meta).crs is None


def test_recentring_records_the_offset_and_leaves_none_behind(tmp_path):
    splatpack.convert(surveyed(260100.0), tmp_path / "a.ply", edits=Edits(recentre=True))
    meta = georeferenced(splatpack.read(tmp_path / "a.ply").meta)
    assert meta.origin == (0, 0, 0) and meta.crs is None
    assert "add 260" in meta.comments[-1] and meta.comments[-1].endswith("EPSG:32651")


@pytest.mark.parametrize("axes", ["gltf", "blender", "unity", "opengl", "unreal"])
@pytest.mark.parametrize("origin", [(0.0, 0.0, 0.0), (5e5, 4e6, 30.0)])
def test_gltf_is_upright_whatever_the_tag(tmp_path, axes, origin):
    scene = SCENE.replace(meta=Metadata(origin=origin))
    splatpack.convert(scene, tmp_path / "tagged.ply", edits=Edits(axes=axes))
    assert not splatpack.convert(tmp_path / "tagged.ply", tmp_path / "a.glb").notes[bool(any(origin)) :]
    back = splatpack.read(tmp_path / "a.glb")
    np.testing.assert_allclose(world(back), world(scene), rtol=0, atol=1e-5)
    np.testing.assert_allclose(covariances_of(back), covariances_of(scene), atol=1e-7)
    np.testing.assert_allclose(back.sh_rest, scene.sh_rest, atol=1e-5)


def test_the_first_draft_of_spz_in_gltf_reads(tmp_path):
    splatpack.write(tmp_path / "a.spz", SCENE, version=2, order="keep")
    data = (tmp_path / "a.spz").read_bytes()
    extension = {"KHR_spz_gaussian_splats_compression": {"bufferView": 0}}
    document = {
        "extensionsRequired": list(extension),
        "buffers": [{"byteLength": len(data)}],
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "meshes": [{"primitives": [{"mode": 0, "attributes": {}, "extensions": extension}]}],
    }
    text = json.dumps(document).encode()
    body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(data), b"BIN\0") + data
    (tmp_path / "a.glb").write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
    back = splatpack.read(tmp_path / "a.glb")
    np.testing.assert_allclose(back.positions, SCENE.positions * [-1, -1, 1], atol=2**-12)
