import gzip
import json
import os
import random
import shutil
import sys
from pathlib import Path

import click
import pytest

import splatpack
from splatpack.cli.invoke import expand_wildcards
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


@pytest.mark.parametrize("master", [CHECKPOINT.format(7000), "splat.ply"])
def test_a_master_wins_over_the_exports_beside_it(master):
    scenes(f"run/{master}", "run/meta.json", "run/web.spz", *["run/splat.ply"] * (master != "splat.ply"))
    assert same_splats(splatpack.read("run"), splatpack.read(f"run/{master}"))


def test_a_mesh_beside_a_sog_is_no_master(tmp_path):
    scenes("site/meta.json")
    (tmp_path / "site/collision.ply").write_bytes(MESH)
    assert len(splatpack.read("site")) == 20


def test_a_folder_that_is_one_scene_keeps_its_name(tmp_path):
    scenes("site/lod-meta.json", "run/meta.json", "run/a.ply", "run/a.splat")
    assert run_cli("convert", "site", "--out-dir", "one", "--to", "spk")[0] == 0
    assert run_cli("convert", "run", "--out-dir", "more", "--to", "spk")[0] == 0
    assert files_in(tmp_path / "one") == ["site.spk"]
    assert files_in(tmp_path / "more") == ["a.spk", "a.splat.spk", "run.spk"]


MESH = b"ply\nformat ascii 1.0\nelement vertex 0\nproperty float x\nend_header\n"
NAMES = ["a", "A", "b é", "x.y", ".hidden", "-rf", "scan[1]", "100%", "場", "point_cloud"]
NAMES += ["run::1", "a*", "tab\t", "latin\udce9"] * (sys.platform == "linux")
SCENE_ENDINGS = [".ply", ".PLY", ".ply.gz", ".spk", ".sog", ".gltf", "/meta.json", "/lod-meta.json"]


def grow_tree(rng):
    """Fill runs/ and elsewhere/. Gives each scene with the files that it is made of, and the other files."""
    folders, made, others = [Path("runs"), Path("elsewhere")], {}, set()
    for folder in folders:
        folder.mkdir()
    for step in range(24):
        path = (rng.choice(folders) if step else folders[0]) / (rng.choice(NAMES) if step else "first")
        kind = (
            rng.choice(["scene"] * 4 + ["folder"] * 3 + ["file", "file", "link", "link"]) if step else "scene"
        )
        ending = rng.choice(
            {"scene": SCENE_ENDINGS, "file": [".txt", ".csv", ".ply", ".zip"]}.get(kind, [""])
        )
        path, before = Path(f"{path}{ending}"), set(Path().rglob("*"))
        if os.path.lexists(path) or (os.path.lexists(path.parent) and path.parent not in folders):
            continue
        if kind == "folder":
            path.mkdir()
            folders.append(path)
        elif kind == "link" and os.name == "posix":
            path.symlink_to(rng.choice([*folders, *others, Path("absent"), Path()]).absolute())
        elif kind == "file":
            path.write_bytes(MESH + rng.randbytes(9))
            others.add(path)
        elif kind == "scene":
            try:
                splatpack.write(
                    path, random_splats(5 + step, 0, step), format="ply" if ".gz" in ending else None
                )
            except splatpack.OutputError:  # The name of one of its parts is taken, or is not text.
                continue
            if ".gz" in ending:
                path.write_bytes(gzip.compress(path.read_bytes()))
            made[path.resolve()] = {new.resolve() for new in set(Path().rglob("*")) - before if new.is_file()}
            folders += [path.parent] * (path.parent not in folders)
    return made


