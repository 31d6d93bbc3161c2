import io
import json
import struct

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from splatpack.errors import FormatError, OptionError
from splatpack.render import Camera, load_cameras, save_cameras

CAMERAS = [
    Camera.look_at(eye, (0, 0.1, 0), size=(64, 48), name=name, shift=(1.5, -2.0)).replace(fy=55.0)
    for eye, name in [((1, -2, 3), "a 1.png"), ((-4, 0, 1), "b.png")]
]
LENS = [CAMERAS[0].fx, 55.0, 33.5, 22.0]


def assert_same(found, expected=CAMERAS):
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        assert (a.name, a.width, a.height, a.near, a.background) == (
            b.name,
            b.width,
            b.height,
            b.near,
            b.background,
        )
        np.testing.assert_allclose(
            [a.fx, a.fy, *a.shift, *a.position], [b.fx, b.fy, *b.shift, *b.position], atol=1e-9
        )
        np.testing.assert_allclose(a.rotation, b.rotation, atol=1e-9)


def colmap_pose(camera):
    to_camera = Rotation.from_matrix(camera.rotation.T)
    return [*np.roll(to_camera.as_quat(), 1).tolist(), *to_camera.apply(-camera.position).tolist()]


def write_binary_model(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cameras.bin").write_bytes(struct.pack("<QiiQQ4d", 1, 7, 1, 64, 48, *LENS))
    records = [
        struct.pack("<i7di", 1, *colmap_pose(c), 7)
        + c.name.encode()
        + b"\0"
        + struct.pack("<Qddq", 1, 2, 3, -1)
        for c in CAMERAS[::-1]
    ]
    (folder / "images.bin").write_bytes(struct.pack("<Q", 2) + b"".join(records))


def opengl_pose(camera):
    return np.vstack([np.column_stack([camera.rotation * [1, -1, -1], camera.position]), [0, 0, 0, 1]])


def transforms(to_saved=None):
    poses = [opengl_pose(c) if to_saved is None else to_saved @ opengl_pose(c) for c in CAMERAS]
    frames = [
        {"file_path": c.name, "transform_matrix": p.tolist()} for c, p in zip(CAMERAS, poses, strict=True)
    ]
    return dict(zip(["fl_x", "fl_y", "cx", "cy"], LENS, strict=True)) | {"w": 64, "h": 48, "frames": frames}


def test_look_at_puts_the_target_in_the_middle_and_up_at_the_top():
    camera = Camera.look_at((0, 0, -5), (0, 0, 0), up=(0, -1, 0), size=(200, 100), fov=90)
    np.testing.assert_allclose(camera.rotation, np.eye(3))
    assert (camera.fx, camera.principal_point) == (pytest.approx(50), (99.5, 49.5))
    assert np.linalg.det(Camera.look_at((0, -5, 0), (0, 0, 0)).rotation) == pytest.approx(1)


@pytest.mark.parametrize(
    "change",
    [
        {"width": 0},
        {"height": 1e6},
        {"width": 1.5},
        {"fx": np.nan},
        {"near": -1},
        {"position": (0, np.inf, 0)},
        {"rotation": np.ones((3, 3))},
        {"background": (1, 2)},
    ],
)
def test_impossible_cameras_are_refused(change):
    with pytest.raises(OptionError):
        CAMERAS[0].replace(**change)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cameras_json_round_trips(tmp_path, encoding):
    cameras, path = (
        [CAMERAS[0].replace(near=0.05, background=(1, 0.5, 0)), CAMERAS[1]],
        tmp_path / "cameras.json",
    )
    save_cameras(path, cameras)
    path.write_text(path.read_text(), encoding)
    for location in (path, tmp_path, io.BytesIO(path.read_bytes())):
        assert_same(load_cameras(location), cameras)


def test_colmap_binary_from_any_of_its_paths(tmp_path):
    write_binary_model(tmp_path / "sparse/0")
    for location in ("", "sparse", "sparse/0", "sparse/0/images.bin", "sparse/0/cameras.bin"):
        assert_same(load_cameras(tmp_path / location))


@pytest.mark.parametrize("observations", ["1.0 2.0 -1 3 4 5 6 7 8 9 1 2\r\n", "\n", ""])
def test_colmap_text(tmp_path, observations):
    (tmp_path / "cameras.txt").write_text(
        f"# Cameras\n7 OPENCV 64 48 {' '.join(map(str, LENS))} 0.1 0 0 0\n", "utf-8-sig"
    )
    lines = [f"1 {' '.join(map(str, colmap_pose(c)))} 7 {c.name}\n{observations}" for c in CAMERAS]
    (tmp_path / "images.txt").write_text("# Images\n" + "".join(lines))
    assert_same(load_cameras(tmp_path))
    assert load_cameras(tmp_path)[0].distorted


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin"])
def test_colmap_binary_cut_short_or_damaged(tmp_path, name):
    write_binary_model(tmp_path)
    whole = (tmp_path / name).read_bytes()
    for data in [whole[:end] for end in range(len(whole))] + [
        b"\xff" * 8 + whole[8:],
        whole[:8] + b"\xff" * 400,
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(FormatError, match=name):
            load_cameras(tmp_path)


def test_transforms_json_with_a_frames_own_lens(tmp_path):
    document = transforms()
    document["frames"][1]["fl_x"] = 99
    (tmp_path / "transforms.json").write_text(json.dumps(document))
    assert_same(load_cameras(tmp_path), [CAMERAS[0], CAMERAS[1].replace(fx=99)])


def test_nerfstudios_own_frame_is_followed(tmp_path):
    applied, oriented = np.eye(4)[[0, 2, 1, 3]] * [1, -1, 1, 1], opengl_pose(CAMERAS[1])
    document = transforms(np.linalg.inv(np.diag([0.25, 0.25, 0.25, 1]) @ oriented))
    (tmp_path / "transforms.json").write_text(
        json.dumps(document | {"applied_transform": applied[:3].tolist()})
    )
    moved = {"transform": (oriented @ applied)[:3].tolist(), "scale": 0.25}
    (tmp_path / "dataparser_transforms.json").write_text(json.dumps(moved))
    assert_same(load_cameras(tmp_path))


def test_blender_datasets_take_their_size_from_an_image(tmp_path):
    frames = [{"file_path": "./r_0", "transform_matrix": np.eye(4).tolist()}]
    (tmp_path / "transforms_train.json").write_text(
        json.dumps({"camera_angle_x": np.pi / 2, "frames": frames})
    )
    assert load_cameras(tmp_path)[0].width == 800
    Image.new("RGB", (40, 20)).save(tmp_path / "r_0.png")
    (camera,) = load_cameras(tmp_path)
    assert (camera.width, camera.height, camera.fx, camera.fy) == pytest.approx((40, 20, 20, 20))
    np.testing.assert_array_equal(camera.forward, [0, 0, -1])


ENTRY = {"position": [0, 0, 0], "rotation": np.eye(3).tolist(), "fx": 1, "fy": 1, "width": 8, "height": 8}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "JSON"),
        pytest.param("[" * 100_000, "JSON", id="deep"),
        ("[]", "no cameras"),
        ("[1]", "list of cameras"),
        ('{"frames": 3}', "list of cameras"),
        ('[{"fx": 1}]', "camera 0 has no 'fy'"),
        (json.dumps([ENTRY, ENTRY | {"width": 10**9}]), "camera 1: an image's sides"),
        (json.dumps([ENTRY | {"fx": 10**400}]), "camera 0"),
        (json.dumps([ENTRY | {"rotation": [1, 0, 0, 0]}]), "rotation"),
        (json.dumps([ENTRY | {"position": {"x": 1}}]), "camera 0"),
        (json.dumps(transforms() | {"camera_model": "EQUIRECTANGULAR"}), "not supported"),
    ],
)
def test_bad_json_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "poses.json").write_text(text)
    with pytest.raises(FormatError, match=f"poses.json: .*{cause}"):
        load_cameras(tmp_path / "poses.json")


