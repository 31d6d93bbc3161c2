"""Imports follow the layers, and the light ones stay light."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import splatpack
from tests.support import random_splats

ROOT = Path(splatpack.__file__).parent

LAYERS = [
    ["errors"],
    ["runtime"],
    ["codec.entropy"],
    ["scene+arrays", "kernels"],
    ["source", "runtime.spill"],
    ["render", "edit", "codec"],
    ["formats", "demo"],
    ["engine+optimize+lod+jobs+api"],
    ["bench", "viewer", "display"],
    ["cli"],
    ["__init__", "__main__"],
]
"""A part may import itself and the rows above it. Names joined by + are one part."""

PLACES = {name: (n, part) for n, row in enumerate(LAYERS) for part in row for name in part.split("+")}


def place(module):
    words = module.split(".")[1:]
    return PLACES.get(".".join(words[:2])) or PLACES[words[0]]


def imported_modules(path, package):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_follow_the_layers():
    checked, wrong = 0, []
    for path in ROOT.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        for other in imported_modules(path, module.rpartition(".")[0]):
            if other.startswith("splatpack.") and other != "splatpack.__version__":
                checked += 1
                if place(other) != place(module) and place(other)[0] >= place(module)[0]:
                    wrong.append(f"{module} imports {other}")
    assert checked and not wrong, "\n".join(wrong)


def test_every_public_name_resolves():
    assert all(callable(getattr(splatpack, name)) for name in splatpack.__all__)


HEAVY = {"numba", "sklearn", "scipy", "matplotlib", "fsspec", "distributed", "rich", "PIL"}
EVERY_HELP = "for name in main.COMMANDS: assert main.run([name, '--help']) == 0"


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import splatpack", HEAVY | {"numpy"}),
        ("main.run(['--help'])", HEAVY | {"numpy", "click"}),
        (EVERY_HELP, HEAVY - {"PIL"}),
        ("assert main.run(['info', 'a.ply']) == main.run(['info', 'a.spk']) == 0", HEAVY),
    ],
)
def test_quick_things_import_nothing_heavy(tmp_path, code, absent):
    for name in "a.ply", "a.spk":
        splatpack.write(tmp_path / name, random_splats(3))
    script = f"import sys\nfrom splatpack.cli import main\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not absent & set(done.stdout.splitlines()[-1].split())
