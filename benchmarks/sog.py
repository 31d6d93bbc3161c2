"""SOG: speed against splat-transform, size and PSNR against its GPU palette, and the grid sort's size."""

import math
from functools import partial

import splatpack
from benchmarks._quality import PEER_POINTS, plush_psnr
from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Call, Figure, Race, row

_SIZES = (SMALL, PLUSH, LARGE)
_TWICE = {PLUSH: 2.0, LARGE: 2.0}

_REFERENCE = {entries: PEER_POINTS["plush"][f"SOG {entries:,}"] for entries in (4096, 16384)}
"""Bytes and dB of the shared `sog_reference.py` on plush, by palette size. It takes minutes to run."""


def _without_sh(splats):
    return splats.replace(sh_rest=splats.sh_rest[:, :, :0])


def _palette(path):
    with splatpack.open(path) as source:
        return {"palette": source.header.details["palette"]}


@row("PLY to SOG with SH: command", _SIZES, ceilings={PLUSH: 10, LARGE: 60})
def with_sh_command(bench):
    ours = bench.folder / "ours.sog"
    return Race(
        bench.cli("convert", bench.ply, ours, output=ours), input=bench.ply, facts=partial(_palette, ours)
    )


@row("write SOG with SH", _SIZES, ceilings={PLUSH: 10, LARGE: 60})
def with_sh_call(bench):
    scene, ours = bench.splats, bench.folder / "ours.sog"
    return Race(Call(lambda: splatpack.write(ours, scene), ours), facts=partial(_palette, ours))


@row("PLY to SOG without SH: command", _SIZES, _TWICE)
def without_sh_command(bench):
    ours, theirs = bench.folder / "ours.sog", bench.folder / "peer.sog"
    peer = bench.splat_transform(
        "--sog-version", 2, bench.ply, "--filter-harmonics", 0, theirs, output=theirs
    )
    command = bench.cli("convert", bench.ply, ours, "--sh-degree", 0, output=ours)
    return Race(command, {"splat-transform": peer}, input=bench.ply)


@row("write SOG without SH", _SIZES, ceilings={SHORT: 2.0})
def without_sh_call(bench):
    scene, ours = _without_sh(bench.splats), bench.folder / "ours.sog"
    return Race(Call(lambda: splatpack.write(ours, scene), ours))


def _sog(bench):
    """The palette's size hardly matters to a reader, and a small one is quick to make."""
    return bench.converted("scene.sog", palette_size=4096)


@row("SOG to PLY: command", _SIZES, _TWICE)
def to_ply(bench):
    source, ours, theirs = _sog(bench), bench.folder / "ours.ply", bench.folder / "peer.ply"
    code = "import sys, gsply; gsply.plywrite(sys.argv[2], gsply.sogread(sys.argv[1]))"
    peers = {
        "splat-transform": bench.splat_transform(source, theirs, output=theirs),
        "gsply": bench.peer_python(code, source, theirs, output=theirs),
    }
    return Race(bench.cli("convert", source, ours, output=ours), peers, input=source)


@row("read SOG", _SIZES, _TWICE, {SHORT: 0.5})
def read(bench):
    source = _sog(bench)
    return Race(lambda: splatpack.read(source), {"gsply": bench.peer_read("sogread", source)})


@row("streamed SOG to PLY: command", [PLUSH], {PLUSH: 2.0})
def streamed_to_ply(bench):
    source = bench.shared("scenes/playbot/lod-meta.json")
    ours, theirs = bench.folder / "ours.ply", bench.folder / "peer.ply"
    peers = {"splat-transform": bench.splat_transform(source, theirs, output=theirs)}
    command = bench.cli("convert", source, ours, output=ours)
    return Race(
        command, peers, splatpack.info(source).count, input=source, facts=lambda: {"scene": "playbot"}
    )


def _above_reference(options, bench):
    """The reference's curve is taken as straight in dB against log size, through its two points."""
    path = bench.converted("ours.sog", **options)
    size, psnr = path.stat().st_size, plush_psnr(bench.splats, path)
    (small, low), (large, high) = _REFERENCE.values()
    # Below the reference's smallest file, its PSNR there is the one to beat.
    curve = low + (high - low) * max(0, math.log(size / small) / math.log(large / small))
    return Figure(psnr - curve, "dB", {"bytes": f"{size:,}", "PSNR": psnr, **_palette(path)})


for label, options in [("default", {}), *((f"palette {k:,}", {"palette_size": k}) for k in _REFERENCE)]:
    row(f"SOG above the reference curve: {label}", [PLUSH], {PLUSH: 0.0})(partial(_above_reference, options))


@row("SOG order: grid sort's size over Morton's", [PLUSH])
def grid_against_morton(bench):
    """The values are the same in both files. SH are left out, since the grid sort does not look at them."""
    scene = _without_sh(bench.splats)
    morton, grid = (
        splatpack.write(bench.folder / f"{order}.sog", scene, order=order) for order in ("morton", "grid")
    )
    parts = {name: f"{grid.sections[name] / morton.sections[name] - 1:+.1%}" for name in morton.sections}
    return Figure(
        grid.size / morton.size, "", {"Morton": f"{morton.size:,}", "grid": f"{grid.size:,}", **parts}
    )
