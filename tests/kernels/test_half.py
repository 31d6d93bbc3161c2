import numpy as np
import pytest

from splatpack.errors import OptionError
from splatpack.kernels import from_half, to_half


def assert_as_numpy(bits):
    values = bits.view(np.float32)
    with np.errstate(all="ignore"):
        expected = values.astype(np.float16).view(np.uint16)
    halves, nan = to_half(values), np.isnan(values)
    assert ((halves == expected) | nan).all()
    assert np.isnan(halves[nan].view(np.float16)).all()


@pytest.mark.parametrize(
    ("value", "bits"),
    [
        (1.0, 0x3C00),
        (0.1, 0x2E66),
        (2049, 0x6800),
        (2051, 0x6802),
        (65519.996, 0x7BFF),
        (65520, 0x7C00),
        (2.0**-25, 0),
        (1.5 * 2.0**-25, 1),
        (-0.0, 0x8000),
        (-np.inf, 0xFC00),
    ],
)
def test_known_values(value, bits):
    assert to_half(value) == bits


def test_a_sample_of_all_floats_converts_as_in_numpy():
    assert_as_numpy(np.random.default_rng(0).integers(2**32, size=1_200_000, dtype=np.uint32))


def test_every_tie_and_its_neighbours_convert_as_in_numpy():
    ties = np.arange(2**20, dtype=np.uint32) << 12
    for bits in (ties - 1, ties, ties + 1):
        assert_as_numpy(bits)


@pytest.mark.slow
def test_all_floats_convert_as_in_numpy():
    run = np.arange(2**20, dtype=np.uint32)
    for start in range(0, 2**32, len(run)):
        values = (run + start).view(np.float32)
        with np.errstate(all="ignore"):
            first, last = values[[0, -1]].astype(np.float16)
        # NumPy takes minutes to flag each overflow and underflow, but equal ends settle a whole run.
        if first == last:
            assert (to_half(values) == first.view(np.uint16)).all()
        else:
            assert_as_numpy(run + start)


def test_every_half_widens_exactly():
    bits = np.arange(2**16, dtype=np.uint16)
    expected, values = bits.view(np.float16).astype(np.float32), from_half(bits)
    nan = np.isnan(expected)
    assert np.array_equal(values[~nan].view(np.uint32), expected[~nan].view(np.uint32))
    assert np.isnan(values[nan]).all()
    assert np.array_equal(to_half(values)[~nan], bits[~nan])


def test_shape_is_kept_and_strides_are_followed():
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4).T
    assert np.array_equal(from_half(to_half(values)), values)
    assert to_half(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("out", [np.empty(3, np.uint16), np.empty(4, np.int16), np.empty(8, np.uint16)[::2]])
def test_an_output_that_does_not_fit_is_refused(out):
    with pytest.raises(OptionError, match="out must be"):
        to_half(np.ones(4), out)


def test_only_halves_are_widened():
    with pytest.raises(OptionError, match="uint16 or float16"):
        from_half(np.ones(4, np.float32))
