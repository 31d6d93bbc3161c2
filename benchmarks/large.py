"""Scenes larger than memory: 30M splats under --memory 2GB, and what cutting a scene into regions costs.

Each 30M row gives its time per splat over that of the same command on 3M splats. They need about 40 GB
of disk: `python -m benchmarks large --size 30M`.
"""

import tempfile
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.spatial import KDTree

import splatpack
from benchmarks._quality import TEST_CAMERAS
from benchmarks._timing import Budget, best_timing
from benchmarks.harness import DATA, HUGE, LARGE, PLUSH, Bench, Figure, row
from splatpack.engine.job import Job
from splatpack.engine.partition import partition
from splatpack.optimize.tuning import TUNING
from splatpack.render.metrics import psnr_from_mse
from splatpack.runtime.report import format_size
from splatpack.scene import SH_C0
from splatpack.source import MemorySource

_LIMIT = ("--memory", "2GB")
_ENDINGS = ("spk", "ply", "compressed.ply", "splat", "ksplat", "spz", "sog", "gltf", "npz", "csv")
"""GLB is missing because it cannot hold 30M splats."""

scaling_row = partial(row, sizes=(), ceilings={HUGE: 1.3}, memory={HUGE: 2e9})


def _scaling(bench, command_for):
    """`command_for(bench, folder)` is timed on both scenes."""
    base = Bench(LARGE, bench.folder)
    with tempfile.TemporaryDirectory() as logs:
        small, large = (
            best_timing(command_for(b, bench.folder / "out"), Path(logs), Budget(0)) for b in (base, bench)
        )
    facts = {"seconds": large.seconds, "at 3M": small.seconds, "memory at 3M": format_size(small.memory or 0)}
    facts |= {"output": format_size(large.output_size)} if large.output_size else {}
    ratio = large.seconds / bench.count / (small.seconds / base.count)
    return Figure(ratio, "x the time per splat of 3M", facts, large.memory)


@cache
def _kept():
    """A folder that lasts from row to row, since compressing takes too long to do for each."""
    return tempfile.TemporaryDirectory(dir=DATA)


def _packed(bench, make=True):
    path = Path(_kept().name, f"{bench.size}.spk")
    if make and not path.exists():
        splatpack.compress(bench.ply, path)
    return path


@scaling_row("2GB: compress")
def compress(bench):
    return _scaling(
        bench, lambda b, _: b.cli("compress", b.ply, _packed(b, False), *_LIMIT, output=_packed(b, False))
    )


@scaling_row("2GB: decompress")
def decompress(bench):
    return _scaling(bench, lambda b, out: b.cli("decompress", _packed(b), out / "a.ply", *_LIMIT, output=out))


@scaling_row("2GB: compare")
def compare(bench):
    return _scaling(bench, lambda b, _: b.cli("compare", b.ply, _packed(b), *_LIMIT))


@scaling_row("2GB: compress --preset chunked")
def chunked(bench):
    options = "--preset", "chunked", *_LIMIT
    return _scaling(bench, lambda b, out: b.cli("compress", b.ply, out / "a.spk", *options, output=out))


def _convert(ending, bench):
    return _scaling(bench, lambda b, out: b.cli("convert", b.ply, out / f"a.{ending}", *_LIMIT, output=out))


for _ending in _ENDINGS:
    scaling_row(f"2GB: convert to .{_ending}")(partial(_convert, _ending))


@row("regions: loss at their borders", sizes=(), ceilings={PLUSH: 1.0})
def borders(bench):
    """How much more the pixels on borders lose than the others do, when a scene is cut into regions."""
    size, cameras = bench.count // 6, splatpack.load_cameras(bench.shared(TEST_CAMERAS))
    splatpack.compress(bench.splats, bench.folder / "whole.spk")
    with patch.dict(vars(TUNING), region_splats=size):
        splatpack.compress(bench.splats, bench.folder / "cut.spk")
    scenes = [splatpack.read(bench.folder / name) for name in ("whole.spk", "cut.spk")]
    source, marked, *decoded = map(splatpack.Renderer, [bench.splats, _marked(bench.splats, size), *scenes])
    errors, pixels = np.zeros((2, 2)), np.zeros(2)
    for camera in cameras:
        truth, marks = source.render(camera), marked.render(camera, 0)
        masks = np.stack([marks[..., 0] > 0.5, (marks[..., 0] < 0.01) & (marks[..., 1] > 0.5)])
        pixels += masks.sum((1, 2))
        errors += [(masks * ((scene.render(camera) - truth) ** 2).mean(2)).sum((1, 2)) for scene in decoded]
    (whole_on, whole_off), (cut_on, cut_off) = np.vectorize(psnr_from_mse)(errors / pixels).tolist()
    facts = {
        "dB on borders": cut_on,
        "elsewhere": cut_off,
        "the same pixels uncut": whole_on,
        "and": whole_off,
    }
    return Figure((whole_on - cut_on) - (whole_off - cut_off), "dB", facts)


def _marked(scene, size):
    """The scene in red where a splat has a neighbour in another region, and else in green."""
    source = MemorySource(scene)
    with Job(source) as job:
        regions = [region.load() for region in partition(source, job, size)]
    scene = splatpack.Splats.concatenate(regions)
    labels = np.repeat(np.arange(len(regions)), [len(region) for region in regions])
    on_border = (labels[KDTree(scene.positions).query(scene.positions, 16)[1]] != labels[:, None]).any(1)
    colours = np.where(on_border[:, None], (1, 0, 0), (0, 1, 0))
    return scene.replace(sh_dc=(colours - 0.5) / SH_C0, sh_rest=scene.sh_rest[:, :, :0])
