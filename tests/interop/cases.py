"""The scene that the suite passes around, and how far each format and each peer may move its values."""

import numpy as np

from splatpack.scene import SH_COEFFICIENTS
from tests.interop.agreement import EXACT, Tolerance
from tests.support import random_splats

_HALF_BYTE = 0.5 / 255 + 1e-5

LOSS = {
    "ply": EXACT,
    "csv": EXACT,
    "glb": EXACT,
    "compressed.ply": Tolerance(0.001, 0.003, 0.3, _HALF_BYTE, _HALF_BYTE, 1 / 64 + 1e-5),
    "splat": Tolerance(degrees=1.6, alpha=_HALF_BYTE, colour=_HALF_BYTE),
    "ksplat": Tolerance(1e-4, 0.001, 0.1, _HALF_BYTE, _HALF_BYTE, 0.004),
    "spz": Tolerance(1.3e-4, 1 / 32 + 1e-5, 0.3, _HALF_BYTE, 0.0037, 1 / 16 + 1 / 256),
    "sog": Tolerance(3e-5, 0.04, 1.2, 0.005, 0.006, 0.006),
}
"""Half a step of each format, for `scene`. A SOG's codebook has its widest steps among the rarest values."""

SPZ2_DEGREES = 14
"""Version 2 derives w from three bytes, which fails as w nears 0."""

TRANSFORM_QUIRKS = {
    # It reads a .splat rotation byte as 2b / 255 - 1, where the format has (b - 128) / 128.
    "splat": EXACT.but(degrees=1.0),
    # It takes a compressed PLY's lowest and highest SH bytes for the ends of the range.
    "compressed.ply": EXACT.but(sh=0.016),
}
"""Where splat-transform departs from a format."""


def ending(path):
    name = path.name
    return "sog" if name.endswith("meta.json") else name.partition(".")[2]


def scene(sh_degree=3, count=1200, seed=0):
    """Random splats with one of 16 SH vectors, each with a distinct value in every slot, so that any
    palette holds them and any mix-up of slots shows."""
    random, width = np.random.default_rng(seed), 3 * SH_COEFFICIENTS[sh_degree]
    vectors = np.array([random.permutation(np.linspace(-0.9, 0.85, width)) for _ in range(16)])
    sh_rest = vectors[random.integers(16, size=count)].reshape(count, 3, width // 3)
    return random_splats(count, sh_degree, seed).replace(sh_rest=sh_rest)


def up_to_degree(splats, degree):
    return splats.replace(sh_rest=splats.sh_rest[:, :, : SH_COEFFICIENTS[degree]])
