"""Edits and decimation against splat-transform, as whole commands from PLY to PLY."""

import numpy as np

import splatpack
from benchmarks._quality import plush_psnr
from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Figure, Race, row
from splatpack import edit

CAMERAS = "scenes/plush/cameras.json"


def _half_space(bench):
    """splat-transform negates x and y before it filters, so boxes and spheres here depend on z alone."""
    return f"-1e9,-1e9,-1e9,1e9,1e9,{np.median(bench.splats.positions[:, 2]):.6g}"


def _ball(bench):
    return f"0,0,0,{np.median(np.linalg.norm(bench.splats.positions, axis=1)):.6g}"


_EDITS = {
    "translate": ("--translate", "--translate", "1,2,3"),
    "rotate": ("--rotate", "--rotate", "10,20,30"),
    "scale": ("--scale", "--scale", "2"),
    "crop to a box": ("--box", "--filter-box", _half_space),
    "crop to a sphere": ("--sphere", "--filter-sphere", _ball),
    "lower the SH degree": ("--sh-degree", "--filter-harmonics", "1"),
}


def _race(bench, ours, theirs=None, inputs=1):
    output, scenes = bench.folder / "out.ply", [bench.ply] * inputs
    peer = (
        {}
        if theirs is None
        else {"splat-transform": bench.splat_transform(*scenes, *theirs, output, output=output)}
    )
    command = bench.cli("convert", *scenes, output, *ours, output=output)
    return Race(command, peer, items=inputs * bench.count, input=bench.ply)


def _declare_edit(name, ours, theirs, value):
    @row(f"edit: {name}", floors={LARGE: 2.0})
    def command(bench):
        text = value(bench) if callable(value) else value
        return _race(bench, [f"{ours}={text}"], [f"{theirs}={text}"])


for _name, _spec in _EDITS.items():
    _declare_edit(_name, *_spec)


@row("edit: filter by opacity", floors={LARGE: 2.0})
def opacity(bench):
    return _race(bench, ["--min-opacity", "0.1"], ["--filter-value", "opacity,gte,0.1"])


@row("edit: filter by size", floors={LARGE: 2.0})
def size(bench):
    theirs = [word for axis in range(3) for word in ("--filter-value", f"scale_{axis},lte,0.05")]
    return _race(bench, ["--max-size", "0.05"], theirs)


@row("edit: merge two scenes", floors={LARGE: 2.0})
def merge(bench):
    return _race(bench, [], [], inputs=2)


@row("edit: mirror")
def mirror(bench):
    return _race(bench, ["--mirror", "x"])


@row("edit: recentre")
def recentre(bench):
    return _race(bench, ["--recentre"])


@row("edit: stand upright")
def upright(bench):
    return _race(bench, ["--upright"])


@row("edit: clean")
def clean(bench):
    return _race(bench, ["--clean"])


@row("edit: remove floaters")
def floaters(bench):
    """splat-transform's filter needs a GPU."""
    return _race(bench, ["--remove-floaters"])


@row("edit: rotate in memory", floors={SHORT: 0.05})
def rotate_in_memory(bench):
    scene = bench.splats
    copy = {"copying the arrays": lambda: [array.copy() for array in scene.arrays]}
    return Race(lambda: edit.rotate(scene, (10, 20, 30)), copy)


def _declare_decimation(keep, least):
    @row(f"decimate: to {keep}", sizes=(SMALL,), floors={PLUSH: 4.0})
    def speed(bench):
        ours, theirs = bench.folder / "ours.ply", bench.folder / "theirs.ply"
        peers = {
            f"splat-transform {flag}": bench.splat_transform(bench.ply, flag, keep, theirs, output=theirs)
            for flag in ("--decimate", "--decimate-adaptive")
        }
        command = bench.cli("decimate", bench.ply, ours, "--keep", keep, output=ours)
        return Race(command, peers, input=bench.ply)

    for name, cameras in ("", None), (" with cameras", CAMERAS):

        @row(f"decimate: quality at {keep}{name}", sizes=(), floors={PLUSH: least})
        def quality(bench, cameras=cameras):
            output = bench.folder / "out.ply"
            splatpack.decimate(bench.ply, output, keep=keep, cameras=cameras and bench.shared(cameras))
            return Figure(plush_psnr(bench.ply, output), "dB")


_declare_decimation("25%", 37.5)
_declare_decimation("10%", 31.5)


@row("decimate: out of core", sizes=(), memory={LARGE: 1e9})
def out_of_core(bench):
    output = bench.folder / "out.ply"
    return Race(bench.cli("decimate", bench.ply, output, "--keep", "25%", "--memory", "1GB", output=output))
