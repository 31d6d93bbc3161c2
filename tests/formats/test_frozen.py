"""Files that released versions wrote must read for ever. Nothing here makes them anew: never replace one."""

from pathlib import Path

import numpy as np
import pytest

import splatpack
from splatpack.scene import ATTRIBUTES

FROZEN = Path(__file__).with_name("frozen")
NAMES = [
    *("v1/lossless", "v1/half", "v1/chunked", "v1/chunked-spz", "v1/adaptive", "v1/adaptive-2dgs", "v1/lod"),
    *(f"v1/stages-{mix}" for mix in ("chunks", "codebooks", "joint", "ranges", "steps", "wide-steps")),
]


@pytest.mark.parametrize("name", NAMES)
def test_a_released_file_reads_to_its_recorded_values(name):
    scene, expected = splatpack.read(FROZEN / f"{name}.spk"), np.load(FROZEN / f"{name}.npz")
    assert splatpack.verify(FROZEN / f"{name}.spk").ok
    assert (scene.meta.mode, scene.meta.origin) == (expected["mode"], tuple(expected["origin"]))
    for attribute in ATTRIBUTES:
        # The adaptive stage's last step may round differently on another CPU; its positions may not.
        inexact = name.startswith(("v1/adaptive", "v1/lod")) and attribute != "positions"
        tolerance = (1e-3 if attribute in ("opacities", "log_scales") else 1e-5) * inexact
        np.testing.assert_allclose(getattr(scene, attribute), expected[attribute], rtol=0, atol=tolerance)
    extras = {key.removeprefix("extra_"): expected[key].tolist() for key in expected if "extra_" in key}
    assert {key: column.tolist() for key, column in scene.extras.items()} == extras


def test_a_released_tree_keeps_its_levels():
    expected = np.load(FROZEN / "v1/lod.npz")
    with splatpack.Hierarchy(FROZEN / "v1/lod.spk") as tree:
        assert [level.count for level in tree.levels] == expected["level_counts"].tolist()
        assert (tree.read(tree.levels[0]).positions == expected["root_positions"]).all()


def test_a_released_file_keeps_its_metadata():
    meta = splatpack.read(FROZEN / "v1/lossless.spk").meta
    assert (meta.crs, meta.comments, meta.settings["preset"]) == ("EPSG:32633", ("frozen",), "lossless")
