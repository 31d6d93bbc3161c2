"""Small scenes that are laid out as real captures are, with up along -y and the floor at y = 0."""

import numpy as np
from scipy.spatial.transform import Rotation

from splatpack import Splats
from splatpack.scene import SH_C0


def splats(positions, scales, shade=0.5, alpha=0.95, turns=None):
    count = len(positions)
    turns = Rotation.identity(count) if turns is None else turns
    return Splats(
        positions,
        np.broadcast_to(np.log(scales), (count, 3)),
        np.broadcast_to(turns.as_quat().reshape(-1, 4)[:, [3, 0, 1, 2]], (count, 4)),
        np.broadcast_to(np.log(alpha / (1 - alpha)), count),
        np.broadcast_to((np.reshape(shade, (-1, 1)) - 0.5) / SH_C0, (count, 3)),
        np.zeros((count, 3, 0)),
    )


def sheet(rng, corner, u, v, step=0.05):
    """A rough opaque rectangle of flat splats, with edges `u` and `v`."""
    normal = np.cross(u, v)
    count = int(np.linalg.norm(normal) / step**2)
    positions = corner + rng.random((count, 2)) @ np.array([u, v]) + rng.normal(0, step / 10, (count, 3))
    facing = Rotation.align_vectors([normal], [[0, 0, 1]])[0]
    turns = Rotation.from_rotvec(rng.normal(0, 0.1, (count, 3))) * facing
    scales = step * np.array([0.9, 0.9, 0.1]) * np.exp(rng.normal(0, 0.25, (count, 3)))
    return splats(positions, scales, rng.uniform(0.3, 0.7, count), turns=turns)


def box(rng, low, size, step=0.05):
    """The top and the four sides of a box whose foot is at `low`."""
    x, y, z = np.diag(size) * [1, -1, 1]
    sides = [(low + y, x, z), (low, x, y), (low + z, x, y), (low, z, y), (low + x, z, y)]
    return Splats.concatenate([sheet(rng, *side, step) for side in sides])


def yard(seed=0):
    """Ground of 8 by 6, with a few things on it."""
    rng = np.random.default_rng(seed)
    things = [box(rng, np.array([x, 0, z]), rng.uniform(0.6, 1.4, 3)) for x in (-3, -0.5, 2) for z in (-2, 1)]
    return Splats.concatenate([sheet(rng, (-4, 0, -3), (8, 0, 0), (0, 0, 6)), *things])


def room(seed=0):
    """A closed, furnished room of 6 by 5, and 2.6 high. Its plain walls and ceiling have large splats."""
    rng = np.random.default_rng(seed)
    things = [box(rng, np.array([x, 0, z]), rng.uniform(0.5, 1, 3)) for x in (-2.6, 1.5) for z in (-2, 1)]
    things.append(box(rng, np.array([-0.5, 0, -0.4]), (1, 0.75, 0.8)))
    shell = box(rng, np.array([-3, 0, -2.5]), (6, 2.6, 5), 0.1)
    return Splats.concatenate([sheet(rng, (-3, 0, -2.5), (6, 0, 0), (0, 0, 5)), shell, *things])
