"""Compilation is announced once, cached, and works where the install folder cannot be written."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
from splatpack.cli.console import Terminal
from splatpack.runtime.progress import listen
import splatpack
splatpack.__path__.append(".")
from splatpack import outer
with listen(Terminal()):
    print(outer.twice(1))
"""
OUTER = """
from splatpack.runtime.jit import kernel
from splatpack.inner import step

@kernel
def twice(x):
    return step(step(x))
"""
INNER = """
from splatpack.runtime.jit import helper

@helper
def step(x):
    return x + {}
"""
PRECOMPILED = """
from splatpack.runtime.jit import kernel

@kernel
def double(x):
    return 2 * x

def warm():
    double(1)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "outer.py").write_text(OUTER)
    (tmp_path / "inner.py").write_text(INNER.format(1))
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    def run():
        """The kernel's result, and whether compilation was announced."""
        variables = env | {"XDG_CACHE_HOME": str(tmp_path / "home/cache")}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=variables, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout), done.stderr.count(b"Compiling")

    return run


def test_the_cache_is_used_until_a_helper_changes(tmp_path, run):
    assert [run(), run()] == [(3, 1), (3, 0)]
    (tmp_path / "inner.py").write_text(INNER.format(10))
    assert run() == (21, 1)


@pytest.mark.parametrize(
    ("importing", "use"),
    [("from splatpack.steps import STEP", "STEP[0]"), ("from splatpack import steps", "steps.STEP[0]")],
)
@pytest.mark.parametrize("value", ["({},)", "numpy.array([{}])"])
def test_a_changed_constant_from_another_file_recompiles(tmp_path, run, importing, use, value):
    (tmp_path / "inner.py").write_text(importing + INNER.format(use))
    for step in 1, 10:
        (tmp_path / "steps.py").write_text(f"import numpy\nSTEP = {value.format(step)}")
        assert run() == (1 + 2 * step, 1)


@pytest.mark.parametrize("ending", ["nbc", "nbi"])
def test_a_damaged_cache_heals_itself(tmp_path, run, ending):
    run()
    for path in tmp_path.glob(f"__pycache__/*.{ending}"):
        data = path.read_bytes()
        third = len(data) // 3
        path.write_bytes(data[:third] + b"\xa5" * third + data[2 * third :])
    assert [run(), run()] == [(3, 1), (3, 0)]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache as Linux does")
def test_a_read_only_install_falls_back_on_the_users_cache_or_on_none(tmp_path, run):
    # A file in the folder's place stops even root, which permissions would not.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert run() == (3, 1)
    (tmp_path / "home").unlink()
    assert [run(), run()] == [(3, 1), (3, 0)]


def test_precompiling_fills_the_cache_while_the_caller_works(tmp_path):
    (tmp_path / "later.py").write_text(PRECOMPILED)
    script = (
        "import later; from splatpack.runtime.precompile import precompiling; import splatpack\n"
        "with splatpack.resources(threads=2, memory='4GB'), precompiling(later.warm, later.double): pass\n"
        "print(later.double(2), sum(later.double.compiled().stats.cache_hits.values()))"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert subprocess.check_output([sys.executable, "-c", script], env=env).split() == [b"4", b"1"]
