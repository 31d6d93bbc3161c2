import json

import pytest

import splatpack
from tests.support import contents, files_in, random_splats, run_cli, same_splats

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
    (tmp_path / "runs/a/cameras.json").write_text("[]")
    (tmp_path / "runs/a/cfg_args").write_text("Namespace(sh_degree=1)")
    status, _, err = run_cli("compress", "runs", "--out-dir", "archive", "--preset", "lossless")
    assert status == 0 and "losses.csv; --copy-rest" in err
    assert run_cli("decompress", "archive", "--out-dir", "back", "--to", "ply")[0] == 0
    names += ["a/cameras.json", "a/cfg_args", "a/input.ply"]
    assert contents(tmp_path / "back") == {name: (tmp_path / "runs" / name).read_bytes() for name in names}
    assert same_splats(splatpack.read("archive/a"), splatpack.read("runs/a"))


@pytest.mark.parametrize(
    ("options", "copied"),
    [
        ("--preset half", []),
        ("--preset lossless", ["cfg_args"]),
        ("--copy-rest --preset half", ["cfg_args", "log/1.txt"]),
    ],
)
def test_settings_go_only_into_an_archive_unless_the_rest_is_asked_for(tmp_path, options, copied):
    scenes("run/a.ply")
    (tmp_path / "run/log").mkdir()
    for name in "cfg_args", "log/1.txt":
        (tmp_path / "run" / name).write_text("private")
    assert run_cli("compress", "run", "--out-dir", "out", *options.split())[0] == 0
    assert sorted(contents(tmp_path / "out")) == ["a.spk", *copied]


def test_an_archive_beside_its_masters_copies_nothing(tmp_path):
    scenes("run/a.ply")
    (tmp_path / "run/cfg_args").write_text("Namespace()")
    assert run_cli("compress", "run", "--out-dir", "run", "--preset", "lossless")[::2] == (0, "")
    assert files_in(tmp_path / "run") == ["a.ply", "a.spk", "cfg_args"]


def test_verify_checks_a_whole_archive(tmp_path):
    scenes("archive/a/1.spk", "archive/b/2.spk", "archive/3.spk")
    assert run_cli("verify", "archive")[0] == 0
    (tmp_path / "archive/3.spk").write_bytes(b"")
    (tmp_path / "archive/b/2.spk").write_bytes((tmp_path / "archive/b/2.spk").read_bytes()[:-9])
    status, out, err = run_cli("verify", "archive", "--json")
    assert status == 1 and err.count("\n") == 2
    assert [result["ok"] for result in json.loads(out)["results"]] == [False, True, False]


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
