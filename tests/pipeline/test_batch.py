import json

import pytest

import splatpack
from tests.support import files_in, random_splats, run_cli, same_splats

CHECKPOINT = "point_cloud/iteration_{}/point_cloud.ply"


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scenes(*names):
    for seed, name in enumerate(names):
        splatpack.write(name, random_splats(20 + seed, 1, seed))


def test_a_folder_of_trainer_outputs_is_archived_and_comes_back(tmp_path):
    names = [f"{run}/{CHECKPOINT.format(step)}" for run, step in (("a", 7000), ("a", 30000), ("b é", 30000))]
    scenes(*(f"runs/{name}" for name in names))
    (tmp_path / "runs/a/input.ply").write_text(
        "ply\nformat ascii 1.0\nelement vertex 0\nproperty float x\nend_header\n"
    )
    (tmp_path / "runs/a/losses.csv").write_text("step,loss\n1,0.5\n")
    (tmp_path / "runs/a/._point_cloud.ply").write_text("what macOS leaves")
    assert run_cli("compress", "runs", "--out-dir", "archive", "--preset", "lossless")[0] == 0
    assert run_cli("decompress", "archive", "--out-dir", "back", "--to", "ply")[0] == 0
    assert len(list((tmp_path / "back").rglob("*.*"))) == len(names)
    for name in names:
        assert (tmp_path / "back" / name).read_bytes() == (tmp_path / "runs" / name).read_bytes()


def test_a_bad_file_stops_no_other_and_sets_the_status(tmp_path):
    scenes("a.ply", "b.ply", "c.ply")
    (tmp_path / "b.ply").write_bytes((tmp_path / "b.ply").read_bytes()[:-9])
    inputs = "a.ply", "b.ply", "absent.ply", "c.ply"
    status, out, err = run_cli("convert", *inputs, "--out-dir", "out", "--to", "spk", "--json")
    assert status == 1 and files_in(tmp_path / "out") == ["a.spk", "c.spk"]
    assert [line.split(": ")[2] for line in err.splitlines()] == ["b.ply", "absent.ply"]
    assert json.loads(out)["failed"] == 2 and len(json.loads(out)["results"]) == 2


def test_names_that_repeat_keep_their_folders(tmp_path):
    scenes("x/a/scene.ply", "x/b/scene.ply")
    assert run_cli("convert", "x/a/scene.ply", "x/b/scene.ply", "--out-dir", "out", "--to", "spk")[0] == 0
    assert same_splats(splatpack.read("out/b/scene.spk"), splatpack.read("x/b/scene.ply"))


@pytest.mark.parametrize(
    ("names", "line", "cause"),
    [
        (["in/a.ply", "in/a.splat"], "in --out-dir out --to spk", "would both be written"),
        (["in/a.ply", "in/b.spk"], "in --out-dir in --to spk --force", "also an input"),
        (["in/a.ply"], "in --out-dir out --to doc", "does not tell the format"),
        (["in/a.ply"], "in --out-dir out --to spk --spz-version 3", "is for spz output"),
    ],
)
def test_a_batch_that_cannot_work_is_refused_whole(tmp_path, names, line, cause):
    scenes(*names)
    before = files_in(tmp_path)
    status, _, err = run_cli("convert", *line.split())
    assert status == 1 and err.count("\n") == 1 and cause in err and files_in(tmp_path) == before


def test_a_second_run_does_the_rest_and_leaves_its_own_outputs_alone(tmp_path):
    scenes("in/a.ply")
    command = "convert", "in", "--out-dir", "in/out", "--to", "splat"
    assert run_cli(*command)[0] == 0
    scenes("in/b.ply")
    status, _, err = run_cli(*command)
    assert status == 1 and "a.splat: already exists" in err
    assert files_in(tmp_path / "in/out") == ["a.splat", "b.splat"]


def test_one_trainer_folder_means_its_last_checkpoint():
    scenes(*(f"run/{CHECKPOINT.format(step)}" for step in (7000, 30000)))
    assert run_cli("compress", "run", "--preset", "lossless")[0] == 0
    assert same_splats(splatpack.read("run.spk"), splatpack.read(f"run/{CHECKPOINT.format(30000)}"))
