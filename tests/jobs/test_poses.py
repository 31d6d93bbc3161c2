"""Poses are moved into the frame that a trainer exported in, refused if they fit none, or left alone."""

import json
import struct

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import splatpack
from splatpack import Edits, edit
from splatpack.cli import main
from splatpack.errors import FormatError, OptionError
from splatpack.jobs.poses import placed_cameras
from splatpack.render import Camera, load_cameras
from tests.edit import captures

TO_COLMAP = np.c_[
    np.r_[1.7 * Rotation.from_euler("xyz", (25, 70, 10), True).as_matrix(), [[0, 0, 0]]], [3, -1, 6, 1]
]
RENAMING = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def ring(radius, height, count=18, target=(0, -0.5, 0), sweep=2 * np.pi):
    turns = np.linspace(0, sweep, count, endpoint=False)
    eyes = [(radius * np.cos(a), -height - 0.3 * np.sin(3 * a), 0.8 * radius * np.sin(a)) for a in turns]
    return [Camera.look_at(eye, target, size=(64, 48), name=f"{n:02}.png") for n, eye in enumerate(eyes)]


@pytest.fixture(scope="module")
def capture():
    """A scene and its cameras in a frame such as COLMAP chooses."""
    return edit.transform(captures.yard(), TO_COLMAP), [camera.moved(TO_COLMAP) for camera in ring(6, 3.5)]


def write_colmap(folder, cameras, points=None, binary=False):
    folder.mkdir(parents=True, exist_ok=True)
    turns = [Rotation.from_matrix(camera.rotation.T) for camera in cameras]
    poses = [[*np.roll(t.as_quat(), 1), *t.apply(-c.position)] for t, c in zip(turns, cameras, strict=True)]
    points = [] if points is None else points.tolist()
    if binary:
        (folder / "cameras.bin").write_bytes(struct.pack("<QiiQQ3d", 1, 1, 0, 64, 48, cameras[0].fx, 32, 24))
        images = [
            struct.pack("<i7di6sxQ", 1, *p, 1, c.name.encode(), 0)
            for p, c in zip(poses, cameras, strict=True)
        ]
        (folder / "images.bin").write_bytes(struct.pack("<Q", len(images)) + b"".join(images))
        rows = [struct.pack("<Q3d3BdQ4i", 1, *point, 9, 9, 9, 0.5, 2, 1, 2, 3, 4) for point in points]
        (folder / "points3D.bin").write_bytes(struct.pack("<Q", len(rows)) + b"".join(rows))
    else:
        (folder / "cameras.txt").write_text(f"1 SIMPLE_PINHOLE 64 48 {cameras[0].fx} 32 24\n")
        images = [f"1 {' '.join(map(str, p))} 1 {c.name}\n\n" for p, c in zip(poses, cameras, strict=True)]
        (folder / "images.txt").write_text("".join(images))
        rows = [f"1 {x} {y} {z} 9 9 9 0.5 1 2\n" for x, y, z in points]
        (folder / "points3D.txt").write_text("# Points\n" + "".join(rows))
    return folder


def write_transforms(folder, cameras, **more):
    poses = [np.r_[np.c_[c.rotation * [1, -1, -1], c.position], [[0, 0, 0, 1]]].tolist() for c in cameras]
    frames = [{"file_path": c.name, "transform_matrix": p} for c, p in zip(cameras, poses, strict=True)]
    folder.mkdir(exist_ok=True)
    (folder / "transforms.json").write_text(
        json.dumps({"fl_x": cameras[0].fx, "w": 64, "h": 48, "frames": frames} | more)
    )
    return folder


def rodrigues(a, b):
    cross = np.cross(np.eye(3), np.cross(a, b))
    return np.eye(3) + cross + cross @ cross / (1 + np.dot(a, b))


def mean_up(cameras):
    up = -np.mean([camera.rotation[:, 1] for camera in cameras], axis=0)
    return up / np.linalg.norm(up)


def affine(linear, shift):
    return np.r_[np.c_[linear, shift], [[0, 0, 0, 1]]]


def as_nerfstudio(cameras):
    eyes, turn = np.array([camera.position for camera in cameras]), rodrigues(mean_up(cameras), (0, 0, 1))
    scale = 1 / abs((eyes - eyes.mean(0)) @ turn.T).max()
    return affine(scale * turn, -scale * turn @ eyes.mean(0))


