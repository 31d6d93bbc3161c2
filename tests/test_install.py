"""The built package holds what it needs, and works outside the checkout, on old dependencies and other CPUs.

These fetch packages and compile from cold, so each takes a minute or so.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import splatpack

ROOT = Path(__file__).parents[1]
OTHER_CPUS = {"haswell": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2,-avx512f", "generic": ""}

pytestmark = pytest.mark.slow


def run(*command, cwd=None, **variables):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def committed(*paths):
    return set(run("git", "ls-files", "-z", *paths, cwd=ROOT).split("\0")[:-1])


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist of the tracked files, with a stray capture among them, and the wheel built from that."""
    if not (shutil.which("uv") and (ROOT / ".git").exists()):
        pytest.skip("needs uv and a git checkout")
    tree = tmp_path_factory.mktemp("tree")
    for name in committed():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tree / name)
    (tree / "private.ply").write_text("ply")
    run("uv", "build", "--quiet", cwd=tree)
    return tree / "dist"


def test_the_wheel_is_the_package_and_the_sdist_has_no_stray_file(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == committed("splatpack")
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert committed("splatpack", "tests", "docs", "LICENSE") <= names <= committed() | {"PKG-INFO"}


@pytest.mark.parametrize(("python", "resolution"), [("3.11", "lowest-direct"), (sys.executable, "highest")])
def test_the_installed_wheel_does_the_main_jobs(dist, tmp_path, python, resolution):
    if subprocess.run(["uv", "venv", "--python", python, tmp_path / "env"], capture_output=True).returncode:
        pytest.skip(f"needs Python {python}")
    install = "uv", "pip", "install", "--python", tmp_path / "env", "--only-binary", ":all:"
    run(*install, "--resolution", resolution, "--requirement", ROOT / "pyproject.toml")
    run(*install, "--no-deps", next(dist.glob("*.whl")))
    program = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "splatpack"

    def report(line):
        return json.loads(run(program, *line.split(), "--json", cwd=tmp_path))

    assert report("demo . --splats 3000")["psnr"] > 38
    assert report("compress scene.ply web.sog --size 30KB")["size"] <= 30_000
    assert report("bench scene.ply --out sweep --only splat --views 2")["rows"][0]["status"] == "ok"
    report("view scene.spk --export site")
    assert (tmp_path / "site/spk/index.js").is_file() and (tmp_path / "sweep/report.html").is_file()


@pytest.mark.parametrize("cpu", OTHER_CPUS)
def test_a_file_decodes_alike_on_another_cpu(tmp_path, cpu):
    from llvmlite.binding import get_host_cpu_features

    if cpu == "haswell" and not (
        platform.machine() in ("x86_64", "AMD64") and get_host_cpu_features()["avx2"]
    ):
        pytest.skip("needs a CPU with AVX2")

    def elsewhere(line):
        program = sys.executable, "-c", "from splatpack.cli.main import main; main()"
        cache = str(tmp_path / "cache")
        variables = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": OTHER_CPUS[cpu], "NUMBA_CACHE_DIR": cache}
        run(*program, *line.split(), cwd=tmp_path, **variables)

    splatpack.write(tmp_path / "scene.ply", splatpack.demo_scene(3000))
    splatpack.compress(tmp_path / "scene.ply", tmp_path / "here.spk")
    elsewhere("compress scene.ply there.spk")
    for name in "here", "there":
        elsewhere(f"decompress {name}.spk {name}.ply")
        ours, theirs = (splatpack.read(tmp_path / f"{name}.{ending}") for ending in ("spk", "ply"))
        assert len(ours) > 1000 and ours.positions.tobytes() == theirs.positions.tobytes()
        for first, second in zip(ours.arrays, theirs.arrays, strict=True):
            np.testing.assert_allclose(first, second, rtol=0, atol=1e-3)