def reachable(folder, seen):
    """The real paths of the files below a folder, through every link but those to the top."""
    seen.add(folder.resolve())
    for path in folder.iterdir():
        if path.is_file():
            yield path.resolve()
        elif path.is_dir() and path.resolve() not in seen:
            yield from reachable(path, seen)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 200))]
)
def test_an_archive_is_complete_or_says_what_it_lacks(tmp_path, seed):
    made, rest = grow_tree(random.Random(seed)), ["--copy-rest"] * (seed % 2)
    _, out, err = run_cli("compress", "runs", "--out-dir", "archive", "--preset", "lossless", "--json", *rest)
    assert out, err
    report = json.loads(out)
    assert all(path in err for path in report["left"] if path.isprintable())
    assert all(Path(line.split(": ")[0]).read_bytes().startswith(MESH) for line in report["errors"])
    files = set(reachable(Path("runs"), {tmp_path.resolve()}))
    originals = {scene: splatpack.read(scene) for scene in made if scene in files}
    others = {path: path.read_bytes() for path in files.difference(*made.values())}
    named = {Path(path).resolve() for path in report["left"]}
    named |= {Path(line.split(": ")[0]).resolve() for line in report["errors"]}
    assert not named & originals.keys()

    shutil.rmtree("runs")
    assert run_cli("decompress", "archive", "--out-dir", "back", "--to", "ply", "--copy-rest")[0] == 0
    restored = contents(tmp_path / "back")
    scenes_back = [splatpack.read(data) for data in restored.values() if b"f_dc_0" in data[:999]]
    for path, scene in originals.items():
        assert sum(len(back) == len(scene) and same_splats(back, scene) for back in scenes_back) == 1, path
    for path, data in others.items():
        assert data in restored.values() or path in named, path


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_links_are_followed_once_and_what_cannot_be_copied_is_named(tmp_path):
    scenes("runs/z/a.ply", "disk/far/a.ply")
    for link, target in ("far", "../disk/far"), ("latest", "z"), ("up", ".."), ("lost.ply", "absent"):
        os.symlink(target, f"runs/{link}")
    os.mkfifo("runs/pipe.ply")
    status, out, err = run_cli("convert", "runs", "--out-dir", "out", "--to", "spk", "--copy-rest", "--json")
    assert sorted(contents(tmp_path / "out")) == ["far/a.spk", "z/a.spk"]
    assert sorted(json.loads(out)["left"]) == ["runs/latest", "runs/pipe.ply", "runs/up"]
    assert status == 1 and "lost.ply: No such file" in err


def test_a_large_folder_that_is_left_out_is_named_once(tmp_path):
    scenes("run/a.ply")
    (tmp_path / "run/images").mkdir()
    for number in range(30):
        (tmp_path / f"run/images/{number}.jpg").touch()
    _, out, err = run_cli("compress", "run", "--out-dir", "out", "--preset", "lossless", "--json")
    assert err.count("\n") == 1 and "images (30 files)" in err and len(json.loads(out)["left"]) == 30


def test_a_batch_over_two_drives_gives_each_a_folder(tmp_path):
    far = Path(__file__).parents[1] / "formats/frozen/v1/half.spk"
    if far.drive == tmp_path.drive:
        pytest.skip("needs the tests and the temporary folder on different drives")
    scenes("near.ply")
    assert run_cli("convert", "near.ply", far.as_uri(), "--out-dir", "out", "--to", "ply")[0] == 0
    assert {name.partition("/")[0] for name in contents(tmp_path / "out")} == {
        far.drive[0],
        tmp_path.drive[0],
    }


def test_wildcards_are_expanded_in_paths_only(tmp_path):
    for name in "b.ply", "a.ply", "scan1.ply", "scan[1].ply":
        (tmp_path / name).touch()
    command = click.Command("any", params=[click.Option(["--only"]), click.Option(["-f"], is_flag=True)])
    given = ["-f", "?.ply", "--only", "*.ply", "scan[1].*", "*.spz"]
    assert expand_wildcards(given, command) == [
        "-f",
        "a.ply",
        "b.ply",
        "--only",
        "*.ply",
        "scan[1].ply",
        "*.spz",
    ]