def as_gsplat(cameras, points, flip):
    """Step by step, as its documentation has it."""
    turn = rodrigues(mean_up(cameras), (0, -1, 0))
    eyes, aims = (np.array([turn @ getattr(c, name) for c in cameras]) for name in ("position", "forward"))
    focus = np.median([eye - aim * (eye @ aim) for eye, aim in zip(eyes, aims, strict=True)], axis=0)
    scale = 1 / np.median(np.linalg.norm(eyes - focus, axis=1))
    points = scale * (points @ turn.T - focus)
    axes = np.linalg.eigh(np.cov(points.T))[1][:, ::-1]
    axes = axes * [np.linalg.det(axes), 1, 1] * ([1, -1, -1] if flip else 1)
    return affine(axes.T, -axes.T @ np.median(points, 0)) @ affine(scale * turn, -scale * focus)


def assert_recovered(location, capture, frame, words):
    scene, cameras = capture
    placed, notes = placed_cameras(load_cameras(location)[::5], edit.transform(scene, frame))
    assert words in notes[0]
    for found, camera in zip(placed, cameras[::5], strict=True):
        np.testing.assert_allclose(found.position, camera.moved(frame).position, atol=1e-4)
        np.testing.assert_allclose(found.rotation, camera.moved(frame).rotation, atol=1e-4)


@pytest.mark.parametrize("flip", [False, True])
def test_gsplats_frame_is_recovered_from_the_colmap_model(tmp_path, capture, flip):
    points = capture[0].positions[::40].astype(float)
    write_colmap(tmp_path / "sparse/0", capture[1], points, binary=flip)
    assert_recovered(tmp_path, capture, as_gsplat(capture[1], points, flip), "gsplat")


def test_nerfstudios_frame_is_recovered_from_its_dataset_or_from_colmap(tmp_path, capture):
    renamed = [camera.moved(RENAMING) for camera in capture[1]]
    frame = as_nerfstudio(renamed) @ RENAMING
    dataset = write_transforms(tmp_path / "a", renamed, applied_transform=RENAMING[:3].tolist())
    assert_recovered(dataset, capture, frame, "nerfstudio")
    assert_recovered(dataset, capture, np.eye(4), "COLMAP")
    assert_recovered(
        write_colmap(tmp_path / "b", capture[1], capture[0].positions[::40]), capture, frame, "nerfstudio"
    )


def test_nerfstudios_record_is_found_in_its_outputs(tmp_path, capture):
    turn = affine(Rotation.from_euler("y", 100, True).as_matrix(), (4, 5, 6))
    (run := tmp_path / "outputs/yard/splatfacto/2025-01-01").mkdir(parents=True)
    (run / "dataparser_transforms.json").write_text(
        json.dumps({"transform": turn[:3].tolist(), "scale": 0.05})
    )
    points = capture[0].positions[::40]
    header = f"ply\nformat ascii 1.0\nelement vertex {len(points)}\n" + "".join(
        f"property float {a}\n" for a in "xyz"
    )
    dataset = write_transforms(tmp_path / "data", capture[1], ply_file_path="sparse_pc.ply")
    np.savetxt(dataset / "sparse_pc.ply", points, header=header + "end_header", comments="")
    assert_recovered(dataset, capture, np.diag([0.05, 0.05, 0.05, 1]) @ turn, "records")


def far_aerial():
    return [
        Camera.look_at((x, -14, z), (x, 0, z + 0.01), size=(64, 48), name="01.png")
        for x in (-2, 0, 2)
        for z in (-1, 0, 1)
    ]


@pytest.mark.parametrize(
    ("make", "cameras"),
    [
        (captures.yard, ring(6, 3.5)),
        (captures.yard, ring(6, 3.5, 1)),
        (captures.yard, ring(5, 1, 3, sweep=0.5)),
        (captures.yard, ring(30, 10)),
        (captures.yard, far_aerial()),
        (captures.room, ring(1.2, 1.5, target=(0, -1.3, 0))),
        (captures.room, ring(0.3, 1.5, 10, target=(3, -1, 2))),
        (lambda: edit.crop_sphere(captures.yard(), (2.3, 0, 1.3), 1), ring(6, 3.5)),
    ],
)
def test_right_poses_are_neither_moved_nor_refused(tmp_path, make, cameras):
    scene = make()
    for given in cameras, load_cameras(write_transforms(tmp_path, cameras)):
        placed, notes = placed_cameras(given, scene, guiding=True)
        assert not notes and all(
            np.allclose(a.position, b.position) for a, b in zip(placed, cameras, strict=True)
        )


