"""Light baked into SH, as training would bake it: soft shadows, and highlights that move with the eye."""

from __future__ import annotations

import numpy as np

from splatpack.demo.surfaces import Points
from splatpack.kernels.directions import unit
from splatpack.kernels.sh_basis import sh_basis
from splatpack.scene import SH_C0

_KEY, _RIM = unit(np.array([(-0.55, -0.5, 0.72), (0.6, 0.65, 0.45)]))
_KEY_COLOUR, _RIM_COLOUR, _SKY_COLOUR = np.array([(1.0, 0.9, 0.76), (0.2, 0.24, 0.32), (0.26, 0.28, 0.33)])
_BANDS = np.repeat(np.arange(5), 2 * np.arange(5) + 1)[1:]
_ROUGHNESS = 0.05
_GAMMA = 2.2


def bake(
    points: Points, albedo: np.ndarray, shine: np.ndarray, blockers: np.ndarray, degree: int, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`sh_dc` and `sh_rest`, for a scene whose coordinates are `axes @ position`."""
    normals = points.normals
    lit, open_sky = _visibility(points, blockers)
    key, rim = lit * np.maximum(normals @ _KEY, 0), np.maximum(normals @ _RIM, 0)
    sky = open_sky * (0.7 + 0.3 * normals[:, 2])
    light = key[:, None] * _KEY_COLOUR + rim[:, None] * _RIM_COLOUR + sky[:, None] * _SKY_COLOUR
    colour = (albedo * light) ** (1 / _GAMMA)

    # A highlight is a lobe about the mirrored light. This one is 1 at its peak, and has `degree` bands.
    falloff = np.exp(-_ROUGHNESS * np.arange(5) * np.arange(1, 6))
    falloff /= np.sum(falloff[:4] * (2 * np.arange(4) + 1))
    lobes = np.zeros((len(normals), (degree + 1) ** 2 - 1), np.float32)
    for direction, strength in (_KEY, np.sqrt(key)), (_RIM, 0.7 * np.sqrt(rim)):
        towards_eye = 2 * (normals @ direction)[:, None] * normals - direction
        basis = sh_basis((-towards_eye @ axes.T).astype(np.float32), degree)
        lobes += basis * strength[:, None] * (4 * np.pi * falloff[_BANDS[: lobes.shape[1]]])
        colour += falloff[0] * strength[:, None] * shine
    return (colour - 0.5) / SH_C0, lobes[:, None, :] * shine.astype(np.float32)[:, None]


def _visibility(points: Points, blockers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much of the key light, and of the sky, the balls leave to each point."""
    lit, open_sky = np.ones((2, len(points.positions)))
    lengths = np.einsum("nk,nk->n", points.positions, points.positions)
    heights, towards_key = np.einsum("nk,nk->n", points.positions, points.normals), points.positions @ _KEY
    for centre, radius in zip(blockers[:, :3], blockers[:, 3], strict=True):
        squared = np.maximum(lengths - 2 * points.positions @ centre + centre @ centre, radius**2)
        ahead = centre @ _KEY - towards_key
        miss = np.sqrt(np.maximum(squared - ahead**2, 0)) - radius
        lit = np.minimum(lit, np.where(ahead > 0, 0.5 + miss / (0.02 + 0.16 * abs(ahead)), 1).clip(0, 1))
        open_sky *= 1 - (radius**2 * (points.normals @ centre - heights) / squared**1.5).clip(0, 0.9)
    return lit, open_sky
