"""glTF and CSV against splat-transform, NPZ against NumPy, and USD against usd-convert-gsplat."""

import gzip
import shutil
from functools import partial
from importlib.util import find_spec

import numpy as np

import splatpack
from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Call, Command, Race, Skip, row
from splatpack.scene import ATTRIBUTES

_SIZES = (SMALL, PLUSH, LARGE)
_TWICE = {PLUSH: 2.0, LARGE: 2.0}


def _command(start, end, bench):
    source = bench.ply if start == "ply" else bench.converted(f"scene.{start}")
    ours, theirs = bench.folder / f"ours.{end}", bench.folder / f"peer.{end}"
    peers = {"splat-transform": bench.splat_transform(source, theirs, output=theirs)}
    return Race(bench.cli("convert", source, ours, output=ours), peers, input=source)


def _read(ending, bench):
    source = bench.converted(f"scene.{ending}")
    baselines = {
        "csv": {"NumPy": lambda: np.loadtxt(source, np.float32, delimiter=",", skiprows=1)},
        "npz": {"NumPy": lambda: dict(np.load(source))},
    }
    return Race(lambda: splatpack.read(source), baselines.get(ending, {}))


def _read_gzip(bench):
    packed = bench.folder / "scene.ply.gz"
    packed.write_bytes(gzip.compress(bench.ply.read_bytes(), 1))
    return Race(lambda: splatpack.read(packed), {"gzip alone": lambda: gzip.decompress(packed.read_bytes())})


def _write(ending, bench):
    scene, ours, theirs = bench.splats, bench.folder / f"ours.{ending}", bench.folder / "peer.npz"
    arrays = dict(zip(ATTRIBUTES, scene.arrays, strict=True))
    baselines = {"NumPy": Call(lambda: np.savez(theirs, **arrays), theirs)} if ending == "npz" else {}
    return Race(Call(lambda: splatpack.write(ours, scene), ours), baselines)


def _usd(start, end, bench):
    if not find_spec("pxr"):
        raise Skip("needs the usd extra")
    source = bench.ply if start == "ply" else bench.converted(f"scene.{start}")
    ours, theirs = bench.folder / f"ours.{end}", bench.folder / f"peer.{end}"
    tool = start == "ply" and shutil.which("usd-convert-gsplat")
    peers = {"usd-convert-gsplat": Command([tool, "-i", source, "-o", theirs], theirs)} if tool else {}
    return Race(bench.cli("convert", source, ours, output=ours), peers, input=source)


row("PLY to USD: command", (SMALL, PLUSH), {PLUSH: 2.0})(partial(_usd, "ply", "usdc"))
row("USD to PLY: command", (SMALL, PLUSH))(partial(_usd, "usdc", "ply"))

for name, ending in (("GLB", "glb"), ("CSV", "csv")):
    row(f"PLY to {name}: command", _SIZES, _TWICE)(partial(_command, "ply", ending))
    row(f"{name} to PLY: command", _SIZES, _TWICE)(partial(_command, ending, "ply"))

# With no peers installed, the short form is held to times that only a broken kernel would take.
row("read GLB", _SIZES, ceilings={SHORT: 0.5})(partial(_read, "glb"))
row("write GLB", _SIZES, ceilings={SHORT: 1.0})(partial(_write, "glb"))
row("read CSV", _SIZES, {PLUSH: 1.5, LARGE: 1.5, SHORT: 0.8})(partial(_read, "csv"))
row("write CSV", _SIZES, ceilings={SHORT: 4.0})(partial(_write, "csv"))
row("read NPZ", _SIZES)(partial(_read, "npz"))
row("write NPZ", _SIZES)(partial(_write, "npz"))
row("read .ply.gz", _SIZES)(_read_gzip)
