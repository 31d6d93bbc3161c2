import json

import numpy as np
import pytest
from PIL import Image

import splatpack
from splatpack.cli.main import run
from splatpack.jobs.pictures import Framing
from splatpack.render import Camera, Renderer, save_cameras
from splatpack.render.images import to_bytes
from splatpack.scene import Metadata
from tests.render.reference import CAMERA, visible_splats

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
        ("out.png --eye 1,2", "--eye"),
        ("out.png --target nan,0,0", "--target"),
        ("out.png --eye 1,2,3 --target 1,2,3", "different points"),
        ("out.png --view 0", "--cameras"),
        ("out.png --cameras . --view 2", "from 0 to 1"),
    ],
)
def test_bad_options_write_nothing(folder, tmp_path, capsys, arguments, cause):
    assert run(["render", "scene.ply", *arguments.split()]) == 1
    assert cause in " ".join(capsys.readouterr().err.split())
    assert len(list(tmp_path.iterdir())) == 2


def test_the_reported_view_reopens_the_same_picture(folder, capsys):
    assert run(["render", "scene.ply", "first.png", "--size", "80x60", "--azimuth", "40", "--json"]) == 0
    view = json.loads(capsys.readouterr().out)["view"]
    eye, target = (",".join(map(str, view[name])) for name in ("eye", "target"))
    assert run(f"render scene.ply second.png --size 80x60 --eye {eye} --target {target}".split()) == 0
    first, second = (np.asarray(Image.open(name), int) for name in ("first.png", "second.png"))
    assert first.any() and abs(first - second).mean() < 0.2


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
def test_eye_and_target_give_that_camera_at_any_scale(folder, unit):
    origin, eye, target = np.array([4e3, 0, -7]) * unit, np.array([0.02, -0.01, -0.05]), np.zeros(3)
    scene = SCENE.replace(
        positions=(SCENE.positions - SCENE.positions[0]) * 0.02, log_scales=SCENE.log_scales - 4
    )
    camera = Camera.look_at(eye, target, size=(80, 60), near=np.linalg.norm(eye) / 25)
    moved = scene.replace(
        positions=scene.positions * unit,
        log_scales=scene.log_scales + np.log(unit),
        meta=Metadata(origin=tuple(origin)),
    )
    view = {"eye": origin + eye * unit, "target": origin + target * unit, "up": (0, -1, 0)}
    splatpack.draw(moved, "out.png", framing=Framing((80, 60), **view))
    expected = to_bytes(Renderer(scene).render(camera))
    assert expected.any() and abs(np.asarray(Image.open("out.png"), int) - expected).mean() < 0.2

    dimmed = [each.replace(sh_dc=each.sh_dc - 0.1) for each in (moved, scene)]
    compared = splatpack.compare(moved, dimmed[0], width=80, **view)
    assert compared.psnr == pytest.approx(splatpack.compare(scene, dimmed[1], [camera]).psnr, abs=0.05)


def test_a_given_camera_is_reported_as_a_view(folder):
    view = splatpack.draw(SCENE, "out.png", CAMERA).view
    np.testing.assert_allclose(view["eye"], CAMERA.position, atol=1e-3)
    ahead = np.subtract(view["target"], view["eye"])
    np.testing.assert_allclose(ahead / np.linalg.norm(ahead), CAMERA.forward, atol=1e-3)


def test_the_background_may_be_an_array(folder):
    splatpack.draw(SCENE, "out.png", CAMERA, background=np.array([1.0, 0, 0]))
    np.testing.assert_array_equal(Image.open("out.png"), to_bytes(Renderer(SCENE).render(CAMERA, (1, 0, 0))))
