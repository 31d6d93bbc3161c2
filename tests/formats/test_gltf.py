import base64
import json
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

import splatpack
from splatpack.errors import FormatError, LimitError
from splatpack.kernels.sh_basis import sh_basis
from splatpack.scene import SH_C0, Splats
from splatpack.source import Header, MemorySource
from tests.interop.agreement import Tolerance, assert_same
from tests.interop.cases import LOSS, scene
from tests.support import shared

KHR = "KHR_gaussian_splatting"
TYPES = {5120: "i1", 5121: "u1", 5122: "i2", 5123: "u2", 5125: "u4", 5126: "f4"}
WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
SOURCE = scene(3, 40)


class Model:
    """`SOURCE` as splatpack writes it, open to changes."""

    def __init__(self, folder):
        self.path = folder / "my scene.gltf"
        splatpack.write(self.path, SOURCE)
        self.json = json.loads(self.path.read_text())
        self.node, self.primitive = self.json["nodes"][0], self.json["meshes"][0]["primitives"][0]
        self.attributes = self.primitive["attributes"]

    def view(self, data, **more):
        uri = "data:application/octet-stream;base64," + base64.b64encode(data).decode()
        self.json["buffers"].append({"uri": uri, "byteLength": len(data)})
        self.json["bufferViews"].append(
            {"buffer": len(self.json["buffers"]) - 1, "byteLength": len(data), **more}
        )
        return len(self.json["bufferViews"]) - 1

    def accessor(self, rows, code=5126, padding=0, **more):
        rows = np.asarray(rows).astype(TYPES[code]).reshape(len(rows), -1)
        padded = np.pad(rows, [(0, 0), (0, padding)])
        view = self.view(padded.tobytes(), **({"byteStride": padded.strides[0]} if padding else {}))
        kind = next(name for name, width in WIDTHS.items() if width == rows.shape[1])
        entry = {"bufferView": view, "componentType": code, "count": len(rows), "type": kind}
        self.json["accessors"].append(entry | more)
        return len(self.json["accessors"]) - 1

    def save(self):
        self.path.write_text(json.dumps(self.json))
        return self.path

    def read(self):
        return splatpack.read(self.save())


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


def parse_glb(path):
    """The JSON, and a function from an accessor's number to its values."""
    data = path.read_bytes()
    magic, version, total, length, kind = struct.unpack_from("<4sIII4s", data)
    assert (magic, version, total, length % 4, kind) == (b"glTF", 2, len(data), 0, b"JSON")
    document = json.loads(data[20 : 20 + length])

    def values(number):
        entry = document["accessors"][number]
        start = 28 + length + document["bufferViews"][entry["bufferView"]]["byteOffset"]
        dtype, width = np.dtype(TYPES[entry["componentType"]]), WIDTHS[entry["type"]]
        rows = np.frombuffer(data, dtype, entry["count"] * width, start).reshape(-1, width)
        return np.maximum(rows / np.iinfo(dtype).max, -1) if entry.get("normalized") else rows.astype(float)

    return document, values


def covariances(splats):
    axes = (
        Rotation.from_quat(splats.rotations[:, [1, 2, 3, 0]]).as_matrix() * np.exp(splats.log_scales)[:, None]
    )
    return axes @ axes.transpose(0, 2, 1)


def test_a_glb_follows_the_specification(tmp_path):
    splatpack.write(tmp_path / "a.glb", SOURCE)
    document, values = parse_glb(tmp_path / "a.glb")
    attributes = document["meshes"][0]["primitives"][0]["attributes"]
    positions, bounds = values(attributes["POSITION"]), document["accessors"][attributes["POSITION"]]
    np.testing.assert_array_equal(positions, SOURCE.positions * [-1, -1, 1])
    assert (bounds["min"], bounds["max"]) == (positions.min(axis=0).tolist(), positions.max(axis=0).tolist())
    np.testing.assert_allclose(np.linalg.norm(values(attributes[f"{KHR}:ROTATION"]), axis=1), 1, atol=1e-6)
    linear = ((0.5 + SH_C0 * SOURCE.sh_dc + 0.055) / 1.055) ** 2.4
    points = np.column_stack([linear, expit(SOURCE.opacities)])
    np.testing.assert_allclose(values(attributes["COLOR_0"]), points, atol=0.007)


