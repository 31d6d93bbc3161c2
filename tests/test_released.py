"""What the first release promised: its manual's examples run today, and its code reads today's `.spk`."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import splatpack
from tests.manual import run_notebook, run_page

RELEASE = "0937c116ee16ce341fc51f04632511d4cf1574a9"
"""The commit of version 0.1.0."""
PAGES = [
    *("bench", "cli", "compression", "editing", "formats", "kernels", "large-scenes", "level-of-detail"),
    *("measuring", "python", "refining", "research", "spk-format", "standard-formats", "viewer"),
]
"""Its pages that have examples to run."""
NOTEBOOKS = {
    "1-where-the-bytes-go": "SCENE = 'own.ply'",
    "2-comparing-codecs": "SPLATS, CODECS = 1500, ['splat', 'spk-half']",
    "3-your-own-stage": "SPLATS, STEPS, SIZES = 1500, [0.05], [16]",
    "4-level-of-detail": "SPLATS = 6000",
}
WAYS_TO_WRITE = {
    "default": {},
    "tree": {"lod": True},
    "refined": {"refine_steps": 10},
    **{preset: {"preset": preset} for preset in ("chunked", "half", "lossless")},
}
DECODE = """
import sys, numpy, splatpack
assert splatpack.__version__ == "0.1.0"
for path in sys.argv[1:]:
    assert splatpack.verify(path).ok
    numpy.savez(path, *splatpack.read(path).arrays)
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The files of the release, from git's history."""
    command = ["git", "archive", "--format=zip", RELEASE]
    try:
        archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a checkout with the commit {RELEASE[:7]}")
    folder = tmp_path_factory.mktemp("released")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return folder


@pytest.mark.parametrize("name", ["README.md", *(f"docs/{page}.md" for page in PAGES)])
def test_its_examples_run(released, tmp_path, name):
    run_page(released / name, tmp_path)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_its_notebooks_run(released, tmp_path, monkeypatch, name):
    run_notebook(released / f"notebooks/{name}.ipynb", NOTEBOOKS[name], tmp_path, monkeypatch)


def test_its_code_reads_what_is_written_today(released, tmp_path):
    scene = splatpack.demo_scene(3000)
    paths = [tmp_path / f"{name}.spk" for name in WAYS_TO_WRITE]
    for path, options in zip(paths, WAYS_TO_WRITE.values(), strict=True):
        splatpack.compress(scene, path, **options)
    env = os.environ | {"PYTHONPATH": str(released)}
    subprocess.run([sys.executable, "-c", DECODE, *paths], cwd=tmp_path, env=env, check=True)
    for path in paths:
        ours, theirs = splatpack.read(path), np.load(f"{path}.npz")
        assert len(ours) > 500 and ours.positions.tobytes() == theirs["arr_0"].tobytes()
        for first, second in zip(ours.arrays, theirs.values(), strict=True):
            np.testing.assert_allclose(first, second, rtol=0, atol=1e-3)
