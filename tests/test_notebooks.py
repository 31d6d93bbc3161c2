"""Every notebook runs from top to bottom, on a scene and with settings that are small enough to be quick."""

from pathlib import Path

import pytest

import splatpack

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
QUICK = {
    "1": "SCENE = 'own.ply'",
    "2": "SPLATS, KEEP, OTHERS = 1500, [0.5], []",
    "3": "SPLATS, STEPS, SIZES = 1500, [0.05], [16]",
    "4": "SPLATS = 6000",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_pictures(path, tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    splatpack.write(tmp_path / "own.ply", splatpack.demo_scene(1500))
    notebook = nbformat.read(path, 4)
    [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    parameters.source += f"\n{QUICK[path.name[0]]}"
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/jpeg" in output.get("data", ()) for output in outputs)
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
    assert "<td>failed</td>" not in str(outputs)
