import json
import math

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import splatpack
from splatpack.cli.main import run
from splatpack.errors import FormatError, OptionError, OutputError
from splatpack.jobs import excerpt, photos
from splatpack.render import Camera, Renderer, encode_image, mse, save_cameras, ssim
from splatpack.source import MemorySource
from tests.jobs.datasets import write_dataset
from tests.render.reference import visible_splats
from tests.support import shared

SCENE = visible_splats(1500, 1)
TINTED = SCENE.replace(sh_dc=SCENE.sh_dc + np.float32(0.1) * (SCENE.positions[:, :1] > 0))
CAMERAS = [
    Camera.look_at(eye, (0, 0, 0), size=(64, 48), name=name)
    for eye, name in [((-3, 0, 0), "left"), ((3, 0, 0), "../<b>right.v2"), ((0, -1, 3), "back.JPG")]
]


def test_the_worst_given_camera_gets_a_target_at_the_scenes_scale():
    view = splatpack.compare(SCENE, TINTED, CAMERAS).worst_view
    assert 1 < math.dist(view["eye"], view["target"]) < 10


def write_photos(folder, cameras=CAMERAS, names=("left.png", "<b>right.v2.png", "sub/back.png")):
    for camera, name in zip(cameras, names, strict=False):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(encode_image(Renderer(SCENE).render(camera)))


def test_scores_are_those_of_the_renders():
    report = splatpack.compare(SCENE, TINTED, CAMERAS, background=1)
    pairs = [[Renderer(scene).render(camera, 1) for scene in (SCENE, TINTED)] for camera in CAMERAS]
    assert report.psnr == pytest.approx(-10 * math.log10(np.mean([mse(*pair) for pair in pairs])))
    assert report.ssim == pytest.approx(np.mean([ssim(*pair, 1) for pair in pairs]))
    assert report.worst == report.views[1]
    assert report.attributes.colour.p99 == pytest.approx(0.0282, abs=1e-4)
    page = report._repr_html_()
    assert page.count("<img") == 3
    assert "<b>" not in page


def test_generated_views_and_equal_scenes():
    report = splatpack.compare(SCENE, SCENE, views=3, width=80)
    assert (report.psnr, report.ssim, len(report.views), report.generated_views) == (math.inf, 1, 3, True)
    assert report.worst_images[0].shape == (60, 80, 3)
    assert splatpack.compare(SCENE, SCENE[:0], views=3, width=80).psnr < 20
    assert splatpack.compare(SCENE[:0], SCENE[:0], views=1, width=8).psnr == math.inf


def test_cameras_that_miss_the_scene_do_not_score_it_as_perfect():
    with pytest.raises(OptionError, match="see none of it"):
        splatpack.compare(SCENE, TINTED, Camera.look_at((0, 0, 5), (0, 0, 9), size=(32, 32)))


def test_photos_give_the_cost_of_the_codec(tmp_path):
    write_photos(tmp_path, [camera.resized(32) for camera in CAMERAS])
    report = splatpack.compare(SCENE, TINTED, [*CAMERAS, CAMERAS[0].replace(name="absent")], tmp_path)
    assert report.photos.a.psnr == report.photos.cost == math.inf
    worse = splatpack.compare(TINTED, TINTED[::2], CAMERAS, tmp_path).photos
    assert worse.cost == pytest.approx(report.photos.b.psnr - worse.b.psnr) and worse.cost > 5
    assert len(report.views) == 3
    assert "1 of 4 cameras have no photo" in report.notes[0]


def test_scores_against_photos_follow_the_3dgs_evaluation(tmp_path, capsys):
    write_photos(tmp_path)
    splatpack.write(tmp_path / "b.ply", TINTED)
    save_cameras(tmp_path / "cameras.json", CAMERAS)
    arguments = ["compare", tmp_path / "b.ply", "--cameras", tmp_path / "cameras.json", "--photos", tmp_path]
    assert run([*map(str, arguments), "--json"]) == 0
    alone = json.loads(capsys.readouterr().out)["photos"]["a"]

    def blur(image):
        return gaussian_filter(image, 1.5, mode="constant", radius=5, axes=(0, 1))

    for camera, view in zip(CAMERAS, alone["views"], strict=True):
        x, y = (np.rint(Renderer(s).render(camera).astype(float) * 255) / 255 for s in (SCENE, TINTED))
        mx, my = blur(x), blur(y)
        luminance = (2 * mx * my + 1e-4) / (mx**2 + my**2 + 1e-4)
        structure = (2 * (blur(x * y) - mx * my) + 9e-4) / (blur(x * x + y * y) - mx**2 - my**2 + 9e-4)
        assert view["name"] == camera.name
        assert view["psnr"] == pytest.approx(-10 * np.log10(np.mean((x - y) ** 2)), abs=0.01)
        assert 1 - view["ssim"] == pytest.approx(1 - np.mean(luminance * structure), rel=0.01)
    assert alone["psnr"] == pytest.approx(np.mean([view["psnr"] for view in alone["views"]]))
    assert alone["psnr"] == pytest.approx(splatpack.compare(SCENE, TINTED, CAMERAS, tmp_path).photos.b.psnr)
    with pytest.raises(OptionError, match="second scene"):
        splatpack.compare(SCENE)


