import io

import numpy as np
from PIL import Image

import splatpack
from splatpack.bench.plan.scenes import CACHE_FOLDER
from splatpack.bench.run.cache import RowCache
from splatpack.jobs.pictures import Framing


def test_without_cameras_the_report_shows_the_opening_view(tmp_path):
    splatpack.write(ply := tmp_path / "a.ply", splatpack.demo_scene(500, 0))
    splatpack.draw(ply, tmp_path / "a.png", framing=Framing((800, 600)))
    codecs = {"a": {"preset": "lossless"}}
    report = splatpack.bench(ply, tmp_path / "out", codecs=codecs, only=["a"], views=1)
    for key in report.scenes[0].key, report.rows[0].key:
        shown = Image.open(io.BytesIO(RowCache(tmp_path / "out" / CACHE_FOLDER).picture(key)))
        np.testing.assert_array_equal(shown, Image.open(tmp_path / "a.png"))
