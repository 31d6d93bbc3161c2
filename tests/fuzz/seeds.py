"""Small valid inputs for every parser. Each is a folder, in which the file to open is named by `ENTRIES`."""

import base64
import gzip
import io
import json
import struct
import zipfile
from importlib.util import find_spec

import numpy as np
import plyfile
import zstandard
from numpy.lib.recfunctions import drop_fields, rename_fields
from PIL import Image

import splatpack
from splatpack import Codec, Metadata
from splatpack.formats.spk.writer import write_spk
from splatpack.render.camera_files import save_cameras
from splatpack.source import MemorySource
from tests.support import contents, random_splats

SCENE_ENTRIES = ("scene.[!b]*", "lod-meta.json", "meta.json", "tileset.json")
CAMERA_ENTRIES = ("cameras.json", "transforms.json", "images.*")
ENTRIES = (*SCENE_ENTRIES, *CAMERA_ENTRIES, "codecs.toml")

_KHR = "KHR_gaussian_splatting"
_SCENE = random_splats(24, 1)
_RICH = _SCENE.replace(
    extras={"label": np.arange(24, dtype="u2"), "filter_3D": np.full(24, 0.01, "f4")},
    meta=Metadata("antialiased", ("a comment",), "RDF", (10.5, 20.0, -30.0), "EPSG:2056", {"a": [1, 2.5]}),
)
_DISCS = random_splats(24, 0).replace(log_scales=_SCENE.log_scales - [0, 0, np.inf], meta=Metadata("2dgs"))

_STAGES = Codec.preset("chunked").using(
    positions={"id": "range", "bits": 12},
    shape={"id": "codebook", "sizes": [4, 4]},
    opacities={"id": "step", "predict": "previous"},
    sh="sh_bands",
)
_WRITTEN = {
    "ply/scene.ply": (_SCENE, {}),
    "ply-doubles/scene.ply": (_RICH, {}),
    "compressed-ply/scene.compressed.ply": (random_splats(260, 1).replace(meta=_RICH.meta), {}),
    "padded-ply/scene.compressed.ply": (_SCENE.replace(positions=_SCENE.positions + 1e4 * np.eye(24, 3)), {}),
    "splat/scene.splat": (_SCENE, {}),
    **{f"ksplat-{n}/scene.ksplat": (random_splats(24, 2), {"level": n}) for n in range(3)},
    **{f"spz-{n}/scene.spz": (_SCENE, {"version": n}) for n in (2, 3)},
    "spz-4/scene.spz": (random_splats(24, 4), {"axes": "RUB"}),
    "sog/scene.sog": (_SCENE, {}),
    "sog-3/scene.sog": (_RICH, {"version": 3}),
    "sog-loose/meta.json": (_DISCS, {}),
    "sog-1/meta.json": (_SCENE, {}),
    "streamed-sog/lod-meta.json": (_SCENE, {}),
    "tiles/tileset.json": (_RICH, {"place": "10,20,30"}),
    "glb/scene.glb": (_SCENE, {}),
    "gltf/scene.gltf": (_SCENE, {}),
    "csv/scene.csv": (_RICH[:6], {}),
    "npz/scene.npz": (_RICH, {}),
    "spk-lossless/scene.spk": (_RICH, {}),
    "spk-half/scene.spk": (_DISCS, {"preset": "half"}),
    "spk-chunked/scene.spk": (_SCENE, {"codec": Codec.preset("chunked").replace(block_splats=12)}),
    "spk-stages/scene.spk": (_SCENE, {"codec": _STAGES}),
}

_TOML = """\
path = ["bin"]
points = [{ codec = "paper", scene = "s", size = 1000, psnr = 30.5, ssim = 0.9 }]

[codecs.outside]
ending = ".bin"
encode = "pack -l {level} {input} {output}"
decode = ["unpack", "{input}", "{output}"]
timeout = 60
sweep = { level = [1, 9] }

[codecs.spz]
format = "spz"
options = { version = 3, sh_bits = [5, 4] }

[codecs.adaptive]
compress = { quality = "{q}", cameras = true }
sweep.q = [38, 42.5]

[codecs.composed]
preset = "chunked"
order = "morton"
stages = { sh = { id = "codebook", sizes = [16] }, colour = { id = "step", step = 0.01 }, shape = "half" }
"""


def write_seeds(folder, with_extras=False):
    """`with_extras` adds USD and checkpoints, where their packages are installed. Their cases are slow."""

    def put(name, content):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)

    for name, (scene, options) in _WRITTEN.items():
        splatpack.write(folder / name, scene, **options)
    makers = _ply_dialects, _old_spz, _old_sog, _gltf_features, _foreign_tiles, _other_tables
    for make in (*makers, _packed, _trees, _cameras):
        for name, content in make(folder):
            put(name, content)
    for name, content in _extra_formats(folder) if with_extras else ():
        put(name, content)
    put("toml/codecs.toml", _TOML)