def test_plush_reads_as_it_does_in_the_3dgs_evaluation():
    plush = shared("scenes/plush/scene.ply")
    score = splatpack.compare(plush, None, plush.with_name("test-cameras.json"), plush.with_name("photos"))
    assert (round(score.photos.a.psnr, 2), round(score.photos.a.ssim, 4)) == (28.30, 0.8867)


@pytest.mark.parametrize(
    ("name", "benchmark", "width"),
    [("garden", "Mip-NeRF 360", 16), ("room", "Mip-NeRF 360", 32), ("truck", "Tanks and Temples", 64)],
)
def test_a_dataset_gives_every_eighth_photo_at_its_usual_size(tmp_path, name, benchmark, width):
    folder = write_dataset(tmp_path / name, SCENE, shrunk=(1, 2, 4))
    dataset = photos.load_dataset(folder)
    assert [photo.path.stem for photo in dataset.test] == ["IMG_00", "IMG_08", "IMG_16"]
    assert (dataset.benchmark, len(dataset.training)) == (benchmark, 14)
    assert {camera.width for camera in [*dataset.training, dataset.test[0].camera]} == {width}
    assert splatpack.compare(SCENE, photos=folder).photos.a.psnr > 60


def test_wide_photos_are_shrunk_and_missing_ones_are_refused(tmp_path, monkeypatch):
    folder = write_dataset(tmp_path / "kitchen", SCENE)
    monkeypatch.setattr(photos, "MAX_WIDTH", 50)
    [first, *_] = photos.load_dataset(folder).test
    with Image.open(first.path) as image:
        assert np.array_equal(np.rint(first.read() * 255), image.resize((50, 37), Image.Resampling.BICUBIC))
    assert photos.load_dataset(folder, 20).test[0].read().shape == (15, 20, 3)
    first.path.unlink()
    with pytest.raises(FormatError, match=r"lacks 1 of the test photos, such as 'IMG_00\.png'"):
        photos.load_dataset(folder)


def test_transparent_photos_take_the_background(tmp_path):
    Image.new("RGBA", (64, 48), (9, 9, 9, 0)).save(tmp_path / "left.png")
    assert splatpack.compare(SCENE, SCENE[:0], CAMERAS, tmp_path, background=1).photos.b.psnr == math.inf


def test_photos_that_cannot_be_the_cameras_are_refused(tmp_path):
    with pytest.raises(FormatError, match="holds no photo"):
        splatpack.compare(SCENE, SCENE, CAMERAS, tmp_path)
    write_photos(tmp_path, [CAMERAS[0].resized(48, 64)])
    with pytest.raises(FormatError, match="is 48x64, but its camera is 64x48"):
        splatpack.compare(SCENE, SCENE, CAMERAS, tmp_path)
    with pytest.raises(OptionError, match="distortion"):
        splatpack.compare(SCENE, SCENE, CAMERAS[0].replace(distorted=True), tmp_path)
    (tmp_path / "left.png").write_bytes(b"<html>")
    with pytest.raises(FormatError, match=r"left\.png: cannot be read"):
        splatpack.compare(SCENE, SCENE, CAMERAS, tmp_path)


def test_images_stay_in_their_folder_and_replace_nothing(tmp_path):
    splatpack.compare(SCENE, TINTED, CAMERAS, images=tmp_path / "out")
    files = sorted(tmp_path.rglob("*.png"))
    assert [file.parent.name for file in files] == ["out"] * 6
    with Image.open(files[2]) as error, Image.open(files[3]) as both:
        assert (error.size, both.size) == ((64, 48), (128, 48))
        assert np.asarray(error).any()
    with pytest.raises(OutputError, match="already exists"):
        splatpack.compare(SCENE, TINTED, CAMERAS, images=tmp_path / "out")


def test_a_large_scene_is_matched_and_framed_from_excerpts(monkeypatch):
    monkeypatch.setattr(excerpt, "WHOLE_SPLATS", 8000)
    scene = visible_splats(40_000, 0)
    moved = scene.replace(positions=scene.positions + np.float32([0.001, 0, 0]))[np.arange(40_000)[::-1]]
    reports = [splatpack.compare(scene, moved, views=2, width=40, memory=limit) for limit in ("1GB", "2MB")]
    assert reports[0] == reports[1]
    assert reports[0].attributes.position.p99 == pytest.approx(0.001, rel=1e-3)

    heap = MemorySource(scene.replace(positions=0 * scene.positions))
    assert 2000 < len(excerpt.Excerpt.choose(heap, 4).read(heap)) <= 8000


def test_the_command_takes_any_two_formats(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.ply", "b.splat", "cameras.json")]
    for path in paths[:2]:
        splatpack.write(path, SCENE)
    save_cameras(paths[2], CAMERAS)
    assert run(["compare", *paths[:2], "--cameras", paths[2], "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert 25 < result["worst"]["psnr"] <= result["psnr"] < 50
    assert run(["compare", *paths[:2], "--cameras", paths[2], "--background", "white"]) == 0
    assert "worst view" in capsys.readouterr().out
    assert run(["compare", *paths[:2], "--photos", str(tmp_path)]) == 1
    assert "photos need their cameras" in capsys.readouterr().err
