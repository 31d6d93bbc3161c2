"""Small files, valid in every checksum, that ask for far more memory or time than a real scene would."""

import gzip
import io
import json
import shutil
import struct

import numpy as np
import pytest

import splatpack
from splatpack import Codec, FormatError, LimitError
from splatpack.formats.sog.images import encode_webp
from splatpack.formats.spk.writer import write_spk
from splatpack.source import MemorySource
from tests.formats.test_gltf import KHR, Model
from tests.support import random_splats


def repeated_block(blocks, splats, tree=None):
    scene = random_splats(1, 3)[np.zeros(splats, int)]
    fitted, file = Codec.preset("half").fit(scene), io.BytesIO()
    encoded = [fitted.encode(scene)] * blocks
    write_spk(file, MemorySource(scene).header, fitted.stages, fitted.tables, encoded, tree)
    return file


@pytest.mark.parametrize("options", [{}, {"partial": True}, {"partial": True, "box": (-1, -1, -1, 1, 1, 1)}])
def test_a_spk_of_like_blocks_is_neither_written_nor_read(monkeypatch, options):
    monkeypatch.setattr("splatpack.codec.blocks.MAX_RATIO", 1 << 40)
    with pytest.raises(LimitError, match="bomb"):
        repeated_block(100, 1 << 14)
    with monkeypatch.context() as patch:
        patch.setattr("splatpack.formats.spk.description.RATIO_FREE_BYTES", 1 << 40)
        bomb = repeated_block(100, 1 << 14)
    with pytest.raises(FormatError, match=r"1,638,400 splats in .* a decompression bomb"):
        splatpack.open(bomb, **options)


@pytest.mark.parametrize("preset", ["lossless", "half", "chunked"])
def test_any_number_of_identical_splats_can_be_stored(monkeypatch, preset):
    monkeypatch.setattr("splatpack.formats.spk.description.RATIO_FREE_BYTES", 0)
    scene, file = random_splats(1, 4)[np.zeros(40_000, int)], io.BytesIO()
    splatpack.write(file, scene, "spk", preset=preset)
    np.testing.assert_allclose(splatpack.read(io.BytesIO(file.getvalue())).positions, scene.positions)


def test_a_tree_that_is_one_long_chain_is_refused():
    chain = repeated_block(65, 1, [(n - 1, 1.0) for n in range(65)])
    with pytest.raises(FormatError, match="more than 64 levels"):
        splatpack.Hierarchy(chain)


def test_a_streamed_sog_of_many_small_bombs_is_refused(tmp_path):
    splatpack.write(index := tmp_path / "lod-meta.json", random_splats(4, 0))
    [part] = tmp_path.glob("*/meta.json")
    part.write_text(json.dumps(json.loads(part.read_text()) | {"count": 3_000_000}))
    names = [
        shutil.copy(part, part.with_name(f"{n}.json")).relative_to(tmp_path).as_posix() for n in range(9)
    ]
    tree = {"children": [{"lods": {"0": {"file": n, "count": 1}}} for n in range(9)]}
    index.write_text(json.dumps({"lodLevels": 1, "filenames": names, "tree": tree}))
    with pytest.raises(FormatError, match="promises 27,000,000 splats"):
        splatpack.open(index)


def test_a_vast_blank_palette_is_refused(tmp_path):
    splatpack.write(tmp_path / "meta.json", random_splats(4, 1))
    (tmp_path / "shN_centroids.webp").write_bytes(encode_webp(np.zeros((12_000, 192, 4), np.uint8), 0))
    with pytest.raises(FormatError, match="192 × 12000 pixels"):
        splatpack.read(tmp_path)


def test_instances_of_a_mesh_without_splats_are_not_gone_through(tmp_path):
    model = Model(tmp_path)
    model.json["accessors"].append({"componentType": 5126, "count": 1 << 16, "type": "VEC3"})
    instancing = {"attributes": {"TRANSLATION": len(model.json["accessors"]) - 1}}
    model.json["meshes"].append({"primitives": []})
    model.json["nodes"] += [{"mesh": 1, "extensions": {"EXT_mesh_gpu_instancing": instancing}}] * 2000
    model.json["scenes"][0]["nodes"] = list(range(2001))
    assert len(model.read()) == 40


def test_primitives_that_each_unpack_a_tree_of_no_leaves_are_counted(tmp_path):
    model, count = Model(tmp_path), 600_000
    head = struct.pack("<4sIIBBBB", b"NGSP", 2, count, 0, 12, 0x80, 0)
    view = model.view(gzip.compress(head + b"\1" * 25 * count))
    spz = {"extensions": {KHR: {"extensions": {f"{KHR}_compression_spz_2": {"bufferView": view}}}}}
    model.json["meshes"][0]["primitives"] = [spz] * 100
    with pytest.raises(FormatError, match="which no real scene does"):
        model.read()


def test_comments_in_an_npz_are_limited(tmp_path):
    arrays = random_splats(4, 0).to_arrays(activated=False)
    np.savez_compressed(tmp_path / "a.npz", comments=np.full(2**20 + 1, "a"), **arrays)
    with pytest.raises(FormatError, match="characters of comments"):
        splatpack.read(tmp_path / "a.npz")