def test_the_conformance_sample_primitive_by_primitive():
    path = shared("samples/bevy-khr-conformance.glb")
    splats, (document, values) = splatpack.read(path), parse_glb(path)
    assert len(splats) == len(document["meshes"]) == 15
    for row, mesh in enumerate(document["meshes"]):
        columns = {
            key.rpartition(":")[2]: values(n)[0] for key, n in mesh["primitives"][0]["attributes"].items()
        }
        names = [f"SH_DEGREE_{band}_COEF_{n}" for band in (1, 2, 3) for n in range(2 * band + 1)]
        sh = np.array([columns.get(name, [0, 0, 0]) for name in names]).T * np.resize([-1, 1], 15)
        a, b, c, d = columns["ROTATION"]
        right = Splats(
            positions=[columns["POSITION"] * [-1, -1, 1]],
            log_scales=[columns["SCALE"]],  # It was written while the draft stored logarithms.
            rotations=[[c, b, -a, -d]],
            opacities=logit(columns["OPACITY"]),
            sh_dc=[columns["SH_DEGREE_0_COEF_0"]],
            sh_rest=[sh],
        )
        read = splats[row : row + 1]
        if mesh["primitives"][0]["extensions"][KHR]["colorSpace"].startswith("lin"):
            right = right.replace(sh_dc=read.sh_dc, sh_rest=read.sh_rest)  # Tested on their own, below.
        assert_same(read, right)


@pytest.mark.parametrize("scale", [[2, 2, 2], [1, 2, 3], [-1, 1, 1]])
def test_node_transforms_move_centres_shapes_and_sh(model, scale):
    turn, parent = Rotation.from_rotvec([0.3, -1, 0.5]), np.eye(4)
    parent[:3, 3] = 5, 6, 7
    model.node |= {"rotation": turn.as_quat().tolist(), "scale": scale, "translation": [1, 0, 0]}
    model.json["nodes"].append({"children": [0], "matrix": parent.T.ravel().tolist()})
    model.json["scenes"][0]["nodes"] = [1]
    back, flip = model.read(), np.diag([-1, -1, 1])
    linear = flip @ turn.as_matrix() * scale @ flip
    np.testing.assert_allclose(back.positions, SOURCE.positions @ linear.T + [-6, -6, 7], atol=1e-5)
    np.testing.assert_allclose(covariances(back), linear @ covariances(SOURCE) @ linear.T, atol=1e-6)
    directions = Rotation.random(9, 0).apply([0, 0, 1])
    turned = directions @ (flip @ turn.as_matrix() * np.sign(scale) @ flip).T
    before, after = SOURCE.sh_rest @ sh_basis(directions, 3).T, back.sh_rest @ sh_basis(turned, 3).T
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_several_placements_instances_and_other_meshes(model):
    model.json["meshes"][0]["primitives"].append({"attributes": {"POSITION": 0}})
    shifts = {"TRANSLATION": model.accessor([[0, 0, 3], [0, 0, 6]])}
    model.json["nodes"] += [{"mesh": 0, "extensions": {"EXT_mesh_gpu_instancing": {"attributes": shifts}}}]
    model.json["nodes"] += [{"mesh": 0, "scale": [0, 0, 0]}, {"mesh": 0, "name": "in no scene"}]
    model.json["scenes"][0]["nodes"] = [0, 1, 2]
    copies = [SOURCE.replace(positions=SOURCE.positions + np.array([0, 0, z])) for z in (0, 3, 6)]
    with splatpack.open(model.save()) as source:
        assert_same(source.read(), Splats.concatenate(copies))
        assert source.header.notes == ("Skipped mesh primitives that are not splats.",)


def test_strided_normalised_sparse_and_indexed_accessors(model):
    positions = SOURCE.positions * [-1, -1, 1]
    sparse = {"count": 2, "indices": {"bufferView": model.view(bytes([3, 9])), "componentType": 5121}}
    sparse["values"] = {"bufferView": model.view(positions[[3, 9]].astype("f4").tobytes())}
    positions[[3, 9]] = 0
    model.attributes["POSITION"] = model.accessor(positions, padding=2, sparse=sparse)
    alpha = np.rint(expit(SOURCE.opacities) * 65535)
    model.attributes[f"{KHR}:OPACITY"] = model.accessor(alpha, 5123, padding=1, normalized=True)
    model.primitive["indices"] = model.accessor([9, 3, 39, 0], 5123)
    assert_same(model.read(), SOURCE[np.array([9, 3, 39, 0])])


def test_the_drafts_log_scales_names_and_colours(model):
    del model.attributes[f"{KHR}:SCALE"], model.attributes[f"{KHR}:OPACITY"]
    del model.attributes[f"{KHR}:SH_DEGREE_0_COEF_0"]
    model.attributes["_SCALE"] = model.accessor(SOURCE.log_scales)
    model.attributes["_ROTATION"] = model.attributes.pop(f"{KHR}:ROTATION")
    model.attributes["COLOR_0"] = model.accessor(
        np.column_stack([0.5 + SH_C0 * SOURCE.sh_dc, expit(SOURCE.opacities)])
    )
    with splatpack.open(model.save()) as source:
        assert_same(source.read(), SOURCE)
        assert "logarithms" in source.header.notes[0]