def test_a_folder_never_gives_its_test_cameras(tmp_path):
    save_cameras(tmp_path / "test-cameras.json", CAMERAS)
    with pytest.raises(FormatError, match="holds no cameras"):
        load_cameras(tmp_path)


@pytest.mark.parametrize(
    ("number", "model", "values", "distorted"),
    [
        (12, "SIMPLE_DIVISION", [50, 33.5, 22, 0.1], True),
        (13, "DIVISION", [50, 50, 33.5, 22, 0], False),
        (14, "SIMPLE_FISHEYE", [50, 33.5, 22], True),
        (15, "FISHEYE", [50, 50, 33.5, 22], True),
        (16, "EUCM", [50, 50, 33.5, 22, 0, 1], False),
        (17, "EQUIRECTANGULAR", [64, 48], None),
    ],
)
def test_the_camera_models_of_colmap_4(tmp_path, number, model, values, distorted):
    write_binary_model(tmp_path)
    (tmp_path / "cameras.bin").write_bytes(
        struct.pack(f"<QiiQQ{len(values)}d", 1, 7, number, 64, 48, *values)
    )
    (tmp_path / "cameras.txt").write_text(f"7 {model} 64 48 {' '.join(map(str, values))}\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 7 a.png\n")
    for name in "images.bin", "images.txt":
        if distorted is None:
            with pytest.raises(FormatError, match="panorama"):
                load_cameras(tmp_path / name)
        else:
            camera = load_cameras(tmp_path / name)[0]
            assert (camera.fx, camera.fy, camera.shift, camera.distorted) == (50, 50, (1.5, -2), distorted)
