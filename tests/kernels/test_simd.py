import numpy as np

from splatpack.kernels.simd import (
    absolute,
    aligned_empty,
    bits,
    broadcast,
    exp2,
    floor,
    lane,
    lane_numbers,
    load,
    load_first,
    load_rows,
    log2,
    maximum,
    minimum,
    pop_lowest,
    prefetch,
    sqrt,
    store,
    sums,
    to_floats,
    transpose,
    where,
)
from splatpack.runtime.jit import kernel


@kernel
def _evaluate(table, out):
    a, b = load(table, 0), load(table, 16)
    prefetch(table, 10_000)
    total = broadcast(1.0)
    total += a * b - 2 / b
    chosen = where((a < b) & (a > -0.5), -a, 3.0)
    store(out, 0, (total, chosen, minimum(a, b), maximum(a, 0.0), sqrt(absolute(a)), floor(a)))
    store(out, 96, (to_floats(lane_numbers() >> 2), load_first(table, 251, 5), load_first(table, 3, 2)))
    store(out, 144, sums((a, b, a * b)))
    store(out, 160, transpose(load_rows(table, 0)))
    return bits(a < b), lane(a, 5), pop_lowest(-1 << 63), pop_lowest(12)


@kernel
def _exponentials(x, powers, logarithms):
    for start in range(0, len(x), 16):
        store(powers, start, exp2(load(x, start)))
        store(logarithms, start, log2(load(powers, start)))


def test_operations_match_numpy():
    table = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    a, b, out = table[0], table[1], aligned_empty((26, 16))
    mask, fifth, top, low = _evaluate(table, out)
    expected = [
        1 + a * b - 2 / b,
        np.where((a < b) & (a > -0.5), -a, 3),
        np.minimum(a, b),
        np.maximum(a, 0),
        np.sqrt(abs(a)),
        np.floor(a),
        np.arange(16) // 4,
        np.pad(table[-1, -5:], (0, 11)),
        np.pad(a[3:5], (0, 14)),
    ]
    np.testing.assert_allclose(out[:9], expected, rtol=1e-5)
    np.testing.assert_allclose(out[9, :3], [a.sum(), b.sum(), a @ b], rtol=1e-5)
    np.testing.assert_array_equal(out[10:], table.T)
    assert (mask, fifth, top, low) == ((a < b) @ 2 ** np.arange(16), a[5], (63, 0), (2, 8))
    assert out.ctypes.data % 64 == 0


def test_exp2_and_log2_meet_their_bounds():
    x = np.linspace(-125, 127, 160_000, dtype=np.float32)
    powers, logarithms = np.empty_like(x), np.empty_like(x)
    _exponentials(x, powers, logarithms)
    np.testing.assert_allclose(powers, np.exp2(x.astype(float)), rtol=3e-7)
    np.testing.assert_allclose(logarithms, np.log2(powers.astype(float)), rtol=1e-6, atol=1e-6)
