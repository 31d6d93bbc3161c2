"""A short run of the fuzzer, and proof that it sees the faults that it looks for."""

import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import splatpack
from splatpack.kernels.simd import load, store
from splatpack.runtime.jit import kernel
from tests.fuzz.campaign import CHECKED, Campaign
from tests.fuzz.cases import Case, Seed
from tests.fuzz.seeds import write_seeds

pytest.importorskip("resource", reason="the fuzzer's caps need POSIX")


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    write_seeds(folder := tmp_path_factory.mktemp("fuzz") / "seeds")
    return folder


def test_no_changed_file_shows_a_fault(seeds):
    campaign, names = Campaign(seeds.parent), sorted(path.name for path in seeds.iterdir())
    campaign.run([(name, number) for name in names for number in range(60)], workers=1)
    assert not campaign.faults, campaign.examples
    assert all(1 < campaign.accepted[name] < campaign.cases[name] == 60 for name in names)


@pytest.mark.slow
def test_no_changed_usd_or_checkpoint_shows_a_fault(tmp_path):
    write_seeds(tmp_path / "seeds", with_extras=True)
    names = [path.name for path in (tmp_path / "seeds").iterdir() if path.name.startswith(("usd", "check"))]
    (campaign := Campaign(tmp_path)).run(
        [(name, number) for name in names for number in range(40)], workers=1
    )
    assert names and not campaign.faults, campaign.examples


def _hides_a_kernels_fault(path, output):
    raise splatpack.FormatError(f"{path}: is damaged") from IndexError("index is out of bounds")


def _leaves_output(path, output):
    output.touch()
    raise splatpack.FormatError(f"{path}: is damaged")


def _warns(path, output):
    warnings.warn("overflow", RuntimeWarning, stacklevel=1)
    return splatpack.write(output, splatpack.read(path))


@pytest.mark.parametrize(
    ("convert", "sign"),
    [(_hides_a_kernels_fault, "IndexError"), (_leaves_output, "left output"), (_warns, "RuntimeWarning")],
)
def test_a_planted_fault_is_seen(seeds, tmp_path, monkeypatch, convert, sign):
    monkeypatch.setattr(splatpack, "convert", convert)
    assert sign in Case(Seed(seeds / "splat"), 0, tmp_path, 0).run()[0]


def test_vectors_are_checked_when_numba_checks_bounds(monkeypatch):
    for name, value in CHECKED.items():
        monkeypatch.setenv(name, value)
    code = """if True:
        import numpy as np, pytest
        from tests.fuzz.test_fuzz import _copy
        _copy(np.zeros(32, "f4"), 16, 16)
        for offsets in (17, 0), (-1, 0), (0, 17):
            pytest.raises(IndexError, _copy, np.zeros(32, "f4"), *offsets)
    """
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@kernel
def _copy(array, source, target):
    store(array, target, load(array, source))
