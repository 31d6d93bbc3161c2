"""Levels of detail: what the first bytes show, what the tree costs, and how quickly a cut is chosen."""

import io
import shlex
from functools import partial

import splatpack
from benchmarks._quality import TEST_CAMERAS
from benchmarks.harness import HUGE, LARGE, PLUSH, SMALL, Command, Figure, Race, row


def _packed(scene, **options):
    file = io.BytesIO()
    splatpack.compress(scene, file, **options)
    return file.getvalue()


def _compared(bench, data):
    scene = splatpack.read(io.BytesIO(data), partial=True)
    return splatpack.compare(bench.splats, scene, cameras=bench.shared(TEST_CAMERAS))


@row("lod: worst view of the first 100 KB", sizes=(), floors={PLUSH: 25.0})
def preview(bench):
    data = _packed(bench.splats, lod=True)
    rising = {f"dB at {n}%": _compared(bench, data[: len(data) * n // 100]).psnr for n in (25, 50, 75, 100)}
    first = _compared(bench, data[:100_000])
    return Figure(first.worst.psnr, "dB", {"dB over all views": first.psnr, **rising})


@row("lod: size beside a flat file", sizes=(), ceilings={PLUSH: 1.2})
def overhead(bench):
    tree, flat = (_packed(bench.splats, lod=lod) for lod in (True, False))
    facts = {"tree dB": _compared(bench, tree).psnr, "flat dB": _compared(bench, flat).psnr}
    return Figure(len(tree) / len(flat), "x", {"bytes": len(tree), **facts})


@row("lod: compress", sizes=(SMALL, PLUSH))
def compress(bench):
    tree, flat = bench.folder / "tree.spk", bench.folder / "flat.spk"
    without = {"without --lod": bench.cli("compress", bench.ply, flat, output=flat)}
    return Race(bench.cli("compress", bench.ply, tree, "--lod", output=tree), without)


def _within_memory(name, bench):
    folder = bench.folder / "site"
    return Race(bench.cli("compress", bench.ply, folder / name, "--lod", "--memory", "2GB", output=folder))


for name in "tree.spk", "lod-meta.json", "tileset.json":
    row(f"lod: {name} within 2 GB", sizes=(), memory={LARGE: 2e9, HUGE: 2e9})(partial(_within_memory, name))


def _streamed_by_peer(bench, scene):
    """splat-transform takes each level as an input, so it first halves the scene three times."""
    levels, folder = [scene, *(bench.folder / f"level-{n}.ply" for n in (1, 2, 3))], bench.folder / "peer"
    steps = [bench.splat_transform(levels[n], "--decimate", "50%", levels[n + 1]) for n in range(3)]
    tagged = [word for n, level in enumerate(levels) for word in (level, "--tag-lod", n)]
    steps.append(bench.splat_transform("--sog-version", 2, *tagged, folder / "lod-meta.json"))
    if not steps[0].arguments[0].exists():
        return steps[0]
    script = " && ".join(shlex.join(map(str, step.arguments)) for step in steps)
    return Command(["/bin/sh", "-c", script], folder)


@row("lod: streamed SOG without SH", sizes=(SMALL, PLUSH, LARGE), floors={LARGE: 2.0})
def streamed_sog(bench):
    scene, folder = bench.folder / "matte.ply", bench.folder / "site"
    splatpack.convert(bench.ply, scene, edits=splatpack.Edits(sh_degree=0))
    ours = bench.cli("compress", scene, folder / "lod-meta.json", "--lod", output=folder)
    return Race(ours, {"splat-transform": _streamed_by_peer(bench, scene)})


@row("lod: 3D Tiles", sizes=(SMALL, PLUSH, LARGE))
def tiles(bench):
    folder = bench.folder / "site"
    return Race(bench.cli("compress", bench.ply, folder / "tileset.json", "--lod", output=folder))


@row("lod: choose a cut")
def cut(bench):
    tree = splatpack.Hierarchy(io.BytesIO(_packed(bench.ply, lod=True, preset="chunked", sh="none")))
    (camera,) = splatpack.generate_views(tree.read(tree.levels[-2]), 1)
    return Race(lambda: tree.cut(camera, budget=bench.count // 2), items=len(tree.index), unit="blocks")
