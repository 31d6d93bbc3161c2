"""What the commands write and print when all goes well."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import splatpack
from splatpack.cli.main import COMMANDS
from tests.support import files_in, random_splats, run_cli, same_splats

SCENE = random_splats(500, 1)
PROGRAM = [sys.executable, "-m", "splatpack"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX terminals and pipes")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splatpack.write("a.ply", SCENE)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("name", COMMANDS)
def test_help(name):
    status, out, _ = run_cli(name, "--help")
    assert status == 0 and f"splatpack {name}" in out and "--json" in out
    assert f"  {name} " in run_cli("--help")[1]


def test_version():
    assert run_cli("--version") == (0, f"splatpack {splatpack.__version__}\n", "")


@pytest.mark.parametrize(
    ("name", "stem"), [("b.ply", "b"), ("my scène.v2.PLY", "my scène.v2"), ("d é/b.ply", "d é/b")]
)
def test_default_names_never_touch_the_master(tmp_path, name, stem):
    splatpack.write(name, SCENE)
    assert run_cli("compress", name, "--preset", "lossless")[0] == 0
    assert run_cli("decompress", f"{stem}.spk")[0] == 0
    assert (tmp_path / f"{stem}.decoded.ply").read_bytes() == (tmp_path / name).read_bytes()


def test_the_report_goes_to_stdout_and_notes_to_stderr():
    status, out, err = run_cli("convert", "a.ply", "a.splat")
    assert status == 0 and "bits/splat" in out and "16 kB" in out and "SH" in err and "\x1b" not in err
    assert run_cli("convert", "a.ply", "b.splat", "--quiet") == (0, "", "")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("info a.ply", {"count": 500, "sh_degree": 1, "format": "ply"}),
        ("convert a.ply a.ply b.splat", {"count": 1000, "size": 32_000}),
        ("compress a.ply --preset lossless", {"psnr": "Infinity", "output": "a.spk"}),
        ("compress a.ply --preset half --quiet", {"psnr": None, "preset": "half"}),
        ("decompress b.spk", {"count": 500, "output": "b.decoded.ply"}),
        ("verify b.spk", {"ok": True}),
    ],
)
def test_json_is_one_strict_object(line, expected):
    splatpack.write("b.spk", SCENE)
    status, out, _ = run_cli(*line.split(), "--json")
    assert status == 0 and strict_json(out).items() >= expected.items()


def test_stats_count_what_is_there():
    scene = random_splats(20_000, 1)
    scene.positions[0] = np.nan
    size = splatpack.write("b.spk", scene).size
    stats = strict_json(run_cli("info", "b.spk", "--stats", "--json")[1])["stats"]
    assert stats["unusable"] == 1 and sum(stats["sections"].values()) == size
    assert np.array_equal(stats["bounds"], [scene.positions[1:].min(0), scene.positions[1:].max(0)])
    alphas = 1 / (1 + np.exp(-scene.opacities[1:]))
    assert np.allclose(stats["histograms"]["opacity"]["counts"], np.histogram(alphas, 10, (0, 1))[0], atol=1)
    assert all(sum(histogram["counts"]) == 19_999 for histogram in stats["histograms"].values())
    assert "longest axis" in run_cli("info", "b.spk", "--stats")[1]


def test_stats_of_no_splats():
    splatpack.write("b.ply", SCENE[:0])
    assert run_cli("info", "b.ply", "--stats")[0] == 0
    assert strict_json(run_cli("info", "b.ply", "--stats", "--json")[1])["stats"]["bounds"] is None


def test_a_files_text_cannot_drive_the_terminal():
    splatpack.write("b.spk", SCENE.replace(meta=splatpack.Metadata(comments=("\x1b[2J<b>{0}",))))
    assert "\\x1b[2J<b>{0}" in run_cli("info", "b.spk")[1]
    assert "<b>" not in splatpack.info("b.spk")._repr_html_()


def test_format_flags_reach_the_writer():
    assert run_cli("convert", "a.ply", "b.bin", "--format", "spz", "--spz-version", 3)[0] == 0
    assert splatpack.info("b.bin").details["version"] == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux gives it")
def test_a_limit_that_cannot_be_kept_is_reported():
    assert "above --memory 1MB" in run_cli("convert", "a.ply", "b.ply", "--memory", "1MB")[2]


def test_an_ascii_console_takes_any_name():
    splatpack.write("é.ply", SCENE)
    done = subprocess.run(
        [*PROGRAM, "info", "é.ply"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 0 and b"\\xe9.ply" in done.stdout


@posix_only
def test_a_scene_goes_through_pipes(tmp_path):
    data = (tmp_path / "a.ply").read_bytes()
    command = [*PROGRAM, "convert", "/dev/stdin", "/dev/stdout", "--format", "ply"]
    done = subprocess.run(command, input=data, capture_output=True)
    assert done.stdout == data and b"bits/splat" in done.stderr and files_in(tmp_path) == ["a.ply"]


@posix_only
def test_a_reader_that_leaves_early_causes_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PROGRAM, "info", "a.ply"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@posix_only
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = os.openpty()
    command, env = [*PROGRAM, "convert", "a.ply", "b.ply"], os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env, check=True)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"Writing PLY" in shown and same_splats(splatpack.read("b.ply"), SCENE)
