"""Standing real captures upright and cleaning them: time against `compress`, and how right the result is."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import splatpack
from benchmarks.harness import LARGE, PLUSH, Figure, Race, row, shared, survey
from splatpack import Splats, edit

_UPS = {"campsite": (0, -1, 0), "apartment": (0, 0, 1)}
_GAP = 15
"""Floaters are planted at least this many typical splat sizes from every splat."""


def _scene(name):
    return survey(name) if name in _UPS else shared(f"scenes/{name}/scene.ply")


def _declare_time(name, command, *options):
    @row(f"capture: {name} of campsite against compress", sizes=(), floors={LARGE: 2.0}, memory={LARGE: 5e8})
    def race(bench):
        scene, output, packed = _scene("campsite"), bench.folder / "out.ply", bench.folder / "out.spk"
        paths = [scene, output] if command == "convert" else [scene]
        ours = bench.cli(command, *paths, *options, "--memory", "500MB", output=output if paths[1:] else None)
        baseline = {"compress": bench.cli("compress", scene, packed, output=packed)}
        return Race(ours, baseline, items=splatpack.info(scene).count)


_declare_time("--upright", "convert", "--upright")
_declare_time("--clean", "convert", "--clean")
_declare_time("--cut-sphere", "convert", "--cut-sphere", "0,0,0,5")
_declare_time("info --stats", "info", "--stats")


def _declare_tilt(name):
    @row(f"capture: worst error of up in {name}", sizes=(), ceilings={LARGE: 2.0})
    def tilt(bench):
        scene, errors = splatpack.read(_scene(name)), []
        for turn in Rotation.from_euler("x", 180, degrees=True), *Rotation.random(5, random_state=0):
            up = edit.find_upright(edit.transform(scene, turn.as_matrix())).up
            errors.append(np.degrees(np.arccos(up @ turn.apply(_UPS[name]))))
        return Figure(max(errors), "degrees")


for _name in _UPS:
    _declare_tilt(_name)


def _floaters(scene, rng):
    """Floaters of each kind, anywhere free in the box that holds most of the scene."""
    size, tree = np.exp(np.median(scene.log_scales.max(1))), KDTree(scene.positions, balanced_tree=False)
    low, high = np.quantile(scene.positions, [0.02, 0.98], axis=0)
    headroom = np.maximum(0, (high - low).max() / 10 - (high - low) / 2)

    def free(count, gap):
        spots = rng.uniform(low - headroom, high + headroom, (100 * count, 3))
        return spots[np.isinf(tree.query(spots, distance_upper_bound=gap * size)[0])][:count]

    def made(positions, sizes, alphas):
        count, logits = len(positions), np.log(alphas / (1 - alphas))
        turns, colours = rng.normal(size=(count, 4)), rng.normal(size=(count, 3))
        return Splats(positions, np.log(sizes * size), turns, logits, colours, np.zeros((count, 3, 0)))

    members = rng.integers(5, 200, 40)
    spreads = size * np.repeat(rng.uniform(1, 4, 40), members)[:, None]
    clumps = np.repeat(free(40, _GAP + 8), members, axis=0) + spreads * rng.normal(size=(members.sum(), 3))
    rooted = scene.positions[rng.integers(len(scene), size=100)]
    lengths = np.r_[rng.uniform(10, 60, 200), rng.uniform(20, 60, 100)]
    puffs = rng.uniform(5, 30, (400, 1)) * rng.uniform(0.6, 1, (400, 3))
    return {
        "clusters": made(clumps, rng.lognormal(-0.2, 0.5, clumps.shape), rng.uniform(0.3, 0.95, len(clumps))),
        "needles": made(
            np.r_[free(200, _GAP), rooted],
            np.c_[lengths, np.full((300, 2), 0.3)],
            rng.uniform(0.4, 0.95, 300),
        ),
        "haze": made(free(400, _GAP), puffs, rng.uniform(0.01, 0.15, 400)),
    }


def _declare_cleaning(name, size):
    @row(f"capture: planted floaters removed from {name}, worst kind", sizes=(), floors={size: 90})
    def planted(bench):
        scene = edit.set_sh_degree(splatpack.read(_scene(name)), 0).replace(extras={})
        parts = {"the rest": scene} | _floaters(scene, np.random.default_rng(20))
        counts = [len(part) for part in parts.values()]
        labels = np.repeat(np.arange(len(parts), dtype=np.uint8), counts)
        kept = edit.clean(Splats.concatenate(list(parts.values())).replace(extras={"part": labels}))
        shares = 100 - 100 * np.bincount(kept.extras["part"], minlength=len(parts)) / counts
        return Figure(
            shares[1:].min(), "%", {kind: f"{share:.2f}%" for kind, share in zip(parts, shares, strict=True)}
        )

    @row(f"capture: splats that --clean takes from {name}", sizes=(), ceilings={size: 0.5})
    def taken(bench):
        scene = splatpack.read(_scene(name))
        return Figure(100 - 100 * len(edit.clean(scene)) / len(scene), "%")


_declare_cleaning("plush", PLUSH)
_declare_cleaning("tree", PLUSH)
_declare_cleaning("campsite", LARGE)


@row("capture: what --clean costs plush against its photos", sizes=(), ceilings={PLUSH: 0.1})
def cost(bench):
    scene, folder = splatpack.read(_scene("plush")), shared("scenes/plush")
    cameras, photos = folder / "test-cameras.json", folder / "photos"
    return Figure(splatpack.compare(scene, edit.clean(scene), cameras, photos=photos).photos.cost, "dB")
