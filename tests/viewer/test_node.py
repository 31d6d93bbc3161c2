"""The packed decoder under Node.js: its results, its types, spoilt files, and hosts that misbehave."""

import gzip
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import splatpack
from splatpack.scene import ATTRIBUTES

FROZEN = sorted((Path(__file__).parents[1] / "formats/frozen").rglob("*.spk"))
DUMP = """
import { readFileSync, writeFileSync } from "node:fs";
import { decodeSpk } from "splatpack";
const [folder, names, ...paths] = process.argv.slice(1);
for (const [number, path] of paths.entries()) {
  const scene = await decodeSpk(readFileSync(path));
  for (const name of names.split(",")) writeFileSync(`${folder}/${number}.${name}`, scene[name]);
}
"""


def node(project, *arguments):
    done = subprocess.run(
        ["node", *map(str, arguments)], cwd=project, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_frozen_file_gives_its_recorded_values(project, tmp_path):
    node(project, "--input-type=module", "-e", DUMP, tmp_path, ",".join(ATTRIBUTES), *FROZEN)
    for number, path in enumerate(FROZEN):
        expected = np.load(path.with_suffix(".npz"))
        for name in ATTRIBUTES:
            is_rounded = path.stem.startswith(("adaptive", "lod")) and name != "positions"
            tolerance = (1e-3 if name in ("opacities", "log_scales") else 1e-5) * is_rounded
            found = np.fromfile(tmp_path / f"{number}.{name}", np.float32)
            np.testing.assert_allclose(
                found, expected[name].ravel(), 0, tolerance, err_msg=f"{path.stem} {name}"
            )


def test_all_of_it_is_under_100_kb_gzipped(project):
    modules = project / "node_modules"
    paths = [*(modules / "splatpack").rglob("*.js"), modules / "zstddec/dist/zstddec.mjs"]
    assert sum(len(gzip.compress(path.read_bytes())) for path in paths) < 100_000


def test_its_types_serve_a_strict_project(project):
    options = "--noEmit", "--strict", "--module", "nodenext", "--target", "es2022", "--skipLibCheck"
    node(project, "node_modules/typescript/bin/tsc", *options, "usage.ts")


@pytest.mark.parametrize("rounds", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_spoilt_file_gives_an_spk_error_or_numbers_in_little_memory(project, rounds):
    found = json.loads(node(project, "fuzz.js", rounds, *FROZEN))
    errors = set(found["outcomes"]) - {"decoded"}
    assert not [error for error in errors if not error.startswith("SpkError: ") or "\n" in error]
    for cause in "does not end where it should", "impossible numbers", "root cell", "settings":
        assert any(cause in error for error in errors), f"no spoilt file got as far as '{cause}'"
    assert not found["changed"] and found["peakBytes"] < 500e6
    *frames, index = found["bombs"]
    assert all(outcome.startswith("SpkError: damaged") for outcome in frames)
    assert index.startswith("SpkError: promises 5,242,880,000 splats") and index.endswith("bomb")


@pytest.fixture(scope="module")
def hosts(project, tree_file):
    return json.loads(node(project, "hosts.js", tree_file, FROZEN[0]))


@pytest.mark.parametrize(
    "host",
    [
        *("ranges", "no ranges", "compresses", "ranges of a compressed file", "labels the file as a page"),
        *("breaks off once", "is busy once", "stalls once", "wants a header"),
    ],
)
def test_a_host_that_has_the_file_gives_the_scene(hosts, host):
    assert hosts[host] == "right"


@pytest.mark.parametrize(
    ("host", "start"),
    [
        ("stalls", "SpkError: cannot be fetched: the server sent nothing for 10 s"),
        ("is given up", "TimeoutError"),
        ("missing", "SpkError: cannot be fetched: the server answered 404"),
        ("a page", "SpkError: cannot be fetched: the server answered with a web page"),
        ("a pointer", "SpkError: not a .spk file, but a Git LFS pointer"),
        ("cut", "SpkError: cut short: the file has 150,000 of its"),
        ("cut, no ranges", "SpkError: cut short: the file has 150,000 of its"),
    ],
)
def test_a_host_that_does_not_is_reported(hosts, host, start):
    assert hosts[host].startswith(start)


@pytest.mark.parametrize("host", ["repaired", "repaired, no ranges", "replaced", "uploaded late"])
def test_a_stream_reports_one_line_and_recovers(hosts, tree_file, host):
    first, second = hosts[host]["first"], hosts[host]["second"]
    if host == "uploaded late":
        assert first == {"errors": ["scene.spk: cannot be fetched: the server answered 404"], "shown": 0}
    else:
        line = f"scene.spk: cut short: the file has 150,000 of its {tree_file.stat().st_size:,} bytes"
        assert first["errors"] == [line] and first["shown"] > 0
    assert second == {
        "errors": [],
        "shown": splatpack.info(FROZEN[0] if host == "replaced" else tree_file).count,
    }
    assert hosts[host]["heldAtLast"] == 0


def test_a_host_without_ranges_is_drawn_as_its_bytes_arrive(hosts, tree_file):
    found = hosts["drawn early"]
    assert 0 < found["early"] < found["shown"] == splatpack.info(tree_file).count and not found["errors"]
