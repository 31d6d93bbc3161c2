import csv
import json

import numpy as np
import pytest

import splatpack
from splatpack.bench import sweep
from splatpack.bench.plan.scenes import find_scenes
from splatpack.cli.main import run
from splatpack.errors import OptionError
from splatpack.render import save_cameras
from tests.jobs.datasets import CAMERAS, write_dataset
from tests.render.reference import visible_splats

TRUTH = visible_splats(500, 1)
FOLDERS = {"garden": "360_v2", "room": "360_v2", "train": "tandt_db/tandt", "playroom": "tandt_db/db"}
CODECS = """
points = [{ codec = "a paper", scene = "Mip-NeRF 360", size = 9000, psnr = 27.2, lpips = 0.2, count = 50 }]

[codecs.nosy]
encode = ["{python}", "-S", "encoder.py", "{input}", "{output}", "{cameras}"]
decode = ["{python}", "-S", "-c", "import sys, shutil; shutil.copy(*sys.argv[1:])", "{input}", "{output}"]
"""
ENCODER = """
import json, pathlib, shutil, sys
files = [pathlib.Path(sys.argv[3]), *(up / "cameras.json" for up in pathlib.Path(sys.argv[1]).parents[:3])]
names = [camera["img_name"] for file in files if file.exists() for camera in json.loads(file.read_text())]
print(*names, file=open("seen", "a"))
shutil.copy(*sys.argv[1:3])
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Datasets, and the reference trainer's runs. Those lie in a folder that has a dataset's name."""
    root = tmp_path_factory.mktemp("papers")
    for number, (name, folder) in enumerate(FOLDERS.items(), 1):
        write_dataset(root / "data" / folder / name, TRUTH, (2, 4) if folder == "360_v2" else (1,))
        run_folder, scene = root / "train" / name, TRUTH.replace(sh_dc=TRUTH.sh_dc + np.float32(0.1 * number))
        for steps in (7000, 30000):
            splatpack.write(
                run_folder / f"point_cloud/iteration_{steps}/point_cloud.ply", scene[: steps // 60]
            )
        save_cameras(run_folder / "cameras.json", CAMERAS)
        (run_folder / "cfg_args").write_text(f"Namespace(eval={name != 'playroom'})")
    return root


def test_each_scene_of_a_folder_finds_its_dataset(root):
    found = find_scenes(root / "train", photos=root / "data")
    assert [(scene.name, scene.dataset, scene.cameras[0].width) for scene in found] == [
        ("garden", "Mip-NeRF 360", 16),
        ("playroom", "Deep Blending", 64),
        ("room", "Mip-NeRF 360", 32),
        ("train", "Tanks and Temples", 64),
    ]
    assert all("30000" in scene.scene and scene.name in scene.photos[0].path.parts for scene in found)
    assert [note[:30] for scene in found for note in scene.notes] == ["playroom: was trained without "]


def test_loose_files_find_their_datasets_and_a_stranger_is_refused(root, tmp_path):
    for name in ("Garden_30k.ply", "room.ply"):
        splatpack.write(tmp_path / name, TRUTH)
    assert [scene.cameras[0].width for scene in find_scenes(tmp_path, photos=root / "data")] == [16, 32]
    splatpack.write(tmp_path / "attic.ply", TRUTH)
    with pytest.raises(OptionError, match=r"attic: .* no dataset of that name, only garden, room, playroom"):
        find_scenes(tmp_path, photos=root / "data")


def test_one_command_gives_the_tables_and_plots(root, tmp_path, monkeypatch, capsys):
    def stand_in(first, second, rescale=True):
        return np.nan if rescale else float(abs(first - second).mean())

    monkeypatch.setattr(sweep, "Lpips", lambda weights: stand_in)
    (tmp_path / "c.toml").write_text(CODECS)
    (tmp_path / "encoder.py").write_text(ENCODER)
    scenes, out = [root / "train" / name for name in ("garden", "room")], tmp_path / "out"
    options = ["--photos", root / "data", "--lpips", "--codecs", tmp_path / "c.toml", "--only", "nosy"]
    assert run(list(map(str, ["bench", *scenes, "--out", out, *options, "--json"]))) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]

    training = " ".join(camera.name for number, camera in enumerate(CAMERAS) if number % 8)
    assert (tmp_path / "seen").read_text().splitlines() == [training] * 2
    alone = [splatpack.compare(scene, photos=root / "data/360_v2" / scene.name).photos.a for scene in scenes]
    assert [[view["psnr"] for view in row["photos"]["views"]] for row in rows[:2]] == [
        [view.psnr for view in score.views] for score in alone
    ]
    source, nosy, paper = csv.DictReader((out / "table-means.csv").read_text().splitlines())
    assert float(nosy["psnr"]) == float(source["psnr"]) == pytest.approx((alone[0].psnr + alone[1].psnr) / 2)
    assert float(nosy["lpips"]) == pytest.approx(np.mean([row["photos"]["lpips"] for row in rows[:2]]))
    assert (nosy["dataset"], nosy["splats"], paper["remark"]) == ("Mip-NeRF 360", "500", "measured elsewhere")
    assert "a paper & 27.20 & -- & 0.2000 & 0.009 & 50" in (out / "table-means.tex").read_text()
    assert f"| nosy | {alone[1].psnr:.2f} | {alone[1].ssim:.4f} |" in (out / "table-scenes.md").read_text()
    assert (out / "mean.Mip-NeRF_360-lpips.svg").exists() and (out / "room-lpips.png").exists()
