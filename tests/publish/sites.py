"""Scenes to publish, and looking into what was written."""

import numpy as np

import splatpack
from tests.support import random_splats

SCENE = splatpack.demo_scene(12_000, 1)
PLACE = (46.52, 6.63, 400.0)

_DOME = random_splats(300, 0)
SKY = _DOME.replace(
    positions=60 * _DOME.positions / np.linalg.norm(_DOME.positions, axis=1, keepdims=True),
    log_scales=_DOME.log_scales + 5,
)


def folder_size(index):
    return sum(path.stat().st_size for path in index.parent.rglob("*") if path.is_file())


def tiles_of(tile):
    return [tile, *(below for child in tile.get("children", []) for below in tiles_of(child))]
