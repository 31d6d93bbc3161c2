"""The checked-in WebAssembly is the one that today's kernels compile to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from splatpack.viewer.wasm import module

ROOT = Path(__file__).parents[2]


def test_the_module_is_not_stale():
    is_current = module.PATH.read_text(encoding="utf-8").startswith(module.preface())
    assert is_current, "the decoder's source has changed; rebuild it with `python -m splatpack.viewer.wasm`"


def copy_of_the_code(folder):
    shutil.copytree(ROOT / "splatpack", folder / "splatpack", ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def run_in(folder, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, check=True, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "is_stale"),
    [
        ("codec/adaptive/walk.py", '    """Code every', '    # A comment.\n    """Really code every', False),
        ("codec/adaptive/tree.py", "_STEPS_PER_CELL = ", "_STEPS_PER_CELL = 1 + ", False),
        (
            "codec/adaptive/choices.py",
            "def fetch_goals(job: EncoderState,",
            "def fetch_goals(more, job: EncoderState,",
            False,
        ),
        ("codec/adaptive/layout.py", "MAX_ALPHA = ", "MAX_ALPHA = 0.5 * ", True),
        ("codec/adaptive/orientation.py", "in range(4)", "in range(5)", True),
        ("kernels/simd.py", '_extreme("<"', '_extreme("<="', True),
    ],
)
def test_only_a_change_to_the_decoder_makes_it_stale(tmp_path, file, old, new, is_stale):
    path = copy_of_the_code(tmp_path) / "splatpack" / file
    source = path.read_text(encoding="utf-8")
    assert old in source
    path.write_text(source.replace(old, new), encoding="utf-8")
    script = "from splatpack.viewer.wasm.module import preface; print(preface(), end='')"
    preface = run_in(tmp_path, "-c", script).stdout
    assert (preface != module.preface()) == is_stale


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(os.environ.get("WASM_LD", "wasm-ld")), reason="needs wasm-ld")
def test_one_command_rebuilds_it(tmp_path):
    built = copy_of_the_code(tmp_path) / module.PATH.relative_to(ROOT)
    built.unlink()
    run_in(tmp_path, "-m", "splatpack.viewer.wasm")
    assert built.read_text(encoding="utf-8").startswith(module.preface() + 'export const CODE = "AGFzbQE')
