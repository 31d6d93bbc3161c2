import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import splatpack
from splatpack.cli.main import run
from splatpack.optimize.views.framing import find_orbit
from splatpack.render import Camera, Renderer, save_cameras
from splatpack.render.images import to_bytes
from tests.render.reference import CAMERA, visible_splats
from tests.support import random_splats

SCENE = visible_splats(800, 1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splatpack.write("scene.ply", SCENE)
    save_cameras("cameras.json", [CAMERA.replace(position=(0, 0, -9)), CAMERA.replace(name="photo.jpg")])


@pytest.mark.parametrize("view", ["1", "photo", "photo.jpg"])
def test_a_picture_from_a_given_camera(folder, view):
    assert run(f"render scene.ply out.png --cameras . --view {view} --background #ff0000".split()) == 0
    np.testing.assert_array_equal(Image.open("out.png"), to_bytes(Renderer(SCENE).render(CAMERA, (1, 0, 0))))


def test_a_transparent_picture_composites_to_the_render(folder):
    assert run(["render", "scene.ply", "out.png", "--cameras", ".", "--view", "1", "--transparent"]) == 0
    pixels = np.asarray(Image.open("out.png")) / 255
    on_white = pixels[..., :3] * pixels[..., 3:] + 1 - pixels[..., 3:]
    assert np.quantile(abs(on_white - Renderer(SCENE).render(CAMERA, 1)), 0.99) < 0.01


def test_a_turntable_keeps_an_object_in_the_frame(folder):
    assert run(["render", "scene.ply", "out.webp", "--frames", "5", "--size", "80x60", "--up", "z"]) == 0
    with Image.open("out.webp") as animation:
        assert (animation.n_frames, animation.size, animation.info["loop"]) == (5, (80, 60), 0)
        for number in range(5):
            animation.seek(number)
            lit = np.asarray(animation.convert("L")) > 30
            assert lit.mean() > 0.15
            assert not lit[:, [0, -1]].any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("out.gif", ".png, .jpg or .webp"),
        ("out.png --frames 9", "turntable is a .webp"),
        ("out.png --size 0x9", "--size"),
        ("out.png --size 99999", "16384"),
        ("out.png --size 9000 --memory 1GB", "memory"),
        ("out.png --background 255,0,0", "not a colour"),
        ("out.png --up 0,0,0", "direction"),
        ("out.png --view 0", "--cameras"),
        ("out.png --cameras . --view 2", "from 0 to 1"),
    ],
)
def test_bad_options_write_nothing(folder, tmp_path, capsys, arguments, cause):
    assert run(["render", "scene.ply", *arguments.split()]) == 1
    assert cause in " ".join(capsys.readouterr().err.split())
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("count", [0, 1, 300])
def test_degenerate_scenes_have_an_orbit(count):
    scene = random_splats(count).replace(positions=np.ones((count, 3)))
    image = Renderer(scene).render(find_orbit(scene).camera(size=(20, 30)))
    assert image.any() == (count > 0)


def test_up_follows_a_tilted_floor():
    scene, tilt = random_splats(4000, 0), Rotation.from_euler("x", 25, degrees=True)
    scene.positions[:3000] = tilt.apply(scene.positions[:3000] * [3, 0, 3] + [0, 1, 0])
    scene.log_scales[:3000], scene.rotations[:3000] = (-2.5, -6, -2.5), np.roll(tilt.as_quat(), 1)
    np.testing.assert_allclose(find_orbit(scene).up, tilt.apply([0, -1, 0]), atol=0.02)


def test_cameras_give_the_subject_up_and_the_arc_that_was_captured():
    scene, target = random_splats(2000, 0), np.array([0.5, 0.2, 0])
    scene.positions[:] *= 3
    eyes = [np.add(target, [np.cos(angle), np.sin(angle), 0.4]) for angle in np.linspace(-0.8, 0.8, 21)]
    orbit = find_orbit(scene, [Camera.look_at(eye, target, up=(0, 0, 1)) for eye in eyes])
    np.testing.assert_allclose(
        [orbit.up, orbit.front, orbit.target], [[0, 0, 1], [1, 0, 0], target], atol=0.15
    )
    assert 40 < np.ptp(orbit.azimuths(16)) < 92


def test_the_background_may_be_an_array(folder):
    splatpack.draw(SCENE, "out.png", CAMERA, background=np.array([1.0, 0, 0]))
    np.testing.assert_array_equal(Image.open("out.png"), to_bytes(Renderer(SCENE).render(CAMERA, (1, 0, 0))))
