"""Imports go only downwards, form no cycle, and the light ones stay light."""

import ast
import graphlib
import re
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
    ["scene", "kernels"],
    ["source", "runtime.spill"],
    ["render", "edit", "codec"],
    ["formats", "demo"],
    ["engine"],
    ["optimize"],
    ["lod"],
    ["jobs"],
    ["api"],
    ["bench", "viewer", "display", "jobs.demo"],
    ["cli"],
    ["__main__"],
]
"""A part may import itself and the rows above it."""

PLACES = {part: (depth, part) for depth, row in enumerate(LAYERS) for part in row}
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def place(module):
    """The package itself comes last, since it exports from every layer."""
    words = module.split(".")[1:]
    return (PLACES.get(".".join(words[:2])) or PLACES[words[0]]) if words else (len(LAYERS), "")


def imports(module):
    """The modules of ours that one imports anywhere: at its top, in a function, or in its lazy exports."""
    path, found = MODULES[module], set()
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    text = "".join(p.read_text(encoding="utf-8") for p in (path, path.with_suffix(".pyi")) if p.exists())
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{home}.{alias.name}" for alias in node.names if alias.name != "__version__"]
            found |= {name if name in MODULES else home for name in names}
    return found & MODULES.keys()


@pytest.fixture(scope="module")
def graph():
    return {module: imports(module) for module in MODULES}


def test_imports_go_downwards(graph):
    pairs = [(module, other) for module in graph for other in graph[module] if place(other) != place(module)]
    wrong = [f"{module} imports {other}" for module, other in pairs if place(other)[0] >= place(module)[0]]
    assert pairs and not wrong, "\n".join(wrong)


def test_there_is_no_import_cycle(graph):
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_only_the_tables_of_formats_stages_and_commands_import_by_name():
    late = {
        module for module, path in MODULES.items() if "import_module(" in path.read_text(encoding="utf-8")
    }
    assert late == {"splatpack.formats.registry", "splatpack.codec.registry", "splatpack.cli.main"}


def test_every_public_name_resolves():
    found = {name: getattr(splatpack, name) for name in splatpack.__all__}
    assert {name for name in found if not callable(found[name])} == {"codec", "edit", "kernels", "render"}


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


def test_the_architecture_page_names_real_files_and_these_layers():
    page = (ROOT.parent / "docs/architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    assert not [path for path in paths if not (ROOT / path).exists() and not (ROOT.parent / path).exists()]
    table = page.partition("## A scene")[0]
    rows = [re.findall(r"`(\w+)", cell) for cell in re.findall(r"(?m)^\| (`.*?) \|", table)]
    depths = [max(PLACES[part][0] for part in row) for row in rows]
    assert depths == sorted(depths, reverse=True)
    assert {part for row in rows for part in row} == {part for part in PLACES if "." not in part} - {
        "__main__"
    }
