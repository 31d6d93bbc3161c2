"""The package in `lab/`, really built and installed, and seen only by the processes started here."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import splatpack
from tests.support import random_splats, run_cli

SCRIPT = """
import numpy as np, splatpack
scene = splatpack.read("scene.ply")
splatpack.write("own.spk", scene, codec=splatpack.Codec.preset("lossless").using(colour="lab.rounded"))
assert np.allclose(splatpack.read("own.spk").sh_dc, scene.sh_dc.round(1))
splatpack.write("own.lab", scene)
with open("own.lab", "rb") as file, open("nameless", "wb") as copy:
    copy.write(file.read())
assert np.array_equal(splatpack.read("nameless").positions, scene.positions.astype(np.float16))
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A folder with a scene, and a function that runs Python there with the package installed."""
    if not (uv := shutil.which("uv")):
        pytest.skip("needs uv")
    folder, package = tmp_path_factory.mktemp("lab"), Path(__file__).with_name("lab")
    install = ["pip", "install", "--offline", "--no-deps", "--python", sys.executable, "--target", "site"]
    subprocess.run([uv, *install, shutil.copytree(package, folder / "lab")], cwd=folder, check=True)
    scene = random_splats(300, 0)
    splatpack.write(folder / "scene.ply", scene.replace(log_scales=scene.log_scales + 1.5))

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE).stdout

    return folder, python


def test_its_stage_and_format_work_and_a_file_names_the_stage_that_it_lacks(lab):
    folder, python = lab
    python("-c", SCRIPT)
    assert splatpack.info(folder / "own.spk").count == 300
    status, _, error = run_cli("decompress", folder / "own.spk", folder / "back.ply")
    assert status == 1 and "own.spk: needs the stage 'lab.rounded'" in error
    assert not (folder / "back.ply").exists()


def test_bench_sweeps_them_unasked(lab):
    arguments = ["bench", "scene.ply", "--out", "sweep", "--only", "*lab*", "--views", "1", "--json"]
    rows = json.loads(lab[1]("-m", "splatpack", *arguments))["rows"]
    assert [row["codec"] for row in rows] == ["lab", "spk-chunked+lab.rounded"]
    assert rows[0]["size"] == 4 + 28 * 300 and all(25 < row["psnr"] < 90 for row in rows)
