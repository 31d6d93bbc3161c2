"""The splatting model in plain float64 NumPy, for the fast renderer to answer to."""

import numpy as np
from scipy.special import expit

from splatpack.kernels.sh_basis import sh_basis
from splatpack.render.camera import Camera
from splatpack.scene import ATTRIBUTES, SH_C0, Metadata
from tests.support import axes_of, random_splats

CAMERA = Camera.look_at((0.6, -0.9, -2.2), (0.1, 0, 0), size=(75, 53), near=0.2, shift=(3.0, -1.5))


def visible_splats(count, sh_degree=3, seed=0, mode="default"):
    """Random splats that are a few pixels wide to `CAMERA`."""
    scene = random_splats(count, sh_degree, seed)
    return scene.replace(log_scales=scene.log_scales + 1.4, meta=Metadata(mode=mode))


def parameters(scene):
    return {name: getattr(scene, name).astype(float) for name in ATTRIBUTES}


def project(values, camera, antialiased=False, variance=None):
    """Rows of colour (3), alpha, u, v, conic (3) and depth."""
    offsets = values["positions"] - camera.position
    x, y, z = (offsets @ camera.rotation).T
    slopes = np.clip(np.stack([x / z, y / z], 1), np.negative(camera.slope_limits), camera.slope_limits)
    jacobian = np.concatenate([np.broadcast_to(np.eye(2), (len(z), 2, 2)), -slopes[..., None]], 2)
    jacobian = jacobian * [[camera.fx], [camera.fy]] / z[:, None, None]
    axes = axes_of(values["rotations"])
    shape = jacobian @ camera.rotation.T @ axes * np.exp(values["log_scales"])[:, None]
    sharp = shape @ shape.transpose(0, 2, 1)
    conic = np.linalg.inv(sharp + (variance or (0.1 if antialiased else 0.3)) * np.eye(2))
    alpha = expit(values["opacities"])
    if antialiased:
        alpha = alpha * np.sqrt(np.linalg.det(sharp) * np.linalg.det(conic))
    basis = sh_basis(offsets / np.linalg.norm(offsets, axis=1, keepdims=True), 4)
    rest = np.einsum("nck,nk->nc", values["sh_rest"], basis[:, : values["sh_rest"].shape[2]])
    colour = np.maximum(0.5 + SH_C0 * values["sh_dc"] + rest, 0)
    u, v = camera.fx * x / z + camera.principal_point[0], camera.fy * y / z + camera.principal_point[1]
    return np.column_stack([colour, alpha, u, v, conic[:, 0, 0], conic[:, 0, 1], conic[:, 1, 1], z])


def blend(rows, camera, background=0.0, counted=None):
    """The image, transmittance, blend weights, and the pixels at which each splat counts.

    Passing `counted` back holds the cut-offs still, which is what a gradient does.
    """
    y, x = np.mgrid[: camera.height, : camera.width]
    clear, weights = np.ones(x.shape), np.zeros((len(rows), *x.shape))
    counts = np.zeros(weights.shape, bool) if counted is None else counted
    for n in np.argsort(rows[:, 9], kind="stable"):
        alpha, u, v, a, b, c, depth = rows[n, 3:]
        alpha = alpha * np.exp(-0.5 * (a * (x - u) ** 2 + c * (y - v) ** 2) - b * (x - u) * (y - v))
        if counted is None:
            counts[n] = (alpha >= 1 / 255) & (clear >= 1e-4) & (depth > camera.near)
        weights[n] = np.minimum(alpha, 0.99) * clear * counts[n]
        clear = clear - weights[n]
    return np.tensordot(weights, rows[:, :3], (0, 0)) + clear[..., None] * background, clear, weights, counts
