"""Scenes that are valid but absurd, and the commands that must get through them or refuse in one line."""

import math

import numpy as np

import splatpack
from splatpack import Edits, Metadata
from splatpack.jobs.pictures import Framing
from tests.fuzz.mutations import FLOATS
from tests.support import random_splats

_CAMERAS = [splatpack.Camera.look_at(eye, (0, 0, 0), size=(48, 32)) for eye in ((0, 0, -3), (2, 1, 2))]
_ENDINGS = [".ply", ".compressed.ply", ".splat", ".ksplat", ".spz", ".sog", ".glb", ".csv", ".npz", ".spk"]
_EDITS = [Edits(scale=3), Edits(rotate=(10, 20, 30)), Edits(recentre=True), Edits(floaters=True)]


def odd_scene(rng):
    """Extreme numbers in single values, in whole rows or columns, or as a factor or a shift of all."""
    scene = random_splats(rng.choice([1, 2, 17, 60, 300]), rng.choice([0, 1, 3]), rng.randrange(100))
    for _ in range(rng.choice([1, 1, 2, 4])):
        array = rng.choice([scene.positions, scene.log_scales, *scene.arrays]).reshape(len(scene), -1)
        value = np.float32(rng.choice(FLOATS))
        row, column = rng.randrange(len(scene)), rng.randrange(max(1, array.shape[1]))
        rows = rng.choice([slice(row, row + 1), slice(None, None, 2), slice(None)])
        chosen = array[rows, rng.choice([slice(column, column + 1), slice(None)])]
        with np.errstate(all="ignore"):
            chosen[...] = rng.choice([value, value, chosen * value, chosen + value])
    origin = (rng.choice([1e5, 1e20, -1e12]) * (rng.random() < 0.1), 0.0, 0.0)
    mode = rng.choice(["default", "default", "antialiased", "2dgs"])
    flat = scene.log_scales.copy()
    flat[:, 2] = -math.inf if mode == "2dgs" else flat[:, 2]
    return scene.replace(log_scales=flat, meta=Metadata(mode, origin=origin))


def run_onward(path, folder, rng):
    """Put a readable file through one command. Gives the scene that the command wrote, if it wrote one."""
    [command] = rng.choices(list(_COMMANDS), list(_COMMANDS.values()))
    return command(path, folder, rng)


def _convert(path, folder, rng):
    output = folder / rng.choice(["lod-meta.json", *(f"out{ending}" for ending in _ENDINGS)])
    splatpack.convert(path, output, edits=rng.choice(_EDITS) if rng.random() < 0.3 else None)
    return output


def _fixed(path, folder, rng):
    splatpack.compress(
        path, folder / "out.spk", preset=rng.choice(["half", "chunked"]), lod=rng.random() < 0.3
    )
    return folder / "out.spk"


def _decimate(path, folder, rng):
    splatpack.decimate(path, folder / "out.ply", keep=rng.choice([1, 10]))
    return folder / "out.ply"


def _render(path, folder, rng):
    splatpack.draw(
        path,
        folder / "out.png",
        **rng.choice([{"framing": Framing(size=(48, 32))}, {"cameras": _CAMERAS[0]}]),
    )


def _compare(path, folder, rng):
    splatpack.compare(path, random_splats(20, 1), cameras=_CAMERAS).to_json()


def _adaptive(path, folder, rng):
    output = folder / rng.choice(["out.spk", "out.spk", "out.spz", "out.sog", "out.compressed.ply"])
    splatpack.compress(path, output, quality=30, cameras=rng.choice([_CAMERAS, _CAMERAS, None]))
    return output


_COMMANDS = {_convert: 60, _fixed: 12, _decimate: 12, _render: 10, _compare: 4, _adaptive: 3}