def _extra_formats(folder):
    if find_spec("pxr"):
        for ending in ("usdz", "usdc", "usda"):
            splatpack.write(folder / f"usd-{ending}/scene.{ending}", _RICH[:4])
        prim = 'def "a" (references = @part.usda@) {\nfloat3 xformOp:scale = (1, 2, 3)\n'
        yield (
            "usd-layers/scene.usda",
            f'#usda 1.0\n{prim}uniform token[] xformOpOrder = ["xformOp:scale"]\n}}',
        )
        yield "usd-layers/part.usda", (folder / "usd-usda/scene.usda").read_bytes()
    if find_spec("torch"):
        import torch

        arrays = _SCENE.to_arrays(activated=False) | {"label": np.arange(24)}
        splats = {name: torch.from_numpy(array) for name, array in arrays.items()}
        torch.save({"step": 7, "splats": splats, "rate": np.float64(1)}, file := io.BytesIO())
        yield "checkpoint/scene.pt", file.getvalue()


def _ply_dialects(folder):
    rows = plyfile.PlyData.read(folder / "ply/scene.ply", mmap=False)["vertex"].data[:8]
    rgb = rename_fields(drop_fields(rows, "scale_2"), {"f_dc_0": "red", "f_dc_1": "green", "f_dc_2": "blue"})
    faces = plyfile.PlyElement.describe(
        np.array([([0, 1, 2], 7)] * 2, [("ends", "i4", 3), ("n", "u1")]), "edge"
    )
    for name, vertices, options in [("ascii", rows, {"text": True}), ("big", rgb, {"byte_order": ">"})]:
        elements = [faces, plyfile.PlyElement.describe(vertices, "vertex")]
        plyfile.PlyData(elements, comments=["antialiased 1"], **options).write(file := io.BytesIO())
        yield f"ply-{name}/scene.ply", file.getvalue()
    kinds = dict.fromkeys(["x", "y", "z", "scale"], "f4") | {"opacity": "u2"}
    kinds |= dict.fromkeys(["red", "green", "blue", "rot_0", "rot_1", "rot_2", "rot_3"], "u1")
    whole = np.array(
        [(n, 0, 1, -3, 7000 * n, 9, 99, n, 255, 128, 128, 128) for n in range(8)], [*kinds.items()]
    )
    comments = ["offsetx 260100.5", "epsg 32651", "splatpack filter variance: 0.3"]
    elements = [plyfile.PlyElement.describe(whole, "vertex")]
    plyfile.PlyData(elements, comments=comments, obj_info=["by me"]).write(file := io.BytesIO())
    yield "ply-integers/scene.ply", file.getvalue()


def _old_spz(folder):
    body = gzip.decompress((folder / "spz-2/scene.spz").read_bytes())
    halves = _SCENE.positions.astype("<f2").tobytes()
    yield "spz-1/scene.spz", gzip.compress(b"NGSP\1" + body[5:16] + halves + body[16 + 9 * 24 :], mtime=0)
    tree = np.array([23] + [0] * 23, "<u2").tobytes() + bytes(4 * 24)
    axes = struct.pack("<III", 0xADBE0003, 4, 4)
    yield "spz-tree/scene.spz", gzip.compress(body[:14] + b"\x82" + body[15:] + tree + axes, mtime=0)


def _old_sog(folder):
    meta = json.loads((folder / "sog-1/meta.json").read_text())
    old = {"means": meta["means"] | {"shape": [24, 3]}, "quats": meta["quats"]}
    for key, width in (("scales", 3), ("sh0", 4), ("shN", 1)):
        old[key] = {"mins": [-3] * width, "maxs": [1] * width, "files": meta[key]["files"]}
    yield "sog-1/meta.json", old


def _gltf_features(folder):
    """Nested nodes, instances, indices, a sparse accessor, a primitive in SPZ and embedded buffers."""
    model = json.loads((folder / "gltf/scene.gltf").read_text())

    def embedded(data):
        return {"uri": f"data:;base64,{base64.b64encode(data).decode()}", "byteLength": len(data)}

    def view(data):
        model["buffers"].append(embedded(data))
        model["bufferViews"].append({"buffer": len(model["buffers"]) - 1, "byteLength": len(data)})
        return {"bufferView": len(model["bufferViews"]) - 1}

    model["buffers"][0] = embedded((folder / "gltf" / model["buffers"][0]["uri"]).read_bytes())
    rows, primitives = view(bytes([0, 2, 5])) | {"componentType": 5121}, model["meshes"][0]["primitives"]
    model["accessors"][0]["sparse"] = {"count": 3, "indices": rows, "values": view(bytes(48))}
    model["accessors"].append(rows | {"count": 3, "type": "SCALAR"})
    primitives[0]["indices"] = len(model["accessors"]) - 1
    shifts = {"componentType": 5120, "normalized": True, "count": 2, "type": "VEC3"}
    model["accessors"].append(view(bytes(range(6))) | shifts)
    spz = {f"{_KHR}_compression_spz_2": view((folder / "spz-2/scene.spz").read_bytes())}
    primitives.append({"attributes": {}, "extensions": {_KHR: {"extensions": spz}}})
    instances = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": len(model["accessors"]) - 1}}}
    model["nodes"] = [
        {"children": [1], "matrix": np.diag([2.0, 2, 2, 1]).ravel().tolist()},
        {"mesh": 0, "rotation": [0, 0.6, 0, 0.8], "scale": [1, 2, 1], "translation": [0, 0, 1.5]},
    ]
    model["nodes"][1]["extensions"] = instances
    yield "gltf-features/scene.gltf", model


