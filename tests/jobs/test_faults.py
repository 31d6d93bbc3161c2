"""Kills, Ctrl-C, a full disk and damaged files, as the command line meets them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import splatpack
from splatpack.engine import job as job_module
from splatpack.engine.store import FolderStore
from tests.jobs.small_regions import write_input
from tests.support import files_in, is_progress, random_splats, run_cli, same_splats

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

PROGRAM = """
import os, resource, signal, sys
from unittest.mock import patch
from splatpack.cli.main import main
from splatpack.engine.store import FolderStore
from tests.jobs.small_regions import SHRUNK, TUNED
from splatpack.optimize.tuning import TUNING

vars(TUNING).update(TUNED)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
fault, long_job_bytes = map(int, [sys.argv.pop(1), sys.argv.pop(1)])
for name, value in (SHRUNK | {"splatpack.engine.job._LONG_JOB_BYTES": long_job_bytes}).items():
    patch(name, value).start()
put, put_arrays = FolderStore.put, FolderStore.put_arrays

def put_then_signal(store, name, value):
    put(store, name, value)
    if name.startswith("Encoding") and name.endswith(" 1"):
        os.kill(os.getpid(), fault)

def signal_instead(store, name, arrays):
    os.kill(os.getpid(), fault)

if fault > 100:
    resource.setrlimit(resource.RLIMIT_FSIZE, (fault, fault))
elif long_job_bytes:
    FolderStore.put_arrays = signal_instead
else:
    FolderStore.put = put_then_signal
main()
"""


def run_with(fault, *arguments, long=True):
    """The program in a process of its own, which meets a signal midway, or a disk of so many bytes."""
    command = [sys.executable, "-c", PROGRAM, int(fault), 0 if long else 10**9, *arguments]
    done = subprocess.run(map(str, command), cwd=Path(__file__).parents[2], capture_output=True, text=True)
    return done.returncode, [line for line in done.stderr.splitlines() if not is_progress(line)]


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


@pytest.fixture
def saved(monkeypatch, small_regions):
    """Makes every job a long one, and lists the steps that jobs in this process work out."""
    names, put = [], FolderStore.put
    monkeypatch.setattr(job_module, "_LONG_JOB_BYTES", 0)
    monkeypatch.setattr(
        FolderStore, "put", lambda self, name, value: (names.append(name), put(self, name, value))
    )
    return names


@pytest.mark.parametrize(
    ("job", "number"),
    [("chunked", "SIGKILL"), ("adaptive", "SIGKILL"), ("lossless", "SIGINT"), ("chunked", "SIGTERM")],
)
def test_the_same_command_resumes(tmp_path, saved, job, number):
    (scene, options), output, number = (
        write_input(tmp_path, job),
        tmp_path / "out.spk",
        signal.Signals[number],
    )
    splatpack.compress(scene, tmp_path / "whole.spk", **options)
    all_steps = set(saved)
    output.write_bytes(b"earlier")
    command = ["compress", scene, output, "--force", *flags(options)]
    status, lines = run_with(number, *command)
    (folder,) = tmp_path.glob("out.spk.*.resume")
    assert output.read_bytes() == b"earlier"
    if number != signal.SIGKILL:
        assert (
            status == 128 + number
            and len(lines) == 1
            and "interrupted" in lines[0]
            and str(folder) in lines[0]
        )
        assert sorted(os.listdir(tmp_path)) == ["in.ply", "out.spk", folder.name, "whole.spk"]

    saved.clear()
    status, _, err = run_cli(*command)
    assert status == 0 and f"Resuming from {folder}" in err
    assert set(saved) < all_steps and not any(
        name.startswith(("Partitioning", "Fitting #1")) for name in saved
    )
    assert output.read_bytes() == (tmp_path / "whole.spk").read_bytes()
    assert files_in(tmp_path) == ["in.ply", "out.spk", "whole.spk"]


@pytest.mark.parametrize("change", ["input", "settings"])
def test_steps_of_another_job_are_not_reused(tmp_path, saved, monkeypatch, change):
    scene, preset = tmp_path / "in.ply", "lossless"
    splatpack.write(scene, random_splats(40_000, 0))

    def interrupt(output, header, stages, tables, blocks, *tree):
        next(blocks)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("splatpack.formats.spk.encode.write_spk", interrupt)
        assert run_cli("compress", scene, "--preset", preset if change == "input" else "half")[0] == 130
    assert any(tmp_path.glob("*.resume/*Encoding*"))
    if change == "input":
        splatpack.write(scene, random_splats(40_000, 0, seed=1), force=True)
    status, _, err = run_cli("compress", scene, "--preset", preset)
    assert status == 0 and "Resuming" not in err and files_in(tmp_path) == ["in.ply", "in.spk"]
    assert same_splats(splatpack.read(tmp_path / "in.spk"), splatpack.read(scene))


@pytest.mark.parametrize("number", ["SIGINT", "SIGKILL"])
def test_a_short_job_on_disk_leaves_nothing_for_good(tmp_path, number):
    splatpack.write(tmp_path / "in.ply", random_splats(20_000, 0))
    command = ["compress", tmp_path / "in.ply", "--preset", "chunked", "--memory", "1MB"]
    status, lines = run_with(signal.Signals[number], *command, long=False)
    if number == "SIGINT":
        assert (status, lines, files_in(tmp_path)) == (130, ["splatpack: error: interrupted"], ["in.ply"])
    else:
        assert status == -signal.SIGKILL and len(files_in(tmp_path)) > 1
    assert run_cli(*command)[0] == 0 and files_in(tmp_path) == ["in.ply", "in.spk"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("convert", "out.spk: cannot be written: File too large"),
        ("compress --preset chunked --memory 1MB", "cannot hold temporary data: File too large"),
    ],
)
def test_a_full_disk_leaves_the_input_and_the_earlier_output(tmp_path, line, cause):
    scene = random_splats(20_000, 0)
    splatpack.write(tmp_path / "in.ply", scene)
    (tmp_path / "out.spk").write_bytes(b"earlier")
    status, lines = run_with(
        300_000, *line.split(), tmp_path / "in.ply", tmp_path / "out.spk", "-f", long=False
    )
    assert status == 1 and len(lines) == 1 and cause in lines[0]
    assert files_in(tmp_path) == ["in.ply", "out.spk"] and (tmp_path / "out.spk").read_bytes() == b"earlier"
    assert same_splats(splatpack.read(tmp_path / "in.ply"), scene)


def test_verify_names_the_damaged_block_and_partial_saves_the_others(tmp_path):
    path, scene = tmp_path / "a.spk", random_splats(40_000, 0)
    splatpack.write(path, scene)
    assert run_cli("verify", path)[0] == 0
    with splatpack.open(path) as source:
        first, second = source.index[:2]
    data = bytearray(path.read_bytes())
    data[second["offset"] + 500] ^= 4
    path.write_bytes(data)

    status, out, err = run_cli("verify", path, "--json")
    assert (
        status == 1 and "damaged block: 1" in err and [b["number"] for b in json.loads(out)["damaged"]] == [1]
    )
    status, _, err = run_cli("decompress", path)
    assert status == 1 and "--partial" in err and files_in(tmp_path) == ["a.spk"]
    status, _, err = run_cli("decompress", path, "--partial")
    assert status == 0 and "damaged blocks: 1." in err
    rest = splatpack.Splats.concatenate([scene[: first["count"]], scene[first["count"] + second["count"] :]])
    assert same_splats(splatpack.read(tmp_path / "a.decoded.ply"), rest)
