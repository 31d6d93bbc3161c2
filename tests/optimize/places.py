"""Small scenes in which guessed views miss something, each with cameras where a visitor would stand."""

import numpy as np
from scipy.spatial.transform import Rotation

import splatpack
from splatpack.render.camera import Camera
from splatpack.scene import SH_C0, Splats


def panel(rng, corner, across, down, spacing, contrast=0.05):
    """A rectangle of overlapping discs, each with a shade of its own."""
    corner, across, down = (np.array(vector, float) for vector in (corner, across, down))
    steps = (np.arange(0, 1, spacing / np.linalg.norm(side)) for side in (across, down))
    u, v = (grid.reshape(-1, 1) for grid in np.meshgrid(*steps))
    count, in_plane = len(u), (across != 0) | (down != 0)
    colours = rng.uniform(0.35, 0.65, 3) + rng.normal(0, contrast, (count, 1))
    return Splats(
        positions=corner + u * across + v * down + rng.normal(0, spacing / 8, (count, 3)),
        log_scales=np.log(spacing * np.where(in_plane, 0.8, 0.08)) + rng.normal(0, 0.1, (count, 3)),
        rotations=rng.normal([1, 0, 0, 0], 0.03, (count, 4)),
        opacities=rng.normal(3.5, 0.5, count),
        sh_dc=(colours - 0.5) / SH_C0,
        sh_rest=np.zeros((count, 3, 0)),
    )


def box(rng, centre, side, spacing):
    low, edges = np.subtract(centre, side / 2), side * np.eye(3)
    faces = [(low + far * edges[k], edges[k - 1], edges[k - 2]) for k in range(3) for far in (0, 1)]
    return Splats.concatenate([panel(rng, *face, spacing) for face in faces])


def ornament(size, centre, count=2500):
    scene = splatpack.demo_scene(count, 0)
    low, high = scene.positions.min(0), scene.positions.max(0)
    factor = size / (high - low).max()
    positions = (scene.positions - (low + high) / 2) * factor + centre
    return scene.replace(
        positions=positions, log_scales=scene.log_scales + np.log(factor), meta=splatpack.Metadata()
    )


def around(centre, distance, count=4):
    turns = 0.4 + 2 * np.pi * np.arange(count) / count
    eyes = centre + distance * np.column_stack([np.cos(turns), np.full(count, -0.4), np.sin(turns)])
    return [Camera.look_at(eye, centre, size=(240, 180), near=distance / 20) for eye in eyes]


def exposed(scene, gain):
    return scene.replace(sh_dc=((0.5 + SH_C0 * scene.sh_dc) * gain - 0.5) / SH_C0)


def place(name):
    """The scene, the cameras, and how much a viewer would brighten it."""
    rng, zero = np.random.default_rng(0), np.zeros(3)
    if name == "closed room":
        return Splats.concatenate([box(rng, zero, 3, 0.09), ornament(1, zero)]), around(zero, 1.1), 1
    if name == "inner room":
        rooms = [box(rng, zero, side, side / 24) for side in (3, 5)]
        return Splats.concatenate(rooms), around(zero, 1.0), 1
    if name == "small object":
        centre = np.array([3, -3.0, -2])
        ground = panel(rng, (-10, 0, -10), (20, 0, 0), (0, 0, 20), 0.25)
        return Splats.concatenate([ground, ornament(0.1, centre, 1500)]), around(centre, 0.12), 1
    if name == "far apart":
        centre = np.array([900.0, 0, 0])
        return Splats.concatenate([ornament(6, zero, 5000), ornament(1, centre)]), around(centre, 1.2), 1
    assert name == "night"
    return exposed(ornament(1, zero, 4000), 0.12), around(zero, 1.1), 1 / 0.12


def tilted(scene, cameras, unit):
    """The same place in another frame, at an angle to every axis."""
    turn = Rotation.from_rotvec([0.5, -0.9, 0.7])
    rotations = (turn * Rotation.from_quat(scene.rotations[:, [1, 2, 3, 0]])).as_quat()[:, [3, 0, 1, 2]]
    moved = scene.replace(
        positions=turn.apply(scene.positions) * unit,
        log_scales=scene.log_scales + np.log(unit),
        rotations=rotations,
    )
    matrix = turn.as_matrix()
    return moved, [
        view.replace(
            position=matrix @ view.position * unit, rotation=matrix @ view.rotation, near=view.near * unit
        )
        for view in cameras
    ]