def test_spz_compression_holds_gltfs_own_coordinates(model, tmp_path):
    w, x, y, z = SOURCE.rotations.T
    stored = SOURCE.replace(
        positions=SOURCE.positions * [-1, -1, 1],
        rotations=np.column_stack([-z, -y, x, w]),
        sh_rest=SOURCE.sh_rest * np.resize([-1, 1], 15),
    )
    splatpack.write(tmp_path / "a.spz", stored, version=3, order="keep")
    view = model.view((tmp_path / "a.spz").read_bytes())
    model.primitive["extensions"][KHR]["extensions"] = {f"{KHR}_compression_spz_2": {"bufferView": view}}
    model.attributes.clear()
    assert_same(model.read(), SOURCE, LOSS["spz"] + Tolerance())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.json["buffers"][0].update(uri="../my%20scene.bin"), "outside its folder"),
        (lambda m: m.json["buffers"][0].update(uri="%2e%2e/my%20scene.bin"), "outside its folder"),
        (
            lambda m: m.json["buffers"][0].update(uri=m.path.with_suffix(".bin").as_uri()),
            "outside its folder",
        ),
        (lambda m: m.json["buffers"][0].update(uri="data:;base64,A"), "base64"),
        (lambda m: m.json["buffers"][0].pop("uri"), "no binary chunk"),
        (lambda m: [entry.update(count=10**12) for entry in m.json["accessors"]], "too short"),
        (lambda m: m.json["accessors"][2].update(count=39), "differ in their counts"),
        (lambda m: m.json["accessors"][2].update(type="VEC3"), "4 components"),
        (lambda m: m.json["accessors"][0].pop("bufferView"), "has no data"),
        (lambda m: m.json["bufferViews"][0].update(byteOffset=10**9), "byteOffset"),
        (lambda m: m.json["bufferViews"][0].update(byteStride=4), "too short"),
        (lambda m: m.attributes.pop(f"{KHR}:SH_DEGREE_2_COEF_1"), "incomplete SH"),
        (lambda m: m.attributes.update(POSITION=99), "POSITION is 99"),
        (lambda m: m.primitive.update(indices=m.accessor([40], 5121)), "indices pass"),
        (lambda m: m.primitive["extensions"][KHR].update(kernel="box"), "only Gaussians"),
        (lambda m: m.node.update(children=[0]), "more than one place"),
        (lambda m: m.node.update(mesh=1), "mesh is 1"),
        (lambda m: m.json.update(extensionsRequired=["EXT_meshopt_compression"]), "needs the extension"),
        (lambda m: (m.primitive.pop("extensions"), m.json.pop("extensionsUsed")), "without Gaussian splats"),
    ],
)
def test_a_wrong_file_is_refused(model, change, message):
    change(model)
    with pytest.raises(FormatError, match=message):
        model.read()


def test_a_sparse_bomb_is_refused(model):
    sparse = {"count": 1, "indices": {"bufferView": 0, "componentType": 5121}, "values": {"bufferView": 0}}
    for entry in model.json["accessors"]:
        del entry["bufferView"]
        entry |= {"count": 10**12, "sparse": sparse}
    for indices in ({}, {"indices": model.accessor([0], 5121)}):
        model.primitive |= indices
        with pytest.raises(FormatError, match="no real scene"):
            model.read()


def test_a_glb_over_4_gib_is_refused_before_the_work(tmp_path):
    source = MemorySource(SOURCE)
    source.header = Header(20_000_000, 3)
    with pytest.raises(LimitError, match=r"write \.gltf"):
        splatpack.write(tmp_path / "a.glb", source)


def test_colours_in_linear_light_become_srgb(tmp_path):
    def colours(splats):
        return 0.5 + SH_C0 * splats.sh_dc + splats.sh_rest @ sh_basis(np.array([0.6, 0, 0.8]), 3)

    linear = SOURCE.replace(sh_dc=SOURCE.sh_dc.clip(-1, 1), sh_rest=SOURCE.sh_rest.clip(-0.02, 0.02))
    splatpack.write(path := tmp_path / "a.gltf", linear)
    path.write_text(path.read_text().replace("srgb_rec709_display", "lin_rec709_display"))
    np.testing.assert_allclose(
        colours(splatpack.read(path)), 1.055 * colours(linear) ** (1 / 2.4) - 0.055, atol=5e-3
    )
