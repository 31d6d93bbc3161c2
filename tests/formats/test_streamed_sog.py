import json

import numpy as np
import pytest

import splatpack
from splatpack.errors import FormatError, OptionError
from splatpack.formats.cells import reach_box
from splatpack.formats.streamed_sog import writer
from splatpack.scene import Metadata, Splats
from tests.interop import peers
from tests.interop.agreement import assert_same, matched
from tests.interop.cases import LOSS, scene
from tests.support import axes_of, shared

FINE, COARSE, SKY = (scene(1, count, seed=count) for count in (600, 90, 30))


@pytest.fixture
def index(tmp_path):
    """Three leaves, of which one lacks level 1, two parts at level 0, and an environment."""
    leaves = {"00": FINE[:200], "01": FINE[200:400], "1": FINE[400:]}
    levels = [[dict(list(leaves.items())[:2]), {"1": leaves["1"]}], [{"00": COARSE[:45], "01": COARSE[45:]}]]
    folder = tmp_path / "scene"
    splatpack.write(folder / "env/meta.json", SKY)
    for level, parts in enumerate(levels):
        for number, part in enumerate(parts):
            splats = Splats.concatenate(list(part.values()))
            splatpack.write(folder / writer.part_folder(level, number) / "meta.json", splats, order="keep")
            parts[number] = [writer.Run(leaf, len(own), reach_box(own, 1)) for leaf, own in part.items()]
    (folder / "lod-meta.json").write_bytes(writer.index_json(levels, Metadata(), 2, environment=True))
    return folder / "lod-meta.json"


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


def test_convert_writes_one_level_of_parts_and_force_leaves_none_behind(tmp_path, monkeypatch):
    path = tmp_path / "lod-meta.json"
    with monkeypatch.context() as patch:
        patch.setattr(writer, "PART_SPLATS", 256)
        splatpack.write(path, FINE)
    assert len(leaves_of(json.loads(path.read_text())["tree"])) == 19 and (tmp_path / "0_2").is_dir()
    assert_same(matched(splatpack.read(path), FINE), FINE, LOSS["sog"])
    splatpack.write(path, COARSE, force=True)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["0_0", "lod-meta.json"]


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
