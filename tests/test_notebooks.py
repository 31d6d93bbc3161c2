"""Every notebook runs from top to bottom, on a scene and with settings that are small enough to be quick."""

from pathlib import Path

import pytest

from tests.manual import run_notebook

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
QUICK = {
    "1": "SCENE = 'own.ply'",
    "2": "SPLATS, KEEP, OTHERS = 1500, [0.5], []",
    "3": "SPLATS, STEPS, SIZES = 1500, [0.05], [16]",
    "4": "SPLATS = 6000",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_pictures(path, tmp_path, monkeypatch):
    run_notebook(path, QUICK[path.name[0]], tmp_path, monkeypatch)
