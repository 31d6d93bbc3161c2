"""What the tests of PLY, compressed PLY, .splat, .ksplat and SPZ share."""

import io

import numpy as np
from scipy.special import expit

import splatpack
from splatpack.scene import ATTRIBUTES


def encode(scene, format, **options):
    """The file's bytes, and the writer's notes as one text."""
    file = io.BytesIO()
    report = splatpack.write(file, scene, format, **options)
    return file.getvalue(), " ".join(report.notes)


def decode(data, format=None, **options):
    return splatpack.read(io.BytesIO(data), format, **options)


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


def degrees_between(first, second):
    """The angle of the turn from each quaternion to its partner."""
    a, b = (q / np.linalg.norm(q, axis=1, keepdims=True) for q in (np.float64(first), np.float64(second)))
    return np.degrees(2 * np.arccos(np.abs((a * b).sum(axis=1)).clip(0, 1)))


def assert_same(first, second):
    """Every attribute is the same to the bit."""
    for name in ATTRIBUTES:
        assert np.array_equal(*(getattr(scene, name).view(np.uint32) for scene in (first, second))), name


def assert_close(decoded, source, *, position, scale, degrees, colour, sh, alpha=1 / 510):
    """Row for row within these bounds, in the SH bands that `decoded` has."""
    errors = {
        "position": (decoded.positions - source.positions, position),
        "scale": (decoded.log_scales - source.log_scales, scale),
        "rotation": (degrees_between(decoded.rotations, source.rotations), degrees),
        "alpha": (expit(decoded.opacities) - expit(source.opacities), alpha),
        "colour": (decoded.sh_dc - source.sh_dc, colour),
        "sh": (decoded.sh_rest - source.sh_rest[:, :, : decoded.sh_rest.shape[2]], sh),
    }
    for name, (error, bound) in errors.items():
        assert np.abs(error).max(initial=0) <= bound + 2e-6, name


def worked_example():
    """The one splat whose bytes the tests of each format spell out."""
    sh = [0.1, 0.2, 0.3, -0.1, -0.2, -0.3, 0, 1, -1]
    return splatpack.Splats(
        [[1, -2, 0.5]], [[-3, -4, -5]], [[0.8, 0.2, -0.4, 0.4]], [1], [[1, 0, -1]], np.reshape(sh, (1, 3, 3))
    )