@pytest.mark.parametrize("wrong", [np.diag([20.0, 20, 20, 1]), affine(np.eye(3), (0, 40, 0))])
def test_poses_that_fit_no_frame_are_refused_but_plain_ones_are_drawn(tmp_path, capture, wrong):
    scene, cameras = capture[0], [camera.moved(wrong) for camera in capture[1]]
    splatpack.write(tmp_path / "a.ply", scene)
    with pytest.raises(OptionError, match=r"a\.ply: the cameras do not fit"):
        splatpack.compress(tmp_path / "a.ply", cameras=cameras)
    with pytest.raises(OptionError, match="do not fit"):
        splatpack.decimate(scene, tmp_path / "b.ply", keep=10, cameras=cameras)
    with pytest.raises(OptionError, match="do not fit"):
        splatpack.importance(scene, cameras)
    with pytest.raises(OptionError, match="neither as given nor"):
        splatpack.compare(scene, scene, cameras=write_colmap(tmp_path / "model", cameras))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ply", "model"]
    assert placed_cameras(cameras, scene) == (tuple(cameras), [])


def test_unfit_poses_that_were_only_found_in_a_folder_are_left_out(tmp_path, capture):
    write_colmap(
        tmp_path / "run/sparse/0", [camera.moved(np.diag([20.0, 20, 20, 1])) for camera in capture[1]]
    )
    splatpack.write(tmp_path / "run/scene.ply", capture[0])
    report = splatpack.convert(tmp_path / "run", tmp_path / "a.ply", edits=Edits(upright=True))
    assert any(note.startswith("Did without the poses") for note in report.notes)


def test_render_draws_colmap_poses_in_the_scenes_frame(tmp_path, capture):
    (scene, cameras), points = capture, capture[0].positions[::40].astype(float)
    model = write_colmap(tmp_path / "model", cameras, points)
    for name, subject in ("a", scene), ("b", edit.transform(scene, as_gsplat(cameras, points, True))):
        splatpack.write(tmp_path / f"{name}.ply", subject)
        paths = [str(tmp_path / f"{name}.{ending}") for ending in ("ply", "png")]
        assert main.run(["render", *paths, "--cameras", str(model), "--view", "3"]) == 0
    a, b = (np.asarray(Image.open(tmp_path / f"{name}.png"), float) for name in "ab")
    assert a.mean() > 20 and abs(a - b).mean() < 0.5


def test_another_scenes_model_is_refused_by_its_points(tmp_path, capture):
    points = np.random.default_rng(0).normal(size=(500, 3)) + np.array([3, -10, 6])
    with pytest.raises(OptionError, match="another scene"):
        placed_cameras(load_cameras(write_colmap(tmp_path, capture[1], points)), capture[0])


@pytest.mark.parametrize("applied", [np.zeros((3, 4)).tolist(), np.full((3, 4), np.nan).tolist(), "yes"])
def test_an_impossible_applied_transform_is_named(tmp_path, capture, applied):
    with pytest.raises(FormatError, match="applied_transform"):
        load_cameras(write_transforms(tmp_path, capture[1], applied_transform=applied))


def test_damaged_points_are_passed_over(tmp_path, capture):
    write_colmap(tmp_path, capture[1], capture[0].positions[::40], binary=True)
    whole = (tmp_path / "points3D.bin").read_bytes()
    for data in whole[:1000], whole[:8] + b"\xff" * 200, b"":
        (tmp_path / "points3D.bin").write_bytes(data)
        assert placed_cameras(load_cameras(tmp_path), capture[0])[1] == []


def test_cameras_are_placed_before_the_edits_and_guide_upright(tmp_path, capture):
    scene, cameras = capture
    frame = as_nerfstudio(cameras)
    points = np.random.default_rng(0).normal(size=(4000, 3))
    ball = captures.splats(2.5 * points / np.linalg.norm(points, axis=1, keepdims=True), 0.1)
    for subject, poses in (
        (edit.transform(ball, TO_COLMAP), cameras),
        (edit.transform(scene, frame), write_transforms(tmp_path, cameras)),
    ):
        report = splatpack.convert(
            subject, tmp_path / "a.ply", edits=Edits(upright=True), cameras=poses, force=True
        )
        true_up = -(TO_COLMAP if poses is cameras else frame @ TO_COLMAP)[:3, 1]
        assert report.upright["up"] @ true_up / np.linalg.norm(true_up) > np.cos(np.radians(2))
    assert "nerfstudio" in " ".join(report.notes)
