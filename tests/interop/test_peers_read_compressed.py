"""What `compress` writes in the standard formats loads in other tools, to the values that were graded."""

import pytest

from tests.interop import peers
from tests.interop.agreement import EXACT, SPARK, assert_same
from tests.interop.cases import TRANSFORM_QUIRKS, ending
from tests.optimize.standard import measured, written

CASES = [
    *((name, degree, {}) for name in ("a.spz", "a.sog") for degree in (0, 3)),
    ("a.spz", 3, {"version": 3}),
    ("a.spz", 3, {"version": 2}),
    ("a.spz", 3, {"pieces": 3}),
    ("a.sog", 3, {"pieces": 3}),
]


@pytest.mark.parametrize(
    ("name", "degree", "options"),
    [
        *CASES,
        ("a.sog", 3, {"version": 3}),
        ("a.compressed.ply", 0, {}),
        ("a.compressed.ply", 3, {"pieces": 3}),
    ],
)
def test_splat_transform(tmp_path, name, degree, options):
    path = tmp_path / name
    ours, _ = written(path, measured(degree), **options)
    assert_same(peers.read_with_transform(path), ours, TRANSFORM_QUIRKS.get(ending(path), EXACT))


@pytest.mark.parametrize(("name", "degree", "options"), [*CASES, ("a.compressed.ply", 3, {"pieces": 3})])
def test_spark(tmp_path, name, degree, options):
    ours, _ = written(tmp_path / name, measured(degree), **options)
    # Spark takes a compressed PLY's SH bytes for slightly different levels.
    tolerance = SPARK.but(sh=0.021) if name.endswith(".ply") else SPARK
    assert_same(peers.read_with_spark(tmp_path / name), ours, tolerance)
