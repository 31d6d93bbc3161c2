"""Saved steps belong to one version of every file of a scene."""

import os

import pytest

import splatpack
from splatpack.jobs.scenes import Input
from tests.support import random_splats


@pytest.mark.parametrize("index", ["meta.json", "lod-meta.json", "a.gltf"])
def test_a_change_to_any_file_of_a_scene_makes_another_job(tmp_path, index):
    def fingerprint():
        with Input(tmp_path / index) as scene:
            return scene.fingerprint()

    splatpack.write(tmp_path / index, random_splats(50, 1))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) > 1 and fingerprint() == fingerprint() is not None
    for path in files:
        before = fingerprint()
        os.utime(path, (1, 1))  # As a rewrite would, however coarse the file system's clock.
        assert fingerprint() != before, path


def test_a_worker_refuses_another_version_of_the_input(tmp_path):
    splatpack.write(tmp_path / "a.ply", random_splats(50, 0))
    with Input(tmp_path / "a.ply") as scene:
        reopen = scene.reopener()
    reopen().close()
    splatpack.write(tmp_path / "a.ply", random_splats(51, 0), force=True)
    with pytest.raises(splatpack.FormatError, match="changed while"):
        reopen()
