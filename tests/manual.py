"""Running a page or a notebook of the manual, in a folder with the files that its examples take as given."""

import os
import subprocess
import sys

import pytest

import splatpack
from splatpack.render import save_cameras
from tests import examples


def run_page(page, folder):
    splatpack.write(folder / "scene.ply", splatpack.demo_scene(6000))
    save_cameras(folder / "cameras.json", splatpack.demo_cameras(12, (240, 180)))
    env = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    command = [sys.executable, "-P", examples.__file__, page]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]


def run_notebook(path, settings, folder, monkeypatch):
    """`settings` is code that follows the notebook's own parameters. It must show pictures, and no fault."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("IPYTHONDIR", str(folder))
    splatpack.write(folder / "own.ply", splatpack.demo_scene(1500))
    notebook = nbformat.read(path, 4)
    [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    parameters.source += f"\n{settings}"
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/jpeg" in output.get("data", ()) for output in outputs)
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
    assert "<td>failed</td>" not in str(outputs)
