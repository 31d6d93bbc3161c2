import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from splatpack.errors import FormatError, OptionError
from splatpack.kernels import estimate_rate, rans_decode, rans_encode
from splatpack.kernels.rans import MAX_VALUE

SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=7)
COLUMNS = np.arange(4)


def columns(count):
    """Peaked, wide, far from zero, and constant."""
    return np.random.default_rng(0).laplace([0, 0, 128, -7], [0.3, 60, 3, 0], (count, 4))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.int32, SHAPES, elements=st.integers(-MAX_VALUE, MAX_VALUE)), st.integers(1, 5))
def test_any_array_comes_back(values, kinds):
    contexts = np.arange(values.size).reshape(values.shape) % kinds
    assert np.array_equal(rans_decode(rans_encode(values, contexts), contexts), values)


def test_the_size_is_near_the_entropy_and_is_estimated():
    values = columns(100_000)
    data, rate = rans_encode(np.rint(values), COLUMNS), estimate_rate(values, COLUMNS)
    counts = np.concatenate([np.unique(column, return_counts=True)[1] for column in np.rint(values).T])
    ideal = -(counts * np.log2(counts / len(values))).sum() / 8
    assert ideal < len(data) < 1.01 * ideal
    assert rate.size == pytest.approx(len(data), rel=1e-3)
    assert 0 < rate.size - rate.bits.sum(dtype=float) / 8 < 300
    assert np.array_equal(rans_decode(data, COLUMNS), np.rint(values))


def test_the_gradient_is_the_slope_of_the_cost_and_descending_it_saves_bytes():
    values = columns(50_000)
    rate = estimate_rate(values, COLUMNS)
    costs = dict(zip(np.rint(values[:, 2]), rate.bits[:, 2], strict=True))
    near = abs(values[:, 2] - 128) < 10
    expected = [costs[np.ceil(value)] - costs[np.floor(value)] for value in values[near, 2]]
    assert rate.gradient[near, 2] == pytest.approx(expected, abs=1e-5)
    far = abs(values[:, 1]) > 40
    outwards = np.mean(rate.gradient[far, 1] * np.sign(values[far, 1]))
    assert outwards == pytest.approx(np.log2(np.e) / 60, rel=0.15)  # The slope of a Laplace's cost.
    assert estimate_rate(values - 0.1 * rate.gradient, COLUMNS).size < 0.97 * rate.size


def test_released_bytes_still_decode():
    data = bytes.fromhex(
        "0102020016000000e6fc0bc203000000000000000200000000000000789c63668000160646064a00d1ba19b1730104fd000c130000000a9b1c03b2cdd305a00cd600c1671802fe0000"
    )
    assert rans_decode(data, [0, 1]).tolist() == [[3, -400], [3, 70_000], [4, 0]]


def test_damage_and_other_contexts_are_refused():
    data = rans_encode(values := np.rint(columns(30)), COLUMNS)
    huge = data[:12] + struct.pack("<Q", 2**60) + data[20:]
    for damaged in [huge, data + b"\0", *(data[:length] for length in range(len(data)))]:
        with pytest.raises(FormatError):
            rans_decode(damaged, COLUMNS)
    for place in range(len(data)):
        try:
            flipped = rans_decode(data[:place] + bytes([data[place] ^ 16]) + data[place + 1 :], COLUMNS)
        except (FormatError, OptionError):
            continue
        assert np.array_equal(flipped, values)
    for contexts in (None, COLUMNS[::-1], COLUMNS + 1):
        with pytest.raises(FormatError):
            rans_decode(data, contexts)


@pytest.mark.parametrize(
    ("values", "contexts"),
    [([0.5], None), ([np.nan], None), ([2**40], None), (["1"], None), ([1], [-1]), ([1, 2], [0, 0, 0])],
)
def test_what_cannot_be_coded_is_refused(values, contexts):
    with pytest.raises(OptionError):
        rans_encode(values, contexts)
