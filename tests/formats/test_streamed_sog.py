import json

import numpy as np
import pytest

import splatpack
from splatpack.errors import FormatError, OptionError
from splatpack.formats.sog.writer import SogOptions
from splatpack.formats.streamed_sog import writer as streamed_sog_writer
from splatpack.formats.streamed_sog.writer import Node, write_tree
from splatpack.runtime.outputs import Output
from splatpack.scene import Splats
from splatpack.source import MemorySource
from tests.interop import peers
from tests.interop.agreement import assert_same, matched
from tests.interop.cases import LOSS, scene
from tests.support import axes_of, shared

FINE, COARSE, SKY = (scene(1, count, seed=count) for count in (600, 90, 30))


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Three leaves and an empty one, two levels, two parts at level 0, and an environment."""
    monkeypatch.setattr(streamed_sog_writer, "PART_SPLATS", 300)
    leaves = [
        Node(
            levels={0: lambda n=n: FINE[200 * n : 200 * n + 200], 1: lambda n=n: COARSE[45 * n : 45 * n + 45]}
        )
        for n in range(4)
    ]
    with Output(path := tmp_path / "scene/lod-meta.json") as output:
        write_tree(Node(leaves), MemorySource(FINE), output, SogOptions(), SKY)
    return path


def leaves_of(node):
    return [leaf for child in node["children"] for leaf in leaves_of(child)] if "children" in node else [node]


def rewrite(path, change):
    values = json.loads(path.read_text())
    change(values)
    path.write_text(json.dumps(values))


def first_run(values):
    return leaves_of(values["tree"])[0]["lods"]["0"]


@pytest.mark.parametrize(("level", "splats"), [(0, FINE), (1, COARSE)])
def test_each_level_with_and_without_the_environment(index, level, splats):
    both = Splats.concatenate([splats, SKY])
    assert_same(matched(splatpack.read(index.parent, level=level), both), both, LOSS["sog"])
    assert_same(matched(splatpack.read(index, level=level, environment=False), splats), splats, LOSS["sog"])


@pytest.mark.parametrize(("level", "splats"), [(0, FINE), (1, COARSE)])
def test_splat_transform_reads_each_level(index, level, splats):
    assert_same(matched(peers.read_with_transform(index, level), splats), splats, LOSS["sog"])


def test_runs_cover_their_files_and_bounds_hold_their_splats(index):
    values = json.loads(index.read_text())
    assert (values["counts"], values["count"]) == ([600, 90], 690)
    assert values["filenames"] == ["0_0/meta.json", "0_1/meta.json", "1_0/meta.json"]
    leaves = leaves_of(values["tree"])
    runs = [[(run["file"], run["offset"], run["count"]) for run in leaf["lods"].values()] for leaf in leaves]
    assert runs == [[(0, 0, 200), (2, 0, 45)], [(0, 200, 200), (2, 45, 45)], [(1, 0, 200)]]
    last = FINE[400:]
    axes = axes_of(last.rotations) * np.exp(last.log_scales)[:, None]
    reach = np.abs(axes).sum(axis=2)
    assert leaves[2]["bound"]["min"] == pytest.approx((last.positions - reach).min(axis=0), abs=1e-5)
    assert leaves[2]["bound"]["max"] == pytest.approx((last.positions + reach).max(axis=0), abs=1e-5)


def test_an_old_index_with_an_unlisted_environment_of_another_degree(index):
    rewrite(index, lambda values: values.update(dict.fromkeys(["version", "count", "counts", "environment"])))
    splatpack.write(index.with_name("environment.sog"), sky := scene(0, 20, seed=9))
    back = splatpack.read(index)
    assert len(back) == 620
    assert_same(matched(back[600:], sky), sky.replace(sh_rest=np.zeros((20, 3, 3))), LOSS["sog"])


def test_a_real_scene_level_by_level():
    path = shared("scenes/playbot/lod-meta.json")
    with splatpack.open(path) as source:
        assert (source.header.count, source.header.sh_degree) == (500_000, 2)
        assert len(source.header.details["levels"]) == 7
    assert_same(splatpack.read(path, level=6), splatpack.read(path.parent / "6_0"))


def test_a_level_that_is_not_there(index):
    with pytest.raises(OptionError, match="levels 0 to 1"):
        splatpack.read(index, level=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: values.update(version=2), "version 2"),
        (lambda values: values.update(hierarchical=True), "hierarchical"),
        (lambda values: values.update(counts=[10**12, 90]), "disagrees"),
        (lambda values: values.update(lodLevels=10**12), "lodLevels"),
        (lambda values: values.update(environment="../meta.json"), "outside its folder"),
        (lambda values: values.update(filenames=["../meta.json"] * 3), "outside its folder"),
        (lambda values: values.update(filenames=["file:///meta.json"] * 3), "outside its folder"),
        (lambda values: values.update(filenames=["lod-meta.json"] * 3), "means is missing"),
        (lambda values: values.update(filenames=["0_0/meta.json"] * 3), "overlap"),
        (lambda values: first_run(values).update(file=3), "file is 3"),
        (lambda values: first_run(values).update(offset=300), "overlap or pass"),
        (lambda values: first_run(values).update(offset=-1), "offset is -1"),
    ],
)
def test_a_wrong_index_is_refused(index, change, message):
    rewrite(index, change)
    with pytest.raises(FormatError, match=message):
        splatpack.read(index)
