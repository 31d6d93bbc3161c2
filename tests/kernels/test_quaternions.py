import numpy as np

from splatpack.kernels.directions import unit
from splatpack.kernels.quaternions import rotation_matrices
from tests.support import axes_of


def test_matrices_agree_with_scipy_for_many_and_for_one():
    units = unit(np.random.default_rng(0).normal(size=(50, 4)))
    np.testing.assert_allclose(rotation_matrices(units), axes_of(units), atol=1e-14)
    np.testing.assert_array_equal(rotation_matrices(units[0]), rotation_matrices(units)[0])


def test_a_zero_vector_has_no_direction_and_gives_no_nan():
    assert unit(np.array([[0.0, 0, 0], [0, 2, 0]])).tolist() == [[0, 0, 0], [0, 1, 0]]
