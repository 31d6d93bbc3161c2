"""Morton codes, the radix sort, and the row kernels that apply an order."""

import numpy as np
import pytest

from splatpack import resources
from splatpack.errors import OptionError
from splatpack.kernels import (
    MortonGrid,
    finite_rows,
    morton_decode,
    morton_encode,
    morton_order,
    radix_argsort,
    take_rows,
)


def test_codes_interleave_the_bits():
    cells = np.random.default_rng(0).integers(2**21, size=(70_000, 3)).astype(np.uint64)
    cells[:2] = [[0, 0, 0], [2**21 - 1] * 3]
    expected = sum((cells[:, axis] >> bit & 1) << (3 * bit + axis) for bit in range(21) for axis in range(3))
    assert np.array_equal(morton_encode(cells), expected)
    assert np.array_equal(morton_decode(expected), cells)
    assert morton_encode(np.eye(3, dtype=int)).tolist() == [1, 2, 4]


@pytest.mark.parametrize("cells", [[[2**21, 0, 0]], [[0, -1, 0]], [[0.5, 0, 0]], [[1, 2]]])
def test_cells_that_have_no_code_are_refused(cells):
    with pytest.raises(OptionError):
        morton_encode(cells)


KEYS = {
    "random": lambda rng, n: rng.integers(2**64, size=n, dtype=np.uint64),
    "equal": lambda rng, n: np.full(n, 2**63, np.uint64),
    "few values": lambda rng, n: rng.integers(2**64, size=5, dtype=np.uint64)[rng.integers(5, size=n)],
    "bytes": lambda rng, n: rng.integers(256, size=n, dtype=np.uint8),
    "falling": lambda rng, n: np.arange(n, dtype=np.uint32)[::-1],
    "every magnitude": lambda rng, n: KEYS["random"](rng, n) >> rng.integers(64, size=n, dtype=np.uint64),
    "low bits decide": lambda rng, n: KEYS["few values"](rng, n) ^ rng.integers(9, size=n, dtype=np.uint64),
}


@pytest.mark.parametrize("count", [0, 1, 2, 257, 32_768, 32_769, 270_001])
@pytest.mark.parametrize("kind", KEYS)
def test_the_sort_is_numpys_stable_one(kind, count):
    keys = KEYS[kind](np.random.default_rng(count), count)
    before = keys.copy()
    assert np.array_equal(radix_argsort(keys), keys.argsort(kind="stable"))
    assert np.array_equal(keys, before)


@pytest.mark.parametrize("keys", [np.arange(3), np.ones(3), np.ones((2, 2), np.uint64)])
def test_other_keys_are_refused(keys):
    with pytest.raises(OptionError, match="unsigned"):
        radix_argsort(keys)


def path_length(positions):
    return np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()


@pytest.mark.parametrize("outliers", [3, 2000])
@pytest.mark.parametrize("distance", [1e4, 1e12, 1e37])
def test_far_outliers_do_not_spoil_the_dense_part(outliers, distance):
    rng = np.random.default_rng(0)
    dense = rng.uniform(-1, 1, (20_000, 3)).astype(np.float32)
    order = morton_order(np.vstack([dense, rng.uniform(-distance, distance, (outliers, 3))]))
    alone = path_length(dense[morton_order(dense)])
    assert alone < path_length(dense) / 10
    assert path_length(dense[order[order < len(dense)]]) < 1.1 * alone


def test_a_lattice_is_walked_cube_by_cube():
    cells = np.random.default_rng(0).permutation(np.indices((16, 16, 16)).reshape(3, -1).T)
    keys = MortonGrid((0, 0, 0), 16).keys(cells + 0.5)
    assert np.array_equal(radix_argsort(keys), morton_encode(cells).argsort())


@pytest.mark.parametrize("value", [0, 7.5, np.nan, np.inf, 3e38])
def test_points_in_one_place_keep_their_order(value):
    assert np.array_equal(morton_order(np.full((300, 3), value)), np.arange(300))


def test_the_order_does_not_depend_on_the_threads():
    positions = np.random.default_rng(0).normal(size=(140_000, 3))
    positions[::1000] = np.nan
    with resources(threads=1):
        expected = morton_order(positions)
    with resources(threads=3):
        assert np.array_equal(morton_order(positions), expected)
    assert np.array_equal(np.sort(expected), np.arange(len(positions)))


@pytest.mark.parametrize("shape", [(), (3,), (3, 15), (3, 0)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_take_rows_is_indexing(shape, dtype):
    rng = np.random.default_rng(0)
    array, rows = rng.integers(256, size=(500, *shape)).astype(dtype), rng.integers(500, size=70_000)
    assert np.array_equal(take_rows(array, rows), array[rows])


@pytest.mark.parametrize("row", [-1, 5])
def test_take_rows_refuses_a_row_outside(row):
    with pytest.raises(OptionError, match="from 0 to 4"):
        take_rows(np.ones(5), [0, row])


def test_finite_rows():
    rng = np.random.default_rng(0)
    wide, narrow = (
        rng.choice([1, np.nan, np.inf, -np.inf], s, p=[0.91, *[0.03] * 3]) for s in ((999, 3, 2), 999)
    )
    assert np.array_equal(finite_rows(wide, narrow), np.isfinite(wide).all(axis=(1, 2)) & np.isfinite(narrow))
    assert np.array_equal(finite_rows(narrow, low=-np.inf), narrow < np.inf)
