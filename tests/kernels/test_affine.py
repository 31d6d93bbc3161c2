import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import factorial, lpmv

from splatpack.errors import OptionError
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.sh_rotation import axes_matrix, rotate_sh, sh_rotation_matrix
from tests.support import covariances, random_splats

TURN = Rotation.from_rotvec([0.3, -1.1, 2.0]).as_matrix()
MIRROR = TURN @ np.diag([1, -1, 1])
SHEAR = TURN @ np.array([[2, 0.5, 0], [0, -1, 0.2], [0, 0, 0.1]])


def basis(directions, degree):
    """The trainer's real SH above band 0, from their definition."""
    x, y, z = directions.T
    columns = [
        np.sqrt((2 - (m == 0)) * (2 * n + 1) / 4 / np.pi * factorial(n - abs(m)) / factorial(n + abs(m)))
        * lpmv(abs(m), n, z)
        * (np.sin if m < 0 else np.cos)(abs(m) * np.arctan2(y, x))
        for n in range(1, degree + 1)
        for m in range(-n, n + 1)
    ]
    return np.reshape(columns, (-1, len(directions)))


@pytest.mark.parametrize("degree", range(5))
@pytest.mark.parametrize("matrix", [TURN, MIRROR, -np.eye(3), axes_matrix("RDF", "LFU")])
def test_colours_turn_with_the_scene(degree, matrix):
    sh = random_splats(40, degree).sh_rest
    directions = Rotation.random(50, 1).apply([0, 0, 1])
    seen = rotate_sh(sh, matrix) @ basis(directions @ matrix.T, degree)
    np.testing.assert_allclose(seen, sh @ basis(directions, degree), atol=1e-6)


def test_the_half_turn_to_rub_only_changes_signs():
    expected = np.ones(24)
    expected[[0, 1, 3, 6, 8, 10, 11, 13, 15, 17, 20, 22]] = -1
    assert np.array_equal(axes_matrix("RDF", "rub"), np.diag([1, -1, -1]))
    assert np.array_equal(sh_rotation_matrix(axes_matrix("RDF", "RUB"), 4), np.diag(expected))


def test_axis_names_say_where_each_axis_points():
    assert (axes_matrix("RFU", "RDF") @ [1, 2, 3]).tolist() == [1, -3, 2]
    for name in ("RRU", "XYZ", "RD", "RDFU"):
        with pytest.raises(OptionError, match="does not name axes"):
            axes_matrix(name, "RDF")


@pytest.mark.parametrize("linear", [np.eye(3), TURN, 3 * MIRROR, np.diag([1.0, -1, -1]), SHEAR])
def test_centres_and_covariances_follow_the_matrix(linear):
    scene = random_splats(300)
    transform = AffineTransform(np.c_[linear, [1, 2, 3]])
    positions, *shapes, _ = transform(scene.positions, scene.log_scales, scene.rotations, scene.sh_rest)
    np.testing.assert_allclose(positions, scene.positions @ linear.T + [1, 2, 3], atol=1e-6)
    expected = linear @ covariances(scene.log_scales, scene.rotations) @ linear.T
    size = np.abs(expected).max((1, 2), keepdims=True)
    np.testing.assert_allclose(covariances(*shapes) / size, expected / size, atol=1e-5)


@pytest.mark.parametrize("linear", [MIRROR, SHEAR])
def test_discs_needles_points_and_zero_quaternions_survive(linear):
    log_scales = np.array([[-1, -2, -np.inf], [-np.inf, -2, -np.inf], [-np.inf] * 3, [-1, -2, -3]])
    rotations = np.array([[1, 2, 3, 4.0]] * 3 + [[0] * 4])
    sized, turned = AffineTransform(linear).shapes(log_scales, rotations)
    assert np.array_equal(np.isinf(sized), np.isinf(log_scales))
    rotations[3, 0] = 1
    expected = linear @ covariances(log_scales, rotations) @ linear.T
    np.testing.assert_allclose(covariances(sized, turned), expected, atol=1e-6)


@pytest.mark.parametrize("matrix", [np.zeros((3, 3)), np.diag([1, 1, 0]), np.eye(2), np.full((4, 4), np.nan)])
def test_unusable_matrices_are_refused(matrix):
    with pytest.raises(OptionError, match="a transform must"):
        AffineTransform(matrix)