def _foreign_tiles(folder):
    """Two levels on the globe, the finer in a tileset of its own."""
    index = json.loads((folder / "tiles/tileset.json").read_text())
    glb = (folder / "tiles" / index["root"]["content"]["uri"]).read_bytes()
    index["asset"] = {"version": "1.0"}
    leaf = {"refine": "ADD", "transform": np.eye(4).ravel().tolist(), "contents": [{"uri": "b.glb"}]}
    yield "tiles-foreign/fine/more.json", index | {"root": leaf}
    index["root"] |= {"content": {"uri": "a.glb"}, "children": [{"content": {"uri": "fine/more.json"}}]}
    yield "tiles-foreign/tileset.json", index
    yield from ((f"tiles-foreign/{name}", glb) for name in ("a.glb", "fine/b.glb"))


def _other_tables(folder):
    text = (folder / "csv/scene.csv").read_text().replace(",", ";").replace(".", ",")
    yield "csv-spreadsheet/scene.csv", "A title\r\n" + "".join(f'{line};"a"\r\n' for line in text.split())
    arrays = _SCENE.to_arrays(activated=False)
    arrays |= {"means": np.asfortranarray(arrays["means"], ">f8"), "ids": np.zeros((24, 2), "i8")}
    np.savez_compressed(file := io.BytesIO(), **arrays)
    yield "npz-gsplat/scene.npz", file.getvalue()


def _packed(folder):
    yield "packed-gzip/scene.ply.gz", gzip.compress((folder / "ply/scene.ply").read_bytes(), mtime=0)
    yield (
        "packed-zstd/scene.spz",
        zstandard.compress(gzip.decompress((folder / "spz-2/scene.spz").read_bytes())),
    )
    yield "packed-utf-16/scene.csv", (folder / "csv/scene.csv").read_text().encode("utf-16")
    for seed in "streamed-sog", "gltf":
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, data in contents(folder / seed).items():
                archive.writestr(zipfile.ZipInfo(f"site/{name}"), data, zipfile.ZIP_DEFLATED)
        yield f"packed-{seed}/scene.zip", file.getvalue()


def _trees(folder):
    """A tree of more than one index page, and the adaptive preset with and without --lod."""
    fitted, file = Codec.preset("half").fit(_SCENE), io.BytesIO()
    blocks = [fitted.encode(_SCENE[n : n + 2]) for n in range(18)]
    tree = [((n - 1) // 6, 1.0 * (n < 3)) for n in range(18)]
    write_spk(file, MemorySource(_SCENE).header, fitted.stages, fitted.tables, blocks, tree)
    yield "spk-tree/scene.spk", file.getvalue()
    options = {"cameras": splatpack.demo_cameras(4, (64, 48)), "quality": 30}
    splatpack.compress(splatpack.demo_scene(100, 2), folder / "spk-adaptive/scene.spk", **options)
    splatpack.compress(splatpack.demo_scene(1200, 0), folder / "spk-lod/scene.spk", lod=True, **options)


def _cameras(folder):
    camera = splatpack.Camera.look_at(
        (0, 0, -3), (0, 0, 0), size=(32, 24), near=0.1, shift=(1, 2), background=1
    )
    save_cameras(folder / "cameras/cameras.json", [camera] * 2)
    pose = np.diag([1.0, -1, -1, 1])
    pose[2, 3] = -3
    frames = [{"file_path": "a.png", "transform_matrix": pose.tolist()}]
    lens = {"w": 32, "h": 24, "fl_x": 30, "fl_y": 30, "cx": 16, "k1": 0.1, "camera_model": "OPENCV"}
    yield "nerfstudio/transforms.json", lens | {"frames": frames, "applied_transform": np.eye(4)[:3].tolist()}
    yield "nerfstudio/dataparser_transforms.json", {"scale": 0.5, "transform": np.eye(4)[:3].tolist()}
    yield "blender/transforms.json", {"camera_angle_x": 0.7, "frames": frames}
    Image.new("RGB", (32, 24)).save(file := io.BytesIO(), "PNG")
    yield "blender/a.png", file.getvalue()
    yield "colmap-text/cameras.txt", "# Cameras\n1 PINHOLE 32 24 30 30 16 12\n2 RADIAL 32 24 30 16 12 0.1 0\n"
    yield "colmap-text/images.txt", "1 1 0 0 0 0 0 3 1 a.png\n1.5 2.5 -1\n2 0.6 0 0.8 0 0 0 3 2 b c.png\n\n"
    yield "colmap-binary/cameras.bin", struct.pack("<QIIQQ4d", 1, 1, 1, 32, 24, 30, 30, 16, 12)
    image = struct.pack("<I7dI6sQddq", 1, 1, 0, 0, 0, 0, 0, 3, 1, b"a.png", 1, 1.5, 2.5, -1)
    yield "colmap-binary/images.bin", struct.pack("<Q", 2) + image * 2
